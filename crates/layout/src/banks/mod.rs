//! Shared-memory bank conflicts, and the swizzle that removes them.
//!
//! A bank serves one 4-byte word in a pass, and lanes that want the same word share the pass. The
//! hardware splits a wave into groups of lanes. An access takes one *wavefront* for each distinct
//! word in the busiest bank of each group.
//!
//! | Target | Banks | Up to 4 bytes | 8 bytes | 16-byte loads |
//! |---|---|---|---|---|
//! | NVIDIA | 32 | runs of 32 lanes | of 16 | of 8, as for `ldmatrix` and `stmatrix` |
//! | CDNA 1 to 3, RDNA 3 | 32 | of 32 | of 16 | 0-3 with 20-23, 4-7 with 16-19, 8-11 with 28-31, 12-15 with 24-27 |
//! | CDNA 4 | 64 | of 64 | of 32 | 0-3, 12-15 and 20-27; and the rest of the 32 |
//! | RDNA 4 | 32 | of 32 | of 16 | of 8 |
//!
//! AMD's load groups are those measured in `docs/empirical-lds` of nod-ai/amd-shark-ai. That has no
//! CDNA 1 or 2 (gfx908, gfx90a), which are taken to group like CDNA 3: Composable Kernel's manual
//! gives those groups for 32 banks. Stores and `cp.async` are taken to go in runs of neighbours
//! that fill the banks. Lanes past the first wave count as further waves.

mod access;
mod hardware;
mod lanes;
mod operation;
mod request;
mod search;

use alloc::vec::Vec;

pub use access::Access;
use hardware::{WORD_BITS, bank_count, lane_groups, runs};
use operation::AccessKind;
pub use request::Request;
pub use search::{Choice, Scope};

use crate::{
    Arch, Error, Swizzle, SwizzledLayout,
    error::{add, exact_log2, mul, require},
    linear::ones,
};

/// A tile in the shared memory of one architecture.
///
/// ```
/// use layout::{Arch, TileLayout, banks::{Scope, SharedTile}};
///
/// let tile = SharedTile::new(TileLayout::row_major(16, 64)?.into(), 2, Arch::Sm(90))?;
/// let read = "ldmatrix.x4 (16,2):(1,128)".parse()?;
/// assert_eq!(tile.cost(&read)?.wavefronts, 32);
/// let best = tile.best_swizzle(&[read], Scope::Tile)?;
/// assert_eq!((best.swizzle.to_string().as_str(), best.wavefronts), ("Sw<3,3,3>", 4));
/// # Ok::<(), layout::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SharedTile {
    layout: SwizzledLayout,
    element_bits: i64,
    arch: Arch,
    banks: i64,
}

/// What an access costs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cost {
    /// The passes that it takes.
    pub wavefronts: i64,
    /// The passes that it would take without conflicts: one for each group.
    pub ideal: i64,
    /// The passes if groups merge in pairs, as profiles of the A100 show for wide loads in which
    /// lanes 1 or 2 apart share their address. `None` where that does not apply.
    pub merged: Option<i64>,
}

impl SharedTile {
    /// A tile whose `layout` gives offsets in elements of `element_bytes`, from a start in bank 0.
    pub fn new(layout: SwizzledLayout, element_bytes: i64, arch: Arch) -> Result<Self, Error> {
        let what = "the element size in bytes";
        require(exact_log2(what, element_bytes)? <= 4, what, element_bytes, "at most 16")?;
        Self::of_bits(layout, 8 * element_bytes, arch)
    }

    /// As [`new`](Self::new), also for elements that are narrower than a byte.
    pub fn of_bits(layout: SwizzledLayout, element_bits: i64, arch: Arch) -> Result<Self, Error> {
        let what = "the element's width in bits";
        require(exact_log2(what, element_bits)? <= 7, what, element_bits, "at most 128")?;
        let lowest = layout.base.saturating_add(layout.layout.min_offset());
        require(lowest >= 0, "the tile's lowest offset", lowest, "at least 0")?;
        Ok(Self { layout, element_bits, arch, banks: bank_count(arch)? })
    }

    /// From coordinates to element offsets.
    pub const fn layout(&self) -> &SwizzledLayout {
        &self.layout
    }

    /// The same tile with another swizzle in the place of its own.
    pub const fn with_swizzle(mut self, swizzle: Swizzle) -> Self {
        self.layout.swizzle = swizzle;
        self
    }

    /// The bank in which the element at tile index `index` starts.
    pub fn bank(&self, index: i64) -> Result<i64, Error> {
        Ok((self.address(self.layout.offset(index)?)? >> WORD_BITS) % self.banks)
    }

    /// The byte in which the element at `offset` starts.
    fn address(&self, offset: i64) -> Result<i64, Error> {
        match self.element_bits {
            bits @ ..8 => Ok(offset / (8 / bits)),
            bits => mul(offset, bits / 8),
        }
    }

    /// The byte address of each lane. A vector that is misaligned or split is refused.
    pub fn addresses(&self, access: &Access) -> Result<Vec<i64>, Error> {
        let (bytes, swizzle) = (access.bytes, &self.layout.swizzle);
        let elements = 8 * bytes / self.element_bits;
        require(elements >= 1, "a lane's vector in bytes", bytes, "at least one element")?;
        // The swizzle is linear, so an aligned vector stays whole if it moves no bit inside one.
        let inner_bits_stay =
            ones(elements as u64 - 1).all(|bit| swizzle.apply(1 << bit) == 1 << bit);
        let SwizzledLayout { base, layout, .. } = &self.layout;
        let address_of = |lane| {
            let offset = layout.offset(access.lanes.offset(lane)?)?;
            let unswizzled = add(*base, offset)?;
            let address = self.address(swizzle.apply(unswizzled))?;
            let problem = if unswizzled % elements != 0 {
                "are not aligned to their size"
            } else if layout.cosize() - offset < elements {
                "run past the end of the tile"
            } else if !inner_bits_stay || swizzle.apply(unswizzled) % elements != 0 {
                "are split or reordered by the swizzle"
            } else {
                return Ok(address);
            };
            Err(Error::Vector { lane, bytes, address, problem })
        };
        (0..access.lanes.size()).map(address_of).collect()
    }

    /// Whether the swizzle keeps vectors of this access's width whole everywhere, and not only at
    /// its lanes.
    pub fn keeps_whole(&self, access: &Access) -> bool {
        let inside = (8 * access.bytes / self.element_bits).max(1) - 1;
        let steps = self.layout.swizzle.steps();
        steps.iter().all(|step| (step.source_mask() | step.target_mask()) & inside == 0)
    }

    /// The cost of an access, over all its waves.
    pub fn cost(&self, access: &Access) -> Result<Cost, Error> {
        let addresses = self.addresses(access)?;
        let passes = |groups: &[u64]| {
            let mut total = [0, 0];
            for_each_group(&addresses, groups, |words| {
                total = [total[0] + busiest_bank(words.iter().copied(), self.banks), total[1] + 1];
            });
            total
        };
        let [wavefronts, ideal] = passes(&lane_groups(self.arch, access)?);
        let shares = |apart| {
            (0..addresses.len()).all(|lane| addresses.get(lane ^ apart) == addresses.get(lane))
        };
        let merges = matches!(
            (self.arch, access.kind, access.bytes),
            (Arch::Sm(_), AccessKind::Load, 8 | 16)
        ) && (shares(1) || shares(2));
        let merged = merges.then(|| passes(&runs(256 / access.bytes, 32))[0]);
        Ok(Cost { wavefronts, ideal, merged })
    }
}

/// Visits each group of each wave with the distinct words at which its vectors start, in order.
///
/// Vectors are aligned and of one size, so they conflict just when their first words do.
fn for_each_group(addresses: &[i64], groups: &[u64], mut visit: impl FnMut(&mut Vec<i64>)) {
    let wave: u32 = groups.iter().map(|group| group.count_ones()).sum();
    let mut words = Vec::with_capacity(64);
    for lanes in addresses.chunks(wave as usize) {
        for &group in groups {
            words.clear();
            words.extend(ones(group).filter_map(|lane| Some(lanes.get(lane)? >> WORD_BITS)));
            words.sort_unstable();
            words.dedup();
            if !words.is_empty() {
                visit(&mut words);
            }
        }
    }
}

/// The most of these distinct words that lie in one bank.
#[inline]
fn busiest_bank(words: impl Iterator<Item = i64>, banks: i64) -> i64 {
    let mut counts = [0u8; 64];
    let count = |word: i64| {
        let count = &mut counts[(word & (banks - 1) & 63) as usize];
        *count += 1;
        *count
    };
    words.map(count).max().unwrap_or(0).into()
}
