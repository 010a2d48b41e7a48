//! Sets of lanes, and a value for each lane.

/// The lanes of a wave. The matrix operations are defined for no other width.
pub(crate) const LANES: usize = 32;

/// The waves of a matrix group.
pub(crate) const GROUP: usize = 4;

/// A bit for each lane.
pub(crate) type Mask = u32;

/// Every lane.
pub(crate) const ALL: Mask = Mask::MAX;

/// 32 bits for each lane.
pub(crate) type Row = [u32; LANES];

/// The positions of the set bits, rising.
pub(crate) fn each(mut mask: Mask) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then(|| first(mask));
        mask &= mask.wrapping_sub(1);
        lane
    })
}

/// The lowest lane of a set that is not empty.
pub(crate) fn first(mask: Mask) -> usize {
    mask.trailing_zeros() as usize % LANES
}

/// The lanes where `test` holds.
#[inline(always)]
pub(crate) fn such_that(test: impl Fn(usize) -> bool) -> Mask {
    (0..LANES).fold(0, |mask, lane| mask | Mask::from(test(lane)) << lane)
}

/// Splits `mask` into the sets of lanes that have one value.
pub(crate) fn by_value<T: Copy + PartialEq>(
    mut mask: Mask,
    values: &[T; LANES],
) -> impl Iterator<Item = (Mask, T)> {
    std::iter::from_fn(move || {
        let value = (mask != 0).then(|| values[first(mask)])?;
        let lanes = mask & such_that(|lane| values[lane] == value);
        mask &= !lanes;
        Some((lanes, value))
    })
}
