//! A log as records: which lines belong together, and which form each has.

use std::convert::Infallible;

use rayon::prelude::*;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{
    Api, Call, ElementType, Transpose, bench,
    entry::{Entry, entry},
    keys::{Key, Purpose},
    parts,
    rows::{self, Header},
    text::{Lines, is_comment},
    trace, tunable,
};

/// How many different lines are remembered, so that their repeats need no parsing.
const REMEMBERED: usize = 1 << 10;
/// A result has at least the sizes and a speed.
const RESULT_CELLS: usize = 4;

/// Reads a log, a piece at a time.
pub(super) struct LogReader {
    purpose: Purpose,
    /// Whether any line was a log's, of a GEMM or not.
    pub(super) is_log: bool,
    /// The latest header of a bench program's results, with its text.
    results: Option<(String, Header)>,
    /// The latest command's product, which its results only repeat.
    command: Option<Outline>,
    /// hipBLASLt's latest trace, which gives way to a command for the same call.
    traced: Option<Entry>,
    /// Whether there have been results or such traces.
    looks_back: bool,
    has_named_comment: bool,
}

/// Enough of a GEMM to tell that two records in a row are of one call.
#[derive(Clone, Copy)]
struct Outline {
    sizes: Option<[u64; 4]>,
    /// The transposes, and the type of D, unless the call is refused.
    operands: Option<([Transpose; 2], ElementType)>,
}

impl Outline {
    fn of(entry: &Entry) -> Self {
        entry.as_ref().map_or_else(|it| Self { sizes: it.sizes, operands: None }, Self::of_call)
    }

    fn of_call(call: &Call) -> Self {
        let operands = Some(([call.trans_a, call.trans_b], call.d.element));
        Self { sizes: Some([call.m, call.n, call.k, call.batch]), operands }
    }

    fn fits(self, other: Self, is_typed: bool) -> bool {
        let agree = |(own, other): ((_, ElementType), ([Transpose; 2], _))| {
            other.0 == own.0 && (!is_typed || own.1 == other.1)
        };
        self.sizes == other.sizes && self.operands.zip(other.operands).is_none_or(agree)
    }
}

impl LogReader {
    pub(super) fn new(purpose: Purpose) -> Self {
        let (results, command, traced) = (None, None, None);
        Self {
            purpose,
            is_log: false,
            results,
            command,
            traced,
            looks_back: false,
            has_named_comment: false,
        }
    }

    /// Reads whole lines from `line` on, which it advances, and returns the bytes that it has read.
    /// Unless the text `is_last`, it leaves the last record, which may go on.
    pub(super) fn read<E>(
        &mut self,
        text: &str,
        line: &mut u64,
        is_last: bool,
        sink: &mut impl FnMut(Entry) -> Result<(), E>,
    ) -> Result<usize, E> {
        // A bench log repeats a few lines millions of times.
        let mut known = FxHashMap::<&str, Call>::default();
        let mut rest = text;
        while !rest.is_empty() {
            let (length, lines) = self.first_record(rest);
            if length == rest.len() && !is_last {
                break;
            }
            let record = &rest[..length];
            if let (Some(call), None) = (known.get(record), &self.traced) {
                self.command = Some(Outline::of_call(call));
                sink(Ok(Call { line: *line, ..call.clone() }))?;
            } else if let Some(call) = self.read_record(record, *line, sink)?
                && known.len() < REMEMBERED
            {
                known.insert(record, call);
            }
            (rest, *line) = (&rest[length..], *line + lines);
        }
        if is_last && let Some(entry) = self.traced.take() {
            sink(entry)?;
        }
        Ok(text.len() - rest.len())
    }

    /// Like [`read`](Self::read), on all threads while no record depends on an earlier one.
    pub(super) fn read_in_parts<E>(
        &mut self,
        text: &str,
        line: &mut u64,
        is_last: bool,
        sink: &mut impl FnMut(Entry) -> Result<(), E>,
    ) -> Result<usize, E> {
        let is_plain = !self.looks_back && memchr::memchr(b'#', text.as_bytes()).is_none();
        let may_cut = |above: &str, next: &str| {
            is_plain
                && !above.trim_end().ends_with('\\')
                && is_log(next)
                && rows::bench_program(next).is_none()
        };
        let (purpose, mut end) = (self.purpose, *line);
        let (parts, rest) = parts::cut(text, &mut end, may_cut);
        let read = |&(part, mut line): &(&str, u64)| {
            let (mut reader, mut entries) = (Self::new(purpose), Vec::new());
            let Ok(_) = reader.read(part, &mut line, true, &mut |entry| {
                entries.push(entry);
                Ok::<_, Infallible>(())
            });
            (!reader.looks_back).then_some(entries)
        };
        let Some(entries) = parts.par_iter().map(read).collect::<Option<Vec<_>>>() else {
            return self.read(text, line, is_last, sink);
        };
        entries.into_iter().flatten().try_for_each(&mut *sink)?;
        *line = end;
        Ok(text.len() - rest.len() + self.read(rest, line, is_last, sink)?)
    }

    /// Returns the call of a command that has just one, for its repeats.
    fn read_record<E>(
        &mut self,
        record: &str,
        line: u64,
        sink: &mut impl FnMut(Entry) -> Result<(), E>,
    ) -> Result<Option<Call>, E> {
        let (purpose, first) = (self.purpose, Lines(record).next().unwrap_or_default());
        if is_comment(record) {
            if !self.has_named_comment && bench::commands(record, line).is_some() {
                self.has_named_comment = true;
                ::log::warn!("line {line}: commands behind `#` are comments");
            }
        } else if let Some(commands) = bench::commands(record, line) {
            let entries: SmallVec<[_; 1]> =
                commands.iter().filter_map(|fields| entry(fields, purpose)).collect();
            self.command = entries.last().map(Outline::of);
            self.traced
                .take_if(|it| self.command.is_some_and(|own| own.fits(Outline::of(it), false)));
            let only = if let [Ok(call)] = &entries[..] { Some(call.clone()) } else { None };
            self.pass_on(entries, sink)?;
            return Ok(only);
        } else if let Some(api) = trace::library(first) {
            self.is_log = true;
            if let Some(fields) = trace::product(record, api, line) {
                let entry = entry(&fields, purpose);
                if api == Api::HipblasLt {
                    self.pass_on(None, sink)?;
                    self.looks_back = true;
                    self.traced = entry;
                } else {
                    self.pass_on(entry, sink)?;
                }
            }
        } else if let Some(fields) =
            tunable::entry(first, line).or_else(|| bench::profile_entry(record, line))
        {
            self.pass_on(entry(&fields, purpose), sink)?;
        } else if rows::bench_program(first).is_some() {
            self.read_header(first);
        } else if self.results.is_some() && is_result(first) {
            self.read_results(record, line, sink)?;
        }
        Ok(None)
    }

    fn pass_on<E>(
        &mut self,
        entries: impl IntoIterator<Item = Entry>,
        sink: &mut impl FnMut(Entry) -> Result<(), E>,
    ) -> Result<(), E> {
        self.is_log = true;
        self.traced.take().into_iter().chain(entries).try_for_each(sink)
    }

    fn read_header(&mut self, record: &str) {
        // hipblaslt-bench puts the solution's rank in front, as `[0]:`.
        let ranked =
            record.split_once(']').filter(|(rank, _)| rank.contains('[') && rank.len() < 16);
        let text = ranked.map_or(record, |(_, rest)| rest.trim_start_matches(':')).trim();
        if self.results.as_ref().is_none_or(|(known, _)| known != text) {
            // The results of other functions lack one of the sizes.
            self.results = Header::find(text, self.purpose).ok().map(|(header, mut table)| {
                // This names the columns that are not used.
                let _ = table.next_row();
                (text.into(), header)
            });
        }
        (self.is_log, self.looks_back) = (true, true);
    }

    fn read_results<E>(
        &mut self,
        record: &str,
        line: u64,
        sink: &mut impl FnMut(Entry) -> Result<(), E>,
    ) -> Result<(), E> {
        let Some((_, header)) = &self.results else { return Ok(()) };
        let mut table = header.rows(record, line);
        while let Some(row) = table.next_row().transpose() {
            let fields = match row {
                Ok(row) => header.fields(row),
                Err(error) => header.misfit(&error),
            };
            let Some(entry) = header.entry(&fields, self.purpose) else { continue };
            let is_typed = [Key::AType, Key::Precision].into_iter().any(|key| fields.has(key));
            if !self.command.is_some_and(|it| it.fits(Outline::of(&entry), is_typed)) {
                if let (Ok(call), false) = (&entry, is_typed) {
                    let usual = call.a.element;
                    ::log::warn!("the results name no type, so they get the bench's own, {usual}");
                }
                sink(entry)?;
            }
        }
        Ok(())
    }

    /// The bytes and lines of the first line, with those that belong to it and the blank lines and
    /// comments among and after them.
    fn first_record(&self, text: &str) -> (usize, u64) {
        let mut lines = Lines(text);
        let first = lines.next().unwrap_or_default();
        let is_results = self.results.is_some() && is_result(first);
        let (is_command, mut is_open) = (first.contains("-bench"), bench::is_open_entry(first));
        let (mut length, mut count, mut above) = (first.len(), 1, first);
        let is_aside = |line: &str| line.trim_start().is_empty() || is_comment(line);
        for line in lines.take_while(|_| !is_aside(first)) {
            let belongs = line.trim_start().is_empty()
                || (is_comment(line) && !line.contains("-bench"))
                || above.trim_end().ends_with('\\')
                || (is_open && !line.trim_start().starts_with('-') && line.contains([':', '}']))
                || (is_results && is_result(line))
                || (is_command && bench::continues(above, line))
                || (trace::continues(line) && trace::library(first).is_some());
            if !belongs {
                break;
            }
            (length, count) = (length + line.len(), count + 1);
            above = if is_aside(line) && !above.trim_end().ends_with('\\') { above } else { line };
            is_open &= !line.contains('}');
        }
        (length, count)
    }
}

/// Whether a line may be a row under a header of results: a list with some numbers.
fn is_result(line: &str) -> bool {
    let is_number =
        |cell: &&str| cell.trim_matches([' ', '"']).starts_with(|c: char| c.is_ascii_digit());
    let cells = || line.split([',', ';', '\t', '|']);
    cells().nth(RESULT_CELLS - 1).is_some()
        && cells().filter(is_number).nth(1).is_some()
        && trace::library(line).is_none()
        && rows::bench_program(line).is_none()
        && !line.contains('{')
        && !line.contains("-bench")
}

/// Whether any line is a log's, of a GEMM or of another function.
pub fn is_log(text: &str) -> bool {
    Lines(text).filter(|line| !is_comment(line)).any(|line| {
        bench::commands(line, 0).is_some()
            || trace::library(line).is_some()
            || tunable::entry(line, 0).is_some()
            || bench::profile_entry(line, 0).is_some()
            || rows::bench_program(line).is_some()
    })
}
