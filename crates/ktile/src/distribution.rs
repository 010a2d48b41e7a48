//! Which thread holds which element of a tile.

use std::{ops::Range, rc::Rc};

use kgraph::{Feature, Value};

use crate::{Kernel, fragment::SumFragment};

/// The most elements that a thread may hold of one tile.
const MOST_VALUES: u32 = 1024;

/// How a tile, or a part of one, is spread over the registers of a kernel's waves.
#[derive(Clone)]
pub struct Distribution<'k>(pub(crate) Rc<Spread<'k>>);

/// Who runs one matrix instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MatrixScope {
    /// A wave: `mma.sync`, or an MFMA.
    Wave,
    /// A warpgroup: `wgmma`.
    Warpgroup,
}

#[derive(Clone)]
pub(crate) struct Spread<'k> {
    pub(crate) k: &'k Kernel,
    pub(crate) shape: [u32; 2],
    /// The waves down and across it.
    pub(crate) waves: [u32; 2],
    /// The wave's first element, and this lane's from there.
    pub(crate) wave: [Value<'k>; 2],
    pub(crate) lane: [Value<'k>; 2],
    /// The thread's rows and columns from its first, in rising order. It has each pair of them.
    pub(crate) offsets: [Vec<u32>; 2],
    /// For each register, its place among those pairs.
    pub(crate) order: Vec<usize>,
    /// The bits in which the lanes of one row differ.
    pub(crate) row_lanes: Vec<u32>,
    /// If it is that of a product's sums.
    pub(crate) blocks: Option<Blocks<'k>>,
}

/// A wave's sums are blocks of 16 rows.
#[derive(Clone, Copy)]
pub(crate) struct Blocks<'k> {
    pub(crate) scope: MatrixScope,
    /// The rows of one instruction: from each block to the next.
    pub(crate) pitch: u32,
    /// The first row of the waves that run an instruction together.
    pub(crate) first_row: Value<'k>,
    /// Otherwise the fragments are those that `ldmatrix` moves.
    pub(crate) is_mfma: bool,
}

impl<'k> Distribution<'k> {
    /// That of a product's sums, for the widest instruction. Each consumer wave gets whole rows, a
    /// multiple of 16, and the columns are a multiple of 8, or of 16 for MFMAs.
    #[track_caller]
    pub fn accumulator(k: &'k Kernel, shape: [u32; 2]) -> Self {
        let (target, waves) = (k.target(), k.workgroup.consumers);
        let has_warpgroups =
            target.has(Feature::AsyncMatrix) && waves.is_multiple_of(target.warpgroup_waves);
        Self::accumulator_on(
            k,
            shape,
            [waves, 1],
            if has_warpgroups { MatrixScope::Warpgroup } else { MatrixScope::Wave },
        )
    }

    /// That of a product's sums, over so many waves down and across. If there are more consumers,
    /// each such grid of them has a tile of its own. Warpgroups lie below each other.
    #[track_caller]
    pub fn accumulator_on(
        k: &'k Kernel,
        shape: [u32; 2],
        waves: [u32; 2],
        scope: MatrixScope,
    ) -> Self {
        let (target, consumers, count) =
            (k.target(), k.workgroup.consumers, waves[0].saturating_mul(waves[1]));
        let group = if scope == MatrixScope::Warpgroup { target.warpgroup_waves } else { 1 };
        let is_grid = consumers.is_multiple_of(count)
            && waves[0].is_multiple_of(group)
            && (group == 1 || waves[1] == 1);
        let unit = [
            target.wave_tile()[0].saturating_mul(waves[0]),
            target.wave_tile()[1].saturating_mul(waves[1]),
        ];
        let suits = k.require(is_grid, || {
            format!("{consumers} consumers cannot multiply as {waves:?} waves")
        }) && fits(k, shape, unit);
        let fragment = SumFragment::of(&target);
        k.require(fragment.is_some(), || format!("the fragments of {} are unknown", target.name));
        let (Some(fragment), true) = (fragment, suits) else {
            return Self::rows(k, [consumers, target.lanes], 1);
        };
        let (blocks, pitch, columns) =
            (shape[0] / unit[0], group * target.wave_tile()[0], shape[1] / waves[1]);
        let own: Vec<_> = fragment.positions(0).collect();
        let corners = (0..blocks).flat_map(|block| {
            (0..columns)
                .step_by(target.wave_tile()[1] as usize)
                .map(move |column| [block * pitch, column])
        });
        let positions = corners.flat_map(|[row, column]| {
            own.iter().map(move |[down, across]| [row + down, column + across])
        });
        let (offsets, order) = arrange(&positions.collect::<Vec<_>>());
        let wave = k.wave() % count;
        let (down, across) = (wave / waves[1], wave % waves[1]);
        let first_row = down / group * (blocks * pitch);
        Self(Rc::new(Spread {
            k,
            shape,
            waves,
            wave: [first_row + down % group * target.wave_tile()[0], across * columns],
            lane: fragment.origin(k.lane()),
            offsets,
            order,
            row_lanes: fragment.row_lanes().collect(),
            blocks: Some(Blocks { scope, pitch, first_row, is_mfma: fragment.is_exchanged }),
        }))
    }

    /// Waves take rows in turn, and lanes take `vector` columns at a time in turn: fewer, if a row is
    /// too short for the target's lanes.
    #[track_caller]
    pub fn rows(k: &'k Kernel, mut shape: [u32; 2], mut vector: u32) -> Self {
        let (lanes, waves) = (k.target().lanes, k.workgroup.consumers);
        while vector > 1
            && vector.is_multiple_of(2)
            && !shape[1].is_multiple_of(lanes.saturating_mul(vector))
        {
            vector /= 2;
        }
        if !fits(k, shape, [waves, lanes.saturating_mul(vector)]) {
            (shape, vector) = ([waves, lanes], 1);
        }
        let columns = || {
            (0..shape[1]).step_by((lanes * vector) as usize).flat_map(|first| first..first + vector)
        };
        let positions = (0..shape[0])
            .step_by(waves as usize)
            .flat_map(|row| columns().map(move |column| [row, column]));
        let (offsets, order) = arrange(&positions.collect::<Vec<_>>());
        let (wave, lane) = ([k.wave(), k.value(0)], [k.value(0), k.lane() * vector]);
        Self(Rc::new(Spread {
            k,
            shape,
            waves: [waves, 1],
            wave,
            lane,
            offsets,
            order,
            row_lanes: lane_bits(k).collect(),
            blocks: None,
        }))
    }

    /// The whole tile's rows and columns.
    pub fn shape(&self) -> [u32; 2] {
        self.0.shape
    }

    /// Its first column, counted from the wave's. That is 0 unless it is a part.
    pub fn first_column(&self) -> u32 {
        self.0.offsets[1][0]
    }

    /// The parts of an accumulator in which each wave has one block of 16 rows.
    pub fn blocks(&self) -> Vec<Self> {
        let rows = self.0.k.target().wave_tile()[0];
        self.block_rows().map(|row| self.part([row..row + rows, 0..u32::MAX])).collect()
    }

    /// The parts of an accumulator in which each wave has so many columns, rounded up to a fragment's.
    pub fn column_runs(&self, columns: u32) -> Vec<Self> {
        let width = columns.max(1).next_multiple_of(self.0.k.target().wave_tile()[1]);
        let mut runs: Vec<_> = self.0.offsets[1].iter().map(|it| it / width * width).collect();
        runs.dedup();
        runs.into_iter().map(|first| self.part([0..u32::MAX, first..first + width])).collect()
    }

    /// This wave's first row in the tile.
    pub fn first_row(&self) -> Value<'k> {
        self.0.wave[0]
    }

    /// The first row of each of its [blocks](Self::blocks), counted from the wave's.
    pub fn block_rows(&self) -> impl Iterator<Item = u32> {
        let rows = self.0.k.target().wave_tile()[0];
        self.0.offsets[0].iter().copied().filter(move |row| row % rows == 0)
    }

    /// The columns that it spans, which are fewer than the tile's if it is a part.
    pub(crate) fn columns(&self) -> u32 {
        self.0.shape[1] - self.wave_columns() + self.held_columns()
    }

    /// Those of them that one wave holds.
    pub(crate) fn held_columns(&self) -> u32 {
        (self.0.offsets[1].len() as u32) << self.0.row_lanes.len()
    }

    pub(crate) fn wave_columns(&self) -> u32 {
        self.0.shape[1] / self.0.waves[1]
    }

    /// The thread's elements whose offsets are in these ranges, which have at least one.
    pub(crate) fn part(&self, ranges: [Range<u32>; 2]) -> Self {
        let Spread { offsets, order, .. } = &*self.0;
        let position = |index: &usize| {
            [offsets[0][index / offsets[1].len()], offsets[1][index % offsets[1].len()]]
        };
        let inside = order
            .iter()
            .map(position)
            .filter(|at| (0..2).all(|axis| ranges[axis].contains(&at[axis])));
        let (offsets, order) = arrange(&inside.collect::<Vec<_>>());
        Self(Rc::new(Spread { offsets, order, row_lanes: self.0.row_lanes.clone(), ..*self.0 }))
    }

    /// Its first columns, as a tile of their own.
    pub(crate) fn narrowed(&self, columns: u32) -> Self {
        let part = self.part([0..u32::MAX, 0..columns]);
        Self(Rc::new(Spread { shape: [self.0.shape[0], columns], ..Spread::clone(&part.0) }))
    }

    /// The thread's first element.
    pub(crate) fn origin(&self) -> [Value<'k>; 2] {
        [0, 1].map(|axis| self.0.wave[axis] + self.0.lane[axis])
    }

    /// The greatest power of two that divides each run of a thread's neighbouring columns.
    pub(crate) fn neighbours(&self) -> u32 {
        let run = (self.first_column()..)
            .zip(&self.0.offsets[1])
            .take_while(|&(next, &column)| next == column);
        1 << run.count().trailing_zeros()
    }

    /// Whether each thread has the same rows, or columns, of both.
    pub(crate) fn agrees(&self, other: &Self, axis: usize) -> bool {
        Rc::ptr_eq(&self.0, &other.0)
            || self.0.offsets[axis] == other.0.offsets[axis]
                && self.origin()[axis].id() == other.origin()[axis].id()
    }
}

/// The offsets along each axis of some registers' positions, and each one's place among their pairs.
fn arrange(positions: &[[u32; 2]]) -> ([Vec<u32>; 2], Vec<usize>) {
    let offsets = [0, 1].map(|axis| {
        let mut offsets: Vec<_> = positions.iter().map(|position| position[axis]).collect();
        offsets.sort_unstable();
        offsets.dedup();
        offsets
    });
    let index = |axis: usize, at: u32| offsets[axis].partition_point(|&other| other < at);
    let order = positions
        .iter()
        .map(|&[row, column]| index(0, row) * offsets[1].len() + index(1, column))
        .collect();
    (offsets, order)
}

pub(crate) fn lane_bits(k: &Kernel) -> impl Iterator<Item = u32> + use<> {
    (0..k.target().lanes.ilog2()).map(|bit| 1 << bit)
}

#[track_caller]
fn fits(k: &Kernel, shape: [u32; 2], unit: [u32; 2]) -> bool {
    let threads = u64::from(k.workgroup.consumers) * u64::from(k.target().lanes);
    let is_small = u64::from(shape[0]) * u64::from(shape[1]) <= u64::from(MOST_VALUES) * threads;
    k.require((0..2).all(|axis| shape[axis] > 0 && shape[axis].is_multiple_of(unit[axis])), || {
        format!(
            "a tile of {shape:?} cannot be spread over the waves: it must be a multiple of {unit:?}"
        )
    }) && k.require(is_small, || {
        format!("a tile of {shape:?} gives each thread more than {MOST_VALUES} elements")
    })
}
