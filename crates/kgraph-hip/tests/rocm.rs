//! ROCm's real libraries, at `ROCM_PATH`. No test needs a GPU.

use kgraph::{Builder, Target, Type, signature::Usage};
use kgraph_amdgpu::Module;
use kgraph_hip::{Device, Error, compile};

fn reverse(target: Target) -> Module {
    let k = Builder::new("reverse", target, 128);
    let (data, row) = (k.global("data", Usage::InPlace, 4), k.shared("row", 512, 4));
    let (own, is_inside) = (k.thread() * 4, k.thread().lt(k.param("n", Type::I32, 0..=128)));
    (row + own).store((data + own).load_if(is_inside, Type::F32, 4).first);
    k.barrier();
    (data + own).store((row + (own ^ 508)).load(Type::F32));
    kgraph_amdgpu::print(&k.finish()).unwrap()
}

#[test]
#[ignore = "needs ROCm"]
fn comgr_makes_a_code_object_for_the_target() {
    for (target, machine) in Target::AMD.into_iter().zip([0x4c, 0x4f]) {
        let code = match compile(&reverse(target), &target) {
            Err(Error::UnknownTarget("gfx950")) => continue,
            code => code.unwrap(),
        };
        // A shared object for AMD's GPUs, whose flags name the card and take any xnack and sramecc.
        assert_eq!((&code[..4], &code[16..20]), (&b"\x7fELF"[..], &[3, 0, 224, 0][..]));
        assert_eq!(code[48..50], [machine, 5]);
        assert!(code.windows(13).any(|name| name == b"kk_reverse.kd"));
    }
}

#[test]
#[ignore = "needs ROCm"]
fn a_refusal_has_the_compilers_message() {
    let mut ir = reverse(Target::GFX942);
    ir.text = ir.text.replace("ret void", "retire");
    let cause = compile(&ir, &Target::GFX942).unwrap_err().to_string();
    assert!(cause.contains("expected instruction opcode"), "{cause}");
}

#[test]
#[ignore = "needs ROCm"]
fn hip_has_every_function_and_says_when_it_sees_no_gpu() {
    assert_eq!(Device::open(u16::MAX).unwrap_err(), Error::NoDevice);
}
