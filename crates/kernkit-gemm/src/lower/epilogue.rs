//! From finished sums to the stored result: the epilogue's operands, and its formula.

use ktile::{
    Alignment, Axis, DataType, Distribution, Fetched, Global, GlobalTile, IntoTile, Multicast,
    Partials, Registers, Schedule, Shared, SharedLayout, SharedVectors, SplitK, Stage, Staging,
    StreamKScratch, Tile, Type, Value, Work, Writer,
};

use super::{
    Argument, Declarations, GemmSpec, Resources, Slot, combine, formula, quantize,
    resources::{EpilogueLoad, store_method, vector_lifetime},
    spec::{Access, lane_run},
    tiles::Position,
};
use crate::{
    Cluster, Config,
    expression::{Formula, Node},
};

pub(super) struct Epilogue<'a, 'k> {
    declared: &'a Declarations<'k>,
    spec: &'a GemmSpec,
    config: &'a Config,
    resources: &'a Resources,
    spread: &'a Distribution<'k>,
    schedule: Schedule<'k>,
    vectors: SharedVectors<'k>,
    staging: Staging<'k>,
    split_k: Option<SplitK<'k>>,
}

/// A tile whose scalars and vectors are on their way.
pub(super) struct Started<'a, 'k> {
    position: Position<'k>,
    sources: Vec<Source<'k>>,
    fetched: Fetched<'a, 'k>,
    arrivals: Option<combine::Arrivals<'a, 'k>>,
}

/// Where an operand's values come from.
enum Source<'k> {
    Scalar(Value<'k>),
    /// One of the shared vectors.
    Vector(usize),
    /// It is read where it is used, unless it comes through the pipeline.
    Matrix(GlobalTile<'k>),
}

/// One output's formula on one tile.
struct Fused<'a, 'k> {
    epilogue: &'a Epilogue<'a, 'k>,
    formula: &'a Formula,
    sources: &'a [Source<'k>],
    products: &'a [Tile<'k>],
    /// Those of the tile's epilogue loads, which the last output releases.
    stages: &'a [Stage<'k>],
    is_last: bool,
    /// The result is integer sums as they are.
    is_exact: bool,
}

impl<'a, 'k> Epilogue<'a, 'k> {
    pub(super) fn new(
        declared: &'a Declarations<'k>,
        spec: &'a GemmSpec,
        config: &'a Config,
        resources: &'a Resources,
        spread: &'a Distribution<'k>,
        schedule: Schedule<'k>,
    ) -> Self {
        let (k, axes) = (
            declared.k,
            spec.epilogue_operands.iter().filter_map(Access::axis).collect::<Vec<_>>(),
        );
        let vectors =
            k.shared_vectors(config.tile, &axes, resources.vector_waves, vector_lifetime(spec));
        let row_bytes = config.tile[1] / config.waves[1] * spec.output.element.bytes();
        let staging = k.staging_for(store_method(config), row_bytes, resources.staging_lifetime);
        let split_k = matches!(config.cluster, Cluster::Split(_))
            .then(|| k.split_k(resources.sums, resources.staging_lifetime));
        Self { declared, spec, config, resources, spread, schedule, vectors, staging, split_k }
    }

    /// The producer's part: sends a tile's matrix operands through the pipeline.
    ///
    /// In a pipeline with two writers, each loads for the other. Like any other stage, these are then
    /// full only once both producers have seen them empty, which keeps the two pipelines in phase.
    pub(super) fn load(&self, writer: &Writer<'k, 0>, position: Position<'k>) {
        let Self { declared, config, resources, .. } = *self;
        let (k, tiles) = (declared.k, config.cluster.tiles());
        let multicast =
            if tiles == [1; 2] { Multicast::None } else { Multicast::To(k.value(2) >> k.rank()) };
        let [row, column] = [0, 1].map(|axis| {
            position.origin[axis]
                + (k.value(1) - k.rank() * 2) * ((tiles[axis] - 1) * config.tile[axis])
        });
        for index in 0..resources.epilogue_stages {
            let loads = resources.loads.iter().filter(|load| load.stage == index);
            writer.fill(loads.clone().map(|load| self.layout(load).bytes()).sum(), |stage| {
                for load in loads {
                    let slot = Slot::EpilogueOperand(load.operand);
                    let access = &self.spec.epilogue_operands[load.operand];
                    let tensor = access.global(self.declared, self.spec, slot, position);
                    // One matrix may serve the whole batch.
                    let matrix = position.batch.min(tensor.shape[0] - 1);
                    let [row, column] = access.stored([row, column + load.columns.start]);
                    let from = tensor.at([matrix, row, column]);
                    stage.load(self.loaded(load, stage), &from, multicast);
                }
            });
        }
    }

    /// Starts loading scalars and vectors, which then arrive while the tile is multiplied.
    pub(super) fn start(&self, position: Position<'k>) -> Started<'_, 'k> {
        let (k, mut vectors) = (self.declared.k, Vec::new());
        let source = |(index, access): (usize, &Access)| {
            let tile =
                access.tile(self.declared, self.spec, Slot::EpilogueOperand(index), position);
            match access.varies {
                [false, false] => Source::Scalar(tile.load_one([k.value(0); 2], true)),
                [true, true] => Source::Matrix(tile),
                _ => {
                    vectors.push(tile);
                    Source::Vector(vectors.len() - 1)
                }
            }
        };
        let sources = self.spec.epilogue_operands.iter().enumerate().map(source).collect();
        let arrivals = self
            .spec
            .fusion
            .combines
            .map(|_| combine::Arrivals::start(self.declared, self.config, position));
        Started { position, sources, fetched: self.vectors.fetch(&vectors), arrivals }
    }

    /// Joins the sums with other workers', and stores the result. `products` are what `sums` hold.
    pub(super) fn finish(
        &self,
        started: Started<'_, 'k>,
        work: Work<'k>,
        sums: &[Registers<'k>],
        products: &[Tile<'k>],
        stages: &[Stage<'k>],
    ) {
        let (declared, Started { position, sources, fetched, arrivals }) = (self.declared, started);
        let k = declared.k;
        let store = || {
            for (index, (output, access)) in self.spec.outputs.iter().enumerate() {
                let (slot, formula) = (Slot::Output(index), &output.formula);
                let is_last = index + 1 == self.spec.outputs.len();
                let fused = Fused {
                    epilogue: self,
                    formula,
                    sources: &sources,
                    products,
                    stages,
                    is_last,
                    is_exact: access.element == DataType::I32,
                };
                k.when(position.piece.equals(output.piece as u32), || {
                    let Some((op, reduces)) = output.reduction else {
                        return self.store(self.spread, (access, slot), position, &fused);
                    };
                    let shape = [2, 0, 1].map(|axis| declared.size(slot, axis));
                    let partials = Partials {
                        to: Global {
                            shape,
                            ..access.global(self.declared, self.spec, slot, position)
                        },
                        reduces,
                        matrix: position.batch,
                        origin: position.origin,
                        extent: position.extent,
                        identity: op.identity(),
                    };
                    partials.store(self.spread, &fused, |a, b| formula::reduce(op, a, b));
                });
            }
        };
        fetched.publish();
        let is_finished = if let Some(split_k) = &self.split_k {
            split_k.reduce(sums)
        } else if self.config.stream {
            let [counters, partials] =
                [Slot::Counters, Slot::Partials].map(|slot| declared.buffer(slot));
            self.schedule.reduce(work, sums, StreamKScratch { partials, counters })
        } else {
            k.value(true)
        };
        k.when(is_finished, store);
        if let Some((arrivals, spec)) = arrivals.zip(self.spec.fusion.combines) {
            arrivals.finish(&spec);
        }
    }

    /// Stores a result that is not reduced, with what a layer has fused into that.
    fn store(
        &self,
        part: &Distribution<'k>,
        (access, slot): (&Access, Slot),
        position: Position<'k>,
        result: &impl ktile::Epilogue<'k>,
    ) {
        let Self { declared, spec, config, staging, .. } = *self;
        let slot = spec.fusion.combines.map_or(slot, |_| combine::SORTED);
        let to = access.tile(declared, spec, slot, position);
        match spec.fusion.quantizes {
            Some(block) => {
                let codes = quantize::codes(declared, (block, config.swap), position, part, result);
                staging.store(&codes, &to);
            }
            None => staging.store_fused(part, &to, result),
        }
    }

    fn layout(&self, load: &EpilogueLoad) -> SharedLayout {
        let access = &self.spec.epilogue_operands[load.operand];
        let shape = access.stored([self.config.tile[0], load.columns.len() as u32]);
        SharedLayout { element: access.element, shape }
    }

    fn loaded(&self, load: &EpilogueLoad, stage: Stage<'k>) -> Shared<'k> {
        self.declared.k.shared_tile_at(stage.place() + load.offset, self.layout(load))
    }
}

impl Access {
    /// Of an operand or a result. A result's ends with its group.
    pub(super) fn tile<'k>(
        &self,
        declared: &Declarations<'k>,
        spec: &GemmSpec,
        slot: Slot,
        position: Position<'k>,
    ) -> GlobalTile<'k> {
        let [row, column] =
            [0, 1].map(
                |axis| {
                    if self.varies[axis] { position.origin[axis] } else { declared.k.value(0) }
                },
            );
        let [row, column] = self.stored([row, column]);
        let tensor = self.global(declared, spec, slot, position);
        let last = spec.grouped_axis.map(|_| tensor.shape[0] - 1);
        let tile =
            tensor.at([last.map_or(position.batch, |last| position.batch.min(last)), row, column]);
        let tile = if self.is_aligned_transposed { tile.t() } else { tile };
        match (slot, spec.grouped_axis.zip(position.group_end)) {
            (Slot::Output(_) | combine::SORTED, Some((axis, end))) => tile.clipped(axis, end),
            _ => tile,
        }
    }

    /// An operand or a result as it is stored, with a size of 1 along an axis that it does not vary along.
    fn global<'k>(
        &self,
        declared: &Declarations<'k>,
        spec: &GemmSpec,
        slot: Slot,
        position: Position<'k>,
    ) -> Global<'k, 3> {
        let k = declared.k;
        let [rows, columns] = [0, 1].map(|axis| match self.varies[axis] {
            false => k.value(1),
            true if spec.pieces_along(axis).is_some() => declared.size(slot, axis),
            true => position.extent[axis],
        });
        let [down, across] = [0, 1].map(|axis| match self.varies[axis] {
            false => k.value(0).wide(),
            true if [self.is_aligned_transposed, self.is_contiguous][axis] => {
                k.value(self.element.bytes()).wide()
            }
            true => declared.stride(slot, axis),
        });
        let is_aligned = self.is_aligned || self.is_aligned_transposed;
        let ([rows, columns], [down, across]) =
            (self.stored([rows, columns]), self.stored([down, across]));
        let misalignment =
            if is_aligned { k.value(0) } else { declared.argument(Argument::Misalignment(slot)) };
        // Only TMA needs the count of matrices.
        let matrices =
            if is_aligned { declared.size(slot, 2) } else { declared.matrices(spec, slot) };
        Global {
            k,
            place: declared.buffer(slot) + misalignment,
            // Outside a product, all 32 bits count.
            element: if self.element == DataType::Tf32 { DataType::F32 } else { self.element },
            shape: [matrices, rows, columns],
            strides: [declared.stride(slot, 2), down, across],
            alignment: Alignment {
                rows: is_aligned,
                vector: if self.is_paired { lane_run(&k.target()) } else { 1 },
            },
            prefetches_maps: true,
        }
    }

    /// Values for its rows and its columns, in the order in which it is stored.
    fn stored<T>(&self, [rows, columns]: [T; 2]) -> [T; 2] {
        if self.is_aligned_transposed { [columns, rows] } else { [rows, columns] }
    }

    /// If it is a vector.
    pub(super) fn axis(&self) -> Option<Axis> {
        match self.varies {
            [true, false] => Some(Axis::Rows),
            [false, true] => Some(Axis::Columns),
            _ => None,
        }
    }
}

impl<'k> Fused<'_, 'k> {
    /// A product or an epilogue operand, in a part of the tile.
    fn leaf(&self, node: Node, part: &Distribution<'k>) -> Option<Tile<'k>> {
        let Epilogue { declared, spec, resources, vectors, .. } = self.epilogue;
        let index = match node {
            Node::Product(index) => return Some(self.products[index].part(part)),
            Node::Parameter(index) => {
                return Some(declared.argument(Argument::Parameter(index)).into_tile(part));
            }
            Node::EpilogueOperand(index) => index,
            _ => return None,
        };
        let is_own =
            |it: &&EpilogueLoad| it.operand == index && it.columns.start == part.first_column();
        Some(match (&self.sources[index], resources.loads.iter().find(is_own)) {
            (_, Some(load)) => {
                let tile = self.epilogue.loaded(load, self.stages[load.stage as usize]);
                if spec.epilogue_operands[index].is_aligned_transposed { tile.t() } else { tile }
                    .load(part)
            }
            (Source::Matrix(from), None) => part.load(from),
            (Source::Vector(index), None) => vectors.read(*index, part),
            (Source::Scalar(value), None) => value.into_tile(part),
        })
    }
}

impl<'k> ktile::Epilogue<'k> for Fused<'_, 'k> {
    fn result(&self, part: &Distribution<'k>) -> Tile<'k> {
        let leaves: Vec<_> =
            self.formula.nodes().iter().filter_map(|&node| self.leaf(node, part)).collect();
        if let ([sums], true) = (&leaves[..], self.is_exact) {
            return sums.clone();
        }
        let leaves: Vec<_> = leaves.iter().map(|leaf| leaf.cast(Type::F32)).collect();
        part.combine(&leaves, |values| {
            formula::evaluate(self.epilogue.declared.k, self.formula, values)
        })
    }

    /// Releases the stages whose last loads were for this chunk.
    fn chunk_done(&self, chunk: usize) {
        for (index, stage) in (0..).zip(self.stages) {
            let last = self.epilogue.resources.loads.iter().rfind(|load| load.stage == index);
            stage.release_if(self.is_last && last.is_some_and(|load| load.chunk == chunk));
        }
    }
}
