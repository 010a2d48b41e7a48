//! The scales of a microscaled (MX) operand, on their way through registers and shared memory.

use kgraph::{DataType, Op, Place, Type, Value, expr::Vars};

use crate::{GlobalTile, Kernel};

/// The blocks along k of one scaled instruction. A quarter of the wave has each.
const INSTRUCTION_BLOCKS: u32 = 4;

/// An E8M0 scale for each block of a tile's rows, for [`Kernel::multiply_mxfp4`]. As with a
/// [`Prefetch`](crate::Prefetch), the next ones are loaded while the present ones are used.
pub struct MxScales<'k> {
    k: &'k Kernel,
    /// A lane's scales of a row are neighbours, so that it reads them at once.
    place: Place<'k>,
    shape: [u32; 2],
    /// This thread's rows, each with a register for each instruction.
    rows: Vec<(Value<'k>, Vars)>,
}

impl Kernel {
    /// Those of so many rows and of 4, 8 or 16 blocks, a byte each, from an aligned place in shared memory.
    #[track_caller]
    pub fn mx_scales_at<'k>(&'k self, place: Place<'k>, shape: [u32; 2]) -> MxScales<'k> {
        let fits = (1..=256).contains(&shape[0]) && matches!(shape[1], 4 | 8 | 16);
        self.require(fits, || format!("a tile cannot have {shape:?} scales"));
        let shape = if fits { shape } else { [1, INSTRUCTION_BLOCKS] };
        let at_once = (self.workgroup.consumers * self.target().lanes).div_ceil(INSTRUCTION_BLOCKS);
        let row = |first: u32| {
            let vars = self.vars("scales", Type::I32, shape[1] / INSTRUCTION_BLOCKS);
            (self.thread() / INSTRUCTION_BLOCKS + first, vars)
        };
        let rows = (0..shape[0]).step_by(at_once as usize).map(row).collect();
        MxScales { k: self, place, shape, rows }
    }
}

impl<'k> MxScales<'k> {
    /// Its rows and blocks.
    pub fn shape(&self) -> [u32; 2] {
        self.shape
    }

    /// Starts loading them from a tensor of `U8` with any strides.
    #[track_caller]
    pub fn load(&self, from: &GlobalTile<'k>) {
        let k = self.k;
        k.require(from.element == DataType::U8, || "block scales are bytes".into());
        for &(row, vars) in &self.rows {
            for (index, var) in (0..).zip(vars.iter()) {
                let at = [row, k.thread() % INSTRUCTION_BLOCKS + index * INSTRUCTION_BLOCKS];
                let guard = (row.lt(self.shape[0]) & from.has(at, [0; 2])).id();
                let from = from.checked(from.place_near(at), at);
                k.push(Op::Load { dest: var.into(), from, bytes: 1, guard, acquire: false });
            }
        }
    }

    /// Writes what was loaded to shared memory. Barriers must part that from other waves' reads.
    #[track_caller]
    pub fn store(&self) {
        let k = self.k;
        for &(row, vars) in &self.rows {
            let word = (0_u32..)
                .zip(vars.iter())
                .fold(k.value(0), |word, (index, var)| word | k.value(var) << (8 * index));
            let (place, bytes) = self.of_lane(row, k.thread() % INSTRUCTION_BLOCKS);
            place.store_if(row.lt(self.shape[0]), &[word], bytes);
        }
    }

    /// Where a row's scales are for one quarter of the wave, and how many there are.
    pub(crate) fn of_lane(&self, row: Value<'k>, quarter: Value<'k>) -> (Place<'k>, u32) {
        let bytes = self.shape[1] / INSTRUCTION_BLOCKS;
        (self.place + (row * INSTRUCTION_BLOCKS + quarter) * bytes, bytes)
    }
}
