//! The configuration that the cost model ranks first, found once for each interval of m.
//!
//! What is remembered is a function of its key alone, so no answer depends on earlier questions.

use std::sync::{Arc, LazyLock};

use predicate_lib::{Cache, Predicate, Solution as _};
use smallvec::SmallVec;

use super::{
    Candidate, Estimate, catalog,
    cost::{self, Bound, Profile},
    needs::{self, Need},
    weight_only,
};
use crate::{
    Config, Error, Hardware, Selector, Store,
    command::{Command, CommandKey, Fusion},
    lower::{GemmSpec, Resources},
};

/// How many intervals, and how many kernels' lists of configurations, the process remembers.
const KEPT_INTERVALS: usize = 8192;
const KEPT_LISTS: usize = 128;
/// How many of the lowest bounds a search starts with.
const FIRST_TRIED: usize = 16;

/// A configuration that suits a kernel's specification.
struct Suitable {
    profile: Profile,
    /// Those that the specification does not settle.
    open_needs: SmallVec<[Need; 2]>,
}

impl Selector {
    /// The configuration of one of a problem's launches, and the command as that takes it.
    pub(super) fn fastest(&self, command: &Command) -> Result<(Command, Config), Error> {
        static CHOICES: LazyLock<Cache<CommandKey, Option<Config>>> =
            LazyLock::new(|| Cache::new(KEPT_INTERVALS));
        if let Some(thin) = self.thin(command).filter(|_| command.fusion == Fusion::NONE) {
            return Ok(thin);
        }
        let for_interval = CHOICES.get_or_insert_with(&command.rounded().into_key(), || {
            self.search(&command.rounded()).ok().map(|(_, config)| config)
        });
        let suited = for_interval.and_then(|config| {
            let command = self.orientation(command, config.swap, config.interleave).ok()??;
            needs::all_hold(config, &command).then_some((command, config))
        });
        suited.map_or_else(|| self.search(command), Ok)
    }

    /// Estimates only the configurations whose bound is below the best time so far.
    fn search(&self, command: &Command) -> Result<(Command, Config), Error> {
        let mut commands = self.orientations(command)?;
        if command.weight_side().is_some() {
            let best = commands.iter().flat_map(candidates).min_by(Candidate::by_time);
            let found = commands.pop().zip(best.map(|it| it.config));
            return found.ok_or(Error::NoKernel(self.hardware.target.name));
        }
        let lists: Vec<_> = commands.iter().map(suitable).collect();
        let mut bounded = Vec::with_capacity(lists.iter().map(|list| list.len()).sum());
        for (at, (command, list)) in commands.iter().zip(&lists).enumerate() {
            let bound = Bound::new(command);
            bounded.extend(list.iter().map(|it| (bound.total_us(&it.profile), at, it)));
        }
        // The most promising go first, so that the best time is soon low.
        if FIRST_TRIED < bounded.len() {
            bounded.select_nth_unstable_by(FIRST_TRIED, |a, b| a.0.total_cmp(&b.0));
        }
        let mut best: Option<(f64, usize, Config)> = None;
        for (least_us, at, it) in bounded {
            if best.is_none_or(|(best_us, ..)| least_us <= best_us)
                && let Some(Candidate { config, estimate }) = it.candidate(&commands[at])
                && best.is_none_or(|best| (estimate.total_us, at, config) < best)
            {
                best = Some((estimate.total_us, at, config));
            }
        }
        let (_, at, config) = best.ok_or(Error::NoKernel(self.hardware.target.name))?;
        Ok((commands.swap_remove(at), config))
    }
}

impl Suitable {
    /// If it is legal for the command.
    fn candidate(&self, command: &Command) -> Option<Candidate> {
        self.open_needs.iter().all(|need| need.holds(command)).then(|| Candidate {
            config: self.profile.config,
            estimate: cost::estimate(command, &self.profile),
        })
    }
}

/// Each legal configuration of a swapped and packed command, in the catalog's order.
pub(super) fn candidates(command: &Command) -> Vec<Candidate> {
    if command.weight_side().is_some() {
        return weight_only::candidates(command);
    }
    suitable(command).iter().filter_map(|it| it.candidate(command)).collect()
}

/// Of one of a command's [`candidates`].
pub(super) fn estimate(command: &Command, config: Config) -> Estimate {
    match command.weight_side() {
        Some(_) => weight_only::estimate(command, &config),
        None => cost::estimate(command, &Profile::new(&command.hardware, command.spec(), config)),
    }
}

fn suitable(command: &Command) -> Arc<[Suitable]> {
    type Lists = Cache<(Hardware, GemmSpec, [bool; 2]), Arc<[Suitable]>>;
    static LISTS: LazyLock<Lists> = LazyLock::new(|| Cache::new(KEPT_LISTS));
    let (hardware, spec) = (command.hardware, command.spec());
    LISTS.get_or_insert_with(&(hardware, spec.clone(), command.orientation()), || {
        let suits = |solution: &needs::Solution| {
            let needs = || solution.requirements().iter().copied();
            needs().all(|need| !need.is_of_kernel() || need.holds(command)).then(|| Suitable {
                profile: Profile::new(&hardware, spec, solution.value),
                open_needs: needs().filter(|need| !need.is_of_kernel()).collect(),
            })
        };
        let stages = |config: &Config| Resources::new(spec, config).stages;
        let gains = |it: &Suitable| {
            let config = it.profile.config;
            config.store != Store::Bulk(1)
                || stages(&config) > stages(&Config { store: Store::Bulk(2), ..config })
        };
        catalog::of(command).iter().filter_map(suits).filter(gains).collect()
    })
}
