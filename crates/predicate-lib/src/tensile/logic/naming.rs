//! Kernel names: the problem type, the tile, and the parameters that tell kernels apart.

use std::{fmt::Write, sync::LazyLock};

use super::{
    Release,
    dialect::Dialect,
    settings::{Settings, Tile},
};
use crate::tensile::{
    document::{Node, Value},
    error::Result,
};

/// What a name's start already says, or what does not tell kernels apart.
const UNNAMED: [&str; 6] = [
    "CustomKernelName",
    "DepthU",
    "Fp16AltImpl",
    "Fp16AltImplRound",
    "LdcEqualsLdd",
    "MatrixInstruction",
];
/// What TensileLite passes at launch: in every solution's name, and in no kernel's.
const AT_LAUNCH: [&str; 9] = [
    "GlobalSplitU",
    "GlobalSplitUCoalesced",
    "GlobalSplitUWorkGroupMappingRoundRobin",
    "StaggerU",
    "StaggerUMapping",
    "StaggerUStride",
    "WorkGroupMapping",
    "WorkGroupMappingXCC",
    "WorkGroupMappingXCCGroup",
];
/// What names list since hipBLASLt 1.0, whether it varies or not, beside what is passed at launch.
const FIXED: &str = "1LDSBuffer ActivationFuncCall AssertFree0ElementMultiple \
    AssertFree1ElementMultiple AssertSummationElementMultiple ClusterLocalRead ConvertAfterDS \
    DirectToLdsA DirectToLdsB DirectToVgprA DirectToVgprB ExpandPointerSwap ForceDisableShadowInit \
    GlobalReadPerMfma GlobalReadVectorWidthA GlobalReadVectorWidthB GlobalSplitUAlgorithm \
    GroupLoadStore ISA InnerUnroll Kernel LdsBlockSizePerPadA LdsBlockSizePerPadB \
    LdsBlockSizePerPadMetadata LdsPadA LdsPadB LdsPadMetadata LocalReadVectorWidth \
    LocalWritePerMfma MIArchVgpr MIWaveTile MaxOccupancy NonTemporal NonTemporalA NonTemporalB \
    NonTemporalC NonTemporalD NonTemporalMetadata NumElementsPerBatchStore NumLoadsCoalescedA \
    NumLoadsCoalescedB OptNoLoadLoop PrefetchGlobalRead PrefetchLocalRead PreloadKernArgs \
    ScheduleIterAlg SourceSwap StorePriorityOpt StoreRemapVectorWidth StoreSyncOpt \
    StoreVectorWidth StreamK StreamKXCCMapping ThreadTile TransposeLDS \
    UnrollLoopSwapGlobalReadOrder Use64bShadowLimit UseInstOffsetForGRO UseSgprForGRO VectorStore \
    VectorWidthA VectorWidthB WaveSeparateGlobalReadA WaveSeparateGlobalReadB WavefrontSize \
    WorkGroup";
/// Ends each value in [`Traits`]. No abbreviation holds it.
const END: char = ' ';

struct Parameter {
    key: &'static str,
    abbreviation: String,
    /// Whether it is named even where it does not vary.
    is_always_named: bool,
    is_at_launch: bool,
}

static TENSILE: LazyLock<Vec<Parameter>> =
    LazyLock::new(|| defaulted(Dialect::Tensile, "DelayRemainingArguments"));
static LITE: LazyLock<Vec<Parameter>> = LazyLock::new(|| defaulted(Dialect::Lite, "MIWaveTile"));
static LITE_FIXED: LazyLock<Vec<Parameter>> = LazyLock::new(|| {
    let listed = parameters(Dialect::Lite, FIXED.split(' ').chain(AT_LAUNCH).collect());
    listed.into_iter().map(|it| Parameter { is_always_named: true, ..it }).collect()
});

fn defaulted(dialect: Dialect, own: &'static str) -> Vec<Parameter> {
    let keys = dialect.defaults().keys().map(String::as_str);
    parameters(dialect, keys.chain(["ISA", "Kernel", own]).collect())
}

fn parameters(dialect: Dialect, mut keys: Vec<&'static str>) -> Vec<Parameter> {
    keys.retain(|key| !UNNAMED.contains(key));
    keys.sort_unstable();
    let is_lite = dialect == Dialect::Lite;
    let is_kept = |c: &char| c.is_ascii_uppercase() || (c.is_ascii_digit() && !is_lite);
    let parameter = |key: &'static str| Parameter {
        key,
        abbreviation: key.trim_start_matches("MACInstruction").chars().filter(is_kept).collect(),
        is_always_named: key == "Kernel"
            || (is_lite
                && (AT_LAUNCH.contains(&key) || ["MIWaveTile", "ThreadTile"].contains(&key))),
        is_at_launch: is_lite && AT_LAUNCH.contains(&key),
    };
    keys.into_iter().map(parameter).collect()
}

impl Dialect {
    fn parameters(self, release: Release) -> &'static [Parameter] {
        match self {
            Self::Tensile => &TENSILE,
            Self::Lite if release >= Release::V1_1 => &LITE_FIXED,
            Self::Lite => &LITE,
        }
    }
}

/// All that a name can say of a solution. Solutions with equal traits are the same kernel.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Traits {
    Custom(String),
    /// The names of the solution and of its kernel, as a file has them.
    Stated([String; 2]),
    Generated {
        /// The problem type and the tile.
        start: String,
        /// The abbreviated value of each parameter, or `!` where it does not apply.
        values: String,
    },
}

impl Traits {
    pub(super) fn of(s: &Settings, tile: &Tile, type_name: &str) -> Result<Self> {
        if let Some(name) = s.custom_name() {
            return Ok(Self::Custom(name.into()));
        }
        // The development branch changes its names often, and writes them into its logic files.
        if s.release == Release::Develop
            && let (Some(solution), Some(kernel)) =
                (s.optional::<&str>("SolutionNameMin")?, s.optional::<&str>("KernelNameMin")?)
        {
            return Ok(Self::Stated([solution.into(), kernel.into()]));
        }
        Self::listing(s, tile, type_name, s.release)
    }

    /// The values of all the parameters that a release's names can list.
    pub(super) fn listing(
        s: &Settings,
        tile: &Tile,
        type_name: &str,
        release: Release,
    ) -> Result<Self> {
        let (is_lite, instruction) = (s.dialect == Dialect::Lite, s.instruction()?);
        let mut start = format!("{type_name}_MT{}x{}x{}", tile.size[0], tile.size[1], tile.depth);
        match instruction {
            Some([m, n, _, blocks]) if is_lite => _ = write!(start, "_MI{m}x{n}x{blocks}"),
            Some([m, n, k, blocks]) => _ = write!(start, "_MI{m}x{n}x{k}x{blocks}"),
            None => {}
        }
        start.push_str(if s.number("UseCustomMainLoopSchedule")? > 0 { "_CMS" } else { "" });
        start.push_str(if !is_lite && s.is("LdcEqualsLdd")? { "_SE" } else { "_SN" });
        let mut values = String::with_capacity(512);
        for parameter in s.dialect.parameters(release) {
            match parameter.key {
                "ISA" => _ = write!(values, "{:03x}", s.arch.0),
                "Kernel" => values.push('1'),
                "ThreadTile" if is_lite && instruction.is_some() => values.push('!'),
                "MIWaveTile" if instruction.is_none() => values.push('!'),
                key => s.node(key).into_iter().for_each(|value| abbreviate(value, &mut values)),
            }
            values.push(END);
        }
        Ok(Self::Generated { start, values })
    }
}

fn abbreviate(node: &Node, out: &mut String) {
    let separate = |position, out: &mut String| out.extend((position > 0).then_some('_'));
    match &node.value {
        Value::Bool(value) => out.push(if *value { '1' } else { '0' }),
        Value::Int(digit @ 0..10) => out.push(char::from(b'0' + *digit as u8)),
        Value::Int(value @ ..0) => _ = write!(out, "n{}", value.unsigned_abs()),
        Value::Int(value) => _ = write!(out, "{value}"),
        Value::Float(value) => match ((value * 100.0).round() - value.trunc() * 100.0) as i64 {
            hundredths @ 1.. => _ = write!(out, "{}p{hundredths:02}", *value as i64),
            _ => _ = write!(out, "{}", *value as i64),
        },
        Value::Text(text) => out.extend(text.chars().filter(char::is_ascii_uppercase)),
        Value::List(items) => items.iter().enumerate().for_each(|(position, item)| {
            separate(position, out);
            abbreviate(item, out);
        }),
        Value::Map(fields) => fields.iter().enumerate().for_each(|(position, (key, value))| {
            separate(position, out);
            [key, value].into_iter().for_each(|number| abbreviate(number, out));
        }),
        _ => {}
    }
}

/// Which parameters the names of one library list.
pub(super) struct Naming {
    parameters: &'static [Parameter],
    /// Whether the name of a Stream-K kernel says that it has no `GlobalSplitU`.
    names_no_split: bool,
    is_named: Vec<bool>,
}

impl Naming {
    pub(super) fn over<'t>(
        dialect: Dialect,
        release: Release,
        all: impl Iterator<Item = &'t Traits>,
    ) -> Self {
        let parameters = dialect.parameters(release);
        let mut is_named: Vec<_> = parameters.iter().map(|it| it.is_always_named).collect();
        let mut generated = all.filter_map(|traits| match traits {
            Traits::Generated { values, .. } => Some(values),
            Traits::Custom(_) | Traits::Stated(_) => None,
        });
        let first: Vec<_> = generated.next().into_iter().flat_map(|it| each_value(it)).collect();
        for values in generated {
            for ((is_named, value), first) in
                is_named.iter_mut().zip(each_value(values)).zip(&first)
            {
                *is_named = *is_named || value != *first;
            }
        }
        Self { parameters, names_no_split: release >= Release::V1_1, is_named }
    }

    pub(super) fn solution_name(&self, traits: &Traits) -> String {
        self.name(traits, |_, _| true)
    }

    /// TensileLite's solutions share a kernel if they differ only in what is passed at launch.
    pub(super) fn kernel_name(&self, traits: &Traits) -> String {
        let is_built_in = |parameter: &Parameter, value: &str| {
            !parameter.is_at_launch
                || (self.names_no_split && parameter.key == "GlobalSplitU" && value == "0")
        };
        match traits {
            Traits::Custom(name) | Traits::Stated([_, name]) => name.clone(),
            Traits::Generated { .. } => self.name(traits, is_built_in).replacen("_GG_", "_", 1),
        }
    }

    fn name(&self, traits: &Traits, is_wanted: impl Fn(&Parameter, &str) -> bool) -> String {
        let (start, values) = match traits {
            Traits::Custom(name) | Traits::Stated([name, _]) => return name.clone(),
            Traits::Generated { start, values } => (start, values),
        };
        let mut name = start.clone();
        let listed = self.parameters.iter().zip(each_value(values)).zip(&self.is_named);
        for ((parameter, value), &is_named) in listed {
            if is_named && value != "!" && is_wanted(parameter, value) {
                name.extend(["_", &parameter.abbreviation, value]);
            }
        }
        name
    }
}

/// Most values are one byte long, which a search for a set of characters handles fastest.
fn each_value(values: &str) -> impl Iterator<Item = &str> {
    values.split([END])
}
