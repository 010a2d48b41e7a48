use arrayvec::ArrayVec;

use super::name::Name;
use crate::{Error, error::require};

/// The most input dimensions, and the most output dimensions, of a linear layout.
pub const MAX_DIMS: usize = 8;
/// The most input bits, and the most output bits, of a linear layout.
pub const MAX_BITS: u32 = 62;

/// A dimension, as a field of the bit vector that holds all dimensions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Dim {
    name: Name,
    pub(super) start: u8,
    pub(super) bits: u8,
}

impl Dim {
    /// What it is called.
    pub fn name(&self) -> &str {
        &self.name.0
    }

    /// How many values it takes: a power of two.
    pub const fn size(&self) -> i64 {
        1 << self.bits
    }

    pub(super) const fn read(&self, vector: u64) -> u64 {
        vector >> self.start & ((1 << self.bits) - 1)
    }

    pub(super) const fn range(&self) -> core::ops::Range<usize> {
        self.start as usize..(self.start + self.bits) as usize
    }

    pub(super) const fn refuse(&self, problem: &'static str) -> Error {
        Error::Dimension { name: self.name, problem }
    }
}

/// Dimensions packed into one bit vector, the first in the lowest bits.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Dims(ArrayVec<Dim, MAX_DIMS>);

impl Dims {
    pub(super) fn as_slice(&self) -> &[Dim] {
        &self.0
    }

    pub(super) fn bits(&self) -> u32 {
        self.0.last().map_or(0, |last| (last.start + last.bits).into())
    }

    pub(super) fn find(&self, name: &str) -> Option<&Dim> {
        self.0.iter().find(|dim| dim.name() == name)
    }

    pub(super) fn push(&mut self, name: &str, bits: usize) -> Result<(), Error> {
        let (what, allowed) = ("the length of a dimension's name", "at most 24 bytes");
        let too_long = |_| Error::Parameter { what, value: name.len() as i64, allowed };
        let name = Name(name.try_into().map_err(too_long)?);
        if self.find(&name.0).is_some() {
            return Err(Error::Dimension { name, problem: "is named twice" });
        }
        let (start, count) = (self.bits(), self.0.len() + 1);
        let end = start as i64 + bits as i64;
        require(end <= MAX_BITS.into(), "the number of bits", end, "at most 62")?;
        require(count <= MAX_DIMS, "the number of dimensions", count as i64, "at most 8")?;
        self.0.push(Dim { name, start: start as u8, bits: bits as u8 });
        Ok(())
    }

    /// One value for each dimension as a bit vector.
    pub(super) fn pack(&self, values: &[i64]) -> Result<u64, Error> {
        if values.len() != self.0.len() {
            return Err(Error::Rank { given: values.len(), rank: self.0.len() });
        }
        self.0.iter().zip(values).try_fold(0, |vector, (dim, &value)| {
            if !(0..dim.size()).contains(&value) {
                return Err(Error::OutOfRange { value, size: dim.size() });
            }
            Ok(vector | (value as u64) << dim.start)
        })
    }

    pub(super) fn unpack(&self, vector: u64) -> impl Iterator<Item = i64> {
        self.0.iter().map(move |dim| dim.read(vector) as i64)
    }

    /// The dimensions of both, each list in its own order. One that they share has the bits of both.
    pub(super) fn joined(&self, other: &Self) -> Result<Self, Error> {
        let (mut joined, mut passed) = (Self::default(), 0);
        let is_theirs_alone = |dim: &&Dim| self.find(dim.name()).is_none();
        for dim in &self.0 {
            let shared = other.0[passed..].iter().position(|theirs| theirs.name == dim.name);
            let before = &other.0[passed..][..shared.unwrap_or(0)];
            for theirs in before.iter().filter(is_theirs_alone) {
                joined.push(theirs.name(), theirs.bits.into())?;
            }
            passed += before.len();
            joined.push(dim.name(), (dim.bits + other.bits_of(dim)).into())?;
        }
        for theirs in other.0[passed..].iter().filter(is_theirs_alone) {
            joined.push(theirs.name(), theirs.bits.into())?;
        }
        Ok(joined)
    }

    /// The bits of the dimension that is named like `dim`; 0 if there is none.
    pub(super) fn bits_of(&self, dim: &Dim) -> u8 {
        self.find(dim.name()).map_or(0, |found| found.bits)
    }

    /// Moves a vector's fields to the dimensions of the same names in `to`, up by `above(dim)`.
    pub(super) fn repacker(
        &self,
        to: &Self,
        above: impl Fn(&Dim) -> u8,
    ) -> Result<impl Fn(u64) -> u64, Error> {
        let mut starts = [0; MAX_DIMS];
        for (dim, start) in self.0.iter().zip(&mut starts) {
            let target =
                to.find(dim.name()).ok_or_else(|| dim.refuse("is missing in the other layout"))?;
            if dim.bits > target.bits {
                return Err(dim.refuse("is smaller in the other layout"));
            }
            *start = target.start + above(dim);
        }
        Ok(move |vector| {
            self.0
                .iter()
                .zip(starts)
                .fold(0, |moved, (dim, start)| moved | dim.read(vector) << start)
        })
    }
}
