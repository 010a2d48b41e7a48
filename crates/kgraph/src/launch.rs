//! What the host works out for a launch, whichever driver it then calls.

use std::{ffi::c_void, ptr};

use crate::{
    ExprId, KernelGraph,
    expr::{EvalError, LaunchExprs, LaunchValues, Scalar},
    signature::{BufferId, Memory},
};

/// A printed kernel, and what the host must pass to it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Module {
    /// The code, in the printer's language.
    pub text: String,
    /// The entry's name: the graph's, made an identifier.
    pub entry: String,
    /// What the host computes for each launch. A `Bool` is passed in 32 bits.
    pub scalars: Vec<ExprId>,
}

/// The parameters of a printed kernel: its global buffers, and then scalars that the host computes.
///
/// ```
/// use kgraph::{Builder, Target, Type, expr::Scalar, launch::Parameters, signature::Usage};
///
/// let k = Builder::new("rows", Target::SM_80, 32);
/// k.global("x", Usage::Input, 16);
/// k.set_workgroups(k.param("rows", Type::I32, 0..=1000).div_ceil(8));
/// let parameters = Parameters::new(&k.finish(), &[]);
/// assert_eq!(parameters.bind(&[Scalar::I32(17)])?.0.workgroups, 3);
/// assert_eq!(parameters.first_unfit(&[0x1008]), Some(0));
/// # Ok::<(), kgraph::expr::EvalError>(())
/// ```
#[derive(Clone, Debug)]
pub struct Parameters {
    exprs: LaunchExprs,
    workgroups: ExprId,
    scalars: Vec<ExprId>,
    /// Each with its alignment.
    globals: Vec<(BufferId, u32)>,
}

/// The grid and the scalars of one launch.
#[derive(Clone, Debug)]
pub struct Arguments {
    /// How many workgroups run.
    pub workgroups: u32,
    /// Little-endian, so that a 32-bit argument is the first half.
    scalars: Vec<[u8; 8]>,
}

impl Parameters {
    /// `scalars` are those that the graph's printer asks for.
    pub fn new(graph: &KernelGraph, scalars: &[ExprId]) -> Self {
        let globals =
            graph.signature.buffers.iter().filter_map(|(id, buffer)| match buffer.memory {
                Memory::Global { align, .. } => Some((id, align)),
                Memory::Shared { .. } => None,
            });
        Self {
            exprs: graph.exprs.launch_exprs(),
            workgroups: graph.signature.workgroups,
            scalars: scalars.to_vec(),
            globals: globals.collect(),
        }
    }

    /// From a value for each of the graph's parameters. It also gives all else that is then known.
    pub fn bind(&self, arguments: &[Scalar]) -> Result<(Arguments, LaunchValues), EvalError> {
        let values = self.exprs.evaluate(arguments)?;
        let bits = |value| match value {
            Scalar::F32(bits) => bits.into(),
            _ => value.as_int().unwrap_or_default(),
        };
        let workgroups = u32::try_from(values.size(self.workgroups)?);
        let workgroups = workgroups.map_err(|_| EvalError::Undefined(self.workgroups))?;
        let scalars =
            self.scalars.iter().map(|&id| values.get(id).map(|it| bits(it).to_le_bytes()));
        Ok((Arguments { workgroups, scalars: scalars.collect::<Result<_, _>>()? }, values))
    }

    /// The global buffers, in order.
    pub fn globals(&self) -> impl ExactSizeIterator<Item = BufferId> {
        self.globals.iter().map(|&(id, _)| id)
    }

    /// The position of the first address that is missing, misaligned or one too many.
    pub fn first_unfit(&self, buffers: &[u64]) -> Option<usize> {
        (0..buffers.len().max(self.globals.len())).find(|&position| {
            match (buffers.get(position), self.globals.get(position)) {
                (Some(address), Some(&(_, align))) => !address.is_multiple_of(align.into()),
                _ => true,
            }
        })
    }
}

impl Arguments {
    /// A pointer to each buffer's address and to each scalar, which is how drivers take them.
    pub fn pointers(&self, buffers: &[u64]) -> impl Iterator<Item = *mut c_void> {
        let buffers = buffers.iter().map(|address| ptr::from_ref(address).cast_mut().cast());
        buffers.chain(self.scalars.iter().map(|scalar| scalar.as_ptr().cast_mut().cast()))
    }
}
