//! From the name of one of CuTe's atoms to the PTX instruction that it stands for.

use core::fmt::{self, Write};

use arrayvec::{ArrayString, ArrayVec};

use super::reading::{NOT_COVERED, ensure, leading_number, shape};
use crate::{Error, arch::lowercase, element_bits};

type Name = ArrayString<128>;

const UNKNOWN: Error = Error::Unsupported(
    "this is named like one of CuTe's atoms, but is none of those for mma, wgmma, tcgen05, ldmatrix, \
     stmatrix or cp.async, such as SM80_16x8x16_F32F16F16F32_TN or SM75_U32x4_LDSM_N",
);

/// `None` if `text` does not name an atom. Namespaces and wrappers such as `MMA_Atom<..>` may be there.
pub(crate) fn to_ptx(text: &str) -> Result<Option<Name>, Error> {
    let mut rest = text.trim();
    let (name, arguments) = loop {
        let (path, arguments) = rest.split_once('<').unwrap_or((rest, ""));
        let path = path.split(['>', ',', '{', '(']).next().unwrap_or(path).trim();
        let Some(name) = path.rsplit(':').next().and_then(lowercase) else { return Ok(None) };
        if !matches!(&*name, "mma_atom" | "mma_traits" | "copy_atom" | "copy_traits") {
            break (name, arguments);
        }
        rest = arguments;
    };
    let (generation, name) = match name.strip_prefix("sm").and_then(leading_number) {
        Some((generation, name)) => (generation, name.trim_start_matches('_')),
        None if name.starts_with("mma_64x") => (90, &name["mma_".len()..]),
        None if name.starts_with("gmma_64x") => return Err(NOT_COVERED),
        None if &*name == "universalcopy" => (0, &*name),
        None => return Ok(None),
    };
    ensure(!name.contains("sparse") && !name.ends_with("_vs"), NOT_COVERED)?;
    let arguments = arguments.split('>').next().unwrap_or(arguments).split(',').map(str::trim);
    let (arguments, mut ptx): (ArrayVec<_, 8>, _) = (arguments.take(8).collect(), Name::new());
    let parts: ArrayVec<_, 8> = name.split('_').take(8).collect();
    let written = match parts[..] {
        [values, opcode @ ("ldsm" | "stsm"), order] => matrices(&mut ptx, values, opcode, order),
        ["tmem", opcode, shape, ref pack @ ..] => transfer(&mut ptx, opcode, shape, pack),
        ["cp", "async", ..] => copy(&mut ptx, "cp.async", &arguments)?,
        ["universalcopy"] => copy(&mut ptx, "ld", &arguments)?,
        ["mma", kind, ref form @ ..] => tensor_memory_product(&mut ptx, kind, form, &arguments)?,
        ["16x8x32", "tn"] if generation == 120 => {
            let sum = if arguments.get(2).and_then(|sum| element_bits(sum)) == Some(16) {
                16
            } else {
                32
            };
            write!(ptx, "mma.kind::f8f6f4.m16n8k32.f{sum}.e4m3")
        }
        [extents, types, ref form @ ..] => product(&mut ptx, extents, types, form),
        _ => Err(fmt::Error),
    };
    written.map(|()| Some(ptx)).map_err(|_| UNKNOWN)
}

/// `16x8x16`, `f32f16f16f32`, `tn`.
fn product(ptx: &mut Name, extents: &str, mut types: &str, form: &[&str]) -> fmt::Result {
    let Some(([m, n, k], "")) = shape(extents, ["", "x", "x"]) else { return Err(fmt::Error) };
    write!(ptx, "{}.m{m}n{n}k{k}", if m == 64 { "wgmma" } else { "mma" })?;
    while !types.is_empty() {
        const TYPES: [&str; 13] = [
            "f64", "f32", "tf32", "f16", "bf16", "e4m3", "e5m2", "s32", "s8", "u8", "s4", "u4",
            "u1",
        ];
        let name = TYPES.into_iter().find(|name| types.starts_with(name)).ok_or(fmt::Error)?;
        write!(ptx, ".{}", if name == "u1" { "b1" } else { name })?;
        types = &types[name.len()..];
    }
    form.iter().try_for_each(|&part| match part {
        "nt" => ptx.write_str(".col.row"),
        "nn" => ptx.write_str(".col.col"),
        "tt" => ptx.write_str(".row.row"),
        "tn" | "ss" | "rs" | "saturate" | "xorpopc" | "andpopc" => Ok(()),
        _ => Err(fmt::Error),
    })
}

/// `u32x4`, `ldsm`, `n`.
fn matrices(ptx: &mut Name, values: &str, opcode: &str, order: &str) -> fmt::Result {
    let (count, transposed) = match (values, order) {
        ("u32x1", "n") => (1, ""),
        ("u32x2", "n") => (2, ""),
        ("u32x4", "n") => (4, ""),
        ("u16x2", "t") => (1, ".trans"),
        ("u16x4", "t") => (2, ".trans"),
        ("u16x8", "t") => (4, ".trans"),
        _ => return Err(fmt::Error),
    };
    write!(ptx, "{}matrix.x{count}{transposed}", &opcode[..2])
}

/// `load`, `16dp256b2x`, `16b`.
fn transfer(ptx: &mut Name, opcode: &str, extents: &str, pack: &[&str]) -> fmt::Result {
    let Some(([lanes, bits, repeats], "x")) = shape(extents, ["", "dp", "b"]) else {
        return Err(fmt::Error);
    };
    let halves = if (lanes, bits) == (16, 32) { "x2" } else { "" };
    let (opcode, pack) = match (opcode, pack) {
        ("load", []) => ("ld", ""),
        ("store", []) => ("st", ""),
        ("load", ["16b"]) => ("ld", ".pack::16b"),
        ("store", ["16b"]) => ("st", ".unpack::16b"),
        _ => return Err(fmt::Error),
    };
    write!(ptx, "tcgen05.{opcode}.{lanes}x{bits}b{halves}.x{repeats}{pack}")
}

fn copy(ptx: &mut Name, opcode: &str, arguments: &[&str]) -> Result<fmt::Result, Error> {
    let missing =
        Error::Unsupported("this copy atom needs the type that it moves, as in <uint128_t>");
    let bits = match arguments.first().map(|name| name.rsplit(':').next().unwrap_or(name)) {
        // As a unit of copying, these are CUDA's vectors.
        Some("int4" | "uint4") => 128,
        Some("int2" | "uint2") => 64,
        name => name.and_then(element_bits).ok_or(missing)?,
    };
    Ok(write!(ptx, "{opcode}.b{bits}"))
}

/// `f16bf16`, `2x1sm`, `ss`, and the template's arguments: the types of A, B and D, then M and N.
fn tensor_memory_product(
    ptx: &mut Name,
    kind: &str,
    form: &[&str],
    arguments: &[&str],
) -> Result<fmt::Result, Error> {
    let missing = Error::Unsupported(
        "this atom needs its types and its M and N, as in <half_t, half_t, float, 128, 256>",
    );
    let mut extents = arguments.iter().filter_map(|argument| argument.parse::<u16>().ok());
    let (m, n) = extents.next().zip(extents.next()).ok_or(missing)?;
    let sum_bits = arguments.get(2).and_then(|sum| element_bits(sum)).ok_or(missing)?;
    let (ctas, source) = match form {
        ["2x1sm", source @ ..] => (2, source),
        source => (1, source),
    };
    ensure(matches!(source, ["ss" | "ts"] | ["ss" | "ts", "scaled"]), UNKNOWN)?;
    let kind = match kind {
        "f16bf16" => "f16",
        "s8" => "i8",
        kind => kind,
    };
    Ok(write!(ptx, "tcgen05.mma.cta_group::{ctas}.kind::{kind}.m{m}n{n}.f{sum_bits}"))
}
