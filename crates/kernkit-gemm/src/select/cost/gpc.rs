//! What a group of multiprocessors (a GPC) asks of the cache.
//!
//! Its multiprocessors share one port, and reads of the same bytes at about the same time pass that once.

use super::Launch;
use crate::Cluster;

/// The multiprocessors of a GPC, on average.
pub(super) const MULTIPROCESSORS: f64 = 16.5;

pub(super) struct Reads {
    /// For A and B: the share of its workgroups' reads that differ.
    pub(super) distinct: [f64; 2],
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
        let (near, height) = ((in_gpc / runs).max(1.0), self.group.min(down));
        // The rows and the columns of tiles that so many neighbouring workers have.
        let span = |count: f64| {
            let rows = height.min(count).max((count - 1.0) / across + 1.0);
            [rows.min(down), ((count - 1.0) / height + 1.0).min(across)]
        };
        let (neighbours, all) = (span(near), span(self.workers / runs));
        // Clusters go to the GPCs in turn, and so never lie beside their neighbours.
        let (ordered, chance) = match config.cluster {
            Cluster::Single if self.starts_early => (rates.early_order.min(1.0), rates.coalescing),
            Cluster::Single => (1.0, rates.coalescing),
            _ => (0.0, rates.cluster_coalescing),
        };
        let distinct = [0, 1].map(|side| {
            let scattered = all[side] / (all[side] + near - 1.0);
            ordered * neighbours[side] / near + (1.0 - ordered) * scattered
        });
        let later_rounds = (self.tiles / self.workers - 1.0).max(0.0);
        let chance =
            chance.min(1.0) * (1.0 - self.drifting) / (1.0 + rates.round_drift * later_rounds);
        let lines =
            |side: usize| profile.loaded_rows[side] * (1.0 - chance * (1.0 - distinct[side]));
        Reads { distinct, port_bytes: 128.0 * (lines(0) + lines(1)) }
    }
}
