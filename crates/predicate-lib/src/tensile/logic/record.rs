//! A solution as a library file has it.

use super::{
    Dialect, Logic, guards, lite,
    problem_type::ProblemType,
    settings::{Settings, Tile},
};
use crate::tensile::{
    document::{Node, Value, map, msgpack},
    error::Result,
};

/// Below this `GlobalSplitU`, TensileLite unrolls the sum of the parts.
const LITE_SPLIT_UNROLL: i64 = 16;

/// Makes the records of one file's solutions. What they share is packed once.
pub(super) struct Recorder {
    problem_type: Vec<u8>,
    guards: Vec<Vec<u8>>,
    cu_count: Option<u32>,
}

impl Recorder {
    pub(super) fn new(logic: &Logic) -> Self {
        let (problem, dialect) = (&logic.problem_type, logic.dialect);
        Self {
            problem_type: msgpack::pack(&problem_type(problem, dialect)),
            guards: guards::of_problem_type(problem, dialect).iter().map(msgpack::pack).collect(),
            cu_count: logic.cu_count,
        }
    }

    /// The record in MessagePack, but for the names and the index, which depend on other files.
    pub(super) fn record(&self, s: &Settings, tile: &Tile) -> Result<Vec<u8>> {
        let is_lite = s.dialect == Dialect::Lite;
        let mut required: Vec<Node> = guards::asserted(s)?;
        required.extend(is_lite.then(|| guards::lite_workspace(s)).transpose()?);
        required.extend(self.guards.iter().map(|guard| Value::Packed(guard).into()));
        required.extend(guards::implied(s, tile)?);
        let anything = || guards::named("TruePred");
        let hardware =
            if is_lite { guards::device(s.arch, self.cu_count, None) } else { anything() };
        let mut fields = vec![
            ("problemType", Value::Packed(&self.problem_type).into()),
            ("hardwarePredicate", hardware),
            ("problemPredicate", guards::all(required)),
        ];
        if is_lite {
            fields.push(("sizeMapping", lite_launch(s, tile)?));
            fields.push(("internalArgsSupport", lite_arguments(s)?));
        } else {
            let needs_workspace = s.number("_WorkspaceSizePerElemC")? > 0;
            let task = if needs_workspace { guards::named("WorkspaceCheck") } else { anything() };
            fields.extend([("taskPredicate", task), ("sizeMapping", tensile_launch(s, tile)?)]);
        }
        let model = |key| {
            s.optional(key).map(|it: Option<&[_]>| Node::map(it.unwrap_or_default().to_vec()))
        };
        fields.extend([
            ("debugKernel", s.is("DebugKernel")?.into()),
            ("libraryLogicIndex", s.optional("SolutionIndex")?.unwrap_or(-1i64).into()),
            ("ideals", model("Ideals")?),
            ("linearModel", model("LinearModel")?),
        ]);
        Ok(msgpack::pack(&Node::map(fields)))
    }
}

fn problem_type(problem: &ProblemType, dialect: Dialect) -> Node<'static> {
    let ([a, b], epilogue) = (problem.operands(), &problem.epilogue);
    let mut fields = vec![
        ("operationIdentifier", problem.indices.operation().into()),
        ("aType", a.into()),
        ("bType", b.into()),
        ("cType", problem.output.into()),
        ("dType", problem.output.into()),
        ("useBeta", problem.use_beta.into()),
        ("highPrecisionAccumulate", problem.high_precision_accumulate.into()),
        ("useInitialStridesAB", problem.initial_strides[0].into()),
        ("useInitialStridesCD", problem.initial_strides[1].into()),
        ("stridedBatched", problem.strided_batched.into()),
        ("f32XdlMathOp", problem.xdl_math.into()),
    ];
    match dialect {
        Dialect::Tensile => fields.push(("stochasticRounding", problem.stochastic_rounding.into())),
        Dialect::Lite => fields.extend([
            ("transA", problem.transposes[0].into()),
            ("transB", problem.transposes[1].into()),
            ("computeInputType", problem.input.into()),
            ("eType", epilogue.auxiliary_type.into()),
            ("computeType", problem.compute.into()),
            ("useBias", epilogue.bias.into()),
            ("biasSrcWhiteList", [epilogue.bias_source as i64].into()),
            ("biasDataTypeWhiteList", Node::list(epilogue.bias_types.iter().copied())),
            ("useE", epilogue.auxiliary.into()),
            ("useScaleAB", epilogue.scale_ab.into()),
            ("useScaleCD", epilogue.scale_cd.into()),
            ("useScaleAlphaVec", epilogue.scale_alpha.into()),
            ("groupedGemm", epilogue.grouped.into()),
            ("useGradient", epilogue.gradient.into()),
            ("activationType", epilogue.activation.into()),
            ("activationArgLength", (if epilogue.activation == "None" { 0 } else { 2 }).into()),
            ("activationComputeDataType", epilogue.activation_compute.into()),
            ("activationNoGuard", epilogue.unguarded.into()),
            ("sparse", epilogue.sparse.into()),
            ("supportDeviceUserArguments", epilogue.user_arguments.unwrap_or(true).into()),
            ("outputAmaxD", epilogue.amax_d.into()),
        ]),
    }
    Node::map(fields)
}

/// The launch parameters that both dialects have, and then the numbers under `own` keys.
fn launch<'s>(
    s: &'s Settings,
    tile: &Tile,
    own: &[(&'static str, &str)],
) -> Result<Vec<(&'static str, Node<'s>)>> {
    const SHARED: [(&str, &str); 10] = [
        ("depthU", "DepthU"),
        ("staggerU", "StaggerU"),
        ("globalSplitU", "GlobalSplitU"),
        ("staggerStrideShift", "_staggerStrideShift"),
        ("workGroupMapping", "WorkGroupMapping"),
        ("packBatchDims", "PackBatchDims"),
        ("magicDivAlg", "MagicDivAlg"),
        ("streamK", "StreamK"),
        ("streamKAtomic", "StreamKAtomic"),
        ("workspaceSizePerElemC", "_WorkspaceSizePerElemC"),
    ];
    let mut fields = vec![
        ("workGroup", s.factors::<3>("WorkGroup")?.into()),
        ("macroTile", [tile.size[0], tile.size[1], 1].into()),
        ("threadTile", s.factors::<2>("ThreadTile")?.into()),
        ("sourceKernel", (!s.is_assembly).into()),
    ];
    for &(field, key) in SHARED.iter().chain(own) {
        fields.push((field, s.number(key)?.into()));
    }
    Ok(fields)
}

fn tensile_launch<'s>(s: &'s Settings, tile: &Tile) -> Result<Node<'s>> {
    let own = [
        ("packSummationDims", "PackSummationDims"),
        ("persistentKernel", "PersistentKernel"),
        ("preloadKernargs", "PreloadKernelArguments"),
    ];
    let kinds = [None, Some("SingleBuffer"), Some("MultipleBuffer"), Some("PartialsBuffer")];
    let accumulation = kinds.iter().position(|&kind| kind == s.accumulation()).unwrap_or(0);
    let rest = [
        ("persistentKernelAlongBatch", s.is("PersistentKernelAlongBatch")?.into()),
        ("globalAccumulation", (accumulation as i64).into()),
    ];
    Ok(Node::map(launch(s, tile, &own)?.into_iter().chain(rest)))
}

fn lite_launch<'s>(s: &'s Settings, tile: &Tile) -> Result<Node<'s>> {
    let own = [
        ("grvwA", lite::LOAD_WIDTHS[0]),
        ("grvwB", lite::LOAD_WIDTHS[1]),
        ("gwvwC", "StoreVectorWidth"),
        ("gwvwD", "StoreVectorWidth"),
        ("staggerUMapping", "StaggerUMapping"),
        ("workspaceSizePerElemBias", "_WorkspaceSizePerElemBias"),
        ("workGroupMappingXCC", "WorkGroupMappingXCC"),
        ("workGroupMappingXCCGroup", "WorkGroupMappingXCCGroup"),
    ];
    let accumulation = match (s.accumulation(), s.get("GlobalSplitUAlgorithm")?) {
        (Some("PartialsBuffer"), _) => 4,
        (Some(lite::SINGLE_KERNEL), _) => 3,
        (_, "MultipleBuffer") => 2,
        (_, "SingleBuffer") => 1,
        _ => 0,
    };
    let round_robin = s.is("GlobalSplitUWorkGroupMappingRoundRobin")?;
    let rest = [
        ("waveNum", (tile.threads / s.extent("WavefrontSize")?).into()),
        ("matrixInstruction", Node::list(s.instruction()?.into_iter().flatten())),
        ("globalSplitUPGR", LITE_SPLIT_UNROLL.into()),
        ("globalAccumulation", accumulation.into()),
        ("activationFused", s.is("ActivationFused")?.into()),
        ("CustomKernelName", s.custom_name().unwrap_or("").into()),
        ("globalSplitUCoalesced", s.is("GlobalSplitUCoalesced")?.into()),
        ("globalSplitUWorkGroupMappingRoundRobin", round_robin.into()),
    ];
    Ok(Node::map(launch(s, tile, &own)?.into_iter().chain(rest)))
}

/// Which launch parameters a kernel takes as arguments.
fn lite_arguments(s: &Settings) -> Result<Node<'static>> {
    let stated = |key| s.node("InternalSupportParams").and_then(|support| support.get(key));
    let takes = |key| stated(key).map_or(Ok(true), Node::read::<bool>);
    // Nearly all hand-written kernels predate the later conventions.
    let usual = if s.custom_name().is_some() { 0 } else { 2 };
    Ok(map!(
        "version" => stated("KernArgsVersion").map_or(Ok(usual), Node::read::<i64>)?,
        "gsu" => takes("SupportUserGSU")?,
        "wgm" => takes("SupportCustomWGM")?,
        "staggerU" => takes("SupportCustomStaggerU")?,
        "useUniversalArgs" => takes("UseUniversalArgs")?,
    ))
}
