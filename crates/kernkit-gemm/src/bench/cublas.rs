//! cuBLASLt, loaded only to be measured against.

use std::{ffi::c_void, ptr};

use core_types::DataType;
use cudarc::cublaslt::{
    result::{self as lt, CublasError},
    sys::{
        self, cublasLtMatmulDescAttributes_t::*, cublasLtMatrixLayoutAttribute_t::*,
        cudaDataType_t::*,
    },
};
use kgraph_cuda::{Device, DeviceBuffer, Stream};

use crate::{
    Error, Executor, Gpu, Problem,
    command::{Command, Source, View},
};

const WORKSPACE_BYTES: usize = 32 << 20;

/// A problem's products, each with the algorithm that cuBLASLt proposes first.
pub(super) struct CublasLt {
    device: Device,
    handle: sys::cublasLtHandle_t,
    workspace: DeviceBuffer,
    products: Vec<Product>,
}

/// BLAS is column-major, so its A is our B, and its B our A.
struct Product {
    /// The positions of A, B and D among the problem's tensors.
    tensors: [usize; 3],
    operation: sys::cublasLtMatmulDesc_t,
    /// Of A, B and D.
    layouts: [sys::cublasLtMatrixLayout_t; 3],
    algorithm: sys::cublasLtMatmulAlgo_t,
}

/// Whether cuBLASLt is on the library path.
pub fn has_cublas() -> bool {
    // SAFETY: only tries to load the library.
    unsafe { sys::is_culib_present() }
}

impl CublasLt {
    /// `None` if the library is missing or refuses the problem.
    pub(super) fn new(gpu: &Gpu, problem: &Problem) -> Result<Option<Self>, Error> {
        let device = gpu.device();
        if !has_cublas() {
            return Ok(None);
        }
        let commands = gpu.selector().split(problem, &[])?.commands;
        if !commands.iter().all(|it| it.is_plain()) || problem.element().is_integer() {
            return Ok(None);
        }
        let workspace = device.allocate(WORKSPACE_BYTES as u64)?;
        device.with_context(|| {
            let Ok(handle) = lt::create_handle() else { return Ok(None) };
            let mut peer = Self { device: device.clone(), handle, workspace, products: Vec::new() };
            let products = commands.iter().flat_map(products).map(|views| {
                let position = |view: &View| match view.source {
                    Source::Input(position) => Some(position),
                    Source::Output(index) => Some(problem.inputs.len() + index),
                    _ => None,
                };
                let [a, b, d] = views?;
                Product::new(handle, [position(b)?, position(a)?, position(d)?], [b, a], d).ok()
            });
            peer.products = products.collect::<Option<_>>().unwrap_or_default();
            Ok((!peer.products.is_empty()).then_some(peer))
        })
    }

    /// # Safety
    /// The pointers hold the problem's tensors until the work has finished.
    pub(super) unsafe fn enqueue(&self, tensors: &[u64], stream: Stream<'_>) -> Result<(), Error> {
        let pointer = |address: u64| ptr::without_provenance_mut::<c_void>(address as usize);
        let (one, zero) = (ptr::from_ref(&1f32).cast(), ptr::from_ref(&0f32).cast());
        let multiply = |product: &Product| {
            let ([a, b, d], [a_layout, b_layout, d_layout]) =
                (product.tensors.map(|position| pointer(tensors[position])), product.layouts);
            let workspace = pointer(self.workspace.address());
            // SAFETY: the descriptors are alive, and describe the caller's tensors.
            unsafe {
                lt::matmul(
                    self.handle,
                    product.operation,
                    one,
                    zero,
                    a,
                    a_layout,
                    b,
                    b_layout,
                    d,
                    d_layout,
                    d,
                    d_layout,
                    &product.algorithm,
                    workspace,
                    WORKSPACE_BYTES,
                    stream.as_raw().cast(),
                )
            }
        };
        let failed = |error: CublasError| kgraph_cuda::Error::Driver {
            call: "cublasLtMatmul",
            code: format!("{:?}", error.0),
        };
        Ok(self
            .device
            .with_context(|| self.products.iter().try_for_each(multiply).map_err(failed))?)
    }
}

/// A and B of each product in each piece, and a matrix that the piece stores, if it has one.
fn products(command: &Command) -> impl Iterator<Item = Option<[&View; 3]>> {
    let pieces = command.pieces(0).max(command.pieces(1));
    (0..pieces).flat_map(move |piece| {
        let stored = command.outputs.iter().filter(|(output, _)| output.reduction.is_none());
        let d = stored.rev().find(|(output, _)| output.piece <= piece).map(|(_, view)| view);
        command.products.iter().map(move |pair| {
            let [a, b] = [0, 1].map(|side| {
                let (views, pieces) = (&command.operands[side], command.pieces(side));
                &views[piece % pieces * (views.len() / pieces) + pair[side]]
            });
            d.filter(|d| d.sizes[..2] == [a.sizes[0], b.sizes[0]]).map(|d| [a, b, d])
        })
    })
}

impl Product {
    fn new(
        handle: sys::cublasLtHandle_t,
        tensors: [usize; 3],
        operands: [&View; 2],
        output: &View,
    ) -> Result<Self, CublasError> {
        let compute = match operands[0].element {
            DataType::Tf32 => sys::cublasComputeType_t::CUBLAS_COMPUTE_32F_FAST_TF32,
            _ => sys::cublasComputeType_t::CUBLAS_COMPUTE_32F,
        };
        let (operation, algorithm) = (
            lt::create_matmul_desc(compute, CUDA_R_32F)?,
            sys::cublasLtMatmulAlgo_t { data: [0; 8] },
        );
        let mut product = Self { tensors, operation, layouts: [ptr::null_mut(); 3], algorithm };
        let along = operands.map(|view| {
            usize::from(view.is_contiguous(1) && (view.sizes[1] > 1 || !view.is_contiguous(0)))
        });
        for (index, (view, along)) in
            [(operands[0], along[0]), (operands[1], along[1]), (output, 1)].into_iter().enumerate()
        {
            product.layouts[index] = layout(view, along, output.sizes[2])?;
        }
        let [a, b, d] = product.layouts;
        // SAFETY: each attribute has the size that is given, and the preference is destroyed once.
        unsafe {
            for (attribute, transposes) in [
                (CUBLASLT_MATMUL_DESC_TRANSA, along[0] == 1),
                (CUBLASLT_MATMUL_DESC_TRANSB, along[1] == 0),
            ] {
                lt::set_matmul_desc_attribute(
                    operation,
                    attribute,
                    ptr::from_ref(&i32::from(transposes)).cast(),
                    4,
                )?;
            }
            let (preference, limit) = (
                lt::create_matmul_pref()?,
                sys::cublasLtMatmulPreferenceAttributes_t::CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
            );
            let found = lt::set_matmul_pref_attribute(
                preference,
                limit,
                ptr::from_ref(&(WORKSPACE_BYTES as u64)).cast(),
                8,
            )
            .and_then(|()| {
                lt::get_matmul_algo_heuristic(handle, operation, a, b, d, d, preference)
            });
            lt::destroy_matmul_pref(preference)?;
            product.algorithm = found?.algo;
        }
        Ok(product)
    }
}

/// The view as a column-major matrix whose columns run along the axis `along`.
fn layout(
    view: &View,
    along: usize,
    batch: u64,
) -> Result<sys::cublasLtMatrixLayout_t, CublasError> {
    if !view.is_contiguous(along) {
        return Err(CublasError(sys::cublasStatus_t::CUBLAS_STATUS_NOT_SUPPORTED));
    }
    let element = match view.element {
        DataType::Bf16 => CUDA_R_16BF,
        DataType::F16 => CUDA_R_16F,
        DataType::E4m3 => CUDA_R_8F_E4M3,
        DataType::E5m2 => CUDA_R_8F_E5M2,
        _ => CUDA_R_32F,
    };
    let strides = view.strides.map(|stride| (stride / view.element_bytes()) as i64);
    let layout = lt::create_matrix_layout(
        element,
        view.sizes[along],
        view.sizes[1 - along],
        strides[1 - along].max(view.sizes[along] as i64),
    )?;
    // SAFETY: each attribute has the size that is given.
    unsafe {
        lt::set_matrix_layout_attribute(
            layout,
            CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
            ptr::from_ref(&(batch as i32)).cast(),
            4,
        )?;
        lt::set_matrix_layout_attribute(
            layout,
            CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
            ptr::from_ref(&strides[2]).cast(),
            8,
        )?;
    }
    Ok(layout)
}

impl Drop for Product {
    fn drop(&mut self) {
        // SAFETY: destroys each descriptor that was made, once.
        unsafe {
            self.layouts
                .into_iter()
                .filter(|layout| !layout.is_null())
                .for_each(|layout| _ = lt::destroy_matrix_layout(layout));
            _ = lt::destroy_matmul_desc(self.operation);
        }
    }
}

impl Drop for CublasLt {
    fn drop(&mut self) {
        // SAFETY: destroys the handle once.
        _ = self.device.with_context(|| Ok::<_, Error>(unsafe { lt::destroy_handle(self.handle) }));
    }
}
