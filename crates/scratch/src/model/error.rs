/// Why a model cannot be planned or written.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ModelError {
    /// The bytes are no whole model of the format.
    #[error("not a whole {format} model: {cause}")]
    Damaged {
        /// `ONNX` or `TFLite`.
        format: &'static str,
        /// The first thing found wrong.
        cause: String,
    },
    /// An ONNX file does not say how large a tensor is.
    #[error(
        "the shape of `{}` is not in the file; add the inner shapes with\n  \
         python -m onnxruntime.tools.symbolic_shape_infer --input IN.onnx --output OUT.onnx \
         --auto_merge\nor, if the inputs' shapes are fixed, with Python's \
         onnx.shape_inference.infer_shapes_path(IN, OUT, data_prop=True)",
        .0.escape_debug()
    )]
    NoShape(String),
    /// These named dimensions were given no size.
    #[error("no size is given for the dimensions {}", .0.join(", "))]
    UnboundDimensions(Vec<String>),
    /// A size was given for a dimension that the model does not have.
    #[error("the model has no dimension named `{0}`")]
    UnknownDimension(String),
    /// A tensor has no size that can be planned for.
    #[error("the tensor `{}` {cause}", name.escape_debug())]
    Tensor {
        /// Its name.
        name: String,
        /// What is wrong with it.
        cause: String,
    },
    /// The model is sound, but this cannot be done with it.
    #[error("{0}")]
    Unsupported(String),
}
