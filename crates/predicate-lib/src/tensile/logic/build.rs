//! From logic files to one library file.

use std::path::PathBuf;

use rayon::prelude::*;
use rustc_hash::FxHashSet;

use super::{
    Release,
    chain::Slot,
    draft::{BuildOptions, Drafts, FileDraft, SolutionDraft, join},
};
use crate::{
    Library,
    tensile::{
        document::{Node, Value, map, msgpack, yaml},
        error::{Result, refuse},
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
    /// The hipBLASLt that it is for; `None` for rocBLAS.
    pub release: Option<Release>,
}

impl Built {
    /// The bytes of a `.dat` file.
    pub fn into_dat(self) -> Vec<u8> {
        self.dat
    }

    /// The bytes of a `.dat.zlib` file.
    pub fn to_zlib(&self) -> Result<Vec<u8>> {
        files::compressed(&self.dat)
    }

    /// The same library as YAML.
    pub fn to_yaml(&self) -> Result<String> {
        Ok(format!("---\n{}...\n", yaml::to_string(&msgpack::parse(&self.dat, 2)?)))
    }
}

/// Merges logic files, which it reads in parallel. An error names every file that is refused.
///
/// The first file keeps its solution indices and the others count on from there, so pass them in
/// the order of [`logic_files`](crate::tensile::logic_files) to get the same bytes every time.
pub fn build(paths: &[PathBuf], options: BuildOptions) -> Result<Built> {
    let drafts = Drafts::read(paths, options)?;
    Ok(Built {
        dat: whole_file(&drafts, &merged(&drafts)?)?,
        solutions: drafts.files.iter().map(|file| file.solutions.len()).sum(),
        sizes: drafts.sizes(),
        unconfigured_custom_kernels: drafts.unconfigured_custom_kernels(),
        release: drafts.lite_release(),
    })
}

/// The bytes of one library file that selects as the lazy layout does.
pub(in crate::tensile) fn build_as_shipped(paths: &[PathBuf]) -> Result<Vec<u8>> {
    let drafts = Drafts::read(paths, BuildOptions::default())?;
    let mut library = merged(&drafts)?;
    drafts.put_plain_kernels_first(&mut library);
    whole_file(&drafts, &library)
}

fn merged(drafts: &Drafts) -> Result<Library<Slot>> {
    let (library, errors) = join(drafts.files.iter(), FileDraft::library);
    refuse(errors).map(|()| library)
}

fn whole_file(drafts: &Drafts, library: &Library<Slot>) -> Result<Vec<u8>> {
    let indices = number(&drafts.files);
    let solutions = drafts.files.par_iter().zip(&indices);
    let solutions = solutions.flat_map(|(file, indices)| file.solutions.par_iter().zip(indices));
    let index = |slot: &Slot| indices[slot.file][slot.position];
    let (records, tree) = rayon::join(
        || solutions.map(|(it, &index)| drafts.finish(it, index)).collect::<Result<Vec<_>>>(),
        || msgpack::pack(&tree::write(library, true, &index, &|_| "")),
    );
    let records = records?;
    Ok(msgpack::pack(&map!(
        "solutions" => Node::list(records.iter().map(|record| Value::Packed(record))),
        "library" => Value::Packed(&tree),
        "version" => drafts.dialect.version(drafts.release),
    )))
}

/// The index of each solution of each file.
fn number(files: &[FileDraft]) -> Vec<Vec<i64>> {
    let kept = files.iter().take(1).flat_map(|it| &it.solutions).filter_map(|it| it.stated_index);
    let (mut last, mut taken) = (kept.max().map_or(-1, i64::from), FxHashSet::default());
    let mut index = |file, draft: &SolutionDraft| match draft.stated_index {
        Some(index) if file == 0 && taken.insert(index) => index.into(),
        _ => {
            last += 1;
            last
        }
    };
    let files = files.iter().enumerate();
    files.map(|(at, file)| file.solutions.iter().map(|it| index(at, it)).collect()).collect()
}
