//! Tokens, with the white space and the comments of C++ and Python between them.

use alloc::{format, string::String};

use crate::{
    Error,
    eval_error::{EvalError, quoted},
};

/// A position in a text. It moves only past tokens that are taken, so what follows one stays in view.
#[derive(Clone, Copy)]
pub(super) struct Cursor<'a> {
    text: &'a str,
    at: usize,
}

pub(super) const fn is_word(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || letter == '_'
}

impl<'a> Cursor<'a> {
    pub(super) const fn new(text: &'a str) -> Self {
        Self { text, at: 0 }
    }

    /// All that has not been taken.
    pub(super) fn adjacent(&self) -> &'a str {
        &self.text[self.at..]
    }

    /// What follows on the same line, comments included.
    #[inline]
    pub(super) fn on_line(&self) -> &'a str {
        self.adjacent().trim_start_matches([' ', '\t'])
    }

    /// The text from the next token on.
    #[inline(always)]
    pub(super) fn ahead(&self) -> &'a str {
        let rest = self.adjacent();
        match rest.as_bytes() {
            [] | [b'$'..=b'.' | b'0'..=b'[' | b'a'..=b'z' | b'_', ..] => rest,
            _ => self.after_space(),
        }
    }

    fn after_space(&self) -> &'a str {
        let mut rest = self.adjacent();
        loop {
            rest = match rest.as_bytes() {
                [b' ' | b'\t' | b'\n' | b'\r' | b'\\' | b'`', ..] => &rest[1..],
                [b'#', next, ..] if next.is_ascii_alphabetic() => return rest,
                [b'/', b'/', ..] | [b'#', ..] => rest.find('\n').map_or("", |end| &rest[end..]),
                [b'/', b'*', ..] if let Some((_, after)) = rest[2..].split_once("*/") => after,
                [0x80..=0xff, ..] if let Some(after) = rest.strip_prefix(is_wide_space) => after,
                _ => return rest,
            };
        }
    }

    /// Moves to where `rest`, an end of the text, starts.
    pub(super) const fn skip_to(&mut self, rest: &str) {
        self.at = self.text.len() - rest.len();
    }

    /// The text between `start` and here.
    pub(super) fn since(&self, start: &'a str) -> &'a str {
        &start[..start.len() - self.adjacent().len()]
    }

    #[inline]
    fn take(&mut self, rest: Option<&str>) -> bool {
        rest.inspect(|rest| self.skip_to(rest)).is_some()
    }

    #[inline]
    pub(super) fn eat(&mut self, token: &str) -> bool {
        self.take(self.ahead().strip_prefix(token))
    }

    #[inline]
    pub(super) fn eat_on_line(&mut self, token: &str) -> bool {
        self.take(self.on_line().strip_prefix(token))
    }

    #[inline]
    pub(super) fn eat_adjacent(&mut self, token: &str) -> bool {
        self.take(self.adjacent().strip_prefix(token))
    }

    /// Takes `word` unless it only starts a longer one.
    pub(super) fn eat_word(&mut self, word: &str) -> bool {
        let continues = |rest: &&str| rest.starts_with(|next: char| next.is_ascii_alphabetic());
        self.take(self.ahead().strip_prefix(word).filter(|rest| !continues(rest)))
    }

    pub(super) fn expect(&mut self, quoted: &'static str) -> Result<(), EvalError> {
        if self.eat(quoted.trim_matches('`')) { Ok(()) } else { Err(self.expected(quoted)) }
    }

    /// Takes the letters, digits and underscores that come next, which may be none.
    pub(super) fn word(&mut self) -> &'a str {
        let rest = self.ahead();
        let (word, rest) =
            rest.split_at(rest.bytes().take_while(|&letter| is_word(letter.into())).count());
        self.skip_to(rest);
        word
    }

    /// Takes a decimal or hexadecimal number without a sign.
    pub(super) fn unsigned(&mut self) -> Result<u64, EvalError> {
        let rest = self.ahead();
        let (radix, rest) = rest.strip_prefix("0x").map_or((10, rest), |rest| (16, rest));
        let end = rest.find(|digit: char| !digit.is_digit(radix)).unwrap_or(rest.len());
        let expected = if end == 0 { "an integer" } else { "an integer that fits 64 bits" };
        let number =
            u64::from_str_radix(&rest[..end], radix).map_err(|_| self.expected(expected))?;
        self.skip_to(&rest[end..]);
        Ok(number)
    }

    /// Takes all up to and including the bracket that closes the one just taken.
    pub(super) fn skip_brackets(&mut self, quoted_closing: &'static str) -> Result<(), EvalError> {
        let (rest, mut depth) = (self.adjacent(), 1);
        for (at, letter) in rest.char_indices() {
            depth += i32::from("(<[{".contains(letter)) - i32::from(")>]}".contains(letter));
            if depth == 0 {
                self.skip_to(&rest[at..]);
                return self.expect(quoted_closing);
            }
        }
        self.skip_to("");
        Err(self.expected(quoted_closing))
    }

    /// Says what has been read, what should follow, and what does.
    #[cold]
    pub(super) fn expected(&self, expected: &'static str) -> EvalError {
        let (read, rest) = (self.text[..self.at].trim(), self.ahead());
        let before = &self.text[..self.text.len() - rest.len()];
        let column = 1 + before.rsplit('\n').next().map_or(0, |line| line.chars().count());
        let after = match read.char_indices().rev().nth(40) {
            _ if read.is_empty() => String::new(),
            Some((start, _)) => format!("after `...{}`, ", &read[start..]),
            None => format!("after `{read}`, "),
        };
        let explanation = match rest.lines().next() {
            Some(found) => {
                format!("{after}expected {expected} and found {}", quoted(found.trim_end()))
            }
            None => format!("{after}the text ends without {expected}"),
        };
        EvalError::explaining(Error::Syntax { column, expected }, explanation)
    }
}

fn is_wide_space(letter: char) -> bool {
    letter.is_whitespace() || letter == '\u{feff}'
}
