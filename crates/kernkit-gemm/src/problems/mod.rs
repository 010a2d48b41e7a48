//! Lists of problems: CSV files, and the logs of rocBLAS and hipBLASLt.
//!
//! ```
//! let list = kernkit_gemm::problems::read("name,m,n,k,dtype\nqkv,16,6144,4096,fp16\n")?;
//! assert_eq!((list[0].name.as_str(), list[0].problem.size), ("qkv", [16, 6144, 4096]));
//! # Ok::<(), kernkit_gemm::problems::ListError>(())
//! ```

mod log;
mod table;

use crate::{Problem, ProblemError};

/// One line of a list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listed {
    /// As given, or made from the sizes.
    pub name: String,
    /// Its `group` column, if the list has one.
    pub group: Option<String>,
    /// Counted from 1.
    pub line: u64,
    /// The problem.
    pub problem: Problem,
}

/// Why a list cannot be read.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ListError {
    /// A CSV file is malformed.
    #[error(transparent)]
    Table(#[from] core_types::table::TableError),
    /// A log is malformed.
    #[error(transparent)]
    Log(#[from] predicate_lib::log::LogError),
    /// A line's problem makes no sense.
    #[error("line {0}: {1}")]
    Problem(u64, ProblemError),
    /// A logged call is not one that kernkit computes.
    #[error("line {0}: {1} cannot be computed")]
    Unsupported(u64, String),
    /// There are no problems.
    #[error("the list holds no problem")]
    Empty,
}

/// Reads a CSV file or a log.
pub fn read(text: &str) -> Result<Vec<Listed>, ListError> {
    let list = if predicate_lib::log::is_log(text) { log::read(text)? } else { table::read(text)? };
    if list.is_empty() { Err(ListError::Empty) } else { Ok(list) }
}

fn name_from_sizes(problem: &Problem) -> String {
    let [m, n, k] = problem.size;
    if problem.batch == 1 {
        format!("{m}x{n}x{k}")
    } else {
        format!("{}*{m}x{n}x{k}", problem.batch)
    }
}
