//! Gets every chunk to every rank by never leaving a link idle that could carry something new.
//!
//! A free hop takes a rare chunk among those that its sender has and its receiver lacks. If all
//! are already on their way, it takes one over from a hop that can carry another instead (an
//! augmenting path, as in bipartite matching), or from one that would deliver it later.

use std::collections::BTreeMap;

use super::hops::{Hop, Hops};
use crate::{Rank, Shape, schedule::Transfer, time::Time};

/// How many of the chunks on offer are compared for rarity.
const SAMPLE: u32 = 8;
/// How many other senders to the same rank a hop leaves chunks to.
const MOST_DEFERRED_TO: usize = 16;
/// The most chunks that flood at once.
const BATCH: usize = 1 << 14;

#[derive(Default)]
pub(super) struct Flood {
    pub(super) transfers: Vec<Transfer>,
    pub(super) starts_us: Vec<f64>,
    pub(super) finish_us: f64,
    /// How many times a hop was looked at.
    pub(super) effort: usize,
}

/// Chunk c starts at `origins[c]`, which must be able to reach every rank.
///
/// A choice of chunk takes time in proportion to their number, so very many go in batches.
pub(super) fn run(hops: &Hops, origins: &[Rank], seed: u64) -> Flood {
    let batches = origins.len().div_ceil(BATCH);
    if batches == 1 {
        return run_batch(hops, origins, seed);
    }
    let mut all = Flood::default();
    for first in 0..batches {
        let some: Vec<_> = origins[first..].iter().copied().step_by(batches).collect();
        let batch = run_batch(hops, &some, seed);
        let renumber =
            |t: &Transfer| Transfer { chunk: first as u32 + t.chunk * batches as u32, ..*t };
        all.transfers.extend(batch.transfers.iter().map(renumber));
        all.starts_us.extend(batch.starts_us.iter().map(|start| start + all.finish_us));
        all.finish_us += batch.finish_us;
        all.effort += batch.effort;
    }
    all
}

fn run_batch(hops: &Hops, origins: &[Rank], seed: u64) -> Flood {
    let (ranks, chunks) = (hops.into.len(), origins.len());
    let mut have = ChunkSets::new(ranks, chunks);
    (0..).zip(origins).for_each(|(chunk, &origin)| have.insert(origin, chunk));
    let moves = chunks * (ranks - 1);
    let flooding = Flooding {
        hops,
        claimed: have.clone(),
        have,
        chunks,
        history: vec![0; ranks * chunks],
        holders: vec![0; chunks],
        flights: vec![Flight::default(); hops.all.len()],
        link_free: vec![Time::ZERO; hops.links],
        now: Time::ZERO,
        instant: 0,
        unclaimed: moves,
        tried: Vec::new(),
        offer: vec![0; chunks.div_ceil(64)],
        narrowed: vec![0; chunks.div_ceil(64)],
        random: fastrand::Rng::with_seed(seed),
        defers_to_equals: seed % 2 == 1,
        result: Flood {
            transfers: Vec::with_capacity(moves),
            starts_us: Vec::with_capacity(moves),
            ..Flood::default()
        },
    };
    flooding.finish()
}

/// A set of chunks for each rank.
#[derive(Clone)]
struct ChunkSets {
    words: Vec<u64>,
    width: usize,
}

impl ChunkSets {
    fn new(ranks: usize, chunks: usize) -> Self {
        let width = chunks.div_ceil(64);
        Self { words: vec![0; ranks * width], width }
    }

    fn of(&self, rank: Rank) -> &[u64] {
        &self.words[rank.index() * self.width..][..self.width]
    }

    fn insert(&mut self, rank: Rank, chunk: u32) {
        self.words[rank.index() * self.width + chunk as usize / 64] |= 1 << (chunk % 64);
    }
}

/// What a hop is doing.
#[derive(Clone, Copy, Default)]
struct Flight {
    /// Its position among the transfers, while it carries a chunk.
    transfer: Option<u32>,
    /// The instant at which it left.
    left: u32,
    due: Time,
    /// It has nothing to carry until its sender gets more.
    is_starved: bool,
    /// It has no other chunk that it could carry instead, or is being asked for one.
    is_committed: bool,
}

struct Flooding<'h> {
    hops: &'h Hops,
    chunks: usize,
    have: ChunkSets,
    /// What each rank has or is being sent.
    claimed: ChunkSets,
    /// For each rank and chunk: the hop that is bringing it, and then the instant when it came.
    history: Vec<u32>,
    /// For each chunk, how many ranks have claimed it.
    holders: Vec<u32>,
    flights: Vec<Flight>,
    link_free: Vec<Time>,
    now: Time,
    /// How many distinct times have passed.
    instant: u32,
    unclaimed: usize,
    /// The hops committed during the current search for an augmenting path.
    tried: Vec<u32>,
    /// The chunks that `pick` chooses among.
    offer: Vec<u64>,
    narrowed: Vec<u64>,
    random: fastrand::Rng,
    /// Whether a hop leaves chunks to others as fast as itself, and not only to faster ones.
    defers_to_equals: bool,
    result: Flood,
}

impl Flooding<'_> {
    fn finish(mut self) -> Flood {
        let mut calendar =
            BTreeMap::from([(Time::ZERO, (0..self.hops.all.len() as u32).collect())]);
        while let Some((now, due)) = calendar.pop_first() {
            (self.now, self.instant) = (now, self.instant + 1);
            let now_us = now.micros();
            for id in self.deliver(due) {
                self.result.effort += 1;
                if let Some(again) = self.start(id, now_us) {
                    calendar.entry(again).or_insert_with(Vec::new).push(id);
                }
            }
        }
        let Flood { transfers, starts_us, .. } = &mut self.result;
        let mut kept = transfers.iter().map(|transfer| transfer.count > 0);
        starts_us.retain(|_| kept.next() == Some(true));
        transfers.retain(|transfer| transfer.count > 0);
        self.result
    }

    /// Lands the chunks on these hops. Returns them and the starved hops thus fed, in order.
    fn deliver(&mut self, mut ready: Vec<u32>) -> Vec<u32> {
        let mut fed = Vec::new();
        for &id in &ready {
            if let Some(transfer) = self.flights[id as usize].transfer.take() {
                let Transfer { dst, chunk, .. } = self.result.transfers[transfer as usize];
                self.have.insert(dst, chunk);
                self.history[dst.index() * self.chunks + chunk as usize] = self.instant;
                fed.push(dst);
            }
        }
        if !fed.is_empty() {
            self.result.finish_us = self.now.micros();
        }
        fed.dedup();
        for &id in fed.iter().flat_map(|rank| &self.hops.out_of[rank.index()]) {
            if std::mem::take(&mut self.flights[id as usize].is_starved) {
                ready.push(id);
            }
        }
        ready.sort();
        ready
    }

    /// Gives a free hop a chunk if there is one. Returns when to look at the hop again.
    fn start(&mut self, id: u32, now_us: f64) -> Option<Time> {
        let hop = &self.hops.all[id as usize];
        let free = hop.shared.iter().map(|(link, _)| self.link_free[link.index()]).max();
        if free > Some(self.now) {
            return free.filter(|_| self.unclaimed > 0);
        }
        let due = self.now + hop.transit;
        self.flights[id as usize] = Flight { left: self.instant, due, ..Flight::default() };
        let found = self.find_chunk(id);
        for tried in self.tried.drain(..).filter(|_| found.is_some()) {
            self.flights[tried as usize].is_committed = false;
        }
        let Some(chunk) = found.or_else(|| self.overtake(id)) else {
            self.flights[id as usize].is_starved = true;
            return None;
        };
        for &(link, hold) in &hop.shared {
            self.link_free[link.index()] = self.now + hold;
        }
        self.flights[id as usize].transfer = Some(self.result.transfers.len() as u32);
        self.history[hop.dst.index() * self.chunks + chunk as usize] = id;
        self.result.transfers.push(Transfer::copy(chunk, hop.src, hop.dst));
        self.result.starts_us.push(now_us);
        Some(due)
    }

    /// A chunk that the hop could carry on its current flight, and that no other hop now brings.
    fn find_chunk(&mut self, id: u32) -> Option<u32> {
        if let Some(chunk) = self.pick(id) {
            self.claimed.insert(self.hops.all[id as usize].dst, chunk);
            self.holders[chunk as usize] += 1;
            self.unclaimed -= 1;
            return Some(chunk);
        }
        for (chunk, rival) in self.rivals(id) {
            let flight = &mut self.flights[rival as usize];
            let Some(transfer) = flight.transfer else { continue };
            if std::mem::replace(&mut flight.is_committed, true) {
                continue;
            }
            self.tried.push(rival);
            if let Some(other) = self.find_chunk(rival) {
                let transfer = &mut self.result.transfers[transfer as usize];
                transfer.chunk = other;
                self.history[transfer.dst.index() * self.chunks + other as usize] = rival;
                return Some(chunk);
            }
        }
        None
    }

    /// Cancels the slowest delivery that the hop can beat, and returns its chunk.
    fn overtake(&mut self, id: u32) -> Option<u32> {
        let due = |id: u32| self.flights[id as usize].due;
        let slower = self.rivals(id).into_iter().filter(|&(_, rival)| due(rival) > due(id));
        let (chunk, rival) = slower.max_by_key(|&(_, rival)| due(rival))?;
        let transfer = self.flights[rival as usize].transfer.take()?;
        self.result.transfers[transfer as usize].count = 0;
        Some(chunk)
    }

    /// The chunks on their way to the hop's receiver that it could bring as soon, with their hops.
    fn rivals(&self, id: u32) -> Vec<(u32, u32)> {
        let (Hop { src, dst, .. }, flight) =
            (&self.hops.all[id as usize], self.flights[id as usize]);
        let sets = self.have.of(*src).iter().zip(self.claimed.of(*dst)).zip(self.have.of(*dst));
        let under_way = sets.map(|((offered, claimed), had)| offered & claimed & !had);
        let chunks =
            (0..).zip(under_way).flat_map(|(word, bits)| members(bits).map(move |b| word * 64 + b));
        chunks
            .filter(|&chunk| self.when(*src, chunk) <= flight.left)
            .map(|chunk| (chunk, self.when(*dst, chunk)))
            .filter(|&(_, rival)| self.flights[rival as usize].due >= flight.due)
            .collect()
    }

    fn when(&self, rank: Rank, chunk: u32) -> u32 {
        self.history[rank.index() * self.chunks + chunk as usize]
    }

    /// An unclaimed chunk that the sender had when the hop left.
    fn pick(&mut self, id: u32) -> Option<u32> {
        let (hop, left) = (&self.hops.all[id as usize], self.flights[id as usize].left);
        if !subtract(&mut self.offer, self.have.of(hop.src), self.claimed.of(hop.dst)) {
            return None;
        }
        if left < self.instant {
            let came = &self.history[hop.src.index() * self.chunks..][..self.chunks];
            for (bits, came) in self.offer.iter_mut().zip(came.chunks(64)) {
                members(*bits)
                    .filter(|&bit| came[bit as usize] > left)
                    .for_each(|bit| *bits ^= 1 << bit);
            }
        }
        // A slow link is wasted on a chunk that a fast one could bring.
        let is_ahead = |other: &&Hop| {
            other.transit < hop.transit || (self.defers_to_equals && other.transit == hop.transit)
        };
        for other in self.hops.entering(hop.dst).iter().take_while(is_ahead).take(MOST_DEFERRED_TO)
        {
            if subtract(&mut self.narrowed, &self.offer, self.claimed.of(other.src)) {
                std::mem::swap(&mut self.offer, &mut self.narrowed);
            }
        }
        self.rarest_on_offer()
    }

    /// The rarest of a sample, taken from a random word and bit onwards.
    fn rarest_on_offer(&mut self) -> Option<u32> {
        let (random, words) = (self.random.u64(..), self.offer.len());
        let (first, turn) = ((((random >> 32) * words as u64) >> 32) as usize, random as u32 % 64);
        // Rarity, then order in the sample, then the chunk, in one word that a `min` compares.
        let (mut best, mut to_see) = (u64::MAX, SAMPLE);
        for word in (first..words).chain(0..first) {
            for bit in members(self.offer[word].rotate_right(turn)) {
                let chunk = word as u32 * 64 + (bit + turn) % 64;
                let rank = u64::from(self.holders[chunk as usize] << 8 | to_see);
                best = best.min(rank << 32 | u64::from(chunk));
                to_see -= 1;
                if to_see == 0 {
                    return Some(best as u32);
                }
            }
        }
        (best != u64::MAX).then_some(best as u32)
    }
}

/// Sets `out` to `a` without `b`, and tells whether anything is left.
fn subtract(out: &mut [u64], a: &[u64], b: &[u64]) -> bool {
    let words = out.iter_mut().zip(a).zip(b);
    words.fold(0, |any, ((out, a), b)| {
        *out = a & !b;
        any | *out
    }) != 0
}

fn members(bits: u64) -> impl Iterator<Item = u32> {
    let rest = |bits: &u64| Some(bits & (bits - 1)).filter(|&rest| rest != 0);
    std::iter::successors((bits != 0).then_some(bits), rest).map(u64::trailing_zeros)
}

/// The rank at which a flooded chunk starts.
pub(super) fn origin(shape: Shape, chunk: u32) -> Rank {
    let dealt = u64::from(chunk) * u64::from(shape.ranks()) / u64::from(shape.chunk_ids());
    shape.collective().root().unwrap_or(Rank(dealt as u32))
}
