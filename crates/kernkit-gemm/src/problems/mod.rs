//! Lists of problems: CSV files, and the logs of cuBLASLt, hipBLASLt, rocBLAS and PyTorch.
//!
//! ```
//! let list = kernkit_gemm::problems::read("name,m,n,k,dtype\nqkv,16,6144,4096,fp16\n")?;
//! assert_eq!((list[0].name.as_str(), list[0].problem.size), ("qkv", [16, 6144, 4096]));
//! # Ok::<(), kernkit_gemm::problems::ListError>(())
//! ```

mod call;
mod kinds;

use std::{collections::hash_map::Entry, io::BufRead};

use predicate_lib::log::{self, Api, Purpose};
use rustc_hash::FxHashMap;

use crate::{
    DataType, Error, ParseError, Problem, ProblemError, Target,
    verify::{LayerShape, Operands},
};

/// One row of a table, or all the calls of a log that are alike.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listed<P = Problem> {
    /// As given, or made from the sizes.
    pub name: String,
    /// Its `group` column, if the list has one.
    pub group: Option<String>,
    /// Its first line, counted from 1.
    pub line: u64,
    /// How often it was called.
    pub calls: u64,
    /// `[m, n, k]`, if they can be read.
    pub size: Option<[u64; 3]>,
    /// Where each expert's rows end, if it is `grouped` and the list has its `rows`.
    pub ends: Option<Vec<i32>>,
    /// The expert layer that a row of the kind `moe` has in place of a problem.
    pub layer: Option<LayerShape>,
    /// The problem.
    pub problem: P,
}

impl<P> Listed<P> {
    /// Random operands for its problem, with its [`ends`](Self::ends).
    pub fn operands(&self, problem: &Problem) -> Result<Operands, Error> {
        let mut operands = Operands::random(problem, &[], 0)?;
        let ends = self.ends.as_ref().filter(|_| problem.batch > 0);
        ends.map_or(Ok(()), |ends| operands.set_ends(ends)).map(|()| operands)
    }
}

/// What a list has for one GEMM: its problem, or why it has none.
pub type Item = Listed<Result<Problem, Unusable>>;

/// Why a GEMM of a list gives no problem.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unusable {
    /// An option or a column cannot be read, or asks for what cannot be done.
    #[error("`{field}` {cause}")]
    Field {
        /// Its name.
        field: String,
        /// What is wrong with it.
        cause: String,
    },
    /// The `expr` column is malformed.
    #[error(transparent)]
    Expression(#[from] ParseError),
    /// Another column asks for something that the `expr` column lacks.
    #[error("the columns ask for `{0}`, which `expr` does not have; say it all in `expr`")]
    Contradiction(String),
    /// The problem makes no sense.
    #[error(transparent)]
    Problem(#[from] ProblemError),
    /// It is not one that kernkit computes.
    #[error("{0} cannot be computed")]
    Unsupported(String),
}

/// Why a list cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum ListError {
    /// It is malformed, or of no known kind.
    #[error(transparent)]
    List(#[from] log::ListError),
    /// The GEMM on this line gives no problem.
    #[error("line {0}: {1}")]
    Unusable(u64, Unusable),
    /// There are no problems.
    #[error("the list holds no problem")]
    Empty,
}

/// Reads a table or a log, all of whose GEMMs must be usable.
pub fn read(text: &str) -> Result<Vec<Listed>, ListError> {
    let usable = |Listed { name, group, line, calls, size, ends, layer, problem }: Item| {
        let problem = problem.map_err(|cause| ListError::Unusable(line, cause))?;
        Ok(Listed { name, group, line, calls, size, ends, layer, problem })
    };
    read_items(text.as_bytes())?.into_iter().map(usable).collect()
}

/// Reads a table or a log, and keeps the GEMMs that give no problem too.
///
/// ```
/// let call = "rocblas-bench -f gemm -r f16_r -m 8 -n 8 -k 8\n";
/// let log = [call, &call.replace("f16_r", "f64_r"), call].concat();
/// let items = kernkit_gemm::problems::read_items(log.as_bytes())?;
/// let rows: Vec<_> = items.iter().map(|it| (it.calls, it.problem.is_ok())).collect();
/// assert_eq!(rows, [(2, true), (1, false)]);
/// # Ok::<(), kernkit_gemm::problems::ListError>(())
/// ```
pub fn read_items(input: impl BufRead) -> Result<Vec<Item>, ListError> {
    read_items_for(input, Target::SM_90A)
}

/// As [`read_items`], as a target's card would run the calls. On `gfx942`, the `f8_r` and `bf8_r` of
/// rocBLAS and hipBLASLt are its `fnuz` types.
pub fn read_items_for(input: impl BufRead, target: Target) -> Result<Vec<Item>, ListError> {
    let has_fnuz = target.converts(DataType::E4m3Fnuz);
    let (mut items, mut places) = (Vec::<Item>::new(), FxHashMap::default());
    log::read_list(input, Purpose::Compile, |entry| {
        let api = entry.as_ref().map_or_else(|refusal| refusal.api, |call| call.api);
        let item = item(entry.map(|it| if has_fnuz { call::with_fnuz(it) } else { it }));
        if api != Api::Table {
            let problem = item.problem.as_ref().map_err(Unusable::to_string).cloned();
            match places.entry((item.name.clone(), problem)) {
                Entry::Vacant(place) => drop(place.insert(items.len())),
                Entry::Occupied(place) => {
                    let first = &mut items[*place.get()];
                    first.calls = first.calls.saturating_add(item.calls);
                    return Ok(());
                }
            }
        }
        items.push(item);
        Ok::<_, ListError>(())
    })?;
    if items.is_empty() { Err(ListError::Empty) } else { Ok(items) }
}

fn item(entry: log::Entry) -> Item {
    let (mut ends, mut layer) = (None, None);
    let (name, group, line, calls, sizes, problem) = match entry {
        Ok(call) => {
            let problem = kinds::layer(&call).and_then(|own| {
                layer = own;
                call::problem(&call)
            });
            let sizes = [call.m, call.n, call.k, call.batch];
            ends = problem.as_ref().ok().and_then(|problem| kinds::ends(&call, problem));
            (call.name, call.group, call.line, call.count, Some(sizes), problem)
        }
        Err(refusal) => {
            let log::LogError { line, field, cause } = refusal.error;
            let problem = Err(Unusable::Field { field, cause });
            (refusal.name, None, line, refusal.count, refusal.sizes, problem)
        }
    };
    let name = name.or(sizes.map(|[m, n, k, batch]| name_from_sizes([m, n, k], batch)));
    let name = name.unwrap_or_else(|| format!("line {line}"));
    Listed {
        name,
        group,
        line,
        calls,
        size: sizes.map(|[m, n, k, _]| [m, n, k]),
        ends,
        layer,
        problem,
    }
}

/// The name of a problem that its list gives none.
pub fn name_from_sizes([m, n, k]: [u64; 3], batch: u64) -> String {
    if batch == 1 { format!("{m}x{n}x{k}") } else { format!("{batch}*{m}x{n}x{k}") }
}
