//! A solution's parameters as Tensile has them after reading it. It does not trust what a file says
//! of derived parameters, and works them out again.

use super::{
    dialect::Dialect,
    file::Logic,
    lite,
    settings::{Settings, Tile},
    tensile,
};
use crate::tensile::{document::Node, error::Result};

pub(super) fn settings<'n>(
    solution: &'n Node<'n>,
    logic: &'n Logic,
) -> Result<(Settings<'n>, Tile)> {
    let mut settings = Settings::read(solution, logic)?;
    let tile = match logic.dialect {
        Dialect::Tensile => tensile::derive(&mut settings)?,
        Dialect::Lite => lite::derive(&mut settings)?,
    };
    Ok((settings, tile))
}
