//! One command that stands for all those whose m lies in an interval.

use scratch::Allocator;

use super::{Command, Concatenation, Encoding, Fusion, Output, Source, VECTOR_BYTES, View};
use crate::Hardware;

/// Strides keep their alignment up to this, which is a cache line.
const LINE_BYTES: u64 = 128;

/// All of a command that has not been swapped or packed, but for where its tensors are.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct CommandKey {
    hardware: Hardware,
    may_split_k: bool,
    is_transposed: bool,
    sizes: [u64; 3],
    k: u64,
    shortfall: u64,
    concatenation: Option<Concatenation>,
    operands: [Vec<View>; 2],
    encodings: [Vec<Encoding>; 2],
    ends: Option<View>,
    products: Vec<[usize; 2]>,
    epilogue_operands: Vec<([bool; 2], View)>,
    outputs: Vec<(Output, View)>,
    fusion: Fusion,
}

impl Command {
    /// With m at the end of its interval, and with nothing else that tells the m of one interval
    /// apart, unless it changes an alignment. It is for choosing, and cannot be launched.
    pub(crate) fn rounded(&self) -> Self {
        let mut rounded = Self { allocator: Allocator::new(), ..self.clone() };
        let axis = usize::from(self.is_transposed);
        let m = self.sizes[axis];
        let is_run = |view: &View, axis: usize| view.strides[axis] == view.element_bytes();
        let epilogue_matrices = self.epilogue_operands.iter().filter(|it| it.0 == [true; 2]);
        let has_runs = self.operands[axis].iter().any(|view| is_run(view, 0))
            || epilogue_matrices.map(|it| &it.1).chain(self.matrices()).any(|it| is_run(it, axis));
        // Runs along m keep how they end.
        let period = if has_runs { 2 * lowest_bit(m, VECTOR_BYTES) } else { 1 };
        let end = interval_end(m);
        let end = end - (end - m) % period.min(VECTOR_BYTES);

        rounded.sizes[axis] = end;
        rounded.all_rows = rounded.sizes[0];
        // Unless m is the end itself, a tile hangs over the edge where the end's does not.
        // A few rows make no difference to that.
        let is_whole = m == interval_end(m) || interval_length(m) <= 8;
        rounded.shortfall = if is_whole { 0 } else { interval_length(m).min(64) };
        let Self { operands, encodings, ends, epilogue_operands, outputs, .. } = &mut rounded;
        for (side, encodings) in encodings.iter_mut().enumerate() {
            for encoding in encodings {
                let rows = end.div_ceil(encoding.block[0]);
                for view in encoding.views_mut() {
                    view.source = Source::Scratch(0);
                    if side == axis && view.sizes[0] > 1 {
                        // How scales lie decides nothing.
                        (view.sizes[0], view.strides) = (rows, [0; 3]);
                    }
                }
            }
        }
        ends.iter_mut().for_each(|view| view.source = Source::Scratch(0));
        let factors = operands.iter_mut().enumerate().flat_map(|(side, views)| {
            views.iter_mut().map(move |view| (view, (side == axis).then_some(0)))
        });
        let others = epilogue_operands.iter_mut().map(|it| &mut it.1);
        let others = others.chain(outputs.iter_mut().map(|it| &mut it.1));
        for (view, along) in factors.chain(others.map(|view| (view, Some(axis)))) {
            view.source = Source::Scratch(0);
            if let Some(along) = along.filter(|&along| m > 1 && view.sizes[along] == m) {
                view.lengthen(along, end);
            }
        }
        rounded
    }

    /// What decides the choice of its configuration.
    pub(crate) fn into_key(self) -> CommandKey {
        // No `..`, so that a new field must be thought about.
        let Self {
            hardware,
            may_split_k,
            is_transposed,
            sizes,
            k,
            shortfall,
            concatenation,
            operands,
            encodings,
            ends,
            products,
            epilogue_operands,
            outputs,
            fusion,
            problem: _,
            is_swapped: _,
            is_interleaved: _,
            all_rows: _,
            is_split: _,
            copies: _,
            allocator: _,
            spec: _,
        } = self;
        CommandKey {
            hardware,
            may_split_k,
            is_transposed,
            sizes,
            k,
            shortfall,
            concatenation,
            operands,
            encodings,
            ends,
            products,
            epilogue_operands,
            outputs,
            fusion,
        }
    }
}

impl View {
    /// The strides that step over this axis grow with it, and keep only their alignment.
    fn lengthen(&mut self, axis: usize, size: u64) {
        let [old, new] = [self.sizes[axis], size].map(|size| size * self.strides[axis]);
        for stride in self.strides.iter_mut().filter(|stride| old > 0 && **stride >= old) {
            *stride = new.next_multiple_of(LINE_BYTES) + lowest_bit(*stride, 32) % 32;
        }
        self.sizes[axis] = size;
    }
}

/// Intervals end where tiles do: the narrow ones of few rows, and the tall ones of many. From 64 on
/// none is longer than a quarter of its start, and from 1,024 on a sixteenth.
fn interval_end(m: u64) -> u64 {
    m.next_multiple_of(interval_length(m))
}

fn interval_length(m: u64) -> u64 {
    match m {
        ..=1 => 1,
        2..=512 => 8,
        513..=1024 => 16,
        1025..=4096 => 32,
        _ => m.next_power_of_two() / 128,
    }
}

/// The largest power of two that divides the value, up to `most`.
fn lowest_bit(value: u64, most: u64) -> u64 {
    1 << (value | most).trailing_zeros()
}
