//! Nested tuples without allocation: the leaves in order, and the parentheses around each.

use core::fmt;

use crate::{
    Error,
    leaf::{MAX_DEPTH, MAX_LEAVES, ModePath, Parens},
};

/// A tree, written from left to right. Limits are looked at afterwards, by [`Tree::check`].
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Tree<T> {
    leaves: [T; MAX_LEAVES],
    parens: [Parens; MAX_LEAVES],
    len: usize,
    /// Tuples opened since the last leaf.
    opening: u8,
    too_long: bool,
}

impl<T: Copy> Tree<T> {
    pub(crate) const fn new(unused: T) -> Self {
        Self {
            leaves: [unused; MAX_LEAVES],
            parens: [Parens { open: 0, close: 0 }; MAX_LEAVES],
            len: 0,
            opening: 0,
            too_long: false,
        }
    }

    pub(crate) const fn open(&mut self, tuples: u8) {
        self.opening = self.opening.wrapping_add(tuples);
    }

    pub(crate) const fn push(&mut self, leaf: T) {
        if self.len < MAX_LEAVES {
            self.leaves[self.len] = leaf;
            self.parens[self.len] = Parens { open: self.opening, close: 0 };
            self.len += 1;
        } else {
            self.too_long = true;
        }
        self.opening = 0;
    }

    pub(crate) const fn close(&mut self, tuples: u8) {
        if let Some(last) = self.parens.split_at_mut(self.len).0.last_mut() {
            last.close = last.close.wrapping_add(tuples);
        }
    }

    /// Writes `leaf` inside `parens`.
    pub(crate) const fn push_within(&mut self, parens: Parens, leaf: T) {
        self.open(parens.open);
        self.push(leaf);
        self.close(parens.close);
    }

    #[inline]
    pub(crate) const fn append(&mut self, node: Node<'_, T>) {
        let (start, count) = (self.len, node.leaves.len());
        if count > MAX_LEAVES - start {
            self.too_long = true;
            return;
        }
        let mut at = 0;
        while at < count {
            (self.leaves[start + at], self.parens[start + at]) = (node.leaves[at], node.parens[at]);
            at += 1;
        }
        self.parens[start].open =
            (node.parens[0].open - node.outer.open).wrapping_add(self.opening);
        self.parens[start + count - 1].close -= node.outer.close;
        (self.len, self.opening) = (start + count, 0);
    }

    /// Makes a tuple of the leaves from `start` on, which have none among them, if there are several.
    #[inline]
    pub(crate) fn group_from(&mut self, start: usize) {
        if self.len > start + 1 {
            self.parens[start].open = self.parens[start].open.wrapping_add(1);
            self.close(1);
        }
    }

    /// Writes one tuple of `nodes`.
    pub(crate) fn append_tuple<'a>(&mut self, nodes: impl IntoIterator<Item = Node<'a, T>>)
    where
        T: 'a,
    {
        self.open(1);
        nodes.into_iter().for_each(|node| self.append(node));
        self.close(1);
    }

    pub(crate) const fn is_too_long(&self) -> bool {
        self.too_long
    }

    #[inline]
    pub(crate) const fn check(&self) -> Result<(), Error> {
        if self.too_long {
            return Err(Error::TooManyLeaves);
        }
        let (mut rest, mut depth) = (self.root().parens, 0);
        while let [parens, later @ ..] = rest {
            if depth + parens.open as usize > MAX_DEPTH {
                return Err(Error::TooDeep);
            }
            (rest, depth) = (later, depth + parens.open as usize - parens.close as usize);
        }
        if self.len == 0 { Err(Error::EmptyTuple) } else { Ok(()) }
    }

    /// Where the next leaf will stand.
    #[cold]
    pub(crate) fn next_path(&self) -> ModePath {
        let mut path = ModePath::ROOT;
        self.root().parens.iter().for_each(|&parens| path.pass(parens));
        path.enter(self.opening);
        path
    }

    pub(crate) const fn leaves(&self) -> &[T] {
        self.leaves.split_at(self.len).0
    }

    pub(crate) const fn root(&self) -> Node<'_, T> {
        let parens = self.parens.split_at(self.len).0;
        Node { leaves: self.leaves(), parens, outer: Parens { open: 0, close: 0 } }
    }
}

/// A subtree.
#[derive(Clone, Copy)]
pub(crate) struct Node<'a, T> {
    pub(crate) leaves: &'a [T],
    parens: &'a [Parens],
    /// The parentheses before the first leaf and after the last that belong to enclosing tuples.
    outer: Parens,
}

impl<'a, T: Copy> Node<'a, T> {
    /// The subtree's own parentheses at leaf `at`.
    pub(crate) const fn parens(&self, at: usize) -> Parens {
        let mut parens = self.parens[at];
        if at == 0 {
            parens.open -= self.outer.open;
        }
        if at + 1 == self.leaves.len() {
            parens.close -= self.outer.close;
        }
        parens
    }

    pub(crate) const fn is_tuple(&self) -> bool {
        self.parens[0].open > self.outer.open
    }

    /// The modes of a tuple. A leaf is its own only mode.
    pub(crate) const fn modes(mut self) -> Modes<'a, T> {
        if self.is_tuple() {
            self.outer.open += 1;
        }
        Modes(self)
    }

    /// The subtree as a list of one.
    pub(crate) const fn alone(self) -> Modes<'a, T> {
        Modes(self)
    }

    pub(crate) const fn rank(self) -> usize {
        let (mut modes, mut rank) = (self.modes(), 0);
        while modes.pop().is_some() {
            rank += 1;
        }
        rank
    }

    /// Where leaf `at` stands, if the subtree stands at `path`.
    #[cold]
    pub(crate) fn path_to(&self, at: usize, mut path: ModePath) -> ModePath {
        (0..at).for_each(|earlier| path.pass(self.parens(earlier)));
        path.enter(self.parens(at).open);
        path
    }

    /// Prints the tree with `leaf` for its leaves.
    pub(crate) fn write(
        &self,
        f: &mut fmt::Formatter<'_>,
        [opening, closing]: [&str; 2],
        mut leaf: impl FnMut(&T, &mut fmt::Formatter<'_>) -> fmt::Result,
    ) -> fmt::Result {
        for (at, item) in self.leaves.iter().enumerate() {
            let Parens { open, close } = self.parens(at);
            if at > 0 {
                f.write_str(",")?;
            }
            (0..open).try_for_each(|_| f.write_str(opening))?;
            leaf(item, f)?;
            (0..close).try_for_each(|_| f.write_str(closing))?;
        }
        Ok(())
    }
}

/// The modes of a tuple that have not been taken yet.
#[derive(Clone, Copy)]
pub(crate) struct Modes<'a, T>(Node<'a, T>);

impl<'a, T> Modes<'a, T> {
    /// The next subtree, if just `parens` enclose it: follows another tree's leaves through this one.
    pub(crate) const fn pop_within(&mut self, parens: Parens) -> Option<Node<'a, T>> {
        if !matches!(self.0.parens, [first, ..] if first.open >= parens.open) {
            return None;
        }
        self.0.outer.open = parens.open;
        match self.pop() {
            Some(node) if node.outer.close == parens.close => Some(node),
            _ => None,
        }
    }

    /// `next`, for `const fn`.
    pub(crate) const fn pop(&mut self) -> Option<Node<'a, T>> {
        let rest = &mut self.0;
        let (mut depth, mut len) = (-(rest.outer.open as i32), 0);
        while len < rest.parens.len() {
            depth += rest.parens[len].open as i32 - rest.parens[len].close as i32;
            len += 1;
            if depth <= 0 {
                let outer = Parens { open: rest.outer.open, close: -depth as u8 };
                let (leaves, parens) = (rest.leaves.split_at(len), rest.parens.split_at(len));
                (rest.leaves, rest.parens, rest.outer.open) = (leaves.1, parens.1, 0);
                return Some(Node { leaves: leaves.0, parens: parens.0, outer });
            }
        }
        None
    }
}

impl<'a, T> Iterator for Modes<'a, T> {
    type Item = Node<'a, T>;

    fn next(&mut self) -> Option<Self::Item> {
        self.pop()
    }
}
