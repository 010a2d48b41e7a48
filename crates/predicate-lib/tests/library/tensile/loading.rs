use std::fs;

use predicate_lib::tensile::{Assumptions, Request, Scalar, Workload, read_requests};

use super::*;

const KERNEL: &str = "{name: k, index: 5, sizeMapping: {}, hardwarePredicate: {type: TruePred}, \
    problemPredicate: {type: TruePred}}";
const SINGLE: &str = "{type: Single, index: 5}";

fn library_file(library: &str) -> String {
    format!("solutions:\n- {KERNEL}\nlibrary: {library}\n")
}

#[test]
fn every_form_of_a_library_loads_alike() {
    for texts in [&[FALLBACK, NEAREST, EQUALITY, TREES][..], &[LITE]] {
        let built = build(texts).unwrap();
        let others = [built.to_yaml().unwrap().into(), built.to_zlib().unwrap()];
        let dat = load(built.into_dat()).unwrap();
        for other in others.map(|bytes: Vec<u8>| load(bytes).unwrap()) {
            assert_eq!(other.library, dat.library);
            assert!(other.kernels.iter().zip(&dat.kernels).all(|(a, b)| a.is_same_as(b)));
        }
    }
}

#[test]
fn the_indexed_format_loads() {
    let text = |text: &str| [&[0xa0 + text.len() as u8], text.as_bytes()].concat();
    let map = |fields: &[(&str, Vec<u8>)]| {
        let packed = fields.iter().flat_map(|(key, value)| [text(key), value.clone()].concat());
        [0x80 + fields.len() as u8].into_iter().chain(packed).collect::<Vec<_>>()
    };
    let anything = map(&[("type", text("TruePred"))]);
    let kernel = map(&[
        ("name", text("k")),
        ("index", vec![5]),
        ("sizeMapping", map(&[])),
        ("hardwarePredicate", anything.clone()),
        ("problemPredicate", anything),
    ]);
    let file = |length: usize| {
        map(&[
            ("format_version", vec![2]),
            ("solutions_index", vec![0x93, 5, 0, length as u8]),
            ("solutions_blob", [vec![0xc4, kernel.len() as u8], kernel.clone()].concat()),
            ("library", map(&[("type", text("Single")), ("index", vec![5])])),
        ])
    };
    assert_eq!(pick(&load(file(kernel.len())).unwrap(), &problem([1; 4])), Some(5));
    assert!(load(file(kernel.len() + 1)).is_err());
}

#[test]
fn a_lazy_layout_reads_only_the_parts_that_problems_reach() {
    let folder = TempDir::new().unwrap();
    let save = |name: &str, text: String| fs::write(folder.path().join(name), text).unwrap();
    for (arch, part) in [("gfx942", "here"), ("gfx90a", "lost")] {
        let device = format!("{{type: AMDGPU, value: {{type: Processor, value: {arch}}}}}");
        let row = format!("{{predicate: {device}, library: {{type: Placeholder, value: {part}}}}}");
        let master = format!("solutions: []\nlibrary: {{type: Hardware, rows: [{row}]}}");
        save(&format!("TensileLibrary_lazy_{arch}.yaml"), master);
    }
    save("here.yaml", library_file(SINGLE));
    let (source, problem) = (Source::open(&folder).unwrap(), problem([1; 4]));
    assert_eq!(source.devices().unwrap(), [device("gfx90a", 0), device("gfx942", 0)]);
    assert_eq!(pick(&source.load_for([&problem]).unwrap(), &problem), Some(5));
    assert!(source.load().unwrap_err().path().unwrap().ends_with("lost.dat"));

    for (name, cause) in [("../here", "with no folder"), ("loop", "no placeholder")] {
        save("loop.yaml", library_file(&format!("{{type: Placeholder, value: {name}}}")));
        let error = Source::open(folder.path().join("loop.yaml")).unwrap().load().unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn what_is_unknown_is_an_error_that_names_it() {
    let error = |text: String| load(text).unwrap_err().to_string();
    let lucky = "problemPredicate: {type: Not, value: {type: Lucky}}";
    let unknown = library_file(SINGLE).replace("problemPredicate: {type: TruePred}", lucky);
    assert_eq!(error(unknown), "line 2: solution 0: `value`: unknown predicate `Lucky`");
    assert_eq!(error(library_file("{type: Oracle}")), "line 3: unknown library node `Oracle`");
    assert_eq!(
        error(library_file("{type: Single, index: 6}")),
        "line 3: unknown solution index `6`"
    );
}

#[test]
fn tables_and_logs_give_the_same_problems() {
    let assumed = Assumptions { device: Some(device("gfx942", 80)), ..Assumptions::default() };
    let expected = Problem { beta: Scalar::Other, ..problem([64, 32, 1, 16]) };
    for text in [
        "trans_a,trans_b,ab_type,cd_type,hpa,m,n,batch,k,lda,beta\nT,N,Half,Half,1,64,32,1,16,16,0.5",
        "Shapes\r\nM; N; K; Trans A; AB type; HPA; Beta\r\n\r\n64.0; 32; 16; t; fp16; TRUE; 0,5\r\n",
    ] {
        assert_eq!(read_requests(text, assumed).unwrap()[0].problem, expected, "{text}");
    }
    let log = "rocblas-bench -f gemm_ex --transposeA T -m 64 -n 32 -k 16 --beta 3 -r f16_r --compute_type f32_r";
    assert_eq!(
        read_requests(log, assumed).unwrap()[0].problem,
        Problem { c_equals_d: false, ..expected }
    );

    let error = |text| read_requests(text, Assumptions::default()).unwrap_err().to_string();
    assert_eq!(error("m,n,k,dtype\n1,1,1,f16"), "line 2: no architecture is given");
    assert_eq!(error("arch,m,n,k,dtype\nsm_90,1,1,1,f16"), "line 2: unknown architecture `sm_90`");
}

#[test]
fn a_workload_gives_back_each_problem_once_with_its_calls() {
    let assumed = Assumptions { device: Some(device("gfx942", 80)), ..Assumptions::default() };
    let list = "m,n,k,lda,stride_b,beta,count\n4,5,6\n4,5,6,8\n4,5,6,2,0\n4,5,6,,1,1,7\n4,5,6,8\n";
    let requests = read_requests(list, assumed).unwrap();
    let expected = [(3, 7), (1, 2), (0, 1), (2, 1)];
    let expected = expected.map(|(at, count)| Request { count, ..requests[at].clone() });
    let mut workload = Workload::default();
    requests.into_iter().for_each(|request| workload.add(request));
    assert_eq!(Vec::from_iter(workload.rank().iter()), expected);
}
