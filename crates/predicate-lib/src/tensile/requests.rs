//! Lists of problems: a CSV table, or a log.

use std::{fmt::Display, str::FromStr};

use core_types::table::{Column, Row, Table, TableError};

use super::{Device, Metric, Problem, error::Cause};
use crate::log::{self, ElementType, LogError};

/// A problem from a list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    /// Its line, from 1.
    pub line: u64,
    /// How often it was called.
    pub count: u64,
    /// The problem.
    pub problem: Problem,
}

/// Why a list of problems cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum RequestError {
    /// A table's header or a value is at fault.
    #[error(transparent)]
    Table(#[from] TableError),
    /// A logged GEMM is malformed.
    #[error(transparent)]
    Log(#[from] LogError),
    /// A logged GEMM asks for something unknown.
    #[error("line {0}: {1}")]
    Call(u64, Cause),
    /// Neither a line nor the caller says what the problem is to run on.
    #[error("line {0}: no architecture is given")]
    NoDevice(u64),
}

/// What holds for the problems of a list that does not say.
#[derive(Clone, Copy, Debug)]
pub struct Assumptions {
    /// The device. A log never names one.
    pub device: Option<Device>,
    /// The bytes of workspace.
    pub workspace: u64,
    /// The metric.
    pub metric: Metric,
}

impl Default for Assumptions {
    fn default() -> Self {
        Self { device: None, workspace: Problem::DEFAULT_WORKSPACE, metric: Metric::default() }
    }
}

/// The problems of a log or of a CSV table, in order.
///
/// A table needs the columns `m`, `n`, `k` and `ab_type`.
pub fn read_requests(text: &str, assumed: Assumptions) -> Result<Vec<Request>, RequestError> {
    if log::is_log(text) {
        return log::calls(text).map(|call| from_call(&call?, assumed)).collect();
    }
    let mut table = Table::open(
        text,
        &[Field::M, Field::N, Field::K, Field::AbType].map(|it| NAMES[it as usize]),
    )?;
    let columns = NAMES.iter().map(|names| table.optional(names)).collect::<Result<Vec<_>, _>>()?;
    let mut requests = Vec::new();
    while let Some(row) = table.next_row()? {
        requests.push(Cells { row, columns: &columns }.request(assumed)?);
    }
    Ok(requests)
}

fn from_call(call: &log::Call, assumed: Assumptions) -> Result<Request, RequestError> {
    let device = assumed.device.ok_or(RequestError::NoDevice(call.line))?;
    let mut problem =
        Problem::from_call(call, device).map_err(|it| RequestError::Call(call.line, it))?;
    problem.workspace = assumed.workspace;
    if problem.metric == Metric::default() {
        problem.metric = assumed.metric;
    }
    Ok(Request { line: call.line, count: call.count, problem })
}

macro_rules! fields {
    ($($field:ident: $names:expr),* $(,)?) => {
        #[derive(Clone, Copy)]
        enum Field { $($field),* }
        const NAMES: &[&[&str]] = &[$(&$names),*];
    };
}

fields!(
    Arch: ["arch", "architecture"],
    CuCount: ["cu_count", "cus"],
    IsApu: ["is_apu"],
    TransA: ["trans_a", "transpose_a"],
    TransB: ["trans_b", "transpose_b"],
    AbType: ["ab_type", "a_type", "dtype"],
    BType: ["b_type"],
    CdType: ["cd_type", "c_type"],
    ComputeType: ["compute_type"],
    Hpa: ["hpa"],
    Xf32: ["xf32"],
    StridedBatched: ["strided_batched"],
    M: ["m"],
    N: ["n"],
    Batch: ["batch", "batch_count"],
    K: ["k"],
    Lda: ["lda"],
    Ldb: ["ldb"],
    Ldc: ["ldc"],
    Ldd: ["ldd"],
    Alpha: ["alpha"],
    Beta: ["beta"],
    CEqualsD: ["c_equals_d"],
    Deterministic: ["deterministic"],
    Metric: ["metric"],
    Fp16Alt: ["fp16_alt"],
    StochasticRounding: ["stochastic_rounding"],
    Workspace: ["workspace"],
    Grouped: ["grouped"],
    Bias: ["bias"],
    BiasType: ["bias_type"],
    BiasSource: ["bias_source"],
    Activation: ["activation", "activation_type"],
    Gradient: ["gradient"],
    Aux: ["aux", "use_e"],
    ScaleAb: ["scale_ab"],
    ScaleCd: ["scale_cd"],
    ScaleAlphaVector: ["scale_alpha_vector"],
    AmaxD: ["amax_d"],
    Sparse: ["sparse"],
    Count: ["count", "calls", "call_count"],
);

struct Cells<'t> {
    row: Row<'t>,
    /// By [`Field`].
    columns: &'t [Option<Column>],
}

impl<'t> Cells<'t> {
    fn request(&self, assumed: Assumptions) -> Result<Request, RequestError> {
        use Field::*;
        let (line, known) = (self.row.line(), assumed.device.unwrap_or_default());
        let arch = self.word(Arch)?.or(assumed.device.map(|device| device.arch));
        let device = Device {
            arch: arch.ok_or(RequestError::NoDevice(line))?,
            cu_count: self.integer(CuCount)?.unwrap_or(known.cu_count),
            is_apu: self.switch(IsApu, known.is_apu)?,
        };
        let transposes =
            [self.word(TransA)?.unwrap_or_default(), self.word(TransB)?.unwrap_or_default()];
        let a: ElementType = self.row.parse(self.required(AbType))?;
        let b = self.word(BType)?;
        let input = b.map_or(a, |b| a.multiplied_with(b));
        let output = self.word(CdType)?.unwrap_or(input);
        let size = |field: Field| self.row.integer(self.required(field));
        let sizes = [size(M)?, size(N)?, self.integer(Batch)?.unwrap_or(1), size(K)?];
        let mut plain = Problem::new(device, transposes, [input, output], sizes);
        if let Some(b) = b {
            (plain.matrices[0].element, plain.matrices[1].element) = (a, b);
        }
        let (ldc, ldd) = (self.integer(Ldc)?, self.integer(Ldd)?);
        let leading = [self.integer(Lda)?, self.integer(Ldb)?, ldc.or(ldd), ldd.or(ldc)];
        let scalar =
            |field, default| self.read(field, Row::number).map(|it| it.map_or(default, Into::into));
        let compute = self.word(ComputeType)?;
        let widens = compute
            .map_or(plain.high_precision_accumulate, |it: ElementType| it.bits() > input.bits());
        let bias_type = self.word(BiasType)?.unwrap_or(ElementType::F32);
        let problem = Problem {
            compute: compute.unwrap_or(plain.compute),
            high_precision_accumulate: self.switch(Hpa, widens)?,
            xf32: self.switch(Xf32, false)?,
            alpha: scalar(Alpha, plain.alpha)?,
            beta: scalar(Beta, plain.beta)?,
            c_equals_d: self.switch(CEqualsD, leading[2] == leading[3])?,
            strided_batched: self.switch(StridedBatched, true)?,
            deterministic: self.switch(Deterministic, false)?,
            metric: self.word(Metric)?.unwrap_or(assumed.metric),
            fp16_alt: self.up_to_two(Fp16Alt)?,
            stochastic_rounding: self.switch(StochasticRounding, false)?,
            workspace: self.integer(Workspace)?.unwrap_or(assumed.workspace),
            grouped: self.switch(Grouped, false)?,
            bias: self.switch(Bias, false)?.then_some(bias_type),
            bias_source: self.word(BiasSource)?.unwrap_or(plain.bias_source),
            activation: self.word(Activation)?.unwrap_or_default(),
            gradient: self.switch(Gradient, false)?,
            auxiliary: self.switch(Aux, false)?,
            scale_ab: self.word(ScaleAb)?.unwrap_or_default(),
            scale_cd: self.switch(ScaleCd, false)?,
            scale_alpha_vector: self.switch(ScaleAlphaVector, false)?,
            amax_d: self.switch(AmaxD, false)?,
            sparse: self.up_to_two(Sparse)?,
            ..plain.with_leading_dimensions(leading)
        };
        Ok(Request { line, count: self.integer(Count)?.unwrap_or(1), problem })
    }

    /// The column of a field that the header was found by.
    fn required(&self, field: Field) -> Column {
        self.columns[field as usize].unwrap_or(Column(0))
    }

    fn read<T>(
        &self,
        field: Field,
        read: impl FnOnce(Row<'t>, Column) -> Result<T, TableError>,
    ) -> Result<Option<T>, TableError> {
        self.row.filled(self.columns[field as usize]).map(|it| read(self.row, it)).transpose()
    }

    fn integer<T: TryFrom<i128>>(&self, field: Field) -> Result<Option<T>, TableError> {
        self.read(field, Row::integer)
    }

    fn word<T: FromStr<Err: Display>>(&self, field: Field) -> Result<Option<T>, TableError> {
        self.read(field, |row, column| {
            let text = row.text(column);
            text.parse()
                .map_err(|_| row.error(column, format_args!("`{text}` is not a known value")))
        })
    }

    fn up_to_two(&self, field: Field) -> Result<u8, TableError> {
        let value = self.read(field, |row, column| match row.integer(column)? {
            value @ 0..=2 => Ok(value),
            _ => Err(row.error(column, "expected 0, 1 or 2")),
        });
        value.map(Option::unwrap_or_default)
    }

    fn switch(&self, field: Field, default: bool) -> Result<bool, TableError> {
        let value = self.read(field, |row, column| {
            let is_any =
                |words: [&str; 3]| words.iter().any(|it| it.eq_ignore_ascii_case(row.text(column)));
            match () {
                () if is_any(["1", "true", "yes"]) => Ok(true),
                () if is_any(["0", "false", "no"]) => Ok(false),
                () => match row.integer::<u8>(column) {
                    Ok(value @ (0 | 1)) => Ok(value == 1),
                    _ => {
                        Err(row.error(column, format_args!("`{}` is not 0 or 1", row.text(column))))
                    }
                },
            }
        });
        Ok(value?.unwrap_or(default))
    }
}
