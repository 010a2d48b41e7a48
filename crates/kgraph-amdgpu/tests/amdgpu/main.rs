//! What is printed compiles, and is as strong as what the checkers assume.

mod compiled;

use kgraph::{Builder, Feature, KernelGraph, Op, Target, Type, signature::Usage};
use kgraph_amdgpu::{Error, MAX_NESTING, print};

fn kernel(target: Target, body: impl FnOnce(&Builder)) -> KernelGraph {
    let k = Builder::new("test", target, 128);
    body(&k);
    k.finish()
}

fn ir(body: impl FnOnce(&Builder)) -> String {
    print(&kernel(Target::GFX942, body)).unwrap().text
}

#[test]
fn what_the_card_lacks_is_an_error() {
    let refusal =
        |target, op: Op| print(&kernel(target, |k| _ = k.push(op))).unwrap_err().to_string();
    let cause = refusal(Target::GFX950, Op::ClusterWait);
    assert!(cause.contains("gfx950 lacks the feature Cluster"), "{cause}");
    let boastful = Target { features: &[Feature::Cluster], ..Target::GFX950 };
    assert!(refusal(boastful, Op::ClusterWait).contains("neither gfx942 nor gfx950"));
    assert!(refusal(Target::SM_80, Op::Nop).contains("`sm_80` is neither"));
}

#[test]
fn names_stay_text() {
    let name = "a\"() {\n} ; %v7 é";
    let k = Builder::new(name, Target::GFX942, 64);
    let value = k.var(name, k.param(name, Type::I32, 0..=9));
    k.push(Op::Scope(name.into()));
    (k.global(name, Usage::Output, 4) + k.lane() * 4).store(value);
    let module = print(&k.finish()).unwrap();
    assert_eq!(module.entry, "kk_a___________v7__");
    assert!(module.text.is_ascii() && !module.text.contains(';'));
}

#[test]
fn nesting_has_a_limit() {
    fn nest(k: &Builder, depth: usize) {
        match depth {
            0 => k.barrier(),
            _ => _ = k.for_range(0, k.workgroup(), 1, |_| nest(k, depth - 1)),
        }
    }
    let printed = |depth| {
        print(&kernel(Target::GFX942, |k| {
            k.set_workgroups(9);
            nest(k, depth)
        }))
    };
    assert!(printed(MAX_NESTING - 1).is_ok());
    assert_eq!(printed(MAX_NESTING), Err(Error::Nesting));
}

#[test]
fn a_load_is_a_buffer_load_only_where_each_lanes_offset_fits() {
    let is_buffer_load =
        |offset: for<'k> fn(&'k Builder, kgraph::Value<'k>) -> kgraph::Value<'k>| {
            let text = ir(|k| {
                let (x, y) = (k.global("x", Usage::Input, 4), k.global("y", Usage::Output, 4));
                let stride = k.param("stride", Type::I64, 0..=1 << 40);
                k.for_range(0, k.param("trips", Type::I32, 0..=99), 1, |trip| {
                    let from = x + offset(k, trip.wide() * stride);
                    y.store(from.load_if(k.lane().lt(trip), Type::I32, 4).first);
                });
            });
            assert_ne!(
                text.contains("raw.buffer.load"),
                text.contains("load i32, ptr addrspace(1)")
            );
            text.contains("raw.buffer.load")
        };
    assert!(is_buffer_load(|k, row| (row + k.lane().wide()) * 4));
    assert!(is_buffer_load(|k, row| row + (k.value(k.var("own", k.lane())) & i32::MAX).wide()));
    assert!(!is_buffer_load(|k, row| row + k.value(k.var("own", k.lane())).wide()));
    assert!(!is_buffer_load(|k, row| row - k.lane().wide() * 4));
    assert!(!is_buffer_load(|k, row| row + k.lane().wide() * (1 << 26)));
    // A register that only some lanes set differs between lanes, whatever it is set to.
    assert!(!is_buffer_load(|k, row| {
        let base = k.var("base", row);
        k.when(k.elected(), || k.set(base, row + 4));
        k.value(base)
    }));
}
