//! The tree that YAML and MessagePack files are read into and written from.

mod emitted;
pub(super) mod msgpack;
mod read;
mod scalar;
pub(super) mod yaml;

use std::borrow::Cow;

pub(super) use read::Read;

use super::error::{Cause, Error};

/// How deeply a file may nest. Tensile's own libraries reach about 30.
const MAX_DEPTH: usize = 100;
const TOO_DEEP: Cause = Cause::Limit("100 levels of nesting");
/// How many values may be in memory at once. Logic files have one for each 12 bytes.
const MAX_VALUES: usize = 1 << 25;
const TOO_MANY: Cause = Cause::Limit("2^25 values");

/// A value and its line: from 1, or 0 if it has none.
#[derive(Clone, Debug, Default)]
pub(super) struct Node<'a> {
    pub(super) value: Value<'a>,
    pub(super) line: u32,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) enum Value<'a> {
    #[default]
    Null,
    Bool(bool),
    Int(i64),
    /// Above the range of `Int`.
    Huge(u64),
    Float(f64),
    Text(Cow<'a, str>),
    Bytes(&'a [u8]),
    List(Box<[Node<'a>]>),
    Map(Box<[(Node<'a>, Node<'a>)]>),
    /// A list or a map that is still in MessagePack.
    Packed(&'a [u8]),
}

/// A map from `key => value` pairs.
macro_rules! map {
    ($($key:expr => $value:expr),* $(,)?) => {
        $crate::tensile::document::Node::map([
            $(($key, $crate::tensile::document::Node::from($value))),*
        ])
    };
}
pub(super) use map;

impl<'a> Node<'a> {
    pub(super) fn list<T: Into<Self>>(items: impl IntoIterator<Item = T>) -> Self {
        Value::List(items.into_iter().map(Into::into).collect()).into()
    }

    pub(super) fn map<K: Into<Self>>(fields: impl IntoIterator<Item = (K, Self)>) -> Self {
        Value::Map(fields.into_iter().map(|(key, value)| (key.into(), value)).collect()).into()
    }

    pub(super) fn as_text(&self) -> Option<&str> {
        match &self.value {
            Value::Text(text) => Some(text),
            _ => None,
        }
    }

    pub(super) fn is_null(&self) -> bool {
        matches!(self.value, Value::Null)
    }

    /// The value under a key, unless it is null. Of two equal keys the last counts.
    pub(super) fn get(&self, key: &str) -> Option<&Self> {
        let Value::Map(fields) = &self.value else { return None };
        let (_, value) = fields.iter().rfind(|(name, _)| name.as_text() == Some(key))?;
        (!value.is_null()).then_some(value)
    }

    pub(super) fn get_mut(&mut self, key: &str) -> Option<&mut Self> {
        let Value::Map(fields) = &mut self.value else { return None };
        fields.iter_mut().rfind(|(name, _)| name.as_text() == Some(key)).map(|(_, value)| value)
    }

    pub(super) fn unexpected(&self, expected: &'static str) -> Error {
        let mut found = self.to_string();
        found.truncate(found.floor_char_boundary(60));
        Error::at(self.line, Cause::Unexpected { expected, found: format!("`{found}`") })
    }

    pub(super) fn unknown(&self, kind: &'static str, name: impl Into<String>) -> Error {
        Error::at(self.line, Cause::Unknown { kind, name: name.into() })
    }
}

/// Lines do not count.
impl PartialEq for Node<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.value == other.value
    }
}

impl<'a> From<Value<'a>> for Node<'a> {
    fn from(value: Value<'a>) -> Self {
        Self { value, line: 0 }
    }
}

macro_rules! node_from {
    ($($type:ty => $variant:ident),*) => {$(
        impl<'a> From<$type> for Node<'a> {
            fn from(value: $type) -> Self {
                Value::$variant(value.into()).into()
            }
        }
    )*};
}
node_from!(bool => Bool, i32 => Int, u32 => Int, i64 => Int, f32 => Float, f64 => Float);
node_from!(&'a str => Text, String => Text);

impl From<u64> for Node<'_> {
    fn from(value: u64) -> Self {
        value.try_into().map_or(Value::Huge(value), Value::Int).into()
    }
}

impl<'a, T: Into<Node<'a>>, const N: usize> From<[T; N]> for Node<'a> {
    fn from(items: [T; N]) -> Self {
        Self::list(items)
    }
}

impl<'a> From<&Node<'a>> for Node<'a> {
    fn from(node: &Self) -> Self {
        node.clone()
    }
}
