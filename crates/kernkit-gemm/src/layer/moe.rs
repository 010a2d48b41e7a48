//! The stages of an expert layer: sort, scatter the tokens, two grouped products, and combine.

use super::{
    LayerError,
    halves::halves,
    notation::{DEFAULT_BLOCK, Moe, Weights},
    stages::{LayerKernel, Placed, Stages, check_size, shape_error},
};
use crate::{DataType, call::Array, lower::rows::Scatter};

/// Each expert's workgroup reads all the ids.
const MOST_EXPERTS: u64 = 1 << 16;

/// What both products share.
struct Routing {
    ends: Placed,
    /// With axes (token, choice).
    sorted_rows: Placed,
    pairs: u64,
    /// That of the activations.
    element: DataType,
    /// No operand's name starts with it.
    prefix: String,
}

impl Stages<'_> {
    pub(super) fn moe(&mut self, moe: &Moe) -> Result<(), LayerError> {
        let (x, weights) = (self.float_operand(&moe.x)?, self.float_operand(&moe.weights)?);
        let &[tokens, width @ (1..)] = x.array.shape() else {
            return Err(shape_error(&moe.x, &x.array, "[tokens, k], with k above 0"));
        };
        let routing = self.route(moe, tokens, x.array.element())?;
        if weights.array.shape() != routing.sorted_rows.array.shape() {
            let needed = format!("{:?}, as `{}`", routing.sorted_rows.array.shape(), moe.experts);
            return Err(shape_error(&moe.weights, &weights.array, needed));
        }
        let sorted_rows = routing.sorted_rows.clone();
        let activations =
            self.activations(&routing, &moe.gate_up, vec![x, sorted_rows.clone()], width, false)?;
        let hidden = self.gate(&routing, moe, activations)?;
        let sorted = self.product(&routing, hidden, &moe.down)?;
        if sorted.array.shape() != [routing.pairs, width] {
            let name = &moe.down.tensors[0];
            let needed = format!("one that gives each token {width} columns, as `{}` has", moe.x);
            return Err(shape_error(name, &self.operand(name)?.array, needed));
        }
        let result = self.result(routing.element, &[tokens, width])?;
        self.kernel(LayerKernel::Combine, vec![sorted, sorted_rows, weights], vec![result]);
        if tokens == 0 {
            self.layer.stages.clear();
        }
        Ok(())
    }

    fn route(&mut self, moe: &Moe, tokens: u64, element: DataType) -> Result<Routing, LayerError> {
        let (ids, first) = (self.operand(&moe.experts)?, &moe.gate_up.tensors[0]);
        if ids.array.element() != DataType::I32 {
            let (name, found) = (moe.experts.clone(), ids.array.element());
            return Err(LayerError::Element { name, found, needed: "i32 or i64" });
        }
        let choices = match *ids.array.shape() {
            [own, choices] | [own, choices, 2] if own == tokens && choices > 0 => choices,
            _ => {
                let needed = format!("[{tokens}, topk] to match `{}`, with topk above 0", moe.x);
                return Err(shape_error(&moe.experts, &ids.array, needed));
            }
        };
        let experts = self.operand(first)?.array.shape().first().copied().unwrap_or(0);
        for matrices in [&moe.gate_up, &moe.down] {
            let (name, rank) = (
                &matrices.tensors[0],
                3 + usize::from(matrices.format.as_deref() == Some("mxfp4")),
            );
            let array = self.operand(name)?.array;
            let is_stack =
                array.shape().len() == rank && array.shape()[0] == experts && array.span() > 0;
            if !is_stack || experts > MOST_EXPERTS {
                let needed = format!(
                    "{rank} axes above 0, of which the first is that of the experts: at most {MOST_EXPERTS}, and as many as `{first}` has"
                );
                return Err(shape_error(name, &array, needed));
            }
        }
        let pairs = tokens.saturating_mul(choices);
        check_size(&moe.experts, [pairs, 1])?;
        let ends = self.layer.scratch(Array::dense(DataType::I32, [experts]));
        let sorted_rows = self.layer.scratch(Array::dense(DataType::I32, [tokens, choices]));
        self.kernel(LayerKernel::Route, vec![ids], vec![ends.clone(), sorted_rows.clone()]);
        let mut prefix = "sorted_".to_owned();
        while self.layer.arrays.iter().any(|(name, _)| name.starts_with(&prefix)) {
            prefix.push('_');
        }
        Ok(Routing { ends, sorted_rows, pairs, element, prefix })
    }

    /// The activations of `down`, from those of `gate_up`.
    fn gate(
        &mut self,
        routing: &Routing,
        moe: &Moe,
        from: Vec<Placed>,
    ) -> Result<Vec<Placed>, LayerError> {
        let (name, prefix) = (&moe.gate_up.tensors[0], &routing.prefix);
        let (both, width) = (self.operand(name)?.array, from[0].array.shape()[1]);
        if moe.gate_up.format.is_none() && (both.shape()[1] % 2, both.shape()[2]) != (0, width) {
            let needed = format!("[experts, 2n, {width}] to match `{}`", moe.x);
            return Err(shape_error(name, &both, needed));
        }
        let unsplit = self.layer.clone();
        let sums = self.product(routing, from.clone(), &moe.gate_up)?;
        let n = match *sums.array.shape() {
            [_, columns] if columns.is_multiple_of(2) => columns / 2,
            _ => {
                let needed = "one axis of experts, and as many rows for the gate as after it";
                return Err(shape_error(name, &both, needed));
            }
        };
        let tensors = moe.gate_up.tensors.iter().map(|name| self.operand(name));
        let tensors = tensors.collect::<Result<Vec<_>, _>>()?;
        let Some(halves) = halves(&moe.gate_up, &tensors, n) else {
            return self.activations(routing, &moe.down, vec![sums], n, true);
        };

        // The halves are two operands, and SwiGLU is their epilogue.
        self.layer = unsplit;
        let (left, mut named) = routing.left_side(from);
        let [gate, up] = [0, 1].map(|index| {
            let mut own = moe.gate_up.clone();
            for ((name, whole), halves) in own.tensors.iter_mut().zip(&tensors).zip(&halves) {
                if halves.is_some() {
                    *name = format!("{prefix}{}_{name}", ["gate", "up"][index]);
                }
                if named.iter().all(|(known, _)| known != name) {
                    named.push((
                        name.clone(),
                        halves.as_ref().map_or(whole, |it| &it[index]).clone(),
                    ));
                }
            }
            own.right_side()
        });
        let expression = format!("silu({left} @ {gate}) * ({left} @ {up})").parse()?;
        let hidden = self.call(&expression, named, routing.element)?;
        match self.takes_fp8(&moe.down)? {
            true => self.activations(routing, &moe.down, vec![hidden], n, false),
            false => Ok(vec![hidden]),
        }
    }

    /// Sorted rows of this width as `weights` take them: alone, or as fp8 with their scales. `from`
    /// has a matrix, and each pair's sorted row if that is the tokens'.
    fn activations(
        &mut self,
        routing: &Routing,
        weights: &Weights,
        from: Vec<Placed>,
        width: u64,
        is_gated: bool,
    ) -> Result<Vec<Placed>, LayerError> {
        let (pairs, block) = (routing.pairs, self.takes_fp8(weights)?.then_some(DEFAULT_BLOCK));
        check_size(&weights.tensors[0], [pairs, width])?;
        let element = if block.is_some() { DataType::E4m3 } else { routing.element };
        let mut to =
            vec![self.layer.scratch(Array::strided(
                element,
                [(pairs, width.next_multiple_of(16)), (width, 1)],
            ))];
        if let Some(block) = block {
            // A product reads the scales of neighbouring rows together.
            let axes = [(pairs, 1), (width.div_ceil(block.into()), pairs.next_multiple_of(4))];
            to.push(self.layer.scratch(Array::strided(DataType::F32, axes)));
        }
        let scatter = if from.len() > 1 { Scatter::All } else { Scatter::Nothing };
        let kernel = LayerKernel::Convert { is_gated, block, scatter };
        self.kernel(kernel, from, to.clone());
        Ok(to)
    }

    /// Whether they are block-scaled fp8, which the tensor cores multiply only with the like.
    fn takes_fp8(&self, weights: &Weights) -> Result<bool, LayerError> {
        let is_fp8 = self.operand(&weights.tensors[0])?.array.element().is_float8();
        Ok(is_fp8 && weights.format.as_deref() == Some("scaled"))
    }

    /// Each sorted row times its expert's matrix.
    fn product(
        &mut self,
        routing: &Routing,
        from: Vec<Placed>,
        weights: &Weights,
    ) -> Result<Placed, LayerError> {
        let (left, mut named) = routing.left_side(from);
        let expression = format!("{left} @ {}", weights.right_side()).parse()?;
        for name in &weights.tensors {
            named.push((name.clone(), self.operand(name)?));
        }
        Ok(self.call(&expression, named, routing.element)?)
    }
}

impl Routing {
    /// The text and the operands of sorted rows, which may have scales.
    fn left_side(&self, from: Vec<Placed>) -> (String, Vec<(String, Placed)>) {
        let [rows, scales, ends] =
            ["rows", "scales", "ends"].map(|name| format!("{}{name}", self.prefix));
        let text = if from.len() > 1 { format!("scaled({rows}, {scales})") } else { rows.clone() };
        let text = format!("grouped({text}, {ends})");
        (text, [rows, scales].into_iter().zip(from).chain([(ends, self.ends.clone())]).collect())
    }
}
