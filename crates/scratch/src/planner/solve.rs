//! Plans buffers that have no aliases, one policy above the other.

use super::{
    arena::Arena,
    effort::Effort,
    instance::{merged, pins_or_zero},
    pairwise,
};
use crate::{Buffer, MAX_BYTES, ScratchPolicy};

pub(super) struct Solution {
    pub(super) offsets: Vec<u64>,
    pub(super) peak: u64,
    /// No plan is below this.
    pub(super) proved: u64,
    /// Buffers that need `proved` bytes by themselves, if that is above the goal.
    pub(super) culprits: Vec<usize>,
}

pub(super) fn solve(
    buffers: &[Buffer],
    goal: u64,
    effort: &mut Effort,
    on_peak: &mut dyn FnMut(u64),
) -> Solution {
    if !pairwise::suits(buffers) {
        return solve_by_policy(buffers, goal, effort, on_peak);
    }
    let mut best = effort.share(0.2, |share| solve_by_policy(buffers, goal, share, on_peak));
    if best.peak > goal.max(best.proved)
        && pairwise::lower(buffers, (&mut best.offsets, &mut best.peak), goal, effort)
    {
        (best.proved, best.culprits) = (best.peak, (0..buffers.len()).collect());
    }
    best
}

fn solve_by_policy(
    buffers: &[Buffer],
    goal: u64,
    effort: &mut Effort,
    on_peak: &mut dyn FnMut(u64),
) -> Solution {
    let [plain, zeroed] = ScratchPolicy::ALL.map(|policy| {
        (0..buffers.len()).filter(|&index| buffers[index].policy == policy).collect::<Vec<_>>()
    });
    if plain.is_empty() || zeroed.is_empty() {
        let members = if plain.is_empty() { zeroed } else { plain };
        let mut offsets = pins_or_zero(buffers);
        let mut arena = Arena::new(buffers, &members, &[], effort);
        arena.lower(goal, effort, on_peak);
        arena.write(&mut offsets);
        let proved = arena.proved();
        let culprits = if proved > goal { arena.culprits() } else { Vec::new() };
        return Solution { offsets, peak: arena.peak(), proved, culprits };
    }
    // Without these, stacking the two policies loses nothing, and their order does not matter.
    if buffers.iter().all(|b| b.alignment == 1 && b.pinned.is_none() && b.gaps.is_empty()) {
        return stack(buffers, [&zeroed, &plain], goal, effort, on_peak);
    }
    let mut best = effort.share(0.5, |half| stack(buffers, [&zeroed, &plain], goal, half, on_peak));
    if best.peak > goal {
        let peak = best.peak;
        let other = stack(buffers, [&plain, &zeroed], goal, effort, &mut |p| on_peak(p.min(peak)));
        best = std::cmp::min_by_key(best, other, |solution| solution.peak);
    }
    Solution { proved: 0, ..best }
}

/// Plans one policy's buffers as low as they go, and the other's in the bytes that are left.
/// What it proves holds only for plans that are stacked in this way.
fn stack(
    buffers: &[Buffer],
    [first, second]: [&[usize]; 2],
    goal: u64,
    effort: &mut Effort,
    on_peak: &mut dyn FnMut(u64),
) -> Solution {
    let claimed = |members: &[usize], offset_of: &dyn Fn(usize) -> Option<u64>| {
        let placed = members.iter().filter_map(|&index| Some((&buffers[index], offset_of(index)?)));
        let ranges = placed.flat_map(|(buffer, offset)| {
            let at = move |byte: u64| offset.saturating_add(byte).min(MAX_BYTES + 1);
            buffer.pieces().map(move |(_, bytes)| at(bytes.start)..at(bytes.end))
        });
        merged(ranges.filter(|range| !range.is_empty()).collect())
    };
    let mut offsets = pins_or_zero(buffers);
    let mut low = Arena::new(buffers, first, &claimed(second, &|i| buffers[i].pinned), effort);
    let fraction = first.len() as f64 / buffers.len() as f64;
    effort.share(fraction.clamp(0.2, 0.8), |share| low.lower(0, share, &mut |_| ()));
    low.write(&mut offsets);
    let mut high = Arena::new(buffers, second, &claimed(first, &|i| Some(offsets[i])), effort);
    high.lower(goal, effort, on_peak);
    high.write(&mut offsets);
    let doubt = low.peak() - low.proved();
    let proved = high.proved().saturating_sub(doubt);
    let culprits = (0..buffers.len()).collect();
    Solution { offsets, peak: low.peak().max(high.peak()), proved, culprits }
}
