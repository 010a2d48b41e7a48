//! The named values on one line of a log, whichever way it spells them.

use std::str::FromStr;

use super::{Api, LogError};

/// A name's length and its first letters in lower case: enough to tell the known names apart.
type Name = (usize, u128);

fn name(text: &str) -> Name {
    let letters = text.bytes().take(16).map(|byte| u128::from(byte.to_ascii_lowercase()));
    (text.len(), letters.fold(0, |all, letter| all << 8 | letter))
}

/// The options of a bench command, or the keys of a profile entry.
pub(super) struct Fields<'a> {
    pub(super) api: Api,
    pub(super) line: u64,
    /// By name, and then in the line's order. A flag has an empty value.
    values: Vec<(Name, &'a str)>,
}

impl<'a> Fields<'a> {
    pub(super) fn parse(record: &'a str, line: u64) -> Option<Self> {
        let (api, values) = bench_options(record).or_else(|| profile_keys(record))?;
        let mut values: Vec<_> =
            values.into_iter().map(|(key, value)| (name(key), value)).collect();
        values.sort_by_key(|&(name, _)| name);
        Some(Self { api, line, values })
    }

    /// A grouped GEMM repeats its sizes, once for each member.
    pub(super) fn group_size(&self) -> usize {
        let is_grouped = self.member(0).flag(&["grouped_gemm"]);
        if is_grouped { self.named(&["m", "sizem"]).len().max(1) } else { 1 }
    }

    pub(super) fn member(&self, index: usize) -> Member<'_, 'a> {
        Member { fields: self, index }
    }

    /// The values under the first of the names that has any.
    fn named(&self, names: &[&str]) -> &[(Name, &'a str)] {
        let under = |wanted: Name| {
            let rest = &self.values[self.values.partition_point(|&(name, _)| name < wanted)..];
            let is_there = rest.first().is_some_and(|&(name, _)| name == wanted);
            is_there.then(|| &rest[..rest.partition_point(|&(name, _)| name == wanted)])
        };
        names.iter().find_map(|text| under(name(text))).unwrap_or_default()
    }
}

/// The values of one GEMM on a line.
#[derive(Clone, Copy)]
pub(super) struct Member<'f, 'a> {
    fields: &'f Fields<'a>,
    index: usize,
}

impl<'a> Member<'_, 'a> {
    pub(super) fn text(self, names: &[&str]) -> Option<&'a str> {
        let values = self.fields.named(names);
        values.get(self.index).or(values.last()).map(|&(_, value)| value)
    }

    /// Whether a switch is there and not turned off.
    pub(super) fn flag(self, names: &[&str]) -> bool {
        let is_off = |value: &str| value == "0" || value.eq_ignore_ascii_case("false");
        self.text(names).is_some_and(|value| !is_off(value))
    }

    /// The value under one of `names`, which must be `expected` if it is there.
    pub(super) fn get<T: FromStr>(
        self,
        names: &[&str],
        expected: &str,
    ) -> Result<Option<T>, LogError> {
        let Some(text) = self.text(names) else { return Ok(None) };
        text.parse()
            .map(Some)
            .map_err(|_| self.error(names[0], format!("is `{text}`, not {expected}")))
    }

    pub(super) fn error(self, field: &str, cause: String) -> LogError {
        LogError { line: self.fields.line, field: field.into(), cause }
    }
}

fn bench_options(record: &str) -> Option<(Api, Vec<(&str, &str)>)> {
    let (before, after) = record.split_once("-bench")?;
    let api = match before {
        _ if before.ends_with("rocblas") => Api::Rocblas,
        _ if before.ends_with("hipblaslt") => Api::HipblasLt,
        _ => return None,
    };
    let is_option = |word: &str| {
        word.starts_with('-')
            && word.trim_start_matches('-').starts_with(|c: char| c.is_ascii_alphabetic())
            && !matches!(word, "-inf" | "-nan")
    };
    let after = after.strip_prefix(".exe").unwrap_or(after);
    let mut words = after.split_ascii_whitespace().filter(|word| *word != "\\").peekable();
    // Prose that mentions the program is not a command.
    words.peek().filter(|word| is_option(word))?;
    let mut values = Vec::with_capacity(40);
    while let Some(word) = words.next() {
        if is_option(word) {
            let name = word.trim_start_matches('-');
            let (name, value) = name
                .split_once('=')
                .unwrap_or_else(|| (name, words.next_if(|word| !is_option(word)).unwrap_or("")));
            values.push((name, unquoted(value)));
        }
    }
    let mut lead = before.split_ascii_whitespace();
    if let (Some(count), Some(_), None) = (lead.next(), lead.next(), lead.next())
        && count.bytes().all(|byte| byte.is_ascii_digit())
    {
        values.push(("call_count", count));
    }
    Some((api, values))
}

fn profile_keys(record: &str) -> Option<(Api, Vec<(&str, &str)>)> {
    let (before, body) = record.split_once('{')?;
    before.trim_end().ends_with('-').then_some(())?;
    // A complex number is written `(1,0)`.
    let mut is_in_number = false;
    let pairs = body.split(|c| {
        is_in_number = c == '(' || (is_in_number && c != ')');
        c == '}' || (c == ',' && !is_in_number)
    });
    let pairs = pairs.filter_map(|pair| pair.split_once(':'));
    let values: Vec<_> = pairs.map(|(key, value)| (unquoted(key), unquoted(value))).collect();
    let api = values.iter().find_map(|&(key, value)| match key {
        "rocblas_function" => Some(Api::Rocblas),
        "function" if value == "matmul" => Some(Api::HipblasLt),
        _ => None,
    })?;
    Some((api, values))
}

fn unquoted(text: &str) -> &str {
    text.trim_ascii().trim_matches(['"', '\''])
}
