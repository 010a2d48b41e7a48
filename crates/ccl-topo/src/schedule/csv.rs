//! Timelines as CSV.

use std::io::{self, Write};

use core_types::table::Table;

use super::{Combine, Schedule, Timeline, Transfer};
use crate::{Error, Rank, Shape, limits};

impl Timeline {
    /// Writes rows `chunk,src,dst,start_us`, and `op` too (`copy` or `reduce`) if any reduces.
    ///
    /// A row is one chunk, so every transfer must be: see [`Schedule::chunk_by_chunk`].
    pub fn write_csv(&self, out: &mut dyn Write) -> io::Result<()> {
        let transfers = self.schedule.transfers();
        if self.schedule.moves() != transfers.len() {
            return Err(io::Error::other("a row cannot hold a transfer of several chunks"));
        }
        let reduces = transfers.iter().any(|transfer| transfer.combine == Combine::Reduce);
        writeln!(out, "chunk,src,dst,start_us{}", if reduces { ",op" } else { "" })?;
        // Rows hold only numbers. Ranks and start times recur, so each is printed once.
        let ranks: Vec<_> = Rank::all(self.schedule.shape().ranks()).map(short_cell).collect();
        let (mut digits, mut time, mut rows) =
            (itoa::Buffer::new(), (f64::NAN, String::new()), vec![]);
        for (transfer, start_us) in self.iter() {
            if start_us != time.0 {
                time = (start_us, format!(",{start_us}"));
            }
            rows.extend_from_slice(digits.format(transfer.chunk).as_bytes());
            for (cell, length) in [transfer.src, transfer.dst].map(|rank| ranks[rank.index()]) {
                rows.extend_from_slice(&cell);
                rows.truncate(rows.len() - cell.len() + length);
            }
            rows.extend_from_slice(time.1.as_bytes());
            match (reduces, transfer.combine) {
                (false, _) => rows.push(b'\n'),
                (true, Combine::Copy) => rows.extend_from_slice(b",copy\n"),
                (true, Combine::Reduce) => rows.extend_from_slice(b",reduce\n"),
            }
            if rows.len() >= 1 << 16 {
                out.write_all(&rows)?;
                rows.clear();
            }
        }
        out.write_all(&rows)
    }

    /// Reads what [`Timeline::write_csv`] writes, in any order of rows.
    pub fn from_csv(text: &str, shape: Shape, chunk_bytes: u64) -> Result<Self, Error> {
        let names: [&[&str]; 4] = [&["chunk"], &["src"], &["dst"], &["start_us"]];
        let mut table = Table::open(text, &names)?;
        let [chunk, src, dst, start] = names.map(|name| table.required(name));
        let (chunk, src, dst, start, op) = (chunk?, src?, dst?, start?, table.optional(&["op"])?);
        let (mut transfers, mut starts_us) = (Vec::new(), Vec::new());
        while let Some(row) = table.next_row()? {
            let (src, dst) = (Rank(row.integer(src)?), Rank(row.integer(dst)?));
            let mut transfer = Transfer::copy(row.integer(chunk)?, src, dst);
            match row.filled(op).map(|column| (column, row.text(column))) {
                Some((_, op)) if op.eq_ignore_ascii_case("reduce") => {
                    transfer.combine = Combine::Reduce;
                }
                Some((column, op)) if !op.eq_ignore_ascii_case("copy") => {
                    return Err(row.error(column, "use `copy` or `reduce`").into());
                }
                _ => {}
            }
            let at_line = |cause: &str| Error::Line { line: row.line(), cause: cause.into() };
            super::check(shape, &transfer).map_err(at_line)?;
            match row.number(start)? {
                ..0.0 => return Err(row.error(start, "the time is negative").into()),
                start_us => starts_us.push(start_us),
            }
            transfers.push(transfer);
            limits::MOVES.check(transfers.len())?;
        }
        Self::new(Schedule::new(shape, transfers)?, starts_us, chunk_bytes)
    }
}

/// A comma and the rank, padded to a size that copies in one move, and their length.
fn short_cell(rank: Rank) -> ([u8; 8], usize) {
    let (text, mut cell) = (format!(",{rank}"), [0; 8]);
    cell[..text.len()].copy_from_slice(text.as_bytes());
    (cell, text.len())
}
