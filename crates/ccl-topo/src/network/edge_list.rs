//! Networks from CSV edge lists.

use core_types::table::{Column, Row, Table, TableError};
use rustc_hash::FxHashMap;

use super::{Link, Network, Node, Speed};
use crate::{Error, limits};

const SRC: &[&str] = &["src", "source", "from", "src_rank"];
const DST: &[&str] = &["dst", "destination", "dest", "to", "dst_rank"];
const BANDWIDTH: &[&str] = &["bandwidth_gbps", "bandwidth (gbps)", "gbps", "gbytes_per_s"];

/// Stands in for the first switch until the number of ranks is known.
const FIRST_SWITCH: u32 = limits::RANKS.most as u32;

impl Network {
    /// Reads one directed link a row: `src`, `dst`, `bandwidth_gbps` (10^9 bits a second) or
    /// `gbytes_per_s`, and optionally `latency_us`.
    ///
    /// An end is a rank's number, or the name of a switch, which starts with `sw`. A link of
    /// bandwidth 0 has failed.
    ///
    /// ```
    /// let text = "src,dst,bandwidth_gbps\n0,sw,400\nsw,1,400";
    /// let network = ccl_topo::network::Network::from_edge_list(text)?;
    /// assert_eq!((network.ranks(), network.links().len()), (2, 2));
    /// # Ok::<(), ccl_topo::Error>(())
    /// ```
    pub fn from_edge_list(text: &str) -> Result<Self, Error> {
        let mut table = Table::open(text, &[SRC, DST, BANDWIDTH])?;
        let (src, dst) = (table.required(SRC)?, table.required(DST)?);
        let bandwidth = table.required(BANDWIDTH)?;
        let latency = table.optional(&["latency_us", "latency (us)", "latency (µs)"])?;
        let in_bytes = table.optional(&["gbytes_per_s"])?.is_some();
        let may_mean_bytes = table.header()[bandwidth.0].contains("GBps");
        let other_unit = latency.is_none().then(|| {
            table.header().iter().position(|name| name.to_ascii_lowercase().starts_with("lat"))
        });

        let (mut ends, mut links) = (Ends::default(), Vec::new());
        while let Some(row) = table.next_row()? {
            if may_mean_bytes {
                let cause = "bits or bytes? Name it `bandwidth_gbps` or `gbytes_per_s`";
                return Err(row.error(bandwidth, cause).into());
            }
            if let Some(column) = other_unit.flatten() {
                let cause = "give latencies in microseconds, under `latency_us`";
                return Err(row.error(Column(column), cause).into());
            }
            let (src, dst) = (ends.read(row, src)?, ends.read(row, dst)?);
            let speed = Speed {
                gbytes_per_s: row.number(bandwidth)? / if in_bytes { 1.0 } else { 8.0 },
                latency_us: latency.map_or(Ok(0.0), |column| row.number(column))?,
            };
            if speed.gbytes_per_s != 0.0 {
                let at_line = |cause: &str| Error::Line { line: row.line(), cause: cause.into() };
                links.push(Link { src, dst, speed: speed.check().map_err(at_line)? });
                limits::LINKS.check(links.len())?;
            }
        }
        for end in links.iter_mut().flat_map(|link| [&mut link.src, &mut link.dst]) {
            end.0 = end.0.checked_sub(FIRST_SWITCH).map_or(end.0, |switch| ends.ranks + switch);
        }
        Self::new(ends.ranks, ends.switches, links)
    }
}

/// The ranks and switches met so far.
#[derive(Default)]
struct Ends {
    ranks: u32,
    switches: Vec<String>,
    by_name: FxHashMap<String, u32>,
}

impl Ends {
    fn read(&mut self, row: Row<'_>, column: Column) -> Result<Node, TableError> {
        let text = row.text(column);
        let within = |limit: limits::Limit, count: u64| {
            limit.check(count).map_err(|error| row.error(column, error))
        };
        if text.get(..2).is_some_and(|start| start.eq_ignore_ascii_case("sw")) {
            let switch = *self.by_name.entry(text.to_lowercase()).or_insert_with(|| {
                self.switches.push(text.into());
                self.switches.len() as u32 - 1
            });
            within(limits::SWITCHES, self.switches.len() as u64)?;
            return Ok(Node(FIRST_SWITCH + switch));
        }
        if text.starts_with(char::is_alphabetic) {
            let cause = format_args!("`{text}` is neither a rank's number nor a switch (`sw...`)");
            return Err(row.error(column, cause));
        }
        let rank: u64 = row.integer(column)?;
        within(limits::RANKS, rank.saturating_add(1))?;
        self.ranks = self.ranks.max(rank as u32 + 1);
        Ok(Node(rank as u32))
    }
}
