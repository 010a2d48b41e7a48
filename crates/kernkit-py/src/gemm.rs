//! Expressions over a framework's arrays.
#![expect(unsafe_code, reason = "launches work on device pointers")]

use std::sync::Arc;

use kernkit_gemm::{
    Expression,
    call::{self, Array, Call, Origin, PreparedCall},
};
use pyo3::{prelude::*, types::PyDict};
use smallvec::SmallVec;

use crate::{
    cache::RequestCache,
    compute::{addresses, card, enqueue, run_on_host},
    error::Result,
    framework::{Framework, Held, Place, common_place},
    process::{Card, without_gil},
    request::Request,
};

static READY: RequestCache<Ready> = RequestCache::new();

struct Ready {
    call: Call,
    /// For CUDA tensors.
    prepared: Option<PreparedCall>,
}

/// Returns the results, which are those of `out` if that is given.
#[pyfunction]
pub(crate) fn gemm<'py>(
    framework: &Framework,
    expr: String,
    operands: &Bound<'py, PyDict>,
    out: Option<Vec<Bound<'py, PyAny>>>,
    out_dtype: Option<&Bound<'py, PyAny>>,
    tf32: bool,
) -> Result<Vec<Bound<'py, PyAny>>> {
    let (py, mut request) = (operands.py(), Request::new(framework, expr, out_dtype, tf32)?);
    let operands = request.add_operands(framework, operands)?;
    let fresh = |ready: &Ready| -> PyResult<Vec<_>> {
        let dense = |like: &Array| Array::dense(like.element(), like.shape().iter().copied());
        ready.call.results().iter().map(|it| framework.empty(&operands[0], dense(it))).collect()
    };
    let Some(out) = out else {
        let ready = Ready::of(py, &request)?;
        let mut results = fresh(&ready)?;
        // SAFETY: the results are new.
        unsafe { ready.compute(framework, &operands, &mut results)? };
        return Ok(results.into_iter().map(|held| held.object).collect());
    };

    let out = out.into_iter().map(|object| framework.hold("out", object));
    let mut out: Vec<_> = out.collect::<PyResult<_>>()?;
    common_place(request.names().zip(&operands).chain(out.iter().map(|held| ("out", held))))?;
    request.set_out(&out);
    let ready = Ready::of(py, &request)?;
    if ready.prepared.is_some() && !ready.call.may_alias(&addresses(&operands, &out)) {
        // SAFETY: they are CUDA tensors, and overlap nothing that they may not.
        unsafe { ready.compute(framework, &operands, &mut out)? };
    } else {
        // On the host, another thread may own the bytes between the elements of `out`.
        let mut results = fresh(&ready)?;
        request.set_out(&results);
        // SAFETY: the results are new.
        unsafe { Ready::of(py, &request)?.compute(framework, &operands, &mut results)? };
        for (to, from) in out.iter().zip(results) {
            to.object.set_item(py.Ellipsis(), from.object)?;
        }
    }
    Ok(out.into_iter().map(|held| held.object).collect())
}

impl Ready {
    fn of(py: Python<'_>, request: &Request) -> Result<Arc<Self>> {
        READY.get_or_prepare(py, request, Self::new)
    }

    fn new(request: &Request) -> Result<Self> {
        let call = request.call(&request.expression()?)?;
        let Place::Cuda(ordinal) = request.place else { return Ok(Self { call, prepared: None }) };
        let prepared = call.prepare(&Card::open(ordinal)?.gemm, &misalignments(request, &call))?;
        Ok(Self { call, prepared: Some(prepared) })
    }

    /// # Safety
    /// The arrays are those of its request. The results are new, or CUDA tensors of which
    /// [`Call::may_alias`] is false.
    unsafe fn compute(
        &self,
        framework: &Framework,
        operands: &[Held<'_>],
        results: &mut [Held<'_>],
    ) -> Result<()> {
        let Some(prepared) = &self.prepared else {
            // SAFETY: the caller vouches that they are new.
            return unsafe {
                run_on_host(operands, results, |on, from, to| self.call.run(on, from, to))
            };
        };
        let addresses = addresses(operands, results);
        enqueue(framework, &operands[0], prepared.workspace_bytes(), |workspace, stream| {
            // SAFETY: PyTorch keeps a tensor's memory for the work on the current stream.
            unsafe { prepared.launch(&addresses, workspace, stream) }
        })
    }
}

/// Of the operands and the results. What the allocator gives is aligned.
fn misalignments(request: &Request, call: &Call) -> SmallVec<[u8; 16]> {
    let mut all = request.misalignments.clone();
    all.resize(request.operands.len() + call.results().len(), 0);
    all
}

/// Loads the kernels of the calls that differ from this one only in m, and says how many they are.
#[pyfunction]
pub(crate) fn warm(
    framework: &Framework,
    expr: String,
    rows: Vec<u64>,
    operands: &Bound<'_, PyDict>,
    out_dtype: Option<&Bound<'_, PyAny>>,
    tf32: bool,
) -> Result<usize> {
    let mut request = Request::new(framework, expr, out_dtype, tf32)?;
    request.add_operands(framework, operands)?;
    without_gil(operands.py(), || {
        let (expression, arrays) = (request.expression()?, request.named_arrays());
        let calls = call::for_rows(&expression, &arrays, &rows, request.options)?;
        let (Some(card), Some(first)) = (card(request.place)?, calls.first()) else { return Ok(0) };
        Ok(card.gemm.warm_calls(&calls, &misalignments(&request, first))?)
    })
}

/// A result's type, and for each of its axes an operand and an axis that have its size, but for a factor.
type Described<'py> = (Bound<'py, PyAny>, Vec<(usize, usize, u64)>);

/// The results of a call on operands of which only the names, types and shapes are known.
#[pyfunction]
pub(crate) fn results<'py>(
    py: Python<'py>,
    framework: &Framework,
    expr: String,
    operands: Vec<(String, Bound<'py, PyAny>, Vec<u64>)>,
    number_names: Vec<String>,
    out_dtype: Option<&Bound<'py, PyAny>>,
) -> Result<Vec<Described<'py>>> {
    let mut request = Request::new(framework, expr, out_dtype, false)?;
    number_names.into_iter().try_for_each(|name| request.add_number(name, 1.0))?;
    for (name, dtype, shape) in operands {
        let element = framework.element(&name, &dtype)?;
        request.operands.push((name, Array::strided(element, shape.into_iter().map(|it| (it, 0)))));
    }
    let call = request.call(&request.expression()?)?;
    let describe = |(array, own): (&Array, &[Option<Origin>; 2])| {
        let origins = call.batch_origins().iter().chain(own.iter().flatten());
        let origins = origins.map(|origin| (origin.operand, origin.axis, origin.factor)).collect();
        Ok((framework.dtype(py, array.element())?, origins))
    };
    call.results().iter().zip(call.origins()).map(describe).collect()
}

/// The names that stand beside `@`.
#[pyfunction]
pub(crate) fn product_operands(expr: &str, number_names: Vec<String>) -> Result<Vec<String>> {
    let number = |name: &str| number_names.iter().any(|known| known == name).then_some(1.0);
    let expression = Expression::with_numbers(expr, number)?;
    let operands = expression.operands().iter().filter(|it| it.role.is_product_operand());
    Ok(operands.map(|operand| operand.name.clone()).collect())
}
