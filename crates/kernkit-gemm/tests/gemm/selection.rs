//! Selection, tuned libraries and refusals.

use kernkit_gemm::{
    Cluster::{Across, Down, Split},
    Config, DataType, Error, Hardware, Kernel, Problem, Selector, Store, Target, TunedLibrary,
};

fn problem() -> Problem {
    Problem::builder([512, 512, 512], DataType::F16).build().unwrap()
}

fn library(config: Config, time_us: f64) -> TunedLibrary {
    TunedLibrary::of(&Selector::new(Hardware::H100), &problem(), config, time_us).unwrap()
}

fn chosen(library: TunedLibrary, problem: &Problem, misalignments: &[u8]) -> Config {
    Selector { library, ..Selector::new(Hardware::H100) }
        .plan(problem, misalignments)
        .unwrap()
        .config()
        .unwrap()
}

const BULK: Config = Config { store: Store::Bulk(2), ..Config::PLAIN };

#[test]
fn every_kind_of_configuration_passes_the_checks() {
    let selector = Selector::new(Hardware::H100);
    let fused =
        Problem::builder([512; 3], DataType::Bf16).expression("a@b + c[m,n]".parse().unwrap());
    let (problem, mut kinds) = (fused.build().unwrap(), std::collections::BTreeSet::new());
    for config in selector.explain(&problem, &[]).unwrap().ranked.iter().map(|it| it.config) {
        if kinds.insert(Config { tile: [config.tile[0], 0], k_blocks: 0, occupancy: 0, ..config }) {
            let plan = selector.plan_with(&problem, &[], config).unwrap();
            kernkit_gemm::Kernel::new(&plan.steps[0]).unwrap();
        }
    }
    assert!(kinds.iter().any(|it| it.swap && it.stream && it.store != kernkit_gemm::Store::Direct));
}

#[test]
fn a_tuned_choice_holds_for_its_own_problem_only() {
    assert_eq!(chosen(library(BULK, 1.0), &problem(), &[]), BULK);
    let other = Problem::builder([512, 512, 512], DataType::Bf16).build().unwrap();
    assert_ne!(chosen(library(BULK, 1.0), &other, &[]), BULK);
    assert_ne!(chosen(library(BULK, 1.0), &problem(), &[0, 0, 2]), BULK);
}

#[test]
fn merging_ignores_order_and_prefers_the_faster() {
    let (slow, fast) = (library(BULK, 9.0), library(Config::PLAIN, 3.0));
    let merged = TunedLibrary::merge([slow.clone(), fast.clone(), slow.clone()]);
    assert_eq!(merged.to_string(), TunedLibrary::merge([fast, slow]).to_string());
    assert_eq!(chosen(merged.to_string().parse().unwrap(), &problem(), &[]), Config::PLAIN);
}

/// The snapshot is also a file of version 1 that must keep opening.
#[test]
fn the_library_file_is_stable_and_versioned() {
    let text = library(BULK, 2.5).to_string();
    insta::assert_snapshot!(text);
    let later =
        text.replace("\"version\": 1", "\"version\": 2").parse::<TunedLibrary>().unwrap_err();
    assert!(later.to_string().contains("version 2"), "{later}");
}

#[test]
fn an_edited_library_is_refused_or_gives_a_sound_kernel() {
    let (text, mut random) = (library(BULK, 2.5).to_string(), fastrand::Rng::with_seed(1));
    let numbers: Vec<_> = text
        .match_indices(|c: char| c.is_ascii_digit())
        .map(|(at, _)| at)
        .filter(|&at| at > text.find("config").unwrap())
        .collect();
    for _ in 0..150 {
        let (mut edited, at) = (text.clone(), *random.choice(&numbers).unwrap());
        edited.replace_range(
            at..=at,
            random.choice(["0", "1", "2", "3", "8", "12", "4294967295"]).unwrap(),
        );
        if let Ok(library) = edited.parse() {
            let plan = Selector { library, ..Selector::new(Hardware::H100) }
                .plan(&problem(), &[])
                .unwrap();
            assert!(Kernel::new(&plan.steps[0]).is_ok(), "{edited}");
        }
    }
}

#[test]
fn a_batch_that_shares_its_weights_runs_as_one_matrix() {
    let builder = |m| {
        Problem::builder([m, 256, 256], DataType::Bf16)
            .expression("a@b + bias[n] + c[m,n]".parse().unwrap())
    };
    let simulator = kernkit_gemm::Simulator::new(Selector::new(Hardware::H100));
    let plan = |problem: &Problem| {
        Selector::new(Hardware::H100).plan(problem, &[]).unwrap().steps.remove(0)
    };
    for m in [1, 3] {
        let mut batched = builder(m).batch(40).build().unwrap();
        batched.inputs[1].batch_stride = 0;
        assert_eq!(plan(&batched).grid, plan(&builder(40 * m).build().unwrap()).grid);
        assert!(crate::check(&simulator, &batched).rel_error < 3e-3);
    }
}

#[test]
fn the_portable_target_refuses_eight_bits_and_fits_small_cards() {
    let selector = Selector::new(Hardware::of(Target::SM_80));
    let narrow = Problem::builder([64; 3], DataType::E4m3).build().unwrap();
    assert!(matches!(selector.plan(&narrow, &[]), Err(Error::Unsupported { target: "sm_80", .. })));
    let large = Problem::builder([8192; 3], DataType::Bf16).build().unwrap();
    let kernel = Kernel::new(&selector.plan(&large, &[]).unwrap().steps[0]).unwrap();
    assert!(kernel.graph.signature.shared_bytes() <= 99 << 10);
}

#[test]
fn the_largest_sizes_get_a_plan_or_a_refusal() {
    let (selector, most) = (Selector::new(Hardware::H100), kernkit_gemm::MAX_SIZE);
    for size in [[most, 1, 8], [1, most, 8], [1, 1, most], [8, 8, most], [300_000, 300_000, 8]] {
        let plan =
            selector.plan(&Problem::builder(size, DataType::Bf16).build().unwrap(), &[]).unwrap();
        let (step, kernel) = (&plan.steps[0], Kernel::new(&plan.steps[0]).unwrap());
        let values = kernel.graph.exprs.at_launch(&step.arguments(&kernel)).unwrap();
        assert!(values.size(kernel.graph.signature.workgroups).unwrap() > 0);
    }
    assert!(Problem::builder([most; 3], DataType::Bf16).batch(most).build().is_err());
    assert!(Problem::builder([u64::MAX, 1, 1], DataType::Bf16).build().is_err());
}

#[test]
fn a_plan_knows_its_problem_its_alignments_and_its_steps() {
    use kernkit_gemm::{Plan, verify::Operands};
    let problem = |m| Problem::builder([m, 64, 64], DataType::Bf16).build().unwrap();
    let plan = |m| Selector::new(Hardware::H100).plan(&problem(m), &[0]).unwrap();
    let check = |plan: &Plan, misalignment| {
        plan.check_made_for(&Operands::random(&problem(64), &[misalignment], 0).unwrap())
    };
    assert!(check(&plan(64), 0).is_ok());
    for (foreign, misalignment) in
        [(plan(65), 0), (plan(0), 0), (plan(64), 2), (Plan::default(), 0)]
    {
        assert!(matches!(check(&foreign, misalignment), Err(Error::ForeignPlan)));
    }
    let [mut widened, mut swapped] = [plan(64), plan(64)];
    widened.steps[0].grid.workers += 1;
    swapped.steps = plan(4096).steps;
    for edited in [widened, swapped] {
        assert!(matches!(check(&edited, 0), Err(Error::EditedPlan)));
    }
}

#[test]
fn no_clustered_schedule_pays_for_a_fence() {
    for (cluster, stream) in [(Down, true), (Across, true), (Down, false), (Split(2), false)] {
        let config = Config { tile: [64, 32], cluster, stream, ..Config::PLAIN };
        let plan = Selector::new(Hardware::H100).plan_with(&problem(), &[], config).unwrap();
        for step in &plan.steps {
            let ptx = Kernel::new(step).unwrap().ptx().unwrap();
            assert!(!ptx.text.contains("fence.acq_rel"), "{config}");
        }
    }
}

/// Where k is short, a direct load of either matrix costs more than any tile gains.
#[test]
fn both_matrices_of_an_epilogue_come_through_the_pipeline() {
    for size in [[6000, 2048, 512], [4000, 3072, 1024], [14000, 1280, 256]] {
        let expression = "a@b * u[m,n] + v[m,n]".parse().unwrap();
        let problem = Problem::builder(size, DataType::Bf16).expression(expression);
        let plan = Selector::new(Hardware::H100).plan(&problem.build().unwrap(), &[]).unwrap();
        let ptx = Kernel::new(&plan.steps[0]).unwrap().ptx().unwrap();
        assert!(!ptx.text.contains("ld.global"), "{}", plan.name());
    }
}

/// Layers of each kind, for m rows.
fn layers(m: u64) -> Vec<Problem> {
    use kernkit_gemm::Layout::{Auto, Col};
    let layer = |n, k, element, expression: &str| {
        Problem::builder([m, n, k], element).expression(expression.parse().unwrap())
    };
    let builders = [
        layer(4096, 4096, DataType::Bf16, "a@b"),
        layer(8960, 1536, DataType::Bf16, "silu(x@w1.T) * (x@w3.T)"),
        layer(50257, 768, DataType::F16, "a@b"),
        layer(768, 3072, DataType::Bf16, "h = a@b + bias[n] + res[m,n], s = sum_n(h**2)"),
        layer(1024, 2048, DataType::Bf16, "q = rmsnorm(x, g, 1e-6)@wq, k = rmsnorm(x, g, 1e-6)@wk"),
        layer(1000, 1001, DataType::Bf16, "a@b"),
        layer(512, 512, DataType::Bf16, "a@b").layouts([Col, Auto, Col]),
        layer(128, 64, DataType::Bf16, "a@b").batch(96),
        layer(7168, 2048, DataType::E4m3, "scale[m] * a@b"),
        layer(1024, 1024, DataType::F32, "a@b"),
    ];
    builders.into_iter().map(|builder| builder.build().unwrap()).collect()
}

/// The estimate of the chosen configuration over the least of all, which `explain` tries one by one.
fn loss(selector: &Selector, problem: &Problem) -> f64 {
    let ranked = selector.explain(problem, &[]).unwrap().ranked;
    assert_eq!(selector.plan(problem, &[]).unwrap().config(), Some(ranked[0].config));
    // A rule chooses the thin kernels, and not their estimates.
    let next = ranked[1..].iter().find(|it| !it.config.thin).filter(|_| !ranked[0].config.thin);
    next.map_or(1.0, |next| ranked[0].estimate.total_us / next.estimate.total_us).max(1.0)
}

#[test]
fn the_end_of_an_interval_gets_the_least_estimate_of_all() {
    for selector in [Hardware::H100, Hardware::AMPERE].map(Selector::new) {
        for m in [1, 16, 32, 48, 64, 112, 256, 416, 1024, 1600, 4096, 16384] {
            let runs = |it: &Problem| {
                selector.hardware == Hardware::H100 || it.inputs[1].element.bytes() > 1
            };
            for problem in layers(m).into_iter().filter(runs) {
                assert_eq!(loss(&selector, &problem), 1.0, "{problem:?}");
            }
        }
    }
}

#[test]
fn an_interval_shares_a_choice_that_suits_all_of_it() {
    let (selector, mut random) = (Selector::new(Hardware::H100), fastrand::Rng::with_seed(0));
    let rows = (0..200).map(|_| (random.f64() * 14.0).exp2() as u64);
    let mut losses: Vec<_> =
        rows.flat_map(layers).map(|it| (loss(&selector, &it), it.size)).collect();
    losses.sort_by(|a, b| b.0.total_cmp(&a.0));
    let mean = losses.iter().map(|it| it.0).sum::<f64>() / losses.len() as f64;
    println!("the mean loss is {mean:.4}, and the worst are {:.3?}", &losses[..3]);
    assert!(mean < 1.005 && losses[0].0 < 1.25);
}

/// The bandwidth's last digit changes no choice, but makes a card of which nothing is remembered.
#[test]
fn a_choice_does_not_depend_on_earlier_questions() {
    let choices = |extra: u64, rows: &[u64]| {
        let selector = Selector::new(Hardware {
            bandwidth: Hardware::H100.bandwidth + extra,
            ..Hardware::H100
        });
        let choice = |problem| selector.plan(&problem, &[]).unwrap().config();
        let each = rows.iter().map(|&m| (m, layers(m).into_iter().map(choice).collect::<Vec<_>>()));
        each.collect::<std::collections::BTreeMap<_, _>>()
    };
    let mut rows: Vec<_> = (1..150).chain(1000..1050).collect();
    let rising = choices(1, &rows);
    rows.reverse();
    assert_eq!(choices(2, &rows), rising);
}

#[test]
fn a_fit_recovers_the_rates_that_made_its_timings() {
    let mut card = Hardware::H100;
    (card.rates.launch_us, card.rates.received_bytes) = (2.5, 40.0);
    let timings = |size| {
        let problem = Problem::builder(size, DataType::Bf16).build().unwrap();
        let ranked = Selector::new(card).explain(&problem, &[]).unwrap().ranked;
        let some = ranked.iter().filter(|it| !it.config.thin).step_by(7).take(20);
        let timed: Vec<_> = some.map(|it| (it.config.to_string(), it.estimate.total_us)).collect();
        let timed = timed.iter().map(|(config, time_us)| (config.as_str(), *time_us));
        kernkit_gemm::Timings::new(&Selector::new(Hardware::H100), &problem, timed).unwrap()
    };
    let mut all =
        [[8, 1024, 512], [300, 2048, 4096], [700, 768, 8192], [4000, 4096, 1024]].map(timings);
    let (before, fitted) =
        (Hardware::H100.rates.quality(&mut all), Hardware::H100.rates.fit(&mut all));
    assert!(before.error > 0.15 && fitted.quality(&mut all).error < 0.05, "{before:?} {fitted:?}");
    assert!(fitted.launch_us > 1.8 && fitted.received_bytes < 60.0, "{fitted:?}");
}
