//! Typed indices, and the vector that accepts only its own.

use std::{marker::PhantomData, ops};

/// A typed index into an [`IdVec`].
pub trait Id: Copy {
    /// The id at this position.
    fn from_index(index: usize) -> Self;
    /// This id's position.
    fn index(self) -> usize;
}

macro_rules! define_id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(u32);

        impl $crate::Id for $name {
            fn from_index(index: usize) -> Self {
                Self(index as u32)
            }
            fn index(self) -> usize {
                self.0 as usize
            }
        }
    };
}
pub(crate) use define_id;

/// An id that is shown counting from 1, and that indexes a petgraph graph.
macro_rules! define_tag {
    ($(#[$doc:meta])* $name:ident) => {
        $crate::id::define_id!($(#[$doc])* $name);

        impl $name {
            /// The tag that is shown as `number`, whether or not a graph has it.
            pub const fn new(number: u32) -> Self {
                Self(number.wrapping_sub(1))
            }

            pub(crate) fn node(self) -> petgraph::graph::NodeIndex {
                self.0.into()
            }

            pub(crate) fn of(node: petgraph::graph::NodeIndex) -> Self {
                Self(node.index() as u32)
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                self.0.wrapping_add(1).fmt(f)
            }
        }
    };
}
pub(crate) use define_tag;

/// A vector indexed by one kind of [`Id`].
#[derive(Clone, Debug, PartialEq)]
pub struct IdVec<I, T>(Vec<T>, PhantomData<I>);

impl<I: Id, T> IdVec<I, T> {
    /// `len` copies of `item`.
    pub(crate) fn filled(len: usize, item: T) -> Self
    where
        T: Clone,
    {
        Self(vec![item; len], PhantomData)
    }

    /// Appends `item` and returns its id.
    pub fn push(&mut self, item: T) -> I {
        self.0.push(item);
        I::from_index(self.0.len() - 1)
    }

    /// The item, if `id` is in this vector.
    pub(crate) fn get(&self, id: I) -> Option<&T> {
        self.0.get(id.index())
    }

    /// How many items there are.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The items with their ids, in order.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (I, &T)> {
        self.0.iter().enumerate().map(|(index, item)| (I::from_index(index), item))
    }

    /// The items, in order.
    pub fn values(&self) -> &[T] {
        &self.0
    }
}

impl<I, T> Default for IdVec<I, T> {
    fn default() -> Self {
        Self(Vec::new(), PhantomData)
    }
}

impl<I, T> FromIterator<T> for IdVec<I, T> {
    fn from_iter<Items: IntoIterator<Item = T>>(items: Items) -> Self {
        Self(items.into_iter().collect(), PhantomData)
    }
}

impl<I: Id, T> ops::Index<I> for IdVec<I, T> {
    type Output = T;
    fn index(&self, id: I) -> &T {
        &self.0[id.index()]
    }
}

impl<I: Id, T> ops::IndexMut<I> for IdVec<I, T> {
    fn index_mut(&mut self, id: I) -> &mut T {
        &mut self.0[id.index()]
    }
}
