//! How many clusters a GPU runs at once, before there is a kernel to ask about.

use std::ptr;

use cudarc::driver::sys::{self, CUfunction_attribute::*, CUlaunchAttributeID::*};

use crate::{Device, Error, error::driver, kernel::compile};

/// The driver answers only about a function.
const EMPTY: &str = ".version 7.8\n.target sm_90\n.address_size 64\n.entry empty() { ret; }\n";

impl Device {
    /// For each of these sizes of a cluster, with the shared memory of each of its workgroups, how
    /// many fit at once. A cluster lies within one group of multiprocessors, and cards differ in
    /// those. It needs compute capability 9.0, and waits as [`load`](Self::load) does.
    pub fn resident_clusters(&self, clusters: &[(u32, u32)]) -> Result<Vec<u32>, Error> {
        self.outside_capture(|| {
            let (module, mut function) = (compile(EMPTY)?, ptr::null_mut());
            let count = |function, &(size, shared_bytes): &(u32, u32)| {
                let mut dimensions = sys::CUlaunchAttribute {
                    id: CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
                    pad: [0; 4],
                    value: sys::CUlaunchAttributeValue { pad: [0; 64] },
                };
                dimensions.value.clusterDim =
                    sys::CUlaunchAttributeValue_union__bindgen_ty_1 { x: size, y: 1, z: 1 };
                let config = sys::CUlaunchConfig {
                    gridDimX: size,
                    gridDimY: 1,
                    gridDimZ: 1,
                    blockDimX: 128,
                    blockDimY: 1,
                    blockDimZ: 1,
                    sharedMemBytes: shared_bytes,
                    hStream: ptr::null_mut(),
                    attrs: &mut dimensions,
                    numAttrs: 1,
                };
                let mut count = 0;
                // SAFETY: the function is loaded, and the call writes a local.
                unsafe { driver!(cuOccupancyMaxActiveClusters(&mut count, function, &config)) }
                    .map(|()| count as u32)
            };
            let most = self.properties().shared_bytes as i32;
            // SAFETY: the module is loaded until the last call, and the name ends in a zero.
            unsafe {
                let counts = driver!(cuModuleGetFunction(&mut function, module, c"empty".as_ptr()))
                    .and_then(|()| {
                        driver!(cuFuncSetAttribute(
                            function,
                            CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                            most
                        ))
                    })
                    .and_then(|()| clusters.iter().map(|it| count(function, it)).collect());
                driver!(cuModuleUnload(module)).and(counts)
            }
        })
    }
}
