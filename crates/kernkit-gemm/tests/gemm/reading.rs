//! Lists of problems, and the notation of expressions.

use kernkit_gemm::{Expression, MAX_NESTING, problems};

const LIST: &str =
    "name,m,n,k,dtype,a_layout,expr\nup,16,4096,512,f16,Col,\"gelu(a@b + r[m,n])\"\n";
const LOG: &str = "hipblaslt-bench -m 96 -n 8 -k 72 --transA T --a_type bf16_r --b_type bf16_r --c_type bf16_r \
    --d_type bf16_r --alpha 2 --beta 0.5 --bias_vector --bias_type f32_r --activation_type relu\n";

#[test]
fn a_typed_list_reads_like_a_clean_one() {
    let typed = "\u{feff}My shapes\r\n\r\nName; M; N ;K;DTYPE;A_Layout;Expr;note\r\nup;16;4096.0;512;FP16;col;gelu(a@b + r[m,n]);x\r\n;;\r\n";
    assert_eq!(problems::read(typed).unwrap()[0].problem, problems::read(LIST).unwrap()[0].problem);
}

#[test]
fn blas_transposes_are_column_major() {
    let list = problems::read("m,n,k,transA,transB,ldb\n2,3,5,T,N,8\n").unwrap();
    let problem = &list[0].problem;
    assert_eq!(
        [problem.inputs[0].strides, problem.inputs[1].strides, problem.d.strides],
        [[5, 1], [1, 8], [1, 2]]
    );
}

#[test]
fn a_logged_call_becomes_its_expression() {
    let problem = problems::read(LOG).unwrap().remove(0).problem;
    assert_eq!(problem.expression.to_string(), "relu(2 * a@b + 0.5 * c[m,n] + bias[m])");
    assert_eq!((problem.size, problem.inputs[0].strides), ([96, 8, 72], [72, 1]));
}

#[test]
fn kinds_and_their_columns_give_forms_their_sizes() {
    let list = "kind,m,n,k,expr,a_block,b_block,group_size,experts,rows\n\
        BlockFP8,5,300,512,,,,,,\n\
        ,5,300,512,\"scaled(a, s) @ scaled(b, t)\",1x32,\"[64, 256]\",,,\n\
        gptq,5,64,512,,,,-1,,\n\
        grouped-awq,5,64,512,,,,32,,2 0 3\n\
        int8,5,64,512,,,,,,\n\
        prefill,5,64,512,,,,,,\n";
    let list = problems::read(list).unwrap();
    let shapes = |row: usize| {
        let problem = &list[row].problem;
        Vec::from_iter((0..problem.inputs.len()).map(|at| problem.shape(at)))
    };
    assert_eq!(shapes(0), [[5, 512], [5, 4], [512, 300], [4, 3]]);
    assert_eq!(shapes(1), [[5, 512], [5, 16], [512, 300], [2, 5]]);
    assert_eq!(shapes(2), [[5, 512], [64, 64], [1, 8], [1, 64]]);
    assert_eq!(shapes(3), [[5, 512], [1, 3], [512, 8], [16, 8], [16, 64]]);
    assert_eq!(list[3].ends, Some(vec![2, 2, 5]));
    let types = Vec::from_iter(list.iter().map(|it| it.problem.inputs[0].element.name()));
    assert_eq!(types, ["e4m3", "e4m3", "bf16", "bf16", "i8", "bf16"]);
    let simulator = kernkit_gemm::Simulator::new(crate::small(kernkit_gemm::Target::SM_90A));
    list.iter().for_each(|it| _ = crate::check(&simulator, &it.problem));
}

#[test]
fn columns_that_could_be_misread_are_refused() {
    let read =
        |rows: &str| problems::read(&format!("m,n,k,kind,rows\n1400,8,8,grouped,\"{rows}\""));
    for rows in ["1 200", "1, 200", "[1,200]", "1;200"] {
        assert_eq!(read(rows).unwrap()[0].ends, Some(vec![1, 201]));
    }
    for rows in ["1,200", "1,200 100", "1 000 200"] {
        assert!(read(rows).unwrap_err().to_string().contains("and none within"));
    }
    let layer = "m,n,k,kind,experts,topk,group_size\n4,8,8,moe,4,2,64";
    let item = problems::read_items(layer.as_bytes()).unwrap().remove(0);
    assert!(
        item.layer.is_none() && item.problem.unwrap_err().to_string().contains("blocks, groups")
    );
}

#[test]
fn bad_lists_name_line_and_cause() {
    let lists = [
        "m,n\n1,2",
        "m,n,k\n",
        "m,n,k\n1,2,-3",
        "m,n,k,lda\n4,4,8,7",
        "m,n,k,dtype\n1,1,1,f64",
        "m,n,k,dtype\n1,1,1,fp4",
        "m,n,k,transA,a_layout\n1,1,1,N,Row",
        "m,n,k\n1,1,9999999999",
        "m,n,k,expr\n1,1,1,softmax(a@b)",
        "m,n,k,expr\n1,1,1,(a+a)@b",
        "m,n,k,expr\n1,1,1,a@b + c[k]",
        "m,n,k,expr\n1,1,1,x[m]",
        "m,n,k,kind\n1,8,100,gptq",
        "m,n,k,kind,a_block\n1,8,256,blockfp8,1x96",
        "m,n,k,kind,b_block\n1,8,256,blockfp8,128",
        "m,n,k,kind\n4,8,8,grouped",
        "m,n,k,kind,experts,rows\n4,8,8,grouped,3,1 2",
        "m,n,k,kind,rows\n4,8,8,grouped,3 2",
        "m,n,k,kind\n4,8,8,attention",
        "rocblas-bench -f gemm -r f64_r -m 1 -n 1 -k 1",
    ];
    let messages = lists.map(|list| problems::read(list).unwrap_err().to_string());
    insta::assert_snapshot!(messages.join("\n"));
}

#[test]
fn nesting_and_length_are_limited() {
    let nested =
        |depth| format!("{}a@b{}", "(".repeat(depth), ")".repeat(depth)).parse::<Expression>();
    assert!(nested(MAX_NESTING - 1).is_ok());
    assert!(nested(MAX_NESTING).unwrap_err().cause.contains("nested"));
    assert!(nested(1 << 20).unwrap_err().cause.contains("longer"));
}

#[test]
fn mutated_lists_are_read_or_refused() {
    let (mut random, mut read) = (fastrand::Rng::with_seed(2), 0);
    for _ in 0..4000 {
        let mut text: Vec<char> = random.choice([LIST, LOG]).unwrap().chars().collect();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..text.len());
            let piece = random
                .choice([
                    "",
                    "(",
                    "@",
                    "\"",
                    ",",
                    "0",
                    "99999999999",
                    "e",
                    ".T",
                    "[",
                    "-",
                    "\n",
                    "é",
                ])
                .unwrap();
            text.splice(at..at + random.usize(..2), piece.chars());
        }
        for listed in problems::read(&String::from_iter(text)).unwrap_or_default() {
            assert_eq!(listed.problem.validate(), Ok(()));
            read += 1;
        }
    }
    assert!(read > 100);
}

#[test]
fn a_kind_is_refused_beside_an_expression_that_lacks_its_forms() {
    let read =
        |expr| problems::read(&format!("kind,m,n,k,dtype,expr\ngptq,8,128,128,f16,\"{expr}\"\n"));
    assert!(read("relu(x @ gptq (q, z, s))").is_ok());
    let refusal = read("relu(a@b)").unwrap_err().to_string();
    assert!(refusal.contains("`expr` has no `gptq`"), "{refusal}");
}
