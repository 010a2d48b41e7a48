//! An expression over the tensors of a safetensors file.

use core_types::DataType;
use safetensors::{Dtype, SafeTensorError, SafeTensors, tensor::TensorView};

use crate::{
    Error, Executor, Expression,
    call::{Array, Call, CallError, Options, Prepack, PrepackError},
    expression::position_or_push,
    layer::{Layer, LayerError, LayerExpression},
    verify::zeroed,
};

const TYPES: [(Dtype, DataType); 10] = [
    (Dtype::BF16, DataType::Bf16),
    (Dtype::F16, DataType::F16),
    (Dtype::F32, DataType::F32),
    (Dtype::F8_E4M3, DataType::E4m3),
    (Dtype::F8_E5M2, DataType::E5m2),
    (Dtype::F8_E4M3FNUZ, DataType::E4m3Fnuz),
    (Dtype::F8_E5M2FNUZ, DataType::E5m2Fnuz),
    (Dtype::I8, DataType::I8),
    (Dtype::U8, DataType::U8),
    (Dtype::I32, DataType::I32),
];

/// Why a file's tensors do not suit an expression.
#[derive(Debug, thiserror::Error)]
pub enum TensorError {
    /// The file is malformed.
    #[error("not a safetensors file: {0}")]
    File(#[from] SafeTensorError),
    /// The expression names a tensor that the file lacks.
    #[error("there is no tensor `{name}`; the file has {known}")]
    Missing {
        /// The name.
        name: String,
        /// The first names that it has.
        known: String,
    },
    /// A tensor's type is not one that kernels read.
    #[error("`{0}` is {1}; it may be BF16, F16, F32, F8_E4M3, F8_E5M2, I8, U8 or I32")]
    Type(String, Dtype),
    /// The tensors' shapes or types do not suit each other.
    #[error(transparent)]
    Call(#[from] CallError),
    /// They do not suit a layer.
    #[error(transparent)]
    Layer(#[from] LayerError),
    /// They are no weight that can be prepacked.
    #[error(transparent)]
    Prepack(#[from] PrepackError),
    /// A result would replace another tensor.
    #[error("the file has a tensor `{0}` already; choose another name")]
    Taken(String),
    /// The problem cannot be run.
    #[error(transparent)]
    Run(#[from] Error),
}

/// The types that a file does not decide.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Types {
    /// The result's. By default it is that of the products' operands, or `Bf16` if all are quantised.
    pub output: Option<DataType>,
    /// `F32` A and B are rounded to `Tf32`, which is faster and keeps only three digits.
    pub tf32: bool,
}

/// [`run_with`], for `F32` A and B multiplied in full.
pub fn run(
    executor: &dyn Executor,
    expression: &Expression,
    file: &[u8],
    output: Option<DataType>,
) -> Result<Vec<u8>, TensorError> {
    run_with(executor, expression, file, Types { output, tf32: false })
}

/// Computes `expression` from the tensors in `file`, and returns a file with each result,
/// row-major and under its name. An unnamed first result is `d`.
///
/// Axes before a tensor's last two are its batch, and broadcast as in NumPy.
pub fn run_with(
    executor: &dyn Executor,
    expression: &Expression,
    file: &[u8],
    types: Types,
) -> Result<Vec<u8>, TensorError> {
    let (file, mut names) = (SafeTensors::deserialize(file)?, Vec::new());
    for operand in expression.operands() {
        position_or_push(&mut names, operand.name.as_str());
    }
    let views: Vec<_> = names.iter().map(|name| find(&file, name)).collect::<Result<_, _>>()?;
    let arrays = names.iter().zip(&views).map(|(name, view)| array(name, view));
    let arrays: Vec<_> = arrays.collect::<Result<_, _>>()?;
    let options = Options { output: types.output, tf32: types.tf32, keep_vector_axes: true };
    let call = Call::new(expression, &Vec::from_iter(names.into_iter().zip(&arrays)), options)?;

    let results = expression.results().iter().map(|it| it.name.as_str()).zip(call.results());
    compute(&views, results.collect(), Vec::new(), |inputs, results| {
        call.run(executor, inputs, results)
    })
}

/// As [`run_with`], for an expert layer or for quantising. Expert ids may be `I64` too.
pub fn run_layer(
    executor: &dyn Executor,
    expression: &LayerExpression,
    file: &[u8],
) -> Result<Vec<u8>, TensorError> {
    let (file, names) = (SafeTensors::deserialize(file)?, expression.operands());
    let views: Vec<_> = names.iter().map(|name| find(&file, name)).collect::<Result<_, _>>()?;
    let arrays = names.iter().zip(&views).map(|(name, view)| match *view.shape() {
        [tokens, choices]
            if view.dtype() == Dtype::I64 && expression.expert_ids() == Some(name) =>
        {
            Ok(Array::dense(DataType::I32, [tokens as u64, choices as u64, 2]))
        }
        _ => array(name, view),
    });
    let arrays: Vec<_> = arrays.collect::<Result<_, _>>()?;
    let layer = Layer::new(expression, &Vec::from_iter(names.into_iter().zip(&arrays)))?;
    let results = expression.results().iter().copied().zip(layer.results());
    compute(&views, results.collect(), Vec::new(), |inputs, results| {
        layer.run(executor, inputs, results)
    })
}

/// Prepacks the weight that `text` makes of some tensors in `file`. Returns its [form](Prepack::form),
/// and a file in which the tensors of that form take the place of those.
pub fn prepack(
    executor: &dyn Executor,
    text: &str,
    file: &[u8],
    name: &str,
) -> Result<(String, Vec<u8>), TensorError> {
    let (file, names) = (SafeTensors::deserialize(file)?, Prepack::operand_names(text)?);
    let views: Vec<_> = names.iter().map(|name| find(&file, name)).collect::<Result<_, _>>()?;
    let arrays = names.iter().zip(&views).map(|(name, view)| array(name, view));
    let arrays: Vec<_> = arrays.collect::<Result<_, _>>()?;
    let mut prepack =
        Prepack::new(text, &Vec::from_iter(names.iter().map(|it| &**it).zip(&arrays)))?;
    if let Some(at) = prepack.group_index() {
        let words = views[at].data().as_chunks().0.iter().map(|&word| i32::from_le_bytes(word));
        prepack = prepack.with_group_index(&Vec::from_iter(words))?;
    }
    let parts = Prepack::PARTS.map(|part| format!("{name}_{part}"));
    let kept: Vec<_> = file.iter().filter(|(own, _)| names.iter().all(|it| it != own)).collect();
    if let Some((taken, _)) = kept.iter().find(|(own, _)| parts.iter().any(|it| it == own)) {
        return Err(TensorError::Taken((*taken).into()));
    }
    let results = parts.iter().map(String::as_str).zip(prepack.results()).collect();
    let run = |inputs: &[&[u8]], results: &mut [&mut [u8]]| prepack.run(executor, inputs, results);
    Ok((prepack.form(name), compute(&views, results, kept, run)?))
}

/// A file with the results that `run` computes from the tensors, and with those that are `kept`.
fn compute(
    views: &[TensorView<'_>],
    results: Vec<(&str, &Array)>,
    kept: Vec<(&str, TensorView<'_>)>,
    run: impl FnOnce(&[&[u8]], &mut [&mut [u8]]) -> Result<(), Error>,
) -> Result<Vec<u8>, TensorError> {
    let buffers = results.iter().map(|(_, array)| zeroed(array.span()));
    let mut buffers: Vec<_> = buffers.collect::<Result<_, _>>()?;
    let mut slices: Vec<_> = buffers.iter_mut().map(Vec::as_mut_slice).collect();
    run(&Vec::from_iter(views.iter().map(TensorView::data)), &mut slices)?;

    let mut named = kept;
    for ((name, array), bytes) in results.into_iter().zip(&buffers) {
        let dtype = TYPES.into_iter().find(|&(_, known)| known == array.element());
        let shape = array.shape().iter().map(|&size| size as usize).collect();
        let view = TensorView::new(dtype.map_or(Dtype::F32, |(dtype, _)| dtype), shape, bytes)?;
        named.push((name, view));
    }
    Ok(safetensors::serialize(named, None)?)
}

fn find<'f>(file: &SafeTensors<'f>, name: &str) -> Result<TensorView<'f>, TensorError> {
    file.tensor(name).map_err(|_| {
        let mut names = file.names();
        names.sort_unstable();
        names.truncate(12);
        TensorError::Missing { name: name.into(), known: format!("`{}`", names.join("`, `")) }
    })
}

fn array(name: &str, view: &TensorView<'_>) -> Result<Array, TensorError> {
    let known = TYPES.into_iter().find(|&(dtype, _)| dtype == view.dtype());
    let (_, element) = known.ok_or_else(|| TensorError::Type(name.into(), view.dtype()))?;
    Ok(Array::dense(element, view.shape().iter().map(|&size| size as u64)))
}
