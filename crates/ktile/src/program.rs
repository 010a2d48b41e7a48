//! A finished kernel, and the arguments of its launches.

use kgraph::{
    DataType, ExprId, Id, KernelGraph,
    expr::{Expr, Scalar},
    signature::BufferId,
};

use crate::Error;

/// A tile's origin may pass a size, and must still fit 32 bits.
pub(crate) const MAX_SIZE: i64 = (1 << 31) - 4096;
/// The greatest stride of a tensor map, in bytes.
pub(crate) const MAX_STRIDE: i64 = (1 << 40) - 16;

/// The shape of a tensor that a launch is given, and its strides in elements.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct View {
    /// The slowest axis first.
    pub shape: Vec<u64>,
    /// One for each axis.
    pub strides: Vec<u64>,
}

impl View {
    /// The bytes of which an [aligned](Self::is_aligned) tensor's address and strides are multiples.
    pub const ALIGNMENT: u64 = 16;

    /// Row-major, without gaps.
    pub fn dense(shape: impl Into<Vec<u64>>) -> Self {
        let shape = shape.into();
        let stride = |axis: usize| {
            shape[axis + 1..].iter().fold(1, |stride: u64, &size| stride.saturating_mul(size))
        };
        Self { strides: (0..shape.len()).map(stride).collect(), shape }
    }

    /// The elements from its first to its last, or `None` if 64 bits cannot count them.
    ///
    /// ```
    /// assert_eq!(ktile::View { shape: vec![3, 4], strides: vec![10, 1] }.span(), Some(24));
    /// ```
    pub fn span(&self) -> Option<u64> {
        if self.shape.contains(&0) {
            return Some(0);
        }
        let mut axes = self.shape.iter().zip(&self.strides);
        axes.try_fold(1_u64, |span, (size, &stride)| {
            span.checked_add((size - 1).checked_mul(stride)?)
        })
    }

    /// Whether it has the distinct, contiguous rows of whole 16-byte vectors that
    /// [`Kernel::input`](crate::Kernel::input) and TMA need. Its address must be a multiple of
    /// [`ALIGNMENT`](Self::ALIGNMENT) too.
    ///
    /// ```
    /// use ktile::{DataType, View};
    ///
    /// assert!(View::dense([3, 4]).is_aligned(DataType::F32));
    /// assert!(!View::dense([3, 4]).is_aligned(DataType::F16));
    /// ```
    pub fn is_aligned(&self, element: DataType) -> bool {
        let is_whole =
            |count: u64| count.is_multiple_of(8 * Self::ALIGNMENT / u64::from(element.bits()));
        let fits =
            |(axis, (&stride, &size)): (usize, (&u64, &u64))| match axis + 1 == self.shape.len() {
                true => stride == 1 && is_whole(size),
                false => size == 1 || stride > 0 && is_whole(stride),
            };
        self.strides.iter().zip(&self.shape).enumerate().all(fits)
    }

    /// Whether each element surely has a place of its own.
    fn is_injective(&self) -> bool {
        let mut axes: Vec<_> =
            self.strides.iter().zip(&self.shape).filter(|(_, size)| **size > 1).collect();
        axes.sort_unstable();
        let grow = |span: u64, (&stride, &size): (&u64, &u64)| {
            span.checked_add(stride.checked_mul(size - 1)?).filter(|_| stride >= span)
        };
        axes.into_iter().try_fold(1, grow).is_some()
    }
}

/// Where a parameter's value comes from.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Argument {
    Given,
    Size,
    Stride { tensor: usize, axis: usize },
    Workers,
}

/// A tensor, as the kernel declared it.
#[derive(Clone, Debug)]
pub(crate) struct Declared {
    pub(crate) buffer: BufferId,
    pub(crate) element: DataType,
    pub(crate) sizes: Vec<ExprId>,
    pub(crate) is_aligned: bool,
}

/// A kernel that has passed every check.
#[derive(Clone, Debug)]
pub struct Program {
    pub(crate) graph: KernelGraph,
    pub(crate) arguments: Vec<Argument>,
    pub(crate) tensors: Vec<Declared>,
}

impl Program {
    /// Its graph, to print, draw or save.
    pub fn graph(&self) -> &KernelGraph {
        &self.graph
    }

    /// The graph's arguments for these tensors and scalars, each in the order of their declarations,
    /// on a GPU that runs `workers` clusters at once.
    pub fn arguments(
        &self,
        views: &[View],
        scalars: &[Scalar],
        workers: u32,
    ) -> Result<Vec<Scalar>, Error> {
        let given =
            self.arguments.iter().filter(|argument| matches!(argument, Argument::Given)).count();
        for (what, expected, given) in
            [("tensors", self.tensors.len(), views.len()), ("scalars", given, scalars.len())]
        {
            if expected != given {
                return Err(Error::Count { what, expected, given });
            }
        }
        let mut sizes = vec![None; self.arguments.len()];
        for (tensor, view) in self.tensors.iter().zip(views) {
            self.check_layout(tensor, view).map_err(|cause| self.refuse(tensor, cause))?;
            for (&size, &value) in tensor.sizes.iter().zip(&view.shape) {
                if let Expr::Param(param) = self.graph.exprs[size] {
                    sizes[param.index()].get_or_insert(value as i32);
                }
            }
        }
        let mut scalars = scalars.iter().copied();
        let arguments = self.arguments.iter().zip(sizes).map(|(argument, size)| match *argument {
            Argument::Given => scalars.next().unwrap_or(Scalar::I32(0)),
            Argument::Size => Scalar::I32(size.unwrap_or(0)),
            // The stride of an axis of one element is never used, and may be anything.
            Argument::Stride { tensor, axis } if views[tensor].shape[axis] == 1 => Scalar::I64(16),
            Argument::Stride { tensor, axis } => Scalar::I64(
                views[tensor].strides[axis] as i64
                    * i64::from(self.tensors[tensor].element.bytes()),
            ),
            Argument::Workers => Scalar::I32(workers.clamp(1, 1 << 16) as i32),
        });
        let arguments: Vec<_> = arguments.collect();
        let values = self.graph.exprs.at_launch(&arguments)?;
        for (tensor, view) in self.tensors.iter().zip(views) {
            let wanted = tensor
                .sizes
                .iter()
                .map(|&size| values.size(size))
                .collect::<Result<Vec<_>, _>>()?;
            if wanted != view.shape {
                return Err(self.refuse(
                    tensor,
                    format!("has the shape {:?}, but must have {wanted:?}", view.shape),
                ));
            }
        }
        Ok(arguments)
    }

    fn check_layout(&self, tensor: &Declared, view: &View) -> Result<(), String> {
        let (View { shape, strides }, bytes, rank) =
            (view, u64::from(tensor.element.bytes()), tensor.sizes.len());
        if shape.len() != rank || strides.len() != rank {
            return Err(format!("must have {rank} axes, each with a stride"));
        }
        if !shape.iter().all(|size| (1..=MAX_SIZE as u64).contains(size)) {
            return Err(format!("has the shape {shape:?}, but sizes go from 1 to {MAX_SIZE}"));
        }
        let mut moving = strides.iter().zip(shape).filter(|(_, size)| **size > 1);
        if moving.any(|(&stride, _)| stride > MAX_STRIDE as u64 / bytes)
            || view.span().is_none_or(|span| span >> 56 != 0)
        {
            return Err(format!("has the strides {strides:?}, which are too large"));
        }
        let is_output = !matches!(
            self.graph.signature.buffers[tensor.buffer].memory,
            kgraph::signature::Memory::Global { usage: kgraph::signature::Usage::Input, .. }
        );
        if is_output && !view.is_injective() {
            return Err(format!("is written, but its strides {strides:?} make elements overlap"));
        }
        if tensor.is_aligned && !view.is_aligned(tensor.element) {
            return Err(format!(
                "has the shape {shape:?} and the strides {strides:?}, but needs distinct, contiguous rows of whole 16-byte vectors"
            ));
        }
        Ok(())
    }

    fn refuse(&self, tensor: &Declared, cause: String) -> Error {
        Error::Tensor { name: self.graph.signature.buffers[tensor.buffer].name.clone(), cause }
    }

    /// Runs it on the simulator, as on a GPU of 3 multiprocessors, so that small launches loop too.
    /// `memories` are those of the tensors, and of any other global buffers, in their order.
    #[cfg(feature = "sim")]
    pub fn simulate(
        &self,
        views: &[View],
        scalars: &[Scalar],
        memories: &mut [kgraph_sim::Global<'_>],
    ) -> Result<kgraph_sim::Report, Error> {
        Ok(kgraph_sim::simulate(
            &self.graph,
            &self.arguments(views, scalars, 3)?,
            memories,
            &Default::default(),
        )?)
    }

    /// Compiles it for a GPU.
    #[cfg(feature = "cuda")]
    pub fn load(self, device: &kgraph_cuda::Device) -> Result<Loaded, Error> {
        let kernel = device.load(&self.graph, &kgraph_ptx::print(&self.graph)?)?;
        let workers = device.properties().multiprocessors * self.graph.signature.occupancy
            / self.graph.signature.cluster;
        Ok(Loaded { program: self, kernel, workers })
    }
}

/// A [`Program`] on a GPU.
#[cfg(feature = "cuda")]
#[derive(Clone, Debug)]
pub struct Loaded {
    program: Program,
    kernel: kgraph_cuda::Kernel,
    workers: u32,
}

#[cfg(feature = "cuda")]
impl Loaded {
    /// A launch that lacks only the tensors' addresses. It makes its own tensor maps.
    pub fn bind(&self, views: &[View], scalars: &[Scalar]) -> Result<kgraph_cuda::Launch, Error> {
        Ok(self.kernel.bind(&self.program.arguments(views, scalars, self.workers)?)?)
    }
}
