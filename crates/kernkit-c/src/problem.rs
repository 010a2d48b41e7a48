//! Problems as C describes them.

use std::{ffi::c_char, slice};

use kernkit_gemm::{
    Expression,
    call::{Array, Call, Options, Prepack},
    layer::{Layer, LayerExpression},
};

use crate::{
    KernkitArray, array,
    error::{Error, require},
    pointer,
    work::Work,
};

/// A flag of a problem: `KERNKIT_F32` factors are rounded to tf32, which is faster.
pub const KERNKIT_TF32: u32 = 1;

/// What to compute. Fields that are 0 or null have their defaults.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct KernkitProblem {
    /// Such as `gelu(x@w.T + bias[n])`.
    pub expression: *const c_char,
    /// One for each name in the expression, in any order.
    pub operands: *const KernkitArray,
    /// How many operands there are.
    pub operand_count: usize,
    /// One for each result, in the expression's order; their names are not read. By default the
    /// results are row-major.
    pub results: *const KernkitArray,
    /// How many of those are given.
    pub result_count: usize,
    /// The results' type. By default a matrix has the factors', or `KERNKIT_BF16` for 8 bits.
    pub result_element: u32,
    /// 0 or `KERNKIT_TF32`.
    pub flags: u32,
}

/// What a plan keeps of an operand or a result.
pub(crate) struct Tensor {
    pub(crate) name: String,
    pub(crate) bytes: u64,
    pub(crate) misalignment: u8,
}

enum Parsed {
    Products(Box<Expression>),
    Layer(LayerExpression),
}

impl KernkitProblem {
    /// The work, with its operands and then its results.
    ///
    /// # Safety
    /// Each pointer in it, and in its arrays, is null or valid.
    pub(crate) unsafe fn read(&self) -> Result<(Work, Vec<Tensor>), Error> {
        let Self { flags, result_element, .. } = *self;
        require!(flags & !KERNKIT_TF32 == 0, "the problem's flags {flags:#x} are unknown");
        let output =
            (result_element != 0).then(|| array::element(result_element, "`result_element`"));
        let (output, tf32) = (output.transpose()?, flags & KERNKIT_TF32 != 0);

        let (mut arrays, mut tensors) = (Vec::new(), Vec::new());
        let mut add = |name: &str, (array, misalignment): (Array, u8)| {
            tensors.push(Tensor { name: name.into(), bytes: array.span(), misalignment });
            arrays.push(array);
        };
        // SAFETY: the caller vouches for the pointers.
        let (text, operands, results) = unsafe {
            (
                pointer::text(self.expression, "`expression`")?,
                pointer::list(self.operands, self.operand_count, "`operands`")?,
                pointer::list(self.results, self.result_count, "`results`")?,
            )
        };
        let parsed = match LayerExpression::is_meant(text) {
            true => Parsed::Layer(text.parse()?),
            false => Parsed::Products(Box::new(text.parse()?)),
        };
        let outputs: Vec<&str> = match &parsed {
            Parsed::Layer(it) => it.results().into(),
            Parsed::Products(it) => it.results().iter().map(|it| it.name.as_str()).collect(),
        };
        let (expected, given) = (outputs.len(), results.len());
        require!(
            given == expected || (given == 0 && self.results.is_null()),
            "the expression has {expected} results, but `result_count` is {given}"
        );
        // SAFETY: as above.
        unsafe {
            for (at, operand) in operands.iter().enumerate() {
                let name = pointer::text(operand.name, format_args!("the name of operand {at}"))?;
                add(name, operand.read(name)?);
            }
            for (result, name) in results.iter().zip(&outputs) {
                add(name, result.read(name)?);
            }
        }

        let (inputs, out) = arrays.split_at(operands.len());
        let named: Vec<_> = tensors.iter().map(|it| it.name.as_str()).zip(inputs).collect();
        let out = (given > 0).then(|| out.iter().collect::<Vec<_>>());
        let options = Options { output, tf32, ..Options::default() };
        let work = match &parsed {
            Parsed::Products(it) => {
                Work::Call(Call::with_results(it, &named, out.as_deref(), options)?.into())
            }
            Parsed::Layer(it) => {
                require!(
                    options == Options::default(),
                    "`moe` and `quantize` take neither `result_element` nor flags"
                );
                Work::Layer(Layer::with_results(it, &named, out.as_deref())?)
            }
        };
        for (name, array) in outputs.into_iter().zip(work.results()).skip(given) {
            tensors.push(Tensor { name: name.into(), bytes: array.span(), misalignment: 0 });
        }
        Ok((work, tensors))
    }

    /// As [`read`](Self::read), for a weight that is to be prepacked.
    ///
    /// # Safety
    /// As there. `group_index` is null, or has as many elements as the weight's `g_idx`.
    pub(crate) unsafe fn read_weight(
        &self,
        group_index: *const i32,
    ) -> Result<(Work, Vec<Tensor>), Error> {
        require!(
            (self.result_count, self.result_element, self.flags) == (0, 0, 0),
            "prepacking takes neither `results`, `result_element` nor flags"
        );
        let (mut arrays, mut tensors) = (Vec::new(), Vec::new());
        // SAFETY: the caller vouches for the pointers.
        let text = unsafe {
            let operands = pointer::list(self.operands, self.operand_count, "`operands`")?;
            for (at, operand) in operands.iter().enumerate() {
                let name = pointer::text(operand.name, format_args!("the name of operand {at}"))?;
                let (array, misalignment) = operand.read(name)?;
                tensors.push(Tensor { name: name.into(), bytes: array.span(), misalignment });
                arrays.push(array);
            }
            pointer::text(self.expression, "`expression`")?
        };
        let named: Vec<_> = tensors.iter().map(|it| it.name.as_str()).zip(&arrays).collect();
        let mut prepack = Prepack::new(text, &named)?;
        if let Some(at) = prepack.group_index().filter(|_| !group_index.is_null()) {
            require!(group_index.is_aligned(), "`group_index` is misaligned");
            let count = arrays[at].shape().iter().product::<u64>() as usize;
            // SAFETY: the caller vouches for it.
            prepack =
                prepack.with_group_index(unsafe { slice::from_raw_parts(group_index, count) })?;
        }
        for (name, array) in Prepack::PARTS.into_iter().zip(prepack.results()) {
            tensors.push(Tensor { name: name.into(), bytes: array.span(), misalignment: 0 });
        }
        Ok((Work::Prepack(prepack.into()), tensors))
    }
}
