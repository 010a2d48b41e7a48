//! Timing an expert layer.

use std::time::Instant;

use kgraph_cuda::DeviceBuffer;

use super::{Comparison, Effort, copies, duplicated};
use crate::{Error, Executor, Gpu, Hardware, verify::LayerOperands};

/// Compiles, checks and times a layer. cuBLASLt has none to compare it with.
pub fn time_layer(gpu: &Gpu, operands: &LayerOperands) -> Result<Comparison, Error> {
    let (layer, effort, start) = (operands.layer()?, Effort::FULL, Instant::now());
    let prepared = layer.prepare(gpu, &[0; 6])?;
    let compile_ms = start.elapsed().as_secs_f64() * 1e3;
    let checked = operands.check(gpu)?;

    let mut first = gpu.upload(operands.buffers())?;
    first.push(first[0].duplicate()?);
    let count = copies(first.iter().map(DeviceBuffer::bytes).sum());
    let sets = duplicated(first, count)?;
    let (workspace, stream) =
        (gpu.device().allocate(prepared.workspace_bytes())?, gpu.device().stream()?);
    let launches = effort.launches_of(gpu.selector().hardware.layer_floor_us(operands), sets.len());
    let recording = stream.record(|| {
        sets.iter().cycle().take(launches).try_for_each(|set| {
            let addresses: Vec<_> = set.iter().map(DeviceBuffer::address).collect();
            // SAFETY: each set holds the layer's arrays, and outlives the recording.
            unsafe { prepared.launch(&addresses, workspace.address(), stream.get()) }
        })
    })?;
    // SAFETY: as above.
    let time_us = effort.medians(&[recording], launches, |it| Ok(unsafe { it.replay() }?))?[0];
    Ok(Comparison {
        kernel: layer.name(gpu.selector())?,
        checked,
        time_us,
        cublas_us: None,
        apart_us: [None; 2],
        compile_ms,
    })
}

impl Hardware {
    /// As [`floor_us`](Self::floor_us), for a layer that reads only the experts that were chosen.
    pub fn layer_floor_us(&self, operands: &LayerOperands) -> f64 {
        let shape = operands.shape();
        let flops = shape.size.iter().fold(6.0 * shape.topk as f64, |all, &it| all * it as f64);
        self.floor_of(shape.element, flops, operands.bytes_moved())
    }
}
