//! A problem type in the names of kernels, and in those of a lazy library's parts.

use super::{Release, dialect::Dialect, file::Logic, problem_type::usual_bias_types};
use crate::{
    log::ElementType::{self, *},
    tensile::{Scaling, document::Node},
};

#[derive(Default)]
struct Name(String);

impl Name {
    fn add(&mut self, applies: bool, part: impl AsRef<str>) {
        self.0.push_str(if applies { part.as_ref() } else { "" });
    }
}

/// The start of a kernel's name, such as `Cijk_Alik_Bljk_HHS_BH`.
pub(super) fn type_name(logic: &Logic) -> String {
    let (problem, is_lite) = (&logic.problem_type, logic.dialect == Dialect::Lite);
    let gap = logic.gap();
    let mut name = Name(problem.indices.short_name(gap));
    name.add(problem.stored != [problem.input; 2], format!("_{}", letters(&problem.stored)));
    name.add(true, format!("_{}", letters(&[problem.input])));
    let is_widened = problem.compute.bits() > problem.input.bits() || problem.input == I8x4;
    // These are missing from the list of types that Tensile spells out.
    let is_unlisted = matches!(
        (problem.input, problem.output, problem.compute),
        (I8, I8, I32) | (Bf8 | Bf8F8 | Bf8Fnuz | Bf8F8Fnuz, Bf16, _)
    );
    let uses_xdl_math = problem.input == F32 && problem.xdl_math != F32;
    let xdl_math = format!("_M{}", letters(&[problem.xdl_math]));
    let mut words = Name::default();
    words.add(is_widened && !is_unlisted, letters(&[problem.output, problem.compute]));
    words.add(uses_xdl_math && is_lite, &xdl_math);
    words.add(true, block_scales(logic));
    words.add(problem.swizzled[0], "_STA");
    words.add(problem.swizzled[1], "_STB");
    name.add(true, &words.0);
    name.add(true, if words.0.is_empty() { gap } else { "_" });
    name.add(problem.use_beta, "B");
    name.add(problem.high_precision_accumulate && !problem.is_silent, "H");
    name.add(problem.fp16_alt[0] && !is_lite, if problem.fp16_alt[1] { "RZ" } else { "R" });
    name.add(problem.initial_strides[0], "I");
    name.add(problem.initial_strides[1], "Ic");
    if is_lite {
        name.0.truncate(name.0.len() - usize::from(name.0.ends_with('_') && !gap.is_empty()));
        name.add(true, epilogue_name(logic));
    } else {
        name.add(!problem.strided_batched, "_GB");
        name.add(uses_xdl_math, &xdl_math);
        name.add(problem.stochastic_rounding, "_SR");
    }
    name.0
}

fn epilogue_name(logic: &Logic) -> String {
    let (problem, epilogue) = (&logic.problem_type, &logic.problem_type.epilogue);
    let (gap, mut name) = (logic.gap(), Name::default());
    if epilogue.bias != 0 {
        let usual =
            usual_bias_types([problem.input, problem.output, problem.compute], logic.release);
        name.add(true, "_Bias");
        name.add(epilogue.bias_types != usual, format!("{gap}{}", letters(&epilogue.bias_types)));
        let source = if gap.is_empty() { "_BiasSrc" } else { gap };
        name.add(epilogue.gradient, format!("{source}{}", epilogue.bias_source));
    }
    let dimensions = epilogue.bias.max(epilogue.scale_alpha);
    name.add(dimensions > 1, if dimensions == 2 { "_FDN" } else { "_FDMN" });
    name.add(epilogue.auxiliary, if epilogue.gradient { "_Grad" } else { "_Aux" });
    name.add(epilogue.auxiliary, letters(&[epilogue.auxiliary_type]));
    name.add(epilogue.amax_d, "_AmaxD");
    name.add(true, sparsity(logic) + batching(logic));
    if epilogue.activation != "None" {
        name.add(
            true,
            format!("{}{gap}{}", activation(logic), letters(&[epilogue.activation_compute])),
        );
    }
    name.add(epilogue.unguarded, "NG");
    name.add(true, scales(logic));
    name.add(epilogue.user_arguments.unwrap_or(true), "_UserArgs");
    name.0
}

/// The name of the file's part in a lazy library, and of that part's code object, with no ending.
pub(super) fn part_name(logic: &Logic) -> String {
    let (problem, epilogue) = (&logic.problem_type, &logic.problem_type.epilogue);
    let ([a, b], mut name) = (problem.operands(), Name("TensileLibrary".into()));
    if logic.dialect == Dialect::Lite {
        let inputs = match problem.inputs {
            _ if logic.release < Release::Develop => letters(&[problem.input]),
            [a, b] if a == b => letters(&[a]),
            both => letters(&both),
        };
        name.add(true, format!("_{}_{}{inputs}", letters(&[a, b]), letters(&[problem.output])));
        name.add(true, activation(logic).to_owned() + &block_scales(logic));
        name.add(problem.swizzled[0], "_STA");
        name.add(problem.swizzled[1], "_STB");
        name.add(epilogue.bias != 0, "_Bias");
        name.add(epilogue.auxiliary, if epilogue.gradient { "_Grad" } else { "_Aux" });
        name.add(true, batching(logic).to_owned() + &scales(logic) + &sparsity(logic));
        let uses_xdl_math = problem.input == F32 && problem.xdl_math != F32;
        name.add(uses_xdl_math, format!("_M{}", letters(&[problem.xdl_math])));
        name.add(epilogue.user_arguments == Some(true), "_UA");
    }
    name.add(true, format!("_Type_{}", letters(&[a, problem.output])));
    name.add(problem.high_precision_accumulate, "_HPA");
    name.add(logic.fp16_alt_round, "_Fp16AltRnz");
    name.add(logic.fp16_alt, "_Fp16Alt");
    // The metric names a known predicate, so it cannot lead out of the folder.
    let metric = logic.metric.and_then(Node::as_text).filter(|&it| it != "DeviceEfficiency");
    name.0.extend(metric.map(|metric| format!("_{metric}")));
    name.add(true, format!("_{}", problem.indices.operation()));
    name.0.extend(logic.cu_count.filter(|&count| count > 0).map(|count| format!("_CU{count}")));
    name.0.extend(logic.is_apu.map(|is_apu| if is_apu { "_APU" } else { "_XPU" }));
    let chips: Vec<_> = logic.chips.iter().map(|chip| format!("{chip:x}")).collect();
    name.add(
        logic.release == Release::Develop && !chips.is_empty(),
        format!("_ID{}", chips.join("-")),
    );
    format!("{}_{}", name.0, logic.arch.map_or("fallback".into(), |arch| arch.to_string()))
}

impl Logic<'_, '_> {
    /// What parts the words of a kernel's name that earlier releases run together.
    fn gap(&self) -> &'static str {
        if self.release >= Release::V1_1 { "_" } else { "" }
    }
}

fn activation(logic: &Logic) -> &'static str {
    match logic.problem_type.epilogue.activation {
        "None" => "",
        "All" => "_A",
        _ => "_HA",
    }
}

fn batching(logic: &Logic) -> &'static str {
    match &logic.problem_type {
        problem if problem.epilogue.grouped => "_GG",
        problem if problem.strided_batched => "",
        _ => "_GB",
    }
}

fn sparsity(logic: &Logic) -> String {
    match logic.problem_type.epilogue.sparse {
        0 => "",
        2 => "_SPB",
        _ => "_SPA",
    }
    .into()
}

fn scales(logic: &Logic) -> String {
    let (epilogue, mut name) = (&logic.problem_type.epilogue, Name::default());
    name.add(epilogue.scale_ab == Scaling::Scalar, "_SAB");
    name.add(epilogue.scale_ab == Scaling::Vector, "_SABV");
    name.add(epilogue.scale_cd, "_SCD");
    name.add(epilogue.scale_alpha != 0, "_SAV");
    name.0
}

fn block_scales(logic: &Logic) -> String {
    let scaled = ["A", "B"].into_iter().zip(logic.problem_type.block_scales);
    let names = scaled.filter_map(|(side, scales)| {
        scales.map(|it| format!("_MX{side}{}B{}", letters(&[it.element]), it.length))
    });
    names.collect()
}

fn letters(types: &[ElementType]) -> String {
    const LETTERS: &str =
        "S D C Z H 4xi8 I B I8 I64 X F8 B8 F8B8 B8F8 F8N B8N F8B8N B8F8N F6 B6 F4";
    types.iter().map(|&it| LETTERS.split(' ').nth(it as usize).unwrap_or(it.name())).collect()
}
