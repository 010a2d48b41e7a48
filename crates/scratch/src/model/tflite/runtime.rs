//! What TFLite Micro's own planner does, with and without an offline plan.

use std::cmp::Reverse;

use crate::{Buffer, planner::place_in_order};

/// The offsets of all `buffers`, the first of which are at `planned`. The runtime takes the others
/// largest first, and among equals last first, and gives each the lowest gap that holds it.
pub(super) fn place(buffers: &[Buffer], planned: &[u64]) -> Vec<u64> {
    // To the runtime, tensors that no operation uses are live together, before all others.
    let extent = |Buffer { lifetime, size, .. }: &Buffer| {
        (if lifetime.is_empty() { -1..0 } else { lifetime.clone() }, *size)
    };
    let extents: Vec<_> = buffers.iter().map(extent).collect();
    let (placed, mut rest): (Vec<_>, Vec<_>) = (0..buffers.len() as u32)
        .filter(|&index| buffers[index as usize].size > 0)
        .partition(|&index| (index as usize) < planned.len());
    rest.sort_by_key(|&index| Reverse((buffers[index as usize].size, index)));
    let mut offsets = planned.to_vec();
    offsets.resize(buffers.len(), 0);
    place_in_order(&extents, offsets, [&placed, &rest])
}

pub(super) fn peak(buffers: &[Buffer], offsets: &[u64]) -> u64 {
    buffers
        .iter()
        .zip(offsets)
        .map(|(buffer, at)| at.saturating_add(buffer.size))
        .max()
        .unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_buffer_takes_the_lowest_gap_in_its_turn() {
        let mut rng = fastrand::Rng::with_seed(0);
        for _ in 0..300 {
            let buffers: Vec<_> = (0..rng.usize(..24))
                .map(|_| (rng.i64(0..12), rng.i64(1..6), rng.u64(0..6)))
                .map(|(start, length, size)| Buffer::new(start..start + length, size))
                .collect();
            let planned: Vec<_> = (0..rng.usize(..=buffers.len())).map(|_| rng.u64(..20)).collect();
            let offsets = place(&buffers, &planned);
            assert_eq!(offsets[..planned.len()], planned);
            for (index, own) in buffers.iter().enumerate().skip(planned.len()) {
                let hits = |at: u64, (other, buffer): (usize, &Buffer)| {
                    (other < planned.len() || (buffer.size, other) > (own.size, index))
                        && buffer.lifetime.start < own.lifetime.end
                        && own.lifetime.start < buffer.lifetime.end
                        && at.max(offsets[other])
                            < (at + own.size).min(offsets[other] + buffer.size)
                };
                let lowest = (0..).find(|&at| !buffers.iter().enumerate().any(|b| hits(at, b)));
                assert_eq!(Some(offsets[index]), lowest);
            }
        }
    }
}
