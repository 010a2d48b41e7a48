//! A kernel as files, for a program that launches it without kernkit.

use kgraph::{
    ExprId,
    expr::{LaunchValues, Scalar},
    signature::TensorMap,
};
use scratch::ScratchPolicy;
use serde_json::{Value, json};

use crate::{Error, Kernel, Plan, Problem, command::Source, lower::has_mfma};

/// A kernel with its PTX or LLVM IR, and the launches that some problems make of it.
#[derive(Clone, Debug)]
pub struct Emitted {
    kernel: Kernel,
    code: Code,
    launches: Vec<Value>,
}

/// What a target's printer gives.
#[derive(Clone, Debug)]
struct Code {
    extension: &'static str,
    text: String,
    entry: String,
    scalars: Vec<ExprId>,
    /// The shared memory that a launch must ask for. LLVM IR declares its own.
    dynamic_bytes: u32,
}

impl Emitted {
    /// With no launches yet.
    pub fn new(kernel: Kernel) -> Result<Self, Error> {
        let code = if has_mfma(&kernel.graph.target) {
            let kgraph_amdgpu::Module { text, entry, scalars, .. } = kernel.llvm_ir()?;
            Code { extension: "ll", text, entry, scalars, dynamic_bytes: 0 }
        } else {
            let kgraph_ptx::Module { text, entry, scalars, .. } = kernel.ptx()?;
            let dynamic_bytes = kernel.graph.signature.shared_bytes();
            Code { extension: "ptx", text, entry, scalars, dynamic_bytes }
        };
        Ok(Self { kernel, code, launches: Vec::new() })
    }

    /// Adds step `position` of a problem's plan, which uses this kernel.
    pub fn add_launch(
        &mut self,
        name: &str,
        problem: &Problem,
        plan: &Plan,
        position: usize,
    ) -> Result<(), Error> {
        let (step, graph) = (&plan.steps[position], &self.kernel.graph);
        let describe = || {
            let values = graph.exprs.at_launch(&step.arguments(&self.kernel))?;
            let maps = graph
                .signature
                .tensor_maps
                .values()
                .iter()
                .map(|map| self.tensor_map(map, &values));
            let names = self.kernel.interface.slots.iter().map(ToString::to_string);
            let pointers = names
                .zip(step.sources(&self.kernel))
                .map(|(name, source)| Ok(pointer(&name, source, problem)));
            let scalars = self.code.scalars.iter().map(|&id| values.get(id).map(scalar));
            let arguments: Vec<_> =
                maps.chain(pointers).chain(scalars).collect::<Result<_, _>>()?;
            let scratch = ScratchPolicy::ALL.map(|policy| {
                (policy.argument_name().to_owned(), json!(plan.scratch_bytes(policy)))
            });
            Ok(json!({
                "problem": name,
                "definition": definition(problem),
                "step": position,
                "steps": plan.steps.iter().map(crate::Step::name).collect::<Vec<_>>(),
                "workgroups": values.size(graph.signature.workgroups)?,
                "scratch_bytes": serde_json::Map::from_iter(scratch),
                "arguments": arguments,
            }))
        };
        let launch = describe().map_err(kgraph_cuda::Error::Arguments)?;
        self.launches.push(launch);
        Ok(())
    }

    /// Whether it has a launch.
    pub fn is_launched(&self) -> bool {
        !self.launches.is_empty()
    }

    /// Each file's extension and text.
    pub fn files(&self) -> [(&'static str, String); 3] {
        let graph = &self.kernel.graph;
        let description = json!({
            "format": "kernkit-launch",
            "version": 1,
            "entry": self.code.entry,
            "target": graph.target.name,
            "threads": graph.signature.threads,
            "cluster": graph.signature.cluster,
            "shared_bytes": self.code.dynamic_bytes,
            "may_start_early": graph.may_start_early(),
            "launches": self.launches,
        });
        [
            (self.code.extension, self.code.text.clone()),
            ("kgraph", graph.to_string()),
            ("json", format!("{description:#}\n")),
        ]
    }

    fn tensor_map(
        &self,
        map: &TensorMap,
        values: &LaunchValues,
    ) -> Result<Value, kgraph::expr::EvalError> {
        let evaluate =
            |ids: &[ExprId]| ids.iter().map(|&id| values.size(id)).collect::<Result<Vec<_>, _>>();
        Ok(json!({
            "type": "tensor_map",
            "of": self.kernel.graph.signature.buffers[map.buffer].name,
            "element": map.element.name(),
            "sizes": evaluate(&map.sizes)?,
            "strides": evaluate(&map.strides)?,
            "box": map.tile,
            "swizzle_bytes": map.swizzle.width(),
        }))
    }
}

fn definition(problem: &Problem) -> Value {
    let tensors = problem.tensors().map(|(name, _, tensor)| {
        json!({ "name": name, "element": tensor.element.name(), "strides": tensor.all_strides() })
    });
    json!({
        "expression": problem.expression.to_string(),
        "size": problem.size_and_batch(),
        "tensors": tensors.collect::<Vec<_>>(),
    })
}

fn pointer(name: &str, source: Source, problem: &Problem) -> Value {
    let (memory, offset) = match source {
        Source::Input(position) => (problem.expression.operands()[position].name.as_str(), 0),
        Source::Output(index) => (problem.expression.results()[index].name.as_str(), 0),
        Source::Scratch(offset) => (ScratchPolicy::None.argument_name(), offset),
        Source::Zeroed(offset) => (ScratchPolicy::ZeroedBeforeAndAfter.argument_name(), offset),
    };
    json!({ "type": "pointer", "name": name, "memory": memory, "offset": offset })
}

fn scalar(value: Scalar) -> Value {
    match value {
        Scalar::F32(bits) => json!({ "type": "i32", "value": bits.cast_signed() }),
        Scalar::I64(value) => json!({ "type": "i64", "value": value }),
        _ => json!({ "type": "i32", "value": value.as_int() }),
    }
}
