//! Rearranging a quantised weight once, for the weight-only main loop.

use std::sync::Arc;

use scratch::{Allocator, ScratchPolicy};

use super::{Array, Call, CallError, Options, check_count, results_overlap, uses};
use crate::{
    Axis, Code, DataType, Error, Executor, Expression, Format, Gpu, MAX_SIZE, ParseError, Plan,
    Prepared, ProblemError, Role, Target,
    command::{
        Factor, GROUPS, Order, Packing, Prepacking, Source, Split, VECTOR_BYTES, View, WHOLE_AXIS,
        factor,
    },
    expression::Node,
};

/// A quantised k x n weight, and the arrays that it becomes when it is prepacked. Those are an operand
/// on the right of `@`, in its [`form`](Self::form), for activations of either 16-bit type on any card.
///
/// ```
/// use kernkit_gemm::{DataType::*, Hardware, Selector, Simulator};
/// use kernkit_gemm::call::{Array, Prepack};
///
/// let (w, s) = (Array::dense(I8, [4, 64]), Array::dense(F32, [4, 1]));
/// let prepack = Prepack::new("scaled(w, s).T", &[("w", &w), ("s", &s)])?;
/// assert_eq!(prepack.form("w"), "prepacked_int8(w_codes, w_scales, w_header)");
///
/// let [mut codes, mut scales] = [0, 1].map(|at| vec![0; prepack.results()[at].span() as usize]);
/// let simulator = Simulator::new(Selector::new(Hardware::H100));
/// let operands = [&[1; 256], bytemuck::cast_slice(&[0.5f32; 4])];
/// prepack.run(&simulator, &operands, &mut [&mut codes, &mut scales, &mut []])?;
/// assert_eq!(scales[..4], 0.5f32.to_le_bytes());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Prepack {
    /// The product of one row and the weight.
    call: Call,
    names: Vec<String>,
    /// Its sources are positions among the operands that were given.
    weight: Factor,
    packing: Packing,
    results: Vec<Array>,
}

/// Why a weight cannot be prepacked.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum PrepackError {
    /// The text is not a weight alone.
    #[error(
        "`{0}` is not a weight to prepack, such as `gptq(q, z, s)`, `awq(q, z, s)`, `mxfp4(b, s).T`, `scaled(w, s).T` or an 8-bit `w.T`"
    )]
    Text(String, #[source] Option<ParseError>),
    /// The arrays do not suit it.
    #[error(transparent)]
    Call(#[from] CallError),
    /// The main loop has no such weight.
    #[error(
        "`{0}` cannot be prepacked: it must be k x n and quantised, with scales for groups of a multiple of 32 along k"
    )]
    Format(String),
    /// One stride does not lead from each matrix to the next.
    #[error("the leading axes of a weight's arrays must be alike and without gaps")]
    Batch,
    /// `g_idx` has a group that the scales do not.
    #[error("`{name}` has the group {group}, but there are {groups}")]
    Group {
        /// The operand.
        name: String,
        /// Its element.
        group: i32,
        /// The rows of the scales.
        groups: u64,
    },
    /// The wrong count of `g_idx`'s elements was given.
    #[error("`g_idx` has {expected} elements, but {given} were given")]
    Count {
        /// The operand's.
        expected: u64,
        /// The caller's.
        given: usize,
    },
}

impl Prepack {
    /// What follows a weight's name in the name of each of its [`results`](Self::results).
    pub const PARTS: [&str; 4] = ["codes", "scales", "header", "rows"];
    /// That of the results' layout, which their header has.
    pub const VERSION: u64 = 1;

    pub(super) fn header_shape(code: Code, k: u64) -> [u64; 4] {
        [Self::VERSION, code as u64, k, 0]
    }

    /// `text` is what would stand on the right of `@`. Leading axes, such as one of experts, stay.
    pub fn new(text: &str, operands: &[(&str, &Array)]) -> Result<Self, PrepackError> {
        let (expression, row) = Self::expression(text)?;
        // The row is as long as the weight says.
        let no_row = Array::dense(DataType::Bf16, [1, 0]);
        let with_row = |array| operands.iter().copied().chain([(&*row, array)]).collect::<Vec<_>>();
        let claims = uses(&expression, &with_row(&no_row))?[1].claims().collect::<Vec<_>>();
        let k = claims.iter().find(|it| it.axis == Axis::K(0)).map_or(0, |it| it.size);
        let activations = Array::dense(DataType::Bf16, [1, k]);
        let refusal = || PrepackError::Format(text.into());
        let call = match Call::new(&expression, &with_row(&activations), Options::default()) {
            Err(CallError::Mixed { .. } | CallError::Problem(ProblemError::Mixed(..))) => {
                Err(refusal())
            }
            Ok(call) if call.axes.len() > 1 => Err(PrepackError::Batch),
            call => Ok(call?),
        }?;
        let problem = call.problem();
        let mut views = View::all_of(&problem, &[]);
        for (view, &position) in views.iter_mut().zip(&call.positions) {
            view.source = Source::Input(position);
        }
        let weight = factor(&problem, &views, 1, 1);
        let packing = Packing::of(weight).ok_or_else(refusal)?;
        let names = operands.iter().map(|&(name, _)| name.into()).collect();
        Self { call, names, weight, packing, results: Vec::new() }.with_results()
    }

    /// The names of the arrays that a weight's text uses.
    pub fn operand_names(text: &str) -> Result<Vec<String>, PrepackError> {
        let (expression, mut names) = (Self::expression(text)?.0, Vec::new());
        for operand in &expression.operands()[1..] {
            crate::expression::position_or_push(&mut names, operand.name.clone());
        }
        Ok(names)
    }

    /// The product of a row and the weight, and the row's name.
    fn expression(text: &str) -> Result<(Expression, String), PrepackError> {
        let names = (0..).map(|number| format!("row{number}"));
        let row = names.into_iter().find(|name| !text.contains(name)).unwrap_or_default();
        let parsed = format!("{row} @ {text}").parse::<Expression>();
        let expression = parsed.map_err(|error| PrepackError::Text(text.into(), Some(error)))?;
        let is_alone = matches!(expression.results(), [only] if matches!(only.formula.nodes(), [Node::Product(_)]))
            && expression.operands()[1..]
                .iter()
                .all(|it| it.role.is_of_product() && it.role != Role::Left);
        if is_alone { Ok((expression, row)) } else { Err(PrepackError::Text(text.into(), None)) }
    }

    /// The position of `g_idx` among the operands, if there is one.
    pub fn group_index(&self) -> Option<usize> {
        let operands = self.call.problem.expression.operands();
        Some(self.call.positions[operands.iter().position(|it| it.role == Role::GroupIndex)?])
    }

    /// Takes a look at `g_idx`, whose elements these are in row-major order. Rows that are in groups
    /// already then stay in place, and others get no more padding than they need. Without this, there is
    /// room for any `g_idx`, and the weight is about 1.5 times as large.
    pub fn with_group_index(mut self, elements: &[i32]) -> Result<Self, PrepackError> {
        let (codes, encoding) = &mut self.weight;
        let Some((scales, at)) = encoding.scales.zip(encoding.group_index.map(|it| it.source))
        else {
            return Ok(self);
        };
        let Source::Input(at) = at else { return Ok(self) };
        let (expected, given) = (self.call.operands[at].shape().iter().product(), elements.len());
        let (k, groups) = (codes.sizes[1] * encoding.packing[1], scales.sizes[1]);
        if expected != given as u64 {
            return Err(PrepackError::Count { expected, given });
        }
        if let Some(&group) = elements.iter().find(|&&it| !(0..groups as i64).contains(&it.into()))
        {
            return Err(PrepackError::Group { name: self.names[at].clone(), group, groups });
        }
        let matrices = || elements.chunks(k.max(1) as usize);
        let first_group =
            elements.iter().take(k as usize).take_while(|&&it| it == 0).count() as u64;
        let is_in_order =
            |own: &[i32]| (0..).zip(own).all(|(row, &it)| it as u64 == row / first_group);
        if first_group > 0 && matrices().all(is_in_order) {
            let mut plain = *encoding;
            plain.group_index = None;
            plain.block[1] = if first_group == k { WHOLE_AXIS } else { first_group };
            if let Some(packing) = Packing::of((*codes, plain)) {
                (*encoding, self.packing) = (plain, packing);
                return self.with_results();
            }
        }
        let count = |own: &[i32]| {
            let mut counts = vec![0_u64; groups as usize];
            own.iter().for_each(|&group| counts[group as usize] += 1);
            counts
        };
        let counts: Vec<_> = matrices().map(count).collect();
        let padded = |group: u64| {
            let rows = |own: &Vec<u64>| own.iter().map(|it| it.next_multiple_of(group)).sum();
            (group, counts.iter().map(rows).max().unwrap_or(0))
        };
        // A row has 4 bits of each column's codes, and its share of a word of scales.
        let bits = |&(group, rows): &(u64, u64)| rows * 4 + rows / group * 32;
        if let Some(least) = GROUPS.map(padded).into_iter().min_by_key(bits) {
            (self.packing.group, self.packing.sizes[1]) = least;
        }
        self.with_results()
    }

    fn with_results(mut self) -> Result<Self, PrepackError> {
        let (packing, tensors) = (&mut self.packing, self.call.operands.as_slice());
        packing.sizes[2] = self.call.problem().batch;
        let sizes = packing.tensors()[0].into_iter().chain(packing.sizes);
        if let Some(size) = sizes.max().filter(|&it| it > MAX_SIZE) {
            return Err(CallError::from(ProblemError::Size(size)).into());
        }
        let batch = || self.call.batch.iter().map(|it| tensors[it.operand].shape()[it.axis]);
        let array = |own: &[u64]| Array::dense(DataType::I32, batch().chain(own.iter().copied()));
        let matrices = packing.tensors().map(|[words, rows, _]| array(&[rows, words]));
        let order = packing.is_reordered.then(|| array(&[packing.sizes[1]]));
        let header = array(&Self::header_shape(packing.code, self.call.problem.size[2]));
        self.results = matrices.into_iter().chain([header]).chain(order).collect();
        Ok(self)
    }

    /// The codes, the scales, the header, and then the order of the rows if that has changed. All are
    /// `I32`, without gaps, and at multiples of 16 bytes on a GPU. The header has no elements: its shape,
    /// `[version, code, k, 0]`, lets a [`Call`] refuse a weight of another release, form or k.
    pub fn results(&self) -> &[Array] {
        &self.results
    }

    /// The name of the form that the results have, such as `prepacked_int4`.
    pub fn format_name(&self) -> &'static str {
        Format::Prepacked(self.packing.code).name()
    }

    /// What stands for the results in an expression, if they are named `{name}_codes` and so on.
    pub fn form(&self, name: &str) -> String {
        let parts = Self::PARTS[..self.results.len()].iter().map(|part| format!("{name}_{part}"));
        format!("{}({})", self.format_name(), parts.collect::<Vec<_>>().join(", "))
    }

    /// Computes the results from host memory: a slice for each operand, and for each result.
    pub fn run(
        &self,
        executor: &dyn Executor,
        operands: &[&[u8]],
        results: &mut [&mut [u8]],
    ) -> Result<(), Error> {
        executor.prepack(self, operands, results)
    }

    /// Loads the kernels, for a launch on the addresses of the operands and then of the results.
    /// `misalignments` are the operands', modulo 16.
    pub fn prepare(&self, gpu: &Gpu, misalignments: &[u8]) -> Result<Arc<Prepared>, Error> {
        let mut misalignments = misalignments.to_vec();
        misalignments.resize(self.names.len(), 0);
        let plan = self.plan(gpu.selector().hardware.target, &misalignments)?;
        misalignments.resize(self.names.len() + self.results.len(), 0);
        gpu.prepare_plan(&plan, &misalignments)
    }

    /// Whether a result shares bytes with another array. `addresses` are the operands' and then the results'.
    pub fn may_alias(&self, addresses: &[u64]) -> bool {
        results_overlap(self.arrays(), self.names.len(), addresses)
    }

    /// The operands and then the results.
    fn arrays(&self) -> impl Iterator<Item = &Array> + Clone {
        self.call.operands[..self.names.len()].iter().chain(&self.results)
    }

    /// Checks that each slice holds its array.
    pub(crate) fn check_slices(
        &self,
        operands: &[&[u8]],
        results: &[&mut [u8]],
    ) -> Result<(), Error> {
        check_count(self.names.len(), operands.len())?;
        check_count(self.results.len(), results.len())?;
        let names = self.names.iter().map(String::as_str).chain(Self::PARTS);
        let lengths = operands.iter().map(|it| it.len()).chain(results.iter().map(|it| it.len()));
        match names
            .zip(self.arrays())
            .zip(lengths)
            .find(|&((_, array), given)| (given as u64) < array.span())
        {
            Some(((name, array), given)) => {
                Err(Error::ShortBuffer { name: name.into(), needed: array.span(), given })
            }
            None => Ok(()),
        }
    }

    pub(crate) fn plan(&self, target: Target, misalignments: &[u8]) -> Result<Plan, Error> {
        let (mut from, mut split, mut allocator) =
            (self.weight, Split::default(), Allocator::new());
        for view in [&mut from.0].into_iter().chain(from.1.views_mut()) {
            let Source::Input(at) = view.source else { continue };
            view.misalignment = misalignments.get(at).copied().unwrap_or(0).into();
            if view.misalignment >= VECTOR_BYTES || view.misalignment % view.element_bytes() != 0 {
                return Err(Error::Misaligned(self.names[at].clone()));
            }
        }
        let result = |index: usize, sizes: [u64; 3]| View {
            source: Source::Output(index),
            element: DataType::I32,
            sizes,
            strides: [4, 4 * sizes[0], 4 * sizes[0] * sizes[1]],
            misalignment: 0,
        };
        let (tensors, [_, rows, matrices]) = (self.packing.tensors(), self.packing.sizes);
        if !self.packing.sizes.contains(&0) {
            let order = result(3, [1, rows, matrices]);
            split.orders.extend(Order::new(&mut allocator, &from.1, self.packing.group, order)?);
            let order = self.packing.is_reordered.then_some(order);
            let to = self.packing.factor([0, 1].map(|at| result(at, tensors[at])), order);
            split.prepackings.push(Prepacking { from, to });
        }
        let scratch_bytes = allocator.bytes(ScratchPolicy::None, |_| None)?;
        Ok(Plan::new(target, &split, &[])?.without_problem(self.names.len(), scratch_bytes))
    }
}
