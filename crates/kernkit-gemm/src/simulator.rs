//! Running plans on the CPU.

use kgraph::signature::{Memory, Usage};
use kgraph_sim::{Global, Options, Report};
use scratch::ScratchPolicy;

use crate::{
    Cluster, Error, Executor, Kernel, Plan, Problem, Selector, Step,
    command::{Source, View},
    kernel::Memo,
    lower::{Geometry, Slot, Spec},
    verify::{Checked, Mismatch, Operands, zeroed},
};

/// What the simulator does in about a second, in multiply-adds.
const WORK_BUDGET: u64 = 4 << 30;
/// What loading one element of a factor costs it, and storing one of the result.
const LOAD_WORK: u64 = 40;
const STORE_WORK: u64 = 400;
/// A copy of more bytes than this is sampled too.
const COPY_BUDGET: u64 = 4 << 20;

/// Runs the kernels that a GPU would, checking every access.
pub struct Simulator {
    selector: Selector,
    kernels: Memo<Spec, Kernel>,
    /// How many interleavings a check explores. They must all give the same bits.
    pub interleavings: u32,
}

/// The memory of one run of a plan.
struct Memories<'m> {
    /// Each from the multiple of 16 bytes at or before its first element.
    inputs: Vec<&'m [u8]>,
    output: &'m mut [u8],
    scratch: [Vec<u8>; 2],
}

impl Simulator {
    /// For the selector's hardware.
    pub fn new(selector: Selector) -> Self {
        Self { selector, kernels: Memo::default(), interleavings: 1 }
    }

    /// Like [`Executor::check_plan`], with `kernels` in place of the plan's own: one for each step,
    /// made from it and then perhaps edited.
    pub fn check_kernels(
        &self,
        plan: &Plan,
        kernels: &[&Kernel],
        operands: &Operands,
    ) -> Result<Checked, Error> {
        let mut result = zeroed(operands.output_buffer_bytes())?;
        let inputs = operands.buffers().iter().map(Vec::as_slice).collect();
        let mut memories = Memories::new(plan, inputs, &mut result)?;
        let mut last = None;
        for (step, kernel) in plan.steps.iter().zip(kernels) {
            let (step, clusters) = sample(step);
            let is_sampled_copy = clusters.is_some() && matches!(step.spec, Spec::Pack(..));
            let report = memories.simulate(&step, kernel, clusters, self.interleavings)?;
            if is_sampled_copy {
                memories.finish_copies(&step, kernel, &report)?;
            }
            last = step
                .sources(kernel)
                .iter()
                .position(|&source| source == Source::Output)
                .map(|output| (report, output));
        }
        let Some((report, output)) = last else {
            return Ok(Checked { rel_error: 0.0, sampled: None });
        };
        let sampled = (report.workgroups_run < report.workgroups)
            .then_some([report.workgroups_run, report.workgroups]);
        let rel_error =
            operands.judge_written(&result, &report.written[output], sampled.is_none())?;
        Ok(Checked { rel_error, sampled })
    }

    fn kernels(&self, plan: &Plan) -> Result<Vec<std::sync::Arc<Kernel>>, Error> {
        plan.steps.iter().map(|step| self.kernels.get(&step.spec, || Kernel::new(step))).collect()
    }
}

impl Executor for Simulator {
    fn selector(&self) -> &Selector {
        &self.selector
    }

    fn run(&self, problem: &Problem, inputs: &[&[u8]], d: &mut [u8]) -> Result<(), Error> {
        problem.check_slices(inputs, d)?;
        let plan = self.selector.plan(problem, &[])?;
        let mut memories = Memories::new(&plan, inputs.to_vec(), d)?;
        plan.steps
            .iter()
            .zip(self.kernels(&plan)?)
            .try_for_each(|(step, kernel)| memories.simulate(step, &kernel, None, 1).map(drop))
    }

    fn check_plan(&self, plan: &Plan, operands: &Operands) -> Result<Checked, Error> {
        self.check_kernels(
            plan,
            &self.kernels(plan)?.iter().map(|kernel| &**kernel).collect::<Vec<_>>(),
            operands,
        )
    }
}

/// The clusters to run if all are too many: those of the first tile and the last, and one between.
fn sample(step: &Step) -> (Step, Option<Vec<Pick>>) {
    let mut step = step.clone();
    let Spec::Gemm(spec, config) = &step.spec else {
        let is_large = step.copies().map(|(from, _)| from.dense_bytes()).sum::<u64>() > COPY_BUDGET;
        return (step, is_large.then(|| vec![Pick::At(0), Pick::Middle, Pick::Last]));
    };
    let (config, geometry) = (*config, Geometry::new(spec, config));
    let (tiles, steps) = (config.tiles(step.view(Slot::Output).sizes), geometry.steps(step.depth));
    let [rows, cols] = config.tile.map(u64::from);
    let step_work = u64::from(geometry.step)
        * spec.products.len() as u64
        * (rows * cols + LOAD_WORK * (rows + cols));
    let tile_work = (steps * step_work + STORE_WORK * rows * cols)
        * u64::from(config.cluster.tiles().into_iter().product::<u32>());
    let affordable = (WORK_BUDGET / tile_work).max(1);
    if tiles <= affordable {
        return (step, None);
    }
    let streamed = u64::from(step.grid.streamed_tiles);
    let is_split = matches!(config.cluster, Cluster::Split(_));
    if !is_split && !config.stream && tiles / u64::from(step.grid.workers) > affordable {
        // One worker's tiles alone are too many, so they are dealt to more workers.
        step.grid.workers = tiles.div_ceil(2) as u32;
    }
    let workers = u64::from(step.grid.workers);
    let workers_of = |tile: u64| match tile.checked_sub(streamed) {
        Some(whole) => whole % workers..=whole % workers,
        // One more on each side covers the rounding of the shares.
        None => {
            (tile * workers / streamed).saturating_sub(1)
                ..=((tile + 1) * workers).div_ceil(streamed).min(workers - 1)
        }
    };
    let wanted = (affordable / tiles.div_ceil(workers)).clamp(2, 3) as usize;
    let mut clusters: Vec<_> = [tiles - 1, 0, tiles / 2]
        .into_iter()
        .take(wanted)
        .flat_map(workers_of)
        .map(|worker| Pick::At(worker as u32))
        .collect();
    clusters.sort_unstable();
    (step, Some(clusters))
}

/// A cluster of a launch whose size is not known yet.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Pick {
    At(u32),
    Middle,
    Last,
}

impl<'m> Memories<'m> {
    fn new(plan: &Plan, inputs: Vec<&'m [u8]>, output: &'m mut [u8]) -> Result<Self, Error> {
        let [plain, zeros] = ScratchPolicy::ALL.map(|policy| zeroed(plan.scratch_bytes(policy)));
        Ok(Self { inputs, output, scratch: [plain?, zeros?] })
    }

    fn simulate(
        &mut self,
        step: &Step,
        kernel: &Kernel,
        picks: Option<Vec<Pick>>,
        runs: u32,
    ) -> Result<Report, Error> {
        let (arguments, sources, signature) =
            (step.arguments(kernel), step.sources(kernel), &kernel.graph.signature);
        let launched = kernel
            .graph
            .exprs
            .at_launch(&arguments)
            .and_then(|values| values.size(signature.workgroups));
        let last = (launched.unwrap_or(0) as u32 / signature.cluster).saturating_sub(1);
        let clusters = picks.map(|picks| {
            let index = |pick| match pick {
                Pick::At(index) => last.min(index),
                Pick::Middle => last / 2,
                Pick::Last => last,
            };
            let mut clusters: Vec<_> = picks.into_iter().map(index).collect();
            clusters.dedup();
            clusters
        });

        // Each buffer in scratch memory ends where the next begins.
        let [plain, zeros] = self.scratch.each_mut().map(Vec::as_mut_slice);
        let (mut plain, mut zeros, mut output) = (plain, Some(zeros), Some(&mut *self.output));
        let mut order: Vec<_> = (0..sources.len()).collect();
        order.sort_by_key(|&position| std::cmp::Reverse(sources[position]));
        let usages: Vec<_> = signature
            .buffers
            .values()
            .iter()
            .filter_map(|buffer| match buffer.memory {
                Memory::Global { usage, .. } => Some(usage),
                Memory::Shared { .. } => None,
            })
            .collect();
        let mut globals: Vec<_> = sources.iter().map(|_| Global::ReadOnly(&[])).collect();
        for position in order {
            let bytes = match sources[position] {
                Source::Input(input) => {
                    globals[position] = Global::ReadOnly(self.inputs[input]);
                    continue;
                }
                Source::Output => output.take(),
                Source::Zeroed(_) => zeros.take(),
                Source::Scratch(offset) => plain.split_off_mut(offset as usize..),
            };
            let bytes = bytes.unwrap_or_default();
            globals[position] = if usages[position] == Usage::Input {
                Global::ReadOnly(bytes)
            } else {
                Global::Writable(bytes)
            };
        }
        Ok(kgraph_sim::explore(
            &kernel.graph,
            &arguments,
            &mut globals,
            &Options { clusters, ..Options::default() },
            runs,
        )?)
    }

    /// Does on the host what the sampled workgroups of a copy left out, and compares what they did.
    fn finish_copies(
        &mut self,
        step: &Step,
        kernel: &Kernel,
        report: &Report,
    ) -> Result<(), Mismatch> {
        let sources = step.sources(kernel);
        for (from, to) in step.copies() {
            let (Source::Input(input), Source::Scratch(offset)) = (from.source, to.source) else {
                continue;
            };
            let written = sources
                .iter()
                .position(|&source| source == to.source)
                .map(|position| &report.written[position]);
            let (source, copy) = (
                &self.inputs[input][from.skew as usize..],
                &mut self.scratch[0][offset as usize..],
            );
            let run = if from.is_contiguous(1) { from.sizes[1] } else { 1 };
            let bytes = (run * from.element_bytes()) as usize;
            for (batch, line, piece) in ndarray::indices(
                [from.sizes[2], from.sizes[0], from.sizes[1] / run].map(|size| size as usize),
            ) {
                let start = |view: &View| {
                    [line, piece, batch]
                        .into_iter()
                        .zip(view.strides)
                        .map(|(index, stride)| index * stride as usize)
                        .sum::<usize>()
                };
                let (expected, at) = (&source[start(from)..][..bytes], start(to));
                let differs = |written: &kgraph_sim::Written| {
                    let is_wrong = |&byte: &usize| {
                        copy[at + byte] != expected[byte]
                            && written.contains(at + byte..at + byte + 1)
                    };
                    written.overlaps(at..at + bytes).then(|| (0..bytes).find(is_wrong)).flatten()
                };
                if let Some(byte) = written.and_then(differs) {
                    return Err(Mismatch::Copy(at + byte));
                }
                copy[at..at + bytes].copy_from_slice(expected);
            }
        }
        Ok(())
    }
}
