//! The product of a layer, with some of the layer's other work in it.

use super::fastest;
use crate::{
    Config, Error, Plan, Problem, Selector,
    command::{Fusion, Source},
};

/// The share by which a gather slows the multiplying that device memory does not hide. It is read off
/// `examples/fusing.rs` on an H200.
const GATHER_SHARE: f64 = 0.3;

/// What decides the kernel of a layer's product, beside its problem.
pub(crate) type Choice = (Fusion, Config);

/// One way to compute a layer's product. Its plan still lacks the tensors of what is fused.
pub(crate) struct FusedProduct {
    pub(crate) plan: Plan,
    pub(crate) choice: Choice,
    pub(crate) is_tuned: bool,
    /// With what gathering costs it.
    pub(crate) estimate_us: f64,
}

impl Selector {
    /// `None` unless one launch of products can do it all, with any `given` configuration.
    pub(crate) fn plan_fused(
        &self,
        problem: &Problem,
        misalignments: &[u8],
        fusion: Fusion,
        given: Option<Config>,
    ) -> Result<Option<FusedProduct>, Error> {
        let mut split = self.split(problem, misalignments)?;
        let [command] = &mut split.commands[..] else { return Ok(None) };
        if command.is_transposed || command.sizes[2] > 1 {
            return Ok(None);
        }
        command.fusion = fusion;
        let tuned = self.tuned(problem, command)?;
        let (command, config) = match given
            .or(tuned)
            .map_or_else(|| self.fastest(command), |it| self.given(command, it))
        {
            Err(Error::NoKernel(_) | Error::Illegal { .. }) => return Ok(None),
            chosen => chosen?,
        };
        let tokens = &command.operands[usize::from(config.swap)];
        if fusion.gathers
            && !matches!(tokens[..], [only] if matches!(only.source, Source::Input(_)))
        {
            return Ok(None);
        }
        // A rule has found a thin kernel faster than any tile.
        let estimate = (!config.thin).then(|| fastest::estimate(&command, config));
        let estimate_us = estimate.map_or(0.0, |it| {
            let exposed_us = if fusion.gathers { it.multiply_us - it.memory_us } else { 0.0 };
            it.total_us + GATHER_SHARE * exposed_us.max(0.0)
        });
        let plan = Plan::new(self.hardware.target, &split, &[(command, config)])?;
        Ok(Some(FusedProduct {
            plan,
            choice: (fusion, config),
            is_tuned: tuned.is_some(),
            estimate_us,
        }))
    }
}
