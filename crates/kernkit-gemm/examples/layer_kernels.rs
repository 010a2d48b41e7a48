//! Writes the PTX of some layers into a folder, for `cargo xtask ptxas`: lists cannot name their kernels.

use kernkit_gemm::{
    DataType::{Bf16, E4m3, F32, I32},
    Hardware, Kernel, Selector,
    call::Array,
    layer::{Fusing, Layer, LayerExpression},
};

const LAYERS: [&str; 4] = [
    "moe(x, w, v, ids, p)",
    "moe(x, scaled(w8, sw8), scaled(v8, sv8), ids, p)",
    "moe(x, prepacked_int4(w4, sw4, hw4), prepacked_int4(v4, sv4, hv4), ids, p)",
    "quantize(gelu(x @ b))",
];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = std::env::args().nth(1).ok_or("usage: layer_kernels FOLDER")?;
    let (selector, [experts, n, k]) = (Selector::new(Hardware::H100), [64, 1024, 2048]);
    for (tokens, wish) in
        [(7, None), (200, None), (3000, None), (7, Some(true)), (3000, Some(true))]
    {
        let arrays = [
            ("x", Array::dense(Bf16, [tokens, k])),
            ("ids", Array::dense(I32, [tokens, 8])),
            ("p", Array::dense(F32, [tokens, 8])),
            ("b", Array::dense(Bf16, [k, 2 * n])),
            ("w", Array::dense(Bf16, [experts, 2 * n, k])),
            ("v", Array::dense(Bf16, [experts, k, n])),
            ("w8", Array::dense(E4m3, [experts, 2 * n, k])),
            ("v8", Array::dense(E4m3, [experts, k, n])),
            ("sw8", Array::dense(F32, [experts, 2 * n / 128, k / 128])),
            ("sv8", Array::dense(F32, [experts, k / 128, n / 128])),
            ("w4", Array::dense(I32, [experts, k / 128, 2 * n * 16])),
            ("v4", Array::dense(I32, [experts, n / 128, k * 16])),
            ("sw4", Array::dense(I32, [experts, k / 128, 2 * n])),
            ("sv4", Array::dense(I32, [experts, n / 128, k])),
            ("hw4", Array::dense(I32, [1, 1, k, 0])),
            ("hv4", Array::dense(I32, [1, 1, n, 0])),
        ];
        for text in LAYERS {
            let expression: LayerExpression = text.parse()?;
            let used = arrays.iter().filter(|(name, _)| expression.operands().contains(name));
            let layer =
                Layer::new(&expression, &Vec::from_iter(used.map(|(name, it)| (*name, it))))?;
            let fusing = Fusing { gather: wish, quantize: wish, combine: wish };
            for step in layer.fusing(fusing).steps(&selector)? {
                std::fs::write(
                    format!("{folder}/{}.ptx", step.name()),
                    Kernel::new(&step)?.ptx()?.text,
                )?;
            }
        }
    }
    Ok(())
}
