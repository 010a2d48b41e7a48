//! An expert layer on random operands, and its reference in `f64`.

use kgraph::number;
use rayon::prelude::*;

use super::{Checked, Mismatch, Operands, POISON, zeroed};
use crate::{
    Axis, DataType, Error, Executor, Problem,
    call::Array,
    layer::{Fusing, Layer, LayerError},
};

/// The tokens that are compared with the reference. All are checked to be finite.
const COMPARED_TOKENS: u64 = 8;
/// How many roundings of the tokens' type a token's error may come to.
const ROUNDINGS: f64 = 4.0;

/// An expert layer with plain weights, as a row of a list states it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LayerShape {
    /// The tokens, the columns of an expert's gate, and those of a token.
    pub size: [u64; 3],
    /// How many experts there are.
    pub experts: u64,
    /// How many each token chooses.
    pub topk: u64,
    /// The type of the tokens and of all weights.
    pub element: DataType,
}

/// Random operands of a [`LayerShape`], in which each token chooses evenly among the experts.
pub struct LayerOperands {
    shape: LayerShape,
    /// Those of `x @ gate_up.T`, and of a product with `down`.
    products: [Operands; 2],
    ids: Vec<i32>,
    weights: Vec<f32>,
    /// Of the layer that is checked or timed on them.
    pub fusing: Fusing,
}

impl LayerShape {
    /// The layer of row-major arrays.
    pub fn layer(&self) -> Result<Layer, LayerError> {
        let Self { size: [tokens, n, k], experts, topk, element } = *self;
        let operands = [
            ("x", &Array::dense(element, [tokens, k])),
            ("gate_up", &Array::dense(element, [experts, n.saturating_mul(2), k])),
            ("down", &Array::dense(element, [experts, k, n])),
            ("experts", &Array::dense(DataType::I32, [tokens, topk])),
            ("weights", &Array::dense(DataType::F32, [tokens, topk])),
        ];
        Layer::new(&"moe(x, gate_up, down, experts, weights)".parse()?, &operands)
    }
}

impl LayerOperands {
    /// For a shape that has a [layer](LayerShape::layer).
    pub fn random(shape: LayerShape) -> Result<Self, Error> {
        let LayerShape { size: [tokens, n, k], experts, topk, element } = shape;
        shape.layer()?;
        let product = |size, seed| -> Result<_, Error> {
            let expression = "grouped(a, ends)@b".parse().map_err(LayerError::Parse)?;
            let problem = Problem::builder(size, element).expression(expression);
            Operands::random(&problem.extent(Axis::Experts, experts).build()?, &[], seed)
        };
        let products = [product([tokens, 2 * n, k], 0)?, product([1, k, n], 1)?];
        let mut random = fastrand::Rng::with_seed(0);
        // A token repeats an expert only if there are too few.
        let own = |_| random.choose_multiple(0..experts as i32, topk.min(experts) as usize);
        let ids = (0..tokens).map(own).flat_map(|it| it.into_iter().cycle().take(topk as usize));
        let ids: Vec<_> = ids.collect();
        let weights = ids.iter().map(|_| random.f32() / topk as f32).collect();
        Ok(Self { shape, products, ids, weights, fusing: Fusing::default() })
    }

    /// Their shape.
    pub fn shape(&self) -> LayerShape {
        self.shape
    }

    pub(crate) fn layer(&self) -> Result<Layer, LayerError> {
        Ok(self.shape.layer()?.fusing(self.fusing))
    }

    /// In the order of the layer's operands.
    pub(crate) fn buffers(&self) -> [&[u8]; 5] {
        let side = |product: usize, side: usize| {
            let operands = &self.products[product];
            &operands.buffers()[operands.problem().expression.products[0].operands[side]][..]
        };
        let (ids, weights) = (bytemuck::cast_slice(&self.ids), bytemuck::cast_slice(&self.weights));
        [side(0, 0), side(0, 1), side(1, 1), ids, weights]
    }

    /// The bytes of the tokens, of the result, and of the experts that were chosen.
    pub fn bytes_moved(&self) -> u64 {
        let LayerShape { size: [tokens, n, k], element, .. } = self.shape;
        let chosen = self.ids.iter().collect::<rustc_hash::FxHashSet<_>>().len() as u64;
        (2 * tokens + 3 * chosen * n) * k * u64::from(element.bytes())
    }

    /// Runs the layer, and compares a spread of its tokens with the reference.
    pub fn check(&self, executor: &dyn Executor) -> Result<Checked, Error> {
        let LayerShape { size: [tokens, _, k], element, .. } = self.shape;
        let mut result = zeroed(tokens * k * u64::from(element.bytes()))?;
        result.fill(POISON);
        self.layer()?.run(executor, &self.buffers(), &mut [&mut result])?;
        if let Some(at) = self.values(&result).position(|value| !value.is_finite()) {
            return Err(Mismatch::Unwritten(at * element.bytes() as usize).into());
        }
        let rounding = match element {
            DataType::Bf16 => 2f64.powi(-8),
            DataType::F16 => 2f64.powi(-11),
            _ => 2f64.powi(-17),
        };
        let (count, mut squares) = (tokens.min(COMPARED_TOKENS), [0.0; 2]);
        for token in (0..count).map(|at| at * (tokens - 1) / (count - 1).max(1)) {
            let found: Vec<_> = self.row(&result, token, k).collect();
            let (expected, spread) = self.reference(token);
            let error = |column: usize| (found[column] - expected[column]).powi(2);
            let errors: f64 = (0..found.len()).map(error).sum();
            if errors > (ROUNDINGS * rounding).powi(2) * spread {
                let worst = (0..found.len()).max_by(|&a, &b| error(a).total_cmp(&error(b)));
                let column = worst.unwrap_or(0);
                let (at, found, expected) =
                    ([token, column as u64, 0], found[column], expected[column]);
                return Err(Mismatch::Value { at, found, expected }.into());
            }
            squares[0] += errors;
            squares[1] += expected.iter().map(|it| it * it).sum::<f64>();
        }
        let rel_error = (squares[0] / squares[1].max(f64::MIN_POSITIVE)).sqrt();
        Ok(Checked { rel_error, judged: [count * k; 2], sampled: None })
    }

    /// A token's result, and the sum of the squares of all its terms, by which its rounding errors go.
    fn reference(&self, token: u64) -> (Vec<f64>, f64) {
        let LayerShape { size: [_, n, k], topk, .. } = self.shape;
        let [x, gate_up, down, ..] = self.buffers();
        let x: Vec<_> = self.row(x, token, k).collect();
        // Below the least normal `F16`, errors no longer shrink with the terms.
        let (mut result, mut spread) = (vec![0.0; k as usize], k as f64 * 2f64.powi(-26));
        for pair in (token * topk..(token + 1) * topk).map(|pair| pair as usize) {
            let (expert, weight) = (self.ids[pair] as u64, f64::from(self.weights[pair]));
            let sum = |row| -> f64 {
                self.row(gate_up, expert * 2 * n + row, k).zip(&x).map(|(w, x)| w * x).sum()
            };
            let silu = |gate: f64| gate / (1.0 + (-gate).exp());
            let hidden = (0..n).into_par_iter().map(|row| weight * silu(sum(row)) * sum(n + row));
            let hidden: Vec<_> = hidden.collect();
            let column = |column| {
                let terms = self.row(down, expert * k + column, n).zip(&hidden).map(|(w, h)| w * h);
                terms.fold((0.0, 0.0), |(sum, squares), it| (sum + it, squares + it * it))
            };
            let columns: Vec<_> = (0..k).into_par_iter().map(column).collect();
            for (to, (sum, squares)) in result.iter_mut().zip(columns) {
                *to += sum;
                spread += squares;
            }
        }
        (result, spread)
    }

    fn row(&self, matrix: &[u8], row: u64, length: u64) -> impl Iterator<Item = f64> {
        let bytes = (length * u64::from(self.shape.element.bytes())) as usize;
        self.values(&matrix[row as usize * bytes..][..bytes])
    }

    fn values(&self, bytes: &[u8]) -> impl Iterator<Item = f64> {
        let element = self.shape.element;
        bytes.chunks(element.bytes() as usize).map(move |bytes| {
            let bits = bytes.iter().rfold(0, |bits, &byte| bits << 8 | u32::from(byte));
            number::decode(element, bits).into()
        })
    }
}
