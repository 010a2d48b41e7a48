//! The predicates that a device, a problem type and a solution's parameters call for.

use super::{
    Dialect, lite,
    problem_type::ProblemType,
    settings::{Settings, Tile},
    tensile,
};
use crate::{
    log::ElementType,
    tensile::{
        Arch, Scaling,
        document::{Node, Value, map},
        error::Result,
    },
};

/// The least K that TensileLite gives each part of a split sum.
const LITE_MIN_K: i64 = 32;

pub(super) fn named(name: &str) -> Node<'_> {
    map!("type" => name)
}

fn valued<'a>(name: &'a str, value: impl Into<Node<'a>>) -> Node<'a> {
    map!("type" => name, "value" => value.into())
}

fn indexed<'a>(name: &'a str, index: i64, value: impl Into<Node<'a>>) -> Node<'a> {
    map!("type" => name, "index" => index, "value" => value.into())
}

pub(super) fn all(mut parts: Vec<Node<'_>>) -> Node<'_> {
    match parts.len() {
        0 => named("TruePred"),
        1 => parts.remove(0),
        _ => valued("And", Node::list(parts)),
    }
}

pub(super) fn device(arch: Arch, cu_count: Option<u32>, is_apu: Option<bool>) -> Node<'static> {
    let mut parts = vec![valued("Processor", arch.to_string())];
    parts.extend(cu_count.map(|count| valued("CUCount", count)));
    parts.extend(is_apu.map(|is_apu| valued("IsAPU", i64::from(is_apu))));
    valued("AMDGPU", all(parts))
}

/// What a problem's types and epilogue must be.
pub(super) fn of_row(problem: &ProblemType, dialect: Dialect) -> Node<'static> {
    all(of_types(problem, dialect, problem.epilogue.user_arguments.unwrap_or(false)))
}

fn of_types(problem: &ProblemType, dialect: Dialect, user_arguments: bool) -> Vec<Node<'static>> {
    let ([a, b], epilogue) = (problem.operands(), &problem.epilogue);
    let accumulate = valued("HighPrecisionAccumulate", problem.high_precision_accumulate);
    let xdl_math = valued("F32XdlMathOp", problem.xdl_math);
    match dialect {
        Dialect::Tensile => vec![
            valued("TypesEqual", [a, b, problem.output, problem.output]),
            accumulate,
            xdl_math,
            valued("StochasticRounding", problem.stochastic_rounding),
        ],
        Dialect::Lite => vec![
            valued("TypesEqual", [a, b, problem.output, problem.output, problem.input]),
            accumulate,
            valued("Activation", epilogue.activation),
            valued("ActivationComputeType", epilogue.activation_compute),
            valued("ActivationNoGuard", epilogue.unguarded),
            valued("UseGradient", epilogue.gradient),
            valued("UseBias", epilogue.bias),
            valued("UseE", epilogue.auxiliary),
            valued("StridedBatched", problem.strided_batched),
            valued("GroupedGemm", epilogue.grouped),
            valued("UseScaleAB", epilogue.scale_ab),
            valued("UseScaleCD", epilogue.scale_cd),
            valued("UseScaleAlphaVec", epilogue.scale_alpha),
            valued("Sparse", epilogue.sparse),
            xdl_math,
            valued("SupportDeviceUserArguments", user_arguments),
        ],
    }
}

/// What every solution of a problem type requires.
pub(super) fn of_problem_type(problem: &ProblemType, dialect: Dialect) -> Vec<Node<'static>> {
    let epilogue = &problem.epilogue;
    let mut guards = vec![valued("OperationIdentifierEqual", problem.indices.operation())];
    guards.extend((!problem.use_beta).then(|| named("BetaZero")));
    match dialect {
        Dialect::Tensile => guards.push(valued("StridedBatched", problem.strided_batched)),
        Dialect::Lite => {
            guards.extend([
                valued("BiasDataTypeWhiteList", Node::list(epilogue.bias_types.iter().copied())),
                valued("BiasSrcWhiteList", [epilogue.bias_source as i64]),
                valued("AmaxDCheck", epilogue.amax_d),
            ]);
            if epilogue.activation != "None" {
                guards.push(valued("ActivationEnumWhiteList", Node::list(epilogue.activations())));
            }
        }
    }
    guards.extend(of_types(problem, dialect, epilogue.user_arguments.unwrap_or(true)));
    guards
}

/// What a solution's `Assert` parameters ask of a problem.
pub(super) fn asserted(s: &Settings) -> Result<Vec<Node<'static>>> {
    let mut guards = Vec::new();
    for (key, name, index) in [
        ("AssertSummationElementMultiple", "BoundSizeMultiple", -1),
        ("AssertFree0ElementMultiple", "Free0SizeMultiple", 0),
        ("AssertFree1ElementMultiple", "Free1SizeMultiple", 0),
    ] {
        guards
            .extend(Some(s.extent(key)?).filter(|&it| it != 1).map(|it| indexed(name, index, it)));
    }
    for key in [
        "AssertStrideAEqual",
        "AssertStrideBEqual",
        "AssertStrideCEqual",
        "AssertStrideDEqual",
        "AssertSizeEqual",
        "AssertSizeGreaterThan",
        "AssertSizeMultiple",
        "AssertSizeLessThan",
    ] {
        let bounds = bounds(s, key)?.into_iter();
        let parts: Vec<_> =
            bounds.map(|(index, value)| indexed(unasserted(key), index, value)).collect();
        guards.extend((!parts.is_empty()).then(|| all(parts)));
    }
    for key in ["AssertAIGreaterThanEqual", "AssertAILessThanEqual"] {
        guards.extend(
            s.optional::<f64>(key)?.filter(|&it| it > 0.0).map(|it| valued(unasserted(key), it)),
        );
    }
    for key in ["AssertAlphaValue", "AssertBetaValue"] {
        if s.node(key).and_then(Node::as_text) != Some("Any") && s.is(key)? {
            guards.push(valued(unasserted(key), s.number(key)?.to_string()));
        }
    }
    for key in ["AssertCEqualsD", "Fp16AltImpl", "Fp16AltImplRound"] {
        guards.extend(s.is(key)?.then(|| named(unasserted(key))));
    }
    Ok(guards)
}

fn unasserted(key: &str) -> &str {
    key.trim_start_matches("Assert")
}

/// The index and value pairs of an assertion such as `{0: 128}`. A value of -1 asserts nothing.
fn bounds(s: &Settings, key: &str) -> Result<Vec<(i64, u64)>> {
    let fields = s.optional::<&[(Node, Node)]>(key)?.unwrap_or_default().iter();
    let stated = fields.filter(|(_, value)| value.value != Value::Int(-1));
    stated.map(|(index, value)| Ok((index.read::<u32>()?.into(), value.read()?))).collect()
}

/// TensileLite's check of the workspace, which goes before those of the problem type.
pub(super) fn lite_workspace(s: &Settings) -> Result<Node<'static>> {
    let has_buffers = s.get::<&str>("GlobalSplitUAlgorithm")?.starts_with("MultipleBuffer");
    let splits = if has_buffers { s.number("GlobalSplitU")? } else { 1 };
    let bytes = [s.number("_WorkspaceSizePerElemC")?, s.number("_WorkspaceSizePerElemBias")?];
    Ok(indexed("WorkspaceCheck", 0, [bytes[0], bytes[1], splits]))
}

/// What follows from a solution's tile and its way to load, split and store.
pub(super) fn implied<'s>(s: &'s Settings, tile: &Tile) -> Result<Vec<Node<'s>>> {
    let (is_lite, indices) = (s.dialect == Dialect::Lite, &s.problem.indices);
    let mut guards = Vec::new();
    guards.extend(s.optional::<u64>("BatchSizeEqual")?.map(|it| indexed("BatchSizeEqual", 0, it)));
    if s.accumulation() == Some(lite::SINGLE_KERNEL) || s.is("SynchronizerSizeCheck")? {
        guards.push(synchronizer(s, tile)?);
    }
    let keys = if is_lite { lite::LOAD_WIDTHS } else { tensile::LOAD_WIDTHS };
    let width = |side: usize| match indices.is_tile_major(side) {
        true => s.number(keys[side]).map(|width| width.max(1)),
        false => Ok(1),
    };
    let widths = [width(0)?, width(1)?];
    if s.problem.input != ElementType::I8x4 {
        guards.push(valued("LeadingFree0SizesGreaterOrEqual", widths[0]));
        guards.push(valued("LeadingFree1SizesGreaterOrEqual", widths[1]));
    }
    let side = indices.first_side();
    let packs_batch = !is_lite && s.number("PackBatchDims")? & (1 << side) != 0;
    if indices.free(side).chain(indices.batch(side).filter(|_| packs_batch)).count() > 1 {
        guards.push(named("CDStridesEqual"));
    }
    guards.push(valued("KernelLanguageCompatible", s.get::<&str>("KernelLanguage")?));
    let splits = s.number("GlobalSplitU")?;
    if (splits > 1 && s.accumulation() != Some("MultipleBuffer")) || s.is("StreamKAtomic")? {
        guards.push(valued("DeterministicMode", false));
    }
    if !is_lite {
        guards.extend(s.is("PersistentKernel")?.then(|| named("PersistentKernelCheck")));
        let unit = if s.instruction()?.is_some() { "MFMA" } else { "VALU" };
        guards.push(valued("ArithmeticUnitCompatible", unit));
    }
    guards.extend(address_limits(s, tile, widths)?);
    if s.accumulation().is_some() && !s.is("StreamK")? {
        let least = s.number("MinKForGSU")? * splits;
        let least: Node = if is_lite { [LITE_MIN_K, splits].into() } else { least.into() };
        guards.push(valued("GlobalSplitUCheckMinK", least));
    }
    if is_lite {
        let mapping = [s.number("WorkGroupMappingXCC")?, s.number("WorkGroupMappingXCCGroup")?];
        guards.push(valued("WorkgroupMappingXCCCheck", mapping));
    }
    Ok(guards)
}

fn synchronizer(s: &Settings, tile: &Tile) -> Result<Node<'static>> {
    let ([rows, columns], [tile_m, tile_n]) = (tile.size, s.factors("MIWaveTile")?);
    let stores = (rows * columns / tile.threads).checked_div(s.number("NumElementsPerBatchStore")?);
    let value = [rows, columns, tile_m * tile_n, stores.unwrap_or(1), tile.threads];
    Ok(indexed("SynchronizerSizeCheck", 0, value))
}

fn address_limits(s: &Settings, tile: &Tile, widths: [i64; 2]) -> Result<Vec<Node<'static>>> {
    let mut guards = Vec::new();
    if s.is("BufferLoad")? {
        // A load that may pass the matrix's edge is shifted back by its width.
        let shift = |side: usize, key| {
            s.extent(key).map(|multiple| if multiple < widths[side] { widths[side] } else { 0 })
        };
        let columns =
            |side| if s.problem.indices.is_tile_major(side) { tile.depth } else { tile.size[side] };
        let value = map!(
            "ShiftPtrElemB" => shift(1, "AssertFree1ElementMultiple")?,
            "ShiftPtrElemA" => shift(0, "AssertFree0ElementMultiple")?,
            "DUorMT1" => columns(1),
            "DUorMT0" => columns(0),
        );
        guards.push(valued("BufferLoadOffsetLimitCheck", value));
        if s.dialect == Dialect::Lite {
            guards.push(valued("BufferLoadOffsetLimitCheck_Beta", tile.size[1]));
        }
    }
    if s.is("BufferStore")? {
        let below = bounds(s, "AssertSizeLessThan")?.into_iter().find(|&(index, _)| index == 1);
        let columns = below.map_or(u64::MAX, |(_, end)| end.saturating_sub(1));
        guards.push(valued("BufferStoreOffsetLimitCheck", columns.min(tile.size[1] as u64)));
    }
    Ok(guards)
}

impl From<ElementType> for Node<'_> {
    fn from(element: ElementType) -> Self {
        element.name().into()
    }
}

impl From<Scaling> for Node<'_> {
    fn from(scaling: Scaling) -> Self {
        if scaling == Scaling::None { "".into() } else { scaling.to_string().into() }
    }
}
