use std::{fmt, num::NonZeroU32};

/// Names one operation of a command. The default tag is uninitialized and names none.
///
/// ```
/// use scratch::OperationTag;
///
/// assert!(OperationTag::default().is_uninitialized());
/// assert_eq!(OperationTag::default().next().and_then(OperationTag::index), Some(0));
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct OperationTag(Option<NonZeroU32>);

impl OperationTag {
    /// Whether this tag names no operation.
    pub const fn is_uninitialized(self) -> bool {
        self.0.is_none()
    }

    /// The tag's position in allocation order.
    pub fn index(self) -> Option<u32> {
        self.0.map(|count| count.get() - 1)
    }

    /// The tag allocated after this one, or `None` when all are used.
    pub fn next(self) -> Option<Self> {
        self.0.map_or(Some(NonZeroU32::MIN), |count| count.checked_add(1)).map(|n| Self(Some(n)))
    }
}

impl fmt::Display for OperationTag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.index() {
            Some(index) => write!(f, "op{index}"),
            None => f.write_str("uninitialized"),
        }
    }
}
