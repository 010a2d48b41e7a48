//! What tells two kernels apart.

use std::fmt;

use super::{
    Kernel, Predicate,
    document::{Node, msgpack},
};

/// What the assembler reports of a kernel. Only a build beside the code objects has it.
pub(super) const MEASURED: [&str; 2] = ["CUOccupancy", "MathClocksUnrolledLoop"];

/// A parameter with another value in another kernel. It prints as `GSU 1 -> 4`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Difference {
    /// Its abbreviation in kernel names, or else the name of a launch parameter or of a predicate.
    pub parameter: String,
    /// Its value in the first kernel.
    pub old: String,
    /// Its value in the second.
    pub new: String,
}

/// The parameters in both names that differ. If none does: the launch parameters that differ, and
/// then the predicates. It is empty if the two are the same kernel.
pub fn differences(old: &Kernel, new: &Kernel) -> Vec<Difference> {
    let mut ways = [in_names, in_launches, in_requirements].into_iter().map(|way| way(old, new));
    ways.find(|found| !found.is_empty()).unwrap_or_default()
}

impl Kernel {
    /// Whether this is the same kernel as one of another library, where its index and its name
    /// differ: the guards and launch parameters agree, and so does every parameter in both names.
    pub fn is_same_as(&self, other: &Self) -> bool {
        differences(self, other).is_empty()
    }
}

fn in_names(old: &Kernel, new: &Kernel) -> Vec<Difference> {
    if old.name == new.name {
        return Vec::new();
    }
    let (ours, theirs) = (named_parameters(&old.name), named_parameters(&new.name));
    if ours.is_empty() || theirs.is_empty() {
        return vec![Difference::new("kernel", &old.name, &new.name)];
    }
    let differing = ours.iter().filter_map(|(key, values)| {
        let (_, others) = theirs.iter().find(|(other, _)| other == key)?;
        // Several parameters can share an abbreviation, and a name may list only some of them.
        let differs = others.len() == values.len() && others != values;
        differs.then(|| Difference::new(key, values.join(","), others.join(",")))
    });
    differing.collect()
}

/// The numeric parameters of a name such as `..._MT64x64x16_PGR1_TT4_4_WGMn8`, by abbreviation. A
/// hand-written kernel's name may have none.
fn named_parameters(name: &str) -> Vec<(&str, Vec<String>)> {
    let mut parameters: Vec<(&str, Vec<String>)> = Vec::new();
    let mut last = 0;
    for word in name.split('_').skip_while(|word| !word.starts_with("MT")) {
        let (key, value) =
            word.split_at(word.trim_end_matches(|c: char| !c.is_ascii_uppercase()).len());
        let value = value.replacen('n', "-", usize::from(value.starts_with('n')));
        if key.is_empty() {
            parameters[last].1.last_mut().into_iter().for_each(|it| it.extend(["x", &value]));
            continue;
        }
        last = parameters.iter().position(|(known, _)| *known == key).unwrap_or(parameters.len());
        parameters.extend((last == parameters.len()).then(|| (key, Vec::new())));
        parameters[last].1.push(value);
    }
    parameters
}

/// Releases add launch parameters, so only those that both have count.
fn in_launches(old: &Kernel, new: &Kernel) -> Vec<Difference> {
    if old.launch == new.launch {
        return Vec::new();
    }
    let [ours, theirs] =
        [old, new].map(|it| msgpack::parse(&it.launch, msgpack::WHOLE).unwrap_or_default());
    let fields = ours.read::<&[(Node, Node)]>().unwrap_or_default().iter();
    let differing = fields.filter_map(|(key, value)| {
        let key = key.as_text().filter(|key| !MEASURED.contains(key))?;
        let other = theirs.get(key).filter(|&other| other != value)?;
        Some(Difference::new(key, value, other))
    });
    differing.collect()
}

fn in_requirements(old: &Kernel, new: &Kernel) -> Vec<Difference> {
    let only_in = |one: &Kernel, other: &Kernel| -> Vec<Predicate> {
        one.requirements.iter().filter(|it| !other.requirements.contains(it)).cloned().collect()
    };
    let (ours, theirs) = (only_in(old, new), only_in(new, old));
    let mut names: Vec<_> = ours.iter().chain(&theirs).map(Predicate::name).collect();
    names.sort_unstable();
    names.dedup();
    let value =
        |predicates: &[Predicate], name: &str| match predicates.iter().find(|it| it.name() == name)
        {
            Some(found) => Some(found.to_string().split_off(name.len()))
                .filter(|it| !it.is_empty())
                .unwrap_or("required".into()),
            None => "none".into(),
        };
    names.into_iter().map(|it| Difference::new(it, value(&ours, it), value(&theirs, it))).collect()
}

impl Difference {
    fn new(parameter: &str, old: impl ToString, new: impl ToString) -> Self {
        Self { parameter: parameter.into(), old: old.to_string(), new: new.to_string() }
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} -> {}", self.parameter, self.old, self.new)
    }
}
