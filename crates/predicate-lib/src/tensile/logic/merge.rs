//! Folding newly tuned sizes into a logic file: the job of TensileMergeLibrary.

use std::{collections::BTreeSet, path::Path};

use core_types::table::decode;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    Release, derived,
    dialect::Dialect,
    file::{Logic, SIZES, SOLUTIONS, Selection},
    naming::Traits,
    settings::Settings,
    type_names::type_name,
};
use crate::tensile::{
    document::{Node, Value, yaml},
    error::{Cause, Locate, Result},
    files,
};

/// The parameters that change a kernel's code or its launch, and that came after TensileLite 4.33.
const LATER: &str = "AdaptiveGemm AdaptiveGemmGSUA AdaptiveGemmNTAB AssertFree1DivByMT1LowbitGT1 \
    AssertKRingShiftTailWrapOnly BAddrInterleave ClusterDim CompactLoopStore DirectToLdsA \
    DirectToLdsB DirectToLdsMetadata DirectToVgprMXSA DirectToVgprMXSB DtlPlusLdsBuf \
    ExtraLatencyForLR ExtraMiLatencyLeft HalfPLR InitCIterWmma KRingShift LDSTrInst \
    LdsBlockSizePerPadMXSA LdsBlockSizePerPadMXSB LdsPadMXSA LdsPadMXSB LocalReadVectorWidthA \
    LocalReadVectorWidthB MXLoadInst MXScaleFormat MbskPrefetchMethod MinGRIncPerMfma \
    NonTemporalMXSA NonTemporalMXSB PrefetchAcrossPersistent PrefetchGL2 SFCWGM \
    ScheduleGROverBarrier SpaceFillingAlgo StreamKFixupTreeReduction StreamKForceDPOnly \
    SwInstructionPrefetch SwapGlobalReadOrder TDMInst TailloopInNll TransposeLDSMetadata \
    UseCustomMainLoopSchedule UseDualFMAC UsePLRPack UseSubtileImpl WaveSplitK";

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
    let ours = Logic::read(&root, Release::V0_10).in_file(base)?;
    let theirs = Logic::read(&new_root, Release::V0_10).in_file(new)?;
    check_alike(&ours, &theirs).in_file(new)?;
    let tuned = rayon::join(|| Tuned::read(&ours, options), || Tuned::read(&theirs, options));
    let (mut tuned, addition) = (tuned.0.in_file(base)?, tuned.1.in_file(new)?);
    let mut merged = MergedLogic::default();
    tuned.absorb(addition, options, &mut merged);

    let mut is_used = vec![tuned.is_free; tuned.kernels.len()];
    tuned.rows.iter().for_each(|row| is_used[row.kernel] = true);
    let (old, added) = is_used.split_at(ours.solutions.len());
    merged.kernels_removed = old.iter().filter(|&&is_used| !is_used).count();
    merged.kernels_added = added.iter().filter(|&&is_used| is_used).count();
    let (mut solutions, mut positions) = (Vec::new(), Vec::new());
    for (kernel, is_used) in tuned.kernels.iter().zip(is_used) {
        positions.push(solutions.len() as i64);
        solutions.extend(is_used.then(|| kernel.in_file_with(ours.defaults, solutions.len())));
    }
    let rows = tuned.rows.iter().map(|row| {
        let answer = [positions[row.kernel].into(), Node::from(row.speed)];
        [Node::list(row.size.sizes.iter().copied()), answer.into()]
    });
    let solutions = solutions.into_iter().collect::<Result<Vec<_>>>().in_file(new)?;
    let rows = (!tuned.is_free).then(|| Node::list(rows));
    replace(&mut root, Node::list(solutions), rows);
    merged.yaml = yaml::to_string(&root);
    Ok(merged)
}

/// The text of a logic file that has no base to merge into, once it is known to be logic.
pub fn copy_logic(new: &Path) -> Result<MergedLogic> {
    let bytes = files::read(new)?;
    let text = decode(&bytes);
    let root = yaml::parse(&text).in_file(new)?;
    let logic = Logic::read(&root, Release::V0_10).in_file(new)?;
    let sizes_added =
        if let Selection::Table { rows, .. } = logic.selection { rows.len() } else { 0 };
    let kernels_added = logic.solutions.len();
    Ok(MergedLogic { yaml: text.to_string(), sizes_added, kernels_added, ..MergedLogic::default() })
}

fn check_alike(base: &Logic, new: &Logic) -> Result<()> {
    let describe = |logic: &Logic| {
        let arch = logic.arch.map_or("the fallback".into(), |arch| arch.to_string());
        let kind = match logic.selection {
            Selection::FreeSize => "free sizes of ",
            Selection::Predicted => "predictions of ",
            _ if logic.has_ranges() => "ranges of ",
            _ => "",
        };
        format!("{kind}{} on {arch}", type_name(logic))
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
    /// A file of free sizes or predictions has no rows, and uses all its kernels.
    is_free: bool,
}

#[derive(Clone)]
struct Kernel<'n, 'a> {
    solution: &'n Node<'a>,
    /// Those of its own file.
    defaults: Option<&'n Node<'a>>,
    traits: Identity,
    tag: Tag,
}

/// What the names of TensileLite 4.33 and Tensile list, the name of a hand-written kernel, and the
/// values of later parameters.
type Identity = (Traits, Option<String>, String);

struct Row {
    size: Size,
    kernel: usize,
    speed: f64,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Size {
    /// A range has -1 for no bound.
    sizes: Vec<i64>,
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
            let (settings, tile) = derived::settings(solution, logic)?;
            let asserted = ["AssertAlphaValue", "AssertBetaValue", "AssertCEqualsD"]
                .map(|key| settings.number(key).unwrap_or(0));
            let tag = Tag { uses_matrix_unit: settings.instruction()?.is_some(), asserted };
            let tag = if options.solution_tags { tag } else { Tag::default() };
            let traits = (
                Traits::listing(&settings, &tile, "", Release::V0_10)?,
                settings.custom_name().map(String::from),
                later_parameters(&settings, logic.defaults),
            );
            Result::<_>::Ok(Kernel { solution, defaults: logic.defaults, traits, tag })
        };
        let numbered = logic.solutions.iter().enumerate();
        let kernels = numbered.map(|(at, it)| kernel(it).in_part(format_args!("solution {at}")));
        let kernels = kernels.collect::<Result<Vec<_>>>()?;
        let (rows, is_free) = match logic.selection {
            Selection::Table { rows, .. } => (rows, false),
            Selection::FreeSize | Selection::Predicted => (&[][..], true),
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
        if !options.keep_leading_dimensions && !logic.has_ranges() {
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

/// A file with defaults of its own lists every parameter there, which [`LATER`] may yet lack.
fn later_parameters(settings: &Settings, defaults: Option<&Node>) -> String {
    let listed = defaults.and_then(|it| it.read::<&[(Node, Node)]>().ok()).unwrap_or_default();
    let listed = listed.iter().filter_map(|(key, _)| key.as_text());
    let keys: BTreeSet<_> = LATER.split(' ').chain(listed).collect();
    let is_later = |key: &&str| {
        settings.dialect == Dialect::Lite && !Dialect::Lite.defaults().contains_key(*key)
    };
    let is_on = |value: &&Node| !matches!(value.read::<i64>(), Ok(0 | -1));
    let stated = |key| settings.node(key).filter(is_on).map(|value| format!("{key}{value}"));
    keys.into_iter().filter(is_later).filter_map(stated).collect()
}

impl<'a> Kernel<'_, 'a> {
    /// Its solution at a position in a file with these defaults, which it must not fall under
    /// where its own file's differ.
    fn in_file_with(&self, defaults: Option<&Node<'a>>, position: usize) -> Result<Node<'a>> {
        let fields = |map: Option<&Node<'a>>| {
            map.map_or(Ok(Vec::new()), |it| it.read::<&[_]>().map(<[_]>::to_vec))
        };
        let mut stated: Vec<(Node, Node)> = fields(Some(self.solution))?;
        if self.defaults != defaults {
            let first_defaults = fields(defaults)?.into_iter().filter_map(|(key, _)| {
                let value = Dialect::Lite.defaults().get(key.as_text()?)?;
                Some((key, value.clone()))
            });
            for field in fields(self.defaults)?.into_iter().chain(first_defaults) {
                if !stated.iter().any(|(key, _)| *key == field.0) {
                    stated.push(field);
                }
            }
        }
        let index = Node::from(position as i64);
        match stated.iter_mut().rfind(|(key, _)| key.as_text() == Some("SolutionIndex")) {
            Some((_, value)) => *value = index,
            None => stated.push(("SolutionIndex".into(), index)),
        }
        Ok(Node::map(stated))
    }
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
        if root.get("Library").is_some() {
            put(root.get_mut("Library").and_then(|library| library.get_mut("table")), rows);
        } else {
            put(root.get_mut("ExactLogic"), rows);
        }
    }
}
