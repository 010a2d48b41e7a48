//! The sides of a form's blocks, from the count of its scales.

use super::{CallError, Use};
use crate::{Format, command::GROUPS};

/// The side that cuts `size` into `count` blocks, or else a count that would do.
pub(super) fn side(format: Format, size: u64, count: u64) -> Result<u64, u64> {
    let least = size.div_ceil(count.max(1)).max(1);
    // A larger power of two could only give fewer blocks.
    let power = least.checked_next_power_of_two().unwrap_or(least);
    let is_even = least.checked_mul(count) == Some(size) && format.takes_block(least, size);
    match format {
        Format::Prepacked(_) => {
            let fits = |&side: &u64| format.takes_block(side, size) && size.div_ceil(side) == count;
            GROUPS.into_iter().find(fits).ok_or(size.div_ceil(GROUPS[0]))
        }
        _ if count == 1 => Ok(size.max(1)),
        Format::Awq if !is_even && size > 0 => {
            Err(size >> power.trailing_zeros().min(size.trailing_zeros()))
        }
        Format::Gptq | Format::Awq if is_even => Ok(least),
        _ if size.div_ceil(power) == count => Ok(power),
        _ => Err(size.div_ceil(power)),
    }
}

/// Refuses scales that could stand for more than one matrix. `sides` are those of their blocks, and
/// `sizes` those of the matrix.
pub(super) fn check_unambiguous(
    scales: &Use<'_>,
    sizes: [u64; 2],
    sides: [u64; 2],
) -> Result<(), CallError> {
    let refusal = |needed| {
        let (name, found) = (scales.operand.name.clone(), scales.given.shape().into());
        Err(CallError::Layout { name, found, needed })
    };
    if matches!(scales.given.shape(), [(2..)]) && !sizes.contains(&1) {
        return refusal(
            "an axis for the rows and one for the columns, as in [rows, 1] or [1, columns]",
        );
    }
    let has_two_readings = |(size, side): (u64, u64)| {
        !side.is_power_of_two()
            && side < size
            && size.div_ceil(side.next_power_of_two()) == size / side
    };
    if scales.format == Format::Gptq && sizes.into_iter().zip(sides).any(has_two_readings) {
        return refusal(
            "`g_idx`, since so many groups may be equal, or a power of two with a partial last one",
        );
    }
    Ok(())
}
