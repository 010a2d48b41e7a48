//! The text of expressions: infix, with shared and large parts named `#n` on lines of their own.

use core_types::DataType;

use super::{MAX_NESTING, Parsed, Parser, Printer, Text, naming::Naming, scan::Scanner, word};
use crate::{
    ExprId, Type,
    expr::{Binary, Expr, Hardware, Scalar, Ternary, Unary},
};

/// Each operator and how tightly it binds, as in Rust. A symbol stands before its prefixes.
const INFIX: [(&str, Binary, u8); 14] = [
    ("*", Binary::Mul, 7),
    ("/", Binary::Div, 7),
    ("%", Binary::Rem, 7),
    ("+", Binary::Add, 6),
    ("-", Binary::Sub, 6),
    ("<<", Binary::Shl, 5),
    (">>", Binary::Shr, 5),
    ("&", Binary::And, 4),
    ("^", Binary::Xor, 3),
    ("|", Binary::Or, 2),
    ("<=", Binary::Le, 1),
    ("<", Binary::Lt, 1),
    ("==", Binary::Eq, 1),
    ("!=", Binary::Ne, 1),
];

const HARDWARE: [(&str, Hardware); 5] = [
    ("lane", Hardware::Lane),
    ("wave", Hardware::Wave),
    ("workgroup", Hardware::Workgroup),
    ("rank", Hardware::Rank),
    ("elected", Hardware::Elected),
];

#[derive(Clone, Copy, PartialEq)]
enum Function {
    One(Unary),
    Two(Binary),
    Three(Ternary),
}

/// `pack`, `unpack` and `pair_fma` take their element type first, as in `pack(bf16, a, b)`.
const FUNCTIONS: [(&str, Function); 23] = [
    ("neg", Function::One(Unary::Neg)),
    ("abs", Function::One(Unary::Abs)),
    ("not", Function::One(Unary::Not)),
    ("bool", Function::One(Unary::Cast(Type::Bool))),
    ("i32", Function::One(Unary::Cast(Type::I32))),
    ("i64", Function::One(Unary::Cast(Type::I64))),
    ("f32", Function::One(Unary::Cast(Type::F32))),
    ("round", Function::One(Unary::Round)),
    ("bitcast", Function::One(Unary::Bitcast)),
    ("ceil_log2", Function::One(Unary::CeilLog2)),
    ("exp2", Function::One(Unary::Exp2)),
    ("log2", Function::One(Unary::Log2)),
    ("recip", Function::One(Unary::Recip)),
    ("rsqrt", Function::One(Unary::Rsqrt)),
    ("round_tf32", Function::One(Unary::RoundTf32)),
    ("min", Function::Two(Binary::Min)),
    ("max", Function::Two(Binary::Max)),
    ("mul_high", Function::Two(Binary::MulHigh)),
    ("select", Function::Three(Ternary::Select)),
    ("fma", Function::Three(Ternary::Fma)),
    ("funnel_shift", Function::Three(Ternary::FunnelShift)),
    ("bit_select", Function::Three(Ternary::BitSelect)),
    ("permute_bytes", Function::Three(Ternary::PermuteBytes)),
];

impl Text for ExprId {
    fn print(&self, out: &mut Printer<'_>) {
        if !out.graph.exprs.contains(*self) {
            return out.put("?");
        }
        if out.depth_left.is_none() {
            out.define_parts(*self);
        }
        out.operand(*self, |_| true);
    }

    fn parse(input: &mut Parser<'_>) -> Parsed<Self> {
        input.infix(0, 0)
    }
}

impl Printer<'_> {
    /// Writes a line, before the current one, for each name in `id` that has none yet.
    fn define_parts(&mut self, id: ExprId) {
        let mut pending = vec![(id, false)];
        while let Some((id, parts_defined)) = pending.pop() {
            match self.namings[id] {
                Naming::Named(_) => {}
                Naming::Due if parts_defined => {
                    self.names += 1;
                    self.namings[id] = Naming::Named(self.names);
                    self.line_before(|out| {
                        out.operand(id, |_| true);
                        out.put(" = ");
                        out.operation(id);
                    });
                }
                naming => {
                    pending.extend((naming == Naming::Due).then_some((id, true)));
                    pending.extend(self.graph.exprs[id].operands().map(|id| (id, false)));
                }
            }
        }
    }

    /// Writes `id`, in parentheses if it is an operator that may not stand `bare`.
    fn operand(&mut self, id: ExprId, bare: impl Fn(u8) -> bool) {
        match self.namings[id] {
            Naming::Named(number) => self.show(format_args!("#{number}")),
            _ if self.depth_left == Some(0) && self.graph.exprs[id].operands().next().is_some() => {
                self.put("…")
            }
            _ if infix(self.graph.exprs[id]).is_none_or(|(_, power)| bare(power)) => {
                self.operation(id);
            }
            _ => {
                self.put("(");
                self.operation(id);
                self.put(")");
            }
        }
    }

    fn operation(&mut self, id: ExprId) {
        let (expr, depth_left) = (self.graph.exprs[id], self.depth_left);
        self.depth_left = depth_left.map(|depth| depth.saturating_sub(1));
        match expr {
            Expr::Constant(value) => self.literal(value),
            Expr::Param(param) => self.param(param),
            Expr::Var(var) => self.var(var),
            Expr::Hardware(which) => self.put(word(&HARDWARE, which)),
            Expr::Binary(_, a, b) if let Some((symbol, power)) = infix(expr) => {
                // Few readers know how the bit operators bind, so only arithmetic stands bare.
                let tighter = |inner: u8| inner > power && inner > 5 && (power == 1 || power > 5);
                self.operand(a, |inner| tighter(inner) || inner == power && power > 1);
                self.show(format_args!(" {symbol} "));
                self.operand(b, tighter);
            }
            Expr::Unary(Unary::Unpack(element), _) => self.call("unpack", Some(element), expr),
            Expr::Binary(Binary::Pack(element), ..) => self.call("pack", Some(element), expr),
            Expr::Ternary(Ternary::PairFma(element), ..) => {
                self.call("pair_fma", Some(element), expr)
            }
            Expr::Unary(op, _) => self.call(word(&FUNCTIONS, Function::One(op)), None, expr),
            Expr::Binary(op, ..) => self.call(word(&FUNCTIONS, Function::Two(op)), None, expr),
            Expr::Ternary(op, ..) => self.call(word(&FUNCTIONS, Function::Three(op)), None, expr),
        }
        self.depth_left = depth_left;
    }

    fn call(&mut self, name: &str, element: Option<DataType>, expr: Expr) {
        self.put(name);
        self.put("(");
        element.print(self);
        for (index, operand) in expr.operands().enumerate() {
            self.put(if index == 0 && element.is_none() { "" } else { ", " });
            self.operand(operand, |_| true);
        }
        self.put(")");
    }

    fn literal(&mut self, value: Scalar) {
        match value {
            Scalar::Bool(value) => self.show(value),
            Scalar::I32(value) => self.show(value),
            Scalar::I64(value) => self.show(format_args!("{value}L")),
            Scalar::F32(bits) => match f32::from_bits(bits) {
                value if value.is_finite() => self.show(format_args!("{value:?}")),
                _ => self.show(format_args!("0f{bits:08x}")),
            },
        }
    }
}

fn infix(expr: Expr) -> Option<(&'static str, u8)> {
    let Expr::Binary(op, ..) = expr else { return None };
    INFIX.iter().find(|(_, known, _)| *known == op).map(|&(symbol, _, power)| (symbol, power))
}

fn literal(numeral: &str) -> Option<Scalar> {
    if let Some(bits) = numeral.strip_prefix("0f") {
        u32::from_str_radix(bits, 16).ok().map(Scalar::F32)
    } else if let Some(digits) = numeral.strip_suffix(['L', 'l']) {
        digits.parse().ok().map(Scalar::I64)
    } else if numeral.contains(['.', 'e']) {
        numeral.parse::<f32>().ok().map(Scalar::from)
    } else {
        numeral.parse().ok().map(Scalar::I32)
    }
}

impl Parser<'_> {
    /// An expression whose operators bind more tightly than `floor`.
    fn infix(&mut self, floor: u8, depth: usize) -> Parsed<ExprId> {
        let mut left = self.primary(depth)?;
        while let Some(&(symbol, op, power)) = next_operator(self.line)
            && power > floor
        {
            self.line.eat(symbol);
            let right = self.infix(power, depth)?;
            left = self.graph.exprs.verbatim(Expr::Binary(op, left, right));
        }
        Ok(left)
    }

    fn primary(&mut self, depth: usize) -> Parsed<ExprId> {
        if depth > MAX_NESTING {
            return Err(format!("an expression nests more than {MAX_NESTING} deep in one line"));
        }
        let start = self.line;
        if self.line.eat("(") {
            let inner = self.infix(0, depth + 1)?;
            self.line.expect(")").map(|()| inner)
        } else if self.line.eat("#") {
            let number = self.line.integer()?;
            self.named.get(&number).copied().ok_or_else(|| format!("#{number} is not defined yet"))
        } else if self.line.eat("$") {
            let id = self.param()?;
            let param = &self.graph.signature.params[id];
            Ok(self.graph.exprs.param(id, param.ty, param.range))
        } else if matches!(start.peek(), Some(b'-' | b'0'..=b'9')) {
            let value = literal(self.line.numeral());
            let value = value.map_or_else(|| start.expected("a number (an I64 ends in L)"), Ok)?;
            Ok(self.graph.exprs.constant(value))
        } else if { start }.name().is_ok_and(|(_, number)| number.is_some()) {
            let var = self.var()?;
            Ok(self.graph.exprs.var(var, self.graph.vars[var].ty))
        } else if let Some(which) = self.line.lookup(&HARDWARE) {
            Ok(self.graph.hardware(which))
        } else if let Some(value) = self.line.lookup(&[("true", true), ("false", false)]) {
            Ok(self.graph.exprs.constant(Scalar::Bool(value)))
        } else {
            self.call(depth + 1)
        }
    }

    fn call(&mut self, depth: usize) -> Parsed<ExprId> {
        let (function, mut lead) = if let Some(function) = self.line.lookup(&FUNCTIONS) {
            (function, "(")
        } else if self.line.eat_word("unpack") {
            (Function::One(Unary::Unpack(self.after("(")?)), ",")
        } else if self.line.eat_word("pack") {
            (Function::Two(Binary::Pack(self.after("(")?)), ",")
        } else if self.line.eat_word("pair_fma") {
            (Function::Three(Ternary::PairFma(self.after("(")?)), ",")
        } else {
            return self.line.expected("an expression");
        };
        let mut operand = || {
            self.line.expect(std::mem::replace(&mut lead, ","))?;
            self.infix(0, depth)
        };
        let expr = match function {
            Function::One(op) => Expr::Unary(op, operand()?),
            Function::Two(op) => Expr::Binary(op, operand()?, operand()?),
            Function::Three(op) => Expr::Ternary(op, operand()?, operand()?, operand()?),
        };
        self.line.expect(")").map(|()| self.graph.exprs.verbatim(expr))
    }
}

fn next_operator(line: Scanner<'_>) -> Option<&'static (&'static str, Binary, u8)> {
    INFIX.iter().find(|(symbol, ..)| line.rest().starts_with(symbol))
}
