//! Making plans, asking about them and launching them.

use std::{
    ffi::{CString, c_char, c_void},
    ptr, slice,
    sync::Arc,
};

use kernkit_gemm::{Executor, Gpu, Simulator, cuda::Stream};
use smallvec::SmallVec;

use crate::{
    KernkitArray, KernkitDevice, KernkitProblem, KernkitStatus,
    array::ALIGNMENT,
    device::Backend,
    error::{Error, guarded, require},
    pointer,
    problem::Tensor,
    work::{PreparedWork, Work},
};

/// A problem whose kernels are loaded. It serves any addresses, streams and threads.
pub struct KernkitPlan {
    work: Work,
    /// The operands and then the results.
    tensors: Vec<Tensor>,
    result_names: Vec<CString>,
    /// That of a prepacked weight, and else empty.
    format: CString,
    runner: Runner,
}

enum Runner {
    /// The `Gpu` keeps the kernels of destroyed plans loaded, for the graphs that captured them.
    Gpu {
        prepared: PreparedWork,
        _gpu: Arc<Gpu>,
    },
    Simulator(Arc<Simulator>),
}

/// Checks a problem, and chooses and loads its kernels. The plan keeps no pointer into `problem`.
/// A failure makes `*plan` null.
///
/// # Safety
/// Each pointer, those within `problem` too, is null or valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kernkit_plan_create(
    device: *const KernkitDevice,
    problem: *const KernkitProblem,
    plan: *mut *mut KernkitPlan,
) -> KernkitStatus {
    // SAFETY: the caller vouches for the pointers.
    guarded(|| unsafe {
        pointer::hand_over(plan, "`plan`", || {
            let device = pointer::one(device, "`device`")?;
            let (work, tensors) = pointer::one(problem, "`problem`")?.read()?;
            KernkitPlan::new(device, work, tensors)
        })
    })
}

/// As `kernkit_plan_create`, for a plan that prepacks a quantised weight. The expression is what would
/// stand on the right of `@`, such as `gptq(q, z, s)`. The results are `codes`, `scales`, an empty `header` and perhaps
/// `rows`, and `*format` becomes the name of their form, such as `prepacked_int4`. That text lives as
/// long as the plan; `format` may be null.
///
/// `group_index` is null, or a row-major copy of `g_idx` on the host, with which the results are smaller.
///
/// # Safety
/// Each pointer, those within `problem` too, is null or valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kernkit_prepack_create(
    device: *const KernkitDevice,
    problem: *const KernkitProblem,
    group_index: *const i32,
    plan: *mut *mut KernkitPlan,
    format: *mut *const c_char,
) -> KernkitStatus {
    // SAFETY: the caller vouches for the pointers.
    guarded(|| unsafe {
        pointer::hand_over(plan, "`plan`", || {
            let device = pointer::one(device, "`device`")?;
            let (work, tensors) = pointer::one(problem, "`problem`")?.read_weight(group_index)?;
            let made = KernkitPlan::new(device, work, tensors)?;
            if !format.is_null() {
                pointer::place(format, "`format`")?.write(made.format.as_ptr());
            }
            Ok(made)
        })
    })
}

/// Destroys a plan, or does nothing with null. While its device is open, this waits for nothing,
/// and its launches and graphs are unharmed.
///
/// # Safety
/// `plan` is null, or alive and not used again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kernkit_plan_destroy(plan: *mut KernkitPlan) {
    // SAFETY: the caller vouches for it.
    guarded(|| unsafe { pointer::destroy(plan) });
}

/// How many results the expression has.
///
/// # Safety
/// Each pointer is null or valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kernkit_plan_result_count(
    plan: *const KernkitPlan,
    count: *mut usize,
) -> KernkitStatus {
    // SAFETY: the caller vouches for the pointers.
    guarded(|| unsafe {
        pointer::place(count, "`count`")?.write(pointer::one(plan, "`plan`")?.result_names.len());
        Ok(())
    })
}

/// Describes a result, and gives the bytes from its first element to the end of its last. Either of
/// `array` and `bytes` may be null. The pointers in `*array` live as long as the plan.
///
/// # Safety
/// Each pointer is null or valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kernkit_plan_result(
    plan: *const KernkitPlan,
    index: usize,
    array: *mut KernkitArray,
    bytes: *mut usize,
) -> KernkitStatus {
    // SAFETY: the caller vouches for the pointers.
    guarded(|| unsafe {
        let plan = pointer::one(plan, "`plan`")?;
        let count = plan.result_names.len();
        require!(index < count, "there is no result {index}: the expression has {count}");
        let (name, tensor) = (plan.result_names[index].as_ptr(), &plan.split()[1][index]);
        if !array.is_null() {
            let own = KernkitArray::describe(name, plan.work.results()[index], tensor.misalignment);
            pointer::place(array, "`array`")?.write(own);
        }
        if !bytes.is_null() {
            pointer::place(bytes, "`bytes`")?.write(tensor.bytes as usize);
        }
        Ok(())
    })
}

/// The device memory that a launch needs beside its arrays. It is often 0.
///
/// # Safety
/// Each pointer is null or valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kernkit_plan_workspace_bytes(
    plan: *const KernkitPlan,
    bytes: *mut usize,
) -> KernkitStatus {
    // SAFETY: the caller vouches for the pointers.
    guarded(|| unsafe {
        pointer::place(bytes, "`bytes`")?.write(pointer::one(plan, "`plan`")?.workspace_bytes());
        Ok(())
    })
}

/// Enqueues the plan on a `CUstream` or `cudaStream_t`, which may be null or being captured.
/// `operands` are in the problem's order, and `results` in the expression's. The workspace is at a
/// multiple of 16 bytes, and may hold anything.
///
/// The simulator takes host memory, ignores the stream, and is done when it returns.
///
/// # Safety
/// Each array and the workspace stay valid until the work has finished, and no other work uses
/// the workspace meanwhile. The stream belongs to the device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kernkit_launch(
    plan: *const KernkitPlan,
    operands: *const *const c_void,
    operand_count: usize,
    results: *const *mut c_void,
    result_count: usize,
    workspace: *mut c_void,
    workspace_bytes: usize,
    stream: *mut c_void,
) -> KernkitStatus {
    // SAFETY: the caller vouches for the pointers, and `addresses` checks all else.
    guarded(|| unsafe {
        let plan = pointer::one(plan, "`plan`")?;
        let (expected, given) = (plan.split().map(<[_]>::len), [operand_count, result_count]);
        require!(
            given == expected,
            "the plan has {} operands and {} results, but {operand_count} and {result_count} were given",
            expected[0],
            expected[1]
        );
        let operands = pointer::list(operands, operand_count, "`operands`")?;
        let results = pointer::list(results, result_count, "`results`")?;
        let addresses = plan.addresses(operands, results)?;
        let needed = plan.workspace_bytes();
        require!(
            workspace_bytes >= needed,
            "the workspace has {workspace_bytes} bytes, but the plan needs {needed}"
        );
        match &plan.runner {
            Runner::Gpu { prepared, .. } => Ok(prepared.launch(
                &addresses,
                workspace.addr() as u64,
                Stream::from_raw(stream),
            )?),
            Runner::Simulator(simulator) => plan.simulate(simulator, operands, results),
        }
    })
}

impl KernkitPlan {
    fn new(device: &KernkitDevice, work: Work, tensors: Vec<Tensor>) -> Result<Self, Error> {
        let runner = match &device.0 {
            Backend::Gpu(gpu) => {
                let misalignments: Vec<_> = tensors.iter().map(|it| it.misalignment).collect();
                let prepared = work.prepare(gpu, &misalignments)?;
                Runner::Gpu { prepared, _gpu: Arc::clone(gpu) }
            }
            Backend::Simulator(simulator) => {
                // What a GPU would refuse here is refused here.
                if let Work::Call(call) = &work {
                    simulator.selector().plan(&call.problem(), &[])?;
                }
                Runner::Simulator(Arc::clone(simulator))
            }
        };
        let results = &tensors[tensors.len() - work.results().len()..];
        let names = results.iter().map(|it| CString::new(it.name.as_str()).unwrap_or_default());
        let format = if let Work::Prepack(it) = &work { it.format_name() } else { "" };
        let format = CString::new(format).unwrap_or_default();
        Ok(Self { result_names: names.collect(), format, work, tensors, runner })
    }

    /// The operands and the results.
    fn split(&self) -> [&[Tensor]; 2] {
        self.tensors.split_at(self.tensors.len() - self.result_names.len()).into()
    }

    fn workspace_bytes(&self) -> usize {
        match &self.runner {
            Runner::Gpu { prepared, .. } => prepared.workspace_bytes() as usize,
            Runner::Simulator(_) => 0,
        }
    }

    /// Of the operands and then the results, if they suit the plan.
    fn addresses(
        &self,
        operands: &[*const c_void],
        results: &[*mut c_void],
    ) -> Result<SmallVec<[u64; 16]>, Error> {
        let given = operands.iter().map(|it| it.addr()).chain(results.iter().map(|it| it.addr()));
        let mut addresses = SmallVec::new();
        for (address, Tensor { name, bytes, misalignment }) in given.zip(&self.tensors) {
            // An empty array's address means nothing.
            let address = if *bytes == 0 { (*misalignment).into() } else { address as u64 };
            require!(address != 0 || *bytes == 0, "the address of `{name}` is null");
            let found = address % ALIGNMENT;
            require!(
                found == u64::from(*misalignment) || matches!(self.runner, Runner::Simulator(_)),
                "`{name}` is {found} bytes past a multiple of {ALIGNMENT}, but its `misalignment` was {misalignment}"
            );
            addresses.push(address);
        }
        require!(
            !self.work.may_alias(&addresses),
            "a result overlaps another array; an only result may be an `[m,n]` operand of the same layout, and no more"
        );
        Ok(addresses)
    }

    /// # Safety
    /// Each pointer is host memory that holds its array.
    unsafe fn simulate(
        &self,
        simulator: &Simulator,
        operands: &[*const c_void],
        results: &[*mut c_void],
    ) -> Result<(), Error> {
        let read = |(&start, tensor): (&*const c_void, &Tensor)| match tensor.bytes {
            0 => &[][..],
            // SAFETY: the caller vouches for it, and nothing writes it while it is borrowed.
            bytes => unsafe { slice::from_raw_parts(start.cast::<u8>(), bytes as usize) },
        };
        let [inputs, outputs] = self.split();
        let inputs: Vec<_> = operands.iter().zip(inputs).map(read).collect();
        // Copies, since a result may be an operand too.
        let mut copies = Vec::new();
        for (start, tensor) in results.iter().zip(outputs) {
            let copy = copies.push_mut(Vec::new());
            copy.try_reserve_exact(tensor.bytes as usize)
                .map_err(|_| kernkit_gemm::Error::HostMemory(tensor.bytes))?;
            copy.extend_from_slice(read((&start.cast_const(), tensor)));
        }
        let mut slices: Vec<_> = copies.iter_mut().map(Vec::as_mut_slice).collect();
        self.work.run(simulator, &inputs, &mut slices)?;
        for (copy, start) in copies.iter().zip(results) {
            // SAFETY: the result has this many bytes, and the operands are no longer borrowed.
            unsafe { ptr::copy_nonoverlapping(copy.as_ptr(), start.cast(), copy.len()) };
        }
        Ok(())
    }
}
