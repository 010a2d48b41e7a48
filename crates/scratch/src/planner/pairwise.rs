//! Exact search over which of two colliding pieces lies above the other.
//!
//! It suits only a handful of buffers, but unlike [`search`](super::search) it also finds plans
//! whose windows interlock, or whose policies alternate to fill the holes that alignment leaves.

use super::{
    effort::Effort,
    instance::{pins_or_zero, round_up},
};
use crate::Buffer;

const MAX_PIECES: usize = 32;

/// The buffer `upper` starts at least `distance` above the buffer `lower`.
#[derive(Clone, Copy)]
struct Order {
    lower: usize,
    upper: usize,
    distance: i64,
}

struct Pairwise<'a> {
    buffers: &'a [Buffer],
    /// For each two pieces that may not overlap, the two ways to part them.
    rivals: Vec<[Order; 2]>,
    chosen: Vec<Order>,
    offsets: &'a mut [u64],
    peak: &'a mut u64,
    goal: u64,
}

/// Lowers a plan towards `goal`. Returns whether it proved that the peak can go no lower.
pub(super) fn lower(
    buffers: &[Buffer],
    (offsets, peak): (&mut [u64], &mut u64),
    goal: u64,
    effort: &mut Effort,
) -> bool {
    let pieces = (0..).zip(buffers).flat_map(|(index, b)| b.pieces().map(move |p| (index, p)));
    let pieces: Vec<(usize, _)> = pieces.collect();
    let mut rivals = Vec::new();
    for (place, (a, (a_time, a_bytes))) in pieces.iter().enumerate() {
        for (b, (b_time, b_bytes)) in pieces[..place].iter().filter(|(b, _)| b != a) {
            let meet = a_time.start < b_time.end && b_time.start < a_time.end;
            if meet || buffers[*a].policy != buffers[*b].policy {
                let order = |lower, top: u64, upper, bottom: u64| Order {
                    lower,
                    upper,
                    distance: top as i64 - bottom as i64,
                };
                rivals.push([
                    order(*a, a_bytes.end, *b, b_bytes.start),
                    order(*b, b_bytes.end, *a, a_bytes.start),
                ]);
            }
        }
    }
    let mut search = Pairwise { buffers, rivals, chosen: Vec::new(), offsets, peak, goal };
    search.explore(pins_or_zero(buffers), effort).is_some()
}

/// Whether there are few enough buffers, and they have plans that the other methods never try.
pub(super) fn suits(buffers: &[Buffer]) -> bool {
    let pieces = || buffers.iter().flat_map(Buffer::pieces);
    buffers.len() <= MAX_PIECES
        && pieces().nth(MAX_PIECES).is_none()
        && (pieces().any(|(_, bytes)| bytes.start > 0)
            || buffers.iter().any(|buffer| buffer.policy != buffers[0].policy))
}

impl Order {
    /// The least offset that this allows its upper buffer, if that is now lower.
    fn demand(self, offsets: &[u64]) -> Option<u64> {
        let least = offsets[self.lower].saturating_add_signed(self.distance);
        (least > offsets[self.upper]).then_some(least)
    }
}

impl Pairwise<'_> {
    /// Tries every plan that keeps the chosen orders, or returns `None` on stopping early.
    fn explore(&mut self, mut offsets: Vec<u64>, effort: &mut Effort) -> Option<()> {
        effort.spend(60 + 3 * self.rivals.len() as u64);
        while let Some((index, least)) =
            self.chosen.iter().find_map(|order| Some((order.upper, order.demand(&offsets)?)))
        {
            effort.spend(30 + 2 * self.chosen.len() as u64);
            if effort.is_spent() {
                return None;
            }
            let buffer = &self.buffers[index];
            offsets[index] = round_up(least, buffer.alignment);
            if buffer.pinned.is_some() || offsets[index].saturating_add(buffer.size) >= *self.peak {
                return Some(());
            }
        }
        let peak = offsets.iter().zip(self.buffers).map(|(at, buffer)| at + buffer.size).max()?;
        if peak >= *self.peak {
            return Some(());
        }
        // Parting the deepest overlap first prunes soonest.
        let depth = |order: &Order| Some(order.demand(&offsets)? - offsets[order.upper]);
        let overlaps = self.rivals.iter().filter_map(|&[a, b]| {
            let depths = [depth(&a)?, depth(&b)?];
            Some(if depths[0] < depths[1] { (depths[0], [a, b]) } else { (depths[1], [b, a]) })
        });
        let Some((_, orders)) = overlaps.max_by_key(|&(depth, _)| depth) else {
            self.offsets.copy_from_slice(&offsets);
            *self.peak = peak;
            return (peak > self.goal).then_some(());
        };
        for order in orders {
            self.chosen.push(order);
            self.explore(offsets.clone(), effort)?;
            self.chosen.pop();
        }
        Some(())
    }
}
