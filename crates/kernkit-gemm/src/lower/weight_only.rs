//! The main loop for quantised weights against 16-bit activations.
//!
//! The weights are the tile's rows, so they are the left operand of each matrix instruction, which
//! may be in registers. Each lane reads its own codes from the stage and unpacks them, a slice of k at
//! a time, while the tensor cores multiply the slice before.

mod gather;
mod group_sums;

use kgraph::{
    Op, Place, Region,
    passes::{CleanUp, Pipeline as Passes, PlaceBarriers, SoftwarePipeline},
    signature::SHARED_ALIGN,
};
use ktile::{
    Alignment, DataType, Distribution, Fragments, Global, GlobalTile, Kernel, Lifetime,
    MatrixScope, Multicast, PipelineShape, Product, Registers, SharedLayout, Stage, Tile, Value,
    Words,
};

use self::group_sums::GroupSums;
use super::{
    Argument, Declarations, GemmSpec, Resources, Slot,
    epilogue::Epilogue,
    hopper::switch,
    operands::{Operand, operands},
    tiles::{Position, Tiles},
    weight_stage::{Lane, ROW_WORDS, STEP, StageLayout},
    weights::{BLOCK_COLUMNS, BLOCK_DEPTH},
};
use crate::Config;

struct Gemm<'a, 'k> {
    k: &'k Kernel,
    declared: &'a Declarations<'k>,
    spec: &'a GemmSpec,
    config: &'a Config,
    resources: &'a Resources,
    tiles: Tiles<'a, 'k>,
    operands: [Vec<Operand>; 2],
    layout: StageLayout,
    spread: Distribution<'k>,
}

/// What a wave keeps in registers.
struct Held<'k> {
    /// Each product's, as registers and as tiles.
    sums: Vec<Registers<'k>>,
    products: Vec<Tile<'k>>,
    /// For each weight, where this lane reads, and two slices of k.
    weights: Vec<(Lane<'k>, Fragments<'k>)>,
    /// Each product's, unless the weights are scaled.
    groups: Vec<GroupSums<'k>>,
}

impl Held<'_> {
    fn clear(&self) {
        self.sums.iter().for_each(|sums| sums.set(0.0));
        self.groups.iter().for_each(GroupSums::clear);
    }

    /// Completes the sums up to one of a stage's groups.
    fn add_before(&self, group: u32) {
        self.groups.iter().zip(&self.sums).for_each(|(own, sums)| own.add_before(group, sums));
    }
}

/// Where one of a stage's loads goes.
enum Destination<'k> {
    Tile(Place<'k>, SharedLayout),
    Words(Words<'k>),
}

impl<'k> Destination<'k> {
    /// Starts its TMA load, as a part of `stage`.
    fn load(self, k: &'k Kernel, stage: Stage<'k>, from: &GlobalTile<'k>) {
        match self {
            Self::Tile(place, layout) => {
                stage.load(k.shared_tile_at(place, layout), from, Multicast::None)
            }
            Self::Words(words) => stage.load_words(words, from),
        }
    }
}

/// Returns the passes that complete the graph.
pub(super) fn lower(
    declared: &Declarations<'_>,
    spec: &GemmSpec,
    config: &Config,
    resources: &Resources,
) -> Passes<'static> {
    let (k, layout) = (declared.k, StageLayout::new(spec, config));
    let scope = layout.scope;
    let gemm = Gemm {
        k,
        declared,
        spec,
        config,
        resources,
        tiles: Tiles::new(declared, spec, config, resources),
        operands: operands(spec, config),
        layout,
        spread: Distribution::accumulator_on(k, config.tile, config.waves, scope),
    };
    let epilogue =
        Epilogue::new(declared, spec, config, resources, &gemm.spread, gemm.tiles.schedule);
    if spec.is_asynchronous() { gemm.specialized(&epilogue) } else { gemm.portable(&epilogue) }
}

impl<'k> Gemm<'_, 'k> {
    /// One wave fills a pipeline by TMA, and warpgroups multiply from it.
    fn specialized(&self, epilogue: &Epilogue<'_, 'k>) -> Passes<'static> {
        let Self { k, declared, config, resources, ref tiles, .. } = *self;
        let schedule = tiles.schedule;
        let Resources { stages, stage_bytes, .. } = *resources;
        let shape = PipelineShape { stages, stage_bytes, readers: config.tile_waves(), writers: 1 };
        let pipeline = k.byte_pipeline("stages", shape);

        // While the previous launch drains, memory is idle: the first tiles can start towards the cache.
        let prefetch = || {
            let Some((work, position)) = tiles.first() else { return };
            let end = work.first_block + declared.argument(Argument::PrefetchSteps);
            k.for_range(work.first_block, end.min(work.end_block), 1, |step| {
                k.when(k.elected(), || {
                    self.loads(position, step, pipeline.stage(0).place(), &|to, from| match to {
                        Destination::Tile(_, layout) if layout.element.bytes() == 1 => {
                            from.prefetch(layout, Multicast::None);
                        }
                        // The previous launch has just written the activations, or is about to.
                        Destination::Tile(..) => {}
                        Destination::Words(words) => words.prefetch(from),
                    });
                });
            });
        };

        let producer = || {
            let writer = pipeline.writer();
            tiles.for_each_to_load(|work, position| {
                if self.spec.fusion.gathers {
                    return self.gather(&writer, work, position);
                }
                k.for_range(work.first_block, work.end_block, 1, |step| {
                    writer.fill(self.layout.bytes, |stage| {
                        tiles.await_operands();
                        self.loads(position, step, stage.place(), &|to, from| {
                            to.load(k, stage, from)
                        });
                    });
                });
                epilogue.load(&writer, position);
            });
        };

        let consumer = || {
            let (reader, held) = (pipeline.reader(), self.held());
            schedule.for_each_work(|work| {
                let started = epilogue.start(tiles.locate(work));
                held.clear();
                let (previous, step) = (k.var("previous", 0), k.var("step", work.first_block));
                let release = |condition: Value<'k>| {
                    k.push(Op::WaveBarrier);
                    pipeline.stage(previous).release_if(condition);
                };
                let end = k.keep("end", work.end_block);
                let more = k.push(Op::DoWhile { condition: k.value(step).lt(end).id() });
                k.fill(more, Region::Body, || {
                    let (stage, is_later) =
                        (reader.take(), k.value(step).differs(work.first_block));
                    self.multiply(stage.place(), &held, &|| release(is_later));
                    k.set(previous, stage.index());
                    k.set(step, k.value(step) + 1);
                });
                self.wait_products(0);
                release(k.value(true));
                held.add_before(0);
                let stages: Vec<_> =
                    (0..resources.epilogue_stages).map(|_| reader.take()).collect();
                epilogue.finish(started, work, &held.sums, &held.products, &stages);
            });
        };
        k.specialize_after(prefetch, producer, consumer);
        Passes::new()
    }

    /// All waves copy, as if copies finished at once. The passes pipeline that, and place the barriers.
    fn portable(&self, epilogue: &Epilogue<'_, 'k>) -> Passes<'static> {
        let (k, &Resources { stages, stage_bytes, .. }) = (self.k, self.resources);
        let stage = k.allocate("stages", stages * stage_bytes, SHARED_ALIGN, Lifetime::MainLoop);
        let (held, mut passes) = (self.held(), Passes::new());
        self.tiles.schedule.for_each_work(|work| {
            let position = self.tiles.locate(work);
            let started = epilogue.start(position);
            held.clear();
            let for_loop = k.for_range(work.first_block, work.end_block, 1, |step| {
                self.loads(position, step, stage, &|to, from| match to {
                    Destination::Tile(place, layout) => k.shared_tile_at(place, layout).copy(from),
                    Destination::Words(words) => words.copy(from),
                });
                self.multiply(stage, &held, &|| {});
            });
            let pipelined = Passes::new().then(SoftwarePipeline { for_loop, stages });
            passes = pipelined.then(CleanUp).then(PlaceBarriers);
            held.add_before(0);
            epilogue.finish(started, work, &held.sums, &held.products, &[]);
        });
        passes
    }

    fn held(&self) -> Held<'k> {
        let Self { k, spec, config, ref layout, ref spread, .. } = *self;
        let shape = [config.tile[0], 2 * layout.slice()];
        let slices = Distribution::accumulator_on(k, shape, config.waves, layout.scope);
        let sums: Vec<_> = spec.products.iter().map(|_| spread.registers("sums")).collect();
        let weight = |weight| {
            let lane = Lane::new(k, weight, spread.first_row());
            (lane, slices.fragments("weights", spec.element()))
        };
        let products = sums.iter().map(|sums| Tile::clone(sums)).collect();
        let groups = sums.iter().filter_map(|_| layout.scaled_sums);
        let groups = groups.map(|it| GroupSums::new(spread, it.partials)).collect();
        Held { sums, products, weights: spec.weights().map(weight).collect(), groups }
    }

    /// Calls `issue` with each of this workgroup's loads for one stage.
    fn loads(
        &self,
        position: Position<'k>,
        step: Value<'k>,
        stage: Place<'k>,
        issue: &dyn Fn(Destination<'k>, &GlobalTile<'k>),
    ) {
        let Self { k, declared, spec, ref layout, .. } = *self;
        let first_k = step * layout.depth;
        let matrix = |slot| position.batch.min(declared.size(slot, 2) - 1);
        let of_weight = |from: GlobalTile<'k>| match spec.is_asynchronous() {
            true => from.evicted_first(declared.is_read_once(0)),
            false => from,
        };
        let plain = |operand: &Operand, place: Place<'k>| {
            let (side, tile) = (operand.side, operand.layout());
            let tensor = operand.global(declared, declared.size(operand.slot, 2));
            for panel in 0..layout.depth / operand.block_k() {
                let along = first_k + panel * operand.block_k();
                let from = tensor.at([matrix(operand.slot), position.origin[side], along]);
                issue(
                    Destination::Tile(place + panel * tile.bytes(), tile),
                    &if side == 0 { of_weight(from) } else { from },
                );
            }
        };
        switch(position.piece, 0..spec.pieces_along(0).unwrap_or(1), &|piece| {
            for (index, operand) in self.operands[0].iter().enumerate() {
                let (operand, tiles) =
                    (operand.of_piece(spec, piece), layout.tiles(k, stage, index));
                let weight = tiles.weight;
                let (Some(group), Slot::Operand(_, index)) = (weight.group, operand.slot) else {
                    plain(&operand, tiles.codes);
                    continue;
                };
                let ([first, zero], slot) = ([position.origin[0], k.value(0)], operand.slot);
                let [matrices, blocks, words] = [2, 1, 0].map(|axis| declared.size(slot, axis));
                let codes =
                    self.words(slot, [matrices, blocks, words / ROW_WORDS, k.value(ROW_WORDS)]);
                let row = first / BLOCK_COLUMNS * (weight.code.block_words() / ROW_WORDS);
                for block in 0..layout.depth / BLOCK_DEPTH {
                    let from = codes.at([matrix(slot), first_k / BLOCK_DEPTH + block, row, zero]);
                    issue(Destination::Words(tiles.block(block)), &of_weight(from));
                }
                let slot = Slot::Scales(0, index);
                let scales = self.words(slot, [2, 1, 0].map(|axis| declared.size(slot, axis)));
                let from = scales.at([matrix(slot), first_k / group, first]);
                issue(Destination::Words(tiles.scales()), &of_weight(from));
            }
        });
        for (index, operand) in (0..).zip(&self.operands[1]) {
            plain(operand, stage + index * layout.activation_bytes);
        }
    }

    /// Prepacked codes or scales. After the matrices and the rows along k, the axes are dense.
    fn words<const N: usize>(&self, slot: Slot, shape: [Value<'k>; N]) -> Global<'k, N> {
        let Self { k, declared, .. } = *self;
        let stride = |axis: usize| match axis {
            0 | 1 => declared.stride(slot, 2 - axis),
            _ => k.value(4 * ROW_WORDS.pow((N - 1 - axis) as u32)).wide(),
        };
        Global {
            k,
            place: declared.buffer(slot),
            element: DataType::I32,
            shape,
            strides: std::array::from_fn(stride),
            alignment: Alignment { rows: true, vector: 1 },
            prefetches_maps: true,
        }
    }

    fn wait_products(&self, pending: u32) {
        if self.layout.scope == MatrixScope::Warpgroup {
            self.k.wait_products(pending);
        }
    }

    /// One stage's products, of which the last slice's are left running. `earlier_done` runs once
    /// those of the stage before have ended.
    fn multiply(
        &self,
        stage: Place<'k>,
        held @ Held { sums, weights, groups, .. }: &Held<'k>,
        earlier_done: &dyn Fn(),
    ) {
        let Self { k, spec, config, ref layout, .. } = *self;
        let (slice, has_warpgroups) = (layout.slice(), layout.scope == MatrixScope::Warpgroup);
        let readers = weights.iter().enumerate().map(|(index, (lane, _))| {
            let tiles = layout.tiles(k, stage, index);
            let reader = |column| lane.reader(tiles, column, spec.element());
            Vec::from_iter(self.spread.block_rows().map(reader))
        });
        let mut readers: Vec<_> = readers.collect();
        for first in (0..layout.depth).step_by(slice as usize) {
            // The next slice's codes are on their way while this one's are unpacked.
            for row in (first..layout.depth.min(first + 2 * slice)).step_by(STEP as usize) {
                readers.iter_mut().flatten().for_each(|reader| _ = reader.pairs(row));
            }
            for row in (first..first + slice).step_by(STEP as usize) {
                for (own, (_, fragments)) in readers.iter_mut().zip(weights) {
                    for (block, reader) in (0..).zip(own) {
                        fragments.set_pairs(block, row % (2 * slice), reader.pairs(row));
                    }
                }
            }

            let group = layout.scaled_sums.map_or(0, |it| first / it.rows);
            let starting = layout.scaled_sums.filter(|it| first.is_multiple_of(it.rows));
            // The assembler serialises all products if a trip reads sums that the last left running
            // while others run.
            let drains = starting.is_some_and(|it| it.partials == 1 || first == 0);
            let mut retire = |pending| {
                self.wait_products(pending);
                if first == 0 {
                    earlier_done();
                }
                if starting.is_some() {
                    held.add_before(group);
                    for (own, &[weight, _]) in groups.iter().zip(&spec.products) {
                        own.set_scales(readers[weight].iter_mut().flat_map(|it| it.scales(first)));
                    }
                }
            };
            if drains {
                retire(0);
            }

            let (tile, within) =
                (SharedLayout::new(spec.element(), config.tile[1], 2 * slice), first % (2 * slice));
            let products = spec.products.iter().enumerate().map(|(at, &[weight, activations])| {
                let start = activations as u32 * layout.activation_bytes;
                let b = k.shared_tile_at(stage + start + first / (2 * slice) * tile.bytes(), tile);
                let sums = groups.get(at).map_or(&sums[at], |own| own.partial(group));
                Product { sums, a: (&weights[weight].1).into(), b: b.t() }
            });
            let products: Vec<_> = products.collect();
            let multiply =
                || k.multiply_along(&products, within..within + slice, starting.is_none());
            if has_warpgroups {
                k.product_group(multiply)
            } else {
                multiply()
            }
            if !drains {
                retire(1);
            }
        }
    }
}
