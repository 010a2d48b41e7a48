//! One rank of a program in each MPI process.

use mpi::{
    collective::SystemOperation,
    request::{LocalScope, Request, scope},
    topology::SimpleCommunicator,
    traits::*,
};

use super::{
    Executor,
    runner::{Runner, Transport},
};
use crate::{Error, Rank, limits::Limit};

/// The tag is the channel. Every MPI library takes tags up to this.
const CHANNELS: Limit = Limit { what: "channels over MPI", most: 32767 };
const MESSAGE: Limit = Limit { what: "elements in a message", most: i32::MAX as u64 };

impl Executor<'_> {
    /// This process's output. Every process of the communicator must call it, with an input as
    /// long as the others'; otherwise all get an error.
    pub fn run_mpi<T: Copy + Default + Equivalence>(
        self,
        communicator: &impl Communicator,
        input: &[T],
        reduce: impl Fn(T, T) -> T,
    ) -> Result<Vec<T>, Error> {
        let shape = self.program.header().shape;
        let (rank, processes) = (Rank(communicator.rank() as u32), communicator.size() as u32);
        if processes != shape.ranks() {
            return Err(Error::RankMismatch { collective: shape.ranks(), network: processes });
        }
        // Its own communicator keeps the program's messages apart from the caller's.
        let communicator = communicator.duplicate();
        let (length, mut extremes) = (input.len() as i64, [0i64; 2]);
        communicator.all_reduce_into(&[length, -length], &mut extremes, SystemOperation::max());
        if extremes != [length, -length] {
            let needs = format!("the inputs range from {} to {}", -extremes[1], extremes[0]);
            return Err(Error::BufferSize { rank, found: input.len(), needs });
        }
        // Checked for all ranks, so that all refuse or none does.
        let chunk = input.len() / shape.input_chunks() as usize;
        for block in self.program.ranks().iter().flat_map(|part| &part.blocks) {
            CHANNELS.check(block.channel)?;
            block.steps.iter().try_for_each(|step| MESSAGE.check(step.moves() as usize * chunk))?;
        }
        self.check_memory(size_of_val(input) as u64 / u64::from(processes))?;

        let mut runner = Runner::new(self.program, self.placement, rank, input)?;
        let steps = self.program.ranks()[rank.index()].blocks.iter().flat_map(|block| &block.steps);
        let mut outbox = vec![Vec::new(); steps.filter(|step| step.op.sends()).count()];
        scope(|scope| {
            let mut wire = Wire {
                communicator: &communicator,
                scope,
                outbox: outbox.iter_mut(),
                pending: Vec::new(),
            };
            while !runner.is_done() {
                runner.advance(&mut wire, &reduce);
                std::thread::yield_now();
            }
            wire.pending.into_iter().for_each(Request::wait_without_status);
        });
        Ok(runner.into_output())
    }
}

/// Sends never block, so a message stays in the outbox until the run ends.
struct Wire<'a, 's, T: Equivalence> {
    communicator: &'s SimpleCommunicator,
    scope: &'s LocalScope<'a>,
    outbox: std::slice::IterMut<'a, Vec<T>>,
    pending: Vec<Request<'a, [T], &'s LocalScope<'a>>>,
}

impl<T: Copy + Default + Equivalence> Transport<T> for Wire<'_, '_, T> {
    fn send(&mut self, _: Rank, dst: Rank, channel: u32, message: &mut Vec<T>) {
        let Some(kept) = self.outbox.next() else { return };
        std::mem::swap(kept, message);
        let peer = self.communicator.process_at_rank(dst.0 as i32);
        self.pending.push(peer.immediate_send_with_tag(self.scope, &kept[..], channel as i32));
    }

    fn receive(&mut self, src: Rank, _: Rank, channel: u32, message: &mut Vec<T>) -> bool {
        let peer = self.communicator.process_at_rank(src.0 as i32);
        let Some((matched, status)) = peer.immediate_matched_probe_with_tag(channel as i32) else {
            return false;
        };
        message.resize(status.count(T::equivalent_datatype()) as usize, T::default());
        matched.matched_receive_into(&mut message[..]);
        true
    }
}
