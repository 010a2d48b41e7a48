//! YAML's scalars without quotes.

use std::borrow::Cow;

use super::Value;

/// What an unquoted scalar means.
#[inline]
pub(super) fn resolve(text: Cow<'_, str>) -> Value<'_> {
    let number = |text: &str| match (text.parse(), text) {
        (Ok(whole), _) => Some(Value::Int(whole)),
        (_, ".inf" | "+.inf") => Some(Value::Float(f64::INFINITY)),
        (_, "-.inf") => Some(Value::Float(f64::NEG_INFINITY)),
        (_, ".nan") => Some(Value::Float(f64::NAN)),
        _ if text.ends_with(char::is_alphabetic) => None,
        _ => text.parse().map(Value::Huge).or_else(|_| text.parse().map(Value::Float)).ok(),
    };
    match text.as_bytes() {
        [b'0'..=b'9' | b'-' | b'+' | b'.', ..] => number(&text).unwrap_or(Value::Text(text)),
        b"true" | b"True" | b"TRUE" | b"yes" | b"Yes" | b"on" | b"On" => Value::Bool(true),
        b"false" | b"False" | b"FALSE" | b"no" | b"No" | b"off" | b"Off" => Value::Bool(false),
        b"" | b"~" | b"null" | b"Null" | b"NULL" => Value::Null,
        _ => Value::Text(text),
    }
}
