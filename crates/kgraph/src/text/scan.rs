//! The tokens of one line.

use std::{borrow::Cow, str::FromStr};

/// A value, or the cause of a [`ParseError`](super::ParseError).
pub(super) type Parsed<T> = Result<T, String>;

/// The rest of a line, without leading space. `//` starts a comment.
#[derive(Clone, Copy, Default)]
pub(super) struct Scanner<'t>(&'t str);

pub(super) fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_'
}

impl<'t> Scanner<'t> {
    pub(super) fn new(line: &'t str) -> Self {
        let rest = line.trim_start();
        Self(if rest.starts_with("//") { "" } else { rest })
    }

    pub(super) fn rest(self) -> &'t str {
        self.0
    }

    pub(super) fn peek(self) -> Option<u8> {
        self.0.bytes().next()
    }

    fn take(&mut self, len: usize) -> &'t str {
        let (taken, rest) = self.0.split_at(len);
        *self = Self::new(rest);
        taken
    }

    pub(super) fn eat(&mut self, symbol: &str) -> bool {
        self.0.starts_with(symbol) && !self.take(symbol.len()).is_empty()
    }

    pub(super) fn expect(&mut self, symbol: &str) -> Parsed<()> {
        if self.eat(symbol) { Ok(()) } else { self.expected(&format!("`{symbol}`")) }
    }

    pub(super) fn expected<T>(self, what: &str) -> Parsed<T> {
        Err(match self.0.split_whitespace().next() {
            Some(found) => {
                format!("expected {what}, found `{:.40}`", found.escape_debug().to_string())
            }
            None => format!("expected {what} before the end of the line"),
        })
    }

    /// Letters, digits and underscores; empty if there are none.
    pub(super) fn word(&mut self) -> &'t str {
        self.take(self.0.bytes().take_while(|&byte| is_word_byte(byte)).count())
    }

    /// Takes the next word if it is `word`, in any case.
    pub(super) fn eat_word(&mut self, word: &str) -> bool {
        let bytes = self.0.as_bytes();
        bytes.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word.as_bytes()))
            && !bytes.get(word.len()).copied().is_some_and(is_word_byte)
            && !self.take(word.len()).is_empty()
    }

    /// The value of the next word in `table`.
    pub(super) fn lookup<T: Copy>(&mut self, table: &[(&str, T)]) -> Option<T> {
        table.iter().find(|(word, _)| self.eat_word(word)).map(|&(_, value)| value)
    }

    pub(super) fn integer<T: FromStr>(&mut self) -> Parsed<T> {
        let sign = usize::from(self.0.starts_with('-'));
        let len = sign + self.0[sign..].bytes().take_while(u8::is_ascii_digit).count();
        let number = self.0[..len].parse().or_else(|_| self.expected("an integer in range"))?;
        self.take(len);
        Ok(number)
    }

    /// All that could be one numeric literal.
    pub(super) fn numeral(&mut self) -> &'t str {
        let bytes = self.0.as_bytes();
        let continues = |&at: &usize| match bytes[at] {
            b'-' | b'+' => at == 0 || bytes[at - 1] == b'e' && !self.0.starts_with("0f"),
            byte => byte == b'.' || is_word_byte(byte),
        };
        self.take((0..bytes.len()).take_while(continues).count())
    }

    /// A string in JSON's notation.
    pub(super) fn string(&mut self) -> Parsed<String> {
        let mut strings = serde_json::Deserializer::from_str(self.0).into_iter();
        let Some(Ok(string)) = strings.next() else { return self.expected("a quoted string") };
        self.take(strings.byte_offset());
        Ok(string)
    }

    /// A word or a string, and the number after its dot if it has one.
    pub(super) fn name(&mut self) -> Parsed<Name<'t>> {
        let stem = match self.peek() {
            Some(b'"') => self.string()?.into(),
            Some(byte) if is_word_byte(byte) => self.word().into(),
            _ => return self.expected("a name"),
        };
        Ok((stem, self.eat(".").then(|| self.integer()).transpose()?))
    }
}

pub(super) type Name<'t> = (Cow<'t, str>, Option<usize>);
