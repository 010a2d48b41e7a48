//! Typed values out of a tree, with errors that name the key and the line.

use super::{
    Node, Value,
    msgpack::{self, Cursor},
};
use crate::tensile::error::{Locate, Result, required};

/// What a node can be read as.
pub(in crate::tensile) trait Read<'n, 'a>: Sized {
    fn read(node: &'n Node<'a>) -> Result<Self>;
}

impl<'a> Node<'a> {
    pub(in crate::tensile) fn read<'n, T: Read<'n, 'a>>(&'n self) -> Result<T> {
        T::read(self)
    }

    /// The value under a key of this map, if it is there and not null.
    pub(in crate::tensile) fn optional<'n, T: Read<'n, 'a>>(
        &'n self,
        key: &str,
    ) -> Result<Option<T>> {
        self.read::<&[(Node, Node)]>()?;
        self.get(key).map(|value| value.read().in_part(format_args!("`{key}`"))).transpose()
    }

    /// The value under a key of this map.
    pub(in crate::tensile) fn field<'n, T: Read<'n, 'a>>(&'n self, key: &str) -> Result<T> {
        required(self.optional(key)?, key).on_line(self.line)
    }
}

impl Node<'_> {
    /// Calls `item` at each item of this list. YAML is packed first, so that one reader serves
    /// both formats.
    pub(in crate::tensile) fn each(
        &self,
        mut item: impl FnMut(&mut Cursor) -> Result<()>,
    ) -> Result<()> {
        if let Value::Packed(bytes) = self.value {
            return Cursor::new(bytes).items(item);
        }
        let mut items = self.read::<&[Node]>()?.iter();
        items.try_for_each(|node| item(&mut Cursor::new(&msgpack::pack(node))).on_line(node.line))
    }
}

impl<'n, 'a> Read<'n, 'a> for &'n Node<'a> {
    fn read(node: &'n Node<'a>) -> Result<Self> {
        Ok(node)
    }
}

impl<'n> Read<'n, '_> for &'n str {
    fn read(node: &'n Node) -> Result<Self> {
        node.as_text().ok_or_else(|| node.unexpected("text"))
    }
}

impl<'n, 'a> Read<'n, 'a> for &'n [Node<'a>] {
    fn read(node: &'n Node<'a>) -> Result<Self> {
        match &node.value {
            Value::List(items) => Ok(items),
            _ => Err(node.unexpected("a list")),
        }
    }
}

impl<'n, 'a> Read<'n, 'a> for &'n [(Node<'a>, Node<'a>)] {
    fn read(node: &'n Node<'a>) -> Result<Self> {
        match &node.value {
            Value::Map(fields) => Ok(fields),
            _ => Err(node.unexpected("a map")),
        }
    }
}

impl<'n, 'a, T: Read<'n, 'a>> Read<'n, 'a> for Vec<T> {
    fn read(node: &'n Node<'a>) -> Result<Self> {
        node.read::<&[Node]>()?.iter().map(T::read).collect()
    }
}

impl<'n, 'a, T: Read<'n, 'a>, const N: usize> Read<'n, 'a> for [T; N] {
    fn read(node: &'n Node<'a>) -> Result<Self> {
        node.read::<Vec<T>>()?.try_into().map_err(|_| node.unexpected("a list of another length"))
    }
}

/// The files come from Python, where a truth value is a number and a number is a truth value.
impl Read<'_, '_> for bool {
    fn read(node: &Node) -> Result<Self> {
        node.read::<i64>().map(|value| value != 0).map_err(|_| node.unexpected("true or false"))
    }
}

impl Read<'_, '_> for f64 {
    fn read(node: &Node) -> Result<Self> {
        match node.value {
            Value::Float(value) => Ok(value),
            Value::Int(value) => Ok(value as f64),
            Value::Huge(value) => Ok(value as f64),
            _ => Err(node.unexpected("a number")),
        }
    }
}

macro_rules! read_integer {
    ($($type:ty: $expected:literal),*) => {$(
        impl Read<'_, '_> for $type {
            fn read(node: &Node) -> Result<Self> {
                let value = match node.value {
                    Value::Int(value) => value.try_into().ok(),
                    Value::Huge(value) => value.try_into().ok(),
                    Value::Bool(value) => Some(value.into()),
                    Value::Float(value) if value.fract() == 0.0 => (value as i128).try_into().ok(),
                    _ => None,
                };
                value.ok_or_else(|| node.unexpected($expected))
            }
        }
    )*};
}
read_integer!(
    i64: "a whole number",
    u64: "a whole number from 0",
    usize: "a whole number from 0",
    u32: "a whole number from 0 to 2^32"
);
