//! MFMA instructions.

use kgraph::{DataType, ExprId, MatrixShape, expr::Vars, op::MatrixOperand};

use crate::{
    float::float8_name,
    ir::{Ty, Value},
    printer::Printer,
};

impl Printer<'_> {
    pub(crate) fn matrix(
        &mut self,
        MatrixShape { m, n, k }: MatrixShape,
        acc: Vars,
        operands: [MatrixOperand; 2],
        accumulate: ExprId,
    ) {
        let (old, keep) = (self.read_all(acc), self.value(accumulate));
        let addend = match self.graph.exprs.as_int(accumulate) {
            Some(0) => old.ty.zero(),
            Some(_) => old,
            None => self.ir.select(keep, old, old.ty.zero()),
        };
        let fragments = operands.iter().filter_map(|operand| operand.registers());
        let mut arguments: Vec<_> = fragments.map(|vars| self.read_all(vars)).collect();
        let words = [0, 1].map(|side| arguments[side].ty.len);
        arguments.push(addend);
        let name = if let [MatrixOperand::Scaled(a), MatrixOperand::Scaled(b)] = operands {
            arguments.extend([a, b].map(|operand| scaled_format(operand.element)));
            for operand in [a, b] {
                arguments
                    .extend([(operand.byte as i32).into(), self.read_all(operand.scales.into())]);
            }
            format!("scale.f32.{m}x{n}x{k}.f8f6f4.v{}i32.v{}i32", words[0], words[1])
        } else {
            let (suffix, ty) = unscaled(operands.map(MatrixOperand::element), words[0]);
            arguments[..2].iter_mut().for_each(|words| *words = self.ir.bitcast(*words, ty));
            arguments.extend([Value::from(0); 3]);
            let sum = if old.ty.times(1) == Ty::F32 { "f32" } else { "i32" };
            format!("{sum}.{m}x{n}x{k}{suffix}")
        };
        let call = self.ir.call(old.ty, format_args!("amdgcn.mfma.{name}"), &arguments);
        let sums = self.ir.effect(old.ty, call);
        self.set_all(acc, sums);
    }
}

/// The end of the intrinsic's name, and the type that it gives operands of so many words.
fn unscaled([a, b]: [DataType; 2], words: u32) -> (String, Ty) {
    let (suffix, ty) = match (a, words) {
        (DataType::F16, 2) => ("f16", Ty::F16.times(4)),
        (DataType::F16, _) => (".f16", Ty::F16.times(8)),
        (DataType::Bf16, 2) => ("bf16.1k", Ty::I16.times(4)),
        (DataType::Bf16, _) => (".bf16", Ty::BF16.times(8)),
        (DataType::I8, 2) => (".i8", Ty::I64),
        (DataType::I8, _) => (".i8", Ty::I32.times(4)),
        (DataType::F32, _) => ("f32", Ty::F32),
        (DataType::Tf32, _) => (".xf32", Ty::F32.times(2)),
        _ => return (format!(".{}.{}", float8_name(a), float8_name(b)), Ty::I64),
    };
    (suffix.into(), ty)
}

fn scaled_format(element: DataType) -> Value {
    match element {
        DataType::E4m3 => 0.into(),
        DataType::E5m2 => 1.into(),
        _ => 4.into(),
    }
}
