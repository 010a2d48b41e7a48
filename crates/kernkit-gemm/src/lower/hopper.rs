//! The warp-specialised kernel: one wave fills a pipeline by TMA, and warpgroups multiply from it.

mod gather;
mod scaled;
mod transposed;

use std::ops::Range;

use kgraph::{Op, Place, Region};
use ktile::{
    Distribution, Global, GlobalTile, Kernel, MatrixScope, Multicast, Pipeline, PipelineShape,
    Product, Reader, Registers, Stage, Tile, Value, Work,
};

use super::{
    Argument, Declarations, GemmSpec, PART_SCALE, Resources,
    epilogue::Epilogue,
    interleave,
    operands::{Operand, operands},
    parts,
    resources::MOST_MASKED_ROWS,
    scales::Scales,
    tiles::{Position, Tiles},
};
use crate::{
    Config,
    command::{CLASSES, K_AXIS},
};

struct Gemm<'a, 'k> {
    k: &'k Kernel,
    declared: &'a Declarations<'k>,
    spec: &'a GemmSpec,
    config: &'a Config,
    resources: &'a Resources,
    tiles: Tiles<'a, 'k>,
    operands: [Vec<Operand>; 2],
    pipeline: Pipeline<'k, 0>,
}

/// Products that one instruction computes: under one A, those whose B are neighbours in the stage.
struct Run<'k> {
    /// The first one's A and B.
    operands: [usize; 2],
    count: u32,
    sums: Registers<'k>,
}

/// One TMA load of a stage.
struct Load<'a, 'k> {
    operand: &'a Operand,
    /// The k-block of the stage, and the part of a split operand.
    block: u32,
    part: u32,
    from: GlobalTile<'k>,
    multicast: Multicast<'k>,
}

pub(super) fn lower(
    declared: &Declarations<'_>,
    spec: &GemmSpec,
    config: &Config,
    resources: &Resources,
) {
    let (k, writers) = (declared.k, config.cluster.tiles().into_iter().product());
    let shape = PipelineShape {
        stages: resources.stages,
        stage_bytes: resources.stage_bytes,
        readers: config.tile_waves(),
        writers,
    };
    let (tiles, pipeline) =
        (Tiles::new(declared, spec, config, resources), k.byte_pipeline("stages", shape));
    let gemm = Gemm {
        k,
        declared,
        spec,
        config,
        resources,
        tiles,
        operands: operands(spec, config),
        pipeline,
    };
    let (tiles, schedule) = (&gemm.tiles, gemm.tiles.schedule);
    let spread = Distribution::accumulator_on(k, config.tile, config.waves, MatrixScope::Warpgroup);
    let epilogue = Epilogue::new(declared, spec, config, resources, &spread, schedule);
    let ping_pong = (config.ping_pong_consumers > 1).then(|| k.ping_pong());

    // While the previous launch drains, memory is idle: the first tiles can start towards the cache.
    let prefetch = || {
        let Some((work, position)) = tiles.first() else { return };
        let end =
            (work.first_block + declared.argument(Argument::PrefetchSteps)).min(work.end_block);
        k.for_range(work.first_block, end, 1, |step| {
            k.when(k.elected(), || {
                gemm.loads(position, step, config.tile[1], &|load| {
                    // Beside an operand that is read once, all would ask for the same few bytes.
                    let side = load.operand.side;
                    k.when(declared.is_read_once(side) | !declared.is_read_once(1 - side), || {
                        load.from.prefetch(load.operand.layout(), load.multicast)
                    })
                })
            });
        });
        Scales::prefetch(declared, (spec, config), position, work.first_block * resources.step);
    };

    let producer = || {
        let writer = pipeline.writer();
        tiles.for_each_to_load(|work, position| {
            if spec.fusion.gathers {
                return gemm.gather(&writer, work, position);
            }
            gemm.with_width(position, &|width| {
                let unused = (config.tile[1] - width) * spec.row_bytes(1) * config.k_blocks;
                k.for_range(work.first_block, work.end_block, 1, |step| {
                    writer.fill(resources.stage_bytes - unused, |stage| {
                        tiles.await_operands();
                        gemm.loads(
                            position,
                            step,
                            width,
                            &|Load { operand, block, part, from, multicast }| {
                                stage.load(
                                    operand.tile(k, gemm.block(stage, block), part),
                                    &from,
                                    multicast,
                                );
                            },
                        );
                    });
                });
            });
            epilogue.load(&writer, position);
        });
        if writers > 1 {
            writer.drain();
        }
    };

    let consumer = || {
        let (reader, runs) = (pipeline.reader(), gemm.runs());
        let registers: Vec<_> = runs.iter().map(|run| run.sums.clone()).collect();
        let products = runs.iter().flat_map(|run| {
            (0..run.count).map(|index| run.sums.columns_from(index * config.tile[1], &spread))
        });
        let products: Vec<Tile<'_>> = products.collect();

        // Ping-pong consumers take tiles in turn, and pass over each other's stages. A turn also
        // keeps one from seeing an mbarrier in a phase that it does not expect.
        let turn = ping_pong.map(|ping_pong| ping_pong.join());
        let own = if turn.is_some() { k.wave() / config.tile_waves() } else { k.value(0) };
        let tile_stages = schedule.k_blocks() + resources.epilogue_stages;
        let pass_turn = |now: bool| turn.filter(|_| now).into_iter().for_each(|turn| turn.pass());
        if turn.is_some() {
            reader.skip(own * tile_stages);
        }
        schedule.every(config.ping_pong_consumers, own).for_each_work(|work| {
            let position = tiles.locate(work);
            let scales = Scales::start(declared, (spec, config), &spread, position, work);
            let started = epilogue.start(position);
            // The first instruction ignores these sums, but the assembler cannot know. Left unset, they
            // stay live through the previous epilogue, and CUDA 12 serialises the instructions (C7515).
            registers.iter().for_each(|sums| sums.set(0));
            turn.inspect(|turn| turn.wait());
            k.when(work.first_block.equals(0) & config.interleave, || {
                let a = gemm.operands[0][0].tile(k, reader.peek().place(), 0);
                interleave::clear_lead(declared, config, position.batch, a);
            });
            let has_loads = resources.epilogue_stages > 0;
            if spec.is_split {
                gemm.multiply_parts(&reader, work, &runs);
                pass_turn(!has_loads);
            } else if spec.transposed_operands() > 0 {
                gemm.transpose_and_multiply(&reader, work, &runs);
                pass_turn(!has_loads);
            } else if spec.promotes() {
                gemm.multiply_and_scale(&reader, work, &runs, &scales);
                pass_turn(!has_loads);
            } else {
                gemm.with_width(position, &|width| {
                    gemm.multiply(&reader, work, (&runs, width), || pass_turn(!has_loads))
                });
            }
            let stages: Vec<_> = (0..resources.epilogue_stages).map(|_| reader.take()).collect();
            pass_turn(has_loads);
            epilogue.finish(started, work, &registers, &products, &stages);
            if turn.is_some() {
                reader.skip(tile_stages);
            }
        });
    };
    k.specialize_after(prefetch, producer, consumer);
}

impl<'k> Gemm<'_, 'k> {
    /// Runs `body` with the columns that the tile's products need. In a swapped grouped product that
    /// varies, and each width has its own loop.
    fn with_width(&self, position: Position<'k>, body: &dyn Fn(u32)) {
        let (widest, unit) = (self.config.tile[1], self.spec.group_unit(self.config));
        match position.group_end.filter(|_| self.spec.grouped_axis == Some(1) && unit < widest) {
            Some(end) => {
                let units = self.k.keep("units", (end - position.origin[1] - 1).max(0) / unit);
                let least = self.spec.widths(self.config).start() / unit - 1;
                switch(units, least..widest / unit, &|units| body((units + 1) * unit));
            }
            None => body(widest),
        }
    }

    /// Calls `issue` with each of this workgroup's loads for one stage. The producer's instructions
    /// hold up a consumer's, so only a tile that hangs far over an edge is loaded in small boxes.
    fn loads(
        &self,
        position: Position<'k>,
        step: Value<'k>,
        width: u32,
        issue: &dyn Fn(Load<'_, 'k>),
    ) {
        let Self { k, spec, config, .. } = *self;
        for (side, tile) in config.tile.into_iter().enumerate() {
            let least = tile.saturating_sub(MOST_MASKED_ROWS);
            let rows = position.extent[side] - position.origin[side];
            let in_boxes =
                |unmasked| self.side_loads(side, position, step, (width, unmasked), issue);
            // Whole boxes would need a tensor map for each width.
            let varies = spec.grouped_axis == Some(side) && spec.group_unit(config) < tile;
            // With a choice of tensors too, the checks would have too many cases to follow.
            let has_cases = spec.pieces.is_some() || config.interleave;
            // The weights of most pieces fill such tiles.
            let is_filled = spec.pieces_along(side).is_some() && (128 % tile == 0);
            let is_one_box = tile <= 2 * MOST_MASKED_ROWS && config.cluster.tiles()[side] == 1;
            match (is_one_box || is_filled) && !varies {
                true => in_boxes(false),
                false if varies || has_cases => in_boxes(true),
                false => k.branch(k.value(least).le(rows), || in_boxes(false), || in_boxes(true)),
            }
        }
    }

    fn side_loads(
        &self,
        side: usize,
        position: Position<'k>,
        step: Value<'k>,
        (width, is_unmasked): (u32, bool),
        issue: &dyn Fn(Load<'_, 'k>),
    ) {
        let Self { k, declared, spec, config, resources, .. } = *self;
        for operand in &self.operands[side] {
            let operand = &operand.narrowed(width);
            let outer = position.origin[side];
            let load = |tensor: Global<'k, 3>, matrix: Value<'k>, first_k: Value<'k>| {
                for (block, part) in (0..config.k_blocks)
                    .flat_map(|block| (0..spec.parts()).map(move |part| (block, part)))
                {
                    let [row, column] = operand
                        .stored(outer, first_k + step * resources.step + block * operand.block_k());
                    let multicast = Multicast::Shared(config.cluster.tiles()[1 - side]);
                    let mut from = tensor
                        .at([matrix + part, row, column])
                        .evicted_first(declared.is_read_once(side));
                    if is_unmasked {
                        from = from.unmasked(operand.stored(0, 1)[0]);
                    }
                    issue(Load { operand, block, part, from, multicast });
                }
            };
            let (zero, class) = (k.value(0), position.batch);
            match (config.interleave, side) {
                (true, 0) => switch(class, 0..CLASSES, &|known| {
                    load(
                        interleave::global(declared, operand, known),
                        zero,
                        interleave::first_k(declared, class),
                    );
                }),
                (true, _) => load(
                    operand.global(declared, k.value(1)),
                    zero,
                    -interleave::lead(declared, class),
                ),
                (false, _) => {
                    let (piece, pieces) = match spec.pieces_along(K_AXIS) {
                        Some(count) => (declared.piece_of(step * resources.step, count), count),
                        None => (position.piece, spec.pieces_along(side).unwrap_or(1)),
                    };
                    switch(piece, 0..pieces, &|piece| {
                        // One matrix may serve the whole batch.
                        let operand = operand.of_piece(spec, piece);
                        let matrices = declared.size(operand.slot, 2);
                        let matrix = position.batch.min(matrices / spec.parts() - 1) * spec.parts();
                        let start = spec.pieces_along(K_AXIS).map(|_| declared.piece_start(piece));
                        load(operand.global(declared, matrices), matrix, -start.unwrap_or(zero));
                    });
                }
            }
        }
    }

    /// The start of one of a stage's k-blocks.
    fn block(&self, stage: Stage<'k>, block: u32) -> Place<'k> {
        stage.place() + block * (self.resources.stage_bytes / self.config.k_blocks)
    }

    /// All products, with their registers. Those that are promoted stand alone.
    fn runs(&self) -> Vec<Run<'k>> {
        let (Self { k, spec, config, .. }, [rows, columns], b) =
            (self, self.config.tile, &self.operands[1]);
        let are_neighbours = |one: &[usize; 2], next: &[usize; 2]| {
            *next == [one[0], one[1] + 1] && b[one[1]].major == b[next[1]].major
        };
        let joins = |count: &u32| !spec.promotes() && spec.has_matrix_columns(count * columns);
        let widest = (2..).take_while(joins).last().unwrap_or(1);
        let run = |products: &[[usize; 2]]| {
            let count = products.len() as u32;
            let spread = Distribution::accumulator_on(
                k,
                [rows, count * columns],
                config.waves,
                MatrixScope::Warpgroup,
            );
            Run { operands: products[0], count, sums: spec.total_registers(&spread) }
        };
        spec.products
            .chunk_by(are_neighbours)
            .flat_map(|all| all.chunks(widest as usize))
            .map(run)
            .collect()
    }

    /// A run's product in one k-block, of one part of A and one of B.
    fn product<'r>(
        &self,
        run: &Run<'k>,
        sums: &'r Registers<'k>,
        block: Place<'k>,
        parts: [u32; 2],
    ) -> Product<'r, 'k> {
        let width = sums.distribution().shape()[1] / run.count;
        let [a, b] = [0, 1].map(|side| {
            self.operands[side][run.operands[side]].narrowed(width).matrix(
                self.k,
                block,
                parts[side],
            )
        });
        Product { sums, a: a.into(), b: b.joined(run.count) }
    }

    /// The main loop. A stage's products run while the next stage is awaited, so each is released a
    /// trip late. With few stages, warpgroups instead take turns on the tensor cores.
    /// `all_issued` runs once the last has been started.
    fn multiply(
        &self,
        reader: &Reader<'k, 0>,
        work: Work<'k>,
        (runs, width): (&[Run<'k>], u32),
        all_issued: impl FnOnce(),
    ) {
        let k = self.k;
        let sums = |run: &Run<'k>| match width < self.config.tile[1] {
            true => run.sums.blocks().iter().map(|block| block.narrowed(width)).collect(),
            false => vec![run.sums.clone()],
        };
        let pieces = runs.iter().flat_map(|run| sums(run).into_iter().map(move |it| (run, it)));
        let pieces: Vec<_> = pieces.collect();
        let is_late = !self.resources.releases_at_once(self.config);
        let (previous, step) = (k.var("previous", 0), k.var("step", work.first_block));
        let more = k.push(Op::DoWhile { condition: k.value(step).lt(work.end_block).id() });
        k.fill(more, Region::Body, || {
            let (stage, is_later) = (reader.take(), k.value(step).differs(work.first_block));
            k.product_group(|| {
                for block in 0..self.config.k_blocks {
                    let products = pieces.iter().map(|(run, sums)| {
                        self.product(run, sums, self.block(stage, block), [0; 2])
                    });
                    k.multiply(&products.collect::<Vec<_>>(), is_later | (block > 0));
                }
            });
            k.wait_products(is_late.into());
            if is_late {
                self.pipeline.stage(previous).release_if(is_later);
                k.set(previous, stage.index());
            } else {
                stage.release_if(true);
            }
            k.set(step, k.value(step) + 1);
        });
        all_issued();
        if is_late {
            k.wait_products(0);
            self.pipeline.stage(previous).release_if(true);
        }
    }

    /// The main loop of split `f32` operands. It adds up each k-block outside the tensor cores, which
    /// truncate their sums.
    ///
    /// The smallest terms come first, and join the next smallest. The largest are summed
    /// on their own, which is almost exact.
    fn multiply_parts(&self, reader: &Reader<'k, 0>, work: Work<'k>, runs: &[Run<'k>]) {
        let Self { k, spec, config, .. } = *self;
        let blocks: Vec<_> = runs.iter().map(|run| run.sums.blocks()).collect();
        let pieces: Vec<_> = (0..blocks[0].len())
            .flat_map(|rows| runs.iter().zip(&blocks).map(move |(run, own)| (run, &own[rows])))
            .collect();
        let partial = pieces[0].1.distribution().registers("partial");
        k.for_range(work.first_block, work.end_block, 1, |_| {
            let stage = reader.take();
            let mut turns = (0..config.k_blocks)
                .flat_map(|block| pieces.iter().map(move |piece| (block, piece)))
                .peekable();
            while let Some((block, &(run, sums))) = turns.next() {
                let partial = partial.spread_as(sums.distribution());
                for order in (0..spec.parts()).rev() {
                    k.product_group(|| {
                        for (index, parts) in
                            parts::terms(order, spec.is_split_transposed).enumerate()
                        {
                            k.multiply(
                                &[self.product(run, &partial, self.block(stage, block), parts)],
                                index > 0 || order == 1,
                            );
                        }
                    });
                    k.wait_products(0);
                    stage.release_if(turns.peek().is_none() && order == 0);
                    match order {
                        0 => sums.set(sums + &partial),
                        1 => sums.set(partial.fma(PART_SCALE.recip(), sums)),
                        _ => partial.set(&partial * PART_SCALE.recip()),
                    }
                }
            }
        });
    }
}

/// Runs `body` for the one of `cases` that `value` is, since an instruction names its tensor map.
pub(super) fn switch(value: Value<'_>, cases: Range<u32>, body: &dyn Fn(u32)) {
    if cases.len() == 1 {
        return body(cases.start);
    }
    let middle = cases.start.midpoint(cases.end);
    let [below, above] = [cases.start..middle, middle..cases.end];
    value.builder().branch(
        value.lt(middle),
        || switch(value, below, body),
        || switch(value, above, body),
    );
}
