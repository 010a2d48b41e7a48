//! The kernels for AMD's cards.

use kernkit_gemm::{
    Config, DataType, Error, Executor, Hardware, Kernel, Problem, Selector, Simulator, Target,
    problems::read_items_for, verify::Operands,
};
use kgraph::{
    ExprId, KernelGraph, Op,
    expr::{Expr, Hardware as Index, Scalar},
    op::MatrixOperand,
};
use layout::{
    Arch, Swizzle, SwizzledLayout,
    banks::{Access, SharedTile},
};

use super::{check, small};

const LARGEST: Config = Config { tile: [256, 256], waves: [2, 4], stages: 2, ..Config::PLAIN };
const MXFP4: &str = "mxfp4(a, sa) @ mxfp4(b, sb).T";

fn main_kernel(selector: &Selector, problem: &Problem, config: Config) -> KernelGraph {
    let plan = selector.plan_with(problem, &[], config).unwrap();
    Kernel::new(plan.steps.last().unwrap()).unwrap().graph
}

/// The nodes of the innermost loop that multiplies.
fn main_loop(graph: &KernelGraph) -> Vec<&Op> {
    let schedule = graph.control.schedule().unwrap();
    let loops = graph.control.nodes().filter(|(_, op)| matches!(op, Op::ForLoop { .. }));
    loops
        .map(|(tag, _)| {
            schedule.subtree(tag).iter().map(|&it| &graph.control[it]).collect::<Vec<_>>()
        })
        .filter(|ops| ops.iter().any(|op| matches!(op, Op::Matrix { .. })))
        .min_by_key(Vec::len)
        .unwrap()
}

fn evaluate(graph: &KernelGraph, id: ExprId, thread: [i32; 2]) -> Scalar {
    let of = |id| evaluate(graph, id, thread);
    match graph.exprs[id] {
        Expr::Constant(value) => value,
        Expr::Hardware(Index::Wave) => Scalar::I32(thread[0]),
        Expr::Hardware(Index::Lane) => Scalar::I32(thread[1]),
        Expr::Unary(op, a) => op.apply(of(a)).unwrap(),
        Expr::Binary(op, a, b) => op.apply(of(a), of(b)).unwrap(),
        other => panic!("a shared address depends on {other:?}"),
    }
}

/// A wave's addresses in `layout`'s terms, which must then give the same ones.
fn has_conflict(arch: Arch, addresses: &[i64], bytes: u32, is_store: bool) -> bool {
    let swizzle = if bytes == 16 { Swizzle::BYTES_128 } else { Swizzle::NONE };
    let plain = |lane: usize| swizzle.apply(addresses[lane]);
    let strides = [0, 1, 2, 3, 4, 5].map(|bit| (plain(1 << bit) - plain(0)).to_string());
    let lanes = format!("(2,2,2,2,2,2):({})", strides.join(","));
    let access = if is_store { Access::store } else { Access::load };
    let access = access(bytes.into(), lanes.parse().unwrap()).unwrap();
    let layout = layout::layout!("262144:1");
    let tile =
        SharedTile::new(SwizzledLayout { swizzle, base: plain(0), layout }, 1, arch).unwrap();
    assert_eq!(tile.addresses(&access).unwrap(), addresses);
    let cost = tile.cost(&access).unwrap();
    cost.wavefronts > cost.ideal
}

#[test]
fn the_main_loop_has_no_bank_conflict() {
    let unswizzled: Vec<_> = (0..64).map(|lane| lane * 128).collect();
    assert!(has_conflict(Arch::Cdna(3), &unswizzled, 8, false));
    let wide = Config { tile: [128, 256], ..LARGEST };
    for (target, element, expression, config) in [
        (Target::GFX942, DataType::Bf16, "a@b", LARGEST),
        (Target::GFX942, DataType::E4m3Fnuz, "a@b", LARGEST),
        (Target::GFX950, DataType::F16, "a@b", LARGEST),
        (Target::GFX950, DataType::E4m3, "a@b", wide),
        (Target::GFX950, DataType::Bf16, MXFP4, wide),
    ] {
        let problem = Problem::builder([4096; 3], element).expression(expression.parse().unwrap());
        let selector = Selector::new(Hardware::of(target));
        let graph = main_kernel(&selector, &problem.build().unwrap(), config);
        let (arch, mut accesses) = (target.name.parse().unwrap(), 0);
        for op in main_loop(&graph) {
            let (&Op::Load { from: at, bytes, .. } | &Op::Store { to: at, bytes, .. }) = op else {
                continue;
            };
            let Some(buffer) = graph.signature.buffers[at.buffer].shared() else { continue };
            for wave in 0..8 {
                let offset = |lane| evaluate(&graph, at.offset, [wave, lane]).as_int().unwrap();
                let addresses: Vec<_> =
                    (0..64).map(|lane| i64::from(buffer.start) + offset(lane)).collect();
                let is_store = matches!(op, Op::Store { .. });
                assert!(
                    !has_conflict(arch, &addresses, bytes, is_store),
                    "{element} {addresses:?}"
                );
            }
            accesses += 1;
        }
        assert!(accesses >= 22, "{accesses}");
    }
}

#[test]
fn the_largest_tile_moves_each_byte_once() {
    let problem = Problem::builder([8192; 3], DataType::Bf16)
        .expression("gelu(a@b + bias[n])".parse().unwrap());
    let graph = main_kernel(&Selector::new(Hardware::MI300X), &problem.build().unwrap(), LARGEST);
    let count = |kind: fn(&&Op) -> bool| main_loop(&graph).into_iter().filter(kind).count();
    assert_eq!(count(|op| matches!(op, Op::Matrix { .. })), 128);
    assert_eq!(count(|op| matches!(op, Op::Load { .. })), 8 + 24);
    assert_eq!(count(|op| matches!(op, Op::Store { .. })), 8);
    assert_eq!(count(|op| matches!(op, Op::Barrier { .. })), 2);
}

#[test]
fn mxfp4_goes_to_the_scaled_mfma_where_there_is_one() {
    let problem = Problem::builder([70, 90, 608], DataType::Bf16).batch(2);
    let problem =
        problem.expression(format!("relu({MXFP4} + bias[n])").parse().unwrap()).build().unwrap();
    for target in Target::AMD {
        let simulator = Simulator::new(small(target));
        let plan = simulator.selector().plan(&problem, &[]).unwrap();
        let graph = Kernel::new(plan.steps.last().unwrap()).unwrap().graph;
        let is_scaled = |op: &&Op| matches!(op, Op::Matrix { a: MatrixOperand::Scaled(_), .. });
        let is_direct = plan.steps.len() == 1 && main_loop(&graph).iter().any(is_scaled);
        assert_eq!(is_direct, target == Target::GFX950, "{}", plan.name());
        check(&simulator, &problem);
    }
}

#[test]
fn few_tiles_share_their_k_over_all_chiplets() {
    let simulator = Simulator::new(Selector::new(Hardware::MI300X));
    let problem = Problem::builder([16, 200, 16384], DataType::F16).build().unwrap();
    let plan = simulator.selector().plan(&problem, &[]).unwrap();
    assert!(plan.config().unwrap().stream, "{}", plan.name());
    assert!(plan.steps.last().unwrap().grid.workers > 32);
    check(&simulator, &problem);
}

#[test]
fn rows_may_lie_too_far_apart_for_32_bit_offsets() {
    let mut problem = Problem::builder([2, 20, 72], DataType::Bf16).build().unwrap();
    let simulator = Simulator::new(small(Target::GFX942));
    let near = simulator.selector().plan(&problem, &[]).unwrap();
    problem.inputs[0].strides[0] = 1 << 22;
    let far = simulator.selector().plan_with(&problem, &[], near.config().unwrap()).unwrap();
    assert_ne!(near.name(), far.name());
    simulator.check_plan(&far, &Operands::random(&problem, &[], 0).unwrap()).unwrap();
}

#[test]
fn a_log_runs_with_each_cards_own_types() {
    use DataType::*;
    let call = |[a, b, d, compute]: [&str; 4], more: &str| {
        format!(
            "hipblaslt-bench --api_method c -m 70 -n 40 -k 200 --transA T --transB N --a_type {a} --b_type {b} --c_type {d} --d_type {d} --compute_type {compute} {more}\n"
        )
    };
    let old = call(["f8_r", "bf8_r", "f8_r", "f32_r"], "--scaleA 1 --scaleB 1");
    let new = call(
        ["f8_fnuz_r", "f8_fnuz_r", "bf16_r", "f32_r"],
        "--bias_vector --bias_type bf16_r --activation_type gelu",
    );
    let integers = call(["i8_r", "i8_r", "i32_r", "i32_r"], "--alpha 1 --beta 0");
    for (target, log, elements) in [
        (Target::GFX942, &old, [E4m3Fnuz, E5m2Fnuz, E4m3Fnuz]),
        (Target::GFX950, &old, [E4m3, E5m2, E4m3]),
        (Target::GFX942, &new, [E4m3Fnuz, E4m3Fnuz, Bf16]),
        (Target::GFX942, &integers, [I8, I8, I32]),
        (Target::GFX950, &integers, [I8, I8, I32]),
    ] {
        let problem = read_items_for(log.as_bytes(), target).unwrap().remove(0).problem.unwrap();
        assert_eq!(
            [problem.inputs[0], problem.inputs[1], problem.d].map(|it| it.element),
            elements
        );
        check(&Simulator::new(small(target)), &problem);
    }
    let fnuz = Problem::builder([8; 3], E4m3Fnuz).build().unwrap();
    let error = small(Target::GFX950).plan(&fnuz, &[]).unwrap_err();
    assert!(matches!(error, Error::Unsupported { .. }) && error.to_string().contains("use gfx942"));
}

#[test]
fn a_log_of_mxfp4_reaches_the_scaled_mfma() {
    let call = "hipblaslt-bench -m 70 -n 40 -k 320 --lda 352 --batch_count 2 --transA T --transB N --a_type f4_r --b_type f4_r --c_type bf16_r --d_type bf16_r --scaleA 3 --scaleB 3 --alpha 2 --beta 1\n";
    let read =
        |log: &str| read_items_for(log.as_bytes(), Target::GFX950).unwrap().remove(0).problem;
    let (problem, simulator) = (read(call).unwrap(), Simulator::new(small(Target::GFX950)));
    assert_eq!((problem.inputs[0].strides, problem.inputs[0].batch_stride), ([176, 1], 176 * 70));
    assert!(simulator.selector().plan(&problem, &[]).unwrap().name().starts_with("mxfp4_"));
    check(&simulator, &problem);
    for (given, other) in
        [("--transB N", "--transB T"), ("--scaleA 3", "--scaleA 1001"), ("--scaleB 3", "")]
    {
        assert!(read(&call.replace(given, other)).is_err(), "{other}");
    }
}
