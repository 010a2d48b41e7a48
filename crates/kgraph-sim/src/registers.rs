//! Every resident wave's registers, and arithmetic on all lanes at once.

use std::array::from_fn;

use kgraph::{
    DataType, Type,
    expr::{Binary, Scalar, Ternary, Unary},
    number,
};
use multiversion::multiversion;

use crate::lanes::{self, Mask, Row};

/// Holds a register or the value of an expression. Each wave has its own copy of the first slots;
/// the rest, constants and what lives only within one node, serve all waves.
pub(crate) type Slot = u32;

/// Sets one slot from others.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Step {
    pub dest: Slot,
    pub operation: Operation,
    /// The last is repeated to fill the array.
    pub operands: [Slot; 3],
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Operation {
    Unary(Unary),
    Binary(Binary),
    Ternary(Ternary),
}

impl Operation {
    #[inline(always)]
    pub(crate) fn apply(self, [a, b, c]: [Scalar; 3]) -> Option<Scalar> {
        match self {
            Self::Unary(op) => op.apply(a),
            Self::Binary(op) => op.apply(a, b),
            Self::Ternary(op) => op.apply(a, b, c),
        }
    }
}

#[derive(Clone, Copy, Default)]
struct State {
    /// The value of every valid lane, in which case the slot's rows are stale.
    uniform: Option<Scalar>,
    /// The lanes that have a value. An operation leaves a gap where it cannot give one, and only a
    /// node that uses that lane faults.
    valid: Mask,
}

pub(crate) struct Registers<'p, const LANES: usize> {
    types: &'p [Type],
    states: Vec<State>,
    /// Flat, so that it is allocated as untouched zero pages.
    low: Vec<u32>,
    /// The upper halves of `I64`s.
    high: Vec<u32>,
    own_slots: usize,
    /// Where the running wave's own slots start.
    base: usize,
}

impl<'p, const LANES: usize> Registers<'p, LANES> {
    const ALL: Mask = lanes::below(LANES);

    pub(crate) fn new(types: &'p [Type], own_slots: usize, waves: usize) -> Self {
        let slots = types.len() + own_slots * waves;
        let rows = || vec![0; slots * LANES];
        let states = vec![State::default(); slots];
        Self { types, states, low: rows(), high: rows(), own_slots, base: types.len() }
    }

    /// Makes slots mean those of one resident wave.
    pub(crate) fn select(&mut self, wave: usize) {
        self.base = self.types.len() + wave * self.own_slots;
    }

    /// Makes the wave's own slots undefined.
    pub(crate) fn clear(&mut self) {
        self.states[self.base..][..self.own_slots].fill(State::default());
    }

    #[inline(always)]
    fn index(&self, slot: Slot) -> usize {
        slot as usize + if (slot as usize) < self.own_slots { self.base } else { 0 }
    }

    #[inline(always)]
    pub(crate) fn valid(&self, slot: Slot) -> Mask {
        self.states[self.index(slot)].valid
    }

    /// The slot's value, if it is known to be the same in all lanes.
    #[inline(always)]
    pub(crate) fn uniform(&self, slot: Slot) -> Option<Scalar> {
        self.states[self.index(slot)].uniform
    }

    /// The low 32 bits of each lane.
    #[inline(always)]
    pub(crate) fn row(&self, slot: Slot) -> Row<LANES> {
        match self.uniform(slot) {
            Some(value) => [bits(value) as u32; LANES],
            None => self.low.as_chunks().0[self.index(slot)],
        }
    }

    /// Each lane, sign-extended.
    #[inline(always)]
    pub(crate) fn wide(&self, slot: Slot) -> [i64; LANES] {
        if let Some(value) = self.uniform(slot) {
            return [bits(value); LANES];
        }
        let (index, mut values) = (self.index(slot), [0; LANES]);
        let (low, high): (&Row<LANES>, &Row<LANES>) =
            (&self.low.as_chunks().0[index], &self.high.as_chunks().0[index]);
        if self.types[slot as usize] == Type::I64 {
            (0..LANES).for_each(|l| values[l] = i64::from(high[l]) << 32 | i64::from(low[l]));
        } else {
            (0..LANES).for_each(|l| values[l] = (low[l] as i32).into());
        }
        values
    }

    pub(crate) fn set_uniform(&mut self, slot: Slot, value: Scalar) {
        let index = self.index(slot);
        self.states[index] = State { uniform: Some(value), valid: Self::ALL };
    }

    /// Sets the low 32 bits of the lanes in `mask`.
    #[inline(always)]
    pub(crate) fn set_row(&mut self, slot: Slot, mask: Mask, row: &Row<LANES>) {
        let index = self.index(slot);
        let valid = self.states[index].valid;
        let mut row = *row;
        if valid & !mask != 0 {
            let old = self.row(slot);
            row = from_fn(|lane| if mask >> lane & 1 == 1 { row[lane] } else { old[lane] });
        }
        self.low.as_chunks_mut().0[index] = row;
        self.states[index] = State { uniform: None, valid: valid | mask };
    }

    /// Copies the lanes in `mask`.
    pub(crate) fn assign(&mut self, dest: Slot, mask: Mask, source: Slot) {
        let index = self.index(dest);
        let valid = self.states[index].valid | mask;
        if let (Some(value), true) = (self.uniform(source), valid == mask) {
            self.states[index] = State { uniform: Some(value), valid };
        } else if self.types[dest as usize] == Type::I64 {
            let (new, old) = (self.wide(source), self.wide(dest));
            self.put_wide(index, from_fn(|l| if mask >> l & 1 == 1 { new[l] } else { old[l] }));
            self.states[index] = State { uniform: None, valid };
        } else {
            self.set_row(dest, mask, &self.row(source));
        }
    }

    /// Readies consecutive registers of the wave to be overwritten whole through [`Self::words`].
    /// Returns the position there of the first.
    pub(crate) fn spread(&mut self, first: Slot, count: u32) -> usize {
        let start = self.index(first);
        let rows = &mut self.low.as_chunks_mut::<LANES>().0[start..][..count as usize];
        for (state, row) in self.states[start..].iter_mut().zip(rows) {
            if let Some(value) = state.uniform.take() {
                *row = [bits(value) as u32; LANES];
            }
            state.valid = Self::ALL;
        }
        start
    }

    /// The lanes that have a value in each of consecutive registers.
    pub(crate) fn valid_in_all(&self, first: Slot, count: u32) -> Mask {
        let states = &self.states[self.index(first)..][..count as usize];
        states.iter().fold(Self::ALL, |valid, state| valid & state.valid)
    }

    /// The rows of all waves, end to end.
    pub(crate) fn words(&mut self) -> &mut [u32] {
        &mut self.low
    }

    #[inline(always)]
    fn put_wide(&mut self, index: usize, values: [i64; LANES]) {
        self.low.as_chunks_mut::<LANES>().0[index] = from_fn(|lane| values[lane] as u32);
        self.high.as_chunks_mut::<LANES>().0[index] = from_fn(|lane| (values[lane] >> 32) as u32);
    }

    #[inline(always)]
    fn step(&mut self, step: &Step) {
        let index = self.index(step.dest);
        let [a, b, c] = step.operands;
        let state = |slot| &self.states[self.index(slot)];
        let (x, y, z) = (state(a), state(b), state(c));
        let mut valid = x.valid & y.valid & z.valid;
        if let (Some(x), Some(y), Some(z)) = (x.uniform, y.uniform, z.uniform) {
            let uniform = step.operation.apply([x, y, z]);
            self.states[index] = State { uniform, valid: uniform.map_or(0, |_| valid) };
            return;
        }
        let types = [self.types[b as usize], self.types[step.dest as usize]];
        if types.contains(&Type::I64) {
            match self.on_wide(step, types[0]) {
                Some(values) => self.put_wide(index, values),
                None => valid = self.lane_by_lane(step, valid),
            }
        } else {
            match self.on_rows(step, types[0]) {
                Some(row) => self.low.as_chunks_mut().0[index] = row,
                None => valid = self.lane_by_lane(step, valid),
            }
        }
        self.states[index] = State { uniform: None, valid };
    }

    /// The common operations on 32 bits, where no lane can leave the domain.
    #[inline(always)]
    fn on_rows(&self, step: &Step, ty: Type) -> Option<Row<LANES>> {
        use {Binary::*, Type::*};
        let [a, b, c] = step.operands;
        let (x, y) = (self.row(a), self.row(b));
        let float = f32::from_bits;
        let pack = |to, x, y| number::encode(to, float(x)) | number::encode(to, float(y)) << 16;
        let any_bits = |row: &Row<LANES>| row.iter().fold(0, |all, bits| all | bits);
        let natural = || any_bits(&x) >> 31 == 0;
        let literal = self.uniform(b).map_or(-1, bits);
        let power_of_two = literal > 0 && literal.count_ones() == 1;
        Some(match (step.operation, ty) {
            (Operation::Binary(op), I32 | Bool) => match (op, ty) {
                (Add, I32) => zip(&x, &y, u32::wrapping_add),
                (Sub, I32) => zip(&x, &y, u32::wrapping_sub),
                (Mul, I32) => zip(&x, &y, u32::wrapping_mul),
                (MulHigh, I32) => zip(&x, &y, |x, y| ((u64::from(x) * u64::from(y)) >> 32) as u32),
                (Div, I32) if power_of_two && natural() => zip(&x, &y, |x, _| x >> literal.ilog2()),
                (Rem, I32) if power_of_two && natural() => zip(&x, &y, |x, y| x & (y - 1)),
                (Div, I32) if literal > 0 && natural() => zip(&x, &y, |x, y| x / y),
                (Rem, I32) if literal > 0 && natural() => zip(&x, &y, |x, y| x % y),
                (Shl, I32) if any_bits(&y) < 32 => zip(&x, &y, u32::wrapping_shl),
                (Shr, I32) if any_bits(&y) < 32 => zip(&x, &y, u32::wrapping_shr),
                (Min, _) => zip(&x, &y, |x, y| (x as i32).min(y as i32) as u32),
                (Max, _) => zip(&x, &y, |x, y| (x as i32).max(y as i32) as u32),
                (And, _) => zip(&x, &y, |x, y| x & y),
                (Or, _) => zip(&x, &y, |x, y| x | y),
                (Xor, _) => zip(&x, &y, |x, y| x ^ y),
                (Lt, _) => zip(&x, &y, |x, y| ((x as i32) < y as i32).into()),
                (Le, _) => zip(&x, &y, |x, y| (x as i32 <= y as i32).into()),
                (Eq, _) => zip(&x, &y, |x, y| (x == y).into()),
                (Ne, _) => zip(&x, &y, |x, y| (x != y).into()),
                _ => return None,
            },
            (Operation::Binary(op), F32) => match op {
                Add => zip(&x, &y, |x, y| (float(x) + float(y)).to_bits()),
                Sub => zip(&x, &y, |x, y| (float(x) - float(y)).to_bits()),
                Mul => zip(&x, &y, |x, y| (float(x) * float(y)).to_bits()),
                Pack(DataType::Bf16) => zip(&x, &y, |x, y| pack(DataType::Bf16, x, y)),
                Pack(DataType::F16) => zip(&x, &y, |x, y| pack(DataType::F16, x, y)),
                _ => return None,
            },
            (Operation::Ternary(Ternary::Select), _) => {
                zip3(&x, &y, &self.row(c), |x, y, z| if x != 0 { y } else { z })
            }
            (Operation::Ternary(Ternary::Fma), _) => {
                zip3(&x, &y, &self.row(c), |x, y, z| float(x).mul_add(float(y), float(z)).to_bits())
            }
            (Operation::Ternary(Ternary::FunnelShift), _) => {
                zip3(&x, &y, &self.row(c), |x, y, z| {
                    ((u64::from(y) << 32 | u64::from(x)) >> (z & 31)) as u32
                })
            }
            (Operation::Ternary(Ternary::BitSelect), _) => {
                zip3(&x, &y, &self.row(c), |x, y, z| x & y | !x & z)
            }
            (Operation::Ternary(Ternary::PairFma(element)), _) => {
                zip3(&x, &y, &self.row(c), |x, y, z| number::pair_fma(element, [x, y, z]))
            }
            (Operation::Unary(Unary::Bitcast), _) | (Operation::Unary(Unary::Cast(I32)), Bool) => x,
            (Operation::Unary(Unary::Not), Bool) => zip(&x, &y, |x, _| x ^ 1),
            (Operation::Unary(Unary::Unpack(DataType::Bf16)), _) => zip(&x, &y, |x, _| x << 16),
            _ => return None,
        })
    }

    /// The operations that 64-bit addresses are made of.
    #[inline(always)]
    fn on_wide(&self, step: &Step, operand: Type) -> Option<[i64; LANES]> {
        let (x, y) = (self.wide(step.operands[0]), self.wide(step.operands[1]));
        Some(match step.operation {
            Operation::Unary(Unary::Cast(Type::I32 | Type::I64)) if operand != Type::F32 => x,
            Operation::Binary(Binary::Add) => zip(&x, &y, i64::wrapping_add),
            Operation::Binary(Binary::Sub) => zip(&x, &y, i64::wrapping_sub),
            Operation::Binary(Binary::Mul) => zip(&x, &y, i64::wrapping_mul),
            Operation::Binary(Binary::And) => zip(&x, &y, |x, y| x & y),
            Operation::Binary(Binary::Lt) => zip(&x, &y, |x, y| (x < y).into()),
            Operation::Binary(Binary::Le) => zip(&x, &y, |x, y| (x <= y).into()),
            Operation::Ternary(Ternary::Select) => {
                zip3(&x, &y, &self.wide(step.operands[2]), |x, y, z| if x != 0 { y } else { z })
            }
            _ => return None,
        })
    }

    /// Any operation, by its definition. Returns the lanes that have a result.
    #[inline(never)]
    fn lane_by_lane(&mut self, step: &Step, mut valid: Mask) -> Mask {
        let [a, b, c] = step.operands;
        let (x, y, z, mut results) = (self.wide(a), self.wide(b), self.wide(c), [0; LANES]);
        let scalar = |slot: Slot, bits: i64| match self.types[slot as usize] {
            Type::F32 => Scalar::F32(bits as u32),
            Type::I32 => Scalar::I32(bits as i32),
            Type::I64 => Scalar::I64(bits),
            Type::Bool => Scalar::Bool(bits != 0),
        };
        for lane in lanes::each(valid) {
            match step.operation.apply([scalar(a, x[lane]), scalar(b, y[lane]), scalar(c, z[lane])])
            {
                Some(result) => results[lane] = bits(result),
                None => valid &= !(1 << lane),
            }
        }
        self.put_wide(self.index(step.dest), results);
        valid
    }
}

/// Runs `steps` for the selected wave.
#[multiversion(targets("x86_64+avx2+fma"))]
pub(crate) fn evaluate<const LANES: usize>(registers: &mut Registers<'_, LANES>, steps: &[Step]) {
    for step in steps {
        registers.step(step);
    }
}

#[inline(always)]
fn zip<T: Copy, const LANES: usize>(
    x: &[T; LANES],
    y: &[T; LANES],
    operation: impl Fn(T, T) -> T,
) -> [T; LANES] {
    zip3(x, y, y, |x, y, _| operation(x, y))
}

#[inline(always)]
fn zip3<T: Copy, const LANES: usize>(
    x: &[T; LANES],
    y: &[T; LANES],
    z: &[T; LANES],
    operation: impl Fn(T, T, T) -> T,
) -> [T; LANES] {
    let mut result = *x;
    for lane in 0..LANES {
        result[lane] = operation(x[lane], y[lane], z[lane]);
    }
    result
}

/// A scalar's bits, sign-extended.
#[inline(always)]
pub(crate) fn bits(value: Scalar) -> i64 {
    match value {
        Scalar::Bool(value) => value.into(),
        Scalar::I32(value) => value.into(),
        Scalar::I64(value) => value,
        Scalar::F32(bits) => (bits as i32).into(),
    }
}
