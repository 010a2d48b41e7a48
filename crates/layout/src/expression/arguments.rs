//! The arguments of a call, whether C++ or Python spelled it.

use alloc::{collections::VecDeque, format, vec::Vec};

use super::term::Term;
use crate::eval_error::{EvalError, quoted};

pub(super) type Outcome = Result<Term, EvalError>;
pub(super) type Body = fn(&mut Arguments<'_>) -> Outcome;
/// A function's name, then its other names.
pub(super) type Entry = (&'static [&'static str], Body);

/// The keywords of the first argument, which the DSL names differently from function to function.
pub(super) const INPUT: &str = "layout|input|target|block|lhs|a|src|x|t|atom|tensor|shape";

pub(super) struct Arguments<'a> {
    /// The function's name as it was written.
    pub(super) name: &'a str,
    positional: VecDeque<Term>,
    /// These count as coming after the positional ones: `upcast<8>(a)` is `upcast(a, 8)`.
    template: VecDeque<Term>,
    keywords: Vec<(&'a str, Term)>,
}

impl<'a> Arguments<'a> {
    pub(super) fn new(name: &'a str, receiver: Option<Term>) -> Self {
        let positional = receiver.into_iter().collect();
        Self { name, positional, template: VecDeque::new(), keywords: Vec::new() }
    }

    pub(super) fn push(&mut self, keyword: Option<&'a str>, term: Term) {
        match keyword {
            Some(keyword) => self.keywords.push((keyword, term)),
            None => self.positional.push_back(term),
        }
    }

    pub(super) fn set_template(&mut self, terms: Vec<Term>) {
        self.template = terms.into();
    }

    /// The next template argument, out of its turn.
    pub(super) fn template(&mut self) -> Option<Term> {
        self.template.pop_front()
    }

    /// The argument with one of the keywords that `names` lists between `|`, in any case and with
    /// or without underscores.
    pub(super) fn keyword(&mut self, names: &str) -> Option<Term> {
        fn letters(name: &str) -> impl Iterator<Item = u8> {
            name.bytes().filter(|&letter| letter != b'_').map(|letter| letter.to_ascii_lowercase())
        }
        let is_named = |keyword| names.split('|').any(|name| letters(name).eq(letters(keyword)));
        let at = self.keywords.iter().position(|(keyword, _)| is_named(keyword))?;
        Some(self.keywords.remove(at).1)
    }

    fn any(&mut self, names: &str) -> Option<Term> {
        self.keyword(names).or_else(|| self.positional.pop_front()).or_else(|| self.template())
    }

    /// The argument with such a [keyword](Self::keyword), or else the next without one.
    pub(super) fn next(&mut self, names: &str) -> Result<Term, EvalError> {
        self.any(names).ok_or_else(|| {
            let name = names.split('|').next().unwrap_or(names);
            EvalError::new(format!("the argument `{name}` is missing"))
        })
    }

    /// As [`next`](Self::next). Python's `None` counts as left out.
    pub(super) fn optional(&mut self, names: &str) -> Option<Term> {
        self.any(names).filter(|term| !matches!(term, Term::Wildcard))
    }

    /// All the arguments without keywords that are left.
    pub(super) fn rest(&mut self) -> Vec<Term> {
        self.positional.drain(..).chain(self.template.drain(..)).collect()
    }

    /// The modes that `mode=[0,1]`, `<0,1>`, `(0,1)` or `0, 1` name.
    pub(super) fn modes(&mut self) -> Result<Vec<usize>, EvalError> {
        let given = self.keyword("mode").filter(|term| !matches!(term, Term::Wildcard));
        let list = given.unwrap_or_else(|| Term::Tuple(self.rest()));
        list.leaves().into_iter().map(Term::index).collect()
    }

    /// Calls `function`, which must use every argument.
    pub(super) fn pass_to(
        &mut self,
        function: fn(&mut Self) -> Result<Term, EvalError>,
    ) -> Result<Term, EvalError> {
        let term = function(self)?;
        match (self.keywords.first(), self.positional.front().or(self.template.front())) {
            (Some((keyword, _)), _) => {
                Err(EvalError::new(format!("it takes no argument `{keyword}`")))
            }
            (_, Some(extra)) => {
                Err(EvalError::new(format!("{} is one argument too many", quoted(extra))))
            }
            _ => Ok(term),
        }
    }
}
