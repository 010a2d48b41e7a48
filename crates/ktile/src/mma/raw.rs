//! Products of [`RawTile`]s, whose fragments are gathered at strides that only the launch knows.

use kgraph::{
    DataType, Feature, MatrixShape, Op, Place, Type, Value,
    expr::{Unary, Vars},
};

use super::{OCTET, OCTET_BYTES};
use crate::{Kernel, RawTile, Registers, element};

/// The bytes along k of one instruction: two halves, of which each lane of a quad has a word.
const STEP_BYTES: u32 = 2 * OCTET_BYTES;
const QUAD: u32 = 4;

/// One wave's `sums += a * b`, on one matrix of each of two raw tiles.
#[derive(Clone, Copy)]
pub struct RawProduct<'k> {
    /// A and B. Their `held` are multiples of 8; for `F32`, B's may also be 1, 2 or 4.
    pub tiles: [RawTile<'k>; 2],
    /// The matrix in both.
    pub matrix: Value<'k>,
    /// The wave's first row and column, which exist. Sums past the last ones are garbage.
    pub origin: [Value<'k>; 2],
    /// The wave takes only every `slices`-th instruction along k, from the `slice`-th.
    pub slice: Value<'k>,
    /// See `slice`.
    pub slices: Value<'k>,
    /// Whether k is known to have at most 16 bytes, which halves the loads.
    pub is_shallow: bool,
}

/// A lane's word in each half of a step, for some rows of A or columns of B.
type Words<'k> = Vec<[Value<'k>; 2]>;

/// How a wave reads one operand.
struct Reader<'k> {
    k: &'k Kernel,
    tile: RawTile<'k>,
    side: usize,
    /// Whether each lane has all the columns, and not one of every eight.
    is_replicated: bool,
    /// The offset of the wave's first element, and the last of its rows or columns that exists.
    first: Value<'k>,
    last: Value<'k>,
    depth: Value<'k>,
    halves: u32,
}

impl<'k> Registers<'k> {
    /// Adds a product to a wave's own sums. `F32` takes plain multiply-adds.
    #[track_caller]
    pub fn mma_raw(&self, product: &RawProduct<'k>) {
        let (spread, RawProduct { tiles, slice, slices, is_shallow, .. }) =
            (&self.distribution.0, *product);
        let (k, element) = (spread.k, tiles[0].element);
        let fits = |side: usize| {
            let RawTile { held, element: own, .. } = tiles[side];
            let is_whole = held % OCTET == 0 || side == 1 && element == DataType::F32;
            is_whole && (1..=spread.shape[side]).contains(&held) && own.bits() == element.bits()
        };
        let suits = spread.blocks.is_some() && spread.waves == [1, 1] && self.ty() == Type::F32;
        if !k.require(k.target().lanes == 32, || "a raw product needs `ldmatrix`".into())
            || !k.require(suits && fits(0) && fits(1), || {
                "a raw product needs one wave's float sums, which have all that its tiles hold"
                    .into()
            })
        {
            return;
        }
        let readers = [0, 1].map(|side| Reader::new(product, side));
        let (depth, step) = (readers[0].depth, STEP_BYTES / element.bytes());
        let columns = tiles[1].held;
        let own = (element == DataType::F32)
            .then(|| k.vars("own", Type::F32, tiles[0].held / OCTET * columns));
        own.into_iter().flat_map(Vars::iter).for_each(|sum| k.set(sum, 0.0));
        let multiply = |at: Value<'k>, is_last: bool| {
            let [a, b] = readers.each_ref().map(|reader| reader.words(at, is_last));
            match own {
                Some(own) => multiply_add(k, own, &a, &b),
                None => self.instructions([&a, &b], tiles.map(|tile| tile.element)),
            }
        };
        let at = k.var("at", slice * step);
        if !is_shallow {
            k.while_loop(k.value(at).le(depth - step), || {
                multiply(k.value(at), false);
                k.set(at, k.value(at) + slices * step);
            });
        }
        k.when(k.value(at).lt(depth), || multiply(k.value(at), true));
        if let Some(own) = own {
            let own = k.values(own);
            let totals = own.chunks(columns as usize).map(|row| {
                row.chunks(OCTET as usize).flat_map(|part| quad_sums(k, part)).collect::<Vec<_>>()
            });
            let totals: Vec<_> = totals.collect();
            self.set(self.distribution.tile([true; 2], |at @ [row, column]| {
                let total = totals.get(row).and_then(|row| row.get(column));
                total.map_or(self.at(at), |&total| self.at(at) + total)
            }));
        }
    }

    #[track_caller]
    fn instructions(&self, [a, b]: [&Words<'k>; 2], elements: [DataType; 2]) {
        let (k, across) = (self.distribution.0.k, self.distribution.shape()[1] / OCTET);
        let [m, n] = k.target().wave_tile();
        let shape = MatrixShape { m, n, k: STEP_BYTES / elements[0].bytes() };
        let fragment = |words: &[Value<'k>]| {
            let vars = k.vars("fragment", Type::I32, words.len() as u32);
            vars.iter().zip(words).for_each(|(var, &word)| k.set(var, word));
            vars
        };
        let rights: Vec<_> = b.iter().map(|words| fragment(words)).collect();
        for (block, octets) in (0..).zip(a.chunks(2)) {
            let (upper, lower) = (octets[0], octets.get(1).copied().unwrap_or([k.value(0); 2]));
            let left = fragment(&[upper[0], lower[0], upper[1], lower[1]]);
            for (column, &right) in (0..).zip(&rights) {
                let sums = self.vars.slice((block * across + column) * 4, 4);
                k.mma(shape, sums, (left, elements[0]), (right, elements[1]), true);
            }
        }
    }
}

/// Each lane adds the products at its own k, for its rows and for all columns.
fn multiply_add<'k>(k: &'k Kernel, own: Vars, a: &Words<'k>, b: &Words<'k>) {
    let pairs = a.iter().flat_map(|row| b.iter().map(move |column| (row, column)));
    for (sum, (row, column)) in own.iter().zip(pairs) {
        let terms = row.iter().zip(column).filter(|(a, _)| a.as_int() != Some(0));
        let add = |sum, (a, b): (&Value<'k>, &Value<'k>)| {
            a.unary(Unary::Bitcast).fma(b.unary(Unary::Bitcast), sum)
        };
        k.set(sum, terms.fold(k.value(sum), add));
    }
}

/// Adds up to eight columns over a quad, and gives each lane the two that it has in an accumulator.
fn quad_sums<'k>(k: &'k Kernel, columns: &[Value<'k>]) -> Vec<Value<'k>> {
    [2, 1].into_iter().fold(columns.to_vec(), |columns, bit: u32| {
        let (half, is_upper) = (2 * bit as usize, (k.lane() & bit).differs(0));
        let exchange = |index: usize| {
            let (lower, upper) =
                (columns[index], *columns.get(index + half).unwrap_or(&columns[index]));
            is_upper.select(upper, lower) + k.shuffle(is_upper.select(lower, upper), k.lane() ^ bit)
        };
        (0..half.min(columns.len())).map(exchange).collect()
    })
}

impl<'k> Reader<'k> {
    fn new(product: &RawProduct<'k>, side: usize) -> Self {
        let (tile, origin) = (product.tiles[side], product.origin[side]);
        let (k, [_, rows, columns]) = (tile.buffer.k, tile.shape);
        let (outer, depth, pitch) = match tile.is_k_major {
            true => (rows, columns, tile.pitches[1]),
            false => (columns, rows, k.value(tile.element.bytes())),
        };
        let first = tile.start + tile.lead() + product.matrix * tile.pitches[0] + origin * pitch;
        Self {
            k,
            tile,
            side,
            is_replicated: side == 1 && tile.element == DataType::F32,
            first: k.keep("first", first),
            last: k.keep("last", outer - 1 - origin),
            depth,
            halves: if product.is_shallow { 1 } else { 2 },
        }
    }

    /// The step from `at` along k. The last one has zeros past the end.
    #[track_caller]
    fn words(&self, at: Value<'k>, is_last: bool) -> Words<'k> {
        let (k, RawTile { element, alignment, is_k_major, .. }) = (self.k, self.tile);
        let has_matrices = alignment >= OCTET_BYTES && (is_k_major || element.bytes() == 2);
        let mut words = match has_matrices && !self.is_replicated {
            true => self.matrices(at, is_last),
            false => self.elements(at, is_last),
        };
        for half in 0..self.halves {
            let left =
                (self.depth - at) * element.bytes() - half * OCTET_BYTES - k.lane() % QUAD * 4;
            let mask = k.value(4).le(left).select(-1, (k.value(1) << (left.max(0).min(3) * 8)) - 1);
            for word in words.iter_mut().map(|words| &mut words[half as usize]) {
                *word = if is_last { *word & mask } else { *word };
                *word = if element == DataType::Tf32 { round_tf32(k, *word) } else { *word };
            }
        }
        words
    }

    /// The offset of one of the wave's rows or columns at some k. Past the edge it is that of one
    /// inside, except along the contiguous axis, where the tile has a margin.
    fn offset(&self, outer: Value<'k>, depth: Value<'k>, is_last: bool) -> Value<'k> {
        let (bytes, pitch) = (self.tile.element.bytes(), self.tile.pitches[1]);
        match self.tile.is_k_major {
            true => self.first + outer.min(self.last) * pitch + depth * bytes,
            false if is_last => self.first + outer * bytes + depth.min(self.depth - 1) * pitch,
            false => self.first + outer * bytes + depth * pitch,
        }
    }

    /// By `ldmatrix`, in the order in which an instruction takes the registers.
    #[track_caller]
    fn matrices(&self, at: Value<'k>, is_last: bool) -> Words<'k> {
        let (k, RawTile { element, held, is_k_major, buffer, .. }) = (self.k, self.tile);
        let (matrix, row, mut words) = (k.lane() / OCTET, k.lane() % OCTET, Vec::new());
        for first in (0..held).step_by(2 * OCTET as usize) {
            let (octets, halves) = (((held - first) / OCTET).min(2), self.halves);
            let [down, along] = if self.side == 0 { [1, octets] } else { [halves, 1] };
            let outer = matrix / down % octets * OCTET;
            let depth = at + matrix / along % halves * (OCTET_BYTES / element.bytes());
            let from = match is_k_major {
                true => buffer.at(self.offset(outer + row + first, depth, is_last), OCTET_BYTES),
                false => buffer.at(self.offset(outer, depth + row, is_last), 2 * held) + 2 * first,
            };
            let dest = k.vars("loaded", Type::I32, octets * halves);
            k.push(Op::LoadMatrix { dest, from: from.address(), transpose: !is_k_major });
            words.extend(
                (0..octets).map(|octet| {
                    self.each_half(|half| k.value(dest.at(octet * down + half * along)))
                }),
            );
        }
        words
    }

    /// An element at a time, or a word where that is aligned.
    #[track_caller]
    fn elements(&self, at: Value<'k>, is_last: bool) -> Words<'k> {
        let (k, RawTile { element, held, alignment, is_k_major, buffer, .. }) = (self.k, self.tile);
        let bytes = element.bytes();
        let width = if is_k_major { alignment.clamp(bytes, 4) } else { bytes };
        let (own, apart) =
            if self.is_replicated { (k.value(0), 1) } else { (k.lane() / QUAD, OCTET) };
        let depth = at + k.lane() % QUAD * (4 / bytes);
        let word = |outer: u32, half: u32| {
            let piece = |byte: u32| {
                let along = half * OCTET_BYTES + byte;
                let from = match is_k_major {
                    true => buffer.at(self.offset(own + outer, depth, is_last), 20) + along,
                    false => {
                        let offset = self.offset(own, depth + along / bytes, is_last);
                        buffer.at(offset, held * bytes) + outer * bytes
                    }
                };
                k.value(from.load_if(true, Type::I32, width).first) << (8 * byte)
            };
            // A sum, because a shift and an addition are one instruction.
            (0..4).step_by(width as usize).map(piece).fold(k.value(0), |word, piece| word + piece)
        };
        (0..held)
            .step_by(apart as usize)
            .map(|outer| self.each_half(|half| word(outer, half)))
            .collect()
    }

    fn each_half(&self, word: impl Fn(u32) -> Value<'k>) -> [Value<'k>; 2] {
        [0, 1].map(|half| if half < self.halves { word(half) } else { self.k.value(0) })
    }
}

impl Kernel {
    /// Reads so many aligned bytes of floats as a product takes them, for plain multiply-adds; zeros
    /// unless `guard` holds.
    #[track_caller]
    pub fn load_factors<'k>(
        &'k self,
        from: Place<'k>,
        guard: Value<'k>,
        element: DataType,
        bytes: u32,
    ) -> Vec<Value<'k>> {
        let mut words = self.values(from.load_if(guard, Type::I32, bytes));
        if element == DataType::Tf32 {
            words.iter_mut().for_each(|word| *word = round_tf32(self, *word));
        }
        (0..bytes / element.bytes()).map(|index| element::unpack(element, &words, index)).collect()
    }
}

/// To the nearest, with ties as the target's other copies have them: TMA rounds them to even.
fn round_tf32<'k>(k: &'k Kernel, bits: Value<'k>) -> Value<'k> {
    let away = bits.unary(Unary::Bitcast).unary(Unary::RoundTf32);
    match k.target().has(Feature::TensorCopy) {
        true => (bits & 0x3fff).equals(0x1000).select(bits & !0x1fff, away),
        false => away,
    }
}
