use core::ops::RangeInclusive;

use super::reading::{
    Found, NO_SUCH_FORM, NOT_COVERED, NOT_ON_ARCH, UNKNOWN, ensure, leading_number, shape,
};
use crate::{
    Arch, Error, Operand,
    error::require,
    fragment::amd::{Mfma, Wmma},
};

/// `FAMILY_OUTPUT_MxNxK[_Bb]_INPUT`. Before CDNA 3, the input follows K directly and no blocks are named.
struct Name<'a> {
    output: &'a str,
    shape: [i64; 3],
    /// `None` in the older spelling.
    blocks: Option<i64>,
    input: &'a str,
}

pub(super) fn read(text: &str, arch: Option<Arch>, lanes: Option<i64>) -> Result<Found, Error> {
    let (family, rest) = text.split_once('_').ok_or(UNKNOWN)?;
    ensure(!matches!(family, "smfmac" | "swmmac") && !rest.ends_with("f8f6f4"), NOT_COVERED)?;
    let (output, rest) = rest.split_once('_').ok_or(UNKNOWN)?;
    let (shape, rest) = shape(rest, ["", "x", "x"]).ok_or(UNKNOWN)?;
    let (blocks, input) = match rest.strip_prefix('_').map(|rest| (leading_number(rest), rest)) {
        None => (None, rest),
        Some((None, input)) => (Some(1), input),
        Some((Some((blocks, rest)), _)) => (Some(blocks), rest.strip_prefix("b_").ok_or(UNKNOWN)?),
    };
    let input = match input {
        "fp8_fp8" | "fp8_bf8" | "bf8_fp8" | "bf8_bf8" => "8-bit floats",
        other => other,
    };
    let name = Name { output, shape, blocks, input };
    match family {
        "mfma" => mfma(&name, arch),
        "wmma" => wmma(&name, arch, lanes.unwrap_or(32)),
        _ => Err(UNKNOWN),
    }
}

fn mfma(name: &Name<'_>, arch: Option<Arch>) -> Result<Found, Error> {
    let [side, n, k] = name.shape;
    // The input's width, and the fewest values of it that a lane holds.
    let (bits, shortest_run) = match (name.output, name.input) {
        ("f64", "f64") => (64, 1),
        ("f32", "f32") => (32, 1),
        ("f32", "xf32") => (32, 2),
        ("f32", "bf16") => (16, 2),
        ("f32", "f16" | "bf16_1k") => (16, 4),
        ("i32", "i8") => (8, 4),
        ("f32", "8-bit floats") => (8, 8),
        _ => return Err(NO_SUCH_FORM),
    };
    ensure(side == n && matches!(side, 4 | 16 | 32) && k.count_ones() == 1, NO_SUCH_FORM)?;
    let blocks = name.blocks.unwrap_or((64 * shortest_run / (side * k)).max(1));
    let shape = Mfma { side, k, blocks };
    let fills_wave = match (bits, side) {
        (64, _) => matches!((side, blocks), (16, 1) | (4, 4)),
        _ => blocks == 64 / side || blocks == 1 && side > 4,
    };
    ensure(fills_wave, NO_SUCH_FORM)?;
    let generations = generations(name, shape).ok_or(NO_SUCH_FORM)?;
    let arch = arch.unwrap_or(Arch::Cdna(*generations.start()));
    ensure(
        matches!(arch, Arch::Cdna(generation) if generations.contains(&generation)),
        NOT_ON_ARCH,
    )?;
    let sums = shape.accumulator(bits.max(32))?;
    let fragments = [shape.input(Operand::A, bits)?, shape.input(Operand::B, bits)?, sums, sums];
    Ok(Found { arch, lanes: 64, fragments: fragments.map(Some) })
}

/// The CDNA generations in which a lane holds this many values of this type.
fn generations(name: &Name<'_>, shape: Mfma) -> Option<RangeInclusive<u32>> {
    Some(match (name.input, shape.run(), shape.blocks) {
        ("f32", 1, _) | ("f16", 4, _) | ("i8", 4, 2..) => 1..=4,
        ("bf16", 2, _) | ("i8", 4, 1) => 1..=2,
        ("f64", 1, _) | ("bf16_1k", 4, _) => 2..=4,
        ("bf16", 4, _) if name.blocks.is_some() => 3..=4,
        ("i8" | "8-bit floats", 8, 1) => 3..=4,
        ("xf32", 2, 1) => 3..=3,
        ("f16" | "bf16", 8, 1) | ("i8", 16, 1) => 4..=4,
        _ => return None,
    })
}

fn wmma(name: &Name<'_>, arch: Option<Arch>, lanes: i64) -> Result<Found, Error> {
    let arch = arch.ok_or(Error::Unsupported("WMMA differs between rdna3 and rdna4: name one"))?;
    require(lanes == 32 || lanes == 64, "the number of lanes", lanes, "32 or 64")?;
    let ([16, 16, k], Some(1)) = (name.shape, name.blocks) else { return Err(NO_SUCH_FORM) };
    let (output_bits, bits, first) = match (name.output, name.input, k) {
        ("f32", "f16" | "bf16", 16) => (32, 16, 3),
        ("f16", "f16", 16) | ("bf16", "bf16", 16) => (16, 16, 3),
        ("i32", "iu8", 16) => (32, 8, 3),
        ("i32", "iu4", 16) => (32, 4, 3),
        ("i32", "iu4", 32) => (32, 4, 4),
        ("f32", "8-bit floats", 16) => (32, 8, 4),
        _ => return Err(NO_SUCH_FORM),
    };
    let shape = match arch {
        Arch::Rdna(generation) if (first..=4).contains(&generation) => {
            Wmma { generation, k, runs: lanes / 16 }
        }
        _ => return Err(NOT_ON_ARCH),
    };
    let sums = shape.accumulator(output_bits)?;
    let fragments = [shape.input(Operand::A, bits)?, shape.input(Operand::B, bits)?, sums, sums];
    Ok(Found { arch, lanes, fragments: fragments.map(Some) })
}
