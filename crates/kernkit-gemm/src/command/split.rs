//! Splits a problem into launches: its norms and decodings, and as few launches of products as can do it.

use std::rc::Rc;

use kgraph::Feature;
use scratch::Allocator;

use super::{
    Command, Concatenation, Decode, Encoding, Factor, Fusion, Gather, K_AXIS, Order, Output,
    Prepacking, View,
    encoding::{self, OuterScales},
};
use crate::{
    Axis, DataType, Error, MAX_INT8_K, MAX_SIZE, Problem, Selector,
    expression::{Arithmetic, Formula, Node, Product, RmsNorm, position_or_push},
    lower::{EncodingSpec, has_mfma},
};

/// What computes a problem, in order.
#[derive(Clone, Debug, Default)]
pub(crate) struct Split {
    pub(crate) norms: Vec<Norm>,
    pub(crate) decodes: Vec<Decode>,
    pub(crate) orders: Vec<Order>,
    pub(crate) prepackings: Vec<Prepacking>,
    pub(crate) gathers: Vec<Gather>,
    /// The results that reduce no elements, and so are their operation's identity.
    pub(crate) empty_reductions: Vec<(Arithmetic, View)>,
    /// The last has the most work of those that give results, unless it reduces a grouped one's.
    pub(crate) commands: Vec<Command>,
}

/// RMSNorm of each row, into scratch memory.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Norm {
    pub(crate) from: View,
    pub(crate) weight: Option<View>,
    /// The bits of an `f32`.
    pub(crate) epsilon: u32,
    pub(crate) to: View,
}

struct Splitter<'s> {
    selector: &'s Selector,
    problem: Rc<Problem>,
    /// Of the inputs and then the results.
    views: Vec<View>,
    allocator: Allocator,
    split: Split,
    /// The commands that reduce what grouped ones have stored.
    reductions: Vec<Command>,
}

impl Split {
    /// For a valid problem. `misalignments` has the inputs' and then the results'.
    pub(crate) fn new(
        selector: &Selector,
        problem: &Problem,
        misalignments: &[u8],
    ) -> Result<Self, Error> {
        let mut splitter = Splitter {
            selector,
            problem: Rc::new(problem.clone()),
            views: View::all_of(problem, misalignments),
            allocator: Allocator::new(),
            split: Self::default(),
            reductions: Vec::new(),
        };
        let mut commands = Vec::<Command>::new();
        for n in (0..=problem.other_n.len()).map(Axis::N) {
            let Some(command) = splitter.results_with(n)? else { continue };
            match commands.iter_mut().find(|earlier| earlier.can_have_beside(&command)) {
                Some(earlier) => earlier.put_beside(command),
                None => commands.push(command),
            }
        }
        commands.sort_by_key(|it| it.operands[1].iter().map(View::dense_bytes).sum::<u64>());
        let Splitter { mut split, allocator, reductions, .. } = splitter;
        let complete = |it| Command { allocator: allocator.clone(), ..it }.normalised();
        split.commands =
            split.commands.into_iter().chain(commands).chain(reductions).map(complete).collect();
        Ok(split)
    }
}

impl Splitter<'_> {
    /// The command of the results that have this n, if they have elements.
    fn results_with(&mut self, n: Axis) -> Result<Option<Command>, Error> {
        let problem = Rc::clone(&self.problem);
        let results = problem.expression.results().iter().zip(&self.views[problem.inputs.len()..]);
        let results: Vec<_> =
            results.filter(|(it, _)| it.n == n).map(|(it, &to)| (it, to)).collect();
        let sizes = [problem.size[0], problem.extent(n), problem.batch];
        if sizes.contains(&0) || results.is_empty() {
            let wanted = results.iter().filter(|(_, to)| to.dense_bytes() > 0 && problem.batch > 0);
            self.split
                .empty_reductions
                .extend(wanted.filter_map(|(it, to)| Some((it.reduction?, *to))));
            return Ok(None);
        }

        let k_of =
            |product: usize| problem.extents(problem.expression.products[product].operands[0])[1];
        let mut used = Vec::new();
        for product in results.iter().flat_map(|(it, _)| it.formula.products()) {
            if k_of(product) > 0 {
                position_or_push(&mut used, product);
            }
        }
        used.sort_by_key(|&product| std::cmp::Reverse(k_of(product)));
        let factors = used.iter().map(|&it| self.factors(problem.expression.products[it]));
        let (factors, outer_scales): (Vec<_>, Vec<_>) = factors.collect::<Result<_, _>>()?;
        // A weight whose rows are reordered may have more than k.
        let depth = |[(left, encoding), _]: &[Factor; 2]| left.sizes[1] * encoding.packing[1];
        let mut command = self.command(sizes, factors.first().map_or(0, depth));

        // What each product of the expression becomes.
        let mut leaves = vec![Node::ZERO; problem.expression.products.len()];
        let adds_all = |formula: &Formula| {
            formula.only_adds_products()
                && used.iter().all(|&it| formula.products().any(|own| own == it))
        };
        // One main loop takes only products whose operands are stored alike.
        let kind =
            |pair: &[Factor; 2]| pair.map(|(view, it)| (view.element, EncodingSpec::new(&it)));
        let is_plain = |[(a, left), (b, right)]: &[Factor; 2]| {
            [*left, *right] == [Encoding::PLAIN; 2] && a.element_bytes() == b.element_bytes()
        };
        let is_exact = factors.first().is_some_and(|pair| pair[0].0.element == DataType::I8);
        let most_k = if is_exact { MAX_INT8_K } else { MAX_SIZE / 2 };
        let is_concatenated = used.len() > 1
            && command.may_concatenate()
            && outer_scales.iter().all(Vec::is_empty)
            && factors.iter().all(|pair| is_plain(pair) && kind(pair) == kind(&factors[0]))
            && used.iter().map(|&product| k_of(product)).sum::<u64>() <= most_k
            && results.iter().all(|(it, _)| adds_all(&it.formula));
        if is_concatenated {
            for (&product, pair) in used.iter().zip(factors) {
                for (side, (view, encoding)) in pair.into_iter().enumerate() {
                    command.operands[side].push(view);
                    command.encodings[side].push(encoding);
                }
                leaves[product] = Node::Number((-0f32).to_bits());
            }
            let lengths = used.iter().map(|&product| k_of(product)).collect();
            command.concatenation = Some(Concatenation { axis: K_AXIS, lengths });
            (command.products, leaves[used[0]]) = (vec![[0; 2]], Node::Product(0));
        } else {
            for (&product, pair) in used.iter().zip(&factors) {
                leaves[product] =
                    match depth(pair) == command.k && kind(pair) == kind(&factors[0]) {
                        true => command.product(*pair),
                        false => command
                            .epilogue_operand([true; 2], self.ahead(*pair, sizes, depth(pair))?),
                    };
            }
        }

        for (result, to) in results {
            let formula =
                result.formula.expand(result.formula.root(), |leaf, formula| match leaf {
                    Node::Product(index) => {
                        let own = used.iter().zip(&outer_scales).filter(|(it, _)| **it == index);
                        own.flat_map(|(_, it)| it).fold(leaves[index], |sums, &(varies, view)| {
                            let [sums, scale] = [sums, command.epilogue_operand(varies, view)]
                                .map(|it| formula.push(it));
                            Node::Arithmetic(Arithmetic::Mul, sums, scale)
                        })
                    }
                    Node::EpilogueOperand(at) => command.epilogue_operand(
                        problem.expression.operands()[at].role.varies(),
                        self.views[at],
                    ),
                    _ => leaf,
                });
            let reduction = result.reduction.map(|op| (op, result.role.varies().map(|it| !it)));
            let (reduction, to) = match reduction {
                Some(reduction) if command.ends.is_some() => {
                    (None, self.reduced_later(reduction, sizes, to)?)
                }
                _ => (reduction, to),
            };
            command.outputs.push((Output { formula, piece: 0, reduction }, to));
        }
        Ok(Some(command))
    }

    /// Where a grouped product stores a matrix that a later launch reduces. Its own waves' partial
    /// results would straddle the groups.
    fn reduced_later(
        &mut self,
        reduction: (Arithmetic, [bool; 2]),
        sizes: [u64; 3],
        to: View,
    ) -> Result<View, Error> {
        let matrix = View::in_scratch(&mut self.allocator, DataType::F32, sizes)?;
        let (mut command, mut formula) =
            (Command { ends: None, ..self.command(sizes, 0) }, Formula::default());
        formula.push(command.epilogue_operand([true; 2], matrix));
        command.outputs.push((Output { formula, piece: 0, reduction: Some(reduction) }, to));
        self.reductions.push(command);
        Ok(matrix)
    }

    /// With no products or outputs yet.
    fn command(&self, sizes: [u64; 3], k: u64) -> Command {
        Command {
            problem: Rc::clone(&self.problem),
            hardware: self.selector.hardware,
            may_split_k: !self.selector.batch_invariant,
            is_swapped: false,
            is_interleaved: false,
            sizes,
            k,
            all_rows: sizes[0],
            shortfall: 0,
            concatenation: None,
            operands: Default::default(),
            encodings: Default::default(),
            ends: self.problem.expression.ends.map(|at| self.views[at]),
            products: Vec::new(),
            epilogue_operands: Vec::new(),
            outputs: Vec::new(),
            fusion: Fusion::NONE,
            is_transposed: false,
            is_split: false,
            copies: Vec::new(),
            allocator: Allocator::new(),
            spec: Default::default(),
        }
    }

    /// A product's A and B, as a main loop takes them, and any scales that are left to the epilogue.
    fn factors(
        &mut self,
        Product { operands, norm }: Product,
    ) -> Result<([Factor; 2], Vec<OuterScales>), Error> {
        let mut pair =
            [0, 1].map(|side| encoding::factor(&self.problem, &self.views, operands[side], side));
        if let Some(norm) = norm {
            pair[0].0 = self.normalised(pair[0].0, norm)?;
        }
        // Rows outside all groups give zeros, whatever their scales are.
        let outer_scales = match self.problem.expression.ends {
            None => encoding::take_outer_scales(&mut pair),
            Some(_) => Vec::new(),
        };
        let is_wide = |(view, it): Factor| it == Encoding::PLAIN && view.element_bytes() == 2;
        // The weight-only main loop, and the order of prepacked codes, are those of NVIDIA's fragments.
        let target = self.selector.hardware.target;
        if pair[1].1.format.is_prepacked() && has_mfma(&target) {
            return Err(Error::Prepacked(target.name));
        }
        if pair[1].1.format.is_prepacked() && !is_wide(pair[0]) {
            pair[0] = (self.decoded(pair[0], DataType::Bf16)?, Encoding::PLAIN);
        }
        let ends = self.problem.expression.ends.map(|at| self.views[at]);
        if is_wide(pair[0])
            && !has_mfma(&target)
            && let Some(pair) = self.split.weight_only(&mut self.allocator, pair, ends)?
        {
            return Ok((pair, outer_scales));
        }
        if encoding::is_multiplied_in_place(target, pair) {
            return Ok((pair, outer_scales));
        }
        let element = encoding::decoded_element(pair);
        for factor in pair.iter_mut().filter(|(view, _)| view.element != element) {
            *factor = (self.decoded(*factor, element)?, Encoding::PLAIN);
        }
        Ok((pair, outer_scales))
    }

    fn decoded(
        &mut self,
        from @ (codes, encoding): Factor,
        element: DataType,
    ) -> Result<View, Error> {
        let target = self.selector.hardware.target;
        if codes.element.is_float8() && !target.converts(codes.element) {
            return Err(Error::Unsupported { target: target.name, element: codes.element });
        }
        let is_same = |it: &&Decode| it.from == from && it.to.element == element;
        if let Some(known) = self.split.decodes.iter().find(is_same) {
            return Ok(known.to);
        }
        let [rows, k] = [0, 1].map(|axis| codes.sizes[axis] * encoding.packing[axis]);
        let matrices = encoding.views().fold(codes.sizes[2], |most, it| most.max(it.sizes[2]));
        let to = View::in_scratch(&mut self.allocator, element, [rows, k, matrices])?;
        self.split.decodes.push(Decode { from, to });
        Ok(to)
    }

    fn normalised(&mut self, from: View, norm: RmsNorm) -> Result<View, Error> {
        let (weight, epsilon) = (norm.weight.map(|at| self.views[at]), norm.epsilon);
        let is_same = |it: &&Norm| (it.from, it.weight, it.epsilon) == (from, weight, epsilon);
        if let Some(known) = self.split.norms.iter().find(is_same) {
            return Ok(known.to);
        }
        let [rows, k, batch] = from.sizes;
        let sizes = [rows, k, weight.map_or(batch, |weight| batch.max(weight.sizes[2]))];
        let to = View::in_scratch(&mut self.allocator, from.element, sizes)?;
        self.split.norms.push(Norm { from, weight, epsilon, to });
        Ok(to)
    }

    /// Computes a product of another k or kind in an earlier launch, and gives where its sums are.
    fn ahead(&mut self, factors: [Factor; 2], sizes: [u64; 3], k: u64) -> Result<View, Error> {
        let mut command = self.command(sizes, k);
        let is_exact =
            factors.iter().all(|(view, it)| view.element == DataType::I8 && it.scales.is_none());
        let element = if is_exact { DataType::I32 } else { DataType::F32 };
        let (to, mut formula) =
            (View::in_scratch(&mut self.allocator, element, sizes)?, Formula::default());
        formula.push(command.product(factors));
        command.outputs.push((Output { formula, piece: 0, reduction: None }, to));
        self.split.commands.push(command);
        Ok(to)
    }
}

impl Command {
    fn product(&mut self, factors: [Factor; 2]) -> Node {
        let pair = [0, 1].map(|side| {
            let (views, encodings) = (&mut self.operands[side], &mut self.encodings[side]);
            let known = (0..views.len()).find(|&at| (views[at], encodings[at]) == factors[side]);
            known.unwrap_or_else(|| {
                views.push(factors[side].0);
                encodings.push(factors[side].1);
                views.len() - 1
            })
        });
        Node::Product(position_or_push(&mut self.products, pair))
    }

    fn epilogue_operand(&mut self, varies: [bool; 2], view: View) -> Node {
        Node::EpilogueOperand(position_or_push(&mut self.epilogue_operands, (varies, view)))
    }

    /// Only a producer wave can turn from one tensor to another at no cost.
    fn may_concatenate(&self) -> bool {
        self.hardware.target.has(Feature::AsyncMatrix)
            && self.problem.element() != DataType::F32
            && (self.is_plain() || self.weight_side().is_some() && self.ends.is_none())
    }

    /// Whether another's products differ from its own only in their B operands and their n.
    fn can_have_beside(&self, other: &Self) -> bool {
        let columns =
            self.concatenation.as_ref().map_or(self.sizes[1], |it| it.lengths.iter().sum());
        self.may_concatenate()
            && other.may_concatenate()
            && self.concatenation.as_ref().is_none_or(|it| it.axis != K_AXIS)
            && other.concatenation.is_none()
            && !self.products.is_empty()
            && (&self.products, &self.operands[0]) == (&other.products, &other.operands[0])
            && self.operands[1]
                .iter()
                .zip(&other.operands[1])
                .all(|(a, b)| (a.element, a.major()) == (b.element, b.major()))
            && (self.encodings[1].iter().zip(&other.encodings[1]))
                .all(|(a, b)| EncodingSpec::new(a) == EncodingSpec::new(b))
            && columns + other.sizes[1] <= MAX_SIZE / 2
    }

    fn put_beside(&mut self, other: Self) {
        let first = || Concatenation { axis: 1, lengths: vec![self.sizes[1]] };
        let lengths = &mut self.concatenation.get_or_insert_with(first).lengths;
        let piece = lengths.len();
        lengths.push(other.sizes[1]);
        self.operands[1].extend(&other.operands[1]);
        self.encodings[1].extend(&other.encodings[1]);
        for (Output { formula, reduction, .. }, to) in other.outputs {
            let formula = formula.rewrite(formula.root(), |leaf| match leaf {
                Node::EpilogueOperand(at) => {
                    let (varies, view) = other.epilogue_operands[at];
                    self.epilogue_operand(varies, view)
                }
                _ => leaf,
            });
            self.outputs.push((Output { formula, piece, reduction }, to));
        }
    }
}
