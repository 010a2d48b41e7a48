//! Where each buffer lies in shared memory, and so whether all fit.
//!
//! `scratch` does not place them: its planner allocates and searches, and a selection sizes thousands
//! of configurations. With three lifetimes, one stack for each is already the least memory.

use std::cmp::Reverse;

use kgraph::{
    Place, Target,
    signature::{BufferId, Memory, Signature},
};

use crate::{Kernel, Workgroup};

/// The size and alignment of an mbarrier.
pub(crate) const BARRIER_BYTES: u32 = 8;

/// When a buffer is in use. Those of the main loop and of the epilogue share memory, so a barrier
/// must part their accesses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lifetime {
    /// While a tile is multiplied.
    MainLoop,
    /// While a tile is stored.
    Epilogue,
    /// Throughout.
    Kernel,
}

/// A buffer that has no place yet.
pub(crate) struct Allocation {
    buffer: BufferId,
    bytes: u32,
    align: u32,
    lifetime: Lifetime,
}

/// The end of what each lifetime has been given.
#[derive(Default)]
struct Ends([u32; 3]);

impl Ends {
    /// The offset of one more buffer. Those that last throughout must come last.
    #[inline]
    fn take(&mut self, bytes: u32, align: u32, lifetime: Lifetime) -> u32 {
        let start =
            if lifetime == Lifetime::Kernel { self.end() } else { self.0[lifetime as usize] };
        let offset = start.checked_next_multiple_of(align).unwrap_or(u32::MAX);
        self.0[lifetime as usize] = offset.saturating_add(bytes);
        offset
    }

    #[inline]
    fn end(&self) -> u32 {
        self.0.into_iter().max().unwrap_or(0)
    }
}

/// The shared memory of a kernel's parts, without building the kernel or allocating. Each method adds
/// what the declaration of its name does.
///
/// ```
/// use ktile::{Footprint, Lifetime, StoreMethod, Target, Workgroup};
///
/// let target = Target::SM_90A;
/// let epilogue = Footprint::new(&target, Workgroup::specialized(&target, 2))
///     .staging(StoreMethod::Tma(2), 0, Lifetime::Kernel);
/// assert_eq!((1..=8).rfind(|&stages| epilogue.pipeline(stages, 48 << 10).fits()), Some(4));
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Footprint<'t> {
    pub(crate) target: &'t Target,
    pub(crate) workgroup: Workgroup,
    /// By lifetime.
    bytes: [u32; 3],
}

impl<'t> Footprint<'t> {
    /// That of an empty kernel.
    pub fn new(target: &'t Target, workgroup: Workgroup) -> Self {
        Self { target, workgroup, bytes: [0; 3] }
    }

    /// With a buffer of [`Kernel::allocate`], whose size is a multiple of its alignment.
    #[inline]
    pub fn allocate(mut self, bytes: u32, lifetime: Lifetime) -> Self {
        self.bytes[lifetime as usize] = self.bytes[lifetime as usize].saturating_add(bytes);
        self
    }

    #[inline]
    pub(crate) fn barriers(self, count: u32) -> Self {
        self.allocate(count.saturating_mul(BARRIER_BYTES), Lifetime::Kernel)
    }

    /// All that the parts need.
    #[inline]
    pub fn bytes(&self) -> u32 {
        let mut ends = Ends::default();
        for lifetime in [Lifetime::MainLoop, Lifetime::Epilogue, Lifetime::Kernel] {
            ends.take(self.bytes[lifetime as usize], 1, lifetime);
        }
        ends.end()
    }

    /// Whether that is within the workgroup's [capacity](Workgroup::shared_capacity).
    #[inline]
    pub fn fits(&self) -> bool {
        self.bytes() <= self.workgroup.shared_capacity(self.target)
    }
}

impl Kernel {
    /// Shared memory that gets its place when the kernel is finished.
    pub fn allocate(&self, name: &str, bytes: u32, align: u32, lifetime: Lifetime) -> Place<'_> {
        let place = self.buffer(name, Memory::Shared { offset: 0, bytes });
        self.allocations.borrow_mut().push(Allocation {
            buffer: place.buffer(),
            bytes,
            align,
            lifetime,
        });
        place
    }
}

/// Places the allocations after the buffers that the builder placed itself.
pub(crate) fn place(signature: &mut Signature, mut allocations: Vec<Allocation>) {
    let is_placed = |buffer| allocations.iter().all(|other| other.buffer != buffer);
    let placed = signature.buffers.iter().filter(|&(id, _)| is_placed(id));
    let mut ends =
        Ends([placed.filter_map(|(_, buffer)| Some(buffer.shared()?.end)).max().unwrap_or(0); 3]);
    // The most aligned first leaves no gaps.
    allocations.sort_by_key(|allocation| (allocation.lifetime, Reverse(allocation.align)));
    for Allocation { buffer, bytes, align, lifetime } in allocations {
        signature.buffers[buffer].memory =
            Memory::Shared { offset: ends.take(bytes, align, lifetime), bytes };
    }
}
