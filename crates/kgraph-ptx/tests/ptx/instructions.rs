//! NVIDIA's assembler takes every matrix instruction, cast and atomic.

use std::{fs, path::Path, process::Command};

use kgraph::{
    Builder, DataType, MatrixInstruction, MatrixShape, Op, Storage, Target, Type,
    expr::{Ternary, Unary},
    op::{Fence, MatrixOperand, Queue, SharedMatrix, Swizzle},
    signature::Usage,
};

pub(crate) fn assembles(name: &str, target: Target, text: &str) {
    let file = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name).with_extension("ptx");
    fs::write(&file, text).unwrap();
    let mut ptxas = Command::new("ptxas");
    ptxas.args(["--gpu-name", target.name]).arg(&file).arg("-o").arg(file.with_extension("cubin"));
    let output = ptxas.output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}\n{text}");
}

fn kernel_assembles(name: &str, target: Target, body: impl FnOnce(&Builder)) {
    let k = Builder::new(name, target, 128);
    body(&k);
    let graph = k.finish();
    assert_eq!(graph.check_structure().explanation, "");
    assembles(name, target, &kgraph_ptx::print(&graph).unwrap().text);
}

fn product(k: &Builder, row: &MatrixInstruction, a: Storage, elements: [DataType; 2], n: u32) {
    let (data, tile) = (k.global("data", Usage::InPlace, 16), k.shared("tile", 8192, 1024));
    let operand = |storage, element, bytes| match storage {
        Storage::Shared => {
            let (at, swizzle) = (tile.address(), Swizzle::B32);
            SharedMatrix { at, element, swizzle, group_stride: 256, panel_stride: None }.into()
        }
        _ => MatrixOperand::Registers(data.load_if(true, Type::I32, bytes), element),
    };
    let (a, b) = (operand(a, elements[0], 16), operand(row.b[0], elements[1], 8));
    let if_async = |op| k.when(k.value(row.b[0] == Storage::Shared), || _ = k.push(op));
    let acc = k.vars("acc", row.register_type(), n / 2);
    if_async(Op::Fence(Fence::Matrix));
    for accumulate in [false, true] {
        k.mma(MatrixShape { n, ..row.shape }, acc, a, b, accumulate);
    }
    if_async(Op::Commit(Queue::Matrix));
    if_async(Op::Wait { queue: Queue::Matrix, pending: 0 });
    (0..acc.len).for_each(|at| (data + k.thread() * 4 + at * 512).store(acc.at(at)));
}

#[test]
#[ignore = "needs ptxas on PATH"]
fn the_tables_of_matrix_instructions_assemble() {
    for target in Target::ALL {
        for row in target.matrix_instructions {
            for (&a, &left) in row.a.iter().flat_map(|a| row.elements.iter().map(move |it| (a, it)))
            {
                for n in (row.shape.n..=row.max_n).step_by(row.n_step as usize) {
                    kernel_assembles("product", target, |k| {
                        product(k, row, a, [left, row.elements[0]], n)
                    });
                }
            }
        }
    }
}

#[test]
#[ignore = "needs ptxas on PATH"]
fn casts_and_atomics_assemble() {
    for target in Target::ALL {
        kernel_assembles("atomics", target, |k| {
            let data = k.global("data", Usage::InPlace, 4) + k.thread() * 4;
            let float =
                data.atomic_max(data.atomic_add(data.atomic_add(1.5)) + data.atomic_max(-1.0));
            let whole = data.atomic_max(float.unary(Unary::Round).cast(Type::I32));
            data.store((float.wide() >> 32).cast(Type::I32) + whole + data.atomic_max(3));
        });
    }
}

#[test]
#[ignore = "needs ptxas on PATH"]
fn operations_on_packed_words_assemble() {
    use {DataType::*, Ternary::*};
    for target in Target::ALL {
        kernel_assembles("packed", target, |k| {
            let data = k.global("data", Usage::InPlace, 4) + k.thread() * 4;
            for op in [BitSelect, PermuteBytes, PairFma(F16), PairFma(Bf16)] {
                data.store(k.value(0x000f_000f).ternary(op, data.load(Type::I32), 0x3c00_3c00));
            }
        });
    }
}
