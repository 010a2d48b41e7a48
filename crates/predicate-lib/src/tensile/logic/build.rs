//! From logic files to one library file.

use std::{
    io::Write,
    path::{Path, PathBuf},
};

use core_types::table::decode;
use flate2::{Compression, write::ZlibEncoder};
use rayon::prelude::*;
use rustc_hash::FxHashSet;

use super::{
    Dialect, Logic, Selection, custom, guards,
    naming::{Naming, Traits, type_name},
    record::Recorder,
    settings::Settings,
};
use crate::{
    Distance, Entry, Forest, Key, Library, Map, Table, Tree,
    tensile::{
        Predicate, Property,
        document::{Node, Value, map, msgpack, yaml},
        error::{Cause, Locate, Result},
        files, tree,
    },
};

/// A library file, built but not yet written.
#[derive(Debug)]
pub struct Built {
    dat: Vec<u8>,
    /// How many solutions it has.
    pub solutions: usize,
    /// How many tuned sizes it has.
    pub sizes: usize,
    /// How many solutions are hand-written kernels that were taken as their logic files have them.
    pub unconfigured_custom_kernels: usize,
}

/// What [`build`] can do without.
#[derive(Clone, Copy, Default)]
pub struct BuildOptions<'a> {
    /// Tensile's `CustomKernels` folder. Only the assembly of a hand-written kernel says for sure
    /// which arguments it takes.
    pub custom_kernels: Option<&'a Path>,
    /// Called after each file is read.
    pub on_read: Option<&'a (dyn Fn() + Sync)>,
}

impl Built {
    /// The bytes of a `.dat` file.
    pub fn into_dat(self) -> Vec<u8> {
        self.dat
    }

    /// The bytes of a `.dat.zlib` file.
    pub fn to_zlib(&self) -> Result<Vec<u8>> {
        let mut encoder = ZlibEncoder::new(Vec::new(), Compression::default());
        encoder.write_all(&self.dat)?;
        Ok(encoder.finish()?)
    }

    /// The same library as YAML.
    pub fn to_yaml(&self) -> Result<String> {
        Ok(format!("---\n{}...\n", yaml::to_string(&msgpack::parse(&self.dat, 2)?)))
    }
}

/// Merges logic files, which it reads in parallel.
///
/// The first file keeps its solution indices and the others count on from there, so pass them in
/// the order of [`logic_files`](crate::tensile::logic_files) to get the same bytes every time.
pub fn build(paths: &[PathBuf], options: BuildOptions) -> Result<Built> {
    let read = |(file, path): (usize, &PathBuf)| {
        let part = Part::read(path, file, options.custom_kernels).in_file(path);
        options.on_read.inspect(|on_read| on_read());
        part
    };
    // One file a task, since their sizes differ a thousandfold.
    let parts: Vec<_> = paths.par_iter().enumerate().with_max_len(1).map(read).collect();
    let parts = parts.into_iter().collect::<Result<Vec<_>>>()?;
    let dialect = parts.first().map_or(Dialect::Tensile, |part| part.dialect);
    if let Some(other) = parts.iter().position(|part| part.dialect != dialect) {
        let (found, first) = (parts[other].dialect, paths[0].display());
        let cause = format!("it is for {found} and {first} for {dialect}; no library holds both");
        return Err(Cause::Conflict(cause)).in_file(&paths[other]);
    }
    let library = merge(&parts, paths)?;
    let indices = number(&parts);
    let drafts: Vec<_> = parts.into_iter().flat_map(|part| part.drafts).collect();
    let naming = Naming::over(dialect, drafts.iter().map(|draft| &draft.traits));
    let custom = drafts.iter().filter(|draft| matches!(draft.traits, Traits::Custom(_))).count();
    let finish = |(draft, index): (Draft, _)| draft.finish(&naming, dialect, index);
    let (records, tree) = rayon::join(
        || drafts.into_par_iter().zip(indices.concat()).map(finish).collect::<Result<Vec<_>>>(),
        || msgpack::pack(&tree::write(&library, true, &|it| indices[it.file][it.position])),
    );
    let records = records?;
    let root = map!(
        "solutions" => Node::list(records.iter().map(|record| Value::Packed(record))),
        "library" => Value::Packed(&tree),
        "version" => dialect.version(),
    );
    let tables = library.nodes().filter_map(|node| match node {
        Library::Table(table) => Some(table.entries().len()),
        _ => None,
    });
    Ok(Built {
        dat: msgpack::pack(&root),
        solutions: records.len(),
        sizes: tables.sum(),
        unconfigured_custom_kernels: if options.custom_kernels.is_some() { 0 } else { custom },
    })
}

fn merge(parts: &[Part], paths: &[PathBuf]) -> Result<Library<Slot>> {
    let libraries = || parts.iter().map(|part| part.library.clone());
    // Only one file at a time shows which is at fault.
    Library::merge_all(libraries()).or_else(|_| {
        let join = |all: Library<_>, (one, path): (_, &PathBuf)| all.merge(one).in_file(path);
        libraries().zip(paths).try_fold(Library::default(), join)
    })
}

/// The index of each solution of each file.
fn number(parts: &[Part]) -> Vec<Vec<i64>> {
    let kept = parts.iter().take(1).flat_map(|part| &part.drafts).filter_map(|it| it.stated_index);
    let (mut last, mut taken) = (kept.max().map_or(-1, i64::from), FxHashSet::default());
    let mut index = |file, draft: &Draft| match draft.stated_index {
        Some(index) if file == 0 && taken.insert(index) => index.into(),
        _ => {
            last += 1;
            last
        }
    };
    let files = parts.iter().enumerate();
    files.map(|(file, part)| part.drafts.iter().map(|it| index(file, it)).collect()).collect()
}

/// A solution by where it stands, until it has an index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Slot {
    file: usize,
    position: usize,
}

impl crate::Solution for Slot {
    type Predicate = Predicate;

    fn requirements(&self) -> &[Predicate] {
        &[]
    }
}

/// What is kept of one logic file.
struct Part {
    dialect: Dialect,
    drafts: Vec<Draft>,
    library: Library<Slot>,
}

struct Draft {
    stated_index: Option<u32>,
    traits: Traits,
    record: Box<[u8]>,
}

impl Draft {
    fn finish(self, naming: &Naming, dialect: Dialect, index: i64) -> Result<Vec<u8>> {
        let mut fields = vec![("name", naming.solution_name(&self.traits).into())];
        if dialect == Dialect::Lite {
            fields.push(("kernelName", naming.kernel_name(&self.traits).into()));
        }
        fields.push(("index", index.into()));
        msgpack::join_maps(&Node::map(fields), &self.record)
    }
}

impl Part {
    fn read(path: &Path, file: usize, custom_kernels: Option<&Path>) -> Result<Self> {
        let bytes = files::read(path)?;
        let text = decode(&bytes);
        let root = yaml::parse(&text)?;
        let logic = Logic::read(&root)?;
        let (recorder, name) =
            (Recorder::new(&logic), type_name(&logic.problem_type, logic.dialect));
        let draft = |solution| {
            let folder = custom_kernels.filter(|_| custom::name(solution).is_some());
            let packed = folder.map(|folder| custom::configured(solution, folder)).transpose()?;
            let configured =
                packed.as_ref().map(|it| msgpack::parse(it, msgpack::WHOLE)).transpose()?;
            let (settings, tile) =
                Settings::derive(configured.as_ref().unwrap_or(solution), &logic)?;
            Result::<_>::Ok(Draft {
                stated_index: settings
                    .optional::<i64>("SolutionIndex")?
                    .and_then(|it| it.try_into().ok()),
                traits: Traits::of(&settings, &tile, &name)?,
                record: recorder.record(&settings, &tile)?.into(),
            })
        };
        let numbered = logic.solutions.par_iter().enumerate().with_min_len(64);
        let drafts: Vec<_> =
            numbered.map(|(at, it)| draft(it).in_part(format_args!("solution {at}"))).collect();
        let drafts = drafts.into_iter().collect::<Result<_>>()?;
        Ok(Self { dialect: logic.dialect, drafts, library: chain(&logic, file)? })
    }
}

/// The file's own library: hardware, operation, metric, variant, types, and then its sizes.
fn chain(logic: &Logic, file: usize) -> Result<Library<Slot>> {
    let anything = || guards::named("TruePred");
    let flagged = |is_on, name| if is_on { guards::named(name) } else { anything() };
    let metric = match logic.metric.filter(|it| it.as_text() != Some("DeviceEfficiency")) {
        Some(metric) => Node { line: metric.line, ..map!("type" => metric) },
        None => anything(),
    };
    let mut levels = vec![metric];
    if logic.dialect == Dialect::Tensile {
        levels.push(flagged(logic.fp16_alt, "Fp16AltImpl"));
        levels.push(flagged(logic.fp16_alt_round, "Fp16AltImplRound"));
    }
    levels.push(guards::of_row(&logic.problem_type, logic.dialect));
    let mut library = selection(logic, file)?;
    for level in levels.iter().rev() {
        library = library.when(level.read()?);
    }
    let property = map!("type" => "OperationIdentifier").read()?;
    let branches = [(logic.problem_type.indices.operation(), library)].into();
    let device =
        logic.arch.map_or_else(anything, |it| guards::device(it, logic.cu_count, logic.is_apu));
    Ok(Library::Map(Map { property, branches }).when(device.read()?))
}

fn selection(logic: &Logic, file: usize) -> Result<Library<Slot>> {
    let slot = |position| Slot { file, position };
    match logic.selection {
        Selection::Table { index_order, rows, distance } => {
            let distance = distance.read()?;
            let (columns, properties) = key_columns(index_order, distance, logic.dialect)?;
            let entry = |row| {
                let (sizes, position, speed) = logic.size_row(row)?;
                let size = |&at: &usize| {
                    sizes.get(at).ok_or_else(|| row.unexpected("four sizes"))?.read::<u64>()
                };
                let key = columns.iter().map(size).collect::<Result<Key>>()?;
                let speed = if distance == Distance::Grid { 0.0 } else { speed };
                Ok(Entry { key, solution: slot(position), speed })
            };
            let entries = rows.iter().map(entry).collect::<Result<Vec<_>>>()?;
            let table = Table::new(properties, distance, entries).on_line(index_order.line)?;
            let name = if distance == Distance::Equality { "EqualityMatching" } else { "TruePred" };
            Ok(Library::Table(table).when(name.parse()?))
        }
        Selection::Forests(forests) => {
            let row = |forest: &Node| {
                let trees = forest.field::<&[Node]>("trees")?.iter().map(|tree| {
                    Ok(Tree {
                        splits: tree::splits(tree)?,
                        solution: logic.position(tree.field("solution")?).map(slot)?,
                    })
                });
                let trees = trees.collect::<Result<_>>()?;
                let fallback =
                    forest.get("fallback").map(|it| logic.position(it).map(slot)).transpose()?;
                let region = guards::all(forest.field::<&[Node]>("region")?.to_vec()).read()?;
                let built = Forest::new(forest.field("features")?, trees, fallback);
                Ok((region, Library::Forest(built.on_line(forest.line)?)))
            };
            Ok(Library::rows(forests.iter().map(row).collect::<Result<Vec<_>>>()?))
        }
        Selection::FreeSize => {
            let solutions = (0..logic.solutions.len()).map(slot).collect();
            Ok(Library::Unranked(solutions).when("FreeSizeMatching".parse()?))
        }
    }
}

/// Which of a row's sizes make its key, and what they are. The index order names each column.
fn key_columns(
    index_order: &Node,
    distance: Distance,
    dialect: Dialect,
) -> Result<(Vec<usize>, Vec<Property>)> {
    let has_batch =
        distance == Distance::Equality || (distance == Distance::Grid && dialect == Dialect::Lite);
    let order = index_order.read::<Vec<i64>>().in_part("the index order")?;
    let columns = order.into_iter().enumerate().filter_map(|(column, index)| {
        let name = match index {
            0 if has_batch => "BatchSize",
            1 => "BoundSize",
            2 => "FreeSizeA",
            3 => "FreeSizeB",
            _ => return None,
        };
        Some(map!("type" => name, "index" => 0).read::<Property>().map(|it| (column, it)))
    });
    columns.collect()
}
