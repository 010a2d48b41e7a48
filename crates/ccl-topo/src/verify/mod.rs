//! Proofs that a schedule or a program is right. They share no logic with what makes them.
//!
//! Nothing here computes with numbers. A value is the record of which input chunks of which ranks
//! were reduced into it, so a proof holds for all data and any reduction.
//!
//! Queues have one writer and one reader, so every run of a program pairs the same sends with the
//! same receives and gets equally far. One run thus settles deadlock. If no two conflicting
//! accesses are left unordered, it settles the result too.
//!
//! ```
//! use ccl_topo::{Collective, generate::Algorithm, program::{Lowering, Placement}, verify};
//!
//! let schedule = Algorithm::AllPairs.generate(Collective::AllReduce, 4, 1)?;
//! let program = Lowering::default().lower(&schedule)?;
//! let proof = verify::program(&program, Placement::InPlace);
//! assert_eq!((proof.verdict(), proof.fifo_slots_needed), (verify::Verdict::Ok, Some(1)));
//! # Ok::<(), ccl_topo::Error>(())
//! ```

mod races;
mod results;
mod timeline;
mod trace;
mod values;

pub use timeline::{schedule, stepped, timeline};
pub(crate) use trace::Trace;
use trace::{Queues, Wiring};
#[cfg(feature = "json")]
pub(crate) use values::{Value, Values};

pub(crate) use crate::fault::deadlock;
pub use crate::fault::{Fault, Mismatch, Stall, Verdict};
use crate::program::{Placement, Program};

/// What was found out about a program in one placement.
#[derive(Clone, Debug, PartialEq)]
pub struct Proof {
    /// The first that was found of a deadlock, a race and a wrong result.
    pub fault: Option<Fault>,
    /// The least power of two of messages in a queue with which it finishes, one chunk a message.
    pub fifo_slots_needed: Option<u32>,
    /// Whether it writes to an input that is apart from the output.
    pub overwrites_input: bool,
}

impl Proof {
    /// The kind of fault, or [`Verdict::Ok`].
    pub fn verdict(&self) -> Verdict {
        self.fault.as_ref().map_or(Verdict::Ok, Fault::verdict)
    }

    /// The fault as an error.
    pub fn into_result(self) -> Result<(), Fault> {
        self.fault.map_or(Ok(()), Err)
    }
}

/// Looks for deadlock with the protocol's queues, then for races, then at the result.
///
/// The loader's limits are for [`Runtime::check`](crate::program::Runtime::check).
///
/// A queue holds 2 messages for Simple (8 for broadcast and reduce) and 8 for LL and LL128. Large
/// steps are cut into several messages, down to one a chunk. The runtimes fuse consecutive `re`
/// steps into one chunk and keep the last `cnt`; where that changes the meaning, the program is
/// wrong.
pub fn program(program: &Program, placement: Placement) -> Proof {
    Liveness::of(program).proof(program, placement)
}

/// A proof for each placement that the program claims.
pub fn each_placement(program: &Program) -> impl Iterator<Item = (Placement, Proof)> {
    let liveness = Liveness::of(program);
    program
        .header()
        .placements
        .iter()
        .map(move |&placement| (placement, liveness.proof(program, placement)))
}

/// The first fault in any placement that the program claims.
pub fn all_placements(program: &Program) -> Result<(), Fault> {
    each_placement(program).try_for_each(|(_, proof)| proof.into_result())
}

/// One complete run of the program, with queues of any length.
pub(crate) fn trace(program: &Program) -> Result<Trace<'_>, Fault> {
    Wiring::new(program)?.trace()
}

/// Whether a program finishes, which does not depend on the placement.
struct Liveness<'p> {
    run: Result<Trace<'p>, Fault>,
    fifo_slots_needed: Option<u32>,
}

impl<'p> Liveness<'p> {
    fn of(program: &'p Program) -> Self {
        let trace = match trace(program) {
            Ok(trace) => trace,
            run => return Self { run, fifo_slots_needed: None },
        };
        let finishes = |&messages: &u32| trace.wiring.run(Queues { messages, chunks: 1 }).is_ok();
        let fifo_slots_needed = (0..u32::BITS).map(|log| 1 << log).find(finishes);

        let header = program.header();
        let collective = header.shape.collective();
        let messages = header.protocol.queue_messages(collective);
        if fifo_slots_needed <= Some(messages) {
            return Self { run: Ok(trace), fifo_slots_needed };
        }
        // Steps are cut into messages only as finely as the largest size served demands.
        let largest = header.max_bytes.unwrap_or(u64::MAX).max(1);
        let chunk_bytes = largest.div_ceil(header.shape.buffer_chunks().into());
        let chunks = (header.protocol.message_bytes(collective) / chunk_bytes).max(1) as u32;
        Self {
            run: trace.wiring.run(Queues { messages, chunks }).map(|()| trace),
            fifo_slots_needed,
        }
    }

    fn proof(&self, program: &Program, placement: Placement) -> Proof {
        let outcome = self.run.as_ref().map_err(Fault::clone).and_then(|trace| {
            let cells = races::Cells::new(program, placement);
            races::check(trace, &cells)?;
            results::check(trace, &cells, program.header().shape)?;
            results::check_fusion(program)
        });
        Proof {
            fault: outcome.err(),
            fifo_slots_needed: self.fifo_slots_needed,
            overwrites_input: placement == Placement::OutOfPlace && results::writes_input(program),
        }
    }
}
