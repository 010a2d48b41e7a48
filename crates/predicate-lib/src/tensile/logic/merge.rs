//! Folding newly tuned sizes into a logic file: the job of TensileMergeLibrary.

use std::path::Path;

use core_types::table::decode;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    Logic, SIZES, SOLUTIONS, Selection,
    naming::{Traits, type_name},
    settings::Settings,
};
use crate::tensile::{
    document::{Node, Value, yaml},
    error::{Cause, Locate, Result},
    files,
};

/// How [`merge_logic`] settles a size that both files have.
#[derive(Clone, Copy, Debug, Default)]
pub struct MergeOptions {
    /// Take the new kernel even where it is no faster.
    pub force: bool,
    /// Keep the four leading dimensions after a size, and count them as a part of it.
    pub keep_leading_dimensions: bool,
    /// Let a size have a kernel for each kind of restriction: on alpha, on beta, on C being D, and
    /// on the arithmetic unit.
    pub solution_tags: bool,
}

/// A merged logic file, and what changed in the base.
#[derive(Debug, Default)]
pub struct MergedLogic {
    /// The file's text.
    pub yaml: String,
    /// Sizes that the base lacked.
    pub sizes_added: usize,
    /// Sizes that took the new file's kernel and speed.
    pub sizes_replaced: usize,
    /// Sizes of the new file that the base already served as fast.
    pub sizes_refused: usize,
    /// Kernels that the base lacked.
    pub kernels_added: usize,
    /// Kernels of the base that no size uses now.
    pub kernels_removed: usize,
}

/// Folds the sizes and kernels of the logic file `new` into `base`.
///
/// New sizes are added, and known ones replaced if they got faster. Equal kernels are shared and
/// unused ones dropped. Everything else of `base` is kept.
pub fn merge_logic(base: &Path, new: &Path, options: MergeOptions) -> Result<MergedLogic> {
    let (base_bytes, new_bytes) = (files::read(base)?, files::read(new)?);
    let (base_text, new_text) = (decode(&base_bytes), decode(&new_bytes));
    let (base_root, new_root) = rayon::join(|| yaml::parse(&base_text), || yaml::parse(&new_text));
    let (mut root, new_root) = (base_root.in_file(base)?, new_root.in_file(new)?);
    let ours = Logic::read(&root).in_file(base)?;
    let theirs = Logic::read(&new_root).in_file(new)?;
    check_alike(&ours, &theirs).in_file(new)?;
    let tuned = rayon::join(|| Tuned::read(&ours, options), || Tuned::read(&theirs, options));
    let (mut tuned, addition) = (tuned.0.in_file(base)?, tuned.1.in_file(new)?);
    let mut merged = MergedLogic::default();
    tuned.absorb(addition, options, &mut merged);

    let mut is_used = vec![matches!(ours.selection, Selection::FreeSize); tuned.kernels.len()];
    tuned.rows.iter().for_each(|row| is_used[row.kernel] = true);
    let (old, added) = is_used.split_at(ours.solutions.len());
    merged.kernels_removed = old.iter().filter(|&&is_used| !is_used).count();
    merged.kernels_added = added.iter().filter(|&&is_used| is_used).count();
    let (mut solutions, mut positions) = (Vec::new(), Vec::new());
    for (kernel, is_used) in tuned.kernels.iter().zip(is_used) {
        positions.push(solutions.len() as i64);
        solutions.extend(is_used.then(|| numbered(kernel.solution, solutions.len())));
    }
    let rows = tuned.rows.iter().map(|row| {
        let answer = [positions[row.kernel].into(), Node::from(row.speed)];
        [Node::list(row.size.sizes.iter().copied()), answer.into()]
    });
    let rows = (!matches!(ours.selection, Selection::FreeSize)).then(|| Node::list(rows));
    replace(&mut root, Node::list(solutions), rows);
    merged.yaml = yaml::to_string(&root);
    Ok(merged)
}

fn check_alike(base: &Logic, new: &Logic) -> Result<()> {
    let describe = |logic: &Logic| {
        let arch = logic.arch.map_or("the fallback".into(), |arch| arch.to_string());
        let kind =
            if matches!(logic.selection, Selection::FreeSize) { "free sizes of " } else { "" };
        format!("{kind}{} on {arch}", type_name(&logic.problem_type, logic.dialect))
    };
    let (base, new) = (describe(base), describe(new));
    if base == new {
        return Ok(());
    }
    Err(Cause::Conflict(format!("it is for {new}, but the base is for {base}")).into())
}

struct Tuned<'n, 'a> {
    kernels: Vec<Kernel<'n, 'a>>,
    rows: Vec<Row>,
    /// A file of free sizes has no rows, and uses all its kernels.
    is_free: bool,
}

#[derive(Clone)]
struct Kernel<'n, 'a> {
    solution: &'n Node<'a>,
    traits: Traits,
    tag: Tag,
}

struct Row {
    size: Size,
    kernel: usize,
    speed: f64,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Size {
    sizes: Vec<u64>,
    tag: Tag,
}

/// The restrictions of a kernel. The default is none.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Tag {
    uses_matrix_unit: bool,
    /// On alpha, on beta and on C being D; 0 for none.
    asserted: [i64; 3],
}

impl<'n, 'a> Tuned<'n, 'a> {
    fn read(logic: &Logic<'n, 'a>, options: MergeOptions) -> Result<Self> {
        let kernel = |solution| {
            let (settings, tile) = Settings::derive(solution, logic)?;
            let asserted = ["AssertAlphaValue", "AssertBetaValue", "AssertCEqualsD"]
                .map(|key| settings.number(key).unwrap_or(0));
            let tag = Tag { uses_matrix_unit: settings.instruction()?.is_some(), asserted };
            let tag = if options.solution_tags { tag } else { Tag::default() };
            Result::<_>::Ok(Kernel { solution, traits: Traits::of(&settings, &tile, "")?, tag })
        };
        let numbered = logic.solutions.iter().enumerate();
        let kernels = numbered.map(|(at, it)| kernel(it).in_part(format_args!("solution {at}")));
        let kernels = kernels.collect::<Result<Vec<_>>>()?;
        let (rows, is_free) = match logic.selection {
            Selection::Table { rows, .. } => (rows, false),
            Selection::FreeSize => (&[][..], true),
            Selection::Forests(_) => {
                return Err(Cause::Conflict("decision trees have no sizes to merge".into()).into());
            }
        };
        let row = |row| {
            let (sizes, kernel, speed) = logic.size_row(row)?;
            let sizes = sizes.iter().map(Node::read).collect::<Result<_>>()?;
            Ok(Row { size: Size { sizes, tag: kernels[kernel].tag }, kernel, speed })
        };
        let mut rows = rows.iter().map(row).collect::<Result<Vec<_>>>()?;
        if !options.keep_leading_dimensions {
            cut_leading_dimensions(&mut rows);
        }
        Ok(Self { kernels, rows, is_free })
    }

    fn absorb(&mut self, new: Self, options: MergeOptions, counts: &mut MergedLogic) {
        let known: FxHashMap<_, _> = self
            .rows
            .iter()
            .enumerate()
            .map(|(at, row)| (row.size.clone(), (at, row.speed)))
            .collect();
        // Each new kernel stands for the first equal one that is in use.
        let mut in_use: Vec<_> = self.rows.iter().map(|row| row.kernel).collect();
        in_use.extend((0..self.kernels.len()).filter(|_| self.is_free));
        in_use.sort_unstable();
        let mut shared: FxHashMap<_, _> =
            in_use.into_iter().rev().map(|at| (self.kernels[at].traits.clone(), at)).collect();
        let mut adopt = |at: usize| {
            let kernel = &new.kernels[at];
            *shared.entry(kernel.traits.clone()).or_insert_with(|| {
                self.kernels.push(kernel.clone());
                self.kernels.len() - 1
            })
        };
        (0..new.kernels.len()).filter(|_| new.is_free).for_each(|at| _ = adopt(at));
        for row in &new.rows {
            let is_outdone = || {
                row.size
                    .less_restricted()
                    .any(|it| known.get(&it).is_some_and(|it| it.1 > row.speed))
            };
            let mut taken = || Row { size: row.size.clone(), kernel: adopt(row.kernel), ..*row };
            match known.get(&row.size) {
                Some(&(at, speed)) if options.force || row.speed > speed => {
                    self.rows[at] = taken();
                    counts.sizes_replaced += 1;
                }
                None if !is_outdone() => {
                    self.rows.push(taken());
                    counts.sizes_added += 1;
                }
                _ => counts.sizes_refused += 1,
            }
        }
    }
}

impl Size {
    /// This size under each subset of its restrictions.
    fn less_restricted(&self) -> impl Iterator<Item = Self> {
        (0..8).map(|kept: i64| {
            let mut size = self.clone();
            size.tag.asserted = std::array::from_fn(|at| size.tag.asserted[at] * (kept >> at & 1));
            size
        })
    }
}

/// A row that is a duplicate once it is cut is dropped.
fn cut_leading_dimensions(rows: &mut Vec<Row>) {
    let is_long = |row: &Row| row.size.sizes.len() >= 8;
    let mut short: FxHashSet<_> =
        rows.iter().filter(|it| !is_long(it)).map(|it| it.size.clone()).collect();
    rows.retain_mut(|row| {
        if !is_long(row) {
            return true;
        }
        row.size.sizes.truncate(row.size.sizes.len() - 4);
        short.insert(row.size.clone())
    });
}

fn numbered<'a>(solution: &Node<'a>, position: usize) -> Node<'a> {
    let (mut solution, index) = (solution.clone(), Node::from(position as i64));
    if let Some(stated) = solution.get_mut("SolutionIndex") {
        *stated = index;
    } else if let Value::Map(fields) = solution.value {
        solution = Node::map(fields.into_iter().chain([("SolutionIndex".into(), index)]));
    }
    solution
}

fn replace<'a>(root: &mut Node<'a>, solutions: Node<'a>, rows: Option<Node<'a>>) {
    let put = |place: Option<&mut Node<'a>>, node: Option<Node<'a>>| {
        place.into_iter().zip(node).for_each(|(place, node)| *place = node);
    };
    if let Value::List(items) = &mut root.value {
        put(items.get_mut(SOLUTIONS), Some(solutions));
        put(items.get_mut(SIZES), rows);
    } else {
        put(root.get_mut("Solutions"), Some(solutions));
        put(root.get_mut("Library").and_then(|library| library.get_mut("table")), rows);
    }
}
