//! What a line asks for after the product: bias, activation and scales.

use super::{
    fields::{Fault, Fields, switch},
    keys::{
        Key::{self, *},
        Purpose,
    },
};

pub(super) struct Epilogue {
    pub(super) has_bias: bool,
    pub(super) bias_source: char,
    pub(super) activation: Option<String>,
    pub(super) gradient: bool,
    pub(super) auxiliary: bool,
}

impl Epilogue {
    pub(super) fn of(fields: &Fields, purpose: Purpose) -> Result<Self, Fault> {
        let activation = fields.text(Activation).filter(|name| switch(name) != Some(false));
        let mut epilogue = Self {
            has_bias: fields.is_on(Bias)?,
            bias_source: fields.word(BiasSource, "a, b or d")?.unwrap_or('d'),
            activation: activation.map(str::to_ascii_lowercase).filter(|name| name != "identity"),
            gradient: fields.is_on(Gradient)?,
            auxiliary: fields.is_on(Auxiliary)?,
        };
        // A trace says it all in one word, such as `EPILOGUE_GELU_AUX_BIAS`.
        let word = fields.text(Key::Epilogue).unwrap_or_default().to_ascii_lowercase();
        for part in word.split(['_', '+', ' ']) {
            match part {
                "" | "cublaslt" | "hipblaslt" | "epilogue" | "default" | "none" | "ext" => {}
                "bias" => epilogue.has_bias = true,
                "aux" => epilogue.auxiliary = true,
                "relu" | "gelu" | "swish" | "silu" | "sigmoid" | "clamp" => {
                    epilogue.activation = Some(part.into());
                }
                "drelu" | "dgelu" => {
                    epilogue.activation = Some(part[1..].into());
                    (epilogue.gradient, epilogue.auxiliary) = (true, true);
                }
                "bgrad" => (epilogue.has_bias, epilogue.gradient) = (true, true),
                // hipBLASLt puts `DGELU_` in front of these, though they have no activation.
                "bgrada" | "bgradb" => {
                    (epilogue.activation, epilogue.auxiliary) = (None, false);
                    (epilogue.has_bias, epilogue.gradient) = (true, true);
                    epilogue.bias_source = if part == "bgrada" { 'a' } else { 'b' };
                }
                _ => return fields.refuse(Key::Epilogue, "such epilogue"),
            }
        }
        if purpose == Purpose::Compile {
            epilogue.check_parameters(fields)?;
        }
        Ok(epilogue)
    }

    /// Refuses what changes the result, though not the choice of a kernel.
    fn check_parameters(&self, fields: &Fields) -> Result<(), Fault> {
        if let Some(activation) = &self.activation {
            let unchanged = [if activation == "swish" { 1.0 } else { 0.0 }, f64::INFINITY];
            for (key, unchanged) in [ActivationArg1, ActivationArg2].into_iter().zip(unchanged) {
                if fields.number(key)?.is_some_and(|value| value != 0.0 && value != unchanged) {
                    return fields.refuse(key, "activations with parameters");
                }
            }
        }
        let is_batched = || Ok(fields.integer::<u64>(Batch)? > Some(1));
        if self.has_bias && fields.integer::<u64>(BiasStride)? > Some(0) && is_batched()? {
            return fields.refuse(BiasStride, "bias for each matrix of a batch");
        }
        Ok(())
    }
}

/// Of A, B, C and D: 0 for none, 1 for a scalar, 2 for a vector, 3 for MX blocks.
pub(super) fn scales(fields: &Fields, purpose: Purpose, is_fp4: bool) -> Result<[u8; 4], Fault> {
    let scale = |own: Key, shared: Key| {
        let key = if fields.has(own) { own } else { shared };
        let Some(text) = fields.text(key) else { return Ok(0) };
        let is_any = |words: &[&str]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
        let selects_blocks = purpose == Purpose::Select && matches!(own, ScaleA | ScaleB);
        match switch(text) {
            Some(is_on) => Ok(is_on.into()),
            None if is_any(&["s", "scalar", "tensorwise", "SCALAR_32F"]) => Ok(1),
            None if is_any(&["2", "2.0", "v", "vector", "rowwise", "OUTER_VEC_32F"]) => Ok(2),
            None if is_fp4
                && matches!(own, ScaleA | ScaleB)
                && is_any(&["3", "block", "mx", "VEC32_UE8M0"]) =>
            {
                Ok(3)
            }
            None if selects_blocks && let Ok(mode @ 3..=8) = text.parse() => Ok(mode),
            // 1001 has the scales rearranged, which no predicate asks about.
            None if selects_blocks && is_any(&["1001", "block", "mx", "VEC32_UE8M0"]) => Ok(3),
            None => {
                fields.refuse(key, "block scales in this option, only a scalar (1) or a vector (2)")
            }
        }
    };
    Ok([
        scale(ScaleA, ScaleAb)?,
        scale(ScaleB, ScaleAb)?,
        scale(ScaleC, ScaleCd)?,
        scale(ScaleD, ScaleCd)?,
    ])
}
