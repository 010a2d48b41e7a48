//! What an expert layer does to rows between its products. A wave has some columns of one row.

use kgraph::{Feature, Op, Type};
use ktile::{
    Alignment, DataType, Distribution, Global, GlobalTile, Kernel, Tile, Value, Workgroup,
};

use super::{Argument, Declarations, Slot, formula};
use crate::{command::VECTOR_BYTES, expression::Function};

const WAVES: u32 = 8;
/// The neighbouring columns that a lane has, and so the shortest block that can share a scale.
pub(crate) const VECTOR: u32 = 8;
/// The vectors that a lane has in flight when it converts, and the rows when it combines.
const CONVERTED_IN_FLIGHT: u32 = 2;
const COMBINED_IN_FLIGHT: u32 = 8;
/// The largest `E4m3`, which a block's largest magnitude becomes.
const LARGEST_CODE: f32 = 448.0;
/// Keeps the scale of a block of zeros, and its reciprocal, normal numbers.
const LEAST_MAGNITUDE: f32 = 1e-30;

pub(super) const WORKGROUP: Workgroup = Workgroup { occupancy: 3, ..Workgroup::new(WAVES) };

pub(crate) const FROM: Slot = Slot::Unpacked(0);
/// Dense `I32`, with axes (token, choice): each pair's row in the sorted order, or a negative number.
pub(crate) const SORTED_ROWS: Slot = Slot::Unpacked(1);
/// With axes (token, choice).
pub(crate) const WEIGHTS: Slot = Slot::Unpacked(2);
/// Dense `I32`: each sorted row's token.
pub(crate) const TOKENS: Slot = Slot::Unpacked(3);
pub(crate) const TO: Slot = Slot::Packed(0);
/// `F32`, with axes (row, block).
pub(crate) const SCALES: Slot = Slot::Packed(1);

/// A matrix's type, and whether its rows consist of whole aligned vectors.
pub(crate) type RowAccess = (DataType, bool);

/// Copies rows, with any of these on the way, in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ConvertSpec {
    pub(crate) from: RowAccess,
    pub(crate) to: RowAccess,
    /// SwiGLU: a row is twice as long, with the gate first.
    pub(crate) is_gated: bool,
    /// Quantising, with a scale for each so many columns: a power of two, at least [`VECTOR`].
    pub(crate) block: Option<u32>,
    pub(crate) scatter: Scatter,
}

/// What of each token's row goes to the sorted row of each of its choices. The rest keeps its row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Scatter {
    Nothing,
    /// For a product that gathers the codes.
    Scales,
    All,
}

/// Each token's weighted sum of its sorted rows, in the order of its choices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct CombineSpec {
    pub(crate) from: RowAccess,
    pub(crate) to: RowAccess,
    pub(crate) weights: DataType,
}

/// A wave's share of a matrix.
pub(super) struct Segment<'d, 'k> {
    declared: &'d Declarations<'k>,
    row: Value<'k>,
    /// False in the last workgroup's spare waves.
    exists: Value<'k>,
    first_column: Value<'k>,
    spread: Distribution<'k>,
    /// The matrix whose view has its rows second, as a swapped product's result does.
    transposed: Option<Slot>,
}

pub(super) fn convert<'k>(declared: &Declarations<'k>, spec: &ConvertSpec) {
    let (k, length) = (declared.k, declared.size(TO, 1));
    let stretch = k.target().lanes * VECTOR;
    let width = spec.block.unwrap_or(0).max(stretch * CONVERTED_IN_FLIGHT);
    let segment = Segment::new(declared, declared.size(FROM, 0), width);
    let Segment { row, exists, first_column, ref spread, .. } = segment;
    let load = |column: Value<'k>| {
        let half =
            |start| spread.load(&segment.tile(FROM, spec.from, (row, exists), [start, column]));
        let values = half(k.value(0));
        match spec.is_gated {
            true => values.map(|gate| formula::apply(Function::Silu, gate)) * half(length),
            false => values,
        }
    };
    let store = |pieces: &[(Value<'k>, Tile<'k>, Option<Value<'k>>)]| {
        let store_values = |(row, exists)| {
            for (column, values, _) in pieces {
                values.store(&segment.tile(TO, spec.to, (row, exists), [k.value(0), *column]));
            }
        };
        let store_scales = |(row, exists): (_, Value<'k>)| {
            for (column, _, scale) in pieces {
                let (Some(scale), Some(block)) = (scale, spec.block) else { continue };
                let own = *column + k.lane() * VECTOR;
                let place = segment.place(SCALES, [row, own / block]);
                place.store_if(exists & own.lt(length) & (own % block).equals(0), &[*scale], 4);
            }
        };
        if spec.scatter != Scatter::All {
            store_values((row, exists));
        }
        if spec.scatter == Scatter::Nothing {
            return store_scales((row, exists));
        }
        k.for_range(0, declared.size(SORTED_ROWS, 1), 1, |choice| {
            let sorted = segment.sorted_row(choice, if spec.block.is_some() { SCALES } else { TO });
            if spec.scatter == Scatter::All {
                store_values(sorted);
            }
            store_scales(sorted);
        });
    };
    let quantised = |column, values: Tile<'k>, largest: Value<'k>, lanes: u32| {
        let largest = (0..lanes.ilog2()).fold(k.keep("largest", largest), |all, bit| {
            k.keep("largest", all.max(k.shuffle(all, k.lane() ^ (1 << bit))))
        });
        let scale = k.keep("scale", scale_of(largest));
        (column, (values * reciprocal(scale)).keep("codes"), Some(scale))
    };

    match spec.block {
        // A long block is read twice.
        Some(block) if block > stretch => {
            k.for_range(first_column, length.min(first_column + width), block, |start| {
                let (end, largest) = (length.min(start + block), k.var("largest", 0.0));
                k.for_range(start, end, stretch, |column| {
                    k.set(largest, own_largest(&load(column)).max(largest));
                });
                k.for_range(start, end, stretch, |column| {
                    store(&[quantised(column, load(column), k.value(largest), k.target().lanes)]);
                });
            });
        }
        block => {
            let columns = (0..width).step_by(stretch as usize).map(|ahead| first_column + ahead);
            let loaded: Vec<_> = columns.map(|column| (column, load(column))).collect();
            let piece = |(column, values): (_, Tile<'k>)| {
                let values = values.keep("values");
                match block {
                    Some(block) => {
                        quantised(column, values.clone(), own_largest(&values), block / VECTOR)
                    }
                    None => (column, values, None),
                }
            };
            store(&loaded.into_iter().map(piece).collect::<Vec<_>>());
        }
    }
}

pub(super) fn combine(declared: &Declarations<'_>, spec: &CombineSpec) {
    Segment::new(declared, declared.size(TO, 0), declared.k.target().lanes * VECTOR)
        .combine(spec, FROM);
}

/// That of a block with this largest magnitude.
pub(super) fn scale_of(largest: Value<'_>) -> Value<'_> {
    formula::divide(largest.max(LEAST_MAGNITUDE), largest.builder().value(LARGEST_CODE))
}

pub(super) fn reciprocal(scale: Value<'_>) -> Value<'_> {
    formula::divide(scale.builder().value(1.0), scale)
}

/// Lets the next launch start beside this one, and waits for the one before.
pub(super) fn await_previous_launch(k: &Kernel) {
    if k.target().has(Feature::EarlyLaunch) {
        k.push(Op::ReleaseLaunches);
        k.push(Op::AwaitLaunches);
    }
}

/// The largest magnitude of a lane's own values.
fn own_largest<'k>(values: &Tile<'k>) -> Value<'k> {
    values.abs().reduce_own(Value::max).values()[0]
}

impl<'d, 'k> Segment<'d, 'k> {
    /// Sets the grid for so many rows of the result's length, and waits for the previous launch.
    fn new(declared: &'d Declarations<'k>, rows: Value<'k>, width: u32) -> Self {
        let (k, across) = (declared.k, declared.size(TO, 1).div_ceil(width));
        k.set_workgroups((rows * across).div_ceil(WAVES));
        await_previous_launch(k);
        let index = k.workgroup() * WAVES + k.wave();
        let (row, first_column) = (index / across, index % across * width);
        let spread = Distribution::rows(k, [WAVES, k.target().lanes * VECTOR], VECTOR);
        Self { declared, row, exists: row.lt(rows), first_column, spread, transposed: None }
    }

    /// One lane's columns of a row, in a kernel of so many waves.
    pub(super) fn of_lane(
        declared: &'d Declarations<'k>,
        waves: u32,
        [row, column]: [Value<'k>; 2],
        transposed: Option<Slot>,
    ) -> Self {
        let k = declared.k;
        let spread = Distribution::rows(k, [waves, k.target().lanes * VECTOR], VECTOR);
        Self {
            declared,
            row,
            exists: k.value(true),
            first_column: column - k.lane() * VECTOR,
            spread,
            transposed,
        }
    }

    /// Stores this token's weighted sum of its sorted rows.
    pub(super) fn combine(&self, spec: &CombineSpec, from: Slot) {
        let Self { declared, row: token, exists, first_column, ref spread, .. } = *self;
        let (k, zero) = (declared.k, declared.k.value(0));
        let (sums, choices) = (spread.registers("sums"), declared.size(SORTED_ROWS, 1));
        let weights = Global {
            k,
            place: self.place(WEIGHTS, [token, zero]),
            element: spec.weights,
            shape: [choices],
            strides: [declared.stride(WEIGHTS, 1)],
            alignment: Alignment { rows: false, vector: 1 },
            prefetches_maps: false,
        };
        sums.set(0.0);
        k.for_range(0, choices, COMBINED_IN_FLIGHT, |first| {
            let rows: Vec<_> =
                (0..COMBINED_IN_FLIGHT).map(|ahead| self.sorted_row(first + ahead, from)).collect();
            let terms: Vec<_> = (0..)
                .zip(rows)
                .map(|(ahead, row): (u32, _)| {
                    let values =
                        spread.load(&self.tile(from, spec.from, row, [zero, first_column]));
                    (values, weights.at([zero]).load_one([zero, first + ahead], row.1))
                })
                .collect();
            terms.into_iter().for_each(|(values, weight)| sums.set(values.fma(weight, &sums)));
        });
        sums.store(&self.tile(TO, spec.to, (token, exists), [zero, first_column]));
    }

    /// Where one of this token's choices is among a matrix's sorted rows, and whether it is there.
    fn sorted_row(&self, choice: Value<'k>, sorted: Slot) -> (Value<'k>, Value<'k>) {
        let (declared, k) = (self.declared, self.declared.k);
        let exists = self.exists & choice.lt(declared.size(SORTED_ROWS, 1));
        let row = k
            .value(self.place(SORTED_ROWS, [self.row, choice]).load_if(exists, Type::I32, 4).first);
        (
            row.max(0),
            exists & k.value(0).le(row) & row.lt(declared.size(sorted, self.axis(sorted, 0))),
        )
    }

    fn place(&self, slot: Slot, [row, column]: [Value<'k>; 2]) -> kgraph::Place<'k> {
        let declared = self.declared;
        declared.buffer(slot)
            + declared.argument(Argument::Misalignment(slot))
            + (self.stride(slot, 0) * row + self.stride(slot, 1) * column)
    }

    fn stride(&self, slot: Slot, axis: usize) -> Value<'k> {
        self.declared.stride(slot, self.axis(slot, axis))
    }

    fn axis(&self, slot: Slot, axis: usize) -> usize {
        axis ^ usize::from(self.transposed == Some(slot))
    }

    /// From `column` on, in the part of a row that begins at `start` and is as long as the result's.
    /// With a stride of 0, every wave finds its own row in a tile of one row for each.
    fn tile(
        &self,
        slot: Slot,
        (element, is_aligned): RowAccess,
        (row, exists): (Value<'k>, Value<'k>),
        [start, column]: [Value<'k>; 2],
    ) -> GlobalTile<'k> {
        let (declared, k) = (self.declared, self.declared.k);
        let (step, vector) = match is_aligned {
            true => (k.value(element.bytes()).wide(), VECTOR_BYTES as u32 / element.bytes()),
            false => (self.stride(slot, 1), 1),
        };
        let tensor = Global {
            k,
            place: self.place(slot, [row, start]),
            element,
            shape: [k.value(self.spread.shape()[0]), exists.select(declared.size(TO, 1), 0)],
            strides: [k.value(0).wide(), step],
            alignment: Alignment { rows: false, vector },
            prefetches_maps: false,
        };
        tensor.at([k.value(0), column])
    }
}
