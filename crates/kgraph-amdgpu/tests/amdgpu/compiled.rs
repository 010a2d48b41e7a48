//! What LLVM makes of the IR. These tests need `llc-22`, or the `llc` that `LLC` names.

use std::{
    io::Write,
    process::{Command, Stdio},
};

use kgraph::{
    Builder, DataType, KernelGraph, Op, Target, Type, Value,
    constraint::well_formed,
    expr::{Binary::*, Ternary::*, Unary::*},
    op::{MatrixOperand, Queue, ScaledFragment},
    signature::Usage,
};

use crate::kernel;

/// The kernel's instructions.
fn assembly(graph: &KernelGraph) -> Vec<String> {
    let text = kgraph_amdgpu::print(graph).unwrap().text;
    let mut llc = Command::new(std::env::var("LLC").unwrap_or("llc-22".into()))
        .args(["-O3", "-verify-machineinstrs", "-mcpu", graph.target.name])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    llc.stdin.take().unwrap().write_all(text.as_bytes()).unwrap();
    let output = llc.wait_with_output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    let lines = String::from_utf8(output.stdout).unwrap();
    lines.lines().filter_map(|line| Some(line.strip_prefix('\t')?.to_owned())).collect()
}

/// Each of `parts` is in an instruction that follows the one before.
#[track_caller]
fn assert_in_order(assembly: &[String], parts: &[&str]) {
    let mut rest = assembly.iter();
    for part in parts {
        assert!(rest.any(|line| line.contains(part)), "no {part} in {}", assembly.join("\n"));
    }
}

/// Stores the result of every operator that the target has for operands of each type.
fn every_operator(k: &Builder) {
    let narrow = DataType::ALL.into_iter().filter(|&it| k.edit(|graph| graph.target.converts(it)));
    let types = [Type::Bool, Type::I32, Type::I64, Type::F32];
    let unary = [Neg, Abs, Not, Round, Bitcast, CeilLog2, Exp2, Log2, Recip, Rsqrt, RoundTf32];
    let binary =
        [Add, Sub, Mul, Div, Rem, Min, Max, And, Or, Xor, Shl, Shr, MulHigh, Lt, Le, Eq, Ne];
    let pairs = [DataType::F16, DataType::Bf16].map(PairFma);
    let data = k.global("data", Usage::InPlace, 4) + k.thread() * 4;
    let words = [0, 1, 2].map(|index| (data + index * 512).load(Type::I32));
    let mut stores = 0;
    for ty in types {
        let [a, b, c] = words.map(|word| k.keep("operand", word.cast(ty)));
        let unary = unary.into_iter().chain(types.map(Cast)).chain(narrow.clone().map(Unpack));
        let ternary = [Fma, FunnelShift, BitSelect, PermuteBytes].into_iter().chain(pairs);
        let results: Vec<Value<'_>> = (unary.map(|op| a.unary(op)))
            .chain(binary.into_iter().chain(narrow.clone().map(Pack)).map(|op| a.binary(op, b)))
            .chain(ternary.map(|op| a.ternary(op, b, c)))
            .chain([words[2].differs(0).ternary(Select, a, b)])
            .collect();
        for result in results {
            let before = k.edit(|graph| graph.control.clone());
            let word = if result.ty() == Type::F32 { result } else { result.cast(Type::I32) };
            let (to, values) = ((data + stores * 512).address(), vec![word.id()]);
            let store = Op::Store { to, values, bytes: 4, guard: k.value(true).id() };
            let is_well_typed = k.edit(|graph| {
                let root = graph.control.schedule().unwrap().root();
                let node = graph.control.add(store.clone());
                graph.control.connect(
                    root,
                    kgraph::ControlEdge::Contains(kgraph::Region::Body),
                    node,
                );
                let is_well_typed = well_formed(graph).satisfied;
                graph.control = before;
                is_well_typed
            });
            if is_well_typed {
                k.push(store);
                stores += 1;
            }
        }
    }
    assert!(stores > 90, "{stores}");
}

#[test]
#[ignore = "needs llc"]
fn every_operator_compiles() {
    for target in Target::AMD {
        let assembly = assembly(&kernel(target, every_operator));
        for part in ["v_div_fixup_f32", "v_cvt_pk_fp8_f32", "v_cvt_f32_bf8", "v_pk_fma_f16"] {
            assert_in_order(&assembly, &[part]);
        }
    }
}

#[test]
#[ignore = "needs llc"]
fn every_matrix_instruction_compiles_and_its_sums_stay_in_place() {
    for target in Target::AMD {
        let graph = kernel(target, |k| {
            let data = k.global("data", Usage::InPlace, 16) + k.thread() * 16;
            let trips = k.param("trips", Type::I32, 1..=99);
            k.edit(|graph| graph.signature.occupancy = 4);
            for row in target.matrix_instructions {
                let acc = k.vars("acc", row.register_type(), row.shape.m * row.shape.n / 64);
                acc.iter().for_each(|var| k.set(var, 0));
                let ends = [row.elements[0], row.elements[row.elements.len() - 1]];
                let [a, b] = ends.map(|element| {
                    let vars = k.vars(
                        "fragment",
                        Type::I32,
                        row.shape.m * row.shape.k * element.bits() / 2048,
                    );
                    (0..vars.len)
                        .for_each(|word| k.set(vars.at(word), (data + 4 * word).load(Type::I32)));
                    match row.scale_block {
                        Some(_) => {
                            ScaledFragment { vars, element, scales: vars.first, byte: 3 }.into()
                        }
                        None => MatrixOperand::Registers(vars, element),
                    }
                });
                k.for_range(0, trips, 1, |_| k.mma(row.shape, acc, a, b, true));
                (0..acc.len).for_each(|word| (data + 4 * word).store(acc.at(word)));
            }
        });
        let assembly = assembly(&graph);
        let products: Vec<_> = assembly.iter().filter(|line| line.starts_with("v_mfma")).collect();
        assert_eq!(products.len(), target.matrix_instructions.len());
        for (line, row) in products.into_iter().zip(target.matrix_instructions) {
            let operands: Vec<_> = line.split([' ', ',']).filter(|it| !it.is_empty()).collect();
            let shape = format!("{}x{}x{}_", row.shape.m, row.shape.n, row.shape.k);
            assert!(operands[0].contains(&shape) && operands[1] == operands[4], "{line}");
            let scaled = line.ends_with("op_sel:[1,1,0] op_sel_hi:[1,1,0] cbsz:4 blgp:1");
            assert_eq!(scaled, row.scale_block.is_some(), "{line}");
        }
    }
}

#[test]
#[ignore = "needs llc"]
fn a_counter_passes_a_workgroups_stores_to_another_chiplet() {
    for target in Target::AMD {
        let assembly = assembly(&kernel(target, |k| {
            let sums = k.global("sums", Usage::Scratch, 4);
            let (counter, flag) =
                (k.global("counter", Usage::ZeroedScratch, 4), k.shared("flag", 4, 4));
            (sums + k.thread() * 4).store(k.thread());
            k.barrier();
            k.when(k.thread().equals(0), || flag.store(counter.atomic_add(1)));
            k.barrier();
            k.global("out", Usage::Output, 4).store(sums.load(Type::I32) + flag.load(Type::I32));
        }));
        let release = ["global_store", "vmcnt(0)", "s_barrier", "buffer_wbl2 sc1", "vmcnt(0)"];
        let acquire = ["vmcnt(0)", "buffer_inv sc1", "ds_write", "lgkmcnt(0)", "s_barrier"];
        let all = [&release[..], &["global_atomic_add"], &acquire, &["buffer_load_dword"]];
        assert_in_order(&assembly, &all.concat());
    }
}

#[test]
#[ignore = "needs llc"]
fn every_other_operation_compiles() {
    for target in Target::AMD {
        let assembly = assembly(&kernel(target, |k| {
            let (data, tile) = (k.global("data", Usage::InPlace, 16), k.shared("tile", 2048, 16));
            let (own, guard) = (k.thread() * 16, k.lane().lt(7));
            let far = data + (data + own).load(Type::I32).wide() * 16;
            for (place, bytes) in [data + own, far, tile + own]
                .into_iter()
                .flat_map(|it| [1, 2, 4, 8, 16].map(|n| (it, n)))
            {
                place.store_if(guard, &k.values(place.load_if(guard, Type::I32, bytes)), bytes);
            }
            let (dest, from) = (k.vars("flags", Type::F32, 2), far.address());
            k.push(Op::Load { dest, from, bytes: 8, guard: guard.id(), acquire: true });
            far.atomic_max(far.atomic_add(k.shuffle(dest.at(1), k.lane() ^ 32)));
            far.atomic_max(1);
            k.push(Op::Prefetch(from));
            k.push(Op::CopyAsync {
                to: (tile + own).address(),
                from,
                source_bytes: (k.lane() % 17).id(),
            });
            k.push(Op::Commit(Queue::Copy));
            k.push(Op::Wait { queue: Queue::Copy, pending: 0 });
            k.push(Op::WaveBarrier);
            k.role(1..2, None, || {
                _ = k.push(Op::Assert { condition: tile.load(Type::I32).lt(5).id() })
            });
        }));
        for part in ["ds_bpermute_b32", "global_atomic_cmpswap", "global_atomic_umin", "s_trap"] {
            assert_in_order(&assembly, &[part]);
        }
    }
}
