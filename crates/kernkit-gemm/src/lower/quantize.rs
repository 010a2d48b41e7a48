//! An epilogue that quantises, for a tile that holds whole blocks of its result.

use ktile::{Alignment, DataType, Distribution, Epilogue, Global, Tile};

use super::{
    Argument, Declarations,
    rows::{SCALES, reciprocal, scale_of},
    tiles::Position,
};

/// Stores the scales of what `result` computes, and gives the values of its codes. The blocks of a
/// swapped tile are its whole columns.
pub(super) fn codes<'k>(
    declared: &Declarations<'k>,
    (block, is_swapped): (u32, bool),
    position: Position<'k>,
    spread: &Distribution<'k>,
    result: &impl Epilogue<'k>,
) -> Tile<'k> {
    let (k, [along, across]) = (declared.k, if is_swapped { [0, 1] } else { [1, 0] });
    let (origin, remaining) = (position.origin, position.extent[along] - position.origin[along]);
    let scales = Global {
        k,
        place: declared.buffer(SCALES) + declared.argument(Argument::Misalignment(SCALES)),
        element: DataType::F32,
        shape: [position.group_end.unwrap_or(position.extent[across]), declared.size(SCALES, 1)],
        strides: [0, 1].map(|axis| declared.stride(SCALES, axis)),
        alignment: Alignment { rows: false, vector: 1 },
        prefetches_maps: false,
    };
    let blocks = if is_swapped { vec![spread.clone()] } else { spread.column_runs(block) };
    let quantise = |(index, part): (u32, &Distribution<'k>)| {
        let (values, column) = (result.result(part).keep("values"), origin[along] / block + index);
        let largest = match is_swapped {
            true => part.row_indices().lt(remaining).select(values.abs(), 0.0).column_max(),
            false => part.columns_below(remaining).select(values.abs(), 0.0).row_max(),
        };
        let scale = largest.map(scale_of).keep("scale");
        scale.store(&match is_swapped {
            true => {
                let Global { place, element, shape, strides, alignment, .. } = scales;
                let (place, rows) =
                    (place + strides[1] * column, column.lt(shape[1]).select(shape[0], 0));
                let (shape, strides) = ([rows], [strides[0]]);
                Global { k, place, element, shape, strides, alignment, prefetches_maps: false }
                    .at([origin[across]])
            }
            false => scales.at([origin[across], column]),
        });
        values * scale.map(reciprocal).keep("reciprocal")
    };
    spread.joined(&Vec::from_iter((0..).zip(&blocks).map(quantise)))
}
