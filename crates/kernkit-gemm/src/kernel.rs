//! Checked kernels, each lowered once.

use std::{
    hash::Hash,
    sync::{Arc, Mutex, OnceLock, PoisonError},
};

use kgraph::KernelGraph;
use rustc_hash::FxHashMap;

use crate::{
    Error, Step,
    lower::{Interface, lower},
};

/// A kernel graph that has passed all constraints. It serves every size.
#[derive(Clone, Debug)]
pub struct Kernel {
    /// The graph.
    pub graph: KernelGraph,
    pub(crate) interface: Interface,
}

impl Kernel {
    /// Lowers and checks the kernel of one step of a plan.
    pub fn new(step: &Step) -> Result<Self, Error> {
        lower(&step.spec)
    }

    /// Its PTX.
    pub fn ptx(&self) -> Result<kgraph_ptx::Module, Error> {
        Ok(kgraph_ptx::print(&self.graph)?)
    }

    /// Its LLVM IR, for one of AMD's targets.
    pub fn llvm_ir(&self) -> Result<kgraph_amdgpu::Module, Error> {
        Ok(kgraph_amdgpu::print(&self.graph)?)
    }
}

/// Values that are each made once, by the first thread that asks, while others make other ones.
pub(crate) struct Memo<K, V>(Mutex<FxHashMap<K, Pending<V>>>);

type Pending<V> = Arc<OnceLock<Result<Arc<V>, Error>>>;

impl<K: Clone + Eq + Hash, V> Memo<K, V> {
    /// A failure is not remembered, since the GPU may only have been full.
    pub(crate) fn get(
        &self,
        key: &K,
        make: impl FnOnce() -> Result<V, Error>,
    ) -> Result<Arc<V>, Error> {
        let entries = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let known = entries().get(key).cloned();
        let pending =
            known.unwrap_or_else(|| Arc::clone(entries().entry(key.clone()).or_default()));
        pending
            .get_or_init(|| make().map(Arc::new))
            .clone()
            .inspect_err(|_| _ = entries().remove(key))
    }
}

impl<K, V> Default for Memo<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}
