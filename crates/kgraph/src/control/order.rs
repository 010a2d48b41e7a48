//! The five-way order of two nodes.
//!
//! Regions form a tree, so a pair is decided by the two ancestors that share an owner. Only the
//! order within each region is stored: a row of bits a node, less its leading ones.

use rustc_hash::FxHashSet;

use super::{ControlEdge, ControlGraph, ControlTag, Region, Schedule, ScheduleError};
use crate::IdVec;

/// Past 64 MiB of rows, which takes a region of over 30,000 nodes, queries search the graph.
const MAX_WORDS: usize = 8 << 20;

/// Pairs that part ways within so many levels of the root need no climb.
const LEVELS: usize = 8;

/// How two different nodes are ordered. Regions of one node count as ordered, as [`Region`] lists
/// them, and the order between the trips of a loop is left out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum NodeOrder {
    /// The left one ends before the right one starts.
    LeftFirst,
    /// The right one contains the left one.
    LeftInBodyOfRight,
    /// They are free to interleave.
    Undefined,
    /// The left one contains the right one.
    RightInBodyOfLeft,
    /// The right one ends before the left one starts.
    RightFirst,
}

/// Answers how any two nodes are ordered. It borrows the graph, so it cannot go stale.
///
/// It keeps at most 64 MiB of bits. Past that, a query searches the graph.
///
/// ```
/// use kgraph::{ControlEdge::*, ControlGraph, NodeOrder, Op, Region};
///
/// let mut graph = ControlGraph::default();
/// let [kernel, a, b, c] = [Op::Kernel, Op::Nop, Op::Nop, Op::Nop].map(|op| graph.add(op));
/// graph.connect(kernel, Contains(Region::Body), a);
/// graph.connect(kernel, Contains(Region::Body), b);
/// graph.connect(a, Sequence, c);
/// let order = graph.order()?;
/// assert_eq!(order.compare(c, a), Some(NodeOrder::RightFirst));
/// assert_eq!(order.compare(c, b), Some(NodeOrder::Undefined));
/// # Ok::<(), kgraph::ScheduleError>(())
/// ```
#[derive(Clone, Debug)]
pub struct Order<'g> {
    graph: &'g ControlGraph,
    nodes: IdVec<ControlTag, Node>,
    /// The node's ancestors below the root, outermost first, and then itself in all other places.
    paths: IdVec<ControlTag, [ControlTag; LEVELS]>,
    rows: IdVec<ControlTag, Option<Row>>,
    words: Vec<u64>,
}

#[derive(Clone, Copy, Debug)]
struct Node {
    /// Its place in program order, and how many nodes it and its contents are; 0 if removed.
    start: u32,
    len: u32,
    owner: ControlTag,
    /// An ancestor, chosen so that any other is a logarithmic number of steps away.
    jump: ControlTag,
    depth: u32,
    region: Region,
    /// Its place in its region.
    rank: u32,
}

/// A bit for each rank that a node follows: `ones` full words, then `len` stored ones, then zeros.
#[derive(Clone, Copy, Debug)]
struct Row {
    ones: u32,
    first: u32,
    len: u32,
}

impl Node {
    fn holds(&self, other: &Self) -> bool {
        other.start.wrapping_sub(self.start) < self.len
    }
}

impl ControlGraph {
    /// Prepares to compare nodes.
    pub fn order(&self) -> Result<Order<'_>, ScheduleError> {
        Ok(Order::new(self, &self.schedule()?))
    }

    fn predecessors(&self, tag: ControlTag) -> impl Iterator<Item = ControlTag> {
        self.incoming(tag).filter(|(edge, _)| *edge == ControlEdge::Sequence).map(|(_, from)| from)
    }
}

impl<'g> Order<'g> {
    pub(crate) fn new(graph: &'g ControlGraph, schedule: &Schedule) -> Self {
        let (root, count) = (schedule.root(), graph.tag_count());
        let absent = Node {
            start: 0,
            len: 0,
            owner: root,
            jump: root,
            depth: 0,
            region: Region::Body,
            rank: 0,
        };
        let (nodes, rows) = (IdVec::filled(count, absent), IdVec::filled(count, None));
        let paths = IdVec::filled(count, [root; LEVELS]);
        let mut order = Self { graph, nodes, paths, rows, words: Vec::with_capacity(count) };
        order.nodes[root].len = schedule.nodes().len() as u32;
        let mut ranks = IdVec::<ControlTag, _>::filled(count, [0; Region::ALL.len()]);
        let mut scratch = Vec::new();
        for &tag in &schedule.topological {
            let Some((owner, region)) = schedule.parent(tag) else { continue };
            let (above, span) = (order.nodes[owner], schedule.span(tag));
            let far = order.nodes[above.jump];
            let even = above.depth - far.depth == far.depth - order.nodes[far.jump].depth;
            let (jump, depth) = (if even { far.jump } else { owner }, above.depth + 1);
            let (start, len) = (span.start as u32, span.len() as u32);
            let rank = ranks[owner][region as usize];
            ranks[owner][region as usize] += 1;
            order.nodes[tag] = Node { start, len, owner, jump, depth, region, rank };
            order.paths[tag] = order.paths[owner];
            order.paths[tag][LEVELS.min(above.depth as usize)..].fill(tag);
            order.rows[tag] = order.add_row(tag, &mut scratch);
        }
        order
    }

    /// The union of the predecessors and their rows, unless there is no room for it.
    fn add_row(&mut self, tag: ControlTag, scratch: &mut Vec<u64>) -> Option<Row> {
        let (mut ones, mut end) = (0, 0);
        for from in self.graph.predecessors(tag) {
            ones = ones.max(self.rows[from]?.ones as usize);
            end = end.max(self.nodes[from].rank as usize / 64 + 1);
        }
        if self.words.len() + (end - ones) > MAX_WORDS {
            return None;
        }
        scratch.clear();
        scratch.resize(end - ones, 0);
        for from in self.graph.predecessors(tag) {
            let (row, rank) = (self.rows[from]?, self.nodes[from].rank as usize);
            let words = &self.words[row.first as usize..][..row.len as usize];
            let words = words.iter().skip(ones - row.ones as usize);
            scratch.iter_mut().zip(words).for_each(|(union, word)| *union |= word);
            if let Some(index) = (rank / 64).checked_sub(ones) {
                scratch[index] |= 1 << (rank % 64);
            }
        }
        let full = scratch.iter().take_while(|&&word| word == u64::MAX).count();
        let first = self.words.len() as u32;
        self.words.extend(&scratch[full..]);
        Some(Row { ones: (ones + full) as u32, first, len: (scratch.len() - full) as u32 })
    }

    /// How `left` and `right` are ordered; `None` if they are the same, or one is not in the graph.
    pub fn compare(&self, left: ControlTag, right: ControlTag) -> Option<NodeOrder> {
        let (a, b) = (self.nodes.get(left)?, self.nodes.get(right)?);
        if left == right || a.len == 0 || b.len == 0 {
            return None;
        }
        if a.holds(b) {
            return Some(NodeOrder::RightInBodyOfLeft);
        }
        if b.holds(a) {
            return Some(NodeOrder::LeftInBodyOfRight);
        }
        let (left_path, right_path) = (&self.paths[left], &self.paths[right]);
        let level = left_path.iter().zip(right_path).filter(|(a, b)| a == b).count();
        let siblings = match level {
            LEVELS => [self.apart(left, right), self.apart(right, left)],
            _ => [left_path[level], right_path[level]],
        };
        // Indexing, since a branch on which is first would be mispredicted half of the time.
        let swap = usize::from(b.start < a.start);
        let (first, second) = (siblings[swap], siblings[1 - swap]);
        let is_ordered =
            self.nodes[first].region != self.nodes[second].region || self.follows(second, first);
        let ordered = [NodeOrder::LeftFirst, NodeOrder::RightFirst][swap];
        Some(if is_ordered { ordered } else { NodeOrder::Undefined })
    }

    /// The outermost of `tag` and its ancestors that does not contain `other`.
    fn apart(&self, mut tag: ControlTag, other: ControlTag) -> ControlTag {
        let other = &self.nodes[other];
        loop {
            let Node { owner, jump, .. } = self.nodes[tag];
            if self.nodes[owner].holds(other) {
                return tag;
            }
            tag = if self.nodes[jump].holds(other) { owner } else { jump };
        }
    }

    /// Whether Sequence edges lead from `first` to `second`, which are in one region.
    fn follows(&self, second: ControlTag, first: ControlTag) -> bool {
        let rank = self.nodes[first].rank;
        match self.rows[second] {
            Some(row) => self.has(row, rank),
            None => self.search(second, first),
        }
    }

    fn has(&self, row: Row, rank: u32) -> bool {
        (rank / 64).checked_sub(row.ones).is_none_or(|index| {
            index < row.len && self.words[(row.first + index) as usize] >> (rank % 64) & 1 == 1
        })
    }

    #[cold]
    fn search(&self, second: ControlTag, first: ControlTag) -> bool {
        let rank = self.nodes[first].rank;
        let (mut pending, mut seen) = (vec![second], FxHashSet::default());
        while let Some(tag) = pending.pop() {
            match self.rows[tag] {
                _ if tag == first => return true,
                Some(row) if self.has(row, rank) => return true,
                Some(_) => {}
                None => pending.extend(
                    (self.graph.predecessors(tag))
                        .filter(|&from| self.nodes[from].rank >= rank && seen.insert(from)),
                ),
            }
        }
        false
    }
}
