use std::fs;

use predicate_lib::{
    Solution,
    log::{ElementType, Transpose},
    tensile::{self, Activation, BuildOptions, Metric, Problem, Scalar},
};

use super::*;

fn guards(catalog: &Catalog) -> String {
    let kernels = catalog.kernels.iter().map(|kernel| {
        let guards: Vec<_> = kernel.requirements().iter().map(|it| format!("  {it}\n")).collect();
        format!("{} {}\n{}", kernel.index(), kernel.name(), guards.concat())
    });
    kernels.collect()
}

#[test]
fn tensile_solutions_get_their_names_and_guards() {
    insta::assert_snapshot!(guards(&catalog(&[NEAREST, TREES])));
}

#[test]
fn lite_solutions_get_their_names_and_guards() {
    insta::assert_snapshot!(guards(&catalog(&[LITE])));
}

#[test]
fn a_library_file_has_tensiles_layout() {
    insta::assert_snapshot!(build(&[FALLBACK]).unwrap().to_yaml().unwrap());
}

#[test]
fn an_exact_size_comes_before_the_nearest_and_that_before_the_fallback() {
    let catalog = catalog(&[FALLBACK, NEAREST, EQUALITY]);
    let tuned = Problem { beta: Scalar::One, ..problem([6144, 2048, 1, 4096]) };
    let cached = catalog.library.cached(16);
    let pick = |problem: Problem| cached.best(&problem).map(|kernel| kernel.index());
    assert_eq!(pick(tuned.clone()), Some(4));
    // Tensile's own cache leaves beta out of its key, and answers this with the kernel for 1.
    assert_eq!(pick(Problem { beta: Scalar::Zero, ..tuned.clone() }), Some(1));
    assert_eq!(pick(Problem { device: device("gfx1100", 48), ..tuned.clone() }), Some(0));
    assert_eq!(pick(Problem { transposes: [Transpose::N; 2], ..tuned }), None);
    let split = problem([4096, 16, 1, 14336]);
    let need = 4096 * 16 * 4 * 8;
    assert_eq!(pick(Problem { workspace: need, ..split.clone() }), Some(3));
    assert_eq!(pick(Problem { workspace: need - 1, ..split }), Some(1));
}

#[test]
fn a_grid_serves_the_epilogues_that_its_kernels_have() {
    let catalog = catalog(&[LITE]);
    let deep = Problem {
        bias: Some(ElementType::F32),
        activation: Activation::Gelu,
        ..problem([200, 9, 1, 9000])
    };
    assert_eq!(pick(&catalog, &deep), Some(1));
    assert_eq!(pick(&catalog, &Problem { workspace: 0, ..deep.clone() }), Some(0));
    assert_eq!(pick(&catalog, &Problem { activation: Activation::Tanh, ..deep.clone() }), None);
    assert_eq!(pick(&catalog, &Problem { bias: Some(ElementType::Bf16), ..deep.clone() }), None);
    assert_eq!(pick(&catalog, &Problem { device: device("gfx942", 304), ..deep }), None);
}

#[test]
fn decision_trees_answer_within_their_region() {
    let catalog = catalog(&[TREES]);
    let pick = |sizes| {
        let (transposes, types) = ([Transpose::N, Transpose::T], [ElementType::F64; 2]);
        let problem = Problem::new(device("gfx90a", 104), transposes, types, sizes);
        pick(&catalog, &Problem { metric: Metric::ExperimentalDTree, ..problem })
    };
    let sizes = [[100, 30, 1, 64], [100, 10, 1, 64], [2048, 2048, 1, 64], [100, 30, 1, 1024]];
    assert_eq!(sizes.map(pick), [Some(1), Some(0), Some(2), None]);
}

#[test]
fn the_first_file_keeps_its_indices_and_the_rest_count_on() {
    let gapped = NEAREST.replace("Index: 0", "Index: 7").replace("Index: 2", "Index: 1");
    let catalog = catalog(&[&gapped, FALLBACK]);
    let indices =
        [[4096; 4], [512; 4], [4096, 16, 1, 14336]].map(|it| pick(&catalog, &problem(it)));
    assert_eq!(indices, [Some(7), Some(1), Some(8)]);
    assert_eq!(catalog.kernels.last().unwrap().index(), 9);
}

#[test]
fn files_are_taken_once_each_in_path_order() {
    let (folder, paths) = saved(&[FALLBACK, NEAREST, EQUALITY]);
    let inputs = [&paths[2], folder.path(), &paths[0]];
    assert_eq!(tensile::logic_files(&inputs).unwrap(), paths);
}

#[test]
fn edited_files_build_alike() {
    let plain = build(&[NEAREST]).unwrap().into_dat();
    let utf16 = format!("\u{feff}{NEAREST}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for edited in [
        format!("\u{feff}{}", NEAREST.replace('\n', "\r\n")).into_bytes(),
        format!("# title\n---\n{}...\n", NEAREST.replace('\n', "  # note\n\n")).into(),
        NEAREST.replace("true", "True").replace("Assembly", "\"Assembly\"").into(),
        NEAREST.replace("DepthU: 32", "DepthU: !!int 32").replace("Type: 4", "Type: h").into(),
        utf16,
    ] {
        assert!(
            build(&[&edited]).unwrap().into_dat() == plain,
            "{}",
            String::from_utf8_lossy(&edited)
        );
    }
}

#[test]
fn a_hand_written_kernel_takes_its_parameters_from_its_assembly() {
    let logic = LITE.replace("SolutionIndex: 1", "CustomKernelName: Mine");
    let (folder, paths) = saved(&[&logic]);
    let config = "custom.config:\n  AssertFree0ElementMultiple: 64\n  InternalSupportParams: {KernArgsVersion: 7}";
    fs::write(folder.path().join("Mine.s"), format!("s_nop 0\n---\n{config}\n...\ns_endpgm: [\n"))
        .unwrap();
    let options = BuildOptions { custom_kernels: Some(folder.path()), ..BuildOptions::default() };
    let yaml = tensile::build(&paths, options).unwrap().to_yaml().unwrap();
    assert!(
        yaml.contains("{type: Free0SizeMultiple, index: 0, value: 64}")
            && yaml.contains("version: 7")
    );
    assert_eq!(build(&[&logic]).unwrap().unconfigured_custom_kernels, 1);
}

#[test]
fn faults_name_their_line_and_cause() {
    let manhattan = format!("{NEAREST}- null\n- Manhattan\n");
    let cases: [&[&str]; 13] = [
        &[&NEAREST.replace("Assembly", "assembly")],
        &[&NEAREST.replace(" TransposeA", "\u{a0}TransposeA")],
        &[&NEAREST.replace("DepthU: 64", "DepthU: deep")],
        &[&NEAREST.replace("DepthU: 64", "DepthU: 0")],
        &[&NEAREST.replace("GlobalSplitU: 8", "AssertLuck: 8")],
        &[&NEAREST.replace("[2, 48000.0]", "[3, 48000.0]")],
        &[&NEAREST.replace("DeviceEfficiency", "Thrift")],
        &[&NEAREST.replace("[4, 64]", "[4, 64")],
        &[&EQUALITY.replace("Equality", "Cosine")],
        &[&TREES.replace("nextIdxLTE: 1,", "nextIdxLTE: 0,")],
        &[NEAREST, &manhattan],
        &[TREES, TREES],
        &["m,n,k\n"],
    ];
    insta::assert_snapshot!(cases.map(|texts| message(&build(texts).unwrap_err())).join("\n"));
    assert!(build(&[NEAREST, LITE]).unwrap_err().to_string().contains("no library holds both"));
}
