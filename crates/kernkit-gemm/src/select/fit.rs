//! Finds the cost model's rates from timings.

use super::fastest;
use crate::{Config, Error, Problem, Rates, Selector, command::Command};

/// The factors by which a rate is tried larger and smaller, from coarse to fine.
const STEPS: [f64; 5] = [1.5, 1.22, 1.1, 1.05, 1.02];
const MOST_SWEEPS: usize = 6;
/// Estimates this far apart, as a logarithm, are about equally likely to be chosen, at each of those
/// steps. Wide ones let a choice that is far from right pull on the rates.
const CHOICE_WIDTHS: [f64; 5] = [0.06, 0.045, 0.03, 0.02, 0.015];
/// The weights of the estimates' squared errors, and of a rate's squared distance from its start,
/// beside the time that the choices lose. The latter keeps a rate that the timings hardly show in place.
const ERROR_WEIGHT: f64 = 2.0;
const BIAS_WEIGHT: f64 = 0.3;
const DISTANCE_WEIGHT: f64 = 1e-3;

/// Some configurations of one problem on one card, each with its microseconds.
pub struct Timings {
    /// The orientations of its main launch.
    commands: Vec<Command>,
    timed: Vec<(usize, Config, f64)>,
}

/// How well some rates do on some timings.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Quality {
    /// The time of the configuration that the model ranks first over that of the fastest one, as a
    /// geometric mean over the problems.
    pub mean_loss: f64,
    /// And at worst.
    pub worst_loss: f64,
    /// The root mean square of the logarithm of estimate over time.
    pub error: f64,
}

impl Timings {
    /// `timed` has configurations as they print. Those that the selector does not have for the
    /// problem are left out, and so is a problem of several launches of products.
    pub fn new<'t>(
        selector: &Selector,
        problem: &Problem,
        timed: impl IntoIterator<Item = (&'t str, f64)>,
    ) -> Result<Self, Error> {
        let commands = match &selector.split(problem, &[])?.commands[..] {
            [only] => selector.orientations(only)?,
            _ => Vec::new(),
        };
        let legal = commands.iter().enumerate().flat_map(|(at, command)| {
            fastest::candidates(command)
                .into_iter()
                .map(move |it| (it.config.to_string(), (at, it.config)))
        });
        let legal: rustc_hash::FxHashMap<_, _> = legal.collect();
        let known = |(name, time_us)| legal.get(name).map(|&(at, config)| (at, config, time_us));
        Ok(Self { timed: timed.into_iter().filter_map(known).collect(), commands })
    }

    /// How many timings it has.
    pub fn count(&self) -> usize {
        self.timed.len()
    }

    /// The logarithms of each estimate and time, the latter less that of the fastest; and that.
    fn compare(&mut self, rates: Rates) -> (Vec<[f64; 2]>, f64) {
        self.commands.iter_mut().for_each(|command| command.hardware.rates = rates);
        let fastest = self.timed.iter().map(|it| it.2).fold(f64::INFINITY, f64::min);
        let pair = |&(at, config, time_us): &(usize, Config, f64)| {
            let command = &self.commands[at];
            [fastest::estimate(command, config).total_us, time_us].map(|it| (it / fastest).ln())
        };
        (self.timed.iter().map(pair).collect(), fastest)
    }
}

impl Rates {
    /// The rates near these whose choices lose the least time, and whose estimates are nearest.
    /// The same timings give the same rates. Those of grouped products alone move only their own.
    pub fn fit(self, timings: &mut [Timings]) -> Self {
        let are_grouped = timings.iter().flat_map(|it| &it.commands).all(|it| it.ends.is_some());
        let free =
            self.named().enumerate().filter(|(_, it)| !are_grouped || it.0.starts_with("group_"));
        let free: Vec<_> = free.map(|(index, _)| index).collect();
        let mut loss = |rates: Self, width| {
            let distances = rates.named().zip(self.named()).map(|(a, b)| (a.1 / b.1).ln().powi(2));
            let each = timings
                .iter_mut()
                .filter(|it| it.count() > 0)
                .map(|it| loss(&it.compare(rates).0, width));
            let (sum, count) = each.fold((0.0, 0.0), |(sum, count), it| (sum + it, count + 1.0));
            sum / f64::max(count, 1.0) + DISTANCE_WEIGHT * distances.sum::<f64>()
        };
        let mut best = self;
        for (step, width) in STEPS.into_iter().zip(CHOICE_WIDTHS) {
            let mut least = loss(best, width);
            for _ in 0..MOST_SWEEPS {
                let before = least;
                for &index in &free {
                    for factor in [step, step.recip()] {
                        let mut tried = best;
                        let rate = tried.values_mut().swap_remove(index);
                        *rate = format!("{:.2e}", *rate * factor).parse().unwrap_or(*rate);
                        let found = loss(tried, width);
                        if found < least {
                            (best, least) = (tried, found);
                            break;
                        }
                    }
                }
                if before - least < 1e-3 * least {
                    break;
                }
            }
        }
        best
    }

    /// How well they do on these timings.
    pub fn quality(self, timings: &mut [Timings]) -> Quality {
        let compared: Vec<_> =
            timings.iter_mut().filter(|it| it.count() > 0).map(|it| it.compare(self).0).collect();
        let lost = |pairs: &Vec<[f64; 2]>| {
            pairs.iter().min_by(|a, b| a[0].total_cmp(&b[0])).map_or(0.0, |it| it[1])
        };
        let squares = compared.iter().flatten().map(|[estimate, time]| (estimate - time).powi(2));
        let mean = |sum: f64, count: usize| sum / count.max(1) as f64;
        Quality {
            mean_loss: mean(compared.iter().map(lost).sum(), compared.len()).exp(),
            worst_loss: compared.iter().map(lost).fold(0.0, f64::max).exp(),
            error: mean(squares.clone().sum(), squares.count()).sqrt(),
        }
    }
}

/// Of one problem. A smooth choice lets small changes of a rate show, and a bad one counts more than its share.
fn loss(pairs: &[[f64; 2]], width: f64) -> f64 {
    let first = pairs.iter().map(|it| it[0]).fold(f64::INFINITY, f64::min);
    let mean = |weight: &dyn Fn([f64; 2]) -> f64, value: &dyn Fn([f64; 2]) -> f64| {
        let terms = pairs.iter().map(|&pair| (weight(pair), value(pair)));
        let (sum, weights) =
            terms.fold((0.0, 0.0), |(sum, all), it| (sum + it.0 * it.1, all + it.0));
        sum / weights
    };
    let lost = mean(&|[estimate, _]| ((first - estimate) / width).exp(), &|[_, time]| {
        time * (1.0 + 10.0 * time)
    });
    // Errors matter most among the fastest, and least where all of a problem's estimates share them.
    let nearness = |[_, time]: [f64; 2]| (1.0 + time).powi(-4);
    let bias = mean(&nearness, &|[estimate, time]| estimate - time);
    let spread = mean(&nearness, &|[estimate, time]| (estimate - time - bias).powi(2));
    lost + ERROR_WEIGHT * (spread + BIAS_WEIGHT * bias * bias)
}
