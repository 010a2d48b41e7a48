//! The launches that solve a problem.

use ktile::{DataType, Program, Scalar, View};

use crate::{
    Error, Problem,
    copy::{self, Direction},
    kernel::{self, Variant},
};

/// The bytes of keys and values that tiles in flight may share. It is most of the L2 cache.
const SECTION_BYTES: u64 = 32 << 20;
/// The fewest tiles of a section. Its lengths even out only over several rounds of the workgroups.
const SECTION_TILES: u64 = 1024;
/// The most bytes of one tensor's dense copy.
const MOST_COPY_BYTES: u64 = 16 << 30;

/// The positions of q and the result among a problem's tensors.
const Q: usize = 0;
const OUT: usize = 3;

/// Launches in their order. A problem with an empty result has none.
#[derive(Default)]
pub(crate) struct Plan {
    pub(crate) steps: Vec<Step>,
    /// The sizes of the dense copies, which are multiples of 128.
    pub(crate) copy_bytes: Vec<u64>,
}

/// One launch.
pub(crate) struct Step {
    pub(crate) kernel: Key,
    /// Positions among the problem's tensors, which the dense copies follow.
    pub(crate) memories: Vec<usize>,
    pub(crate) views: Vec<View>,
    pub(crate) scalars: Vec<Scalar>,
}

/// All that decides a kernel's code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Key {
    Attention(Variant),
    WithoutKeys(Variant),
    Copy { element: DataType, head_size: u32, direction: Direction },
}

impl Key {
    pub(crate) fn build(self) -> Result<Program, ktile::Error> {
        match self {
            Self::Attention(variant) => kernel::build(variant),
            Self::WithoutKeys(variant) => kernel::without_keys(variant),
            Self::Copy { element, head_size, direction } => {
                copy::build(element, head_size, direction)
            }
        }
    }
}

impl Plan {
    /// `addresses` are the tensors'. Those left out count as aligned.
    pub(crate) fn new(problem: &Problem, addresses: &[u64]) -> Result<Self, Error> {
        problem.validate()?;
        if problem.q.shape.contains(&0) {
            return Ok(Self::default());
        }
        let (element, head_size) = (problem.element, problem.q.shape[3] as u32);
        // The kernel's scale is positive, so a copy of the queries takes on any other's sign or zero.
        let scale = problem.scale().abs().max(f32::MIN_POSITIVE);
        let mut attention = Step::attention(problem, scale);

        let (mut plan, mut last) = (Self::default(), None);
        for (memory, view) in attention.memories.iter_mut().zip(&mut attention.views) {
            let factor = if *memory == Q { problem.scale() / scale } else { 1.0 };
            let address = addresses.get(*memory).copied().unwrap_or(0);
            let suits_tma = address.is_multiple_of(View::ALIGNMENT) && view.is_aligned(element);
            if *memory > OUT || (factor == 1.0 && suits_tma) {
                continue;
            }
            let bytes =
                view.shape.iter().copied().fold(element.bytes().into(), u64::saturating_mul);
            if bytes > MOST_COPY_BYTES {
                return Err(Error::CopyTooLarge { name: Problem::NAMES[*memory], bytes });
            }
            let dense = View::dense(view.shape.clone());
            let mut memories = vec![*memory, problem.tensors().count() + plan.copy_bytes.len()];
            let mut views = vec![std::mem::replace(view, dense.clone()), dense];
            let is_result = std::mem::replace(memory, memories[1]) == OUT;
            plan.copy_bytes.push(bytes);
            if is_result {
                memories.reverse();
                views.reverse();
            }
            let direction = if is_result { Direction::FromDense } else { Direction::ToDense };
            let kernel = Key::Copy { element, head_size, direction };
            let step = Step { kernel, memories, views, scalars: vec![factor.into()] };
            if is_result { last = Some(step) } else { plan.steps.push(step) }
        }
        plan.steps.extend([attention].into_iter().chain(last));
        Ok(plan)
    }
}

impl Step {
    /// Attention on the problem's own tensors, for a valid problem with a result.
    fn attention(problem: &Problem, scale: f32) -> Self {
        let [batch, heads, queries, size] = std::array::from_fn(|axis| problem.q.shape[axis]);
        let variant = Variant {
            element: problem.element,
            head_size: size as u32,
            is_causal: problem.is_causal,
            has_log_sum_exp: problem.log_sum_exp.is_some(),
        };
        let mut views: Vec<_> = problem.tensors().map(|(_, view, _)| view.clone()).collect();
        if let Some(View { shape, strides }) = views.get_mut(OUT + 1) {
            shape.push(1);
            strides.push(1);
        }
        let keys = problem.k.shape[2];
        if keys == 0 {
            return Self {
                kernel: Key::WithoutKeys(variant),
                memories: (OUT..views.len()).collect(),
                views: views.split_off(OUT),
                scalars: Vec::new(),
            };
        }
        // Keys and values that are broadcast over the heads are one head, and need no copy.
        let keys_and_values = &mut views[Q + 1..OUT];
        if keys_and_values.iter().all(|view| view.strides[1] == 0) {
            keys_and_values.iter_mut().for_each(|view| view.shape[1] = 1);
        }
        let group = heads / keys_and_values[0].shape[1];

        // Without a mask all tiles are as long, and one head's may as well run together.
        let fitting = (SECTION_BYTES / keys.saturating_mul(4 * size)).max(1) * group;
        let fewest = SECTION_TILES.div_ceil(queries.div_ceil(kernel::BLOCK.into()));
        let sections = (batch * heads).div_ceil(fitting).min(batch * heads / fewest).max(1);
        let section = if problem.is_causal { (batch * heads).div_ceil(sections) } else { 1 };
        Self {
            kernel: Key::Attention(variant),
            memories: (0..views.len()).collect(),
            views,
            scalars: vec![scale.into(), Scalar::I32(section as i32)],
        }
    }
}
