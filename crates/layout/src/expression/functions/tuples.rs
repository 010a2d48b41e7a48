//! Functions of tuples. Given a layout, most do the same to its shape and to its stride.

use alloc::{vec, vec::Vec};

use crate::{
    Error, MAX_LEAVES,
    error::require,
    eval_error::EvalError,
    expression::{
        arguments::{Arguments, Entry, INPUT, Outcome},
        term::Term,
    },
    thread_values::mode_sizes,
};

pub(super) const FUNCTIONS: &[Entry] = &[
    (&["mode", "get"], get),
    (&["layout"], |a| match get(a)? {
        Term::Coordinates(tensor) => {
            Term::layout(&Term::shape_of(&tensor.tagged), &Term::strides_of(&tensor))
        }
        other => Ok(other),
    }),
    (&["shape"], |a| Ok(Term::shape_of(&get(a)?.domain()?))),
    (&["stride"], |a| strides(&get(a)?)),
    (&["depth"], |a| Ok(Term::Integer(Term::shape_of(&get(a)?.domain()?).depth() as i64))),
    (&["select"], select),
    (&["take"], |a| regroup(a, |_, range, _| range.to_vec())),
    (&["group", "group_modes"], |a| {
        regroup(a, |before, range, after| [before, &[Term::Tuple(range.to_vec())], after].concat())
    }),
    (&["flatten"], |a| restructured(a.next(INPUT)?, |tuple| Ok(flattened(tuple)))),
    (&["append", "append_ones"], |a| extend(a, |entries, more| [entries, more].concat())),
    (&["prepend", "prepend_ones"], |a| extend(a, |entries, more| [more, entries].concat())),
    (&["dice"], dice),
    (&["zip"], zip),
    (&["reverse"], |a| {
        restructured(a.next(INPUT)?, |tuple| {
            Ok(Term::Tuple(tuple.entries().iter().rev().cloned().collect()))
        })
    }),
    (&["product_each"], |a| Ok(Term::of_integers(&mode_sizes(&a.next(INPUT)?.domain()?)))),
    (&["ceil_div"], |a| divided(&a.next(INPUT)?, &a.next("tiler|b")?, &ceil_div)),
    (&["round_up"], |a| {
        divided(&a.next(INPUT)?, &a.next("b")?, &|a, b| {
            Ok(Term::Integer(crate::error::mul(ceil_div(a, b)?.integer()?, b)?))
        })
    }),
    (&["shape_div"], |a| shape_div(&a.next(INPUT)?, &a.next("rhs|b")?)),
];

/// One value as it is, and several as a tuple.
pub(super) fn packed(mut terms: Vec<Term>) -> Term {
    if terms.len() == 1 { terms.remove(0) } else { Term::Tuple(terms) }
}

/// Whether a name such as `LayoutRight` has the last mode fastest, and not the first.
pub(super) fn is_row_major(major: &Term) -> Result<bool, EvalError> {
    let name = if let Term::Name(name) = major { name.rsplit([':', '.']).next() } else { None };
    match name {
        Some("LayoutRight" | "GenRowMajor") => Ok(true),
        Some("LayoutLeft" | "GenColMajor") => Ok(false),
        _ => Err(major.mismatch("`LayoutLeft` or `LayoutRight`")),
    }
}

fn strides(layout: &Term) -> Outcome {
    if let Term::Coordinates(layout) = layout {
        return Ok(Term::strides_of(layout));
    }
    Ok(Term::from_tree(&layout.tensor()?.layout.layout, |leaf| Term::Integer(leaf.stride)))
}

pub(super) fn restructured(value: Term, change: impl Fn(&Term) -> Outcome) -> Outcome {
    if matches!(value, Term::Integer(_) | Term::Tuple(_)) {
        return change(&value);
    }
    value.renumbered(|layout| {
        Term::layout(&change(&Term::shape_of(layout))?, &change(&strides(&(*layout).into())?)?)?
            .plain()
    })
}

pub(super) fn entry(tuple: &Term, index: usize) -> Outcome {
    let entries = tuple.entries();
    Ok(entries.get(index).ok_or(Error::NoSuchMode { index, rank: entries.len() })?.clone())
}

/// The first argument, or the mode of it that the others lead to.
pub(super) fn get(a: &mut Arguments<'_>) -> Outcome {
    let value = a.next(INPUT)?;
    a.modes()?
        .into_iter()
        .try_fold(value, |value, index| restructured(value, |tuple| entry(tuple, index)))
}

fn select(a: &mut Arguments<'_>) -> Outcome {
    let (value, modes) = (a.next(INPUT)?, a.modes()?);
    if modes.len() > MAX_LEAVES {
        return Err(Error::TooManyLeaves.into());
    }
    restructured(value, |tuple| {
        modes.iter().map(|&index| entry(tuple, index)).collect::<Result<_, _>>().map(Term::Tuple)
    })
}

/// Cuts the modes into those before a range, in it and after it. A negative end counts from the last.
fn regroup(
    a: &mut Arguments<'_>,
    join: impl Fn(&[Term], &[Term], &[Term]) -> Vec<Term>,
) -> Outcome {
    let (value, begin) = (a.next(INPUT)?, a.next("begin")?.integer()?);
    let end = a.optional("end").map(|end| end.integer()).transpose()?;
    let is_cpp = a.name != "group_modes";
    restructured(value, |tuple| {
        let (entries, rank) = (tuple.entries(), tuple.entries().len() as i64);
        // C++ has -1 for the end, and Python for the last mode.
        let bound = |at: i64| if at < 0 { at + rank + i64::from(is_cpp) } else { at };
        let (begin, end) = (bound(begin), bound(end.unwrap_or(rank)));
        require((1..=rank).contains(&end), "the end", end, "from 1 to the rank")?;
        require((0..end).contains(&begin), "the beginning", begin, "below the end")?;
        let (begin, end) = (begin as usize, end as usize);
        Ok(Term::Tuple(join(&entries[..begin], &entries[begin..end], &entries[end..])))
    })
}

fn flattened(tuple: &Term) -> Term {
    if let Term::Tuple(_) = tuple {
        Term::Tuple(tuple.leaves().into_iter().cloned().collect())
    } else {
        tuple.clone()
    }
}

/// Adds one mode, or as many as make up a rank. The mode is `1:0` unless it is given.
fn extend(a: &mut Arguments<'_>, join: fn(&[Term], &[Term]) -> Vec<Term>) -> Outcome {
    let (rank, value) = (a.template(), a.next(INPUT)?);
    let mode = if a.name.ends_with("_ones") { None } else { a.optional("elem") };
    let rank = rank.or_else(|| a.optional("up_to_rank")).map(|rank| rank.index()).transpose()?;
    if rank.is_some_and(|rank| rank > MAX_LEAVES) {
        return Err(Error::TooManyLeaves.into());
    }
    let extended = |tuple: &Term, entry: Term| match rank
        .map(|rank| rank.saturating_sub(tuple.entries().len()))
    {
        Some(0) => tuple.clone(),
        count => Term::Tuple(join(tuple.entries(), &vec![entry; count.unwrap_or(1)])),
    };
    if matches!(value, Term::Integer(_) | Term::Tuple(_)) {
        let missing = if a.name.ends_with("_ones") { Term::Integer(1) } else { Term::Wildcard };
        return Ok(extended(&value, mode.unwrap_or(missing)));
    }
    let mode = mode.map_or(Ok(crate::TileLayout::leaf(1, 0)?), |mode| mode.plain())?;
    value.renumbered(|layout| {
        let shape = extended(&Term::shape_of(layout), Term::shape_of(&mode));
        Term::layout(&shape, &extended(&strides(&(*layout).into())?, strides(&mode.into())?))?
            .plain()
    })
}

/// The entries of `tuple` that `marks` has `_` for, or those that it has not.
pub(super) fn kept(tuple: &Term, marks: &Term, wildcards: bool) -> Outcome {
    fn collect(
        tuple: &Term,
        marks: &Term,
        wildcards: bool,
        kept: &mut Vec<Term>,
    ) -> Result<(), Error> {
        match marks {
            Term::Tuple(marks) if marks.len() != tuple.entries().len() => {
                return Err(Error::Rank { given: marks.len(), rank: tuple.entries().len() });
            }
            Term::Tuple(marks) => {
                tuple
                    .entries()
                    .iter()
                    .zip(marks)
                    .try_for_each(|(entry, mark)| collect(entry, mark, wildcards, kept))?;
            }
            mark if matches!(mark, Term::Wildcard) == wildcards => kept.push(tuple.clone()),
            _ => {}
        }
        Ok(())
    }
    if let Some(unknown) = marks.unknown() {
        return Err(unknown);
    }
    let mut entries = Vec::new();
    collect(tuple, marks, wildcards, &mut entries)?;
    Ok(if matches!(marks, Term::Tuple(_)) { Term::Tuple(entries) } else { packed(entries) })
}

/// C++ has the marks first, and the DSL last.
fn dice(a: &mut Arguments<'_>) -> Outcome {
    let (mut value, mut marks) = (a.next(INPUT)?, a.next("dicer")?);
    let has_wildcard =
        |term: &Term| term.leaves().iter().any(|leaf| matches!(leaf, Term::Wildcard));
    if !matches!(marks, Term::Tuple(_) | Term::Integer(_))
        || has_wildcard(&value) && !has_wildcard(&marks)
    {
        (value, marks) = (marks, value);
    }
    restructured(value, |tuple| kept(tuple, &marks, false))
}

/// `((a,b),(x,y))` gives `((a,x),(b,y))`.
fn zip(a: &mut Arguments<'_>) -> Outcome {
    let mut rows = a.rest();
    let value = match rows.as_slice() {
        [_] => rows.remove(0),
        [Term::Tensor(_), ..] => {
            crate::TileLayout::tuple(&rows.iter().map(Term::plain).collect::<Result<Vec<_>, _>>()?)?
                .into()
        }
        _ => Term::Tuple(rows),
    };
    restructured(value, |tuple| {
        let rank = tuple.entries().iter().map(|row| row.entries().len()).max().unwrap_or(0);
        let column = |index| {
            tuple
                .entries()
                .iter()
                .map(|row| entry(row, index))
                .collect::<Result<_, _>>()
                .map(Term::Tuple)
        };
        (0..rank).map(column).collect::<Result<_, _>>().map(Term::Tuple)
    })
}

fn ceil_div(a: i64, b: i64) -> Outcome {
    require(a >= 0, "the dividend", a, "at least 0")?;
    require(b >= 1, "the divisor", b, "at least 1")?;
    Ok(Term::Integer(a / b + i64::from(a % b > 0)))
}

/// Divides entry by entry; missing divisors are 1. One divisor uses up a tuple from its left.
fn divided(value: &Term, divisor: &Term, divide: &dyn Fn(i64, i64) -> Outcome) -> Outcome {
    match (value, divisor) {
        (Term::Tuple(entries), Term::Tuple(divisors)) if divisors.len() <= entries.len() => {
            let entry =
                |(at, entry)| divided(entry, divisors.get(at).unwrap_or(&Term::Integer(1)), divide);
            entries.iter().enumerate().map(entry).collect::<Result<_, _>>().map(Term::Tuple)
        }
        (Term::Tuple(entries), Term::Integer(divisor)) => {
            let mut rest = *divisor;
            let entry = |entry: &Term| {
                let quotient = divided(entry, &Term::Integer(rest), divide)?;
                rest = ceil_div(rest, entry.domain()?.size())?.integer()?;
                Ok(quotient)
            };
            entries.iter().map(entry).collect::<Result<_, _>>().map(Term::Tuple)
        }
        (_, Term::Integer(divisor)) => divide(value.integer()?, *divisor),
        _ => divide(value.integer()?, divisor.domain()?.size()),
    }
}

fn shape_div(shape: &Term, divisor: &Term) -> Outcome {
    divided(shape, divisor, &|a, b| {
        let quotient = ceil_div(a, b)?;
        require(
            a % b == 0 || b % a == 0,
            "the divisor",
            b,
            "a divisor or a multiple of the extent",
        )?;
        Ok(quotient)
    })
}
