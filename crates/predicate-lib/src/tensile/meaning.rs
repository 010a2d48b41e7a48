//! What each of Tensile's predicates means, by its name.

use super::{
    Activation, Arch, Metric, Operand, Scalar, Scaling,
    condition::Condition::{self, Addressable, All, Any, Constant, Multiple, Same, Within},
    document::{Node, Read, Value},
    error::{Locate, Result},
    problem::{OPERATIONS, parse},
    quantity::Quantity::{self, Stride},
};
use crate::log::ElementType;

/// How many flags TensileLite's single-kernel split sum has to synchronise with.
const SYNCHRONIZER_FLAGS: u64 = 40960;
/// Workgroups are numbered in an `f32`.
const MAX_WORKGROUPS: u64 = 1 << 24;
const GFX900: u64 = 0x900;

/// The meaning of a predicate `{type, index, value}` that holds no other predicates.
pub(super) fn of(node: &Node) -> Result<Condition> {
    let name: &str = node.field("type")?;
    let groups = [of_sizes, of_types, of_requests, of_epilogues, of_resources, of_devices];
    let known = groups.iter().find_map(|group| group(name, node).transpose());
    known.ok_or_else(|| node.unknown("predicate", name))?.in_part(name)
}

fn of_sizes(name: &str, node: &Node) -> Result<Option<Condition>> {
    let value = || node.field::<u64>("value");
    let range = |quantity, min, end: u64| match end.checked_sub(1) {
        Some(max) => Within(quantity, min, max),
        None => Constant(false),
    };
    // Other contractions have more indices than a GEMM. No GEMM passes what is asked of those.
    let indexed = |quantities: &[Quantity], test: &dyn Fn(Quantity) -> Result<Condition>| {
        let index = usize::try_from(node.field::<i64>("index")?).unwrap_or(quantities.len() - 1);
        quantities.get(index).map_or(Ok(Constant(false)), |&quantity| test(quantity))
    };
    let equal = |quantity| Ok(Condition::equal(quantity, value()?));
    let multiple = |quantity| Ok(Multiple(quantity, value()?));
    let above = |quantity| Ok(Condition::at_least(quantity, value()?.saturating_add(1)));
    let sizes = [Quantity::M, Quantity::N, Quantity::BATCH, Quantity::K];
    let strides = |operand| [0, 1, 2].map(|dimension| Stride(operand, dimension));
    let same_stride =
        |dimension| Same(Stride(Operand::C, dimension), Stride(Operand::D, dimension));
    Ok(Some(match name {
        "Free0SizeMultiple" => indexed(&[Quantity::M], &multiple)?,
        "Free1SizeMultiple" => indexed(&[Quantity::N], &multiple)?,
        "BatchSizeMultiple" => indexed(&[Quantity::BATCH], &multiple)?,
        "BoundSizeMultiple" => indexed(&[Quantity::K], &multiple)?,
        "BatchSizeEqual" => indexed(&[Quantity::BATCH], &equal)?,
        "SizeEqual" | "ProblemSizeEqual" => indexed(&sizes, &equal)?,
        "SizeMultiple" => indexed(&sizes, &multiple)?,
        "SizeGreaterThan" => indexed(&sizes, &above)?,
        "SizeLessThan" => indexed(&sizes, &|size| Ok(range(size, 0, value()?)))?,
        "SizeInRange" => {
            let bounds: &Node = node.field("value")?;
            let (min, end) = (bounds.optional("min")?, bounds.optional("max")?);
            indexed(&sizes, &|size| Ok(range(size, min.unwrap_or(0), end.unwrap_or(u64::MAX))))?
        }
        "MaxProblemSizeGreaterThan" => above(Quantity::LargestSize)?,
        "LeadingFree0SizesGreaterOrEqual" => Condition::at_least(Quantity::M, value()?),
        "LeadingFree1SizesGreaterOrEqual" => Condition::at_least(Quantity::N, value()?),
        "StrideAEqual" => indexed(&strides(Operand::A), &equal)?,
        "StrideBEqual" => indexed(&strides(Operand::B), &equal)?,
        "StrideCEqual" => indexed(&strides(Operand::C), &equal)?,
        "StrideDEqual" => indexed(&strides(Operand::D), &equal)?,
        "LDCEqualsLDD" => same_stride(1),
        "CDStridesEqual" => All([same_stride(1), same_stride(2)].into()),
        "AIGreaterThanEqual" => Condition::Intensity(node.field("value")?, f64::INFINITY),
        "AILessThanEqual" => Condition::Intensity(f64::NEG_INFINITY, node.field("value")?),
        "GlobalSplitUCheckMinK" => {
            let least = match node.field::<[i64; 2]>("value") {
                // With -1 the number of parts is chosen at launch, to fit K.
                Ok([_, ..=1]) => 0,
                Ok([k, splits]) => k.saturating_mul(splits).unsigned_abs(),
                Err(_) => value()?,
            };
            Condition::at_least(Quantity::K, least)
        }
        _ => return Ok(None),
    }))
}

fn of_types(name: &str, node: &Node) -> Result<Option<Condition>> {
    let is_type = |quantity, element: ElementType| Condition::equal(quantity, element as u64);
    Ok(Some(match name {
        "OperationIdentifierEqual" => {
            let value: &str = node.field("value")?;
            let known = OPERATIONS.iter().position(|&operation| operation == value);
            known.map_or(Constant(false), |at| Condition::equal(Quantity::Operation, at as u64))
        }
        "TypesEqual" => match node.field::<Vec<ElementType>>("value")?[..] {
            [a, b, c, d] => Condition::Types([a, b, c, d]),
            [a, b, c, d, input] => {
                All([Condition::Types([a, b, c, d]), is_type(Quantity::ComputeInput, input)].into())
            }
            _ => return Err(node.unexpected("four or five types")),
        },
        "HighPrecisionAccumulate" => switch(Quantity::HighPrecisionAccumulate, node)?,
        "StochasticRounding" => switch(Quantity::StochasticRounding, node)?,
        "F32XdlMathOp" => match node.field("value")? {
            ElementType::F32 => Condition::equal(Quantity::Xf32, 0),
            ElementType::Xf32 => Condition::equal(Quantity::Xf32, 1),
            _ => Constant(false),
        },
        "Sparse" => Condition::equal(Quantity::Sparse, node.field("value")?),
        // E has the type of D.
        "DataTypeE" => unless_off(
            Quantity::Auxiliary,
            is_type(Quantity::Type(Operand::D), node.field("value")?),
        ),
        _ => return Ok(None),
    }))
}

fn of_requests(name: &str, node: &Node) -> Result<Option<Condition>> {
    let scalar = |quantity| {
        let value: &Node = node.field("value")?;
        let value = match value.as_text() {
            Some("Any") => return Ok(Constant(true)),
            Some(text) => text.parse().map_err(|_| value.unexpected("1, -1 or Any"))?,
            None => value.read::<f64>()?,
        };
        Result::<_>::Ok(Condition::equal(quantity, Scalar::from(value) as u64))
    };
    let metric = |metric: Metric| Condition::equal(Quantity::Metric, metric as u64);
    Ok(Some(match name {
        "TruePred" | "EqualityMatching" | "FreeSizeMatching" => Constant(true),
        "FalsePred" => Constant(false),
        // The libraries leave the choice of these to Tensile.
        "KernelLanguageCompatible" | "ArithmeticUnitCompatible" | "PersistentKernelCheck" => {
            Constant(true)
        }
        "AlphaValue" => scalar(Quantity::Alpha)?,
        "BetaValue" => scalar(Quantity::Beta)?,
        "BetaZero" => Condition::equal(Quantity::Beta, Scalar::Zero as u64),
        "BetaOne" => Condition::equal(Quantity::Beta, Scalar::One as u64),
        "CEqualsD" => Condition::equal(Quantity::CEqualsD, 1),
        "StridedBatched" => switch(Quantity::StridedBatched, node)?,
        "DeterministicMode" => switch(Quantity::Deterministic, node)?,
        "GroupedGemm" => switch(Quantity::Grouped, node)?,
        // hipBLASLt passes a group's arguments in device memory.
        "SupportDeviceUserArguments" => supported(Quantity::Grouped, node.field("value")?),
        "CUEfficiency" => Condition::CuEfficiency,
        "ExperimentalGrid" => metric(Metric::ExperimentalGrid),
        "ExperimentalDTree" => metric(Metric::ExperimentalDTree),
        "Experimental" => metric(Metric::Experimental),
        "Fp16AltImpl" => Condition::at_least(Quantity::Fp16Alt, 1),
        "Fp16AltImplRound" => Condition::equal(Quantity::Fp16Alt, 2),
        // A problem's matrices are never swizzled, and its activation is always guarded.
        "SwizzleTensorA" | "SwizzleTensorB" | "ActivationNoGuard" => {
            Constant(!node.field::<bool>("value")?)
        }
        _ => return Ok(None),
    }))
}

fn of_epilogues(name: &str, node: &Node) -> Result<Option<Condition>> {
    Ok(Some(match name {
        "UseGradient" => switch(Quantity::Gradient, node)?,
        "UseE" => switch(Quantity::Auxiliary, node)?,
        "AmaxDCheck" => switch(Quantity::AmaxD, node)?,
        "UseBias" => supported(Quantity::Bias, node.field("value")?),
        "UseScaleCD" => supported(Quantity::ScaleCd, node.field("value")?),
        // Bit 0 is for a vector along M, which is the one that hipBLASLt passes.
        "UseScaleAlphaVec" => {
            supported(Quantity::ScaleAlphaVector, node.field::<u64>("value")? & 1 == 1)
        }
        "UseScaleAB" => {
            let scaling: Scaling = node.field("value")?;
            Condition::one_of(Quantity::ScaleAb, [0, scaling as u64])
        }
        "BiasDataTypeWhiteList" => {
            let types = node.field::<Vec<ElementType>>("value")?.into_iter();
            Condition::one_of(Quantity::Bias, types.map(|it| 1 + it as u64).chain([0]))
        }
        "BiasSrcWhiteList" => {
            let sources = Condition::one_of(Quantity::BiasSource, node.field::<Vec<u64>>("value")?);
            unless_off(Quantity::Bias, sources)
        }
        // hipBLASLt asks for a kernel with all its activations, and names one at launch.
        "Activation" => {
            let value = node.field::<&str>("value")?.to_ascii_lowercase();
            supported(Quantity::Activation, matches!(&*value, "all" | "hipblaslt_all"))
        }
        "ActivationEnumWhiteList" => {
            let names = node.field::<Vec<&str>>("value")?.into_iter();
            let listed =
                names.map(|name| parse::<Activation>("activation", name).map(|it| it as u64));
            let listed = listed.collect::<Result<Vec<_>, _>>().on_line(node.line)?;
            Condition::one_of(Quantity::Activation, listed.into_iter().chain([0]))
        }
        "ActivationComputeType" => {
            let element: ElementType = node.field("value")?;
            unless_off(Quantity::Activation, Condition::equal(Quantity::Compute, element as u64))
        }
        _ => return Ok(None),
    }))
}

fn of_resources(name: &str, node: &Node) -> Result<Option<Condition>> {
    let addressable = |operand, columns| Addressable { operand, columns, more: 0 };
    let tile = |rows: u64, columns: u64| [rows.max(1), columns.max(1)];
    Ok(Some(match name {
        "BufferLoadOffsetLimitCheck" => {
            let value: &Node = node.field("value")?;
            let load = |operand, columns, more| -> Result<_> {
                Ok(Addressable {
                    operand,
                    columns: value.field(columns)?,
                    more: value.field(more)?,
                })
            };
            let a = load(Operand::A, "DUorMT0", "ShiftPtrElemA")?;
            All([a, load(Operand::B, "DUorMT1", "ShiftPtrElemB")?].into())
        }
        "BufferLoadOffsetLimitCheck_Beta" => {
            unless_off(Quantity::Beta, addressable(Operand::C, node.field("value")?))
        }
        "BufferStoreOffsetLimitCheck" => addressable(Operand::D, node.field("value")?),
        "WorkspaceCheck" => match node.field::<&Node>("value")? {
            list @ Node { value: Value::List(_), .. } => {
                let [bytes, bias_bytes, splits]: [i64; 3] = list.read()?;
                let parts = if splits > 1 { splits } else { 0 };
                let split = |bytes: i64| bytes.saturating_mul(parts).unsigned_abs();
                Condition::SplitWorkspace { bytes: split(bytes), bias_bytes: split(bias_bytes) }
            }
            stream_k @ Node { value: Value::Map(_), .. } => {
                let [rows, columns, _] = stream_k.field("macroTile")?;
                let bytes = stream_k.field("workspaceSizePerElemC")?;
                Condition::StreamKWorkspace { tile: tile(rows, columns), bytes }
            }
            bytes => Condition::Workspace(bytes.read()?),
        },
        "SynchronizerSizeCheck" => {
            let [rows, columns, wave_tiles, stores, threads]: [u64; 5] = node.field("value")?;
            let weight = wave_tiles.saturating_mul(stores).saturating_mul(threads / 64);
            let tile = tile(rows, columns);
            Condition::Tiles { tile, weight, batched: false, limit: SYNCHRONIZER_FLAGS }
        }
        "WorkgroupNumberCheck" => {
            let [rows, columns, splits]: [i64; 3] = node.field("value")?;
            let tile = tile(rows.unsigned_abs(), columns.unsigned_abs());
            let weight = if splits == -1 { 0 } else { splits.max(1) as u64 };
            Condition::Tiles { tile, weight, batched: true, limit: MAX_WORKGROUPS }
        }
        _ => return Ok(None),
    }))
}

fn of_devices(name: &str, node: &Node) -> Result<Option<Condition>> {
    let arch = || node.field::<Arch>("value").map(|arch| u64::from(arch.0));
    Ok(Some(match name {
        "TargetProcessor" if arch()? == GFX900 => Condition::at_least(Quantity::Arch, GFX900),
        "Processor" | "TargetProcessor" => Condition::equal(Quantity::Arch, arch()?),
        "CUCount" => Condition::equal(Quantity::CuCount, node.field("value")?),
        "IsAPU" => switch(Quantity::IsApu, node)?,
        "WorkgroupMappingXCCCheck" => {
            let [dies, group]: [i64; 2] = node.field("value")?;
            match dies.unsigned_abs() {
                dies if !dies.is_power_of_two() => Constant(false),
                dies if group == -1 => Multiple(Quantity::CuCount, dies),
                dies => Constant(group.unsigned_abs().is_multiple_of(dies)),
            }
        }
        _ => return Ok(None),
    }))
}

/// The problem's switch stands as the predicate's value says.
fn switch(quantity: Quantity, node: &Node) -> Result<Condition> {
    Ok(Condition::equal(quantity, node.field::<bool>("value")?.into()))
}

/// A kernel with a feature also serves problems that do not ask for it.
fn supported(feature: Quantity, is_supported: bool) -> Condition {
    if is_supported { Constant(true) } else { Condition::equal(feature, 0) }
}

fn unless_off(feature: Quantity, condition: Condition) -> Condition {
    Any([Condition::equal(feature, 0), condition].into())
}

impl Read<'_, '_> for ElementType {
    fn read(node: &Node) -> Result<Self> {
        parse("data type", node.read()?).on_line(node.line)
    }
}

impl Read<'_, '_> for Arch {
    fn read(node: &Node) -> Result<Self> {
        node.read::<&str>()?.parse::<Self>().on_line(node.line)
    }
}

/// Older files have a truth value, which stands for scalars.
impl Read<'_, '_> for Scaling {
    fn read(node: &Node) -> Result<Self> {
        match node.as_text() {
            Some(name) => parse("scaling mode", name).on_line(node.line),
            None => Ok(if node.read()? { Self::Scalar } else { Self::None }),
        }
    }
}
