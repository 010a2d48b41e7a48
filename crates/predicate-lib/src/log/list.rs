//! A list of GEMMs of any kind, read in pieces so that its length costs no memory.

use std::io::{self, BufRead, Read};

use core_types::table::{Table, TableError, decode};
use rayon::prelude::*;

use super::{
    Entry,
    keys::Purpose,
    lines::LogReader,
    parts,
    rows::{Header, RowReader},
};

/// The least that is read at a time.
const PIECE_BYTES: usize = 1 << 20;

/// Why a whole list cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum ListError {
    /// A table's header or a value is at fault.
    #[error(transparent)]
    Table(#[from] TableError),
    /// It is neither a table nor a log.
    #[error(
        "this is no list of problems. These are read: a CSV table with the columns m, n and k; the \
         log of cuBLASLt (CUBLASLT_LOG_LEVEL=2); a PyTorch TunableOp file; the commands, profiles \
         and results of rocblas-bench and hipblaslt-bench; hipBLASLt's trace"
    )]
    UnknownKind,
    /// Its bytes cannot be had.
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Gives `sink` each GEMM of a table or a log in UTF-8, in order, and stops at its first error.
///
/// ```
/// use predicate_lib::log::{ElementType, ListError, Purpose, read_list};
///
/// let table = "B,M,N,K,ab_type,swizzleA\n6,24,160,256,Half,0\n6,24,160,256,Half,1\n";
/// let mut entries = Vec::new();
/// read_list(table.as_bytes(), Purpose::Compile, |it| Ok::<_, ListError>(entries.push(it)))?;
/// let call = entries[0].as_ref().unwrap();
/// assert_eq!((call.batch, call.a.element), (6, ElementType::F16));
/// assert_eq!(entries[1].as_ref().unwrap_err().error.field, "swizzleA");
/// # Ok::<(), ListError>(())
/// ```
pub fn read_list<E: From<ListError>>(
    input: impl BufRead,
    purpose: Purpose,
    mut sink: impl FnMut(Entry) -> Result<(), E>,
) -> Result<(), E> {
    let mut pieces = Pieces { input, bytes: Vec::new(), text: String::new(), is_last: false };
    pieces.read_more()?;
    let mut why_no_table = ListError::UnknownKind;
    if !super::is_log(&pieces.text) {
        pieces.close_quotes()?;
        match Header::find(&pieces.text, purpose) {
            Ok((header, table)) => {
                let mut line = read_rows(table, &header, purpose, &mut sink)?;
                while !pieces.is_last {
                    pieces.text.clear();
                    pieces.read_more()?;
                    pieces.close_quotes()?;
                    line = read_more_rows(&pieces.text, line, &header, purpose, &mut sink)?;
                }
                return Ok(());
            }
            Err(error) if has_two_sizes(&pieces.text) => why_no_table = error.into(),
            Err(_) => {}
        }
    }
    // A log's first call may come after any amount of other text.
    let (mut log, mut line) = (LogReader::new(purpose), 1);
    loop {
        let read = log.read_in_parts(&pieces.text, &mut line, pieces.is_last, &mut sink)?;
        if pieces.is_last {
            return if log.is_log { Ok(()) } else { Err(why_no_table.into()) };
        }
        pieces.text.drain(..read);
        pieces.read_more()?;
    }
}

/// Whether a text is a table of problems that lacks a column.
fn has_two_sizes(text: &str) -> bool {
    let pairs = [["m", "n"], ["m", "k"], ["n", "k"]];
    pairs.iter().any(|[one, other]| Table::open(text, &[&[one], &[other]]).is_ok())
}

/// Like [`read_rows`], on all threads.
fn read_more_rows<E: From<ListError>>(
    text: &str,
    mut line: u64,
    header: &Header,
    purpose: Purpose,
    sink: &mut impl FnMut(Entry) -> Result<(), E>,
) -> Result<u64, E> {
    // A quoted value may span lines, and the note on comments is to come once.
    let is_plain = memchr::memchr2(b'"', b'#', text.as_bytes()).is_none();
    let (parts, rest) = parts::cut(text, &mut line, |_, _| is_plain);
    let read = |&(part, line): &(&str, u64)| {
        let mut entries = Vec::with_capacity(part.len() / 32);
        let outcome = read_rows(header.rows(part, line), header, purpose, &mut |entry| {
            entries.push(entry);
            Ok::<_, ListError>(())
        });
        (entries, outcome)
    };
    for (entries, outcome) in parts.par_iter().map(read).collect::<Vec<_>>() {
        entries.into_iter().try_for_each(&mut *sink)?;
        outcome?;
    }
    read_rows(header.rows(rest, line), header, purpose, sink)
}

/// Returns the line that follows the rows.
fn read_rows<E: From<ListError>>(
    mut table: Table<'_>,
    header: &Header,
    purpose: Purpose,
    sink: &mut impl FnMut(Entry) -> Result<(), E>,
) -> Result<u64, E> {
    let mut reader = RowReader::new(header, purpose);
    while let Some(row) = table.next_row().map_err(ListError::from)? {
        match reader.entry(row) {
            // A slip in a table is for its author to mend, before any work is done.
            Some(Err(refusal)) if refusal.is_malformed => {
                let cause = format!("`{}` {}", refusal.error.field, refusal.error.cause);
                return Err(ListError::from(TableError::Line { line: row.line(), cause }).into());
            }
            Some(entry) => sink(entry)?,
            None => {}
        }
    }
    Ok(table.end_line())
}

/// The whole lines of an input that have been read and not yet used.
struct Pieces<R> {
    input: R,
    bytes: Vec<u8>,
    text: String,
    is_last: bool,
}

impl<R: BufRead> Pieces<R> {
    /// At least doubles the text, so that a long record is not scanned often.
    fn read_more(&mut self) -> Result<(), ListError> {
        self.bytes.clear();
        let wanted = PIECE_BYTES.max(self.text.len()) as u64;
        self.input.by_ref().take(wanted).read_to_end(&mut self.bytes)?;
        self.input.read_until(b'\n', &mut self.bytes)?;
        self.is_last = self.input.fill_buf()?.is_empty();
        self.text += &decode(&self.bytes);
        Ok(())
    }

    /// Reads on while the text may end inside a quoted value.
    fn close_quotes(&mut self) -> Result<(), ListError> {
        while !self.is_last && memchr::memchr_iter(b'"', self.text.as_bytes()).count() % 2 == 1 {
            self.read_more()?;
        }
        Ok(())
    }
}
