//! Expert layers and quantising over a framework's arrays.
#![expect(unsafe_code, reason = "launches work on device pointers")]

use std::sync::{Arc, LazyLock};

use kernkit_gemm::layer::{Layer, PreparedLayer};
use pyo3::{prelude::*, types::PyDict};
use quick_cache::sync::Cache;

use crate::{
    compute::{addresses, enqueue, run_on_host},
    error::Result,
    framework::{Framework, Place},
    process::{Card, check_cuda_is_ours, without_gil},
    request::Request,
};

/// How many requests keep their launches ready.
const READY_REQUESTS: usize = 4096;

/// It is used only with the GIL, so a fork never finds it locked.
static READY: LazyLock<Cache<Request, Arc<Ready>>> = LazyLock::new(|| Cache::new(READY_REQUESTS));

struct Ready {
    layer: Layer,
    /// For CUDA tensors.
    prepared: Option<PreparedLayer>,
}

/// Returns the new results of `moe(..)` or `quantize(..)`.
#[pyfunction]
pub(crate) fn layer<'py>(
    framework: &Framework,
    expr: String,
    operands: &Bound<'py, PyDict>,
) -> Result<Vec<Bound<'py, PyAny>>> {
    let (py, mut request) = (operands.py(), Request::new(framework, expr, None, false)?);
    let operands = request.add_operands(framework, operands)?;
    if let Place::Cuda(_) = request.place {
        check_cuda_is_ours()?;
    }
    let ready = match READY.get(&request) {
        Some(ready) => ready,
        None => {
            let ready = Arc::new(without_gil(py, || Ready::new(&request))?);
            READY.insert(request.clone(), Arc::clone(&ready));
            ready
        }
    };
    let results = ready.layer.results().map(|it| framework.empty(&operands[0], it.clone()));
    let mut results = results.collect::<PyResult<Vec<_>>>()?;
    if let Some(prepared) = &ready.prepared {
        let addresses = addresses(&operands, &results);
        enqueue(framework, &operands[0], prepared.workspace_bytes(), |workspace, stream| {
            // SAFETY: PyTorch keeps a tensor's memory for the work on the current stream.
            unsafe { prepared.launch(&addresses, workspace, stream) }
        })?;
    } else {
        // SAFETY: the results are new.
        unsafe {
            run_on_host(&operands, &mut results, |on, from, to| ready.layer.run(on, from, to))?
        };
    }
    Ok(results.into_iter().map(|held| held.object).collect())
}

impl Ready {
    fn new(request: &Request) -> Result<Self> {
        let layer = Layer::new(&request.text.parse()?, &request.named_arrays())?;
        let Place::Cuda(ordinal) = request.place else { return Ok(Self { layer, prepared: None }) };
        // What the allocator gives is aligned.
        let mut misalignments = request.misalignments.clone();
        misalignments.extend(layer.results().map(|_| 0));
        let prepared = layer.prepare(&Card::open(ordinal)?.gemm, &misalignments)?;
        Ok(Self { layer, prepared: Some(prepared) })
    }
}
