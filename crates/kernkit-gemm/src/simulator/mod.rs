//! Running plans on the CPU.

mod copies;
mod coverage;
mod sample;
mod table;

use kgraph::signature::{Memory, Usage};
use kgraph_sim::{Global, Options, Report, Written};
use scratch::ScratchPolicy;

use self::sample::{Pick, sample};
use crate::{
    Error, Executor, Kernel, Plan, Problem, Selector, Step,
    call::Prepack,
    command::Source,
    kernel::Memo,
    lower::{Resources, Spec},
    verify::{Checked, Mismatch, Operands, zeroed},
};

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
    results: Vec<&'m mut [u8]>,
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
        let mut results =
            operands.result_buffer_bytes().map(zeroed).collect::<Result<Vec<_>, _>>()?;
        let inputs = operands.buffers().iter().map(Vec::as_slice).collect();
        let samples: Vec<_> = plan.steps.iter().map(sample).collect();
        let scratch = ScratchPolicy::ALL.map(|policy| {
            let more = samples.iter().map(|(step, _)| spread_bytes(step)[policy as usize]);
            plan.scratch_bytes(policy) + more.max().unwrap_or(0)
        });
        // For each result, what was written, and whether all workgroups ran.
        let mut written: Vec<_> = results.iter().map(|_| (Written::default(), true)).collect();
        let mut memories =
            Memories::new(scratch, inputs, results.iter_mut().map(Vec::as_mut_slice))?;
        let mut sampled = None;
        for (((step, clusters), planned), kernel) in
            samples.into_iter().zip(&plan.steps).zip(kernels)
        {
            let report = memories.simulate(&step, kernel, clusters, self.interleavings)?;
            let is_sampled = report.workgroups_run < report.workgroups;
            match &step.spec {
                Spec::Pack(..) if is_sampled => memories.finish_copies(&step, kernel, &report)?,
                Spec::Gemm(spec, config) if is_sampled => {
                    match spec.grouped_axis {
                        Some(_) => memories.check_table(planned, spec, config)?,
                        None => coverage::check(planned, spec, config)?,
                    }
                    sampled = Some([report.workgroups_run, report.workgroups]);
                }
                Spec::Thin(..) if is_sampled => {
                    sampled = Some([report.workgroups_run, report.workgroups]);
                }
                _ => {}
            }
            for (source, bytes) in step.sources(kernel).into_iter().zip(report.written) {
                if let Source::Output(index) = source {
                    // Two launches write a grouped product's rows.
                    written[index] = (written[index].0.union(&bytes), !is_sampled);
                }
            }
        }
        Ok(Checked { sampled, ..operands.judge_written(&results, &written)? })
    }

    pub(crate) fn run_plan(
        &self,
        plan: &Plan,
        inputs: &[&[u8]],
        results: &mut [&mut [u8]],
    ) -> Result<(), Error> {
        let mut memories = Memories::new(
            ScratchPolicy::ALL.map(|policy| plan.scratch_bytes(policy)),
            inputs.to_vec(),
            results.iter_mut().map(|it| &mut **it),
        )?;
        plan.steps
            .iter()
            .zip(self.kernels(plan)?)
            .try_for_each(|(step, kernel)| memories.simulate(step, &kernel, None, 1).map(drop))
    }

    fn kernels(&self, plan: &Plan) -> Result<Vec<std::sync::Arc<Kernel>>, Error> {
        plan.steps.iter().map(|step| self.kernels.get(&step.spec, || Kernel::new(step))).collect()
    }
}

impl Executor for Simulator {
    fn selector(&self) -> &Selector {
        &self.selector
    }

    fn simulator(&self) -> Option<&Simulator> {
        Some(self)
    }

    fn run_all(
        &self,
        problem: &Problem,
        inputs: &[&[u8]],
        results: &mut [&mut [u8]],
    ) -> Result<(), Error> {
        problem.check_slices(inputs, results)?;
        self.run_plan(&self.selector.plan(problem, &[])?, inputs, results)
    }

    fn prepack(
        &self,
        prepack: &Prepack,
        operands: &[&[u8]],
        results: &mut [&mut [u8]],
    ) -> Result<(), Error> {
        prepack.check_slices(operands, results)?;
        self.run_plan(&prepack.plan(self.selector.hardware.target, &[])?, operands, results)
    }

    fn check_plan(&self, plan: &Plan, operands: &Operands) -> Result<Checked, Error> {
        self.check_kernels(
            plan,
            &self.kernels(plan)?.iter().map(|kernel| &**kernel).collect::<Vec<_>>(),
            operands,
        )
    }
}

impl<'m> Memories<'m> {
    fn new(
        scratch_bytes: [u64; 2],
        inputs: Vec<&'m [u8]>,
        results: impl Iterator<Item = &'m mut [u8]>,
    ) -> Result<Self, Error> {
        let [plain, zeros] = scratch_bytes.map(zeroed);
        Ok(Self { inputs, results: results.collect(), scratch: [plain?, zeros?] })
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
        let (mut plain, mut zeros) = (plain, Some(zeros));
        let mut results: Vec<_> = self.results.iter_mut().map(|it| Some(&mut **it)).collect();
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
            // The pieces of a concatenation may read one copy.
            let twin = sources.iter().position(|&it| it == sources[position]);
            if let Some(twin) = twin.filter(|&twin| twin < position)
                && let Global::ReadOnly(bytes) = globals[twin]
            {
                globals[position] = Global::ReadOnly(bytes);
                continue;
            }
            let bytes = match sources[position] {
                Source::Input(input) => {
                    globals[position] = Global::ReadOnly(self.inputs[input]);
                    continue;
                }
                Source::Output(index) => results[index].take(),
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

    /// Completes a pack kernel's copies, of which only some workgroups ran.
    fn finish_copies(
        &mut self,
        step: &Step,
        kernel: &Kernel,
        report: &Report,
    ) -> Result<(), Mismatch> {
        for (source, written) in step.sources(kernel).into_iter().zip(&report.written) {
            if let Some((from, to)) = step.copies().find(|(_, to)| to.source == source)
                && let (Source::Input(input), Source::Scratch(offset)) = (from.source, source)
            {
                let source = &self.inputs[input][from.misalignment as usize..];
                copies::finish(
                    (from, source),
                    (to, &mut self.scratch[0][offset as usize..]),
                    written,
                )?;
            }
        }
        Ok(())
    }
}

/// The further scratch memory of a step that was spread over more workers. Stream-K's buffers come last.
fn spread_bytes(step: &Step) -> [u64; 2] {
    match &step.spec {
        Spec::Gemm(spec, config) if step.grid.streamed_tiles > 0 => Resources::new(spec, config)
            .stream_k_bytes(spec, step.grid.workers * config.cluster.size()),
        _ => [0; 2],
    }
}
