//! The parameters that Tensile works out again when it reads a solution, as far as predicates,
//! launch parameters and names depend on them.

use super::{
    problem_type::bytes,
    settings::{Settings, Tile},
};
use crate::{
    log::ElementType,
    tensile::{document::Node, error::Result},
};

pub(super) const LOAD_WIDTHS: [&str; 2] = ["GlobalLoadVectorWidthA", "GlobalLoadVectorWidthB"];
const DIRECT_TO_LDS: [&str; 2] = ["DirectToLdsA", "DirectToLdsB"];
const DIRECT_TO_VGPR: [&str; 2] = ["DirectToVgprA", "DirectToVgprB"];

pub(super) fn derive(s: &mut Settings) -> Result<Tile> {
    let long_form = s.split_long_instruction()?;
    if let Some(instruction @ [_, n, ..]) = s.instruction()? {
        if let Some([tile_m, tile_n]) = long_form {
            s.set("ThreadTile", [tile_m, tile_n * n]);
        }
        let [rows, columns] = s.factors("ThreadTile")?;
        s.arrange_waves(instruction, [rows, columns / n])?;
    }
    let tile = s.tile()?;
    if s.is_assembly && !s.is("BufferLoad")? {
        s.set("StaggerU", 0);
    }
    s.derive_common(&tile)?;
    accumulation(s)?;
    launch(s)?;
    strides(s)?;
    code_options(s)?;
    vector_widths(s)?;
    for (side, key) in LOAD_WIDTHS.into_iter().enumerate() {
        s.set(key, load_width(s, &tile, side)?);
        lds_layout(s, &tile, side)?;
    }
    Ok(tile)
}

fn accumulation(s: &mut Settings) -> Result<()> {
    let splits = s.number("GlobalSplitU")?;
    if s.node("_GlobalAccumulation").is_none() || s.node("_WorkspaceSizePerElemC").is_none() {
        let (kind, copies) = match s.get("GlobalSplitUAlgorithm")? {
            "MultipleBuffer" if splits > 1 => (Some("MultipleBuffer"), splits),
            _ if splits > 1 && s.problem.compute != s.problem.output => (Some("SingleBuffer"), 1),
            _ if s.is("StreamK")? && !s.is("StreamKAtomic")? => (Some("PartialsBuffer"), 1),
            _ => (None, 0),
        };
        s.set("_GlobalAccumulation", kind.map_or_else(Node::default, Node::from));
        s.set("_WorkspaceSizePerElemC", copies * bytes(s.problem.compute));
    }
    if splits == 1 {
        s.set("MinKForGSU", 256);
        s.set("GlobalSplitUAlgorithm", "SingleBuffer");
    }
    Ok(())
}

fn launch(s: &mut Settings) -> Result<()> {
    let mut mapping = s.number("WorkGroupMapping")?;
    if !s.is_assembly || mapping == -1 || s.get::<&str>("WorkGroupMappingType")? == "Z" {
        mapping = mapping.abs();
    }
    s.set("WorkGroupMapping", mapping);
    let is_split = s.number("GlobalSplitU")? != 1;
    if s.is_assembly && (is_split || mapping < 0) {
        s.set("PersistentKernel", 0);
    }
    if !s.is("PersistentKernel")? || is_split {
        s.set("PersistentKernelAlongBatch", false);
    }
    let can_preload = s.is_cdna3() || s.arch.0 == 0x90a;
    s.set(
        "PreloadKernelArguments",
        i64::from(can_preload && s.number("PreloadKernelArguments")? == 1),
    );
    s.set("DelayRemainingArguments", s.is("DelayRemainingArguments")?);
    Ok(())
}

/// A kernel assumes unit first strides unless it takes them as arguments.
fn strides(s: &mut Settings) -> Result<()> {
    let keys =
        ["AssertStrideAEqual", "AssertStrideBEqual", "AssertStrideCEqual", "AssertStrideDEqual"];
    for (tensor, key) in keys.into_iter().enumerate() {
        let mut assumed = Vec::new();
        if !s.problem.initial_strides[tensor / 2] {
            assumed.push((0, 1));
        }
        if tensor < 2 && s.number("PackBatchDims")? & (2 >> tensor) != 0 {
            assumed.extend(s.problem.indices.batch(tensor).map(|at| (at as i64, 0)));
        }
        let mut fields = s.get::<&[(Node, Node)]>(key)?.to_vec();
        for (dimension, stride) in assumed {
            match fields.iter_mut().find(|(stated, _)| *stated == Node::from(dimension)) {
                Some((_, stated)) => *stated = stride.into(),
                None => fields.push((dimension.into(), stride.into())),
            }
        }
        s.set(key, Node::map(fields));
    }
    Ok(())
}

fn code_options(s: &mut Settings) -> Result<()> {
    if !["GLC", "SC0"].contains(&s.get("MemoryModifierFormat")?) {
        let has_glc = (0x803..0x1200).contains(&s.arch.0) && !s.is_cdna3();
        s.set("MemoryModifierFormat", if has_glc { "GLC" } else { "SC0" });
    }
    if s.get::<&Node>("ForceStoreSC1")?.as_text().is_some() {
        s.set("ForceStoreSC1", false);
    }
    let prefetches = s.number("PrefetchGlobalRead")?;
    if !s.is_assembly
        || !s.is("PersistentKernel")?
        || prefetches == 0
        || s.is("SuppressNoLoadLoop")?
    {
        s.set("PrefetchAcrossPersistent", 0);
    }
    s.set("OptPreLoopVmcnt", s.is("OptPreLoopVmcnt")? && s.is("PrefetchAcrossPersistent")?);
    let buffer_loads = s.buffer_loads()?;
    if !buffer_loads {
        s.set_all([DIRECT_TO_LDS[0], DIRECT_TO_LDS[1], "FractionalLoad"], 0);
    }
    let can_swap = buffer_loads || s.is(DIRECT_TO_VGPR[0])? || s.is(DIRECT_TO_VGPR[1])?;
    if !can_swap || prefetches == 0 || s.number("DepthULdsDivisor")? > 1 {
        s.set("ExpandPointerSwap", 0);
    }
    if s.instruction()?.is_some() && s.arch.0 >= 0x1100 {
        s.set("MIArchVgpr", true);
    }
    Ok(())
}

fn vector_widths(s: &mut Settings) -> Result<()> {
    let (element, instruction) = (s.problem.input_bytes(), s.instruction()?);
    let in_register = (4 / element).max(1);
    let stated = |key| s.number(key).map(|width| (width > 0).then_some(width));
    let (width, width_b) = if instruction.is_some() {
        let [tile_m, tile_n] = s.factors("MIWaveTile")?;
        let is_remapped = s.is("StoreRemapVectorWidth")?;
        let fit = |width: i64, tile: i64| if tile % width == 0 && !is_remapped { width } else { 1 };
        let (a, b) = (stated("VectorWidth")?, stated("VectorWidthB")?);
        (fit(a.unwrap_or(in_register), tile_m), fit(b.unwrap_or(width_b(s, in_register)?), tile_n))
    } else {
        let [rows, columns] = s.factors("ThreadTile")?;
        let widest = 1 << (rows | columns | (16 / element)).trailing_zeros();
        let width = stated("VectorWidth")?.unwrap_or(widest);
        (width, width)
    };
    s.set("VectorWidth", width);
    s.set("VectorWidthB", width_b);
    for key in LOAD_WIDTHS {
        match s.number("GlobalReadVectorWidth")? {
            -1 => s.choose(key, if s.is_assembly { width.max(in_register) } else { width })?,
            both => s.set(key, both),
        }
    }
    s.choose("StoreVectorWidth", if s.is("SourceSwap")? { width } else { 16 / element.max(4) })?;
    s.choose("VectorAtomicWidth", if bytes(s.problem.compute) == 2 { 2 } else { 1 })?;
    s.choose("LocalReadVectorWidth", inputs_per_thread(s)?.unwrap_or(width))?;
    s.set("AssertMinApproxSize", if width > 1 { 2 + i64::from(s.is_assembly) } else { 0 });
    Ok(())
}

/// The vector width of B in a matrix-instruction kernel that does not state it.
fn width_b(s: &Settings, usual: i64) -> Result<i64> {
    let is_tile_major = |side| s.problem.indices.is_tile_major(side);
    let can_widen = is_tile_major(1)
        && !s.is("UnrollMajorLDSB")?
        && inputs_per_thread(s)? == Some(1)
        && s.is("SourceSwap")?;
    let width = match () {
        () if can_widen && s.is("DirectToVgprB")? => match s.number("GlobalReadVectorWidth")? {
            -1 => s.number(LOAD_WIDTHS[1])?,
            both => both,
        },
        () if can_widen && s.is("DirectToVgprA")? && is_tile_major(0) => {
            s.number("LocalReadVectorWidth")?
        }
        () => usual,
    };
    Ok(if width > 0 { width } else { usual })
}

fn inputs_per_thread(s: &Settings) -> Result<Option<i64>> {
    let Some([m, _, k, blocks]) = s.instruction()? else { return Ok(None) };
    Ok(Some(if s.arch.0 >= 0x1100 { k } else { m * k * blocks / s.extent("WavefrontSize")? }))
}

/// The width of a side's loads: as asked for, or narrower where the tile is too small for that.
fn load_width(s: &Settings, tile: &Tile, side: usize) -> Result<i64> {
    let asked = s.extent(LOAD_WIDTHS[side])?;
    let (length, element) =
        (tile.size[side ^ s.problem.indices.first_side()], s.problem.input_bytes());
    if !s.is("FractionalLoad")? {
        let is_to_lds = s.is(DIRECT_TO_LDS[side])? && !(side == 1 && s.is(DIRECT_TO_VGPR[1])?);
        let width = if is_to_lds { asked.min((4 / element).max(1)) } else { asked };
        return Ok(width / (tile.threads * width / (length * tile.depth)).max(1));
    }
    let is_tile_major = s.problem.indices.is_tile_major(side);
    let (along, across) = if is_tile_major { (length, tile.depth) } else { (tile.depth, length) };
    let has_ecc = (0x906..0x1000).contains(&s.arch.0);
    let least = if s.problem.input == ElementType::F16 && has_ecc { 2 } else { 1 };
    let halving = |from: i64| {
        std::iter::successors(Some(from), |it| Some(it / 2)).take_while(move |&it| it >= least)
    };
    let row = |width: i64| along.min(tile.threads * width);
    let Some(widest) = halving(asked).find(|&width| row(width) % width == 0) else {
        return Ok(asked);
    };
    let loaded = row(widest) * (tile.threads * widest / along).clamp(1, across);
    let enough = halving(widest).take_while(|&width| tile.threads * width >= loaded);
    Ok(enough.filter(|&width| row(widest) % width == 0).last().unwrap_or(widest))
}

fn lds_layout(s: &mut Settings, tile: &Tile, side: usize) -> Result<()> {
    let [unroll_major, pad, block, coalesce] = [
        ["UnrollMajorLDSA", "LdsPadA", "LdsBlockSizePerPadA", "GlobalReadCoalesceGroupA"],
        ["UnrollMajorLDSB", "LdsPadB", "LdsBlockSizePerPadB", "GlobalReadCoalesceGroupB"],
    ][side];
    let is_tile_major = s.problem.indices.is_tile_major(side);
    let is_unroll_major = s.is(unroll_major)? || (s.is("TransposeLDS")? && !is_tile_major);
    s.set(unroll_major, is_unroll_major);
    let is_padded = s.is_assembly && (is_unroll_major || !is_tile_major);
    s.choose(pad, if is_padded { s.number(["VectorWidth", "VectorWidthB"][side])? } else { 0 })?;
    s.choose(block, 0)?;
    let has_instruction = s.instruction()?.is_some();
    if s.is(DIRECT_TO_VGPR[side])? || (has_instruction && s.is(DIRECT_TO_LDS[side])?) {
        s.set(pad, 0);
    }
    if s.is(DIRECT_TO_VGPR[side])? {
        s.set(coalesce, is_tile_major);
        s.set(DIRECT_TO_LDS[side], false);
    }
    let line = if is_unroll_major { tile.depth } else { tile.size[side] };
    if !s.is(pad)? || (has_instruction && line.count_ones() != 1) {
        s.set(block, 0);
    }
    Ok(())
}
