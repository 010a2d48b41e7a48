//! CuTe's atoms: of matrix instructions, of copies, and of layouts in shared memory.

use alloc::{boxed::Box, format, string::String, vec, vec::Vec};

use crate::{
    Error, Operand, Swizzle, SwizzleUnit, Tensor, ThreadValues, TileLayout,
    eval_error::{EvalError, quoted},
    expression::{
        arguments::{Arguments, Entry, INPUT, Outcome},
        atom::{Atom, Tiling, operand_named},
        term::Term,
    },
    tensor::Spelling,
};

pub(super) const FUNCTIONS: &[Entry] = &[
    (&["make_smem_layout_atom"], dsl_shared_atom),
    (&["make_layout_tv"], |a| tiled_copy(a, None)),
    (&["make_tiled_copy", "make_tiled_copy_tv", "TiledCopy"], |a| {
        let copy = copy_name(a.next("atom")?)?;
        tiled_copy(a, Some(copy))
    }),
    (&["make_tiled_copy_A"], |a| copy_of_operand(a, Operand::A)),
    (&["make_tiled_copy_B"], |a| copy_of_operand(a, Operand::B)),
    (&["make_tiled_copy_C"], |a| copy_of_operand(a, Operand::C)),
    (&["make_tiled_mma", "TiledMMA"], tiled_mma),
    (
        &[
            "make_mma_atom",
            "MMA_Atom",
            "MMA_Traits",
            "Copy_Traits",
            "layout_tv_tiled",
            "TiledLayout_TV",
        ],
        |a| a.next("op"),
    ),
    (&["make_copy_atom", "Copy_Atom"], copy_atom),
    (&["MmaF16BF16Op"], dsl_mma),
    (&["LdMatrix8x8x16bOp"], |a| dsl_matrices(a, "ldmatrix")),
    (&["StMatrix8x8x16bOp"], |a| dsl_matrices(a, "stmatrix")),
    (&["CopyUniversalOp"], |_| Ok(Term::Name("ld".into()))),
    (&["CopyG2SOp"], |a| {
        a.optional("cache_mode");
        Ok(Term::Name("cp.async".into()))
    }),
    (&["transpose", "T"], |a| match a.next(INPUT)? {
        Term::Atom(atom) => {
            Ok(Term::Atom(Box::new(Atom { transposed: !atom.transposed, ..*atom })))
        }
        Term::ThreadValues(pairs, copy) => {
            Ok(Term::ThreadValues(Box::new(pairs.transposed()?), copy))
        }
        other => Ok(Term::ThreadValues(Box::new(other.thread_values()?.transposed()?), None)),
    }),
];

fn atom(term: Term) -> Result<Box<Atom>, EvalError> {
    if let Term::Atom(atom) = term { Ok(atom) } else { Err(term.mismatch("a matrix instruction")) }
}

fn operand(a: &mut Arguments<'_>) -> Outcome {
    Ok(Term::Atom(Box::new(Atom { operand: operand_named(a.name), ..*atom(a.next("atom")?)? })))
}

/// `C` is an operand of an atom, and also CuTe's template for a constant.
pub(super) fn operand_or_constant(a: &mut Arguments<'_>) -> Outcome {
    a.template().map_or_else(|| operand(a), Ok)
}

/// `Layout_K_SW128_Atom<half_t>`.
pub(super) fn cpp_shared_atom(a: &mut Arguments<'_>) -> Outcome {
    let (kind, suffix) = a.name["Layout_".len()..].split_once("_Atom").unwrap_or_default();
    let bits = if suffix == "_Bits" { 1 } else { a.next("type")?.bits()? };
    shared_atom(kind, bits, 4)
}

fn dsl_shared_atom(a: &mut Arguments<'_>) -> Outcome {
    let kind = a.next("kind")?;
    let Term::Name(name) = &kind else { return Err(kind.mismatch("a kind such as `K_SW128`")) };
    shared_atom(name.rsplit('.').next().unwrap_or(name), a.next("element_type")?.bits()?, 8)
}

/// C++ and the DSL give `MN_SW128_32B` different numbers of `short_rows`.
fn shared_atom(kind: &str, bits: i64, short_rows: i64) -> Outcome {
    let unknown = || {
        EvalError::new(format!(
            "{} is not K_ or MN_ and then INTER, SW32, SW64 or SW128",
            quoted(kind)
        ))
    };
    let (major, mode) = kind
        .split_once('_')
        .filter(|(major, _)| matches!(*major, "K" | "MN"))
        .ok_or_else(unknown)?;
    let (bytes, rows, swizzle) = match mode {
        "INTER" => (16, 8, Swizzle::NONE),
        "SW32" => (32, 8, Swizzle::BYTES_32),
        "SW64" => (64, 8, Swizzle::BYTES_64),
        "SW128" => (128, 8, Swizzle::BYTES_128),
        "SW128_32B" if major == "MN" => (128, short_rows, Swizzle::new(2, 5, 2)?),
        _ => return Err(unknown()),
    };
    let (swizzle, run) = (swizzle.for_element_bits(bits)?, 8 * bytes / bits);
    let layout = if major == "K" {
        TileLayout::row_major(rows, run)
    } else {
        TileLayout::col_major(run, rows)
    };
    let spelling = Spelling::Settled(SwizzleUnit::Bytes);
    Ok(Tensor { element_bits: Some(bits), spelling, ..layout?.swizzled(swizzle).into() }.into())
}

fn copy_name(atom: Term) -> Result<String, EvalError> {
    match atom {
        Term::Name(name) => Ok(name),
        Term::Atom(atom) => Ok(atom.name),
        other => Err(other.mismatch("a copy atom")),
    }
}

fn copy_atom(a: &mut Arguments<'_>) -> Outcome {
    let (operation, _element) = (a.next("op")?, a.optional("copy_internal_type"));
    Ok(match (operation, a.keyword("num_bits_per_copy")) {
        (Term::Name(name), Some(bits)) => Term::Name(format!("{name}.b{}", bits.integer()?)),
        (operation, _) => operation,
    })
}

/// From layouts of threads and of values, or from a thread-value layout and its tiler.
fn tiled_copy(a: &mut Arguments<'_>, copy: Option<String>) -> Outcome {
    let (first, second) = (a.next("thr_layout|layout_tv")?, a.optional("val_layout|tiler_mn"));
    let pairs = match second {
        Some(tiler @ Term::Tuple(_)) => first.over(&tiler.extents()?)?.thread_values()?,
        Some(values) => ThreadValues::tiled(&first.plain()?, &values.plain()?)?,
        None => ThreadValues::tiled(&first.plain()?, &TileLayout::leaf(1, 0)?)?,
    };
    Ok(Term::ThreadValues(Box::new(pairs), copy))
}

fn copy_of_operand(a: &mut Arguments<'_>, operand: Operand) -> Outcome {
    let copy = copy_name(a.next("atom")?)?;
    Ok(Term::ThreadValues(Box::new(atom(a.next("tiled_mma")?)?.pairs_of(operand)?), Some(copy)))
}

fn tiled_mma(a: &mut Arguments<'_>) -> Outcome {
    let mut atom = atom(a.next("op_or_atom")?)?;
    if atom.instruction.fragment(Operand::C).is_none_or(|sums| sums.blocks() > 1)
        || atom.name.starts_with("tcgen05")
    {
        return Err(Error::Unsupported(
            "only atoms of one product in the registers of whole warps can be tiled",
        )
        .into());
    }
    let unit = TileLayout::leaf(1, 0)?;
    let given = a.optional("atom_layout_mnk").map_or(Ok(unit), |atoms| atoms.plain_or_shape())?;
    let orders = a.optional("permutation_mnk").unwrap_or(Term::Wildcard);
    let longest = given.rank().max(orders.entries().len());
    if longest > 3 {
        return Err(Error::Rank { given: longest, rank: 3 }.into());
    }
    let atoms = TileLayout::tuple(
        &[given.modes().collect::<Vec<_>>(), vec![unit; 3 - given.rank()]].concat(),
    )?;
    let mut permutations = [None; 3];
    for (permutation, order) in permutations.iter_mut().zip(orders.entries()) {
        *permutation =
            (!matches!(order, Term::Wildcard)).then(|| order.plain_or_shape()).transpose()?;
    }
    atom.tiling = Some(Tiling { atoms, permutations });
    Ok(Term::Atom(atom))
}

/// A warp's has two types and a shape. A warpgroup's goes on to say where A and B lie.
fn dsl_mma(a: &mut Arguments<'_>) -> Outcome {
    let (input, sums) = (a.next("ab_dtype")?, a.next("acc_dtype")?.bits()?);
    let (shape, places) = (a.next("shape_mnk|instruction_shape")?, a.rest());
    let &[m, n, k] = &shape.integers()?[..] else { return Err(shape.mismatch("M, N and K")) };
    let is_brain_float = matches!(&input, Term::Name(name) if name.ends_with("BFloat16"));
    let group =
        places.iter().find(|place| matches!(place, Term::Name(name) if name.contains("CtaGroup")));
    let name = match (group, m) {
        (Some(group), _) => {
            let ctas =
                if matches!(group, Term::Name(name) if name.ends_with("TWO")) { 2 } else { 1 };
            format!("tcgen05.mma.cta_group::{ctas}.kind::f16.m{m}n{n}k{k}.f{sums}")
        }
        (None, _) => {
            let opcode = if m == 64 { "wgmma" } else { "mma" };
            format!(
                "{opcode}.m{m}n{n}k{k}.f{sums}.{}f{}",
                if is_brain_float { "b" } else { "" },
                input.bits()?
            )
        }
    };
    Ok(Term::Atom(Box::new(Atom { b_is_nk: true, ..*atom(Term::atom_or_name(&name, None)?)? })))
}

fn dsl_matrices(a: &mut Arguments<'_>, opcode: &str) -> Outcome {
    let transposed = a.optional("transpose").map_or(Ok(false), |answer| answer.boolean())?;
    let count = a.optional("num_matrices").map_or(Ok(1), |count| count.integer())?;
    Term::atom_or_name(
        &format!("{opcode}.x{count}{}", if transposed { ".trans" } else { "" }),
        None,
    )
}
