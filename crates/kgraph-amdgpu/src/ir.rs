//! A function of LLVM IR as it is being written: typed values, blocks and instructions.

use std::{
    collections::BTreeSet,
    fmt::{self, Display},
};

use kgraph::{Type, expr::Scalar};
use rustc_hash::FxHashMap;

/// A scalar type, or a vector of several.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Ty {
    element: &'static str,
    pub(crate) len: u32,
}

impl Ty {
    pub(crate) const BOOL: Self = Self::named("i1");
    pub(crate) const I8: Self = Self::named("i8");
    pub(crate) const I16: Self = Self::named("i16");
    pub(crate) const I32: Self = Self::named("i32");
    pub(crate) const I64: Self = Self::named("i64");
    pub(crate) const F16: Self = Self::named("half");
    pub(crate) const BF16: Self = Self::named("bfloat");
    pub(crate) const F32: Self = Self::named("float");
    pub(crate) const F64: Self = Self::named("double");
    pub(crate) const GLOBAL: Self = Self::named("ptr addrspace(1)");
    pub(crate) const SHARED: Self = Self::named("ptr addrspace(3)");
    pub(crate) const CONSTANT: Self = Self::named("ptr addrspace(4)");
    pub(crate) const VOID: Self = Self::named("void");

    pub(crate) const fn named(element: &'static str) -> Self {
        Self { element, len: 1 }
    }

    pub(crate) const fn times(self, len: u32) -> Self {
        Self { len, ..self }
    }

    pub(crate) fn zero(self) -> Value {
        self.literal("zeroinitializer")
    }

    pub(crate) const fn literal(self, text: &'static str) -> Value {
        Value { ty: self, name: Name::Text(text) }
    }

    pub(crate) fn int(self, value: i64) -> Value {
        Value { ty: self, name: Name::Integer(value) }
    }
}

impl From<Type> for Ty {
    fn from(ty: Type) -> Self {
        match ty {
            Type::Bool => Self::BOOL,
            Type::I32 => Self::I32,
            Type::I64 => Self::I64,
            Type::F32 => Self::F32,
        }
    }
}

impl Display for Ty {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.len {
            1 => f.write_str(self.element),
            len => write!(f, "<{len} x {}>", self.element),
        }
    }
}

/// An operand, which is displayed with its type.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Value {
    pub(crate) ty: Ty,
    pub(crate) name: Name,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Name {
    /// The result of this line.
    Line(usize),
    Integer(i64),
    /// The bits of an `f32`.
    Float(u32),
    Text(&'static str),
}

impl From<Scalar> for Value {
    fn from(scalar: Scalar) -> Self {
        let name = match scalar {
            Scalar::F32(bits) => Name::Float(bits),
            _ => Name::Integer(scalar.as_int().unwrap_or_default()),
        };
        Self { ty: scalar.ty().into(), name }
    }
}

impl From<i32> for Value {
    fn from(value: i32) -> Self {
        Scalar::I32(value).into()
    }
}

impl From<f32> for Value {
    fn from(value: f32) -> Self {
        Scalar::from(value).into()
    }
}

impl Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.ty, self.name)
    }
}

impl Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Line(line) => write!(f, "{RESULT}{line}"),
            Self::Integer(value) => value.fmt(f),
            // A float is written as a double, which a signalling NaN would not survive.
            Self::Float(bits) if f32::from_bits(bits).is_nan() => {
                write!(f, "bitcast (i32 {} to float)", bits.cast_signed())
            }
            Self::Float(bits) => write!(f, "0x{:016X}", f64::from(f32::from_bits(bits)).to_bits()),
            Self::Text(text) => f.write_str(text),
        }
    }
}

/// What the name of each result starts with.
const RESULT: &str = "%v";

#[derive(Clone, Copy)]
pub(crate) struct Block(u32);

impl Display for Block {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "%b{}", self.0)
    }
}

struct Line {
    text: String,
    /// Whether it stays even if nothing uses its result.
    has_effect: bool,
}

#[derive(Default)]
pub(crate) struct Function {
    lines: Vec<Line>,
    blocks: u32,
    current: u32,
    pub(crate) declarations: BTreeSet<String>,
    /// The pure instructions that dominate this point, and the order in which they came.
    known: FxHashMap<String, Value>,
    history: Vec<String>,
}

impl Function {
    /// An instruction without a result.
    pub(crate) fn run(&mut self, text: impl Display) {
        self.lines.push(Line { text: format!("  {text}"), has_effect: true });
    }

    /// An instruction that reads or writes memory, or involves other lanes.
    pub(crate) fn effect(&mut self, ty: Ty, text: impl Display) -> Value {
        self.define(ty, text, true)
    }

    /// An instruction that depends on its operands alone, unless the same one dominates it.
    pub(crate) fn pure(&mut self, ty: Ty, text: String) -> Value {
        if let Some(&value) = self.known.get(&text) {
            return value;
        }
        let value = self.define(ty, &text, false);
        self.history.push(text.clone());
        self.known.insert(text, value);
        value
    }

    fn define(&mut self, ty: Ty, text: impl Display, has_effect: bool) -> Value {
        let name = Name::Line(self.lines.len());
        self.lines.push(Line { text: format!("  {name} = {text}"), has_effect });
        Value { ty, name }
    }

    pub(crate) fn mark(&self) -> usize {
        self.history.len()
    }

    pub(crate) fn forget_since(&mut self, mark: usize) {
        self.history.drain(mark..).for_each(|text| _ = self.known.remove(&text));
    }

    pub(crate) fn binary(&mut self, op: &str, a: Value, b: impl Into<Value>) -> Value {
        self.pure(a.ty, format!("{op} {a}, {}", b.into().name))
    }

    pub(crate) fn compare(&mut self, test: &str, a: Value, b: impl Into<Value>) -> Value {
        self.pure(Ty::BOOL.times(a.ty.len), format!("{test} {a}, {}", b.into().name))
    }

    pub(crate) fn select(&mut self, condition: Value, a: Value, b: Value) -> Value {
        self.pure(a.ty, format!("select {condition}, {a}, {b}"))
    }

    pub(crate) fn cast(&mut self, op: &str, value: Value, ty: Ty) -> Value {
        if value.ty == ty { value } else { self.pure(ty, format!("{op} {value} to {ty}")) }
    }

    pub(crate) fn bitcast(&mut self, value: Value, ty: Ty) -> Value {
        self.cast("bitcast", value, ty)
    }

    pub(crate) fn offset(&mut self, pointer: Value, bytes: Value) -> Value {
        self.pure(pointer.ty, format!("getelementptr i8, {pointer}, {bytes}"))
    }

    pub(crate) fn extract(&mut self, vector: Value, index: u32) -> Value {
        match vector.ty.len {
            1 => vector,
            _ => self.pure(vector.ty.times(1), format!("extractelement {vector}, i32 {index}")),
        }
    }

    /// A vector of one or more values of one type.
    pub(crate) fn vector(&mut self, elements: &[Value]) -> Value {
        let ty = elements[0].ty.times(elements.len() as u32);
        match elements {
            &[scalar] => scalar,
            _ => elements.iter().enumerate().fold(ty.literal("poison"), |vector, (index, it)| {
                self.pure(ty, format!("insertelement {vector}, {it}, i32 {index}"))
            }),
        }
    }

    /// The text of a call of an intrinsic, which is declared.
    pub(crate) fn call(&mut self, ty: Ty, name: impl Display, arguments: &[Value]) -> String {
        let types = list(arguments.iter().map(|argument| argument.ty));
        self.declarations.insert(format!("declare {ty} @llvm.{name}({types})\n"));
        format!("call {ty} @llvm.{name}({})", list(arguments))
    }

    /// A call of a pure intrinsic.
    pub(crate) fn intrinsic(&mut self, ty: Ty, name: impl Display, arguments: &[Value]) -> Value {
        let call = self.call(ty, name, arguments);
        self.pure(ty, call)
    }

    /// A call of an intrinsic without a result.
    pub(crate) fn run_intrinsic(&mut self, name: &str, arguments: &[Value]) {
        let call = self.call(Ty::VOID, name, arguments);
        self.run(call);
    }

    pub(crate) fn new_block(&mut self) -> Block {
        self.blocks += 1;
        Block(self.blocks)
    }

    pub(crate) fn start(&mut self, block: Block) {
        self.current = block.0;
        self.lines.push(Line { text: format!("b{}:", block.0), has_effect: true });
    }

    /// Ends the block, and returns it.
    pub(crate) fn jump(&mut self, to: Block) -> Block {
        self.run(format_args!("br label {to}"));
        Block(self.current)
    }

    /// Ends the block, and returns it.
    pub(crate) fn jump_if(&mut self, condition: Value, [then, otherwise]: [Block; 2]) -> Block {
        self.run(format_args!("br {condition}, label {then}, label {otherwise}"));
        Block(self.current)
    }

    pub(crate) fn phi(&mut self, value: Value, from: Block) -> Value {
        self.define(value.ty, format_args!("phi {} [{}, {from}]", value.ty, value.name), false)
    }

    pub(crate) fn add_incoming(&mut self, phi: Value, value: Value, from: Block) {
        if let Name::Line(line) = phi.name {
            self.lines[line].text += &format!(", [{}, {from}]", value.name);
        }
    }

    /// The blocks, without the results that no effect needs: `llc` keeps registers for some cycles
    /// of dead phis.
    pub(crate) fn body(&self) -> String {
        let mut is_live: Vec<_> = self.lines.iter().map(|line| line.has_effect).collect();
        let mut pending: Vec<_> = (0..is_live.len()).filter(|&line| is_live[line]).collect();
        while let Some(line) = pending.pop() {
            for rest in self.lines[line].text.split(RESULT).skip(1) {
                let digits = rest.bytes().take_while(u8::is_ascii_digit);
                let used = digits.fold(0, |number, digit| 10 * number + usize::from(digit - b'0'));
                if !std::mem::replace(&mut is_live[used], true) {
                    pending.push(used);
                }
            }
        }
        let live = self.lines.iter().zip(is_live).filter(|&(_, is_live)| is_live);
        ["b0:\n"].into_iter().chain(live.flat_map(|(line, _)| [&line.text, "\n"])).collect()
    }
}

pub(crate) fn list(items: impl IntoIterator<Item: ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}
