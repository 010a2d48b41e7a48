//! The `ProblemType` of a logic file: the contraction, its types and its epilogue.

use super::{
    Release,
    dialect::{Dialect, check_keys},
};
use crate::{
    log::ElementType::{self, *},
    tensile::{
        Arch, BlockScales, Operand, Scaling,
        document::Node,
        error::{Locate, Result},
        problem::parse,
    },
};

const INDEX_LETTERS: &[u8] = b"ijklmnopqrstuvwxyz";

pub(super) struct ProblemType {
    pub(super) codes: TypeCodes,
    pub(super) indices: Indices,
    pub(super) input: ElementType,
    /// The types that A and B are multiplied in.
    pub(super) inputs: [ElementType; 2],
    /// The least release that has all of its keys.
    pub(super) origin: Release,
    pub(super) block_scales: [Option<BlockScales>; 2],
    pub(super) swizzled: [bool; 2],
    /// A and B in memory, before a mixed pair is split.
    pub(super) stored: [ElementType; 2],
    pub(super) output: ElementType,
    pub(super) compute: ElementType,
    pub(super) xdl_math: ElementType,
    pub(super) transposes: [bool; 2],
    pub(super) use_beta: bool,
    pub(super) high_precision_accumulate: bool,
    /// Whether names leave out the `H` of high-precision accumulation.
    pub(super) is_silent: bool,
    /// Of A and B, and of C and D.
    pub(super) initial_strides: [bool; 2],
    pub(super) strided_batched: bool,
    pub(super) stochastic_rounding: bool,
    pub(super) fp16_alt: [bool; 2],
    pub(super) epilogue: Epilogue,
}

/// What the numbers of types stand for.
#[derive(Clone, Copy)]
pub(super) struct TypeCodes {
    dialect: Dialect,
    release: Release,
    /// Whether 8-bit floats are written as `Float8_fnuz` and so on.
    is_fnuz: bool,
}

/// Which indices the tensors have. The first `outputs` are those of C and D; the rest are summed.
#[derive(PartialEq)]
pub(super) struct Indices {
    pub(super) of: [Vec<usize>; 2],
    pub(super) outputs: usize,
    mirrored: [Vec<usize>; 2],
    conjugated: [bool; 2],
}

/// What TensileLite adds.
pub(super) struct Epilogue {
    /// Bit 0 for a vector along M, bit 1 for one along N.
    pub(super) bias: i64,
    pub(super) bias_types: Vec<ElementType>,
    pub(super) bias_source: Operand,
    /// `None`, `All` or `Hipblaslt_all`.
    pub(super) activation: &'static str,
    pub(super) activation_compute: ElementType,
    pub(super) unguarded: bool,
    pub(super) gradient: bool,
    pub(super) auxiliary: bool,
    pub(super) auxiliary_type: ElementType,
    pub(super) scale_ab: Scaling,
    pub(super) scale_cd: bool,
    pub(super) scale_alpha: i64,
    pub(super) amax_d: bool,
    pub(super) sparse: i64,
    pub(super) grouped: bool,
    /// Where a file does not say, its kernels take them, but its row in the library says not.
    pub(super) user_arguments: Option<bool>,
    /// The types of a gated residual, if there is one.
    pub(super) gate_types: Option<Vec<ElementType>>,
    /// Whether it ends in an exchange among GPUs, where the file says.
    pub(super) all_to_all: Option<bool>,
}

impl ProblemType {
    pub(super) fn read(node: &Node, codes: TypeCodes) -> Result<Self> {
        Self::read_fields(node, codes).in_part("`ProblemType`")
    }

    fn read_fields(node: &Node, codes: TypeCodes) -> Result<Self> {
        check_keys(node)?;
        let type_of = |key, default| node.get(key).map_or(Ok(default), |it| codes.element(it));
        let input = codes.element(node.field("DataType")?)?;
        let [a, b] = input.operands();
        let inputs =
            [type_of("MacDataTypeA", a)?.operands()[0], type_of("MacDataTypeB", b)?.operands()[1]];
        let has_separate_inputs = node.get("MacDataTypeA").is_some();
        let [a, b] = if has_separate_inputs { inputs } else { [input; 2] };
        let scales = |length, element| -> Result<_> {
            let (length, element) = (node.optional(length)?.unwrap_or(0), type_of(element, E8)?);
            Ok((length > 0).then_some(BlockScales { length, element }))
        };
        let output = type_of("DestDataType", input)?;
        let high_precision_accumulate = flag(node, "HighPrecisionAccumulate", false)?;
        let compute = match type_of("ComputeDataType", output)? {
            compute @ (F16 | Bf16) if compute == input && high_precision_accumulate => F32,
            I8 if input == I8 && high_precision_accumulate => I32,
            compute => compute,
        };
        let transposes = [flag(node, "TransposeA", false)?, flag(node, "TransposeB", true)?];
        let off = |key| flag(node, key, false);
        Ok(Self {
            indices: Indices::read(node, transposes)?,
            codes,
            input,
            inputs,
            origin: match node.get("SwizzleTensorA") {
                _ if has_separate_inputs => Release::Develop,
                Some(_) => Release::V0_12,
                None => Release::V0_10,
            },
            block_scales: [
                scales("MXBlockA", "DataTypeMXSA")?,
                scales("MXBlockB", "DataTypeMXSB")?,
            ],
            swizzled: [off("SwizzleTensorA")?, off("SwizzleTensorB")?],
            stored: [type_of("DataTypeA", a)?, type_of("DataTypeB", b)?],
            output,
            compute,
            xdl_math: type_of("F32XdlMathOp", F32)?,
            transposes,
            use_beta: flag(node, "UseBeta", true)?,
            high_precision_accumulate,
            is_silent: off("SilentHighPrecisionAccumulate")?,
            initial_strides: [off("UseInitialStridesAB")?, off("UseInitialStridesCD")?],
            strided_batched: flag(node, "StridedBatched", true)?,
            stochastic_rounding: off("StochasticRounding")?,
            fp16_alt: [off("Fp16AltImpl")?, off("Fp16AltImplRound")?],
            epilogue: Epilogue::read(node, codes, [input, output, compute])?,
        })
    }

    /// The types of A and B.
    pub(super) fn operands(&self) -> [ElementType; 2] {
        let mut pairs = self.stored.into_iter().map(ElementType::operands);
        pairs.find(|[a, b]| a != b).unwrap_or(self.stored)
    }

    /// Whether a kernel for the other type could serve this one's problems.
    pub(super) fn is_like(&self, other: &Self) -> bool {
        let types = |it: &Self| (it.operands(), it.output, it.high_precision_accumulate);
        self.indices == other.indices && types(self) == types(other)
    }

    pub(super) fn input_bytes(&self) -> i64 {
        bytes(self.input)
    }
}

pub(super) fn bytes(element: ElementType) -> i64 {
    element.bits().div_ceil(8).into()
}

impl Indices {
    fn read(node: &Node, [transposed_a, transposed_b]: [bool; 2]) -> Result<Self> {
        let (of, outputs) = match node.optional("OperationType")?.unwrap_or("GEMM") {
            "GEMM" => {
                let is_batched = flag(node, "Batched", false)?;
                let sum = 2 + usize::from(is_batched);
                let a = if transposed_a { [sum, 0, 2] } else { [0, sum, 2] };
                let b = if transposed_b { [1, sum, 2] } else { [sum, 1, 2] };
                ([a[..sum].to_vec(), b[..sum].to_vec()], sum)
            }
            "TensorContraction" => {
                let of = [node.field("IndexAssignmentsA")?, node.field("IndexAssignmentsB")?];
                (of, node.field("NumIndicesC")?)
            }
            other => return Err(node.unknown("operation type", other)),
        };
        let listed = |key| node.optional(key).map(Option::unwrap_or_default);
        let indices = Self {
            of,
            outputs,
            mirrored: [listed("MirrorDimsA")?, listed("MirrorDimsB")?],
            conjugated: [
                flag(node, "ComplexConjugateA", false)?,
                flag(node, "ComplexConjugateB", false)?,
            ],
        };
        let is_sound = |side: usize| {
            let of: &Vec<usize> = &indices.of[side];
            of.len() < INDEX_LETTERS.len()
                && of.iter().all(|&index| index < INDEX_LETTERS.len())
                && of.contains(&(indices.count() - 1))
                && indices.free(side).next().is_some()
        };
        if is_sound(0) && is_sound(1) && outputs < indices.count() {
            Ok(indices)
        } else {
            Err(node.unexpected("a free and a summed index in both A and B, of 18 at most"))
        }
    }

    fn count(&self) -> usize {
        self.of.iter().flatten().max().map_or(0, |last| last.saturating_add(1))
    }

    /// The positions in A (0) or B (1) of the indices that only it shares with D.
    pub(super) fn free(&self, side: usize) -> impl Iterator<Item = usize> {
        self.positions(side, false)
    }

    /// The positions in A (0) or B (1) of the indices that all tensors have.
    pub(super) fn batch(&self, side: usize) -> impl Iterator<Item = usize> {
        self.positions(side, true)
    }

    fn positions(&self, side: usize, is_shared: bool) -> impl Iterator<Item = usize> {
        let is_wanted = move |index| self.of[1 - side].contains(index) == is_shared;
        let wanted = self.of[side].iter().enumerate();
        wanted
            .filter(move |&(_, index)| *index < self.outputs && is_wanted(index))
            .map(|(at, _)| at)
    }

    /// The side whose first free index is D's first: A, unless the result is transposed.
    pub(super) fn first_side(&self) -> usize {
        let first_free = |side: usize| self.free(side).next().map(|at| self.of[side][at]);
        usize::from(first_free(1) < first_free(0))
    }

    /// Whether a side is contiguous along its tile, and not along the sum.
    pub(super) fn is_tile_major(&self, side: usize) -> bool {
        self.free(side).next() < self.of[side].iter().position(|&index| index == self.count() - 1)
    }

    /// Such as `Contraction_l_Alik_Bljk_Cijk_Dijk`.
    pub(super) fn operation(&self) -> String {
        let (sums, d) = (letters(self.outputs..self.count()), letters(0..self.outputs));
        format!("Contraction_{sums}_A{}_B{}_C{d}_D{d}", self.side(0), self.side(1))
    }

    /// Such as `Cijk_Alik_Bljk`.
    pub(super) fn short_name(&self, before_conjugation: &str) -> String {
        let [a, b] = [0, 1].map(|side| match self.side(side) {
            name if self.conjugated[side] => {
                format!("{}{before_conjugation}C", &name[..name.len() - 1])
            }
            name => name,
        });
        format!("C{}_A{a}_B{b}", letters(0..self.outputs))
    }

    fn side(&self, side: usize) -> String {
        let letter = |index: &usize| match char::from(INDEX_LETTERS[*index]) {
            letter if self.mirrored[side].contains(index) => letter.to_ascii_uppercase(),
            letter => letter,
        };
        self.of[side].iter().map(letter).chain(self.conjugated[side].then_some('C')).collect()
    }
}

fn letters(indices: std::ops::Range<usize>) -> String {
    INDEX_LETTERS[indices].iter().copied().map(char::from).collect()
}

impl Epilogue {
    fn read(
        node: &Node,
        codes: TypeCodes,
        [input, output, compute]: [ElementType; 3],
    ) -> Result<Self> {
        let off = |key| flag(node, key, false);
        let number = |key| node.optional::<i64>(key).map(Option::unwrap_or_default);
        let type_of = |key, default| node.get(key).map_or(Ok(default), |it| codes.element(it));
        let types_of =
            |types: &[Node]| types.iter().map(|it| codes.element(it)).collect::<Result<Vec<_>>>();
        let activation = match node.get("Activation").and(node.optional("ActivationType")?) {
            Some("all") => "All",
            Some("hipblaslt_all") => "Hipblaslt_all",
            _ => "None",
        };
        let (is_activated, gradient) = (activation != "None", off("Gradient")?);
        let mut activation_compute = type_of("ActivationComputeDataType", compute)?;
        let is_lossy = activation_compute.bits() != compute.bits() && input.bits() < output.bits();
        if is_activated && (is_lossy || ![compute, output].contains(&activation_compute)) {
            activation_compute = compute;
        }
        let mut bias_types = match node.optional::<&[Node]>("BiasDataTypeList")? {
            _ if node.get("UseBias").is_none() => Vec::new(),
            Some(types) => types_of(types)?,
            None => usual_bias_types([input, output, compute], codes.release),
        };
        bias_types.sort();
        let bias_source = node.optional("BiasSrc")?.filter(|_| gradient).unwrap_or("D");
        Ok(Self {
            bias: number("UseBias")?,
            bias_types,
            bias_source: parse("bias source", bias_source).on_line(node.line)?,
            activation,
            activation_compute,
            unguarded: off("ActivationNoGuard")? && is_activated && gradient,
            gradient,
            auxiliary: is_activated && (gradient || off("UseE")?),
            auxiliary_type: type_of("DataTypeE", output)?,
            scale_ab: node.optional("UseScaleAB")?.unwrap_or_default(),
            scale_cd: off("UseScaleCD")?,
            scale_alpha: number("UseScaleAlphaVec")?,
            amax_d: off("OutputAmaxD")?,
            sparse: number("Sparse")?,
            grouped: off("GroupedGemm")?,
            user_arguments: node.optional("SupportUserArgs")?,
            gate_types: match off("UseGateResidual")? {
                true => {
                    Some(types_of(node.optional("GateResidualDataTypeList")?.unwrap_or_default())?)
                }
                false => None,
            },
            all_to_all: node.optional("FusedGemmA2A")?,
        })
    }

    /// The activations that the kernel has code for.
    pub(super) fn activations(&self, release: Release) -> Vec<&'static str> {
        const FLOATS: &[ElementType] = &[F16, F32];
        const NUMBERS: &[ElementType] = &[F16, F32, F64, I32];
        // Each with whether hipBLASLt offers it, and the types that it is written for.
        let is_recent = release >= Release::V1_1;
        let forward: [(&str, bool, &[ElementType]); 11] = [
            ("None", true, &[F16, F32, F64, Bf16, I8, I32]),
            ("Abs", false, &[F16, F32, F64, Bf16, I32]),
            ("Clippedrelu", false, NUMBERS),
            ("Gelu", true, FLOATS),
            ("Leakyrelu", false, NUMBERS),
            ("Relu", true, NUMBERS),
            ("Sigmoid", false, FLOATS),
            ("Tanh", false, FLOATS),
            ("Geluscaling", false, FLOATS),
            ("Silu", is_recent, FLOATS),
            ("Clamp", true, if is_recent { NUMBERS } else { &[] }),
        ];
        let listed = if self.gradient { &[("Dgelu", true, &[F32][..])][..] } else { &forward };
        let usable = listed.iter().filter(|(_, is_offered, types)| {
            (*is_offered || self.activation == "All") && types.contains(&self.activation_compute)
        });
        usable.map(|&(name, ..)| name).collect()
    }
}

pub(super) fn usual_bias_types(types: [ElementType; 3], release: Release) -> Vec<ElementType> {
    let is_usable = |it: &ElementType| *it != I8 && (it.bits() > 8 || release < Release::V1_1);
    let mut types: Vec<_> = types.into_iter().filter(is_usable).collect();
    types.sort();
    types.dedup();
    types
}

fn flag(node: &Node, key: &str, default: bool) -> Result<bool> {
    // Some of rocBLAS's files say `True,` or `False,`. Both are text, and so true to Tensile.
    if node.get(key).and_then(Node::as_text).is_some_and(|text| text.ends_with(',')) {
        return Ok(true);
    }
    Ok(node.optional(key)?.unwrap_or(default))
}

impl TypeCodes {
    pub(super) fn of(dialect: Dialect, release: Release, arch: Option<Arch>) -> Self {
        let is_fnuz = release >= Release::V1_1 && arch.is_some_and(Arch::has_only_fnuz);
        Self { dialect, release, is_fnuz }
    }

    /// A type by its name or its code. Tensile has no `I64`, so its later codes are one lower.
    /// TensileLite's 8-bit floats are 11 to 14, and once more 15 to 18 since it has two kinds of
    /// them. No device has both kinds, so the architecture says which is meant.
    fn element(self, node: &Node) -> Result<ElementType> {
        let element = match (node.as_text(), self.dialect) {
            (Some(_), _) => node.read()?,
            (None, dialect) => {
                let known = match (node.read::<u32>()?, dialect) {
                    (code @ ..9, _) | (code @ (..15 | 19..), Dialect::Lite) => Some(code),
                    (code @ ..14, Dialect::Tensile) => Some(code + 1),
                    (code, Dialect::Lite) => Some(code - 4),
                    (_, Dialect::Tensile) => None,
                };
                let known = known.and_then(|code| ElementType::from_code(code.into()));
                known.ok_or_else(|| node.unknown("data type code", node.to_string()))?
            }
        };
        Ok(if self.is_fnuz { element.without_negative_zero() } else { element })
    }
}
