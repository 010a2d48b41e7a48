//! The kernel for AMD's matrix cores: all waves load the next k-block into registers, while all
//! multiply the present one from shared memory (LDS) by 16 x 16 MFMAs.
//!
//! A and B are K-major. Only a tile's last k-block can be partial, so that one is loaded first, and
//! the loop needs no masks along k. A generic pass places the barriers.

use kgraph::{
    Place,
    passes::{Pipeline as Passes, PlaceBarriers},
    signature::SHARED_ALIGN,
};
use ktile::{
    DataType, Distribution, Global, Lifetime, MatrixScope, MxScales, Prefetch, Product, Registers,
    Target, Tile, Value, Work,
};

use super::{
    Declarations, GemmSpec, K_BLOCK_BYTES, Resources, Slot,
    epilogue::Epilogue,
    operands::{Operand, operands},
    scales::Scales,
    tiles::{Position, Tiles},
};
use crate::{Config, Format, command::Command};

/// The chiplets (XCDs) of an MI300X or an MI355X, each with a cache of its own. Another count would
/// only cost speed.
const CHIPLETS: u32 = 8;
/// Up to this many bytes from row to row, a thread's offsets in a tile of 256 rows fit 31 bits.
const MOST_SHORT_PITCH: u64 = (1 << 23) - 16;
/// The scales that a row of MXFP4 has in a k-block.
const SCALES: u32 = K_BLOCK_BYTES / 16;
/// Registers for addresses and the schedule.
const WORKING_REGISTERS: u32 = 40;
/// For the part of an epilogue that is in flight, and more for each of its matrix operands, and for
/// Stream-K's partial sums.
const EPILOGUE_REGISTERS: u32 = 96;
const OPERAND_REGISTERS: u32 = 16;

/// Whether a target's products are MFMAs.
pub(crate) fn has_mfma(target: &Target) -> bool {
    Target::AMD.iter().any(|amd| amd.lanes == target.lanes)
}

/// Those that a target deals its workgroups to in turn.
pub(crate) fn chiplets(target: &Target) -> u32 {
    if has_mfma(target) { CHIPLETS } else { 1 }
}

pub(super) fn has_short_pitches(command: &Command) -> bool {
    let mut scales = command.encodings.iter().flatten().filter_map(|it| it.scales);
    has_mfma(&command.hardware.target)
        && command.operands.iter().flatten().all(|it| it.strides[0] <= MOST_SHORT_PITCH)
        && scales.all(|it| it.strides[0].max(it.strides[1]) <= MOST_SHORT_PITCH / 2)
}

impl GemmSpec {
    /// Whether both sides go to the scaled MFMA as they are stored.
    pub(super) fn is_mxfp4(&self) -> bool {
        self.encodings.iter().all(|side| side.first().is_some_and(|it| it.format == Format::Mxfp4))
    }

    /// The rows of all A and B tiles.
    fn operand_rows(&self, tile: [u32; 2]) -> u32 {
        (0..2).map(|side| self.operands[side].len() as u32 * tile[side]).sum()
    }
}

/// The shared memory of a k-block's scales.
pub(super) fn scale_bytes(spec: &GemmSpec, config: &Config) -> u32 {
    if spec.is_mxfp4() { spec.operand_rows(config.tile) * SCALES } else { 0 }
}

/// What a thread needs beside its sums: for the epilogue, or else for the next k-block and its
/// fragments of half the present one.
pub(super) fn registers(spec: &GemmSpec, config: &Config) -> u32 {
    let (lanes, rows) = (spec.target.lanes, spec.operand_rows(config.tile));
    let wave_rows = spec.operand_rows([0, 1].map(|side| config.tile[side] / config.waves[side]));
    let next =
        (rows * K_BLOCK_BYTES / 4 + scale_bytes(spec, config)) / (config.tile_waves() * lanes);
    let fragments = wave_rows * K_BLOCK_BYTES / 2 / 4 / lanes;
    let rounded = if spec.element() == DataType::Tf32 { fragments } else { 0 };
    let matrices = spec.epilogue_matrices();
    let epilogue =
        EPILOGUE_REGISTERS + OPERAND_REGISTERS * (matrices + u32::from(config.stream)).min(4);
    epilogue.max(next + fragments + rounded + WORKING_REGISTERS)
}

/// One tile of A or B on its way to shared memory.
struct Stream<'k> {
    operand: Operand,
    elements: (Global<'k, 3>, Prefetch<'k>),
    scales: Option<(Global<'k, 3>, MxScales<'k>)>,
}

/// Returns the passes that complete the graph.
pub(super) fn lower<'k>(
    declared: &Declarations<'k>,
    spec: &GemmSpec,
    config: &Config,
    resources: &Resources,
) -> Passes<'static> {
    let (k, tiles) = (declared.k, Tiles::new(declared, spec, config, resources));
    let stage = k.allocate("stage", resources.stage_bytes, SHARED_ALIGN, Lifetime::MainLoop);
    let streams = operands(spec, config).map(|side| {
        side.into_iter().map(|it| Stream::new(declared, spec, it, stage)).collect::<Vec<_>>()
    });
    let spread = Distribution::accumulator_on(k, config.tile, config.waves, MatrixScope::Wave);
    let epilogue = Epilogue::new(declared, spec, config, resources, &spread, tiles.schedule);
    let sums: Vec<_> = spec.products.iter().map(|_| spec.total_registers(&spread)).collect();
    let multiply = |sums: &[Registers<'k>], along, accumulate: bool| {
        let (mut plain, mut scaled) = (Vec::new(), Vec::new());
        for (sums, product) in sums.iter().zip(&spec.products) {
            let pair = [0, 1].map(|side| &streams[side][product[side]]);
            let [a, b] = pair.map(|stream| stream.operand.matrix(k, stage, 0));
            let product = Product { sums, a: a.into(), b };
            match pair.map(|stream| &stream.scales) {
                [Some((_, left)), Some((_, right))] => scaled.push((product, [left, right])),
                _ => plain.push(product),
            }
        }
        k.multiply_along(&plain, along, accumulate);
        k.multiply_mxfp4(&scaled);
    };

    tiles.schedule.for_each_work(|work| {
        let position = tiles.locate(work);
        let started = epilogue.start(position);
        let (Work { first_block, end_block, .. }, last) = (work, work.end_block - 1);
        let all = || streams.iter().flatten();
        let load = |block, is_last| all().for_each(|it| it.load(position, block, is_last));
        sums.iter().for_each(|sums| sums.set(0));
        if spec.is_scaled() && !sums.is_empty() {
            // Scales come in the order of k, so here the blocks do too.
            let scales = Scales::start(declared, (spec, config), &spread, position, work);
            load(first_block, true);
            k.for_range(first_block, end_block, 1, |block| {
                all().for_each(Stream::store);
                let next = block + 1;
                k.branch(
                    next.lt(last),
                    || load(next, false),
                    || k.when(next.equals(last), || load(next, true)),
                );
                scales.multiply(spec, resources.step, &sums, |partial, along| {
                    multiply(partial, along, false)
                });
            });
        } else if !sums.is_empty() {
            load(last, true);
            k.for_range(first_block, end_block, 1, |block| {
                all().for_each(Stream::store);
                k.when(block.lt(last), || load(block, false));
                multiply(&sums, 0..K_BLOCK_BYTES / spec.element().bytes(), true);
            });
        }
        let products: Vec<_> = sums.iter().map(|sums| Tile::clone(sums)).collect();
        epilogue.finish(started, work, &sums, &products, &[]);
    });
    Passes::new().then(PlaceBarriers)
}

impl<'k> Stream<'k> {
    fn new(
        declared: &Declarations<'k>,
        spec: &GemmSpec,
        operand: Operand,
        stage: Place<'k>,
    ) -> Self {
        let (k, mut tensor) =
            (declared.k, operand.global(declared, declared.matrices(spec, operand.slot)));
        if spec.has_short_pitches {
            tensor.strides[1] = tensor.strides[1].min(MOST_SHORT_PITCH as i64);
        }
        let scales = match operand.slot {
            Slot::Operand(side, index) if spec.is_mxfp4() => {
                tensor.shape[2] = tensor.shape[2] / 2;
                let place = k.allocate("scales", operand.extent * SCALES, 16, Lifetime::MainLoop);
                let mut from = declared.strided(Slot::Scales(side, index), DataType::U8);
                if spec.has_short_pitches {
                    for stride in &mut from.strides[1..] {
                        *stride = stride.min(MOST_SHORT_PITCH as i64 / 2);
                    }
                }
                Some((from, k.mx_scales_at(place, [operand.extent, SCALES])))
            }
            _ => None,
        };
        Self { operand, elements: (tensor, operand.tile(k, stage, 0).prefetch()), scales }
    }

    fn load(&self, position: Position<'k>, block: Value<'k>, may_be_partial: bool) {
        let origin = |step: u32| [position.batch, position.origin[self.operand.side], block * step];
        let (tensor, registers) = &self.elements;
        let from = tensor.at(origin(self.operand.block_k()));
        if may_be_partial {
            registers.load(&from)
        } else {
            registers.load_inside(&from)
        }
        if let Some((tensor, scales)) = &self.scales {
            scales.load(&tensor.at(origin(SCALES)));
        }
    }

    fn store(&self) {
        self.elements.1.store();
        self.scales.iter().for_each(|(_, scales)| scales.store());
    }
}
