//! How likely it is that some items make one handover.
//!
//! A weight is the logarithm of a likelihood, less a term for each member. So the weights of two
//! ways to sort the same members into handovers can be compared.

use fastrand::Rng;
use rustc_hash::FxHashMap;
use xxhash_rust::xxh3::xxh3_64;

use crate::planner::{effort::Work, offers::Side};

// These are odds, against two items being neighbours by chance. A pair has one for each side.

/// Items that the hints call neighbours, for each live item.
const LINKED: [f32; 2] = [1.4, 2.0];
/// Items that both sides call their neighbours, for each live item.
const WITNESSED: f32 = 2.0;
/// Items that the hints put in one cluster but apart, and in different clusters.
const UNLINKED: f32 = 0.05;
const APART: [f32; 2] = [0.02, 0.1];

/// The most weight that a handover loses each time that it is suspected, and the part of the loss
/// that lasts to the next pass.
const BLAME: f32 = 0.2;
const BLAME_MEMORY: f32 = 0.9;
const VARIED_TRUST: f32 = 0.7;
const WORK_PER_MEMBER: Work = 55;

/// An item that is next to another in this share of a tree's orders.
#[derive(Clone, Copy, Debug)]
pub(super) struct Neighbour {
    pub(super) item: u32,
    pub(super) odds: f32,
}

/// An item that ends or starts at some instant, and what the rest of its life says of its place.
#[derive(Clone, Copy, Debug)]
pub(super) struct Member<'a> {
    pub(super) item: u32,
    pub(super) size: u64,
    pub(super) side: Side,
    /// Members of one side that could be neighbours have the same.
    pub(super) cluster: u32,
    /// Members of one cluster that are in one piece in every order have the same.
    pub(super) run: u32,
    /// Its place in one of those orders.
    pub(super) rank: u32,
    pub(super) neighbours: &'a [Neighbour],
}

impl Member<'_> {
    pub(super) fn is_near(&self, other: &Self) -> bool {
        (self.side, self.cluster) == (other.side, other.cluster)
    }
}

pub(super) struct Evidence {
    /// How many handovers an instant has beyond its first, on average.
    pub(super) rate: f32,
    /// How many items are live. The more, the less likely two are neighbours by chance.
    pub(super) crowd: f32,
    /// How often a run is taken as one handover without a closer look.
    pub(super) trust: f32,
    pub(super) work: Work,
    /// The weight that each suspected handover loses, by its key.
    blame: FxHashMap<u64, f32>,
    /// A number for each item, which is 0 between calls.
    marks: Vec<f32>,
    witnesses: Vec<Neighbour>,
}

impl Evidence {
    pub(super) fn new(items: usize) -> Self {
        let (marks, witnesses) = (vec![0.0; items], Vec::new());
        Self {
            rate: 1.0,
            crowd: 1.0,
            trust: 1.0,
            work: 0,
            blame: FxHashMap::default(),
            marks,
            witnesses,
        }
    }

    /// Makes the next pass guess differently, and above all at `suspects`.
    pub(super) fn vary(&mut self, suspects: &[u64], rng: &mut Rng) {
        self.trust = VARIED_TRUST;
        self.rate *= (2.0 * rng.f32() - 1.0).exp();
        self.blame.retain(|_, blame| {
            *blame *= BLAME_MEMORY;
            *blame > BLAME / 100.0
        });
        for &suspect in suspects {
            *self.blame.entry(suspect).or_default() += BLAME * rng.f32();
        }
    }

    /// The weight of `group`, which is in order of side, cluster and rank, as one handover.
    pub(super) fn weigh(&mut self, group: &[&Member<'_>]) -> f32 {
        if group.is_empty() {
            return 0.0;
        }
        let (ending, starting) = group.split_at(group.partition_point(|m| m.side == Side::Ending));
        let mut weight = self.rate.ln() + fit(starting);
        if !self.blame.is_empty() {
            weight -= self.blame.get(&key(group.iter().map(|member| member.item))).unwrap_or(&0.0);
        }
        weight + self.cohesion(group.iter().copied()) + self.witnessed(ending, starting)
    }

    /// The weight of each side's members being side by side.
    pub(super) fn cohesion<'a>(
        &mut self,
        group: impl Iterator<Item = &'a Member<'a>> + Clone,
    ) -> f32 {
        let (mut weight, mut last, mut run) = (0.0, None::<&Member<'_>>, 0.0);
        for member in group.clone() {
            self.work += WORK_PER_MEMBER;
            match last.replace(member) {
                Some(last) if last.is_near(member) => {
                    let (mut linked, mut unknown) = (0.0, 1.0f32);
                    for Neighbour { item, odds } in member.neighbours {
                        linked += odds * self.marks[*item as usize];
                        unknown -= odds / 2.0;
                    }
                    run += 1.0;
                    linked *= self.crowd * LINKED[member.side as usize];
                    weight += (UNLINKED + run * unknown.max(0.0) + linked).ln();
                }
                Some(last) if last.side == member.side => {
                    run = 0.0;
                    weight += APART[member.side as usize].ln();
                }
                _ => run = 0.0,
            }
            self.marks[member.item as usize] = 1.0;
        }
        group.for_each(|member| self.marks[member.item as usize] = 0.0);
        weight
    }

    /// The weight of the two items round the handover, if both its sides know them as neighbours.
    fn witnessed(&mut self, ending: &[&Member<'_>], starting: &[&Member<'_>]) -> f32 {
        for Neighbour { item, odds } in starting.iter().flat_map(|member| member.neighbours) {
            self.marks[*item as usize] += odds;
        }
        self.witnesses.clear();
        for &Neighbour { item, odds } in ending.iter().flat_map(|member| member.neighbours) {
            let odds = odds * self.marks[item as usize];
            if odds > 0.0 {
                match self.witnesses.iter_mut().find(|witness| witness.item == item) {
                    Some(witness) => witness.odds += odds,
                    None => self.witnesses.push(Neighbour { item, odds }),
                }
            }
        }
        let neighbours = starting.iter().flat_map(|member| member.neighbours);
        neighbours.for_each(|neighbour| self.marks[neighbour.item as usize] = 0.0);
        self.witnesses.sort_unstable_by(|a, b| b.odds.total_cmp(&a.odds));
        self.witnesses
            .iter()
            .take(2)
            .map(|witness| (witness.odds * self.crowd * WITNESSED).ln_1p())
            .sum()
    }
}

/// What stands for a handover of these items, in any order.
pub(super) fn key(items: impl Iterator<Item = u32>) -> u64 {
    items.map(|item| xxh3_64(&item.to_le_bytes())).fold(0, u64::wrapping_add)
}

/// The weight of these sizes, if all ways to share out their sum are equally likely.
fn fit(starting: &[&Member<'_>]) -> f32 {
    let total: f32 = starting.iter().map(|member| member.size as f32).sum();
    let chance = |cuts: f32| if cuts > 0.0 { cuts / (total - cuts).max(1.0) } else { 1.0 };
    (0u32..)
        .zip(starting)
        .map(|(cuts, member)| (member.size as f32 * chance(cuts as f32)).ln())
        .sum()
}
