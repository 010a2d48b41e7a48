//! A table with an entry for each rank and chunk id.

use rustc_hash::FxHashMap;

use super::Schedule;
use crate::Rank;

/// Dense, unless the schedule touches few of the entries, as an all-to-all does.
pub(crate) enum Slots<T> {
    Dense { entries: Vec<T>, chunks: usize },
    Sparse(FxHashMap<(Rank, u32), T>),
}

impl<T: Clone + Default> Slots<T> {
    pub(crate) fn new(schedule: &Schedule) -> Self {
        let chunks = schedule.shape.chunk_ids() as usize;
        let entries = chunks.saturating_mul(schedule.shape.ranks() as usize);
        if entries <= 4 * schedule.moves {
            Self::Dense { entries: vec![T::default(); entries], chunks }
        } else {
            Self::Sparse(FxHashMap::with_capacity_and_hasher(schedule.moves, Default::default()))
        }
    }

    #[inline(always)]
    pub(crate) fn at(&mut self, rank: Rank, chunk: u32) -> &mut T {
        match self {
            Self::Dense { entries, chunks } => {
                &mut entries[rank.index() * *chunks + chunk as usize]
            }
            Self::Sparse(entries) => entries.entry((rank, chunk)).or_default(),
        }
    }
}
