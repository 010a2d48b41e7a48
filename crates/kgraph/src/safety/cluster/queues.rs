//! A wave's asynchronous work, and the accumulators that its products own.

use super::{
    Cluster, Site,
    memory::{Access, Kind, Receipt},
};
use crate::{
    MatrixShape,
    expr::Vars,
    op::{Queue, SharedMatrix},
    safety::{
        Rule,
        areas::Shape,
        demands::{ACCUMULATORS, Demands},
        lanes::{Mask, Source},
        walker::Trust,
    },
    signature::SHARED_ALIGN,
};

struct Unfinished {
    queue: Queue,
    line: usize,
    lanes: Mask,
    /// How many groups were closed since it started, its own included.
    commits: u32,
    receipt: Option<Receipt>,
    accumulator: Demands,
}

#[derive(Default)]
pub(super) struct Queues {
    unfinished: Vec<Unfinished>,
    /// The accumulators of unfinished products.
    owned: Demands,
    /// The accumulators that nothing but products has used since a fence.
    fenced: Demands,
    /// How many products were started, and the line of the last.
    products: (u32, usize),
}

impl Queues {
    pub(super) fn start(
        &mut self,
        queue: Queue,
        line: usize,
        lanes: Mask,
        receipt: Option<Receipt>,
        accumulator: Demands,
    ) {
        self.owned |= accumulator;
        self.unfinished.push(Unfinished { queue, line, lanes, commits: 0, receipt, accumulator });
    }

    pub(super) fn fence(&mut self) {
        self.fenced = ACCUMULATORS;
    }
}

impl Cluster<'_, '_, '_> {
    pub(super) fn product(
        &mut self,
        site: Site,
        shape: MatrixShape,
        acc: Vars,
        operands: [&SharedMatrix; 2],
    ) {
        let accumulator = self.explorer.table.accumulator(acc);
        let queues = &mut self.waves[site.wave].queues;
        queues.products = (queues.products.0 + 1, site.line);
        if accumulator & !queues.fenced != 0 {
            self.report(Rule::MatrixFence, None, &[site.line], |_| {
                "no matrix fence stands between this product and the last other use of its accumulator".into()
            });
        }
        for (operand, rows) in operands.into_iter().zip([shape.m, shape.n]) {
            let SharedMatrix { at, element, swizzle, group_stride, panel_stride } = *operand;
            let value = self.get(site, at.offset);
            let offset = self.agreed(site, value, "where an operand is");
            let (lines, along) =
                if panel_stride.is_some() { (shape.k, rows) } else { (rows, shape.k) };
            let shape = Shape::Operand {
                lines,
                bytes: along * element.bytes(),
                swizzle,
                group_stride,
                panel_stride: panel_stride.unwrap_or(swizzle.width()),
                phase: (self.extent(at.buffer).start + offset) as u32 % SHARED_ALIGN,
            };
            let walker = &self.waves[site.wave].walker;
            let trust = if value.source == Source::Exact { walker.trust } else { Trust::Unsure };
            let (rank, lanes) = (self.rank(site), walker.lanes);
            let access = Access {
                kind: Kind::Product,
                buffer: at.buffer,
                rank,
                offset,
                shape,
                done: None,
                trust,
            };
            let receipt = self.access(site, access);
            self.waves[site.wave].queues.start(
                Queue::Matrix,
                site.line,
                lanes,
                receipt,
                accumulator,
            );
        }
    }

    pub(super) fn commit(&mut self, site: Site, queue: Queue) {
        let lanes = self.lanes(site);
        let unfinished = &mut self.waves[site.wave].queues.unfinished;
        self.explorer.evaluator.work += unfinished.len() as u64 / 8;
        for work in unfinished {
            work.commits += u32::from(work.queue == queue && work.lanes & lanes != 0);
        }
    }

    pub(super) fn wait(&mut self, site: Site, queue: Queue, pending: u32) {
        let wave = &mut self.waves[site.wave];
        self.explorer.evaluator.work += wave.queues.unfinished.len() as u64 / 4;
        wave.queues.owned = 0;
        wave.queues.unfinished.retain_mut(|work| {
            let lanes = work.lanes;
            if work.queue == queue && work.commits > pending {
                work.lanes &= !wave.walker.lanes;
            }
            if work.lanes != 0 {
                wave.queues.owned |= work.accumulator;
            } else if let Some(receipt) = work.receipt {
                // Each lane knows that the whole wave's share of a product is done.
                self.memory.finish(
                    receipt,
                    wave.clock.now(if queue == Queue::Matrix { 1 } else { lanes }),
                );
            }
            work.lanes != 0
        });
    }

    pub(super) fn use_accumulators(&mut self, site: Site, used: Demands) {
        let queues = &mut self.waves[site.wave].queues;
        queues.fenced &= !used;
        if queues.owned & used != 0 {
            self.explorer.evaluator.work += queues.unfinished.len() as u64 / 8;
            let product = queues.unfinished.iter().rfind(|work| work.accumulator & used != 0);
            let lines = [site.line, product.map_or(site.line, |work| work.line)];
            self.report(Rule::AccumulatorWait, None, &lines, |_| {
                "an accumulator is used before the wait for its product".into()
            });
        }
    }

    pub(super) fn check_queues_at_exit(&mut self, wave: usize) {
        let unfinished = std::mem::take(&mut self.waves[wave].queues.unfinished);
        for (queue, what) in [
            (Queue::Matrix, "matrix product"),
            (Queue::Copy, "asynchronous copy"),
            (Queue::TensorStore, "tensor store"),
        ] {
            let lines: Vec<_> = unfinished
                .iter()
                .rev()
                .filter(|work| work.queue == queue)
                .map(|work| work.line)
                .collect();
            if !lines.is_empty() {
                self.report(Rule::FinishedAtExit, None, &lines, |names| {
                    format!("{} ends without a commit and a wait for this {what}", names.wave(wave))
                });
            }
        }
    }

    /// The waves of a matrix group must have started the same products.
    pub(super) fn check_matrix_groups(&mut self) {
        let size = self.explorer.evaluator.graph.target.matrix_group_waves.max(1) as usize;
        for wave in 0..self.waves.len() {
            let (count, line) = self.waves[wave].queues.products;
            let (first, rank) =
                (wave - wave % self.waves_per_rank % size, wave / self.waves_per_rank);
            let started = |other| {
                if self.waves_of(rank).contains(&other) {
                    self.waves[other].queues.products.0
                } else {
                    0
                }
            };
            if (first..first + size).any(|other| started(other) < count) && !self.derailed {
                self.report(Rule::Convergence, None, &[line], |names| {
                    format!(
                        "{} starts products that the rest of its matrix group does not",
                        names.wave(wave)
                    )
                });
            }
        }
    }
}
