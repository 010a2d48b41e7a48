//! RMSNorm of each row of a product's left operand, into scratch memory.
//!
//! The product's launch starts beside it, and asks the cache for its weights meanwhile.

use std::ops::Add;

use kgraph::{Feature, Op, Type};
use ktile::{Alignment, DataType, Distribution, Global, Tile, Value, Workgroup};

use super::{Argument, Declarations, NormSpec, Slot};
use crate::command::VECTOR_BYTES;

const WAVES: u32 = 8;
/// The elements of a vector, and the vectors that a lane has in flight.
const VECTOR: u32 = 8;
const IN_FLIGHT: u32 = 2;
/// A longer row is spread over a whole workgroup.
pub(crate) const MOST_FOR_ONE_WAVE: u64 = 1024;

pub(super) const WORKGROUP: Workgroup = Workgroup { occupancy: 2, ..Workgroup::new(WAVES) };

pub(super) fn lower<'k>(declared: &Declarations<'k>, spec: &NormSpec) {
    let (k, target) = (declared.k, declared.k.target());
    let (sharers, width) =
        (if spec.is_wide { WAVES } else { 1 }, target.lanes * VECTOR * IN_FLIGHT);
    let [rows, length, matrices] = [0, 1, 2].map(|axis| declared.size(Slot::Packed(0), axis));
    k.set_workgroups((rows * matrices).div_ceil(WAVES / sharers));
    let index = k.workgroup() * (WAVES / sharers) + k.wave() / sharers;
    let (row, matrix) = (index % rows, index / rows);
    let own_length = matrix.lt(matrices).select(length, 0);

    // With a stride of 0, every wave finds its own row in a tile of one row for each.
    let tensor = |slot, (element, is_aligned): (DataType, bool), length| {
        let start = declared.stride(slot, 0) * row + declared.stride(slot, 2) * matrix;
        let (start, step) = match is_aligned {
            true => (start, k.value(element.bytes()).wide()),
            false => {
                (start + declared.argument(Argument::Misalignment(slot)), declared.stride(slot, 1))
            }
        };
        let vector = if is_aligned { VECTOR_BYTES as u32 / element.bytes() } else { 1 };
        let tensor = Global {
            k,
            place: declared.buffer(slot) + start,
            element,
            shape: [k.value(WAVES), length],
            strides: [k.value(0).wide(), step],
            alignment: Alignment { rows: false, vector },
            prefetches_maps: false,
        };
        move |first: Value<'k>| tensor.at([k.value(0), first + k.wave() % sharers * width])
    };
    let from = tensor(Slot::Unpacked(0), spec.rows, own_length);
    let to = tensor(Slot::Packed(0), spec.rows, own_length);
    let weight = spec.weight.map(|weight| tensor(Slot::Unpacked(1), weight, own_length));

    if target.has(Feature::EarlyLaunch) {
        k.push(Op::ReleaseLaunches);
        if let Some((element, true)) = spec.weight {
            let offset = k.thread() * 128;
            let place = declared.buffer(Slot::Unpacked(1)) + offset;
            let exists = (offset / element.bytes()).lt(length);
            k.when(exists & k.workgroup().equals(0), || _ = k.push(Op::Prefetch(place.address())));
        }
        k.push(Op::AwaitLaunches);
    }

    // The first stretch, which is most rows whole, stays in registers.
    let (tile, stretch) = (Distribution::rows(k, [WAVES, width], VECTOR), sharers * width);
    let load = |first| (tile.load(&from(first)), weight.map(|it| tile.load(&it(first))));
    let own_squares = |values: &Tile<'k>| (values * values).reduce_own(Add::add);
    let (head, squares) = (load(k.value(0)), tile.row_registers("squares"));
    squares.set(own_squares(&head.0));
    k.for_range(stretch, length, stretch, |first| {
        squares.set(&squares + own_squares(&tile.load(&from(first))));
    });
    let mut total = squares.reduce_lanes(Add::add);
    if sharers > 1 {
        let of_waves = k.shared("squares", 4 * WAVES, 16);
        total = total.map(|own| {
            (of_waves + k.wave() * 4).store_if(k.lane().equals(0), &[own], 4);
            k.barrier();
            let load = |wave: u32| (of_waves + wave * 4).load(Type::F32);
            (1..WAVES).map(load).fold(load(0), Add::add)
        });
    }
    let scale =
        (total / length.cast(Type::F32) + f32::from_bits(spec.epsilon)).rsqrt().keep("scale");
    let store = |first, (values, weight): (Tile<'k>, Option<Tile<'k>>)| {
        weight.into_iter().fold(values * &scale, |it, weight| it * weight).store(&to(first));
    };
    store(k.value(0), head);
    k.for_range(stretch, length, stretch, |first| store(first, load(first)));
}
