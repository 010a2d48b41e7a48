//! The thin kernel for a matrix times one vector, or a few. Threads read the matrix straight into
//! registers and use plain multiply-adds, which takes far fewer instructions than a copy.

use kgraph::{Feature, Op, Place, Type};
use ktile::{DataType, Value};

use super::{Epilogue, ThinSpec, splits, sum::tree};
use crate::{
    Config,
    command::Major,
    lower::{Argument, Declarations, Slot},
};

/// The words of the matrix that a thread has in flight, if its loads are vectors, and if not.
const VECTOR_WORDS: u32 = 32;
const SINGLE_WORDS: u32 = 16;

/// Which thread reads what.
#[derive(Clone, Copy)]
pub(crate) struct Walk {
    /// The threads that have different rows.
    down: u32,
    /// The rows of a thread, and the k of one of its loads.
    rows: u32,
    run: u32,
    /// The threads that have the same rows, and the steps that each takes in one trip.
    sharers: u32,
    steps: u32,
}

impl Walk {
    /// For loads of so many bytes. `None` if the tile's rows cannot be dealt to a wave's lanes.
    pub(crate) fn new(
        config: &Config,
        element: DataType,
        major: Major,
        bytes: u32,
    ) -> Option<Self> {
        let (length, threads) = (bytes / element.bytes(), config.tile_waves() * 32);
        let loads = if bytes > 4 { VECTOR_WORDS / 4 } else { SINGLE_WORDS };
        let [rows, columns] = config.tile;
        let (down, rows, run, steps) = match major {
            Major::K => (1, rows, length, loads / rows.max(columns)),
            Major::Mn => (rows / length, length, 1, loads / columns.div_ceil(2)),
        };
        let is_sound = (1..=32).contains(&down) && steps > 0 && rows * columns <= 16;
        is_sound.then(|| Self { down, rows, run, sharers: threads / down, steps })
    }

    /// The k of a workgroup's trip.
    pub(crate) fn depth(&self) -> u32 {
        self.sharers * self.run * self.steps
    }
}

pub(in crate::lower) fn lower<'k>(declared: &Declarations<'k>, spec: &ThinSpec, config: &Config) {
    let (k, [left, right], [height, columns]) = (declared.k, spec.shape.operands, config.tile);
    let Some(walk) = Walk::new(config, left.element, left.major, left.alignment) else { return };
    let (blocks, splits) = (declared.extent(0).div_ceil(height), splits(declared, config));
    k.set_workgroups(blocks * splits * declared.extent(2));
    let (first_row, part) = (k.workgroup() % blocks * height, k.workgroup() / blocks);
    let (split, matrix) = (part % splits, part / splits);
    let (own_row, own_k) = (k.lane() % walk.down * walk.rows, k.thread() / walk.down * walk.run);

    // Past the edge, the last rows or column are read again.
    let is_k_major = left.major == Major::K;
    let each = [if is_k_major { 1 } else { walk.rows }, 1];
    let starts = [(0, walk.rows, first_row + own_row), (1, columns, k.value(0))].map(
        |(side, count, first)| {
            let slot = Slot::Operand(side, 0);
            let start = |index: u32| {
                let index = (first + index).min(declared.extent(side) - each[side]);
                let offset = declared.stride(slot, 2) * matrix
                    + declared.stride(slot, 0) * index
                    + declared.stride(slot, 1) * own_k
                    + declared.argument(Argument::Misalignment(slot));
                declared.buffer(slot) + k.keep("start", offset)
            };
            (0..count).step_by(each[side] as usize).map(start).collect::<Vec<_>>()
        },
    );
    let bytes = [left.alignment, walk.run * right.element.bytes()];
    let steps = |side: usize, at: Value<'k>| {
        let stride = match is_k_major && (side == 0 || walk.run > 1) {
            true => k.value(left.element.bytes()).wide(),
            false => declared.stride(Slot::Operand(side, 0), 1),
        };
        let remaining = declared.argument(Argument::K) - own_k - at;
        let step = |ahead: u32| {
            let place = |&start: &Place<'k>| start + stride * at + stride * ahead;
            (starts[side].iter().map(place).collect::<Vec<_>>(), k.value(ahead).lt(remaining))
        };
        (0..walk.depth()).step_by((walk.sharers * walk.run) as usize).map(step).collect::<Vec<_>>()
    };
    if k.target().has(Feature::EarlyLaunch) {
        k.push(Op::ReleaseLaunches);
        k.when(k.workgroup().lt(declared.argument(Argument::Workers)), || {
            for (places, exists) in steps(0, split * walk.depth()) {
                k.when(exists, || {
                    places.iter().for_each(|it| _ = k.push(Op::Prefetch(it.address())))
                });
            }
        });
        k.push(Op::AwaitLaunches);
    }

    let sums: Vec<_> = (0..walk.rows * columns).map(|_| k.var("sum", 0.0)).collect();
    k.for_range(
        split * walk.depth(),
        declared.argument(Argument::K),
        splits * walk.depth(),
        |at| {
            let [lefts, rights] = [(0, left.element), (1, right.element)].map(|(side, element)| {
                let load = |(places, exists): (Vec<Place<'k>>, _)| {
                    let each = places
                        .into_iter()
                        .map(|from| k.load_factors(from, exists, element, bytes[side]));
                    each.flatten().collect::<Vec<_>>()
                };
                steps(side, at).into_iter().map(load).collect::<Vec<_>>()
            });
            for (lefts, rights) in lefts.iter().zip(&rights) {
                let [lefts, rights] = [lefts, rights].map(|it| it.chunks(walk.run as usize));
                let pairs = lefts.flat_map(|row| rights.clone().map(move |column| (row, column)));
                for (&sum, (row, column)) in sums.iter().zip(pairs) {
                    k.set(
                        sum,
                        row.iter().zip(column).fold(k.value(sum), |sum, (a, &b)| a.fma(b, sum)),
                    );
                }
            }
        },
    );

    let (waves, count) = (config.tile_waves(), height * columns);
    let totals = k.shared("totals", 4 * waves * count, 4);
    for (index, &sum) in (0_u32..).zip(&sums) {
        let bits = (walk.down.ilog2()..k.target().lanes.ilog2()).map(|bit| 1_u32 << bit);
        let total = bits.fold(k.value(sum), |sum, bit| sum + k.shuffle(sum, k.lane() ^ bit));
        let to = totals + (k.wave() * count + own_row * columns + index) * 4;
        to.store_if(k.lane().lt(walk.down), &[total], 4);
    }
    k.barrier();
    for first in (0..count).step_by((waves * k.target().lanes) as usize) {
        let index = k.thread() + first;
        k.when(index.lt(count), || {
            let own = totals + index % count * 4;
            let shares: Vec<_> =
                (0..waves).map(|wave| (own + wave * count * 4).load(Type::F32)).collect();
            let origin = [first_row + index / columns, index % columns];
            Epilogue { declared, spec: &spec.gemm, matrix: part, origin }
                .store_own(tree(&shares), waves);
        });
    }
}
