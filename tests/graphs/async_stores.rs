//! `StoreAsync`, and each way to misuse it, before the checks and the simulator.

use kgraph::{
    Builder, KernelGraph, Op, Target, Type,
    op::{Fence, MemoryScope},
    safety::Rule,
    signature::Usage,
};
use kgraph_sim::{Global, Options, explore};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mistake {
    None,
    NoStart,
    NoWait,
    NarrowWait,
    FewerBytes,
    MoreBytes,
    PastTheEnd,
}

/// Each of three workgroups sends two vectors a lane to the next, which writes out the last word of each.
fn rotation(mistake: Mistake) -> KernelGraph {
    let b = Builder::clustered("rotation", Target::SM_90A, 32, 3);
    b.set_workgroups(3);
    b.global("unused", Usage::Input, 4);
    let out = b.global("out", Usage::Output, 4) + (b.rank() * 32 + b.lane()) * 8;
    let (full, own) = (b.shared("full", 8, 8), b.shared("vectors", 1024, 16) + b.lane() * 16);
    let (barrier, next) = (full.address(), (b.rank() + 1) % 3);
    let bytes = match mistake {
        Mistake::FewerBytes => 512,
        Mistake::MoreBytes => 1040,
        _ => 1024,
    };
    b.when(b.elected(), || {
        let (expect_bytes, scope) = (Some(b.value(bytes).id()), MemoryScope::Workgroup);
        b.push(Op::PhaseInit { barrier, arrivals: 1 });
        b.push(Op::PhaseArrive { barrier, expect_bytes, scope });
        b.push(Op::Fence(Fence::PhaseInit));
    });
    b.barrier();
    if mistake != Mistake::NoStart {
        b.push(Op::ClusterArrive { release: false });
        b.push(Op::ClusterWait);
    }
    b.push(Op::StoreAsync {
        to: own.of_rank(next).address(),
        values: (0..8).map(|word| (b.rank() * 1000 + b.lane() * 8 + word).id()).collect(),
        stride: if mistake == Mistake::PastTheEnd { 528 } else { 512 },
        barrier: full.of_rank(next).address(),
    });
    if mistake != Mistake::NoWait {
        let is_narrow = mistake == Mistake::NarrowWait;
        let scope = if is_narrow { MemoryScope::Workgroup } else { MemoryScope::Cluster };
        b.push(Op::PhaseWait { barrier, parity: b.value(0).id(), scope });
    }
    out.store_if(true, &[(own + 12).load(Type::I32)], 4);
    (out + 4).store((own + 524).load(Type::I32));
    b.finish()
}

#[test]
fn each_workgroup_gets_the_vectors_of_the_one_before() {
    let graph = rotation(Mistake::None);
    assert_eq!(graph.check().explanation, "");
    let sent = |rank: u32| (0..64).map(move |vector| rank * 1000 + vector * 4 + 3);
    assert_eq!(
        crate::run(&graph, &[], &[0], 192),
        [2, 0, 1].into_iter().flat_map(sent).collect::<Vec<_>>()
    );
    let text = graph.to_string();
    assert!(text.starts_with("kgraph 2"));
    assert_eq!(text.parse::<KernelGraph>().unwrap().to_string(), text);
}

#[test]
fn each_mistake_is_found() {
    for (mistake, rule) in [
        (Mistake::NoStart, Rule::BarrierSetUp),
        (Mistake::NoWait, Rule::NoRaces),
        (Mistake::NarrowWait, Rule::NoRaces),
        (Mistake::FewerBytes, Rule::BarrierCounts),
        (Mistake::MoreBytes, Rule::BarrierCounts),
        (Mistake::PastTheEnd, Rule::SharedBounds),
    ] {
        let (graph, mut out) = (rotation(mistake), [0; 768]);
        let status = graph.check();
        assert!(
            status.violations.iter().any(|it| it.constraint == rule.name()),
            "{mistake:?}: {status}"
        );
        let globals = &mut [Global::ReadOnly(&[0; 4]), Global::Writable(&mut out)];
        let simulated = explore(&graph, &[], globals, &Options::default(), 4);
        // The simulator lets a wait of any scope acquire what counts on its phase.
        assert_eq!(simulated.is_ok(), mistake == Mistake::NarrowWait, "{mistake:?}");
    }
}
