//! Plans an instance by way of its [fused](super::fusion) blocks.

use super::{
    effort::Work,
    fusion::Fusion,
    placer::{Placer, Turn},
    rounds::place_largest_first,
};

/// More blocks of a large instance than this are too many to search all at once.
const FEW_BLOCKS: usize = 400;

/// How much fewer the blocks are than the items.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Shrinkage {
    Slight,
    Useful,
    Vast,
}

#[derive(Default)]
pub(super) struct Fuser {
    fusion: Option<Box<Fusion>>,
    /// Whether the last turn left clearly fewer blocks than the one before.
    pub(super) is_shrinking: bool,
}

impl Fuser {
    /// `None` before the first turn.
    pub(super) fn shrinkage(&self, items: usize) -> Option<Shrinkage> {
        self.fusion.as_deref().map(|fusion| shrinkage(fusion, items))
    }

    /// Fuses the items a little differently from last time, and places the blocks.
    pub(super) fn place(&mut self, placer: &mut Placer, work: Work, turn: &mut Turn<'_>) {
        let (is_small, before) = (placer.can_search(), self.fusion.as_deref().map(Fusion::len));
        let Placer { instance, best, .. } = placer;
        let fusion = match &mut self.fusion {
            Some(fusion) => {
                turn.repeat(work, |turn| fusion.shake(turn.rng, turn.effort));
                fusion
            }
            none => none.insert(Fusion::new(instance, turn.rng, turn.effort).into()),
        };
        self.is_shrinking = before.is_none_or(|before| fusion.len() < before - before / 10);
        let work = match (is_small, shrinkage(fusion, instance.items.len())) {
            (true, _) => work,
            (false, Shrinkage::Slight) => return,
            // Placing the blocks well can wait until there are no fewer to be had.
            _ if self.is_shrinking => work / 4,
            _ => 3 * work,
        };
        let stack = fusion.len() > 2 * fusion.stacks() || turn.rng.u8(..3) > 0;
        let (blocks, homes) = fusion.fused(instance, stack, turn.effort);
        let mut blocks = Placer::new(blocks, turn);
        blocks.sweep(work / 16, turn);
        if is_small || blocks.instance.items.len() <= FEW_BLOCKS {
            blocks.search(best.peak, work / 2, turn);
        }
        if !blocks.can_search() && turn.rng.u8(..5) == 0 {
            // The second pass is the first to have learnt anything.
            (0..2).for_each(|_| blocks.sweep_in_rows(work / 4, turn));
        } else {
            place_largest_first(&mut blocks, work / 2, turn);
        }
        best.offer(instance, homes.expand(&blocks.best.offsets));
    }
}

fn shrinkage(fusion: &Fusion, items: usize) -> Shrinkage {
    if fusion.len() < items / 7 {
        Shrinkage::Vast
    } else if fusion.len() < items / 3 || fusion.stacks() < items / 5 {
        Shrinkage::Useful
    } else {
        Shrinkage::Slight
    }
}
