use crate::{MAX_DEPTH, MAX_LEAVES};

/// Why an operation was refused. Every message is one line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say what each variant and field is")]
pub enum Error {
    #[error("a layout is Row, Col or Auto")]
    UnknownOrder,
    #[error("column {column}: expected {expected}")]
    Syntax { column: usize, expected: &'static str },
    #[error("shape and stride differ in form at leaf {leaf}")]
    Incongruent { leaf: usize },
    #[error("leaf {leaf} has extent {extent}; extents start at 1")]
    Extent { leaf: usize, extent: i64 },
    #[error("more than {MAX_LEAVES} leaves")]
    TooManyLeaves,
    #[error("nested deeper than {MAX_DEPTH}")]
    TooDeep,
    #[error("a tuple needs at least one mode")]
    EmptyTuple,
    #[error("{a} {op} {b} overflows 64 bits")]
    Overflow { a: i64, op: char, b: i64 },
    #[error("{given} modes were given for a layout of rank {rank}")]
    Rank { given: usize, rank: usize },
    #[error("coordinate {value} is outside a mode of size {size}")]
    OutOfRange { value: i64, size: i64 },
    #[error("Sw<{bits},{base},{shift}> is no swizzle: {reason}")]
    Swizzle { bits: i64, base: i64, shift: i64, reason: &'static str },
    #[error("{what} is {value}; it must be {allowed}")]
    Parameter { what: &'static str, value: i64, allowed: &'static str },
}

pub(crate) const fn mul(a: i64, b: i64) -> Result<i64, Error> {
    match a.checked_mul(b) {
        Some(product) => Ok(product),
        None => Err(Error::Overflow { a, op: '*', b }),
    }
}

pub(crate) const fn add(a: i64, b: i64) -> Result<i64, Error> {
    match a.checked_add(b) {
        Some(sum) => Ok(sum),
        None => Err(Error::Overflow { a, op: '+', b }),
    }
}

/// Refuses the parameter `what` unless `holds`.
pub(crate) const fn require(
    holds: bool,
    what: &'static str,
    value: i64,
    allowed: &'static str,
) -> Result<(), Error> {
    if holds { Ok(()) } else { Err(Error::Parameter { what, value, allowed }) }
}
