//! Device memory.

use crate::{Device, Error, library::call};

/// An allocation of device memory. Its methods follow all earlier launches, and dropping it waits
/// for the device.
#[derive(Debug)]
pub struct DeviceBuffer {
    device: Device,
    address: u64,
    bytes: usize,
}

impl Device {
    /// `bytes` bytes with any content.
    pub fn allocate(&self, bytes: u64) -> Result<DeviceBuffer, Error> {
        let (mut address, bytes) = (0, usize::try_from(bytes).map_err(|_| Error::OutOfMemory)?);
        // SAFETY: writes a local. No bytes would give a null pointer.
        self.with_current(|hip| unsafe { call!(hip, hipMalloc(&mut address, bytes.max(1))) })?;
        Ok(DeviceBuffer { device: self.clone(), address, bytes })
    }

    /// A copy of `contents` on the device.
    pub fn upload(&self, contents: &[u8]) -> Result<DeviceBuffer, Error> {
        let buffer = self.allocate(contents.len() as u64)?;
        // SAFETY: both sides have this many bytes, and the call returns once it has read them.
        self.with_current(|hip| unsafe {
            call!(hip, hipMemcpyHtoD(buffer.address, contents.as_ptr(), contents.len()))
        })?;
        Ok(buffer)
    }
}

impl DeviceBuffer {
    /// Its device pointer.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// Its size.
    pub fn bytes(&self) -> u64 {
        self.bytes as u64
    }

    /// Sets every byte, before any later launch.
    pub fn fill(&self, byte: u8) -> Result<(), Error> {
        // SAFETY: the range is this buffer's.
        self.device.with_current(|hip| unsafe {
            call!(hip, hipMemset(self.address, byte.into(), self.bytes))
        })
    }

    /// Reads the first bytes into `to`. It reports the failure of an earlier launch.
    pub fn download_into(&self, to: &mut [u8]) -> Result<(), Error> {
        if to.len() > self.bytes {
            return Err(Error::Size { wanted: to.len() as u64, size: self.bytes() });
        }
        // SAFETY: both sides have this many bytes, and the copy returns once it has written them.
        self.device.with_current(|hip| unsafe {
            call!(hip, hipDeviceSynchronize())?;
            call!(hip, hipMemcpyDtoH(to.as_mut_ptr(), self.address, to.len()))
        })
    }
}

impl Drop for DeviceBuffer {
    fn drop(&mut self) {
        // SAFETY: frees what `allocate` made, once.
        let _ = self.device.with_current(|hip| unsafe { call!(hip, hipFree(self.address)) });
    }
}
