use super::reading::{
    Found, NO_SUCH_FORM, NOT_COVERED, NOT_ON_ARCH, ensure, leading_number, shape,
};
use crate::{
    Arch, Error,
    fragment::{
        Fragment,
        tensor_memory::{Product, Transfer},
    },
};

const TRANSFER: Error = Error::Unsupported(
    "tcgen05.ld and tcgen05.st need a shape (32x32b, 16x64b, 16x128b, 16x256b or 16x32bx2), and may \
     have repeats and packing, as in tcgen05.ld.16x256b.x2.pack::16b",
);
const PRODUCT: Error = Error::Unsupported(
    "tcgen05.mma needs its kind, and the shape from its descriptor, as in \
     tcgen05.mma.cta_group::1.kind::f16.m128n256",
);

pub(super) fn read(name: &str, arch: Option<Arch>) -> Result<Found, Error> {
    let (lanes, fragments) = match name.split_once('.').unwrap_or((name, "")) {
        ("ld" | "st", rest) => (32, [None, None, None, Some(transfer(rest)?)]),
        ("mma", rest) => product(rest)?,
        _ => return Err(Error::Unsupported("of tcgen05, ld, st and mma have fragments")),
    };
    let arch = arch.unwrap_or(Arch::Sm(100));
    ensure(matches!(arch, Arch::Sm(100..120)), NOT_ON_ARCH)?;
    Ok(Found { arch, lanes, fragments })
}

fn transfer(qualifiers: &str) -> Result<Fragment, Error> {
    let (mut transfer, mut repeats, mut pack) = (None, 1, 1);
    for part in qualifiers.split('.') {
        match part {
            "sync" | "aligned" | "b32" => {}
            "32x32b" => transfer = Some(Transfer::Lanes32x32b),
            "16x64b" => transfer = Some(Transfer::Lanes16x64b),
            "16x128b" => transfer = Some(Transfer::Lanes16x128b),
            "16x256b" => transfer = Some(Transfer::Lanes16x256b),
            "16x32bx2" => transfer = Some(Transfer::Lanes16x32bx2),
            "pack::16b" | "unpack::16b" => pack = 2,
            _ if let Some((count, "")) = part.strip_prefix('x').and_then(leading_number) => {
                repeats = count;
            }
            _ => return Err(TRANSFER),
        }
    }
    let transfer = transfer.ok_or(TRANSFER)?;
    ensure(repeats.count_ones() == 1 && repeats * transfer.registers() <= 128, NO_SUCH_FORM)?;
    transfer.fragment(repeats, pack)
}

fn product(qualifiers: &str) -> Result<(i64, [Option<Fragment>; 4]), Error> {
    let (mut kind, mut extents, mut given_k, mut sum_bits) = (None, None, None, 32);
    let (mut ctas, mut weight_stationary) = (1, false);
    for part in qualifiers.split('.') {
        match part {
            "cta_group::1" => ctas = 1,
            "cta_group::2" => ctas = 2,
            "ws" => weight_stationary = true,
            "sp" => return Err(NOT_COVERED),
            "f32" | "s32" | "block_scale" | "block16" | "block32" => {}
            "f16" => sum_bits = 16,
            _ if part.starts_with("scale_vec::") || part.starts_with("collector::") => {}
            _ if let Some(name) = part.strip_prefix("kind::") => kind = Some(name),
            _ if let Some(([m, n, k], "")) = shape(part, ["m", "n", "k"]) => {
                (extents, given_k) = (Some([m, n]), Some(k));
            }
            _ => {
                let (m, rest) = part.strip_prefix('m').and_then(leading_number).ok_or(PRODUCT)?;
                let n = rest.strip_prefix('n').and_then(leading_number).ok_or(PRODUCT)?;
                ensure(n.1.is_empty(), PRODUCT)?;
                extents = Some([m, n.0]);
            }
        }
    }
    let (kind, [m, n]) = (kind.ok_or(PRODUCT)?, extents.ok_or(PRODUCT)?);
    let input_bits = match kind {
        "tf32" => 32,
        "f16" => 16,
        "i8" | "f8f6f4" | "mxf8f6f4" => 8,
        "mxf4" | "mxf4nvf4" => 4,
        _ => return Err(PRODUCT),
    };
    let (k, is_scaled) = (256 / input_bits, kind.starts_with("mx"));
    let has_shape = match (weight_stationary, ctas) {
        (true, 1) => !is_scaled && matches!((m, n), (32 | 64 | 128, 64 | 128 | 256)),
        (false, 1) => (m == 128 || m == 64 && !is_scaled) && n % 8 == 0,
        (false, _) => matches!(m, 128 | 256) && n % 16 == 0,
        _ => false,
    };
    let has_sum = sum_bits == 32 || matches!(kind, "f16" | "f8f6f4");
    let has_k = given_k.is_none_or(|given| given == k);
    ensure(has_shape && has_sum && has_k && (8..=256).contains(&n), NO_SUCH_FORM)?;
    let product = Product { m, ctas, weight_stationary };
    let a = (!is_scaled && !weight_stationary).then(|| product.a(k, input_bits)).transpose()?;
    let sums = Some(product.accumulator(n, sum_bits)?);
    Ok((128 * ctas, [a, None, sums, sums]))
}
