//! The rows of a table: a user's list, or the results that a bench program prints.

use core_types::table::{Column, Row, Table, TableError};

use super::{
    Api, Call,
    entry::{Entry, entry},
    fields::{Fault, Fields},
    keys::{Key, Purpose},
    meaning::{EXTENTS, Variant, set_extents},
};

const SIZES: [&[&str]; 3] = [&["m", "sizem"], &["n", "sizen"], &["k", "sizek"]];

/// A table's header, and the key of each column that has one.
pub(super) struct Header {
    table: Table<'static>,
    columns: Vec<(Column, Key)>,
    api: Api,
}

impl Header {
    /// What a row's values come to. A refusal spells its field as the header does.
    pub(super) fn entry(&self, fields: &Fields, purpose: Purpose) -> Option<Entry> {
        Some(entry(fields, purpose)?.map_err(|mut refusal| {
            refusal.error.field = self.spelling(&refusal.error.field).into();
            refusal
        }))
    }

    /// The header of `text`, and the table at the row below it.
    pub(super) fn find(text: &str, purpose: Purpose) -> Result<(Self, Table<'_>), TableError> {
        let table = Table::open(text, &SIZES)?;
        let mut columns = Vec::new();
        for (at, name) in table.header().iter().enumerate() {
            if let Some(key) = Key::of_column(name, purpose) {
                table.all(&[name]);
                columns.push((Column(at), key));
            }
        }
        let api = table.header().iter().find_map(|name| bench_program(name)).unwrap_or(Api::Table);
        Ok((Self { table: table.resume("", 1), columns, api }, table))
    }

    /// The table of more rows under this header, from `line` on.
    pub(super) fn rows<'a>(&self, text: &'a str, line: u64) -> Table<'a> {
        self.table.resume(text, line)
    }

    pub(super) fn fields<'t>(&self, row: Row<'t>) -> Fields<'t> {
        let mut fields = Fields::new(self.api, row.line());
        self.fill(&mut fields, row);
        fields
    }

    fn fill<'t>(&self, fields: &mut Fields<'t>, row: Row<'t>) {
        for &(column, key) in &self.columns {
            let value = row.text(column);
            match fields.text(key) {
                // A bench program prints every value.
                None if value.is_empty() && self.api != Api::Table && key != Key::Name => {
                    fields.fault = Some(Fault::malformed(key.name(), "is missing"));
                }
                None => fields.set(key, value),
                Some(other) if value.is_empty() || other.eq_ignore_ascii_case(value) => {}
                Some(other) => {
                    let name = &self.table.header()[column.0];
                    let cause =
                        format!("is `{other}`, but `{name}`, which means the same, is `{value}`");
                    fields.fault = Some(Fault::malformed(key.name(), cause));
                }
            }
        }
        if self.api != Api::Table {
            complete_result(fields);
        }
    }

    /// The fields of a row that does not fit the header.
    pub(super) fn misfit(&self, error: &TableError) -> Fields<'static> {
        let (TableError::Line { line, .. }
        | TableError::Value { line, .. }
        | TableError::MissingColumn { line, .. }) = error;
        let mut fields = Fields::new(Api::HipblasLt, *line);
        let cause = format_args!("has more values than its header's {}", self.table.header().len());
        fields.fault = Some(Fault::malformed("result", cause));
        fields
    }

    /// What the header calls a fault's field.
    fn spelling<'a>(&'a self, field: &'a str) -> &'a str {
        let column = self.columns.iter().find(|(_, key)| key.name() == field);
        column.map_or(field, |(column, _)| &self.table.header()[column.0])
    }
}

/// Reads a table's rows, most of which differ from the one above only in their extents.
pub(super) struct RowReader<'h> {
    header: &'h Header,
    purpose: Purpose,
    /// Each key of the header that is no extent, and its value in the latest call.
    values: Vec<(Key, String)>,
    latest: Option<Call>,
}

impl<'h> RowReader<'h> {
    pub(super) fn new(header: &'h Header, purpose: Purpose) -> Self {
        let keys = header.columns.iter().map(|&(_, key)| key).filter(|key| !EXTENTS.contains(key));
        Self {
            header,
            purpose,
            values: keys.map(|key| (key, String::new())).collect(),
            latest: None,
        }
    }

    #[inline]
    pub(super) fn entry(&mut self, row: Row<'_>) -> Option<Entry> {
        let mut fields = Fields::new(self.header.api, row.line());
        self.header.fill(&mut fields, row);
        let value = |key: &Key| fields.text(*key).unwrap_or_default();
        // The values are too short for a call of `memcmp` to pay.
        let is_same = |(key, latest): &(Key, String)| value(key).bytes().eq(latest.bytes());
        if let (Some(call), None) = (&mut self.latest, &fields.fault)
            && self.values.iter().all(is_same)
            && set_extents(call, &fields, &Variant::of(&fields)?).is_ok()
        {
            return Some(Ok(call.clone()));
        }
        let entry = self.header.entry(&fields, self.purpose)?;
        self.values.iter_mut().for_each(|(key, latest)| value(key).clone_into(latest));
        self.latest = entry.as_ref().ok().cloned();
        Some(entry)
    }
}

/// The program whose results a header line names, by their column of speeds.
pub(super) fn bench_program(header: &str) -> Option<Api> {
    let (at, _) = header.match_indices(['-', '_']).find(|&(at, _)| {
        header.get(at + 1..at + 7).is_some_and(|word| word.eq_ignore_ascii_case("gflops"))
    })?;
    let before = header[..at].to_ascii_lowercase();
    let programs = [("rocblas", Api::Rocblas), ("hipblaslt", Api::HipblasLt)];
    programs.into_iter().find(|(name, _)| before.ends_with(name)).map(|(_, api)| api)
}

/// Fills in what the bench programs leave out of their results.
fn complete_result(fields: &mut Fields) {
    let has_d = fields.has(Key::Ldd) || fields.has(Key::DType);
    fields.set(Key::Function, if has_d { "gemm_ex" } else { "gemm" });
    // Old releases of hipblaslt-bench print only the type of D.
    if !fields.has(Key::AType) && !fields.has(Key::Precision) {
        fields.set(Key::Precision, fields.text(Key::DType).unwrap_or_default());
    }
}
