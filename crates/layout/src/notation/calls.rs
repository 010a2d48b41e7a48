//! Nested calls, evaluated as they are read.

use core::{fmt, iter};

use super::Scanner;
use crate::{Coord, Error, Leaf, MAX_DEPTH, SwizzledLayout, TileLayout, Tiler, tree::Tree};

/// Evaluates nested calls in CuTe's notation.
///
/// ```
/// let value = layout::evaluate("size(zipped_divide((8,8):(8,1), <2,4>))")?;
/// assert_eq!(value, layout::Value::Integer(64));
/// # Ok::<(), layout::EvalError>(())
/// ```
pub fn evaluate(text: &str) -> Result<Value, EvalError> {
    Evaluator::read_all(text, Evaluator::value)
}

/// The functions that [`evaluate`] knows.
pub fn function_names() -> impl Iterator<Item = &'static str> {
    FUNCTIONS.iter().map(|&(name, _)| name)
}

pub(super) fn parse_tiler(text: &str) -> Result<Tiler, EvalError> {
    Evaluator::read_all(text, Evaluator::tiler)
}

/// What an expression gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(clippy::large_enum_variant, reason = "a box would need an allocator")]
pub enum Value {
    /// A size or an offset.
    Integer(i64),
    /// The answer to a query.
    Bool(bool),
    /// A layout, swizzled or not.
    Layout(SwizzledLayout),
}

impl Value {
    /// The layout, if it is one.
    pub const fn as_layout(&self) -> Option<&SwizzledLayout> {
        if let Self::Layout(layout) = self { Some(layout) } else { None }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Integer(integer) => integer.fmt(f),
            Self::Bool(answer) => answer.fmt(f),
            Self::Layout(layout) => layout.fmt(f),
        }
    }
}

impl From<TileLayout> for Value {
    fn from(layout: TileLayout) -> Self {
        Self::Layout(layout.into())
    }
}

/// Why an expression has no value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}{}{cause}", .function.unwrap_or(""), if .function.is_some() { ": " } else { "" })]
pub struct EvalError {
    /// The innermost call that failed.
    pub function: Option<&'static str>,
    /// What went wrong in it.
    pub cause: Error,
}

impl From<Error> for EvalError {
    fn from(cause: Error) -> Self {
        Self { function: None, cause }
    }
}

/// Reads a call's arguments and computes its value.
type Function = fn(&mut Evaluator<'_>) -> Result<Value, EvalError>;

const FUNCTIONS: [(&str, Function); 27] = [
    ("size", |e| Ok(Value::Integer(e.swizzled()?.layout.size()))),
    ("cosize", |e| Ok(Value::Integer(e.plain()?.cosize()))),
    ("rank", |e| Ok(Value::Integer(e.swizzled()?.layout.rank() as i64))),
    ("fits_in_32_bits", |e| Ok(Value::Bool(e.plain()?.fits_in_32_bits()))),
    ("eval", |e| e.eval()),
    ("swizzle_eval", |e| e.eval()),
    ("slice", |e| Ok(Value::Layout(e.swizzled()?.slice(&e.comma()?.coord()?)?))),
    ("mode", |e| e.under_swizzle(|e, layout| Ok(layout.mode(e.comma()?.index()?)?))),
    ("coalesce", |e| e.under_swizzle(|_, layout| Ok(layout.coalesce()))),
    ("flatten", |e| e.under_swizzle(|_, layout| Ok(layout.flatten()))),
    ("composition", |e| e.composition()),
    ("complement", |e| e.complement()),
    ("right_inverse", |e| Ok(e.plain()?.right_inverse().into())),
    ("left_inverse", |e| Ok(e.plain()?.left_inverse()?.into())),
    ("logical_divide", |e| e.tiled(|layout, tiler| layout.logical_divide(tiler))),
    ("zipped_divide", |e| e.tiled(|layout, tiler| layout.zipped_divide(tiler))),
    ("tiled_divide", |e| e.tiled(|layout, tiler| layout.tiled_divide(tiler))),
    ("flat_divide", |e| e.tiled(|layout, tiler| layout.flat_divide(tiler))),
    ("logical_product", |e| Ok(e.plain()?.logical_product(&e.comma()?.tiler()?)?.into())),
    ("zipped_product", |e| Ok(e.plain()?.zipped_product(&e.comma()?.tiler()?)?.into())),
    ("tiled_product", |e| Ok(e.plain()?.tiled_product(&e.comma()?.tiler()?)?.into())),
    ("flat_product", |e| Ok(e.plain()?.flat_product(&e.comma()?.tiler()?)?.into())),
    ("blocked_product", |e| Ok(e.plain()?.blocked_product(&e.comma()?.plain()?)?.into())),
    ("raked_product", |e| Ok(e.plain()?.raked_product(&e.comma()?.plain()?)?.into())),
    ("make_layout", |e| e.make_layout()),
    ("row_major", |e| Ok(TileLayout::row_major(e.integer()?, e.comma()?.integer()?)?.into())),
    ("col_major", |e| Ok(TileLayout::col_major(e.integer()?, e.comma()?.integer()?)?.into())),
];

struct Evaluator<'a> {
    scanner: Scanner<'a>,
    /// Calls, swizzles and tilers that are open.
    depth: usize,
}

impl<'a> Evaluator<'a> {
    fn read_all<T>(
        text: &'a str,
        read: fn(&mut Self) -> Result<T, EvalError>,
    ) -> Result<T, EvalError> {
        let mut evaluator = Self { scanner: Scanner::new(text), depth: 0 };
        let value = read(&mut evaluator)?;
        evaluator.scanner.end()?;
        Ok(value)
    }

    fn nested<T>(
        &mut self,
        read: impl FnOnce(&mut Self) -> Result<T, EvalError>,
    ) -> Result<T, EvalError> {
        if self.depth == MAX_DEPTH {
            return Err(Error::TooDeep.into());
        }
        self.depth += 1;
        let value = read(self);
        self.depth -= 1;
        value
    }

    fn value(&mut self) -> Result<Value, EvalError> {
        if self.at_call() {
            return self.nested(Self::call);
        }
        if !self.scanner.at_swizzle() {
            return Ok(Value::Layout(self.scanner.swizzled_layout()?));
        }
        let (swizzle, base) = self.scanner.swizzle_prefix()?;
        Ok(Value::Layout(SwizzledLayout { swizzle, base, layout: self.nested(Self::plain)? }))
    }

    /// Whether a name comes next, other than those that begin a literal.
    fn at_call(&mut self) -> bool {
        self.scanner.rest().first().is_some_and(u8::is_ascii_alphabetic)
            && !matches!({ self.scanner }.word(), b"Layout" | b"ComposedLayout" | b"None")
            && !self.scanner.at_swizzle()
    }

    fn call(&mut self) -> Result<Value, EvalError> {
        let unknown = self.scanner.expected("a layout or a known function");
        let word = self.scanner.word();
        let (name, function) = FUNCTIONS
            .iter()
            .find(|(name, _)| name.as_bytes().eq_ignore_ascii_case(word))
            .ok_or(unknown)?;
        self.scanner.expect("`(`")?;
        let value = function(self)
            .map_err(|error| EvalError { function: error.function.or(Some(name)), ..error })?;
        self.scanner.expect("`)`")?;
        Ok(value)
    }

    fn comma(&mut self) -> Result<&mut Self, Error> {
        self.scanner.expect("`,`").map(|()| self)
    }

    /// An error at the start of the next argument.
    fn expected(&mut self, what: &'static str) -> Error {
        self.scanner.rest();
        self.scanner.expected(what)
    }

    fn swizzled(&mut self) -> Result<SwizzledLayout, EvalError> {
        let other = self.expected("a layout");
        Ok(*self.value()?.as_layout().ok_or(other)?)
    }

    fn plain(&mut self) -> Result<TileLayout, EvalError> {
        let other = self.expected("a layout without a swizzle or a base");
        Ok(*self.swizzled()?.as_plain().ok_or(other)?)
    }

    fn integer(&mut self) -> Result<i64, EvalError> {
        if !self.at_call() {
            return Ok(self.scanner.integer()?);
        }
        let other = self.expected("an integer");
        let Value::Integer(integer) = self.value()? else { return Err(other.into()) };
        Ok(integer)
    }

    fn index(&mut self) -> Result<usize, EvalError> {
        let negative = self.expected("an index from 0");
        Ok(self.integer()?.try_into().map_err(|_| negative)?)
    }

    fn coord(&mut self) -> Result<Coord, EvalError> {
        Ok(if self.at_call() { Coord::index(self.integer()?) } else { self.scanner.coord()? })
    }

    fn tiler(&mut self) -> Result<Tiler, EvalError> {
        // Integers are a shape only if a stride follows them.
        let mut ahead = self.scanner;
        let is_shape = ahead.coord().is_ok() && ahead.eat(":");
        if !is_shape {
            for (opening, closing, quoted) in [("<", ">", "`>`"), ("(", ")", "`)`")] {
                if self.scanner.eat(opening) {
                    let tiler = self.nested(|e| Tiler::try_tuple(e.list(closing, Self::tiler)))?;
                    self.scanner.expect(quoted)?;
                    return Ok(tiler);
                }
            }
            if let Ok(extent) = self.scanner.integer() {
                return Ok(TileLayout::leaf(extent, 1)?.into());
            }
        }
        let other = self.expected("a tiler or a layout without a swizzle");
        match self.value()? {
            Value::Integer(extent) => Ok(TileLayout::leaf(extent, 1)?.into()),
            Value::Layout(layout) => Ok((*layout.as_plain().ok_or(other)?).into()),
            Value::Bool(_) => Err(other.into()),
        }
    }

    /// Items between commas, up to but without `closing`.
    fn list<T>(
        &mut self,
        closing: &'static str,
        read: fn(&mut Self) -> Result<T, EvalError>,
    ) -> impl Iterator<Item = Result<T, EvalError>> {
        let mut first = true;
        iter::from_fn(move || {
            let more = first || self.scanner.eat(",") && !{ self.scanner }.eat(closing);
            first = false;
            more.then(|| read(self))
        })
    }

    /// An operation that only renumbers coordinates, so that a swizzle stays outside it.
    fn under_swizzle(
        &mut self,
        operation: impl FnOnce(&mut Self, &TileLayout) -> Result<TileLayout, EvalError>,
    ) -> Result<Value, EvalError> {
        let mut swizzled = self.swizzled()?;
        swizzled.layout = operation(self, &swizzled.layout)?;
        Ok(Value::Layout(swizzled))
    }

    fn tiled(
        &mut self,
        operation: fn(&TileLayout, &Tiler) -> Result<TileLayout, Error>,
    ) -> Result<Value, EvalError> {
        self.under_swizzle(|e, layout| Ok(operation(layout, &e.comma()?.tiler()?)?))
    }

    fn eval(&mut self) -> Result<Value, EvalError> {
        Ok(Value::Integer(self.swizzled()?.eval(&self.comma()?.coord()?)?))
    }

    fn composition(&mut self) -> Result<Value, EvalError> {
        let mut ahead = self.scanner;
        match ahead.swizzle() {
            Ok(swizzle) if ahead.eat(",") => {
                self.scanner = ahead;
                Ok(Value::Layout(self.plain()?.swizzled(swizzle)))
            }
            _ => self.tiled(|layout, tiler| layout.compose(tiler)),
        }
    }

    fn complement(&mut self) -> Result<Value, EvalError> {
        let layout = self.plain()?;
        let size = if self.scanner.eat(",") { self.integer()? } else { layout.cosize() };
        Ok(layout.complement(size)?.into())
    }

    fn make_layout(&mut self) -> Result<Value, EvalError> {
        let mut tree = Tree::new(Leaf::UNUSED);
        tree.open(1);
        for mode in self.list(")", Self::plain) {
            tree.append(mode?.root());
            tree.check()?;
        }
        tree.close(1);
        Ok(TileLayout::from_tree(&tree)?.into())
    }
}
