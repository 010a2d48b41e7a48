//! Logic files, read in parallel into all that does not depend on the other files.

use std::{
    path::{Path, PathBuf},
    sync::{Mutex, PoisonError},
};

use core_types::table::decode;
use rayon::prelude::*;
use rustc_hash::FxHashSet;

use super::{
    Release,
    chain::{self, Chain, Slot},
    custom, derived,
    dialect::Dialect,
    file::Logic,
    naming::{Naming, Traits},
    needs::Need,
    record::Recorder,
    type_names::{part_name, type_name},
};
use crate::{
    Library, Table,
    tensile::{
        Arch,
        document::{Node, msgpack, yaml},
        error::{Cause, Error, Locate, Result, refuse},
        files,
    },
};

/// The files of one build.
pub(super) struct Drafts<'p> {
    pub(super) dialect: Dialect,
    pub(super) release: Release,
    pub(super) files: Vec<FileDraft<'p>>,
    pub(super) naming: Naming,
    has_custom_kernels: bool,
}

/// What is kept of one logic file.
pub(super) struct FileDraft<'p> {
    path: &'p Path,
    dialect: Dialect,
    /// What it was read for.
    release: Release,
    /// The least release that it can be from.
    origin: Release,
    pub(super) arch: Option<Arch>,
    pub(super) part: String,
    pub(super) solutions: Vec<SolutionDraft>,
    pub(super) chain: Chain,
    pub(super) selection: Library<Slot>,
}

pub(super) struct SolutionDraft {
    pub(super) stated_index: Option<u32>,
    pub(super) traits: Traits,
    pub(super) record: Box<[u8]>,
    need: Option<Need>,
}

impl<'p> Drafts<'p> {
    /// An error names every file that is refused.
    pub(super) fn read(paths: &'p [PathBuf], options: BuildOptions) -> Result<Self> {
        // Until the last file is read, a later one may show that the logic is newer.
        let newest = Mutex::new(Release::V0_10);
        let newest = || newest.lock().unwrap_or_else(PoisonError::into_inner);
        let release = || options.release.unwrap_or_else(|| *newest());
        let raise = |least: Release| {
            let mut newest = newest();
            *newest = least.max(*newest);
        };
        let read = |file: usize| {
            let draft = FileDraft::read(&paths[file], file, release(), options);
            draft.inspect(|draft| raise(draft.origin)).in_file(&paths[file])
        };
        // One file a task, since their sizes differ a thousandfold.
        let all = (0..paths.len()).into_par_iter().with_max_len(1).map(read);
        let first: Vec<_> = all.inspect(|_| _ = options.on_read.inspect(|it| it())).collect();
        if predicts_beside_free_sizes(first.iter().flatten()) {
            raise(Release::Develop);
        }
        let is_stale = |it: &FileDraft| it.release != it.dialect.release(release());
        let settled = first.into_par_iter().enumerate().with_max_len(1);
        let settled: Vec<_> = settled
            .map(
                |(file, draft)| if draft.as_ref().is_ok_and(is_stale) { read(file) } else { draft },
            )
            .collect();
        let (mut files, mut errors) = (Vec::<FileDraft>::new(), Vec::new());
        for (draft, path) in settled.into_iter().zip(paths) {
            match draft.and_then(|draft| draft.beside(files.first()).in_file(path)) {
                Ok(draft) => files.push(draft),
                Err(error) => errors.push(error),
            }
        }
        if !errors.is_empty() {
            errors.extend(join(files.iter(), FileDraft::library).1);
        }
        refuse(errors)?;
        let dialect = files.first().map_or(Dialect::Tensile, |file| file.dialect);
        let release = dialect.release(release());
        let traits = files.iter().flat_map(|file| &file.solutions).map(|it| &it.traits);
        let naming = Naming::over(dialect, release, traits);
        Ok(Self {
            dialect,
            release,
            files,
            naming,
            has_custom_kernels: options.custom_kernels.is_some(),
        })
    }

    /// The release, if the files are hipBLASLt's.
    pub(super) fn lite_release(&self) -> Option<Release> {
        (self.dialect == Dialect::Lite).then_some(self.release)
    }

    pub(super) fn unconfigured_custom_kernels(&self) -> usize {
        let solutions = self.files.iter().flat_map(|file| &file.solutions);
        solutions
            .filter(|it| !self.has_custom_kernels && matches!(it.traits, Traits::Custom(_)))
            .count()
    }

    pub(super) fn sizes(&self) -> usize {
        let nodes = self.files.iter().flat_map(|file| file.selection.nodes());
        nodes
            .map(|node| if let Library::Table(table) = node { table.entries().len() } else { 0 })
            .sum()
    }

    /// A solution's whole record in MessagePack.
    pub(super) fn finish(&self, solution: &SolutionDraft, index: i64) -> Result<Vec<u8>> {
        let mut fields = vec![("name", self.naming.solution_name(&solution.traits).into())];
        if self.dialect == Dialect::Lite {
            fields.push(("kernelName", self.naming.kernel_name(&solution.traits).into()));
        }
        fields.push(("index", index.into()));
        msgpack::join_maps(&Node::map(fields), &solution.record)
    }

    /// Puts the rows of problem types in the order of hipBLASLt's lazy libraries: the shortest name
    /// of a part first, so that a plain GEMM gets a plain kernel.
    pub(super) fn put_plain_kernels_first(&self, library: &mut Library<Slot>) {
        match library {
            _ if self.dialect == Dialect::Tensile => {}
            Library::Rows(rows) if rows.iter().any(|row| row.predicate.name() == "And") => {
                rows.sort_by_cached_key(|row| {
                    let file = row.library.solutions().first().map(|slot| slot.file);
                    file.map(|file| (self.files[file].part.len(), file))
                });
            }
            Library::Rows(rows) => {
                rows.iter_mut().for_each(|row| self.put_plain_kernels_first(&mut row.library));
            }
            Library::Map(map) => {
                map.branches.values_mut().for_each(|branch| self.put_plain_kernels_first(branch));
            }
            _ => {}
        }
    }
}

/// Whether one part has both kinds of library, which hipBLASLt 1.1 has only one row for.
fn predicts_beside_free_sizes<'f>(files: impl Iterator<Item = &'f FileDraft<'f>> + Clone) -> bool {
    let parts_with = |is_wanted: fn(&Library<Slot>) -> bool| -> FxHashSet<_> {
        files.clone().filter(|it| it.selection.nodes().any(is_wanted)).map(|it| &it.part).collect()
    };
    let predicted = parts_with(|node| matches!(node, Library::Predicted(_)));
    !predicted.is_disjoint(&parts_with(|node| matches!(node, Library::Unranked(_))))
}

/// A library of each file, merged, and an error for each file that cannot join the others.
pub(super) fn join<'f, 'p: 'f>(
    files: impl Iterator<Item = &'f FileDraft<'p>> + Clone,
    library: impl Fn(&'f FileDraft<'p>) -> Library<Slot>,
) -> (Library<Slot>, Vec<Error>) {
    if let Ok(all) = Library::merge_all(files.clone().map(&library)) {
        return (all, Vec::new());
    }
    // Only one file at a time shows which are at fault, and only the shape of its library counts.
    let (mut all, mut errors) = (Library::default(), Vec::new());
    for file in files {
        match all.clone().merge(without_sizes(library(file))).in_file(file.path) {
            Ok(more) => all = more,
            Err(error) => errors.push(error),
        }
    }
    (all, errors)
}

fn without_sizes(library: Library<Slot>) -> Library<Slot> {
    match library {
        Library::Rows(rows) => {
            Library::rows(rows.into_iter().map(|row| (row.predicate, without_sizes(row.library))))
        }
        Library::Map(mut map) => {
            map.branches.values_mut().for_each(|it| *it = without_sizes(std::mem::take(it)));
            Library::Map(map)
        }
        Library::Table(table) => {
            let empty = Table::new(table.properties().to_vec(), table.distance(), []);
            Library::Table(empty.unwrap_or(table))
        }
        leaf => leaf,
    }
}

impl<'p> FileDraft<'p> {
    fn read(path: &'p Path, file: usize, release: Release, options: BuildOptions) -> Result<Self> {
        let bytes = files::read(path)?;
        let text = decode(&bytes);
        let root = yaml::parse(&text)?;
        let logic = Logic::read(&root, release)?;
        let (recorder, name) = (Recorder::new(&logic), type_name(&logic));
        let draft = |solution: &Node| {
            let is_custom = custom::name_in(|key| solution.get(key)).is_some();
            let folder = options.custom_kernels.filter(|_| is_custom);
            let packed = folder.map(|folder| custom::configured(solution, folder)).transpose()?;
            let configured =
                packed.as_ref().map(|it| msgpack::parse(it, msgpack::WHOLE)).transpose()?;
            let (settings, tile) =
                derived::settings(configured.as_ref().unwrap_or(solution), &logic)?;
            let stated_index = settings.optional::<i64>("SolutionIndex")?;
            Result::<_>::Ok(SolutionDraft {
                stated_index: stated_index.and_then(|it| it.try_into().ok()),
                traits: Traits::of(&settings, &tile, &name)?,
                record: recorder.record(&settings, &tile)?.into(),
                need: settings.need()?,
            })
        };
        let numbered = logic.solutions.par_iter().enumerate().with_min_len(64);
        let solutions: Vec<_> =
            numbered.map(|(at, it)| draft(it).in_part(format_args!("solution {at}"))).collect();
        let solutions = solutions.into_iter().collect::<Result<Vec<_>>>()?;

        let need = solutions.iter().map(|it| it.need).chain([logic.need()]).max().flatten();
        let unmet = need.filter(|&(least, _)| least > logic.release);
        if let Some((least, what)) = unmet
            && (options.release.is_some() || logic.dialect == Dialect::Tensile)
        {
            let cause = format!("it has {what}, which takes hipBLASLt {least} or later");
            return Err(Cause::Conflict(cause).into());
        }
        let origin = need.map_or(Release::V0_10, |(least, _)| least).max(logic.origin());
        Ok(Self {
            path,
            dialect: logic.dialect,
            release: logic.release,
            origin: logic.dialect.release(origin),
            arch: logic.arch,
            solutions,
            chain: Chain::of(&logic)?,
            part: part_name(&logic),
            selection: chain::selection(&logic, file)?,
        })
    }

    fn beside(self, first: Option<&Self>) -> Result<Self> {
        let Some(first) = first.filter(|first| first.dialect != self.dialect) else {
            return Ok(self);
        };
        let (ours, other, theirs) = (self.dialect, first.path.display(), first.dialect);
        let cause = format!("it is for {ours} and {other} for {theirs}; no library holds both");
        Err(Cause::Conflict(cause).into())
    }

    pub(super) fn library(&self) -> Library<Slot> {
        self.chain.leading_to(self.selection.clone())
    }
}

/// What [`build`](super::build()) can do without.
#[derive(Clone, Copy, Default)]
pub struct BuildOptions<'a> {
    /// Tensile's `CustomKernels` folder. Only the assembly of a hand-written kernel says for sure
    /// which arguments it takes.
    pub custom_kernels: Option<&'a Path>,
    /// The hipBLASLt to write for. By default, the oldest that all the files can be from.
    pub release: Option<Release>,
    /// Called after each file is read.
    pub on_read: Option<&'a (dyn Fn() + Sync)>,
}
