//! Scratch memory that no two concurrent launches share.
//!
//! Launches on one stream run in order, so each stream has pools of its own. So does each capture of
//! a stream, whose graph may later run beside anything, and owns the regions that it uses.

use std::sync::{Arc, Mutex, PoisonError};

use kgraph_cuda::{Capture, Device, DeviceBuffer, Error, Stream};
use scratch::{Lease, Memory, Pool, ScratchPolicy};

/// Past this many streams, the one unused for longest gives its memory back.
const MOST_STREAMS: usize = 64;

#[derive(Default)]
pub(super) struct Workspaces(Mutex<Vec<Workspace>>);

struct Workspace {
    stream: u64,
    capture: Option<u64>,
    /// By policy.
    pools: Arc<[Pool<DeviceMemory>; 2]>,
}

struct DeviceMemory(Device, ScratchPolicy);

impl Memory for DeviceMemory {
    type Region = Arc<DeviceBuffer>;
    type Error = Error;

    fn allocate(&self, bytes: u64) -> Result<Self::Region, Error> {
        self.0.allocate(bytes).map(Arc::new)
    }

    fn clear(&self, region: &mut Self::Region) -> Result<(), Error> {
        if self.1 == ScratchPolicy::None { Ok(()) } else { region.fill(0) }
    }
}

impl Workspaces {
    /// Calls `enqueue` with the addresses of so many bytes under each policy.
    pub(super) fn lend<E: From<Error>>(
        &self,
        device: &Device,
        stream: Stream,
        bytes: [u64; 2],
        enqueue: impl FnOnce([u64; 2]) -> Result<(), E>,
    ) -> Result<(), E> {
        if bytes == [0; 2] {
            return enqueue([0; 2]);
        }
        let (id, capture) =
            device.with_context(|| Ok::<_, Error>((stream.id()?, stream.capture()?)))?;
        let pools = self.pools(device, id, capture.as_ref().map(|capture| capture.id));
        let [plain, zeroed] = [0, 1].map(|policy| {
            (bytes[policy] > 0).then(|| pools[policy].lease(bytes[policy])).transpose()
        });
        let leases = [plain?, zeroed?];
        match capture {
            Some(capture) => leases
                .iter()
                .flatten()
                .try_for_each(|lease| capture.keep_alive(Arc::clone(lease.region())))?,
            None => Capture::drop_released(),
        }
        enqueue(
            leases
                .each_ref()
                .map(|lease| lease.as_ref().map_or(0, |lease| lease.region().address())),
        )?;
        leases.into_iter().flatten().for_each(Lease::finish);
        Ok(())
    }

    fn pools(
        &self,
        device: &Device,
        stream: u64,
        capture: Option<u64>,
    ) -> Arc<[Pool<DeviceMemory>; 2]> {
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let known = all
            .iter()
            .rposition(|it| (it.stream, it.capture) == (stream, capture))
            .map(|position| all.remove(position));
        let workspace = known.unwrap_or_else(|| {
            let pools =
                ScratchPolicy::ALL.map(|policy| Pool::new(DeviceMemory(device.clone(), policy)));
            Workspace { stream, capture, pools: pools.into() }
        });
        // This stream's earlier captures are over.
        all.retain(|other| other.stream != stream || other.capture.is_none());
        if all.len() >= MOST_STREAMS {
            all.remove(0);
        }
        let pools = Arc::clone(&workspace.pools);
        all.push(workspace);
        pools
    }
}
