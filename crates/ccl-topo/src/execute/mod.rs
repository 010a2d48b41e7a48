//! Runs programs on real buffers: all ranks in this process, or one rank in each MPI process.
//!
//! ```
//! use ccl_topo::{Collective, execute::Executor, generate::Algorithm, program::*};
//!
//! let program = Lowering::default().lower(&Algorithm::Ring.generate(Collective::AllReduce, 2, 1)?)?;
//! let executor = Executor::new(&program, Placement::OutOfPlace)?;
//! let outputs = executor.run(&[[1.0, 2.0], [10.0, 20.0]], |a, b| a + b)?;
//! assert_eq!(outputs, [[11.0, 22.0], [11.0, 22.0]]);
//! # Ok::<(), ccl_topo::Error>(())
//! ```

#[cfg(feature = "mpi")]
mod over_mpi;
mod reference;
mod runner;

use std::collections::VecDeque;

#[cfg(feature = "mpi")]
pub use mpi;
pub use reference::Reference;
use runner::{Runner, Transport};
use rustc_hash::FxHashMap;

use crate::{
    Error, Rank, limits,
    program::{Placement, Program},
    verify,
};

/// A program that has been proved in a placement, so that running it can neither hang nor stray.
#[derive(Clone, Copy, Debug)]
pub struct Executor<'p> {
    program: &'p Program,
    placement: Placement,
}

impl<'p> Executor<'p> {
    /// Proves the program.
    pub fn new(program: &'p Program, placement: Placement) -> Result<Self, Error> {
        verify::program(program, placement).into_result()?;
        Ok(Self { program, placement })
    }

    /// Each rank's output from each rank's input. Only the root's output of a reduce is defined.
    ///
    /// The inputs must be equally long, and a whole number of elements for each chunk.
    pub fn run<T: Copy + Default>(
        self,
        inputs: &[impl AsRef<[T]>],
        reduce: impl Fn(T, T) -> T,
    ) -> Result<Vec<Vec<T>>, Error> {
        let ranks = self.program.header().shape.ranks();
        if inputs.len() != ranks as usize {
            return Err(Error::Unsupported("a run needs one input for each rank"));
        }
        self.check_memory(size_of_val(inputs[0].as_ref()) as u64)?;
        let (runners, _) = self.finish(inputs, reduce)?;
        Ok(runners.into_iter().map(Runner::into_output).collect())
    }

    /// The most memory that [`Executor::run`] takes for inputs of this size: buffers and messages.
    pub fn peak_bytes(self, input_bytes: u64) -> Result<u64, Error> {
        self.check_memory(input_bytes)?;
        let shape = self.program.header().shape;
        // Messages are made and reused in the same way at every size, so the smallest run tells.
        let inputs = vec![vec![0u8; shape.input_chunks() as usize]; shape.ranks() as usize];
        let (runners, post) = self.finish(&inputs, |sum, _| sum)?;
        let chunks =
            runners.iter().map(Runner::capacity).chain(post.spare.iter().map(Vec::capacity));
        let chunk_bytes = input_bytes / u64::from(shape.input_chunks());
        Ok(chunk_bytes.saturating_mul(chunks.sum::<usize>() as u64))
    }

    fn finish<T: Copy + Default>(
        self,
        inputs: &[impl AsRef<[T]>],
        reduce: impl Fn(T, T) -> T,
    ) -> Result<(Vec<Runner<'p, T>>, Post<T>), Error> {
        let (ranks, length) = (inputs.len() as u32, inputs[0].as_ref().len());
        let start = |(rank, input): (Rank, &[T])| match input.len() {
            found if found == length => Runner::new(self.program, self.placement, rank, input),
            found => {
                Err(Error::BufferSize { rank, found, needs: format!("rank 0 brings {length}") })
            }
        };
        let runners = Rank::all(ranks).zip(inputs.iter().map(AsRef::as_ref)).map(start);
        let mut runners = runners.collect::<Result<Vec<_>, _>>()?;

        let mut post = Post {
            queues: FxHashMap::default(),
            spare: Vec::new(),
            woken: Rank::all(ranks).collect(),
        };
        while !post.woken.is_empty() {
            let mut woken = std::mem::take(&mut post.woken);
            woken.sort_unstable();
            woken.dedup();
            for rank in woken {
                runners[rank.index()].advance(&mut post, &reduce);
            }
        }
        Ok((runners, post))
    }

    /// Fails if inputs of this size would take the buffers of all ranks past [`limits::RUN_BYTES`].
    pub fn check_memory(self, input_bytes: u64) -> Result<(), Error> {
        let shape = self.program.header().shape;
        let chunks =
            Rank::all(shape.ranks()).map(|rank| self.program.memory(rank, self.placement).chunks());
        let chunk_bytes = input_bytes / u64::from(shape.input_chunks());
        limits::RUN_BYTES.check(chunk_bytes.saturating_mul(chunks.sum::<usize>() as u64))
    }
}

/// Queues between the ranks of one process.
struct Post<T> {
    queues: FxHashMap<(Rank, Rank, u32), VecDeque<Vec<T>>>,
    spare: Vec<Vec<T>>,
    /// The ranks that have new mail.
    woken: Vec<Rank>,
}

impl<T> Transport<T> for Post<T> {
    fn send(&mut self, src: Rank, dst: Rank, channel: u32, message: &mut Vec<T>) {
        let message = std::mem::replace(message, self.spare.pop().unwrap_or_default());
        self.queues.entry((src, dst, channel)).or_default().push_back(message);
        self.woken.push(dst);
    }

    fn receive(&mut self, src: Rank, dst: Rank, channel: u32, message: &mut Vec<T>) -> bool {
        let next = self.queues.get_mut(&(src, dst, channel)).and_then(VecDeque::pop_front);
        next.map(|next| self.spare.push(std::mem::replace(message, next))).is_some()
    }
}
