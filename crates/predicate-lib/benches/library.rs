//! Building, loading and asking a made-up library about the size of one of rocBLAS's larger files.

use std::{fmt::Write, hint::black_box};

use criterion::{Criterion, Throughput};
use predicate_lib::{
    log::{self, ElementType::F16, Transpose},
    tensile::{self, BuildOptions, Device, MergeOptions, Problem, Source},
};

type Lookup<'a> = &'a dyn Fn(&Problem);

const SOLUTIONS: u64 = 500;
const SIZES: usize = 5000;
const PROBLEMS: usize = 2000;

/// Sizes from 1 to 32768, evenly spread over their logarithms.
fn sizes(mut state: u64) -> impl Iterator<Item = [u64; 4]> {
    let mut next = move || {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        2f64.powf(15.0 * (state >> 11) as f64 / (1u64 << 53) as f64) as u64
    };
    std::iter::repeat_with(move || [next(), next(), 1, next()])
}

fn logic(seed: u64) -> String {
    let mut text = String::from(
        "- {MinimumRequiredVersion: 4.33.0}\n- made-up\n- gfx942\n- []\n\
         - {Batched: true, DataType: 4, HighPrecisionAccumulate: true, TransposeB: false}\n-\n",
    );
    for index in 0..SOLUTIONS {
        let power = |shift: u64| 1 << ((index >> shift) % 4);
        let (multiple, width, splits) = (power(0), power(2), power(4));
        _ = writeln!(text, "  - AssertSummationElementMultiple: {multiple}\n    DepthU: 32");
        _ = writeln!(text, "    GlobalReadVectorWidth: {width}\n    GlobalSplitU: {splits}");
        _ = writeln!(
            text,
            "    KernelLanguage: Assembly\n    WorkGroupMapping: {}",
            1 + index / 64
        );
        // Real solutions have about 200 keys, most of which selection does not need.
        (0..190).for_each(|key| _ = writeln!(text, "    DerivedParameter{key}: {}", key % 7));
    }
    text.push_str("- [2, 3, 0, 1]\n-\n");
    for (at, size) in (0..).zip(sizes(seed).take(SIZES)) {
        _ = writeln!(text, "  - - {size:?}\n    - [{}, {}.5]", at % SOLUTIONS, at * seed % 997);
    }
    text + "- null\n"
}

fn main() {
    let folder = tempfile::tempdir().unwrap();
    let paths = [1, 2].map(|seed| {
        let path = folder.path().join(format!("{seed}.yaml"));
        std::fs::write(&path, logic(seed)).unwrap();
        path
    });
    let build = || tensile::build(&paths[..1], BuildOptions::default()).unwrap();
    let source = Source::from_bytes(build().into_dat()).unwrap();
    let mut criterion = Criterion::default().configure_from_args();
    criterion.bench_function("build", |bencher| bencher.iter(build));
    criterion.bench_function("load", |bencher| bencher.iter(|| source.load().unwrap()));
    criterion.bench_function("merge-logic", |bencher| {
        bencher
            .iter(|| tensile::merge_logic(&paths[0], &paths[1], MergeOptions::default()).unwrap());
    });

    let library = source.load().unwrap().library;
    let cached = library.cached(4 * PROBLEMS);
    let device = Device { arch: "gfx942".parse().unwrap(), ..Device::default() };
    let problem = |sizes| Problem::new(device, [Transpose::N; 2], [F16; 2], sizes);
    let problems: Vec<_> = sizes(3).take(PROBLEMS).map(problem).collect();
    let lookups: [(&str, Lookup); 4] = [
        ("best", &|it| _ = black_box(library.best(it))),
        ("cached", &|it| _ = black_box(cached.best(it))),
        ("top 4", &|it| _ = black_box(library.top(it, 4))),
        ("all", &|it| _ = black_box(library.all(it))),
    ];
    let mut group = criterion.benchmark_group("each of 2000");
    group.throughput(Throughput::Elements(PROBLEMS as u64));
    for (name, lookup) in lookups {
        group.bench_function(name, |bencher| bencher.iter(|| problems.iter().for_each(lookup)));
    }
    let line = |[m, n, _, k]: [u64; 4]| {
        format!(
            "rocblas-bench -f gemm -r f16_r --transposeA N --transposeB T -m {m} -n {n} -k {k} --alpha 1 --lda {m} --ldb {n} --beta 0 --ldc {m}\n"
        )
    };
    let text: String = sizes(3).take(PROBLEMS).map(line).collect();
    group.bench_function("log line", |bencher| bencher.iter(|| log::read(&text).unwrap()));
    group.finish();
    criterion.final_summary();
}
