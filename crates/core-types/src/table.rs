//! The front door of every CSV reader: tables as people save or type them.
//!
//! Commas, semicolons, tabs and bars, a byte-order mark, any line ending, header case, spaces
//! round values, blank rows, `#` comment lines, title lines, Markdown fences and unquoted commas
//! inside brackets all read like the clean file.
//!
//! ```
//! use core_types::table::{Table, decode};
//!
//! let text = decode(b"My shapes\r\nM; N\r\n\r\n4096.0; 8\r\n");
//! let mut table = Table::open(&text, &[&["m"], &["n"]])?;
//! let m = table.required(&["m"])?;
//! let row = table.next_row()?.expect("one row");
//! assert_eq!((row.line(), row.integer::<u32>(m)?), (4, 4096));
//! # Ok::<(), core_types::table::TableError>(())
//! ```

use std::{borrow::Cow, fmt::Display, str::FromStr};

/// How many non-blank lines may stand above the header.
pub const MAX_TITLE_LINES: usize = 64;
const SEPARATORS: [u8; 4] = *b",;\t|";

/// Bytes as text: UTF-8, or what a byte-order mark says.
pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}

/// Why a table cannot be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TableError {
    /// No line names all the required columns.
    #[error("line {line}: the header lacks the column `{name}`")]
    MissingColumn {
        /// The line that looks most like the header.
        line: u64,
        /// The first column that it lacks.
        name: String,
    },
    /// A line is malformed as a whole.
    #[error("line {line}: {cause}")]
    Line {
        /// Counted from 1.
        line: u64,
        /// What is wrong.
        cause: String,
    },
    /// One value is unusable.
    #[error("line {line}, column `{column}`: {cause}")]
    Value {
        /// Counted from 1.
        line: u64,
        /// The column as the header spells it.
        column: String,
        /// What is wrong.
        cause: String,
    },
}

/// A column's position.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Column(pub usize);

/// A table being read, a row at a time.
pub struct Table<'a> {
    records: Records<'a>,
    header: Vec<String>,
    header_line: u64,
}

/// One row of a [`Table`].
#[derive(Clone, Copy)]
pub struct Row<'t>(&'t Table<'t>);

impl<'a> Table<'a> {
    /// Finds the header: the first line that has, for each entry of `required`, one of its names.
    ///
    /// Names match whatever their case, spaces, hyphens and underscores.
    pub fn open(text: &'a str, required: &[&[&str]]) -> Result<Self, TableError> {
        let mut nearest = (0, 1, required.first());
        let mut found: Option<Self> = None;
        for separator in SEPARATORS {
            let mut records = Records::new(text, separator);
            for _ in 0..=MAX_TITLE_LINES {
                if !records.advance()
                    || found.as_ref().is_some_and(|t| t.header_line <= records.line)
                {
                    break;
                }
                let has = |names: &&&[&str]| records.cells().any(|cell| is_named(cell, names));
                let missing = required.iter().find(|names| !has(names));
                if missing.is_none() {
                    let header = records.cells().map(String::from).collect();
                    found = Some(Self { header, header_line: records.line, records });
                    break;
                }
                let present = required.iter().filter(has).count();
                if present > nearest.0 {
                    nearest = (present, records.line, missing);
                }
            }
        }
        found.ok_or_else(|| missing_column(nearest.1, nearest.2.copied().unwrap_or_default()))
    }

    /// The column names as the file spells them.
    pub fn header(&self) -> &[String] {
        &self.header
    }

    /// An error at the header's line.
    pub fn header_error(&self, cause: impl Display) -> TableError {
        TableError::Line { line: self.header_line, cause: cause.to_string() }
    }

    /// The column with one of these names, if any. Two such columns are ambiguous.
    pub fn optional(&self, names: &[&str]) -> Result<Option<Column>, TableError> {
        let mut matches = self.header.iter().enumerate().filter(|(_, cell)| is_named(cell, names));
        match (matches.next(), matches.next()) {
            (Some((_, first)), Some((_, second))) => Err(self.header_error(format_args!(
                "the columns `{first}` and `{second}` mean the same; keep one"
            ))),
            (first, _) => Ok(first.map(|(index, _)| Column(index))),
        }
    }

    /// The column with one of these names.
    pub fn required(&self, names: &[&str]) -> Result<Column, TableError> {
        self.optional(names)?.ok_or_else(|| missing_column(self.header_line, names))
    }

    /// The next row that is not blank, a comment or the header again.
    pub fn next_row(&mut self) -> Result<Option<Row<'_>>, TableError> {
        while self.records.advance() {
            if self.records.record.len() > self.header.len() {
                self.records.rejoin_brackets();
            }
            let records = &self.records;
            if records.is_comment() || records.cells().eq(self.header.iter().map(String::as_str)) {
                continue;
            }
            if records.cells().skip(self.header.len()).any(|cell| !cell.is_empty()) {
                let (values, columns) = (records.record.len(), self.header.len());
                let cause = format!(
                    "{values} values under {columns} columns; quote a value that holds the separator"
                );
                return Err(TableError::Line { line: records.line, cause });
            }
            return Ok(Some(Row(self)));
        }
        Ok(None)
    }
}

impl<'t> Row<'t> {
    /// The row's line in the file, from 1.
    pub fn line(self) -> u64 {
        self.0.records.line
    }

    /// The value without surrounding spaces; empty if the row ends before it.
    pub fn text(self, column: Column) -> &'t str {
        self.0.records.record.get(column.0).map_or("", clean)
    }

    /// `column`, if the table has it and this row's value is not empty.
    pub fn filled(self, column: Option<Column>) -> Option<Column> {
        column.filter(|&column| !self.text(column).is_empty())
    }

    /// A whole number, also when written `4096.0`, `4.096e3`, `4 096` or `1,048,576`.
    pub fn integer<T: TryFrom<i128>>(self, column: Column) -> Result<T, TableError> {
        let text = self.text(column);
        let fail = |cause| self.error(column, format_args!("`{text}` {cause}"));
        let value = match text.parse::<i64>() {
            Ok(value) => value.into(),
            Err(_) if text.is_empty() => return Err(self.error(column, "the value is missing")),
            Err(_) => spelled_integer(text).map_err(fail)?,
        };
        T::try_from(value).map_err(|_| fail("is out of range"))
    }

    /// A finite number, with a decimal point or comma.
    pub fn number(self, column: Column) -> Result<f64, TableError> {
        let text = self.text(column);
        if text.contains(',') && may_be_grouped(text) {
            return Err(self.error(column, format_args!("`{text}` {AMBIGUOUS}")));
        }
        let value = text.replace(',', ".").parse().ok().filter(|value: &f64| value.is_finite());
        value.ok_or_else(|| self.error(column, format_args!("`{text}` is not a number")))
    }

    /// The value read by its type's `FromStr`.
    pub fn parse<T: FromStr<Err: Display>>(self, column: Column) -> Result<T, TableError> {
        self.text(column).parse().map_err(|cause| self.error(column, cause))
    }

    /// An error at this row's value in `column`.
    pub fn error(self, column: Column, cause: impl Display) -> TableError {
        let column = self.0.header.get(column.0).cloned().unwrap_or_default();
        TableError::Value { line: self.line(), column, cause: cause.to_string() }
    }
}

/// The non-blank records of a text, with their line numbers.
struct Records<'a> {
    text: &'a [u8],
    separator: u8,
    reader: csv::Reader<&'a [u8]>,
    record: csv::StringRecord,
    line: u64,
    counted_bytes: usize,
}

impl<'a> Records<'a> {
    fn new(text: &'a str, separator: u8) -> Self {
        let text = text.trim_start_matches('\u{feff}').as_bytes();
        let mut builder = csv::ReaderBuilder::new();
        let reader =
            builder.delimiter(separator).has_headers(false).flexible(true).from_reader(text);
        let record = csv::StringRecord::new();
        Self { text, separator, reader, record, line: 1, counted_bytes: 0 }
    }

    fn advance(&mut self) -> bool {
        // Flexible records of valid UTF-8 in memory cannot fail to read.
        while self.reader.read_record(&mut self.record).unwrap_or(false) {
            if self.cells().any(|cell| !cell.is_empty()) {
                self.count_lines();
                return true;
            }
        }
        false
    }

    /// The reader's own count stops short of skipped empty lines and ignores a lone CR.
    fn count_lines(&mut self) {
        let after_previous = self.record.position().map_or(0, |at| at.byte() as usize);
        let breaks = self.text[after_previous..].iter().take_while(|byte| b"\r\n".contains(byte));
        let start = after_previous + breaks.count();
        let ends_line = |&at: &usize| match self.text[at] {
            b'\r' => self.text.get(at + 1) != Some(&b'\n'),
            byte => byte == b'\n',
        };
        self.line += (self.counted_bytes..start).filter(ends_line).count() as u64;
        self.counted_bytes = start;
    }

    /// Joins the cells that a separator inside brackets split, as in `max(a@b, c[m,n])`, unless a
    /// bracket stays open.
    fn rejoin_brackets(&mut self) {
        let (mut joined, mut cell, mut open) = (csv::StringRecord::new(), String::new(), 0usize);
        for piece in &self.record {
            cell += piece;
            open += piece.matches(['(', '[']).count();
            open = open.saturating_sub(piece.matches([')', ']']).count());
            if open == 0 {
                joined.push_field(&cell);
                cell.clear();
            } else {
                cell.push(self.separator.into());
            }
        }
        if open == 0 {
            self.record = joined;
        }
    }

    fn cells(&self) -> impl Iterator<Item = &str> {
        self.record.iter().map(clean)
    }

    /// A name may start with `#`, so a comment is a line that fills no second column.
    fn is_comment(&self) -> bool {
        let mut cells = self.cells();
        cells.next().is_some_and(|first| first.starts_with('#') || first.starts_with("```"))
            && cells.all(str::is_empty)
    }
}

/// Drops spaces, and the quotes that a space after the separator hid from the reader.
fn clean(cell: &str) -> &str {
    let trimmed = cell.trim();
    let hidden = cell.starts_with(' ').then(|| trimmed.strip_prefix('"')?.strip_suffix('"'));
    hidden.flatten().unwrap_or(trimmed)
}

fn is_named(cell: &str, names: &[&str]) -> bool {
    fn letters(name: &str) -> impl Iterator<Item = char> {
        let kept = name.chars().filter(|c| !c.is_whitespace() && !"_-#".contains(*c));
        kept.map(|c| c.to_ascii_lowercase())
    }
    names.iter().any(|name| letters(cell).eq(letters(name)))
}

fn missing_column(line: u64, names: &[&str]) -> TableError {
    TableError::MissingColumn { line, name: names.first().copied().unwrap_or_default().into() }
}

const AMBIGUOUS: &str = "is ambiguous: write it without a thousands separator or three decimals";

/// Whether `text` reads as thousands under one convention and as a fraction under the other.
fn may_be_grouped(text: &str) -> bool {
    text.trim_start_matches(['-', '+']).split_once(['.', ',']).is_some_and(|(head, tail)| {
        (1..=3).contains(&head.len()) && !head.starts_with('0') && is_group(tail)
    })
}

fn is_group(digits: &str) -> bool {
    digits.len() == 3 && digits.bytes().all(|byte| byte.is_ascii_digit())
}

fn spelled_integer(text: &str) -> Result<i128, &'static str> {
    const NOT_WHOLE: &str = "is not a whole number";
    if may_be_grouped(text) {
        return Err(AMBIGUOUS);
    }
    let mut groups = text.split([',', '.', ' ', '_', '\'', '\u{a0}', '\u{202f}']);
    let head = groups.next().unwrap_or_default();
    let has_both_marks = text.contains(',') && text.contains('.');
    if head.len() <= 3 && !head.starts_with('0') && !has_both_marks && groups.all(is_group) {
        let digits: String = text.chars().filter(|c| c.is_alphanumeric() || *c == '-').collect();
        if let Ok(value) = digits.parse() {
            return Ok(value);
        }
    }
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once(['.', ',']).unwrap_or((mantissa, ""));
    let fraction = fraction.trim_end_matches('0');
    let zeros = exponent.parse::<usize>().ok().and_then(|power| power.checked_sub(fraction.len()));
    let zeros = zeros.ok_or(NOT_WHOLE)?;
    let digits: i128 = format!("{whole}{fraction}").parse().map_err(|_| NOT_WHOLE)?;
    let scale = u32::try_from(zeros).ok().and_then(|zeros| 10i128.checked_pow(zeros));
    scale.and_then(|scale| digits.checked_mul(scale)).ok_or("is out of range")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sizes(text: &str) -> Result<Vec<(u64, u64)>, String> {
        let read = || {
            let mut table = Table::open(text, &[&["name"], &["size", "bytes"]])?;
            let size = table.required(&["size", "bytes"])?;
            let mut sizes = Vec::new();
            while let Some(row) = table.next_row()? {
                sizes.push((row.line(), row.integer(size)?));
            }
            Ok(sizes)
        };
        read().map_err(|error: TableError| error.to_string())
    }

    #[test]
    fn saved_and_typed_forms_read_alike() {
        for (text, line) in [
            ("name,size\na,4096", 2),
            ("\u{feff}Name;SIZE\r\n\r\n;\r\na;4096,0\r\n", 4),
            ("Sizes, by name\n\nname\t bytes \n# note\na\t 4.096e3", 5),
            ("```csv\nname,size\na,4096\n```\n", 3),
            ("name,size\r\ra, \"4 096\"\rname,size\r", 3),
        ] {
            assert_eq!(sizes(text), Ok(vec![(line, 4096)]), "{text:?}");
        }
    }

    #[test]
    fn a_separator_inside_brackets_needs_no_quotes() {
        for (row, cells) in [
            ("x,a@b + c[m,n],1", ["x", "a@b + c[m,n]", "1"]),
            ("x,c[m,n],", ["x", "c[m,n]", ""]),
            ("x,1, max(a@b, c[m,n])", ["x", "1", "max(a@b, c[m,n])"]),
            ("x, \"c[m,n]\", 1", ["x", "c[m,n]", "1"]),
            ("(x,y),1", ["(x", "y)", "1"]),
        ] {
            let text = format!("a,b,c\n{row}\n");
            let mut table = Table::open(&text, &[&["a"]]).unwrap();
            let row = table.next_row().unwrap().unwrap();
            assert_eq!([0, 1, 2].map(|at| row.text(Column(at))), cells);
        }
    }

    #[test]
    fn doubtful_forms_name_line_and_cause() {
        for (text, message) in [
            ("name;size\na;4.096", "line 2, column `size`: `4.096` is ambiguous"),
            ("name,size\na,4,096", "line 2: 3 values under 2 columns"),
            ("name,size\n(a,b,4", "line 2: 3 values under 2 columns"),
            ("name,size\na,1.5", "line 2, column `size`: `1.5` is not a whole number"),
            ("name,size\na,-1", "line 2, column `size`: `-1` is out of range"),
            ("title\nname,length\n", "line 2: the header lacks the column `size`"),
            ("name,size,bytes\n", "line 1: the columns `size` and `bytes` mean the same"),
        ] {
            let error = sizes(text).unwrap_err();
            assert!(error.starts_with(message), "{error}");
        }
    }
}
