//! The values inside an expression, and what numbers and tuples among them can do.

use alloc::{boxed::Box, format, string::String, vec, vec::Vec};
use core::{fmt, slice};

use super::{
    atom::Atom,
    coordinates::{Axis, Coordinates},
    pointer::Pointer,
};
use crate::{
    Arch, Coord, Error, Leaf, MAX_DEPTH, Swizzle, Tensor, ThreadValues, TileLayout, element_bits,
    error::mul,
    eval_error::{EvalError, quoted},
    tensor::Spelling,
    thread_values::Joined,
    tree::{Node, Tree},
    triton::{Conversion, Encoded},
};

#[derive(Clone)]
pub(crate) enum Term {
    Integer(i64),
    Bool(bool),
    /// `_` or `None`.
    Wildcard,
    /// A type, a choice such as `LayoutRight`, or something that has no value: `bM`, `?`, `#mma`.
    Name(String),
    /// So many steps along an axis: `4@1`.
    Basis(i64, Axis),
    Tuple(Vec<Term>),
    Swizzle(Swizzle, Spelling),
    Pointer(Pointer),
    Tensor(Box<Tensor>),
    Coordinates(Box<Coordinates>),
    /// With the copy instruction that they use, if the text names one.
    ThreadValues(Box<ThreadValues>, Option<String>),
    Atom(Box<Atom>),
    Encoded(Box<Encoded>, Notation),
    Conversion(Box<Conversion>),
}

/// How an encoding prints as a result.
#[derive(Clone, Copy)]
pub(crate) enum Notation {
    Cute,
    Triton,
}

impl Term {
    pub(super) fn of_integers(integers: &[i64]) -> Self {
        Self::Tuple(integers.iter().copied().map(Self::Integer).collect())
    }

    /// The instruction that `name` names, or else the bare name.
    pub(super) fn atom_or_name(name: &str, arch: Option<Arch>) -> Result<Self, EvalError> {
        let atom = Atom::named(name, arch)?;
        Ok(atom.map_or_else(|| Self::Name(name.into()), |atom| Self::Atom(Box::new(atom))))
    }

    /// A tuple in the form of `layout`, with what `entry` makes of each leaf.
    pub(super) fn from_tree(layout: &TileLayout, entry: impl Fn(Leaf) -> Self) -> Self {
        fn build(node: Node<'_, Leaf>, entry: &dyn Fn(Leaf) -> Term) -> Term {
            if !node.is_tuple() {
                return entry(node.leaves[0]);
            }
            Term::Tuple(node.modes().map(|mode| build(mode, entry)).collect())
        }
        build(layout.root(), &entry)
    }

    pub(super) fn shape_of(layout: &TileLayout) -> Self {
        Self::from_tree(layout, |leaf| Self::Integer(leaf.extent))
    }

    /// `shape:stride`.
    pub(super) fn layout(shape: &Self, stride: &Self) -> Result<Self, EvalError> {
        if let Some(unknown) = Self::unknown_among([shape.leaves(), stride.leaves()].concat()) {
            return Err(unknown);
        }
        let (form, steps) = (shape.form()?, stride.leaves());
        if !shape.is_congruent(stride) {
            let message = format!(
                "the shape {} and the stride {} differ in form",
                quoted(shape),
                quoted(stride)
            );
            return Err(EvalError::new(message));
        }
        if steps.iter().any(|step| matches!(step, Self::Basis(..))) {
            return Self::coordinates(&form, &steps);
        }
        let strides = stride.integers()?;
        Ok(form.map_leaves(|at, leaf| Ok(Leaf { stride: strides[at], ..leaf }))?.into())
    }

    fn is_congruent(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Tuple(ours), Self::Tuple(theirs)) => {
                ours.len() == theirs.len()
                    && ours.iter().zip(theirs).all(|(a, b)| a.is_congruent(b))
            }
            _ => !matches!(self, Self::Tuple(_)) && !matches!(other, Self::Tuple(_)),
        }
    }

    /// The entries of a tuple. Anything else is its own only entry.
    pub(super) fn entries(&self) -> &[Self] {
        if let Self::Tuple(entries) = self { entries } else { slice::from_ref(self) }
    }

    pub(super) fn leaves(&self) -> Vec<&Self> {
        match self {
            Self::Tuple(entries) => entries.iter().flat_map(Self::leaves).collect(),
            leaf => vec![leaf],
        }
    }

    /// How many values it is made of, itself included.
    pub(super) fn count(&self) -> usize {
        1 + if let Self::Tuple(entries) = self { entries.iter().map(Self::count).sum() } else { 0 }
    }

    pub(super) fn depth(&self) -> usize {
        let Self::Tuple(entries) = self else { return 0 };
        1 + entries.iter().map(Self::depth).max().unwrap_or(0)
    }

    /// Whether arithmetic applies. Parentheses around one number may only group it.
    pub(super) fn is_number(&self) -> bool {
        matches!(self.entries(), [Self::Integer(_) | Self::Basis(..) | Self::Name(_)])
    }

    pub(super) fn arithmetic(self, operator: &str, right: Self) -> Result<Self, EvalError> {
        if let ([Self::Basis(scale, axis)], [factor], "*")
        | ([factor], [Self::Basis(scale, axis)], "*") =
            (self.entries(), right.entries(), operator)
        {
            return Ok(Self::Basis(mul(*scale, factor.integer()?)?, axis.clone()));
        }
        if let (Self::Basis(..), "/") = (&right, operator) {
            return Err(EvalError::new(format!(
                "the step `{self}/{right}` is a fraction, and those are not covered"
            )));
        }
        let operand =
            |term: &Self| if let [only] = term.entries() { only.integer() } else { term.integer() };
        let (a, b) = (operand(&self)?, operand(&right)?);
        let result = match operator {
            "+" => a.checked_add(b),
            "-" => a.checked_sub(b),
            "*" => a.checked_mul(b),
            // C++ and Python round negative quotients differently.
            _ if a < 0 || b <= 0 => None,
            "%" => Some(a % b),
            _ => Some(a / b),
        };
        result
            .map(Self::Integer)
            .ok_or_else(|| EvalError::new(format!("{a} {operator} {b} is out of range")))
    }

    pub(super) fn integer(&self) -> Result<i64, EvalError> {
        if let Self::Integer(integer) = self {
            Ok(*integer)
        } else {
            Err(self.mismatch("an integer"))
        }
    }

    pub(super) fn index(&self) -> Result<usize, EvalError> {
        self.integer()?.try_into().map_err(|_| self.mismatch("an index from 0"))
    }

    pub(super) fn boolean(&self) -> Result<bool, EvalError> {
        if let Self::Bool(answer) = self {
            Ok(*answer)
        } else {
            Err(self.mismatch("true or false"))
        }
    }

    /// Its integers from left to right, however they nest.
    pub(super) fn integers(&self) -> Result<Vec<i64>, EvalError> {
        self.leaves().into_iter().map(Self::integer).collect()
    }

    /// The width of a type, which may be given as a number of bits.
    pub(super) fn bits(&self) -> Result<i64, EvalError> {
        match self {
            Self::Integer(bits @ 1..) => Ok(*bits),
            Self::Name(name) if let Some(bits) = element_bits(name) => Ok(bits),
            other => Err(other.mismatch("a type such as `half_t` or `Float16`")),
        }
    }

    /// The size of each mode of a shape, or of a tiler that keeps its rows in order.
    pub(super) fn extents(&self) -> Result<Vec<i64>, EvalError> {
        let extent = |mode: &Self| match mode {
            Self::Tensor(_) => match *mode.plain()?.coalesce().leaves() {
                [Leaf { extent, stride: 1 } | Leaf { extent: extent @ 1, .. }] => Ok(extent),
                _ => Err(mode.mismatch("an extent")),
            },
            _ => Ok(mode.form()?.size()),
        };
        self.entries().iter().map(extent).collect()
    }

    pub(super) fn coord(&self) -> Result<Coord, EvalError> {
        let entry = |term: &Self| match term {
            Self::Wildcard => Ok(None),
            other => other.integer().map(Some),
        };
        self.to_tree(None, &entry).map(Coord)
    }

    /// A shape, as a layout whose strides are 0.
    pub(super) fn form(&self) -> Result<TileLayout, EvalError> {
        let tree =
            self.to_tree(Leaf::UNUSED, &|term| Ok(Leaf { extent: term.integer()?, stride: 0 }))?;
        Ok(TileLayout::from_tree(&tree)?)
    }

    fn to_tree<T: Copy>(
        &self,
        unused: T,
        entry: &dyn Fn(&Self) -> Result<T, EvalError>,
    ) -> Result<Tree<T>, EvalError> {
        fn write<T: Copy>(
            term: &Term,
            entry: &dyn Fn(&Term) -> Result<T, EvalError>,
            tree: &mut Tree<T>,
        ) -> Result<(), EvalError> {
            match term {
                Term::Tuple(entries) if entries.is_empty() => return Err(Error::EmptyTuple.into()),
                Term::Tuple(entries) => {
                    tree.open(1);
                    entries.iter().try_for_each(|inner| write(inner, entry, tree))?;
                    tree.close(1);
                }
                leaf => tree.push(entry(leaf)?),
            }
            Ok(())
        }
        if self.depth() > MAX_DEPTH {
            return Err(Error::TooDeep.into());
        }
        let mut tree = Tree::new(unused);
        write(self, entry, &mut tree)?;
        tree.check()?;
        Ok(tree)
    }
}

impl From<Tensor> for Term {
    fn from(tensor: Tensor) -> Self {
        Self::Tensor(Box::new(tensor))
    }
}

impl From<TileLayout> for Term {
    fn from(layout: TileLayout) -> Self {
        Tensor::from(layout).into()
    }
}

impl fmt::Display for Term {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Integer(integer) => integer.fmt(f),
            Self::Bool(answer) => answer.fmt(f),
            Self::Wildcard => f.write_str("_"),
            Self::Name(name) => f.write_str(name),
            Self::Basis(scale, axis) => {
                write!(f, "{scale}")?;
                axis.iter().rev().try_for_each(|index| write!(f, "@{index}"))
            }
            Self::Tuple(entries) => write!(f, "({})", Joined(entries, ",")),
            Self::Swizzle(swizzle, _) => swizzle.fmt(f),
            Self::Pointer(_) => f.write_str("ptr"),
            Self::Tensor(tensor) => tensor.layout.fmt(f),
            Self::Coordinates(layout) => {
                if layout.has_start {
                    write!(f, "ArithTuple{} o ", Self::start_of(layout))?;
                }
                write!(f, "{}:{}", Self::shape_of(&layout.tagged), Self::strides_of(layout))
            }
            Self::ThreadValues(pairs, _) => pairs.fmt(f),
            Self::Atom(atom) => f.write_str(&atom.name),
            Self::Encoded(encoded, _) => encoded.fmt(f),
            Self::Conversion(conversion) => conversion.fmt(f),
        }
    }
}
