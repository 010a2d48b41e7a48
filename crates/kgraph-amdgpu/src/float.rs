//! Float arithmetic and conversions, where `kgraph`'s definition takes more than one instruction.

use kgraph::{DataType, Target, expr::Binary, number};

use crate::{
    ir::{Ty, Value},
    printer::Printer,
};

/// The NaN of [`PairFma`](kgraph::expr::Ternary::PairFma).
const PAIR_NAN: i32 = 0x7fff;

/// How AMD's instructions name an 8-bit float. The card decides between OCP's and `fnuz`.
pub(crate) fn float8_name(element: DataType) -> &'static str {
    if matches!(element, DataType::E4m3 | DataType::E4m3Fnuz) { "fp8" } else { "bf8" }
}

impl Printer<'_> {
    pub(crate) fn float_binary(&mut self, op: Binary, [a, b]: [Value; 2]) -> Value {
        let ir = &mut self.ir;
        match op {
            Binary::Add => ir.binary("fadd", a, b),
            Binary::Sub => ir.binary("fsub", a, b),
            Binary::Mul => ir.binary("fmul", a, b),
            Binary::Div => ir.binary("fdiv", a, b),
            // Older LLVMs cannot compile `llvm.minimum` for these cards.
            Binary::Min | Binary::Max => {
                let name = if op == Binary::Min { "minnum.f32" } else { "maxnum.f32" };
                let (number, has_nan) =
                    (ir.intrinsic(a.ty, name, &[a, b]), ir.compare("fcmp uno", a, b));
                ir.select(has_nan, f32::NAN.into(), number)
            }
            Binary::Lt => ir.compare("fcmp olt", a, b),
            Binary::Le => ir.compare("fcmp ole", a, b),
            Binary::Eq => ir.compare("fcmp oeq", a, b),
            Binary::Ne => ir.compare("fcmp une", a, b),
            Binary::Pack(element) => self.pack(element, [a, b]),
            _ => unreachable!("`print` refuses ill-typed graphs"),
        }
    }

    pub(crate) fn unpack(&mut self, element: DataType, word: Value) -> Value {
        let ir = &mut self.ir;
        match element {
            DataType::Bf16 => {
                let bits = ir.binary("shl", word, 16);
                ir.bitcast(bits, Ty::F32)
            }
            DataType::F16 => {
                let bits = ir.cast("trunc", word, Ty::I16);
                let half = ir.bitcast(bits, Ty::F16);
                ir.cast("fpext", half, Ty::F32)
            }
            _ => {
                let name = format!("amdgcn.cvt.f32.{}", float8_name(element));
                ir.intrinsic(Ty::F32, name, &[word, 0.into()])
            }
        }
    }

    fn pack(&mut self, element: DataType, pair: [Value; 2]) -> Value {
        let narrow = match element {
            DataType::F16 => Ty::F16,
            DataType::Bf16 if self.graph.target.name == Target::GFX950.name => Ty::BF16,
            DataType::Bf16 => {
                let [low, high] = pair.map(|value| self.round_to_bf16(value));
                return self.ir.intrinsic(Ty::I32, "amdgcn.perm", &[high, low, 0x0706_0302.into()]);
            }
            _ => {
                let [a, b] = pair.map(|value| self.saturate(element, value));
                let name = format!("amdgcn.cvt.pk.{}.f32", float8_name(element));
                return self.ir.intrinsic(Ty::I32, name, &[a, b, 0.into(), Ty::BOOL.int(0)]);
            }
        };
        let wide = self.ir.vector(&pair);
        let halves = self.ir.cast("fptrunc", wide, narrow.times(2));
        self.ir.bitcast(halves, Ty::I32)
    }

    /// A word whose high half is the result. gfx942 has no such instruction, and older LLVMs truncate.
    fn round_to_bf16(&mut self, value: Value) -> Value {
        let ir = &mut self.ir;
        let bits = ir.bitcast(value, Ty::I32);
        let high = ir.binary("lshr", bits, 16);
        let is_odd = ir.binary("and", high, 1);
        let raised = ir.binary("add", bits, is_odd);
        let rounded = ir.binary("add", raised, 0x7fff);
        let is_nan = ir.compare("fcmp uno", value, 0.0);
        ir.select(is_nan, i32::MAX.into(), rounded)
    }

    /// The conversion itself overflows to NaN or infinity.
    fn saturate(&mut self, element: DataType, value: Value) -> Value {
        let (ir, most) = (&mut self.ir, number::decode(element, number::encode(element, f32::MAX)));
        let size = ir.intrinsic(Ty::F32, "fabs.f32", &[value]);
        let overflows = ir.compare("fcmp ogt", size, most);
        let limit = ir.intrinsic(Ty::F32, "copysign.f32", &[most.into(), value]);
        ir.select(overflows, limit, value)
    }

    pub(crate) fn round_tf32(&mut self, value: Value) -> Value {
        let ir = &mut self.ir;
        let (bits, is_nan) = (ir.bitcast(value, Ty::I32), ir.compare("fcmp uno", value, 0.0));
        let raised = ir.binary("add", bits, 0x1000);
        let rounded = ir.select(is_nan, bits, raised);
        ir.binary("and", rounded, !0x1fff)
    }

    /// A zero of its sign for a subnormal.
    pub(crate) fn flush(&mut self, value: Value) -> Value {
        let ir = &mut self.ir;
        let size = ir.intrinsic(Ty::F32, "fabs.f32", &[value]);
        let is_subnormal = ir.compare("fcmp olt", size, f32::MIN_POSITIVE);
        let zero = ir.intrinsic(Ty::F32, "copysign.f32", &[0.0.into(), value]);
        ir.select(is_subnormal, zero, value)
    }

    pub(crate) fn pair_fma(&mut self, element: DataType, words: [Value; 3]) -> Value {
        let (word, results) = if element == DataType::F16 {
            let pairs = words.map(|word| self.ir.bitcast(word, Ty::F16.times(2)));
            let results = self.ir.intrinsic(pairs[0].ty, "fma.v2f16", &pairs);
            (results, results)
        } else {
            let results = [0, 16].map(|shift| {
                let operands = words.map(|word| {
                    let half = self.ir.binary("lshr", word, shift);
                    self.unpack(element, half)
                });
                self.fma_rounded_to_odd(operands)
            });
            (self.pack(element, results), self.ir.vector(&results))
        };
        let ir = &mut self.ir;
        let (halves, is_nan) =
            (ir.bitcast(word, Ty::I16.times(2)), ir.compare("fcmp uno", results, results));
        let nans = ir.vector(&[Ty::I16.int(PAIR_NAN.into()); 2]);
        let halves = ir.select(is_nan, nans, halves);
        ir.bitcast(halves, Ty::I32)
    }

    /// An inexact result gets an odd last bit, so that rounding it again to `bf16` is rounding once.
    fn fma_rounded_to_odd(&mut self, operands: [Value; 3]) -> Value {
        let ir = &mut self.ir;
        let [a, b, c] = operands.map(|value| ir.cast("fpext", value, Ty::F64));
        let product = ir.binary("fmul", a, b);
        let sum = ir.binary("fadd", product, c);
        let nearest = ir.cast("fptrunc", sum, Ty::F32);
        // Knuth's two-sum gives what the addition lost, and to that comes what the narrowing lost.
        let of_c = ir.binary("fsub", sum, product);
        let of_product = ir.binary("fsub", sum, of_c);
        let widened = ir.cast("fpext", nearest, Ty::F64);
        let lost = [(product, of_product), (c, of_c), (sum, widened)];
        let [first, second, third] = lost.map(|(whole, kept)| ir.binary("fsub", whole, kept));
        let by_sum = ir.binary("fadd", first, second);
        let rest = ir.binary("fadd", by_sum, third);

        // Rounding towards zero and setting the last bit is rounding to odd.
        let outwards = ir.binary("fmul", rest, sum);
        let (is_too_large, bits) =
            (ir.compare("fcmp olt", outwards, Ty::F64.zero()), ir.bitcast(nearest, Ty::I32));
        let is_inexact = ir.compare("fcmp one", rest, Ty::F64.zero());
        let [down, odd] = [is_too_large, is_inexact].map(|holds| ir.cast("zext", holds, Ty::I32));
        let truncated = ir.binary("sub", bits, down);
        let bits = ir.binary("or", truncated, odd);
        ir.bitcast(bits, Ty::F32)
    }
}
