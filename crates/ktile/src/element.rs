//! Between values in registers and the packed words of a tensor's elements.

use std::ops::BitOr;

use kgraph::{
    DataType, Type, Value,
    expr::{Binary, Unary},
};

/// Whether registers can hold a tile of it.
pub(crate) fn is_held(element: DataType) -> bool {
    matches!(element.bits(), 8 | 16 | 32)
}

/// The type in which registers hold it.
pub(crate) fn register_type(element: DataType) -> Type {
    if element.is_integer() { Type::I32 } else { Type::F32 }
}

/// So many bits of an `I32`, from 1 to 32, from bit `first` on.
pub(crate) fn bit_field(word: Value<'_>, first: u32, count: u32, is_signed: bool) -> Value<'_> {
    let field = (word >> first) & (u32::MAX >> (32 - count)).cast_signed();
    // Shifts fill with zeros, so the sign is extended by arithmetic.
    let sign = if is_signed && count < 32 { 1 << (count - 1) } else { 0 };
    (field ^ sign) - sign
}

/// The `index`-th element of some `I32` words.
pub(crate) fn unpack<'k>(element: DataType, words: &[Value<'k>], index: u32) -> Value<'k> {
    let byte = index * element.bytes();
    let (word, first) = (words[byte as usize / 4], byte % 4 * 8);
    match element {
        DataType::I32 => word,
        DataType::I8 | DataType::U8 => bit_field(word, first, 8, element == DataType::I8),
        _ if element.bytes() == 4 => word.unary(Unary::Bitcast),
        _ => (word >> first).unary(Unary::Unpack(element)),
    }
}

/// The nearest value of an integer type, with ties to even, and 0 for a NaN.
fn saturate(element: DataType, value: Value<'_>) -> Value<'_> {
    let whole = match value.ty() {
        Type::F32 => value.unary(Unary::Round).cast(Type::I32),
        Type::I64 => value.max(i32::MIN).min(i32::MAX).cast(Type::I32),
        _ => value.cast(Type::I32),
    };
    match element {
        DataType::I8 => whole.max(-128).min(127),
        DataType::U8 => whole.max(0).min(255),
        _ => whole,
    }
}

/// `I32` words with these values, rounded, the first lowest.
pub(crate) fn pack<'k>(element: DataType, values: &[Value<'k>]) -> Vec<Value<'k>> {
    let words = values.chunks(4 / element.bytes().min(4) as usize);
    if element.is_integer() {
        let placed = |(index, &value): (u32, &Value<'k>)| {
            bit_field(saturate(element, value), 0, element.bits(), false) << (8 * index)
        };
        let word = |values: &[Value<'k>]| (0_u32..).zip(values).map(placed).reduce(BitOr::bitor);
        return words.filter_map(word).collect();
    }
    let float = |value: Value<'k>| value.cast(Type::F32);
    let pair = |values: &[Value<'k>]| {
        float(values[0]).binary(Binary::Pack(element), float(values[values.len() - 1]))
    };
    let word = |values: &[Value<'k>]| match values.split_at_checked(2) {
        _ if element == DataType::Tf32 => float(values[0]).unary(Unary::RoundTf32),
        _ if element.bytes() == 4 => float(values[0]).unary(Unary::Bitcast),
        Some((low, high @ [_, ..])) => pair(low) | pair(high) << 16,
        _ => pair(values),
    };
    words.map(word).collect()
}

/// The words of `run` of a row's values, from number `first`.
pub(crate) fn pack_run<'k>(
    element: DataType,
    row: &[Value<'k>],
    first: usize,
    run: usize,
) -> Vec<Value<'k>> {
    match row.get(first & !1..(first & !1) + 2) {
        // Conversions are slow, and one rounds two values.
        Some(pair) if run == 1 && element.bytes() < 4 && !element.is_integer() => {
            vec![pack(element, pair)[0] >> (first as u32 % 2 * 8 * element.bytes())]
        }
        _ => pack(element, &row[first..first + run]),
    }
}
