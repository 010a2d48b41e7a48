//! Writes a graph, a line for each declaration, name and node.

use std::fmt::{self, Display, Write};

use rustc_hash::FxHashSet;

use super::{
    Text, edge_word,
    naming::{Naming, namings},
    scan::is_word_byte,
};
use crate::{
    ControlEdge, ControlTag, ExprId, Id, IdVec, KernelGraph, Op, Target, Type,
    expr::{Expr, Unary, VarId},
    op::MemoryScope,
    signature::{Buffer, BufferId, Memory, ParamId, Usage},
};

/// Deeper nodes are indented no further.
const MAX_INDENT: usize = 24;

/// The graph in its text form, which [`str::parse`] reads.
impl Display for KernelGraph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut out = Printer::new(self);
        out.declarations();
        out.coordinates();
        out.control();
        f.write_str(&out.done)
    }
}

pub(crate) struct Printer<'g> {
    pub(super) graph: &'g KernelGraph,
    pub(super) namings: IdVec<ExprId, Naming>,
    /// How many expressions have been named.
    pub(super) names: u32,
    /// Whether each has the name of an earlier one, so that its index must tell them apart.
    namesake_params: IdVec<ParamId, bool>,
    namesake_buffers: IdVec<BufferId, bool>,
    /// Given in labels, which name no expressions but leave out their deeper parts.
    pub(super) depth_left: Option<u32>,
    done: String,
    line: String,
    indent: usize,
}

/// Version 1 if a reader of that version understands all that is written.
fn version(graph: &KernelGraph) -> u32 {
    let KernelGraph { target, signature, exprs, control, .. } = graph;
    let is_new_node = |(tag, op): (ControlTag, &Op)| match *op {
        Op::PhaseArrive { scope: MemoryScope::Cluster, .. }
        | Op::PhaseWait { scope: MemoryScope::Cluster, .. }
        | Op::Matrix { .. }
        | Op::Shuffle { .. }
        | Op::StoreAsync { .. }
        | Op::AtomicMax { .. } => true,
        Op::AtomicAdd { dest, .. }
            if graph.vars.get(dest).is_some_and(|var| var.ty == Type::F32) =>
        {
            true
        }
        Op::Prefetch(at) if at.room.is_some() => true,
        _ => {
            let mut has_room = false;
            op.for_each_address(|at, _| has_room |= at.room.is_some());
            has_room || control.source(tag).is_some()
        }
    };
    let is_new_expr = |id| match exprs[id] {
        Expr::Unary(Unary::Cast(_), from) => exprs.ty(from) == Type::F32,
        expr => matches!(expr, Expr::Unary(Unary::Log2 | Unary::Round, _)),
    };
    let is_in_place =
        |buffer: &Buffer| matches!(buffer.memory, Memory::Global { usage: Usage::InPlace, .. });
    let matrices = |target: Target| (target.warpgroup_waves, target.matrix_instructions);
    let known = Target::ALL.into_iter().find(|known| known.name.eq_ignore_ascii_case(target.name));
    let is_new = known.map(matrices) != Some(matrices(*target))
        || target.has(crate::Feature::Float8Fnuz)
        || signature.buffers.values().iter().any(is_in_place)
        || exprs.ids().any(is_new_expr)
        || control.nodes().any(is_new_node);
    1 + u32::from(is_new)
}

fn namesakes<'n, I>(names: impl Iterator<Item = &'n String>) -> IdVec<I, bool> {
    let mut seen = FxHashSet::default();
    names.map(|name| !seen.insert(name)).collect()
}

impl<'g> Printer<'g> {
    fn new(graph: &'g KernelGraph) -> Self {
        let signature = &graph.signature;
        Self {
            graph,
            namings: namings(graph),
            names: 0,
            namesake_params: namesakes(signature.params.values().iter().map(|param| &param.name)),
            namesake_buffers: namesakes(
                signature.buffers.values().iter().map(|buffer| &buffer.name),
            ),
            depth_left: None,
            done: String::new(),
            line: String::new(),
            indent: 0,
        }
    }

    fn declarations(&mut self) {
        let KernelGraph { target, signature, vars, .. } = self.graph;
        self.statement("kgraph ", &version(self.graph));
        self.statement("target ", target);
        let mut lead = "kernel ";
        self.field(&mut lead, "name", &signature.name);
        self.field(&mut lead, "threads", &signature.threads);
        self.field(&mut lead, "cluster", &signature.cluster);
        self.field(&mut lead, "occupancy", &signature.occupancy);
        self.end_line();
        for (id, param) in signature.params.iter() {
            self.put("param ");
            self.param(id);
            self.put(" ");
            param.ty.print(self);
            self.statement(" ", &param.range);
        }
        for (id, buffer) in signature.buffers.iter() {
            self.put("buffer ");
            self.buffer(id);
            self.statement(" ", &buffer.memory);
        }
        let mut first = 0;
        for run in vars.values().chunk_by(|a, b| a == b) {
            self.put("var ");
            self.var(VarId::from_index(first));
            self.count(run.len() as u32);
            self.statement(" ", &run[0].ty);
            first += run.len();
        }
        for (id, map) in signature.tensor_maps.iter() {
            self.show(format_args!("tensor_map {}", id.index()));
            self.statement(" ", map);
        }
        self.statement("workgroups ", &signature.workgroups);
    }

    fn coordinates(&mut self) {
        let KernelGraph { coordinates, mapper, .. } = self.graph;
        for (tag, element) in coordinates.elements() {
            self.show(format_args!("coordinate {tag}"));
            self.statement(" ", element);
        }
        let last = coordinates.elements().last().map(|(tag, _)| tag.index());
        self.unused_tags("coordinate_tags ", last, coordinates.tag_count());
        for (node, connection, coordinate) in mapper.iter() {
            self.show(format_args!("mapping {node} -> {coordinate}"));
            self.statement(" ", &connection);
        }
    }

    /// Records the removed tags after the `last` one in use, so that they are not given out again.
    fn unused_tags(&mut self, keyword: &str, last: Option<usize>, count: usize) {
        if last.map_or(0, |last| last + 1) < count {
            self.statement(keyword, &(count as u32));
        }
    }

    fn control(&mut self) {
        let control = &self.graph.control;
        let last = control.nodes().last().map(|(tag, _)| tag.index());
        self.unused_tags("control_tags ", last, control.tag_count());
        self.end_line();
        let mut previous = None;
        for (tag, depth) in control.outline() {
            self.indent = depth.min(MAX_INDENT);
            self.show(tag);
            self.edges(tag, previous.replace(tag));
            self.put(": ");
            control[tag].print(self);
            match control.source(tag) {
                Some(source) => self.statement("  source ", source),
                None => self.end_line(),
            }
        }
    }

    /// The edges into `tag`, unless it only follows the node on the line above.
    fn edges(&mut self, tag: ControlTag, previous: Option<ControlTag>) {
        let mut edges: Vec<_> = self.graph.control.incoming(tag).collect();
        match edges[..] {
            [] => self.put(" root"),
            [(ControlEdge::Sequence, from)] if Some(from) == previous => {}
            _ => {
                edges.sort_unstable_by_key(|&(edge, from)| (from, edge_word(edge)));
                for (edge, from) in edges {
                    self.show(format_args!(" {} {from}", edge_word(edge)));
                }
            }
        }
    }

    fn statement(&mut self, lead: &str, value: &impl Text) {
        self.put(lead);
        value.print(self);
        self.end_line();
    }

    fn end_line(&mut self) {
        self.done.extend(std::iter::repeat_n("  ", self.indent));
        self.done.push_str(&self.line);
        self.done.push('\n');
        self.line.clear();
    }

    /// Writes a whole line that goes before the one under way.
    pub(super) fn line_before(&mut self, write: impl FnOnce(&mut Self)) {
        let interrupted = std::mem::take(&mut self.line);
        write(self);
        self.end_line();
        self.line = interrupted;
    }

    pub(super) fn put(&mut self, text: &str) {
        self.line.push_str(text);
    }

    pub(super) fn show(&mut self, value: impl Display) {
        _ = write!(self.line, "{value}");
    }

    /// Writes `lead` and `name=value`, unless the value is absent; a comma leads the next field.
    pub(super) fn field(&mut self, lead: &mut &str, name: &str, value: &impl Text) {
        if !value.is_absent() {
            self.line.extend([std::mem::replace(lead, ", "), name, "="]);
            value.print(self);
        }
    }

    pub(super) fn count(&mut self, len: u32) {
        if len != 1 {
            self.show(format_args!(":{len}"));
        }
    }

    pub(super) fn string(&mut self, text: &str) {
        self.show(serde_json::Value::from(text));
    }

    pub(super) fn name(&mut self, name: &str) {
        let starts_well = name.starts_with(|first: char| !first.is_ascii_digit());
        if starts_well && name.bytes().all(is_word_byte) {
            self.put(name)
        } else {
            self.string(name)
        }
    }

    fn numbered(&mut self, sigil: &str, name: Option<&str>, number: Option<usize>) {
        self.put(sigil);
        self.name(name.unwrap_or("undeclared"));
        number.into_iter().for_each(|number| self.show(format_args!(".{number}")));
    }

    pub(super) fn var(&mut self, id: VarId) {
        self.numbered("", self.graph.vars.get(id).map(|var| &*var.name), Some(id.index()));
    }

    pub(super) fn param(&mut self, id: ParamId) {
        let name = self.graph.signature.params.get(id).map(|param| &*param.name);
        self.numbered(
            "$",
            name,
            (self.namesake_params.get(id) != Some(&false)).then_some(id.index()),
        );
    }

    pub(super) fn buffer(&mut self, id: BufferId) {
        let name = self.graph.signature.buffers.get(id).map(|buffer| &*buffer.name);
        self.numbered(
            "@",
            name,
            (self.namesake_buffers.get(id) != Some(&false)).then_some(id.index()),
        );
    }
}

#[cfg(feature = "pictures")]
impl<'g> Printer<'g> {
    /// For the labels of pictures.
    pub(crate) fn brief(graph: &'g KernelGraph) -> Self {
        Self { depth_left: Some(4), ..Self::new(graph) }
    }

    pub(crate) fn op(&mut self, op: &crate::Op) -> String {
        op.print(self);
        std::mem::take(&mut self.line)
    }

    pub(crate) fn element(&mut self, element: &crate::coordinates::Element) -> String {
        element.print(self);
        std::mem::take(&mut self.line)
    }
}
