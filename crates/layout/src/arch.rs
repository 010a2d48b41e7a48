use core::{fmt, str::FromStr};

use crate::Error;

/// A GPU architecture.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Arch {
    /// NVIDIA, by compute capability: 80 for `sm_80`.
    Sm(u32),
    /// AMD Instinct, by generation: 3 for `gfx942`.
    Cdna(u32),
    /// AMD Radeon, by generation: 3 for `gfx1100`.
    Rdna(u32),
}

impl Arch {
    /// The lanes of a warp or wave, in the default mode.
    pub const fn lanes(self) -> i64 {
        if matches!(self, Self::Cdna(_)) { 64 } else { 32 }
    }
}

impl fmt::Display for Arch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sm(capability) => write!(f, "sm{capability}"),
            Self::Cdna(generation) => write!(f, "cdna{generation}"),
            Self::Rdna(generation) => write!(f, "rdna{generation}"),
        }
    }
}

/// Reads `sm80`, `sm_90a`, `cdna3`, `rdna4`, `gfx942` and the like, in any case.
impl FromStr for Arch {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let unknown = Error::Unsupported(
            "an architecture is sm70 or later, cdna1 to cdna4, rdna3, rdna4, or their gfx name",
        );
        let name = lowercase(text).ok_or(unknown)?;
        Ok(match name.as_str() {
            "cdna" | "cdna1" | "gfx908" => Self::Cdna(1),
            "cdna2" | "gfx90a" => Self::Cdna(2),
            "cdna3" | "gfx940" | "gfx941" | "gfx942" => Self::Cdna(3),
            "cdna4" | "gfx950" => Self::Cdna(4),
            "rdna3" | "gfx1100" | "gfx1101" | "gfx1102" | "gfx1103" => Self::Rdna(3),
            "gfx1150" | "gfx1151" | "gfx1152" | "gfx1153" => Self::Rdna(3),
            "rdna4" | "gfx1200" | "gfx1201" => Self::Rdna(4),
            other => {
                let digits = other.strip_prefix("sm").ok_or(unknown)?;
                match digits.trim_start_matches('_').trim_end_matches(['a', 'f']).parse() {
                    Ok(capability @ 70..200) => Self::Sm(capability),
                    _ => return Err(unknown),
                }
            }
        })
    }
}

/// A trimmed name in small letters; `None` if it is longer than any real one.
pub(crate) fn lowercase(name: &str) -> Option<arrayvec::ArrayString<128>> {
    let mut name = arrayvec::ArrayString::from(name.trim()).ok()?;
    name.make_ascii_lowercase();
    Some(name)
}
