//! Building a linear layout bit by bit.

use alloc::{vec, vec::Vec};
use core::ops::{Index, IndexMut};

use super::Bases;
use crate::{
    Error, LinearLayout,
    error::{exact_log2, mul, require},
    linear::MAX_DIMS,
};

/// The inputs of a distributed encoding, fastest first. A shared one has its offset as `Register`.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Input {
    Register,
    Lane,
    Warp,
    Block,
}

pub(super) const INPUTS: [&str; 4] = ["register", "lane", "warp", "block"];
pub(super) const AXES: [&str; MAX_DIMS] =
    ["dim0", "dim1", "dim2", "dim3", "dim4", "dim5", "dim6", "dim7"];

/// The bases so far, and the extents that they cover.
pub(super) struct Placement {
    bases: [Bases; 4],
    pub(super) covered: Vec<i64>,
}

impl Placement {
    pub(super) fn new(rank: usize) -> Result<Self, Error> {
        check_rank(rank)?;
        Ok(Self { bases: Default::default(), covered: vec![1; rank] })
    }

    /// Takes bases as they are written out.
    pub(super) fn of(bases: [&Bases; 4]) -> Result<Self, Error> {
        let first = bases.iter().find_map(|bases| bases.first());
        let mut placement = Self::new(first.map_or(1, Vec::len))?;
        placement.covered = reach(bases.into_iter().flatten(), placement.covered.len())?;
        placement.bases = bases.map(Bases::clone);
        Ok(placement)
    }

    /// Lets the next bits of `input` repeat all that is covered, `count` times along `axis`.
    pub(super) fn repeat(&mut self, input: Input, axis: usize, count: i64) -> Result<(), Error> {
        for _ in 0..exact_log2("a count in an encoding", count)? {
            let mut basis = vec![0; self.covered.len()];
            basis[axis] = self.covered[axis];
            self.covered[axis] = mul(self.covered[axis], 2)?;
            self[input].push(basis);
        }
        Ok(())
    }

    /// [`repeat`](Self::repeat) along each axis in `order`.
    pub(super) fn repeat_all(
        &mut self,
        input: Input,
        order: &[usize],
        counts: &[i64],
    ) -> Result<(), Error> {
        if counts.len() != self.covered.len() {
            return Err(Error::Rank { given: counts.len(), rank: self.covered.len() });
        }
        order.iter().try_for_each(|&axis| self.repeat(input, axis, counts[axis]))
    }

    /// Lets the next bits of `input` hold `count` copies of the same elements.
    pub(super) fn copy(&mut self, input: Input, count: i64) -> Result<(), Error> {
        let bits = exact_log2("a count in an encoding", count)? as usize;
        let zero = vec![0; self.covered.len()];
        self[input].extend(vec![zero; bits]);
        Ok(())
    }

    /// Adds registers until `axis` is covered up to `extent`.
    pub(super) fn fill(&mut self, axis: usize, extent: i64) -> Result<(), Error> {
        self.repeat(Input::Register, axis, (extent / self.covered[axis]).max(1))
    }

    /// Turns the steps that leave `shape` into copies.
    pub(super) fn clip(&mut self, shape: &[i64]) {
        for basis in self.bases.iter_mut().flatten() {
            basis.iter_mut().zip(shape).for_each(|(step, extent)| *step %= extent);
        }
        self.covered.iter_mut().zip(shape).for_each(|(ours, &extent)| *ours = extent.min(*ours));
    }

    /// Lets the CTAs repeat all that is covered, as `cga` arranges them.
    pub(super) fn spread(&mut self, cga: &Bases) -> Result<(), Error> {
        let parts = reach(cga, self.covered.len())?;
        for basis in cga {
            let scaled = basis.iter().zip(&self.covered).map(|(&step, &unit)| mul(step, unit));
            self.bases[Input::Block as usize].push(scaled.collect::<Result<_, _>>()?);
        }
        for (covered, parts) in self.covered.iter_mut().zip(parts) {
            *covered = mul(*covered, parts)?;
        }
        Ok(())
    }

    pub(super) fn remove_axis(&mut self, axis: usize) {
        for basis in self.bases.iter_mut().flatten().chain([&mut self.covered]) {
            basis.remove(axis);
        }
    }

    /// Drops the registers that would hold copies.
    pub(super) fn drop_copies(&mut self) {
        self[Input::Register].retain(|basis| basis.iter().any(|&step| step != 0));
    }

    pub(super) fn into_linear(self, is_shared: bool, shape: &[i64]) -> Result<LinearLayout, Error> {
        let mut linear = outputs(shape)?;
        if is_shared {
            return linear
                .input("offset", &self[Input::Register])?
                .input("block", &self[Input::Block]);
        }
        for (name, bases) in INPUTS.iter().zip(&self.bases) {
            linear = linear.input(name, bases)?;
        }
        Ok(linear)
    }
}

impl Index<Input> for Placement {
    type Output = Bases;

    fn index(&self, input: Input) -> &Bases {
        &self.bases[input as usize]
    }
}

impl IndexMut<Input> for Placement {
    fn index_mut(&mut self, input: Input) -> &mut Bases {
        &mut self.bases[input as usize]
    }
}

/// A layout onto the axes of `shape`, with no inputs yet.
pub(super) fn outputs(shape: &[i64]) -> Result<LinearLayout, Error> {
    check_rank(shape.len())?;
    LinearLayout::with_outputs(&AXES.into_iter().zip(shape.iter().copied()).collect::<Vec<_>>())
}

pub(super) fn bases_of(linear: &LinearLayout, input: &str) -> Bases {
    linear.bases(input).map(Iterator::collect).collect()
}

/// The smallest powers of two that hold every step of `bases`, axis by axis.
pub(super) fn reach<'a>(
    bases: impl IntoIterator<Item = &'a Vec<i64>>,
    rank: usize,
) -> Result<Vec<i64>, Error> {
    let mut extents = vec![1; rank];
    for basis in bases {
        if basis.len() != rank {
            return Err(Error::Rank { given: basis.len(), rank });
        }
        for (extent, &step) in extents.iter_mut().zip(basis) {
            require((0..1 << 61).contains(&step), "a step of a basis", step, "from 0 to 2^61")?;
            *extent = (*extent).max((step as u64 + 1).next_power_of_two() as i64);
        }
    }
    Ok(extents)
}

/// The part of `shape` that one CTA has.
pub(super) fn shape_per_cta(shape: &[i64], cga: &Bases) -> Result<Vec<i64>, Error> {
    let parts = reach(cga, shape.len())?;
    Ok(shape.iter().zip(parts).map(|(extent, parts)| (extent / parts).max(1)).collect())
}

/// `order` as indices, if it names each axis once.
pub(crate) fn permutation(order: &[i64]) -> Result<Vec<usize>, Error> {
    if !(0..order.len() as i64).all(|axis| order.contains(&axis)) {
        return Err(Error::Unsupported("an order must name each axis once"));
    }
    Ok(order.iter().map(|&axis| axis as usize).collect())
}

pub(super) fn check_rank(rank: usize) -> Result<(), Error> {
    require((1..=MAX_DIMS).contains(&rank), "the rank", rank as i64, "from 1 to 8")
}

/// The axes in the order in which `bases` first move along them, and then the others from the last.
pub(super) fn order_of<'a>(bases: impl Iterator<Item = &'a Vec<i64>>, rank: usize) -> Vec<usize> {
    let moved = bases.filter_map(|basis| basis.iter().position(|&step| step != 0));
    let mut order = Vec::new();
    for axis in moved.chain((0..rank).rev()) {
        if !order.contains(&axis) {
            order.push(axis);
        }
    }
    order
}
