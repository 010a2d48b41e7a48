//! The algebra, and the partitions made from it.

use alloc::{format, vec, vec::Vec};

use super::tuples;
use crate::{
    Error, Leaf, SwizzledLayout, Tensor, TileLayout, Tiler,
    error::{mul, require},
    eval_error::EvalError,
    expression::{
        arguments::{Arguments, Entry, INPUT, Outcome},
        term::Term,
    },
    thread_values::mode_sizes,
};

pub(super) const FUNCTIONS: &[Entry] = &[
    (&["size", "size_v", "product"], |a| Ok(Term::Integer(tuples::get(a)?.domain()?.size()))),
    (&["cosize", "cosize_v", "coshape"], |a| Ok(Term::Integer(cosize(&tuples::get(a)?)?))),
    (&["rank", "rank_v"], |a| Ok(Term::Integer(tuples::get(a)?.domain()?.rank() as i64))),
    (&["eval", "swizzle_eval"], |a| offset(a.next(INPUT)?, &a.next("coord")?)),
    (&["coalesce"], coalesce),
    (&["composition", "compose"], composition),
    (&["complement"], complement),
    (&["right_inverse"], |a| Ok(a.next(INPUT)?.plain()?.right_inverse().into())),
    (&["left_inverse"], |a| Ok(a.next(INPUT)?.plain()?.left_inverse()?.into())),
    (&["logical_divide"], |a| {
        a.next(INPUT)?.by_mode(&a.next("tiler")?, |l, t| l.logical_divide(t))
    }),
    (&["zipped_divide"], |a| tiled(a, |layout, tiler| layout.zipped_divide(tiler))),
    (&["tiled_divide"], |a| tiled(a, |layout, tiler| layout.tiled_divide(tiler))),
    (&["flat_divide"], |a| tiled(a, |layout, tiler| layout.flat_divide(tiler))),
    (&["logical_product"], |a| block(a)?.by_mode(&a.next("tiler")?, |l, t| l.logical_product(t))),
    (&["zipped_product"], |a| product(a, |layout, tiler| layout.zipped_product(tiler))),
    (&["tiled_product"], |a| product(a, |layout, tiler| layout.tiled_product(tiler))),
    (&["flat_product"], |a| product(a, |layout, tiler| layout.flat_product(tiler))),
    (&["blocked_product"], |a| grid(a, TileLayout::blocked_product)),
    (&["raked_product"], |a| grid(a, TileLayout::raked_product)),
    (&["tile_to_shape"], tile_to_shape),
    (&["with_shape"], |a| {
        let (layout, shape) = (a.next(INPUT)?, tuples::packed(a.rest()).plain_or_shape()?);
        layout.renumbered(|layout| Ok(layout.compose(&shape)?))
    }),
    (&["slice", "slice_", "slice_and_offset"], slice),
    (&["domain_offset"], domain_offset),
    (&["local_tile", "inner_partition"], local_tile),
    (&["outer_partition"], |a| partition(a.next(INPUT)?, &a.next("tiler")?, a.next("coord")?, 0)),
    (&["local_partition"], local_partition),
    (&["crd2idx"], crd2idx),
    (&["idx2crd"], idx2crd),
    (&["filter_zeros"], |a| a.next(INPUT)?.renumbered(|layout| Ok(layout.filter_zeros()))),
    (&["filter"], |a| a.next(INPUT)?.renumbered(|layout| Ok(layout.filter_zeros().coalesce()))),
    (&["nullspace"], |a| Ok(a.next(INPUT)?.plain()?.nullspace().into())),
    (&["upcast"], |a| rescaled(&a.next(INPUT)?, a.next("factor")?.integer()?, 1)),
    (&["downcast"], |a| rescaled(&a.next(INPUT)?, 1, a.next("factor")?.integer()?)),
    (&["recast_layout"], recast_layout),
    (&["recast", "recast_tensor"], recast),
    (&["max_common_vector"], |a| Ok(Term::Integer(common_run(a)?.0))),
    (&["max_common_layout"], |a| {
        let (run, inverse) = common_run(a)?;
        Ok(inverse.compose(&TileLayout::leaf(run, 1)?)?.into())
    }),
    (&["max_alignment"], max_alignment),
    (&["fits_in_32_bits"], |a| Ok(Term::Bool(a.next(INPUT)?.plain()?.fits_in_32_bits()))),
    (&["size_in_bytes"], |a| {
        let bits = mul(a.next("dtype")?.bits()?, cosize(&a.next(INPUT)?)?)?;
        Ok(Term::Integer((bits - 1) / 8 + 1))
    }),
];

/// As in CuTe, a swizzle does not count.
fn cosize(layout: &Term) -> Result<i64, EvalError> {
    Ok(layout.tensor()?.layout.layout.cosize())
}

fn offset(layout: Term, coord: &Term) -> Outcome {
    if let Term::Swizzle(swizzle, _) = layout {
        return Ok(Term::Integer(swizzle.apply(coord.integer()?)));
    }
    let coord = coord.coord()?;
    if let Term::Coordinates(layout) = layout {
        layout.tagged.eval(&coord)?;
        return Ok(Term::start_of(&layout.slice(&coord)?));
    }
    Ok(Term::Integer(layout.tensor()?.layout.eval(&coord)?))
}

/// `value(coord)` or `value[coord]`: an entry of a tuple, an offset, or with `_` a slice.
pub(in crate::expression) fn index(value: Term, coord: &Term) -> Outcome {
    match value {
        Term::Tuple(_) => tuples::entry(&value, coord.index()?),
        // The DSL's `make_layout_tv` gives the tiler and the layout.
        Term::ThreadValues(ref pairs, _) if matches!(coord, Term::Integer(0)) => {
            Ok(Term::of_integers(pairs.shape()))
        }
        Term::ThreadValues(..) if matches!(coord, Term::Integer(1)) => Ok(value),
        _ if coord.leaves().iter().any(|entry| matches!(entry, Term::Wildcard)) => {
            cute_slice(value, coord)
        }
        _ => offset(value, coord),
    }
}

/// C++ has the coordinate first, and the DSL last.
fn slice(a: &mut Arguments<'_>) -> Outcome {
    let (first, second) = (a.next(INPUT)?, a.next("coord")?);
    let is_coord = |term: &Term| matches!(term, Term::Tuple(_) | Term::Wildcard | Term::Integer(_));
    let coord_is_first = is_coord(&first) && a.name != "slice_";
    let (value, coord) = if coord_is_first { (second, first) } else { (first, second) };
    match value {
        Term::Tuple(_) => tuples::kept(&value, &coord, true),
        _ if a.name == "slice_" || a.name == "slice" && coord_is_first => cute_slice(value, &coord),
        _ => value.sliced(&coord.coord()?),
    }
}

/// CuTe's slice of a plain layout forgets the offset of the other modes. That of a tensor does not.
fn cute_slice(value: Term, coord: &Term) -> Outcome {
    match &value {
        Term::Tensor(tensor)
            if let (Some(layout), None) = (tensor.layout.as_plain(), tensor.element_bits) =>
        {
            Ok(layout.slice(&coord.coord()?)?.0.into())
        }
        _ => value.sliced(&coord.coord()?),
    }
}

fn domain_offset(a: &mut Arguments<'_>) -> Outcome {
    let (coord, layout) = (a.next("coord")?.coord()?, a.next(INPUT)?);
    let whole = layout.domain()?;
    whole.eval(&coord)?;
    layout.sliced(&coord)?.renumbered(|_| Ok(whole))
}

fn coalesce(a: &mut Arguments<'_>) -> Outcome {
    fn by_profile(layout: &TileLayout, profile: &Term) -> Result<TileLayout, Error> {
        let Term::Tuple(entries) = profile else { return Ok(layout.coalesce()) };
        if entries.len() > layout.rank() {
            return Err(Error::Rank { given: entries.len(), rank: layout.rank() });
        }
        let mode = |(at, mode)| entries.get(at).map_or(Ok(mode), |entry| by_profile(&mode, entry));
        TileLayout::tuple(&layout.modes().enumerate().map(mode).collect::<Result<Vec<_>, _>>()?)
    }
    let (layout, profile) = (a.next(INPUT)?, a.optional("target_profile"));
    layout.renumbered(|layout| Ok(by_profile(layout, profile.as_ref().unwrap_or(&Term::Wildcard))?))
}

fn composition(a: &mut Arguments<'_>) -> Outcome {
    let (outer, inner, more) = (a.next(INPUT)?, a.next("rhs|tiler|b")?, a.rest());
    let is_layout = matches!(outer, Term::Tensor(_) | Term::Coordinates(_));
    match (is_layout, more.is_empty()) {
        (true, true) => outer.after(inner),
        // `layout.compose(a, b)` takes a tiler mode by mode.
        (true, false) => outer.after(Term::Tuple([vec![inner], more].concat())),
        _ if matches!(outer, Term::Integer(_) | Term::Tuple(_)) => {
            Err(outer.tensor().err().unwrap_or(Error::Unreadable.into()))
        }
        _ => Term::composed([vec![outer, inner], more].concat()),
    }
}

fn complement(a: &mut Arguments<'_>) -> Outcome {
    let layout = a.next(INPUT)?.plain()?;
    let size = match a.optional("cotarget") {
        Some(shape @ Term::Tuple(_)) => shape.domain()?.size(),
        Some(size) => size.integer()?,
        None => layout.cosize(),
    };
    Ok(layout.complement(size)?.into())
}

type Tiling = fn(&TileLayout, &Tiler) -> Result<TileLayout, Error>;

fn tiled(a: &mut Arguments<'_>, operation: Tiling) -> Outcome {
    let (layout, tiler) = (a.next(INPUT)?, a.next("tiler")?.tiler()?);
    layout.renumbered(|layout| Ok(operation(layout, &tiler)?))
}

/// What a product repeats. Its swizzle goes on over the copies.
fn block(a: &mut Arguments<'_>) -> Outcome {
    match a.next(INPUT)? {
        block @ Term::Coordinates(_) => Err(block.mismatch("a layout of offsets")),
        block => Ok(block),
    }
}

fn product(a: &mut Arguments<'_>, operation: Tiling) -> Outcome {
    let (block, tiler) = (block(a)?, a.next("tiler")?.tiler()?);
    block.renumbered(|block| Ok(operation(block, &tiler)?))
}

fn grid(
    a: &mut Arguments<'_>,
    operation: fn(&TileLayout, &TileLayout) -> Result<TileLayout, Error>,
) -> Outcome {
    let (block, pattern) = (block(a)?, a.next("tiler")?.plain()?);
    block.renumbered(|block| Ok(operation(block, &pattern)?))
}

fn tile_to_shape(a: &mut Arguments<'_>) -> Outcome {
    let (block, shape) = (block(a)?, mode_sizes(&a.next("trg_shape|shape")?.domain()?));
    let modes = 0..shape.len() as i64;
    let order: Vec<i64> = match a.optional("order|ord_shape") {
        Some(major @ Term::Name(_)) if tuples::is_row_major(&major)? => modes.rev().collect(),
        Some(Term::Name(_)) | None => modes.collect(),
        Some(order) => order.integers()?,
    };
    block.renumbered(|block| Ok(block.tile_to_shape(&shape, &order)?))
}

/// Divides by `tiler`, fixes the tile (`fixed` 0) or the rest (1) at `coord`, and keeps the other.
fn partition(layout: Term, tiler: &Term, mut coord: Term, fixed: usize) -> Outcome {
    let tiler = tiler.tiler()?;
    let divided = layout.renumbered(|layout| Ok(layout.zipped_divide(&tiler)?))?;
    let halves = divided.domain()?;
    if let Term::Tuple(entries) = &mut coord {
        entries.resize(entries.len().max(halves.mode(fixed)?.rank()), Term::Wildcard);
    }
    let kept = tuples::packed(vec![Term::Wildcard; halves.mode(1 - fixed)?.rank()]);
    let both = if fixed == 0 { vec![coord, kept] } else { vec![kept, coord] };
    divided.sliced(&Term::Tuple(both).coord()?)
}

fn local_tile(a: &mut Arguments<'_>) -> Outcome {
    let (layout, mut tiler, mut coord) = (a.next(INPUT)?, a.next("tiler")?, a.next("coord")?);
    if let Some(projection) = a.optional("proj") {
        (tiler, coord) =
            (tuples::kept(&tiler, &projection, false)?, tuples::kept(&coord, &projection, false)?);
    }
    partition(layout, &tiler, coord, 1)
}

fn local_partition(a: &mut Arguments<'_>) -> Outcome {
    let (layout, threads, thread) = (a.next(INPUT)?, a.next("tiler")?, a.next("index")?.integer()?);
    let mut threads = threads.plain_or_shape()?;
    if !(0..threads.cosize()).contains(&thread) {
        return Err(Error::OutOfRange { value: thread, size: threads.cosize() }.into());
    }
    if let Some(projection @ Term::Tuple(_)) = a.optional("proj") {
        threads =
            tuples::restructured(threads.into(), |tuple| tuples::kept(tuple, &projection, false))?
                .plain()?;
    }
    let mut place = Vec::new();
    for mode in threads.modes() {
        place.push(mode.compact().eval(&digits(thread, &mode)?.coord()?)?);
    }
    partition(layout, &Term::of_integers(&mode_sizes(&threads)), Term::of_integers(&place), 0)
}

/// The digit of `offset` along each leaf, for a layout whose strides nest.
fn digits(offset: i64, layout: &TileLayout) -> Outcome {
    require(offset >= 0, "the index", offset, "at least 0")?;
    let digit = |Leaf { extent, stride }| if stride > 0 { offset / stride % extent } else { 0 };
    Ok(Term::from_tree(layout, |leaf| Term::Integer(digit(leaf))))
}

/// A layout, or a shape with or without its stride.
fn numbering(a: &mut Arguments<'_>) -> Outcome {
    match (a.next("layout|shape")?, a.optional("stride")) {
        (shape, Some(stride)) => Term::layout(&shape, &stride),
        (shape @ (Term::Integer(_) | Term::Tuple(_)), None) => Ok(shape.plain_or_shape()?.into()),
        (layout, None) => Ok(layout),
    }
}

fn crd2idx(a: &mut Arguments<'_>) -> Outcome {
    let coord = a.next("coord")?;
    offset(numbering(a)?, &coord)
}

fn idx2crd(a: &mut Arguments<'_>) -> Outcome {
    let (index, layout) = (a.next("idx")?, numbering(a)?.plain()?);
    let index = if let Term::Integer(index) = index {
        index
    } else {
        layout.compact().eval(&index.coord()?).and_then(|at| layout.offset(at))?
    };
    let coord = digits(index, &layout)?;
    if layout.eval(&coord.coord()?)? != index {
        return Err(EvalError::new(format!("no coordinate of {layout} is found at {index}")));
    }
    Ok(coord)
}

/// The same storage in elements `wider / narrower` times as wide.
fn rescaled(layout: &Term, wider: i64, narrower: i64) -> Outcome {
    let scale = |layout: SwizzledLayout| {
        let layout = if wider == 1 { layout } else { layout.upcast(wider)? };
        if narrower == 1 { Ok(layout) } else { layout.downcast(narrower) }
    };
    if let Term::Swizzle(swizzle, spelling) = *layout {
        return Ok(Term::Swizzle(
            scale(TileLayout::leaf(1, 1)?.swizzled(swizzle))?.swizzle,
            spelling,
        ));
    }
    let tensor = layout.tensor()?;
    let scaled = scale(tensor.layout)?;
    let bits = tensor.element_bits.and_then(|bits| bits.checked_mul(wider));
    let element_bits = bits.filter(|bits| bits % narrower == 0).map(|bits| bits / narrower);
    Ok(Tensor { layout: scaled, element_bits, ..tensor }.into())
}

fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a.saturating_abs() } else { gcd(b, a.wrapping_rem(b)) }
}

/// The widest factor by which the layout can be upcast without losing anything.
fn max_alignment(a: &mut Arguments<'_>) -> Outcome {
    let SwizzledLayout { swizzle, base, layout } = a.next(INPUT)?.tensor()?.layout;
    let flat = layout.coalesce();
    let runs = flat.logical_divide(&flat.right_inverse())?;
    let (run, rest) = (runs.mode(0)?.size(), runs.mode(1)?);
    let strides = rest.leaves().iter().map(|leaf| leaf.stride);
    let steps = swizzle.steps().iter().map(|step| 1 << step.base);
    Ok(Term::Integer(strides.chain(steps).chain([base]).fold(run, gcd)))
}

fn retyped(layout: &Term, old_bits: i64, new_bits: i64) -> Outcome {
    let common = gcd(old_bits, new_bits);
    rescaled(layout, new_bits / common, old_bits / common)
}

/// `recast_layout<Old, New>(layout)` in C++, and `recast_layout(new, old, layout)` in the DSL.
fn recast_layout(a: &mut Arguments<'_>) -> Outcome {
    let (old, new) = match a.template() {
        Some(old) => (old, a.template().ok_or_else(|| EvalError::new("the new type is missing"))?),
        None => {
            let new = a.next("new_type_bits")?;
            (a.next("old_type_bits")?, new)
        }
    };
    retyped(&a.next("src_layout")?, old.bits()?, new.bits()?)
}

fn recast(a: &mut Arguments<'_>) -> Outcome {
    let tensor = a.next(INPUT)?;
    let untyped = || {
        EvalError::new(
            "the layout does not say how wide its elements are: `recast_layout` takes both types",
        )
    };
    retyped(
        &tensor,
        tensor.tensor()?.element_bits.filter(|&bits| bits > 0).ok_or_else(untyped)?,
        a.next("dtype")?.bits()?,
    )
}

/// The length of the run, and the indices of the second layout in the order of its offsets.
fn common_run(a: &mut Arguments<'_>) -> Result<(i64, TileLayout), EvalError> {
    let (ours, theirs) = (a.next("a")?.tensor()?.layout, a.next("b")?.tensor()?.layout);
    Ok((ours.max_common_vector(&theirs)?, theirs.layout.right_inverse()))
}
