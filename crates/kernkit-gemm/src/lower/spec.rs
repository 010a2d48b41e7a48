//! All that decides a kernel's code, and so the key under which it is cached.

use std::hash::BuildHasher;

use core_types::DataType;
use kgraph::{Feature, Target};
use ktile::{Distribution, Registers};

use super::{
    K_BLOCK_BYTES, PARTS, PrepackSpec, ReorderSpec, SumShape, ThinSpec, has_mfma, mfma,
    route::RouteSpec,
    rows::{CombineSpec, ConvertSpec},
};
use crate::{
    Config, Format,
    command::{Command, Encoding, Fusion, Major, Output, VECTOR_BYTES, View, WHOLE_AXIS},
    expression::{Arithmetic, Formula, Node},
};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Spec {
    /// Copies operands that the tensor cores cannot read where they lie.
    Pack(Target, Vec<Pack>),
    Gemm(GemmSpec, Config),
    Thin(ThinSpec, Config),
    /// Adds up a thin kernel's parts of k, and runs the epilogue.
    Sum(GemmSpec, SumShape),
    Norm(Target, NormSpec),
    Decode(Target, DecodeSpec),
    Prepack(Target, PrepackSpec),
    Reorder(Target, ReorderSpec),
    /// Completes a reduction from the partial results of a product's waves.
    Reduce(Target, ReduceSpec),
    /// Precedes a grouped product whose clusters have this tile, with the grouped axis first, and this
    /// [unit](GemmSpec::group_unit).
    Groups(GemmSpec, [u32; 2], u32),
    Route(Target, RouteSpec),
    Convert(Target, ConvertSpec),
    Combine(Target, CombineSpec),
}

/// The values of a quantised operand, written out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct DecodeSpec {
    pub(crate) codes: DataType,
    pub(crate) encoding: EncodingSpec,
    pub(crate) values: DataType,
}

/// An [`Encoding`] without its sizes and addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct EncodingSpec {
    pub(crate) format: Format,
    pub(crate) packing: [u32; 2],
    /// 0 is the whole axis.
    pub(crate) block: [u32; 2],
    pub(crate) scales: Option<DataType>,
    pub(crate) has_group_index: bool,
}

/// RMSNorm of each row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct NormSpec {
    /// The type of the rows and of any weight, and whether they consist of whole aligned vectors.
    pub(crate) rows: (DataType, bool),
    pub(crate) weight: Option<(DataType, bool)>,
    /// The bits of an `f32`.
    pub(crate) epsilon: u32,
    /// A row is long enough for a whole workgroup.
    pub(crate) is_wide: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ReduceSpec {
    pub(crate) op: Arithmetic,
    pub(crate) element: DataType,
    /// Each matrix gives one number.
    pub(crate) is_whole: bool,
}

/// The copy of one operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Pack {
    pub(crate) element_bytes: u32,
    /// The source's rows are contiguous, so whole vectors can be read and shifted.
    pub(crate) is_contiguous: bool,
    /// It is `F32`, and each of its matrices becomes [`PARTS`] of `Bf16`.
    pub(crate) is_split: bool,
}

/// A command without its sizes and addresses.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct GemmSpec {
    pub(crate) target: Target,
    /// Those of one piece.
    pub(crate) operands: [Vec<(DataType, Major)>; 2],
    /// One for each of those.
    pub(crate) encodings: [Vec<EncodingSpec>; 2],
    /// The axis that is cut into the experts' groups.
    pub(crate) grouped_axis: Option<usize>,
    /// The axis of a concatenation, and its pieces.
    pub(crate) pieces: Option<(usize, u32)>,
    /// The operands are the [parts](super::parts) of `F32` ones.
    pub(crate) is_split: bool,
    /// The sides of split operands are exchanged. Their terms must still be summed in one order.
    pub(crate) is_split_transposed: bool,
    /// The MFMA kernel may count the offsets within its tiles in 32 bits.
    pub(crate) has_short_pitches: bool,
    /// A narrow tile may scale a weight's sums. That rounds otherwise than a wide one does.
    pub(crate) may_scale_sums: bool,
    pub(crate) products: Vec<[usize; 2]>,
    pub(crate) epilogue_operands: Vec<Access>,
    /// A reduction's axes are here those that each wave reduces.
    pub(crate) outputs: Vec<(Output, Access)>,
    /// What holds of all outputs that are not reduced, with the widest type.
    pub(crate) output: Access,
    pub(crate) fusion: Fusion,
}

/// What a kernel may assume of an epilogue operand or the result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Access {
    pub(crate) element: DataType,
    /// Whether it varies along rows, and along columns.
    pub(crate) varies: [bool; 2],
    /// A row's elements are neighbours.
    pub(crate) is_contiguous: bool,
    /// Rows consist of aligned [runs](lane_run), which are pairs on NVIDIA's cards.
    pub(crate) is_paired: bool,
    /// Rows start at multiples of 16 bytes.
    pub(crate) is_aligned: bool,
    /// Or else columns do, and are contiguous, of 16-bit elements.
    pub(crate) is_aligned_transposed: bool,
}

impl Spec {
    /// If it is a launch of products.
    pub(crate) fn config(&self) -> Option<Config> {
        match self {
            Self::Gemm(_, config) | Self::Thin(_, config) => Some(*config),
            _ => None,
        }
    }

    /// Says what the kernel is, and ends in a digest of the rest.
    pub(crate) fn name(&self) -> String {
        match self {
            Self::Pack(..) => format!("pack_{}", digest(self)),
            Self::Norm(..) => format!("rmsnorm_{}", digest(self)),
            Self::Decode(..) => format!("decode_{}", digest(self)),
            Self::Groups(..) => format!("groups_{}", digest(self)),
            Self::Route(..) => format!("route_{}", digest(self)),
            Self::Convert(..) => format!("convert_{}", digest(self)),
            Self::Combine(..) => format!("combine_{}", digest(self)),
            Self::Prepack(..) => format!("prepack_{}", digest(self)),
            Self::Reorder(..) => format!("reorder_{}", digest(self)),
            Self::Gemm(spec, config) if let Some(weight) = spec.weights().next() => {
                let code = format!("{:?}", weight.code).to_lowercase();
                format!("{code}_{}_{config}_{}", spec.element(), digest(spec))
            }
            Self::Reduce(..) => format!("reduce_{}", digest(self)),
            Self::Sum(..) => format!("sum_{}", digest(self)),
            Self::Thin(spec, config) => {
                format!("{}_{config}_{}", spec.gemm.element(), digest(spec))
            }
            Self::Gemm(spec, config) if spec.is_mxfp4() => {
                format!("mxfp4_{config}_{}", digest(spec))
            }
            Self::Gemm(spec, config) => {
                let element = if spec.is_split { DataType::F32 } else { spec.element() };
                format!("{element}_{config}_{}", digest(spec))
            }
        }
    }
}

impl GemmSpec {
    /// For a command whose operands are all readable.
    pub(crate) fn new(command: &Command) -> Self {
        let operands: [Vec<_>; 2] = [0, 1].map(|side| {
            let views = &command.operands[side];
            let views = views[..views.len() / command.pieces(side)].iter();
            views
                .map(|view| (view.element, command.major(side, view).unwrap_or(Major::K)))
                .collect()
        });
        let run = lane_run(&command.hardware.target).into();
        let access = |varies, view: &View| {
            Access::new(varies, view, run).grouped_along(command.grouped_axis())
        };
        let output = |(output, view): &(Output, View)| match output.reduction {
            None => (output.clone(), access([true; 2], view)),
            // What a wave reduces depends on its tile, and so would the order of the whole sum.
            Some((op, axes)) => {
                let reduction = Some((op, axes.map(|it| it && command.may_split_k)));
                (Output { reduction, ..output.clone() }, Access::PARTIALS)
            }
        };
        let stored = command.matrices().map(|view| access([true; 2], view));
        Self {
            target: command.hardware.target,
            encodings: [0, 1].map(|side| {
                let encodings = command.encodings[side].iter().map(EncodingSpec::new);
                encodings.take(operands[side].len()).collect()
            }),
            grouped_axis: command.grouped_axis(),
            operands,
            pieces: command.concatenation.as_ref().map(|it| (it.axis, it.lengths.len() as u32)),
            is_split: command.is_split,
            is_split_transposed: command.is_split && command.is_transposed,
            has_short_pitches: mfma::has_short_pitches(command),
            may_scale_sums: command.may_split_k && command.weight_side().is_some(),
            products: command.products.clone(),
            epilogue_operands: command
                .epilogue_operands
                .iter()
                .map(|(varies, view)| access(*varies, view))
                .collect(),
            outputs: command.outputs.iter().map(output).collect(),
            output: stored.reduce(Access::common).unwrap_or(Access::UNUSED),
            fusion: command.fusion,
        }
    }

    /// With no epilogue: its one product is stored as it is.
    pub(crate) fn storing_sums(self, to: &View) -> Self {
        let (mut formula, output) =
            (Formula::default(), Access::new([true; 2], to, lane_run(&self.target).into()));
        formula.push(Node::Product(0));
        let outputs = vec![(Output { formula, piece: 0, reduction: None }, output)];
        Self { epilogue_operands: Vec::new(), outputs, output, ..self }
    }

    /// How many pieces there are, if they follow each other along this axis.
    pub(crate) fn pieces_along(&self, axis: usize) -> Option<u32> {
        self.pieces.filter(|&(own, _)| own == axis).map(|(_, count)| count)
    }

    /// Whether a producer wave feeds asynchronous matrix instructions.
    pub(crate) fn is_asynchronous(&self) -> bool {
        self.target.has(Feature::AsyncMatrix) && !self.products.is_empty() && !self.is_fma()
    }

    /// How many A operands pass through registers, since the tensor cores cannot transpose them.
    pub(crate) fn transposed_operands(&self) -> u32 {
        self.operands[0].iter().filter(|&&it| it == (DataType::Tf32, Major::Mn)).count() as u32
    }

    /// How many of the epilogue's operands are `[m,n]`.
    pub(crate) fn epilogue_matrices(&self) -> u32 {
        self.epilogue_operands.iter().filter(|it| it.varies == [true; 2]).count() as u32
    }

    /// Whether plain multiply-adds make the products, and not the tensor cores.
    pub(crate) fn is_fma(&self) -> bool {
        !self.products.is_empty() && self.element() == DataType::F32 && !has_mfma(&self.target)
    }

    /// The most columns that one matrix instruction has.
    pub(crate) fn max_matrix_columns(&self) -> u32 {
        self.target.matrix_instructions.iter().map(|row| row.max_n).max().unwrap_or(0)
    }

    /// Whether its warpgroups have an instruction of so many columns. Those for integers skip some.
    pub(crate) fn has_matrix_columns(&self, columns: u32) -> bool {
        let instructions = self.target.matrix_instructions.iter();
        instructions.filter(|it| it.waves > 1 && it.elements.contains(&self.element())).any(|it| {
            (it.shape.n..=it.max_n).contains(&columns)
                && (columns - it.shape.n).is_multiple_of(it.n_step)
        })
    }

    /// Whether short sums leave the tensor cores, to be added up outside them.
    pub(crate) fn promotes(&self) -> bool {
        self.is_split || self.element().is_float8() && !has_mfma(&self.target) || self.is_scaled()
    }

    /// Registers for what matrix instructions sum: exactly, if those are integers.
    pub(super) fn sum_registers<'k>(&self, spread: &Distribution<'k>, name: &str) -> Registers<'k> {
        match self.element().is_integer() && !self.is_mxfp4() {
            true => spread.integer_registers(name),
            false => spread.registers(name),
        }
    }

    /// Registers for the sums over all of k.
    pub(super) fn total_registers<'k>(&self, spread: &Distribution<'k>) -> Registers<'k> {
        if self.promotes() { spread.registers("sums") } else { self.sum_registers(spread, "sums") }
    }

    /// The tiles that each operand has in a k-block.
    pub(crate) fn parts(&self) -> u32 {
        if self.is_split { PARTS } else { 1 }
    }

    /// The bytes that one row of a tile has in a k-block, over all of a side's operands.
    pub(crate) fn row_bytes(&self, side: usize) -> u32 {
        self.operands[side].len() as u32 * self.parts() * K_BLOCK_BYTES
    }

    pub(crate) fn element(&self) -> DataType {
        let side = usize::from(self.is_weight_only());
        self.operands[side].first().map_or(self.output.element, |&(element, _)| element)
    }
}

impl EncodingSpec {
    pub(crate) fn new(encoding: &Encoding) -> Self {
        Self {
            format: encoding.format,
            packing: encoding.packing.map(|values| values as u32),
            block: encoding.block.map(|side| (side % WHOLE_AXIS) as u32),
            scales: encoding.scales.map(|view| view.element),
            has_group_index: encoding.group_index.is_some(),
        }
    }

    /// The axis along which a 4-bit format has its groups. That is k, unless it is transposed.
    pub(crate) fn group_axis(&self) -> usize {
        usize::from((self.packing[1] > 1) != (self.format == Format::Awq))
    }
}

impl Access {
    /// Of a reduction's partial results.
    const PARTIALS: Self = Self {
        element: DataType::F32,
        varies: [true; 2],
        is_contiguous: false,
        is_paired: false,
        is_aligned: false,
        is_aligned_transposed: false,
    };
    /// Of no tensor, which suits every way to store.
    const UNUSED: Self = Self {
        element: DataType::Bf16,
        varies: [true; 2],
        is_contiguous: true,
        is_paired: true,
        is_aligned: true,
        is_aligned_transposed: true,
    };

    /// A group's tiles start anywhere along its axis, so no alignment holds there.
    fn grouped_along(self, axis: Option<usize>) -> Self {
        match axis {
            None => self,
            Some(0) => Self { is_aligned_transposed: false, ..self },
            Some(_) => Self { is_paired: false, is_aligned: false, ..self },
        }
    }

    fn common(self, other: Self) -> Self {
        Self {
            element: std::cmp::max_by_key(self.element, other.element, |it| it.bytes()),
            varies: self.varies,
            is_contiguous: self.is_contiguous && other.is_contiguous,
            is_paired: self.is_paired && other.is_paired,
            is_aligned: self.is_aligned && other.is_aligned,
            is_aligned_transposed: self.is_aligned_transposed && other.is_aligned_transposed,
        }
    }

    fn new(varies: [bool; 2], view: &View, run: u64) -> Self {
        let is_matrix = varies == [true; 2];
        let is_aligned = is_matrix && view.is_aligned(1, VECTOR_BYTES);
        Self {
            element: view.element,
            varies,
            is_contiguous: is_matrix && view.is_contiguous(1),
            is_paired: is_matrix
                && view.is_aligned(1, run * view.element_bytes())
                && view.sizes[1].is_multiple_of(run),
            is_aligned,
            is_aligned_transposed: is_matrix
                && !is_aligned
                && view.element_bytes() == 2
                && view.is_aligned(0, VECTOR_BYTES),
        }
    }
}

/// The neighbouring columns that a lane has of a product's sums.
pub(super) fn lane_run(target: &Target) -> u32 {
    if has_mfma(target) { 4 } else { 2 }
}

fn digest(value: impl std::hash::Hash) -> String {
    format!("{:06x}", rustc_hash::FxBuildHasher.hash_one(value) >> 40)
}
