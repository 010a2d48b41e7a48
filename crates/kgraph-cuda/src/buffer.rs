//! Device memory.

use crate::{Capture, Device, Error, error::driver};

/// An allocation of device memory, aligned to 256 bytes. Dropping it waits for the device.
#[derive(Debug)]
pub struct DeviceBuffer {
    device: Device,
    address: u64,
    bytes: usize,
}

impl Device {
    /// `bytes` bytes with any content. It may be called while a stream is being captured.
    pub fn allocate(&self, bytes: u64) -> Result<DeviceBuffer, Error> {
        let (mut address, bytes) = (0, usize::try_from(bytes).map_err(|_| Error::OutOfMemory)?);
        let mut allocate = || {
            // SAFETY: writes a local.
            self.outside_capture(|| unsafe { driver!(cuMemAlloc_v2(&mut address, bytes.max(1))) })
        };
        allocate().or_else(|_| {
            Capture::drop_released();
            allocate()
        })?;
        Ok(DeviceBuffer { device: self.clone(), address, bytes })
    }

    /// A copy of `contents` on the device.
    pub fn upload(&self, contents: &[u8]) -> Result<DeviceBuffer, Error> {
        let buffer = self.allocate(contents.len() as u64)?;
        // SAFETY: both sides have this many bytes. The copy may return before it has landed.
        self.with_context(|| unsafe {
            driver!(cuMemcpyHtoD_v2(buffer.address, contents.as_ptr().cast(), contents.len()))?;
            driver!(cuCtxSynchronize())
        })?;
        Ok(buffer)
    }
}

impl DeviceBuffer {
    /// Its device pointer.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// Sets every byte, and waits for that but for no other work.
    pub fn fill(&self, byte: u8) -> Result<(), Error> {
        self.device.outside_capture(|| {
            let side = self.device.stream()?;
            // SAFETY: the range is this buffer's.
            unsafe { driver!(cuMemsetD8Async(self.address, byte, self.bytes, side.get().0))? };
            side.synchronize()
        })
    }

    /// Another buffer with the same content.
    pub fn duplicate(&self) -> Result<Self, Error> {
        let copy = self.device.allocate(self.bytes as u64)?;
        // SAFETY: both sides have this many bytes.
        self.device.with_context(|| unsafe {
            driver!(cuMemcpyDtoD_v2(copy.address, self.address, self.bytes))?;
            driver!(cuCtxSynchronize())
        })?;
        Ok(copy)
    }

    /// Waits for all the device's work, and reads the first bytes into `to`.
    pub fn download_into(&self, to: &mut [u8]) -> Result<(), Error> {
        if to.len() > self.bytes {
            return Err(Error::Size { wanted: to.len() as u64, size: self.bytes as u64 });
        }
        // SAFETY: both sides have this many bytes.
        self.device.with_context(|| unsafe {
            driver!(cuCtxSynchronize())?;
            driver!(cuMemcpyDtoH_v2(to.as_mut_ptr().cast(), self.address, to.len()))
        })
    }

    /// Waits for all the device's work, and reads everything.
    pub fn download(&self) -> Result<Vec<u8>, Error> {
        let mut contents = vec![0; self.bytes];
        self.download_into(&mut contents).map(|()| contents)
    }
}

impl Drop for DeviceBuffer {
    fn drop(&mut self) {
        // SAFETY: frees what `allocate` made, once.
        let _ = self.device.outside_capture(|| unsafe { driver!(cuMemFree_v2(self.address)) });
    }
}
