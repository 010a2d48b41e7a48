//! Loading code objects, and launching them.

use std::{ffi::CString, ptr, sync::Arc};

use kgraph::{
    KernelGraph,
    expr::Scalar,
    launch::{Arguments, Parameters},
};
use kgraph_amdgpu::Module;

use crate::{Device, Error, compile, library::call, runtime::Handle};

/// A compiled kernel. It is unloaded when the last clone and [`Launch`] are dropped.
#[derive(Clone, Debug)]
pub struct Kernel(Arc<Loaded>);

#[derive(Debug)]
struct Loaded {
    device: Device,
    module: Handle,
    function: Handle,
    threads: u32,
    parameters: Parameters,
    /// HIP does not promise to copy it.
    _code: Vec<u8>,
}

// SAFETY: modules and functions may be used from any thread.
unsafe impl Send for Loaded {}
// SAFETY: as above.
unsafe impl Sync for Loaded {}

/// A kernel with all its arguments worked out but the buffers.
#[derive(Debug)]
pub struct Launch {
    kernel: Kernel,
    arguments: Arguments,
}

impl Device {
    /// Compiles and loads the IR that was printed from `graph`.
    pub fn load(&self, graph: &KernelGraph, ir: &Module) -> Result<Kernel, Error> {
        self.check_target(&graph.target)?;
        let (code, entry) =
            (compile(ir, &graph.target)?, CString::new(&*ir.entry).unwrap_or_default());
        self.with_current(|hip| {
            let mut module = ptr::null_mut();
            // SAFETY: the image is a whole code object, and the call writes a local.
            unsafe { call!(hip, hipModuleLoadData(&mut module, code.as_ptr()))? };
            let mut kernel = Loaded {
                device: self.clone(),
                module,
                function: ptr::null_mut(),
                threads: graph.signature.threads,
                parameters: Parameters::new(graph, &ir.scalars),
                _code: code,
            };
            // SAFETY: the name ends in a zero, and the call writes one handle.
            unsafe {
                call!(hip, hipModuleGetFunction(&mut kernel.function, module, entry.as_ptr()))?
            };
            Ok(Kernel(Arc::new(kernel)))
        })
    }
}

impl Kernel {
    /// Works out the grid and the hoisted values for these arguments.
    pub fn bind(&self, arguments: &[Scalar]) -> Result<Launch, Error> {
        let (arguments, _) = self.0.parameters.bind(arguments)?;
        let threads = u64::from(arguments.workgroups) * u64::from(self.0.threads);
        u32::try_from(threads).map_err(|_| Error::Threads(threads))?;
        Ok(Launch { kernel: self.clone(), arguments })
    }
}

impl Launch {
    /// Enqueues the kernel. `buffers` are device pointers, in the order of the graph's global buffers.
    ///
    /// # Safety
    /// Each buffer holds all that the kernel reaches with these arguments, until it has finished.
    pub unsafe fn launch(&self, buffers: &[u64]) -> Result<(), Error> {
        let Loaded { ref device, function, threads, ref parameters, .. } = *self.kernel.0;
        if let Some(position) = parameters.first_unfit(buffers) {
            return Err(Error::Buffer(position));
        }
        let workgroups = self.arguments.workgroups;
        if workgroups == 0 {
            return Ok(());
        }
        let mut pointers: Vec<_> = self.arguments.pointers(buffers).collect();
        let (arguments, stream, extra) = (pointers.as_mut_ptr(), ptr::null_mut(), ptr::null_mut());
        // SAFETY: there is a pointer for each of the entry's parameters, whose values HIP copies
        // before it returns. The caller vouches for the buffers.
        device.with_current(|hip| unsafe {
            call!(
                hip,
                hipModuleLaunchKernel(
                    function, workgroups, 1, 1, threads, 1, 1, 0, stream, arguments, extra
                )
            )
        })
    }
}

impl Drop for Loaded {
    fn drop(&mut self) {
        // SAFETY: unloads what `load` loaded, once, when no launch of it is running.
        let _ = self.device.with_current(|hip| unsafe {
            call!(hip, hipDeviceSynchronize())?;
            call!(hip, hipModuleUnload(self.module))
        });
    }
}
