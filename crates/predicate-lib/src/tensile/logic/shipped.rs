//! An installed hipBLASLt's library, whose code objects a new one is to launch.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    path::{Path, PathBuf},
};

use rustc_hash::FxHashMap;

use super::Release;
use crate::tensile::{
    Arch,
    difference::MEASURED,
    document::{Node, Value, msgpack},
    error::{Cause, Locate, Result},
    files,
    source::{indexed_solutions, with_ending},
};

/// What the generator of a kernel settles about its arguments.
const ARGUMENTS: [&str; 2] = ["internalArgsSupport", "customKernel"];
pub(super) const SHARED_MAPPING: &str = "TensileLiteLibrary_lazy_Mapping.dat";

/// The name of the part that starts at each index.
pub(super) type Mapping = BTreeMap<i64, String>;

pub(super) struct Shipped<'a> {
    folder: &'a Path,
    /// The architectures that are built anew.
    replaced: &'a BTreeSet<Arch>,
    mapping: Mapping,
    /// Above every index in use.
    pub(super) end: i64,
}

/// The record of a solution for each kernel of a part, in MessagePack.
#[derive(Default)]
pub(super) struct ShippedPart(FxHashMap<String, Vec<u8>>);

/// The release of a library folder, where its mappings show it.
pub(super) fn release(folder: &Path) -> Option<Release> {
    let names =
        folder.read_dir().ok()?.flatten().filter_map(|it| it.file_name().into_string().ok());
    let mappings = names.filter(|name| name.contains("_Mapping.dat"));
    mappings
        .map(|it| if it.starts_with(SHARED_MAPPING) { Release::V1_1 } else { Release::Develop })
        .max()
}

impl<'a> Shipped<'a> {
    pub(super) fn open(folder: &'a Path, replaced: &'a BTreeSet<Arch>) -> Result<Self> {
        let mut mapping = Mapping::new();
        let mut stems = vec![folder.join(SHARED_MAPPING).with_extension("")];
        for arch in replaced {
            if with_ending(&folder.join(format!("TensileLibrary_lazy_{arch}"))).is_none() {
                let cause = format!("it has no TensileLibrary_lazy_{arch}.dat");
                return Err(Cause::Conflict(cause)).in_file(folder);
            }
            stems.push(folder.join(format!("TensileLiteLibrary_lazy_{arch}_Mapping")));
        }
        for path in stems.iter().filter_map(|stem| with_ending(stem)) {
            mapping.extend(read_mapping(&path).in_file(&path)?);
        }
        let mut end = 0;
        if let Some((&first, part)) = mapping.last_key_value() {
            end = first;
            each_solution(files::sibling(folder, &part.as_str().into())?, |solution, _| {
                end = end.max(i64::from(solution.field::<u32>("index")?) + 1);
                Ok(())
            })?;
        }
        Ok(Self { folder, replaced, mapping, end })
    }

    /// The indices that an architecture has, up to the next one's.
    pub(super) fn room_of(&self, arch: Arch) -> Option<Range<i64>> {
        let mut parts = self.mapping.iter().skip_while(|(_, part)| !is_for(part, arch));
        let (&start, _) = parts.next()?;
        Some(start..parts.find(|(_, part)| !is_for(part, arch)).map_or(self.end, |(&end, _)| end))
    }

    /// The parts of the architectures that stay.
    pub(super) fn others(&self) -> Mapping {
        let mut kept = self.mapping.clone();
        kept.retain(|_, part| !self.replaced.iter().any(|&arch| is_for(part, arch)));
        kept
    }

    /// Empty if there is no such part.
    pub(super) fn part(&self, name: &str) -> Result<ShippedPart> {
        let mut part = ShippedPart::default();
        each_solution(self.folder.join(name), |solution, bytes| {
            let kernel: &str = solution.field("kernelName")?;
            part.0.entry(kernel.into()).or_insert_with(|| bytes.into());
            Ok(())
        })?;
        Ok(part)
    }
}

impl ShippedPart {
    /// A record with what only the generator and the assembler know of its kernel. `None` if the
    /// kernel is not here.
    pub(super) fn complete(&self, kernel: &str, record: &[u8]) -> Result<Option<Vec<u8>>> {
        let Some(shipped) = self.0.get(kernel) else { return Ok(None) };
        let (shipped, mut record) = (msgpack::parse(shipped, 2)?, msgpack::parse(record, 2)?);
        if let Some(launch) = record.get_mut("sizeMapping") {
            overlay(launch, shipped.field("sizeMapping")?, |key| MEASURED.contains(&key));
        }
        for key in ARGUMENTS {
            match (record.get_mut(key), shipped.get(key)) {
                (Some(ours), Some(theirs)) => overlay(ours, theirs, |_| true),
                _ => overlay(&mut record, &shipped, |it| it == key),
            }
        }
        Ok(Some(msgpack::pack(&record)))
    }
}

/// Gives one map the wanted fields of another.
fn overlay<'a>(ours: &mut Node<'a>, theirs: &Node<'a>, is_wanted: impl Fn(&str) -> bool) {
    let (Value::Map(fields), Value::Map(others)) = (&mut ours.value, &theirs.value) else { return };
    let mut all = std::mem::take(fields).into_vec();
    for field in others.iter().filter(|(key, _)| key.as_text().is_some_and(&is_wanted)) {
        match all.iter_mut().find(|(key, _)| *key == field.0) {
            Some(known) => *known = field.clone(),
            None => all.push(field.clone()),
        }
    }
    *fields = all.into();
}

fn is_for(part: &str, arch: Arch) -> bool {
    part.rsplit('_').next().and_then(|name| name.parse().ok()) == Some(arch)
}

fn read_mapping(path: &Path) -> Result<Mapping> {
    let bytes = files::read(path)?;
    let root = msgpack::parse(&bytes, msgpack::WHOLE)?;
    let entry = |(index, part): &(Node, Node)| {
        Ok((index.read::<u32>()?.into(), part.read::<&str>()?.into()))
    };
    root.read::<&[(Node, Node)]>()?.iter().map(entry).collect()
}

/// Visits the solutions of the library file with this path and any ending, if there is one.
fn each_solution(stem: PathBuf, mut visit: impl FnMut(&Node, &[u8]) -> Result<()>) -> Result<()> {
    let Some(path) = with_ending(&stem) else { return Ok(()) };
    let bytes = files::read(&path)?;
    let mut visit = |bytes: &[u8]| visit(&msgpack::parse(bytes, 1)?, bytes);
    let mut read = || {
        let root = msgpack::parse(&bytes, 1)?;
        match root.get("solutions") {
            Some(solutions) => solutions.each(|solution| visit(solution.bytes()?)),
            None => indexed_solutions(&root)?.into_iter().try_for_each(&mut visit),
        }
    };
    read().in_file(&path)
}
