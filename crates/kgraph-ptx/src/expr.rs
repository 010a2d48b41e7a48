//! Expressions as instructions. What is known at launch becomes an argument instead.

use kgraph::{
    DataType, ExprId, Feature, Type,
    expr::{Binary, Expr, Hardware, Ternary, Time, Unary},
};

use crate::printer::{Derived, Operand, Printer};

impl Printer<'_> {
    /// A register or literal with the expression's present value.
    pub(crate) fn value(&mut self, root: ExprId) -> Operand {
        let mut pending = Vec::new();
        let mut id = root;
        loop {
            let operand = match self.at_hand(id) {
                Some(operand) => operand,
                None => {
                    let expr = self.graph.exprs[id];
                    let is_hoisted = self.is_hoisted(id);
                    let missing = expr.operands().find(|&operand| self.at_hand(operand).is_none());
                    if let Some(missing) = missing.filter(|_| !is_hoisted) {
                        pending.push(std::mem::replace(&mut id, missing));
                        continue;
                    }
                    let operand = if is_hoisted { self.hoisted(id) } else { self.operation(id) };
                    // A branch on a fresh election is what lets the assembler see a single thread.
                    if expr != Expr::Hardware(Hardware::Elected) || id != root {
                        self.hold(Derived::Value, id, operand);
                    }
                    operand
                }
            };
            match pending.pop() {
                Some(user) => id = user,
                None => return operand,
            }
        }
    }

    /// Like [`value`](Self::value), where PTX takes no literal.
    pub(crate) fn in_register(&mut self, id: ExprId) -> Operand {
        match self.value(id) {
            literal @ Operand::Literal(value) => {
                self.compute(value.ty(), mov(value.ty()), &[literal])
            }
            register => register,
        }
    }

    fn at_hand(&self, id: ExprId) -> Option<Operand> {
        match self.graph.exprs[id] {
            Expr::Constant(value) => Some(Operand::Literal(value)),
            Expr::Var(var) => Some(self.vars[var]),
            Expr::Hardware(Hardware::Lane) => Some(Operand::Named("%lane")),
            Expr::Hardware(Hardware::Wave) => Some(Operand::Named("%wave")),
            _ => self.held(Derived::Value, id),
        }
    }

    /// Multiples of a stride are many and cheap, and would fill the space for arguments.
    fn is_hoisted(&self, id: ExprId) -> bool {
        let exprs = &self.graph.exprs;
        match exprs[id] {
            Expr::Param(_) => true,
            Expr::Binary(Binary::Mul, _, factor) if exprs.as_int(factor).is_some() => false,
            _ => exprs.time(id) <= Time::Launch && self.has_room_for_scalar(),
        }
    }

    fn hoisted(&mut self, id: ExprId) -> Operand {
        let (ty, position) = (self.graph.exprs.ty(id), self.scalar_argument(id));
        let word = self.register(ty.max(Type::I32));
        emit!(self, "ld.param.{} {word}, [scalar{position}]", bits(ty.max(Type::I32)));
        if ty == Type::Bool { self.compute(ty, "setp.ne.u32", &[word, 0.into()]) } else { word }
    }

    /// One operation, whose operands are at hand.
    fn operation(&mut self, id: ExprId) -> Operand {
        let ty = self.graph.exprs.ty(id);
        match self.graph.exprs[id] {
            Expr::Unary(op, a) => self.unary(op, ty, a),
            Expr::Binary(op, a, b) => self.binary(op, ty, a, b),
            Expr::Ternary(op, a, b, c) => self.ternary(op, ty, [a, b, c]),
            // `elect` came with clusters.
            Expr::Hardware(Hardware::Elected) if !self.graph.target.has(Feature::Cluster) => {
                self.compute(ty, "setp.eq.u32", &[Operand::Named("%lane"), 0.into()])
            }
            Expr::Hardware(Hardware::Elected) => {
                let elected = self.register(ty);
                emit!(self, "elect.sync _|{elected}, -1");
                elected
            }
            Expr::Hardware(Hardware::Rank) if self.graph.signature.cluster == 1 => 0.into(),
            Expr::Hardware(Hardware::Rank) => {
                self.compute(ty, "mov.u32", &[Operand::Named("%cluster_ctarank")])
            }
            _ => self.compute(ty, "mov.u32", &[Operand::Named("%ctaid.x")]),
        }
    }

    fn unary(&mut self, op: Unary, ty: Type, a: ExprId) -> Operand {
        let (from, a) = (self.graph.exprs.ty(a), self.value(a));
        let (to_name, from_name) = (signed(ty), signed(from));
        match op {
            Unary::Neg => self.compute(ty, format_args!("neg.{to_name}"), &[a]),
            Unary::Abs => self.compute(ty, format_args!("abs.{to_name}"), &[a]),
            Unary::Not => self.compute(ty, format_args!("not.{}", bits(ty)), &[a]),
            Unary::Cast(_) if from == Type::Bool => {
                let [one, zero] =
                    [1, 0].map(|value| Operand::Literal(kgraph::expr::Scalar::from_int(ty, value)));
                self.compute(ty, format_args!("selp.{to_name}"), &[one, zero, a])
            }
            Unary::Cast(Type::Bool) => {
                self.compute(ty, format_args!("setp.ne.{from_name}"), &[a, 0.into()])
            }
            Unary::Cast(Type::F32) => {
                self.compute(ty, format_args!("cvt.rn.f32.{from_name}"), &[a])
            }
            Unary::Cast(_) if from == Type::F32 => {
                let whole = self.compute(ty, format_args!("cvt.rzi.{to_name}.f32"), &[a]);
                if ty == Type::I32 {
                    return whole;
                }
                // In 64 bits, the instruction makes the least integer of a NaN.
                let is_nan = self.compute(Type::Bool, "setp.nan.f32", &[a, a]);
                self.compute(ty, "selp.s64", &[0.into(), whole, is_nan])
            }
            Unary::Round => self.compute(ty, "cvt.rni.f32.f32", &[a]),
            Unary::Cast(_) => self.compute(ty, format_args!("cvt.{to_name}.{from_name}"), &[a]),
            Unary::Bitcast => a,
            Unary::CeilLog2 => {
                let below = self.compute(ty, "add.s32", &[a, (-1).into()]);
                let zeros = self.compute(ty, "clz.b32", &[below]);
                self.compute(ty, "sub.s32", &[32.into(), zeros])
            }
            Unary::Exp2 => self.compute(ty, "ex2.approx.ftz.f32", &[a]),
            Unary::Log2 => self.compute(ty, "lg2.approx.ftz.f32", &[a]),
            Unary::Recip => self.compute(ty, "rcp.approx.ftz.f32", &[a]),
            Unary::Rsqrt => self.compute(ty, "rsqrt.approx.ftz.f32", &[a]),
            Unary::RoundTf32 => self.compute(ty, "cvt.rna.tf32.f32", &[a]),
            Unary::Unpack(DataType::Bf16) => self.compute(ty, "shl.b32", &[a, 16.into()]),
            Unary::Unpack(element) => {
                emit!(self, "mov.b32 {{%low, %high}}, {a}");
                if element.is_float8() {
                    let halves = self.compute(ty, format_args!("cvt.rn.f16x2.{element}x2"), &[LOW]);
                    emit!(self, "mov.b32 {{%low, %high}}, {halves}");
                }
                self.compute(ty, "cvt.f32.f16", &[LOW])
            }
        }
    }

    fn binary(&mut self, op: Binary, ty: Type, a: ExprId, b: ExprId) -> Operand {
        let exprs = &self.graph.exprs;
        let from = exprs.ty(a);
        let literal = exprs.as_int(b).and_then(|value| u32::try_from(value).ok());
        let power = literal.filter(|value| value.is_power_of_two());
        let (a, mut b) = (self.value(a), self.value(b));
        let (name, suffix) = match (op, from) {
            (Binary::Pack(element), _) if !element.is_float8() => {
                return self.compute(ty, format_args!("cvt.rn.{element}x2.f32"), &[b, a]);
            }
            (Binary::Pack(element), _) => {
                emit!(self, "cvt.rn.satfinite.{element}x2.f32 %low, {b}, {a}");
                return self.compute(ty, "cvt.u32.u16", &[LOW]);
            }
            (Binary::Eq, Type::Bool) => {
                let differs = self.compute(ty, "xor.pred", &[a, b]);
                return self.compute(ty, "not.pred", &[differs]);
            }
            (Binary::Ne, Type::Bool) => ("xor", "pred"),
            // An explicit rounding keeps the assembler from contracting.
            (Binary::Add, Type::F32) => ("add.rn", "f32"),
            (Binary::Sub, Type::F32) => ("sub.rn", "f32"),
            (Binary::Mul, Type::F32) => ("mul.rn", "f32"),
            (Binary::Div, Type::F32) => ("div.rn", "f32"),
            (Binary::Min, Type::F32) => ("min.NaN", "f32"),
            (Binary::Max, Type::F32) => ("max.NaN", "f32"),
            (Binary::Ne, Type::F32) => ("setp.neu", "f32"),
            (Binary::Div, _) if let Some(power) = power => {
                b = (power.ilog2() as i32).into();
                ("shr", unsigned(from))
            }
            (Binary::Rem, _) if let Some(power) = power => {
                b = ((power - 1) as i32).into();
                ("and", bits(from))
            }
            (Binary::Div | Binary::Rem, Type::I32) if let Some(divisor @ 3..) = literal => {
                // The assembler would divide at run time. `Exprs::divide_by_multiplying` has the proof.
                let shift = divisor.next_power_of_two().ilog2();
                let factor = (1u64 << (31 + shift)).div_ceil(divisor.into()) as i32;
                let high = self.compute(ty, "mul.hi.u32", &[a, factor.into()]);
                let quotient = self.compute(ty, "shr.u32", &[high, (shift as i32 - 1).into()]);
                let remainder = [quotient, (-(divisor as i32)).into(), a];
                return if op == Binary::Div {
                    quotient
                } else {
                    self.compute(ty, "mad.lo.s32", &remainder)
                };
            }
            (Binary::Add, _) => ("add", signed(from)),
            (Binary::Sub, _) => ("sub", signed(from)),
            (Binary::Mul, _) => ("mul.lo", signed(from)),
            (Binary::MulHigh, _) => ("mul.hi", unsigned(from)),
            (Binary::Div, _) => ("div", unsigned(from)),
            (Binary::Rem, _) => ("rem", unsigned(from)),
            (Binary::Min, _) => ("min", signed(from)),
            (Binary::Max, _) => ("max", signed(from)),
            (Binary::And, _) => ("and", bits(from)),
            (Binary::Or, _) => ("or", bits(from)),
            (Binary::Xor, _) => ("xor", bits(from)),
            (Binary::Shl, _) => ("shl", bits(from)),
            (Binary::Shr, _) => ("shr", unsigned(from)),
            (Binary::Lt, _) => ("setp.lt", signed(from)),
            (Binary::Le, _) => ("setp.le", signed(from)),
            (Binary::Eq, _) => ("setp.eq", signed(from)),
            (Binary::Ne, _) => ("setp.ne", signed(from)),
        };
        if matches!((op, from, b), (Binary::Shl | Binary::Shr, Type::I64, Operand::Register(..))) {
            b = self.compute(Type::I32, "cvt.u32.u64", &[b]);
        }
        self.compute(ty, format_args!("{name}.{suffix}"), &[a, b])
    }

    fn ternary(&mut self, op: Ternary, ty: Type, operands: [ExprId; 3]) -> Operand {
        let [a, b, c] = operands.map(|id| match op {
            Ternary::PairFma(_) => self.in_register(id),
            _ => self.value(id),
        });
        match op {
            Ternary::Select if ty == Type::Bool => {
                let dest = self.compute(ty, "mov.pred", &[c]);
                emit!(self, "@{a} mov.pred {dest}, {b}");
                dest
            }
            Ternary::Select => self.compute(ty, format_args!("selp.{}", signed(ty)), &[b, c, a]),
            Ternary::Fma => self.compute(ty, "fma.rn.f32", &[a, b, c]),
            Ternary::FunnelShift => self.compute(ty, "shf.r.wrap.b32", &[a, b, c]),
            Ternary::BitSelect => self.compute(ty, "lop3.b32", &[b, a, c, 0xe2.into()]),
            Ternary::PermuteBytes => self.compute(ty, "prmt.b32", &[a, b, c]),
            Ternary::PairFma(element) => {
                self.compute(ty, format_args!("fma.rn.{element}x2"), &[a, b, c])
            }
        }
    }
}

const LOW: Operand = Operand::Named("%low");

pub(crate) fn mov(ty: Type) -> &'static str {
    ["mov.pred", "mov.b32", "mov.b64", "mov.f32"][ty as usize]
}

pub(crate) fn signed(ty: Type) -> &'static str {
    ["pred", "s32", "s64", "f32"][ty as usize]
}

fn unsigned(ty: Type) -> &'static str {
    ["pred", "u32", "u64", "f32"][ty as usize]
}

fn bits(ty: Type) -> &'static str {
    ["pred", "b32", "b64", "b32"][ty as usize]
}
