use alloc::{collections::BTreeMap, format, string::String, sync::Arc, vec, vec::Vec};
use core::{convert::Infallible, fmt, mem, ops};

/// A symbolic 64-bit integer, such as a size that is known only at launch.
///
/// Cloning is cheap, constants fold as it is built, and no depth overflows the stack. Overflow and
/// division by zero are errors of [`Expr::eval`].
///
/// ```
/// use core_types::Expr;
///
/// let tiles = Expr::symbol("m").div_ceil(Expr::from(64) * 2);
/// assert_eq!(tiles.to_string(), "ceil_div(m, 128)");
/// assert_eq!(tiles.eval(|_| Some(129)), Ok(2));
/// ```
#[derive(Clone)]
pub struct Expr(Repr);

#[derive(Clone)]
enum Repr {
    Constant(i64),
    Symbol(Arc<str>),
    Binary(Arc<Binary>),
}

struct Binary {
    op: BinaryOp,
    operands: [Expr; 2],
}

/// One node of an [`Expr`], its operands already folded to `T`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Term<'a, T> {
    /// A literal.
    Constant(i64),
    /// A named unknown.
    Symbol(&'a str),
    /// An operation on two operands.
    Binary(BinaryOp, T, T),
}

/// An operation on two integers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum BinaryOp {
    /// Sum.
    Add,
    /// Difference.
    Sub,
    /// Product.
    Mul,
    /// Euclidean quotient: rounded down for a positive divisor.
    Div,
    /// Euclidean remainder: never negative.
    Rem,
    /// [`Div`](Self::Div), plus one when there is a remainder.
    DivCeil,
    /// The smaller operand.
    Min,
    /// The larger operand.
    Max,
    /// Bitwise and.
    And,
    /// Bitwise exclusive or.
    Xor,
}

/// Why an [`Expr`] has no value.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum EvalError {
    /// A symbol was given no value.
    #[error("symbol `{0}` has no value")]
    Unbound(String),
    /// A result does not fit `i64`.
    #[error("{0:?} of {1} and {2} overflows 64 bits")]
    Overflow(BinaryOp, i64, i64),
    /// A divisor was zero.
    #[error("division of {0} by zero")]
    DivisionByZero(i64),
}

impl BinaryOp {
    /// The checked result.
    pub fn apply(self, a: i64, b: i64) -> Result<i64, EvalError> {
        match self {
            Self::Div | Self::Rem | Self::DivCeil if b == 0 => {
                return Err(EvalError::DivisionByZero(a));
            }
            Self::Add => a.checked_add(b),
            Self::Sub => a.checked_sub(b),
            Self::Mul => a.checked_mul(b),
            Self::Div => a.checked_div_euclid(b),
            Self::Rem => a.checked_rem_euclid(b),
            Self::DivCeil => a
                .checked_div_euclid(b)
                .and_then(|floor| floor.checked_add(i64::from(a.rem_euclid(b) != 0))),
            Self::Min => Some(a.min(b)),
            Self::Max => Some(a.max(b)),
            Self::And => Some(a & b),
            Self::Xor => Some(a ^ b),
        }
        .ok_or(EvalError::Overflow(self, a, b))
    }
}

impl Expr {
    /// A named unknown.
    pub fn symbol(name: &str) -> Self {
        Self(Repr::Symbol(name.into()))
    }

    /// `op(a, b)`, with constants and identities folded.
    pub fn binary(op: BinaryOp, a: Self, b: Self) -> Self {
        use BinaryOp::*;
        match (op, a.as_constant(), b.as_constant()) {
            (_, Some(x), Some(y)) if let Ok(value) = op.apply(x, y) => value.into(),
            (Add | Xor, Some(0), _) | (Mul, Some(1), _) => b,
            (Add | Sub | Xor, _, Some(0)) | (Mul | Div | DivCeil, _, Some(1)) => a,
            _ => Self(Repr::Binary(Arc::new(Binary { op, operands: [a, b] }))),
        }
    }

    /// The quotient, rounded up.
    pub fn div_ceil(self, divisor: impl Into<Self>) -> Self {
        Self::binary(BinaryOp::DivCeil, self, divisor.into())
    }

    /// The least multiple of `step` that is not below this.
    pub fn next_multiple_of(self, step: i64) -> Self {
        self.div_ceil(step) * step
    }

    /// The value, if this is a literal.
    pub fn as_constant(&self) -> Option<i64> {
        match self.0 {
            Repr::Constant(value) => Some(value),
            _ => None,
        }
    }

    /// The value, with symbols looked up by name.
    pub fn eval(&self, mut lookup: impl FnMut(&str) -> Option<i64>) -> Result<i64, EvalError> {
        self.try_fold(|term| match term {
            Term::Constant(value) => Ok(value),
            Term::Symbol(name) => lookup(name).ok_or_else(|| EvalError::Unbound(name.into())),
            Term::Binary(op, a, b) => op.apply(a, b),
        })
    }

    /// Translates the expression, operands first. A shared operation is visited once.
    fn try_fold<'a, T: Clone, E>(
        &'a self,
        mut visit: impl FnMut(Term<'a, T>) -> Result<T, E>,
    ) -> Result<T, E> {
        let mut shared = BTreeMap::new();
        let mut parents: Vec<(&Arc<Binary>, Option<T>)> = Vec::new();
        let mut next = self;
        loop {
            let mut value = match &next.0 {
                Repr::Constant(value) => visit(Term::Constant(*value))?,
                Repr::Symbol(name) => visit(Term::Symbol(name))?,
                Repr::Binary(node) => match shared.get(&Arc::as_ptr(node)) {
                    Some(value) => T::clone(value),
                    None => {
                        parents.push((node, None));
                        next = &node.operands[0];
                        continue;
                    }
                },
            };
            loop {
                match parents.pop() {
                    None => return Ok(value),
                    Some((node, None)) => {
                        parents.push((node, Some(value)));
                        next = &node.operands[1];
                        break;
                    }
                    Some((node, Some(left))) => {
                        value = visit(Term::Binary(node.op, left, value))?;
                        if Arc::strong_count(node) > 1 {
                            shared.insert(Arc::as_ptr(node), value.clone());
                        }
                    }
                }
            }
        }
    }
}

/// Unlinks operands one by one, because the derived drop recurses as deep as the expression.
impl Drop for Binary {
    fn drop(&mut self) {
        let detach = |node: &mut Self| mem::replace(&mut node.operands, [0.into(), 0.into()]);
        if !self.operands.iter().any(|operand| matches!(operand.0, Repr::Binary(_))) {
            return;
        }
        let mut pending = vec![detach(self)];
        while let Some(operands) = pending.pop() {
            for operand in operands {
                if let Repr::Binary(node) = operand.0
                    && let Some(mut node) = Arc::into_inner(node)
                {
                    pending.push(detach(&mut node));
                }
            }
        }
    }
}

impl From<i64> for Expr {
    fn from(value: i64) -> Self {
        Self(Repr::Constant(value))
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $op:ident),*) => {$(
        impl<R: Into<Expr>> ops::$trait<R> for Expr {
            type Output = Self;
            fn $method(self, right: R) -> Self {
                Self::binary(BinaryOp::$op, self, right.into())
            }
        }
    )*};
}
operators!(Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, Rem rem Rem, BitAnd bitand And, BitXor bitxor Xor);

impl fmt::Display for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        use BinaryOp::*;
        let Ok(text) = self.try_fold(|term| {
            Ok::<String, Infallible>(match term {
                Term::Constant(value) => format!("{value}"),
                Term::Symbol(name) => name.into(),
                Term::Binary(Add, a, b) => format!("({a} + {b})"),
                Term::Binary(Sub, a, b) => format!("({a} - {b})"),
                Term::Binary(Mul, a, b) => format!("({a} * {b})"),
                Term::Binary(Div, a, b) => format!("({a} / {b})"),
                Term::Binary(Rem, a, b) => format!("({a} % {b})"),
                Term::Binary(And, a, b) => format!("({a} & {b})"),
                Term::Binary(Xor, a, b) => format!("({a} ^ {b})"),
                Term::Binary(DivCeil, a, b) => format!("ceil_div({a}, {b})"),
                Term::Binary(Min, a, b) => format!("min({a}, {b})"),
                Term::Binary(Max, a, b) => format!("max({a}, {b})"),
            })
        });
        f.write_str(&text)
    }
}

impl fmt::Debug for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn faults_are_errors() {
        let none = |_: &str| None;
        let overflow = EvalError::Overflow(BinaryOp::Add, i64::MAX, 1);
        assert_eq!((Expr::from(i64::MAX) + 1).eval(none), Err(overflow));
        assert_eq!((Expr::from(7) / 0).eval(none), Err(EvalError::DivisionByZero(7)));
        assert_eq!(Expr::symbol("m").eval(none), Err(EvalError::Unbound("m".into())));
    }

    #[test]
    fn deep_and_shared_expressions_stay_linear() {
        let chain = (0..300_000).fold(Expr::symbol("x"), |sum, _| sum + 1);
        assert_eq!(chain.eval(|_| Some(5)), Ok(300_005));
        let doubled = (0..60).fold(Expr::symbol("x"), |sum, _| sum.clone() + sum);
        assert_eq!(doubled.eval(|_| Some(1)), Ok(1 << 60));
    }
}
