//! Checks the answer keys in a folder: `cargo xtask conformance`.

use std::{collections::BTreeSet, error::Error, fs, io::Read, path::PathBuf, process::ExitCode};

use ccl_topo::{
    Collective, Rank, Shape,
    machine::Machine,
    network::{Link, Network, Node, Speed},
    program::Program,
    synth, topology, verify,
};
use core_types::table::{Column, Table};

type Result<T> = std::result::Result<T, Box<dyn Error>>;
/// A key's row, by column name.
type Row = std::collections::HashMap<String, String>;
/// How many rows were checked, and what went wrong with which.
type Outcome = Result<(usize, Vec<String>)>;
type Check = fn(&Keys) -> Outcome;

fn main() -> Result<ExitCode> {
    let keys = Keys(std::env::args().nth(1).ok_or("usage: conformance DIR")?.into());
    let checks: [(&str, Check); 8] = [
        ("nccl_double_tree", Keys::trees),
        ("topo_summary", Keys::summaries),
        ("topo_links", Keys::links),
        ("topo_gpu_paths", Keys::paths),
        ("msccl_verdicts", Keys::verdicts),
        ("msccl_mutants", Keys::mutants),
        ("peers", Keys::peers),
        ("dgx1_allgather_points", Keys::points),
    ];
    let mut code = ExitCode::SUCCESS;
    for (name, check) in checks {
        let (rows, misses) = check(&keys)?;
        println!("ccl-topo {name}: {} of {rows}", rows.saturating_sub(misses.len()));
        for miss in misses {
            eprintln!("  {miss}");
            code = ExitCode::FAILURE;
        }
    }
    Ok(code)
}

struct Keys(PathBuf);

impl Keys {
    fn text(&self, name: &str) -> Result<String> {
        let bytes = fs::read(self.0.join(name))?;
        if !name.ends_with(".gz") {
            return Ok(String::from_utf8(bytes)?);
        }
        let mut text = String::new();
        flate2::read::GzDecoder::new(&bytes[..]).read_to_string(&mut text)?;
        Ok(text)
    }

    fn rows(&self, name: &str, column: &str) -> Result<Vec<Row>> {
        let text = self.text(name)?;
        let mut table = Table::open(&text, &[&[column]])?;
        let (header, mut rows) = (table.header().to_vec(), Vec::new());
        while let Some(row) = table.next_row()? {
            let cells = header.iter().enumerate();
            rows.push(
                cells.map(|(at, name)| (name.clone(), row.text(Column(at)).into())).collect(),
            );
        }
        Ok(rows)
    }

    /// Compares what `answer` says with these columns of each row.
    fn compare(
        &self,
        name: &str,
        columns: &[&str],
        answer: impl Fn(&Row) -> Result<String>,
    ) -> Outcome {
        let rows = self.rows(name, columns[0])?;
        let miss = |(line, row): (usize, &Row)| {
            let found = answer(row).unwrap_or_else(|error| error.to_string());
            let expected = joined(row, columns);
            (found != expected).then(|| format!("line {line}: {found}, not {expected}"))
        };
        Ok((rows.len(), (2..).zip(&rows).filter_map(miss).collect()))
    }

    /// Compares, for each topology file, the set of lines with that of the key's rows.
    fn compare_sets(
        &self,
        name: &str,
        columns: &[&str],
        lines: fn(&Machine) -> Vec<String>,
    ) -> Outcome {
        let rows = self.rows(name, "file")?;
        let expected: BTreeSet<_> =
            rows.iter().map(|row| (&row["file"], joined(row, columns))).collect();
        let mut found = BTreeSet::new();
        for file in rows.iter().map(|row| &row["file"]).collect::<BTreeSet<_>>() {
            let machine = Machine::from_xml(&self.text(file)?)?;
            found.extend(lines(&machine).into_iter().map(|line| (file, line)));
        }
        let miss = |entry| {
            format!("{entry:?} {}", if found.contains(entry) { "is extra" } else { "is missing" })
        };
        Ok((rows.len(), expected.symmetric_difference(&found).map(miss).collect()))
    }

    fn trees(&self) -> Outcome {
        let parts = ["parent", "child0", "child1", "child_type"];
        let columns = [0, 1].map(|tree| parts.map(|part| format!("t{tree}_{part}")));
        let columns: Vec<_> = columns.iter().flatten().map(String::as_str).collect();
        self.compare("nccl_double_tree.csv", &columns, |row| {
            let (rank, world) = (Rank(row["rank"].parse()?), row["nranks"].parse()?);
            let mut numbers = Vec::new();
            for (tree, node) in topology::double_binary_tree(rank, world)?.into_iter().enumerate() {
                let above = node.parent.map(|parent| topology::double_binary_tree(parent, world));
                let side =
                    above.transpose()?.map(|up| u32::from(up[tree].children[1] == Some(rank)));
                numbers.extend(
                    [node.parent, node.children[0], node.children[1]].map(|r| r.map(|r| r.0)),
                );
                numbers.push(side);
            }
            Ok(numbers
                .iter()
                .map(|n| n.map_or(-1, i64::from).to_string())
                .collect::<Vec<_>>()
                .join(","))
        })
    }

    /// A file without GPUs must also be named as a template.
    fn summaries(&self) -> Outcome {
        self.compare("topo_summary.csv", &["status"], |row| {
            let machine = Machine::from_xml(&self.text(&row["file"])?);
            let status = if machine.is_ok() { "ok" } else { "rejected" };
            let is_template =
                matches!(machine.and_then(|m| m.paths()), Err(ccl_topo::Error::Template { .. }));
            Ok(if is_template == (row["gpu_tags"] == "0") { status } else { "misnamed" }.into())
        })
    }

    fn links(&self) -> Outcome {
        let columns = ["src_type", "src_id", "dst_type", "dst_id", "link_type", "gbytes_per_s"];
        self.compare_sets("topo_links.csv", &columns, |machine| {
            let devices = machine.devices();
            let wires =
                devices.iter().flat_map(|from| from.wires.iter().map(move |wire| (from, wire)));
            let line = |(from, wire): (&ccl_topo::machine::Device, &ccl_topo::machine::Wire)| {
                let (to, speed) = (&devices[wire.to], wire.gbytes_per_s as f32);
                format!("{},{:x},{},{:x},{},{speed}", from.kind, from.id, to.kind, to.id, wire.kind)
            };
            wires.map(line).collect()
        })
    }

    fn paths(&self) -> Outcome {
        let columns = ["src_rank", "dst_rank", "path_type", "gbytes_per_s"];
        self.compare_sets("topo_gpu_paths.csv", &columns, |machine| {
            let paths = machine.paths().unwrap_or_default();
            paths
                .iter()
                .map(|p| format!("{},{},{},{}", p.src, p.dst, p.kind, p.gbytes_per_s as f32))
                .collect()
        })
    }

    fn verdicts(&self) -> Outcome {
        self.compare("msccl_verdicts.csv", &["result", "race", "fifo_slots_needed"], |row| {
            let program = Program::from_xml(&self.text(&row["file"])?)?;
            let placement = row["mode"].parse()?;
            if !program.header().placements.contains(&placement) {
                return Err("the placement is not claimed".into());
            }
            let proof = verify::program(&program, placement);
            let race = if proof.verdict() == verify::Verdict::Race { "yes" } else { "no" };
            Ok(format!("{},{race},{}", proof.verdict(), proof.fifo_slots_needed.unwrap_or(0)))
        })
    }

    fn mutants(&self) -> Outcome {
        self.compare("msccl_mutants.csv", &["verdict"], |row| {
            let mut text = self.text(&row["file"])?;
            let mut at = 0;
            for (tag, column) in [("gpu id", "gpu"), ("tb id", "tb"), ("step s", "step")] {
                at += text[at..]
                    .find(&format!("<{tag}=\"{}\"", row[column]))
                    .ok_or("no such step")?;
            }
            for (name, value) in
                row["set_attributes"].split(' ').filter_map(|set| set.split_once('='))
            {
                let start = at
                    + text[at..].find(&format!(" {name}=\"")).ok_or("no attribute")?
                    + name.len()
                    + 3;
                let end = start + text[start..].find('"').ok_or("no closing quote")?;
                text.replace_range(start..end, value);
            }
            Ok(verify::program(&Program::from_xml(&text)?, row["mode"].parse()?)
                .verdict()
                .to_string())
        })
    }

    /// No slower than TACOS on any row, and faster on half of those where it misses the bound.
    fn peers(&self) -> Outcome {
        const PRINTED_TO_US: f64 = 2e-3;
        let rows = self.rows("peers.csv", "graph")?;
        let (mut misses, mut beatable, mut beaten, mut at_bound) = (Vec::new(), 0, 0, 0);
        for row in &rows {
            let network =
                Network::from_edge_list(&self.text(&format!("graphs/{}.csv.gz", row["graph"]))?)?;
            let shape = Shape::new(
                Collective::AllGather,
                network.ranks(),
                row["chunks_per_node"].parse()?,
            )?;
            let found = synth::synthesize(&network, shape, row["chunk_bytes"].parse()?)?;
            let ours = verify::timeline(&found.timeline, &network)?;
            let bound: f64 = row["lower_bound_us"].parse()?;
            let theirs = row["causal_best_us"].parse().or(row["tacos_best_us"].parse::<f64>()).ok();
            if theirs.is_some_and(|theirs| ours > theirs + PRINTED_TO_US)
                || ours < found.lower_bound_us - PRINTED_TO_US
            {
                misses.push(format!("{}: {ours} us against {theirs:?}", row["graph"]));
            }
            beatable += usize::from(theirs.is_some_and(|theirs| theirs > bound + PRINTED_TO_US));
            beaten += usize::from(theirs.is_some_and(|theirs| ours < theirs - PRINTED_TO_US));
            at_bound += usize::from(ours < bound + PRINTED_TO_US);
        }
        println!(
            "ccl-topo peers: {at_bound} at the bound; faster on {beaten} of {beatable} above it"
        );
        if 2 * beaten < beatable {
            misses.push("faster on fewer than half".into());
        }
        Ok((rows.len(), misses))
    }

    fn points(&self) -> Outcome {
        let mut links = Vec::new();
        for row in self.rows("dgx1_links.csv", "gpu")? {
            for (dst, count) in row.iter().filter(|(name, count)| *name != "gpu" && *count != "0") {
                let speed = Speed { gbytes_per_s: count.parse()?, latency_us: 0.0 };
                links.push(Link { src: Node(row["gpu"].parse()?), dst: Node(dst.parse()?), speed });
            }
        }
        let network = Network::new(8, Vec::new(), links)?;
        self.compare("dgx1_allgather_points.csv", &["feasible"], |row| {
            let shape = Shape::new(Collective::AllGather, 8, row["chunks"].parse()?)?;
            let found =
                synth::in_steps(&network, shape, row["steps"].parse()?, row["rounds"].parse()?);
            let Ok(found) = found else { return Ok("no".into()) };
            verify::stepped(&found, &network)?;
            Ok("yes".into())
        })
    }
}

fn joined(row: &Row, columns: &[&str]) -> String {
    columns.iter().map(|&column| row[column].as_str()).collect::<Vec<_>>().join(",")
}
