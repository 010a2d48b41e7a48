//! Rearranges a quantised weight into the order in which the weight-only main loop reads it. Each
//! wave writes one block of codes, and its scales.

use kgraph::{Type, expr::Unary};
use ktile::{GlobalTile, Value, Workgroup};

use super::{
    Declarations, EncodingSpec, Slot,
    decode::block_of,
    rows::await_previous_launch,
    weights::{BLOCK_COLUMNS, BLOCK_DEPTH, LEAST_GROUP, ZERO_MASK},
};
use crate::{Code, DataType, Format, expression::NIBBLES};

const WAVES: u32 = 8;
pub(super) const WORKGROUP: Workgroup = Workgroup { occupancy: 2, ..Workgroup::new(WAVES) };

/// The source is [`Slot::Operand`] with its encoding. With a group index, [`Slot::Unpacked`] has the
/// order of its rows. The codes and then the scales go to [`Slot::Packed`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct PrepackSpec {
    pub(crate) from: EncodingSpec,
    pub(crate) code: Code,
    /// The rows for each word of scales.
    pub(crate) group: u32,
}

struct Source<'a, 'k> {
    declared: &'a Declarations<'k>,
    spec: &'a PrepackSpec,
    matrix: Value<'k>,
}

pub(super) fn lower(declared: &Declarations<'_>, spec: &PrepackSpec) {
    let (k, code, lanes) = (declared.k, spec.code, declared.k.target().lanes);
    let [codes, scales] = [0, 1].map(|index| declared.strided(Slot::Packed(index), DataType::I32));
    let [matrices, words, down] = codes.shape;
    let across = words / code.block_words();
    k.set_workgroups((matrices * down * across).div_ceil(WAVES));
    let index = k.workgroup() * WAVES + k.wave();
    let (matrix, [block, strip]) = (index / across / down, [index / across % down, index % across]);
    let (source, first_row) = (Source { declared, spec, matrix }, block * BLOCK_DEPTH);
    await_previous_launch(k);

    k.when(matrix.lt(matrices), || {
        let pairs = 4 * 16 / code.bits();
        k.for_range(0, code.block_words() / (4 * lanes), 1, |vector| {
            let mut words = [k.value(0); 4];
            let first = first_row + vector * (4 * pairs) + k.lane() % 4 * 2;
            let read = |pair: u32| {
                let column = strip * BLOCK_COLUMNS + k.lane() / 4 + pair % 2 * 8;
                (code.place(pair), source.pair(column, first + pair / 2 * 8))
            };
            for (place, pair) in (0..pairs).map(read) {
                words[place.word as usize] = words[place.word as usize] | pair << place.bit;
            }
            let word = strip * code.block_words() + (vector * lanes + k.lane()) * 4;
            let start = codes.strides[0] * matrix + codes.strides[2] * block + word.wide() * 4;
            (declared.buffer(Slot::Packed(0)) + start).store_if(true, &words, 16);
        });
        let (groups, column) =
            (BLOCK_DEPTH / spec.group, strip * BLOCK_COLUMNS + k.lane() % BLOCK_COLUMNS);
        for first in (0..groups).step_by((lanes / BLOCK_COLUMNS) as usize) {
            let own = k.lane() / BLOCK_COLUMNS + first;
            let group = block * groups + own;
            let exists = own.lt(groups) & column.lt(scales.shape[1]) & group.lt(scales.shape[2]);
            let word = source.scale(column, first_row + own * spec.group);
            scales.element([matrix, column, group]).store_if(exists, &[word], 4);
        }
    });
}

impl<'k> Source<'_, 'k> {
    /// Past its ends it reads as zeros.
    fn tile(&self, slot: Slot, element: DataType) -> GlobalTile<'k> {
        let zero = self.declared.k.value(0);
        self.declared.strided(slot, element).at([self.matrix, zero, zero])
    }

    /// The weight's row that goes to a packed one, and whether there is one.
    fn row(&self, packed: Value<'k>) -> (Value<'k>, Value<'k>) {
        let k = self.declared.k;
        if !self.spec.from.has_group_index {
            return (packed, k.value(true));
        }
        let row = self.tile(Slot::Unpacked(0), DataType::I32).load_one([k.value(0), packed], true);
        (row.max(0), k.value(0).le(row))
    }

    /// The codes of an even packed row and the next, in the halves of a word.
    fn pair(&self, column: Value<'k>, packed: Value<'k>) -> Value<'k> {
        let EncodingSpec { format, packing, has_group_index, .. } = self.spec.from;
        let element = if self.spec.code == Code::Int4 { DataType::I32 } else { DataType::U8 };
        let (codes, mut shared) = (self.tile(Slot::Operand(0, 0), element), None);
        let [low, high] = [0, 1].map(|next| {
            let (row, exists) = self.row(packed + next);
            let stored = shared
                .unwrap_or_else(|| codes.load_one([column / packing[0], row / packing[1]], exists));
            shared = Some(stored).filter(|_| packing[1] > 1 && !has_group_index);
            match format {
                Format::Gptq => nibble(stored, row % 8),
                Format::Awq => awq_nibble(stored, column),
                Format::Mxfp4 => (nibble(stored, row % 2) * 0x11) >> 3 & 15,
                _ => stored,
            }
        });
        low | high << 16
    }

    /// The word of the group that starts at a packed row.
    fn scale(&self, column: Value<'k>, packed: Value<'k>) -> Value<'k> {
        let (k, from) = (self.declared.k, self.spec.from);
        let Some(element) = from.scales else { return k.value(1f32.to_bits()) };
        let (scales, (row, exists)) = (self.tile(Slot::Scales(0, 0), element), self.row(packed));
        if from.format == Format::Mxfp4 {
            let exponent = |byte: u32| scales.load_one([column, row / LEAST_GROUP + byte], true);
            return (0..4).fold(k.value(0), |word, byte| word | exponent(byte) << (8 * byte));
        }
        let group = match from.has_group_index {
            true => {
                let groups = self.tile(Slot::GroupIndex(0, 0), DataType::I32);
                let last = self.declared.size(Slot::Scales(0, 0), 1) - 1;
                groups.load_one([k.value(0), row], exists).min(last).max(0)
            }
            false => block_of(row, from.block[1]),
        };
        let zeros = || {
            let at = [column / NIBBLES as u32, group];
            self.tile(Slot::Zeros(0, 0), DataType::I32).load_one(at, exists)
        };
        let zero = match from.format {
            Format::Gptq => nibble(zeros(), column % 8) + 1,
            Format::Awq => awq_nibble(zeros(), column),
            _ => k.value(0),
        };
        let scale = scales.load_one([block_of(column, from.block[0]), group], exists);
        scale.cast(Type::F32).unary(Unary::Bitcast) & !ZERO_MASK | zero
    }
}

pub(super) fn nibble<'k>(word: Value<'k>, index: Value<'k>) -> Value<'k> {
    (word >> (index * 4)) & 15
}

/// A word of `awq` has its even columns first.
pub(super) fn awq_nibble<'k>(word: Value<'k>, column: Value<'k>) -> Value<'k> {
    nibble(word, column % 8 / 2 + column % 2 * 4)
}
