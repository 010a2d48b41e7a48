//! What runs kernels.

use std::{ffi::c_int, sync::Arc};

use kernkit_gemm::{Gpu, Hardware, Selector, Simulator, cuda};

use crate::{
    KernkitStatus,
    error::{Error, guarded, require},
    pointer,
};

/// In place of a GPU's ordinal: the simulator, which runs an H100's kernels on host memory.
pub const KERNKIT_SIMULATOR: c_int = -1;

/// A flag of `kernkit_open`: a row's bits depend on neither m nor the batch count.
pub const KERNKIT_BATCH_INVARIANT: u32 = 1;

/// A GPU with its loaded kernels, or the simulator.
#[derive(Clone)]
pub struct KernkitDevice(pub(crate) Backend);

#[derive(Clone)]
pub(crate) enum Backend {
    Gpu(Arc<Gpu>),
    Simulator(Arc<Simulator>),
}

/// Opens a GPU's primary context, which is the one that the CUDA runtime uses, or
/// `KERNKIT_SIMULATOR`. `flags` are 0 or `KERNKIT_BATCH_INVARIANT`. A failure makes `*device` null.
///
/// # Safety
/// `device` is null, or may be written.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kernkit_open(
    ordinal: c_int,
    flags: u32,
    device: *mut *mut KernkitDevice,
) -> KernkitStatus {
    // SAFETY: the caller vouches for it.
    guarded(|| unsafe { pointer::hand_over(device, "`device`", || open(ordinal, flags)) })
}

fn open(ordinal: c_int, flags: u32) -> Result<KernkitDevice, Error> {
    require!(flags & !KERNKIT_BATCH_INVARIANT == 0, "the device's flags {flags:#x} are unknown");
    require!(
        ordinal >= KERNKIT_SIMULATOR,
        "the ordinal {ordinal} is no GPU's, nor KERNKIT_SIMULATOR"
    );
    let batch_invariant = flags & KERNKIT_BATCH_INVARIANT != 0;
    let selector = |hardware| Selector { batch_invariant, ..Selector::new(hardware) };
    Ok(KernkitDevice(if ordinal == KERNKIT_SIMULATOR {
        Backend::Simulator(Simulator::new(selector(Hardware::H100)).into())
    } else {
        let device = u16::try_from(ordinal).map_or(Err(cuda::Error::NoDevice), cuda::Device::open);
        let device = device.map_err(kernkit_gemm::Error::from)?;
        Backend::Gpu(Gpu::with_selector(selector(Hardware::from(&device)), device).into())
    }))
}

/// From now on a new plan takes the best kernel that is loaded, or fails with
/// `KERNKIT_STATUS_NOT_LOADED`. Loading waits for all running kernels, so call this before any that
/// waits for this host. It does nothing to the simulator.
///
/// # Safety
/// `device` is null, or open.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kernkit_stop_loading(device: *const KernkitDevice) -> KernkitStatus {
    guarded(|| {
        // SAFETY: the caller vouches for it.
        if let Backend::Gpu(gpu) = &unsafe { pointer::one(device, "`device`") }?.0 {
            gpu.stop_loading();
        }
        Ok(())
    })
}

/// Closes a device, or does nothing with null. Its plans still work. With the last of them its
/// kernels are unloaded, which waits for the GPU; no graph that captured them may run after that.
///
/// # Safety
/// `device` is null, or open and not used again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kernkit_close(device: *mut KernkitDevice) {
    // SAFETY: the caller vouches for it.
    guarded(|| unsafe { pointer::destroy(device) });
}
