use std::{collections::BTreeMap, fmt};

use core_types::DataType;

use crate::{OperationTag, ScratchPolicy};

/// One step of a [`Command`].
pub trait Operation {
    /// The tag that names this operation and its result.
    fn tag(&self) -> OperationTag;

    /// The type of the result, if there is one.
    fn data_type(&self) -> Option<DataType> {
        None
    }
}

/// The operation that asks for scratch memory. It has no result.
///
/// ```
/// use scratch::{OperationTag, Scratch, ScratchPolicy};
///
/// let flags = Scratch::new(OperationTag::default(), ScratchPolicy::ZeroedBeforeAndAfter);
/// assert_eq!(flags.to_string(), "Scratch(ZeroedBeforeAndAfter)");
/// assert_eq!(Scratch::from(OperationTag::default()).policy(), ScratchPolicy::None);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Scratch {
    tag: OperationTag,
    policy: ScratchPolicy,
}

impl Scratch {
    /// A request for memory under `policy`.
    pub const fn new(tag: OperationTag, policy: ScratchPolicy) -> Self {
        Self { tag, policy }
    }

    /// What the kernel may assume about the memory.
    pub const fn policy(&self) -> ScratchPolicy {
        self.policy
    }
}

/// A request under [`ScratchPolicy::None`].
impl From<OperationTag> for Scratch {
    fn from(tag: OperationTag) -> Self {
        Self::new(tag, ScratchPolicy::None)
    }
}

impl Operation for Scratch {
    fn tag(&self) -> OperationTag {
        self.tag
    }
}

impl fmt::Display for Scratch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Scratch({})", self.policy)
    }
}

/// Why a [`Command`] refuses an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CommandError {
    /// The tag did not come from [`Command::allocate_tag`].
    #[error("the tag `{0}` was not allocated by this command")]
    UnallocatedTag(OperationTag),
    /// Another operation has the tag.
    #[error("the tag `{0}` already names an operation")]
    TagInUse(OperationTag),
}

/// The operations that one kernel carries out, each under its own tag.
///
/// `Op` is the user's operation type, usually an enum with [`Scratch`] as one variant.
///
/// ```
/// use scratch::{Command, Scratch, ScratchPolicy};
///
/// let mut command = Command::<Scratch>::new();
/// let tag = command.allocate_tag();
/// command.add_operation(Scratch::new(tag, ScratchPolicy::ZeroedBeforeAndAfter))?;
/// assert_eq!(command.to_string(), "op0 = Scratch(ZeroedBeforeAndAfter)\n");
/// # Ok::<(), scratch::CommandError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Command<Op = Scratch> {
    operations: Vec<Op>,
    positions: BTreeMap<OperationTag, usize>,
    last_tag: OperationTag,
}

impl<Op> Default for Command<Op> {
    fn default() -> Self {
        Self { operations: Vec::new(), positions: BTreeMap::new(), last_tag: Default::default() }
    }
}

impl<Op: Operation> Command<Op> {
    /// A command with no operations.
    pub fn new() -> Self {
        Self::default()
    }

    /// A fresh tag. After 2³² − 1 of them it is uninitialized, which no command accepts.
    pub fn allocate_tag(&mut self) -> OperationTag {
        self.last_tag.next().inspect(|&tag| self.last_tag = tag).unwrap_or_default()
    }

    /// Appends an operation and returns its tag.
    pub fn add_operation(
        &mut self,
        operation: impl Into<Op>,
    ) -> Result<OperationTag, CommandError> {
        let operation = operation.into();
        let tag = operation.tag();
        if tag.is_uninitialized() || tag > self.last_tag {
            return Err(CommandError::UnallocatedTag(tag));
        }
        if self.positions.contains_key(&tag) {
            return Err(CommandError::TagInUse(tag));
        }
        self.positions.insert(tag, self.operations.len());
        self.operations.push(operation);
        Ok(tag)
    }

    /// The operation with this tag.
    pub fn get(&self, tag: OperationTag) -> Option<&Op> {
        self.positions.get(&tag).map(|&position| &self.operations[position])
    }

    /// The operations in the order they were added.
    pub fn operations(&self) -> &[Op] {
        &self.operations
    }
}

impl<Op: Operation + fmt::Display> fmt::Display for Command<Op> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.operations.iter().try_for_each(|op| writeln!(f, "{} = {op}", op.tag()))
    }
}
