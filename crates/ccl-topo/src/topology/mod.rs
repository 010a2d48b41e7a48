//! Logical topologies: who is next to whom.
//!
//! ```
//! use ccl_topo::{Rank, topology::{Direction, resolve_topology, ring_1d}};
//!
//! assert_eq!(ring_1d(Rank(0), 4)?.get(Direction::West), Some(Rank(3)));
//!
//! let cut = resolve_topology("torus:4x8")?.with_override(|_rank, _world, map| {
//!     map.remove(Direction::North);
//! });
//! assert_eq!(cut.neighbors(Rank(9), 32)?.len(), 3);
//! # Ok::<(), ccl_topo::topology::TopologyError>(())
//! ```

mod neighbors;
pub(crate) mod trees;

use std::str::FromStr;

pub use neighbors::{Direction, Neighbors};
pub use trees::TreeNode;

use crate::Rank;

/// The most axes of a mesh or torus.
pub const MAX_AXES: usize = 16;

/// Why a rank has no neighbour map.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "the messages name the fields")]
pub enum TopologyError {
    #[error(
        "unknown topology `{0}`; use ring_1d, ring_1d_unidir, mesh_2d, tree_binary, none, \
         hypercube, fully_connected, double_binary_tree, mesh:4x8, torus:4x4x4 or \
         hierarchy:HOSTSxDEVICES"
    )]
    Unknown(String),
    #[error("the world has no ranks")]
    EmptyWorld,
    #[error("rank {rank} is outside a world of {world}")]
    RankOutside { rank: Rank, world: u32 },
    #[error("this topology needs {needs}, not {world}")]
    WorldSize { world: u32, needs: &'static str },
    #[error("a grid has at most {MAX_AXES} axes")]
    TooManyAxes,
    #[error("the override sends `{direction}` of rank {rank} to {to}, outside a world of {world}")]
    OverrideOutside { rank: Rank, direction: Direction, to: Rank, world: u32 },
}

/// A built-in topology. Grids are row-major: the last extent varies fastest.
///
/// | Name | Directions |
/// |---|---|
/// | `ring_1d`, `ring_1d_unidir` | `E`, `W`; only `E` |
/// | `mesh_2d` (square, wraps round) | `N`, `S`, `E`, `W` |
/// | `mesh:4x8`, `torus:4x4x4` (row-major) | those, then `plus_2`, `minus_2` and so on |
/// | `tree_binary` (heap order) | `parent`, `child_left`, `child_right` |
/// | `double_binary_tree` (NCCL's) | those, and `second_parent` and so on |
/// | `hypercube` | `bit_0`, `bit_1` and so on |
/// | `fully_connected` | `peer_R` |
/// | `hierarchy:HOSTSxDEVICES` | `peer_R`, `next_host`, `previous_host` |
/// | `none` | none |
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Topology {
    /// `none`: no links, for an override to build on.
    None,
    /// `ring_1d`
    Ring,
    /// `ring_1d_unidir`
    OneWayRing,
    /// `mesh_2d`: a square whose edges wrap round.
    SquareMesh,
    /// `tree_binary`, in heap order.
    BinaryTree,
    /// `double_binary_tree`: NCCL's pair of trees.
    DoubleBinaryTree,
    /// `mesh:4x8`: a grid with open edges.
    Mesh(Vec<u32>),
    /// `torus:4x4x4`: a grid whose edges wrap round.
    Torus(Vec<u32>),
    /// `hypercube`
    Hypercube,
    /// `fully_connected`
    FullyConnected,
    /// `hierarchy:4x8`: fully connected hosts, with a ring through each device position.
    Hierarchy {
        /// How many hosts.
        hosts: u32,
        /// Ranks on each host.
        devices: u32,
    },
}

/// Anything that gives each rank its neighbours.
pub trait NeighborMap {
    /// The neighbours of `rank` among `world` ranks.
    fn neighbors(&self, rank: Rank, world: u32) -> Result<Neighbors, TopologyError>;
}

/// A topology whose maps pass through an override.
#[derive(Clone, Debug)]
pub struct Overridden<F> {
    base: Topology,
    edit: F,
}

/// The topology with this name.
pub fn resolve_topology(name: &str) -> Result<Topology, TopologyError> {
    name.parse()
}

/// A two-way ring: `E` and `W`.
pub fn ring_1d(rank: Rank, world: u32) -> Result<Neighbors, TopologyError> {
    Topology::Ring.neighbors(rank, world)
}

/// A one-way ring: `E` only.
pub fn ring_1d_unidir(rank: Rank, world: u32) -> Result<Neighbors, TopologyError> {
    Topology::OneWayRing.neighbors(rank, world)
}

/// A square that wraps round: `N`, `S`, `E` and `W`.
pub fn mesh_2d(rank: Rank, world: u32) -> Result<Neighbors, TopologyError> {
    Topology::SquareMesh.neighbors(rank, world)
}

/// A binary tree in heap order: `parent`, `child_left` and `child_right`, where they exist.
pub fn tree_binary(rank: Rank, world: u32) -> Result<Neighbors, TopologyError> {
    Topology::BinaryTree.neighbors(rank, world)
}

/// No neighbours.
pub fn none(rank: Rank, world: u32) -> Result<Neighbors, TopologyError> {
    Topology::None.neighbors(rank, world)
}

/// The rank's place in each of NCCL's two trees.
pub fn double_binary_tree(rank: Rank, world: u32) -> Result<[TreeNode; 2], TopologyError> {
    check_rank(rank, world).map(|()| trees::double(rank, world))
}

impl Topology {
    /// The neighbours of `rank` among `world` ranks. It does not allocate.
    pub fn neighbors(&self, rank: Rank, world: u32) -> Result<Neighbors, TopologyError> {
        use Direction::*;
        check_rank(rank, world)?;
        let require = |holds: bool, needs| match holds {
            true => Ok(()),
            false => Err(TopologyError::WorldSize { world, needs }),
        };
        if matches!(self, Self::Mesh(_) | Self::Torus(_) | Self::Hierarchy { .. }) {
            require(self.world() == Some(world), "as many ranks as the product of its extents")?;
        }
        let mut map = Neighbors::default();
        let own = rank.0;
        match self {
            Self::None => {}
            Self::Ring => add_grid(&mut map, own, &[world], Edges::Wrap)?,
            Self::OneWayRing => map.add(East, Some((own + 1) % world)),
            Self::SquareMesh => {
                let side = world.isqrt();
                require(side * side == world, "a square number of ranks")?;
                add_grid(&mut map, own, &[side, side], Edges::Wrap)?;
            }
            Self::BinaryTree => {
                add_tree(&mut map, trees::heap(rank, world), [Parent, ChildLeft, ChildRight]);
            }
            Self::DoubleBinaryTree => {
                let [first, second] = trees::double(rank, world);
                add_tree(&mut map, first, [Parent, ChildLeft, ChildRight]);
                add_tree(&mut map, second, [SecondParent, SecondChildLeft, SecondChildRight]);
            }
            Self::Mesh(extents) => add_grid(&mut map, own, extents, Edges::Open)?,
            Self::Torus(extents) => add_grid(&mut map, own, extents, Edges::Wrap)?,
            Self::Hypercube => {
                require(world.is_power_of_two(), "a power of two ranks")?;
                (0..world.ilog2()).for_each(|bit| map.add(Bit(bit as u8), Some(own ^ (1 << bit))));
            }
            Self::FullyConnected => map.add_peers(0..world, own),
            &Self::Hierarchy { hosts, devices } => {
                let first = own - own % devices;
                map.add_peers(first..first + devices, own);
                if hosts > 1 {
                    let [next, previous] = along(own, devices, hosts, Edges::Wrap);
                    map.add(NextHost, next);
                    map.add(PreviousHost, previous);
                }
            }
        }
        Ok(map)
    }

    /// The number of ranks, if the topology fixes it.
    pub fn world(&self) -> Option<u32> {
        match self {
            Self::Mesh(extents) | Self::Torus(extents) => {
                extents.iter().try_fold(1u32, |product, &extent| product.checked_mul(extent))
            }
            Self::Hierarchy { hosts, devices } => hosts.checked_mul(*devices),
            _ => None,
        }
    }

    /// Passes every map through `edit`, which may change it, assign a new one or leave it alone.
    pub fn with_override<F: Fn(Rank, u32, &mut Neighbors)>(self, edit: F) -> Overridden<F> {
        Overridden { base: self, edit }
    }
}

impl<F: Fn(Rank, u32, &mut Neighbors)> Overridden<F> {
    /// The built-in map after the override, which must stay inside the world.
    pub fn neighbors(&self, rank: Rank, world: u32) -> Result<Neighbors, TopologyError> {
        let mut map = self.base.neighbors(rank, world)?;
        (self.edit)(rank, world, &mut map);
        if let Some((direction, to)) = map.iter().find(|(_, to)| to.0 >= world) {
            return Err(TopologyError::OverrideOutside { rank, direction, to, world });
        }
        Ok(map)
    }
}

impl NeighborMap for Topology {
    fn neighbors(&self, rank: Rank, world: u32) -> Result<Neighbors, TopologyError> {
        self.neighbors(rank, world)
    }
}

impl<F: Fn(Rank, u32, &mut Neighbors)> NeighborMap for Overridden<F> {
    fn neighbors(&self, rank: Rank, world: u32) -> Result<Neighbors, TopologyError> {
        self.neighbors(rank, world)
    }
}

impl FromStr for Topology {
    type Err = TopologyError;

    fn from_str(text: &str) -> Result<Self, TopologyError> {
        let name = text.trim().to_ascii_lowercase().replace('-', "_");
        let (name, extents) = name.split_once(':').unwrap_or((&name, ""));
        let extents = extents.split_terminator('x').map(|extent| extent.trim().parse());
        let extents: Option<Vec<u32>> = extents.collect::<Result<_, _>>().ok();
        Ok(match (name, extents.as_deref()) {
            ("none", Some([])) => Self::None,
            ("ring_1d" | "ring", Some([])) => Self::Ring,
            ("ring_1d_unidir", Some([])) => Self::OneWayRing,
            ("mesh_2d", Some([])) => Self::SquareMesh,
            ("tree_binary", Some([])) => Self::BinaryTree,
            ("double_binary_tree", Some([])) => Self::DoubleBinaryTree,
            ("hypercube", Some([])) => Self::Hypercube,
            ("fully_connected", Some([])) => Self::FullyConnected,
            ("mesh", Some(extents @ [_, ..])) => Self::Mesh(extents.to_vec()),
            ("torus", Some(extents @ [_, ..])) => Self::Torus(extents.to_vec()),
            ("hierarchy", Some(&[hosts, devices])) => Self::Hierarchy { hosts, devices },
            _ => return Err(TopologyError::Unknown(text.into())),
        })
    }
}

fn check_rank(rank: Rank, world: u32) -> Result<(), TopologyError> {
    match world {
        0 => Err(TopologyError::EmptyWorld),
        _ if rank.0 >= world => Err(TopologyError::RankOutside { rank, world }),
        _ => Ok(()),
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Edges {
    Open,
    Wrap,
}

fn add_grid(
    map: &mut Neighbors,
    rank: u32,
    extents: &[u32],
    edges: Edges,
) -> Result<(), TopologyError> {
    if extents.len() > MAX_AXES {
        return Err(TopologyError::TooManyAxes);
    }
    let mut stride = 1;
    for (axis, &extent) in (0..).zip(extents.iter().rev()) {
        let (onward, back) = match axis {
            0 => (Direction::East, Direction::West),
            1 => (Direction::South, Direction::North),
            _ => (Direction::Plus(axis), Direction::Minus(axis)),
        };
        let [next, previous] = along(rank, stride, extent, edges);
        map.add(onward, next);
        map.add(back, previous);
        stride *= extent;
    }
    Ok(())
}

/// The next and the previous rank along one axis.
fn along(rank: u32, stride: u32, extent: u32, edges: Edges) -> [Option<u32>; 2] {
    let (position, span) = (rank / stride % extent, (extent - 1) * stride);
    let wraps = edges == Edges::Wrap;
    [
        if position + 1 < extent { Some(rank + stride) } else { wraps.then(|| rank - span) },
        if position > 0 { Some(rank - stride) } else { wraps.then(|| rank + span) },
    ]
}

fn add_tree(map: &mut Neighbors, node: TreeNode, names: [Direction; 3]) {
    for (name, rank) in names.into_iter().zip([node.parent, node.children[0], node.children[1]]) {
        map.add(name, rank.map(|rank| rank.0));
    }
}
