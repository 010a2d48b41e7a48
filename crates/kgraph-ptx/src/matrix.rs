//! Matrix instructions, and the loads and stores of their fragments.

use kgraph::{
    DataType, ExprId, MatrixShape, Type,
    expr::{Scalar, Vars},
    op::{Address, MatrixOperand, ScaledFragment, SharedMatrix},
    signature::Memory,
};

use crate::{
    expr::signed,
    printer::{Derived, List, Operand, Printer},
};

impl Printer<'_> {
    pub(crate) fn matrix(
        &mut self,
        MatrixShape { m, n, k }: MatrixShape,
        acc: Vars,
        operands: [MatrixOperand; 2],
        accumulate: ExprId,
    ) {
        let ty = self.graph.vars[acc.first].ty;
        let [a_type, b_type] = operands.map(|operand| match operand.element() {
            DataType::I8 => "s8",
            element => element.name(),
        });
        let (sum, shape) = (signed(ty), format!("m{m}n{n}k{k}"));
        let [a, b] = operands.map(|operand| match operand {
            MatrixOperand::Shared(matrix) => self.descriptor(matrix).to_string(),
            MatrixOperand::Registers(vars, _)
            | MatrixOperand::Scaled(ScaledFragment { vars, .. }) => {
                format!("{{{}}}", self.read_all(vars))
            }
        });
        if let MatrixOperand::Registers(..) = operands[1] {
            let addend = self.addend(acc, ty, accumulate);
            let acc = self.overwrite_all(acc);
            return emit!(
                self,
                "mma.sync.aligned.{shape}.row.col.{sum}.{a_type}.{b_type}.{sum} {{{acc}}}, {a}, {b}, {{{addend}}}"
            );
        }
        let signs = if ty == Type::F32 { ", 1, 1" } else { "" };
        let transposes = operands.map(|operand| match operand {
            MatrixOperand::Shared(matrix) if matrix.element.bits() == 16 => {
                [", 0", ", 1"][usize::from(matrix.panel_stride.is_some())]
            }
            _ => "",
        });
        let (accumulate, acc) = (self.value(accumulate), self.overwrite_all(acc));
        emit!(
            self,
            "wgmma.mma_async.sync.aligned.{shape}.{sum}.{a_type}.{b_type} {{{acc}}}, {a}, {b}, {accumulate}{signs}{}",
            transposes.concat()
        );
    }

    /// What `mma.sync` adds its product to: the accumulator, or zeros.
    fn addend(&mut self, acc: Vars, ty: Type, accumulate: ExprId) -> String {
        if self.graph.exprs.as_int(accumulate) == Some(1) {
            return self.read_all(acc);
        }
        let (keep, zero) =
            (self.in_register(accumulate), Operand::Literal(Scalar::from_int(ty, 0)));
        let select = |var| {
            self.compute(ty, format_args!("selp.{}", signed(ty)), &[self.vars[var], zero, keep])
        };
        List(acc.iter().map(select).collect::<Vec<_>>().iter()).to_string()
    }

    pub(crate) fn load_matrix(&mut self, dest: Vars, from: Address, transpose: bool) {
        let (count, from, dest) = (dest.len, self.address(from), self.overwrite_all(dest));
        emit!(
            self,
            "ldmatrix.sync.aligned.m8n8.x{count}{}.shared.b16 {{{dest}}}, {from}",
            trans(transpose)
        );
    }

    pub(crate) fn store_matrix(&mut self, to: Address, values: &[ExprId], transpose: bool) {
        let values: Vec<_> = values.iter().map(|&value| self.in_register(value)).collect();
        let (count, to, values) = (values.len(), self.address(to), List(values.iter()));
        emit!(
            self,
            "stmatrix.sync.aligned.m8n8.x{count}{}.shared.b16 {to}, {{{values}}}",
            trans(transpose)
        );
    }

    fn read_all(&self, vars: Vars) -> String {
        List(vars.iter().map(|var| self.vars[var]).collect::<Vec<_>>().iter()).to_string()
    }

    fn overwrite_all(&mut self, vars: Vars) -> String {
        List(vars.iter().map(|var| self.overwrite(var)).collect::<Vec<_>>().iter()).to_string()
    }

    /// The PTX manual's matrix descriptor: the start, the leading offset and the stride in units of
    /// 16 bytes at bits 0, 16 and 32, and the swizzle at bit 62.
    fn descriptor(&mut self, matrix: SharedMatrix) -> Operand {
        let (varying, constant) = match self.graph.exprs.split_constant(matrix.at.offset) {
            (varying, constant) if constant % 16 == 0 => (varying, constant as i32),
            _ => (Some(matrix.at.offset), 0),
        };
        let buffer = match self.memory(matrix.at) {
            Memory::Shared { offset, .. } => offset as i32,
            Memory::Global { .. } => 0,
        };
        let start = |this: &mut Self, offset| {
            // In a cluster, the high bits of an address hold the workgroup's rank.
            let pool =
                this.compute(Type::I32, "and.b32", &[Operand::Named("%pool"), 0x3ffff.into()]);
            let address = this.compute(Type::I32, "add.s32", &[pool, offset]);
            this.compute(Type::I32, "shr.s32", &[address, 4.into()])
        };
        let start = match varying {
            Some(id) => self.derive(Derived::Descriptor, id, start),
            None => start(self, 0.into()),
        };
        let leading = (matrix.panel_stride.unwrap_or(16) / 16 % (1 << 14)) << 16;
        let rest = (constant.wrapping_add(buffer) / 16).wrapping_add(leading as i32);
        let low = self.compute(Type::I32, "add.s32", &[start, rest.into()]);
        let high = (matrix.group_stride / 16) | ((4 - matrix.swizzle as u32) % 4) << 30;
        let descriptor = self.register(Type::I64);
        emit!(self, "mov.b64 {descriptor}, {{{low}, {high:#x}}}");
        descriptor
    }
}

fn trans(transpose: bool) -> &'static str {
    if transpose { ".trans" } else { "" }
}
