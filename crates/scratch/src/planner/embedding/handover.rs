//! Sorts the items that end and start at one instant into handovers.

use std::ops::Range;

use fastrand::Rng;

use super::{
    cover::{Match, best_cover},
    evidence::{Evidence, Member},
};
use crate::planner::{
    effort::Work,
    offers::{Offer, Side, equally_tall, offer_stacks, sort_offers},
};

/// How many stacks are offered for each member, at each successive look.
const BREADTHS: [usize; 3] = [4, 24, 60];
/// The last look ignores the clusters of ending members if there are fewer than this.
const MAX_MIXED: usize = 12;
/// How many offers of one size on each side are paired.
const MAX_RIVALS: usize = 5;
/// With this many matches for each member, a wider look would find only coincidences.
const ENOUGH_MATCHES: usize = 6;
/// The belief at which a match is taken before the last look, and at it.
const SURE: [f32; 2] = [0.95, 0.55];
/// The weight that a member loses by being left without a match.
const UNMATCHED: f32 = 1.2;
const NOISE: f32 = 0.35;

const MAX_WORK_PER_MEMBER: Work = 25_000;
const WORK_PER_LOOK: Work = 500;
const WORK_PER_OFFER: Work = 35;
const WORK_PER_MATCH: Work = 170;

/// The items on each [`Side`].
pub(super) type Handover = [Vec<u32>; 2];

/// The likeliest handovers that `members` make.
pub(super) fn sort_out(
    mut members: Vec<Member<'_>>,
    evidence: &mut Evidence,
    rng: &mut Rng,
) -> Vec<Handover> {
    members.sort_unstable_by_key(|member| (member.side, member.cluster, member.rank));
    let limit = evidence.work + MAX_WORK_PER_MEMBER * members.len() as Work;
    let (mut handovers, mut pending) = (Vec::new(), vec![members]);
    while let Some(mut members) = pending.pop() {
        let ending = members.partition_point(|member| member.side == Side::Ending);
        let sides = <[_; 2]>::from(members.split_at(ending));
        // If a side is in one piece anyway, the members lose no plan by being one handover.
        let is_run = sides.iter().any(|side| side.iter().all(|member| member.run == side[0].run));
        let is_whole = sides.iter().any(|side| side.len() < 2)
            || (is_run && rng.f32() < evidence.trust)
            || evidence.work > limit;
        let parts = if is_whole { Vec::new() } else { parts(&members, ending, evidence, rng) };
        if parts.is_empty() {
            handovers.push(sides.map(|side| side.iter().map(|member| member.item).collect()));
            continue;
        }
        let mut is_taken = vec![false; members.len()];
        parts.iter().flatten().for_each(|&pick| is_taken[pick] = true);
        pending.extend(parts.iter().map(|part| part.iter().map(|&pick| members[pick]).collect()));
        let mut is_taken = is_taken.into_iter();
        members.retain(|_| is_taken.next() == Some(false));
        pending.extend((!members.is_empty()).then_some(members));
    }
    handovers
}

/// Sets of members that are likelier to be apart from the rest, looking no wider than it takes.
fn parts(
    members: &[Member<'_>],
    ending: usize,
    evidence: &mut Evidence,
    rng: &mut Rng,
) -> Vec<Vec<usize>> {
    for (look, breadth) in BREADTHS.into_iter().enumerate() {
        let is_widest = look + 1 == BREADTHS.len();
        let stacks = Stacks::new(members, ending, breadth, is_widest);
        evidence.work += WORK_PER_LOOK + stacks.work;
        let (picks, bounds) = stacks.pair(members.len());
        let matches = rank(bounds.into_iter().map(|range| &picks[range]), members, evidence, rng);
        let is_last =
            is_widest || !stacks.is_partial || matches.len() > ENOUGH_MATCHES * members.len();
        let mut chosen = Vec::new();
        if !matches.is_empty() {
            chosen = best_cover(members, ending, &matches, evidence);
        }
        let covered: usize = chosen.iter().map(|found| found.picks.len()).sum();
        let least = if covered < members.len() && stacks.is_partial {
            SURE[usize::from(is_last)]
        } else {
            0.0
        };
        let sure =
            (0..).zip(chosen).filter(|(at, found)| found.belief >= least || (is_last && *at == 0));
        let parts: Vec<_> = sure.map(|(_, found)| found.picks.to_vec()).collect();
        if is_last || !parts.is_empty() {
            return parts;
        }
    }
    Vec::new()
}

/// Ways to stack the members of each side.
struct Stacks {
    /// In order of size.
    offers: Vec<Offer>,
    /// The members in each block that the offers pick from.
    blocks: Vec<Range<usize>>,
    is_partial: bool,
    work: Work,
}

impl Stacks {
    /// Only the widest look breaks up runs and mixes clusters, in case those are wrong.
    fn new(members: &[Member<'_>], ending: usize, breadth: usize, is_widest: bool) -> Self {
        let (mut offers, mut blocks, mut is_partial) = (Vec::new(), Vec::new(), false);
        let (mut sizes, mut next) = (Vec::new(), 0);
        for (side, members) in
            [(Side::Ending, &members[..ending]), (Side::Starting, &members[ending..])]
        {
            let mixes = is_widest && (side == Side::Starting || members.len() < MAX_MIXED);
            for set in members.chunk_by(|a, b| mixes || a.is_near(b)) {
                let first = blocks.len();
                sizes.clear();
                for block in set.chunk_by(|a, b| !is_widest && a.run == b.run) {
                    blocks.push(next..next + block.len());
                    next += block.len();
                    sizes.push(block.iter().map(|member| member.size).sum());
                }
                is_partial |= offer_stacks(&mut offers, (side, first), &sizes, breadth * set.len());
                is_partial |= sizes.len() < members.len();
            }
        }
        let work = WORK_PER_OFFER * offers.len() as Work / 3;
        sort_offers(&mut offers);
        Self { work: work + WORK_PER_OFFER * offers.len() as Work, offers, blocks, is_partial }
    }

    /// The members of equally tall stacks from the two sides, and where each pair is among them.
    fn pair(&self, members: usize) -> (Vec<usize>, Vec<Range<usize>>) {
        let (mut picks, mut bounds) = (Vec::new(), Vec::new());
        for (ending, starting) in equally_tall(&self.offers) {
            for a in ending.iter().take(MAX_RIVALS) {
                for b in starting.iter().take(MAX_RIVALS) {
                    let first = picks.len();
                    a.members()
                        .chain(b.members())
                        .for_each(|at| picks.extend(self.blocks[at].clone()));
                    // A large part is found as what the small ones leave.
                    if picks.len() - first <= members / 2 + 1 {
                        bounds.push(first..picks.len());
                    } else {
                        picks.truncate(first);
                    }
                }
            }
        }
        (picks, bounds)
    }
}

/// The matches of these picks, likeliest first.
fn rank<'a>(
    picks: impl Iterator<Item = &'a [usize]>,
    members: &[Member<'_>],
    evidence: &mut Evidence,
    rng: &mut Rng,
) -> Vec<Match<'a>> {
    let mut group = Vec::new();
    let weighed = picks.map(|picks| {
        group.clear();
        group.extend(picks.iter().map(|&pick| &members[pick]));
        evidence.work += WORK_PER_MATCH;
        Match { picks, weight: evidence.weigh(&group) + NOISE * rng.f32(), belief: 0.0 }
    });
    let mut matches: Vec<_> = weighed.collect();
    if matches.is_empty() {
        return matches;
    }
    // What each member weighs without a match.
    let mut shares = Vec::with_capacity(members.len());
    for cluster in members.chunk_by(Member::is_near) {
        let share = evidence.cohesion(cluster.iter()) / cluster.len() as f32;
        shares.extend(std::iter::repeat_n(share - UNMATCHED, cluster.len()));
    }
    let mut totals = vec![1.0; members.len()];
    for Match { picks, weight, belief } in &mut matches {
        *belief = (*weight - picks.iter().map(|&pick| shares[pick]).sum::<f32>()).min(60.0).exp();
        picks.iter().for_each(|&pick| totals[pick] += *belief);
    }
    for Match { picks, belief, .. } in &mut matches {
        *belief /= picks.iter().map(|&pick| totals[pick]).fold(f32::MAX, f32::min);
    }
    matches.sort_by(|a, b| b.belief.total_cmp(&a.belief));
    matches
}
