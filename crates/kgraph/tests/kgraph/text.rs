//! The `.kgraph` form, and what `well_formed` says of graphs written in it.

use kgraph::{
    Builder, ControlEdge, ControlTag, CoordinateTag, Feature, KernelGraph, Target, Type,
    constraint::well_formed, coordinates::DimensionKind,
};
use proptest::prelude::*;

use crate::seeded;

/// Every kind of line and of node. It is well formed, but makes no sense as a kernel.
pub(crate) const EVERY: &str = include_str!("every.kgraph");

#[track_caller]
pub(crate) fn assert_round_trip(graph: &KernelGraph) -> KernelGraph {
    let text = graph.to_string();
    let read: KernelGraph = text.parse().unwrap_or_else(|error| panic!("{error}\n{text}"));
    assert_eq!(read.to_string(), text);
    read
}

#[test]
fn every_kind_of_line_round_trips() {
    let graph: KernelGraph = EVERY.parse().unwrap();
    assert_eq!(graph.to_string(), EVERY);
    assert_eq!(well_formed(&graph).explanation, "");
    let mut grown = graph.clone();
    assert_eq!(grown.control.add(kgraph::Op::Nop), ControlTag::new(51));
    assert_eq!(grown.coordinates.add(DimensionKind::Adhoc.into()), CoordinateTag::new(7));
    assert_eq!(graph.target, Target { shared_bytes: 200_000, ..Target::SM_90A });
    assert_eq!(graph.signature.name, "every \"kind\" of <node>\n");
}

#[test]
fn version_1_spells_shuffles_products_and_targets_otherwise() {
    let old = (EVERY.replace("kgraph 2", "kgraph 1").replace("Shuffle", "Exchange"))
        .replace("14: Matrix", "14: MatrixAsync")
        .replace("16x8x16,", "16x8x16, element=f16,")
        .replace("=f16 \"", "=\"")
        .replace(".5:2, accumulate=true", ".5:2");
    assert_eq!(old.parse::<KernelGraph>().unwrap().to_string(), EVERY);
    for (fields, is_right) in [
        ("max_matrix_columns=64", true),
        ("matrix_elements=[f16, bf16]", true),
        ("matrix_elements=[bf16]", false),
        ("matrix_rows=32", false),
    ] {
        let graph = old.replace("shared_bytes=200000", fields).parse().unwrap();
        assert_eq!(well_formed(&assert_round_trip(&graph)).satisfied, is_right, "{fields}");
    }
}

#[test]
fn text_as_editors_save_it_reads_the_same() {
    let saved = EVERY.replace('\n', " // note\r\n\r\n").replace("  ", "\t").replace("Load", "LOAD");
    assert_eq!(format!("\u{feff}{saved}").parse::<KernelGraph>().unwrap().to_string(), EVERY);
    let pasted = EVERY.replace('\n', "\r").replace(": ", ":\u{a0}");
    assert_eq!(pasted.parse::<KernelGraph>().unwrap().to_string(), EVERY);
}

#[test]
fn broken_control_graphs_and_own_targets_round_trip() {
    let mut graph: KernelGraph = EVERY.parse().unwrap();
    graph.target =
        Target { name: "wave 64", lanes: 64, features: &[Feature::Float8], ..graph.target };
    graph.control.connect(ControlTag::new(40), ControlEdge::Sequence, ControlTag::new(1));
    graph.control.connect(ControlTag::new(7), ControlEdge::Sequence, ControlTag::new(7));
    let read = assert_round_trip(&graph);
    assert_eq!(read.target, graph.target);
    assert_eq!(crate::edge_count(&read), crate::edge_count(&graph));
    assert_eq!(read.control.schedule().err(), graph.control.schedule().err());
}

#[test]
fn deep_and_shared_expressions_stay_linear() {
    let b = Builder::new("deep", Target::SM_80, 32);
    let x = b.value(b.vars("x", Type::F32, 1).first);
    let chain = (0..50_000).fold(x, |value, _| x - value);
    b.var("y", (0..1000).fold(chain, |value, _| value * value));
    let graph = assert_round_trip(&b.finish());
    assert!(graph.to_string().len() < 1 << 20 && graph.check().satisfied);
}

#[test]
fn errors_give_the_line_and_the_cause() {
    let deep = format!("workgroups {}1", "(".repeat(100_000));
    for (from, to, expected) in [
        ("kgraph 2", "kgraph 3", "line 1: the text has version 3, but 1 to 2 can be read"),
        ("sm_90a shared_bytes=200000", "sm_91", "line 2: \"sm_91\" is no built-in target"),
        ("var i.0 ", "var i.0:4000000000 ", "line 11: 4000000000 is over the limit of 262144"),
        ("workgroups $n * 2", "workgroups $m", "line 16: expected a declared parameter, found `m`"),
        ("workgroups $n * 2", &deep, "line 16: an expression nests more than 64 deep"),
        ("40: Rel", "4000000000: Rel", "line 62: 4000000000 is over the limit"),
        ("40: Rel", "35: Rel", "line 62: this node is defined twice"),
        ("7 in 6", "7 in 39", "line 32: there is no node 39"),
        (", waves=4", "", "line 54: expected `waves=` before the end of the line"),
        ("WaveBarrier", "Sync", "line 55: expected a kind of Op, found `Sync`"),
    ] {
        let error = EVERY.replacen(from, to, 1).parse::<KernelGraph>().unwrap_err().to_string();
        assert!(error.starts_with(expected), "{error}");
    }
    assert!("".parse::<KernelGraph>().unwrap_err().cause.contains("`kgraph`"));
}

#[test]
fn each_malformed_part_is_named() {
    for (from, to, node, cause) in [
        ("threads=128", "threads=130", None, "whole waves of 32"),
        ("cluster=2", "cluster=9", None, "allows 1 to 8"),
        ("$n * 2", "lane", None, "not known at launch"),
        ("shared_bytes=200000", "lanes=0", None, "absurdly large"),
        ("tile=[64, 64]", "tile=[32, 64]", None, "do not suit the swizzle"),
        ("target sm_90a", "target sm_80", Some(14), "lacks the feature AsyncMatrix"),
        ("1 root: Kernel", "1 root: Scope \"\"", Some(1), "must be a Kernel"),
        ("3 in 2", "3 else 2", Some(2), "no Else region"),
        ("coordinate=1", "coordinate=4", Some(3), "no dimension"),
        ("value=0", "value=0.0", Some(5), "the value is F32, but must be I32"),
        ("i.0 + 1", "i.0 + 1.0", Some(9), "Add of [I32, F32] has operands of the wrong type"),
        ("waves=0..4", "waves=0..5", Some(11), "not some of the workgroup's 4"),
        ("16x8x16", "16x8x8", Some(13), "no such 16x8x8 product"),
        ("a=f16", "a=i8", Some(13), "of i8 in Registers and f16 in Registers into F32"),
        ("acc=acc.1:4", "acc=acc.2:4", Some(13), "registers of one type"),
        ("bytes=16,", "bytes=8,", Some(15), "has 4 registers, but needs 2"),
        ("acc.1:4, from=@x[#1], bytes=16", "acc.1, from=@x[#1], bytes=2", Some(15), "at least 4"),
        ("acc.1:4, from=@x[#1], bytes=16", "acc.1, from=@x[#1], bytes=1", Some(15), "at least 4"),
        ("at=@y[0]", "at=@x[0]", Some(17), "\"x\" is an input"),
        ("from=@tile[#1]", "from=@x[#1]", Some(18), "\"x\" is not shared"),
        ("to=@tile[0]", "to=@tile[64]", Some(21), "not aligned to 128"),
        ("origin=[0, 0]", "origin=[0]", Some(22), "needs 2 coordinates"),
        ("PrefetchMap 0", "PrefetchMap 1", Some(24), "not declared"),
        ("value=acc.1\n", "value=1\n", Some(41), "the value is I32, but must be F32"),
        ("id=1", "id=16", Some(28), "never from 0 to below 16"),
    ] {
        let status = well_formed(&EVERY.replacen(from, to, 1).parse().unwrap());
        let nodes = Vec::from_iter(node.map(ControlTag::new));
        let found = status.violations.iter().any(|v| v.nodes == nodes && v.cause.contains(cause));
        assert!(found, "{to}: {status}");
    }
}

/// `text` with some of its tokens replaced by others of its own or by extreme ones.
pub(crate) fn mutated(text: &'static str) -> impl Strategy<Value = String> {
    let tokens: Vec<_> = text.split_inclusive(|c: char| !c.is_alphanumeric()).collect();
    let extremes =
        ["0", "4294967295", "2147483647", "-2147483648", "9223372036854775807L", "é", ""];
    let words = tokens.iter().map(|token| token.trim_end_matches(|c: char| !c.is_alphanumeric()));
    let replacement = prop_oneof![
        prop::sample::select(words.collect::<Vec<_>>()),
        prop::sample::select(extremes.to_vec()),
        prop::sample::select(tokens.clone()),
    ];
    prop::collection::vec((0..tokens.len(), replacement), 1..3).prop_map(move |edits| {
        let mut tokens: Vec<_> = tokens.iter().map(|&token| token.to_owned()).collect();
        for (at, new) in edits {
            tokens[at] = new.to_owned() + tokens[at].trim_start_matches(char::is_alphanumeric);
        }
        tokens.concat()
    })
}

proptest! {
    #![proptest_config(seeded(3000))]

    #[test]
    fn mutated_text_is_refused_or_checked_and_round_trips(text in mutated(EVERY)) {
        if let Ok(graph) = text.parse::<KernelGraph>() {
            prop_assert_eq!(assert_round_trip(&graph).check().satisfied, graph.check().satisfied);
        }
    }
}
