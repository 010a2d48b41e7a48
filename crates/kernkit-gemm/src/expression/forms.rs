//! The forms in which checkpoints store a side of `@`: several tensors that stand for one matrix.

use core_types::DataType::{self, Bf16, E4m3, E4m3Fnuz, E5m2, E5m2Fnuz, F16, F32, I8, I32, U8};

use super::{Axis, Expression, Role};
use crate::lower::{BLOCK_COLUMNS, BLOCK_DEPTH};

/// How a side of `@` is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Format {
    /// One tensor of its values.
    Plain,
    /// `scaled(x, s)`: 8-bit values, and a scale for each block of them.
    Scaled,
    /// `gptq(qweight, qzeros, scales)`, with `g_idx` as an optional fourth.
    Gptq,
    /// `awq(qweight, qzeros, scales)`.
    Awq,
    /// `mxfp4(blocks, scales)`.
    Mxfp4,
    /// `prepacked_int4(codes, scales, header)` and the like, with `rows` as an optional fourth: what a
    /// [`Prepack`](crate::call::Prepack) makes.
    Prepacked(Code),
}

/// What one element of a prepacked weight is stored as. Stored headers have these numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Code {
    /// Four bits without a sign, less a zero point.
    Int4 = 1,
    /// E2M1, times a power of two.
    Mxfp4 = 2,
    /// A signed byte.
    Int8 = 3,
    /// An 8-bit float.
    E4m3 = 4,
    /// The other 8-bit float.
    E5m2 = 5,
}

/// What a format's tensors are. Rows and columns are those of its matrix before any `.T`.
pub(crate) struct Definition {
    pub(crate) format: Format,
    pub(crate) name: &'static str,
    pub(super) usage: &'static str,
    /// The arguments after the codes, and how many of those must be given.
    pub(super) parts: (&'static [Role], usize),
    pub(crate) codes: &'static [DataType],
    pub(crate) scales: &'static [DataType],
    /// The rows and columns of values in one element of the codes.
    pub(crate) packing: [u64; 2],
    /// The rows and columns that share a scale; `None` where the problem says.
    pub(crate) block: [Option<u64>; 2],
}

const FLOATS: &[DataType] = &[F32, Bf16, F16];
/// The 4-bit numbers in an `I32`.
pub(crate) const NIBBLES: u64 = 8;
/// The values of an `mxfp4` block.
pub(crate) const MX_BLOCK: u64 = 32;

static DEFINITIONS: [Definition; 9] = [
    Definition {
        format: Format::Scaled,
        name: "scaled",
        usage: "`scaled(x, s)`",
        parts: (&[Role::Scales], 1),
        codes: &[E4m3, E5m2, E4m3Fnuz, E5m2Fnuz, I8],
        scales: FLOATS,
        packing: [1, 1],
        block: [None, None],
    },
    Definition {
        format: Format::Gptq,
        name: "gptq",
        usage: "`gptq(qweight, qzeros, scales)` or `gptq(qweight, qzeros, scales, g_idx)`",
        parts: (&[Role::Zeros, Role::Scales, Role::GroupIndex], 2),
        codes: &[I32],
        scales: FLOATS,
        packing: [NIBBLES, 1],
        block: [None, Some(1)],
    },
    Definition {
        format: Format::Awq,
        name: "awq",
        usage: "`awq(qweight, qzeros, scales)`",
        parts: (&[Role::Zeros, Role::Scales], 2),
        codes: &[I32],
        scales: FLOATS,
        packing: [1, NIBBLES],
        block: [None, Some(1)],
    },
    Definition {
        format: Format::Mxfp4,
        name: "mxfp4",
        usage: "`mxfp4(blocks, scales)`",
        parts: (&[Role::Scales], 1),
        codes: &[U8],
        scales: &[U8],
        packing: [1, 2],
        block: [Some(1), Some(MX_BLOCK)],
    },
    prepacked(Code::Int4, "prepacked_int4"),
    prepacked(Code::Mxfp4, "prepacked_mxfp4"),
    prepacked(Code::Int8, "prepacked_int8"),
    prepacked(Code::E4m3, "prepacked_e4m3"),
    prepacked(Code::E5m2, "prepacked_e5m2"),
];

const fn prepacked(code: Code, name: &'static str) -> Definition {
    Definition {
        format: Format::Prepacked(code),
        name,
        usage: "the codes, the scales, the header and any rows of a prepacked weight, right of `@` and without `.T`",
        parts: (&[Role::Scales, Role::Header, Role::GroupIndex], 2),
        codes: &[I32],
        scales: &[I32],
        packing: [BLOCK_DEPTH as u64, BLOCK_COLUMNS as u64],
        block: [None, Some(1)],
    }
}

/// One form in an expression, with the positions of its operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Form {
    pub(crate) format: Format,
    /// `.T` follows it.
    pub(crate) is_transposed: bool,
    pub(crate) codes: usize,
    pub(crate) scales: usize,
    pub(crate) zeros: Option<usize>,
    pub(crate) header: Option<usize>,
    pub(crate) group_index: Option<usize>,
}

/// How much of an axis one element of a tensor stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Unit {
    /// The axis is a multiple of this.
    Fixed(u64),
    /// The side of a block, of which the last may be partial.
    Block(Axis),
    /// Each run of so many values, of which the last may be partial, takes so many elements.
    Padded { values: u64, elements: u64 },
}

impl Unit {
    /// The elements along an axis of this extent, where `side` is what one of them, or one run, stands for.
    pub(crate) fn count(self, extent: u64, side: u64) -> u64 {
        let each = if let Self::Padded { elements, .. } = self { elements } else { 1 };
        extent.div_ceil(side.max(1)).saturating_mul(each)
    }
}

impl Format {
    /// As an expression has it; empty for a plain tensor.
    pub(crate) fn name(self) -> &'static str {
        DEFINITIONS.iter().find(|it| it.format == self).map_or("", |it| it.name)
    }

    /// The prepacked format whose headers have this number for their code.
    pub(crate) fn of_code_number(number: u64) -> Option<Self> {
        let mut formats = DEFINITIONS.iter().map(|it| it.format);
        formats.find(|&it| matches!(it, Self::Prepacked(code) if code as u64 == number))
    }

    pub(crate) fn is_prepacked(self) -> bool {
        matches!(self, Self::Prepacked(_))
    }
}

impl Definition {
    pub(super) fn named(name: &str) -> Option<&'static Self> {
        DEFINITIONS.iter().find(|it| it.name.eq_ignore_ascii_case(name))
    }
}

impl Form {
    pub(crate) fn definition(&self) -> &'static Definition {
        DEFINITIONS.iter().find(|it| it.format == self.format).expect("a form is not plain")
    }

    /// The codes first.
    pub(crate) fn operands(&self) -> impl Iterator<Item = usize> + use<> {
        [self.codes, self.scales]
            .into_iter()
            .chain([self.zeros, self.header, self.group_index].into_iter().flatten())
    }

    /// From the order of the stored rows and columns to that in which `@` takes them, or back.
    pub(crate) fn turned<T>(&self, [rows, columns]: [T; 2]) -> [T; 2] {
        if self.is_transposed { [columns, rows] } else { [rows, columns] }
    }

    /// The stored rows and columns that share a scale, if this is the expression's form `number`.
    pub(crate) fn block(&self, number: usize) -> [Unit; 2] {
        let free = [Axis::BlockRows(number), Axis::BlockColumns(number)];
        [0, 1].map(|axis| match self.definition().block[axis] {
            _ if axis == 0 && self.group_index.is_some() && !self.format.is_prepacked() => {
                Unit::Fixed(1)
            }
            Some(side) => Unit::Fixed(side),
            None => Unit::Block(free[axis]),
        })
    }

    /// Gives its operands their axes and units, from the axes of its codes.
    pub(super) fn describe(
        &self,
        number: usize,
        axes: &mut [[Option<Axis>; 2]],
        units: &mut [[Unit; 2]],
    ) {
        let ([mut rows, columns], block) = (self.turned(axes[self.codes]), self.block(number));
        units[self.codes] = self.turned(self.definition().packing.map(Unit::Fixed));
        if let Some(at) = self.header {
            axes[at] = [rows, columns];
            units[at] = [Unit::Fixed(1), Unit::Padded { values: 1, elements: 0 }];
        }
        if let Some(at) = self.group_index {
            axes[at] = [None, rows.replace(Axis::Groups(number))];
        }
        if let Format::Prepacked(code) = self.format {
            // With an order, it has as many rows as that has elements.
            self.group_index.into_iter().for_each(|at| axes[at] = [None, rows]);
            axes[self.codes][0] = rows;
            let ([depth, width], words) = (self.definition().packing, code.block_words().into());
            units[self.codes] = [(depth, 1), (width, words)]
                .map(|(values, elements)| Unit::Padded { values, elements });
        }
        let zeros = self.zeros.map(|at| (at, [block[0], Unit::Fixed(NIBBLES)]));
        for (at, own) in [(self.scales, block)].into_iter().chain(zeros) {
            (axes[at], units[at]) = (self.turned([rows, columns]), self.turned(own));
        }
    }
}

impl Expression {
    /// The format of the matrix that an operand is part of.
    ///
    /// ```
    /// use kernkit_gemm::{Expression, Format};
    ///
    /// let linear: Expression = "x @ awq(q, z, s)".parse()?;
    /// assert_eq!([0, 1, 3].map(|at| linear.format(at)), [Format::Plain, Format::Awq, Format::Awq]);
    /// # Ok::<(), kernkit_gemm::ParseError>(())
    /// ```
    pub fn format(&self, operand: usize) -> Format {
        self.form_of(operand).map_or(Format::Plain, |(_, form)| form.format)
    }

    /// The sizes that a problem has beside m and each n and k: those of blocks, groups and experts.
    ///
    /// ```
    /// use kernkit_gemm::{Axis::*, Expression};
    ///
    /// let experts: Expression = "grouped(x, ends) @ scaled(w, s).T".parse()?;
    /// assert_eq!(experts.further_axes(), [BlockRows(0), BlockColumns(0), Experts]);
    /// # Ok::<(), kernkit_gemm::ParseError>(())
    /// ```
    pub fn further_axes(&self) -> &[Axis] {
        &self.further_axes
    }

    /// The form that an operand is part of, and its number.
    pub(crate) fn form_of(&self, operand: usize) -> Option<(usize, &Form)> {
        self.forms.iter().enumerate().find(|(_, form)| form.operands().any(|at| at == operand))
    }

    /// Whether an operand of a `grouped` expression has a matrix for each expert.
    pub(crate) fn is_for_each_expert(&self, position: usize) -> bool {
        let codes = self.form_of(position).map_or(position, |(_, form)| form.codes);
        self.ends.is_some_and(|ends| ends != position)
            && position < self.operands.len()
            && self.axes[codes][0] != Some(Axis::M)
    }
}

pub(super) fn further_axes(forms: &[Form], is_grouped: bool) -> Vec<Axis> {
    let own = |(number, form): (usize, &Form)| {
        let sides = form.block(number).into_iter().filter_map(|unit| match unit {
            Unit::Block(axis) => Some(axis),
            _ => None,
        });
        sides.chain(form.group_index.map(|_| Axis::Groups(number)))
    };
    forms.iter().enumerate().flat_map(own).chain(is_grouped.then_some(Axis::Experts)).collect()
}
