//! Triton's encodings, as attributes of its IR and as Gluon's classes. Arguments without keywords
//! come in Gluon's order.

use alloc::{boxed::Box, vec, vec::Vec};

use crate::{
    Error,
    error::{exact_log2, require},
    eval_error::EvalError,
    expression::{
        arguments::{Arguments, Body, Entry, INPUT, Outcome},
        term::{Notation, Term},
    },
    triton::{Bases, Encoded, Encoding, in_order, permutation},
};

pub(super) const FUNCTIONS: &[Entry] = &[
    (&["to_triton"], |a| Ok(Term::Encoded(Box::new(encoded(a)?.named()?), Notation::Triton))),
    (&["to_linear", "to_linear_layout"], |a| {
        Ok(Term::Encoded(Box::new(encoded(a)?.written_out()?), Notation::Triton))
    }),
    (&["to_cute"], |a| Ok(shaped(a)?.tensor()?.into())),
    (&["conversion_cost", "convert_layout"], conversion_cost),
    (&["BlockedLayout"], blocked),
    (&["DistributedLinearLayout"], linear),
    (&["NVMMADistributedLayout"], nvidia_mma),
    (&["AMDMFMALayout"], mfma),
    (&["DotOperandLayout"], dot_operand),
    (&["SliceLayout"], slice),
    (&["SwizzledSharedLayout"], swizzled_shared),
    (&["NVMMASharedLayout"], nvmma_shared),
    (&["SharedLinearLayout"], shared_linear),
    (&["PaddedSharedLayout"], padded_shared),
];

pub(in crate::expression) const ATTRIBUTES: &str = "blocked, linear, nvidia_mma, amd_mfma, dot_op, slice, \
    swizzled_shared, nvmma_shared, shared_linear and padded_shared";

/// What reads the fields of `#ttg.name`, also under the names of earlier releases.
pub(in crate::expression) fn attribute(name: &str) -> Option<Body> {
    Some(match name {
        "blocked" => blocked,
        "linear" | "generic_linear" => linear,
        "nvidia_mma" | "mma" => nvidia_mma,
        "amd_mfma" | "mfma" => mfma,
        "dot_op" => dot_operand,
        "slice" => slice,
        "swizzled_shared" | "shared" => swizzled_shared,
        "nvmma_shared" => nvmma_shared,
        "shared_linear" => shared_linear,
        "padded_shared" => padded_shared,
        _ => return None,
    })
}

pub(in crate::expression) fn encoding(term: Term) -> Result<Encoding, EvalError> {
    match term {
        Term::Encoded(encoded, _) => Ok(encoded.encoding),
        other => Err(other.mismatch("one of Triton's encodings")),
    }
}

/// The first argument, over the shape that follows it, if one does.
fn shaped(a: &mut Arguments<'_>) -> Outcome {
    let layout = a.next(INPUT)?;
    if let Some(shape) = a.optional("shape") { layout.over(&shape.extents()?) } else { Ok(layout) }
}

fn lanes(a: &mut Arguments<'_>) -> Result<Option<i64>, EvalError> {
    a.keyword("lanes").map(|lanes| lanes.integer()).transpose()
}

fn encoded(a: &mut Arguments<'_>) -> Result<Encoded, EvalError> {
    shaped(a)?.encoded(lanes(a)?)
}

fn conversion_cost(a: &mut Arguments<'_>) -> Outcome {
    let (mut from, mut to) = (a.next("from|value")?, a.next("to|layout")?);
    if let Some(shape) = a.optional("shape") {
        let shape = shape.extents()?;
        (from, to) = (from.over(&shape)?, to.over(&shape)?);
    }
    let lanes = lanes(a)?;
    Ok(Term::Conversion(Box::new(from.encoded(lanes)?.conversion(&to.encoded(lanes)?)?)))
}

/// Checks the encoding, and gives it the shape that Gluon keeps beside written-out bases.
fn finish(encoding: Encoding, shape: Option<Term>) -> Outcome {
    encoding.tile()?;
    let term = Term::Encoded(Box::new(encoding.into()), Notation::Cute);
    if let Some(shape) = shape { term.over(&shape.extents()?) } else { Ok(term) }
}

fn integer(a: &mut Arguments<'_>, names: &str) -> Result<i64, EvalError> {
    a.next(names)?.integer()
}

fn list(a: &mut Arguments<'_>, names: &str) -> Result<Vec<i64>, EvalError> {
    a.next(names)?.integers()
}

fn flag(a: &mut Arguments<'_>, names: &str) -> Result<bool, EvalError> {
    a.optional(names).map_or(Ok(false), |answer| answer.boolean())
}

fn bases(term: Option<Term>) -> Result<Bases, EvalError> {
    term.iter().flat_map(Term::entries).map(Term::integers).collect()
}

/// Earlier releases give how many CTAs lie along each axis, and into how many parts they split it.
fn cga(a: &mut Arguments<'_>) -> Result<Bases, EvalError> {
    let Some(counts) = a.keyword("CTAsPerCGA") else { return bases(a.optional("CGALayout")) };
    let (counts, splits, order) =
        (counts.integers()?, list(a, "CTASplitNum")?, list(a, "CTAOrder")?);
    if let Some(other) = [&splits, &order].into_iter().find(|other| other.len() != counts.len()) {
        return Err(Error::Rank { given: other.len(), rank: counts.len() }.into());
    }
    let mut cga = Bases::new();
    for axis in permutation(&order)? {
        let (all, splitting) =
            (exact_log2("CTAsPerCGA", counts[axis])?, exact_log2("CTASplitNum", splits[axis])?);
        require(splitting <= all, "CTASplitNum", splits[axis], "at most CTAsPerCGA")?;
        for bit in 0..all {
            cga.push(
                (0..counts.len())
                    .map(|along| i64::from(along == axis && bit < splitting) << bit)
                    .collect(),
            );
        }
    }
    Ok(cga)
}

fn blocked(a: &mut Arguments<'_>) -> Outcome {
    let encoding = Encoding::Blocked {
        size_per_thread: list(a, "sizePerThread")?,
        threads_per_warp: list(a, "threadsPerWarp")?,
        warps_per_cta: list(a, "warpsPerCTA")?,
        order: list(a, "order")?,
        cga: cga(a)?,
    };
    finish(encoding, None)
}

fn linear(a: &mut Arguments<'_>) -> Outcome {
    let encoding = Encoding::Linear {
        register: bases(Some(a.next("register|reg_bases")?))?,
        lane: bases(Some(a.next("lane|lane_bases")?))?,
        warp: bases(Some(a.next("warp|warp_bases")?))?,
        block: bases(a.optional("block|block_bases"))?,
    };
    finish(encoding, a.optional("shape"))
}

fn version(a: &mut Arguments<'_>) -> Result<i64, EvalError> {
    a.keyword("versionMinor");
    let version = a.next("versionMajor|version")?;
    version.entries().first().unwrap_or(&version).integer()
}

fn nvidia_mma(a: &mut Arguments<'_>) -> Outcome {
    let encoding = Encoding::NvidiaMma {
        version: version(a)?,
        warps_per_cta: list(a, "warpsPerCTA")?,
        instr_shape: list(a, "instrShape")?,
        cga: cga(a)?,
    };
    finish(encoding, None)
}

fn mfma(a: &mut Arguments<'_>) -> Outcome {
    let (version, instr_shape) = (version(a)?, list(a, "instrShape")?);
    let (transposed, warps_per_cta) =
        (a.next("isTransposed|transposed")?.boolean()?, list(a, "warpsPerCTA")?);
    let element_bits =
        a.optional("elementBitWidth|elementType").map_or(Ok(32), |bits| bits.bits())?;
    let tiles_per_warp = a
        .optional("tilesPerWarp")
        .map_or(Ok(vec![1; warps_per_cta.len()]), |tiles| tiles.integers())?;
    let cga = cga(a)?;
    finish(
        Encoding::Mfma {
            version,
            warps_per_cta,
            instr_shape,
            transposed,
            tiles_per_warp,
            element_bits,
            cga,
        },
        None,
    )
}

fn dot_operand(a: &mut Arguments<'_>) -> Outcome {
    let encoding = Encoding::DotOperand {
        operand: integer(a, "opIdx|operand_index")?,
        parent: Box::new(encoding(a.next("parent")?)?),
        k_width: a.optional("kWidth").map_or(Ok(0), |width| width.integer())?,
    };
    finish(encoding, None)
}

fn slice(a: &mut Arguments<'_>) -> Outcome {
    finish(
        Encoding::Slice { dim: integer(a, "dim")?, parent: Box::new(encoding(a.next("parent")?)?) },
        None,
    )
}

fn swizzled_shared(a: &mut Arguments<'_>) -> Outcome {
    let (vec, per_phase, max_phase) =
        (integer(a, "vec")?, integer(a, "perPhase")?, integer(a, "maxPhase")?);
    let (order, cga) = (list(a, "order")?, cga(a)?);
    if !a.keyword("hasLeadingOffset").map_or(Ok(false), |answer| answer.boolean())? {
        return finish(Encoding::SwizzledShared { vec, per_phase, max_phase, order, cga }, None);
    }
    // This is how earlier releases spell `nvmma_shared`.
    require(matches!(vec, 2 | 4 | 8 | 16), "vec", vec, "the elements in 16 bytes")?;
    require(
        matches!((per_phase, max_phase), (4, 2) | (2, 4) | (1, 8)),
        "maxPhase",
        max_phase,
        "8 / perPhase",
    )?;
    let (transposed, rank) = (order.first() == Some(&0), order.len() as i64);
    let (swizzle_bytes, element_bits) = (16 * max_phase, 128 / vec);
    finish(
        Encoding::NvmmaShared {
            swizzle_bytes,
            element_bits,
            transposed,
            fp4_padded: false,
            rank,
            cga,
        },
        None,
    )
}

fn nvmma_shared(a: &mut Arguments<'_>) -> Outcome {
    let (swizzle_bytes, element_bits) =
        (integer(a, "swizzlingByteWidth|swizzle_byte_width")?, integer(a, "elementBitWidth")?);
    let rank = a.optional("rank").map(|rank| rank.integer()).transpose()?;
    let (transposed, fp4_padded, cga) = (flag(a, "transposed")?, flag(a, "fp4Padded")?, cga(a)?);
    let rank = rank.or(cga.first().map(|basis| basis.len() as i64)).unwrap_or(2);
    finish(
        Encoding::NvmmaShared { swizzle_bytes, element_bits, transposed, fp4_padded, rank, cga },
        None,
    )
}

fn shared_linear(a: &mut Arguments<'_>) -> Outcome {
    let (offset, block) =
        (bases(Some(a.next("offset|offset_bases")?))?, bases(a.optional("block|block_bases"))?);
    a.optional("alignment");
    finish(Encoding::SharedLinear { offset, block }, None)
}

fn padded_shared(a: &mut Arguments<'_>) -> Outcome {
    let pairs = a.next("interval_padding_pairs")?;
    let paddings: Result<_, _> =
        bases(Some(pairs.clone()))?.into_iter().map(<[i64; 2]>::try_from).collect();
    let paddings = paddings.map_err(|_| pairs.mismatch("pairs of an interval and a padding"))?;
    let offset = match a.keyword("order") {
        Some(order) => in_order(&list(a, "shape")?, &order.integers()?)?,
        None => bases(Some(a.next("offset|offset_bases")?))?,
    };
    finish(
        Encoding::PaddedShared { paddings, offset, block: bases(a.optional("block|cga_layout"))? },
        a.optional("shape"),
    )
}
