//! Scratch memory that no two concurrent launches share.
//!
//! Launches on one stream run in order, so each stream has a workspace of its own. So does each
//! capture of a stream, whose graph may later run beside anything.
//!
//! `cuMemFree` waits for the whole device, which hangs beside a kernel that waits for this host. So
//! no launch frees memory except in its stream's order.

use std::sync::{Arc, Mutex, OnceLock};

use crate::{
    Capture, Device, DeviceBuffer, Error, Stream,
    capture::FreeNode,
    error::driver,
    lock,
    pool::{Loan, Pool},
};

/// So many streams keep a workspace, and later ones borrow for each launch: nothing tells when a
/// stream is gone. Of captures, the latest so many are remembered.
const MOST_OWNERS: usize = 64;
/// More is borrowed for each launch, which is cheap beside the work that needs so much.
const MOST_KEPT_BYTES: u64 = 64 << 20;

/// Zeros come in at least this size, so that counters do not outgrow them.
const LEAST_ZEROED_BYTES: u64 = 64 << 10;
/// A graph owns up to so many zeros, whatever its [`GraphScratch`]. They are written at its capture:
/// a memset node would cost each replay microseconds, and keep the next kernel from starting early.
const MOST_PRESET_BYTES: u64 = 1 << 20;

/// Where a captured graph gets its scratch memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum GraphScratch {
    /// From allocation nodes, so that graphs which run one after another share it. CUDA lets such a
    /// graph have one instance at a time, and neither clones it nor nests it in another.
    #[default]
    Shared,
    /// From memory that the graph holds until it is destroyed. Its clones and instances share that,
    /// so they must not run at once.
    Owned,
}

/// Lends each launch its `Scratch` and `ZeroedScratch` memory, and never waits for the device
/// before it is dropped. Threads may share it.
pub struct Workspaces {
    /// For the captures that begin from now on.
    pub graph_scratch: GraphScratch,
    device: Device,
    streams: Owners<u64>,
    /// By the capture's id and the stream's handle: a capture may span streams, and hides their ids.
    captures: Owners<(u64, usize)>,
    /// A buffer that nothing else holds is one whose graph is gone.
    graph_buffers: Mutex<Vec<Arc<DeviceBuffer>>>,
    pool: OnceLock<Pool>,
}

type Owners<Key> = Mutex<Vec<(Key, Arc<Mutex<Workspace>>)>>;

#[derive(Default)]
struct Workspace {
    plain: Region,
    zeroed: Region,
    /// Whether the stream's work so far leaves all of `zeroed` zero.
    is_clean: bool,
    /// A stream's, with those that it has outgrown: launches may still be using them.
    buffers: Vec<DeviceBuffer>,
}

#[derive(Default)]
struct Region {
    address: u64,
    bytes: u64,
    free: Option<FreeNode>,
}

impl Region {
    /// Doubling keeps the sum of what was outgrown below the latest size.
    fn grown(&self, bytes: u64) -> u64 {
        bytes.max(2 * self.bytes.min(MOST_KEPT_BYTES))
    }
}

impl Workspaces {
    /// With no memory yet.
    pub fn new(device: Device) -> Self {
        Self {
            graph_scratch: GraphScratch::default(),
            device,
            streams: Mutex::default(),
            captures: Mutex::default(),
            graph_buffers: Mutex::default(),
            pool: OnceLock::new(),
        }
    }

    /// Calls `enqueue` with the addresses of `bytes[0]` bytes with any content and of `bytes[1]`
    /// zeros, for the work that it puts on `stream`. That work must restore the zeros, unless
    /// `enqueue` fails.
    pub fn lend<E: From<Error>>(
        &self,
        stream: Stream<'_>,
        bytes: [u64; 2],
        enqueue: impl FnOnce([u64; 2]) -> Result<(), E>,
    ) -> Result<(), E> {
        if bytes == [0; 2] {
            return enqueue([0; 2]);
        }
        self.device.outside_capture(|| {
            let capture = stream.capture()?;
            let (kept, mut passing) =
                (self.workspace(stream, capture.as_ref())?, Workspace::default());
            // The lock keeps two threads' launches on one stream from interleaving.
            let mut kept = kept.as_deref().map(lock);
            let most_kept = match (&kept, &capture, self.graph_scratch) {
                (None, ..) => 0,
                (_, Some(_), GraphScratch::Owned) => u64::MAX,
                _ => MOST_KEPT_BYTES,
            };
            let Workspace { plain, zeroed, is_clean, buffers } =
                kept.as_deref_mut().unwrap_or(&mut passing);

            let mut loans = Vec::new();
            let mut borrow =
                |bytes| self.borrow(bytes, stream).map(|it| loans.push_mut(it).address);
            // SAFETY: it is given only zeroed memory of this size, which only this stream uses.
            let clear = |address, bytes: u64| unsafe {
                driver!(cuMemsetD8Async(address, 0, bytes as usize, stream.0))
            };
            let [plain_bytes, zeroed_bytes] = bytes;
            if plain_bytes > plain.bytes && plain_bytes <= most_kept {
                *plain = self.allocate(plain.grown(plain_bytes), capture.as_ref(), buffers)?;
            }
            if zeroed_bytes > zeroed.bytes && zeroed_bytes <= most_kept {
                let bytes = zeroed.grown(zeroed_bytes).max(LEAST_ZEROED_BYTES);
                (*zeroed, *is_clean) = match &capture {
                    Some(capture) if bytes <= MOST_PRESET_BYTES => {
                        (self.preset_zeros(bytes, capture)?, true)
                    }
                    _ => (self.allocate(bytes, capture.as_ref(), buffers)?, false),
                };
            }
            let scratch =
                if plain_bytes > most_kept { borrow(plain_bytes)? } else { plain.address };
            let enqueued = if zeroed_bytes > most_kept {
                let zeros = borrow(zeroed_bytes)?;
                clear(zeros, zeroed_bytes)?;
                enqueue([scratch, zeros])
            } else {
                if zeroed_bytes > 0 && !*is_clean {
                    clear(zeroed.address, zeroed.bytes)?;
                    *is_clean = true;
                }
                // At once, since a graph's next replay starts with these zeros too.
                enqueue([scratch, zeroed.address]).inspect_err(|_| {
                    *is_clean &= zeroed_bytes == 0 || clear(zeroed.address, zeroed.bytes).is_ok();
                })
            };
            let mut frees = [plain, zeroed].into_iter().filter_map(|region| region.free.as_mut());
            let postponed =
                capture.map_or(Ok(()), |capture| frees.try_for_each(|free| capture.postpone(free)));
            enqueued.and(postponed.map_err(E::from))
        })
    }

    /// `None` for a stream that keeps none.
    fn workspace(
        &self,
        stream: Stream<'_>,
        capture: Option<&Capture<'_>>,
    ) -> Result<Option<Arc<Mutex<Workspace>>>, Error> {
        fn find<Key: PartialEq>(
            owners: &mut Vec<(Key, Arc<Mutex<Workspace>>)>,
            key: Key,
        ) -> Option<Arc<Mutex<Workspace>>> {
            let known = owners.iter().find(|(known, _)| *known == key).map(|it| Arc::clone(&it.1));
            let has_room = owners.len() < MOST_OWNERS;
            known
                .or_else(|| has_room.then(|| Arc::clone(&owners.push_mut((key, Arc::default())).1)))
        }
        let Some(capture) = capture else {
            return Ok(find(&mut lock(&self.streams), stream.id()?));
        };
        let mut captures = lock(&self.captures);
        if captures.len() == MOST_OWNERS {
            captures.remove(0);
        }
        Ok(find(&mut captures, (capture.id, stream.0.addr())))
    }

    fn allocate(
        &self,
        bytes: u64,
        capture: Option<&Capture<'_>>,
        buffers: &mut Vec<DeviceBuffer>,
    ) -> Result<Region, Error> {
        let (address, free) = match (capture, self.graph_scratch) {
            (None, _) => (buffers.push_mut(self.device.allocate(bytes)?).address(), None),
            (Some(capture), GraphScratch::Shared) => {
                capture.allocate(bytes).map(|(address, free)| (address, Some(free)))?
            }
            (Some(capture), GraphScratch::Owned) => {
                let buffer = self.graph_buffer(bytes)?;
                let address = buffer.address();
                capture.keep_alive(buffer).map(|()| (address, None))?
            }
        };
        Ok(Region { address, bytes, free })
    }

    fn preset_zeros(&self, bytes: u64, capture: &Capture<'_>) -> Result<Region, Error> {
        let buffer = self.graph_buffer(bytes)?;
        // A copy, unlike a fill, needs no free multiprocessor.
        buffer.upload_from(&vec![0; bytes as usize])?;
        let address = buffer.address();
        capture.keep_alive(buffer).map(|()| Region { address, bytes, free: None })
    }

    fn graph_buffer(&self, bytes: u64) -> Result<Arc<DeviceBuffer>, Error> {
        let mut all = lock(&self.graph_buffers);
        let spare = all.iter().filter(|it| Arc::strong_count(it) == 1 && it.bytes() >= bytes);
        Ok(match spare.min_by_key(|it| it.bytes()) {
            Some(spare) => Arc::clone(spare),
            None => Arc::clone(all.push_mut(self.device.allocate(bytes)?.into())),
        })
    }

    fn borrow<'a>(&self, bytes: u64, stream: Stream<'a>) -> Result<Loan<'a>, Error> {
        match self.pool.get() {
            Some(pool) => pool,
            None => Pool::new(&self.device).map(|pool| self.pool.get_or_init(|| pool))?,
        }
        .lend(bytes, stream)
    }
}
