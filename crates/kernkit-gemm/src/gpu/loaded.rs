//! The kernels that a device has loaded.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use kgraph_cuda::Device;
use rustc_hash::FxHashSet;

use crate::{Error, Kernel, Plan, Problem, Selector, Step, kernel::Memo, lower::Spec};

#[derive(Default)]
pub(super) struct Loaded {
    kernels: Memo<Spec, (Kernel, kgraph_cuda::Kernel)>,
    specs: Mutex<FxHashSet<Spec>>,
    /// The kernels that it had when it was closed.
    closed: OnceLock<FxHashSet<Spec>>,
}

impl Loaded {
    /// Loads no more kernels.
    pub(super) fn close(&self) {
        self.closed
            .get_or_init(|| self.specs.lock().unwrap_or_else(PoisonError::into_inner).clone());
    }

    pub(super) fn get(
        &self,
        device: &Device,
        step: &Step,
    ) -> Result<Arc<(Kernel, kgraph_cuda::Kernel)>, Error> {
        self.kernels.get(&step.spec, || {
            if self.closed.get().is_some() {
                return Err(Error::NotLoaded(step.name()));
            }
            let kernel = Kernel::new(step)?;
            let loaded = device.load(&kernel.graph, &kernel.ptx()?)?;
            self.specs.lock().unwrap_or_else(PoisonError::into_inner).insert(step.spec.clone());
            Ok((kernel, loaded))
        })
    }

    /// The selector's plan; but once closed, the best one whose kernels are here, if there is one.
    pub(super) fn plan(
        &self,
        selector: &Selector,
        problem: &Problem,
        misalignments: &[u8],
    ) -> Result<Plan, Error> {
        let best = selector.plan(problem, misalignments)?;
        let Some(specs) = self.closed.get() else { return Ok(best) };
        let is_loaded = |plan: &Plan| plan.steps.iter().all(|step| specs.contains(&step.spec));
        if is_loaded(&best) {
            return Ok(best);
        }
        let has = |config| specs.iter().any(|it| it.config() == Some(config));
        let ranked = selector
            .explain(problem, misalignments)?
            .ranked
            .into_iter()
            .filter(|it| has(it.config));
        let mut plans =
            ranked.filter_map(|it| selector.plan_with(problem, misalignments, it.config).ok());
        Ok(plans.find(is_loaded).unwrap_or(best))
    }
}
