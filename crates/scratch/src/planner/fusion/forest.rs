//! Blocks, what each is made of, and which of them start and end at each instant.

use rustc_hash::FxHashMap;

use crate::planner::{
    instance::{Homes, Instance, Item, Span, common_alignment, round_up},
    offers::Side,
};

/// The first blocks are the instance's items, in order.
pub(super) type BlockId = u32;

const NOT_A_ROOT: u32 = u32::MAX;

/// A stack that lasts one section is no taller than the busiest section divided by this.
const BRIEF_STACKS: u64 = 64;

struct Block {
    span: Span,
    /// In units of the forest's alignment.
    size: u64,
    /// Two stacks, the earlier first; none for an item.
    children: Box<[BlockId]>,
    /// Its place in the list of roots.
    place: u32,
}

#[derive(Clone, Default)]
struct Instant {
    /// The roots on each [`Side`], among stale and repeated entries.
    sides: [Vec<BlockId>; 2],
    roots: [u32; 2],
    tallest: u64,
}

pub(super) struct Forest {
    blocks: Vec<Block>,
    spare: Vec<BlockId>,
    roots: Vec<BlockId>,
    roots_over: FxHashMap<Span, u32>,
    instants: Vec<Instant>,
    /// Suits every item.
    alignment: u64,
    /// The items that take no part: those with gaps, or that the common alignment would pad.
    loose: Vec<usize>,
}

impl Forest {
    pub(super) fn new(instance: &Instance) -> Self {
        let alignment = common_alignment(&instance.items);
        let mut forest = Self {
            blocks: Vec::with_capacity(instance.items.len()),
            spare: Vec::new(),
            roots: Vec::new(),
            roots_over: FxHashMap::default(),
            instants: vec![Instant::default(); instance.loads.len() + 1],
            alignment,
            loose: Vec::new(),
        };
        for (id, item) in instance.items.iter().enumerate() {
            let (span, size) = (item.span, item.size.div_ceil(alignment));
            forest.blocks.push(Block { span, size, children: Box::default(), place: NOT_A_ROOT });
            if item.is_solid() && round_up(item.size, item.alignment).is_multiple_of(alignment) {
                forest.add_root(id as BlockId);
            } else {
                forest.loose.push(id);
            }
        }
        forest
    }

    pub(super) fn roots(&self) -> &[BlockId] {
        &self.roots
    }

    pub(super) fn span(&self, block: BlockId) -> Span {
        self.blocks[block as usize].span
    }

    pub(super) fn size(&self, block: BlockId) -> u64 {
        self.blocks[block as usize].size
    }

    pub(super) fn is_root(&self, block: BlockId) -> bool {
        self.blocks[block as usize].place != NOT_A_ROOT
    }

    pub(super) fn is_fused(&self, block: BlockId) -> bool {
        !self.blocks[block as usize].children.is_empty()
    }

    /// How many different spans the roots have.
    pub(super) fn lifetimes(&self) -> usize {
        self.roots_over.len()
    }

    pub(super) fn has_root_over(&self, span: Span) -> bool {
        self.roots_over.contains_key(&span)
    }

    /// The square of how many pairs of roots meet at `instant`, and the tallest block that ever did.
    pub(super) fn crowd(&self, instant: u32) -> (f32, u64) {
        let Instant { roots: [ending, starting], tallest, .. } = self.instants[instant as usize];
        ((ending as f32 * starting as f32).powi(2), tallest)
    }

    /// The roots on one side of `instant` when it was last tidied, in order of their spans.
    pub(super) fn at(&self, instant: u32, side: Side) -> &[BlockId] {
        &self.instants[instant as usize].sides[side as usize]
    }

    pub(super) fn tidy(&mut self, instant: u32) {
        for side in [Side::Ending, Side::Starting] {
            let list = &mut self.instants[instant as usize].sides[side as usize];
            list.retain(|&id| {
                let Block { span, place, .. } = self.blocks[id as usize];
                place != NOT_A_ROOT && [span.end, span.start][side as usize] == instant
            });
            list.sort_unstable_by_key(|&id| (self.blocks[id as usize].span, id));
            list.dedup();
        }
    }

    /// Makes one root of two stacks of roots, each `size` tall, and returns its span.
    pub(super) fn join(&mut self, children: Vec<BlockId>, size: u64) -> Span {
        let span = self.span(children[0]).hull(self.span(children[children.len() - 1]));
        children.iter().for_each(|&child| self.remove_root(child));
        let block = Block { span, size, children: children.into(), place: NOT_A_ROOT };
        let id = self.spare.pop().unwrap_or(self.blocks.len() as BlockId);
        match self.blocks.get_mut(id as usize) {
            Some(spare) => *spare = block,
            None => self.blocks.push(block),
        }
        self.add_root(id);
        span
    }

    /// Undoes the [`join`](Self::join) that made a root, and returns its children.
    pub(super) fn dissolve(&mut self, block: BlockId) -> Box<[BlockId]> {
        self.remove_root(block);
        self.spare.push(block);
        let children = std::mem::take(&mut self.blocks[block as usize].children);
        children.iter().for_each(|&child| self.add_root(child));
        children
    }

    fn add_root(&mut self, id: BlockId) {
        let block = &mut self.blocks[id as usize];
        block.place = self.roots.len() as u32;
        self.roots.push(id);
        *self.roots_over.entry(block.span).or_default() += 1;
        for (side, instant) in [block.span.end, block.span.start].into_iter().enumerate() {
            let instant = &mut self.instants[instant as usize];
            instant.sides[side].push(id);
            instant.roots[side] += 1;
            instant.tallest = instant.tallest.max(block.size);
        }
    }

    fn remove_root(&mut self, id: BlockId) {
        let Block { span, place, .. } = self.blocks[id as usize];
        self.roots.swap_remove(place as usize);
        if let Some(&moved) = self.roots.get(place as usize) {
            self.blocks[moved as usize].place = place;
        }
        self.blocks[id as usize].place = NOT_A_ROOT;
        if let Some(others @ 1..) = self.roots_over.remove(&span).map(|count| count - 1) {
            self.roots_over.insert(span, others);
        }
        self.instants[span.end as usize].roots[Side::Ending as usize] -= 1;
        self.instants[span.start as usize].roots[Side::Starting as usize] -= 1;
    }

    pub(super) fn fused(&self, original: &Instance, stack: bool) -> (Instance, Homes) {
        let mut roots = self.roots.clone();
        roots.sort_unstable_by_key(|&root| (self.span(root), !self.size(root), root));
        let (mut items, mut homes) = (Vec::new(), vec![(0, 0); original.items.len()]);
        let (mut pending, bytes) = (Vec::new(), |units: u64| units.saturating_mul(self.alignment));
        // Blocks of one section fit any hole there, which a tall stack of them would not.
        let (tallest, mut height) = (original.busiest() / self.alignment / BRIEF_STACKS, 0u64);
        let is_stacked = |&a: &BlockId, &b: &BlockId| {
            height = height.saturating_add(self.size(a));
            let is_low =
                self.span(a).sections().len() > 1 || height.saturating_add(self.size(b)) <= tallest;
            let is_stacked = stack && self.span(a) == self.span(b) && is_low;
            height = if is_stacked { height } else { 0 };
            is_stacked
        };
        for peers in roots.chunk_by(is_stacked) {
            pending.push((peers, 0));
            while let Some((blocks, bottom)) = pending.pop() {
                for stack in blocks.chunk_by(|&a, &b| self.span(a) == self.span(b)) {
                    let mut offset = bottom;
                    for &id in stack {
                        match homes.get_mut(id as usize) {
                            Some(home) => *home = (items.len(), bytes(offset)),
                            None => pending.push((&self.blocks[id as usize].children, offset)),
                        }
                        offset += self.size(id);
                    }
                }
            }
            let size: u64 = peers.iter().map(|&root| self.size(root)).sum();
            items.push(Item::solid(self.span(peers[0]), bytes(size), self.alignment));
        }
        for &id in &self.loose {
            homes[id] = (items.len(), 0);
            items.push(original.items[id].clone());
        }
        (Instance::new(items, original.walls.clone()), Homes(homes))
    }
}
