//! What a kernel computes: arithmetic in `f32` on matrix products, rounded once at the end.

mod axes;
mod calls;
mod forms;
mod formula;
mod gradient;
mod parse;

use std::{fmt, str::FromStr};

pub use axes::Axis;
pub use forms::{Code, Format};
pub(crate) use forms::{Definition, Form, MX_BLOCK, NIBBLES, Unit};
pub(crate) use formula::{Arithmetic, Formula, Function, Node, NodeId};
pub use gradient::{Gradient, GradientSeed, GradientStep, ProductGradient};
pub(crate) use parse::position_or_push;
pub use parse::{MAX_EXPRESSION_BYTES, MAX_NESTING, ParseError};

/// The most different products that have one n.
pub const MAX_PRODUCTS: usize = 4;
/// The most epilogue operands in one expression: those outside products.
pub const MAX_EPILOGUE_OPERANDS: usize = 16;
/// The most results of one expression.
pub const MAX_RESULTS: usize = 8;

/// A parsed expression, such as `gelu(a@b + bias[n]) + res[m,n]`.
///
/// ```
/// use kernkit_gemm::{Expression, Role};
///
/// let swiglu: Expression = "silu(x@w1.T) * (x@w2.T)".parse()?;
/// let names: Vec<_> = swiglu.operands().iter().map(|it| (it.name.as_str(), it.role)).collect();
/// assert_eq!(names, [("x", Role::Left), ("w1", Role::Right), ("w2", Role::Right)]);
///
/// let both: Expression = "h = a@b + res[m,n], squares = sum_n(h**2)".parse()?;
/// let results: Vec<_> = both.results().iter().map(|it| (it.name.as_str(), it.role)).collect();
/// assert_eq!(results, [("h", Role::Matrix), ("squares", Role::PerRow)]);
/// # Ok::<(), kernkit_gemm::ParseError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Expression {
    text: String,
    operands: Vec<Operand>,
    results: Vec<Output>,
    axes: Vec<[Option<Axis>; 2]>,
    /// Along each of `axes`.
    pub(crate) units: Vec<[Unit; 2]>,
    further_axes: Vec<Axis>,
    pub(crate) products: Vec<Product>,
    pub(crate) forms: Vec<Form>,
    /// The position of the ends by which all its products are `grouped`.
    pub(crate) ends: Option<usize>,
    /// The bits of each [`Node::Parameter`].
    pub(crate) parameters: Vec<u32>,
}

/// One use of a named tensor.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Operand {
    /// The tensor's name.
    pub name: String,
    /// How it is used.
    pub role: Role,
    /// It was written `w.T` or `c[n,m]`: the stored tensor has the other shape.
    pub transposed: bool,
}

/// One result of an [`Expression`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Output {
    /// What stands before its `=`, or else `d`, `d2`, `d3` and so on.
    pub name: String,
    /// [`Role::Matrix`], or what a reduction leaves of that.
    pub role: Role,
    /// Its epilogue operands are positions among the expression's operands.
    pub(crate) formula: Formula,
    /// The `Add`, `Max` or `Min` that reduces the axes which its role lacks.
    pub(crate) reduction: Option<Arithmetic>,
    /// The n of its formula, which a reduction may not keep.
    pub(crate) n: Axis,
}

/// Two operands that are multiplied.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Product {
    /// The positions of the left one and the right one.
    pub(crate) operands: [usize; 2],
    /// What is done to the left one first.
    pub(crate) norm: Option<RmsNorm>,
}

/// `x / sqrt(mean(x^2) + epsilon) * weight` along k, rounded to the type of `x`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct RmsNorm {
    /// Its position among the operands.
    pub(crate) weight: Option<usize>,
    /// The bits of an `f32`.
    pub(crate) epsilon: u32,
}

/// How an [`Operand`] is used, and so its shape.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    /// Left of `@`: m x k values, or the codes of a form that has so many.
    Left,
    /// Right of `@`: k x n, likewise.
    Right,
    /// A bare name: one number.
    Scalar,
    /// `x[m]`: m x 1.
    PerRow,
    /// `x[n]`: 1 x n.
    PerColumn,
    /// `x[m,n]`.
    Matrix,
    /// The weight of `rmsnorm`: 1 x k.
    NormWeight,
    /// A form's scales: one for each block of its matrix.
    Scales,
    /// A form's zero points: as its scales, with eight in an element.
    Zeros,
    /// `g_idx` of `gptq`: one row, with the group of each row of the matrix.
    GroupIndex,
    /// Of a prepacked weight: k x 0. It has no elements, and as an array its shape says what the weight is.
    Header,
    /// Of `grouped`: one row, with where each expert's rows end.
    Ends,
}

impl Role {
    /// Rows and columns in a problem of size `[m, n, k]`. Those of the tensors of a form and of
    /// `grouped` depend on more, and [`Problem::shape`](crate::Problem::shape) has them.
    pub fn shape(self, size: [u64; 3]) -> [u64; 2] {
        self.axes(size).map(|size| size.unwrap_or(1))
    }

    /// Which of m, n and k its rows and its columns run along.
    pub(crate) fn axes<T>(self, [m, n, k]: [T; 3]) -> [Option<T>; 2] {
        match self {
            Self::Left => [Some(m), Some(k)],
            Self::Right => [Some(k), Some(n)],
            Self::Scalar
            | Self::Scales
            | Self::Zeros
            | Self::Header
            | Self::GroupIndex
            | Self::Ends => [None, None],
            Self::PerRow => [Some(m), None],
            Self::PerColumn => [None, Some(n)],
            Self::Matrix => [Some(m), Some(n)],
            Self::NormWeight => [None, Some(k)],
        }
    }

    /// Whether it has more than one row, and more than one column.
    pub(crate) fn varies(self) -> [bool; 2] {
        self.axes([(); 3]).map(|axis| axis.is_some())
    }

    /// Whether it is an operand of a product.
    pub fn is_product_operand(self) -> bool {
        matches!(self, Self::Left | Self::Right)
    }

    /// Whether it is that, or says how to read one.
    pub(crate) fn is_of_product(self) -> bool {
        self.is_product_operand()
            || matches!(
                self,
                Self::Scales | Self::Zeros | Self::Header | Self::GroupIndex | Self::Ends
            )
    }
}

impl Expression {
    /// Parses an expression in which some names stand for numbers. Those are no operands, but
    /// arguments of the launch, so other numbers need no other kernel.
    ///
    /// ```
    /// let alpha = |name: &str| (name == "alpha").then_some(0.5);
    /// let scaled = kernkit_gemm::Expression::with_numbers("alpha * a@b", alpha)?;
    /// assert_eq!(scaled.operands().len(), 2);
    /// # Ok::<(), kernkit_gemm::ParseError>(())
    /// ```
    pub fn with_numbers(
        text: &str,
        number: impl Fn(&str) -> Option<f32>,
    ) -> Result<Self, ParseError> {
        parse::parse(text, &number)
    }

    /// Its operands in the order of their first appearance, which is the order of a problem's inputs.
    pub fn operands(&self) -> &[Operand] {
        &self.operands
    }

    /// Its results, in order. There is at least one.
    pub fn results(&self) -> &[Output] {
        &self.results
    }

    /// The rows and columns of each operand and then of each result. `None` is a size of 1.
    /// An element of a form's tensors may stand for several.
    ///
    /// ```
    /// use kernkit_gemm::{Axis::*, Expression};
    ///
    /// let lora: Expression = "x@w + t@b".parse()?;
    /// assert_eq!(lora.axes()[2..4], [[Some(M), Some(K(1))], [Some(K(1)), Some(N(0))]]);
    /// # Ok::<(), kernkit_gemm::ParseError>(())
    /// ```
    pub fn axes(&self) -> &[[Option<Axis>; 2]] {
        &self.axes
    }

    /// How many different products it has.
    pub fn product_count(&self) -> usize {
        self.products.len()
    }
}

/// `a@b`.
impl Default for Expression {
    fn default() -> Self {
        "a@b".parse().expect("the default expression is well-formed")
    }
}

impl FromStr for Expression {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        Self::with_numbers(text, |_| None)
    }
}

impl fmt::Display for Expression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
