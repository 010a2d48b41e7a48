//! The launch before a grouped product. It writes the table of the product's tiles, and itself stores
//! the rows from the last end on, whose products are 0.

use std::ops::RangeInclusive;

use ktile::{Alignment, DataType, Distribution, Global, Groups, TileTable, Type, Value, Workgroup};

use super::{
    Argument, Declarations, GemmSpec, Slot, formula, quantize, rows::await_previous_launch,
    tiles::Position,
};
use crate::{Config, Format, expression::Node};

const WAVES: u32 = 4;
/// The columns of a row that a wave stores at a time.
const WIDTH: u32 = 128;

/// The step between the widths of a swapped tile's products.
const WIDTH_UNIT: u32 = 32;
/// Each width has its own loop, which takes time to check and to assemble. A group of several tiles
/// fills more than half of each, and one of fewer rows waits for its weights anyway. Ping-pong
/// consumers share them, since the checks follow each pair of their widths.
const MOST_WIDTHS: u32 = 4;
/// A thread's sums times its loops, with which the assembler's time grows.
const MOST_SUMS: u32 = 576;

pub(super) const WORKGROUP: Workgroup = Workgroup { occupancy: 2, ..Workgroup::new(WAVES) };

/// What that launch writes, and the product reads as [`Slot::Tiles`].
pub(crate) const TABLE: Slot = Slot::Packed(0);

/// `tile` is a cluster's, with the grouped axis first.
pub(super) fn lower<'k>(declared: &Declarations<'k>, spec: &GemmSpec, tile: [u32; 2], unit: u32) {
    let (k, zero, axis) = (declared.k, declared.k.value(0), spec.grouped_axis.unwrap_or(0));
    let (workers, extent) =
        (declared.argument(Argument::Workers), [0, 1].map(|it| declared.extent(it)));
    k.set_workgroups(workers);
    await_previous_launch(k);
    let ends = Global {
        k,
        place: declared.buffer(Slot::Ends) + declared.argument(Argument::Misalignment(Slot::Ends)),
        element: DataType::I32,
        shape: [declared.size(Slot::Ends, 1)],
        strides: [declared.stride(Slot::Ends, 1)],
        alignment: Alignment { rows: false, vector: 1 },
        prefetches_maps: false,
    };
    let [rows, columns] = spec.grouped_first(extent);
    let last_end = Groups { ends, extent: [rows, columns], tile, unit }.write_tiles(
        TileTable(declared.buffer(TABLE)),
        declared.argument(Argument::RasterGroup),
        [k.workgroup() * WAVES + k.wave(), workers * WAVES],
    );

    // What is quantised is stored a block at a time.
    let width = spec.fusion.quantizes.unwrap_or(WIDTH);
    let spread = Distribution::rows(k, [WAVES, width.max(k.target().lanes)], 2);
    let store = |first: [Value<'k>; 2]| {
        let (origin, batch) = (spec.grouped_first(first), ends.shape[0] - 1);
        let position = Position {
            batch,
            piece: zero,
            piece_origin: [zero; 2],
            origin,
            extent,
            group_end: None,
        };
        let leaf = |node: &Node, at: [Value<'k>; 2]| match *node {
            Node::Product(_) => Some(k.value(0.0)),
            Node::Parameter(index) => Some(declared.argument(Argument::Parameter(index))),
            Node::EpilogueOperand(index) => {
                let (access, at) = (&spec.epilogue_operands[index], spec.grouped_first(at));
                let from = access.tile(declared, spec, Slot::EpilogueOperand(index), position);
                let at = [0, 1].map(|axis| if access.varies[axis] { at[axis] } else { zero });
                Some(from.load_one(at, true).cast(Type::F32))
            }
            _ => None,
        };
        for (index, (output, access)) in spec.outputs.iter().enumerate() {
            let values = spread.combine(&[spread.row_indices(), spread.column_indices()], |at| {
                let leaves =
                    output.formula.nodes().iter().filter_map(|it| leaf(it, [at[0], at[1]]));
                formula::evaluate(k, &output.formula, &leaves.collect::<Vec<_>>())
            });
            let to = access.tile(declared, spec, Slot::Output(index), position);
            let to = if axis == 0 { to } else { to.t() };
            let Some(block) = spec.fusion.quantizes else {
                values.store(&to);
                continue;
            };
            let extent = [rows, columns.min(first[1] + block)];
            let (position, result) =
                (Position { origin: first, extent, ..position }, |_: &_| values.clone());
            quantize::codes(declared, (block, false), position, &spread, &result)
                .store(&to.clipped(1, extent[1]));
        }
    };
    k.for_range(last_end.wide() + k.workgroup() * WAVES, rows.wide(), workers * WAVES, |row| {
        k.for_range(0, columns, width, |column| store([row.cast(Type::I32), column]));
    });
}

impl GemmSpec {
    /// The step between the lengths of tiles along the grouped axis. That is a cluster's whole tile,
    /// unless the main loop can choose its instructions' width for each tile.
    pub(crate) fn group_unit(&self, config: &Config) -> u32 {
        let width = config.tile[1];
        let varies = self.grouped_axis == Some(1)
            && self.is_asynchronous()
            && !self.is_split
            && self.operands[1].len() == 1
            && self.operands.iter().flatten().all(|(element, _)| element.bytes() == 2)
            && self.encodings.iter().flatten().all(|it| it.format == Format::Plain)
            && config.cluster.tiles()[1] == 1
            && width.is_multiple_of(WIDTH_UNIT);
        if varies { WIDTH_UNIT } else { self.grouped_first(config.cluster_tile())[0] }
    }

    /// From the fewest to the most columns that a tile's products may have.
    pub(crate) fn widths(&self, config: &Config) -> RangeInclusive<u32> {
        let (widest, unit) = (config.tile[1], self.group_unit(config));
        let count = if self.grouped_axis == Some(1) { widest / unit } else { 1 };
        let threads = config.tile_waves() * self.target.lanes;
        let sums = config.tile[0] * widest * self.products.len() as u32 / threads;
        let most = (MOST_WIDTHS / config.ping_pong_consumers).min(MOST_SUMS / sums.max(1)).max(1);
        widest - (count.clamp(1, most) - 1) * unit..=widest
    }

    /// Values for rows and columns, with that of the grouped axis first; or the other way.
    pub(crate) fn grouped_first<T>(&self, [rows, columns]: [T; 2]) -> [T; 2] {
        if self.grouped_axis == Some(1) { [columns, rows] } else { [rows, columns] }
    }
}
