//! The functions of the notation.

use super::{Arithmetic, Formula, Function, Node, NodeId, Role};

const FUNCTIONS: [(&str, Function); 12] = [
    ("relu", Function::Relu),
    ("gelu", Function::Gelu),
    ("gelu_erf", Function::GeluErf),
    ("silu", Function::Silu),
    ("sigmoid", Function::Sigmoid),
    ("tanh", Function::Tanh),
    ("exp", Function::Exp),
    ("abs", Function::Abs),
    ("sqrt", Function::Sqrt),
    ("rsqrt", Function::Rsqrt),
    ("log", Function::Log),
    ("erf", Function::Erf),
];

/// A literal power up to this is multiplied out.
const MOST_FACTORS: f32 = 8.0;

impl Function {
    /// What stands before its parenthesis.
    pub(super) fn name(self) -> &'static str {
        FUNCTIONS.iter().find(|&&(_, known)| known == self).map_or("-", |&(name, _)| name)
    }
}

/// What a call is.
pub(super) enum Called {
    Value(NodeId),
    /// Of a value, by `Add`, `Max` or `Min`, to a result with this role.
    Reduction(NodeId, Arithmetic, Role),
}

/// Why no call of this name can be right, whatever its arguments are.
pub(super) fn refusal(name: &str) -> Option<String> {
    let is_known = FUNCTIONS.iter().any(|&(known, _)| known == name)
        || ["pow", "clamp", "where"].contains(&name)
        || reduction(name).is_some();
    let functions = FUNCTIONS.map(|(known, _)| known).join(", ");
    Some(match name {
        _ if is_known => return None,
        "amax" => "`amax` is unsupported; the largest magnitude is `max(abs(x))`".into(),
        "mean" => "`mean` is unsupported; divide inside a sum, as in `sum_n(x / 4096)`".into(),
        "softmax" | "layernorm" | "layer_norm" => {
            format!("`{name}` is unsupported, since a tile does not see whole rows")
        }
        _ => format!(
            "unknown function `{name}`; there are {functions}, min, max, pow, clamp and where, the reductions sum, min and max with `_m`, `_n` or neither, and beside `@` rmsnorm, scaled, gptq, awq, mxfp4 and grouped"
        ),
    })
}

/// A call of a name that has no [`refusal`].
pub(super) fn call(formula: &mut Formula, name: &str, of: &[NodeId]) -> Result<Called, String> {
    let function = FUNCTIONS.iter().find(|(known, _)| *known == name);
    let node = match (name, of, function, reduction(name)) {
        (_, &[x], Some(&(_, function)), _) => Node::Function(function, x),
        (_, &[x], _, Some((op, role))) => return Ok(Called::Reduction(x, op, role)),
        ("min", &[a, b], ..) => Node::Arithmetic(Arithmetic::Min, a, b),
        ("max", &[a, b], ..) => Node::Arithmetic(Arithmetic::Max, a, b),
        ("pow", &[base, exponent], ..) => return Ok(Called::Value(power(formula, base, exponent))),
        ("where", &[condition, then, otherwise], ..) => Node::Where(condition, then, otherwise),
        ("clamp", &[x, low, high], ..) => {
            let raised = formula.push(Node::Arithmetic(Arithmetic::Max, x, low));
            Node::Arithmetic(Arithmetic::Min, raised, high)
        }
        _ => {
            let takes = match name {
                "min" | "max" => "two arguments, or one to reduce",
                "sum" => "one argument; `sum_m` and `sum_n` add along one axis",
                "pow" => "two arguments",
                "where" | "clamp" => "three arguments",
                _ => "one argument",
            };
            return Err(format!("`{name}` takes {takes}"));
        }
    };
    Ok(Called::Value(formula.push(node)))
}

fn reduction(name: &str) -> Option<(Arithmetic, Role)> {
    let role = match name.get(3..)? {
        "" => Role::Scalar,
        "_n" => Role::PerRow,
        "_m" => Role::PerColumn,
        _ => return None,
    };
    let ops = [("sum", Arithmetic::Add), ("max", Arithmetic::Max), ("min", Arithmetic::Min)];
    ops.into_iter().find(|(known, _)| name.starts_with(known)).map(|(_, op)| (op, role))
}

/// Roots and small whole powers need no logarithm.
pub(super) fn power(formula: &mut Formula, base: NodeId, exponent: NodeId) -> NodeId {
    match formula.literal(exponent) {
        Some(0.5) => formula.push(Node::Function(Function::Sqrt, base)),
        Some(-0.5) => formula.push(Node::Function(Function::Rsqrt, base)),
        Some(-1.0) => {
            let one = formula.push(Node::Number(1f32.to_bits()));
            formula.push(Node::Arithmetic(Arithmetic::Div, one, base))
        }
        Some(count @ 1.0..=MOST_FACTORS) if count.fract() == 0.0 => (1..count as u32)
            .fold(base, |all, _| formula.push(Node::Arithmetic(Arithmetic::Mul, all, base))),
        _ => formula.push(Node::Arithmetic(Arithmetic::Pow, base, exponent)),
    }
}
