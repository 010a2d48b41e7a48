//! What `g_idx` needs: an order of a weight's rows in which each group's lie together, and the
//! activations' columns in that order.

use kgraph::Type;
use ktile::{DataType, Kernel, Value, Workgroup};

use super::{Declarations, Slot, rows::await_previous_launch};

const WAVES: u32 = 4;
pub(super) const WORKGROUP: Workgroup = Workgroup { occupancy: 4, ..Workgroup::new(WAVES) };
/// The activations that a thread gathers: 16 bytes.
const RUN: u32 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum ReorderSpec {
    /// From [`Slot::GroupIndex`], how many rows each group has.
    Count,
    /// From that and those counts, the row in each place, or -1. Each group starts at a multiple of this.
    Place(u32),
    /// From the activations and that order. Each row may have its expert's.
    Gather { is_grouped: bool },
}

pub(super) fn lower(declared: &Declarations<'_>, spec: ReorderSpec) {
    await_previous_launch(declared.k);
    match spec {
        ReorderSpec::Count => order(declared, None),
        ReorderSpec::Place(unit) => order(declared, Some(unit)),
        ReorderSpec::Gather { is_grouped } => gather(declared, is_grouped),
    }
}

/// A wave for each group. Its rows follow each other lane by lane.
fn order<'k>(declared: &Declarations<'k>, unit: Option<u32>) {
    let (k, zero, lanes) = (declared.k, declared.k.value(0), declared.k.target().lanes);
    let tensor = |slot| declared.strided(slot, DataType::I32);
    let counts = tensor(if unit.is_some() { Slot::Unpacked(0) } else { Slot::Packed(0) });
    let (indices, [matrices, _, groups]) = (tensor(Slot::GroupIndex(0, 0)), counts.shape);
    k.set_workgroups((matrices * groups).div_ceil(WAVES));
    let index = k.workgroup() * WAVES + k.wave();
    let (matrix, group) = (index / groups, index % groups);
    let for_own_rows = |body: &dyn Fn(Value<'k>, Value<'k>)| {
        k.for_range(0, indices.shape[2], lanes, |first| {
            let row = first + k.lane();
            let found = indices.at([matrix, zero, zero]).load_one([zero, row], true);
            body(row, row.lt(indices.shape[2]) & found.min(groups - 1).max(0).equals(group));
        });
    };
    k.when(matrix.lt(matrices), || {
        let own = k.var("own", 0);
        for_own_rows(&|_, is_own| k.set(own, k.value(own) + is_own.cast(Type::I32)));
        let (before, count) = sums(k, k.value(own));
        let Some(unit) = unit else {
            return counts.element([matrix, zero, group]).store_if(k.lane().equals(0), &[count], 4);
        };
        let (earlier, padded) =
            (k.var("earlier", 0), |rows: Value<'k>| (rows + (unit - 1)) & -(unit as i32));
        k.for_range(0, group, lanes, |first| {
            let other = first + k.lane();
            let rows = counts.at([matrix, zero, zero]).load_one([zero, other], other.lt(group));
            k.set(earlier, k.value(earlier) + padded(rows));
        });
        let (order, start) = (tensor(Slot::Packed(0)), sums(k, k.value(earlier)).1);
        let store = |place: Value<'k>, row, guard: Value<'k>| {
            let exists = guard & place.lt(order.shape[2]);
            order.element([matrix, zero, place]).store_if(exists, &[row], 4);
        };
        let next = k.var("next", start + before);
        for_own_rows(&|row, is_own| {
            store(k.value(next), row, is_own);
            k.set(next, k.value(next) + is_own.cast(Type::I32));
        });
        let end = group.equals(groups - 1).select(order.shape[2], start + padded(count));
        k.for_range(start + count, end, lanes, |first| {
            store(first + k.lane(), k.value(-1), (first + k.lane()).lt(end));
        });
    });
}

/// Over the lanes before this one, and over all.
fn sums<'k>(k: &'k Kernel, own: Value<'k>) -> (Value<'k>, Value<'k>) {
    let (mut before, mut all) = (k.value(0), own);
    for bit in lane_bits(k) {
        let other = k.shuffle(all, k.lane() ^ bit);
        before = before + (k.lane() & bit).equals(0).select(0, other);
        all = all + other;
    }
    (before, all)
}

fn lane_bits(k: &Kernel) -> impl Iterator<Item = u32> + use<> {
    (0..k.target().lanes.ilog2()).map(|bit| 1 << bit)
}

fn gather(declared: &Declarations<'_>, is_grouped: bool) {
    let (k, zero, lanes) = (declared.k, declared.k.value(0), declared.k.target().lanes);
    let [from, to] =
        [Slot::Unpacked(0), Slot::Packed(0)].map(|it| declared.strided(it, DataType::F16));
    let (order, [matrices, rows, length]) =
        (declared.strided(Slot::Unpacked(1), DataType::I32), to.shape);
    let across = length.div_ceil(WAVES * lanes * RUN);
    k.set_workgroups(matrices * rows * across);
    let (matrix, row) = (k.workgroup() / across / rows, k.workgroup() / across % rows);
    let first = (k.workgroup() % across * (WAVES * lanes) + k.thread()) * RUN;

    let mut own = matrix;
    if is_grouped {
        // A row's expert is the first that ends after it.
        let ends = declared.strided(Slot::Ends, DataType::I32);
        let least = k.var("expert", ends.shape[2] - 1);
        k.for_range(0, ends.shape[2], lanes, |first| {
            let expert = first + k.lane();
            let end = ends.at([zero; 3]).load_one([zero, expert], true);
            k.set(least, row.lt(end).select(expert.min(least), least));
        });
        own = lane_bits(k).fold(k.value(least), |it, bit| it.min(k.shuffle(it, k.lane() ^ bit)));
    }
    let column = |step| order.at([own, zero, zero]).load_one([zero, first + step], true);
    let columns: Vec<_> = (0..RUN).map(column).collect();
    let element = |&column: &Value<'_>| {
        let column = k.value(column.id());
        let exists = zero.le(column) & column.lt(from.shape[2]);
        let place = from.element([matrix.min(from.shape[0] - 1), row, column]);
        k.value(place.load_if(exists, Type::I32, 2).first)
    };
    let elements: Vec<_> = columns.iter().map(element).collect();
    let words: Vec<_> = elements.chunks(2).map(|pair| pair[0] | pair[1] << 16).collect();
    let start = to.strides[0] * matrix + to.strides[1] * row + first.wide() * 2;
    (declared.buffer(Slot::Packed(0)) + start).store_if(first.lt(length), &words, 16);
}
