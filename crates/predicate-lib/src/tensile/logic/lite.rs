//! The parameters that TensileLite works out again when it reads a solution, as far as predicates,
//! launch parameters and names depend on them.

use super::{
    Release,
    problem_type::bytes,
    settings::{SINGLE_KERNEL, Settings, Tile},
};
use crate::{
    log::ElementType,
    tensile::{
        Arch, Scaling,
        document::Node,
        error::{Cause, Result},
    },
};

pub(super) const LOAD_WIDTHS: [&str; 2] = ["GlobalReadVectorWidthA", "GlobalReadVectorWidthB"];

pub(super) fn derive(s: &mut Settings) -> Result<Tile> {
    if let (Some(wave_tile), Some(instruction)) = (s.split_long_instruction()?, s.instruction()?) {
        s.set("ThreadTile", [1, 1]);
        s.arrange_waves(instruction, wave_tile)?;
    }
    let tile = s.tile()?;
    work_assignment(s)?;
    accumulation(s)?;
    s.derive_common(&tile)?;
    if s.release < Release::V1_1 {
        s.set("WorkGroupMappingXCC", s.number("WorkGroupMappingXCC")?.abs());
    }
    vector_widths(s, &tile)?;
    code_options(s, &tile)?;
    Ok(tile)
}

/// Newer files spell the modes of `StreamK` out in two parameters. Every loader takes the numbers.
fn work_assignment(s: &mut Settings) -> Result<()> {
    let unknown = |kind, name: &str| Cause::Unknown { kind, name: name.into() };
    let is_data_parallel = match s.optional("TileProcessingStrategy")? {
        None | Some("None") => return Ok(()),
        Some("StreamK") => false,
        Some("DataParallel") => true,
        Some(other) => return Err(unknown("`TileProcessingStrategy`", other).into()),
    };
    let mode = match s.optional("WorkAssignment")? {
        None | Some("StaticGrid") => 3,
        Some("DynamicWorkQueue") => 4,
        Some("Hybrid") => 5,
        Some(other) => return Err(unknown("`WorkAssignment`", other).into()),
    };
    s.set("StreamK", mode);
    s.set("StreamKForceDPOnly", i64::from(is_data_parallel));
    Ok(())
}

fn accumulation(s: &mut Settings) -> Result<()> {
    let kind = match s.get("GlobalSplitUAlgorithm")? {
        _ if s.is("StreamK")? && !s.is("StreamKAtomic")? => Some("PartialsBuffer"),
        "SingleBuffer" if s.problem.compute != s.problem.output => Some("SingleBuffer"),
        "MultipleBuffer" => Some("MultipleBuffer"),
        SINGLE_KERNEL => Some(SINGLE_KERNEL),
        _ => None,
    };
    s.set("_GlobalAccumulation", kind.map_or_else(Node::default, Node::from));
    if s.is("StreamK")? {
        s.set("GlobalSplitU", 0);
        s.set("GlobalSplitUAlgorithm", "MultipleBuffer");
    }
    let (sum_bytes, epilogue) = (bytes(s.problem.compute), &s.problem.epilogue);
    s.set("_WorkspaceSizePerElemC", sum_bytes);
    s.set(
        "_WorkspaceSizePerElemBias",
        if epilogue.bias != 0 && epilogue.gradient { sum_bytes } else { 0 },
    );
    Ok(())
}

fn vector_widths(s: &mut Settings, tile: &Tile) -> Result<()> {
    let Some([m, _, k, blocks]) = s.instruction()? else {
        if s.release < Release::V1_1 {
            s.set_all(LOAD_WIDTHS, 1);
        }
        let widths = ["VectorWidthA", "VectorWidthB", "StoreVectorWidth"].into_iter();
        return widths.chain(LOAD_WIDTHS).try_for_each(|key| s.choose(key, 1));
    };
    let (problem, wave_tile) = (s.problem, s.factors::<2>("MIWaveTile")?);
    let is_tile_major = [0, 1].map(|side| problem.indices.is_tile_major(side));
    s.choose("TransposeLDS", (is_tile_major != [true; 2]).into())?;
    s.choose("LocalReadVectorWidth", m * k * blocks / s.extent("WavefrontSize")?)?;
    for side in 0..2 {
        let widest = 1 << (wave_tile[side] | (16 / problem.input_bytes())).trailing_zeros();
        s.choose(
            ["VectorWidthA", "VectorWidthB"][side],
            if problem.epilogue.sparse == 0 { widest } else { 1 },
        )?;
        let transposes = s.number("TransposeLDS")?;
        let mut limit = 16 / bytes(problem.stored[side]);
        if transposes == 2 || (transposes == 1 && !is_tile_major[side]) {
            limit = limit.min(s.number("LocalReadVectorWidth")?.max(1));
        }
        // Files from before the two widths had this name have one for each side under another.
        let former = s.optional(super::tensile::LOAD_WIDTHS[side])?;
        let each = tile.size[side] * tile.depth / tile.threads;
        s.choose(
            LOAD_WIDTHS[side],
            former.unwrap_or(1 << each.trailing_zeros().min(limit.ilog2())),
        )?;
    }
    let (width, outputs) = (s.extent("VectorWidthA")?, outputs_per_thread(s));
    let is_split = s.factors::<3>("WorkGroup")?[2] > 1;
    let together =
        if width * outputs * bytes(problem.output) <= 16 { width * outputs } else { outputs };
    s.choose("StoreVectorWidth", if s.is("SourceSwap")? || is_split { width } else { together })
}

/// How many neighbouring results of a matrix instruction one thread holds.
fn outputs_per_thread(s: &Settings) -> i64 {
    match s.arch.0 {
        0x1200.. => 8,
        0x1100.. => 1,
        _ if matches!(s.problem.input, ElementType::F64 | ElementType::C64) => 1,
        _ => 4,
    }
}

fn code_options(s: &mut Settings, tile: &Tile) -> Result<()> {
    let problem = s.problem;
    if s.number("NonTemporal")? != -1 {
        let all = s.number("NonTemporal")?;
        s.set_all(
            ["NonTemporalA", "NonTemporalB", "NonTemporalC", "NonTemporalD", "NonTemporalMetadata"],
            all,
        );
    }
    let is_sparse = problem.epilogue.sparse != 0;
    if !is_sparse {
        s.set("DirectToVgprSparseMetadata", false);
    }
    let prefetches = s.number("PrefetchGlobalRead")?;
    let swaps_twice = is_sparse || matches!(problem.input, ElementType::F64 | ElementType::C64);
    if !s.buffer_loads()? || prefetches == 0 || (prefetches > 1 && !swaps_twice) {
        s.set("ExpandPointerSwap", 0);
    }
    let reads_ahead = match s.instruction()? {
        Some([_, _, k, _]) => {
            let unrolled = s.factors::<3>("WorkGroup")?[2] * s.extent("InnerUnroll")? * k;
            let covers_loop = s.number("PrefetchLocalRead")? >= tile.depth / unrolled;
            !(covers_loop && s.is("ClusterLocalRead")? && s.number("ScheduleIterAlg")? != 2)
        }
        None => false,
    };
    if !reads_ahead {
        s.set_all(["ClusterLocalRead", "PrefetchLocalRead"], 0);
    }
    if !s.is("ActivationFused")? || problem.epilogue.activation == "None" {
        s.set("ActivationFuncCall", false);
    }
    if problem.epilogue.scale_ab != Scaling::None {
        s.set("OptNoLoadLoop", 0);
    }
    if s.release == Release::V0_10 || !(s.arch == Arch::GFX90A || s.is_cdna3()) {
        s.set("PreloadKernArgs", 0);
    }
    if s.release >= Release::V1_1 {
        for key in ["DirectToLdsA", "DirectToLdsB"] {
            s.set(key, s.is(key)?);
        }
    }
    Ok(())
}
