//! The walk over the (M, N) cells of a grid table.

use std::ops::Range;

use smallvec::SmallVec;

use super::{
    distance::{Distance, waste, with_depth},
    entry::{Entry, Key},
    guards::Verdicts,
};
use crate::Solution;

/// The key with its batch, if it has one, folded into the larger of M and N.
pub(super) fn folded(mut key: Key) -> Key {
    if let [m, n, batch, _] = &mut key[..] {
        let larger = if m > n { m } else { n };
        *larger = larger.saturating_mul(std::mem::replace(batch, 1));
    }
    key
}

/// The groups of entries that a search for `count` solutions takes one solution each from.
pub(super) fn groups<'a, S: Solution>(
    entries: &'a [Entry<S>],
    distance: Distance,
    key: &Key,
    count: usize,
    verdicts: Option<&mut Verdicts<S::Predicate>>,
) -> impl Iterator<Item = Range<usize>> + use<'a, S> {
    let axes = if distance == Distance::BatchGrid { 3 } else { 2 };
    if axes == 2 || key[2] == 1 {
        return cells(entries, [key; 2], axes, count);
    }
    let (first, folded) = (cells(entries, [key; 2], axes, 1).next(), folded(key.clone()));
    let found =
        first.zip(verdicts).and_then(|(cell, it)| nearest(entries, distance, cell, key, it));
    match entries.get(found.unwrap_or(0)) {
        Some(entry) if entry.key[2] != 1 => cells(entries, [key, &folded], axes, count),
        _ => cells(entries, [&folded; 2], axes, 1),
    }
}

/// Cells at and after a key, then single entries backwards from the last cell. A cell agrees in
/// its first `axes` sizes. The first of `keys` finds the first cell, and the second the others.
///
/// With t the least number whose triangle reaches `count`, it visits t cells of the first M,
/// t - 1 of the next and so on, then every cell.
fn cells<'a, S>(
    entries: &'a [Entry<S>],
    keys: [&Key; 2],
    axes: usize,
    count: usize,
) -> impl Iterator<Item = Range<usize>> + use<'a, S> {
    let [mut key, later] = keys.map(|key| [key[0], key[1], key[2]]);
    let count = count.min(u32::MAX as usize);
    let mut quota = (2 * count).isqrt().max(1);
    quota += usize::from(quota * (quota + 1) / 2 < count);
    let (mut visited, mut m_end, mut n_end, mut cell) = (0, 0, 0, 0..0);
    let mut backwards = None;
    std::iter::from_fn(move || {
        let is_next_m = visited == quota && quota != 1;
        let start = if is_next_m { m_end } else { n_end };
        if start == entries.len() && cell.end < start {
            cell = start..start;
        }
        if cell.end == entries.len() {
            let at: &mut usize = backwards.get_or_insert(cell.start);
            *at = at.checked_sub(1)?;
            return Some(*at..*at + 1);
        }
        (visited, quota) = if is_next_m { (1, quota - 1) } else { (visited + 1, quota) };
        let [m, n, batch] = std::mem::replace(&mut key, later);
        let same_m = group(entries, start..entries.len(), 0, m);
        m_end = same_m.end;
        cell = group(entries, same_m, 1, n);
        n_end = cell.end;
        if axes == 3 {
            cell = group(entries, cell.clone(), 2, batch);
        }
        Some(cell.clone())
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

/// The nearest usable entry of a cell.
pub(super) fn nearest<S: Solution>(
    entries: &[Entry<S>],
    distance: Distance,
    cell: Range<usize>,
    key: &Key,
    verdicts: &mut Verdicts<S::Predicate>,
) -> Option<usize> {
    if distance == Distance::BatchGrid {
        let usable = cell.rev().filter(|&at| verdicts.is_usable(at));
        return usable.min_by_key(|&at| entries[at].key[3].abs_diff(key[3]));
    }
    let waste = waste(key, &entries[cell.start].key);
    let mut measured: SmallVec<[_; 32]> =
        cell.map(|at| (with_depth(waste, key, &entries[at].key), at)).collect();
    let by_distance = |a: &(f64, usize), b: &(f64, usize)| a.0.total_cmp(&b.0);
    let (_, nearest) = measured.iter().copied().min_by(by_distance)?;
    if !verdicts.is_usable(nearest) {
        measured.retain(|&mut (_, at)| verdicts.is_usable(at));
        return measured.into_iter().min_by(by_distance).map(|(_, at)| at);
    }
    Some(nearest)
}
