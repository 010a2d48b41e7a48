//! The calls that a server will make, from one example.

use super::{Array, Call, CallError, Options, Sizes, uses};
use crate::{Axis, Expression, Role};

/// For each of `rows`, the call whose operands are like these but have that m.
pub fn for_rows(
    expression: &Expression,
    operands: &[(&str, &Array)],
    rows: &[u64],
    options: Options,
) -> Result<Vec<Call>, CallError> {
    let uses = uses(expression, operands)?;
    let sizes = Sizes::agreed(&uses)?;
    // Each array's axis along m, and the rows that an element of it stands for.
    let mut along_m = Vec::new();
    for it in uses.iter().filter(|it| it.axes[0] == Some(Axis::M)) {
        match (it.array_axes()[0], sizes.units(it)[0]) {
            (None, _) if it.operand.role == Role::Scales => {}
            (None, _) => return Err(CallError::NoRows(it.operand.name.clone())),
            // One scale for all of several rows serves any number.
            (_, 2..) if it.shape()[0] == 1 => {}
            (Some(axis), unit) => along_m.push((it.position, axis, unit)),
        }
    }
    let call = |&m: &u64| {
        let mut arrays: Vec<_> = operands.iter().map(|&(_, array)| array.clone()).collect();
        for &(position, axis, unit) in &along_m {
            arrays[position] = arrays[position].resized(axis, m.div_ceil(unit));
        }
        let named = operands.iter().map(|&(name, _)| name).zip(&arrays);
        Call::new(expression, &named.collect::<Vec<_>>(), options)
    };
    rows.iter().map(call).collect()
}
