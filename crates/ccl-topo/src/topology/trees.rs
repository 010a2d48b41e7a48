//! Binary trees over ranks.

use crate::Rank;

/// A rank's place in a binary tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TreeNode {
    /// `None` at the root.
    pub parent: Option<Rank>,
    /// The left and the right child.
    pub children: [Option<Rank>; 2],
}

impl TreeNode {
    fn new(parent: Option<u32>, children: [Option<u32>; 2]) -> Self {
        Self { parent: parent.map(Rank), children: children.map(|child| child.map(Rank)) }
    }

    fn relabelled(self, label: impl Fn(u32) -> u32) -> Self {
        let label = |rank: Option<Rank>| rank.map(|rank| label(rank.0));
        Self::new(label(self.parent), self.children.map(label))
    }
}

/// The tree in heap order: rank r has children 2r + 1 and 2r + 2.
pub(crate) fn heap(Rank(rank): Rank, world: u32) -> TreeNode {
    let child = |side| rank.checked_mul(2)?.checked_add(side).filter(|&child| child < world);
    TreeNode::new(rank.checked_sub(1).map(|before| before / 2), [child(1), child(2)])
}

/// NCCL's two trees. The leaves of one are the inner nodes of the other.
pub(crate) fn double(Rank(rank): Rank, world: u32) -> [TreeNode; 2] {
    let last = world - 1;
    let second = if world.is_multiple_of(2) {
        in_order(last - rank, world).relabelled(|rank| last - rank)
    } else {
        in_order(rank.checked_sub(1).unwrap_or(last), world).relabelled(|rank| (rank + 1) % world)
    };
    [in_order(rank, world), second]
}

/// The search tree in which a rank's height is its count of trailing zeros.
fn in_order(rank: u32, world: u32) -> TreeNode {
    let room = world - 1 - rank;
    let widest_right = room.checked_ilog2().map(|log| 1 << log);
    if rank == 0 {
        return TreeNode::new(None, [None, widest_right]);
    }
    let span = 1 << rank.trailing_zeros();
    let parent_is_right = rank & (span << 1) == 0 && span <= room;
    let parent = if parent_is_right { rank + span } else { rank - span };
    let half = (span > 1).then_some(span / 2);
    let right = half.zip(widest_right).map(|(half, widest)| rank + half.min(widest));
    TreeNode::new(Some(parent), [half.map(|half| rank - half), right])
}
