//! Streams, and what must live as long as a graph captured from one.

use std::{
    ffi::c_void,
    ptr,
    sync::{Mutex, OnceLock, PoisonError},
};

use cudarc::driver::sys::{self, CUstreamCaptureStatus};

use crate::{
    Device, Error,
    error::{driver, status, symbol},
};

/// A stream that someone else owns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stream(pub(crate) sys::CUstream);

// SAFETY: the driver's calls on streams are thread-safe.
unsafe impl Send for Stream {}
// SAFETY: as above.
unsafe impl Sync for Stream {}

/// A stream of our own, which does not wait for the default one.
#[derive(Debug)]
pub struct OwnedStream {
    pub(crate) device: Device,
    stream: Stream,
}

/// A graph that a stream's work is going into.
#[derive(Debug)]
pub struct Capture {
    /// Unique in the process.
    pub id: u64,
    graph: sys::CUgraph,
}

/// What destroyed graphs held. Their destructors may not call the driver, so it waits here.
static RELEASED: Mutex<Vec<Box<dyn Send>>> = Mutex::new(Vec::new());

impl Stream {
    /// The context's default stream.
    pub const DEFAULT: Self = Self(ptr::null_mut());

    /// The caller's `CUstream` or `cudaStream_t`.
    ///
    /// # Safety
    /// It belongs to the device's primary context, and outlives each use of the result.
    pub unsafe fn from_raw(stream: *mut c_void) -> Self {
        Self(stream.cast())
    }

    /// The `CUstream`.
    pub fn as_raw(self) -> *mut c_void {
        self.0.cast()
    }

    /// A number that no other stream of the process ever has. The context must be current, and the
    /// stream not being captured.
    pub fn id(self) -> Result<u64, Error> {
        let mut id = 0;
        // SAFETY: the stream is alive, and the call writes a local.
        unsafe { driver!(cuStreamGetId(self.0, &mut id)) }.map(|()| id)
    }

    /// The capture in progress, if any. The context must be current.
    pub fn capture(self) -> Result<Option<Capture>, Error> {
        type Info = unsafe extern "C" fn(
            sys::CUstream,
            *mut CUstreamCaptureStatus,
            *mut u64,
            *mut sys::CUgraph,
            *mut c_void,
            *mut c_void,
        ) -> sys::CUresult;
        const NAME: &str = "cuStreamGetCaptureInfo_v2";
        static INFO: OnceLock<Result<Info, Error>> = OnceLock::new();
        let mut state = CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
        let mut capture = Capture { id: 0, graph: ptr::null_mut() };
        // SAFETY: `Info` is the function's type; it writes three locals and skips the null outputs.
        unsafe {
            let info = INFO.get_or_init(|| symbol(NAME)).clone()?;
            let none = ptr::null_mut();
            status(
                NAME,
                info(self.0, &mut state, &mut capture.id, &mut capture.graph, none, none),
            )?;
        }
        Ok((state == CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_ACTIVE).then_some(capture))
    }
}

impl Capture {
    /// Keeps `value` for as long as the graph, or a copy or an instance of it, exists.
    pub fn keep_alive(&self, value: impl Send + 'static) -> Result<(), Error> {
        unsafe extern "C" fn release(held: *mut c_void) {
            // SAFETY: `held` is the box made below, and the driver calls this once.
            let held = unsafe { Box::from_raw(held.cast::<Box<dyn Send>>()) };
            RELEASED.lock().unwrap_or_else(PoisonError::into_inner).push(*held);
        }
        let held = Box::into_raw(Box::<Box<dyn Send>>::new(Box::new(value)));
        let (mut object, no_sync, moved) = (ptr::null_mut(), 1, 1);
        // SAFETY: the graph is being captured, and takes over the object's one reference.
        unsafe {
            driver!(cuUserObjectCreate(&mut object, held.cast(), Some(release), 1, no_sync))?;
            driver!(cuGraphRetainUserObject(self.graph, object, 1, moved))
        }
    }

    /// Drops what was kept for graphs that no longer exist. That may wait for the device.
    pub fn drop_released() {
        let released =
            std::mem::take(&mut *RELEASED.lock().unwrap_or_else(PoisonError::into_inner));
        drop(released);
    }
}

impl Device {
    /// A new stream.
    pub fn stream(&self) -> Result<OwnedStream, Error> {
        let (mut stream, non_blocking) = (ptr::null_mut(), 1);
        // SAFETY: writes a local.
        self.with_context(|| unsafe { driver!(cuStreamCreate(&mut stream, non_blocking)) })?;
        Ok(OwnedStream { device: self.clone(), stream: Stream(stream) })
    }
}

impl OwnedStream {
    /// Its handle, which must not be used once this is dropped.
    pub fn get(&self) -> Stream {
        self.stream
    }

    /// Waits for all its work.
    pub fn synchronize(&self) -> Result<(), Error> {
        // SAFETY: the stream is alive.
        self.device.with_context(|| unsafe { driver!(cuStreamSynchronize(self.stream.0)) })
    }
}

impl Drop for OwnedStream {
    fn drop(&mut self) {
        // SAFETY: destroys what `stream` made, once.
        let _ = self.device.with_context(|| unsafe { driver!(cuStreamDestroy_v2(self.stream.0)) });
    }
}
