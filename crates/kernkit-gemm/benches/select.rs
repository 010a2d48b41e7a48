//! What a new m costs the host. A process remembers its choices, so each sample is another layer.

use std::time::{Duration, Instant};

use criterion::Criterion;
use kernkit_gemm::{DataType, Hardware, Problem, Selector};

const LAYERS: [(&str, u64, u64, &str); 4] = [
    ("plain", 4096, 4096, "a@b"),
    ("swiglu", 14336, 4096, "silu(x@w1.T) * (x@w3.T)"),
    ("ragged", 50257, 768, "a@b"),
    ("fused", 3072, 768, "gelu(a@b + bias[n]) + res[m,n]"),
];

fn main() {
    let selector = Selector::new(Hardware::H100);
    let mut criterion = Criterion::default().sample_size(10).configure_from_args();
    for (name, n, mut k, expression) in LAYERS {
        let layer = |m, k| {
            let builder = Problem::builder([m, n, k], DataType::Bf16);
            builder.expression(expression.parse().unwrap()).build().unwrap()
        };
        let time = |problem: &Problem| {
            let start = Instant::now();
            selector.plan(problem, &[]).unwrap();
            start.elapsed()
        };
        for most in [512, 16384] {
            let mut rows: Vec<_> = (1..=most).collect();
            fastrand::Rng::with_seed(most).shuffle(&mut rows);
            // The least of all samples for each m, since anything may interrupt a single one.
            let mut least = vec![Duration::MAX; rows.len()];
            let mut mean_of_sweep = |_| {
                k += 8;
                let times: Vec<_> = rows.iter().map(|&m| time(&layer(m, k))).collect();
                least.iter_mut().zip(&times).for_each(|(least, &time)| *least = time.min(*least));
                times.iter().sum::<Duration>() / most as u32
            };
            criterion.bench_function(&format!("new m/{name}/1 to {most}"), |bencher| {
                bencher.iter_custom(|count| (0..count).map(&mut mean_of_sweep).sum());
            });
            least.sort();
            if let Some(worst) = least.last().filter(|&&worst| worst < Duration::MAX) {
                let (mean, median) =
                    (least.iter().sum::<Duration>() / most as u32, least[least.len() / 2]);
                println!(
                    "uninterrupted: mean {mean:.1?}, median {median:.1?}, worst {worst:.1?}\n"
                );
            }
        }
    }
}
