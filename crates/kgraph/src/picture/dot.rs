//! The control graph and the coordinate graph for Graphviz.

use petgraph::{
    dot::{Config, Dot},
    graph::{DiGraph, EdgeReference, NodeIndex},
};
use rustc_hash::FxHashMap;

use super::{FAULT_COLOUR, MAX_LABEL, Picture, one_line};
use crate::{ControlEdge, coordinates::Element, text::Printer};

/// Graphviz breaks no line by itself, and puts a node's regions side by side.
const COLUMNS: usize = 48;

/// A label, which petgraph escapes, and further attributes.
struct Item(String, String);

impl std::fmt::Display for Item {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (mut column, mut is_broken) = (0, false);
        for word in self.0.split_inclusive([' ', '\n']) {
            let width = word.chars().count();
            if column > 0 && column + width > COLUMNS {
                f.write_str("\n")?;
                (column, is_broken) = (0, true);
            }
            // Graphviz reads HTML entities even in plain labels.
            f.write_str(&word.replace('&', "&amp;"))?;
            column = if word.ends_with('\n') { 0 } else { column + width };
        }
        // A last line without its end would be centred.
        f.write_str(if is_broken || self.0.contains('\n') { "\n" } else { "" })
    }
}

impl Picture<'_> {
    /// A DOT document, which also has the coordinate graph.
    pub fn dot(&self) -> String {
        let mut graph = DiGraph::new();
        for row in &self.rows {
            let pen = if row.faults.is_empty() { "black" } else { FAULT_COLOUR };
            graph.add_node(Item(
                row.text(),
                format!("color=\"{pen}\" fillcolor=\"{}\" ", row.colour()),
            ));
        }
        for &(from, edge, to) in &self.edges {
            let item = match edge {
                ControlEdge::Sequence => Item(String::new(), String::new()),
                ControlEdge::Contains(region) => {
                    Item(format!("{region:?}"), "style=dashed ".into())
                }
            };
            graph.add_edge(NodeIndex::new(from), NodeIndex::new(to), item);
        }
        graph.add_node(Item(Vec::from_iter(self.heading()).join("\n"), "shape=note ".into()));
        self.add_coordinates(&mut graph);
        let (edge, node) = (
            |_, edge: EdgeReference<'_, Item>| edge.weight().1.clone(),
            |_, (_, node): (_, &Item)| node.1.clone(),
        );
        let body = Dot::with_attr_getters(&graph, &[Config::GraphContentOnly], &edge, &node);
        format!(
            "digraph {{\n    node [shape=box style=filled fillcolor=white fontname=monospace]\n{body}}}\n"
        )
    }

    fn add_coordinates(&self, graph: &mut DiGraph<Item, Item>) {
        let (mut printer, mut nodes) = (Printer::brief(self.graph), FxHashMap::default());
        for (tag, element) in self.graph.coordinates.elements() {
            let label = one_line(&format!("{tag} {}", printer.element(element)), MAX_LABEL);
            let Element::Edge { inputs, outputs, .. } = element else {
                nodes.insert(tag, graph.add_node(Item(label, "shape=ellipse ".into())));
                continue;
            };
            let edge = graph.add_node(Item(label, "shape=plain ".into()));
            let inputs = inputs.iter().map(|input| (nodes[input], edge));
            for (from, to) in inputs.chain(outputs.iter().map(|output| (edge, nodes[output]))) {
                graph.add_edge(from, to, Item(String::new(), String::new()));
            }
        }
    }
}
