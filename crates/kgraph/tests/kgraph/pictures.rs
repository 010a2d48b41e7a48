//! SVG and DOT.

use kgraph::{Builder, KernelGraph, Target, Type, picture::Picture};
use proptest::prelude::*;

use crate::{
    seeded,
    text::{EVERY, mutated},
};

/// 200 loads, of which one in the middle is out of bounds.
fn loads(name: &str) -> KernelGraph {
    let b = Builder::new(name, Target::SM_80, 32);
    let row = b.shared(name, 128, 4);
    (row + b.lane() * 4).store(0);
    b.barrier();
    b.scope(name, || {
        (0..200).for_each(|index| _ = (row + if index == 100 { 128 } else { 0 }).load(Type::I32));
    });
    b.finish()
}

#[test]
fn plain_runs_fold_around_the_faulty_node() {
    let graph = loads("row");
    let fault = [kgraph::Violation::new("Rule", [kgraph::ControlTag::new(105)], "cause")];
    insta::assert_snapshot!(Picture::folded(&graph, &fault).dot());
    let boxes = |picture: Picture<'_>| picture.svg().matches("<rect").count() - 1;
    assert_eq!(boxes(Picture::folded(&graph, &fault)), 7);
    assert_eq!(boxes(Picture::new(&graph, &fault)), 204);
}

#[test]
fn names_stay_text() {
    let graph = loads("</text><script>\" ] &lt; \\\n\u{1}");
    let status = graph.check();
    let picture = Picture::folded(&graph, &status.violations);
    let (svg, dot) = (picture.svg(), picture.dot());
    assert!(svg.contains("&lt;script&gt;") && !svg.contains("<script") && !svg.contains('\u{1}'));
    assert!(svg.contains("&amp;lt;") && dot.contains("&amp;lt;"));
    for line in dot.lines().filter(|line| line.contains("script")) {
        let bare = line.replace("\\\\", "").replace("\\\"", "");
        assert!(bare.split('"').step_by(2).all(|outside| !outside.contains("script")), "{line}");
    }
}

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn any_graph_has_a_box_for_each_node(text in mutated(EVERY)) {
        if let Ok(graph) = text.parse::<KernelGraph>() {
            let status = graph.check_structure();
            let picture = Picture::new(&graph, &status.violations);
            prop_assert_eq!(picture.svg().matches("<rect").count(), graph.control.nodes().count() + 1);
            prop_assert!(picture.dot().matches(" -> ").count() >= crate::edge_count(&graph));
        }
    }
}
