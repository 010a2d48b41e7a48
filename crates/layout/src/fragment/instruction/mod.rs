//! From an instruction's name to its fragments. A name that the architecture lacks is refused.

mod amdgcn;
pub(crate) mod atom;
mod ptx;
mod reading;
mod tcgen05;

use self::reading::{Found, UNKNOWN};
use super::Fragment;
use crate::{Arch, Error, Operand, arch::lowercase, error::require};

/// The fragments of one matrix instruction.
///
/// ```
/// use layout::{Arch, Operand, fragment::Instruction};
///
/// let mfma = Instruction::new("v_mfma_f32_32x32x8_f16", Some(Arch::Cdna(3)), None)?;
/// assert_eq!(mfma.fragment(Operand::D).unwrap().position(33, 4)?, [12, 1]);
/// # Ok::<(), layout::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Instruction {
    arch: Arch,
    lanes: i64,
    /// A, B, C and D.
    fragments: [Option<Fragment>; 4],
}

impl Instruction {
    /// Reads a name as PTX, CuTe's atoms or AMD's manuals spell it, in any case. PTX may be shortened to the
    /// shape and the types of D and A: `mma.m16n8k16.f32.bf16`.
    ///
    /// `arch` defaults to the first that has the instruction, and must be given for WMMA. `lanes`
    /// chooses between RDNA's waves of 32, the default, and 64.
    pub fn new(name: &str, arch: Option<Arch>, lanes: Option<i64>) -> Result<Self, Error> {
        let name = match atom::to_ptx(name)? {
            Some(ptx) => ptx,
            // A line of assembly goes on with its operands.
            None => name.split_whitespace().next().and_then(lowercase).ok_or(UNKNOWN)?,
        };
        let Found { arch, lanes: own, fragments } =
            match name.split_once(['.', '_']).ok_or(UNKNOWN)? {
                ("v", rest) => amdgcn::read(rest, arch, lanes)?,
                ("tcgen05", rest) => tcgen05::read(rest, arch)?,
                (opcode, rest) => ptx::read(opcode, rest, arch)?,
            };
        let lanes = lanes.unwrap_or(own);
        require(lanes == own, "the number of lanes", lanes, "the instruction's own")?;
        Ok(Self { arch, lanes, fragments })
    }

    /// The architecture that was asked for, or the first that has the instruction.
    pub const fn arch(&self) -> Arch {
        self.arch
    }

    /// The threads that run it together.
    pub const fn lanes(&self) -> i64 {
        self.lanes
    }

    /// An operand's fragment; `None` if it is never in registers, like B of `wgmma`.
    ///
    /// The registers of `ldmatrix`, `stmatrix`, `tcgen05.ld` and `tcgen05.st` count as D. For
    /// `tcgen05.mma`, threads and registers are the lanes and columns of tensor memory.
    pub const fn fragment(&self, operand: Operand) -> Option<&Fragment> {
        self.fragments[operand as usize].as_ref()
    }
}
