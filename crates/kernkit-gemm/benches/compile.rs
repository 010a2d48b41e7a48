//! The host's work: lowering with all checks and the printing of PTX, and a launch's arguments.

use criterion::{Criterion, criterion_group, criterion_main};
use kernkit_gemm::{DataType, Hardware, Kernel, Problem, Selector, Target};

fn compile(criterion: &mut Criterion) {
    let problems = [
        ("cube", [4096, 4096, 4096], "a@b"),
        ("decode", [16, 4096, 14336], "a@b"),
        ("ragged", [4096, 50257, 768], "a@b"),
        ("fused", [4096, 3072, 768], "gelu(a@b + bias[n]) + res[m,n]"),
    ];
    for target in Target::ALL {
        let (selector, mut group) =
            (Selector::new(Hardware::of(target)), criterion.benchmark_group(target.name));
        for (name, size, expression) in problems {
            let problem = Problem::builder(size, DataType::Bf16)
                .expression(expression.parse().unwrap())
                .build()
                .unwrap();
            let step = selector.plan(&problem, &[]).unwrap().steps.remove(0);
            group.bench_function(format!("checked_ptx/{name}"), |bencher| {
                bencher.iter(|| Kernel::new(&step).unwrap().ptx().unwrap())
            });
            let kernel = Kernel::new(&step).unwrap();
            let exprs = kernel.graph.exprs.launch_exprs();
            group.bench_function(format!("arguments/{name}"), |bencher| {
                bencher.iter(|| exprs.evaluate(&step.arguments(&kernel)).unwrap())
            });
        }
    }
}

criterion_group!(benches, compile);
criterion_main!(benches);
