//! An expression's gradient, as dictionaries.

use kernkit_gemm::{GradientStep, ProductGradient, Role};
use pyo3::{exceptions::PyNotImplementedError, prelude::*};

use crate::{error::Result, request::parse};

#[derive(IntoPyObject)]
pub(crate) struct Gradient {
    uses: Vec<Use>,
    seeds: Vec<Seed>,
    steps: Vec<Step>,
    products: Vec<Product>,
}

#[derive(IntoPyObject)]
struct Use {
    name: String,
    role: &'static str,
    transposed: bool,
    adjoints: Vec<String>,
}

#[derive(IntoPyObject)]
struct Seed {
    product: usize,
    /// The axes that the result reduces, counted from the end.
    reduced: Vec<i8>,
    extreme: Option<(bool, Step)>,
}

#[derive(IntoPyObject)]
struct Step {
    text: String,
    reads: Vec<String>,
    numbers: Vec<(String, f32)>,
    results: Vec<String>,
    product: usize,
}

#[derive(IntoPyObject)]
struct Product {
    left: usize,
    right: usize,
    norm: Option<(Option<usize>, f32)>,
    adjoint: Option<String>,
}

/// For the operands with the names `wanted`, and a loss that depends on the results that are `used`.
#[pyfunction]
pub(crate) fn gradient(
    expr: &str,
    numbers: Vec<(String, f32)>,
    wanted: Vec<String>,
    used: Vec<bool>,
) -> Result<Gradient> {
    let numbers: Vec<_> = numbers.into_iter().map(|(name, it)| (name, it.to_bits())).collect();
    let expression = parse(expr, &numbers)?;
    let is_wanted =
        Vec::from_iter(expression.operands().iter().map(|it| wanted.contains(&it.name)));
    let gradient = expression.gradient(&is_wanted, &used).map_err(|error| {
        let cause =
            format!("`{expr}` has no gradient, since that is an expression of {}", error.cause);
        PyNotImplementedError::new_err(cause)
    })?;
    let uses = expression.operands().iter().zip(gradient.operands).map(|(operand, adjoints)| Use {
        name: operand.name.clone(),
        role: match operand.role {
            Role::Left | Role::Matrix => "matrix",
            Role::Right => "right",
            Role::PerRow => "column",
            _ => "row",
        },
        transposed: operand.transposed,
        adjoints,
    });
    let seeds = expression.results().iter().zip(gradient.results).map(|(result, seed)| {
        let axes = [-2, -1].into_iter().zip(result.role.shape([0; 3]));
        Seed {
            product: seed.product,
            reduced: axes.filter_map(|(axis, size)| (size == 1).then_some(axis)).collect(),
            extreme: seed.extreme.map(|(is_max, step)| (is_max, step.into())),
        }
    });
    let product = |ProductGradient { operands: [left, right], norm, adjoint }| Product {
        left,
        right,
        norm,
        adjoint,
    };
    Ok(Gradient {
        uses: uses.collect(),
        seeds: seeds.collect(),
        steps: gradient.steps.into_iter().map(Step::from).collect(),
        products: gradient.products.into_iter().map(product).collect(),
    })
}

impl From<GradientStep> for Step {
    fn from(GradientStep { text, reads, numbers, results, product }: GradientStep) -> Self {
        Self { text, reads, numbers, results, product }
    }
}
