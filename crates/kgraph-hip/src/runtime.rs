//! The calls of `hip_runtime_api.h` that are used. They are the same in ROCm 6 and 7.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};

use crate::{Error, library::functions};

/// A module, function, event or stream. Null is the default stream.
pub(crate) type Handle = *mut c_void;

type Status = c_int;

const OUT_OF_MEMORY: Status = 2;
const NO_DEVICE: Status = 100;
const INVALID_DEVICE: Status = 101;

/// `hipDeviceProp_tR0600`, with only the fields that are read.
#[repr(C, align(8))]
pub(crate) struct DeviceProperties {
    pub(crate) name: [u8; 256],
    _from_256: [u8; 132],
    pub(crate) multiprocessors: c_int,
    _from_392: [u8; 768],
    /// Such as `gfx942:sramecc+:xnack-`.
    pub(crate) architecture: [u8; 256],
    _from_1416: [u8; 56],
}

const _: () = assert!(size_of::<DeviceProperties>() == 1472);

functions! {
    Hip in ["libamdhip64.so", "libamdhip64.so.7", "libamdhip64.so.6"];
    fn hipGetErrorName(status: Status) -> *const c_char;
    fn hipGetDeviceCount(count: *mut c_int) -> Status;
    fn hipGetDevicePropertiesR0600(properties: *mut DeviceProperties, device: c_int) -> Status;
    fn hipGetDevice(device: *mut c_int) -> Status;
    fn hipSetDevice(device: c_int) -> Status;
    fn hipDeviceSynchronize() -> Status;
    fn hipMalloc(address: *mut u64, bytes: usize) -> Status;
    fn hipFree(address: u64) -> Status;
    fn hipMemset(address: u64, byte: c_int, bytes: usize) -> Status;
    fn hipMemcpyHtoD(to: u64, from: *const u8, bytes: usize) -> Status;
    fn hipMemcpyDtoH(to: *mut u8, from: u64, bytes: usize) -> Status;
    fn hipModuleLoadData(module: *mut Handle, image: *const u8) -> Status;
    fn hipModuleGetFunction(function: *mut Handle, module: Handle, name: *const c_char) -> Status;
    fn hipModuleUnload(module: Handle) -> Status;
    fn hipModuleLaunchKernel(
        function: Handle,
        grid_x: c_uint, grid_y: c_uint, grid_z: c_uint,
        block_x: c_uint, block_y: c_uint, block_z: c_uint,
        dynamic_shared_bytes: c_uint,
        stream: Handle,
        arguments: *mut *mut c_void,
        extra: *mut *mut c_void
    ) -> Status;
    fn hipEventCreate(event: *mut Handle) -> Status;
    fn hipEventRecord(event: Handle, stream: Handle) -> Status;
    fn hipEventSynchronize(event: Handle) -> Status;
    fn hipEventElapsedTime(milliseconds: *mut f32, start: Handle, stop: Handle) -> Status;
    fn hipEventDestroy(event: Handle) -> Status;
}

impl Hip {
    pub(crate) fn check(&self, call: &'static str, status: Status) -> Result<(), Error> {
        match status {
            0 => Ok(()),
            OUT_OF_MEMORY => Err(Error::OutOfMemory),
            NO_DEVICE | INVALID_DEVICE => Err(Error::NoDevice),
            _ => {
                // SAFETY: HIP has a static name for every number.
                let name = unsafe { CStr::from_ptr((self.hipGetErrorName)(status)) };
                Err(Error::Call { call, code: name.to_string_lossy().into() })
            }
        }
    }
}
