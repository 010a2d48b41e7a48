//! The solutions of a library file.

use std::{cmp::Ordering, collections::BTreeMap};

use super::{
    Predicate,
    document::{Node, Value, msgpack},
};

/// A solution of a Tensile library: a kernel, and the predicates that guard it.
#[derive(Clone, Debug)]
pub struct Kernel {
    pub(super) index: u32,
    pub(super) name: Box<str>,
    pub(super) requirements: Box<[Predicate]>,
    /// The `sizeMapping` in MessagePack: tiles, splits and the other launch parameters.
    pub(super) launch: Box<[u8]>,
}

impl Kernel {
    /// Its number in the library, as `--solution_index` takes it.
    pub fn index(&self) -> u32 {
        self.index
    }

    /// Its name, which lists the parameters that vary over its library.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether this is the same kernel as one of another library, where its index and its name
    /// differ: the guards and launch parameters agree, and so does every parameter in both names.
    pub fn is_same_as(&self, other: &Self) -> bool {
        let (ours, theirs) = (named_parameters(&self.name), named_parameters(&other.name));
        let agrees = |(key, values): (_, &Vec<_>)| {
            theirs.get(key).is_none_or(|other| other.len() != values.len() || other == values)
        };
        let has_all =
            |a: &Self, b: &Self| b.requirements.iter().all(|it| a.requirements.contains(it));
        has_all(self, other)
            && has_all(other, self)
            && self.launches_like(other)
            && ours.iter().all(agrees)
    }

    /// Releases add launch parameters, so only those that both have count.
    fn launches_like(&self, other: &Self) -> bool {
        let [ours, theirs] = [self, other].map(|it| msgpack::parse(&it.launch, msgpack::WHOLE));
        let (Ok(Node { value: Value::Map(ours), .. }), Ok(theirs)) = (ours, theirs) else {
            return self.launch == other.launch;
        };
        ours.iter().all(|(key, value)| {
            key.as_text().and_then(|key| theirs.get(key)).is_none_or(|other| other == value)
        })
    }
}

/// The numeric parameters of a name such as `..._PGR1_TT4_4_WGMn8`, by their abbreviations.
fn named_parameters(name: &str) -> BTreeMap<&str, Vec<Vec<&str>>> {
    let mut parameters: BTreeMap<_, Vec<Vec<_>>> = BTreeMap::new();
    let mut key = "";
    for word in name.split('_') {
        let letters = word.trim_end_matches(|c: char| !c.is_ascii_uppercase());
        if !letters.is_empty() {
            key = letters;
            parameters.entry(key).or_default().push(Vec::new());
        }
        if let Some(values) = parameters.get_mut(key).and_then(|uses| uses.last_mut()) {
            values.push(&word[letters.len()..]);
        }
    }
    parameters
}

impl crate::Solution for Kernel {
    type Predicate = Predicate;

    fn requirements(&self) -> &[Predicate] {
        &self.requirements
    }
}

impl Ord for Kernel {
    fn cmp(&self, other: &Self) -> Ordering {
        // Names are long, and most comparisons with an equal index are of a kernel with itself.
        if std::ptr::eq(self, other) {
            return Ordering::Equal;
        }
        (self.index, &self.name).cmp(&(other.index, &other.name))
    }
}

impl PartialOrd for Kernel {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Kernel {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Kernel {}
