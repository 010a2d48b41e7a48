//! Choosing a configuration without running any.

mod catalog;
mod commands;
mod cost;
mod needs;
mod rates;
mod tuned;

pub use cost::Estimate;
use predicate_lib::Solution;
pub use tuned::{LibraryError, TunedLibrary};

use self::commands::command_for;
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
    /// The legal configurations, fastest first.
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
        self.plan_by(problem, misalignments, |commands| self.library.choice(commands))
    }

    /// The plan that uses `config` for its [main launch](Plan::config), if that suits the problem.
    pub fn plan_with(
        &self,
        problem: &Problem,
        misalignments: &[u8],
        config: Config,
    ) -> Result<Plan, Error> {
        self.plan_by(problem, misalignments, |_| Some(config))
    }

    /// `main` may choose for the last launch of products.
    fn plan_by(
        &self,
        problem: &Problem,
        misalignments: &[u8],
        main: impl Fn(&[Command]) -> Option<Config>,
    ) -> Result<Plan, Error> {
        let (split, target) = (self.split(problem, misalignments)?, self.hardware.target);
        let launches: Vec<_> =
            split.commands.iter().map(|it| self.orientations(it)).collect::<Result<_, _>>()?;
        let mut chosen = Vec::new();
        for commands in &launches {
            let fastest = || {
                let candidates = commands.iter().flat_map(cost::candidates);
                candidates.min_by(Candidate::by_time).map(|candidate| candidate.config)
            };
            let given = (chosen.len() + 1 == launches.len()).then(|| main(commands)).flatten();
            let (command, config) = given
                .or_else(fastest)
                .and_then(|config| Some((command_for(commands, &config)?, config)))
                .ok_or(Error::NoKernel(target.name))?;
            if let Some(need) = given.and_then(|it| needs::guard(it).ruled_out_by(command).copied())
            {
                return Err(Error::Illegal { config, need: need.to_string() });
            }
            chosen.push((command, config));
        }
        Ok(Plan::new(target, &split, &chosen)?.made_for(problem, misalignments))
    }

    /// All that [`plan`](Self::plan) weighs for the main launch.
    pub fn explain(&self, problem: &Problem, misalignments: &[u8]) -> Result<Explanation, Error> {
        let main = self.split(problem, misalignments)?.commands.pop();
        let commands = main.map_or(Ok(Vec::new()), |it| self.orientations(&it))?;
        let mut ranked: Vec<_> = commands.iter().flat_map(cost::candidates).collect();
        ranked.sort_by(Candidate::by_time);
        Ok(Explanation {
            tuned: self.library.choice(&commands),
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
