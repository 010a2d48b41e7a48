//! A kernel, as the latency model sees it.

use crate::tensile::{
    document::{Node, msgpack},
    error::Result,
};

/// Bounds a tile's side, so that the model's products cannot overflow.
const MAX_SIDE: u64 = 1 << 16;
/// A kernel with no matrix instruction takes dot products across a wave.
pub(super) const DOT_PRODUCT: [u64; 3] = [1, 1, 64];

/// What the model knows of a kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::tensile) struct Config {
    /// M, N and K of the macro tile.
    pub(super) tile: [u64; 3],
    pub(super) instruction: [u64; 3],
    /// Workgroups that one compute unit runs at once.
    pub(super) occupancy: u64,
    /// The cache bits of the loads of A and of B.
    pub(super) cache_hints: [i64; 2],
    pub(super) has_custom_schedule: bool,
}

impl Config {
    /// From a solution's `sizeMapping` in MessagePack.
    pub(in crate::tensile) fn read(launch: &[u8]) -> Result<Self> {
        let launch = msgpack::parse(launch, msgpack::WHOLE)?;
        let number = |key| launch.optional::<i64>(key).map(Option::unwrap_or_default);
        let [rows, columns, _]: [u64; 3] = launch.field("macroTile")?;
        let tile = [rows, columns, launch.field("depthU")?];
        let instruction = match launch.optional::<Vec<u64>>("matrixInstruction")?.as_deref() {
            Some(&[m, n, k, ..]) if m > 0 => [m, n, k],
            _ => DOT_PRODUCT,
        };
        if !tile.iter().chain(&instruction).all(|side| (1..=MAX_SIDE).contains(side)) {
            return Err(Node::from([tile, instruction]).unexpected("a tile that a kernel can have"));
        }
        Ok(Self {
            tile,
            instruction,
            occupancy: number("CUOccupancy")?.max(1).unsigned_abs(),
            cache_hints: [number("nonTemporalA")?, number("nonTemporalB")?],
            has_custom_schedule: number("customMainLoopScheduling")? > 0,
        })
    }

    /// Operations for each element that the tile touches.
    pub(super) fn intensity(&self) -> f64 {
        let [m, n, k] = self.tile;
        (2 * m * n * k) as f64 / (m * k + n * k + m * n) as f64
    }
}
