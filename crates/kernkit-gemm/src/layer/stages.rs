//! A layer as stages, each a call of the GEMM compiler or one kernel.

use super::{Fusing, Layer, LayerError, LayerExpression, notation::Source};
use crate::{
    DataType, Expression, MAX_TENSOR_BYTES, Plan, ProblemError, Step, Target,
    call::{Array, Call, CallError, Options, checked_result},
    command::{self, VECTOR_BYTES, View},
    lower::{
        Slot, Spec,
        route::{self, RouteSpec},
        rows::{self, CombineSpec, ConvertSpec, RowAccess, Scatter},
    },
};

/// The kernels count rows, columns and their waves in 32 bits.
const LONGEST_SIDE: u64 = 1 << 30;
const MOST_ELEMENTS: u64 = 1 << 36;
/// The fewest columns that a wave is launched for.
const WAVE_COLUMNS: u64 = 256;

/// Gives an array's address modulo 16.
pub(super) type Misalignment<'m> = &'m (dyn Fn(&Placed) -> u8 + Sync);

#[derive(Clone, Debug)]
pub(super) struct Stage {
    pub(super) kind: Kind,
    pub(super) inputs: Vec<Placed>,
    pub(super) outputs: Vec<Placed>,
}

#[derive(Clone, Debug)]
pub(super) enum Kind {
    Call(Box<Call>),
    Kernel(LayerKernel),
    /// Either of those, [fused](super::fuse) for one card and alignment.
    Plan(Box<Plan>),
}

/// A kernel's tensors are in the order of its [`slots`](Self::slots).
#[derive(Clone, Copy, Debug)]
pub(super) enum LayerKernel {
    Route,
    Convert { is_gated: bool, block: Option<u32>, scatter: Scatter },
    Combine,
}

/// An array in one of a layer's memories.
#[derive(Clone, Debug)]
pub(super) struct Placed {
    pub(super) memory: Memory,
    /// In bytes.
    pub(super) offset: u64,
    pub(super) array: Array,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Memory {
    /// Among the operands and then the results.
    Given(usize),
    Scratch(usize),
}

/// A layer under construction.
pub(super) struct Stages<'s> {
    pub(super) layer: Layer,
    result_names: &'static [&'static str],
    out: Option<&'s [&'s Array]>,
}

impl<'s> Stages<'s> {
    pub(super) fn new(
        expression: &LayerExpression,
        operands: &[(&str, &Array)],
        out: Option<&'s [&'s Array]>,
    ) -> Result<Self, CallError> {
        let (names, result_names) = (expression.operands(), expression.results());
        for (position, (name, array)) in operands.iter().enumerate() {
            if !names.contains(name) || operands[..position].iter().any(|(other, _)| other == name)
            {
                return Err(CallError::Unused((*name).into()));
            }
            if array.span() > MAX_TENSOR_BYTES {
                return Err(ProblemError::Span((*name).into()).into());
            }
        }
        if let Some(given) = out.map(<[_]>::len).filter(|&given| given != result_names.len()) {
            return Err(CallError::ResultCount { expected: result_names.len(), given });
        }
        let arrays = operands.iter().map(|&(name, array)| (name.into(), array.clone())).collect();
        let (operand_count, scratch_bytes, stages) = (operands.len(), Vec::new(), Vec::new());
        Ok(Self {
            layer: Layer {
                arrays,
                operand_count,
                scratch_bytes,
                stages,
                fusing: Fusing::default(),
            },
            result_names,
            out,
        })
    }

    pub(super) fn quantize(&mut self, source: &Source, block: u32) -> Result<(), LayerError> {
        let (name, from) = match source {
            Source::Array(name) => (name.as_str(), self.float_operand(name)?),
            Source::Product(expression) => {
                let operands = self.layer.arrays.clone();
                let named =
                    operands.iter().map(|(name, _)| Ok((name.clone(), self.operand(name)?)));
                let named = named.collect::<Result<Vec<_>, CallError>>()?;
                ("d", self.call(expression, named, DataType::F32)?)
            }
        };
        let shape = from.array.shape().to_vec();
        let Some((&length, rows)) = shape.split_last() else {
            return Err(shape_error(name, &from.array, "at least one axis"));
        };
        let codes = self.result(DataType::E4m3, &shape)?;
        let scales =
            self.result(DataType::F32, &[rows, &[length.div_ceil(block.into())]].concat())?;
        if codes.array.span() == 0 {
            return Ok(());
        }
        let from = from.as_matrix(name)?;
        check_size(name, [from.array.shape()[0], length])?;
        let kernel =
            LayerKernel::Convert { is_gated: false, block: Some(block), scatter: Scatter::Nothing };
        self.kernel(kernel, vec![from], vec![codes.as_matrix("d")?, scales.as_matrix("scales")?]);
        Ok(())
    }

    pub(super) fn operand(&self, name: &str) -> Result<Placed, CallError> {
        let operands = &self.layer.arrays[..self.layer.operand_count];
        let position = operands.iter().position(|(known, _)| known == name);
        let position = position.ok_or_else(|| CallError::Missing(name.into()))?;
        Ok(Placed {
            memory: Memory::Given(position),
            offset: 0,
            array: operands[position].1.clone(),
        })
    }

    pub(super) fn float_operand(&self, name: &str) -> Result<Placed, LayerError> {
        let placed = self.operand(name)?;
        match placed.array.element() {
            DataType::Bf16 | DataType::F16 | DataType::F32 => Ok(placed),
            found => {
                Err(LayerError::Element { name: name.into(), found, needed: "bf16, f16 or f32" })
            }
        }
    }

    /// Declares the next result.
    pub(super) fn result(&mut self, element: DataType, shape: &[u64]) -> Result<Placed, CallError> {
        let position = self.layer.arrays.len();
        let index = position - self.layer.operand_count;
        let (name, dense) =
            (self.result_names[index], Array::dense(element, shape.iter().copied()));
        let array = checked_result(name, dense, self.out.map(|out| out[index]))?;
        self.layer.arrays.push((name.into(), array.clone()));
        Ok(Placed { memory: Memory::Given(position), offset: 0, array })
    }

    /// Computes an expression of one result into scratch memory.
    pub(super) fn call(
        &mut self,
        expression: &Expression,
        operands: Vec<(String, Placed)>,
        element: DataType,
    ) -> Result<Placed, CallError> {
        let named: Vec<_> = operands.iter().map(|(name, it)| (name.as_str(), &it.array)).collect();
        let options = Options { output: Some(element), ..Options::default() };
        let call = Call::new(expression, &named, options)?;
        let to = self.layer.scratch(call.results()[0].clone());
        let inputs = operands.into_iter().map(|(_, placed)| placed).collect();
        self.layer.stages.push(Stage {
            kind: Kind::Call(call.into()),
            inputs,
            outputs: vec![to.clone()],
        });
        Ok(to)
    }

    pub(super) fn kernel(
        &mut self,
        kernel: LayerKernel,
        inputs: Vec<Placed>,
        outputs: Vec<Placed>,
    ) {
        self.layer.stages.push(Stage { kind: Kind::Kernel(kernel), inputs, outputs });
    }
}

impl Layer {
    pub(super) fn scratch(&mut self, array: Array) -> Placed {
        self.scratch_bytes.push(array.span());
        Placed { memory: Memory::Scratch(self.scratch_bytes.len() - 1), offset: 0, array }
    }
}

impl Placed {
    /// Its address modulo 16, from those of the operands and results; any left out are 0.
    pub(super) fn misalignment(&self, given: &[u8]) -> u8 {
        let start = match self.memory {
            Memory::Given(position) => given.get(position).copied().unwrap_or(0),
            Memory::Scratch(_) => 0,
        };
        ((self.offset + u64::from(start)) % VECTOR_BYTES) as u8
    }

    /// A vector is one row.
    pub(super) fn view(&self, source: command::Source, misalignment: Misalignment<'_>) -> View {
        let array = &self.array;
        let (mut sizes, mut strides, element) = ([1; 3], [0; 3], array.element());
        let axes = array.shape().iter().zip(array.strides());
        for (axis, (&size, &stride)) in (usize::from(array.shape().len() == 1)..3).zip(axes) {
            sizes[axis] = size;
            strides[axis] = if size > 1 { stride * u64::from(element.bytes()) } else { 0 };
        }
        View { source, element, sizes, strides, misalignment: misalignment(self).into() }
    }

    /// With all axes but the last as one.
    fn as_matrix(&self, name: &str) -> Result<Self, LayerError> {
        let mut axes =
            self.array.shape().iter().copied().zip(self.array.strides().iter().copied()).rev();
        let columns = axes.next().unwrap_or((1, 1));
        let follow_on = |(rows, pitch): (u64, u64), (size, stride): (u64, u64)| match rows {
            1 => Some((size, stride)),
            _ => (size == 1 || rows.checked_mul(pitch) == Some(stride))
                .then_some((rows.saturating_mul(size), pitch)),
        };
        let rows = axes.try_fold((1, 0), follow_on);
        let rows =
            rows.ok_or_else(|| shape_error(name, &self.array, "rows that one stride walks"))?;
        Ok(Self { array: Array::strided(self.array.element(), [rows, columns]), ..self.clone() })
    }
}

impl LayerKernel {
    /// Those of its inputs, and of its outputs. It may have only the first ones.
    fn slots(self) -> [&'static [Slot]; 2] {
        match self {
            Self::Route => [&[route::IDS], &[route::ENDS, route::ROWS]],
            _ => [&[rows::FROM, rows::SORTED_ROWS, rows::WEIGHTS], &[rows::TO, rows::SCALES]],
        }
    }

    pub(super) fn plan(
        self,
        target: Target,
        stage: &Stage,
        misalignment: Misalignment<'_>,
    ) -> Plan {
        let spec = match self {
            Self::Route => Spec::Route(target, stage.route_spec(misalignment)),
            Self::Convert { is_gated, block, scatter } => {
                let [from, to] = stage.row_accesses(misalignment);
                Spec::Convert(target, ConvertSpec { from, to, is_gated, block, scatter })
            }
            Self::Combine => Spec::Combine(target, stage.combine_spec(misalignment)),
        };
        self.plan_of(spec, stage, misalignment)
    }

    pub(super) fn plan_of(self, spec: Spec, stage: &Stage, misalignment: Misalignment<'_>) -> Plan {
        let ([inputs, outputs], count) = (self.slots(), stage.inputs.len());
        let sources =
            (0..count).map(command::Source::Input).chain((0..).map(command::Source::Output));
        let views = stage.tensors().zip(sources).map(|(it, source)| it.view(source, misalignment));
        Plan::of_step(
            Step::new(spec, inputs[..count].iter().chain(outputs).copied().zip(views)),
            count,
        )
    }
}

impl Stage {
    /// Its inputs, and then its outputs.
    pub(super) fn tensors(&self) -> impl Iterator<Item = &Placed> {
        self.inputs.iter().chain(&self.outputs)
    }

    pub(super) fn route_spec(&self, misalignment: Misalignment<'_>) -> RouteSpec {
        let ids @ Placed { array, .. } = &self.inputs[0];
        let is_dense = *array == Array::dense(array.element(), array.shape().to_vec());
        RouteSpec {
            id_words: array.shape().get(2).map_or(1, |&words| words as u32),
            is_dense: is_dense && misalignment(ids) == 0,
            ..RouteSpec::default()
        }
    }

    pub(super) fn combine_spec(&self, misalignment: Misalignment<'_>) -> CombineSpec {
        let [from, to] = self.row_accesses(misalignment);
        CombineSpec { from, to, weights: self.inputs[2].array.element() }
    }

    /// Of its first input, and of its first output.
    pub(super) fn row_accesses(&self, misalignment: Misalignment<'_>) -> [RowAccess; 2] {
        let views = [&self.inputs[0], &self.outputs[0]]
            .map(|it| it.view(command::Source::Input(0), misalignment));
        views.map(|view| {
            let is_whole = (views[1].sizes[1] * view.element_bytes()).is_multiple_of(VECTOR_BYTES);
            (view.element, is_whole && view.is_aligned(1, VECTOR_BYTES))
        })
    }
}

/// Refuses a matrix whose waves the kernels could not count.
pub(super) fn check_size(name: &str, [rows, columns]: [u64; 2]) -> Result<(), LayerError> {
    let fits =
        rows.max(columns) <= LONGEST_SIDE && rows * columns.max(WAVE_COLUMNS) <= MOST_ELEMENTS;
    if fits { Ok(()) } else { Err(LayerError::TooLarge(name.into())) }
}

pub(super) fn shape_error(name: &str, array: &Array, needed: impl Into<String>) -> LayerError {
    LayerError::Shape { name: name.into(), found: array.shape().into(), needed: needed.into() }
}
