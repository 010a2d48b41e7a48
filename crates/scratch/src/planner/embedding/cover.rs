//! A short search for the heaviest set of matches that share no member.

use super::evidence::{Evidence, Member};

const TRIES: u32 = 40;
/// The search goes as deep as there are members with a match.
const MAX_DEPTH: usize = 500;

/// Some members whose two sides are equally tall.
pub(super) struct Match<'a> {
    /// Places in the list of members, in order.
    pub(super) picks: &'a [usize],
    pub(super) weight: f32,
    /// The chance that it is a true handover, roughly.
    pub(super) belief: f32,
}

/// The best set of `matches`, which are likeliest first. The members left are one more handover.
pub(super) fn best_cover<'a>(
    members: &'a [Member<'a>],
    ending: usize,
    matches: &'a [Match<'a>],
    evidence: &mut Evidence,
) -> Vec<&'a Match<'a>> {
    let (mut options, mut places) = (Vec::new(), vec![None; ending]);
    for found in matches {
        for &pick in found.picks.iter().take_while(|&&pick| pick < ending) {
            let place = *places[pick].get_or_insert_with(|| {
                options.push((pick, Vec::new()));
                options.len() - 1
            });
            options[place].1.push(found);
        }
    }
    let rest: Vec<_> = members.iter().collect();
    let mut cover = Cover {
        members,
        is_used: vec![false; members.len()],
        chosen: Vec::new(),
        best: (evidence.weigh(&rest), Vec::new()),
        tries_left: TRIES,
        rest,
    };
    cover.extend(&options[..options.len().min(MAX_DEPTH)], 0.0, evidence);
    cover.best.1
}

struct Cover<'a> {
    members: &'a [Member<'a>],
    is_used: Vec<bool>,
    chosen: Vec<&'a Match<'a>>,
    best: (f32, Vec<&'a Match<'a>>),
    tries_left: u32,
    rest: Vec<&'a Member<'a>>,
}

impl<'a> Cover<'a> {
    /// `options` are ending members, each with its matches. The doubtful ones are last, and so
    /// are the first to be tried in other ways.
    fn extend(
        &mut self,
        options: &[(usize, Vec<&'a Match<'a>>)],
        weight: f32,
        evidence: &mut Evidence,
    ) {
        let Some(at) = options.iter().position(|&(member, _)| !self.is_used[member]) else {
            let rest = self.members.iter().zip(&self.is_used).filter(|(_, is_used)| !**is_used);
            self.rest.clear();
            self.rest.extend(rest.map(|(member, _)| member));
            let weight = weight + evidence.weigh(&self.rest);
            if weight > self.best.0 {
                self.best = (weight, self.chosen.clone());
            }
            self.tries_left -= 1;
            return;
        };
        for &found in &options[at].1 {
            evidence.work += 6;
            if found.picks.iter().all(|&pick| !self.is_used[pick]) {
                found.picks.iter().for_each(|&pick| self.is_used[pick] = true);
                self.chosen.push(found);
                self.extend(&options[at + 1..], weight + found.weight, evidence);
                self.chosen.pop();
                found.picks.iter().for_each(|&pick| self.is_used[pick] = false);
                if self.tries_left == 0 {
                    return;
                }
            }
        }
        self.extend(&options[at + 1..], weight, evidence);
    }
}
