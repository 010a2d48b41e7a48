//! What running a plan on a card takes, whoever made the card.

use scratch::ScratchPolicy;
use smallvec::SmallVec;

use crate::{
    Error, Plan, Step,
    command::{Source, VECTOR_BYTES},
    verify::{GUARD_BYTES, Operands, POISON, zeroed},
};

/// A device's memory.
pub(crate) trait Memory {
    type Buffer;

    fn filled(&self, bytes: u64, byte: u8) -> Result<Self::Buffer, Error>;

    fn address(buffer: &Self::Buffer) -> u64;

    /// Its content once all launches have ended.
    fn download(buffer: &Self::Buffer) -> Result<Vec<u8>, Error>;

    /// The result buffers as `enqueue` leaves them, for [`Operands::judge_poisoned`]. It is given the
    /// addresses of the inputs and then the results.
    fn run_poisoned(
        &self,
        operands: &Operands,
        inputs: &[Self::Buffer],
        enqueue: impl FnOnce(&[u64]) -> Result<(), Error>,
    ) -> Result<Vec<Vec<u8>>, Error> {
        let poisoned = |bytes| self.filled(bytes + 2 * GUARD_BYTES, POISON);
        let results: Vec<_> =
            operands.result_buffer_bytes().map(poisoned).collect::<Result<_, _>>()?;
        let starts = results.iter().map(|buffer| Self::address(buffer) + GUARD_BYTES);
        let tensors: Vec<_> = (inputs.iter().map(Self::address).chain(starts))
            .zip(operands.misalignments())
            .map(|(start, &misalignment)| start + u64::from(misalignment))
            .collect();
        enqueue(&tensors)?;
        results.iter().map(Self::download).collect()
    }
}

macro_rules! impl_memory {
    ($($driver:ident),*) => {$(
        impl Memory for $driver::Device {
            type Buffer = $driver::DeviceBuffer;

            fn filled(&self, bytes: u64, byte: u8) -> Result<Self::Buffer, Error> {
                let buffer = self.allocate(bytes)?;
                Ok(buffer.fill(byte).map(|()| buffer)?)
            }

            fn address(buffer: &Self::Buffer) -> u64 {
                buffer.address()
            }

            fn download(buffer: &Self::Buffer) -> Result<Vec<u8>, Error> {
                let mut bytes = zeroed(buffer.bytes())?;
                Ok(buffer.download_into(&mut bytes).map(|()| bytes)?)
            }
        }
    )*};
}

impl_memory!(kgraph_cuda, kgraph_hip);

/// A plan's launches, bound to all their arguments but the pointers.
pub(crate) struct Launches<L = kgraph_cuda::Launch> {
    launches: Vec<(L, Vec<Source>)>,
    /// How many of the tensors are inputs.
    pub(crate) inputs: usize,
    pub(crate) scratch_bytes: [u64; 2],
}

impl<L> Launches<L> {
    /// `bind` gives a step's launch, and the memory behind each of its buffers.
    pub(crate) fn new(
        plan: &Plan,
        bind: impl Fn(&Step) -> Result<(L, Vec<Source>), Error>,
    ) -> Result<Self, Error> {
        Ok(Self {
            launches: plan.steps.iter().map(bind).collect::<Result<_, _>>()?,
            inputs: plan.input_count(),
            scratch_bytes: ScratchPolicy::ALL.map(|policy| plan.scratch_bytes(policy)),
        })
    }

    /// Gives `launch` each, with the addresses of its buffers. `tensors` are the inputs and then
    /// the results.
    pub(crate) fn each(
        &self,
        tensors: &[u64],
        [scratch, zeroed]: [u64; 2],
        launch: impl Fn(&L, &[u64]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let tensor = |position: usize| tensors[position] / VECTOR_BYTES * VECTOR_BYTES;
        let address = |source: &Source| match *source {
            Source::Input(position) => tensor(position),
            Source::Output(index) => tensor(self.inputs + index),
            Source::Scratch(offset) => scratch + offset,
            Source::Zeroed(offset) => zeroed + offset,
        };
        self.launches.iter().try_for_each(|(bound, sources)| {
            launch(bound, &sources.iter().map(address).collect::<SmallVec<[_; 16]>>())
        })
    }
}
