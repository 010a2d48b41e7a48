//! The calls that a server will make, from one example.

use super::{Array, Call, CallError, Options, uses};
use crate::{Axis, Expression};

/// For each of `rows`, the call whose operands are like these but have that m.
pub fn for_rows(
    expression: &Expression,
    operands: &[(&str, &Array)],
    rows: &[u64],
    options: Options,
) -> Result<Vec<Call>, CallError> {
    let mut origins = Vec::new();
    for it in uses(expression, operands)? {
        for claim in it.claims().filter(|claim| claim.axis == Axis::M) {
            origins.push(claim.origin.ok_or_else(|| CallError::NoRows(it.operand.name.clone()))?);
        }
    }
    let call = |&m: &u64| {
        let mut arrays: Vec<_> = operands.iter().map(|&(_, array)| array.clone()).collect();
        for origin in &origins {
            arrays[origin.operand] = arrays[origin.operand].resized(origin.axis, m);
        }
        let named = operands.iter().map(|&(name, _)| name).zip(&arrays);
        Call::new(expression, &named.collect::<Vec<_>>(), options)
    };
    rows.iter().map(call).collect()
}
