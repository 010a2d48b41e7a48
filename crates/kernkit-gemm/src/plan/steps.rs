//! The step of each kind of kernel.

use ktile::TileTable;
use scratch::{Allocator, ScratchPolicy};

use super::{Grid, Step};
use crate::{
    Code, Config, DataType, Error, Format, Store, Target,
    command::{
        Command, Decode, Factor, Gather, MOST_SCRATCH_BYTES, Norm, Order, Prepacking, Source,
        VECTOR_BYTES, View, allocate,
    },
    expression::Arithmetic,
    lower::{
        Argument, DecodeSpec, EncodingSpec, GemmSpec, MOST_FOR_ONE_WAVE, NormSpec, Pack,
        PrepackSpec, ReduceSpec, ReorderSpec, Resources, Slot, Spec, groups,
    },
};

impl Step {
    pub(crate) fn new(spec: Spec, views: impl IntoIterator<Item = (Slot, View)>) -> Self {
        Self {
            spec,
            grid: Grid::default(),
            arguments: Vec::new(),
            views: views.into_iter().collect(),
        }
    }

    pub(super) fn pack(command: &Command) -> Option<Self> {
        let pack = |(from, _): &(View, View)| Pack {
            is_split: command.is_split,
            element_bytes: from.element.bytes(),
            is_contiguous: from.is_contiguous(1),
        };
        let views = command.copies.iter().enumerate().flat_map(|(index, &(from, to))| {
            [(Slot::Unpacked(index), from), (Slot::Packed(index), to)]
        });
        let spec = Spec::Pack(command.hardware.target, command.copies.iter().map(pack).collect());
        (!command.copies.is_empty()).then(|| Self::new(spec, views))
    }

    pub(super) fn norm(target: Target, &Norm { from, weight, epsilon, to }: &Norm) -> Self {
        let access = |view: View| {
            let is_whole = (view.sizes[1] * view.element_bytes()).is_multiple_of(VECTOR_BYTES);
            // Until it is rounded, all 32 bits count.
            let element = if view.element == DataType::Tf32 { DataType::F32 } else { view.element };
            (element, is_whole && view.is_aligned(1, VECTOR_BYTES))
        };
        let is_wide = from.sizes[1] > MOST_FOR_ONE_WAVE;
        let spec = NormSpec { rows: access(from), weight: weight.map(access), epsilon, is_wide };
        let views = [(Slot::Unpacked(0), from), (Slot::Packed(0), to)];
        Self::new(
            Spec::Norm(target, spec),
            views.into_iter().chain(weight.map(|it| (Slot::Unpacked(1), it))),
        )
    }

    pub(super) fn decode(target: Target, &Decode { from, to }: &Decode) -> Self {
        let encoding = EncodingSpec::new(&from.1);
        let spec = DecodeSpec { codes: from.0.element, encoding, values: to.element };
        Self::new(Spec::Decode(target, spec), slots(0, 0, from).chain([(Slot::Packed(0), to)]))
    }

    /// One launch counts each group's rows, and the next places them.
    pub(super) fn order(
        target: Target,
        &Order { group_index, counts, unit, to }: &Order,
    ) -> [Self; 2] {
        let from = (Slot::GroupIndex(0, 0), group_index);
        [
            Self::new(Spec::Reorder(target, ReorderSpec::Count), [from, (Slot::Packed(0), counts)]),
            Self::new(
                Spec::Reorder(target, ReorderSpec::Place(unit as u32)),
                [from, (Slot::Unpacked(0), counts), (Slot::Packed(0), to)],
            ),
        ]
    }

    pub(super) fn prepack(
        target: Target,
        &Prepacking { from, to: (codes, to) }: &Prepacking,
    ) -> Self {
        let code = if let Format::Prepacked(code) = to.format { code } else { Code::Int4 };
        let spec =
            PrepackSpec { from: EncodingSpec::new(&from.1), code, group: to.block[1] as u32 };
        let own = [
            (Slot::Packed(0), Some(codes)),
            (Slot::Packed(1), to.scales),
            (Slot::Unpacked(0), to.group_index),
        ];
        let own = own.into_iter().filter_map(|(slot, view)| Some((slot, view?)));
        Self::new(Spec::Prepack(target, spec), slots(0, 0, from).chain(own))
    }

    pub(super) fn gather(target: Target, &Gather { from, order, ends, to }: &Gather) -> Self {
        let views = [(Slot::Unpacked(0), from), (Slot::Unpacked(1), order), (Slot::Packed(0), to)];
        let spec = Spec::Reorder(target, ReorderSpec::Gather { is_grouped: ends.is_some() });
        Self::new(spec, views.into_iter().chain(ends.map(|view| (Slot::Ends, view))))
    }

    /// From so many partial results for each element of `to`.
    pub(super) fn reduce(target: Target, op: Arithmetic, from: View, count: u64, to: View) -> Self {
        let to = if to.sizes[1] == 1 { to.transposed() } else { to };
        let spec = ReduceSpec { op, element: to.element, is_whole: to.sizes[1] == 1 };
        let views = [(Slot::Unpacked(0), from), (Slot::Output(0), to)];
        Self {
            arguments: vec![(Argument::Count, count)],
            ..Self::new(Spec::Reduce(target, spec), views)
        }
    }

    /// A command's products, and then the ends of its reductions.
    pub(super) fn product(
        command: &Command,
        config: Config,
        allocator: &mut Allocator,
    ) -> Result<Vec<Self>, Error> {
        let (mut launch, mut ends) = Self::with_tensors(command, config, allocator)?;
        if config.thin {
            return launch.thin(command, config, ends, allocator);
        }
        if config.store == Store::Partials
            && let Some(count) = command.parts(&config)
        {
            let (sum, partials) = launch.sum(command, count, allocator)?;
            let parts = Self::product(&command.in_parts(partials), config, allocator)?;
            return Ok(parts.into_iter().chain([sum]).collect());
        }
        let (hardware, spec, views) = (&command.hardware, command.spec(), &mut launch.views);
        let resources = Resources::new(spec, &config);
        if config.stream {
            let workgroups = hardware.multiprocessors * config.occupancy;
            let [partial_bytes, counter_bytes] =
                resources.stream_k_bytes(spec, workgroups).map(|bytes| bytes as i64);
            let partials =
                Source::Scratch(allocate(allocator, ScratchPolicy::None, partial_bytes)?);
            let counters = allocate(allocator, ScratchPolicy::ZeroedBeforeAndAfter, counter_bytes)?;
            let slots = [(Slot::Partials, partials), (Slot::Counters, Source::Zeroed(counters))];
            views.extend(slots.map(|(slot, source)| (slot, View { source, ..views[0].1 })));
        }
        launch.grid = Grid::new(hardware, &config, &resources, command);
        ends.insert(0, launch);
        if spec.grouped_axis.is_some() {
            ends.insert(0, ends[0].groups(spec, &config, hardware.multiprocessors));
        }
        Ok(ends)
    }

    /// A launch of products with its tensors and sizes, and the ends of its reductions.
    fn with_tensors(
        command: &Command,
        config: Config,
        allocator: &mut Allocator,
    ) -> Result<(Self, Vec<Self>), Error> {
        let (hardware, spec) = (&command.hardware, command.spec());
        let (mut views, mut ends) = (Vec::new(), Vec::new());
        for (index, ((output, to), (fused, _))) in
            command.outputs.iter().zip(&spec.outputs).enumerate()
        {
            let (Some((op, reduced)), Some((_, by_waves))) = (output.reduction, fused.reduction)
            else {
                views.push((Slot::Output(index), *to));
                continue;
            };
            let partials =
                partials(command, &config, output.piece, [reduced, by_waves], allocator)?;
            let count = partials.dense_bytes() / 4 / to.sizes.into_iter().product::<u64>();
            views.push((Slot::Output(index), partials));
            ends.push(Self::reduce(hardware.target, op, partials, count, *to));
        }
        let in_epilogue = command.epilogue_operands.iter().enumerate();
        views.extend(in_epilogue.map(|(index, &(_, view))| (Slot::EpilogueOperand(index), view)));
        for (side, operands) in command.operands.iter().enumerate() {
            for (at, (&view, &encoding)) in
                operands.iter().zip(&command.encodings[side]).enumerate()
            {
                views.extend(slots(side, at, (view, encoding)));
            }
        }
        views.extend(command.ends.map(|view| (Slot::Ends, view)));

        let (mut sizes, k) = command.extents(&config);
        if let Some(tiles) = command.most_tiles(&config) {
            let table = allocate(allocator, ScratchPolicy::None, TileTable::bytes(tiles) as i64)?;
            views.push((Slot::Tiles, View { source: Source::Scratch(table), ..views[0].1 }));
            sizes = command.sizes;
        }
        let mut arguments = vec![(Argument::K, k), (Argument::AllRows, command.all_rows)];
        arguments.extend([0, 1, 2].map(|axis| (Argument::Extent(axis), sizes[axis])));
        let lengths = command.concatenation.iter().flat_map(|it| &it.lengths);
        for (piece, (&length, start)) in (0..).zip(lengths.zip(command.piece_starts(&config))) {
            arguments.extend([
                (Argument::PieceStart(piece), start),
                (Argument::PieceLength(piece), length),
            ]);
        }
        let parameters = command.problem.expression.parameters.iter().enumerate();
        arguments
            .extend(parameters.map(|(index, &bits)| (Argument::Parameter(index), bits.into())));
        Ok((Self { arguments, ..Self::new(Spec::Gemm(spec.clone(), config), views) }, ends))
    }

    /// What precedes this grouped product.
    fn groups(&self, spec: &GemmSpec, config: &Config, workers: u32) -> Self {
        let table = (groups::TABLE, *self.view(Slot::Tiles));
        Self {
            spec: Spec::Groups(
                spec.clone(),
                spec.grouped_first(config.cluster_tile()),
                spec.group_unit(config),
            ),
            grid: Grid { workers, ..self.grid },
            arguments: self.arguments.clone(),
            views: self.views.iter().copied().chain([table]).collect(),
        }
    }
}

/// The tensors of one of a side's operands.
fn slots(side: usize, at: usize, (view, encoding): Factor) -> impl Iterator<Item = (Slot, View)> {
    let all = [
        (Slot::Operand(side, at), Some(view)),
        (Slot::Scales(side, at), encoding.scales),
        (Slot::Zeros(side, at), encoding.zeros),
        (Slot::GroupIndex(side, at), encoding.group_index),
    ];
    all.into_iter().filter_map(|(slot, view)| Some((slot, view?)))
}

/// Scratch memory for what the waves leave of one piece's reduction. Its axes are `reduced` in the
/// end, and `by_waves` at first. Those that remain vary fastest.
fn partials(
    command: &Command,
    config: &Config,
    piece: usize,
    [reduced, by_waves]: [[bool; 2]; 2],
    allocator: &mut Allocator,
) -> Result<View, Error> {
    let mut sizes = command.sizes;
    if let Some(pieces) = command.concatenation.as_ref().filter(|it| it.axis < 2) {
        sizes[pieces.axis] = pieces.lengths[piece];
    }
    let held = [command.hardware.target.wave_tile()[0], config.tile[1] / config.waves[1]];
    for axis in (0..2).filter(|&axis| by_waves[axis]) {
        sizes[axis] = sizes[axis].div_ceil(held[axis].into());
    }
    let bytes = sizes.into_iter().fold(4, u64::saturating_mul);
    if bytes > MOST_SCRATCH_BYTES / 4 {
        return Err(Error::ReductionTooLarge(bytes));
    }
    let is_by_column = if reduced[0] == reduced[1] { command.is_transposed } else { reduced[1] };
    let [down, across] = if is_by_column { [4, 4 * sizes[0]] } else { [4 * sizes[1], 4] };
    Ok(View {
        source: Source::Scratch(allocate(allocator, ScratchPolicy::None, bytes as i64)?),
        element: DataType::F32,
        sizes,
        strides: [down, across, 4 * sizes[0] * sizes[1]],
        misalignment: 0,
    })
}
