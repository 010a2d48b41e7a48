//! Reading and making PyTorch's tensors and NumPy's arrays. It uses only what they show to Python,
//! so no version of either is linked or assumed.
#![expect(unsafe_code, reason = "the frameworks give addresses")]

use std::{fmt, ptr, slice};

use kernkit_gemm::{DataType, call::Array, cuda::Stream};
use pyo3::{
    exceptions::{PyTypeError, PyValueError},
    intern,
    prelude::*,
    types::{IntoPyDict, PyTuple},
};

/// PyTorch and ml_dtypes agree on these names.
const TYPES: [(&str, DataType); 8] = [
    ("bfloat16", DataType::Bf16),
    ("float16", DataType::F16),
    ("float32", DataType::F32),
    ("float8_e4m3fn", DataType::E4m3),
    ("float8_e5m2", DataType::E5m2),
    ("int8", DataType::I8),
    ("uint8", DataType::U8),
    ("int32", DataType::I32),
];

#[pyclass(frozen, module = "kernkit._native")]
pub(crate) struct Framework(Kind);

enum Kind {
    Torch { dtypes: Vec<Py<PyAny>>, byte: Py<PyAny>, cuda: Option<TorchCuda>, is_rocm: bool },
    Numpy(Py<PyModule>),
}

/// The functions that Inductor's code calls too.
struct TorchCuda {
    current_stream: Py<PyAny>,
    current_device: Py<PyAny>,
    /// Allocates on the current device, in half the time of `torch.empty`.
    empty_strided: Py<PyAny>,
}

/// Where an array's memory is.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Place {
    Cuda(u16),
    /// A CPU tensor's, which the simulator works on.
    Cpu,
    /// A NumPy array's, which a GPU works on if there is one.
    Host,
}

/// A tensor or an array, which is kept alive.
pub(crate) struct Held<'py> {
    pub(crate) object: Bound<'py, PyAny>,
    pub(crate) array: Array,
    pub(crate) address: u64,
    pub(crate) place: Place,
}

#[pymethods]
impl Framework {
    /// `current_stream` gives the raw stream of a device's index. A PyTorch without CUDA has none.
    #[staticmethod]
    fn torch(torch: &Bound<'_, PyModule>, current_stream: Option<Py<PyAny>>) -> PyResult<Self> {
        let dtype = |name| torch.getattr(name).map(Bound::unbind);
        let dtypes = TYPES.into_iter().map(|(name, _)| dtype(name)).collect::<PyResult<_>>()?;
        let native = torch.getattr("_C")?;
        let cuda = current_stream.map(|current_stream| {
            let guards = native.getattr("_dynamo")?.getattr("guards")?;
            PyResult::Ok(TorchCuda {
                current_stream,
                current_device: native.getattr("_cuda_getDevice")?.unbind(),
                empty_strided: guards.getattr("_empty_strided_cuda")?.unbind(),
            })
        });
        let is_rocm = !torch.getattr("version")?.getattr("hip")?.is_none();
        Ok(Self(Kind::Torch { dtypes, byte: dtype("uint8")?, cuda: cuda.transpose()?, is_rocm }))
    }

    #[staticmethod]
    fn numpy(numpy: Py<PyModule>) -> Self {
        Self(Kind::Numpy(numpy))
    }
}

impl Framework {
    /// `name` is what has this type.
    pub(crate) fn element(&self, name: &str, dtype: &Bound<'_, PyAny>) -> PyResult<DataType> {
        let position = match &self.0 {
            Kind::Torch { dtypes, .. } => dtypes.iter().position(|known| dtype.is(known)),
            // Another byte order prints otherwise.
            Kind::Numpy(_) => {
                let own = dtype.str()?;
                TYPES.iter().position(|&(known, _)| own == known)
            }
        };
        position.map(|at| TYPES[at].1).ok_or_else(|| {
            let known = TYPES.map(|(name, _)| name).join(", ");
            PyTypeError::new_err(format!("`{name}` is {dtype}; it may be {known}"))
        })
    }

    pub(crate) fn dtype<'py>(
        &self,
        py: Python<'py>,
        element: DataType,
    ) -> PyResult<Bound<'py, PyAny>> {
        let at = TYPES.iter().position(|&(_, known)| known == element);
        let at = at.ok_or_else(|| PyTypeError::new_err(format!("no array holds {element}")))?;
        match &self.0 {
            Kind::Torch { dtypes, .. } => Ok(dtypes[at].bind(py).clone()),
            Kind::Numpy(numpy) => numpy.bind(py).call_method1("dtype", (TYPES[at].0,)),
        }
    }

    pub(crate) fn hold<'py>(&self, name: &str, object: Bound<'py, PyAny>) -> PyResult<Held<'py>> {
        let py = object.py();
        let element = self.element(name, &object.getattr(intern!(py, "dtype"))?)?;
        let (strides, unit, place) = match &self.0 {
            Kind::Torch { is_rocm, .. } => {
                let place = torch_place(name, &object)?;
                // PyTorch for ROCm calls its devices `cuda` too.
                if *is_rocm && place != Place::Cpu {
                    let cause =
                        format!("`{name}` is on an AMD GPU, which kernkit leaves to PyTorch");
                    return Err(PyValueError::new_err(cause));
                }
                let strides = object.call_method0(intern!(py, "stride"));
                (strides.map_err(|error| not_strided(name, error))?, 1, place)
            }
            Kind::Numpy(_) => (object.getattr("strides")?, element.bytes().into(), Place::Host),
        };
        let address = self.address(&object).map_err(|error| not_strided(name, error))?;
        let shape = object.getattr(intern!(py, "shape"))?;
        let axes = shape.cast::<PyTuple>()?.iter().zip(strides.cast::<PyTuple>()?.iter());
        let axes =
            axes.map(|(size, stride)| Ok((size.extract()?, stride.extract::<u64>()? / unit)));
        let axes: smallvec::SmallVec<[_; 4]> = axes.collect::<PyResult<_>>()?;
        let array = Array::strided(element, axes);
        if address == 0 && array.span() > 0 {
            return Err(PyValueError::new_err(format!("`{name}` has no memory")));
        }
        Ok(Held { object, array, address, place })
    }

    /// A row-major array from the framework's allocator, in the place of `like`.
    pub(crate) fn empty<'py>(&self, like: &Held<'py>, dense: Array) -> PyResult<Held<'py>> {
        let dtype = self.dtype(like.object.py(), dense.element())?;
        let object = self.allocate(like, dense.shape(), dense.strides(), dtype)?;
        Ok(Held { address: self.address(&object)?, object, array: dense, place: like.place })
    }

    /// Gives `launch` a workspace and the current stream of a CUDA tensor's device.
    pub(crate) fn with_stream<T>(
        &self,
        like: &Held<'_>,
        workspace_bytes: u64,
        launch: impl FnOnce(u64, Stream<'_>) -> T,
    ) -> PyResult<T> {
        let (Kind::Torch { byte, cuda: Some(cuda), .. }, Place::Cuda(ordinal)) =
            (&self.0, like.place)
        else {
            return Err(PyTypeError::new_err("only a CUDA tensor has a stream"));
        };
        let py = like.object.py();
        // The allocator gives it again only to later work on this stream.
        let workspace = (workspace_bytes > 0)
            .then(|| self.allocate(like, &[workspace_bytes], &[1], byte.bind(py).clone()))
            .transpose()?;
        let address = workspace.as_ref().map_or(Ok(0), |workspace| self.address(workspace))?;
        let stream = cuda.current_stream.bind(py).call1((ordinal,))?.extract()?;
        // SAFETY: PyTorch uses each device's primary context, and never destroys its streams.
        Ok(launch(address, unsafe { Stream::from_raw(ptr::with_exposed_provenance_mut(stream)) }))
    }

    fn allocate<'py>(
        &self,
        like: &Held<'py>,
        shape: &[u64],
        strides: &[u64],
        dtype: Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let py = dtype.py();
        let shape = PyTuple::new(py, shape)?;
        match &self.0 {
            Kind::Torch { cuda: Some(cuda), .. }
                if let Place::Cuda(ordinal) = like.place
                    && cuda.current_device.bind(py).call0()?.extract::<u16>()? == ordinal =>
            {
                cuda.empty_strided.bind(py).call1((shape, PyTuple::new(py, strides)?, dtype))
            }
            Kind::Torch { .. } => {
                let options = [(intern!(py, "dtype"), dtype)].into_py_dict(py)?;
                like.object.call_method(intern!(py, "new_empty"), (shape,), Some(&options))
            }
            Kind::Numpy(numpy) => numpy.bind(py).call_method1("zeros", (shape, dtype)),
        }
    }

    fn address(&self, object: &Bound<'_, PyAny>) -> PyResult<u64> {
        match &self.0 {
            Kind::Torch { .. } => object.call_method0(intern!(object.py(), "data_ptr"))?.extract(),
            Kind::Numpy(_) => object.getattr("ctypes")?.getattr("data")?.extract(),
        }
    }
}

fn torch_place(name: &str, tensor: &Bound<'_, PyAny>) -> PyResult<Place> {
    let py = tensor.py();
    if tensor.getattr(intern!(py, "is_cuda"))?.is_truthy()? {
        Ok(Place::Cuda(tensor.call_method0(intern!(py, "get_device"))?.extract()?))
    } else if tensor.getattr(intern!(py, "is_cpu"))?.is_truthy()? {
        Ok(Place::Cpu)
    } else {
        let device = tensor.getattr("device")?;
        Err(PyValueError::new_err(format!("`{name}` is on {device}, not on CUDA or the CPU")))
    }
}

fn not_strided(name: &str, error: PyErr) -> PyErr {
    PyTypeError::new_err(format!("`{name}` is not a strided tensor: {error}"))
}

/// The place of the first, which all must share.
pub(crate) fn common_place<'h, 'py: 'h>(
    named: impl IntoIterator<Item = (&'h str, &'h Held<'py>)>,
) -> PyResult<Place> {
    let mut named = named.into_iter().map(|(name, held)| (name, held.place));
    let (first, place) = named.next().unwrap_or(("", Place::Host));
    named.find(|&(_, other)| other != place).map_or(Ok(place), |(name, other)| {
        Err(PyValueError::new_err(format!("`{name}` is on {other}, but `{first}` is on {place}")))
    })
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cuda(ordinal) => write!(f, "cuda:{ordinal}"),
            Self::Cpu | Self::Host => f.write_str("cpu"),
        }
    }
}

impl Held<'_> {
    /// Of the address that a GPU will see. A copy from the host is aligned.
    pub(crate) fn misalignment(&self) -> u8 {
        if let Place::Cuda(_) = self.place { (self.address % 16) as u8 } else { 0 }
    }

    /// All that it spans, if that is host memory.
    pub(crate) fn bytes(&self) -> &[u8] {
        // SAFETY: `object` keeps the memory. As in NumPy, no other thread may write it meanwhile.
        self.host_memory()
            .map_or(&[], |(start, length)| unsafe { slice::from_raw_parts(start, length) })
    }

    /// # Safety
    /// It was made for this call, so nothing else refers to its memory.
    pub(crate) unsafe fn bytes_mut(&mut self) -> &mut [u8] {
        match self.host_memory() {
            // SAFETY: `object` keeps the memory, and the caller vouches for the rest.
            Some((start, length)) => unsafe { slice::from_raw_parts_mut(start, length) },
            None => &mut [],
        }
    }

    fn host_memory(&self) -> Option<(*mut u8, usize)> {
        let length = isize::try_from(self.array.span()).ok()?.cast_unsigned();
        let start = ptr::with_exposed_provenance_mut(self.address as usize);
        (length > 0 && !matches!(self.place, Place::Cuda(_))).then_some((start, length))
    }
}
