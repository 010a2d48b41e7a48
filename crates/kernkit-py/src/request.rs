//! All that decides what a call of `gemm` launches.

use std::cell::RefCell;

use kernkit_gemm::{
    Expression,
    call::{Array, Call, CallError, Options},
};
use pyo3::{
    exceptions::PyValueError,
    prelude::*,
    types::{PyDict, PyFloat, PyInt},
};
use smallvec::SmallVec;

use crate::{
    error::Result,
    framework::{Framework, Held, Place, common_place},
};

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Request {
    pub(crate) text: String,
    /// Each with the bits of its value.
    pub(crate) numbers: Vec<(String, u32)>,
    pub(crate) operands: Vec<(String, Array)>,
    pub(crate) out: Option<Vec<Array>>,
    pub(crate) options: Options,
    pub(crate) place: Place,
    /// Of the operands, and then of `out`.
    pub(crate) misalignments: SmallVec<[u8; 16]>,
}

impl Request {
    /// Without operands.
    pub(crate) fn new(
        framework: &Framework,
        text: String,
        out_dtype: Option<&Bound<'_, PyAny>>,
        tf32: bool,
    ) -> PyResult<Self> {
        let output = out_dtype.map(|dtype| framework.element("out_dtype", dtype)).transpose()?;
        Ok(Self {
            text,
            numbers: Vec::new(),
            operands: Vec::new(),
            out: None,
            options: Options { output, tf32, keep_vector_axes: false },
            place: Place::Host,
            misalignments: SmallVec::new(),
        })
    }

    pub(crate) fn add_number(&mut self, name: String, number: f64) -> PyResult<()> {
        let rounded = number as f32;
        if number.is_finite() && !rounded.is_finite() {
            return Err(PyValueError::new_err(format!(
                "`{name}` is {number:e}, past float32's range"
            )));
        }
        self.numbers.push((name, rounded.to_bits()));
        Ok(())
    }

    /// Takes the numbers and the arrays, and returns the arrays.
    pub(crate) fn add_operands<'py>(
        &mut self,
        framework: &Framework,
        operands: &Bound<'py, PyDict>,
    ) -> PyResult<Vec<Held<'py>>> {
        let mut arrays = Vec::with_capacity(operands.len() + 1);
        for (name, value) in operands {
            let name: String = name.extract()?;
            if value.is_instance_of::<PyFloat>() || value.is_instance_of::<PyInt>() {
                self.add_number(name, value.extract()?)?;
            } else {
                let held: &mut Held<'_> = arrays.push_mut(framework.hold(&name, value)?);
                self.misalignments.push(held.misalignment());
                self.operands.push((name, held.array.clone()));
            }
        }
        self.place = common_place(self.names().zip(&arrays))?;
        Ok(arrays)
    }

    pub(crate) fn set_out(&mut self, out: &[Held<'_>]) {
        self.misalignments.truncate(self.operands.len());
        self.misalignments.extend(out.iter().map(Held::misalignment));
        self.out = Some(out.iter().map(|held| held.array.clone()).collect());
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.operands.iter().map(|(name, _)| name.as_str())
    }

    pub(crate) fn named_arrays(&self) -> Vec<(&str, &Array)> {
        self.operands.iter().map(|(name, array)| (name.as_str(), array)).collect()
    }

    pub(crate) fn expression(&self) -> Result<Expression> {
        parse(&self.text, &self.numbers)
    }

    pub(crate) fn call(&self, expression: &Expression) -> Result<Call> {
        let out = self.out.as_ref().map(Vec::from_iter);
        Ok(Call::with_results(expression, &self.named_arrays(), out.as_deref(), self.options)?)
    }
}

/// Refuses a number that the text does not name.
pub(crate) fn parse(text: &str, numbers: &[(String, u32)]) -> Result<Expression> {
    let unused = RefCell::new(Vec::from_iter(numbers.iter().map(|(name, _)| name)));
    let expression = Expression::with_numbers(text, |wanted| {
        unused.borrow_mut().retain(|&name| name != wanted);
        numbers.iter().find(|(name, _)| name == wanted).map(|&(_, bits)| f32::from_bits(bits))
    })?;
    let unused = unused.into_inner();
    unused.first().map_or(Ok(expression), |&name| Err(CallError::Unused(name.clone()).into()))
}
