//! Loads, stores and copies that lanes address themselves.

use std::{array::from_fn, iter::once};

use kgraph::{
    ExprId, Id,
    expr::Vars,
    op::{Address, Queue},
    signature::Usage,
};

use super::{Outcome, Turn, access::Positions, phase::BARRIER_BYTES};
use crate::{
    FaultKind,
    lanes::{self, Mask, Row},
    order::{Class, Clock, PIECE, Stamp, Strand},
    program::{Place, Space},
    registers::Slot,
};

impl<const LANES: usize> Turn<'_, '_, LANES> {
    pub(super) fn load(
        &mut self,
        dest: Vars,
        from: &Address,
        len: usize,
        guard: ExprId,
        acquire: bool,
    ) -> Outcome {
        let (lanes, place) = (self.holds(guard)?, self.place(from.buffer));
        let mut rows = [[0; LANES]; 4];
        if lanes != 0 {
            let positions = self.locate(from, lanes, len)?;
            let class = if acquire { Class::Acquire } else { Class::Read };
            let (strand, traced) = match place.space {
                // Reads of inputs leave no trace, so no lane needs to release them.
                Space::Global(_, Usage::Input) => (Strand::Read, 0),
                Space::Global(_, Usage::Scratch) if !acquire => (Strand::ScratchRead, lanes),
                _ => (Strand::Read, lanes),
            };
            let stamp = Stamp { lanes, ..self.stamp(strand, class, traced) };
            self.touch_lanes(from, &positions, len, stamp)?;
            let gather = [
                gather::<1, LANES>,
                gather::<2, LANES>,
                gather::<4, LANES>,
                gather::<8, LANES>,
                gather::<16, LANES>,
            ];
            gather[len.ilog2() as usize](self.bytes(place), &positions, lanes, &mut rows);
            if acquire {
                for (lanes, position) in lanes::by_value(lanes, &positions) {
                    self.acquire(place, position, lanes);
                }
            }
        }
        for (var, row) in dest.iter().zip(&rows) {
            self.machine.registers.set_row(var.index() as Slot, self.active, row);
        }
        Ok(())
    }

    pub(super) fn store(
        &mut self,
        to: &Address,
        values: &[ExprId],
        len: usize,
        guard: ExprId,
    ) -> Outcome {
        let (lanes, place) = (self.holds(guard)?, self.place(to.buffer));
        if lanes == 0 {
            return Ok(());
        }
        let rows = self.rows(values, lanes)?;
        let positions = self.locate(to, lanes, len)?;
        let stamp = self.stamp(Strand::Write, Class::Write, lanes);
        self.touch_lanes(to, &positions, len, stamp)?;
        let scatter = [
            scatter::<1, LANES>,
            scatter::<2, LANES>,
            scatter::<4, LANES>,
            scatter::<8, LANES>,
            scatter::<16, LANES>,
        ];
        scatter[len.ilog2() as usize](self.bytes_mut(place), &positions, lanes, &rows);
        if let Space::Global(index, _) = place.space {
            self.machine.memory_changed();
            // Whoever reads this value acquires nothing that was released before it.
            let released = &mut self.machine.globals[index].released;
            if !released.is_empty() {
                for position in lanes::each(lanes).map(|lane| positions[lane]) {
                    (position & !3..position + len)
                        .step_by(4)
                        .for_each(|at| _ = released.remove(&at));
                }
            }
        }
        Ok(())
    }

    pub(super) fn store_async(
        &mut self,
        to: &Address,
        values: &[ExprId],
        stride: usize,
        barrier: &Address,
    ) -> Outcome {
        let (place, vectors) = (self.place(to.buffer), values.len() / 4);
        let firsts = self.locate(to, self.active, PIECE)?;
        let counters = self.locate(barrier, self.active, BARRIER_BYTES)?;
        for lane in lanes::each(self.active) {
            let span = (vectors - 1) * stride + PIECE;
            self.position(place, self.int(to.offset, lane)?, span, PIECE)?;
        }
        let used = self.stamp(Strand::Step, Class::Phase, Self::ALL);
        for (lanes, counter) in lanes::by_value(self.active, &counters) {
            let index = self.open_phase(self.place(barrier.buffer), counter, used, lanes)?;
            // The writes are over when the phase that they count on is.
            let phase = &self.cluster.phase_barriers[index];
            let write = Stamp {
                actor: phase.actor,
                time: phase.time + 1,
                class: Class::AsyncWrite,
                ..used
            };
            self.visit(self.rank_of(counter), lanes, write)?;
            for (vector, values) in values.chunks(4).enumerate() {
                let positions = firsts.map(|first| first.wrapping_add(vector * stride));
                let runs = lanes::each(lanes).map(|lane| positions[lane]..positions[lane] + PIECE);
                self.touch(place, runs, write, lanes)?;
                let rows = self.rows(values, lanes)?;
                scatter::<PIECE, LANES>(self.bytes_mut(place), &positions, lanes, &rows);
            }
            let bytes = vectors * PIECE * lanes.count_ones() as usize;
            self.contribute(index, write, 0, -(bytes as i64))?;
        }
        Ok(())
    }

    pub(super) fn acquire(&mut self, place: &Place<'_>, position: usize, lanes: Mask) {
        if let Space::Global(index, _) = place.space
            && let Some(released) = self.machine.globals[index].released.get(&position)
        {
            let clock = Clock::import(released, self.cluster.index);
            self.knowledge().learner(lanes).join(&clock);
        }
    }

    pub(super) fn load_matrix(&mut self, dest: Vars, from: &Address, transpose: bool) -> Outcome {
        let stamp = self.stamp(Strand::Read, Class::Read, Self::ALL);
        let positions = self.touch_matrices(from, dest.len as usize, stamp)?;
        for (var, positions) in dest.iter().zip(positions.as_chunks::<8>().0) {
            let mut pieces = [[0; PIECE]; 8];
            for (piece, &position) in pieces.iter_mut().zip(positions) {
                piece.copy_from_slice(&self.cluster.shared[position..][..PIECE]);
            }
            let pieces = if transpose { transposed(&pieces) } else { pieces };
            let words = pieces.as_flattened().as_chunks().0;
            let row = from_fn(|lane| u32::from_le_bytes(words[lane]));
            self.machine.registers.set_row(var.index() as Slot, Self::ALL, &row);
        }
        Ok(())
    }

    pub(super) fn store_matrix(
        &mut self,
        to: &Address,
        values: &[ExprId],
        transpose: bool,
    ) -> Outcome {
        let rows = self.rows(values, Self::ALL)?;
        let stamp = self.stamp(Strand::Write, Class::Write, Self::ALL);
        let positions = self.touch_matrices(to, values.len(), stamp)?;
        for (row, positions) in rows[..values.len()].iter().zip(positions.as_chunks::<8>().0) {
            let mut pieces = [[0; PIECE]; 8];
            pieces.as_flattened_mut().copy_from_slice(row.map(u32::to_le_bytes).as_flattened());
            let pieces = if transpose { transposed(&pieces) } else { pieces };
            for (piece, &position) in pieces.iter().zip(positions) {
                self.cluster.shared[position..][..PIECE].copy_from_slice(piece);
            }
        }
        Ok(())
    }

    /// Each row of a matrix is spread over several lanes, so it counts as accessed by them all.
    fn touch_matrices(
        &mut self,
        at: &Address,
        count: usize,
        stamp: Stamp,
    ) -> Outcome<Positions<LANES>> {
        let positions = self.locate(at, lanes::below(8 * count), PIECE)?;
        let (place, pieces) = (self.place(at.buffer), positions[..8 * count].iter().copied());
        if stamp.class == Class::Read {
            self.read_pieces(place, pieces, stamp, self.me..self.me + 1)?;
        } else {
            self.touch(place, pieces.map(|piece| piece..piece + PIECE), stamp, Self::ALL)?;
        }
        Ok(positions)
    }

    pub(super) fn copy(&mut self, to: &Address, from: &Address, source_bytes: ExprId) -> Outcome {
        let (active, source) = (self.active, self.place(from.buffer));
        let Space::Global(index, _) = source.space else { return Ok(()) };
        let (lens, targets) = (self.row(source_bytes, active)?, self.locate(to, active, PIECE)?);
        let reading = active & lanes::such_that(&lens, |len| len != 0);
        let offsets = self.wide(from.offset, reading)?;
        let mut starts = [0; LANES];
        for lane in lanes::each(reading) {
            if lens[lane] as usize > PIECE {
                let cause = format!("lane {lane} reads {} of 16 bytes", lens[lane] as i32);
                return Err(self.fault(FaultKind::Domain, cause));
            }
            starts[lane] = self.position(source, offsets[lane], lens[lane] as usize, PIECE)?;
        }
        self.check_room(from, reading, |lane| lens[lane] as usize)?;
        let bytes = |lane: usize| starts[lane]..starts[lane] + lens[lane] as usize;
        let read = self.stamp(Strand::Copy, Class::Read, active);
        if reading != 0 {
            self.admit(source, reading)?;
        }
        if self.machine.globals[index].shadow.is_some() {
            for lane in lanes::each(reading) {
                self.touch(
                    source,
                    once(bytes(lane)),
                    Stamp { lanes: 1 << lane, ..read },
                    1 << lane,
                )?;
            }
        }
        let write = Stamp { class: Class::Write, ..read };
        self.touch_lanes(to, &targets, PIECE, write)?;
        self.enqueue(Queue::Copy, write);
        for lane in lanes::each(active) {
            let data = &self.machine.globals[index].bytes()[bytes(lane)];
            let target = &mut self.cluster.shared[targets[lane]..][..PIECE];
            if data.len() == PIECE {
                target.copy_from_slice(data);
            } else {
                target.fill(0);
                target[..data.len()].copy_from_slice(data);
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn rows(&self, values: &[ExprId], lanes: Mask) -> Outcome<[Row<LANES>; 4]> {
        let mut rows = [[0; LANES]; 4];
        for (row, &value) in rows.iter_mut().zip(values) {
            *row = self.row(value, lanes)?;
        }
        Ok(rows)
    }
}

fn gather<const LEN: usize, const LANES: usize>(
    memory: &[u8],
    at: &Positions<LANES>,
    lanes: Mask,
    rows: &mut [Row<LANES>; 4],
) {
    for lane in lanes::each(lanes) {
        let mut words = [[0; 4]; 4];
        words.as_flattened_mut()[..LEN].copy_from_slice(&memory[at[lane]..][..LEN]);
        for word in 0..LEN.div_ceil(4) {
            rows[word][lane] = u32::from_le_bytes(words[word]);
        }
    }
}

fn scatter<const LEN: usize, const LANES: usize>(
    memory: &mut [u8],
    at: &Positions<LANES>,
    lanes: Mask,
    rows: &[Row<LANES>; 4],
) {
    for lane in lanes::each(lanes) {
        let words: [_; 4] = from_fn(|word| rows[word][lane].to_le_bytes());
        memory[at[lane]..][..LEN].copy_from_slice(&words.as_flattened()[..LEN]);
    }
}

/// Transposes 8 x 8 elements of 16 bits.
fn transposed(pieces: &[[u8; PIECE]; 8]) -> [[u8; PIECE]; 8] {
    let mut result = [[0; PIECE]; 8];
    for (row, piece) in pieces.iter().enumerate() {
        for (column, element) in piece.as_chunks::<2>().0.iter().enumerate() {
            result[column].as_chunks_mut().0[row] = *element;
        }
    }
    result
}
