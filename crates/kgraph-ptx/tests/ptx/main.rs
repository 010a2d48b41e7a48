//! What is printed is as strong as what the checkers assume, and no stronger where that costs.

mod instructions;

use kgraph::{
    Builder, DataType, Op, Place, Target, Type,
    op::{Fence, MemoryScope, Swizzle, Tile},
    signature::{TensorMap, Usage},
};

use crate::instructions::assembles;

fn ptx(target: Target, body: impl FnOnce(&Builder, Place<'_>)) -> String {
    let k = Builder::clustered("test", target, 64, target.max_cluster);
    body(&k, k.shared("words", 256, 4) + k.thread() * 4);
    kgraph_ptx::print(&k.finish()).unwrap().text
}

/// The scope of the kernel's first `fence.acq_rel`, or nothing.
fn fence(body: impl FnOnce(&Builder, Place<'_>)) -> String {
    let text = ptx(Target::SM_90A, body);
    text.split("fence.acq_rel.").nth(1).unwrap_or_default().split(';').take(1).collect()
}

const RELAXED: Op = Op::ClusterArrive { release: false };

#[test]
fn a_relaxed_arrival_waits_for_the_reads_that_may_precede_it() {
    for (rank, scope) in [(None, "cta"), (Some(1), "cluster")] {
        let read =
            |word: Place<'_>| rank.map_or(word, |rank| word.of_rank(rank)).load(Type::I32).id();
        assert_eq!(fence(|k, word| _ = (read(word), k.push(RELAXED))), scope);
        assert_eq!(fence(|k, word| _ = (k.push(RELAXED), read(word))), "");
        let looped =
            fence(|k, word| _ = k.for_range(0, 2, 1, |_| _ = (k.push(RELAXED), read(word))));
        assert_eq!(looped, scope);
    }
}

fn arrive(k: &Builder, rank: Option<i32>, scope: MemoryScope) {
    let barrier = k.shared("barrier", 8, 8);
    let barrier = rank.map_or(barrier, |rank| barrier.of_rank(rank)).address();
    k.push(Op::PhaseArrive { barrier, expect_bytes: None, scope });
}

fn multicast(k: &Builder) {
    let (buffer, zero) = (k.global("tiles", Usage::Input, 16).address().buffer, k.value(0).id());
    let (sizes, strides, tile) = (vec![k.value(128).id()], Vec::new(), vec![128]);
    let (element, swizzle) = (DataType::U8, Swizzle::None);
    let map = TensorMap { buffer, element, sizes, strides, tile, swizzle, evict_first: None };
    let from =
        Tile { map: k.edit(|graph| graph.signature.tensor_maps.push(map)), origin: vec![zero] };
    let (to, barrier) = (k.shared("tile", 128, 128).address(), k.shared("full", 8, 8).address());
    k.push(Op::TensorLoad { to, from, barrier, multicast: Some(k.value(3).id()) });
}

#[test]
fn global_reads_are_fenced_wherever_a_peer_may_then_overwrite_them() {
    for (usage, relaxed, phase) in [
        (Usage::Input, "", ""),
        (Usage::Scratch, "cluster", ""),
        (Usage::ZeroedScratch, "cluster", "cluster"),
        (Usage::Output, "cluster", "cluster"),
        (Usage::InPlace, "cluster", "cluster"),
    ] {
        let before = |release: fn(&Builder)| {
            fence(|k, _| _ = (k.global("words", usage, 4).load(Type::I32), release(k)))
        };
        assert_eq!(before(|k| _ = k.push(RELAXED)), relaxed);
        assert_eq!(before(|k| arrive(k, Some(1), MemoryScope::Workgroup)), phase);
        assert_eq!(before(multicast), phase);
        assert_eq!(before(|k| arrive(k, Some(1), MemoryScope::Cluster)), "");
        assert_eq!(before(|k| arrive(k, None, MemoryScope::Workgroup)), "");
    }
}

#[test]
fn a_remote_arrival_passes_on_the_remote_reads_of_other_waves() {
    for (rank, scope) in [(None, ""), (Some(1), "cluster")] {
        let fence = fence(|k, word| {
            k.role(0..1, None, || _ = (k.barrier(), arrive(k, Some(1), MemoryScope::Workgroup)));
            k.role(1..2, None, || {
                rank.map_or(word, |rank| word.of_rank(rank)).load(Type::I32);
                k.barrier();
            });
        });
        assert_eq!(fence, scope);
    }
}

/// The PTX of a handoff to a peer, with `suffix` on its arrival and on its wait.
fn handoff(suffix: &str) -> String {
    let text = include_str!("../../../kgraph-sim/tests/sim/remote-arrive.kgraph")
        .replace("@bar[0, rank=rank ^ 1]", &format!("@bar[0, rank=rank ^ 1]{suffix}"))
        .replace("parity=0", &format!("parity=0{suffix}"));
    kgraph_ptx::print(&text.parse().unwrap()).unwrap().text
}

#[test]
fn a_phase_has_the_scope_that_it_asks_for() {
    for (suffix, release, acquire) in
        [("", "", ""), (", scope=Cluster", ".release.cluster", ".acquire.cluster")]
    {
        let text = handoff(suffix);
        assert!(text.contains(&format!("mbarrier.arrive{release}.shared::cluster.b64")), "{text}");
        assert!(text.contains(&format!("try_wait.parity{acquire}.shared::cta.b64")), "{text}");
    }
}

#[test]
#[ignore = "needs ptxas on PATH"]
fn cluster_scope_assembles() {
    let fenced = ptx(Target::SM_90A, |k, word| {
        word.of_rank(1).load(Type::I32);
        k.push(RELAXED);
        arrive(k, Some(1), MemoryScope::Workgroup);
        multicast(k);
        let (barrier, expect_bytes) = (k.shared("own", 8, 8).address(), Some(k.value(128).id()));
        k.push(Op::PhaseArrive { barrier, expect_bytes, scope: MemoryScope::Cluster });
    });
    for text in [handoff(", scope=Cluster"), fenced] {
        assembles("cluster-scope", Target::SM_90A, &text);
    }
}

#[test]
fn a_proxy_fence_covers_stores_to_other_workgroups() {
    for (is_remote, space) in [(false, "cta"), (true, "cluster")] {
        let text = ptx(Target::SM_90A, |k, word| {
            if is_remote { word.of_rank(1) } else { word }.store(1);
            k.push(Op::Fence(Fence::AsyncProxy));
        });
        assert!(text.contains(&format!("fence.proxy.async.shared::{space};")), "{text}");
    }
}

#[test]
fn only_hopper_has_an_instruction_that_elects() {
    let elects = |target| ptx(target, |k, word| k.when(k.elected(), || word.store(1)));
    assert_eq!(Target::ALL.map(|target| elects(target).contains("elect.sync")), [true, false]);
}

#[test]
fn a_barrier_of_some_waves_is_not_declared_aligned() {
    for (waves, name) in [(2, "bar"), (1, "barrier")] {
        let text = ptx(Target::SM_80, |k, _| _ = k.push(Op::Barrier { id: k.wave().id(), waves }));
        assert!(text.contains(&format!("\t{name}.sync %wave")), "{text}");
    }
}

#[test]
fn budgets_follow_each_other_and_are_refused_as_by_the_checks() {
    let traded = |last| {
        let k = Builder::new("budgets", Target::SM_90A, 384);
        for budgets in [[(0..4, 40), (4..12, 232)], [(4..12, 200), (0..4, last)]] {
            budgets.into_iter().for_each(|(waves, budget)| k.role(waves, Some(budget), || ()));
            k.barrier();
        }
        k.finish()
    };
    let text = kgraph_ptx::print(&traded(104)).unwrap().text;
    let changes: Vec<_> = text.split("setmaxnreg.").skip(1).map(|rest| &rest[..3]).collect();
    assert_eq!(changes, ["dec", "inc", "dec", "inc"]);
    let refusal = kgraph_ptx::print(&traded(112)).unwrap_err();
    assert_eq!(refusal.to_string(), traded(112).check().explanation);
}
