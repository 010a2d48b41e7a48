//! The work of a layer's other launches that a product takes over.

use crate::{
    Cluster, Config, Store,
    lower::{GemmSpec, rows::CombineSpec},
};

/// The command has one product launch's tensors, and is transposed only if it is swapped. The layer
/// gives its step the further ones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Fusion {
    /// The producer reads each sorted row from its token's.
    pub(crate) gathers: bool,
    /// The result is `E4m3`, with a scale for each so many columns.
    pub(crate) quantizes: Option<u32>,
    /// Whoever stores the last of a token's rows adds them up.
    pub(crate) combines: Option<CombineSpec>,
}

impl Fusion {
    pub(crate) const NONE: Self = Self { gathers: false, quantizes: None, combines: None };

    /// Whether a kernel can be lowered with it.
    pub(crate) fn suits(self, spec: &GemmSpec, config: &Config) -> bool {
        let is_alone = config.cluster == Cluster::Single;
        let holds_blocks = |block| match config.swap {
            true => config.tile[0] == block && config.ping_pong_consumers == 1 && !config.stream,
            false => config.tile[1].is_multiple_of(block),
        };
        self == Self::NONE
            || spec.is_asynchronous()
                && !(config.thin || config.interleave || matches!(config.cluster, Cluster::Split(_)))
                // Four consumer warpgroups leave the producer too few registers. Ping-pong gains nothing
// beside a gather, and takes long to check.
                && (!self.gathers || is_alone && config.tile_waves() <= 12 && config.ping_pong_consumers == 1)
                && self.quantizes.is_none_or(holds_blocks)
                // What TMA stores can be read only after the launch.
                && (self.combines.is_none() || is_alone && !matches!(config.store, Store::Bulk(_)))
    }
}
