//! What can be said of a GEMM, and the names that logs and tables say it under.

use std::sync::LazyLock;

use rustc_hash::FxHashMap;

macro_rules! keys {
    ($($key:ident: $names:literal),* $(,)?) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(super) enum Key { $($key),* }
        const NAMES: &[(Key, &str)] = &[$((Key::$key, $names)),*];
    };
}

// Messages use a key's first name. The names behind a `|` hold in tables only.
keys!(
    M: "m sizem",
    N: "n sizen",
    K: "k sizek",
    Batch: "batch_count batch batch_size | b bs batches num_batches nbatch",
    TransA: "transA transposeA | a_trans a_transpose a_transposed a_t ta op_a",
    TransB: "transB transposeB | b_trans b_transpose b_transposed b_t tb op_b",
    Transposes: "| layout trans transpose transposes trans_ab",
    ALayout: "| a_layout layout_a",
    BLayout: "| b_layout layout_b",
    CLayout: "| c_layout layout_c",
    DLayout: "| d_layout layout_d out_layout",
    Precision: "precision | dtype ab_type ab_dtype data_type in_type in_dtype input_type input_dtype dtype_in",
    // Often a remark, such as `prefill`, so it counts only where it names a type.
    Type: "| type",
    AType: "a_type | a_dtype type_a dtype_a",
    BType: "b_type | b_dtype type_b dtype_b",
    CType: "c_type | c_dtype type_c dtype_c",
    DType: "d_type | d_dtype type_d dtype_d cd_type cd_dtype out_type out_dtype output_type output_dtype dtype_out",
    ComputeType: "compute_type composite_compute_type | compute_dtype acc_type acc_dtype",
    ComputeInputA: "compute_input_typeA",
    ComputeInputB: "compute_input_typeB",
    Xf32: "math_mode | xf32 tf32 allow_tf32",
    Lda: "lda",
    Ldb: "ldb",
    Ldc: "ldc",
    Ldd: "ldd",
    StrideA: "stride_a | batch_stride_a",
    StrideB: "stride_b | batch_stride_b",
    StrideC: "stride_c | batch_stride_c",
    StrideD: "stride_d | batch_stride_d",
    Alpha: "alpha",
    AlphaImaginary: "alphai",
    Beta: "beta",
    BetaImaginary: "betai",
    Bias: "bias_vector bias | has_bias use_bias with_bias",
    BiasType: "bias_type | bias_dtype",
    BiasSource: "bias_source",
    BiasStride: "bias_stride bias_batch_stride",
    Activation: "activation_type activation | act",
    ActivationArg1: "activation_arg1",
    ActivationArg2: "activation_arg2",
    Epilogue: "epilogue",
    Gradient: "gradient",
    Auxiliary: "use_e | aux",
    ScaleA: "scaleA | a_scale",
    ScaleB: "scaleB | b_scale",
    ScaleC: "scaleC",
    ScaleD: "scaleD",
    ScaleAb: "| scale_ab",
    ScaleCd: "| scale_cd",
    ScaleAlphaVector: "scaleAlpha_vector",
    AmaxD: "amaxD",
    Sparse: "sparse",
    SwizzleA: "swizzleA",
    SwizzleB: "swizzleB | b_preshuffle",
    Grouped: "grouped_gemm | grouped",
    StridedBatched: "| strided_batched",
    PointerBatched: "batch_mode",
    Function: "function rocblas_function",
    Count: "call_count | count calls",
    Name: "| name",
    Group: "| group",
    Expression: "| expr expression",
    Kind: "| kind",
    ABlock: "| a_block block_a",
    BBlock: "| b_block block_b weight_block_size",
    GroupSize: "| group_size",
    Experts: "| experts num_experts",
    TopK: "| topk top_k num_experts_per_tok",
    Rows: "| rows rows_per_expert",
    InPlace: "c_equal_d | c_equals_d",
    Deterministic: "atomics_not_allowed | deterministic",
    AtomicsMode: "atomics_mode",
    Flags: "flags",
    Fp16Alt: "| fp16_alt",
    StochasticRounding: "| stochastic_rounding",
    Arch: "| arch architecture",
    CuCount: "| cu_count cus cu_num",
    IsApu: "| is_apu",
    Workspace: "workspace",
    Metric: "| metric",
    HighPrecisionAccumulate: "| hpa",
);

/// What a log may say that leaves the result as it is: how to time it, where its operands are, and
/// which kernel ran.
const HARMLESS: &str = "a b c d v i j algo algo_method api_method any_stride aux_type c_noalias_d \
    cold_iters device flush flush_batch_count flush_memory_size function_filter hmm hot_iters \
    initialization iters kernel_name lde log_datatype log_function_name name category norm_check \
    unit_check outofplace print_kernel_info requested_solution requested_solution_num rotating \
    scale_type skip_slow_solution_ratio solution_index solution_name splitk stream streams stride_e \
    threads timing use_gpu_timer use_user_args verify wgm atomics_allowed bias_pointer \
    sm_count_target fast_accumulation_flag epilogue_aux_ld epilogue_aux_batch_stride \
    epilogue_aux_data_type epilogue_aux_pointer";

/// What a name in a log stands for.
#[derive(Clone, Copy)]
pub(super) enum Logged {
    Key(Key),
    Harmless,
    Unknown,
}

/// A name without its case and separators: its last 16 bytes, and its length.
type Letters = (u128, usize);

fn letters(name: &str) -> Letters {
    let kept = name.bytes().filter(|byte| !matches!(byte, b'_' | b'-' | b' ' | b'#' | b'*' | b'`'));
    kept.fold((0, 0), |(all, length), byte| {
        (all << 8 | u128::from(byte.to_ascii_lowercase()), length + 1)
    })
}

impl Key {
    pub(super) const COUNT: usize = NAMES.len();

    pub(super) fn name(self) -> &'static str {
        NAMES[self as usize].1.split(' ').find(|name| *name != "|").unwrap_or_default()
    }

    pub(super) fn in_log(name: &str) -> Logged {
        static KNOWN: LazyLock<FxHashMap<Letters, Logged>> = LazyLock::new(|| {
            let keys = NAMES.iter().flat_map(|&(key, names)| {
                let names = names.split(' ').take_while(|name| *name != "|");
                names.map(move |name| (name, Logged::Key(key)))
            });
            let short = [("f", Logged::Key(Key::Function)), ("r", Logged::Key(Key::Precision))];
            let harmless = HARMLESS.split(' ').map(|name| (name, Logged::Harmless));
            keys.chain(short).chain(harmless).map(|(name, it)| (letters(name), it)).collect()
        });
        KNOWN.get(&letters(name)).copied().unwrap_or(Logged::Unknown)
    }

    pub(super) fn of_column(header: &str, purpose: Purpose) -> Option<Self> {
        let wanted = letters(header);
        // Only a separator tells the type of D from `dtype`.
        if wanted == letters("dtype") && header.to_ascii_lowercase().contains("dtype") {
            return Some(Self::Precision);
        }
        let is_named = |names: &str| names.split(' ').any(|name| letters(name) == wanted);
        let &(key, _) = NAMES.iter().rfind(|(_, names)| is_named(names))?;
        let is_used = match key {
            Self::Function | Self::Flags => false,
            Self::Name | Self::Group => purpose == Purpose::Compile,
            _ if QUANTISATION.contains(&key) => purpose == Purpose::Compile,
            _ => purpose == Purpose::Select || (key as usize) < Self::InPlace as usize,
        };
        is_used.then_some(key)
    }
}

pub(super) const QUANTISATION: [Key; 7] =
    [Key::Kind, Key::ABlock, Key::BBlock, Key::GroupSize, Key::Experts, Key::TopK, Key::Rows];

/// What a list is read for. That decides which of a table's columns are used, and what holds where
/// it has none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// To compute its products. Without layouts or transposes, A and D are row-major; 8-bit inputs
    /// give `Bf16`, and a bias has the type of D.
    Compile,
    /// To find a library's kernels. Without layouts or transposes, all is column-major; D has the
    /// type of the inputs, and a bias is `F32`.
    Select,
}

/// Who wrote a call down.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Api {
    /// rocBLAS.
    Rocblas,
    /// hipBLASLt.
    HipblasLt,
    /// cuBLASLt.
    CublasLt,
    /// PyTorch's TunableOp.
    TunableOp,
    /// A table that no bench program wrote.
    Table,
}
