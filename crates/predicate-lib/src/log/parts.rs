//! Cutting a long text into parts that threads can read side by side.

use super::text::Lines;

/// Small enough for a part's calls to stay in the cache.
const PART_BYTES: usize = 1 << 15;

/// Parts of `text`, each with its first line's number, and then the rest, for which `line` is
/// advanced. A part ends only where `may_cut` holds for a line and the next.
pub(super) fn cut<'a>(
    mut text: &'a str,
    line: &mut u64,
    may_cut: impl Fn(&str, &str) -> bool,
) -> (Vec<(&'a str, u64)>, &'a str) {
    let mut parts = Vec::new();
    let (mut length, mut count, mut above) = (0, 0, "");
    for next in Lines(text) {
        if length >= PART_BYTES && may_cut(above, next) {
            parts.push((&text[..length], *line));
            (text, *line) = (&text[length..], *line + count);
            (length, count) = (0, 0);
        }
        (length, count, above) = (length + next.len(), count + 1, next);
    }
    (parts, text)
}
