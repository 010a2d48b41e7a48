//! How a check of one node or declaration ends.

/// The cause of a violation, where only the first in each place is reported.
pub(super) type Outcome<T = ()> = Result<T, String>;

macro_rules! require {
    ($condition:expr, $($cause:tt)*) => {
        let holds: bool = $condition;
        if !holds {
            return Err(format!($($cause)*));
        }
    };
}
pub(super) use require;
