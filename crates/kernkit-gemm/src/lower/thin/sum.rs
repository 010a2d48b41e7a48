//! Adds up the partial sums of a kernel that has split k, as a fixed tree, and runs the epilogue.

use kgraph::{Feature, Op, Type};
use ktile::{Value, Workgroup};

use super::Epilogue;
use crate::{
    Hardware,
    lower::{Argument, Declarations, GemmSpec, Slot},
};

const WAVES: u32 = 8;
/// The loads that a thread may have in flight. With the most, eight threads take a part from each
/// multiprocessor.
const IN_FLIGHT: [u32; 3] = [4, 9, 18];

pub(in crate::lower) const WORKGROUP: Workgroup =
    Workgroup { occupancy: 4, ..Workgroup::new(WAVES) };

/// How threads take the partial sums.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct SumShape {
    /// The threads of each element, and the loads that each has in flight.
    sharers: u32,
    in_flight: u32,
}

impl SumShape {
    /// For so many elements, which have `count` partial sums. More sharers help only until each has one
    /// trip, and while all run at once.
    pub(crate) fn new(hardware: &Hardware, elements: u64, count: u64) -> Self {
        let threads =
            hardware.multiprocessors * WORKGROUP.occupancy * WAVES * hardware.target.lanes;
        let (is_one_trip, [.., most]) = (|loads: u32| count <= loads.into(), IN_FLIGHT);
        let suffices = |&sharers: &u32| {
            is_one_trip(sharers * most) || elements * u64::from(4 * sharers) > threads.into()
        };
        let sharers = [1, 2, 8].into_iter().find(suffices).unwrap_or(32);
        let in_flight = IN_FLIGHT.into_iter().find(|it| is_one_trip(sharers * it)).unwrap_or(most);
        Self { sharers, in_flight }
    }
}

/// The partial sums are dense, with axes (matrix, part of k, element).
pub(in crate::lower) fn lower<'k>(declared: &Declarations<'k>, spec: &GemmSpec, shape: SumShape) {
    let SumShape { sharers, in_flight } = shape;
    let (k, lanes) = (declared.k, declared.k.target().lanes);
    let (width, count) = (WAVES * lanes / sharers, declared.argument(Argument::Count));
    let (columns, length) = (declared.extent(1), declared.extent(0) * declared.extent(1));
    let across = length.div_ceil(width);
    k.set_workgroups(across * declared.extent(2));
    let (matrix, sharer) = (k.workgroup() / across, k.thread() / width);
    let element = k.workgroup() % across * width + k.thread() % width;
    let first = k.keep("first", (matrix * count + sharer) * length + element);
    let left = k.keep("left", element.lt(length).select(count - sharer, 0));
    if k.target().has(Feature::EarlyLaunch) {
        k.push(Op::ReleaseLaunches);
        k.push(Op::AwaitLaunches);
    }

    let total = k.var("total", 0.0);
    k.for_range(0, count, sharers * in_flight, |start| {
        let from = declared.buffer(Slot::Unpacked(0)) + (first + start * length).wide() * 4;
        let load = |ahead: u32| {
            let from = from + length.wide() * (4 * ahead * sharers);
            k.value(from.load_if(k.value(ahead * sharers).lt(left - start), Type::F32, 4).first)
        };
        k.set(total, k.value(total) + tree(&(0..in_flight).map(load).collect::<Vec<_>>()));
    });
    let origin = [element / columns, element % columns];
    let store = |sum| Epilogue { declared, spec, matrix, origin }.store_own(sum, WAVES);
    if sharers == 1 {
        return store(k.value(total));
    }
    let totals = k.shared("totals", 4 * WAVES * lanes, 4);
    (totals + k.thread() * 4).store(total);
    k.barrier();
    k.when(sharer.equals(0), || {
        let own = totals + k.thread() % width * 4;
        let shares: Vec<_> =
            (0..sharers).map(|other| (own + other * width * 4).load(Type::F32)).collect();
        store(tree(&shares));
    });
}

pub(super) fn tree<'k>(terms: &[Value<'k>]) -> Value<'k> {
    match terms.split_at(terms.len() / 2) {
        ([], only) => only[0],
        (first, second) => tree(first) + tree(second),
    }
}
