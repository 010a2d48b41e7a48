//! Choosing a configuration without running any.

mod catalog;
mod commands;
mod cost;
mod fastest;
mod fit;
mod fused;
mod needs;
mod rates;
mod thin;
mod tuned;
mod weight_only;

pub use cost::Estimate;
pub use fit::{Quality, Timings};
pub(crate) use fused::{Choice, FusedProduct};
use predicate_lib::Solution;
pub use rates::{Rates, RatesError};
pub use tuned::{LibraryError, TunedLibrary};

use crate::{Config, Error, Hardware, Plan, Problem, command::Command};

/// Chooses among the legal configurations: the tuned one if a library has it, else the one that the
/// cost model expects to be fastest.
///
/// ```
/// use kernkit_gemm::{DataType, Hardware, Problem, Selector};
///
/// let decode = Problem::builder([1, 4096, 4096], DataType::Bf16).build()?;
/// let config = Selector::new(Hardware::H100).plan(&decode, &[])?.config().unwrap();
/// assert!(config.tile[1] <= 64);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Selector {
    /// What the kernels are for.
    pub hardware: Hardware,
    /// Never split k, so that a row's bits depend on neither `m` nor the batch count.
    pub batch_invariant: bool,
    /// Measured choices for exact sizes.
    pub library: TunedLibrary,
}

/// A legal configuration.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Candidate {
    /// The configuration.
    pub config: Config,
    /// What the cost model expects of it.
    pub estimate: Estimate,
}

/// Why a problem gets its configuration.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Explanation {
    /// The library's choice, which wins if there is one.
    pub tuned: Option<Config>,
    /// The legal configurations: the model's choice, which holds for an interval of m, and then the
    /// others, fastest first.
    pub ranked: Vec<Candidate>,
    /// Each need that the problem fails, with how many configurations it rules out.
    pub ruled_out: Vec<(String, usize)>,
}

impl Selector {
    /// With no tuned library, and free to split k.
    pub fn new(hardware: Hardware) -> Self {
        Self { hardware, batch_invariant: false, library: TunedLibrary::default() }
    }

    /// The plan for a problem. `misalignments` are the addresses modulo 16 of its inputs and
    /// then its results; those left out are 0.
    pub fn plan(&self, problem: &Problem, misalignments: &[u8]) -> Result<Plan, Error> {
        self.plan_by(problem, misalignments, |command| self.tuned(problem, command))
    }

    /// The library's choice for a problem's main launch.
    fn tuned(&self, problem: &Problem, command: &Command) -> Result<Option<Config>, Error> {
        match self.library.has_size(problem) {
            true => Ok(self.library.choice(command, &self.orientations(command)?)),
            false => Ok(None),
        }
    }

    /// The plan that uses `config` for its [main launch](Plan::config), if that suits the problem.
    pub fn plan_with(
        &self,
        problem: &Problem,
        misalignments: &[u8],
        config: Config,
    ) -> Result<Plan, Error> {
        self.plan_by(problem, misalignments, |_| Ok(Some(config)))
    }

    /// `main` may choose for the last launch of products.
    fn plan_by(
        &self,
        problem: &Problem,
        misalignments: &[u8],
        main: impl Fn(&Command) -> Result<Option<Config>, Error>,
    ) -> Result<Plan, Error> {
        let split = self.split(problem, misalignments)?;
        let choose = |(at, command)| match at + 1 == split.commands.len() {
            true => {
                main(command)?.map_or_else(|| self.fastest(command), |it| self.given(command, it))
            }
            false => self.fastest(command),
        };
        let chosen: Vec<_> =
            split.commands.iter().enumerate().map(choose).collect::<Result<_, _>>()?;
        Ok(Plan::new(self.hardware.target, &split, &chosen)?.made_for(problem, misalignments))
    }

    /// The command as this configuration takes it, if it suits.
    fn given(&self, command: &Command, config: Config) -> Result<(Command, Config), Error> {
        let oriented = match config.thin {
            true => Some(command.in_place(config.swap)),
            false => self.orientation(command, config.swap, config.interleave)?,
        };
        let command = oriented.unwrap_or_else(|| command.clone());
        match needs::guard(config).ruled_out_by(&command) {
            Some(need) => Err(Error::Illegal { config, need: need.to_string() }),
            None => Ok((command, config)),
        }
    }

    /// All that [`plan`](Self::plan) weighs for the main launch.
    pub fn explain(&self, problem: &Problem, misalignments: &[u8]) -> Result<Explanation, Error> {
        let main = self.split(problem, misalignments)?.commands.pop();
        let Some(main) = main else { return Ok(Explanation::default()) };
        let (commands, chosen) = (self.orientations(&main)?, self.fastest(&main).ok());
        let is_other = |it: &Candidate| chosen.as_ref().is_none_or(|chosen| chosen.1 != it.config);
        let mut ranked: Vec<_> = commands.iter().flat_map(fastest::candidates).collect();
        ranked.extend(thin::candidates(&main));
        ranked.sort_by(|a, b| is_other(a).cmp(&is_other(b)).then(a.by_time(b)));
        Ok(Explanation {
            tuned: self.library.choice(&main, &commands),
            ranked,
            ruled_out: catalog::ruled_out(&commands),
        })
    }
}

impl Candidate {
    fn by_time(&self, other: &Self) -> std::cmp::Ordering {
        self.estimate.total_us.total_cmp(&other.estimate.total_us)
    }
}
