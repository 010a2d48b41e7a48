//! The text of numbers, lists, ids and addresses.

use std::ops;

use core_types::DataType;

use super::{Parsed, Parser, Printer, Text, word};
use crate::{
    ControlTag, CoordinateTag, Id, MatrixShape, Source,
    expr::{Range, VarId, Vars},
    op::{Address, MatrixOperand, MemoryScope},
    signature::{BufferId, TensorMapId},
};

/// Implements [`Text`] from a body for each direction.
macro_rules! text {
    ($($type:ty: |$value:ident, $out:ident| $print:expr, |$input:ident| $parse:expr;)*) => {$(
        impl Text for $type {
            fn print(&self, $out: &mut Printer<'_>) {
                let $value = self;
                $print
            }
            fn parse($input: &mut Parser<'_>) -> Parsed<Self> {
                Ok($parse)
            }
        }
    )*};
}

text! {
    u32: |value, out| out.show(value), |input| input.line.integer()?;
    String: |value, out| out.string(value), |input| input.line.string()?;
    ControlTag: |tag, out| out.show(tag), |input| Self::new(input.tag()?);
    CoordinateTag: |tag, out| out.show(tag), |input| Self::new(input.tag()?);
    TensorMapId: |id, out| out.show(id.index()), |input| Self::from_index(u32::parse(input)? as usize);
    BufferId: |id, out| out.buffer(*id), |input| input.buffer()?;
    VarId: |id, out| out.var(*id), |input| input.var()?;
    bool: |value, out| out.show(value), |input| {
        let value = input.line.lookup(&[("true", true), ("false", false)]);
        value.map_or_else(|| input.line.expected("true or false"), Ok)?
    };
    DataType: |element, out| out.show(element), |input| {
        input.line.word().parse::<Self>().map_err(|error| error.to_string())?
    };
    ops::Range<u32>: |range, out| out.show(format_args!("{range:?}")), |input| {
        input.line.integer()?..input.after("..")?
    };
    Range: |range, out| out.show(format_args!("{}..={}", range.min, range.max)), |input| {
        let min = input.line.integer()?;
        input.line.expect("..=")?;
        Self::new(min, input.line.integer()?)
    };
    MatrixShape: |s, out| out.show(format_args!("{}x{}x{}", s.m, s.n, s.k)), |input| {
        Self { m: input.line.integer()?, n: input.after("x")?, k: input.after("x")? }
    };
    Source: |source, out| {
        out.string(&source.file);
        out.show(format_args!(":{}", source.line));
    }, |input| Self { file: input.line.string()?.into(), line: input.after(":")? };
    MatrixOperand: |operand, out| match operand {
        Self::Shared(matrix) => matrix.print(out),
        Self::Scaled(fragment) => {
            out.put("scaled ");
            fragment.print(out);
        }
        Self::Registers(vars, element) => {
            out.show(format_args!("{element} "));
            vars.print(out);
        }
    }, |input| match input.line.peek() {
        Some(b'(') => Self::Shared(Text::parse(input)?),
        _ if input.line.eat_word("scaled") => Self::Scaled(Text::parse(input)?),
        _ => {
            let element = Text::parse(input)?;
            Self::Registers(Text::parse(input)?, element)
        }
    };
    Vars: |vars, out| {
        out.var(vars.first);
        out.count(vars.len);
    }, |input| Self { first: input.var()?, len: input.count()? };
    Address: |at, out| {
        out.buffer(at.buffer);
        out.put("[");
        at.offset.print(out);
        out.field(&mut ", ", "rank", &at.rank);
        out.field(&mut ", ", "room", &at.room.filter(|_| out.depth_left.is_none()));
        out.put("]");
    }, |input| {
        let (buffer, offset) = (input.buffer()?, input.after("[")?);
        let rank = input.field("rank", Text::ABSENT)?;
        let room = input.field("room", Text::ABSENT)?;
        input.line.expect("]")?;
        Self { buffer, offset, rank, room }
    };
}

const SCOPES: [(&str, MemoryScope); 2] =
    [("Workgroup", MemoryScope::Workgroup), ("Cluster", MemoryScope::Cluster)];

impl Text for MemoryScope {
    const ABSENT: Option<Self> = Some(Self::Workgroup);

    fn is_absent(&self) -> bool {
        *self == Self::Workgroup
    }
    fn print(&self, out: &mut Printer<'_>) {
        out.put(word(&SCOPES, *self));
    }
    fn parse(input: &mut Parser<'_>) -> Parsed<Self> {
        input.line.lookup(&SCOPES).map_or_else(|| input.line.expected("Workgroup or Cluster"), Ok)
    }
}

impl<T: Text> Text for Option<T> {
    const ABSENT: Option<Self> = Some(None);

    fn is_absent(&self) -> bool {
        self.is_none()
    }
    fn print(&self, out: &mut Printer<'_>) {
        self.iter().for_each(|value| value.print(out));
    }
    fn parse(input: &mut Parser<'_>) -> Parsed<Self> {
        T::parse(input).map(Some)
    }
}

impl<T: Text> Text for Box<T> {
    fn print(&self, out: &mut Printer<'_>) {
        T::print(self, out);
    }
    fn parse(input: &mut Parser<'_>) -> Parsed<Self> {
        T::parse(input).map(Self::new)
    }
}

impl<T: Text> Text for Vec<T> {
    fn print(&self, out: &mut Printer<'_>) {
        print_list(self, out);
    }
    fn parse(input: &mut Parser<'_>) -> Parsed<Self> {
        input.line.expect("[")?;
        let mut items = Self::new();
        while !input.line.eat("]") {
            items.push(if items.is_empty() { T::parse(input)? } else { input.after(",")? });
        }
        Ok(items)
    }
}

/// A target's own lists, which live as long as the program so that targets can be `Copy`.
impl<T: Text> Text for &'static [T] {
    fn print(&self, out: &mut Printer<'_>) {
        print_list(self, out);
    }
    fn parse(input: &mut Parser<'_>) -> Parsed<Self> {
        Ok(Vec::parse(input)?.leak())
    }
}

fn print_list<T: Text>(items: &[T], out: &mut Printer<'_>) {
    out.put("[");
    for (index, item) in items.iter().enumerate() {
        out.put(if index == 0 { "" } else { ", " });
        item.print(out);
    }
    out.put("]");
}
