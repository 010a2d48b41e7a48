//! MessagePack, as a tree or in one pass.
//!
//! Most of a library's bytes are repeated predicates, and launch details that selection never
//! reads. Passing over those with a [`Cursor`] is what makes loading fast.
//!
//! With rmp-serde, a library of 256 MB takes twice as long to load.

use std::borrow::Cow;

use rmp::{Marker, encode};

use super::{MAX_DEPTH, MAX_VALUES, Node, TOO_DEEP, TOO_MANY, Value};
use crate::tensile::error::{Cause, Error, Result};

/// Opens every level.
pub(in crate::tensile) const WHOLE: usize = usize::MAX;

/// Whether the bytes start with a map, as a library does and no text can.
pub(in crate::tensile) fn is_map(bytes: &[u8]) -> bool {
    let marker = bytes.first().map(|&byte| Marker::from_u8(byte));
    matches!(marker, Some(Marker::FixMap(_) | Marker::Map16 | Marker::Map32))
}

/// The value in `bytes`. Lists and maps below `levels` levels stay [`Value::Packed`].
pub(in crate::tensile) fn parse(bytes: &[u8], levels: usize) -> Result<Node<'_>> {
    let mut cursor = Cursor { levels, opens_long_lists: true, ..Cursor::new(bytes) };
    let node = cursor.node(0)?;
    cursor.end().map(|()| node)
}

/// A place in MessagePack. Each method moves it past one value.
pub(in crate::tensile) struct Cursor<'a> {
    rest: &'a [u8],
    allowance: usize,
    levels: usize,
    opens_long_lists: bool,
}

/// A value, or the start of a list or a map.
enum Token<'a> {
    Null,
    Bool(bool),
    Signed(i64),
    Unsigned(u64),
    Float(f64),
    Text(&'a [u8]),
    Bytes(&'a [u8]),
    List(usize),
    Map(usize),
}

impl<'a> Cursor<'a> {
    pub(in crate::tensile) fn new(rest: &'a [u8]) -> Self {
        Self { rest, allowance: MAX_VALUES, levels: WHOLE, opens_long_lists: false }
    }

    /// Checks that nothing follows.
    pub(in crate::tensile) fn end(self) -> Result<()> {
        if self.rest.is_empty() { Ok(()) } else { Err(malformed("has bytes after its end")) }
    }

    /// The value as a tree, in which the long lists under `table` and `tree` stay packed.
    pub(in crate::tensile) fn outline(&mut self) -> Result<Node<'a>> {
        self.node(0)
    }

    /// The value's own bytes.
    #[inline]
    pub(in crate::tensile) fn bytes(&mut self) -> Result<&'a [u8]> {
        let start = self.rest;
        self.rest = skip(start).ok_or_else(cut_short)?;
        Ok(&start[..start.len() - self.rest.len()])
    }

    /// Moves on if these bytes come next.
    #[inline]
    pub(in crate::tensile) fn eat(&mut self, expected: &[u8]) -> bool {
        let rest = self.rest.strip_prefix(expected).filter(|_| !expected.is_empty());
        rest.map(|rest| self.rest = rest).is_some()
    }

    /// A number, without the detour of a tree if it is of the usual kind.
    #[inline]
    pub(in crate::tensile) fn unsigned(&mut self) -> Result<u64> {
        let start = self.rest;
        if let Some(Token::Signed(value @ 0..)) = self.token() {
            return Ok(value as u64);
        }
        self.rest = start;
        self.outline()?.read()
    }

    /// Calls `item` at each item of a list, which it must move past.
    #[inline]
    pub(in crate::tensile) fn items(
        &mut self,
        mut item: impl FnMut(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let start = self.rest;
        match self.token() {
            Some(Token::List(length)) => (0..length).try_for_each(|_| item(self)),
            _ => Err(mismatch(start, "a list")),
        }
    }

    /// Calls `value` with each key of a map at its value, which it must move past.
    #[inline]
    pub(in crate::tensile) fn fields(
        &mut self,
        mut value: impl FnMut(&'a [u8], &mut Self) -> Result<()>,
    ) -> Result<()> {
        let start = self.rest;
        let Some(Token::Map(length)) = self.token() else { return Err(mismatch(start, "a map")) };
        (0..length).try_for_each(|_| match (self.rest, self.token()) {
            (_, Some(Token::Text(key))) => value(key, self),
            (start, _) => Err(mismatch(start, "a name")),
        })
    }

    fn node(&mut self, depth: usize) -> Result<Node<'a>> {
        let start = self.rest;
        let value = match self.token().ok_or_else(cut_short)? {
            Token::Null => Value::Null,
            Token::Bool(value) => Value::Bool(value),
            Token::Signed(value) => Value::Int(value),
            Token::Unsigned(value) => return Ok(value.into()),
            Token::Float(value) => Value::Float(value),
            Token::Text(bytes) => {
                let text =
                    str::from_utf8(bytes).map_err(|_| malformed("has text that is not UTF-8"));
                Value::Text(text?.into())
            }
            Token::Bytes(bytes) => Value::Bytes(bytes),
            Token::List(_) | Token::Map(_) if depth >= self.levels => {
                self.rest = start;
                Value::Packed(self.bytes()?)
            }
            Token::List(length) => {
                Value::List(self.children(length, depth, |it| it.node(depth + 1))?)
            }
            Token::Map(length) => {
                Value::Map(self.children(length, depth, |it| it.field(depth + 1))?)
            }
        };
        Ok(value.into())
    }

    fn field(&mut self, depth: usize) -> Result<(Node<'a>, Node<'a>)> {
        let key = self.node(depth)?;
        if !self.opens_long_lists && matches!(key.as_text(), Some("table" | "tree")) {
            return Ok((key, Value::Packed(self.bytes()?).into()));
        }
        Ok((key, self.node(depth)?))
    }

    fn children<T>(
        &mut self,
        length: usize,
        depth: usize,
        item: impl Fn(&mut Self) -> Result<T>,
    ) -> Result<Box<[T]>> {
        if length > self.rest.len() {
            return Err(cut_short());
        }
        if depth == MAX_DEPTH {
            return Err(TOO_DEEP.into());
        }
        let values = length * (size_of::<T>() / size_of::<Node>());
        self.allowance = self.allowance.checked_sub(values).ok_or(TOO_MANY)?;
        let mut items = Vec::with_capacity(length);
        for _ in 0..length {
            items.push(item(self)?);
        }
        Ok(items.into())
    }

    #[inline(always)]
    fn token(&mut self) -> Option<Token<'a>> {
        let [marker] = self.take()?;
        Some(match Marker::from_u8(marker) {
            Marker::FixStr(length) => Token::Text(self.slice(length.into())?),
            Marker::FixPos(value) => Token::Signed(value.into()),
            Marker::FixMap(length) => Token::Map(length.into()),
            Marker::FixArray(length) => Token::List(length.into()),
            Marker::FixNeg(value) => Token::Signed(value.into()),
            Marker::Null => Token::Null,
            Marker::False => Token::Bool(false),
            Marker::True => Token::Bool(true),
            Marker::U8 => Token::Signed(u8::from_be_bytes(self.take()?).into()),
            Marker::U16 => Token::Signed(u16::from_be_bytes(self.take()?).into()),
            Marker::U32 => Token::Signed(u32::from_be_bytes(self.take()?).into()),
            Marker::U64 => Token::Unsigned(u64::from_be_bytes(self.take()?)),
            Marker::I8 => Token::Signed(i8::from_be_bytes(self.take()?).into()),
            Marker::I16 => Token::Signed(i16::from_be_bytes(self.take()?).into()),
            Marker::I32 => Token::Signed(i32::from_be_bytes(self.take()?).into()),
            Marker::I64 => Token::Signed(i64::from_be_bytes(self.take()?)),
            Marker::F32 => Token::Float(f32::from_be_bytes(self.take()?).into()),
            Marker::F64 => Token::Float(f64::from_be_bytes(self.take()?)),
            Marker::Str8 => Token::Text(self.sized::<1>()?),
            Marker::Str16 => Token::Text(self.sized::<2>()?),
            Marker::Str32 => Token::Text(self.sized::<4>()?),
            Marker::Bin8 => Token::Bytes(self.sized::<1>()?),
            Marker::Bin16 => Token::Bytes(self.sized::<2>()?),
            Marker::Bin32 => Token::Bytes(self.sized::<4>()?),
            Marker::Array16 => Token::List(self.length::<2>()?),
            Marker::Array32 => Token::List(self.length::<4>()?),
            Marker::Map16 => Token::Map(self.length::<2>()?),
            Marker::Map32 => Token::Map(self.length::<4>()?),
            // Libraries have no extension types.
            _ => return None,
        })
    }

    fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.slice(N)?.try_into().ok()
    }

    fn slice(&mut self, length: usize) -> Option<&'a [u8]> {
        self.rest.split_off(..length)
    }

    fn length<const N: usize>(&mut self) -> Option<usize> {
        Some(self.take::<N>()?.iter().fold(0, |length, &byte| length << 8 | usize::from(byte)))
    }

    fn sized<const N: usize>(&mut self) -> Option<&'a [u8]> {
        let length = self.length::<N>()?;
        self.slice(length)
    }
}

/// What follows the first value.
fn skip(bytes: &[u8]) -> Option<&[u8]> {
    let mut cursor = Cursor::new(bytes);
    let mut pending = 1u64;
    while pending > 0 {
        pending -= 1;
        // Most values are short text, which is worth a test of its own.
        if let [marker @ 0xa0..0xc0, rest @ ..] = cursor.rest {
            cursor.rest = rest.get(usize::from(marker & 0x1f)..)?;
            continue;
        }
        match cursor.token()? {
            Token::List(length) => pending += length as u64,
            Token::Map(length) => pending += 2 * length as u64,
            _ => {}
        }
    }
    Some(cursor.rest)
}

#[cold]
fn mismatch(bytes: &[u8], expected: &'static str) -> Error {
    let found = Cursor { levels: 1, ..Cursor::new(bytes) }.node(0);
    found.map_or_else(|error| error, |found| found.unexpected(expected))
}

#[cold]
fn cut_short() -> Error {
    malformed("is cut short or damaged")
}

fn malformed(how: &str) -> Error {
    Cause::Syntax(format!("the MessagePack {how}")).into()
}

/// A tree as MessagePack.
pub(in crate::tensile) fn pack(node: &Node) -> Vec<u8> {
    let mut out = encode::ByteBuf::new();
    write(node, &mut out);
    out.into_vec()
}

/// The fields of a map, and then those of a packed one, as one packed map.
pub(in crate::tensile) fn join_maps(first: &Node, second: &[u8]) -> Result<Vec<u8>> {
    let mut cursor = Cursor::new(second);
    let Some(Token::Map(length)) = cursor.token() else { return Err(cut_short()) };
    let fields: &[(Node, Node)] = first.read()?;
    let mut out = encode::ByteBuf::new();
    _ = encode::write_map_len(&mut out, (fields.len() + length) as u32);
    fields.iter().flat_map(|(key, value)| [key, value]).for_each(|node| write(node, &mut out));
    Ok([out.as_slice(), cursor.rest].concat())
}

/// Writing to memory cannot fail, and the limit on a file's size keeps lengths within 32 bits.
fn write(node: &Node, out: &mut encode::ByteBuf) {
    match &node.value {
        Value::Null => _ = encode::write_nil(out),
        Value::Bool(value) => _ = encode::write_bool(out, *value),
        Value::Int(value) => _ = encode::write_sint(out, *value),
        Value::Huge(value) => _ = encode::write_uint(out, *value),
        Value::Float(value) => _ = encode::write_f64(out, *value),
        Value::Text(text) => _ = encode::write_str(out, text),
        Value::Bytes(bytes) => _ = encode::write_bin(out, bytes),
        Value::Packed(bytes) => out.as_mut_vec().extend_from_slice(bytes),
        Value::List(items) => {
            _ = encode::write_array_len(out, items.len() as u32);
            items.iter().for_each(|item| write(item, out));
        }
        Value::Map(fields) => {
            _ = encode::write_map_len(out, fields.len() as u32);
            for (key, value) in fields {
                write(key, out);
                write(value, out);
            }
        }
    }
}

impl Node<'_> {
    /// This node with `levels` levels of packed lists and maps opened.
    pub(in crate::tensile) fn opened(&self, levels: usize) -> Result<Cow<'_, Self>> {
        match self.value {
            Value::Packed(bytes) => parse(bytes, levels).map(Cow::Owned),
            _ => Ok(Cow::Borrowed(self)),
        }
    }
}
