//! Proves a plan. It shares no logic with what makes plans.
//!
//! If each semaphore's signals come in a fixed order, and its waits too, every run pairs them
//! alike, and one run settles deadlock, races and the result. If signals do not, a wait is taken to
//! follow only those that it cannot do without.

use num_integer::Integer;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    Plan,
    actions::{Action, Unrolled},
    format::OpName,
    loader, races, results,
    trace::{Policy, Trace},
    unroll::{MOST_CHUNK_BYTES, undecided},
};
use crate::{
    Error,
    program::Buffer,
    verify::{Fault, Verdict},
};

/// How many random runs look for a fault that one run cannot rule out.
const RANDOM_RUNS: u64 = 32;

/// What was found out about a plan.
#[derive(Clone, Debug, PartialEq)]
pub struct Proof {
    /// The first that was found of a deadlock, a race and a wrong result in one launch.
    pub fault: Option<Fault>,
    /// Why MSCCL++ would refuse the plan, or not do what it says.
    pub refusal: Option<Error>,
    /// What its user must see to.
    pub caveats: Vec<String>,
}

impl Proof {
    /// The kind of fault, or [`Verdict::Ok`].
    pub fn verdict(&self) -> Verdict {
        self.fault.as_ref().map_or(Verdict::Ok, Fault::verdict)
    }

    /// The fault, or else the refusal, as an error.
    pub fn into_result(self) -> Result<(), Error> {
        self.fault.map(Error::from).or(self.refusal).map_or(Ok(()), Err)
    }
}

impl Plan {
    /// Looks for deadlock, then for races, then at the result, at each size that works differently.
    ///
    /// The proof is for one launch. A rank's input is there when its kernel starts, and its output
    /// must be complete when that ends.
    ///
    /// - One thread signals or waits, so a `nop` or a barrier must part it from the data that it
    ///   guards.
    /// - A relaxed signal orders events, but does not make a store visible to a load in the same
    ///   launch.
    /// - A packet orders only its own elements. A port reads its source until it is flushed.
    /// - A semaphore that ends at another count than it started with is wrong.
    /// - Offsets depend on the size, so a plan is proved at each kind of size: one that groups
    ///   share out evenly and one that they do not; and for pipelines one trip, three, and twice
    ///   round a reused scratch buffer.
    ///
    /// These are undecided: an unknown operation, reduction or collective; packets in a pipeline,
    /// or in the same scratch as plain data; a barrier whose blocks change; and unordered threads
    /// on one semaphore, unless the plan is right whichever signal comes first, or one of 32 random
    /// runs shows a fault.
    pub fn prove(&self) -> Proof {
        let mut proof = Proof { fault: None, refusal: self.check().err(), caveats: Vec::new() };
        let mut prove_all = || {
            for (index, chunk_bytes) in self.telling_chunk_sizes()?.into_iter().enumerate() {
                let unrolled = self.unroll(chunk_bytes)?;
                let bytes = chunk_bytes.saturating_mul(self.buffer_chunks().into());
                let trace = self.prove_at(&unrolled, Policy::default()).inspect_err(|_| {
                    let size =
                        (index > 0).then(|| format!("that is at {bytes} bytes, not at every size"));
                    proof.caveats.splice(..0, size);
                })?;
                if index == 0 {
                    proof.caveats = self.caveats(&trace)?;
                    proof.refusal =
                        proof.refusal.take().or_else(|| self.check_flushes(&unrolled).err());
                }
            }
            Ok(())
        };
        proof.fault = prove_all().err();
        proof
    }

    /// The least size of a chunk that all groups of blocks share out evenly.
    fn even_chunk_bytes(&self) -> Result<u64, Fault> {
        let mut groups =
            self.file.ops().filter_map(|op| op.tbg_info).map(|slice| slice.tbg_size.get());
        groups
            .try_fold(1, |parts, blocks| lcm(parts, blocks.into()))
            .and_then(|parts| product(parts, self.file.buffer_alignment.into()))
    }

    /// The least such size with which all pipelines make whole trips.
    fn whole_trip_chunk_bytes(&self) -> Result<Option<u64>, Fault> {
        let mut units = self
            .file
            .ops()
            .filter_map(|op| op.iter_context)
            .map(|trips| trips.unit_size.get())
            .peekable();
        let alignment = u64::from(self.file.buffer_alignment);
        let parts = self.even_chunk_bytes()? / alignment;
        units
            .peek()
            .is_some()
            .then(|| product(units.try_fold(alignment, |all, unit| lcm(all, unit.into()))?, parts))
            .transpose()
    }

    /// An even size; one that groups share out unevenly; and sizes with one trip of each pipeline,
    /// with three, and with so many that it goes twice round its scratch.
    fn telling_chunk_sizes(&self) -> Result<Vec<u64>, Fault> {
        let (even, alignment) = (self.even_chunk_bytes()?, u64::from(self.file.buffer_alignment));
        let mut sizes = vec![even];
        sizes.extend((even > alignment).then_some(even + alignment));
        if let Some(trip) = self.whole_trip_chunk_bytes()? {
            let shared = self.file.gpus.iter().filter_map(|gpu| self.shared_chunk_bytes(gpu)).max();
            let trips = [1, 3].into_iter().chain(shared.map(|room| 2 * room.div_ceil(trip) + 1));
            let largest = self.file.max_message_size / u64::from(self.buffer_chunks());
            sizes.extend(
                trips
                    .map(|trips| (trips * trip).min(largest / trip * trip))
                    .filter(|&size| size > 0),
            );
        }
        sizes.dedup();
        Ok(sizes)
    }

    /// The plan at the nearest size to `bytes` that needs no fine cells.
    pub(crate) fn unroll_near(&self, bytes: u64) -> Result<Unrolled, Fault> {
        let wanted = (bytes / u64::from(self.buffer_chunks())).min(MOST_CHUNK_BYTES);
        let trip = self.whole_trip_chunk_bytes()?;
        self.unroll(
            trip.map_or(self.even_chunk_bytes()?, |trip| wanted.max(1).next_multiple_of(trip)),
        )
    }

    pub(super) fn prove_at<'u>(
        &self,
        unrolled: &'u Unrolled,
        policy: Policy,
    ) -> Result<Trace<'u>, Fault> {
        let mut trace = self.try_once(unrolled, policy)?;
        if let Err(doubt) = self.check_other_runs(&mut trace) {
            for seed in 0..RANDOM_RUNS.min(1 + (1 << 22) / trace.events.len() as u64) {
                self.try_once(unrolled, Policy { seed: Some(seed), ..policy })?;
            }
            return Err(doubt);
        }
        match self.shape {
            Some(_) => Ok(trace),
            None => Err(undecided(format_args!(
                "it has no deadlock or race, but the result of `{}` is not defined",
                self.file.collective
            ))),
        }
    }

    /// Any fault that one run shows is real.
    fn try_once<'u>(&self, unrolled: &'u Unrolled, policy: Policy) -> Result<Trace<'u>, Fault> {
        let trace = Trace::new(unrolled, policy)?;
        races::check(&trace, self)?;
        unrolled.stray.clone().map_or(Ok(()), Err)?;
        self.shape.map_or(Ok(()), |shape| results::check(&trace, shape))?;
        results::check_balance(&trace)?;
        Ok(trace)
    }

    /// Fails unless what holds for this run holds for all.
    fn check_other_runs(&self, trace: &mut Trace) -> Result<(), Fault> {
        check_barriers(trace.plan)?;
        check_scratch_formats(trace.plan)?;
        let doubt = |trace: &Trace, event, what| {
            let site = trace.site(event).map(|site| site.to_string()).unwrap_or_default();
            undecided(format_args!("{site} {what}, in no fixed order"))
        };
        if let Some(&(_, event)) =
            races::contested(trace, |id| &trace.semaphores[id].waits)?.first()
        {
            return Err(doubt(trace, event, "waits on a semaphore that another thread waits on"));
        }
        let contested = races::contested(trace, |id| &trace.semaphores[id].signals)?;
        let Some(&(_, event)) = contested.first() else { return Ok(()) };
        contested.iter().for_each(|&(id, _)| keep_certain_signals(trace, id));
        let waits_stay_ordered =
            races::contested(trace, |id| &trace.semaphores[id].waits)?.is_empty();
        let no_more =
            races::contested(trace, |id| &trace.semaphores[id].signals)?.len() == contested.len();
        if waits_stay_ordered && no_more && races::check(trace, self).is_ok() {
            return Ok(());
        }
        Err(doubt(trace, event, "signals a semaphore that another thread signals"))
    }

    /// The executor's `flush` counts its destinations instead of its channels, and so does nothing.
    fn check_flushes(&self, unrolled: &Unrolled) -> Result<(), Error> {
        let policy = Policy { ignores_flushes: true, ..Policy::default() };
        let can_do_without = !self.file.ops().any(|op| op.name == OpName::Flush)
            || self.prove_at(unrolled, policy).is_ok();
        let cause = "its `flush` does nothing, and the plan depends on one; use `pwsf`";
        loader::require(can_do_without, format_args!("the plan"), cause)
    }

    fn caveats(&self, trace: &Trace) -> Result<Vec<String>, Fault> {
        let mut caveats = Vec::new();
        if let Some((event, rank)) = races::outside_kernel(trace, self)?
            && let Some(site) = trace.site(event)
        {
            caveats.push(format!(
                "{site} may touch memory of rank {rank} while its kernel is not running, so launches need barriers round them"
            ));
        }
        let mut targets = trace.plan.moves().flat_map(|step| &step.targets);
        if !self.file.inplace && targets.any(|span| span.buffer == Buffer::Input) {
            caveats.push("it overwrites its input".into());
        }
        let room = self.file.gpus.iter().filter_map(|gpu| self.shared_chunk_bytes(gpu)).min();
        let fits = room.map(|room| room.saturating_mul(self.buffer_chunks().into()));
        if let Some(fits) = fits.filter(|&fits| fits < self.file.max_message_size)
            && self.whole_trip_chunk_bytes()?.is_none()
        {
            caveats.push(format!("above {fits} bytes its chunks overlap in the reused scratch"));
        }
        Ok(caveats)
    }
}

/// Lets each wait follow only so many of a thread's signals as all the others cannot make up for.
fn keep_certain_signals(trace: &mut Trace, id: usize) {
    let history = &trace.semaphores[id];
    let mut by_thread = FxHashMap::<_, Vec<_>>::default();
    history
        .signals
        .iter()
        .for_each(|signal| by_thread.entry(signal.by).or_default().push(signal.done));
    for (last, wait) in (-trace.plan.semaphores[id].initial..).zip(&history.waits) {
        let certain = by_thread.values().filter_map(|own| {
            own.get(usize::try_from(last - (history.signals.len() - own.len()) as i64).ok()?)
        });
        trace.events[wait.done.from as usize].after = certain.copied().collect();
    }
}

/// A barrier counts arrivals, so it is clear who meets whom only if all its users meet each time.
fn check_barriers(unrolled: &Unrolled) -> Result<(), Fault> {
    let mut users = FxHashMap::<_, FxHashSet<u32>>::default();
    let barriers = || {
        unrolled.blocks.iter().flat_map(|block| {
            block.actions.iter().filter_map(move |(_, action)| match *action {
                Action::Barrier { id, blocks } => Some(((block.rank, id), block.id, blocks)),
                _ => None,
            })
        })
    };
    barriers().for_each(|(barrier, block, _)| _ = users.entry(barrier).or_default().insert(block));
    match barriers().find(|(barrier, _, blocks)| users[barrier].len() != *blocks as usize) {
        Some(((rank, id), ..)) => Err(undecided(format_args!(
            "changing sets of blocks meet at barrier {id} of rank {rank}"
        ))),
        None => Ok(()),
    }
}

/// Packets take twice their data's room. They are followed apart from plain data, so must lie apart.
fn check_scratch_formats(unrolled: &Unrolled) -> Result<(), Fault> {
    let mut extents: Vec<_> = unrolled
        .moves()
        .flat_map(|step| {
            step.spans().filter(|span| span.buffer == Buffer::Scratch).map(|span| {
                let [start, end] = [span.offset, span.offset + step.bytes]
                    .map(|at| u128::from(at) << u8::from(span.packets));
                ((span.rank, start), end, usize::from(span.packets))
            })
        })
        .collect();
    extents.sort_unstable();
    let mut ends = [None; 2];
    for (start @ (rank, _), end, format) in extents {
        if ends[1 - format] > Some(start) {
            return Err(undecided(format_args!(
                "packets and plain data share scratch on rank {rank}"
            )));
        }
        ends[format] = ends[format].max(Some((rank, end)));
    }
    Ok(())
}

fn lcm(a: u64, b: u64) -> Result<u64, Fault> {
    product(a / a.gcd(&b), b)
}

fn product(a: u64, b: u64) -> Result<u64, Fault> {
    let product = a.checked_mul(b).filter(|&product| product <= MOST_CHUNK_BYTES);
    product.ok_or_else(|| undecided("its groups and pipelines have no common size"))
}
