//! Finding a GPU, and what it can do.

use std::{ffi::CStr, ptr, sync::Arc};

use cudarc::driver::sys::{self, CUdevice_attribute::*, CUstream_flags, CUstreamCaptureMode};
use kgraph::Target;

use crate::{Error, error::driver};

/// The oldest driver that has tensor maps and PTX 8.1, as `cuDriverGetVersion` counts.
pub const MIN_DRIVER: i32 = 12010;

/// One GPU's primary context: the one that the CUDA runtime, and so PyTorch, uses too.
#[derive(Clone, Debug)]
pub struct Device(Arc<Context>);

/// Facts about a GPU.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Properties {
    /// Such as `NVIDIA H200`.
    pub name: String,
    /// Major and minor compute capability.
    pub capability: (u32, u32),
    /// How many multiprocessors it has.
    pub multiprocessors: u32,
    /// The most shared memory that a workgroup may ask for.
    pub shared_bytes: u32,
    /// The memory's nominal bytes a second.
    pub bandwidth: u64,
    /// The driver's CUDA version, times 1000.
    pub driver: i32,
}

#[derive(Debug)]
struct Context {
    ordinal: sys::CUdevice,
    handle: sys::CUcontext,
    /// By [`After`].
    copy_streams: [sys::CUstream; 2],
    properties: Properties,
}

/// What a copy follows.
#[derive(Clone, Copy)]
pub(crate) enum After {
    /// The work of the default stream and of every [`OwnedStream`](crate::OwnedStream).
    Launches,
    Nothing,
}

// SAFETY: a context may be made current on any number of threads.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

impl Device {
    /// Opens the GPU with this ordinal.
    pub fn open(ordinal: u16) -> Result<Self, Error> {
        let (mut version, mut device, mut handle) = (0, 0, ptr::null_mut());
        // SAFETY: each call writes one value through a pointer to a local.
        unsafe {
            if !sys::is_culib_present() {
                return Err(Error::NoDriver);
            }
            driver!(cuDriverGetVersion(&mut version))?;
            if version < MIN_DRIVER {
                return Err(Error::OldDriver(version));
            }
            driver!(cuInit(0))?;
            driver!(cuDeviceGet(&mut device, ordinal.into()))?;
        }
        let properties = Properties::query(device, version)?;
        if let (major @ ..8, minor) = properties.capability {
            return Err(Error::OldCard { name: properties.name, major, minor });
        }
        // SAFETY: `device` is valid, and `Context::drop` releases what this retains.
        unsafe { driver!(cuDevicePrimaryCtxRetain(&mut handle, device))? };
        let copy_streams = [ptr::null_mut(); 2];
        let mut context = Context { ordinal: device, handle, copy_streams, properties };
        // A blocking stream follows the default one. To use that itself would invalidate the
        // captures of other blocking streams.
        let flags = [CUstream_flags::CU_STREAM_DEFAULT, CUstream_flags::CU_STREAM_NON_BLOCKING];
        with_current(handle, || {
            let mut streams = context.copy_streams.iter_mut().zip(flags);
            // SAFETY: writes a local.
            streams.try_for_each(|(to, flags)| unsafe { driver!(cuStreamCreate(to, flags as u32)) })
        })?;
        Ok(Self(Arc::new(context)))
    }

    /// What it is.
    pub fn properties(&self) -> &Properties {
        &self.0.properties
    }

    /// The best target that runs on it. `sm_90a` code runs on compute capability 9.0 alone.
    pub fn target(&self) -> Target {
        let Properties { capability, shared_bytes, .. } = *self.properties();
        Target { shared_bytes, ..if capability == (9, 0) { Target::SM_90A } else { Target::SM_80 } }
    }

    /// Its free and its total memory, in bytes.
    pub fn memory(&self) -> Result<(u64, u64), Error> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: writes two locals.
        self.outside_capture(|| unsafe { driver!(cuMemGetInfo_v2(&mut free, &mut total)) })?;
        Ok((free as u64, total as u64))
    }

    /// Runs `work` with this device's context current, and restores the thread's own.
    pub fn with_context<T, E: From<Error>>(
        &self,
        work: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E> {
        with_current(self.0.handle, work)
    }

    /// Like [`with_context`](Self::with_context), for calls that a capture on any thread would
    /// otherwise forbid.
    pub(crate) fn outside_capture<T, E: From<Error>>(
        &self,
        work: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E> {
        let mut mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: swaps a thread's setting with a local, twice.
        let mut exchange = || unsafe { driver!(cuThreadExchangeStreamCaptureMode(&mut mode)) };
        self.with_context(|| {
            exchange()?;
            let result = work();
            exchange().map_err(E::from).and(result)
        })
    }

    /// Waits for the copy that `enqueue` puts on a stream.
    pub(crate) fn copy(
        &self,
        after: After,
        enqueue: impl FnOnce(sys::CUstream) -> Result<(), Error>,
    ) -> Result<(), Error> {
        if let After::Launches = after {
            self.await_owned_streams()?;
        }
        let stream = self.0.copy_streams[after as usize];
        self.outside_capture(|| {
            enqueue(stream)?;
            // SAFETY: the stream lives as long as the context.
            unsafe { driver!(cuStreamSynchronize(stream)) }
        })
    }

    pub(crate) fn ordinal(&self) -> sys::CUdevice {
        self.0.ordinal
    }
}

fn with_current<T, E: From<Error>>(
    context: sys::CUcontext,
    work: impl FnOnce() -> Result<T, E>,
) -> Result<T, E> {
    let mut current = ptr::null_mut();
    // SAFETY: writes a local.
    unsafe { driver!(cuCtxGetCurrent(&mut current))? };
    if current == context {
        return work();
    }
    // SAFETY: the caller keeps the context alive.
    unsafe { driver!(cuCtxPushCurrent_v2(context))? };
    let result = work();
    // SAFETY: pops what was pushed above.
    unsafe { driver!(cuCtxPopCurrent_v2(&mut ptr::null_mut()))? };
    result
}

impl Properties {
    fn query(device: sys::CUdevice, driver: i32) -> Result<Self, Error> {
        let attribute = |which| {
            let mut value = 0;
            // SAFETY: writes a local.
            unsafe { driver!(cuDeviceGetAttribute(&mut value, which, device)) }
                .map(|()| value as u32)
        };
        let mut name = [0u8; 256];
        // SAFETY: writes at most 255 bytes, so the last stays zero.
        unsafe { driver!(cuDeviceGetName(name.as_mut_ptr().cast(), 255, device))? };
        let kilohertz = attribute(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE)?;
        let bus_bits = attribute(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH)?;
        Ok(Self {
            name: CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into(),
            capability: (
                attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
                attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
            ),
            multiprocessors: attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
            shared_bytes: attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?,
            // Two transfers a clock.
            bandwidth: u64::from(kilohertz) * 2000 * u64::from(bus_bits / 8),
            driver,
        })
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        let _ = with_current(self.handle, || {
            // SAFETY: destroys each stream once; the driver refuses those that were never made.
            self.copy_streams
                .into_iter()
                .try_for_each(|it| unsafe { driver!(cuStreamDestroy_v2(it)) })
        });
        // SAFETY: releases the one reference that `open` took.
        let _ = unsafe { driver!(cuDevicePrimaryCtxRelease_v2(self.ordinal)) };
    }
}
