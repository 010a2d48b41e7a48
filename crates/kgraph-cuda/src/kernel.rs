//! Loading PTX, and launching it.

use std::{
    ffi::{CStr, CString},
    mem, ptr,
    sync::{Arc, OnceLock},
};

use cudarc::driver::sys::{
    self, CUfunction_attribute::*, CUjit_option::*, CUlaunchAttributeID::*, CUtensorMapDataType::*,
    CUtensorMapSwizzle::*,
};
use kgraph::{
    DataType, ExprId, KernelGraph,
    expr::{LaunchValues, Scalar},
    launch::{Arguments, Parameters},
    op::Swizzle,
    signature::{Signature, TensorMap},
};
use kgraph_ptx::Module;
use smallvec::SmallVec;

use crate::{Device, Error, Stream, error::driver};

/// A compiled kernel. It is unloaded when the last clone and [`Launch`] are dropped.
#[derive(Clone, Debug)]
pub struct Kernel(Arc<Loaded>);

#[derive(Debug)]
struct Loaded {
    device: Device,
    library: sys::CUlibrary,
    function: sys::CUfunction,
    signature: Signature,
    parameters: Parameters,
    starts_early: bool,
}

// SAFETY: libraries and functions may be used from any thread.
unsafe impl Send for Loaded {}
// SAFETY: as above.
unsafe impl Sync for Loaded {}

/// A kernel with all its arguments worked out but the buffers.
#[derive(Debug)]
pub struct Launch {
    kernel: Kernel,
    arguments: Arguments,
    shared_bytes: u32,
    extents: Vec<Extents>,
}

#[derive(Clone, Debug)]
struct Extents {
    global: usize,
    sizes: Vec<u64>,
    strides: Vec<u64>,
    /// The tensor map of the first launch, with its address. Later ones change only that, in a copy.
    first: OnceLock<(u64, sys::CUtensorMap)>,
}

impl Device {
    /// Compiles the PTX that was printed from `graph`. The driver loads code only once all the
    /// device's running kernels have ended, so this waits for them. Threads compile side by side.
    pub fn load(&self, graph: &KernelGraph, ptx: &Module) -> Result<Kernel, Error> {
        let signature = graph.signature.clone();
        let mut kernel = Loaded {
            device: self.clone(),
            library: ptr::null_mut(),
            function: ptr::null_mut(),
            parameters: Parameters::new(graph, &ptx.scalars),
            starts_early: graph.may_start_early(),
            signature,
        };
        let [text, entry] =
            [&ptx.text, &ptx.entry].map(|it| CString::new(it.as_str()).unwrap_or_default());
        let shared = kernel.signature.shared_bytes() as i32;
        let (mut module, none) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: both texts end in a zero, the driver copies them, and each call writes one handle.
        self.outside_capture(|| unsafe {
            // As a library, since the driver compiles only one module at a time.
            let (library, code) = (&mut kernel.library, text.as_ptr().cast());
            driver!(cuLibraryLoadData(
                library,
                code,
                none,
                none.cast(),
                0,
                none.cast(),
                none.cast(),
                0
            ))
            .and_then(|()| driver!(cuLibraryGetModule(&mut module, kernel.library)))
            .map_err(|error| with_compiler_log(error, &ptx.text))?;
            driver!(cuModuleGetFunction(&mut kernel.function, module, entry.as_ptr()))?;
            driver!(cuFuncSetAttribute(
                kernel.function,
                CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                shared
            ))
        })?;
        Ok(Kernel(Arc::new(kernel)))
    }
}

/// Compiles again as a module. A library may be compiled in any later call, so it is lent no log.
fn with_compiler_log(error: Error, ptx: &str) -> Error {
    // SAFETY: unloads what was just loaded.
    let again = compile(ptx).and_then(|module| unsafe { driver!(cuModuleUnload(module)) });
    again.err().unwrap_or(error)
}

pub(crate) fn compile(ptx: &str) -> Result<sys::CUmodule, Error> {
    let (text, mut module, mut log) =
        (CString::new(ptx).unwrap_or_default(), ptr::null_mut(), [0u8; 2048]);
    let mut options = [CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
    let mut values = [log.as_mut_ptr().cast(), ptr::without_provenance_mut(log.len() - 1)];
    // SAFETY: the text ends in a zero, and the log has the size that the options give.
    match unsafe {
        driver!(cuModuleLoadDataEx(
            &mut module,
            text.as_ptr().cast(),
            2,
            options.as_mut_ptr(),
            values.as_mut_ptr()
        ))
    } {
        Err(Error::Driver { code, .. }) => {
            let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy().into();
            Err(Error::Compile { code, log })
        }
        result => result.map(|()| module),
    }
}

impl Kernel {
    /// Works out the grid, the tensor maps' extents and the hoisted values for these arguments.
    pub fn bind(&self, arguments: &[Scalar]) -> Result<Launch, Error> {
        let Loaded { signature, parameters, .. } = &*self.0;
        let (arguments, values) = parameters.bind(arguments)?;
        let extents = signature.tensor_maps.values().iter().map(|map| self.extents(map, &values));
        Ok(Launch {
            kernel: self.clone(),
            arguments,
            shared_bytes: signature.shared_bytes(),
            extents: extents.collect::<Result<_, _>>()?,
        })
    }

    fn extents(&self, map: &TensorMap, values: &LaunchValues) -> Result<Extents, Error> {
        let evaluate =
            |ids: &[ExprId]| ids.iter().map(|&id| values.size(id)).collect::<Result<_, _>>();
        let globals = || self.0.parameters.globals();
        let global =
            globals().position(|id| id == map.buffer).ok_or(Error::Buffer(globals().len()))?;
        let (sizes, strides) = (evaluate(&map.sizes)?, evaluate(&map.strides)?);
        Ok(Extents { global, sizes, strides, first: OnceLock::new() })
    }

    /// How many of its clusters the device can run at once.
    pub fn resident_clusters(&self) -> Result<u32, Error> {
        let signature = &self.0.signature;
        let (config, mut count) =
            (config(signature, signature.cluster, signature.shared_bytes(), Stream::DEFAULT), 0);
        // SAFETY: the function is loaded, and the call writes a local.
        self.0.device.with_context(|| unsafe {
            driver!(cuOccupancyMaxActiveClusters(&mut count, self.0.function, &config))
        })?;
        Ok(count as u32)
    }
}

impl Launch {
    /// Enqueues the kernel. `buffers` are device pointers, in the order of the graph's global buffers.
    ///
    /// # Safety
    /// Each buffer holds all that the kernel reaches with these arguments, until it has finished.
    pub unsafe fn launch(&self, buffers: &[u64], stream: Stream<'_>) -> Result<(), Error> {
        let kernel = &*self.kernel.0;
        if let Some(position) = kernel.parameters.first_unfit(buffers) {
            return Err(Error::Buffer(position));
        }
        if self.arguments.workgroups == 0 {
            return Ok(());
        }
        kernel.device.with_context(|| {
            let mut maps = SmallVec::<[_; 8]>::new();
            for (map, extents) in kernel.signature.tensor_maps.values().iter().zip(&self.extents) {
                maps.push(extents.tensor_map(map, buffers[extents.global])?);
            }
            let maps = maps.iter().map(|map| ptr::from_ref(map).cast_mut().cast());
            let mut arguments: SmallVec<[_; 96]> =
                maps.chain(self.arguments.pointers(buffers)).collect();
            let mut early = sys::CUlaunchAttribute {
                id: CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                pad: [0; 4],
                value: sys::CUlaunchAttributeValue { programmaticStreamSerializationAllowed: 1 },
            };
            let config = sys::CUlaunchConfig {
                attrs: &mut early,
                numAttrs: kernel.starts_early.into(),
                ..config(&kernel.signature, self.arguments.workgroups, self.shared_bytes, stream)
            };
            // SAFETY: the arguments are those that the PTX declares; the caller vouches for the buffers.
            unsafe {
                driver!(cuLaunchKernelEx(
                    &config,
                    kernel.function,
                    arguments.as_mut_ptr(),
                    ptr::null_mut()
                ))
            }
        })
    }
}

impl Extents {
    fn tensor_map(&self, map: &TensorMap, address: u64) -> Result<sys::CUtensorMap, Error> {
        let Some(&(known, mut encoded)) = self.first.get() else {
            return encode(map, self, address).inspect(|&it| _ = self.first.set((address, it)));
        };
        if known != address {
            let address = ptr::without_provenance_mut(address as usize);
            // SAFETY: changes a local, which the driver encoded.
            unsafe { driver!(cuTensorMapReplaceAddress(&mut encoded, address))? };
        }
        Ok(encoded)
    }
}

/// The cluster's size is in the PTX, so it needs no attribute.
fn config(
    signature: &Signature,
    workgroups: u32,
    shared_bytes: u32,
    stream: Stream<'_>,
) -> sys::CUlaunchConfig {
    sys::CUlaunchConfig {
        gridDimX: workgroups,
        gridDimY: 1,
        gridDimZ: 1,
        blockDimX: signature.threads,
        blockDimY: 1,
        blockDimZ: 1,
        sharedMemBytes: shared_bytes,
        hStream: stream.0,
        attrs: ptr::null_mut(),
        numAttrs: 0,
    }
}

fn encode(map: &TensorMap, extents: &Extents, address: u64) -> Result<sys::CUtensorMap, Error> {
    let element = match (map.element, map.element.bits()) {
        (DataType::Tf32, _) => CU_TENSOR_MAP_DATA_TYPE_TFLOAT32,
        (_, 8) => CU_TENSOR_MAP_DATA_TYPE_UINT8,
        (_, 16) => CU_TENSOR_MAP_DATA_TYPE_UINT16,
        (_, 32) => CU_TENSOR_MAP_DATA_TYPE_UINT32,
        _ => CU_TENSOR_MAP_DATA_TYPE_UINT64,
    };
    let swizzle = match map.swizzle {
        Swizzle::None => CU_TENSOR_MAP_SWIZZLE_NONE,
        Swizzle::B32 => CU_TENSOR_MAP_SWIZZLE_32B,
        Swizzle::B64 => CU_TENSOR_MAP_SWIZZLE_64B,
        Swizzle::B128 => CU_TENSOR_MAP_SWIZZLE_128B,
    };
    let rank = map.tile.len().min(extents.sizes.len()).min(extents.strides.len() + 1).min(5);
    // SAFETY: all-zero bytes are a tensor map, and each array has the entries that `rank` needs.
    unsafe {
        let mut encoded = mem::zeroed();
        driver!(cuTensorMapEncodeTiled(
            &mut encoded,
            element,
            rank as u32,
            ptr::without_provenance_mut(address as usize),
            extents.sizes.as_ptr(),
            extents.strides.as_ptr(),
            map.tile.as_ptr(),
            [1; 5].as_ptr(),
            sys::CUtensorMapInterleave::CU_TENSOR_MAP_INTERLEAVE_NONE,
            swizzle,
            sys::CUtensorMapL2promotion::CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
            sys::CUtensorMapFloatOOBfill::CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        ))?;
        Ok(encoded)
    }
}

impl Drop for Loaded {
    fn drop(&mut self) {
        if !self.library.is_null() {
            // SAFETY: unloads what `load` loaded, once.
            let _ =
                self.device.outside_capture(|| unsafe { driver!(cuLibraryUnload(self.library)) });
        }
    }
}
