//! Fills one pool: selects buffers by their load, plans them, turns out those that end too high,
//! and offers the holes to all that are left out.

use super::select::{Claim, Selection, Selector};
use crate::{
    Buffer, ScratchPolicy,
    planner::{
        arena::item_of,
        effort::{Effort, Work},
        first_fit::FirstFit,
        instance::{Item, Piece, Span, sections_of},
        solve::solve,
    },
};

/// The parts of the capacity that selections leave for fragmentation, in turn.
const RESERVES: [f64; 4] = [0.0, 0.02, 0.05, 0.12];
/// Holes are sought for at least this long, whatever effort is left.
const LEAST_HOLE_WORK: Work = 200_000_000;

/// The offsets of the buffers that go in, which have no aliases. Only required ones can be above
/// the capacity.
pub(super) fn fill(
    buffers: &[Buffer],
    claims: &[Claim],
    capacity: u64,
    effort: &mut Effort,
) -> Vec<Option<u64>> {
    let required: Vec<usize> = (0..buffers.len()).filter(|&i| claims[i].is_required).collect();
    let mut selector = Selector::new(buffers, claims, capacity);
    let mut best: Option<((bool, f64), Vec<_>)> = None;
    for reserve in RESERVES {
        let room = capacity - (capacity as f64 * reserve) as u64;
        let selection = effort.share(0.15, |share| selector.select(room, share));
        let taken = selection.iter().filter(|&&(_, is_taken)| is_taken).map(|&(index, _)| index);
        let members: Vec<usize> = required.iter().copied().chain(taken).collect();
        let mut places = vec![None; buffers.len()];
        let fits =
            effort.share(0.3, |share| place(buffers, &members, capacity, &mut places, share));
        let is_over = |index: usize, places: &[Option<u64>]| {
            places[index].is_some_and(|at| at.saturating_add(buffers[index].size) > capacity)
        };
        if required.iter().any(|&index| is_over(index, &places)) {
            places.fill(None);
            effort.share(0.3, |share| place(buffers, &required, capacity, &mut places, share));
            effort.share(0.3, |share| place(buffers, &members, capacity, &mut places, share));
        }
        for &index in &members[required.len()..] {
            places[index] = places[index].filter(|_| !is_over(index, &places));
        }
        effort.share(0.25, |share| fill_holes(buffers, &selection, capacity, &mut places, share));
        let merit = merit(buffers, claims, &places, capacity);
        if best.as_ref().is_none_or(|(most, _)| merit > *most) {
            best = Some((merit, places));
        }
        if fits || effort.is_spent() {
            break;
        }
    }
    best.map(|(_, places)| places).unwrap_or_default()
}

/// Whether the buffers with a place fit, and their weight.
pub(super) fn merit(
    buffers: &[Buffer],
    claims: &[Claim],
    places: &[Option<u64>],
    capacity: u64,
) -> (bool, f64) {
    let placed = (0..buffers.len()).filter_map(|index| Some((index, places[index]?)));
    let fits = placed.clone().all(|(index, at)| at.saturating_add(buffers[index].size) <= capacity);
    (fits, placed.map(|(index, _)| claims[index].weight).sum())
}

/// Plans `members` round those of them that have a place. Returns whether all fit.
fn place(
    buffers: &[Buffer],
    members: &[usize],
    capacity: u64,
    places: &mut [Option<u64>],
    effort: &mut Effort,
) -> bool {
    let pinned =
        |&i: &usize| Buffer { pinned: places[i].or(buffers[i].pinned), ..buffers[i].clone() };
    let own: Vec<Buffer> = members.iter().map(pinned).collect();
    if own.iter().any(|buffer| buffer.validate().is_err()) {
        return false;
    }
    let solution = solve(&own, capacity, effort, &mut |_| ());
    members.iter().zip(solution.offsets).for_each(|(&index, at)| places[index] = Some(at));
    solution.peak <= capacity
}

/// Gives each buffer that is left out the lowest hole that holds it, if there is one.
fn fill_holes(
    buffers: &[Buffer],
    selection: &Selection,
    capacity: u64,
    places: &mut [Option<u64>],
    effort: &mut Effort,
) {
    let spans = sections_of(buffers.iter().flat_map(Buffer::pieces).map(|(time, _)| time));
    let always = spans.iter().copied().reduce(Span::hull).unwrap_or_default();
    let mut spans = spans.into_iter();
    let items: Vec<_> = buffers.iter().map(|buffer| item_of(buffer, &mut spans)).collect();
    // To a buffer of another policy, bytes are taken for all time.
    let pieces = |index: usize, at: u64, policy: ScratchPolicy| {
        let pieces = items[index].iter().flat_map(Item::pieces).map(move |piece| piece.raised(at));
        pieces.map(
            move |p| if buffers[index].policy == policy { p } else { Piece { span: always, ..p } },
        )
    };
    let mut taken = ScratchPolicy::ALL.map(|policy| {
        buffers.iter().any(|buffer| buffer.policy == policy).then(|| {
            let placed = (0..buffers.len()).filter_map(|i| Some(pieces(i, places[i]?, policy)));
            FirstFit::round(placed.flatten(), always.end as usize, effort)
        })
    });
    let begun = effort.spent();
    for &(index, _) in selection {
        if effort.is_spent() && effort.spent() - begun > LEAST_HOLE_WORK {
            return;
        }
        let (buffer, None) = (&buffers[index], places[index]) else { continue };
        let own = items[index].as_ref().zip(taken[buffer.policy as usize].as_ref());
        let lowest = own.map_or(0, |(item, taken)| taken.lowest(item, effort));
        if lowest.saturating_add(buffer.size) <= capacity {
            places[index] = Some(lowest);
            for (policy, taken) in ScratchPolicy::ALL.into_iter().zip(&mut taken) {
                if let Some(taken) = taken {
                    pieces(index, lowest, policy).for_each(|piece| taken.take(piece, effort));
                }
            }
        }
    }
}
