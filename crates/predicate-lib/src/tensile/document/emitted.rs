//! A fast reader for the YAML that Tensile's tools emit.
//!
//! It takes block and flow collections of one-line scalars, about ten times as fast as a general
//! parser. On anything else (anchors, escapes, folded text, every error) it declines, and the
//! general parser reads the file.

use std::borrow::Cow;

use super::{MAX_DEPTH, MAX_VALUES, Node, Value, scalar::resolve};

pub(super) fn parse(text: &str) -> Option<Node<'_>> {
    let mut reader = Reader { text, line: 1, ..Reader::default() };
    reader.skip_blank();
    reader.skip_marker("---")?;
    let root = reader.block(0)?;
    reader.skip_marker("...")?;
    (reader.at == text.len()).then_some(root)
}

/// The bytes that a plain scalar may hold anywhere.
static IS_WORD: [bool; 256] = {
    let mut table = [false; 256];
    let mut byte = 0u8;
    while byte < 128 {
        table[byte as usize] =
            byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'.' | b'-' | b'+' | b'/');
        byte += 1;
    }
    table
};

#[derive(Default)]
struct Reader<'a> {
    text: &'a str,
    at: usize,
    line: u32,
    line_start: usize,
    values: usize,
    /// The items of every open list and map, so that each is allocated once, at its final size.
    items: Vec<Node<'a>>,
    fields: Vec<(Node<'a>, Node<'a>)>,
}

impl<'a> Reader<'a> {
    /// Reads the node that starts here, and stops at the first token of a later line.
    fn block(&mut self, depth: usize) -> Option<Node<'a>> {
        let column = self.column()?;
        (depth < MAX_DEPTH).then_some(())?;
        if self.is_at_dash() {
            return self.block_list(column, depth);
        }
        let is_flow = matches!(self.peek(0), b'[' | b'{');
        let first = self.inline(depth, false)?;
        if !is_flow && self.eat_colon() {
            return self.block_map(first, column, depth);
        }
        self.end_line()?;
        Some(first)
    }

    fn block_list(&mut self, column: usize, depth: usize) -> Option<Node<'a>> {
        let (start, line) = (self.items.len(), self.line);
        while self.column() == Some(column) && self.is_at_dash() {
            self.at += 1;
            self.skip_blank();
            (self.column()? > column).then_some(())?;
            let item = self.block(depth + 1)?;
            self.items.push(item);
        }
        (self.column() <= Some(column)).then_some(())?;
        Some(Node { value: Value::List(self.items.split_off(start).into()), line })
    }

    fn block_map(&mut self, mut key: Node<'a>, column: usize, depth: usize) -> Option<Node<'a>> {
        let (start, line) = (self.fields.len(), key.line);
        loop {
            self.skip_blank();
            let value = if self.line == key.line && self.column().is_some() {
                let value = self.inline(depth + 1, false)?;
                self.end_line()?;
                value
            } else if self.column() > Some(column)
                || (self.column() == Some(column) && self.is_at_dash())
            {
                self.block(depth + 1)?
            } else {
                Node { value: Value::Null, line: key.line }
            };
            self.fields.push((key, value));
            if self.column() < Some(column) || self.is_at_marker("...") {
                return Some(Node { value: Value::Map(self.fields.split_off(start).into()), line });
            }
            (self.column()? == column).then_some(())?;
            key = self.scalar(false)?;
            self.eat_colon().then_some(())?;
        }
    }

    /// A scalar or a flow collection.
    #[inline]
    fn inline(&mut self, depth: usize, in_flow: bool) -> Option<Node<'a>> {
        match self.peek(0) {
            b'[' => self.flow(b']', depth),
            b'{' => self.flow(b'}', depth),
            _ => self.scalar(in_flow),
        }
    }

    fn flow(&mut self, close: u8, depth: usize) -> Option<Node<'a>> {
        (depth < MAX_DEPTH).then_some(())?;
        let (items, fields, line) = (self.items.len(), self.fields.len(), self.line);
        self.at += 1;
        self.skip_blank();
        while self.peek(0) != close {
            let first = self.inline(depth + 1, true)?;
            if close == b'}' {
                (first.line == self.line && self.eat_colon()).then_some(())?;
                self.skip_blank();
                let value = self.inline(depth + 1, true)?;
                self.fields.push((first, value));
            } else {
                self.items.push(first);
            }
            self.skip_blank();
            if self.peek(0) != close {
                (self.peek(0) == b',').then_some(())?;
                self.at += 1;
                self.skip_blank();
            }
        }
        self.at += 1;
        self.values += 1;
        let value = match close {
            b'}' => Value::Map(self.fields.split_off(fields).into()),
            _ => Value::List(self.items.split_off(items).into()),
        };
        (self.values < MAX_VALUES).then_some(Node { value, line })
    }

    #[inline]
    fn scalar(&mut self, in_flow: bool) -> Option<Node<'a>> {
        let line = self.line;
        self.values += 1;
        (self.values < MAX_VALUES).then_some(())?;
        if let quote @ (b'\'' | b'"') = self.peek(0) {
            let rest = &self.text[self.at + 1..];
            let length = rest.bytes().position(|it| it == quote || it == b'\\' || it < b' ')?;
            self.at += length + 2;
            let value = Value::Text(rest[..length].into());
            return (rest.as_bytes()[length] == quote).then_some(Node { value, line });
        }
        let mut text = Cow::Borrowed(self.words()?);
        // PyYAML wraps a long flow list at any space, even within a device's name.
        while in_flow && matches!(self.peek(0), b'\r' | b'\n') {
            let line = self.line;
            self.skip_blank();
            if IS_WORD[usize::from(self.peek(0))] {
                (self.line == line + 1).then_some(())?;
                text.to_mut().extend([" ", self.words()?]);
            }
        }
        Some(Node { value: resolve(text), line })
    }

    /// Words with spaces between them. It stops after the spaces that follow.
    #[inline]
    fn words(&mut self) -> Option<&'a str> {
        let is_word = |byte: &u8| IS_WORD[usize::from(*byte)];
        let start = self.at;
        let is_marker =
            start == self.line_start && (self.is_at_marker("---") || self.is_at_marker("..."));
        let is_lone_dash = self.peek(0) == b'-' && !is_word(&self.peek(1));
        (is_word(&self.peek(0)) && !is_lone_dash && !is_marker).then_some(())?;
        loop {
            self.at += self.rest().iter().take_while(|byte| is_word(byte)).count();
            let end = self.at;
            self.skip_spaces();
            if !is_word(&self.peek(0)) {
                return self.text.get(start..end);
            }
        }
    }

    fn eat_colon(&mut self) -> bool {
        let found = self.peek(0) == b':' && matches!(self.peek(1), b' ' | b'\r' | b'\n');
        self.at += usize::from(found);
        found
    }

    fn is_at_dash(&self) -> bool {
        self.peek(0) == b'-' && matches!(self.peek(1), b' ' | b'\r' | b'\n')
    }

    fn is_at_marker(&self, marker: &str) -> bool {
        self.at == self.line_start && self.rest().starts_with(marker.as_bytes())
    }

    fn skip_marker(&mut self, marker: &str) -> Option<()> {
        if self.is_at_marker(marker) {
            self.at += marker.len();
            self.end_line()?;
        }
        Some(())
    }

    /// Moves to the next token, which must be on a later line.
    #[inline]
    fn end_line(&mut self) -> Option<()> {
        let line = self.line;
        self.skip_blank();
        (self.line > line || self.at == self.text.len()).then_some(())
    }

    /// Skips spaces, line ends and comments.
    #[inline]
    fn skip_blank(&mut self) {
        loop {
            self.skip_spaces();
            match self.peek(0) {
                b'\n' => {
                    self.at += 1;
                    self.line += 1;
                    self.line_start = self.at;
                }
                b'\r' if self.peek(1) == b'\n' => self.at += 1,
                b'#' if self.at == self.line_start || self.text.as_bytes()[self.at - 1] == b' ' => {
                    self.at += self.rest().iter().take_while(|it| !b"\r\n\0".contains(it)).count();
                }
                _ => return,
            }
        }
    }

    fn skip_spaces(&mut self) {
        while self.peek(0) == b' ' {
            self.at += 1;
        }
    }

    /// The column of the current token; `None`, which is less than any, at the end.
    fn column(&self) -> Option<usize> {
        (self.at < self.text.len()).then_some(self.at - self.line_start)
    }

    fn peek(&self, ahead: usize) -> u8 {
        self.text.as_bytes().get(self.at + ahead).copied().unwrap_or(0)
    }

    fn rest(&self) -> &'a [u8] {
        &self.text.as_bytes()[self.at..]
    }
}

#[cfg(test)]
mod tests {
    use proptest::{
        prelude::*,
        test_runner::{Config, RngSeed},
    };

    use super::{super::yaml::parse_any, *};

    const TEXT: &str = "---\n- {Version: 4.33.0}\n- [Device 0049, Device\n    0050]\n\
        - - A: -1 # note\n    B:\n    - [1, 2.5e-03]\n    C:\n      D: ''\n    E:\n  - {0: 1, x: [y]}\n\
        - - - \"z\"\r\n    - null\n...\n";

    #[test]
    fn it_takes_what_pyyaml_emits() {
        assert_eq!(parse(TEXT), Some(parse_any(TEXT).unwrap()));
    }

    proptest! {
        #![proptest_config(Config {
            cases: 10_000,
            rng_seed: RngSeed::Fixed(7),
            failure_persistence: None,
            ..Config::default()
        })]

        #[test]
        fn it_declines_or_agrees_with_the_general_parser(
            edits in prop::collection::vec((0..TEXT.len() - 8, 0..3usize, "[-:,#'\"\\[\\]{} \n\ta1.]{0,3}"), 1..3),
        ) {
            let mut text = TEXT.to_owned();
            for (at, length, piece) in edits {
                text.replace_range(at..at + length, &piece);
            }
            // The general parser is stricter than PyYAML about the indentation of flows.
            if let (Some(fast), Ok(general)) = (parse(&text), parse_any(&text)) {
                prop_assert_eq!(fast, general, "{}", text);
            }
        }
    }
}
