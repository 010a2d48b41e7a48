//! The walk over the (M, N) cells of a grid table.

use std::ops::Range;

use super::{Distance, Entry, Key};

/// The key with its batch, if it has one, folded into the larger of M and N.
pub(super) fn folded(mut key: Key) -> Key {
    if let [m, n, batch, _] = &mut key[..] {
        let larger = if m > n { m } else { n };
        *larger = larger.saturating_mul(std::mem::replace(batch, 1));
    }
    key
}

/// The groups of entries that a search for `count` solutions takes one solution each from: cells
/// at and after the key, then single entries backwards from the last cell.
///
/// With t the least number whose triangle reaches `count`, it visits t cells of the first M,
/// t - 1 of the next and so on, then every cell.
pub(super) fn cells<'a, S>(
    entries: &'a [Entry<S>],
    key: &Key,
    count: usize,
) -> impl Iterator<Item = &'a [Entry<S>]> + use<'a, S> {
    let (m, n) = (key[0], key[1]);
    let count = count.min(u32::MAX as usize);
    let mut quota = (2 * count).isqrt().max(1);
    quota += usize::from(quota * (quota + 1) / 2 < count);
    let (mut visited, mut m_end, mut cell) = (0, 0, 0..0);
    let mut backwards = None;
    std::iter::from_fn(move || {
        if cell.end == entries.len() {
            let at: &mut usize = backwards.get_or_insert(cell.start);
            *at = at.checked_sub(1)?;
            return Some(&entries[*at..=*at]);
        }
        let start = if visited == quota && quota != 1 && m_end < entries.len() {
            (visited, quota) = (1, quota - 1);
            m_end
        } else {
            visited += 1;
            cell.end
        };
        let same_m = group(entries, start..entries.len(), 0, m);
        m_end = same_m.end;
        cell = group(entries, same_m, 1, n);
        Some(&entries[cell.clone()])
    })
}

/// The first run of `within` whose size on `axis` is at least `size`, or else its last run.
fn group<S>(entries: &[Entry<S>], within: Range<usize>, axis: usize, size: u64) -> Range<usize> {
    let (offset, entries) = (within.start, &entries[within]);
    let size = entries.last().map_or(size, |last| size.min(last.key[axis]));
    let start = entries.partition_point(|entry| entry.key[axis] < size);
    let rest = &entries[start..];
    let length = rest.partition_point(|entry| entry.key[axis] == rest[0].key[axis]);
    offset + start..offset + start + length
}

/// The nearest usable entry of a cell, the first on ties.
pub(super) fn nearest<'a, S>(
    cell: &'a [Entry<S>],
    key: &Key,
    is_usable: impl Fn(&S) -> bool,
) -> Option<&'a Entry<S>> {
    let (mut best, mut least) = (None, f64::MAX);
    for entry in cell {
        let distance = Distance::Grid.between(key, &entry.key);
        if distance < least && is_usable(&entry.solution) {
            (best, least) = (Some(entry), distance);
        }
    }
    best
}
