//! A stage of the weight-only main loop: where its tiles lie, and how a lane reads its weights there.

use kgraph::{Place, Type, expr::Ternary};
use ktile::{DataType, Kernel, MatrixScope, SharedLayout, Value, Words};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{
    GemmSpec, K_BLOCK_BYTES,
    weights::{BLOCK_COLUMNS, BLOCK_DEPTH, Unpacker, Weight, scale_of},
};
use crate::{Code, Config, MAX_PRODUCTS};

/// The k of one matrix instruction.
pub(super) const STEP: u32 = 16;
/// Prepacked codes are loaded as rows of so many words, which is the most that TMA takes.
pub(super) const ROW_WORDS: u32 = 256;
const LONGEST_SLICE: u32 = 64;
/// The words of one lane's load.
const VECTOR_WORDS: u32 = 4;

/// Where a stage has its tiles: the activations, then each weight's codes, and then their scales.
pub(crate) struct StageLayout {
    /// A weight's rows along k, and its columns.
    pub(super) depth: u32,
    columns: u32,
    /// Those of one operand of activations.
    pub(super) activation_bytes: u32,
    /// Each weight, with the offsets of its codes and its scales.
    weights: SmallVec<[(Weight, [u32; 2]); MAX_PRODUCTS]>,
    /// What the loads bring.
    pub(crate) bytes: u32,
    /// The blocks of 16 columns that each wave unpacks.
    wave_blocks: u32,
    /// Unless each weight is scaled.
    pub(crate) scaled_sums: Option<ScaledSums>,
    pub(crate) scope: MatrixScope,
}

/// How the sums of each group of rows are scaled.
#[derive(Clone, Copy)]
pub(crate) struct ScaledSums {
    pub(crate) rows: u32,
    /// The groups' sums that a wave has at once. With two, one is scaled while the other's products run.
    pub(crate) partials: u32,
    /// Those that a lane has of one group, over all products.
    registers: u32,
}

impl ScaledSums {
    /// Where that takes no more instructions than to scale the weights.
    fn new(spec: &GemmSpec, config: &Config, depth: u32) -> Option<Self> {
        let rows = spec.weights().next()?.group.filter(|&rows| rows >= LONGEST_SLICE)?;
        let columns = config.tile[1];
        let suits = spec.may_scale_sums
            && spec.weights().all(|it| it.group == Some(rows) && it.code != Code::Mxfp4)
            && columns <= rows / if spec.is_asynchronous() { 2 } else { 4 };
        let lanes = config.tile_waves() * spec.target.lanes;
        let registers = config.tile[0] * columns / lanes * spec.products.len() as u32;
        // A narrow group is added too soon to be worth a second, and a wave with two blocks has no room.
        let overlaps = spec.is_asynchronous()
            && depth > rows
            && 4 * columns > rows
            && registers == columns / 2;
        suits.then_some(Self { rows, partials: 1 + u32::from(overlaps), registers })
    }
}

impl StageLayout {
    pub(crate) fn new(spec: &GemmSpec, config: &Config) -> Self {
        let ([rows, columns], depth) = (config.tile, config.k_blocks * K_BLOCK_BYTES / 2);
        let activation_bytes = columns * depth * 2;
        let mut bytes = activation_bytes * spec.operands[1].len() as u32;
        let mut take = |more: u32| {
            bytes += more;
            bytes - more
        };
        let mut weights: SmallVec<[_; MAX_PRODUCTS]> =
            spec.weights().map(|it| (it, [take(rows * depth * it.code.bits() / 8), 0])).collect();
        for (weight, [_, scales]) in &mut weights {
            *scales = take(weight.group.map_or(0, |group| depth / group * rows * 4));
        }
        let wave_blocks = rows / config.tile_waves() / BLOCK_COLUMNS * weights.len() as u32;
        let scaled_sums = ScaledSums::new(spec, config, depth);
        // A warpgroup's narrowest instruction takes longer than four waves' do, and needs fences.
        let is_narrowest = scaled_sums.is_some() && columns == spec.target.wave_tile()[1];
        let scope = if spec.is_asynchronous() && !is_narrowest {
            MatrixScope::Warpgroup
        } else {
            MatrixScope::Wave
        };
        Self {
            depth,
            columns: rows,
            activation_bytes,
            weights,
            bytes,
            wave_blocks,
            scaled_sums,
            scope,
        }
    }

    pub(super) fn tiles<'k>(
        &self,
        k: &'k Kernel,
        stage: Place<'k>,
        index: usize,
    ) -> WeightTiles<'k> {
        let (weight, offsets) = self.weights[index];
        let [codes, scales] = offsets.map(|offset| stage + offset);
        WeightTiles {
            k,
            weight,
            codes,
            scales,
            shape: [self.depth, self.columns],
            is_scaled: self.scaled_sums.is_none(),
        }
    }

    /// The rows along k that a wave unpacks while it multiplies as many.
    pub(super) fn slice(&self) -> u32 {
        if self.wave_blocks == 1 { LONGEST_SLICE } else { LONGEST_SLICE / 2 }
    }

    /// Those that unpacking takes, beyond what any main loop has: codes, scales, and any slices in flight.
    pub(super) fn registers(&self, is_asynchronous: bool) -> u32 {
        // The assembler reads a deep stage's codes early, and serialises the products if they do not fit.
        let early = if self.depth > BLOCK_DEPTH { 24 } else { 0 };
        let slices = (22 * self.wave_blocks + 6).max(32 * self.wave_blocks - 14);
        // Without `wgmma` the activations pass through registers, of which any loop has enough for 64 rows.
        let fragments = (self.activation_bytes / (2 * self.depth)).saturating_sub(64) / 2;
        match (is_asynchronous, self.scaled_sums) {
            (true, None) => slices + early,
            (true, Some(it @ ScaledSums { partials: 1, .. })) => slices + it.registers - 12,
            (true, Some(it)) => slices + 2 * it.registers + 8,
            (false, sums) => {
                12 * self.wave_blocks - 8 + fragments + sums.map_or(0, |it| it.registers)
            }
        }
    }
}

/// One weight's part of a stage.
#[derive(Clone, Copy)]
pub(super) struct WeightTiles<'k> {
    k: &'k Kernel,
    pub(super) weight: Weight,
    pub(super) codes: Place<'k>,
    scales: Place<'k>,
    /// Its rows along k, and its columns.
    shape: [u32; 2],
    /// Otherwise its sums are.
    is_scaled: bool,
}

impl<'k> WeightTiles<'k> {
    /// The prepacked codes of one block along k.
    pub(super) fn block(self, block: u32) -> Words<'k> {
        let words = self.shape[1] / BLOCK_COLUMNS * self.weight.code.block_words();
        self.k.words_at(self.codes + block * words * 4, [words / ROW_WORDS, ROW_WORDS])
    }

    pub(super) fn scales(self) -> Words<'k> {
        let groups = self.shape[0] / self.weight.group.unwrap_or(BLOCK_DEPTH);
        self.k.words_at(self.scales, [groups, self.shape[1]])
    }
}

/// Where a lane's first reads of a weight are. The assembler would work them out in each trip.
#[derive(Clone, Copy)]
pub(super) struct Lane<'k> {
    /// Its word among a block's codes, or its wave's column among plain bytes.
    codes: Value<'k>,
    /// Its column among the scales.
    scales: Value<'k>,
}

impl<'k> Lane<'k> {
    /// `column` is the wave's first.
    pub(super) fn new(k: &'k Kernel, weight: Weight, column: Value<'k>) -> Self {
        let word = column / BLOCK_COLUMNS * weight.code.block_words() + k.lane() * VECTOR_WORDS;
        let codes = k.keep("codes", if weight.group.is_some() { word } else { column });
        Self { codes, scales: k.keep("scales", column + k.lane() / 4) }
    }

    /// For the block of columns that starts so far after the wave's first.
    pub(super) fn reader(
        self,
        tiles: WeightTiles<'k>,
        column: u32,
        element: DataType,
    ) -> Reader<'k> {
        let unpacker = Unpacker { code: tiles.weight.code, element };
        Reader { lane: self, tiles, column, unpacker, read: FxHashMap::default() }
    }
}

/// A lane's view of one block of a weight's columns in a stage. It reads each word once.
pub(super) struct Reader<'k> {
    lane: Lane<'k>,
    tiles: WeightTiles<'k>,
    column: u32,
    unpacker: Unpacker,
    read: FxHashMap<Read, Vec<Value<'k>>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Read {
    /// A vector of a block along k.
    Vector { block: u32, vector: u32 },
    /// Two plain bytes of each of the lane's columns, among the eight from this row on.
    Bytes { row: u32 },
    /// The word of the lane's first or second column.
    Scale { group: u32, second: u32 },
}

impl<'k> Reader<'k> {
    /// The lane's registers of the left operand whose k starts at this row of the stage.
    pub(super) fn pairs(&mut self, row: u32) -> [Value<'k>; 4] {
        let Weight { code, group } = self.tiles.weight;
        [0, 1, 2, 3].map(|register| {
            let place = code.place(row % BLOCK_DEPTH / STEP * 4 + register);
            let word = match group {
                Some(_) => {
                    let (block, vector) = (row / BLOCK_DEPTH, place.word / VECTOR_WORDS);
                    self.read(Read::Vector { block, vector })[(place.word % VECTOR_WORDS) as usize]
                }
                None => self.read(Read::Bytes { row: row + register / 2 * 8 })[0],
            };
            let scale = group.map(|rows| Read::Scale { group: row / rows, second: register % 2 });
            let scale = scale.map(|it| self.read(it)[0]);
            match self.tiles.is_scaled {
                true => self.unpacker.pair(word, place.bit, scale, row),
                false => self.unpacker.unscaled(word, place.bit, scale),
            }
        })
    }

    /// Those of the lane's two columns, in this row of the stage.
    pub(super) fn scales(&mut self, row: u32) -> [Value<'k>; 2] {
        let group = row / self.tiles.weight.group.unwrap_or(BLOCK_DEPTH);
        [0, 1].map(|second| scale_of(self.read(Read::Scale { group, second })[0]))
    }

    fn read(&mut self, read: Read) -> &[Value<'k>] {
        let Self {
            lane, tiles: tiles @ WeightTiles { k, shape: [_, columns], .. }, column, ..
        } = *self;
        self.read.entry(read).or_insert_with(|| match read {
            Read::Vector { block, vector } => {
                let first = column / BLOCK_COLUMNS * tiles.weight.code.block_words();
                let first = first + vector * VECTOR_WORDS * k.target().lanes;
                tiles.block(block).read(lane.codes + first, VECTOR_WORDS)
            }
            Read::Bytes { row } => {
                let layout = SharedLayout::new(DataType::U8, columns, BLOCK_DEPTH);
                let tile =
                    k.shared_tile_at(tiles.codes + row / BLOCK_DEPTH * layout.bytes(), layout);
                let [first, second] = [column, column + 8].map(|column| {
                    let base = [lane.codes + column, k.value(row % BLOCK_DEPTH / STEP * STEP)];
                    let place = tile.place_of(base, [k.lane() / 4, k.lane() % 4 * 2]) + row % STEP;
                    k.value(place.load_if(true, Type::I32, 2).first)
                });
                vec![first.ternary(Ternary::PermuteBytes, second, 0x5140)]
            }
            Read::Scale { group, second } => {
                tiles.scales().read(lane.scales + (group * columns + column + 8 * second), 1)
            }
        })
    }
}
