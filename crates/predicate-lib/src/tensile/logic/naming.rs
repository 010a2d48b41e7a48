//! Kernel names: the problem type, the tile, and the parameters that vary over a library.

use std::{fmt::Write, sync::LazyLock};

use super::{
    Dialect,
    problem_type::{ProblemType, usual_bias_types},
    settings::{Settings, Tile},
};
use crate::{
    log::ElementType::{self, *},
    tensile::{
        Scaling,
        document::{Node, Value},
        error::Result,
    },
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
/// Ends each value in [`Traits::values`]. No abbreviation holds it.
const END: char = ' ';

struct Parameter {
    key: &'static str,
    abbreviation: String,
    /// Whether it is named even where it does not vary.
    is_always_named: bool,
    is_at_launch: bool,
}

static TENSILE: LazyLock<Vec<Parameter>> =
    LazyLock::new(|| parameters(Dialect::Tensile, &["DelayRemainingArguments"]));
static LITE: LazyLock<Vec<Parameter>> =
    LazyLock::new(|| parameters(Dialect::Lite, &["MIWaveTile"]));

fn parameters(dialect: Dialect, own: &[&'static str]) -> Vec<Parameter> {
    let defaulted = dialect.defaults().keys().map(String::as_str);
    let mut keys: Vec<_> = defaulted.chain(["ISA", "Kernel"]).chain(own.iter().copied()).collect();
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
    fn parameters(self) -> &'static [Parameter] {
        match self {
            Self::Tensile => &TENSILE,
            Self::Lite => &LITE,
        }
    }
}

/// All that a name can say of a solution. Solutions with equal traits are the same kernel.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Traits {
    Custom(String),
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
        let (is_lite, instruction) = (s.dialect == Dialect::Lite, s.instruction()?);
        let mut start = format!("{type_name}_MT{}x{}x{}", tile.size[0], tile.size[1], tile.depth);
        match instruction {
            Some([m, n, _, blocks]) if is_lite => _ = write!(start, "_MI{m}x{n}x{blocks}"),
            Some([m, n, k, blocks]) => _ = write!(start, "_MI{m}x{n}x{k}x{blocks}"),
            None => {}
        }
        start.push_str(if !is_lite && s.is("LdcEqualsLdd")? { "_SE" } else { "_SN" });
        let mut values = String::with_capacity(512);
        for parameter in s.dialect.parameters() {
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
    dialect: Dialect,
    is_named: Vec<bool>,
}

impl Naming {
    pub(super) fn over<'t>(dialect: Dialect, all: impl Iterator<Item = &'t Traits>) -> Self {
        let mut is_named: Vec<_> =
            dialect.parameters().iter().map(|it| it.is_always_named).collect();
        let mut generated = all.filter_map(|traits| match traits {
            Traits::Generated { values, .. } => Some(values),
            Traits::Custom(_) => None,
        });
        let first: Vec<_> = generated.next().into_iter().flat_map(|it| each_value(it)).collect();
        for values in generated {
            for ((is_named, value), first) in
                is_named.iter_mut().zip(each_value(values)).zip(&first)
            {
                *is_named = *is_named || value != *first;
            }
        }
        Self { dialect, is_named }
    }

    pub(super) fn solution_name(&self, traits: &Traits) -> String {
        self.name(traits, |_| true)
    }

    /// TensileLite's solutions share a kernel if they differ only in what is passed at launch.
    pub(super) fn kernel_name(&self, traits: &Traits) -> String {
        let name = self.name(traits, |parameter| !parameter.is_at_launch);
        if matches!(traits, Traits::Custom(_)) { name } else { name.replacen("_GG_", "_", 1) }
    }

    fn name(&self, traits: &Traits, is_wanted: impl Fn(&Parameter) -> bool) -> String {
        let (start, values) = match traits {
            Traits::Custom(name) => return name.clone(),
            Traits::Generated { start, values } => (start, values),
        };
        let mut name = start.clone();
        let listed = self.dialect.parameters().iter().zip(each_value(values)).zip(&self.is_named);
        for ((parameter, value), &is_named) in listed {
            if is_named && value != "!" && is_wanted(parameter) {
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

/// The start of a name, such as `Cijk_Alik_Bljk_HHS_BH`.
pub(super) fn type_name(problem: &ProblemType, dialect: Dialect) -> String {
    let mut name = problem.indices.short_name();
    let mut add = |applies: bool, part: &str| name.push_str(if applies { part } else { "" });
    let is_lite = dialect == Dialect::Lite;
    let is_converted = problem.stored != [problem.input; 2];
    add(is_converted, &format!("_{}", letters(&problem.stored)));
    add(true, &format!("_{}", letters(&[problem.input])));
    let is_widened = problem.compute.bits() > problem.input.bits() || problem.input == I8x4;
    // These are missing from the list of types that Tensile spells out.
    let is_unlisted = matches!(
        (problem.input, problem.output, problem.compute),
        (I8, I8, I32) | (Bf8 | Bf8F8, Bf16, _)
    );
    add(is_widened && !is_unlisted, &format!("{}_", letters(&[problem.output, problem.compute])));
    let uses_xdl_math = problem.input == F32 && problem.xdl_math != F32;
    let xdl_math = format!("_M{}", letters(&[problem.xdl_math]));
    add(uses_xdl_math && is_lite, &format!("{xdl_math}_"));
    add(problem.use_beta, "B");
    add(problem.high_precision_accumulate && !problem.is_silent, "H");
    add(problem.fp16_alt[0] && !is_lite, if problem.fp16_alt[1] { "RZ" } else { "R" });
    add(problem.initial_strides[0], "I");
    add(problem.initial_strides[1], "Ic");
    if is_lite {
        add(true, &epilogue_name(problem));
    } else {
        add(!problem.strided_batched, "_GB");
        add(uses_xdl_math, &xdl_math);
        add(problem.stochastic_rounding, "_SR");
    }
    name
}

fn epilogue_name(problem: &ProblemType) -> String {
    let (epilogue, mut name) = (&problem.epilogue, String::new());
    let mut add = |applies: bool, part: &str| name.push_str(if applies { part } else { "" });
    if epilogue.bias != 0 {
        let usual = usual_bias_types([problem.input, problem.output, problem.compute]);
        add(true, "_Bias");
        add(epilogue.bias_types != usual, &letters(&epilogue.bias_types));
        add(epilogue.gradient, &format!("_BiasSrc{}", epilogue.bias_source));
    }
    let dimensions = epilogue.bias.max(epilogue.scale_alpha);
    add(dimensions > 1, if dimensions == 2 { "_FDN" } else { "_FDMN" });
    add(epilogue.auxiliary, if epilogue.gradient { "_Grad" } else { "_Aux" });
    add(epilogue.auxiliary, &letters(&[epilogue.auxiliary_type]));
    add(epilogue.amax_d, "_AmaxD");
    add(epilogue.sparse != 0, if epilogue.sparse == 2 { "_SPB" } else { "_SPA" });
    add(epilogue.grouped || !problem.strided_batched, if epilogue.grouped { "_GG" } else { "_GB" });
    if epilogue.activation != "None" {
        add(true, if epilogue.activation == "All" { "_A" } else { "_HA" });
        add(true, &letters(&[epilogue.activation_compute]));
    }
    add(epilogue.unguarded, "NG");
    add(
        epilogue.scale_ab != Scaling::None,
        if epilogue.scale_ab == Scaling::Vector { "_SABV" } else { "_SAB" },
    );
    add(epilogue.scale_cd, "_SCD");
    add(epilogue.scale_alpha != 0, "_SAV");
    add(epilogue.user_arguments.unwrap_or(true), "_UserArgs");
    name
}

fn letters(types: &[ElementType]) -> String {
    const LETTERS: [&str; 15] =
        ["S", "D", "C", "Z", "H", "4xi8", "I", "B", "I8", "I64", "X", "F8", "B8", "F8B8", "B8F8"];
    types.iter().map(|&it| LETTERS.get(it as usize).copied().unwrap_or(it.name())).collect()
}
