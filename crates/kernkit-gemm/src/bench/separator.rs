//! A small ordinary kernel, to stand between launches as the rest of a program does.
//!
//! It neither starts early nor lets the next launch do so, which is all that matters of it.

use kgraph::{Builder, Type, signature::Usage};
use kgraph_cuda::{Device, DeviceBuffer, Launch, Stream};

use crate::Error;

const THREADS: u32 = 128;
const WORKGROUPS: u32 = 8;

pub(super) struct Separator {
    launch: Launch,
    numbers: DeviceBuffer,
}

impl Separator {
    /// It adds 1 to each of a thousand numbers.
    pub(super) fn new(device: &Device) -> Result<Self, Error> {
        let k = Builder::new("separator", device.target(), THREADS);
        k.set_workgroups(WORKGROUPS);
        let own =
            k.global("numbers", Usage::InPlace, 4) + (k.workgroup() * THREADS + k.thread()) * 4;
        own.store(own.load(Type::I32) + 1);
        let graph = k.finish();
        let launch = device.load(&graph, &kgraph_ptx::print(&graph)?)?.bind(&[])?;
        Ok(Self { launch, numbers: device.allocate((4 * THREADS * WORKGROUPS).into())? })
    }

    /// # Safety
    /// It outlives the work.
    pub(super) unsafe fn enqueue(&self, stream: Stream<'_>) -> Result<(), Error> {
        // SAFETY: the buffer has a number for each thread.
        Ok(unsafe { self.launch.launch(&[self.numbers.address()], stream) }?)
    }
}
