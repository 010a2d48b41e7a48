//! Calls on strided arrays: what is launched, and what may overlap.

use kernkit_gemm::{
    DataType::F32,
    Hardware, Selector, Simulator,
    call::{Array, Call, CallError, Options, for_rows},
};

fn dense(shape: &[u64]) -> Array {
    Array::dense(F32, shape.iter().copied())
}

fn call(
    text: &str,
    operands: &[(&str, &Array)],
    out: Option<&[&Array]>,
) -> Result<Call, CallError> {
    Call::with_results(&text.parse().unwrap(), operands, out, Options::default())
}

#[test]
fn one_launch_covers_as_much_of_the_batch_as_it_can() {
    for (a, b, m_and_batch) in [
        (dense(&[2, 3, 4, 8]), dense(&[2, 3, 8, 5]), [4, 6]),
        (dense(&[2, 3, 4, 8]), dense(&[8, 5]), [4, 6]),
        (dense(&[2, 3, 4, 8]), dense(&[2, 1, 8, 5]), [12, 2]),
        (dense(&[2, 3, 1, 8]), dense(&[2, 1, 8, 5]), [3, 2]),
        (dense(&[7, 1, 4, 8]), dense(&[3, 8, 5]), [4, 7]),
    ] {
        let problem = call("a@b", &[("a", &a), ("b", &b)], None).unwrap().problem();
        assert_eq!([problem.size[0], problem.batch], m_and_batch, "{a:?} {b:?}");
    }
}

#[test]
fn a_strided_result_keeps_its_gaps() {
    let (a, b) = (dense(&[2, 1, 1, 1]), dense(&[3, 1, 1]));
    let out = Array::strided(F32, [(2, 1), (3, 3), (1, 0), (1, 0)]);
    let call = call("a@b", &[("b", &b), ("a", &a)], Some(&[&out])).unwrap();
    let (simulator, mut d) = (Simulator::new(Selector::new(Hardware::H100)), [-1f32; 8]);
    let operands = [bytemuck::cast_slice(&[1f32, 10., 100.]), bytemuck::cast_slice(&[2f32, 3.])];
    call.run(&simulator, &operands, &mut [bytemuck::cast_slice_mut(&mut d)]).unwrap();
    assert_eq!(d, [2., 3., -1., 20., 30., -1., 200., 300.]);
    let short = call.run(&simulator, &operands, &mut [bytemuck::cast_slice_mut(&mut d[..7])]);
    assert!(short.unwrap_err().to_string().contains("`d` spans"));
}

#[test]
fn a_result_may_be_only_the_operand_that_it_updates() {
    let square = dense(&[4, 4]);
    let operands = [("a", &square), ("c", &square)];
    for (text, out, may_alias) in [
        ("a@a + c[m,n]", 128, false),
        ("a@a + c[m,n]", 64, false),
        ("a@a + c[m,n]", 124, true),
        ("a@a + c[m,n]", 0, true),
        ("a@a + c[n,m]", 64, true),
        ("a@c + c[m,n]", 64, true),
    ] {
        let call = call(text, &operands, None).unwrap();
        assert_eq!(call.may_alias(&[0, 64, out]), may_alias, "{text} at {out}");
    }
}

#[test]
fn sizes_past_the_limits_are_refused() {
    let (a, huge) = (dense(&[1, 1]), Array::strided(F32, [(u64::MAX, 0); 4]));
    for b in
        [huge, dense(&[u64::MAX, u64::MAX, 1, 1]), Array::strided(F32, [(1, 0), (2, u64::MAX)])]
    {
        assert!(call("a@b", &[("a", &a), ("b", &b)], None).is_err(), "{b:?}");
    }
    let overlapping = Array::strided(F32, [(2, 2), (3, 1), (1, 1), (1, 1)]);
    let refused = call("a@a", &[("a", &dense(&[2, 3, 1, 1]))], Some(&[&overlapping]));
    assert_eq!(refused.unwrap_err(), CallError::Overlap("d".into()));
}

#[test]
fn an_example_gives_the_calls_of_other_rows() {
    let text = "x@w * s[m] + c[n,m]";
    let arrays = |m| [dense(&[2, m, 8]), dense(&[8, 5]), dense(&[m]), dense(&[2, 5, m])];
    let names = ["x", "w", "s", "c"];
    let (example, other) = (arrays(3), arrays(7));
    let named = Vec::from_iter(names.into_iter().zip(&example));
    let calls = for_rows(&text.parse().unwrap(), &named, &[7], Options::default()).unwrap();
    let expected = call(text, &Vec::from_iter(names.into_iter().zip(&other)), None).unwrap();
    assert_eq!(calls[0].problem(), expected.problem());
}
