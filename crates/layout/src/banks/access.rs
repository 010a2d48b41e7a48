use core::{fmt, str::FromStr};

use crate::{Error, TileLayout, arch::lowercase, error::require};

/// One shared-memory instruction, in which each lane moves one vector of neighbouring elements.
///
/// ```
/// use layout::{banks::Access, layout};
///
/// assert_eq!("ld.b128 32:1".parse(), Access::load(16, layout!("32:1")));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    pub(super) kind: AccessKind,
    pub(super) bytes: i64,
    pub(super) lanes: TileLayout,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum AccessKind {
    Load,
    Store,
    Matrices(u8),
}

impl Access {
    /// The most lanes of one access.
    pub const MAX_LANES: i64 = 1 << 16;

    /// A load of `bytes` by each lane.
    ///
    /// `lanes` maps a lane to the tile index, `row + rows * column`, of its first element. Lanes
    /// past the first wave are further waves, or the same wave running the instruction again.
    pub fn load(bytes: i64, lanes: TileLayout) -> Result<Self, Error> {
        Self::new(AccessKind::Load, bytes, lanes)
    }

    /// A store, given like a [`load`](Self::load).
    pub fn store(bytes: i64, lanes: TileLayout) -> Result<Self, Error> {
        Self::new(AccessKind::Store, bytes, lanes)
    }

    /// `ldmatrix` or `stmatrix` of 1, 2 or 4 matrices. `lanes` lists only the 8 lanes for each
    /// matrix that give the address of a row.
    pub fn matrices(count: u8, lanes: TileLayout) -> Result<Self, Error> {
        require(matches!(count, 1 | 2 | 4), "the number of matrices", count.into(), "1, 2 or 4")?;
        let whole = lanes.size() % (8 * i64::from(count)) == 0;
        require(whole, "the number of lanes", lanes.size(), "8 for each matrix")?;
        Self::new(AccessKind::Matrices(count), 16, lanes)
    }

    fn new(kind: AccessKind, bytes: i64, lanes: TileLayout) -> Result<Self, Error> {
        require(
            matches!(bytes, 1 | 2 | 4 | 8 | 16),
            "a lane's vector",
            bytes,
            "1, 2, 4, 8 or 16 bytes",
        )?;
        require(
            lanes.size() <= Self::MAX_LANES,
            "the number of lanes",
            lanes.size(),
            "at most 65536",
        )?;
        Ok(Self { kind, bytes, lanes })
    }

    /// The map from a lane to the tile index of its first element.
    pub const fn lanes(&self) -> &TileLayout {
        &self.lanes
    }
}

/// Reads an instruction, a space and the lanes. The instruction is `ld.bN`, `st.bN`, `ds_read_bN`,
/// `ds_write_bN`, `ldmatrix.xN` or `stmatrix.xN`; the lanes are any [expression](crate::evaluate).
impl FromStr for Access {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let unknown = Error::Unsupported(
            "an access is ld.bN, st.bN, ldmatrix.xN or stmatrix.xN, a space, and a layout of its lanes",
        );
        let (name, lanes) = text.trim().split_once(char::is_whitespace).ok_or(unknown)?;
        let lanes = crate::evaluate(lanes).map_err(|error| error.cause)?;
        let lanes = *lanes.as_layout().and_then(|lanes| lanes.as_plain()).ok_or(unknown)?;
        let name = lowercase(name).ok_or(unknown)?;
        let opcode = name.trim_end_matches(|letter: char| letter.is_ascii_digit());
        let number: u8 = name[opcode.len()..].parse().map_err(|_| unknown)?;
        let bytes = || number.is_multiple_of(8).then_some(i64::from(number / 8)).ok_or(unknown);
        match opcode {
            "ld.b" | "ld.shared.b" | "ds_read_b" | "ds_load_b" => Self::load(bytes()?, lanes),
            "st.b" | "st.shared.b" | "ds_write_b" | "ds_store_b" => Self::store(bytes()?, lanes),
            "ldmatrix.x" | "stmatrix.x" => Self::matrices(number, lanes),
            _ => Err(unknown),
        }
    }
}

impl fmt::Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            AccessKind::Load => write!(f, "ld.b{} {}", 8 * self.bytes, self.lanes),
            AccessKind::Store => write!(f, "st.b{} {}", 8 * self.bytes, self.lanes),
            AccessKind::Matrices(count) => write!(f, "ldmatrix.x{count} {}", self.lanes),
        }
    }
}
