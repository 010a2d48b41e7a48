//! YAML as PyYAML reads and writes it.

use std::fmt::{self, Write};

use rustc_hash::FxHashMap;
use saphyr_parser::{Event, Parser, ScalarStyle, StrInput};

use super::{MAX_DEPTH, MAX_VALUES, Node, TOO_DEEP, TOO_MANY, Value, emitted, scalar::resolve};
use crate::tensile::error::{Cause, Error, Result};

/// Aliases may expand a file to this many values for each of its bytes.
const ALIAS_GROWTH: usize = 4;
const TOO_MANY_ALIASES: Cause = Cause::Limit("4 values a byte, through aliases");

/// The first document of a text.
pub(in crate::tensile) fn parse(text: &str) -> Result<Node<'_>> {
    emitted::parse(text).map_or_else(|| parse_any(text), Ok)
}

/// The general way, for whatever [`emitted`] declines. It also words every syntax error.
pub(super) fn parse_any(text: &str) -> Result<Node<'_>> {
    let mut loader = Loader {
        parser: Parser::new_from_str(text),
        anchors: FxHashMap::default(),
        values: 0,
        max_values: (ALIAS_GROWTH * text.len() + 1024).min(MAX_VALUES),
        deepest: 0,
    };
    Ok(loader.node(0)?.unwrap_or_default())
}

struct Loader<'a> {
    parser: Parser<'a, StrInput<'a>>,
    anchors: FxHashMap<usize, Anchored<'a>>,
    values: usize,
    max_values: usize,
    /// The greatest depth reached within the node that is being read.
    deepest: usize,
}

struct Anchored<'a> {
    node: Node<'a>,
    values: usize,
    height: usize,
}

impl<'a> Loader<'a> {
    /// The next node, or `None` at the end of a list or a map.
    fn node(&mut self, depth: usize) -> Result<Option<Node<'a>>> {
        let (event, line) = self.event()?;
        let (values_before, deepest_before) = (self.values, self.deepest);
        self.deepest = depth;
        self.count(1, line)?;
        let (value, anchor) = match event {
            Event::Scalar(text, style, anchor, _) => {
                self.count(text.len() / size_of::<Node>(), line)?;
                (
                    if style == ScalarStyle::Plain { resolve(text) } else { Value::Text(text) },
                    anchor,
                )
            }
            Event::SequenceStart(anchor, _) => (Value::List(self.items(depth)?.into()), anchor),
            Event::MappingStart(anchor, _) => (Value::Map(paired(self.items(depth)?)), anchor),
            Event::Alias(anchor) => (self.alias(anchor, line)?, 0),
            _ => {
                self.deepest = deepest_before;
                return Ok(None);
            }
        };
        let node = Node { value, line };
        if anchor != 0 {
            let (values, height) = (self.values - values_before, self.deepest - depth);
            self.count(values, line)?;
            self.anchors.insert(anchor, Anchored { node: node.clone(), values, height });
        }
        self.deepest = self.deepest.max(deepest_before);
        Ok(Some(node))
    }

    fn items(&mut self, depth: usize) -> Result<Vec<Node<'a>>> {
        std::iter::from_fn(|| self.node(depth + 1).transpose()).collect()
    }

    fn alias(&mut self, anchor: usize, line: u32) -> Result<Value<'a>> {
        let circular =
            || Error::at(line, Cause::Syntax("an alias refers to its own parent".into()));
        let &Anchored { values, height, .. } = self.anchors.get(&anchor).ok_or_else(circular)?;
        self.deepest += height;
        self.count(values, line)?;
        Ok(self.anchors[&anchor].node.value.clone())
    }

    fn count(&mut self, values: usize, line: u32) -> Result<()> {
        self.values += values;
        match self.values > self.max_values {
            _ if self.deepest > MAX_DEPTH => Err(Error::at(line, TOO_DEEP)),
            true if self.max_values == MAX_VALUES => Err(Error::at(line, TOO_MANY)),
            true => Err(Error::at(line, TOO_MANY_ALIASES)),
            false => Ok(()),
        }
    }

    fn event(&mut self) -> Result<(Event<'a>, u32)> {
        loop {
            return match self.parser.next() {
                Some(Ok((Event::StreamStart | Event::DocumentStart(_), _))) => continue,
                Some(Ok((event, span))) => Ok((event, span.start.line() as u32)),
                Some(Err(error)) => {
                    Err(Error::at(error.marker().line() as u32, Cause::Syntax(error.info().into())))
                }
                None => Ok((Event::StreamEnd, 0)),
            };
        }
    }
}

/// Keys and values in turn as fields. What `<<` brings in goes first, so that own keys win.
fn paired(items: Vec<Node<'_>>) -> Box<[(Node<'_>, Node<'_>)]> {
    let (mut inherited, mut own) = (Vec::new(), Vec::with_capacity(items.len() / 2));
    let mut items = items.into_iter();
    while let (Some(key), Some(value)) = (items.next(), items.next()) {
        match value.value {
            Value::Map(fields) if key.as_text() == Some("<<") => inherited.extend(fields),
            _ => own.push((key, value)),
        }
    }
    own.splice(..0, inherited);
    own.into()
}

/// A tree as PyYAML lays it out: lists and maps of scalars on one line, the rest in blocks.
pub(in crate::tensile) fn to_string(node: &Node) -> String {
    let mut out = String::new();
    // Writing to memory cannot fail.
    _ = write_block(node, 0, &mut out);
    out
}

fn is_flat(node: &Node) -> bool {
    let is_scalar =
        |it: &Node| !matches!(it.value, Value::List(_) | Value::Map(_) | Value::Packed(_));
    match &node.value {
        Value::List(items) => items.iter().all(is_scalar),
        Value::Map(fields) => fields.iter().all(|(_, value)| is_scalar(value)),
        _ => true,
    }
}

/// Writes from the current column, which is `indent` unless the node is flat, to a line's end.
fn write_block(node: &Node, indent: usize, out: &mut String) -> fmt::Result {
    let pad = |out: &mut String, width| out.extend(std::iter::repeat_n(' ', width));
    match &node.value {
        Value::List(items) if !is_flat(node) => {
            for (position, item) in items.iter().enumerate() {
                pad(out, if position == 0 { 0 } else { indent });
                out.push_str("- ");
                write_block(&*item.opened(usize::MAX).map_err(|_| fmt::Error)?, indent + 2, out)?;
            }
        }
        Value::Map(fields) if !is_flat(node) => {
            for (position, (key, value)) in fields.iter().enumerate() {
                pad(out, if position == 0 { 0 } else { indent });
                write_flow(key, out)?;
                let value = value.opened(usize::MAX).map_err(|_| fmt::Error)?;
                let inner = indent + if matches!(value.value, Value::Map(_)) { 2 } else { 0 };
                if is_flat(&value) {
                    out.push_str(": ");
                } else {
                    out.push_str(":\n");
                    pad(out, inner);
                }
                write_block(&value, inner, out)?;
            }
        }
        _ => {
            write_flow(node, out)?;
            out.push('\n');
        }
    }
    Ok(())
}

pub(super) fn write_flow<W: Write>(node: &Node, out: &mut W) -> fmt::Result {
    let separator = |position| if position == 0 { "" } else { ", " };
    match &node.value {
        Value::Null => out.write_str("null"),
        Value::Bool(value) => out.write_str(if *value { "true" } else { "false" }),
        Value::Int(value) => write!(out, "{value}"),
        Value::Huge(value) => write!(out, "{value}"),
        Value::Float(value) if value.is_nan() => out.write_str(".nan"),
        Value::Float(f64::INFINITY) => out.write_str(".inf"),
        Value::Float(f64::NEG_INFINITY) => out.write_str("-.inf"),
        // PyYAML takes a number with no decimal point for an integer or for text.
        Value::Float(value) if value.fract() == 0.0 => write!(out, "{value}.0"),
        Value::Float(value) => write!(out, "{value}"),
        Value::Text(text) => write_text(text, out),
        Value::Bytes(bytes) | Value::Packed(bytes) => write!(out, "({} bytes)", bytes.len()),
        Value::List(items) => {
            out.write_char('[')?;
            for (position, item) in items.iter().enumerate() {
                out.write_str(separator(position))?;
                write_flow(item, out)?;
            }
            out.write_char(']')
        }
        Value::Map(fields) => {
            out.write_char('{')?;
            for (position, (key, value)) in fields.iter().enumerate() {
                out.write_str(separator(position))?;
                write_flow(key, out)?;
                out.write_str(": ")?;
                write_flow(value, out)?;
            }
            out.write_char('}')
        }
    }
}

fn write_text(text: &str, out: &mut impl Write) -> fmt::Result {
    let is_word = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_';
    // YAML 1.1 has more numbers and truth values than `resolve` knows, such as `0x1F` and `OFF`.
    let may_be_other = match text.as_bytes() {
        [b'0', b'x' | b'b', ..] => true,
        bytes if bytes.iter().all(|byte| b"0123456789_".contains(byte)) => true,
        _ => ["YES", "NO", "ON", "OFF"].contains(&text),
    };
    if text.bytes().next().is_some_and(is_word)
        && text.bytes().all(|byte| is_word(byte) || b" .-".contains(&byte))
        && !text.ends_with(' ')
        && !may_be_other
        && matches!(resolve(text.into()), Value::Text(_))
    {
        return out.write_str(text);
    }
    if text.bytes().all(|byte| (b' '..=b'~').contains(&byte)) {
        return write!(out, "'{}'", text.replace('\'', "''"));
    }
    out.write_char('"')?;
    text.chars().try_for_each(|c| match c {
        ' '..='~' if !"\"\\".contains(c) => out.write_char(c),
        _ => write!(out, "\\U{:08x}", u32::from(c)),
    })?;
    out.write_char('"')
}

/// Flow style.
impl fmt::Display for Node<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_flow(self, f)
    }
}
