//! One logic file's own library: the rows that lead to its kernels, and how one is selected.

use super::{
    Release,
    dialect::Dialect,
    file::{Logic, Selection},
    guards,
};
use crate::{
    Distance, Entry, Forest, Key, Library, Map, Table, Tree,
    tensile::{
        Predicate, Property,
        document::{Node, Value, map},
        error::{Locate, Result},
        tree,
    },
};

/// A use of a solution, until the solution has an index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Slot {
    pub(super) file: usize,
    /// In the file's size table.
    pub(super) row: usize,
    /// In the file's list of solutions.
    pub(super) position: usize,
}

impl crate::Solution for Slot {
    type Predicate = Predicate;

    fn requirements(&self) -> &[Predicate] {
        &[]
    }
}

/// The way to a file's kernels: hardware, operation, metric, variant and types.
pub(super) struct Chain {
    device: Predicate,
    property: Property,
    operation: String,
    levels: Vec<Predicate>,
}

impl Chain {
    pub(super) fn of(logic: &Logic) -> Result<Self> {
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
        levels.push(guards::of_row(logic));
        Ok(Self {
            device: logic.arch.map_or_else(anything, |arch| guards::device(arch, logic)).read()?,
            property: map!("type" => "OperationIdentifier").read()?,
            operation: logic.problem_type.indices.operation(),
            levels: levels.iter().map(Node::read).collect::<Result<_>>()?,
        })
    }

    pub(super) fn leading_to(&self, end: Library<Slot>) -> Library<Slot> {
        let library = self.levels.iter().rev().cloned().fold(end, Library::when);
        let branches = [(self.operation.clone(), library)].into();
        Library::Map(Map { property: self.property.clone(), branches }).when(self.device.clone())
    }
}

pub(super) fn selection(logic: &Logic, file: usize) -> Result<Library<Slot>> {
    let slot = |position| Slot { file, row: 0, position };
    let all = || (0..logic.solutions.len()).map(slot).collect();
    let is_develop = logic.release == Release::Develop;
    match logic.selection {
        Selection::Table { index_order, rows, distance } => {
            let distance = distance.read()?;
            let (columns, properties) = key_columns(index_order, distance, logic.dialect)?;
            let entry = |(number, row)| {
                let (sizes, position, speed) = logic.size_row(row)?;
                let size = |&at: &usize| match sizes.get(at) {
                    Some(Node { value: Value::Int(-1), .. }) if distance == Distance::Range => {
                        Ok(Distance::UNBOUNDED)
                    }
                    Some(size) => size.read::<u64>(),
                    None if distance == Distance::Range => Err(row.unexpected("eight bounds")),
                    None => Err(row.unexpected("four sizes")),
                };
                let key = columns.iter().map(size).collect::<Result<Key>>()?;
                let speed = if distance == Distance::Grid { 0.0 } else { speed };
                Ok(Entry { key, solution: Slot { file, row: number, position }, speed })
            };
            let entries = rows.iter().enumerate().map(entry).collect::<Result<Vec<_>>>()?;
            let table = Table::new(properties, distance, entries).on_line(index_order.line)?;
            let name = match distance {
                Distance::Equality => "EqualityMatching",
                Distance::Range => "RangeMatching",
                _ if is_develop => "GridBasedMatching",
                _ => "TruePred",
            };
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
        Selection::FreeSize => Ok(Library::Unranked(all()).when("FreeSizeMatching".parse()?)),
        // The loader refuses a prediction among no kernels.
        Selection::Predicted if logic.solutions.is_empty() => Ok(Library::rows([])),
        Selection::Predicted => {
            let name = if is_develop { "PredictionMatching" } else { "FreeSizeMatching" };
            Ok(Library::Predicted(all()).when(name.parse()?))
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
            0..8 if distance == Distance::Range => {
                ["FreeSizeA", "FreeSizeB", "BatchSize", "BoundSize"][index as usize / 2]
            }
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
