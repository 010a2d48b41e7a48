//! Finds the parts of one logic file.

use super::{
    Release,
    dialect::Dialect,
    problem_type::{ProblemType, TypeCodes},
};
use crate::tensile::{
    Arch,
    document::{Node, Value, yaml},
    error::{Cause, Error, Locate, Result},
};

/// The parts of a logic file, in its list form or its map form.
pub(super) struct Logic<'n, 'a> {
    pub(super) dialect: Dialect,
    /// What it is read for. Tensile's files do not depend on it.
    pub(super) release: Release,
    pub(super) version: Option<&'n str>,
    /// `None` for the fallback.
    pub(super) arch: Option<Arch>,
    pub(super) cu_count: Option<u32>,
    pub(super) is_apu: Option<bool>,
    /// The PCI ids that it is for, on an architecture whose chips TensileLite tells apart.
    pub(super) chips: Vec<u16>,
    pub(super) problem_type: ProblemType,
    pub(super) solutions: &'n [Node<'a>],
    /// The parameters that its solutions leave out.
    pub(super) defaults: Option<&'n Node<'a>>,
    pub(super) metric: Option<&'n Node<'a>>,
    pub(super) fp16_alt: bool,
    pub(super) fp16_alt_round: bool,
    pub(super) selection: Selection<'n, 'a>,
}

pub(super) enum Selection<'n, 'a> {
    Table { index_order: &'n Node<'a>, rows: &'n [Node<'a>], distance: &'n Node<'a> },
    Forests(&'n [Node<'a>]),
    FreeSize,
    Predicted,
}

/// Positions in the list form.
pub(super) const SOLUTIONS: usize = 5;
pub(super) const SIZES: usize = 7;
const DEFAULTS: usize = 12;

const VERSION: &str = "MinimumRequiredVersion";
const GFX950_CHIPS: [u16; 8] = [0x75a0, 0x75b0, 0x75a2, 0x75b2, 0x75a3, 0x75b3, 0x75a8, 0x75b8];

static EUCLIDEAN: Node =
    Node { value: Value::Text(std::borrow::Cow::Borrowed("Euclidean")), line: 0 };

impl<'n, 'a> Logic<'n, 'a> {
    pub(super) fn read(root: &'n Node<'a>, release: Release) -> Result<Self> {
        match &root.value {
            Value::List(items) if items.len() > SIZES => Self::from_list(items, release),
            Value::Map(_) if root.get("Solutions").is_some() => Self::from_map(root, release),
            _ => {
                let cause =
                    "not a logic file: a list of 8 items or more, or a map with `Solutions`";
                Err(Error::at(root.line, Cause::Syntax(cause.into())))
            }
        }
    }

    fn from_list(items: &'n [Node<'a>], release: Release) -> Result<Self> {
        let stated = |at: usize| items.get(at).filter(|item| item.as_text().is_some());
        let says = |at, word| stated(at).and_then(Node::as_text) == Some(word);
        // Item 11 is Tensile's `Fp16AltImpl`, or TensileLite's kind of library.
        let kind = stated(11).filter(|_| !says(11, "Fp16AltImpl"));
        let dialect = if kind.is_some() { Dialect::Lite } else { Dialect::of(&items[4]) };
        let selection = match kind.and_then(Node::as_text) {
            Some("FreeSize") => Selection::FreeSize,
            Some("Prediction") => Selection::Predicted,
            _ => Selection::Table {
                index_order: &items[6],
                rows: items_or_none(&items[SIZES]).in_part("the size table")?,
                distance: kind.or(stated(12)).unwrap_or(&EUCLIDEAN),
            },
        };
        // A few of hipBLASLt's files have the map in quotes.
        let quoted = items[2].as_text().filter(|text| text.starts_with('{'));
        let unquoted = quoted.map(yaml::parse).transpose().on_line(items[2].line)?;
        let hardware = unquoted.as_ref().unwrap_or(&items[2]);
        let is_bare = hardware.as_text().is_some();
        let arch = arch(if is_bare { hardware } else { hardware.field("Architecture")? })?;
        let release = dialect.release(release);
        Ok(Self {
            dialect,
            release,
            arch,
            version: items[0].get(VERSION).and_then(Node::as_text),
            chips: chips(Some(&items[3]), arch, dialect),
            defaults: items.get(DEFAULTS).filter(|it| matches!(it.value, Value::Map(_))),
            cu_count: hardware.get("CUCount").map(Node::read).transpose()?,
            is_apu: hardware.get("IsAPU").map(Node::read).transpose()?,
            problem_type: ProblemType::read(&items[4], TypeCodes::of(dialect, release, arch))?,
            solutions: items_or_none(&items[SOLUTIONS]).in_part("the solutions")?,
            metric: stated(10),
            fp16_alt: says(11, "Fp16AltImpl"),
            fp16_alt_round: says(13, "Fp16AltImplRound"),
            selection,
        })
    }

    fn from_map(root: &'n Node<'a>, release: Release) -> Result<Self> {
        let problem_type = root.field("ProblemType")?;
        let kind: &Node = root.field("LibraryType")?;
        let is_lite = root.get("DefaultSolution").is_some();
        let dialect = if is_lite { Dialect::Lite } else { Dialect::of(problem_type) };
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
            "Prediction" => Selection::Predicted,
            "Equality" | "GridBased" | "Range" => Selection::Table {
                index_order: root.field("IndexOrder")?,
                rows: root.optional("ExactLogic")?.unwrap_or_default(),
                distance: kind,
            },
            other => return Err(kind.unknown("library type", other)),
        };
        let (arch, release) = (arch(root.field("ArchitectureName")?)?, dialect.release(release));
        Ok(Self {
            dialect,
            release,
            arch,
            version: root.get(VERSION).and_then(Node::as_text),
            chips: chips(root.get("DeviceNames"), arch, dialect),
            defaults: root.get("DefaultSolution"),
            cu_count: root.optional("CUCount")?,
            is_apu: root.optional("IsAPU")?,
            problem_type: ProblemType::read(problem_type, TypeCodes::of(dialect, release, arch))?,
            solutions: root.field("Solutions")?,
            metric: root.get("PerfMetric"),
            fp16_alt: root.optional("Fp16AltImpl")?.unwrap_or(false),
            fp16_alt_round: root.optional("Fp16AltImplRound")?.unwrap_or(false),
            selection,
        })
    }

    pub(super) fn has_ranges(&self) -> bool {
        matches!(self.selection, Selection::Table { distance, .. } if distance.as_text() == Some("Range"))
    }

    /// The position in the solution list that a node holds.
    pub(super) fn position(&self, node: &Node) -> Result<usize> {
        let position = node.read().ok().filter(|&at| at < self.solutions.len());
        position.ok_or_else(|| node.unexpected("the position of one of the file's solutions"))
    }

    /// A row of the size table: `[sizes, [solution, speed]]`.
    pub(super) fn size_row(&self, row: &'n Node<'a>) -> Result<(&'n [Node<'a>], usize, f64)> {
        let malformed = || row.unexpected("a row `[sizes, [solution, speed]]`");
        let [sizes, answer] = row.read::<&[Node]>()? else { return Err(malformed()) };
        let (solution, rest) = answer.read::<&[Node]>()?.split_first().ok_or_else(malformed)?;
        let speed = rest.first().filter(|speed| !speed.is_null()).map_or(Ok(0.0), Node::read)?;
        Ok((sizes.read()?, self.position(solution)?, speed))
    }
}

/// The known chips among names such as `Device 75a0`.
fn chips(names: Option<&Node>, arch: Option<Arch>, dialect: Dialect) -> Vec<u16> {
    let names = names.filter(|_| arch == Some(Arch::GFX950) && dialect == Dialect::Lite);
    let listed = names.map_or(&[][..], |it| it.read().unwrap_or(std::slice::from_ref(it)));
    let id = |name: &Node| u16::from_str_radix(name.as_text()?.strip_prefix("Device ")?, 16).ok();
    listed.iter().filter_map(id).filter(|chip| GFX950_CHIPS.contains(chip)).collect()
}

fn arch(name: &Node) -> Result<Option<Arch>> {
    (name.as_text() != Some("fallback")).then(|| name.read()).transpose()
}

fn items_or_none<'n, 'a>(list: &'n Node<'a>) -> Result<&'n [Node<'a>]> {
    if list.is_null() { Ok(&[]) } else { list.read() }
}
