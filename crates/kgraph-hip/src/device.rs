//! Finding a GPU, and timing its work.

use std::{ffi::CStr, mem, ptr, sync::Arc, time::Duration};

use kgraph::Target;

use crate::{
    Error,
    library::call,
    runtime::{DeviceProperties, Handle, Hip},
};

/// One GPU. All its work is on the default stream, in order.
#[derive(Clone, Debug)]
pub struct Device {
    ordinal: i32,
    target: Target,
    properties: Arc<Properties>,
}

/// Facts about a GPU.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Properties {
    /// Such as `AMD Instinct MI300X`.
    pub name: String,
    /// How many compute units it has.
    pub multiprocessors: u32,
}

impl Device {
    /// Opens the GPU with this ordinal.
    pub fn open(ordinal: u16) -> Result<Self, Error> {
        let (hip, ordinal, mut count) = (Hip::get()?, ordinal.into(), 0);
        // SAFETY: any bytes are properties, and each call writes one local.
        let found = unsafe {
            let mut found: DeviceProperties = mem::zeroed();
            call!(hip, hipGetDeviceCount(&mut count))?;
            if ordinal >= count {
                return Err(Error::NoDevice);
            }
            call!(hip, hipGetDevicePropertiesR0600(&mut found, ordinal))?;
            found
        };
        let [name, mut architecture] = [&found.name, &found.architecture].map(|it| {
            CStr::from_bytes_until_nul(it).unwrap_or_default().to_string_lossy().into_owned()
        });
        // Code that does not name the features after the colon runs with any of them.
        architecture.truncate(architecture.find(':').unwrap_or(architecture.len()));
        let Some(target) = Target::AMD.into_iter().find(|target| target.name == architecture)
        else {
            return Err(Error::OtherCard { name, architecture, wanted: "gfx942 or gfx950" });
        };
        let properties = Properties { name, multiprocessors: found.multiprocessors.max(1) as u32 };
        Ok(Self { ordinal, target, properties: properties.into() })
    }

    /// What it is.
    pub fn properties(&self) -> &Properties {
        &self.properties
    }

    /// The one target that runs on it.
    pub fn target(&self) -> Target {
        self.target
    }

    /// Fails unless it runs `target`.
    pub fn check_target(&self, target: &Target) -> Result<(), Error> {
        if target.name == self.target.name {
            return Ok(());
        }
        let (name, architecture) = (self.properties.name.clone(), self.target.name.into());
        Err(Error::OtherCard { name, architecture, wanted: target.name })
    }

    /// How long the device takes from the start to the end of what `enqueue` gives it.
    pub fn time<E: From<Error>>(
        &self,
        enqueue: impl FnOnce() -> Result<(), E>,
    ) -> Result<Duration, E> {
        self.with_current(|hip| {
            let (start, stop, mut milliseconds) = (Event::new(hip)?, Event::new(hip)?, 0f32);
            // SAFETY: the event exists.
            unsafe { call!(hip, hipEventRecord(start.1, ptr::null_mut()))? };
            enqueue()?;
            // SAFETY: the events exist, and the last call writes a local.
            unsafe {
                call!(hip, hipEventRecord(stop.1, ptr::null_mut()))?;
                call!(hip, hipEventSynchronize(stop.1))?;
                call!(hip, hipEventElapsedTime(&mut milliseconds, start.1, stop.1))?;
            }
            Ok(Duration::try_from_secs_f32(milliseconds / 1e3).unwrap_or_default())
        })
    }

    /// Runs `work` with this as the thread's device, and restores the thread's own.
    pub(crate) fn with_current<T, E: From<Error>>(
        &self,
        work: impl FnOnce(&'static Hip) -> Result<T, E>,
    ) -> Result<T, E> {
        let (hip, mut before) = (Hip::get()?, 0);
        // SAFETY: writes a local.
        unsafe { call!(hip, hipGetDevice(&mut before))? };
        if before == self.ordinal {
            return work(hip);
        }
        // SAFETY: it changes only this thread's setting.
        let set = |ordinal| unsafe { call!(hip, hipSetDevice(ordinal)) };
        set(self.ordinal)?;
        let result = work(hip);
        set(before).map_err(E::from).and(result)
    }
}

struct Event(&'static Hip, Handle);

impl Event {
    fn new(hip: &'static Hip) -> Result<Self, Error> {
        let mut event = ptr::null_mut();
        // SAFETY: writes a local.
        unsafe { call!(hip, hipEventCreate(&mut event)) }.map(|()| Self(hip, event))
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: destroys what `new` made, once.
        unsafe { (self.0.hipEventDestroy)(self.1) };
    }
}
