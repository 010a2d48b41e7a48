//! Shows that the table of a grouped product, which is too large to simulate, has each row once.

use super::Memories;
use crate::{
    Config, Step,
    command::Source,
    lower::{GemmSpec, Slot},
    verify::Mismatch,
};

impl Memories<'_> {
    /// For the step that reads the table.
    pub(super) fn check_table(
        &self,
        step: &Step,
        spec: &GemmSpec,
        config: &Config,
    ) -> Result<(), Mismatch> {
        let (view, (sizes, _)) = (step.view(Slot::Ends), step.extents());
        let (Source::Input(input), Source::Scratch(offset)) =
            (view.source, step.view(Slot::Tiles).source)
        else {
            return Err(Mismatch::Schedule([0; 3]));
        };
        let word =
            |bytes: &[u8], at: u64| bytemuck::pod_read_unaligned::<i32>(&bytes[at as usize..][..4]);
        let ends = (0..view.sizes[1])
            .map(|it| word(self.inputs[input], view.misalignment + it * view.strides[1]));
        let table = |entry: u64, at: u64| word(&self.scratch[0], offset + 16 * entry + 4 * at);
        let tiles =
            (1..=table(0, 0).unsigned_abs().into()).map(|it| [2, 1, 3, 0].map(|at| table(it, at)));
        let extent = spec.grouped_first([sizes[0], sizes[1]]).map(|it| it as i32);
        let tile = spec.grouped_first(config.cluster_tile()).map(u32::cast_signed);
        covers(tiles.collect(), &Vec::from_iter(ends), extent, tile).map_err(
            |[row, column, group]| {
                let [row, column] = spec.grouped_first([row, column]);
                Mismatch::Schedule([row, column, group].map(|it| it.unsigned_abs().into()))
            },
        )
    }
}

/// Each tile has its column, its first row, its end and its group. The fault is a row, a column and a group.
fn covers(
    mut tiles: Vec<[i32; 4]>,
    ends: &[i32],
    [rows, columns]: [i32; 2],
    [height, width]: [i32; 2],
) -> Result<(), [i32; 3]> {
    tiles.sort_unstable();
    let mut tiles = tiles.into_iter();
    for column in (0..columns).step_by(width as usize) {
        let mut row = 0;
        for (group, end) in (0..).zip(ends).map(|(group, &end)| (group, end.min(rows))) {
            while row < end {
                let follows = |&[own_column, first, last, own_group]: &[i32; 4]| {
                    [own_column, first, own_group] == [column, row, group]
                        && (row + 1..=end.min(row + height)).contains(&last)
                };
                row = tiles.next().filter(follows).ok_or([row, column, group])?[2];
            }
        }
    }
    tiles.next().map_or(Ok(()), |[column, row, _, group]| Err([row, column, group]))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_gap_a_repeat_or_another_groups_row_is_a_fault() {
        let check = |tiles: &[[i32; 4]]| super::covers(tiles.into(), &[5, 2, 99], [11, 8], [4, 8]);
        let sound = [[0, 0, 3, 0], [0, 3, 5, 0], [0, 5, 9, 2], [0, 9, 11, 2]];
        assert_eq!(check(&sound), Ok(()));
        assert_eq!(check(&sound[1..]), Err([0, 0, 0]));
        assert_eq!(check(&[&sound[..], &sound[3..]].concat()), Err([9, 0, 2]));
        assert_eq!(check(&[sound[0], [0, 3, 7, 0], [0, 7, 11, 2]]), Err([3, 0, 0]));
    }
}
