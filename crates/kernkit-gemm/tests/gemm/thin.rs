//! The kernels for thin and tiny problems.

use kernkit_gemm::{
    Config, DataType, Error, Executor, Hardware, Problem, Selector, Simulator, Target,
    TunedLibrary, problems, verify::Operands,
};
use rayon::prelude::*;

fn list(rows: &str) -> Vec<Problem> {
    let text = format!("m,n,k,batch,a_layout,b_layout,dtype,expr\n{rows}");
    problems::read(&text).unwrap().into_iter().map(|it| it.problem).collect()
}

#[test]
fn thin_problems_are_read_in_place_unless_the_batch_must_not_matter() {
    let rows = "1,1,4000000,1,Row,Col,bf16,a@b
        1,4097,4096,1,Row,Row,tf32,a@b
        1,4096,4096,1,Row,Col,f32,a@b
        4097,1,4099,1,Col,Col,f32,a@b
        24,40,1000000,1,Row,Col,bf16,a@b
        1000000,3,3,1,Row,Row,bf16,relu(a@b + bias[n])
        16,26,16,4000,Row,Row,f16,a@b
        27,32,254,4000,Row,Col,bf16,a@b";
    for problem in list(rows) {
        for hardware in [Hardware::H100, Hardware::AMPERE] {
            let selector = Selector::new(hardware);
            let plan = selector.plan(&problem, &[]).unwrap();
            let config = plan.config().unwrap();
            assert!(config.thin && !plan.name().contains("pack"), "{}", plan.name());
            assert_eq!(selector.explain(&problem, &[]).unwrap().ranked[0].config, config);
            let invariant = Selector { batch_invariant: true, ..selector };
            assert!(!invariant.plan(&problem, &[]).unwrap().config().unwrap().thin);
            assert!(matches!(
                invariant.plan_with(&problem, &[], config),
                Err(Error::Illegal { .. })
            ));
        }
    }
}

/// Long enough for several trips through a pipeline, and for several rounds of tiles.
#[test]
fn each_thin_configuration_matches_the_reference() {
    let rows = "35,50,5003,1,Row,Row,bf16,gelu(a@b + bias[n])
        3001,13,7,1,Col,Col,f16,\"a@b + c[m,n], sum_m(a@b), max_n(a@b)\"
        7,90,24,41,Row,Col,bf16,\"a@b * s[m], 2 * a@b\"
        3,132,2100,2,Row,Row,tf32,alpha * a@b
        1,9,9001,1,Row,Col,f32,a@b + bias[n]
        2,128,1104,1,Row,Row,e4m3,a@b * sa[m] * sb[n]";
    for target in Target::ALL {
        let hardware = Hardware { multiprocessors: 2, ..Hardware::of(target) };
        let mut simulator = Simulator::new(Selector::new(hardware));
        simulator.interleavings = 2;
        let runs = |it: &Problem| target == Target::SM_90A || it.inputs[0].element.bytes() > 1;
        for (index, problem) in list(rows).into_iter().filter(runs).enumerate() {
            let misalignments = if index < 2 { [2, 14] } else { [0; 2] };
            let (selector, operands) =
                (simulator.selector(), Operands::random(&problem, &misalignments, 3).unwrap());
            let ranked = selector.explain(&problem, &misalignments).unwrap().ranked;
            let mut configs: Vec<_> =
                ranked.iter().map(|it| it.config).filter(|it| it.thin).collect();
            assert!(configs.len() > 4);
            fastrand::Rng::with_seed(index as u64).shuffle(&mut configs);
            let mut kinds = std::collections::BTreeSet::new();
            // A vector kernel deals each tile to its threads in another way.
            let vector_tile = |it: &Config| (it.tile[1] < 8).then_some(it.tile);
            configs.retain(|it| kinds.insert((vector_tile(it), it.stages, it.stream, it.store)));
            configs.into_par_iter().for_each(|config| {
                let plan = selector.plan_with(&problem, &misalignments, config).unwrap();
                let checked = simulator.check_plan(&plan, &operands);
                assert!(checked.is_ok(), "{config} of {:?}: {checked:?}", problem.size);
            });
        }
    }
}

#[test]
fn the_default_for_a_few_rows_matches_the_reference_in_any_layout_and_type() {
    let simulator = Simulator::new(Selector::new(Hardware::H100));
    let mut rows = String::new();
    for m in 1..=5 {
        for element in ["bf16", "tf32", "f32", "e4m3"] {
            for layouts in ["Row,Row", "Row,Col", "Col,Row"] {
                rows += &format!("{m},136,1100,1,{layouts},{element},a@b\n");
            }
        }
    }
    list(&rows).into_par_iter().for_each(|problem| {
        let plan = simulator.selector().plan(&problem, &[]).unwrap();
        let checked = simulator.check_plan(&plan, &Operands::random(&problem, &[], 3).unwrap());
        assert!(checked.is_ok(), "{} of {:?}: {checked:?}", plan.name(), problem.size);
    });
}

#[test]
fn a_tuned_library_keeps_a_thin_choice_of_an_operand_that_would_be_copied() {
    let (selector, problem) = (
        Selector::new(Hardware::H100),
        Problem::builder([5000, 9, 27], DataType::Bf16).build().unwrap(),
    );
    let ranked = selector.explain(&problem, &[]).unwrap().ranked;
    for is_thin in [true, false] {
        let config = ranked[1..].iter().map(|it| it.config).find(|it| it.thin == is_thin).unwrap();
        let text = TunedLibrary::of(&selector, &problem, config, 1.0).unwrap().to_string();
        let tuned = Selector { library: text.parse().unwrap(), ..selector.clone() };
        assert_eq!(tuned.plan(&problem, &[]).unwrap().config(), Some(config));
        let edited = Config { waves: [3, 1], ..config };
        assert!(matches!(selector.plan_with(&problem, &[], edited), Err(Error::Illegal { .. })));
    }
}

#[test]
fn a_long_k_in_parts_matches_the_reference() {
    let rows = "72,100,9000,1,Row,Col,bf16,gelu(a@b + bias[n])
        128,64,4611,1,Col,Row,f16,\"a@b + c[m,n], 2 * a@b\"
        40,33,8208,1,Row,Col,e4m3,a@b * sa[m] * sb[n]";
    let mut simulator = Simulator::new(Selector::new(Hardware::H100));
    simulator.interleavings = 2;
    for problem in list(rows) {
        let (selector, operands) =
            (simulator.selector(), Operands::random(&problem, &[], 3).unwrap());
        let ranked = selector.explain(&problem, &[]).unwrap().ranked;
        let in_parts = ranked.iter().filter(|it| it.config.store == kernkit_gemm::Store::Partials);
        let configs: Vec<_> = in_parts.map(|it| it.config).step_by(3).collect();
        assert!(configs.len() > 1);
        configs.into_par_iter().for_each(|config| {
            let plan = selector.plan_with(&problem, &[], config).unwrap();
            let checked = simulator.check_plan(&plan, &operands);
            assert!(checked.is_ok(), "{config} of {:?}: {checked:?}", problem.size);
        });
    }
}
