//! Prepacking a weight over a framework's arrays.
#![expect(unsafe_code, reason = "launches work on device pointers")]

use kernkit_gemm::call::Prepack;
use pyo3::{prelude::*, types::PyDict};

use crate::{
    compute::{addresses, enqueue, run_on_host},
    error::Result,
    framework::{Framework, Place},
    process::{Card, check_cuda_is_ours, without_gil},
    request::Request,
};

/// Returns the name of the weight's form, and its new arrays.
#[pyfunction]
pub(crate) fn prepack<'py>(
    framework: &Framework,
    expr: String,
    operands: &Bound<'py, PyDict>,
) -> Result<(&'static str, Vec<Bound<'py, PyAny>>)> {
    let (py, mut request) = (operands.py(), Request::new(framework, expr, None, false)?);
    let operands = request.add_operands(framework, operands)?;
    let mut prepack = Prepack::new(&request.text, &request.named_arrays())?;
    if let Some(at) = prepack.group_index() {
        let elements = operands[at].object.call_method0("flatten")?.call_method0("tolist")?;
        prepack = prepack.with_group_index(&elements.extract::<Vec<i32>>()?)?;
    }
    let results = prepack.results().iter().map(|it| framework.empty(&operands[0], it.clone()));
    let mut results = results.collect::<PyResult<Vec<_>>>()?;
    if let Place::Cuda(ordinal) = request.place {
        check_cuda_is_ours()?;
        let prepared = without_gil(py, || -> Result<_> {
            Ok(prepack.prepare(&Card::open(ordinal)?.gemm, &request.misalignments)?)
        })?;
        let addresses = addresses(&operands, &results);
        enqueue(framework, &operands[0], prepared.workspace_bytes(), |workspace, stream| {
            // SAFETY: PyTorch keeps a tensor's memory for the work on the current stream.
            unsafe { prepared.launch(&addresses, workspace, stream) }
        })?;
    } else {
        // SAFETY: the results are new.
        unsafe { run_on_host(&operands, &mut results, |on, from, to| prepack.run(on, from, to))? };
    }
    Ok((prepack.format_name(), results.into_iter().map(|held| held.object).collect()))
}
