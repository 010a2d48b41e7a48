use arrayvec::ArrayVec;

use super::reading::{Found, NO_SUCH_FORM, NOT_COVERED, NOT_ON_ARCH, UNKNOWN, ensure, shape};
use crate::{
    Arch, Error, Operand,
    fragment::{Fragment, Packing, nvidia},
};

/// Types that one instruction may mix.
#[derive(Clone, Copy, PartialEq)]
enum Class {
    F64,
    F32,
    Tf32,
    F16,
    Bf16,
    Fp8,
    S32,
    Int8,
    Int4,
    Bit,
}
use Class::*;

impl Class {
    fn named(name: &str) -> Option<Self> {
        Some(match name {
            "f64" => F64,
            "f32" => F32,
            "tf32" => Tf32,
            "f16" => F16,
            "bf16" => Bf16,
            // `kind::f8f6f4` keeps the narrower floats in a byte each.
            "e4m3" | "e5m2" | "e3m2" | "e2m3" | "e2m1" => Fp8,
            "s32" => S32,
            "s8" | "u8" => Int8,
            "s4" | "u4" => Int4,
            "b1" => Bit,
            _ => return None,
        })
    }

    const fn bits(self) -> i64 {
        match self {
            F64 => 64,
            F32 | Tf32 | S32 => 32,
            F16 | Bf16 => 16,
            Fp8 | Int8 => 8,
            Int4 => 4,
            Bit => 1,
        }
    }

    const fn accumulates_in(self, sum: Self) -> bool {
        matches!(
            (self, sum),
            (F64, F64) | (Tf32 | Bf16, F32) | (F16 | Fp8, F16 | F32) | (Int8 | Int4 | Bit, S32)
        )
    }
}

/// What the parts of a name between its dots say.
#[derive(Default)]
struct Qualifiers {
    shape: Option<[i64; 3]>,
    /// D, A, B and C, as far as they are given.
    types: ArrayVec<Class, 4>,
    /// Whether A, and then B, is row-major.
    row_major: ArrayVec<bool, 2>,
    matrices: Option<i64>,
    transposed: bool,
    mixed_floats: bool,
}

impl Qualifiers {
    fn read(text: &str) -> Result<Self, Error> {
        let mut found = Self::default();
        for part in text.split('.') {
            match part {
                "sync" | "aligned" | "mma_async" | "satfinite" | "xor" | "and" | "popc" => {}
                "m8n8" | "shared" | "shared::cta" | "b16" => {}
                "kind::f8f6f4" => found.mixed_floats = true,
                "sp" | "sp::ordered_metadata" | "block_scale" => return Err(NOT_COVERED),
                "row" | "col" => found.row_major.try_push(part == "row").map_err(|_| UNKNOWN)?,
                "trans" => found.transposed = true,
                _ if let Some(count) = part.strip_prefix('x') => {
                    found.matrices = count.parse().ok()
                }
                _ if let Some((shape, "")) = shape(part, ["m", "n", "k"]) => {
                    found.shape = Some(shape)
                }
                _ => {
                    found.mixed_floats |= matches!(part, "e3m2" | "e2m3" | "e2m1");
                    found.types.try_push(Class::named(part).ok_or(UNKNOWN)?).map_err(|_| UNKNOWN)?
                }
            }
        }
        Ok(found)
    }

    /// The types of the inputs, of C and of D.
    fn product_types(&self) -> Result<[Class; 3], Error> {
        let [d, a, rest @ ..] = self.types.as_slice() else { return Err(UNKNOWN) };
        let (b, c) = (rest.first().unwrap_or(a), rest.get(1).unwrap_or(d));
        ensure(a == b && a.accumulates_in(*c) && a.accumulates_in(*d), NO_SUCH_FORM)?;
        Ok([*a, *c, *d])
    }
}

pub(super) fn read(opcode: &str, rest: &str, arch: Option<Arch>) -> Result<Found, Error> {
    let name = Qualifiers::read(rest)?;
    let (capabilities, lanes, fragments) = match opcode {
        "mma" => mma(&name).map(|(first, fragments)| (first..u32::MAX, 32, fragments.map(Some)))?,
        "wgmma" => (90..91, 128, wgmma(&name)?),
        "ldmatrix" | "stmatrix" => {
            let family = if name.transposed { nvidia::ldmatrix_trans } else { nvidia::ldmatrix };
            let registers = family(name.matrices.ok_or(UNKNOWN)?)?;
            let first = if opcode == "ldmatrix" { 75 } else { 90 };
            (first..u32::MAX, 32, [None, None, None, Some(registers)])
        }
        _ => return Err(UNKNOWN),
    };
    let arch = arch.unwrap_or(Arch::Sm(capabilities.start));
    ensure(
        matches!(arch, Arch::Sm(capability) if capabilities.contains(&capability)),
        NOT_ON_ARCH,
    )?;
    Ok(Found { arch, lanes, fragments })
}

/// The first compute capability that has it, and its fragments.
fn mma(name: &Qualifiers) -> Result<(u32, [Fragment; 4]), Error> {
    let ([m, n, k], [input, c, d]) = (name.shape.ok_or(UNKNOWN)?, name.product_types()?);
    let row_major = [0, 1].map(|at| name.row_major.get(at).copied().unwrap_or(at == 0));
    if ([m, n, k], input) == ([8, 8, 4], F16) {
        let a = nvidia::quad_pair_input(Operand::A, row_major[0])?;
        let b = nvidia::quad_pair_input(Operand::B, !row_major[1])?;
        let [c, d] = [c, d].map(|sum| nvidia::quad_pair_accumulator(sum.bits()));
        return Ok((70, [a, b, c?, d?]));
    }
    ensure(!name.mixed_floats || (input, k) == (Fp8, 32), NO_SUCH_FORM)?;
    ensure(n == 8 && row_major == [true, false] && (input, m) != (Fp8, 8), NO_SUCH_FORM)?;
    let first = match (input, m, k) {
        (F16, 16, 8) | (Int8 | Int4 | Bit, 8, _) => 75,
        (Fp8, ..) if name.mixed_floats => 120,
        (Fp8, ..) => 89,
        (F64, 16, _) => 90,
        _ => 80,
    };
    let fragment = |operand| nvidia::mma(operand, m, k, input.bits());
    let sums = fragment(Operand::D)?;
    Ok((first, [fragment(Operand::A)?, fragment(Operand::B)?, holding(sums, c), holding(sums, d)]))
}

fn wgmma(name: &Qualifiers) -> Result<[Option<Fragment>; 4], Error> {
    let ([m, n, k], [input, _, d]) = (name.shape.ok_or(UNKNOWN)?, name.product_types()?);
    // Past 32, integer instructions have every other N.
    let has_n = d != S32 || n <= 32 || n % 16 == 0;
    ensure(m == 64 && k * input.bits() == 256 && has_n && !name.mixed_floats, NO_SUCH_FORM)?;
    let sums = holding(nvidia::wgmma_accumulator(n)?, d);
    Ok([Some(nvidia::wgmma_a(input.bits())?), None, Some(sums), Some(sums)])
}

const fn holding(accumulator: Fragment, sum: Class) -> Fragment {
    Fragment { packing: Packing::dense(sum.bits()), ..accumulator }
}
