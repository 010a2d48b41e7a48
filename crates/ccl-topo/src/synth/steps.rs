//! Schedules in SCCL's model: so many steps, which together last so many rounds.
//!
//! A link carries its multiple of the slowest link's bandwidth in chunks each round, and a chunk
//! is forwarded no sooner than in the step after it came. Each rank thus has a fixed set of seats,
//! one for each chunk that a link can bring it in a step. The search deals the chunks to the seats,
//! then swaps them until none leaves early, giving more weight to the faults that persist.

use std::collections::BTreeMap;

use super::flood::origin;
use crate::{
    Collective, Error, Rank, Schedule, Shape, limits,
    network::{Link, Network},
    schedule::{Stepped, Transfer},
};

/// The most deliveries that the search takes on.
const DELIVERIES: limits::Limit =
    limits::Limit { what: "deliveries to search over", most: 1 << 16 };
/// The most steps.
const STEPS: limits::Limit = limits::Limit { what: "steps", most: 1 << 8 };
/// The most seats of one rank.
const SEATS: limits::Limit =
    limits::Limit { what: "chunks that a rank's links could bring", most: 1 << 14 };
/// How many swaps are weighed before the search gives up.
const EFFORT: usize = 1 << 25;
/// Every so many repairs, all weights fall by one.
const FORGET_AFTER: usize = 300;

/// An all-gather or a broadcast in `steps` steps and `rounds` rounds, if the search finds one.
pub fn in_steps(
    network: &Network,
    shape: Shape,
    steps: u32,
    rounds: u32,
) -> Result<Stepped, Error> {
    network.check_carries(shape)?;
    if !matches!(shape.collective(), Collective::AllGather | Collective::Broadcast(_))
        || network.has_switches()
    {
        return Err(Error::Unsupported(
            "steps and rounds are for all-gather and broadcast without switches",
        ));
    }
    DELIVERIES.check(shape.chunk_ids() * (shape.ranks() - 1))?;
    STEPS.check(steps)?;
    let none = |cause| Error::NoSteps { steps, rounds, cause };
    if steps == 0 || rounds < steps {
        return Err(none("there must be a step, and a round for each"));
    }
    let problem = Problem::new(network, shape);
    if problem.distances.iter().any(|&hops| hops > steps) {
        return Err(none("some rank is more hops away than there are steps"));
    }
    for rank in Rank::all(shape.ranks()) {
        let seats =
            problem.into[rank.index()].iter().map(|lane| u64::from(lane.1) * u64::from(rounds));
        let seats = seats.fold(0, u64::saturating_add);
        SEATS.check(seats)?;
        if seats < problem.needs(rank).count() as u64 {
            return Err(none("some rank's links cannot bring it all its chunks"));
        }
    }

    // How the rounds are best shared among the steps is searched for too.
    let mut random = fastrand::Rng::with_seed(0);
    let mut split: Vec<u32> =
        (0..steps).map(|step| (rounds - step).div_ceil(steps)).rev().collect();
    let mut tried = BTreeMap::<Vec<u32>, (usize, usize)>::new();
    let mut spent = 0;
    while spent < EFFORT {
        let (fewest_faults, visits) = tried.entry(split.clone()).or_insert((usize::MAX, 0));
        *visits += 1;
        let mut search = Search::new(&problem, &split, random.fork());
        *fewest_faults = search.run(problem.distances.len() * 10 * *visits).min(*fewest_faults);
        if *fewest_faults == 0 {
            return search.into_schedule(shape, &split);
        }
        spent += search.effort;
        let promise = |(_, (faults, visits)): &(&Vec<u32>, &(usize, usize))| (faults + 1) * visits;
        split = tried.iter().min_by_key(promise).map_or(split, |(best, _)| best.clone());
        let mut shifted = split.clone();
        shifted[random.usize(..split.len())] -= 1;
        shifted[random.usize(..split.len())] += 1;
        if !shifted.contains(&0) && !tried.contains_key(&shifted) {
            split = shifted;
        }
    }
    Err(none("the search found none, which does not prove that there is none"))
}

struct Problem {
    /// For each rank, who sends to it and how many chunks a round.
    into: Vec<Vec<(Rank, u32)>>,
    out_of: Vec<Vec<Rank>>,
    /// By chunk, then rank: the hops from the chunk's origin.
    distances: Vec<u32>,
}

impl Problem {
    fn new(network: &Network, shape: Shape) -> Self {
        let slowest = network.links().iter().map(|l| l.speed.gbytes_per_s).fold(f64::MAX, f64::min);
        let lane =
            |link: &Link| (Rank(link.src.0), (link.speed.gbytes_per_s / slowest + 1e-9) as u32);
        let hops_from = |chunk| network.distances(origin(shape, chunk).into(), |_| 1);
        let distances = (0..shape.chunk_ids()).flat_map(hops_from);
        Self {
            into: network.nodes().map(|node| network.links_in(node).map(lane).collect()).collect(),
            out_of: network
                .nodes()
                .map(|n| network.links_out(n).map(|l| Rank(l.dst.0)).collect())
                .collect(),
            distances: distances.map(|hops| hops.map_or(u32::MAX, |hops| hops as u32)).collect(),
        }
    }

    /// The deliveries to a rank, as positions in `distances`.
    fn needs(&self, rank: Rank) -> impl Iterator<Item = usize> {
        let all = (rank.index()..self.distances.len()).step_by(self.into.len());
        all.filter(|&delivery| self.distances[delivery] > 0)
    }
}

/// Room for one chunk on a link in a step. Step 0 stands for what a rank starts with.
#[derive(Clone, Copy, Default, PartialEq)]
struct Seat {
    src: Rank,
    step: u32,
}

struct Search<'p> {
    problem: &'p Problem,
    /// For each rank, its seats and the delivery in each.
    seats: Vec<Vec<(Seat, Option<usize>)>>,
    /// By chunk, then rank.
    seated: Vec<Seat>,
    /// What it costs if the delivery leaves early.
    weights: Vec<i32>,
    /// The deliveries that leave early.
    faults: Vec<usize>,
    effort: usize,
    random: fastrand::Rng,
}

impl<'p> Search<'p> {
    /// Seats the nearest chunks first.
    fn new(problem: &'p Problem, rounds: &[u32], mut random: fastrand::Rng) -> Self {
        let mut seated = vec![Seat::default(); problem.distances.len()];
        let mut deal = |(rank, lanes): (u32, &Vec<(Rank, u32)>)| {
            let mut seats = Vec::new();
            for (step, &rounds) in (1..).zip(rounds) {
                for &(src, width) in lanes {
                    seats.extend((0..width * rounds).map(|_| (Seat { src, step }, None)));
                }
            }
            let mut needs: Vec<_> = problem.needs(Rank(rank)).collect();
            random.shuffle(&mut needs);
            needs.sort_by_key(|&delivery| problem.distances[delivery]);
            for (delivery, (seat, taken)) in needs.into_iter().zip(&mut seats) {
                (seated[delivery], *taken) = (*seat, Some(delivery));
            }
            seats
        };
        let seats: Vec<Vec<_>> = (0..).zip(&problem.into).map(&mut deal).collect();
        let (weights, effort) = (vec![1; seated.len()], seats.iter().map(Vec::len).sum());
        let mut search =
            Self { problem, seats, seated, weights, faults: Vec::new(), effort, random };
        search.faults = (0..search.seated.len()).filter(|&at| search.is_early(at)).collect();
        search
    }

    /// Returns the fewest faults that it saw.
    fn run(&mut self, most_swaps: usize) -> usize {
        let mut fewest = self.faults.len();
        for swap in 1..=most_swaps {
            let Some(&fault) = self.random.choice(&self.faults) else { break };
            self.repair(fault);
            fewest = fewest.min(self.faults.len());
            if swap % FORGET_AFTER == 0 {
                self.weights.iter_mut().for_each(|weight| *weight = (*weight - 1).max(1));
            }
        }
        fewest
    }

    /// Makes the best swap of the late chunk at its receiver or its sender, unless all do harm.
    fn repair(&mut self, fault: usize) {
        let ranks = self.seats.len();
        let at_sender = fault - fault % ranks + self.seated[fault].src.index();
        let mut best = None;
        for delivery in [fault, at_sender].into_iter().filter(|&at| self.seated[at].step > 0) {
            let (own, rank) = (self.seated[delivery], delivery % ranks);
            self.effort += self.seats[rank].len();
            let mut gain = (own, 0);
            for (position, &(seat, taken)) in self.seats[rank].iter().enumerate() {
                if seat != gain.0 {
                    gain = (seat, self.change(delivery, rank, seat));
                }
                if gain.1 < 0 {
                    let change = gain.1 + taken.map_or(0, |other| self.change(other, rank, own));
                    let option = (change, self.random.u32(..), delivery, position);
                    best = Some(best.map_or(option, |best| option.min(best)));
                }
            }
        }
        if let Some((..=0, _, delivery, position)) = best {
            self.swap(delivery, position);
        }
        if best.is_none_or(|best| best.0 >= 0) {
            self.weights[fault] += 1;
        }
    }

    /// How the weight of all faults would change if a delivery to `rank` took this seat.
    fn change(&self, delivery: usize, rank: usize, new: Seat) -> i32 {
        let (first, old) = (delivery - rank, self.seated[delivery]);
        let early = |seat: Seat| i32::from(self.seated[first + seat.src.index()].step >= seat.step);
        let mut change = self.weights[delivery] * (early(new) - early(old));
        if new.step != old.step {
            for onward in self.problem.out_of[rank].iter().map(|dst| first + dst.index()) {
                let Seat { src, step } = self.seated[onward];
                let shift = i32::from(new.step >= step) - i32::from(old.step >= step);
                change += i32::from(src.index() == rank) * self.weights[onward] * shift;
            }
        }
        change
    }

    fn swap(&mut self, delivery: usize, position: usize) {
        let rank = delivery % self.seats.len();
        let seats = &mut self.seats[rank];
        let Some(old) = seats.iter().position(|seat| seat.1 == Some(delivery)) else { return };
        (seats[old].1, seats[position].1) = (seats[position].1, seats[old].1);
        for (seat, moved) in [seats[old], seats[position]] {
            let Some(moved) = moved else { continue };
            self.seated[moved] = seat;
            let onward = self.problem.out_of[rank].iter().map(|dst| moved - rank + dst.index());
            for affected in onward.chain([moved]) {
                match (self.is_early(affected), self.faults.iter().position(|&f| f == affected)) {
                    (true, None) => self.faults.push(affected),
                    (false, Some(listed)) => drop(self.faults.swap_remove(listed)),
                    _ => {}
                }
                self.effort += self.faults.len() / 16;
            }
        }
    }

    fn is_early(&self, delivery: usize) -> bool {
        let Seat { src, step } = self.seated[delivery];
        step > 0 && self.seated[delivery - delivery % self.seats.len() + src.index()].step >= step
    }

    fn into_schedule(self, shape: Shape, rounds: &[u32]) -> Result<Stepped, Error> {
        let (mut transfers, mut steps) = (Vec::new(), Vec::new());
        for (step, &rounds) in (1..).zip(rounds) {
            let before = transfers.len();
            for (at, seat) in (0..).zip(&self.seated).filter(|(_, seat)| seat.step == step) {
                transfers.push(Transfer::copy(
                    at / shape.ranks(),
                    seat.src,
                    Rank(at % shape.ranks()),
                ));
            }
            steps.push((transfers.len() - before, rounds));
        }
        Ok(Stepped { schedule: Schedule::new(shape, transfers)?, steps })
    }
}
