//! The predicates that a device, a problem type and a solution's parameters call for.

use super::{
    Release,
    dialect::Dialect,
    file::Logic,
    lite,
    problem_type::ProblemType,
    settings::{EVEN_TILES, SINGLE_KERNEL, Settings, Tile},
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

pub(super) fn device(arch: Arch, logic: &Logic) -> Node<'static> {
    let mut parts = vec![valued("Processor", arch.to_string())];
    parts.extend(logic.cu_count.map(|count| valued("CUCount", count)));
    parts.extend(logic.is_apu.map(|is_apu| valued("IsAPU", i64::from(is_apu))));
    let chip = |&chip: &u16| valued("PciChipId", u32::from(chip));
    match &logic.chips[..] {
        _ if logic.release < Release::Develop => {}
        [] => {}
        [only] => parts.push(chip(only)),
        several => parts.push(valued("Or", Node::list(several.iter().map(chip)))),
    }
    valued("AMDGPU", all(parts))
}

/// What a problem's types and epilogue must be.
pub(super) fn of_row(logic: &Logic) -> Node<'static> {
    all(of_types(logic, logic.problem_type.epilogue.user_arguments.unwrap_or(false)))
}

fn of_types(logic: &Logic, user_arguments: bool) -> Vec<Node<'static>> {
    let Logic { dialect, release, problem_type: ref problem, .. } = *logic;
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
        Dialect::Lite => {
            let inputs =
                if release < Release::Develop { &[problem.input][..] } else { &problem.inputs };
            let types =
                [a, b, problem.output, problem.output].into_iter().chain(inputs.iter().copied());
            let guards = [
                (Release::V0_10, valued("TypesEqual", Node::list(types))),
                (Release::V0_10, accumulate),
                (Release::V0_10, valued("Activation", epilogue.activation)),
                (Release::V0_10, valued("ActivationComputeType", epilogue.activation_compute)),
                (Release::V0_10, valued("ActivationNoGuard", epilogue.unguarded)),
                (Release::V0_10, valued("UseGradient", epilogue.gradient)),
                (Release::V0_10, valued("UseBias", epilogue.bias)),
                (Release::V0_10, valued("UseE", epilogue.auxiliary)),
                (Release::Develop, valued("UseGateResidual", epilogue.gate_types.is_some())),
                (Release::V1_1, valued("DataTypeE", epilogue.auxiliary_type)),
                (Release::V0_10, valued("StridedBatched", problem.strided_batched)),
                (Release::V0_10, valued("GroupedGemm", epilogue.grouped)),
                (Release::V0_10, valued("UseScaleAB", epilogue.scale_ab)),
                (Release::V0_10, valued("UseScaleCD", epilogue.scale_cd)),
                (Release::V0_10, valued("UseScaleAlphaVec", epilogue.scale_alpha)),
                (Release::V0_10, valued("Sparse", epilogue.sparse)),
                (Release::V0_10, xdl_math),
                (Release::V0_10, valued("SupportDeviceUserArguments", user_arguments)),
                (Release::V0_12, valued("SwizzleTensorA", problem.swizzled[0])),
                (Release::V0_12, valued("SwizzleTensorB", problem.swizzled[1])),
            ];
            let known = guards.into_iter().filter(|&(since, _)| since <= release).map(|it| it.1);
            known.chain(of_develop(problem).filter(|_| release == Release::Develop)).collect()
        }
    }
}

fn of_develop(problem: &ProblemType) -> impl Iterator<Item = Node<'static>> {
    let all_to_all = problem.epilogue.all_to_all;
    let names = [("MXBlockA", "DataTypeMXSA"), ("MXBlockB", "DataTypeMXSB")];
    let scales =
        names.into_iter().zip(problem.block_scales).flat_map(|((length, element), scales)| {
            let length = valued(length, scales.map_or(0, |it| it.length));
            [Some(length), scales.map(|it| valued(element, it.element))]
        });
    let unbatched = (all_to_all == Some(true)).then(|| indexed("BatchSizeEqual", 0, 1));
    [all_to_all.map(|it| valued("FusedGemmA2A", it)), unbatched].into_iter().chain(scales).flatten()
}

/// What every solution of a file requires.
pub(super) fn of_problem_type(logic: &Logic) -> Vec<Node<'static>> {
    let (problem, epilogue) = (&logic.problem_type, &logic.problem_type.epilogue);
    let mut guards = vec![valued("OperationIdentifierEqual", problem.indices.operation())];
    guards.extend((!problem.use_beta).then(|| named("BetaZero")));
    match logic.dialect {
        Dialect::Tensile => guards.push(valued("StridedBatched", problem.strided_batched)),
        Dialect::Lite => {
            let listed = |name, types: &Vec<ElementType>| valued(name, Node::list(types.clone()));
            guards.push(listed("BiasDataTypeWhiteList", &epilogue.bias_types));
            guards.extend(
                epilogue.gate_types.iter().map(|it| listed("GateResidualDataTypeWhiteList", it)),
            );
            guards.extend([
                valued("BiasSrcWhiteList", [epilogue.bias_source as i64]),
                valued("AmaxDCheck", epilogue.amax_d),
            ]);
            if epilogue.activation != "None" {
                let activations = Node::list(epilogue.activations(logic.release));
                guards.push(valued("ActivationEnumWhiteList", activations));
            }
        }
    }
    guards.extend(of_types(logic, epilogue.user_arguments.unwrap_or(true)));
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
    // Said with a predicate that every loader has.
    guards.extend(
        Some(s.number(EVEN_TILES)?)
            .filter(|&it| it > 0)
            .map(|it| indexed("Free1SizeMultiple", 0, 2 * it)),
    );
    guards.extend(s.ring_shift()?.map(|it| indexed("KRingShiftTailWrapOnly", -1, it)));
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

/// What is asked of a problem and a kernel together.
pub(super) fn of_task(s: &Settings) -> Result<Node<'static>> {
    let has_own_check = s.dialect == Dialect::Lite && s.release < Release::V1_1;
    let checks = [
        ("WorkspaceCheck", !has_own_check && s.number("_WorkspaceSizePerElemC")? > 0),
        ("LaunchLimits", s.release == Release::Develop && !s.is("StreamK")?),
    ];
    Ok(all(checks.into_iter().filter(|it| it.1).map(|(name, _)| named(name)).collect()))
}

/// TensileLite's check of the workspace, before it became the task's.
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
    if s.accumulation() == Some(SINGLE_KERNEL) || s.is("SynchronizerSizeCheck")? {
        guards.push(synchronizer(s, tile)?);
    }
    let splits = s.number("GlobalSplitU")?;
    if s.release >= Release::V0_12 && s.argument_version()? >= 1 && !s.is("StreamK")? {
        guards.push(indexed("WorkgroupNumberCheck", 0, [tile.size[0], tile.size[1], splits]));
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
    if ((splits > 1 || splits == -1) && s.accumulation() != Some("MultipleBuffer"))
        || s.is("StreamKAtomic")?
    {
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
        guards.extend(of_special_kernels(s, tile)?);
    }
    Ok(guards)
}

fn of_special_kernels(s: &Settings, tile: &Tile) -> Result<Vec<Node<'static>>> {
    let ([rows, columns], problem) = (tile.size, s.problem);
    let mut guards = Vec::new();
    guards.extend(problem.swizzled[0].then(|| valued("SwizzleTensorA", true)));
    guards.extend(problem.swizzled[1].then(|| valued("SwizzleTensorB", true)));
    if s.release == Release::V0_12 {
        let has_no_tail = problem.swizzled[1] || (problem.swizzled[0] && problem.transposes[1]);
        guards.extend(problem.swizzled[1].then(|| indexed("Free1SizeMultiple", 0, columns)));
        guards.extend(has_no_tail.then(|| indexed("BoundSizeMultiple", -1, tile.depth)));
    }
    let is_exchanged = problem.epilogue.all_to_all == Some(true);
    guards.extend(is_exchanged.then(|| valued("FusedA2ATileDivisible", rows)));
    // Such a kernel keeps all of A in registers.
    if s.is("ReuseAcrossPersistent")? {
        let (k, resident) = (problem.indices.outputs as i64, s.extent("_RAPNumResidentKTiles")?);
        guards.extend([
            indexed("SizeEqual", 0, rows),
            indexed("SizeMultiple", 1, columns),
            indexed("SizeMultiple", k, tile.depth),
            indexed("SizeGreaterThan", k, tile.depth - 1),
            indexed("SizeLessThan", k, resident * tile.depth + 1),
        ]);
    }
    Ok(guards)
}

fn synchronizer(s: &Settings, tile: &Tile) -> Result<Node<'static>> {
    let ([rows, columns], outputs) = (tile.size, tile.outputs_per_thread());
    let unbatched = if s.release < Release::Develop { 1 } else { outputs };
    let stores = outputs.checked_div(s.number("NumElementsPerBatchStore")?).unwrap_or(unbatched);
    let mut value = vec![rows, columns, s.tiles_per_wave()?, stores];
    match s.release {
        Release::V0_10 | Release::V0_12 => value.push(tile.threads),
        _ => value.extend([s.waves(tile)?, s.number("GlobalSplitU")?]),
    }
    Ok(indexed("SynchronizerSizeCheck", 0, Node::list(value)))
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
