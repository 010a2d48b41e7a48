//! The parameters of one solution, over its dialect's defaults.

use std::{borrow::Cow, ops::RangeInclusive, sync::LazyLock};

use rustc_hash::FxHashMap;

use super::{
    Release, custom,
    dialect::{Dialect, check_keys},
    file::Logic,
    problem_type::ProblemType,
};
use crate::tensile::{
    Arch,
    document::{Node, Read, Value, yaml},
    error::{Cause, Error, Locate, Result, required},
};

/// Bounds on tile parameters, far above any kernel's, within which their products cannot overflow.
const FACTORS: RangeInclusive<i64> = 1..=1 << 10;
const EXTENTS: RangeInclusive<i64> = 1..=1 << 16;

pub(super) const SINGLE_KERNEL: &str = "MultipleBufferSingleKernel";
const CHOICES: [(&str, &[&str]); 2] = [
    ("KernelLanguage", &["Assembly", "Source"]),
    ("GlobalSplitUAlgorithm", &["SingleBuffer", "MultipleBuffer", SINGLE_KERNEL]),
];

/// N must be an even number of tiles of this length.
pub(super) const EVEN_TILES: &str = "AssertFree1DivByMT1LowbitGT1";
const RING_SHIFT: &str = "AssertKRingShiftTailWrapOnly";

type Defaults = FxHashMap<String, Node<'static>>;

static TENSILE: LazyLock<Defaults> = LazyLock::new(|| table(include_str!("tensile_defaults.yaml")));
static LITE: LazyLock<Defaults> = LazyLock::new(|| table(include_str!("lite_defaults.yaml")));

fn table(text: &'static str) -> Defaults {
    let Ok(Node { value: Value::Map(fields), .. }) = yaml::parse(text) else {
        unreachable!("the tables of defaults are maps")
    };
    fields.into_iter().map(|(key, value)| (key.to_string(), Node { line: 0, ..value })).collect()
}

/// Assertions are off at 0, at -1 and when they list nothing, and a multiple is at 1.
fn asserts_something(key: &str, value: &Node) -> bool {
    match &value.value {
        Value::Null | Value::Bool(false) | Value::Int(0 | -1) => false,
        Value::Int(1) => !key.ends_with("Multiple"),
        Value::Float(value) => ![0.0, -1.0].contains(value),
        Value::List(items) => !items.is_empty(),
        Value::Map(fields) => !fields.is_empty(),
        _ => true,
    }
}

impl Dialect {
    pub(super) fn defaults(self) -> &'static Defaults {
        match self {
            Self::Tensile => &TENSILE,
            Self::Lite => &LITE,
        }
    }
}

pub(super) struct Settings<'n> {
    pub(super) dialect: Dialect,
    pub(super) release: Release,
    pub(super) problem: &'n ProblemType,
    /// The file's architecture for an assembly kernel, and `gfx000` for a source kernel.
    pub(super) arch: Arch,
    pub(super) is_assembly: bool,
    values: FxHashMap<&'n str, Cow<'n, Node<'n>>>,
    line: u32,
}

/// The tile of D that a workgroup computes.
pub(super) struct Tile {
    pub(super) size: [i64; 2],
    pub(super) threads: i64,
    pub(super) depth: i64,
}

impl Tile {
    pub(super) fn outputs_per_thread(&self) -> i64 {
        self.size[0] * self.size[1] / self.threads
    }
}

impl<'n> Settings<'n> {
    /// A solution's parameters as its file states them.
    pub(super) fn read(solution: &'n Node<'n>, logic: &'n Logic) -> Result<Self> {
        let own: &[(Node, Node)] = solution.read()?;
        let inherited = logic.defaults.map_or(Ok(&[][..]), Node::read::<&[(Node, Node)]>)?;
        let fields = || inherited.iter().chain(own);
        let mut values = FxHashMap::default();
        values.reserve(inherited.len() + own.len() + 32);
        values.extend(fields().filter_map(|(key, it)| Some((key.as_text()?, Cow::Borrowed(it)))));
        let Logic { dialect, release, problem_type: ref problem, .. } = *logic;
        let (arch, line) = (Arch::default(), solution.line);
        let mut settings =
            Self { dialect, release, problem, arch, is_assembly: false, values, line };
        logic.defaults.into_iter().chain([solution]).try_for_each(check_keys)?;
        settings.check(fields().map(|(key, _)| key))?;
        settings.is_assembly = settings.get::<&str>("KernelLanguage")? == "Assembly";
        settings.arch = logic.arch.filter(|_| settings.is_assembly).unwrap_or_default();
        Ok(settings)
    }

    /// Refuses a solution for another problem, and one with a restriction that would be lost.
    fn check<'k>(&self, mut keys: impl Iterator<Item = &'k Node<'k>>) -> Result<()> {
        let own = self.node("ProblemType").filter(|it| matches!(it.value, Value::Map(_)));
        if let Some(own) = own
            && !ProblemType::read(own, self.problem.codes)?.is_like(self.problem)
        {
            let cause = "its `ProblemType` has other indices or types than the file's";
            return Err(Error::at(own.line, Cause::Conflict(cause.into())));
        }
        for (key, choices) in CHOICES {
            if let Some(value) =
                self.node(key).filter(|it| !it.as_text().is_some_and(|it| choices.contains(&it)))
            {
                return Err(value.unknown(key, value.to_string()));
            }
        }
        let is_unknown = |key: &&str| {
            key.starts_with("Assert")
                && !TENSILE.contains_key(*key)
                && ![EVEN_TILES, RING_SHIFT].contains(key)
                && self.node(key).is_some_and(|value| asserts_something(key, value))
        };
        let unknown = keys.find_map(|key| Some((key, key.as_text().filter(is_unknown)?)));
        unknown.map_or(Ok(()), |(key, name)| Err(key.unknown("assertion", name)))
    }

    pub(super) fn node(&self, key: &str) -> Option<&Node<'n>> {
        self.values.get(key).map(|it| &**it).or_else(|| self.dialect.defaults().get(key))
    }

    pub(super) fn optional<'s, T: Read<'s, 'n>>(&'s self, key: &str) -> Result<Option<T>> {
        let node = self.node(key).filter(|node| !node.is_null());
        node.map(|it| it.read().in_part(format_args!("`{key}`"))).transpose()
    }

    pub(super) fn get<'s, T: Read<'s, 'n>>(&'s self, key: &str) -> Result<T> {
        required(self.optional(key)?, key).on_line(self.line)
    }

    /// A parameter within 32 bits; 0 if the dialect has no such parameter.
    pub(super) fn number(&self, key: &str) -> Result<i64> {
        self.within(key, self.optional(key)?.unwrap_or(0), i32::MIN.into()..=i32::MAX.into())
    }

    pub(super) fn is(&self, key: &str) -> Result<bool> {
        Ok(self.number(key)? != 0)
    }

    /// A parameter that may be divided by.
    pub(super) fn extent(&self, key: &str) -> Result<i64> {
        self.as_extent(key, self.get(key)?)
    }

    pub(super) fn as_extent(&self, key: &str, value: i64) -> Result<i64> {
        self.within(key, value, EXTENTS)
    }

    /// A list of small numbers that may be multiplied and divided by.
    pub(super) fn factors<const N: usize>(&self, key: &str) -> Result<[i64; N]> {
        let factors: [i64; N] = self.get(key)?;
        factors.iter().try_for_each(|&it| self.within(key, it, FACTORS).map(drop))?;
        Ok(factors)
    }

    fn within(&self, key: &str, value: i64, range: RangeInclusive<i64>) -> Result<i64> {
        if range.contains(&value) {
            return Ok(value);
        }
        let line = self.node(key).map(|node| node.line).filter(|&line| line > 0);
        let cause = Cause::Unexpected {
            expected: "a size that a kernel can have",
            found: value.to_string(),
        };
        Err(Error::at(line.unwrap_or(self.line), cause)).in_part(format_args!("`{key}`"))
    }

    pub(super) fn set(&mut self, key: &'static str, value: impl Into<Node<'n>>) {
        self.values.insert(key, Cow::Owned(value.into()));
    }

    pub(super) fn set_all<const N: usize>(&mut self, keys: [&'static str; N], value: i64) {
        keys.into_iter().for_each(|key| self.set(key, value));
    }

    /// Gives a value to a parameter that is left at -1 for Tensile to choose.
    pub(super) fn choose(&mut self, key: &'static str, value: i64) -> Result<()> {
        if self.number(key)? == -1 {
            self.set(key, value);
        }
        Ok(())
    }

    /// The name of a hand-written kernel.
    pub(super) fn custom_name(&self) -> Option<&str> {
        custom::name_in(|key| self.node(key))
    }

    /// The packed value of the restriction that comes with shifted reads of B.
    pub(super) fn ring_shift(&self) -> Result<Option<u64>> {
        Ok(self.optional(RING_SHIFT)?.filter(|&packed| packed != 0))
    }

    /// The M, N, K and block count of the matrix instruction, if the kernel uses one.
    pub(super) fn instruction(&self) -> Result<Option<[i64; 4]>> {
        let is_used = !self.get::<&[Node]>("MatrixInstruction")?.is_empty();
        is_used.then(|| self.factors("MatrixInstruction")).transpose()
    }

    pub(super) fn accumulation(&self) -> Option<&str> {
        self.node("_GlobalAccumulation")?.as_text()
    }

    /// Whether the architecture is one of the gfx94x and later data-centre parts.
    pub(super) fn is_cdna3(&self) -> bool {
        (0x940..0x1000).contains(&self.arch.0)
    }

    /// Takes the tuning form `[M, N, K, B, blocks along M, wave tile, wave group]` of the matrix
    /// instruction apart, and gives the wave tile.
    pub(super) fn split_long_instruction(&mut self) -> Result<Option<[i64; 2]>> {
        if self.get::<&[Node]>("MatrixInstruction")?.len() != 9 {
            return Ok(None);
        }
        let [m, n, k, b, blocks, tile_m, tile_n, waves_m, waves_n] =
            self.factors("MatrixInstruction")?;
        let [.., splits] = self.factors::<3>("WorkGroup")?;
        let rows = blocks * m * waves_m;
        self.set("MatrixInstruction", [m, n, k, b]);
        self.set(
            "WorkGroup",
            [rows, waves_m * waves_n * self.extent("WavefrontSize")? / rows, splits],
        );
        Ok(Some([tile_m, tile_n]))
    }

    /// Works out how the instruction's blocks and the waves are arranged, from the workgroup.
    pub(super) fn arrange_waves(
        &mut self,
        [m, n, k, b]: [i64; 4],
        wave_tile: [i64; 2],
    ) -> Result<()> {
        let [rows, columns, _] = self.factors("WorkGroup")?;
        let instructions = rows.max(m) / m;
        let blocks = instructions.min(b);
        let waves = (rows * columns / self.extent("WavefrontSize")?).max(1);
        let waves_m = (instructions / blocks).min(waves);
        self.set("MIBlock", [m, n, k, b, blocks, b / blocks]);
        self.set("MIWaveGroup", [waves_m, waves / waves_m]);
        self.set("MIWaveTile", wave_tile);
        Ok(())
    }

    pub(super) fn tile(&self) -> Result<Tile> {
        let [rows, columns, splits] = self.factors("WorkGroup")?;
        let (size, threads) = if self.instruction()?.is_some() {
            let [m, n, _, _, blocks_m, blocks_n] = self.factors("MIBlock")?;
            let [waves_m, waves_n] = self.factors("MIWaveGroup")?;
            let [tile_m, tile_n] = self.factors("MIWaveTile")?;
            let size = [m * blocks_m * tile_m * waves_m, n * blocks_n * tile_n * waves_n];
            (size, waves_m * waves_n * self.extent("WavefrontSize")?)
        } else {
            let [tile_m, tile_n] = self.factors("ThreadTile")?;
            ([rows * tile_m, columns * tile_n], rows * columns)
        };
        Ok(Tile {
            size: [self.as_extent("MacroTile0", size[0])?, self.as_extent("MacroTile1", size[1])?],
            threads: self.as_extent("NumThreads", threads * splits)?,
            depth: self.extent("DepthU")?,
        })
    }

    /// The rules that both dialects have.
    pub(super) fn derive_common(&mut self, tile: &Tile) -> Result<()> {
        if !self.is("StreamK")? {
            self.set_all(["StreamKAtomic", "StreamKXCCMapping", "DebugStreamK"], 0);
        }
        if let (2, Some([_, _, k, _])) = (self.number("ScheduleIterAlg")?, self.instruction()?) {
            self.set("InnerUnroll", tile.depth / k);
            self.set_all(["PrefetchLocalRead", "ExpandPointerSwap", "1LDSBuffer"], 1);
        }
        for key in ["NonTemporal", "NonTemporalA", "NonTemporalB", "NonTemporalC", "NonTemporalD"] {
            if self.number(key)? >= 4 && !self.is_cdna3() {
                self.set(key, self.number(key)? - 4);
            }
        }
        let prefetches_once = self.buffer_loads()? && self.number("PrefetchGlobalRead")? == 1;
        if !prefetches_once || self.number("GlobalSplitU")? != 1 {
            self.set("SuppressNoLoadLoop", false);
        }
        if !self.is("StaggerU")? {
            self.set_all(["StaggerUMapping", "StaggerUStride"], 0);
        }
        let step = (tile.depth * i64::from(self.problem.input.bits()) / 8).max(1);
        self.choose("StaggerUStride", step)?;
        if self.release >= Release::V1_1 {
            self.set("StaggerUStride", self.number("StaggerUStride")?.max(step));
        }
        let steps = self.number("StaggerUStride")?.unsigned_abs().div_ceil(step as u64);
        self.set("_staggerStrideShift", steps.next_power_of_two().ilog2());
        Ok(())
    }

    pub(super) fn waves(&self, tile: &Tile) -> Result<i64> {
        Ok((tile.threads as u64).div_ceil(self.extent("WavefrontSize")? as u64) as i64)
    }

    pub(super) fn tiles_per_wave(&self) -> Result<i64> {
        let key = if self.instruction()?.is_some() { "MIWaveTile" } else { "ThreadTile" };
        Ok(self.factors::<2>(key)?.iter().product())
    }

    /// One of the `InternalSupportParams`, which say what arguments the kernel takes.
    pub(super) fn support(&self, key: &str) -> Option<&Node<'n>> {
        self.node("InternalSupportParams")?.get(key)
    }

    pub(super) fn argument_version(&self) -> Result<i64> {
        // Nearly all hand-written kernels predate the later conventions.
        let usual = if self.custom_name().is_some() { 0 } else { 2 };
        self.support("KernArgsVersion").map_or(Ok(usual), Node::read)
    }

    pub(super) fn buffer_loads(&self) -> Result<bool> {
        Ok(self.is_assembly && self.is("BufferLoad")?)
    }
}
