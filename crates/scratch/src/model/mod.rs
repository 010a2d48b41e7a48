//! The buffers of a neural network: its activations, with their views and safe reuse in place.
//!
//! Weights stay in the model's file and get no buffer.

mod error;
mod graph;
#[cfg(feature = "onnx")]
mod onnx;
#[cfg(feature = "tflite")]
mod tflite;

use std::io;

pub use self::{
    error::ModelError,
    graph::{ALIGNMENT, MAX_NESTING, Sharing},
};

use self::graph::Graph;
use crate::{Buffer, Options, Plan, PlanError, plan_with_progress};

/// A model's activations as buffers. Time counts its operations, with the inputs at 0.
#[derive(Clone, Debug)]
pub struct Model {
    graph: Graph,
    sharing: Sharing,
    buffers: Vec<Buffer>,
    #[cfg(feature = "tflite")]
    tflite: Option<tflite::Source>,
}

impl Model {
    fn new(graph: Graph, sharing: Sharing) -> Self {
        Self {
            buffers: graph.buffers(sharing, true),
            graph,
            sharing,
            #[cfg(feature = "tflite")]
            tflite: None,
        }
    }

    /// The buffers, which the last [`plan`](Self::plan) is a plan of.
    pub fn buffers(&self) -> &[Buffer] {
        &self.buffers
    }

    /// The name of the buffer at `index`, unique and without spaces; empty if there is none.
    pub fn id(&self, index: usize) -> &str {
        self.graph.tensors.get(index).map_or("", |tensor| &tensor.name)
    }

    /// For each buffer, the bytes that operations read and write in it: its claim to fast memory.
    pub fn weights(&self) -> Vec<f64> {
        self.graph.tensors.iter().map(|tensor| tensor.bytes as f64 * tensor.uses as f64).collect()
    }

    /// Plans the buffers as [`plan_with_progress`] does, and drops views where they do harm.
    ///
    /// A TFLite model's plan is never above the one that TFLite Micro would make by itself.
    pub fn plan(
        &mut self,
        options: &Options,
        mut on_peak: impl FnMut(u64),
    ) -> Result<Plan, PlanError> {
        let [with_parts, without] =
            [true, false].map(|parts| self.graph.buffers(self.sharing, parts));
        let has_parts = with_parts != without;
        let time_limit = options.time_limit.map(|limit| limit / (1 + u32::from(has_parts)));
        let options = &Options { time_limit, ..*options };
        let mut best = plan_with_progress(&with_parts, options, &mut on_peak)?;
        self.buffers = with_parts;
        if has_parts && best.peak > options.capacity.unwrap_or(0).max(best.lower_bound) {
            let other = plan_with_progress(&without, options, |peak| on_peak(peak.min(best.peak)))?;
            if other.peak < best.peak {
                let lower_bound = best.lower_bound.min(other.lower_bound);
                (best, self.buffers) = (Plan { lower_bound, ..other }, without);
                best.optimal &= best.peak == lower_bound;
            }
        }
        #[cfg(feature = "tflite")]
        let best = self.as_the_runtime_places(best, options.capacity);
        Ok(best)
    }

    /// Writes the buffers in the format of [`csv`](crate::csv), each with the name of its pool if
    /// `pools` is not empty.
    pub fn write_csv(
        &self,
        offsets: &[u64],
        pools: &[&str],
        out: impl io::Write,
    ) -> io::Result<()> {
        crate::csv::write_buffers(&self.buffers, |index| self.id(index), offsets, pools, out)
    }
}
