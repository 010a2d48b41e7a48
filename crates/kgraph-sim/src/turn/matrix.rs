//! Matrix instructions: their operands, and who owns their accumulators.

use std::{array::from_fn, mem, ops::Range};

use kgraph::{
    DataType, ExprId, Id, MatrixShape,
    expr::Vars,
    op::{MatrixOperand, Queue, ScaledFragment, SharedMatrix},
};
use multiversion::multiversion;

use super::{Outcome, Turn, tensor::Swizzler};
use crate::{
    Fault, FaultKind,
    cluster::{Operands, Status},
    lanes::{Row, WARPGROUP},
    mfma,
    order::{Class, PIECE, Stamp, Strand},
    product::{self, K_BYTES, Operand, WARP},
    registers::{Registers, Slot},
};

impl<const LANES: usize> Turn<'_, '_, LANES> {
    pub(super) fn matrix(
        &mut self,
        shape: MatrixShape,
        acc: Vars,
        operands: [&MatrixOperand; 2],
        accumulate: ExprId,
    ) -> Outcome {
        let keep = self.agreed(accumulate, "whether to accumulate")? != 0;
        match operands {
            _ if LANES == mfma::LANES => self.mfma(shape, acc, operands.map(|it| *it), keep),
            [a, MatrixOperand::Shared(b)] => self.warpgroup_product(shape, acc, a, b, keep),
            [&MatrixOperand::Registers(a, left), &MatrixOperand::Registers(b, right)] => {
                self.wave_product(acc, [a, b], [left, right], keep)
            }
            _ => Err(self.fault(FaultKind::Malformed, "no product has only A in shared memory")),
        }
    }

    fn mfma(
        &mut self,
        shape: MatrixShape,
        acc: Vars,
        operands: [MatrixOperand; 2],
        keep: bool,
    ) -> Outcome {
        let mut read = self.program.code[self.pc].op.fragments().skip(usize::from(!keep));
        read.try_for_each(|vars| self.check_defined(vars))?;
        let (registers, product) = (&mut self.machine.registers, &mut self.machine.mfma);
        for (side, operand) in product.sides.iter_mut().zip(operands) {
            side.decode(shape, operand, |var| {
                let row = registers.row(var.index() as Slot);
                from_fn(|lane| row[lane])
            });
        }
        let start = registers.spread(acc.first.index() as Slot, acc.len);
        let sums = &mut registers.words().as_chunks_mut().0[start..][..acc.len as usize];
        mfma::multiply(product, sums, keep);
        self.cluster.work += 32;
        Ok(())
    }

    fn wave_product(
        &mut self,
        acc: Vars,
        [a, b]: [Vars; 2],
        elements: [DataType; 2],
        keep: bool,
    ) -> Outcome {
        [a, b]
            .into_iter()
            .chain(keep.then_some(acc))
            .try_for_each(|vars| self.check_defined(vars))?;
        let (registers, product) = (&mut self.machine.registers, &mut self.machine.product);
        let [left, right] = &mut product.sides;
        decode_fragment(left, elements[0], &left_fragment(registers, a));
        decode_fragment(right, elements[1], &[[0, 1].map(|index| words(registers, b, index))]);
        let start = registers.spread(acc.first.index() as Slot, acc.len);
        product::multiply(product, registers.words(), &[start], keep);
        self.cluster.work += 32;
        Ok(())
    }

    /// The waves of a group meet here, which orders nothing, and the last computes for all.
    fn warpgroup_product(
        &mut self,
        shape: MatrixShape,
        acc: Vars,
        a: &MatrixOperand,
        b: &SharedMatrix,
        accumulate: bool,
    ) -> Outcome {
        let left =
            if let MatrixOperand::Shared(a) = a { self.agreed(a.at.offset, "`a`")? } else { 0 };
        let operands = Operands { offsets: [left, self.agreed(b.at.offset, "`b`")?], accumulate };
        let index = self.me % self.program.grid.waves;
        let group = self.me - index % WARPGROUP..self.me - index % WARPGROUP + WARPGROUP;
        if index - index % WARPGROUP + WARPGROUP > self.program.grid.waves {
            return Err(self.fault(FaultKind::Divergence, "the wave is in no whole warpgroup"));
        }
        self.wave().products += 1;
        self.claim_registers(acc, operands.accumulate)?;
        if let MatrixOperand::Registers(a, _) = *a {
            self.claim_registers(a, true)?;
        }
        let stamp = Stamp {
            actor: self.program.grid.actors.of(Strand::Matrix, group.start),
            time: self.wave().products,
            ..self.stamp(Strand::Matrix, Class::Product, Self::ALL)
        };
        self.enqueue(Queue::Matrix, stamp);
        let mut present = 1;
        for (index, wave) in group.clone().zip(&self.cluster.waves[group.clone()]) {
            let Status::Product(theirs) = wave.status else { continue };
            if (wave.pc, theirs) != (self.pc, operands) {
                let cause = "the waves of a warpgroup disagree on the product";
                let other = self.program.site(wave.pc, self.cluster.index, index);
                return Err(self.fault(FaultKind::Divergence, cause).at(other));
            }
            present += 1;
        }
        if present < WARPGROUP {
            self.block(Status::Product(operands));
            return Ok(());
        }

        match a {
            MatrixOperand::Shared(a) => {
                self.read_operand(a, operands.offsets[0], shape.m, stamp, group.clone(), 0)?
            }
            &MatrixOperand::Registers(a, element)
            | &MatrixOperand::Scaled(ScaledFragment { vars: a, element, .. }) => {
                let registers = &mut self.machine.registers;
                let blocks: [_; WARPGROUP] = from_fn(|wave| {
                    registers.select(self.first + group.start + wave);
                    left_fragment(registers, a)
                });
                registers.select(self.first + self.me);
                decode_fragment(&mut self.machine.product.sides[0], element, blocks.as_flattened());
            }
        }
        self.read_operand(b, operands.offsets[1], shape.n, stamp, group.clone(), 1)?;
        let (registers, product) = (&mut self.machine.registers, &mut self.machine.product);
        let starts: [_; WARPGROUP] = from_fn(|wave| {
            registers.select(self.first + group.start + wave);
            registers.spread(acc.first.index() as Slot, acc.len)
        });
        registers.select(self.first + self.me);
        product::multiply(product, registers.words(), &starts, operands.accumulate);
        self.cluster.work += 4 * u64::from(shape.m + shape.n);
        group.for_each(|wave| self.pass(wave));
        Ok(())
    }

    /// Checks, records and decodes a group's read of one side of its product.
    fn read_operand(
        &mut self,
        matrix: &SharedMatrix,
        offset: i64,
        rows: u32,
        stamp: Stamp,
        group: Range<usize>,
        side: usize,
    ) -> Outcome {
        let place = self.place(matrix.at.buffer);
        let (name, extent) = (place.name, self.extent(place));
        let start = self.position(place, offset, PIECE, PIECE)?;
        let width = matrix.swizzle.width() as usize;
        let used = if matrix.panel_stride.is_some() { PIECE } else { K_BYTES as usize };
        if start % (8 * width) + used > width {
            let cause = format!("offset {offset} of `{name}` is not in the first row of a group");
            return Err(self.fault(FaultKind::Misaligned, cause));
        }
        let mut blocks = mem::take(&mut self.machine.blocks);
        let span = locate_blocks(matrix, start, rows as usize, &mut blocks);
        if span.start < extent.start || span.end > extent.end {
            let size = extent.len();
            let cause =
                format!("the operand at offset {offset} leaves the {size} bytes of `{name}`");
            return Err(self.fault(FaultKind::OutOfBounds, cause));
        }
        self.read_pieces(place, blocks.as_flattened().iter().map(|&at| at as usize), stamp, group)?;
        let operand = &mut self.machine.product.sides[side];
        decode_shared(operand, matrix, &blocks, self.cluster.shared.as_chunks().0);
        self.machine.blocks = blocks;
        Ok(())
    }

    /// Hands registers to the wave's latest product.
    fn claim_registers(&mut self, acc: Vars, is_read: bool) -> Outcome {
        if is_read {
            self.check_defined(acc)?;
        }
        let first = self.program.slots.accumulators[acc.first.index()].unwrap_or(0) as usize;
        let wave = &mut self.cluster.waves[self.me];
        let finished = wave.knowledge.time(self.program.grid.actors.of(Strand::Matrix, self.me), 0);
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
                if !op.fragments().any(|theirs| theirs == acc) {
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

/// One register of a fragment. Only waves of that width get to run a product.
fn words<const LANES: usize>(registers: &Registers<LANES>, vars: Vars, index: u32) -> Row<WARP> {
    let row = registers.row(vars.at(index).index() as Slot);
    from_fn(|lane| row[lane])
}

/// Its registers alternate between the upper and the lower 8 rows.
fn left_fragment<const LANES: usize>(
    registers: &Registers<LANES>,
    vars: Vars,
) -> [[Row<WARP>; 2]; 2] {
    [[0, 2], [1, 3]].map(|half| half.map(|index| words(registers, vars, index)))
}

/// The positions of the pieces that hold 8 rows of an operand: each row's first half and then each
/// row's second, or, where rows are contiguous, a piece for each `k`.
pub(crate) type Block = [u32; 16];

/// Fills `blocks` for the operand at `start`. Returns the span of its bytes.
#[multiversion(targets("x86_64+avx2+fma"))]
fn locate_blocks(
    matrix: &SharedMatrix,
    start: usize,
    rows: usize,
    blocks: &mut Vec<Block>,
) -> Range<usize> {
    let (width, swizzle) = (matrix.swizzle.width(), Swizzler::new(matrix.swizzle));
    let piece = PIECE as u32;
    let half = if matrix.panel_stride.is_some() { matrix.group_stride } else { piece };
    let (mut low, mut high) = (u32::MAX, 0);
    blocks.resize(rows / 8, [0; 16]);
    for (index, block) in (0..).zip(blocks) {
        let byte = index * piece;
        let offset = match matrix.panel_stride {
            Some(stride) => (byte >> width.ilog2()) * stride + (byte & (width - 1)),
            None => index * matrix.group_stride,
        };
        for at in 0..16 {
            let plain = start as u32 + offset + at / 8 * half + at % 8 * width;
            block[at as usize] = swizzle.apply(plain as usize) as u32;
        }
        for &position in &*block {
            (low, high) = (low.min(position), high.max(position));
        }
    }
    low as usize..high as usize + PIECE
}

#[multiversion(targets("x86_64+avx2+fma"))]
fn decode_shared(
    operand: &mut Operand,
    matrix: &SharedMatrix,
    blocks: &[Block],
    shared: &[[u8; PIECE]],
) {
    let piece = |position: u32| &shared[position as usize / PIECE];
    operand.start(matrix.element, blocks.len());
    for (index, block) in blocks.iter().enumerate() {
        if matrix.panel_stride.is_some() {
            for (k, &position) in block.iter().enumerate() {
                let elements = piece(position).as_chunks().0;
                operand.set_octet(
                    index,
                    k,
                    from_fn(|row| u16::from_le_bytes(elements[row]).into()),
                );
            }
        } else {
            let mut words = [[0; 8]; 8];
            for (at, &position) in block.iter().enumerate() {
                for (word, bytes) in piece(position).as_chunks().0.iter().enumerate() {
                    words[at / 8 * 4 + word][at % 8] = u32::from_le_bytes(*bytes);
                }
            }
            operand.set_rows(index, &words);
        }
    }
}

/// Of the 8 words along `k` of row `g`, lane `4g + t` holds words `t` and `t + 4`.
#[multiversion(targets("x86_64+avx2+fma"))]
fn decode_fragment(operand: &mut Operand, element: DataType, blocks: &[[Row<WARP>; 2]]) {
    operand.start(element, blocks.len());
    for (index, halves) in blocks.iter().enumerate() {
        let mut words = [[0; 8]; 8];
        for word in 0..8 {
            for row in 0..8 {
                words[word][row] = halves[word / 4][4 * row + word % 4];
            }
        }
        operand.set_rows(index, &words);
    }
}
