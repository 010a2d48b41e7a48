//! Matrix instructions: their operands, and who owns their accumulators.

use std::{array::from_fn, ops::Range};

use kgraph::{
    DataType, ExprId, Id, MatrixShape, Op,
    expr::Vars,
    op::{Queue, SharedMatrix},
};
use multiversion::multiversion;

use super::{Outcome, Turn, tensor::swizzled};
use crate::{
    Fault, FaultKind,
    cluster::{Operands, Status, Wave},
    lanes::{ALL, GROUP, Row},
    order::{Class, Stamp, Strand},
    product::{self, DEPTH_BYTES, Operand},
    registers::Slot,
};

impl Turn<'_, '_> {
    /// Of the 8 words along `k` of row `g`, lane `4g + t` holds words `t` and `t + 4`. The left
    /// fragment alternates between the upper and the lower 8 rows.
    pub(super) fn matrix(&mut self, element: DataType, acc: Vars, a: Vars, b: Vars) -> Outcome {
        [acc, a, b].into_iter().try_for_each(|vars| self.check_defined(vars))?;
        let (registers, product) = (&mut self.machine.registers, &mut self.machine.product);
        let row = |vars: Vars, index| registers.row(vars.at(index).index() as Slot);
        product.left.clear();
        product.right.clear();
        decode_fragment(&mut product.left, element, &[row(a, 0), row(a, 2)]);
        decode_fragment(&mut product.left, element, &[row(a, 1), row(a, 3)]);
        decode_fragment(&mut product.right, element, &[row(b, 0), row(b, 1)]);
        let start = registers.spread(acc.first.index() as Slot, acc.len);
        product::multiply(product, registers.rows(), &[start], true);
        self.cluster.work += 32;
        Ok(())
    }

    /// The waves of a group meet here, which orders nothing, and the last computes for all.
    pub(super) fn matrix_async(
        &mut self,
        shape: MatrixShape,
        acc: Vars,
        [a, b]: [&SharedMatrix; 2],
        accumulate: ExprId,
    ) -> Outcome {
        let operands = Operands {
            offsets: [self.agreed(a.at.offset, "`a`")?, self.agreed(b.at.offset, "`b`")?],
            accumulate: self.agreed(accumulate, "whether to accumulate")? != 0,
        };
        let index = self.me % self.program.grid.waves;
        let group = self.me - index % GROUP..self.me - index % GROUP + GROUP;
        if index - index % GROUP + GROUP > self.program.grid.waves {
            return Err(self.fault(FaultKind::Divergence, "the wave is in no whole matrix group"));
        }
        self.claim_accumulators(acc, operands.accumulate)?;
        let stamp = Stamp {
            actor: self.program.grid.actors.of(Strand::Matrix, group.start),
            time: self.wave().products,
            ..self.stamp(Strand::Matrix, Class::Product, ALL)
        };
        self.enqueue(Queue::Matrix, stamp);
        let mut present = 1;
        for (index, wave) in group.clone().zip(&self.cluster.waves[group.clone()]) {
            let Status::Product(theirs) = wave.status else { continue };
            if (wave.pc, theirs) != (self.pc, operands) {
                let cause = "the waves of a matrix group disagree on the product";
                let other = self.program.site(wave.pc, self.cluster.index, index);
                return Err(self.fault(FaultKind::Divergence, cause).at(other));
            }
            present += 1;
        }
        if present < GROUP {
            self.block(Status::Product(operands));
            return Ok(());
        }

        let left = self.read_operand(a, operands.offsets[0], shape.m, &stamp, group.clone())?;
        let right = self.read_operand(b, operands.offsets[1], shape.n, &stamp, group.clone())?;
        let (registers, product) = (&mut self.machine.registers, &mut self.machine.product);
        decode_shared(&mut product.left, &left, &self.cluster.shared);
        decode_shared(&mut product.right, &right, &self.cluster.shared);
        let starts: [_; GROUP] = from_fn(|wave| {
            registers.select(self.first + group.start + wave);
            registers.spread(acc.first.index() as Slot, acc.len)
        });
        registers.select(self.first + self.me);
        product::multiply(product, registers.rows(), &starts, operands.accumulate);
        self.cluster.work += 4 * u64::from(shape.m + shape.n);
        group.for_each(|wave| self.pass(wave));
        Ok(())
    }

    /// Checks and records a group's read of one operand.
    fn read_operand(
        &mut self,
        matrix: &SharedMatrix,
        offset: i64,
        rows: u32,
        stamp: &Stamp,
        group: Range<usize>,
    ) -> Outcome<Stored> {
        let place = self.place(matrix.at.buffer);
        let start = self.position(place, offset, 16, 16)?;
        let stored = Stored { matrix: *matrix, start, rows: rows as usize };
        let width = matrix.swizzle.width() as usize;
        let used = if matrix.panel_stride.is_some() { 16 } else { DEPTH_BYTES as usize };
        if start % (8 * width) + used > width {
            let name = place.name;
            let cause = format!("offset {offset} of `{name}` is not in the first line of a group");
            return Err(self.fault(FaultKind::Misaligned, cause));
        }
        let extent = self.extent(place);
        let (waves, shadow) = (&self.cluster.waves[group], &mut self.cluster.shadow);
        let mut last_checked = Stamp::default();
        let mut ordered = |earlier: &Stamp| {
            let is_ordered = *earlier == last_checked
                || waves.iter().all(|wave| wave.knowledge.orders(earlier, Class::Product, ALL));
            last_checked = *earlier;
            is_ordered
        };
        let outcome = stored.try_for_each_run(|run| {
            if run.start < extent.start || run.end > extent.end {
                return Err(None);
            }
            shadow.access(run, stamp, &mut ordered).map_err(Some)
        });
        match outcome {
            Ok(()) => Ok(stored),
            Err(None) => {
                let (name, size) = (place.name, extent.len());
                let cause =
                    format!("the operand at offset {offset} leaves the {size} bytes of `{name}`");
                Err(self.fault(FaultKind::OutOfBounds, cause))
            }
            Err(Some(conflict)) => {
                // The wave that knows least tells a race from a missing fence.
                let follows = |wave: &&Wave| wave.knowledge.orders(&last_checked, Class::Read, ALL);
                let knowledge = &waves.iter().min_by_key(follows).unwrap_or(&waves[0]).knowledge;
                Err(self.conflict(place, conflict, Class::Product, knowledge, ALL))
            }
        }
    }

    fn claim_accumulators(&mut self, acc: Vars, accumulate: bool) -> Outcome {
        if accumulate {
            self.check_defined(acc)?;
        }
        let first = self.program.slots.accumulators[acc.first.index()].unwrap_or(0) as usize;
        let wave = &mut self.cluster.waves[self.me];
        let finished = wave.knowledge.time(self.program.grid.actors.of(Strand::Matrix, self.me), 0);
        wave.products += 1;
        let mut compatible = self.pc as u32;
        for state in &mut wave.accumulators[first..][..acc.len as usize] {
            let pc = state.pc;
            if state.fences >= wave.matrix_fences {
                let cause = "no matrix fence separates it from the last use of its accumulators";
                let fault = self.fault(FaultKind::MissingFence, cause);
                return Err(if pc == u32::MAX { fault } else { self.with_own(fault, pc) });
            }
            if state.product > finished && pc != compatible {
                let op = self.program.code[pc as usize].op;
                if !matches!(op, Op::MatrixAsync { acc: theirs, .. } if *theirs == acc) {
                    let cause = "a product of another shape still owns some of its accumulators";
                    return Err(self.with_own(self.fault(FaultKind::InFlight, cause), pc));
                }
                compatible = pc;
            }
            (state.product, state.pc) = (wave.products, self.pc as u32);
        }
        Ok(())
    }

    /// Checks and records an ordinary access to accumulators.
    pub(super) fn touch_accumulators(&mut self, positions: &[u32]) -> Outcome {
        let wave = &mut self.cluster.waves[self.me];
        let finished = wave.knowledge.time(self.program.grid.actors.of(Strand::Matrix, self.me), 0);
        for &position in positions {
            let state = &mut wave.accumulators[position as usize];
            if state.product > finished {
                let (cause, pc) =
                    ("no Wait has covered the product that owns this register", state.pc);
                return Err(self.with_own(self.fault(FaultKind::InFlight, cause), pc));
            }
            (state.fences, state.pc) = (wave.matrix_fences, self.pc as u32);
        }
        Ok(())
    }

    /// Adds another instruction of this wave to a fault.
    fn with_own(&self, fault: Fault, pc: u32) -> Fault {
        fault.at(self.program.site(pc as usize, self.cluster.index, self.me))
    }
}

/// An operand at its position in the cluster's shared memory.
struct Stored {
    matrix: SharedMatrix,
    start: usize,
    rows: usize,
}

impl Stored {
    /// The position, before the swizzle, of byte `byte` along the contiguous dimension of the
    /// `line`th line.
    #[inline(always)]
    fn position(&self, line: usize, byte: usize) -> usize {
        let SharedMatrix { swizzle, group_stride, panel_stride, .. } = self.matrix;
        let bits = swizzle.width().trailing_zeros();
        let panel = (byte >> bits) * panel_stride.unwrap_or(0) as usize;
        let line = line / 8 * group_stride as usize + ((line % 8) << bits);
        self.start + line + panel + (byte & ((1 << bits) - 1))
    }

    /// Visits its bytes in runs that the swizzle keeps together.
    #[inline(always)]
    fn try_for_each_run<E>(
        &self,
        mut visit: impl FnMut(Range<usize>) -> Result<(), E>,
    ) -> Result<(), E> {
        let SharedMatrix { swizzle, group_stride, panel_stride, .. } = self.matrix;
        let (lines, bytes) = match panel_stride {
            Some(_) => (16, 2 * self.rows),
            None => (self.rows, DEPTH_BYTES as usize),
        };
        let strides = swizzle.width() | group_stride | panel_stride.unwrap_or(0);
        let run = 1 << (self.start | bytes | strides as usize).trailing_zeros();
        for line in 0..lines {
            for byte in (0..bytes).step_by(run) {
                let start = swizzled(swizzle, self.position(line, byte)) & !(run - 1);
                visit(start..start + run)?;
            }
        }
        Ok(())
    }
}

#[multiversion(targets("x86_64+avx2+fma"))]
fn decode_shared(operand: &mut Operand, stored: &Stored, shared: &[u8]) {
    let pieces = shared.as_chunks::<16>().0;
    let piece =
        |line, byte| &pieces[swizzled(stored.matrix.swizzle, stored.position(line, byte)) / 16];
    operand.clear();
    for first in (0..stored.rows).step_by(8) {
        if stored.matrix.panel_stride.is_some() {
            for k in 0..16 {
                let elements = piece(k, 2 * first).as_chunks().0;
                let bits = from_fn(|row| u16::from_le_bytes(elements[row]).into());
                operand.push_octet(stored.matrix.element, bits);
            }
        } else {
            let mut words = [[0; 8]; 8];
            for row in 0..8 {
                for half in 0..2 {
                    for (index, word) in
                        piece(first + row, 16 * half).as_chunks().0.iter().enumerate()
                    {
                        words[4 * half + index][row] = u32::from_le_bytes(*word);
                    }
                }
            }
            operand.push_rows(stored.matrix.element, &words);
        }
    }
}

#[multiversion(targets("x86_64+avx2+fma"))]
fn decode_fragment(operand: &mut Operand, element: DataType, halves: &[Row; 2]) {
    let mut words = [[0; 8]; 8];
    for word in 0..8 {
        for row in 0..8 {
            words[word][row] = halves[word / 4][4 * row + word % 4];
        }
    }
    operand.push_rows(element, &words);
}
