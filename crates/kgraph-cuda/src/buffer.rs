//! Device memory.

use crate::{Capture, Device, Error, device::After, error::driver};

/// An allocation of device memory, aligned to 256 bytes. Dropping it waits for the device.
///
/// None of its methods disturbs a capture, on any thread. Those that read it first wait for the work
/// of the default stream and of every [`OwnedStream`](crate::OwnedStream). Synchronise any other
/// stream that writes it yourself.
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
        buffer.upload_from(contents).map(|()| buffer)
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

    /// Sets every byte, and waits for that but for no launch.
    pub fn fill(&self, byte: u8) -> Result<(), Error> {
        // SAFETY: the range is this buffer's.
        self.device.copy(After::Nothing, |stream| unsafe {
            driver!(cuMemsetD8Async(self.address, byte, self.bytes, stream))
        })
    }

    /// Writes the first bytes, and waits for that but for no launch.
    pub(crate) fn upload_from(&self, from: &[u8]) -> Result<(), Error> {
        let bytes = from.len().min(self.bytes);
        // SAFETY: both sides have this many bytes, and outlive the copy.
        self.device.copy(After::Nothing, |stream| unsafe {
            driver!(cuMemcpyHtoDAsync_v2(self.address, from.as_ptr().cast(), bytes, stream))
        })
    }

    /// Another buffer with the same content.
    pub fn duplicate(&self) -> Result<Self, Error> {
        let copy = self.device.allocate(self.bytes())?;
        // SAFETY: both sides have this many bytes.
        self.device.copy(After::Launches, |stream| unsafe {
            driver!(cuMemcpyDtoDAsync_v2(copy.address, self.address, self.bytes, stream))
        })?;
        Ok(copy)
    }

    /// Reads the first bytes into `to`.
    pub fn download_into(&self, to: &mut [u8]) -> Result<(), Error> {
        if to.len() > self.bytes {
            return Err(Error::Size { wanted: to.len() as u64, size: self.bytes() });
        }
        // SAFETY: both sides have this many bytes, and outlive the copy.
        self.device.copy(After::Launches, |stream| unsafe {
            driver!(cuMemcpyDtoHAsync_v2(to.as_mut_ptr().cast(), self.address, to.len(), stream))
        })
    }

    /// Reads everything.
    pub fn download(&self) -> Result<Vec<u8>, Error> {
        let mut contents = vec![0; self.bytes];
        self.download_into(&mut contents).map(|()| contents)
    }
}

impl Drop for DeviceBuffer {
    fn drop(&mut self) {
        // SAFETY: frees what `allocate` made, once.
        let _ = self.device.outside_capture(|| unsafe { driver!(cuMemFree_v2(self.address)) });
        // That has waited for the device already.
        Capture::drop_released();
    }
}
