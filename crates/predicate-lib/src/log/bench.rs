//! The command lines of `rocblas-bench` and `hipblaslt-bench`, and the profile entries that name
//! the same options.

use std::sync::LazyLock;

use memchr::memmem::Finder;
use smallvec::{SmallVec, smallvec};

use super::{
    Api,
    fields::{Fault, Fields, switch},
    keys::{Key, Logged},
    text::{Lines, leading_count},
};

/// A word processor turns `-` and `--` into these.
const DASHES: [char; 4] = ['-', '\u{2013}', '\u{2014}', '\u{2212}'];
/// What both programs take for a size that is not given.
const DEFAULT_SIZE: &str = "128";
/// The most members of a grouped GEMM that one command gives.
const MAX_GROUP: usize = 4096;

type Options<'a> = Vec<(&'a str, &'a str)>;

/// The GEMMs of the commands in a record: one for each, or for each member of a group.
pub(super) fn commands(record: &str, line: u64) -> Option<SmallVec<[Fields<'_>; 1]>> {
    let (mut all, mut rest, mut is_command) = (SmallVec::<[_; 1]>::new(), record, false);
    while let Some((before, api, after)) = program(rest) {
        let end = program(after).map_or(after.len(), |(between, ..)| between.len());
        rest = &after[end..];
        let Some((mut options, stray)) = options(&after[..end]) else { continue };
        is_command = true;
        options.extend(leading_count(before).map(|count| ("call_count", count)));
        let has = |names: &[&str]| options.iter().any(|(name, _)| names.contains(name));
        if has(&["yaml", "data"]) {
            ::log::warn!("line {line}: the command's problems are in another file; give that one");
        } else if !has(&["help", "h", "version"]) {
            for mut fields in members(api, line, &options) {
                if let Some(word) = stray {
                    fields.fault =
                        Some(Fault::malformed(word, "belongs to no option; is a word split?"));
                }
                all.push(fields);
            }
        }
    }
    is_command.then_some(all)
}

/// The text before the first bench program's name, the program, and the text after it.
fn program(text: &str) -> Option<(&str, Api, &str)> {
    const ENDING: &str = "-bench";
    static FINDER: LazyLock<Finder> = LazyLock::new(|| Finder::new(ENDING));
    FINDER.find_iter(text.as_bytes()).find_map(|at| {
        let after = &text[at + ENDING.len()..];
        let names = [("rocblas", Api::Rocblas), ("hipblaslt", Api::HipblasLt)];
        names.into_iter().find_map(|(name, api)| {
            Some((text[..at].strip_suffix(name)?, api, after.strip_prefix(".exe").unwrap_or(after)))
        })
    })
}

fn option_name(word: &str) -> Option<&str> {
    let name = match word.as_bytes() {
        [b'-', b'-', ..] => &word[2..],
        [b'-', ..] => &word[1..],
        _ => word.strip_prefix(DASHES)?.trim_start_matches(DASHES),
    };
    let is_name = name.starts_with(|c: char| c.is_ascii_alphabetic());
    (is_name && !matches!(name, "inf" | "nan")).then_some(name)
}

/// Whether a line holds more of the command that ends in the line `above`.
pub(super) fn continues(above: &str, line: &str) -> bool {
    let known = |word: &str| {
        let name = option_name(word)?;
        Some(Key::in_log(name.split('=').next().unwrap_or(name)))
            .filter(|it| !matches!(it, Logged::Unknown))
    };
    if program(line).is_some() {
        return false;
    }
    let words = || line.split_whitespace().filter(|word| *word != ">");
    let first = words().next().unwrap_or_default();
    let lacks_value = |second: &&str| {
        let last = above.split_whitespace().next_back().and_then(option_name);
        last.is_some_and(|last| takes_number(last) || second.starts_with("--"))
    };
    known(first).is_some()
        || option_name(first).is_some_and(|name| name.starts_with(char::is_lowercase))
        // It may start with a value, or with the rest of a word that a terminal has split.
        || words().nth(1).filter(lacks_value).and_then(known).is_some()
        || words().any(|word| word.starts_with("--") && matches!(known(word), Some(Logged::Key(_))))
            && words().filter_map(known).nth(1).is_some()
}

/// Each option and its value, which is `1` for a switch, and a word among them that is neither.
/// `None` for prose that names the program.
fn options(text: &str) -> Option<(Options<'_>, Option<&str>)> {
    let mut words = Vec::with_capacity(80);
    'command: for line in Lines(text) {
        for word in line.trim_start().trim_start_matches("> ").split_ascii_whitespace() {
            match word.as_bytes() {
                [b'#', ..] => break,
                [b'|' | b'>' | b'&' | b';', ..] | [b'2', b'>', ..] => break 'command,
                [b'\\' | b'^' | b'`'] => {}
                // Text from a web page may have other spaces.
                _ if !word.is_ascii() => words.extend(word.split_whitespace().map(unquoted)),
                _ => words.push(unquoted(word)),
            }
        }
    }
    let mut words = words.into_iter().peekable();
    words.peek().and_then(|word| option_name(word))?;
    let (mut options, mut passed, mut stray) = (Options::with_capacity(40), None, None);
    while let Some(word) = words.next() {
        let Some(name) = option_name(word) else {
            // hipBLASLt logs an absent operand's type as `non-supported type`.
            passed = passed.or(Some(word).filter(|word| !matches!(*word, "" | "type")));
            continue;
        };
        stray = passed;
        let is_attached = name.starts_with(['m', 'n', 'k']) && name[1..].parse::<u64>().is_ok();
        options.push(match name.bytes().position(|byte| byte == b'=') {
            Some(at) => (&name[..at], unquoted(&name[at + 1..])),
            None if is_attached => name.split_at(1),
            None => match words.next_if(|word| option_name(word).is_none()) {
                Some(value) => (name, value),
                None if takes_number(name) => (name, "nothing"),
                None => (name, "1"),
            },
        });
    }
    Some((options, stray))
}

/// Whether an option without a value is cut short, and no switch.
fn takes_number(name: &str) -> bool {
    use Key::*;
    let numbers = [M, N, K, Batch, Lda, Ldb, Ldc, Ldd, StrideA, StrideB, StrideC, StrideD];
    matches!(Key::in_log(name), Logged::Key(key)
        if numbers.contains(&key) || [Alpha, Beta, TransA, TransB].contains(&key))
}

/// A grouped GEMM repeats its sizes, once for each member. Elsewhere the last value holds.
fn members<'a>(api: Api, line: u64, options: &Options<'a>) -> SmallVec<[Fields<'a>; 1]> {
    let mut last = Fields::new(api, line);
    [Key::M, Key::N, Key::K].into_iter().for_each(|key| last.set(key, DEFAULT_SIZE));
    options.iter().for_each(|&(name, value)| last.set_named(name, value));
    if last.text(Key::Grouped).is_none_or(|value| switch(value) == Some(false)) {
        return smallvec![last];
    }
    let (mut members, mut seen) = (SmallVec::<[Fields; 1]>::new(), [0; Key::COUNT]);
    for &(name, value) in options {
        let Logged::Key(key) = Key::in_log(name) else { continue };
        let index = seen[key as usize];
        if index == MAX_GROUP {
            let cause = format_args!("has more than {MAX_GROUP} members");
            last.fault = Some(Fault::unsupported(Key::Grouped.name(), cause));
            return smallvec![last];
        }
        if index == members.len() {
            members.push(last.clone());
        }
        members[index].set(key, value);
        seen[key as usize] += 1;
    }
    members
}

/// Whether a line opens a profile entry that goes on below.
pub(super) fn is_open_entry(line: &str) -> bool {
    entry_body(line).is_some_and(|body| !body.contains('}'))
}

fn entry_body(record: &str) -> Option<&str> {
    let (before, body) = record.split_once('{')?;
    before.trim_end().ends_with('-').then_some(body)
}

/// An entry such as `- { function: matmul, M: 4, ... }`.
pub(super) fn profile_entry(record: &str, line: u64) -> Option<Fields<'_>> {
    let body = entry_body(record)?;
    // A complex number is written `(1,0)`, and a list `[1, 2]`.
    let mut is_in_value = false;
    let pairs = body.split('}').next()?.split(|c| {
        is_in_value = matches!(c, '(' | '[') || (is_in_value && !matches!(c, ')' | ']'));
        c == ',' && !is_in_value
    });
    let (mut fields, mut api) = (Fields::new(Api::Rocblas, line), None);
    for (name, value) in pairs.filter_map(|pair| pair.split_once(':')) {
        let (name, value) = (unquoted(name), unquoted(value));
        match (name, value) {
            ("rocblas_function", _) => api = Some(Api::Rocblas),
            ("function", "matmul") => api = Some(Api::HipblasLt),
            _ => {}
        }
        fields.set_named(name, value);
    }
    fields.api = api?;
    Some(fields)
}

/// Without spaces, quotes, and what ends a command in a script or in prose.
fn unquoted(text: &str) -> &str {
    let is_kept = |byte| {
        !matches!(byte, b' ' | b'\t' | b'\r' | b'\n' | b'"' | b'\'' | b'`' | b'\\' | b';' | b',')
    };
    let start = text.bytes().position(is_kept).unwrap_or(text.len());
    &text[start..text.bytes().rposition(is_kept).map_or(start, |last| last + 1)]
}
