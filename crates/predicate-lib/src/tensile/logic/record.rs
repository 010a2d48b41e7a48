//! A solution as a library file has it.

use super::{
    Release,
    dialect::Dialect,
    file::Logic,
    guards, lite,
    settings::{SINGLE_KERNEL, Settings, Tile},
};
use crate::tensile::{
    document::{Node, Value, map, msgpack},
    error::Result,
};

/// Below this `GlobalSplitU`, TensileLite unrolls the sum of the parts.
const LITE_SPLIT_UNROLL: i64 = 16;

/// Makes the records of one file's solutions. What they share is packed once.
pub(super) struct Recorder<'l> {
    logic: &'l Logic<'l, 'l>,
    problem_type: Vec<u8>,
    guards: Vec<Vec<u8>>,
}

impl<'l> Recorder<'l> {
    pub(super) fn new(logic: &'l Logic) -> Self {
        Self {
            logic,
            problem_type: msgpack::pack(&problem_type(logic)),
            guards: guards::of_problem_type(logic).iter().map(msgpack::pack).collect(),
        }
    }

    /// The record in MessagePack, but for the names and the index, which depend on other files.
    pub(super) fn record(&self, s: &Settings, tile: &Tile) -> Result<Vec<u8>> {
        let is_lite = s.dialect == Dialect::Lite;
        let mut required: Vec<Node> = guards::asserted(s)?;
        if is_lite && s.release < Release::V1_1 {
            required.push(guards::lite_workspace(s)?);
        }
        required.extend(self.guards.iter().map(|guard| Value::Packed(guard).into()));
        required.extend(guards::implied(s, tile)?);
        let hardware =
            if is_lite { guards::device(s.arch, self.logic) } else { guards::named("TruePred") };
        let scale_format = match s.optional("MXScaleFormat")? {
            Some("HostPreSwizzle") => Some(map!("mxScaleFormat" => 1)),
            Some("InMemorySwizzle") => Some(map!("mxScaleFormat" => 2)),
            _ => None,
        };
        let own_type =
            scale_format.map(|it| msgpack::join_maps(&it, &self.problem_type)).transpose()?;
        let mut fields = vec![
            ("problemType", Value::Packed(own_type.as_ref().unwrap_or(&self.problem_type)).into()),
            ("hardwarePredicate", hardware),
            ("problemPredicate", guards::all(required)),
            ("taskPredicate", guards::of_task(s)?),
        ];
        if is_lite {
            fields.push(("sizeMapping", lite_launch(s, tile)?));
            fields.push(("internalArgsSupport", lite_arguments(s)?));
            fields.extend(s.node("CustomKernel").map(|kernel| ("customKernel", kernel.into())));
        } else {
            fields.push(("sizeMapping", tensile_launch(s, tile)?));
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

fn problem_type(logic: &Logic) -> Node<'static> {
    let Logic { dialect, release, problem_type: ref problem, .. } = *logic;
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
            ("computeInputTypeA", problem.inputs[0].into()),
            ("computeInputTypeB", problem.inputs[1].into()),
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
    if release >= Release::V0_12 {
        fields.extend(
            ["swizzleTensorA", "swizzleTensorB"].into_iter().zip(problem.swizzled.map(Node::from)),
        );
    }
    let names = [("mxBlockA", "mxTypeA"), ("mxBlockB", "mxTypeB")];
    for ((length, element), scales) in names.into_iter().zip(problem.block_scales) {
        fields.extend(
            scales.iter().flat_map(|it| [(length, it.length.into()), (element, it.element.into())]),
        );
    }
    if let Some(types) = epilogue.gate_types.clone() {
        fields.extend([
            ("useGateResidual", true.into()),
            ("gateResidualDataTypeWhiteList", Node::list(types)),
        ]);
    }
    fields.extend(epilogue.all_to_all.map(|it| ("fusedGemmA2A", it.into())));
    Node::map(fields)
}

/// The launch parameters that both dialects have, and then the numbers under `own` keys.
fn launch<'s>(
    s: &'s Settings,
    tile: &Tile,
    own: &[(&'static str, &str)],
) -> Result<Vec<(&'static str, Node<'s>)>> {
    const SHARED: [(&str, &str); 9] = [
        ("depthU", "DepthU"),
        ("staggerU", "StaggerU"),
        ("globalSplitU", "GlobalSplitU"),
        ("staggerStrideShift", "_staggerStrideShift"),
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
        ("workGroupMapping", workgroup_mapping(s)?.into()),
    ];
    for &(field, key) in SHARED.iter().chain(own) {
        fields.push((field, s.number(key)?.into()));
    }
    Ok(fields)
}

fn fills_space(s: &Settings) -> Result<bool> {
    Ok(s.optional::<&[Node]>("SpaceFillingAlgo")?.is_some_and(|levels| !levels.is_empty()))
}

/// Along a space-filling curve, it holds a byte for each side of each level's grid.
fn workgroup_mapping(s: &Settings) -> Result<i64> {
    if !fills_space(s)? {
        return s.number("WorkGroupMapping");
    }
    let sides = s.get::<Vec<[u32; 2]>>("SFCWGM")?.concat();
    Ok(i32::from_le_bytes(std::array::from_fn(|at| sides.get(at).map_or(0, |&it| it as u8))).into())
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
        ("PrefetchGlobalRead", "PrefetchGlobalRead"),
        ("MathClocksUnrolledLoop", "MathClocksUnrolledLoop"),
        ("nonTemporalA", "NonTemporalA"),
        ("nonTemporalB", "NonTemporalB"),
    ];
    let accumulation = match (s.accumulation(), s.get("GlobalSplitUAlgorithm")?) {
        (Some("PartialsBuffer"), _) => 4,
        (Some(SINGLE_KERNEL), _) => 3,
        (None, _) if s.release == Release::Develop => 0,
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
        ("CUOccupancy", s.optional("CUOccupancy")?.unwrap_or(-1i64).into()),
        ("synchronizerSizePerWG", synchronizer_flags(s, tile)?.into()),
        ("customMainLoopScheduling", s.number("UseCustomMainLoopSchedule")?.max(0).into()),
    ];
    let mut fields = launch(s, tile, &own)?;
    fields.extend(rest);
    if s.release == Release::Develop {
        fields.extend(develop_launch(s)?);
    }
    Ok(Node::map(fields))
}

fn synchronizer_flags(s: &Settings, tile: &Tile) -> Result<i64> {
    let (outputs, batch) = (tile.outputs_per_thread(), s.number("NumElementsPerBatchStore")?);
    let stores = if batch > 0 { (outputs + batch - 1) / batch } else { outputs };
    // Earlier releases misplace a parenthesis, and their kernels were tuned with the result.
    Ok(match (s.release, s.instruction()?) {
        (Release::Develop, _) => s.tiles_per_wave()? * stores * s.waves(tile)?,
        (_, Some(_)) => s.tiles_per_wave()?,
        (_, None) if batch > 0 => s.tiles_per_wave()? * stores,
        (_, None) => s.waves(tile)?,
    })
}

/// What the loader's models of a kernel read.
fn develop_launch(s: &Settings) -> Result<Vec<(&'static str, Node<'static>)>> {
    const AS_NAMED: [&str; 9] = [
        "NonTemporalD",
        "WaveSeparateGlobalReadA",
        "WaveSeparateGlobalReadB",
        "UnrollLoopSwapGlobalReadOrder",
        "NumLoadsCoalescedA",
        "NumLoadsCoalescedB",
        "VectorWidthA",
        "VectorWidthB",
        "ExpertSchedulingMode",
    ];
    const NUMBERS: [(&str, &str); 6] = [
        ("streamKForceDPOnly", "StreamKForceDPOnly"),
        ("prefetchAcrossPersistent", "PrefetchAcrossPersistent"),
        ("adaptiveGemmGSUA", "AdaptiveGemmGSUA"),
        ("adaptiveGemmNTAB", "AdaptiveGemmNTAB"),
        ("temporalHintA", "TemporalHintA"),
        ("temporalHintB", "TemporalHintB"),
    ];
    const SWITCHES: [&str; 5] =
        ["DirectToVgprA", "DirectToVgprB", "DirectToLdsA", "DirectToLdsB", "SourceSwap"];
    let [across, down] = s.optional("ClusterDim")?.unwrap_or([1i64; 2]);
    let mut fields = vec![
        ("WaveGroup", s.optional("MIWaveGroup")?.unwrap_or([0i64; 2]).into()),
        ("LocalSplitU", s.factors::<3>("WorkGroup")?[2].into()),
        ("clusterDim", [across, down].into()),
        ("hasTemporalHint", s.is("_HasTemporalHint")?.into()),
        ("useSubtileImpl", s.is("UseSubtileImpl")?.into()),
    ];
    for (field, key) in AS_NAMED.map(|key| (key, key)).into_iter().chain(NUMBERS) {
        fields.push((field, s.number(key)?.into()));
    }
    for key in SWITCHES {
        fields.push((key, s.is(key)?.into()));
    }
    Ok(fields)
}

/// Which launch parameters a kernel takes as arguments.
fn lite_arguments(s: &Settings) -> Result<Node<'static>> {
    let takes = |key, usual| s.support(key).map_or(Ok(usual), Node::read::<bool>);
    let loop_version = s.support("PersistentLoopArgsVersion").map_or(Ok(0), Node::read::<i64>)?;
    Ok(map!(
        "version" => s.argument_version()?,
        "gsu" => takes("SupportUserGSU", true)?,
        "wgm" => takes("SupportCustomWGM", true)?,
        "staggerU" => takes("SupportCustomStaggerU", true)?,
        "useUniversalArgs" => takes("UseUniversalArgs", true)?,
        "useSFC" => takes("UseSFC", false)? || fills_space(s)?,
        "perTileExtraIters" => takes("SupportStreamKPerTileExtraIters", false)?,
        "persistentLoopArgsVersion" => loop_version,
    ))
}
