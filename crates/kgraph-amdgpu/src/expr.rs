//! Expressions as instructions. What is known at launch becomes an argument instead.
//!
//! A lane may evaluate an operation outside its domain and not use the result. LLVM would take that
//! for undefined behaviour, so divisors and shifts are brought into range.

use kgraph::{
    ExprId, Type,
    expr::{Binary, Expr, Hardware, Ternary, Time, Unary},
};

use crate::{
    ir::{Ty, Value},
    printer::Printer,
};

impl Printer<'_> {
    /// The expression's present value.
    pub(crate) fn value(&mut self, root: ExprId) -> Value {
        let (mut id, mut pending) = (root, Vec::new());
        loop {
            let value = match self.held(id) {
                Some(value) => value,
                None => {
                    let is_hoisted = self.is_hoisted(id);
                    let missing =
                        self.graph.exprs[id].operands().find(|&it| self.held(it).is_none());
                    if let Some(missing) = missing.filter(|_| !is_hoisted) {
                        pending.push(std::mem::replace(&mut id, missing));
                        continue;
                    }
                    let value =
                        if is_hoisted { self.scalar_argument(id) } else { self.operation(id) };
                    self.hold(id, value);
                    value
                }
            };
            let Some(user) = pending.pop() else { return value };
            id = user;
        }
    }

    /// Multiples of a stride are many and cheap, and would fill the space for arguments.
    fn is_hoisted(&self, id: ExprId) -> bool {
        let exprs = &self.graph.exprs;
        match exprs[id] {
            Expr::Binary(Binary::Mul, _, factor) if exprs.as_int(factor).is_some() => false,
            _ => exprs.time(id) == Time::Launch && self.arguments.has_room(),
        }
    }

    /// One operation, whose operands are held.
    fn operation(&mut self, id: ExprId) -> Value {
        match self.graph.exprs[id] {
            Expr::Constant(scalar) => scalar.into(),
            Expr::Param(_) => self.scalar_argument(id),
            Expr::Var(var) => self.read_all(var.into()),
            Expr::Hardware(Hardware::Lane) => self.lane(),
            Expr::Hardware(Hardware::Wave) => self.wave(),
            Expr::Hardware(Hardware::Rank) => 0.into(),
            Expr::Hardware(Hardware::Workgroup) => {
                self.ir.intrinsic(Ty::I32, "amdgcn.workgroup.id.x", &[])
            }
            Expr::Hardware(Hardware::Elected) => {
                let lane = self.lane();
                self.ir.compare("icmp eq", lane, 0)
            }
            Expr::Unary(op, a) => self.unary(op, a),
            Expr::Binary(op, a, b) if self.graph.exprs.ty(a) == Type::F32 => {
                let operands = [a, b].map(|id| self.value(id));
                self.float_binary(op, operands)
            }
            Expr::Binary(op, a, b) => self.integer_binary(op, a, b),
            Expr::Ternary(op, a, b, c) => self.ternary(op, [a, b, c]),
        }
    }

    fn lane(&mut self) -> Value {
        let thread = self.ir.intrinsic(Ty::I32, "amdgcn.workitem.id.x", &[]);
        self.ir.binary("and", thread, 63)
    }

    pub(crate) fn wave(&mut self) -> Value {
        let thread = self.ir.intrinsic(Ty::I32, "amdgcn.workitem.id.x", &[]);
        let wave = self.ir.binary("lshr", thread, 6);
        self.in_scalar_register(wave)
    }

    /// Tells LLVM that a word is the same in all lanes.
    pub(crate) fn in_scalar_register(&mut self, word: Value) -> Value {
        self.ir.intrinsic(Ty::I32, "amdgcn.readfirstlane", &[word])
    }

    fn unary(&mut self, op: Unary, a: ExprId) -> Value {
        let (is_natural, a) = (self.graph.exprs.range(a).min >= 0, self.value(a));
        let (ir, from, no) = (&mut self.ir, a.ty, Ty::BOOL.int(0));
        match op {
            Unary::Neg if from == Ty::F32 => ir.pure(from, format!("fneg {a}")),
            Unary::Neg => ir.binary("sub", from.zero(), a),
            Unary::Abs if from == Ty::F32 => ir.intrinsic(from, "fabs.f32", &[a]),
            Unary::Abs => ir.intrinsic(from, format_args!("abs.{from}"), &[a, no]),
            Unary::Not => ir.binary("xor", a, from.int(-1)),
            Unary::Cast(Type::Bool) => ir.compare("icmp ne", a, 0),
            Unary::Cast(Type::F32) if from == Ty::BOOL => ir.cast("uitofp", a, Ty::F32),
            Unary::Cast(Type::F32) => ir.cast("sitofp", a, Ty::F32),
            Unary::Cast(ty) => match (from, Ty::from(ty)) {
                (Ty::F32, to) => ir.intrinsic(to, format_args!("fptosi.sat.{to}.f32"), &[a]),
                (Ty::I64, to) => ir.cast("trunc", a, to),
                (_, to) => ir.cast(if is_natural { "zext" } else { "sext" }, a, to),
            },
            Unary::Round => ir.intrinsic(from, "rint.f32", &[a]),
            Unary::Bitcast => ir.bitcast(a, if from == Ty::F32 { Ty::I32 } else { Ty::F32 }),
            Unary::CeilLog2 => {
                let below = ir.binary("sub", a, 1);
                let zeros = ir.intrinsic(from, "ctlz.i32", &[below, no]);
                ir.binary("sub", 32.into(), zeros)
            }
            // These four are the bare instructions, which take subnormals for zero.
            Unary::Exp2 => ir.intrinsic(from, "amdgcn.exp2.f32", &[a]),
            Unary::Log2 => ir.intrinsic(from, "amdgcn.log.f32", &[a]),
            Unary::Recip => ir.intrinsic(from, "amdgcn.rcp.f32", &[a]),
            Unary::Rsqrt => ir.intrinsic(from, "amdgcn.rsq.f32", &[a]),
            Unary::RoundTf32 => self.round_tf32(a),
            Unary::Unpack(element) => self.unpack(element, a),
        }
    }

    fn integer_binary(&mut self, op: Binary, a: ExprId, b: ExprId) -> Value {
        let (range, [a, mut b]) = (self.graph.exprs.range(b), [a, b].map(|id| self.value(id)));
        let (ir, ty) = (&mut self.ir, a.ty);
        let width = if ty == Ty::I64 { 64 } else { 32 };
        match op {
            Binary::Div | Binary::Rem if range.min < 1 => {
                b = ir.intrinsic(ty, format_args!("umax.{ty}"), &[b, ty.int(1)]);
            }
            Binary::Shl | Binary::Shr if range.min < 0 || range.max >= width => {
                b = ir.binary("and", b, ty.int(width - 1));
            }
            _ => {}
        }
        match op {
            Binary::Add => ir.binary("add", a, b),
            Binary::Sub => ir.binary("sub", a, b),
            Binary::Mul => ir.binary("mul", a, b),
            Binary::Div => ir.binary("udiv", a, b),
            Binary::Rem => ir.binary("urem", a, b),
            Binary::Min => ir.intrinsic(ty, format_args!("smin.{ty}"), &[a, b]),
            Binary::Max => ir.intrinsic(ty, format_args!("smax.{ty}"), &[a, b]),
            Binary::And => ir.binary("and", a, b),
            Binary::Or => ir.binary("or", a, b),
            Binary::Xor => ir.binary("xor", a, b),
            Binary::Shl => ir.binary("shl", a, b),
            Binary::Shr => ir.binary("lshr", a, b),
            Binary::MulHigh => {
                let [a, b] = [a, b].map(|word| ir.cast("zext", word, Ty::I64));
                let product = ir.binary("mul", a, b);
                let high = ir.binary("lshr", product, 32);
                ir.cast("trunc", high, ty)
            }
            Binary::Lt => ir.compare("icmp slt", a, b),
            Binary::Le => ir.compare("icmp sle", a, b),
            Binary::Eq => ir.compare("icmp eq", a, b),
            Binary::Ne => ir.compare("icmp ne", a, b),
            Binary::Pack(_) => unreachable!("`print` refuses ill-typed graphs"),
        }
    }

    fn ternary(&mut self, op: Ternary, operands: [ExprId; 3]) -> Value {
        let [a, b, c] = operands.map(|id| self.value(id));
        match op {
            Ternary::Select => self.ir.select(a, b, c),
            Ternary::Fma => self.ir.intrinsic(Ty::F32, "fma.f32", &[a, b, c]),
            Ternary::FunnelShift => self.ir.intrinsic(Ty::I32, "fshr.i32", &[b, a, c]),
            Ternary::BitSelect => self.bit_select(a, b, c),
            Ternary::PermuteBytes => self.permute_bytes(a, b, c),
            Ternary::PairFma(element) => self.pair_fma(element, [a, b, c]),
        }
    }

    fn bit_select(&mut self, mask: Value, ones: Value, zeros: Value) -> Value {
        let differences = self.ir.binary("xor", ones, zeros);
        let taken = self.ir.binary("and", differences, mask);
        self.ir.binary("xor", taken, zeros)
    }

    /// The instruction takes a byte for each selector, and copies the top bits of only some bytes.
    fn permute_bytes(&mut self, low: Value, high: Value, nibbles: Value) -> Value {
        let ir = &mut self.ir;
        let mut selectors = ir.binary("and", nibbles, 0xffff);
        for (shift, mask) in [(8, 0x00ff_00ff), (4, 0x0f0f_0f0f)] {
            let moved = ir.binary("shl", selectors, shift);
            let both = ir.binary("or", selectors, moved);
            selectors = ir.binary("and", both, mask);
        }
        let indices = ir.binary("and", selectors, 0x0707_0707);
        let bytes = ir.intrinsic(Ty::I32, "amdgcn.perm", &[high, low, indices]);
        let [wants_sign, signs] = [(selectors, 3), (bytes, 7)].map(|(word, bit)| {
            let lowered = ir.binary("lshr", word, bit);
            let ones = ir.binary("and", lowered, 0x0101_0101);
            ir.binary("mul", ones, 0xff)
        });
        self.bit_select(wants_sign, signs, bytes)
    }
}
