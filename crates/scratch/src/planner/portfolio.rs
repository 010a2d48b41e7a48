//! Lowers the peak of one instance by giving each method turns, in proportion to its promise.

use fastrand::Rng;

use super::{
    effort::{Effort, Work},
    embedding::{Embedder, Outlook},
    fusion::Fusion,
    instance::Instance,
    placer::{Best, Placer, Turn},
};

const SHORTEST_TURN_PER_ITEM: Work = 1_000;
const LONGEST_TURN: Work = 40_000_000;
/// Up to this many items, search is quickest.
const FEW_ITEMS: usize = 16;

/// More blocks of a large instance than this are too many to search all at once.
const FEW_BLOCKS: usize = 400;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Method {
    Sweep,
    Rows,
    LargestFirst,
    Fusion,
    Embedding,
    Search,
}

impl Method {
    const ALL: [Self; 6] =
        [Self::Sweep, Self::Rows, Self::LargestFirst, Self::Fusion, Self::Embedding, Self::Search];
}

pub(super) struct Portfolio {
    placer: Placer,
    fusion: Option<Box<Fusion>>,
    rng: Rng,
    /// The work that each method has had.
    spent: [Work; Method::ALL.len()],
    /// The method that found the best plan.
    leader: Option<Method>,
    /// Whether memory is nearly full most of the time, which is when sweeps waste most.
    is_dense: bool,
    can_embed: bool,
}

impl Portfolio {
    /// Makes a first plan, whatever effort is left.
    pub(super) fn new(instance: Instance, effort: &mut Effort) -> Self {
        let mut rng = Rng::with_seed(0);
        let busiest = instance.loads.iter().copied().max().unwrap_or(0);
        let full = instance.loads.iter().filter(|&&load| load >= busiest - busiest / 10).count();
        Self {
            is_dense: 2 * full > instance.loads.len(),
            can_embed: Embedder::suits(&instance),
            placer: Placer::new(instance, &mut Turn { goal: 0, rng: &mut rng, effort }),
            fusion: None,
            rng,
            spent: [0; _],
            leader: None,
        }
    }

    pub(super) fn best(&self) -> &Best {
        &self.placer.best
    }

    /// Gives the method that is furthest behind its due a turn at reaching `goal`.
    pub(super) fn improve(&mut self, goal: u64, effort: &mut Effort) {
        let shortest = SHORTEST_TURN_PER_ITEM * self.placer.instance.items.len() as Work;
        let lead = |&method: &Method| {
            let spent = shortest + self.spent[method as usize];
            spent.checked_div(self.promise(method, effort)).unwrap_or(Work::MAX)
        };
        let method = Method::ALL.into_iter().min_by_key(lead).unwrap_or(Method::Sweep);
        let work = (shortest + self.spent[method as usize] / 4).min(LONGEST_TURN);
        let (peak, spent) = (self.best().peak, effort.spent());
        let turn = &mut Turn { goal: goal.max(self.best().bound), rng: &mut self.rng, effort };
        match method {
            Method::Sweep => self.placer.sweep(work, turn),
            Method::Rows => self.placer.sweep_in_rows(work, turn),
            Method::LargestFirst => self.placer.place_largest_first(work, turn),
            Method::Fusion => place_fused(&mut self.placer, &mut self.fusion, work, turn),
            Method::Embedding => self.placer.embed(work, turn),
            Method::Search => self.placer.search(u64::MAX, work, turn),
        }
        // Even a turn that found nothing to do counts, so that planning always ends.
        effort.spend(shortest / 100);
        self.spent[method as usize] += effort.spent() - spent;
        if self.best().peak < peak {
            self.leader = Some(method);
        }
    }

    /// How large a part of the work a method deserves.
    fn promise(&self, method: Method, effort: &Effort) -> Work {
        let (items, can_search) = (self.placer.instance.items.len(), self.placer.can_search());
        let promise = match (method, self.fusion.as_deref()) {
            (Method::Sweep, _) if self.is_dense => 2,
            (Method::Sweep, _) => 8,
            (Method::Rows, _) if items <= FEW_ITEMS => 0,
            (Method::Rows, _) if self.is_dense && can_search => 6,
            (Method::Rows, _) if self.is_dense => 12,
            (Method::Rows, _) => 2,
            (Method::LargestFirst, _) if self.is_dense || can_search => 1,
            (Method::LargestFirst, _) => 4,
            (Method::Fusion, None) if self.is_dense => 32,
            (Method::Fusion, Some(fusion)) if fusion.len() < items / 7 => 256,
            (Method::Fusion, Some(fusion)) if has_shrunk(fusion, items) => 32,
            (Method::Fusion, _) if can_search => 8,
            (Method::Fusion, _) => 1,
            (Method::Embedding, _) if !self.can_embed || items <= FEW_ITEMS => 0,
            (Method::Embedding, _) => match self.placer.outlook(effort) {
                Outlook::Good => 96,
                Outlook::Open => 12,
                Outlook::Poor => 1,
            },
            (Method::Search, _) if !can_search => 0,
            (Method::Search, _) if items <= FEW_ITEMS => 64,
            (Method::Search, _) => 6,
        };
        if self.leader == Some(method) { 2 * promise } else { promise }
    }
}

/// Whether the blocks are so much fewer than the items that they are easier to place.
fn has_shrunk(fusion: &Fusion, items: usize) -> bool {
    fusion.len() < items / 3 || fusion.stacks() < items / 5
}

/// Fuses the items a little differently from last time, and places the blocks.
fn place_fused(
    placer: &mut Placer,
    fusion: &mut Option<Box<Fusion>>,
    work: Work,
    turn: &mut Turn<'_>,
) {
    let (is_small, before) = (placer.can_search(), fusion.as_deref().map(Fusion::len));
    let Placer { instance, best, .. } = placer;
    let fusion = match fusion {
        Some(fusion) => {
            turn.repeat(work, |turn| fusion.shake(turn.rng, turn.effort));
            fusion
        }
        None => fusion.insert(Fusion::new(instance, turn.rng, turn.effort).into()),
    };
    if !is_small && !has_shrunk(fusion, instance.items.len()) {
        return;
    }
    // While a large instance still shrinks fast, placing its blocks well can wait.
    let is_shrinking = before.is_none_or(|before| fusion.len() < before - before / 10);
    let work = match (is_small, is_shrinking) {
        (true, _) => work,
        (false, true) => work / 4,
        (false, false) => 3 * work,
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
        blocks.place_largest_first(work / 2, turn);
    }
    best.offer(instance, homes.expand(&blocks.best.offsets));
}
