//! Which of an expression's tensors must have the same n, or the same k.

use std::fmt;

use super::{Expression, Operand, Product, Role, position_or_push};

/// A size that tensors share. All have one m, but results that have nothing else in common each have
/// their own n, and products that have no operand in common their own k.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Axis {
    /// The rows of every result.
    M,
    /// Columns, counted from 0 in the order in which they appear.
    N(usize),
    /// What products sum over, counted likewise.
    K(usize),
    /// The rows that share a scale in a form, counted from 0 in the order in which forms appear. They
    /// are rows before any `.T`, so this is the group size of `gptq` and `awq`.
    BlockRows(usize),
    /// The columns that share a scale in `scaled`.
    BlockColumns(usize),
    /// How many groups a `gptq` form with `g_idx` has, or how many `rows` a prepacked one.
    Groups(usize),
    /// How many experts `grouped` has.
    Experts,
}

/// `m`, `n`, `n2`, `k`, `k2` and so on.
impl fmt::Display for Axis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::M => f.write_str("m"),
            Self::N(0) => f.write_str("n"),
            Self::K(0) => f.write_str("k"),
            Self::N(index) => write!(f, "n{}", index + 1),
            Self::K(index) => write!(f, "k{}", index + 1),
            Self::BlockRows(_) => f.write_str("a block's rows"),
            Self::BlockColumns(_) => f.write_str("a block's columns"),
            Self::Groups(_) => f.write_str("groups"),
            Self::Experts => f.write_str("experts"),
        }
    }
}

/// Each operand's rows and columns. Each of `together` lists operands that meet in one formula.
pub(super) fn of_operands(
    operands: &[Operand],
    products: &[Product],
    together: &[Vec<usize>],
) -> Vec<[Option<Axis>; 2]> {
    let summed = |Product { operands: [left, right], norm }: &Product| {
        [*left, *right].into_iter().chain(norm.and_then(|norm| norm.weight)).collect()
    };
    let n = classes(operands.len(), together.iter().cloned(), products);
    let k = classes(operands.len(), products.iter().map(summed), products);
    let axes = |(at, operand): (usize, &Operand)| {
        operand.role.axes([Axis::M, Axis::N(n[at]), Axis::K(k[at])])
    };
    operands.iter().enumerate().map(axes).collect()
}

/// A number for each operand, which those in one group share. They count up with the products.
/// What meets no product has the first.
fn classes(
    operands: usize,
    groups: impl Iterator<Item = Vec<usize>>,
    products: &[Product],
) -> Vec<usize> {
    let mut labels: Vec<_> = (0..operands).collect();
    for group in groups {
        let joined: Vec<_> = group.into_iter().map(|at| labels[at]).collect();
        labels.iter_mut().filter(|label| joined.contains(label)).for_each(|it| *it = joined[0]);
    }
    let mut order = Vec::new();
    products.iter().for_each(|it| _ = position_or_push(&mut order, labels[it.operands[1]]));
    labels.iter().map(|label| order.iter().position(|it| it == label).unwrap_or(0)).collect()
}

impl Role {
    pub(super) fn has_n(self) -> bool {
        matches!(self, Self::Right | Self::PerColumn | Self::Matrix)
    }
}

impl Expression {
    /// How many different n it has, and how many different k.
    pub(crate) fn axis_counts(&self) -> [usize; 2] {
        let count = |[n, k]: [usize; 2], axis: &Axis| match *axis {
            Axis::N(index) => [n.max(index + 1), k],
            Axis::K(index) => [n, k.max(index + 1)],
            _ => [n, k],
        };
        self.axes.iter().flatten().flatten().fold([1; 2], count)
    }
}
