//! One rank's neighbours, by direction.

use std::{fmt, ops::Range};

use smallvec::SmallVec;

use crate::Rank;

/// The name of a link, as seen from one end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Direction {
    /// `N`: the previous row.
    North,
    /// `S`: the next row.
    South,
    /// `E`: the next column, or the next rank of a ring.
    East,
    /// `W`: the previous column, or the previous rank of a ring.
    West,
    /// `plus_2`: onward along an axis beyond columns (0) and rows (1).
    Plus(u8),
    /// `minus_2`: back along such an axis.
    Minus(u8),
    /// `parent`
    Parent,
    /// `child_left`
    ChildLeft,
    /// `child_right`
    ChildRight,
    /// `second_parent`, in the second tree of a double tree.
    SecondParent,
    /// `second_child_left`
    SecondChildLeft,
    /// `second_child_right`
    SecondChildRight,
    /// `bit_3`: the hypercube corner that differs in this bit.
    Bit(u8),
    /// `peer_5`: this member of a fully connected group.
    Peer(Rank),
    /// `next_host`: the same device of the next host.
    NextHost,
    /// `previous_host`
    PreviousHost,
    /// A name of an override's own.
    Named(&'static str),
}

impl fmt::Display for Direction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::North => "N",
            Self::South => "S",
            Self::East => "E",
            Self::West => "W",
            Self::Plus(axis) => return write!(f, "plus_{axis}"),
            Self::Minus(axis) => return write!(f, "minus_{axis}"),
            Self::Parent => "parent",
            Self::ChildLeft => "child_left",
            Self::ChildRight => "child_right",
            Self::SecondParent => "second_parent",
            Self::SecondChildLeft => "second_child_left",
            Self::SecondChildRight => "second_child_right",
            Self::Bit(bit) => return write!(f, "bit_{bit}"),
            Self::Peer(rank) => return write!(f, "peer_{rank}"),
            Self::NextHost => "next_host",
            Self::PreviousHost => "previous_host",
            Self::Named(name) => name,
        })
    }
}

/// A map from direction to rank. No built-in topology makes it allocate.
#[derive(Clone, Default)]
pub struct Neighbors {
    listed: SmallVec<[(Direction, Rank); 32]>,
    /// A fully connected group, as the ranks below and above the map's own.
    peers: [Range<u32>; 2],
}

impl Neighbors {
    pub(super) fn add_peers(&mut self, group: Range<u32>, own: u32) {
        self.peers = [group.start..own, own + 1..group.end];
    }

    /// Adds a direction that is known to be new.
    pub(super) fn add(&mut self, direction: Direction, rank: Option<u32>) {
        if let Some(rank) = rank {
            self.listed.push((direction, Rank(rank)));
        }
    }

    /// The neighbour in this direction.
    pub fn get(&self, direction: Direction) -> Option<Rank> {
        match direction {
            Direction::Peer(rank) if self.peers.iter().any(|side| side.contains(&rank.0)) => {
                Some(rank)
            }
            _ => self.listed.iter().find(|entry| entry.0 == direction).map(|entry| entry.1),
        }
    }

    /// Sets a direction, and returns where it led before.
    pub fn insert(&mut self, direction: Direction, rank: Rank) -> Option<Rank> {
        let before = self.remove(direction);
        self.listed.push((direction, rank));
        before
    }

    /// Drops a direction, and returns where it led.
    pub fn remove(&mut self, direction: Direction) -> Option<Rank> {
        if matches!(direction, Direction::Peer(_)) {
            *self = Self { listed: self.iter().collect(), ..Self::default() };
        }
        let position = self.listed.iter().position(|entry| entry.0 == direction)?;
        Some(self.listed.remove(position).1)
    }

    /// Every direction with its neighbour.
    pub fn iter(&self) -> impl Iterator<Item = (Direction, Rank)> {
        let peers = self.peers.clone().into_iter().flatten().map(Rank);
        self.listed.iter().copied().chain(peers.map(|rank| (Direction::Peer(rank), rank)))
    }

    /// How many directions lead somewhere.
    pub fn len(&self) -> usize {
        self.listed.len() + self.peers[0].len() + self.peers[1].len()
    }

    /// Whether the rank stands alone.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

impl PartialEq for Neighbors {
    fn eq(&self, other: &Self) -> bool {
        self.len() == other.len() && self.iter().all(|(to, rank)| other.get(to) == Some(rank))
    }
}

impl Eq for Neighbors {}

impl fmt::Debug for Neighbors {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

impl<const N: usize> From<[(Direction, Rank); N]> for Neighbors {
    fn from(entries: [(Direction, Rank); N]) -> Self {
        entries.into_iter().collect()
    }
}

impl FromIterator<(Direction, Rank)> for Neighbors {
    fn from_iter<I: IntoIterator<Item = (Direction, Rank)>>(entries: I) -> Self {
        let mut map = Self::default();
        for (direction, rank) in entries {
            map.insert(direction, rank);
        }
        map
    }
}

#[cfg(test)]
mod tests {
    use crate::{
        Rank,
        topology::{MAX_AXES, Topology},
    };

    #[test]
    fn the_largest_maps_stay_off_the_heap() {
        for (topology, world, neighbors) in [
            (Topology::Torus(vec![2; MAX_AXES]), 1 << MAX_AXES, 2 * MAX_AXES),
            (Topology::Hypercube, 1 << 31, 31),
            (Topology::FullyConnected, 1 << 20, (1 << 20) - 1),
        ] {
            let map = topology.neighbors(Rank(5), world).unwrap();
            assert_eq!((map.len(), map.listed.spilled()), (neighbors, false));
        }
    }
}
