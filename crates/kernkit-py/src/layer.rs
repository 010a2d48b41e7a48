//! Expert layers and quantising over a framework's arrays.
#![expect(unsafe_code, reason = "launches work on device pointers")]

use kernkit_gemm::layer::{Layer, PreparedLayer};
use pyo3::{prelude::*, types::PyDict};

use crate::{
    cache::RequestCache,
    compute::{addresses, enqueue, run_on_host},
    error::Result,
    framework::{Framework, Place},
    process::Card,
    request::Request,
};

static READY: RequestCache<Ready> = RequestCache::new();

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
    let ready = READY.get_or_prepare(py, &request, Ready::new)?;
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
