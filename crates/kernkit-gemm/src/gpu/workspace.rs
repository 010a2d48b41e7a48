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

/// Whose launches are in order.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Owner {
    /// By its id, since handles are reused.
    Stream(u64),
    /// A capture may span streams, and forbids asking their ids.
    Capture(u64, Stream),
}

struct Workspace {
    owner: Owner,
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
        let (owner, capture) = device.with_context(|| match stream.capture()? {
            Some(capture) => Ok((Owner::Capture(capture.id, stream), Some(capture))),
            None => stream.id().map(|id| (Owner::Stream(id), None)),
        })?;
        let pools = self.pools(device, stream, owner);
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

    fn pools(&self, device: &Device, stream: Stream, owner: Owner) -> Arc<[Pool<DeviceMemory>; 2]> {
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let known =
            all.iter().rposition(|it| it.owner == owner).map(|position| all.remove(position));
        let workspace = known.unwrap_or_else(|| {
            let pools =
                ScratchPolicy::ALL.map(|policy| Pool::new(DeviceMemory(device.clone(), policy)));
            Workspace { owner, pools: pools.into() }
        });
        // This stream's earlier captures are over.
        all.retain(
            |other| !matches!(other.owner, Owner::Capture(_, captured) if captured == stream),
        );
        if all.len() >= MOST_STREAMS {
            all.remove(0);
        }
        let pools = Arc::clone(&workspace.pools);
        all.push(workspace);
        pools
    }
}
