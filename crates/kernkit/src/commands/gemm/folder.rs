//! The folder of `gemm emit`, which keeps the launches of earlier runs.

use std::{
    collections::{BTreeMap, HashMap},
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};
use kernkit_gemm::{Emitted, problems::name_from_sizes};
use serde_json::Value;

use crate::{
    files::{self, InFile},
    progress,
};

const CODE: [&str; 3] = ["ptx", "ll", "kgraph"];

/// A kernel's launch description, and the texts of its other files unless they are in the folder.
struct Kernel {
    description: Value,
    code: Vec<(&'static str, String)>,
}

impl Kernel {
    fn launches(&mut self) -> &mut Vec<Value> {
        self.description["launches"].as_array_mut().expect("checked when it was read")
    }
}

/// Adds kernels to a folder. Their launches replace those of the same problems, and a kernel that
/// is left with none is deleted.
pub(super) fn update(folder: &Path, emitted: BTreeMap<String, Emitted>) -> Result<()> {
    files::create_folder(folder)?;
    let path = |name: &str, extension: &str| folder.join(format!("{name}.{extension}"));
    let mut new = BTreeMap::new();
    for (name, emitted) in emitted {
        let (description, code): (Vec<_>, _) =
            emitted.files().into_iter().partition(|(extension, _)| *extension == "json");
        new.insert(name, Kernel { description: description[0].1.parse()?, code });
    }
    let mut kernels = read(folder)?;
    for name in new.keys().filter(|&name| !kernels.contains_key(name)) {
        let path = path(name, "json");
        ensure!(!path.exists(), "{} is in the way, and is no launch description", path.display());
    }
    // As text, a description takes a tenth of the memory.
    let before: BTreeMap<_, _> =
        kernels.iter().map(|(name, it)| (name.clone(), it.description.to_string())).collect();
    drop_replaced(&mut kernels, new.values());
    kernels.retain(|_, kernel| !kernel.launches().is_empty());

    // Another release's kernel of the same name may take other arguments, so its launches keep it.
    for (name, kernel) in &new {
        let differs = |(extension, text): &(&str, String)| {
            *extension != "kgraph"
                && fs::read(path(name, extension)).is_ok_and(|it| it != text.as_bytes())
        };
        if kernel.code.iter().any(differs)
            && let Some(mut old) = kernels.remove(name)
        {
            let mut names = (1..).map(|number| format!("{name}_old{number}"));
            let renamed = names.find(|it| !path(it, "json").exists()).unwrap_or_default();
            let present = CODE.into_iter().filter(|it| path(name, it).exists());
            let texts = present.map(|it| Ok((it, files::read_text(&path(name, it))?)));
            old.code = texts.collect::<Result<_>>()?;
            kernels.insert(renamed.clone(), old);
            let launches = kernels.values_mut().flat_map(Kernel::launches);
            let steps = launches.filter_map(|it| it.get_mut("steps")?.as_array_mut()).flatten();
            steps.filter(|step| *step == name).for_each(|step| *step = renamed.clone().into());
        }
    }
    let mut kernels: Vec<_> = {
        for (name, kernel) in &mut new {
            let earlier = kernels.remove(name).map(|mut it| std::mem::take(it.launches()));
            kernel.launches().splice(..0, earlier.unwrap_or_default());
        }
        kernels.into_iter().chain(new).collect()
    };
    for (name, Kernel { description, code }) in &mut kernels {
        code.iter().try_for_each(|(extension, text)| files::write(&path(name, extension), text))?;
        if before.get(name) != Some(&description.to_string()) {
            files::write(&path(name, "json"), format!("{description:#}\n"))?;
        }
    }
    for name in before.keys().filter(|&name| kernels.iter().all(|(kept, _)| kept != name)) {
        let paths = ["json"].into_iter().chain(CODE).map(|extension| path(name, extension));
        paths.filter(|it| it.exists()).try_for_each(|it| fs::remove_file(&it).in_file(&it))?;
    }
    Ok(())
}

/// The launch descriptions in a folder, by their kernels' names.
fn read(folder: &Path) -> Result<BTreeMap<String, Kernel>> {
    let paths = fs::read_dir(folder).and_then(|it| it.map(|entry| Ok(entry?.path())).collect());
    let paths: Vec<PathBuf> = paths.in_file(folder)?;
    let mut kernels = BTreeMap::new();
    for path in paths.iter().filter(|it| it.extension().is_some_and(|it| it == "json")) {
        let has_kernel = CODE.iter().any(|extension| path.with_extension(extension).is_file());
        let Some(name) = path.file_stem().and_then(|it| it.to_str()).filter(|_| has_kernel) else {
            continue;
        };
        let description: Value = files::read_text(path)?.parse().unwrap_or_default();
        if description["format"] == "kernkit-launch" {
            let is_known = description["version"] == 1 && description["launches"].is_array();
            ensure!(is_known, "{}: no launch description of version 1", path.display());
            kernels.insert(name.into(), Kernel { description, code: Vec::new() });
        }
    }
    Ok(kernels)
}

/// Drops the launches of the problems that `new` has for the same target.
fn drop_replaced<'k>(old: &mut BTreeMap<String, Kernel>, new: impl Iterator<Item = &'k Kernel>) {
    let mut definitions = HashMap::<_, Vec<_>>::new();
    for Kernel { description, .. } in new {
        for launch in description["launches"].as_array().into_iter().flatten() {
            let problem = (description["target"].clone(), launch["problem"].clone());
            definitions.entry(problem).or_default().push(&launch["definition"]);
        }
    }
    for kernel in old.values_mut() {
        let target = kernel.description["target"].clone();
        kernel.launches().retain(|launch| {
            let (name, definition) = (&launch["problem"], &launch["definition"]);
            let Some(new) = definitions.get(&(target.clone(), name.clone())) else { return true };
            if new.contains(&definition) {
                return false;
            }
            // Different problems of one size get one name, if their lists give them none.
            let is_other = new.iter().all(|it| usual_name(it).is_some_and(|it| *name == it));
            if !is_other && !definition.is_null() && launch["step"] == 0 {
                progress::note(format_args!("note: the problem {name} replaces one of that name"));
            }
            is_other
        });
    }
}

fn usual_name(definition: &Value) -> Option<String> {
    let [m, n, k, batch] = serde_json::from_value(definition["size"].clone()).ok()?;
    Some(name_from_sizes([m, n, k], batch))
}
