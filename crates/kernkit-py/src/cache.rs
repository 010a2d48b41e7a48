//! What is ready for the requests that were made lately.

use std::sync::{Arc, LazyLock};

use pyo3::Python;
use quick_cache::{UnitWeighter, sync::Cache};
use rustc_hash::FxBuildHasher;

use crate::{
    error::Result,
    framework::Place,
    process::{check_cuda_is_ours, without_gil},
    request::Request,
};

/// How many requests keep their launches ready.
const REQUESTS: usize = 8192;

/// It is used only with the GIL, so a fork never finds it locked.
pub(crate) struct RequestCache<T>(LazyLock<Cache<Request, Arc<T>, UnitWeighter, FxBuildHasher>>);

impl<T: Send> RequestCache<T> {
    pub(crate) const fn new() -> Self {
        Self(LazyLock::new(|| {
            Cache::with(REQUESTS, REQUESTS as u64, UnitWeighter, FxBuildHasher, Default::default())
        }))
    }

    /// `prepare` runs without the GIL.
    pub(crate) fn get_or_prepare(
        &self,
        py: Python<'_>,
        request: &Request,
        prepare: fn(&Request) -> Result<T>,
    ) -> Result<Arc<T>> {
        if let Place::Cuda(_) = request.place {
            check_cuda_is_ours()?;
        }
        if let Some(ready) = self.0.get(request) {
            return Ok(ready);
        }
        let ready = Arc::new(without_gil(py, || prepare(request))?);
        self.0.insert(request.clone(), Arc::clone(&ready));
        Ok(ready)
    }
}
