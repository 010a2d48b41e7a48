//! The checks that every access to memory goes through.

use std::{mem, ops::Range};

use kgraph::{Id, op::Address, signature::BufferId};

use super::{Outcome, Turn};
use crate::{
    Fault, FaultKind,
    cluster::supersede,
    lanes::{self, Mask},
    order::{Class, Conflict, Knowledge, Shadow, Stamp, Strand},
    program::{Place, Space},
};

/// For each lane, a byte of a global buffer or of the cluster's shared memory.
pub(super) type Positions<const LANES: usize> = [usize; LANES];

impl<'a, const LANES: usize> Turn<'_, 'a, LANES> {
    pub(super) fn place(&self, buffer: BufferId) -> &'a Place<'a> {
        &self.program.places[buffer.index()]
    }

    pub(super) fn bytes(&self, place: &Place<'_>) -> &[u8] {
        match place.space {
            Space::Global(index, _) => self.machine.globals[index].bytes(),
            Space::Shared { .. } => &self.cluster.shared,
        }
    }

    pub(super) fn bytes_mut(&mut self, place: &Place<'_>) -> &mut [u8] {
        match place.space {
            Space::Global(index, _) => self.machine.globals[index].bytes_mut(),
            Space::Shared { .. } => &mut self.cluster.shared,
        }
    }

    /// The positions of a buffer, in this workgroup if it is shared.
    pub(super) fn extent(&self, place: &Place<'_>) -> Range<usize> {
        match place.space {
            Space::Global(..) => 0..self.bytes(place).len(),
            Space::Shared { start, bytes } => {
                let start = self.rank * self.program.grid.shared_stride + start;
                start..start + bytes
            }
        }
    }

    /// The position of `len` bytes that must be inside their buffer and aligned.
    #[inline]
    pub(super) fn position(
        &self,
        place: &Place<'_>,
        offset: i64,
        len: usize,
        align: usize,
    ) -> Outcome<usize> {
        let extent = self.extent(place);
        let (name, size) = (place.name, extent.len());
        if offset < 0 || offset as u64 + len as u64 > size as u64 {
            let cause = format!("{len} bytes at offset {offset} of `{name}`, which has {size}");
            return Err(self.fault(FaultKind::OutOfBounds, cause));
        }
        let position = extent.start + offset as usize;
        if (position | place.align) & (align - 1) != 0 {
            let cause = format!("offset {offset} of `{name}` may not be aligned to {align} bytes");
            return Err(self.fault(FaultKind::Misaligned, cause));
        }
        Ok(position)
    }

    /// Where each of `lanes` has its `len` aligned bytes.
    #[inline(always)]
    pub(super) fn locate(
        &self,
        address: &Address,
        lanes: Mask,
        len: usize,
    ) -> Outcome<Positions<LANES>> {
        let place = self.place(address.buffer);
        self.check_room(address, lanes, |_| len)?;
        let (offsets, extent) = (self.wide(address.offset, lanes)?, self.extent(place));
        let starts = (extent.len() + 1).saturating_sub(len) as u64;
        let (mut positions, mut doubtful) = ([0; LANES], false);
        for (position, &offset) in positions.iter_mut().zip(&offsets) {
            *position = extent.start.wrapping_add(offset as usize);
            doubtful |= (offset as u64 >= starts) | ((*position | place.align) & (len - 1) != 0);
        }
        for lane in lanes::each(if doubtful { lanes } else { 0 }) {
            self.position(place, offsets[lane], len, len)?;
        }
        if let Some(rank) = address.rank {
            let ranks = self.wide(rank, lanes)?;
            for lane in lanes::each(lanes) {
                if ranks[lane] as u64 >= self.program.grid.ranks as u64 {
                    let cause = format!("the cluster has no rank {}", ranks[lane]);
                    return Err(self.fault(FaultKind::OutOfBounds, cause));
                }
                positions[lane] = self.in_rank(positions[lane], ranks[lane] as usize);
            }
        }
        Ok(positions)
    }

    /// Checks that each of `lanes` keeps its bytes within the axes of the address's tensor.
    #[inline(always)]
    pub(super) fn check_room(
        &self,
        address: &Address,
        lanes: Mask,
        len: impl Fn(usize) -> usize,
    ) -> Outcome {
        let Some(room) = address.room else { return Ok(()) };
        let rooms = self.wide(room, lanes)?;
        let Some(lane) = lanes::each(lanes).find(|&lane| rooms[lane] < len(lane) as i64) else {
            return Ok(());
        };
        let (name, offset) = (self.place(address.buffer).name, self.int(address.offset, lane)?);
        let fault = match rooms[lane] {
            axis @ ..0 => format!("lie outside axis {} of its tensor", -1 - axis),
            room => format!("pass the end of its tensor's contiguous axis, which has {room} left"),
        };
        let cause =
            format!("lane {lane}'s {} bytes at offset {offset} of `{name}` {fault}", len(lane));
        Err(self.fault(FaultKind::OutOfBounds, cause))
    }

    /// The same position of shared memory in another workgroup.
    pub(super) fn in_rank(&self, position: usize, rank: usize) -> usize {
        let stride = self.program.grid.shared_stride;
        position - self.rank * stride + rank * stride
    }

    pub(super) fn rank_of(&self, position: usize) -> usize {
        position / self.program.grid.shared_stride
    }

    /// Checks that `lanes` may access the buffer yet.
    pub(super) fn admit(&mut self, place: &Place<'_>, lanes: Mask) -> Outcome {
        let (Space::Global(..), name) = (place.space, place.name) else { return Ok(()) };
        if self.program.starts_early && !self.knowledge().follows_launches(lanes) {
            let cause = format!("no AwaitLaunches is ordered before this access to `{name}`");
            return Err(self.fault(FaultKind::EarlyAccess, cause));
        }
        Ok(())
    }

    /// Checks and records that each lane of `stamp` accesses its own `len` bytes.
    pub(super) fn touch_lanes(
        &mut self,
        address: &Address,
        positions: &Positions<LANES>,
        len: usize,
        stamp: Stamp,
    ) -> Outcome {
        let place = self.place(address.buffer);
        self.admit(place, stamp.lanes)?;
        if address.rank.is_some() {
            for (lanes, rank) in lanes::by_value(stamp.lanes, &positions.map(|at| self.rank_of(at)))
            {
                self.visit(rank, lanes, Stamp { lanes, ..stamp })?;
            }
        }
        self.with_shadow(place, stamp.class, |shadow, knowledge| {
            for lane in lanes::each(stamp.lanes) {
                let (start, lanes) = (positions[lane], 1 << lane);
                let ordered = |earlier: &Stamp| knowledge.orders(earlier, stamp.class, lanes);
                let outcome =
                    shadow.access_in_page(start..start + len, Stamp { lanes, ..stamp }, ordered);
                outcome.map_err(|conflict| (conflict, lanes))?;
            }
            Ok(())
        })
    }

    /// Checks and records one access to some `runs` of bytes, which each of `observers` must know to
    /// be safe.
    pub(super) fn touch(
        &mut self,
        place: &Place<'_>,
        runs: impl IntoIterator<Item = Range<usize>>,
        stamp: Stamp,
        observers: Mask,
    ) -> Outcome {
        // The proxy fence is for shared memory only.
        let unfenced = matches!(place.space, Space::Global(..)) && stamp.class.uses_async_proxy();
        self.with_shadow(place, stamp.class, |shadow, knowledge| {
            let ordered = |earlier: &Stamp| {
                !(unfenced && matches!(earlier.class, Class::Write | Class::Atomic))
                    && knowledge.orders(earlier, stamp.class, observers)
            };
            let outcome = runs.into_iter().try_for_each(|run| shadow.access(run, stamp, ordered));
            outcome.map_err(|conflict| (conflict, observers))
        })
    }

    /// Lets `record` access a memory's history, if it has one, and explains what it finds for which
    /// lanes.
    #[inline]
    fn with_shadow(
        &mut self,
        place: &Place<'_>,
        class: Class,
        record: impl FnOnce(&mut Shadow, &Knowledge) -> Result<(), (Conflict, Mask)>,
    ) -> Outcome {
        self.cluster.work += LANES as u64;
        let knowledge = &self.cluster.waves[self.me].knowledge;
        let (shadow, is_global) = match place.space {
            Space::Global(index, _) => (self.machine.globals[index].shadow.as_mut(), true),
            Space::Shared { .. } => (Some(&mut self.cluster.shadow), false),
        };
        let Some(shadow) = shadow else { return Ok(()) };
        let fresh = shadow.fresh;
        let outcome = record(shadow, knowledge);
        if is_global && shadow.fresh > fresh {
            self.cluster.work = 0;
        }
        outcome.map_err(|(conflict, lanes)| self.conflict(place, conflict, class, knowledge, lanes))
    }

    /// Checks and records that some whole waves read the shared pieces at `positions` together.
    #[inline]
    pub(super) fn read_pieces(
        &mut self,
        place: &Place<'_>,
        positions: impl Iterator<Item = usize>,
        stamp: Stamp,
        waves: Range<usize>,
    ) -> Outcome {
        self.cluster.work += LANES as u64;
        let readers = self.cluster.waves[waves].iter().map(|wave| &wave.knowledge);
        let mut last = Stamp::default();
        let ordered = |earlier: &Stamp| {
            mem::replace(&mut last, *earlier) == *earlier
                || readers.clone().all(|reader| reader.orders(earlier, stamp.class, Self::ALL))
        };
        self.cluster.shadow.read_pieces(positions, &stamp, ordered).map_err(|conflict| {
            // The wave that knows least tells a race from a missing fence.
            let least = readers.min_by_key(|reader| reader.orders(&last, Class::Read, Self::ALL));
            let knowledge = least.unwrap_or(&self.cluster.waves[self.me].knowledge);
            self.conflict(place, conflict, stamp.class, knowledge, Self::ALL)
        })
    }

    #[cold]
    fn conflict(
        &self,
        place: &Place<'_>,
        conflict: Conflict,
        class: Class,
        knowledge: &Knowledge,
        observers: Mask,
    ) -> Fault {
        let (Conflict::Unwritten(position)
        | Conflict::Unordered(position, _)
        | Conflict::Barrier(position, _)) = conflict;
        let offset = match place.space {
            Space::Global(..) => position,
            Space::Shared { start, .. } => position % self.program.grid.shared_stride - start,
        };
        let byte = format!("byte {offset} of `{}`", place.name);
        if let Conflict::Barrier(_, set_up) = conflict {
            let this = if class == Class::Init { "second set-up" } else { noun(class) };
            let cause = format!("this {this} is of {byte}, which stays a phase barrier to the end");
            return self.clash(FaultKind::Barrier, cause, &set_up);
        }
        let Conflict::Unordered(_, earlier) = conflict else {
            let content = if class == Class::Phase { "phase barrier" } else { "data" };
            return self.fault(FaultKind::Uninitialised, format!("{byte} holds no {content} yet"));
        };
        if class.uses_async_proxy() && knowledge.orders(&earlier, Class::Read, observers) {
            let cause = format!("no proxy fence follows the ordinary write to {byte}");
            return self.clash(FaultKind::MissingFence, cause, &earlier);
        }
        let is_own = (earlier.cluster, earlier.wave.into()) == (self.cluster.index, self.me);
        let copy = self.program.grid.actors.of(Strand::Copy, earlier.wave.into());
        let reason = match earlier.class {
            Class::BulkWrite if earlier.time == u32::MAX => "which lands only after the launch",
            Class::AsyncWrite | Class::BulkRead | Class::BulkWrite | Class::Product => {
                "which may not have finished"
            }
            _ if earlier.actor == copy => "which may not have finished",
            _ if is_own => "by another lane",
            _ => "by another wave",
        };
        let (this, that) = (noun(class), noun(earlier.class));
        let cause = format!("this {this} of {byte} is not ordered after its {that} {reason}");
        self.clash(FaultKind::Race, cause, &earlier)
    }

    /// Checks that the workgroup of this rank is running, which it must until `stamp` is over.
    pub(super) fn visit(&mut self, rank: usize, lanes: Mask, stamp: Stamp) -> Outcome {
        let grid = &self.program.grid;
        if rank == self.rank && !matches!(stamp.class, Class::AsyncWrite | Class::BulkWrite) {
            return Ok(());
        }
        let knowledge = &self.cluster.waves[self.me].knowledge;
        let has_run = |wave| knowledge.time(grid.actors.of(Strand::Step, wave), lanes) > 0;
        let state = match self.cluster.workgroups[rank].live {
            _ if rank != self.rank && !(rank * grid.waves..).take(grid.waves).any(has_run) => {
                "may not have started"
            }
            0 => "has ended",
            _ => {
                supersede(&mut self.cluster.workgroups[rank].visits, stamp);
                return Ok(());
            }
        };
        let cause = format!("it reaches the shared memory of rank {rank}, which {state}");
        Err(self.fault(FaultKind::AbsentWorkgroup, cause))
    }

    /// Checks, as the workgroup ends, that some thread of it knew each visit to be over.
    pub(super) fn check_visits(&self) -> Outcome {
        let waves = self.program.grid.waves;
        let is_over = |visit: &Stamp| {
            let members = &self.cluster.waves[self.rank * waves..][..waves];
            members.iter().any(|wave| wave.knowledge.some_lane_follows(visit))
        };
        let visits = &self.cluster.workgroups[self.rank].visits;
        let Some(visit) = visits.iter().find(|visit| !is_over(visit)) else { return Ok(()) };
        let (kind, cause) = match visit.class {
            Class::BulkWrite => (FaultKind::InFlight, "before its tile has landed".into()),
            Class::AsyncWrite => (FaultKind::InFlight, "before this write has landed".into()),
            _ => (FaultKind::AbsentWorkgroup, format!("before this {}", noun(visit.class))),
        };
        let fault = Fault::new(kind, format!("rank {} may end {cause}", self.rank));
        Err(fault.at(self.program.site_of(visit)))
    }
}

fn noun(class: Class) -> &'static str {
    match class {
        Class::Write | Class::AsyncWrite | Class::BulkWrite => "write",
        Class::Atomic => "atomic operation",
        Class::Init => "set-up as a barrier",
        Class::Phase => "use as a barrier",
        Class::None | Class::Read | Class::Acquire | Class::BulkRead | Class::Product => "read",
    }
}
