use anyhow::{Context, Result};
use core_types::DataType;
use layout::{
    Arch,
    banks::{Access, Choice, Scope, SharedTile},
    picture::Picture,
};

use super::{draw::Drawing, evaluate_layout};
use crate::{
    Verdict, progress,
    report::{Format, Report, row},
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The tile, from (row, column) to an element's offset, with its swizzle if it has one
    tile: String,
    /// The element's type, or its size in bytes
    #[arg(long, visible_alias = "elem-bytes", value_name = "TYPE", value_parser = element_bytes)]
    dtype: i64,
    /// An instruction (ld.bN, st.bN, ldmatrix.xN or stmatrix.xN) and a layout from each lane to
    /// row + ROWS * column of its first element, such as 'ld.b128 32:1'. May be repeated
    #[arg(short, long = "access", value_name = "ACCESS", required = true)]
    accesses: Vec<Access>,
    /// Any NVIDIA architecture, cdna3, cdna4, rdna3 or rdna4
    #[arg(long, default_value = "sm90")]
    arch: Arch,
    /// Keep whole only the vectors of the lanes given, and not those elsewhere in the tile
    #[arg(long)]
    only_these_lanes: bool,
    /// Exit with 1 if the tile as given has a conflict
    #[arg(long)]
    check: bool,
    /// Draw the bank of each element of the tile as given
    #[arg(long)]
    show: bool,
    #[command(flatten)]
    drawing: Drawing,
}

fn element_bytes(text: &str) -> Result<i64> {
    text.parse().or_else(|_| Ok(text.parse::<DataType>()?.bytes().into()))
}

impl Args {
    pub(super) fn run(self, format: Format) -> Result<Verdict> {
        let tile = SharedTile::new(evaluate_layout(&self.tile)?, self.dtype, self.arch)?;
        let cost = |access| tile.cost(access).with_context(|| format!("{access}"));
        let costs: Vec<_> = self.accesses.iter().map(cost).collect::<Result<_>>()?;
        let scope = if self.only_these_lanes { Scope::Lanes } else { Scope::Tile };
        let Choice { swizzle, wavefronts, padding } = tile.best_swizzle(&self.accesses, scope)?;

        let mut report = Report::new(&[
            "access",
            "wavefronts",
            "ideal",
            "if_merged",
            "suggested",
            "with_suggested",
        ]);
        let name = if swizzle.steps().is_empty() { "none".into() } else { swizzle.to_string() };
        for (access, cost) in self.accesses.iter().zip(&costs) {
            let after = tile.with_swizzle(swizzle).cost(access)?.wavefronts;
            report.push(row![
                access.to_string(),
                cost.wavefronts,
                cost.ideal,
                cost.merged,
                &*name,
                after
            ]);
        }
        if self.drawing.output.is_some() || self.show && format == Format::Table {
            self.drawing.draw(Picture::banks(&tile, &self.accesses))?;
        }
        report.print(format)?;
        if padding > 0 {
            progress::note(format_args!(
                "note: {swizzle} needs {padding} more elements after the tile"
            ));
        }
        if !self.only_these_lanes
            && let narrow = tile.best_swizzle(&self.accesses, Scope::Lanes)?
            && narrow.wavefronts < wavefronts
        {
            progress::note(format_args!(
                "note: {} takes {} wavefronts in all, but splits vectors that these lanes do not touch",
                narrow.swizzle, narrow.wavefronts
            ));
        }
        Ok(Verdict::passed_if(
            !self.check || costs.iter().all(|cost| cost.wavefronts == cost.ideal),
        ))
    }
}
