//! The text of each enum and record: its name, then its fields as `name=value`.

use super::{Parsed, Parser, Printer, Text};
use crate::{
    Feature, MatrixInstruction, Op, Storage, Target, Type,
    coordinates::{
        Affine, Argument, Connection, Dimension, DimensionKind, Element, Flow, IndexRole,
        Piecewise, Transform,
    },
    op::{Fence, Queue, ScaledFragment, SharedMatrix, Tile},
    signature::{Memory, Swizzle, TensorMap, Usage},
};

macro_rules! enums {
    ($($type:ident [$($variant:ident $(($($item:ident)*))? $({$($field:ident)*})?)*])*) => {$(
        impl Text for $type {
            fn print(&self, out: &mut Printer<'_>) {
                match self {$(
                    Self::$variant $(($($item),*))? $({$($field),*})? => {
                        out.put(stringify!($variant));
                        $($(out.put(" "); $item.print(out);)*)?
                        $(let mut lead = " "; $(out.field(&mut lead, stringify!($field), $field);)*)?
                    }
                )*}
            }

            fn parse(input: &mut Parser<'_>) -> Parsed<Self> {
                $(if input.line.eat_word(stringify!($variant)) {
                    $($(let $item = Text::parse(input)?;)*)?
                    $($(let $field = input.field(stringify!($field), Text::ABSENT)?;)*)?
                    return Ok(Self::$variant $(($($item),*))? $({$($field),*})?);
                })*
                input.line.expected(concat!("a kind of ", stringify!($type)))
            }
        }
    )*};
}

macro_rules! records {
    ($($type:ident {$($field:ident)*})*) => {$(
        impl Text for $type {
            fn print(&self, out: &mut Printer<'_>) {
                let mut lead = "(";
                $(out.field(&mut lead, stringify!($field), &self.$field);)*
                out.put(")");
            }

            fn parse(input: &mut Parser<'_>) -> Parsed<Self> {
                input.line.expect("(")?;
                let record = Self { $($field: input.field(stringify!($field), Text::ABSENT)?),* };
                input.line.expect(")").map(|()| record)
            }
        }
    )*};
}

/// A target is its name, and the fields in which it differs from the built-in one of that name.
macro_rules! target {
    ($($limit:ident)*; $($field:ident)*) => {
        impl Text for Target {
            fn print(&self, out: &mut Printer<'_>) {
                out.name(self.name);
                let (known, mut lead) = (Self::named(self.name), " ");
                $(if known.is_none_or(|known| known.$limit != self.$limit) {
                    out.field(&mut lead, stringify!($limit), &self.$limit);
                })*
                $(if known.is_none_or(|known| known.$field != self.$field) {
                    out.field(&mut lead, stringify!($field), &self.$field);
                })*
            }

            fn parse(input: &mut Parser<'_>) -> Parsed<Self> {
                let (name, _) = input.line.name()?;
                let known = Self::named(&name);
                if known.is_none() && input.line.peek().is_none() {
                    return Err(format!("{name:?} is no built-in target, so it needs all its limits"));
                }
                $(let $limit = input.field(stringify!($limit), known.map(|known| known.$limit))?;)*
                let (waves, instructions) = input.version1_matrices(known)?.unzip();
                Ok(Self {
                    $($limit,)*
                    warpgroup_waves: input.field("warpgroup_waves", waves)?,
                    matrix_instructions: input.field("matrix_instructions", instructions)?,
                    features: input.field("features", known.map(|known| known.features))?,
                    name: known.map_or_else(|| &*name.into_owned().leak(), |known| known.name),
                })
            }
        }
    };
}

enums! {
    Op [
        Kernel
        Scope(label)
        SetCoordinate { coordinate value }
        Nop
        ForLoop { condition }
        DoWhile { condition }
        Conditional { condition }
        Assert { condition }
        Role { waves registers }
        Assign { dest value }
        Shuffle { dest value lane }
        Matrix { shape acc a b accumulate }
        Load { dest from bytes guard acquire }
        Store { to values bytes guard }
        AtomicAdd { dest at value }
        AtomicMax { dest at value }
        LoadMatrix { dest from transpose }
        StoreMatrix { to values transpose }
        CopyAsync { to from source_bytes }
        StoreAsync { to values stride barrier }
        TensorLoad { to from barrier multicast }
        TensorStore { to from }
        PrefetchTile(tile)
        Prefetch(at)
        PrefetchMap(map)
        Commit(queue)
        Wait { queue pending }
        Fence(fence)
        Barrier { id waves }
        WaveBarrier
        ClusterArrive { release }
        ClusterWait
        PhaseInit { barrier arrivals }
        PhaseArrive { barrier expect_bytes scope }
        PhaseWait { barrier parity scope }
        AwaitLaunches
        ReleaseLaunches
    ]
    Storage [Registers Shared]
    Queue [Matrix Copy TensorStore]
    Fence [AsyncProxy Matrix PhaseInit]
    Swizzle [None B32 B64 B128]
    Type [Bool I32 I64 F32]
    Memory [Global { usage align } Shared { offset bytes }]
    Usage [Input Output InPlace Scratch ZeroedScratch]
    Feature [AsyncMatrix TensorCopy PhaseBarrier Cluster StoreMatrix RegisterBudget EarlyLaunch Float8 Float8Fnuz]
    Element [Dimension(dimension) Edge { inputs outputs transform }]
    DimensionKind [
        User SubDimension Linear Adhoc MacroTile MacroTileNumber MacroTileIndex WaveTile
        WaveTileNumber WaveTileIndex JammedWaveTileNumber ThreadTile ThreadTileNumber
        ThreadTileIndex ElementNumber Workgroup Wave Lane Thread Shared ForLoop Unroll
    ]
    Transform [
        Flatten Tile Join Split Sunder PiecewiseAffineJoin(form) PassThrough Inherit MakeOutput
        Forget ConstructMacroTile DestructMacroTile Flow(flow)
    ]
    Flow [Data Alias Buffer Duplicate Index Offset Stride View]
    Connection [Plain Argument(argument) Dimension(kind axis) ArgumentDimension(kind argument) Index(role)]
    Argument [Dest Lhs Rhs LhsScale RhsScale]
    IndexRole [Target Increment Base Offset Stride Buffer]
}

records! {
    MatrixInstruction { waves shape n_step max_n elements accumulator a b acc mn_major scale_block }
    ScaledFragment { vars element scales byte }
    Tile { map origin }
    SharedMatrix { at element swizzle group_stride panel_stride }
    TensorMap { buffer element sizes strides tile swizzle evict_first }
    Dimension { kind size stride }
    Piecewise { indices condition then otherwise }
    Affine { offset strides }
}

target! {
    lanes max_threads max_cluster shared_bytes banks barriers registers;
    warpgroup_waves matrix_instructions features
}
