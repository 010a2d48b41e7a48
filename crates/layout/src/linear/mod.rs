//! Linear layouts over F2, as in Triton: each input bit has an output vector, and outputs XOR.

mod convert;
mod dims;
mod matrix;
mod name;

use core::fmt;

use arrayvec::ArrayVec;
use dims::Dims;
pub use dims::{Dim, MAX_BITS, MAX_DIMS};
pub(crate) use matrix::Solver;
use matrix::multiply;
#[cfg(feature = "alloc")]
pub(crate) use matrix::ones;
pub use name::Name;

use crate::{Error, error::exact_log2};

/// A linear map between named dimensions whose sizes are powers of two.
///
/// ```
/// use layout::LinearLayout;
///
/// let diagonal = LinearLayout::with_outputs(&[("row", 4), ("col", 4)])?
///     .input("lane", &[[1, 1], [2, 2]])?
///     .input("register", &[[0, 1], [0, 2]])?;
/// assert!(diagonal.apply(&[3, 1])?.eq([3, 2]));
/// assert!(diagonal.invert()?.apply(&[3, 2])?.eq([3, 1]));
/// # Ok::<(), layout::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct LinearLayout {
    inputs: Dims,
    outputs: Dims,
    /// The packed output of each input bit.
    columns: ArrayVec<u64, { MAX_BITS as usize }>,
}

impl LinearLayout {
    /// A layout with these output names and sizes, and no inputs yet.
    pub fn with_outputs(outputs: &[(&str, i64)]) -> Result<Self, Error> {
        let mut dims = Dims::default();
        for &(name, size) in outputs {
            dims.push(name, exact_log2("a dimension's size", size)? as usize)?;
        }
        Ok(Self { inputs: Dims::default(), outputs: dims, columns: ArrayVec::new() })
    }

    /// Adds an input dimension. Basis `k` is the output of its bit `k`, one value for each output.
    pub fn input(mut self, name: &str, bases: &[impl AsRef<[i64]>]) -> Result<Self, Error> {
        self.inputs.push(name, bases.len())?;
        for basis in bases {
            self.columns.push(self.outputs.pack(basis.as_ref())?);
        }
        Ok(self)
    }

    /// Maps `input` to `output`, both of `size`, unchanged.
    pub fn identity(size: i64, input: &str, output: &str) -> Result<Self, Error> {
        let mut layout = Self::with_outputs(&[(output, size)])?;
        layout.inputs.push(input, size.ilog2() as usize)?;
        layout.columns.extend((0..size.ilog2()).map(|bit| 1 << bit));
        Ok(layout)
    }

    /// The input dimensions, in order.
    pub fn inputs(&self) -> &[Dim] {
        self.inputs.as_slice()
    }

    /// The output dimensions, in order.
    pub fn outputs(&self) -> &[Dim] {
        self.outputs.as_slice()
    }

    /// The output of each bit of the input `name`; nothing if there is no such input.
    pub fn bases(&self, name: &str) -> impl Iterator<Item = impl Iterator<Item = i64>> {
        self.columns(name).iter().map(|&column| self.outputs.unpack(column))
    }

    /// As [`bases`](Self::bases), with the outputs packed, the first in the lowest bits.
    pub(crate) fn columns(&self, name: &str) -> &[u64] {
        &self.columns[self.inputs.find(name).map_or(0..0, Dim::range)]
    }

    /// The value of each output, given one for each input.
    pub fn apply(&self, inputs: &[i64]) -> Result<impl Iterator<Item = i64> + use<'_>, Error> {
        Ok(self.outputs.unpack(multiply(&self.columns, self.inputs.pack(inputs)?)))
    }

    /// `outer` after `self`: Triton's order, the reverse of [`TileLayout::compose`].
    ///
    /// Each output of `self` feeds the input of `outer` that has its name.
    ///
    /// [`TileLayout::compose`]: crate::TileLayout::compose
    pub fn compose(&self, outer: &Self) -> Result<Self, Error> {
        let repack = self.outputs.repacker(&outer.inputs, |_| 0)?;
        if let Some(unfed) =
            outer.inputs().iter().find(|dim| self.outputs.find(dim.name()).is_none())
        {
            return Err(unfed.refuse("is missing in the other layout"));
        }
        let columns = self.columns.iter().map(|&column| multiply(&outer.columns, repack(column)));
        Ok(Self {
            inputs: self.inputs.clone(),
            outputs: outer.outputs.clone(),
            columns: columns.collect(),
        })
    }

    /// The inverse of a bijection.
    pub fn invert(&self) -> Result<Self, Error> {
        let solver = Solver::new(&self.columns);
        let (rank, inputs, outputs) = (solver.rank(), self.inputs.bits(), self.outputs.bits());
        if rank != inputs || rank != outputs {
            return Err(Error::NotBijective { rank, inputs, outputs });
        }
        let columns = (0..rank).filter_map(|bit| solver.solve(1 << bit)).collect();
        Ok(Self { inputs: self.outputs.clone(), outputs: self.inputs.clone(), columns })
    }

    /// The layout `C` with `other(C(x)) = self(x)`: where `other` holds what `self` holds.
    ///
    /// If `other` holds something twice, `C` gives the copy with the lowest input.
    pub fn invert_and_compose(&self, other: &Self) -> Result<Self, Error> {
        let repack = self.outputs.repacker(&other.outputs, |_| 0)?;
        let (solver, mut columns) = (Solver::new(&other.columns), ArrayVec::new());
        for dim in self.inputs() {
            for &column in &self.columns[dim.range()] {
                let unreached = || dim.refuse("reaches an output that the other layout does not");
                columns.push(solver.solve(repack(column)).ok_or_else(unreached)?);
            }
        }
        Ok(Self { inputs: self.inputs.clone(), outputs: other.inputs.clone(), columns })
    }

    /// Both layouts side by side. In a dimension that they share, `self` takes the low bits.
    pub fn product(&self, outer: &Self) -> Result<Self, Error> {
        let inputs = self.inputs.joined(&outer.inputs)?;
        let outputs = self.outputs.joined(&outer.outputs)?;
        let mut columns = ArrayVec::new();
        {
            let low = self.outputs.repacker(&outputs, |_| 0)?;
            let high = outer.outputs.repacker(&outputs, |dim| self.outputs.bits_of(dim))?;
            for dim in inputs.as_slice() {
                let [ours, theirs] = [self, outer].map(|layout| layout.columns(dim.name()));
                columns.extend(ours.iter().map(|&column| low(column)));
                columns.extend(theirs.iter().map(|&column| high(column)));
            }
        }
        Ok(Self { inputs, outputs, columns })
    }

    /// The number of independent input bits.
    pub fn rank(&self) -> u32 {
        Solver::new(&self.columns).rank()
    }

    /// Whether no output is reached twice.
    pub fn is_injective(&self) -> bool {
        self.rank() == self.inputs.bits()
    }

    /// Whether every output is reached.
    pub fn is_surjective(&self) -> bool {
        self.rank() == self.outputs.bits()
    }
}

/// Prints like `lane=[(1,1),(2,2)] -> row=4, col=4`.
impl fmt::Display for LinearLayout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let comma = |at| if at > 0 { "," } else { "" };
        for dim in self.inputs() {
            write!(f, "{}=[", dim.name())?;
            for (at, basis) in self.bases(dim.name()).enumerate() {
                write!(f, "{}(", comma(at))?;
                basis.enumerate().try_for_each(|(at, value)| write!(f, "{}{value}", comma(at)))?;
                f.write_str(")")?;
            }
            f.write_str("] ")?;
        }
        f.write_str("->")?;
        let mut outputs = self.outputs().iter().enumerate();
        outputs.try_for_each(|(at, dim)| write!(f, "{} {}={}", comma(at), dim.name(), dim.size()))
    }
}

impl fmt::Debug for LinearLayout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
