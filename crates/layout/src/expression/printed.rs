//! What is printed and is no expression: pointers, and the types and attributes of MLIR.

use alloc::{boxed::Box, format, vec::Vec};

use super::{
    arguments::Arguments,
    cursor::is_word,
    functions::{self, triton},
    parser::Parser,
    pointer::Pointer,
    term::{Notation, Term},
};
use crate::{
    Error, element_bits,
    eval_error::{EvalError, quoted},
    notation::Scanner,
    tensor::Spelling,
    triton::Encoded,
};

impl<'a> Parser<'a> {
    /// Reads from a `?`, `!` or `#`.
    pub(super) fn printed(&mut self) -> Result<Term, EvalError> {
        let start = self.cursor.ahead();
        self.cursor.skip_to(&start[1..]);
        if start.starts_with('?') {
            if self.cursor.eat_adjacent("{") {
                self.cursor.skip_brackets("`}`")?;
            }
            return Ok(Term::Name(self.cursor.since(start).into()));
        }
        let mut name = self.cursor.word();
        while self.cursor.eat_adjacent(".") {
            name = self.cursor.word();
        }
        let path = self.cursor.since(start);
        if !self.cursor.adjacent().starts_with('<') {
            let defined = self.scope.definitions.get(path);
            return Ok(defined.cloned().unwrap_or_else(|| Term::Name(path.into())));
        }
        match name {
            _ if start.starts_with('#') && !path.starts_with("#cute") => self.attribute(name, path),
            "memdesc" | "tensordesc" if self.at_dimensions() => self.tensor_type(),
            "ptr" | "memref" | "coord_tensor" if path.starts_with("!cute") => {
                let function = functions::find(name).ok_or_else(|| functions::unknown(name))?;
                self.call(function, Arguments::new(name, None))
            }
            "layout" | "composed_layout" | "swizzle" | "shape" | "stride" | "tile" | "coord"
            | "int_tuple" | "tensordesc" | "ptr" => {
                self.cursor.expect("`<`")?;
                let term = self.nested(Self::expression)?;
                self.cursor.expect("`>`").map(|()| term)
            }
            _ => Err(EvalError::new(format!(
                "{} is an MLIR type, and none of those of layouts, tensors and pointers",
                quoted(path)
            ))),
        }
    }

    /// Reads on from `name`, which stands in `start`, if it begins a printed form.
    pub(super) fn printed_name(
        &mut self,
        name: &str,
        start: &'a str,
    ) -> Result<Option<Term>, EvalError> {
        let next = self.cursor.adjacent();
        let term = match name {
            _ if name.contains("sparse") && next.starts_with('<') => {
                return Err(Error::Unsupported(
                    "this is a sparse pointer, and those are not covered",
                )
                .into());
            }
            _ if (name.ends_with("ptr") || name == "tmem_") && next.starts_with('[') => {
                self.pointer()?
            }
            "raw_ptr" if self.cursor.eat("(") => {
                let address = self.cursor.unsigned()?;
                self.cursor.expect("`:`")?;
                let pointer = Pointer::described(self.list("`)`")?)?;
                Term::Pointer(Pointer { address, ..pointer })
            }
            // Of C++ that makes an address, only a type matters. A second argument would be a swizzle.
            "make_gmem_ptr" | "make_smem_ptr" | "make_rmem_ptr" => {
                let mut ahead = self.cursor;
                if ahead.eat("<") {
                    ahead.skip_brackets("`>`")?;
                }
                ahead.expect("`(`")?;
                ahead.skip_brackets("`)`")?;
                let address = ahead.since(next);
                if address.contains(',') {
                    return Ok(None);
                }
                self.cursor = ahead;
                let mut words = address.split_inclusive(|letter| !is_word(letter));
                let element_bits =
                    words.find_map(|word| element_bits(word.strip_suffix(['*', '>'])?));
                Term::Pointer(Pointer { element_bits, ..Pointer::UNKNOWN })
            }
            "tensor" if self.at_dimensions() => self.tensor_type()?,
            "convert_layout" if self.cursor.ahead().starts_with('%') => self.conversion()?,
            _ if start.starts_with("SW_") => {
                let mut scanner = Scanner::new(start);
                let swizzle = scanner.single_swizzle()?;
                self.cursor.skip_to(&start[scanner.position()..]);
                Term::Swizzle(swizzle, Spelling::Cpp)
            }
            _ => return Ok(None),
        };
        Ok(Some(term))
    }

    /// `[16b](0x7f00)`.
    fn pointer(&mut self) -> Result<Term, EvalError> {
        self.cursor.expect("`[`")?;
        let element_bits = self.cursor.unsigned()?.try_into().ok();
        self.cursor.expect("`b]`")?;
        self.cursor.expect("`(`")?;
        let address = { self.cursor }.unsigned().unwrap_or(0);
        self.cursor.skip_brackets("`)`")?;
        Ok(Term::Pointer(Pointer { element_bits, address, ..Pointer::UNKNOWN }))
    }

    fn at_dimensions(&self) -> bool {
        let inside = self.cursor.adjacent().strip_prefix('<').unwrap_or("");
        let after = inside.trim_start_matches(|digit: char| digit.is_ascii_digit());
        after.len() < inside.len() && after.starts_with('x')
    }

    /// `64x32`, up to the `x` before a type.
    pub(super) fn dimensions(&mut self) -> Result<Vec<i64>, EvalError> {
        let mut shape = Vec::new();
        loop {
            let too_large = |_| Error::Unsupported("an extent does not fit 64 bits");
            shape.push(self.cursor.unsigned()?.try_into().map_err(too_large)?);
            if !matches!(self.cursor.adjacent().as_bytes(), [b'x', b'0'..=b'9', ..]) {
                return Ok(shape);
            }
            self.cursor.eat("x");
        }
    }

    /// `<64x32xf16, #encoding>`. A `memdesc` goes on with its memory space and its allocation.
    fn tensor_type(&mut self) -> Result<Term, EvalError> {
        self.cursor.expect("`<`")?;
        let mut shape = self.dimensions()?;
        self.cursor.expect("`x`")?;
        let bits = if self.cursor.eat("!tt.ptr<") {
            self.cursor.skip_brackets("`>`").map(|()| 64)?
        } else {
            let at_type = self.cursor;
            element_bits(self.cursor.word())
                .ok_or_else(|| at_type.expected("the type of the elements"))?
        };
        if !self.cursor.eat(",") {
            return Err(self.cursor.expected("`,` and the tensor's encoding"));
        }
        let mut fields = self.list("`>`")?.into_iter();
        let encoding = triton::encoding(fields.next().unwrap_or(Term::Tuple(Vec::new())))?;
        // Leading axes that the encoding lacks count the buffers of a pipeline.
        if encoding.is_shared() {
            shape.drain(..shape.len().saturating_sub(encoding.tile()?.len()));
        }
        if let Some(allocation) = fields.find(|field| matches!(field, Term::Tuple(_)))
            && !allocation.extents()?.ends_with(&shape)
        {
            let message =
                format!("this is a view of an allocation of shape {allocation}: give that shape");
            return Err(EvalError::new(message));
        }
        let encoded = Encoded::from(encoding);
        if let Some(own) = encoded.element_bits.filter(|&own| own != bits) {
            return Err(EvalError::new(format!(
                "the encoding has {own}-bit elements, and the type {bits}-bit ones"
            )));
        }
        let encoded = Encoded { element_bits: Some(bits), ..encoded };
        Term::Encoded(Box::new(encoded), Notation::Cute).over(&shape)
    }

    /// `<{key = value, ...}>`.
    fn attribute(&mut self, name: &'a str, path: &str) -> Result<Term, EvalError> {
        let function = triton::attribute(name).ok_or_else(|| {
            EvalError::new(format!(
                "{} is an attribute that is not covered; Triton's encodings that are: {}",
                quoted(path),
                triton::ATTRIBUTES
            ))
        })?;
        let mut arguments = Arguments::new(name, None);
        let mut read = || {
            self.cursor.expect("`<`")?;
            if self.cursor.eat("[") {
                arguments.push(None, self.paddings()?);
            }
            self.cursor.expect("`{`")?;
            self.arguments("`}`", &mut arguments)?;
            if self.cursor.eat(",") {
                self.arguments("`>`", &mut arguments)?
            } else {
                self.cursor.expect("`>`")?
            }
            arguments.pass_to(function)
        };
        read().map_err(|error| error.within(path))
    }

    /// `64:+8, 256:+16]`.
    fn paddings(&mut self) -> Result<Term, EvalError> {
        let mut pairs = Vec::new();
        loop {
            let interval = self.dimensions()?;
            self.cursor.expect("`:`")?;
            self.cursor.expect("`+`")?;
            pairs.push(Term::of_integers(&[interval, self.dimensions()?].concat()));
            if !self.cursor.eat(",") {
                return self.cursor.expect("`]`").map(|()| Term::Tuple(pairs));
            }
        }
    }

    /// `%x {attributes} : type -> type loc(..)`.
    fn conversion(&mut self) -> Result<Term, EvalError> {
        let operand = self.cursor.ahead();
        self.cursor.skip_to(operand.trim_start_matches(|letter| !" :{".contains(letter)));
        if self.cursor.eat("{") {
            self.cursor.skip_brackets("`}`")?;
        }
        self.cursor.expect("`:`")?;
        let from = self.nested(Self::expression)?.encoded(None)?;
        self.cursor.expect("`->`")?;
        let to = self.nested(Self::expression)?.encoded(None)?;
        if self.cursor.eat("loc(") {
            self.cursor.skip_brackets("`)`")?;
        }
        Ok(Term::Conversion(Box::new(from.conversion(&to)?)))
    }
}
