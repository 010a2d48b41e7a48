//! What a group of multiprocessors (a GPC) asks of the cache.
//!
//! Its multiprocessors share one port, and reads of the same bytes at about the same time pass that once.

use super::{Launch, Profile};
use crate::{Cluster, Rates};

/// The GPCs of a card, and the multiprocessors of each on average.
const COUNT: f64 = 8.0;
const MULTIPROCESSORS: f64 = 16.5;

pub(super) struct Reads {
    /// For A and B: the share of its workgroups' reads that differ.
    distinct: [f64; 2],
    /// What passes the port for one workgroup's step. Part of a cache line counts as all of it.
    pub(super) port_bytes: f64,
}

impl Launch<'_> {
    pub(super) fn reads(&self) -> Reads {
        let Self { rates, profile, counts: [down, across], .. } = *self;
        let config = profile.config;
        // Neighbours that share a tile evenly are at different k.
        let is_shared_evenly = self.streamed > 0.0 && self.drifting == 0.0;
        let runs = if is_shared_evenly { (self.workers / self.tiles).max(1.0) } else { 1.0 };
        let in_gpc =
            MULTIPROCESSORS / f64::from(config.cluster.size()) * self.workers / profile.slots;
        let (in_gpc, height) = ((in_gpc / runs).max(1.0), self.group.min(down));
        // The rows and the columns of tiles that so many neighbouring workers have, over their matrices.
        let span = |count: f64| {
            let own = count.min(down * across);
            let rows = height.min(own).max((own - 1.0) / across + 1.0);
            let (columns, matrices) = ((own - 1.0) / height + 1.0, count / own);
            [rows.min(down) * matrices, columns.min(across) * matrices]
        };
        let (neighbours, all) = (span(in_gpc), span(self.workers / runs));
        // Clusters go to the GPCs in turn, and so never lie beside their neighbours.
        let ordered = match config.cluster {
            Cluster::Single if self.starts_early => rates.early_order.min(1.0),
            Cluster::Single => 1.0,
            _ => 0.0,
        };
        let distinct = |side: usize| {
            let scattered = all[side] / (all[side] + in_gpc - 1.0);
            ordered * neighbours[side] / in_gpc + (1.0 - ordered) * scattered
        };
        let distinct = [distinct(0), distinct(1)];
        let later_rounds = (self.tiles / self.workers - 1.0).max(0.0);
        let takes_turns = config.ping_pong_consumers > 1 && later_rounds > 0.0;
        let apart = (1.0 + rates.round_drift * later_rounds)
            * (1.0 + if takes_turns { rates.ping_pong_drift } else { 0.0 });
        let chance = coalescing(rates, profile) * (1.0 - self.drifting) / apart;
        Reads { distinct, port_bytes: port_bytes(profile, chance, distinct) }
    }
}

impl Reads {
    /// No more than those of any launch with so many tiles down and across. At best a GPC has whole
    /// rows and columns of them, or of clusters a fair share.
    pub(super) fn least(rates: &Rates, profile: &Profile, [down, across]: [f64; 2]) -> Self {
        let size = profile.config.cluster.size();
        let in_gpc = MULTIPROCESSORS / f64::from(size) / profile.slots;
        let least = |readers: f64| {
            let scattered = (1.0 + readers * in_gpc).recip();
            if size > 1 { scattered } else { scattered.min(readers.recip()) }
        };
        let distinct = [least(across), least(down)];
        Self { distinct, port_bytes: port_bytes(profile, coalescing(rates, profile), distinct) }
    }

    /// Of A's and B's bytes, those that further GPCs read again.
    pub(super) fn repeated_bytes(&self, bytes: [f64; 2], counts: [f64; 2]) -> f64 {
        let repeated = |side: usize| {
            // Ever more of the readers are in a GPC that has asked already.
            let others = (counts[1 - side] * self.distinct[side] - 1.0).max(0.0);
            bytes[side] * others / (1.0 + others / (COUNT - 1.0))
        };
        repeated(0) + repeated(1)
    }
}

/// The cycles in which a GPC gets so many bytes for each workgroup, while so many clusters run.
pub(super) fn port_cycles(rates: &Rates, profile: &Profile, clusters: f64, bytes: f64) -> f64 {
    MULTIPROCESSORS * clusters / profile.slots * bytes / rates.port_bytes
}

fn coalescing(rates: &Rates, profile: &Profile) -> f64 {
    let is_single = profile.config.cluster == Cluster::Single;
    if is_single { rates.coalescing } else { rates.cluster_coalescing }.min(1.0)
}

fn port_bytes(profile: &Profile, chance: f64, distinct: [f64; 2]) -> f64 {
    let lines = |side: usize| profile.loaded_rows[side] * (1.0 - chance * (1.0 - distinct[side]));
    128.0 * (lines(0) + lines(1))
}
