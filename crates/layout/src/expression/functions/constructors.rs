//! What makes tuples, layouts, swizzles, pointers and tensors.

use alloc::{vec, vec::Vec};

use super::tuples;
use crate::{
    Leaf, Swizzle, SwizzleUnit, TileLayout,
    expression::{
        arguments::{Arguments, Entry, INPUT, Outcome},
        coordinates::Axis,
        pointer::Pointer,
        term::Term,
    },
    tensor::Spelling,
};

const TUPLES: &[&str] = &[
    "make_shape",
    "make_stride",
    "make_coord",
    "make_tile",
    "make_step",
    "make_tuple",
    "Shape",
    "Stride",
    "Coord",
    "Tile",
    "Step",
    "tuple",
    "ArithTuple",
    "ArithmeticTuple",
    "make_inttuple_iter",
];
/// These give their argument as it is.
const WRAPPERS: &[&str] = &[
    "print",
    "print_layout",
    "print_latex",
    "print_tensor",
    "printf",
    "decltype",
    "tensor",
    "Int",
    "constant",
    "int",
    "Int32",
    "Int64",
    "counting_iter",
    "counting_iterator",
    "constexpr",
    "const_expr",
    "value",
    "type",
    "as_position_independent_swizzle_layout",
    "as_position_independent_swizzle_tensor",
];

pub(super) const FUNCTIONS: &[Entry] = &[
    (&["make_layout", "Layout"], make_layout),
    (&["row_major"], |a| {
        Ok(TileLayout::row_major(a.next("rows")?.integer()?, a.next("cols")?.integer()?)?.into())
    }),
    (&["col_major"], |a| {
        Ok(TileLayout::col_major(a.next("rows")?.integer()?, a.next("cols")?.integer()?)?.into())
    }),
    (&["make_ordered_layout"], |a| ordered(&a.next("shape")?, &a.next("order")?)),
    (&["make_fragment_like"], fragment_like),
    (&["make_layout_like", "make_tensor_like"], |a| {
        Ok(compact_like(&a.next(INPUT)?.tensor()?.layout.layout)?.into())
    }),
    (&["make_identity_layout"], |a| identity(&a.next("shape")?)),
    (&["make_identity_tensor"], |a| match identity(&a.next("shape")?)? {
        layout @ Term::Coordinates(_) => Term::Tuple(Vec::new()).after(layout),
        offsets => Ok(offsets),
    }),
    (TUPLES, |a| Ok(Term::Tuple(a.rest()))),
    (&["E"], |a| basis(Term::Integer(1), a)),
    (&["ScaledBasis"], |a| basis(a.next("value")?, a)),
    (&["Swizzle", "Sw"], |a| swizzle(a, Spelling::Cpp)),
    (&["make_swizzle", "S"], |a| swizzle(a, Spelling::Dsl)),
    (&["make_composed_layout", "ComposedLayout"], |a| {
        Term::composed(vec![a.next("inner")?, a.next("offset")?, a.next("outer")?])
    }),
    (&["get_swizzle_portion", "inner", "layout_a"], |a| {
        let tensor = a.next(INPUT)?.tensor()?;
        // A swizzle of bytes was converted to elements, and may go on a pointer again.
        Ok(match (tensor.spelling, tensor.element_bits) {
            (Spelling::Settled(SwizzleUnit::Bytes), Some(bits @ 1..)) => Term::Swizzle(
                tensor.layout.swizzle.moved(i64::from(bits.ilog2()) - 3)?,
                Spelling::Dsl,
            ),
            (spelling, _) => Term::Swizzle(tensor.layout.swizzle, spelling),
        })
    }),
    (&["get_nonswizzle_portion", "outer", "layout_b"], |a| {
        Ok(a.next(INPUT)?.tensor()?.layout.layout.into())
    }),
    (
        &["make_ptr", "ptr", "recast_ptr", "make_gmem_ptr", "make_smem_ptr", "make_rmem_ptr"],
        pointer,
    ),
    (&["smem_ptr_flag_bits"], |a| {
        Ok(Term::Pointer(Pointer {
            element_bits: Some(a.next("bits")?.bits()?),
            ..Pointer::UNKNOWN
        }))
    }),
    (&["make_tensor", "make_rmem_tensor", "make_fragment", "coord_tensor"], make_tensor),
    (&["memref"], |a| {
        let mut fields = a.rest();
        let layout = fields.pop().unwrap_or(Term::Tuple(Vec::new()));
        Term::Pointer(Pointer::described(fields)?).after(layout)
    }),
    (&["sizeof_bits", "sizeof_bits_v", "width"], |a| Ok(Term::Integer(a.next("type")?.bits()?))),
    (WRAPPERS, |a| a.next("value")),
];

/// From a shape with or without a stride, or from modes.
fn make_layout(a: &mut Arguments<'_>) -> Outcome {
    let shape = a.next("shape")?;
    if !matches!(shape, Term::Integer(_) | Term::Tuple(_) | Term::Name(_)) {
        let modes = [vec![shape], a.rest()].concat();
        return Ok(TileLayout::tuple(
            &modes.iter().map(Term::plain).collect::<Result<Vec<_>, _>>()?,
        )?
        .into());
    }
    match a.optional("stride") {
        Some(major @ Term::Name(_))
            if !shape.is_number() || tuples::is_row_major(&major).is_ok() =>
        {
            ordered(&shape, &major)
        }
        Some(stride) => Term::layout(&shape, &stride),
        None => Ok(shape.plain_or_shape()?.into()),
    }
}

fn ordered(shape: &Term, order: &Term) -> Outcome {
    let layout = shape.domain()?.compact();
    Ok(match order {
        Term::Name(_) if tuples::is_row_major(order)? => {
            let numbered =
                layout.map_leaves(|at, _| Ok(Leaf { extent: 1, stride: -(at as i64) }))?;
            layout
                .ordered(&Term::from_tree(&numbered, |leaf| Term::Integer(leaf.stride)).coord()?)?
        }
        Term::Name(_) => layout,
        _ => layout.ordered(&order.coord()?)?,
    }
    .into())
}

/// The same order of strides and the same broadcasts, without gaps.
fn compact_like(layout: &TileLayout) -> Result<TileLayout, super::EvalError> {
    let order = Term::from_tree(layout, |leaf| Term::Integer(leaf.stride)).coord()?;
    let compact = layout.filter_zeros().ordered(&order)?;
    Ok(layout.map_leaves(|at, leaf| Ok(Leaf { stride: compact.leaves()[at].stride, ..leaf }))?)
}

/// As `make_layout_like`, but with the first mode fastest and in order.
fn fragment_like(a: &mut Arguments<'_>) -> Outcome {
    let layout = match a.next(INPUT)? {
        shape @ (Term::Integer(_) | Term::Tuple(_)) => shape.plain_or_shape()?,
        other => other.tensor()?.layout.layout,
    };
    if layout.rank() == 1 {
        return Ok(layout.compact().into());
    }
    let (first, others) =
        (layout.mode(0)?, TileLayout::tuple(&layout.modes().skip(1).collect::<Vec<_>>())?);
    let compact = first.filter_zeros().compact();
    let first =
        first.map_leaves(|at, leaf| Ok(Leaf { stride: compact.leaves()[at].stride, ..leaf }))?;
    let order = Term::from_tree(&others, |leaf| Term::Integer(leaf.stride)).coord()?;
    let others = others.ordered(&order)?;
    // CuTe keeps a single further mode in a tuple.
    Ok(if others.rank() == 1 {
        first.logical_product(&others)
    } else {
        first.tiled_product(&others)
    }?
    .into())
}

fn identity(shape: &Term) -> Outcome {
    fn steps(shape: &Term, axis: Axis) -> Term {
        match shape {
            Term::Tuple(modes) => {
                let step = |(at, mode)| steps(mode, [&axis[..], &[at]].concat());
                Term::Tuple(modes.iter().enumerate().map(step).collect())
            }
            _ if axis.is_empty() => Term::Integer(1),
            _ => Term::Basis(1, axis),
        }
    }
    Term::layout(shape, &steps(shape, Axis::new()))
}

fn basis(scale: Term, a: &mut Arguments<'_>) -> Outcome {
    a.modes()?.into_iter().rev().try_fold(scale, |step, index| step.along(index as u64))
}

fn swizzle(a: &mut Arguments<'_>, spelling: Spelling) -> Outcome {
    let (bits, base) = (a.next("b|bits")?.integer()?, a.next("m|base")?.integer()?);
    let shift = a.optional("s|shift").map_or(Ok(bits), |shift| shift.integer())?;
    Ok(Term::Swizzle(Swizzle::new(bits, base, shift)?, spelling))
}

fn pointer(a: &mut Arguments<'_>) -> Outcome {
    let mut fields = a.rest();
    fields.extend(
        ["ptr", "dtype", "value", "mem_space", "swizzle_"]
            .into_iter()
            .filter_map(|name| a.keyword(name)),
    );
    a.keyword("assumed_align");
    Pointer::described(fields).map(Term::Pointer)
}

/// From a pointer, a start or a type, and a layout or a shape.
fn make_tensor(a: &mut Arguments<'_>) -> Outcome {
    let owns_elements = !matches!(a.name, "make_tensor" | "coord_tensor");
    let (mut start, mut layout) = match a.template() {
        Some(dtype) => (dtype, a.next("layout")?),
        None if owns_elements => {
            let layout = a.next("layout_or_shape")?;
            (a.next("dtype")?, layout)
        }
        None => (a.next("iterator")?, a.next("layout")?),
    };
    if matches!(layout, Term::Integer(_) | Term::Tuple(_)) {
        layout = match a.optional("stride") {
            Some(major @ Term::Name(_)) => ordered(&layout, &major)?,
            Some(stride) => Term::layout(&layout, &stride)?,
            None => layout.plain_or_shape()?.into(),
        };
    }
    if let Term::Name(_) = start {
        start = Term::Pointer(Pointer::described([start])?);
    }
    start.after(layout)
}
