//! The outside of the kernel: its arguments, attributes and shared memory.

use kgraph::{
    ExprId, Id, KernelGraph, Op, Type,
    expr::Vars,
    signature::{BufferId, SHARED_ALIGN, Signature},
};
use rustc_hash::FxHashSet;

use crate::{
    Module,
    ir::{Ty, Value, list},
    printer::Printer,
};

/// Arguments may take 4 KiB in all. Past this many, the kernel computes the rest itself.
const MOST_HOISTED: usize = 192;

/// The SIMDs of a compute unit, which its waves are dealt to.
const SIMDS: u32 = 4;

/// Shared memory is given out in this many pieces.
const SHARED_GRANULES: u32 = 128;

/// With more accumulators, a thread's 256 ordinary registers leave too few for the rest.
const MOST_ORDINARY_ACCUMULATORS: usize = 160;

/// What a launch would have to set up for the kernel, were it not known to be unused.
const UNUSED: [&str; 18] = [
    "dispatch-ptr",
    "dispatch-id",
    "queue-ptr",
    "implicitarg-ptr",
    "hostcall-ptr",
    "heap-ptr",
    "multigrid-sync-arg",
    "default-queue",
    "completion-action",
    "lds-kernel-id",
    "flat-scratch-init",
    "workitem-id-y",
    "workitem-id-z",
    "workgroup-id-y",
    "workgroup-id-z",
    "cluster-id-x",
    "cluster-id-y",
    "cluster-id-z",
];

pub(crate) const POOL: Value = Ty::SHARED.literal("@pool");

/// The kernel's arguments so far.
pub(crate) struct Arguments {
    buffers: Vec<BufferId>,
    /// Each with its offset.
    scalars: Vec<(ExprId, usize)>,
    bytes: usize,
}

impl Arguments {
    pub(crate) fn new(signature: &Signature) -> Self {
        let globals = signature.buffers.iter().filter(|(_, buffer)| buffer.shared().is_none());
        let buffers: Vec<_> = globals.map(|(id, _)| id).collect();
        Self { bytes: 8 * buffers.len(), buffers, scalars: Vec::new() }
    }

    pub(crate) fn has_room(&self) -> bool {
        self.scalars.len() < MOST_HOISTED
    }

    fn offset_of(&mut self, id: ExprId, bytes: usize) -> usize {
        let known = self.scalars.iter().find(|(known, _)| *known == id).map(|&(_, offset)| offset);
        known.unwrap_or_else(|| {
            let offset = self.bytes.next_multiple_of(bytes);
            self.bytes = offset + bytes;
            self.scalars.push((id, offset));
            offset
        })
    }
}

impl Printer<'_> {
    /// A value that the host computes.
    pub(crate) fn scalar_argument(&mut self, id: ExprId) -> Value {
        let ty = self.graph.exprs.ty(id);
        let bytes = if ty == Type::I64 { 8 } else { 4 };
        let offset = self.arguments.offset_of(id, bytes);
        let passed = self.argument(ty.max(Type::I32).into(), offset, bytes);
        self.ir.cast("trunc", passed, ty.into())
    }

    pub(crate) fn buffer_argument(&mut self, buffer: BufferId) -> Value {
        let position = self.arguments.buffers.partition_point(|&other| other < buffer);
        self.argument(Ty::GLOBAL, 8 * position, 8)
    }

    /// LLVM would load all named arguments at the start, and spill the scalar registers. So it
    /// would by hoisting a load out of an outer loop, unless that is volatile.
    fn argument(&mut self, ty: Ty, offset: usize, align: usize) -> Value {
        let segment = self.ir.intrinsic(Ty::CONSTANT, "amdgcn.kernarg.segment.ptr", &[]);
        let at = self.ir.offset(segment, Ty::I64.int(offset as i64));
        let volatile = if self.is_in_outer_loop { "volatile " } else { "" };
        self.ir.pure(ty, format!("load {volatile}{ty}, {at}, align {align}, !invariant.load !1"))
    }

    pub(crate) fn finish(self) -> Module {
        let KernelGraph { signature, exprs, .. } = self.graph;
        let name = signature.name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        let scalars: Vec<_> = self.arguments.scalars.iter().map(|&(id, _)| id).collect();
        let buffers = self.arguments.buffers.iter();
        let buffers = buffers.map(|id| format!("{} %buffer{}", Ty::GLOBAL, id.index()));
        let values = scalars.iter().enumerate().map(|(position, &id)| {
            format!("{} %scalar{position}", Ty::from(exprs.ty(id).max(Type::I32)))
        });
        let text = format!(
            "target triple = \"amdgcn-amd-amdhsa\"\n\n\
             @pool = internal addrspace(3) global [{bytes} x i8] undef, align {SHARED_ALIGN}\n\n\
             define amdgpu_kernel void @kk_{name}({parameters}) #0 {{\n{body}  ret void\n}}\n\n\
             {declarations}\nattributes #0 = {{ {attributes} }}\n\n\
             !llvm.module.flags = !{{!0}}\n\
             !0 = !{{i32 1, !\"amdhsa_code_object_version\", i32 500}}\n!1 = !{{}}\n",
            bytes = signature.shared_bytes(),
            parameters = list(buffers.chain(values)),
            body = self.ir.body(),
            declarations = self.ir.declarations.iter().map(String::as_str).collect::<String>(),
            attributes = attributes(self.graph),
        );
        Module { text, entry: format!("kk_{name}"), scalars }
    }
}

fn attributes(graph: &KernelGraph) -> String {
    let (cpu, threads) = (graph.target.name, graph.signature.threads);
    let shared = graph.target.shared_bytes;
    let taken = graph
        .signature
        .shared_bytes()
        .clamp(1, shared.max(1))
        .next_multiple_of((shared / SHARED_GRANULES).max(1));
    let workgroups = graph.signature.occupancy.min(shared / taken).max(1);
    let waves = graph.waves().saturating_mul(workgroups).div_ceil(SIMDS).min(8);
    // The mixed-precision instructions would fuse a rounding to `f16` into the operation before.
    // Narrow accesses are not to be merged into unaligned ones, which no emulator has confirmed.
    let mut text = format!(
        "convergent nounwind \"target-cpu\"=\"{cpu}\" \"target-features\"=\"-fma-mix-insts,-unaligned-access-mode\" \
         \"amdgpu-flat-work-group-size\"=\"{threads},{threads}\" \"amdgpu-waves-per-eu\"=\"{waves}\" \
         \"uniform-work-group-size\"=\"true\""
    );
    text.extend(UNUSED.map(|input| format!(" \"amdgpu-no-{input}\"")));
    let products = graph.control.nodes().filter(|(_, op)| matches!(op, Op::Matrix { .. }));
    let accumulators: FxHashSet<_> =
        products.filter_map(|(_, op)| op.written()).flat_map(Vars::iter).collect();
    // Accumulation registers cost moves, and add to the 256 others only for a SIMD's sole wave.
    // Before version 21, LLVM has the second attribute, and heeds it only up to 2 x 128 registers.
    if waves > 1 || accumulators.len() <= MOST_ORDINARY_ACCUMULATORS {
        text += " \"amdgpu-agpr-alloc\"=\"0\" \"amdgpu-no-agpr\" \"amdgpu-num-vgpr\"=\"128\"";
    }
    text
}
