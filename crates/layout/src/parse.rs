//! The notation. Written without a parser library so that it runs in `const`.

use core::str::FromStr;

use crate::{Error, Leaf, TileLayout, tree::Tree};

/// A [`TileLayout`] from its notation, checked at compile time.
#[macro_export]
macro_rules! layout {
    ($text:expr) => {
        const {
            match $crate::TileLayout::parse($text) {
                Ok(layout) => layout,
                Err(_) => panic!("not a layout: `TileLayout::parse` gives the cause"),
            }
        }
    };
}

impl TileLayout {
    /// Reads `shape:stride` as CuTe C++ and pycute print it.
    pub const fn parse(text: &str) -> Result<Self, Error> {
        let mut parser = Parser { text: text.as_bytes(), at: 0 };
        let layout = tri!(parser.layout());
        tri!(parser.end());
        Ok(layout)
    }
}

impl FromStr for TileLayout {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Self::parse(text)
    }
}

struct Parser<'a> {
    text: &'a [u8],
    at: usize,
}

impl Parser<'_> {
    const fn layout(&mut self) -> Result<TileLayout, Error> {
        let shape = tri!(self.integers());
        if !self.eat(b':') {
            return Err(self.expected("`:`"));
        }
        let stride = tri!(self.integers());
        let (shape, stride) = (shape.root(), stride.root());
        let (mut tree, mut leaf) = (Tree::new(Leaf::UNUSED), 0);
        while leaf < shape.leaves.len() {
            let (ours, theirs) = (shape.parens(leaf), stride.parens(leaf));
            if ours.open != theirs.open || ours.close != theirs.close {
                return Err(Error::Incongruent { leaf });
            }
            tree.open(ours.open);
            tree.push(Leaf { extent: shape.leaves[leaf], stride: stride.leaves[leaf] });
            tree.close(ours.close);
            leaf += 1;
        }
        TileLayout::from_tree(&tree)
    }

    const fn integers(&mut self) -> Result<Tree<i64>, Error> {
        let (mut tree, mut depth) = (Tree::new(0), 0);
        loop {
            if self.eat(b'(') {
                tree.open(1);
                tri!(match tree.check() {
                    Err(Error::EmptyTuple) => Ok(()),
                    other => other,
                });
                depth += 1;
                continue;
            }
            tree.push(tri!(self.integer()));
            while depth > 0 && self.eat(b')') {
                tree.close(1);
                depth -= 1;
            }
            tri!(tree.check());
            if depth == 0 {
                return Ok(tree);
            }
            if !self.eat(b',') {
                return Err(self.expected("`,` or `)`"));
            }
        }
    }

    const fn integer(&mut self) -> Result<i64, Error> {
        self.eat(b'_');
        let sign = if self.eat(b'-') { -1 } else { 1 };
        let (start, mut value) = (self.at, 0i64);
        while self.at < self.text.len() && self.text[self.at].is_ascii_digit() {
            value = tri!(crate::error::mul(value, 10));
            value = tri!(crate::error::add(value, sign * (self.text[self.at] - b'0') as i64));
            self.at += 1;
        }
        if self.at == start { Err(self.expected("an integer")) } else { Ok(value) }
    }

    const fn peek(&mut self) -> Option<u8> {
        while self.at < self.text.len() && self.text[self.at].is_ascii_whitespace() {
            self.at += 1;
        }
        if self.at < self.text.len() { Some(self.text[self.at]) } else { None }
    }

    const fn eat(&mut self, byte: u8) -> bool {
        let found = matches!(self.peek(), Some(next) if next == byte);
        self.at += found as usize;
        found
    }

    const fn end(&mut self) -> Result<(), Error> {
        if self.peek().is_none() { Ok(()) } else { Err(self.expected("the end")) }
    }

    const fn expected(&self, expected: &'static str) -> Error {
        Error::Syntax { column: self.at + 1, expected }
    }
}
