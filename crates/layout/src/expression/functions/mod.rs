//! The functions and templates of expressions.

mod algebra;
mod atoms;
mod constructors;
pub(super) mod triton;
mod tuples;

use alloc::{format, vec::Vec};

use super::{
    arguments::{Body, Entry},
    atom,
};
use crate::eval_error::{EvalError, quoted};

pub(super) use algebra::index;

const TABLES: [&[Entry]; 5] = [
    algebra::FUNCTIONS,
    constructors::FUNCTIONS,
    tuples::FUNCTIONS,
    atoms::FUNCTIONS,
    triton::FUNCTIONS,
];

#[derive(Clone, Copy)]
pub(super) struct Function {
    pub(super) name: &'static str,
    pub(super) body: Body,
}

/// The functions that [`evaluate`](crate::evaluate) knows, each by one of its names.
pub fn function_names() -> impl Iterator<Item = &'static str> {
    TABLES.into_iter().flatten().map(|(names, _)| names[0])
}

fn all() -> impl Iterator<Item = Function> {
    let entries = TABLES.into_iter().flatten();
    entries.flat_map(|&(names, body)| names.iter().map(move |&name| Function { name, body }))
}

/// Letter case matters only where two names differ in nothing else, as `Shape` and `shape` do.
pub(super) fn find(name: &str) -> Option<Function> {
    let family = || match name {
        _ if atom::operand_named(name).is_some() => {
            Some(Function { name: "operand", body: atoms::operand_or_constant })
        }
        _ if name.starts_with("Layout_") && name.contains("_Atom") => {
            Some(Function { name: "make_smem_layout_atom", body: atoms::cpp_shared_atom })
        }
        _ => None,
    };
    let in_any_case = || all().find(|function| function.name.eq_ignore_ascii_case(name));
    all().find(|function| function.name == name).or_else(family).or_else(in_any_case)
}

#[cold]
pub(super) fn unknown(name: &str) -> EvalError {
    let nearest = all()
        .filter(|_| name.len() < 64)
        .map(|function| (edits(name, function.name), function.name))
        .min();
    EvalError::new(match nearest {
        Some((edits, nearest)) if 3 * edits <= name.len() => {
            format!(
                "{} is no function that is known here; the nearest is `{nearest}`",
                quoted(name)
            )
        }
        _ => format!("{} is no function that is known here", quoted(name)),
    })
}

/// The Levenshtein distance.
fn edits(from: &str, to: &str) -> usize {
    let mut row: Vec<usize> = (0..=to.len()).collect();
    for ours in from.bytes() {
        let mut diagonal = row[0];
        row[0] += 1;
        for (at, theirs) in to.bytes().enumerate() {
            let replaced = diagonal + usize::from(ours != theirs);
            diagonal = row[at + 1];
            row[at + 1] = replaced.min(row[at] + 1).min(diagonal + 1);
        }
    }
    row[to.len()]
}
