//! The keys of Tensile's maps and tables, and the features of its decision trees.

use std::borrow::Cow;

use super::{
    Operand, Problem,
    document::{Node, Read, Value, msgpack},
    error::Result,
    problem::OPERATIONS,
    quantity::Quantity,
};

/// Something that Tensile reads off a problem, such as `FreeSizeA` or `Tile0Granularity`.
#[derive(Clone, Debug)]
pub struct Property {
    measure: Measure,
    /// `{type, index, value}` in MessagePack.
    form: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Measure {
    Plain(Quantity),
    /// An index that only other contractions than GEMMs have.
    Absent,
    /// How full the last tile along a size is. The factor is one over the tile's length.
    TileGranularity(Quantity, f32),
    /// How full the last round of tiles over the compute units is.
    CuGranularity(TileScales),
    WavesPerSimd(TileScales, f32),
    Scale,
}

/// One over the tile's rows, its columns and the count of compute units.
#[derive(Clone, Copy, Debug, PartialEq)]
struct TileScales([f32; 3]);

impl Property {
    pub(super) fn form(&self) -> Node<'_> {
        Value::Packed(&self.form).into()
    }

    pub(super) fn quantity(&self) -> Option<Quantity> {
        match self.measure {
            Measure::Plain(quantity) => Some(quantity),
            _ => None,
        }
    }
}

impl Read<'_, '_> for Property {
    fn read(node: &Node) -> Result<Self> {
        let node = node.opened(msgpack::WHOLE)?;
        let index = node.optional::<u64>("index")?.unwrap_or(0);
        let size = |quantity| if index == 0 { Measure::Plain(quantity) } else { Measure::Absent };
        let stride = |operand| match index {
            0..3 => Measure::Plain(Quantity::Stride(operand, index as u8)),
            _ => Measure::Absent,
        };
        let scale = |key| Result::<_>::Ok(node.field::<&Node>("value")?.field::<f64>(key)? as f32);
        let scales = || Result::<_>::Ok(TileScales([scale("mt0")?, scale("mt1")?, scale("cus")?]));
        let factor = || node.field::<f64>("value").map(|factor| factor as f32);
        let measure = match node.field("type")? {
            "FreeSizeA" => size(Quantity::M),
            "FreeSizeB" => size(Quantity::N),
            "BatchSize" => size(Quantity::BATCH),
            "BoundSize" => size(Quantity::K),
            "AStride" => stride(Operand::A),
            "BStride" => stride(Operand::B),
            "CStride" => stride(Operand::C),
            "DStride" => stride(Operand::D),
            "OperationIdentifier" => Measure::Plain(Quantity::Operation),
            "Tile0Granularity" => Measure::TileGranularity(Quantity::M, factor()?),
            "Tile1Granularity" => Measure::TileGranularity(Quantity::N, factor()?),
            "CUGranularity" => Measure::CuGranularity(scales()?),
            "WavesPerSIMD" => Measure::WavesPerSimd(scales()?, scale("ws")?),
            "ProblemScaleMeasure" => Measure::Scale,
            other => return Err(node.unknown("property", other)),
        };
        Ok(Self { measure, form: msgpack::pack(&node) })
    }
}

impl crate::Property<Problem> for Property {
    #[inline]
    fn size(&self, problem: &Problem) -> u64 {
        match self.measure {
            Measure::Plain(quantity) => quantity.of(problem),
            _ => self.feature(problem) as u64,
        }
    }

    fn feature(&self, problem: &Problem) -> f32 {
        let [m, n, batch, _] = problem.sizes;
        let granularity = |count: f32| count / count.ceil();
        let tiles_per_cu = |TileScales([rows, columns, cus])| {
            (m as f32 * rows).ceil() * (n as f32 * columns).ceil() * cus
        };
        match self.measure {
            Measure::Plain(quantity) => quantity.of(problem) as f32,
            Measure::Absent => 0.0,
            Measure::TileGranularity(size, factor) => granularity(size.of(problem) as f32 * factor),
            Measure::CuGranularity(scales) => granularity(tiles_per_cu(scales)),
            Measure::WavesPerSimd(scales, waves) => tiles_per_cu(scales).ceil() * waves,
            // N twice, as in Tensile, whose trees were trained on it.
            Measure::Scale => n.saturating_mul(n).saturating_mul(batch) as f32,
        }
    }

    fn label<'p>(&self, problem: &'p Problem) -> Cow<'p, str> {
        match self.measure {
            Measure::Plain(Quantity::Operation) => OPERATIONS[problem.operation()].into(),
            _ => self.size(problem).to_string().into(),
        }
    }
}

impl PartialEq for Property {
    fn eq(&self, other: &Self) -> bool {
        self.form == other.form || self.measure == other.measure
    }
}

impl Eq for Property {}
