use std::{fmt, str::FromStr};

/// What a kernel may assume about scratch memory.
///
/// ```
/// use scratch::ScratchPolicy;
///
/// assert_eq!(ScratchPolicy::None.argument_name(), "SCRATCH_None");
/// assert_eq!(ScratchPolicy::name_of_raw(1), "ZeroedBeforeAndAfter");
/// assert_eq!(ScratchPolicy::name_of_raw(99), "Invalid");
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ScratchPolicy {
    /// Nothing is promised about the content.
    #[default]
    None,
    /// Zero when the kernel starts, and the kernel makes it zero again before it ends.
    ZeroedBeforeAndAfter,
}

impl ScratchPolicy {
    /// Every policy, in the order of their raw values.
    pub const ALL: [Self; 2] = [Self::None, Self::ZeroedBeforeAndAfter];

    /// The policy with this raw value, if there is one.
    pub fn from_raw(raw: u32) -> Option<Self> {
        Self::ALL.into_iter().find(|&policy| policy as u32 == raw)
    }

    /// The policy's name.
    pub const fn name(self) -> &'static str {
        match self {
            Self::None => "None",
            Self::ZeroedBeforeAndAfter => "ZeroedBeforeAndAfter",
        }
    }

    /// The name of the policy with this raw value, or `Invalid`.
    pub fn name_of_raw(raw: u32) -> &'static str {
        Self::from_raw(raw).map_or("Invalid", Self::name)
    }

    /// The name of the kernel argument that points to this policy's memory.
    pub const fn argument_name(self) -> &'static str {
        match self {
            Self::None => "SCRATCH_None",
            Self::ZeroedBeforeAndAfter => "SCRATCH_ZeroedBeforeAndAfter",
        }
    }
}

impl fmt::Display for ScratchPolicy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A name that is no [`ScratchPolicy`]'s.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{0}` is not a policy; use None or ZeroedBeforeAndAfter")]
pub struct UnknownPolicy(pub String);

/// Reads a policy's [name](Self::name), in any letter case.
impl FromStr for ScratchPolicy {
    type Err = UnknownPolicy;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let found = Self::ALL.into_iter().find(|policy| policy.name().eq_ignore_ascii_case(name));
        found.ok_or_else(|| UnknownPolicy(name.into()))
    }
}
