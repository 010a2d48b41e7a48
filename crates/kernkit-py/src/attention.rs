//! Attention over a framework's arrays.
#![expect(unsafe_code, reason = "launches work on device pointers")]

use kernkit_attention::{Problem, View, simulate};
use pyo3::{exceptions::PyTypeError, prelude::*};

use crate::{
    compute::{card, enqueue},
    error::Result,
    framework::{Framework, Held, Place, common_place},
    process::{Card, check_cuda_is_ours, without_gil},
};

/// `out` is a new array without gaps, of the shape and type of `q`.
#[pyfunction]
pub(crate) fn attention<'py>(
    framework: &Framework,
    q: Bound<'py, PyAny>,
    k: Bound<'py, PyAny>,
    v: Bound<'py, PyAny>,
    out: Bound<'py, PyAny>,
    causal: bool,
    scale: Option<f32>,
) -> Result<()> {
    let py = q.py();
    let [q, k, v] = [framework.hold("q", q)?, framework.hold("k", k)?, framework.hold("v", v)?];
    let (mut out, named) = (framework.hold("out", out)?, [("q", &q), ("k", &k), ("v", &v)]);
    let (place, element) = (common_place(named)?, q.array.element());
    if let Some((name, held)) = named.iter().find(|(_, held)| held.array.element() != element) {
        let cause = format!("`{name}` is {}, but `q` is {element}", held.array.element());
        return Err(PyTypeError::new_err(cause).into());
    }
    let view = |Held { array, .. }: &Held<'_>| View {
        shape: array.shape().into(),
        strides: array.strides().into(),
    };
    let problem = Problem {
        element,
        q: view(&q),
        k: view(&k),
        v: view(&v),
        out: view(&out),
        log_sum_exp: None,
        is_causal: causal,
        scale,
    };

    if let Place::Cuda(ordinal) = place {
        check_cuda_is_ours()?;
        let tensors = [&q, &k, &v, &out];
        let (addresses, misalignments) =
            (tensors.map(|it| it.address), tensors.map(Held::misalignment));
        let prepared = without_gil(py, || -> Result<_> {
            Ok(Card::open(ordinal)?.attention()?.prepare(&problem, &misalignments)?)
        })?;
        return enqueue(framework, &q, prepared.workspace_bytes(), |workspace, stream| {
            // SAFETY: PyTorch keeps a tensor's memory for the work on the current stream.
            unsafe { prepared.launch(&addresses, workspace, stream) }
        });
    }
    // SAFETY: the package made `out` for this call.
    let (inputs, out) = ([&q, &k, &v].map(Held::bytes), unsafe { out.bytes_mut() });
    without_gil(py, || match card(place)? {
        Some(card) => run_on(card, &problem, inputs, out),
        None => Ok(simulate(&problem, inputs, out, None)?),
    })
}

fn run_on(card: &Card, problem: &Problem, [q, k, v]: [&[u8]; 3], out: &mut [u8]) -> Result<()> {
    let device = card.gemm.device();
    let inputs = [device.upload(q)?, device.upload(k)?, device.upload(v)?];
    let mut result = device.allocate(out.len() as u64)?;
    card.attention()?.run(problem, inputs.each_ref(), &mut result, None)?;
    Ok(result.download_into(out)?)
}
