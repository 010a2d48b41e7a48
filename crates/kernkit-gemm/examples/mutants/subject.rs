//! A real kernel, with small launches of it for the simulator.

use std::collections::{HashMap, HashSet, hash_map::Entry};

use kernkit_gemm::{
    Cluster, Config, Error, Hardware, Kernel, Plan, Problem, Role, Selector, Simulator, Target,
    Tensor, problems::Listed, verify::Operands,
};
use kgraph::KernelGraph;
use kgraph_sim::{Fault, FaultKind};

/// Sizes that are equal modulo this have the same alignment.
const ALIGNMENT: u64 = 16;
/// A side that is copied in the same way as any longer one.
const LONG: u64 = 288;
/// Launches of random tiny sizes, after those that are shaped to the configuration.
const RANDOM_LAUNCHES: usize = 12;

/// One kernel, and the problem that first asked for it.
pub(crate) struct Choice<'p> {
    pub(crate) target: Target,
    pub(crate) name: String,
    problem: &'p Problem,
    config: Config,
}

/// The distinct kernels that the problems get on every target that has their types.
pub(crate) fn choices(list: &[Listed]) -> Vec<Choice<'_>> {
    let (mut seen, mut choices) = (HashSet::new(), Vec::new());
    for target in Target::ALL {
        let selector = Selector::new(Hardware::of(target));
        for Listed { problem, .. } in list {
            let plan = selector.plan(problem, &[]).unwrap_or_default();
            let Some(config) = plan.config() else { continue };
            let names = plan.steps.iter().map(|step| step.name());
            let fresh = names.filter(|name| seen.insert(name.clone()));
            choices.extend(fresh.map(|name| Choice { target, name, problem, config }));
        }
    }
    choices
}

pub(crate) struct Subject {
    name: String,
    /// By name: its own, and those that run before or after it.
    kernels: HashMap<String, Kernel>,
    simulator: Simulator,
    launches: Vec<(Plan, Operands)>,
}

impl Subject {
    /// Fails if the kernel itself is flagged, by the static checks or by the simulator.
    pub(crate) fn new(choice: &Choice<'_>) -> Result<Self, Error> {
        let &Choice { target, ref name, problem, config } = choice;
        let selector = Selector::new(Hardware::of(target));
        let force = |size, batch, misalignment, workers| {
            let (small, misalignments) =
                (resize(problem, size, batch), vec![misalignment; problem.inputs.len() + 1]);
            let mut plan = selector.plan_with(&small, &misalignments, config).ok()?;
            let grid = &mut plan.steps.last_mut()?.grid;
            (grid.workers, grid.streamed_tiles) = (workers, u32::from(config.stream) * 2);
            plan.steps.iter().any(|step| step.name() == *name).then_some((
                plan,
                small,
                misalignments,
            ))
        };
        let shaped = shapes(&config).into_iter().filter_map(|(tiles, k_blocks, workers)| {
            let [m, n, k] = sizes(problem, &config, tiles, k_blocks);
            let long = |size, like| alike(like, LONG).max(size);
            let (tall, wide) = (long(m, problem.size[0]), long(n, problem.size[1]));
            let options = [[m, n, k], [tall, n, k], [m, wide, k], [tall, wide, k]];
            options.into_iter().find_map(|size| force(size, 1, 0, workers))
        });
        let mut random = fastrand::Rng::with_seed(4);
        let ragged = (0..200 * RANDOM_LAUNCHES).filter_map(|_| {
            let [m, n, k] = sizes(problem, &config, 1, random.u64(1..4));
            let size = [m, n, k].map(|most| {
                let (size, unit) = (random.u64(1..=most.max(1)), 1 << random.u32(0..5));
                if random.u32(..8) == 0 { size + LONG } else { size }.next_multiple_of(unit)
            });
            force(size, random.u64(1..3), 4 * random.u8(0..2), random.u32(1..4))
        });

        let (mut kernels, mut launches) = (HashMap::new(), Vec::new());
        for (plan, small, misalignments) in shaped.chain(ragged.take(RANDOM_LAUNCHES)) {
            for step in &plan.steps {
                if let Entry::Vacant(entry) = kernels.entry(step.name()) {
                    entry.insert(Kernel::new(step)?);
                }
            }
            launches.push((plan, Operands::random(&small, &misalignments, 1)?));
        }
        let subject =
            Self { name: name.clone(), kernels, simulator: Simulator::new(selector), launches };
        match subject.simulate(subject.kernel()) {
            Outcome::Right => Ok(subject),
            Outcome::BreaksRule(fault) => Err(Error::Fault(fault)),
            Outcome::OtherFault(error) => Err(error),
        }
    }

    pub(crate) fn kernel(&self) -> &Kernel {
        self.kernels.get(&self.name).expect("some small problem has the same kernel")
    }

    /// Runs `mutant` in place of its own kernel, until a launch breaks a rule of the safety checks.
    pub(crate) fn simulate(&self, mutant: &Kernel) -> Outcome {
        let kernel = |name: String| if name == self.name { mutant } else { &self.kernels[&name] };
        let mut outcome = Outcome::Right;
        for (plan, operands) in &self.launches {
            let kernels: Vec<_> = plan.steps.iter().map(|step| kernel(step.name())).collect();
            match self.simulator.check_kernels(plan, &kernels, operands) {
                Ok(_) => {}
                Err(Error::Fault(fault)) if breaks_rule(&mutant.graph, &fault) => {
                    return Outcome::BreaksRule(fault);
                }
                // Each further launch would take as long to give up.
                Err(Error::Fault(fault)) if fault.kind == FaultKind::EndlessLoop => {
                    return Outcome::OtherFault(Error::Fault(fault));
                }
                Err(error) => outcome = Outcome::OtherFault(error),
            }
        }
        outcome
    }
}

/// What the simulator makes of a kernel.
pub(crate) enum Outcome {
    Right,
    BreaksRule(Box<Fault>),
    /// One that the safety checks do not look for: in global memory, in values, or in the launch.
    OtherFault(Error),
}

fn breaks_rule(graph: &KernelGraph, fault: &Fault) -> bool {
    use FaultKind::*;
    let mut globals =
        graph.signature.buffers.values().iter().filter(|buffer| buffer.shared().is_none());
    match fault.kind {
        Race | OutOfBounds => {
            !globals.any(|buffer| fault.cause.contains(&format!("`{}`", buffer.name)))
        }
        MissingFence | InFlight | Barrier | AbsentWorkgroup | Divergence | EarlyAccess
        | Deadlock => true,
        _ => false,
    }
}

/// Clusters' tiles, k-blocks of 128 bytes, and workers; the quickest launch first.
fn shapes(config: &Config) -> [(u64, u64, u32); 3] {
    // A pipeline has at most so many k-blocks, and no more than shared memory holds.
    let in_flight = (config.stages * config.k_blocks).min(1816 / (config.tile[0] + config.tile[1]));
    match config.cluster {
        Cluster::Split(parts) => [(1, 1, 1), (2, 3, 1), (1, (parts * (in_flight + 2)).into(), 1)],
        _ if config.stream => [(1, 3, 3), (3, 5, 3), (4, (in_flight + 2).into(), 1)],
        _ => [
            (1, 2, 1),
            (3, 1, 2),
            (2 * u64::from(config.ping_pong_consumers) + 1, (in_flight + 1).into(), 1),
        ],
    }
}

/// A size a little below `wanted`, with the alignment of `size`.
fn alike(size: u64, wanted: u64) -> u64 {
    let whole = wanted.saturating_sub(2 * ALIGNMENT).next_multiple_of(ALIGNMENT);
    whole + size.saturating_sub(1) % ALIGNMENT + 1
}

/// Sizes with about so many tiles and k-blocks, and with the problem's alignment.
fn sizes(problem: &Problem, config: &Config, tiles: u64, k_blocks: u64) -> [u64; 3] {
    let [m, n, k] = problem.size;
    let mut extent = config.tile.map(u64::from);
    match config.cluster {
        Cluster::Down => extent[0] *= 2,
        Cluster::Across => extent[1] *= 2,
        _ => {}
    }
    // A tile's columns run along the result's contiguous axis, unless it is swapped.
    if (problem.d.strides[1] != 1) != config.swap {
        extent.reverse();
    }
    extent[usize::from(n * extent[0] > m * extent[1])] *= tiles;
    let k_block = 128 / u64::from(problem.inputs[0].element.bytes());
    [alike(m, extent[0]).min(m), alike(n, extent[1]).min(n), alike(k, k_blocks * k_block)]
}

/// The same problem on dense tensors of another size.
fn resize(problem: &Problem, size: [u64; 3], batch: u64) -> Problem {
    let resize = |role: Role, tensor: &Tensor| {
        let [rows, cols] = role.shape(size);
        let strides = if tensor.strides[1] == 1 { [cols, 1] } else { [1, rows] };
        Tensor { strides, batch_stride: rows * cols, ..*tensor }
    };
    let roles = problem.expression.operands().iter().map(|operand| operand.role);
    let inputs = roles.zip(&problem.inputs).map(|(role, tensor)| resize(role, tensor)).collect();
    Problem { size, batch, inputs, d: resize(Role::Matrix, &problem.d), ..problem.clone() }
}
