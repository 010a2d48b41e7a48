//! NumPy's broadcasting of batch axes, for kernels that know one batch stride a tensor.

use smallvec::SmallVec;

use super::{Array, CallError, Origin, Use};
use crate::{Axis, Expression, MAX_SIZE, Problem, Role, Tensor};

/// A number for each input of a problem, and then for each result.
pub(super) type PerTensor = SmallVec<[u64; 8]>;

#[derive(Clone, Debug)]
pub(super) struct BatchAxis {
    pub(super) size: u64,
    /// In elements; 0 for a tensor that is shared along it.
    pub(super) strides: PerTensor,
}

/// Which operand gives its size to each axis of the batch that they make together.
pub(super) fn broadcast(
    uses: &[Use<'_>],
    operands: &[(&str, &Array)],
) -> Result<Vec<Origin>, CallError> {
    // From the last axis back.
    let mut origins = Vec::<Origin>::new();
    let use_of = |operand: usize| uses.iter().filter(move |it| it.position == operand);
    for Use { position: operand, array, .. } in (0..operands.len()).flat_map(use_of) {
        let (operand, name) = (*operand, operands[*operand].0);
        for (back, (axis, &size)) in array.batch_shape().iter().enumerate().rev().enumerate() {
            let own = Origin { operand, axis, factor: 1 };
            let Some(known) = origins.get_mut(back) else {
                origins.push(own);
                continue;
            };
            let (known_operand, (other, others)) = (known.operand, operands[known.operand]);
            match others.shape()[known.axis] {
                1 => *known = own,
                known if size != known && size != 1 => {
                    return Err(CallError::Batch {
                        name: name.into(),
                        found: array.batch_shape().into(),
                        other: other.into(),
                        others: use_of(known_operand)
                            .take(1)
                            .flat_map(|it| it.array.batch_shape().to_vec())
                            .collect(),
                    });
                }
                _ => {}
            }
        }
    }
    origins.reverse();
    Ok(origins)
}

/// Of each input of a `grouped` expression, from one expert's matrix to the next. It has no other batch.
pub(super) fn expert_strides(
    expression: &Expression,
    uses: &[Use<'_>],
    ends: &Use<'_>,
) -> Result<PerTensor, CallError> {
    let experts = ends.shape()[1];
    let stride = |(at, it): (usize, &Use<'_>)| {
        let is_for_each = expression.is_for_each_expert(at);
        match (it.array.batch_shape(), it.operand.role) {
            (&[count], _) if is_for_each && count == experts => Ok(it.array.strides()[0]),
            ([], role) if role != Role::Right => Ok(0),
            ([1], role) if is_for_each && role != Role::Right => Ok(0),
            _ => Err(CallError::Shape {
                name: it.operand.name.clone(),
                found: it.given.shape().into(),
                needed: is_for_each
                    .then_some(experts)
                    .into_iter()
                    .chain(it.stored_shape(it.shape()))
                    .collect(),
                other: is_for_each.then(|| ends.operand.name.clone()),
                hint: if is_for_each {
                    ", with an axis of experts first"
                } else {
                    ", since `grouped` has no batch"
                },
            }),
        }
    };
    uses.iter().enumerate().map(stride).collect()
}

/// As few axes as do the work of these, of which none has the size 0 or 1.
pub(super) fn merged(mut axes: Vec<BatchAxis>) -> Vec<BatchAxis> {
    let pairs =
        |count| (0..count).flat_map(move |outer| (0..count).map(move |inner| (outer, inner)));
    while let Some((outer, inner)) = pairs(axes.len())
        .find(|&(outer, inner)| outer != inner && axes[outer].continues(&axes[inner]))
    {
        axes[inner].size *= axes[outer].size;
        axes.remove(outer);
    }
    axes
}

impl BatchAxis {
    fn continues(&self, inner: &Self) -> bool {
        let mut strides = self.strides.iter().zip(&inner.strides);
        self.size.saturating_mul(inner.size) <= MAX_SIZE
            && strides.all(|(&own, inner_stride)| inner_stride.checked_mul(inner.size) == Some(own))
    }

    /// Makes this axis more rows of the problem, if the rows follow on evenly along it and all else
    /// is shared, as where a group of heads meets one matrix.
    pub(super) fn stack_rows(&self, problem: &mut Problem) -> bool {
        let (mut stacked, m) = (problem.clone(), problem.extent(Axis::M));
        let uses = tensors_mut(&mut stacked).zip(problem.expression.axes()).zip(&self.strides);
        let follows_on = uses.into_iter().all(|((tensor, [rows, _]), &stride)| match (rows, m) {
            (Some(Axis::M), 1) => {
                tensor.strides[0] = stride;
                true
            }
            (Some(Axis::M), _) => tensor.strides[0].checked_mul(m) == Some(stride),
            _ => stride == 0,
        });
        let has_whole_rows = problem
            .expression
            .axes()
            .iter()
            .zip(&problem.expression.units)
            .all(|(axes, units)| axes[0] != Some(Axis::M) || problem.unit(units[0]) == 1);
        let is_stacked =
            follows_on && has_whole_rows && m > 0 && m.saturating_mul(self.size) <= MAX_SIZE;
        if is_stacked {
            stacked.set_extent(Axis::M, m * self.size);
            *problem = stacked;
        }
        is_stacked
    }
}

/// One problem, to be launched at each index of the batch axes that it does not cover.
#[derive(Clone, Debug)]
pub(super) struct Launches {
    pub(super) problem: Problem,
    /// Their strides are in bytes.
    outer: Vec<BatchAxis>,
}

impl Launches {
    /// `problem` is for one matrix, and gets the axis `inner` as its batch.
    pub(super) fn new(mut problem: Problem, axes: &[BatchAxis], inner: Option<usize>) -> Self {
        let mut outer = axes.to_vec();
        if let Some(BatchAxis { size, strides }) = inner.map(|inner| outer.remove(inner)) {
            problem.batch = size;
            tensors_mut(&mut problem)
                .zip(strides)
                .for_each(|(to, stride)| to.batch_stride = stride);
        }
        for axis in &mut outer {
            for (stride, tensor) in axis.strides.iter_mut().zip(tensors_mut(&mut problem)) {
                *stride *= u64::from(tensor.element.bytes());
            }
        }
        Self { problem, outer }
    }

    pub(super) fn count(&self) -> u64 {
        self.outer.iter().map(|axis| axis.size).product()
    }

    /// For each launch, the bytes from each array's start to its tensor's.
    pub(super) fn offsets(&self) -> impl Iterator<Item = PerTensor> {
        let tensors = self.problem.expression.axes().len();
        (0..self.count()).map(move |mut index| {
            let mut offsets = PerTensor::from_elem(0, tensors);
            for BatchAxis { size, strides } in self.outer.iter().rev() {
                offsets
                    .iter_mut()
                    .zip(strides)
                    .for_each(|(to, stride)| *to += index % size * stride);
                index /= size;
            }
            offsets
        })
    }
}

fn tensors_mut(problem: &mut Problem) -> impl Iterator<Item = &mut Tensor> {
    problem.inputs.iter_mut().chain([&mut problem.d]).chain(&mut problem.other_results)
}
