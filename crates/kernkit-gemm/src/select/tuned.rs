//! Measured choices for exact sizes, and their file.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    str::FromStr,
};

use predicate_lib::{Distance, Entry, Library, Map, Table};
use serde::{Deserialize, Serialize};

use super::needs::{Key, Solution, guard};
use crate::{Config, Error, Problem, Selector, Target, command::Command};

const FORMAT: &str = "kernkit-gemm-library";
const VERSION: u32 = 1;

/// The fastest configuration that was measured for each of some problems.
///
/// It prints as, and parses from, its JSON file. A choice that does not suit a call's alignment is
/// passed over.
#[derive(Clone, Debug, PartialEq)]
pub struct TunedLibrary {
    library: Library<Solution>,
    sizes: BTreeSet<[u64; 4]>,
}

/// Why a text is no tuned library.
#[derive(Debug, thiserror::Error)]
pub enum LibraryError {
    /// It is not the JSON of one.
    #[error("not a tuned library: {0}")]
    Syntax(#[from] serde_json::Error),
    /// It is another format, or from a later release.
    #[error("the format is `{0}` version {1}; this release reads `{FORMAT}` version {VERSION}")]
    Version(String, u32),
}

#[derive(Serialize, Deserialize)]
struct File<Choices> {
    format: String,
    version: u32,
    choices: Choices,
}

#[derive(Serialize, Deserialize)]
struct Choice {
    class: String,
    /// m, n, k and the batch count.
    size: [u64; 4],
    config: Config,
    time_us: f64,
}

impl TunedLibrary {
    /// A library that has one measured choice.
    pub fn of(
        selector: &Selector,
        problem: &Problem,
        config: Config,
        time_us: f64,
    ) -> Result<Self, Error> {
        let has_result = !selector.split(problem, &[])?.commands.is_empty();
        let (class, size) = (problem.class(selector.hardware.target), problem.size_and_batch());
        Ok(Self::from_choices(has_result.then_some(Choice { class, size, config, time_us })))
    }

    /// All the libraries' choices, whatever their order. Where two differ, the faster one is tried first.
    pub fn merge(libraries: impl IntoIterator<Item = Self>) -> Self {
        let libraries = libraries.into_iter().chain([Self::default()]).map(|it| it.library);
        Self::new(Library::merge_all(libraries).expect("tuned libraries all have one shape"))
    }

    /// Whether any choice is for these sizes. That is much quicker to see than a problem's class.
    pub(super) fn has_size(&self, problem: &Problem) -> bool {
        self.sizes.contains(&problem.size_and_batch())
    }

    /// The fastest choice that suits one of a launch's `commands`, or the thin kernel for it.
    pub(super) fn choice(&self, launch: &Command, commands: &[Command]) -> Option<Config> {
        let best = |command: &Command| Some(self.library.best_match(command)?.tuned?.1);
        let in_place = [false, true].map(|swap| best(&launch.in_place(swap)));
        let thin = in_place.into_iter().flatten().filter(|entry| entry.solution.value.thin);
        let entries = commands.iter().filter_map(best).chain(thin);
        entries.min_by(|a, b| b.speed.total_cmp(&a.speed)).map(|entry| entry.solution.value)
    }

    fn new(library: Library<Solution>) -> Self {
        let tuned = Self { library, sizes: BTreeSet::new() };
        Self { sizes: tuned.choices().iter().map(|choice| choice.size).collect(), ..tuned }
    }

    fn from_choices(choices: impl IntoIterator<Item = Choice>) -> Self {
        let mut classes: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for Choice { class, size, config, time_us } in choices {
            classes.entry(class).or_default().push(Entry::new(&size, guard(config), -time_us));
        }
        let table = |entries| {
            Table::new([0, 1, 2, 3].map(Key::Size), Distance::Exact, entries)
                .expect("each key has four sizes")
        };
        let branches = classes
            .into_iter()
            .map(|(class, entries)| (class, Library::Table(table(entries))))
            .collect();
        Self::new(Library::Map(Map { property: Key::Class, branches }))
    }

    fn choices(&self) -> Vec<Choice> {
        let Library::Map(map) = &self.library else { return Vec::new() };
        let mut choices = Vec::new();
        for (class, library) in &map.branches {
            let Library::Table(table) = library else { continue };
            choices.extend(table.entries().iter().map(|entry| Choice {
                class: class.clone(),
                size: std::array::from_fn(|axis| entry.key[axis]),
                config: entry.solution.value,
                time_us: -entry.speed,
            }));
        }
        choices
    }
}

impl Problem {
    /// What a tuned choice must share with it, beside the size.
    pub(super) fn class(&self, target: Target) -> String {
        let order = |strides: [u64; 2]| if strides[1] == 1 { "row" } else { "col" };
        let tensors = self
            .tensors()
            .map(|(_, _, tensor)| format!(" {}:{}", tensor.element, order(tensor.strides)));
        let expression = self.expression.to_string().replace(char::is_whitespace, "");
        let others = self.other_n.iter().chain(&self.other_k).map(|size| format!(" {size}"));
        format!("{} {expression}{}", target.name, tensors.chain(others).collect::<String>())
    }
}

impl Default for TunedLibrary {
    fn default() -> Self {
        Self::from_choices([])
    }
}

impl FromStr for TunedLibrary {
    type Err = LibraryError;

    fn from_str(text: &str) -> Result<Self, LibraryError> {
        let header: File<serde::de::IgnoredAny> = serde_json::from_str(text)?;
        if header.format != FORMAT || header.version != VERSION {
            return Err(LibraryError::Version(header.format, header.version));
        }
        Ok(Self::from_choices(serde_json::from_str::<File<Vec<Choice>>>(text)?.choices))
    }
}

impl fmt::Display for TunedLibrary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let file = File { format: FORMAT.into(), version: VERSION, choices: self.choices() };
        writeln!(f, "{}", serde_json::to_string_pretty(&file).map_err(|_| fmt::Error)?)
    }
}
