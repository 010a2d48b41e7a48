//! Times the expert layers of a list with the gather and the sum in their products and apart, for the
//! constants of `select/fused.rs` and `select/cost/grouped.rs`.

use kernkit_gemm::{Gpu, bench, cuda::Device, layer::Fusing, problems, verify::LayerOperands};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let list = std::fs::read(std::env::args().nth(1).ok_or("usage: fusing LIST")?)?;
    let gpu = Gpu::new(Device::open(0)?);
    println!("name,gather,combine,time_us,kernel");
    for item in problems::read_items(&list[..])? {
        let Some(shape) = item.layer else { continue };
        let mut operands = LayerOperands::random(shape)?;
        for [gather, combine] in [[false, false], [true, false], [false, true]] {
            operands.fusing =
                Fusing { gather: Some(gather), combine: Some(combine), quantize: None };
            let timed = bench::time_layer(&gpu, &operands)?;
            println!("{},{gather},{combine},{:.1},{}", item.name, timed.time_us, timed.kernel);
        }
    }
    Ok(())
}
