//! Whether a caller's pointers are those that a launch was prepared for.

/// Kernels are chosen by their tensors' addresses modulo this.
const VECTOR_BYTES: u64 = 16;

/// Why a prepared launch refuses its pointers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "the messages name the fields")]
pub enum AddressError {
    #[error("the launch has {expected} tensors, but {given} addresses were given")]
    Count { expected: usize, given: usize },
    #[error(
        "tensor {position} is {given} bytes past a multiple of 16, but was prepared for {prepared}"
    )]
    Alignment { position: usize, prepared: u8, given: u8 },
    #[error("the launch needs a workspace of {0} bytes at a multiple of 16")]
    Workspace(u64),
}

/// Checks that each tensor is so many bytes past a multiple of 16 as `misalignments` says, and that a
/// workspace of `workspace_bytes` is not null or misaligned.
///
/// ```
/// use kgraph_cuda::{AddressError, check_addresses};
///
/// assert_eq!(check_addresses(&[0x100, 0x202], &[0, 2], 0, 0), Ok(()));
/// assert_eq!(check_addresses(&[0x100], &[0], 0, 64), Err(AddressError::Workspace(64)));
/// assert!(check_addresses(&[0x102], &[0], 0, 0).is_err());
/// ```
#[inline]
pub fn check_addresses(
    tensors: &[u64],
    misalignments: &[u8],
    workspace: u64,
    workspace_bytes: u64,
) -> Result<(), AddressError> {
    if tensors.len() != misalignments.len() {
        return Err(AddressError::Count { expected: misalignments.len(), given: tensors.len() });
    }
    for (position, (address, &prepared)) in tensors.iter().zip(misalignments).enumerate() {
        let given = (address % VECTOR_BYTES) as u8;
        if given != prepared {
            return Err(AddressError::Alignment { position, prepared, given });
        }
    }
    if workspace_bytes > 0 && (workspace == 0 || !workspace.is_multiple_of(VECTOR_BYTES)) {
        return Err(AddressError::Workspace(workspace_bytes));
    }
    Ok(())
}
