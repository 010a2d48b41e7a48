//! Logic files: what tuning found for one problem type on one kind of device.

mod build;
mod custom;
mod guards;
mod lite;
mod merge;
mod naming;
mod problem_type;
mod record;
mod settings;
mod tensile;

pub use build::{BuildOptions, Built, build};
pub use merge::{MergeOptions, MergedLogic, merge_logic};

use self::problem_type::ProblemType;
use super::{
    Arch,
    document::{Node, Value},
    error::{Cause, Error, Locate, Result},
};

/// Which of the two forks of Tensile a file is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
enum Dialect {
    /// rocBLAS's.
    Tensile,
    /// hipBLASLt's.
    #[strum(to_string = "TensileLite")]
    Lite,
}

/// The parts of a logic file, in its list form or its map form.
struct Logic<'n, 'a> {
    dialect: Dialect,
    /// `None` for the fallback.
    arch: Option<Arch>,
    cu_count: Option<u32>,
    is_apu: Option<bool>,
    problem_type: ProblemType,
    solutions: &'n [Node<'a>],
    metric: Option<&'n Node<'a>>,
    fp16_alt: bool,
    fp16_alt_round: bool,
    selection: Selection<'n, 'a>,
}

enum Selection<'n, 'a> {
    Table { index_order: &'n Node<'a>, rows: &'n [Node<'a>], distance: &'n Node<'a> },
    Forests(&'n [Node<'a>]),
    FreeSize,
}

/// Positions in the list form.
const SOLUTIONS: usize = 5;
const SIZES: usize = 7;

static EUCLIDEAN: Node =
    Node { value: Value::Text(std::borrow::Cow::Borrowed("Euclidean")), line: 0 };

impl<'n, 'a> Logic<'n, 'a> {
    fn read(root: &'n Node<'a>) -> Result<Self> {
        match &root.value {
            Value::List(items) if items.len() > SIZES => Self::from_list(items),
            Value::Map(_) if root.get("Solutions").is_some() => Self::from_map(root),
            _ => {
                let cause =
                    "not a logic file: a list of 8 items or more, or a map with `Solutions`";
                Err(Error::at(root.line, Cause::Syntax(cause.into())))
            }
        }
    }

    fn from_list(items: &'n [Node<'a>]) -> Result<Self> {
        let stated = |at: usize| items.get(at).filter(|item| item.as_text().is_some());
        let says = |at, word| stated(at).and_then(Node::as_text) == Some(word);
        // Item 11 is Tensile's `Fp16AltImpl`, or TensileLite's kind of library.
        let kind = stated(11).filter(|_| !says(11, "Fp16AltImpl"));
        let dialect = if kind.is_some() { Dialect::Lite } else { Dialect::of(&items[4]) };
        let selection = match says(11, "FreeSize") {
            true => Selection::FreeSize,
            false => Selection::Table {
                index_order: &items[6],
                rows: items_or_none(&items[SIZES]).in_part("the size table")?,
                distance: kind.or(stated(12)).unwrap_or(&EUCLIDEAN),
            },
        };
        let hardware = &items[2];
        let is_bare = hardware.as_text().is_some();
        Ok(Self {
            dialect,
            arch: arch(if is_bare { hardware } else { hardware.field("Architecture")? })?,
            cu_count: hardware.get("CUCount").map(Node::read).transpose()?,
            is_apu: hardware.get("IsAPU").map(Node::read).transpose()?,
            problem_type: ProblemType::read(&items[4], dialect)?,
            solutions: items_or_none(&items[SOLUTIONS]).in_part("the solutions")?,
            metric: stated(10),
            fp16_alt: says(11, "Fp16AltImpl"),
            fp16_alt_round: says(13, "Fp16AltImplRound"),
            selection,
        })
    }

    fn from_map(root: &'n Node<'a>) -> Result<Self> {
        let problem_type = root.field("ProblemType")?;
        let dialect = Dialect::of(problem_type);
        let kind: &Node = root.field("LibraryType")?;
        let selection = match kind.read()? {
            "Matching" => {
                let library: &Node = root.field("Library")?;
                Selection::Table {
                    index_order: library.field("indexOrder")?,
                    rows: library.optional("table")?.unwrap_or_default(),
                    distance: library.get("distance").unwrap_or(&EUCLIDEAN),
                }
            }
            "DecisionTree" => Selection::Forests(root.field("Library")?),
            "FreeSize" => Selection::FreeSize,
            other => return Err(kind.unknown("library type", other)),
        };
        Ok(Self {
            dialect,
            arch: arch(root.field("ArchitectureName")?)?,
            cu_count: root.optional("CUCount")?,
            is_apu: root.optional("IsAPU")?,
            problem_type: ProblemType::read(problem_type, dialect)?,
            solutions: root.field("Solutions")?,
            metric: root.get("PerfMetric"),
            fp16_alt: root.optional("Fp16AltImpl")?.unwrap_or(false),
            fp16_alt_round: root.optional("Fp16AltImplRound")?.unwrap_or(false),
            selection,
        })
    }

    /// The position in the solution list that a node holds.
    fn position(&self, node: &Node) -> Result<usize> {
        let position = node.read().ok().filter(|&at| at < self.solutions.len());
        position.ok_or_else(|| node.unexpected("the position of one of the file's solutions"))
    }

    /// A row of the size table: `[sizes, [solution, speed]]`.
    fn size_row(&self, row: &'n Node<'a>) -> Result<(&'n [Node<'a>], usize, f64)> {
        let malformed = || row.unexpected("a row `[sizes, [solution, speed]]`");
        let [sizes, answer] = row.read::<&[Node]>()? else { return Err(malformed()) };
        let (solution, rest) = answer.read::<&[Node]>()?.split_first().ok_or_else(malformed)?;
        let speed = rest.first().filter(|speed| !speed.is_null()).map_or(Ok(0.0), Node::read)?;
        Ok((sizes.read()?, self.position(solution)?, speed))
    }
}

impl Dialect {
    /// Only TensileLite's problem types have epilogues.
    fn of(problem_type: &Node) -> Self {
        let has_epilogue =
            ["UseBias", "Activation"].iter().any(|key| problem_type.get(key).is_some());
        if has_epilogue { Self::Lite } else { Self::Tensile }
    }

    /// The release whose library format is written.
    fn version(self) -> &'static str {
        match self {
            Self::Tensile => "4.44.0",
            Self::Lite => "4.33.0",
        }
    }
}

/// A key with a no-break space in it would pass for an unknown one, and its default be taken.
fn check_keys(map: &Node) -> Result<()> {
    let mut keys = map.read::<&[(Node, Node)]>()?.iter().map(|(key, _)| key);
    let foreign = keys.find(|key| key.as_text().is_some_and(|text| !text.is_ascii()));
    foreign.map_or(Ok(()), |key| Err(key.unexpected("a key of ASCII letters")))
}

fn arch(name: &Node) -> Result<Option<Arch>> {
    (name.as_text() != Some("fallback")).then(|| name.read()).transpose()
}

fn items_or_none<'n, 'a>(list: &'n Node<'a>) -> Result<&'n [Node<'a>]> {
    if list.is_null() { Ok(&[]) } else { list.read() }
}
