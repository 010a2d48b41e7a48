//! Loads and stores choose TMA, `cp.async` or plain accesses by the target and the tensor.

use std::cell::Cell;

use kgraph::{Feature, Op};
use ktile::{DataType::*, Distribution, Error, Kernel, Program, SharedLayout, Target, View};

use crate::{product, rounded, run, values};

thread_local! {
    /// The target that [`redeclared`] builds for, and the tensors that it declares with any strides.
    static DECLARED: Cell<(Target, &'static [&'static str])> = const { Cell::new((Target::SM_90A, &[])) };
}

/// The tutorial's own text, on a `Kernel` that changes only its declarations.
mod redeclared {
    mod ktile {
        pub(super) use ::ktile::*;
        use kgraph::signature::Usage;

        use crate::strides::DECLARED;

        pub(super) struct Kernel(::ktile::Kernel);

        impl std::ops::Deref for Kernel {
            type Target = ::ktile::Kernel;
            fn deref(&self) -> &Self::Target {
                &self.0
            }
        }

        impl Kernel {
            pub(super) fn new(name: &str, target: Target, waves: u32) -> Self {
                Self(::ktile::Kernel::new(name, target, waves))
            }

            pub(super) fn specialized(name: &str, _: Target, warpgroups: u32) -> Self {
                Self(::ktile::Kernel::specialized(name, DECLARED.get().0, warpgroups))
            }

            pub(super) fn input<'k, const N: usize>(
                &'k self,
                name: &str,
                element: DataType,
                shape: [Value<'k>; N],
            ) -> Global<'k, N> {
                self.tensor(name, element, shape, Usage::Input, !DECLARED.get().1.contains(&name))
            }

            pub(super) fn output<'k, const N: usize>(
                &'k self,
                name: &str,
                element: DataType,
                shape: [Value<'k>; N],
            ) -> Global<'k, N> {
                self.tensor(name, element, shape, Usage::Output, !DECLARED.get().1.contains(&name))
            }

            pub(super) fn finish(self) -> Result<Program, Error> {
                self.0.finish()
            }
        }
    }

    include!("tutorial.rs");
}

const WITHOUT_TMA: Target = Target {
    features: &[
        Feature::PhaseBarrier,
        Feature::Cluster,
        Feature::RegisterBudget,
        Feature::EarlyLaunch,
    ],
    ..Target::SM_90A
};

/// Whether it has TMA loads, TMA stores and `cp.async`.
fn methods(program: &Program) -> [bool; 3] {
    let has = |is: fn(&Op) -> bool| program.graph().control.nodes().any(|(_, op)| is(op));
    [
        has(|op| matches!(op, Op::TensorLoad { .. })),
        has(|op| matches!(op, Op::TensorStore { .. })),
        has(|op| matches!(op, Op::CopyAsync { .. })),
    ]
}

#[test]
fn the_pipelined_gemm_runs_unchanged_on_any_strides_and_without_tma() {
    let cases: [(_, &[_], _, _); 5] = [
        (Target::SM_90A, &["a", "b", "d"], [301, 263, 333], [false; 3]),
        (Target::SM_90A, &["a"], [901, 8, 72], [true, true, false]),
        (Target::SM_90A, &["d"], [130, 7, 8], [true, false, false]),
        (WITHOUT_TMA, &[], [300, 264, 328], [false, false, true]),
        (WITHOUT_TMA, &["b", "d"], [1, 1, 8], [false, false, true]),
    ];
    for (target, strided, size @ [m, n, k], expected_methods) in cases {
        DECLARED.set((target, strided));
        let program = redeclared::gemm(1).unwrap();
        assert_eq!(methods(&program), expected_methods, "{strided:?}");

        // A strided A is stored by columns.
        let (a, b, is_transposed) = (values(m * k, 1), values(n * k, 2), strided.contains(&"a"));
        let strides = if is_transposed { vec![1, m] } else { vec![k, 1] };
        let inputs =
            [(Bf16, View { shape: vec![m, k], strides }, &a[..]), (Bf16, View::dense([n, k]), &b)];
        let sums = product(&a, &b, size.map(|size| size as usize), [is_transposed, false]);
        let expected: Vec<_> = sums.into_iter().map(|sum| rounded(Bf16, sum)).collect();
        let d = run(&program, &inputs, (Bf16, View::dense([m, n])), &[]).unwrap();
        assert!(d == expected, "{strided:?}");
    }
}

#[test]
fn rms_norm_runs_unchanged_on_any_strides() {
    DECLARED.set((Target::SM_80, &["x", "weight", "y"]));
    let (program, view) = (redeclared::rms_norm(Target::SM_80, 256).unwrap(), View::dense([3, 31]));
    let weight = values(31, 1);
    let inputs = [(Bf16, view.clone(), &[4.0; 93][..]), (Bf16, View::dense([31]), &weight)];
    assert_eq!(run(&program, &inputs, (Bf16, view), &[0.0.into()]).unwrap(), weight.repeat(3));
}

#[test]
fn the_race_is_found_in_the_copies_of_the_producer_too() {
    DECLARED.set((Target::SM_90A, &["a", "b"]));
    let Err(Error::Check(status)) = redeclared::gemm(2) else { panic!("the race passes") };
    let line = |at: &kgraph::Source| include_str!("tutorial.rs").lines().nth(at.line as usize - 1);
    let lines: String = status.violations[0].sources.iter().filter_map(line).collect();
    assert!(lines.contains("writer.load(") && lines.contains("sums.mma("), "{status}");
}

#[test]
fn every_load_of_a_pipeline_masks_a_negative_origin() {
    // TMA cannot serve a tensor that starts a row into its buffer.
    for (is_aligned, skipped, expected_methods) in
        [(true, 0, [true, false, false]), (true, 1, [false, false, true]), (false, 0, [false; 3])]
    {
        let k = Kernel::specialized("halo", Target::SM_90A, 1);
        let shape = [k.value(12), k.value(20)];
        let mut x = k.tensor("x", F32, shape, kgraph::signature::Usage::Input, is_aligned);
        (x.place, x.shape[0]) = (x.place + x.strides[0] * skipped, shape[0] - skipped);
        let y = k.output("y", F32, [k.value(16), k.value(32)]);
        let pipeline = k.pipeline("x", 1, [SharedLayout::new(F32, 16, 32)]);
        k.specialize(
            || pipeline.writer().load([x.at([k.value(-2), k.value(-4)])]),
            || {
                let [tile] = pipeline.reader().wait();
                tile.load(&Distribution::rows(&k, [16, 32], 1)).store(&y.at([k.value(0); 2]));
            },
        );
        let (program, x) = (k.finish().unwrap(), (1..=240_u8).map(f32::from).collect::<Vec<_>>());
        assert_eq!(methods(&program), expected_methods);
        let mut expected = vec![0.0; 16 * 32];
        for (to, from) in expected.chunks_mut(32).skip(2).zip(x.chunks(20).skip(skipped as usize)) {
            to[4..24].copy_from_slice(from);
        }
        let y =
            run(&program, &[(F32, View::dense([12, 20]), &x)], (F32, View::dense([16, 32])), &[]);
        assert_eq!(y.unwrap(), expected);
    }
}
