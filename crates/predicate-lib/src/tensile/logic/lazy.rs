//! The layout that rocBLAS and hipBLASLt ship: a master file for each architecture, and a part for
//! each problem type, which is read when a problem first needs it.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use rayon::prelude::*;

use super::{
    BuildOptions, Release,
    chain::Slot,
    dialect::Dialect,
    draft::{Drafts, join},
    shipped::{self, Mapping, Shipped, ShippedPart},
};
use crate::{
    Library,
    tensile::{
        Arch,
        document::{Node, Value, map, msgpack},
        error::{Cause, Result, refuse},
        files, tree,
    },
};

/// rocBLAS numbers an architecture's solutions from its own number, shifted by so many bits.
const ARCH_SHIFT: u32 = 18;

/// A library in the lazy layout, built but not yet written.
#[derive(Debug)]
pub struct LazyLibrary {
    /// The parts, and then the files that name them: the order to write them in.
    pub files: Vec<LazyFile>,
    /// The architectures that it has a master file for.
    pub architectures: Vec<Arch>,
    /// How many solutions it has.
    pub solutions: usize,
    /// How many tuned sizes it has.
    pub sizes: usize,
    /// How many solutions are hand-written kernels that were taken as their logic files have them.
    pub unconfigured_custom_kernels: usize,
    /// The hipBLASLt that it is for; `None` for rocBLAS.
    pub release: Option<Release>,
}

/// One file of a [`LazyLibrary`].
#[derive(Debug)]
pub struct LazyFile {
    /// Its name. A part's code object has the same, with `.co` for `.dat`.
    pub name: String,
    /// What it holds.
    pub bytes: Vec<u8>,
    /// Its kernels that the shipped library's part of this name lacks, and which so cannot launch.
    pub missing_kernels: BTreeSet<String>,
}

impl LazyLibrary {
    /// The one file in which hipBLASLt 1.1 finds the part of a solution's index, for every
    /// architecture.
    pub const SHARED_MAPPING: &str = shipped::SHARED_MAPPING;
}

/// The logic files of each part, by architecture and by the part's name.
type Parts<'d> = BTreeMap<(String, &'d str), Vec<usize>>;

/// Builds logic files into the lazy layout. An error names every file that is refused.
///
/// `shipped` is the folder of an installed hipBLASLt's library, whose code objects are to be used.
/// What only the assembler knows of each kernel is then taken from it, and its indices are kept.
///
/// A rebuilt architecture keeps its range of indices if it fits. Without `shipped`, those values
/// are as the logic has them, mostly -1 and 0.
pub fn build_lazy(
    paths: &[PathBuf],
    options: BuildOptions,
    shipped: Option<&Path>,
) -> Result<LazyLibrary> {
    let release = options.release.or_else(|| shipped.and_then(shipped::release));
    let drafts = Drafts::read(paths, BuildOptions { release, ..options })?;
    let architectures: BTreeSet<_> = drafts.files.iter().filter_map(|file| file.arch).collect();
    if architectures.is_empty() {
        return Err(Cause::Conflict(
            "the lazy layout needs logic for an architecture, beside the fallback".into(),
        )
        .into());
    }
    if shipped.is_some() && drafts.dialect == Dialect::Tensile {
        return Err(Cause::Conflict(
            "only hipBLASLt's logic can be fitted to a shipped library".into(),
        )
        .into());
    }
    let shipped = shipped.map(|folder| Shipped::open(folder, &architectures)).transpose()?;
    let mut parts = Parts::new();
    for (at, file) in drafts.files.iter().enumerate() {
        let arch = file.arch.map_or(String::new(), |arch| arch.to_string());
        parts.entry((arch, &file.part)).or_default().push(at);
    }
    let first_indices = number(&drafts, &parts, shipped.as_ref())?;

    let members =
        |files: &Vec<usize>| files.iter().map(|&at| &drafts.files[at]).collect::<Vec<_>>();
    let joined = parts
        .par_iter()
        .map(|(_, files)| join(members(files).into_iter(), |it| it.selection.clone()));
    let (libraries, errors): (Vec<_>, Vec<_>) = joined.unzip();
    refuse(errors.into_iter().flatten().collect())?;
    let all: Vec<_> = parts.iter().zip(libraries).collect();
    let written = all.into_par_iter().with_max_len(1).map(|((&(_, name), files), library)| {
        let shipped = shipped.as_ref().map(|shipped| shipped.part(name)).transpose()?;
        part(&drafts, name, files, &library, &first_indices, shipped.as_ref())
    });
    let mut files = written.collect::<Result<Vec<_>>>()?;
    files.extend(mappings(&drafts, &parts, &first_indices, shipped.as_ref()));
    for &arch in &architectures {
        files.push(master(&drafts, arch)?);
    }
    Ok(LazyLibrary {
        files,
        architectures: architectures.into_iter().collect(),
        solutions: drafts.files.iter().map(|file| file.solutions.len()).sum(),
        sizes: drafts.sizes(),
        unconfigured_custom_kernels: drafts.unconfigured_custom_kernels(),
        release: drafts.lite_release(),
    })
}

/// The index of each file's first solution. hipBLASLt counts through its parts by name, and
/// rocBLAS through an architecture's files.
fn number(drafts: &Drafts, parts: &Parts, shipped: Option<&Shipped>) -> Result<Vec<i64>> {
    let mut by_arch = BTreeMap::<_, Vec<usize>>::new();
    parts.iter().for_each(|((arch, _), files)| by_arch.entry(arch).or_default().extend(files));
    let count = |file: &usize| drafts.files[*file].solutions.len() as i64;
    let mut first_indices = vec![0; drafts.files.len()];
    let mut unused = shipped.map_or(0, |shipped| shipped.end);
    for mut files in by_arch.into_values() {
        let (arch, total) = (drafts.files[files[0]].arch, files.iter().map(count).sum());
        let mut next = match shipped.zip(arch).and_then(|(it, arch)| it.room_of(arch)) {
            _ if drafts.dialect == Dialect::Tensile => {
                files.sort_unstable();
                arch.map_or(0, |arch| i64::from(arch.0) << ARCH_SHIFT)
            }
            Some(room) if room.end - room.start >= total => room.start,
            _ => unused,
        };
        let limit = match drafts.dialect {
            Dialect::Tensile => next + (1 << ARCH_SHIFT),
            Dialect::Lite => i64::MAX,
        };
        for file in files {
            first_indices[file] = next;
            next += count(&file);
        }
        if next > limit.min(i32::MAX.into()) {
            return Err(Cause::Limit("the solutions that the loader has indices for").into());
        }
        unused = unused.max(next);
    }
    Ok(first_indices)
}

fn part(
    drafts: &Drafts,
    name: &str,
    files: &[usize],
    library: &Library<Slot>,
    first_indices: &[i64],
    shipped: Option<&ShippedPart>,
) -> Result<LazyFile> {
    let (mut records, mut missing_kernels) = (Vec::new(), BTreeSet::new());
    for &file in files {
        for (solution, index) in drafts.files[file].solutions.iter().zip(first_indices[file]..) {
            let mut record = drafts.finish(solution, index)?;
            if let Some(shipped) = shipped {
                let kernel = drafts.naming.kernel_name(&solution.traits);
                match shipped.complete(&kernel, &record)? {
                    Some(completed) => record = completed,
                    None => _ = missing_kernels.insert(kernel),
                }
            }
            records.push(record);
        }
    }
    let index = |slot: &Slot| first_indices[slot.file] + slot.position as i64;
    let root = map!(
        "solutions" => Node::list(records.iter().map(|record| Value::Packed(record))),
        "library" => tree::write(library, false, &index, &|_| ""),
    );
    Ok(LazyFile { missing_kernels, ..LazyFile::new(format!("{name}.dat"), &root) })
}

/// An architecture's master also leads to the fallback's parts.
fn master(drafts: &Drafts, arch: Arch) -> Result<LazyFile> {
    let files =
        drafts.files.iter().enumerate().filter(|(_, it)| it.arch.is_none_or(|it| it == arch));
    let chains = files.map(|(file, draft)| {
        draft.chain.leading_to(Library::List(vec![Slot { file, row: 0, position: 0 }]))
    });
    let mut library = Library::merge_all(chains)?;
    drafts.put_plain_kernels_first(&mut library);
    let root = map!(
        "solutions" => Node::list::<Node>([]),
        "library" => tree::write(&library, true, &|_| 0, &|slot| &drafts.files[slot.file].part),
        "version" => drafts.dialect.version(drafts.release),
    );
    Ok(LazyFile::new(format!("TensileLibrary_lazy_{arch}.dat"), &root))
}

/// The files in which hipBLASLt finds the part of a solution that is asked for by its index.
fn mappings(
    drafts: &Drafts,
    parts: &Parts,
    first_indices: &[i64],
    shipped: Option<&Shipped>,
) -> Vec<LazyFile> {
    let mut mappings = BTreeMap::<String, Mapping>::new();
    for ((arch, name), files) in parts {
        let (file, kept) = match drafts.release {
            Release::V0_10 | Release::V0_12 => break,
            Release::V1_1 => (LazyLibrary::SHARED_MAPPING.into(), shipped),
            Release::Develop => (format!("TensileLiteLibrary_lazy_{arch}_Mapping.dat"), None),
        };
        let mapping =
            mappings.entry(file).or_insert_with(|| kept.map(Shipped::others).unwrap_or_default());
        let first = files.iter().find(|&&file| !drafts.files[file].solutions.is_empty());
        mapping.extend(first.map(|&file| (first_indices[file], (*name).into())));
    }
    let file = |(name, mapping): (_, Mapping)| {
        LazyFile::new(
            name,
            &Node::map(mapping.into_iter().map(|(index, part)| (index, part.into()))),
        )
    };
    mappings.into_iter().map(file).collect()
}

impl LazyFile {
    /// What it holds under its name with `.zlib` added.
    pub fn to_zlib(&self) -> Result<Vec<u8>> {
        files::compressed(&self.bytes)
    }

    fn new(name: String, root: &Node) -> Self {
        Self { name, bytes: msgpack::pack(root), missing_kernels: BTreeSet::new() }
    }
}
