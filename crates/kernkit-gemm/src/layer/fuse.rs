//! Moves a layer's other work into its products, and their tables of tiles into its routing.

use super::{
    Layer,
    stages::{Kind, LayerKernel, Memory, Misalignment, Placed, Stage},
};
use crate::{
    DataType, Error, Hardware, Plan, Problem, Selector, Tensor,
    call::Array,
    command::{Fusion, Source, View},
    lower::{
        Slot, Spec,
        route::{self, RouteSpec},
        rows::{self, Scatter},
    },
    plan::Table,
    select::{Choice, FusedProduct},
};

/// A producer counts the tokens' vectors in 31 bits.
const MOST_GATHERED_BYTES: u64 = 1 << 35;

/// What a layer's products take over on `sm_90a`. `Some(true)` asks for it wherever a kernel can do it,
/// and `None` wherever that is expected to be faster.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Fusing {
    /// `gate_up`'s product reads the tokens where they lie.
    pub gather: Option<bool>,
    /// A product stores fp8 and its scales.
    pub quantize: Option<bool>,
    /// `down`'s product makes each token's weighted sum. That saves a launch, but is never expected
    /// to save time.
    pub combine: Option<bool>,
}

/// A layer's stages for one card and alignment.
pub(super) struct Fused {
    pub(super) layer: Layer,
    /// Of the products that are no calls any more, and their time together.
    pub(super) choices: Vec<Choice>,
    pub(super) estimate_us: f64,
}

struct Fuser<'f> {
    /// Its stages are those that are done.
    layer: Layer,
    selector: &'f Selector,
    misalignment: Misalignment<'f>,
    given: Option<&'f [Choice]>,
    chosen: Vec<(Choice, f64)>,
    /// What an expert layer's routing writes too.
    tokens: Option<Placed>,
    cleared: Option<Placed>,
    tables: Vec<(Table, Placed)>,
}

/// The stages around a product whose work it could take.
struct Neighbours<'s> {
    scatter: Option<Stage>,
    quantize: Option<(u32, &'s Stage)>,
    combine: Option<&'s Stage>,
}

/// A product's tensors, and those that its step has beside its problem's.
struct Tensors<'f> {
    /// Inputs, and outputs.
    placed: [Vec<Placed>; 2],
    views: Vec<(Slot, View)>,
    misalignment: Misalignment<'f>,
}

impl Layer {
    /// With the `given` choices, or else with the best.
    pub(super) fn fused(
        &self,
        selector: &Selector,
        misalignment: Misalignment<'_>,
        given: Option<&[Choice]>,
    ) -> Result<Fused, Error> {
        if !selector.hardware.target.has(kgraph::Feature::AsyncMatrix) {
            return Ok(Fused { layer: self.clone(), choices: Vec::new(), estimate_us: 0.0 });
        }
        let layer = Self { stages: Vec::new(), ..self.clone() };
        let mut fuser = Fuser {
            layer,
            selector,
            misalignment,
            given,
            chosen: Vec::new(),
            tokens: None,
            cleared: None,
            tables: Vec::new(),
        };
        let mut stages = self.stages.iter().peekable();
        while let Some(stage) = stages.next() {
            match fuser.product(stage, stages.peek().copied())? {
                None => fuser.layer.stages.push(stage.clone()),
                Some(Fusion { quantizes: None, combines: None, .. }) => {}
                Some(_) => _ = stages.next(),
            }
        }
        Ok(fuser.finish())
    }
}

impl Fuser<'_> {
    /// Adds the stage if it is a product that gains a fusion or a table, and says what it took over.
    fn product(&mut self, stage: &Stage, next: Option<&Stage>) -> Result<Option<Fusion>, Error> {
        let Kind::Call(call) = &stage.kind else { return Ok(None) };
        let Some((problem, positions)) = call.only_launch() else { return Ok(None) };
        let is_routed = self.routing().is_some();
        let inputs: Vec<_> = positions.iter().map(|&at| stage.inputs[at].clone()).collect();
        let neighbours = self.neighbours(next);
        let chosen = self.choose(&problem, &inputs, &neighbours)?;
        let Some(FusedProduct { mut plan, choice: choice @ (fusion, config), estimate_us, .. }) =
            chosen.filter(|it| is_routed || it.choice.0 != Fusion::NONE)
        else {
            return Ok(None);
        };

        self.chosen.push((choice, estimate_us));
        let misalignment = self.misalignment;
        let mut tensors =
            Tensors { placed: [inputs, stage.outputs.clone()], views: Vec::new(), misalignment };
        if is_routed && let Some(table) = plan.take_table() {
            let placed = self.layer.scratch(Array::dense(DataType::U8, [table.bytes]));
            tensors.read(Slot::Tiles, &placed);
            self.tables.push((table, placed));
        }
        if let Some(scatter) = neighbours.scatter.filter(|_| fusion.gathers) {
            let side = usize::from(config.swap);
            let (rows, x) = (problem.expression.products[0].operands[0], self.unscattered(scatter));
            tensors.views.push((Slot::Operand(side, 0), x.view(Source::Input(rows), misalignment)));
            tensors.placed[0][rows] = x;
        }
        if let Some((_, quantize)) = neighbours.quantize.filter(|_| fusion.quantizes.is_some()) {
            tensors.placed[1][0] = quantize.outputs[0].clone();
            tensors.write(rows::SCALES, &quantize.outputs[1]);
        }
        if let Some(combine) = neighbours.combine.filter(|_| fusion.combines.is_some()) {
            tensors.read(rows::SORTED_ROWS, &combine.inputs[1]);
            tensors.read(rows::WEIGHTS, &combine.inputs[2]);
            tensors.write(rows::TO, self.cleared.insert(combine.outputs[0].clone()));
        }
        if fusion.gathers || fusion.combines.is_some() {
            let array = Array::dense(DataType::I32, [problem.size[0]]);
            tensors
                .read(rows::TOKENS, self.tokens.get_or_insert_with(|| self.layer.scratch(array)));
        }
        self.layer.stages.push(tensors.stage(plan));
        Ok(Some(fusion))
    }

    fn routing(&self) -> Option<&Stage> {
        self.layer.stages.first().filter(|it| matches!(it.kind, Kind::Kernel(LayerKernel::Route)))
    }

    fn neighbours<'s>(&self, next: Option<&'s Stage>) -> Neighbours<'s> {
        let can_gather = |stage: &&Stage| match stage.kind {
            Kind::Kernel(LayerKernel::Convert { scatter: Scatter::All, block, .. }) => {
                let [(_, from), (element, to)] = stage.row_accesses(self.misalignment);
                let spans = [&stage.inputs[0], &stage.outputs[0]].map(|it| it.array.span());
                (from || block.is_some())
                    && to
                    && element.bytes() <= 2
                    && spans.into_iter().all(|bytes| bytes < MOST_GATHERED_BYTES)
            }
            _ => false,
        };
        let quantize = next.and_then(|stage| match stage.kind {
            Kind::Kernel(LayerKernel::Convert { is_gated: false, block, .. }) => {
                Some((block?, stage))
            }
            _ => None,
        });
        Neighbours {
            scatter: self.layer.stages.last().filter(can_gather).cloned(),
            quantize,
            combine: next.filter(|it| matches!(it.kind, Kind::Kernel(LayerKernel::Combine))),
        }
    }

    /// The way that misses the fewest wishes, then one that is tuned, and then the fastest.
    fn choose(
        &self,
        problem: &Problem,
        inputs: &[Placed],
        Neighbours { scatter, quantize, combine }: &Neighbours<'_>,
    ) -> Result<Option<FusedProduct>, Error> {
        let Fusing { gather, quantize: wish, combine: sum } = self.layer.fusing;
        // Unfused, an expert layer rounds once more, so m must not decide.
        let wishes =
            [gather, wish.or(self.selector.batch_invariant.then_some(true)), sum.or(Some(false))];
        let stages = [scatter.as_ref(), quantize.map(|it| it.1), *combine];
        let mut ways = Vec::new();
        for taken in (0..8).map(|bits| [1, 2, 4].map(|bit| bits & bit != 0)) {
            if (0..3).any(|at| taken[at] && (stages[at].is_none() || wishes[at] == Some(false))) {
                continue;
            }
            let fusion = Fusion {
                gathers: taken[0],
                quantizes: quantize.filter(|_| taken[1]).map(|it| it.0),
                combines: combine.filter(|_| taken[2]).map(|it| it.combine_spec(self.misalignment)),
            };
            let config = match self.given.map(|it| it.get(self.chosen.len())) {
                None => None,
                Some(Some(&(own, config))) if own == fusion => Some(config),
                Some(_) => continue,
            };
            let codes = stages[1].filter(|_| taken[1]).map(|it| &it.outputs[0]);
            let Some(problem) =
                codes.map_or(Some(problem.clone()), |it| storing(problem, &it.array))
            else {
                continue;
            };
            let misalignments: Vec<_> = inputs.iter().chain(codes).map(self.misalignment).collect();
            let Some(way) = self.selector.plan_fused(&problem, &misalignments, fusion, config)?
            else {
                continue;
            };
            let missed = (0..3).filter(|&at| wishes[at] == Some(true) && !taken[at]).count();
            let others = (0..3).filter_map(|at| Some(self.left_us(stages[at]?, taken[at])));
            ways.push(((missed, !way.is_tuned), way.estimate_us + others.sum::<f64>(), way));
        }
        Ok(ways.into_iter().min_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1))).map(|it| it.2))
    }

    /// What is left of a neighbour's launch. Tokens must still be quantised before they are gathered.
    fn left_us(&self, stage: &Stage, is_fused: bool) -> f64 {
        let Hardware { bandwidth, rates, .. } = &self.selector.hardware;
        let [from, to] = [&stage.inputs[0], &stage.outputs[0]].map(|it| it.array.span());
        let bytes = match stage.kind {
            _ if !is_fused => from + to,
            Kind::Kernel(LayerKernel::Convert {
                scatter: Scatter::All, block: Some(_), ..
            }) => from + from / 2,
            _ => return 0.0,
        };
        2.0 * rates.launch_us + bytes as f64 * 1e6 / *bandwidth as f64
    }

    /// The tokens as a product gathers them, in place of this last stage. Their scales stay sorted.
    fn unscattered(&mut self, mut stage: Stage) -> Placed {
        self.layer.stages.pop();
        let Kind::Kernel(LayerKernel::Convert { block: Some(_), scatter, .. }) = &mut stage.kind
        else {
            return stage.inputs.swap_remove(0);
        };
        *scatter = Scatter::Scales;
        let (sorted, tokens) = (&stage.outputs[0].array, stage.inputs[0].array.shape()[0]);
        let axes = [(tokens, sorted.strides()[0]), (sorted.shape()[1], 1)];
        let codes = self.layer.scratch(Array::strided(sorted.element(), axes));
        stage.outputs[0] = codes.clone();
        self.layer.stages.push(stage);
        codes
    }

    /// Completes the routing, and frees the scratch memory that no stage has any more.
    fn finish(mut self) -> Fused {
        if let Some(stage) = self.routing() {
            let (misalignment, placed) =
                (self.misalignment, [stage.inputs.clone(), stage.outputs.clone()]);
            let spec = RouteSpec {
                writes_tokens: self.tokens.is_some(),
                clears: self.cleared.as_ref().map(|it| it.array.element()),
                ..stage.route_spec(misalignment)
            };
            let spec = Spec::Route(self.selector.hardware.target, spec);
            let plan = LayerKernel::Route.plan_of(spec, stage, misalignment);
            let mut tensors = Tensors { placed, views: Vec::new(), misalignment };
            self.tokens.iter().for_each(|it| tensors.write(route::TOKENS, it));
            self.cleared.iter().for_each(|it| tensors.write(route::RESULT, it));
            self.tables
                .iter()
                .enumerate()
                .for_each(|(at, it)| tensors.write(route::table(at), &it.1));
            let tables: Vec<_> = self.tables.iter().map(|it| it.0).collect();
            self.layer.stages[0] = tensors.stage(plan.with_tables(&tables));
        }
        let Layer { scratch_bytes, stages, .. } = &mut self.layer;
        for (index, bytes) in scratch_bytes.iter_mut().enumerate() {
            if stages.iter().flat_map(Stage::tensors).all(|it| it.memory != Memory::Scratch(index))
            {
                *bytes = 0;
            }
        }
        let (choices, times): (_, Vec<f64>) = self.chosen.into_iter().unzip();
        Fused { layer: self.layer, choices, estimate_us: times.iter().sum() }
    }
}

impl Tensors<'_> {
    fn read(&mut self, slot: Slot, placed: &Placed) {
        self.views
            .push((slot, placed.view(Source::Input(self.placed[0].len()), self.misalignment)));
        self.placed[0].push(placed.clone());
    }

    fn write(&mut self, slot: Slot, placed: &Placed) {
        self.views
            .push((slot, placed.view(Source::Output(self.placed[1].len()), self.misalignment)));
        self.placed[1].push(placed.clone());
    }

    fn stage(self, plan: Plan) -> Stage {
        let [inputs, outputs] = self.placed;
        Stage {
            kind: Kind::Plan(plan.with_views(self.views, inputs.len()).into()),
            inputs,
            outputs,
        }
    }
}

/// A problem with a row-major result, storing to this matrix of all its rows instead.
fn storing(problem: &Problem, to: &Array) -> Option<Problem> {
    let (&[rows, n], &[pitch, step]) = (to.shape(), to.strides()) else { return None };
    let is_same = n > 1 && [problem.size[0] * problem.batch, problem.size[1]] == [rows, n];
    let [down, _, batch_stride] = problem.d.all_strides().map(|it| it / n.max(1) * pitch);
    let d = Tensor { element: to.element(), strides: [down, step], batch_stride };
    is_same.then(|| Problem { d, ..problem.clone() })
}
