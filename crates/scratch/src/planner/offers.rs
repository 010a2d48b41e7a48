//! The ways to stack some of a set of blocks, to match them by size with others.

/// Stacks of more blocks than this are offered only whole.
const MAX_DIVISIBLE: usize = 63;

/// Which way a block lies from an instant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Side {
    Ending,
    Starting,
}

/// Some of a set of blocks, to be stacked.
#[derive(Clone, Copy, Debug)]
pub(super) struct Offer {
    pub(super) size: u64,
    pub(super) side: Side,
    /// How many blocks were picked out or left out, whichever is fewer.
    pub(super) picks: u8,
    /// Where the blocks of this set are in their side's list.
    pub(super) first: u32,
    count: u32,
    left_out: u64,
}

impl Offer {
    /// The places of the stacked blocks in their side's list.
    pub(super) fn members(self) -> impl Iterator<Item = usize> + Clone {
        let is_in = move |&member: &u32| self.left_out.unbounded_shr(member) & 1 == 0;
        (0..self.count).filter(is_in).map(move |member| (self.first + member) as usize)
    }
}

/// Offers the whole stack of `sizes`, then each with one block picked or left out, then two, and
/// so on while that makes no more than `breadth` picks. Returns whether any stack was not offered.
pub(super) fn offer_stacks(
    offers: &mut Vec<Offer>,
    (side, first): (Side, usize),
    sizes: &[u64],
    breadth: usize,
) -> bool {
    let (count, total, begin) = (sizes.len(), sizes.iter().sum(), offers.len());
    let whole = Offer {
        size: total,
        side,
        picks: 0,
        first: first as u32,
        count: count as u32,
        left_out: 0,
    };
    offers.push(whole);
    if count > MAX_DIVISIBLE {
        return false;
    }
    let later = |offer: &Offer| (u64::BITS - offer.left_out.leading_zeros()) as usize..count;
    let (mut last, mut is_partial) = (begin..begin + 1, false);
    for picks in 1..=count as u8 / 2 {
        let more: usize = offers[last.clone()].iter().map(|offer| later(offer).len()).sum();
        if last.end - begin + more > breadth {
            is_partial = true;
            break;
        }
        for parent in last.clone() {
            let parent = offers[parent];
            offers.extend(later(&parent).map(|member| Offer {
                size: parent.size - sizes[member],
                left_out: parent.left_out | 1 << member,
                picks,
                ..parent
            }));
        }
        last = last.end..offers.len();
    }
    for index in begin + 1..offers.len() {
        let offer = offers[index];
        if 2 * usize::from(offer.picks) < count {
            offers.push(Offer { size: total - offer.size, left_out: !offer.left_out, ..offer });
        }
    }
    is_partial
}

/// Sorts offers by size, side and picks, dropping most of those that the other side cannot match.
pub(super) fn sort_offers(offers: &mut Vec<Offer>) {
    // A bit for each size on each side, shared by sizes that collide.
    let mut seen = [[0u64; 64]; 2];
    let bit = |offer: &Offer| {
        let hash = offer.size.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        ((hash >> 58) as usize, 1 << (hash >> 52 & 63))
    };
    for offer in &*offers {
        let (word, bit) = bit(offer);
        seen[offer.side as usize][word] |= bit;
    }
    offers.retain(|offer| {
        let (word, bit) = bit(offer);
        seen[0][word] & seen[1][word] & bit != 0
    });
    offers.sort_unstable_by_key(|offer| {
        u128::from(offer.size) << 16 | (offer.side as u128) << 8 | u128::from(offer.picks)
    });
}

/// For each size that both sides offer, those offers of each [`Side`]. `offers` are sorted.
pub(super) fn equally_tall(offers: &[Offer]) -> impl Iterator<Item = (&[Offer], &[Offer])> {
    let sizes = offers.chunk_by(|a, b| a.size == b.size);
    let sides =
        sizes.map(|equal| equal.split_at(equal.partition_point(|o| o.side == Side::Ending)));
    sides.filter(|(ending, starting)| !ending.is_empty() && !starting.is_empty())
}
