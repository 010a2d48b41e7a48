//! The text of a layer.

use std::str::FromStr;

use winnow::{
    Parser,
    ascii::multispace0,
    combinator::{delimited, opt, separated},
    error::EmptyError,
    token::take_while,
};

use super::LayerError;
use crate::{Expression, expression::position_or_push, lower::rows::VECTOR};

const MOE: &str = "`moe(x, gate_up, down, experts, weights)`: five names, of which `gate_up` and `down` may be quantised, as `scaled(w, s)` is";
const QUANTIZE: &str = "`quantize(name or expression)` or `quantize(name or expression, block)`, with one matrix for a result and a block that is a power of two from 8 to 2^30";

/// The columns that share a scale, unless the text says otherwise, and in an expert layer.
pub(super) const DEFAULT_BLOCK: u32 = 128;

/// `moe(x, gate_up, down, experts, weights)`, or `quantize(name or expression, block)`.
///
/// ```
/// use kernkit_gemm::layer::LayerExpression;
///
/// let layer: LayerExpression = "moe(x, scaled(w1, s1), w2, ids, p)".parse()?;
/// assert_eq!(layer.operands(), ["x", "w1", "s1", "w2", "ids", "p"]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct LayerExpression(pub(super) Form);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Form {
    Moe(Box<Moe>),
    Quantize { source: Source, block: u32 },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Moe {
    pub(super) x: String,
    pub(super) gate_up: Weights,
    pub(super) down: Weights,
    pub(super) experts: String,
    pub(super) weights: String,
}

/// The experts' matrices of one product.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Weights {
    /// Such as `scaled`, unless they are plain.
    pub(super) format: Option<String>,
    /// At least one, and the codes first.
    pub(super) tensors: Vec<String>,
}

/// What is quantised.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Source {
    Array(String),
    Product(Box<Expression>),
}

impl LayerExpression {
    /// Whether a text is meant as one, and not as an [`Expression`].
    pub fn is_meant(mut text: &str) -> bool {
        (name, '(').parse_next(&mut text).is_ok_and(|(name, _)| ["moe", "quantize"].contains(&name))
    }

    /// The names of its operands, each once.
    pub fn operands(&self) -> Vec<&str> {
        let all: Vec<_> = match &self.0 {
            Form::Moe(moe) => {
                let matrices = moe.gate_up.tensors.iter().chain(&moe.down.tensors);
                [&moe.x].into_iter().chain(matrices).chain([&moe.experts, &moe.weights]).collect()
            }
            Form::Quantize { source: Source::Array(name), .. } => vec![name],
            Form::Quantize { source: Source::Product(expression), .. } => {
                expression.operands().iter().map(|operand| &operand.name).collect()
            }
        };
        let mut names = Vec::new();
        all.into_iter().for_each(|name| _ = position_or_push(&mut names, name.as_str()));
        names
    }

    /// The names of its results: `d`, and for `quantize` also `scales`.
    pub fn results(&self) -> &'static [&'static str] {
        if matches!(self.0, Form::Moe(_)) { &["d"] } else { &["d", "scales"] }
    }

    /// The name of an expert layer's ids.
    pub fn expert_ids(&self) -> Option<&str> {
        if let Form::Moe(moe) = &self.0 { Some(&moe.experts) } else { None }
    }
}

impl FromStr for LayerExpression {
    type Err = LayerError;

    fn from_str(text: &str) -> Result<Self, LayerError> {
        let mut rest = text;
        match (name, '(').parse_next(&mut rest) {
            Ok(("quantize", _)) => quantize(rest),
            _ => moe.parse(text).map_err(|_| LayerError::Notation(MOE)),
        }
        .map(Self)
    }
}

impl Weights {
    /// As the right side of a product, k x n.
    pub(super) fn right_side(&self) -> String {
        let tensors = self.tensors.join(", ");
        match self.format.as_deref() {
            None => format!("{tensors}.T"),
            Some(format @ ("scaled" | "mxfp4")) => format!("{format}({tensors}).T"),
            Some(format) => format!("{format}({tensors})"),
        }
    }
}

fn name<'t>(text: &mut &'t str) -> Result<&'t str, EmptyError> {
    let word = take_while(1.., |it: char| it.is_alphanumeric() || "_.".contains(it));
    delimited(multispace0, word, multispace0).parse_next(text)
}

fn weights(text: &mut &str) -> Result<Weights, EmptyError> {
    let tensors = delimited('(', separated(1..=4, name.map(String::from), ','), (')', multispace0));
    Ok(match (name, opt(tensors)).parse_next(text)? {
        (format, Some(tensors)) => Weights { format: Some(format.into()), tensors },
        (tensor, None) => Weights { format: None, tensors: vec![tensor.into()] },
    })
}

fn moe(text: &mut &str) -> Result<Form, EmptyError> {
    let own = || name.map(String::from);
    let arguments = (own(), ',', weights, ',', weights, ',', own(), ',', own());
    let (x, _, gate_up, _, down, _, experts, _, weights) =
        delimited((name.verify(|it: &str| it == "moe"), '('), arguments, (')', multispace0))
            .parse_next(text)?;
    Ok(Form::Moe(Moe { x, gate_up, down, experts, weights }.into()))
}

/// From after its opening bracket.
fn quantize(text: &str) -> Result<Form, LayerError> {
    let wrong = || LayerError::Notation(QUANTIZE);
    let inside = text.trim_end().strip_suffix(')').ok_or_else(wrong)?;
    let with_block =
        inside.rsplit_once(',').and_then(|(of, it)| Some((of, it.trim().parse::<i64>().ok()?)));
    let (of, block) = with_block.unwrap_or((inside, DEFAULT_BLOCK.into()));
    let suits = |block: &u32| block.is_power_of_two() && (VECTOR..=1 << 30).contains(block);
    let block = u32::try_from(block).ok().filter(suits).ok_or_else(wrong)?;
    let source = match name.parse(of) {
        Ok(name) => Source::Array(name.into()),
        Err(_) => Source::Product(of.parse::<Expression>()?.into()),
    };
    if let Source::Product(expression) = &source
        && !matches!(expression.results(), [only] if only.role == crate::Role::Matrix)
    {
        return Err(wrong());
    }
    Ok(Form::Quantize { source, block })
}
