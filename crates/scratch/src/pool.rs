use std::sync::{Mutex, MutexGuard, PoisonError};

/// Where a [`Pool`] gets its memory: a GPU stream, or plain host memory in a test.
///
/// Clearing a region and dropping one must be ordered after the launches that used it, as they are
/// when all go to one stream.
pub trait Memory {
    /// An owned allocation, freed when dropped.
    type Region;
    /// Why memory cannot be allocated or cleared.
    type Error;

    /// A region of `bytes` bytes, with any content. `bytes` is never 0.
    fn allocate(&self, bytes: u64) -> Result<Self::Region, Self::Error>;

    /// Sets all of `region` to zero.
    fn clear(&self, region: &mut Self::Region) -> Result<(), Self::Error>;
}

/// Lends zeroed regions, each to one launch at a time.
///
/// A region is cleared when it is new and after a launch that did not finish. A launch that
/// finishes has restored the zeros itself, so the next lease touches no memory.
///
/// ```
/// use scratch::{Memory, Pool};
///
/// struct Host;
/// impl Memory for Host {
///     type Region = Vec<u8>;
///     type Error = std::num::TryFromIntError;
///     fn allocate(&self, bytes: u64) -> Result<Vec<u8>, Self::Error> {
///         Ok(vec![0xff; bytes.try_into()?])
///     }
///     fn clear(&self, region: &mut Vec<u8>) -> Result<(), Self::Error> {
///         Ok(region.fill(0))
///     }
/// }
///
/// let pool = Pool::new(Host);
/// let mut failed = pool.lease(64)?;
/// failed.region_mut()[3] = 1;
/// drop(failed);
/// let next = pool.lease(64)?;
/// assert_eq!(next.region()[3], 0);
/// next.finish();
/// # Ok::<(), std::num::TryFromIntError>(())
/// ```
pub struct Pool<M: Memory> {
    // Declared first, so that regions are dropped before their memory.
    idle: Mutex<Vec<Slot<M::Region>>>,
    memory: M,
}

struct Slot<R> {
    region: R,
    bytes: u64,
    zeroed: bool,
}

/// One launch's hold on a zeroed region. Dropping it means that the launch did not finish.
#[must_use = "dropping a lease marks its region as dirty"]
pub struct Lease<'pool, M: Memory> {
    pool: &'pool Pool<M>,
    slot: Option<Slot<M::Region>>,
}

impl<M: Memory> Pool<M> {
    /// An empty pool over `memory`.
    pub fn new(memory: M) -> Self {
        Self { idle: Mutex::default(), memory }
    }

    /// The source of the pool's memory.
    pub fn memory(&self) -> &M {
        &self.memory
    }

    /// A zeroed region of at least `bytes` bytes that no other lease holds.
    pub fn lease(&self, bytes: u64) -> Result<Lease<'_, M>, M::Error> {
        let mut slot = match self.take_idle(bytes).filter(|slot| slot.bytes >= bytes) {
            Some(slot) => slot,
            None => {
                // Rounding up keeps a run of growing requests to a few allocations.
                let bytes = bytes.checked_next_power_of_two().unwrap_or(bytes);
                Slot { region: self.memory.allocate(bytes)?, bytes, zeroed: false }
            }
        };
        if !slot.zeroed {
            self.memory.clear(&mut slot.region)?;
        }
        slot.zeroed = false;
        Ok(Lease { pool: self, slot: Some(slot) })
    }

    /// Marks every idle region as dirty, for a launch that turns out later to have failed.
    pub fn invalidate(&self) {
        self.idle().iter_mut().for_each(|slot| slot.zeroed = false);
    }

    /// The smallest idle region that is large enough, or else one to replace.
    fn take_idle(&self, bytes: u64) -> Option<Slot<M::Region>> {
        let mut idle = self.idle();
        let best = (0..idle.len()).min_by_key(|&at| (idle[at].bytes < bytes, idle[at].bytes))?;
        Some(idle.swap_remove(best))
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Slot<M::Region>>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

const HELD: &str = "a lease holds its region until it ends";

impl<M: Memory> Lease<'_, M> {
    /// The lent region.
    pub fn region(&self) -> &M::Region {
        &self.slot.as_ref().expect(HELD).region
    }

    /// The lent region, to write to.
    pub fn region_mut(&mut self) -> &mut M::Region {
        &mut self.slot.as_mut().expect(HELD).region
    }

    /// Returns the region of a launch that leaves it zero before any later lease's launch starts.
    pub fn finish(mut self) {
        self.slot.as_mut().expect(HELD).zeroed = true;
    }

    /// Takes the region out of the pool for good, for a launch that is recorded and replayed.
    pub fn detach(mut self) -> M::Region {
        self.slot.take().expect(HELD).region
    }
}

impl<M: Memory> Drop for Lease<'_, M> {
    fn drop(&mut self) {
        self.pool.idle().extend(self.slot.take());
    }
}
