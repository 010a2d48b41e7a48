//! Matrix instructions as values: one atom, or CuTe's `TiledMMA` of several.

use alloc::{format, string::String, vec::Vec};

use crate::{
    Arch, Error, Operand, ThreadValues, TileLayout, Tiler,
    eval_error::{EvalError, quoted},
    fragment::{Instruction, instruction::atom::to_ptx},
};

#[derive(Clone)]
pub(crate) struct Atom {
    pub(crate) name: String,
    pub(crate) instruction: Instruction,
    pub(crate) operand: Option<Operand>,
    /// CuTe has B as N x K, and the manuals as K x N.
    pub(super) b_is_nk: bool,
    pub(super) transposed: bool,
    pub(super) tiling: Option<Tiling>,
}

/// How a `TiledMMA` repeats its atom along M, N and K.
#[derive(Clone)]
pub(super) struct Tiling {
    /// From the place of an atom to its number.
    pub(super) atoms: TileLayout,
    /// The order of the rows along each axis; `None` for as many as the atoms cover, in order.
    pub(super) permutations: [Option<TileLayout>; 3],
}

/// The operand that a member such as `A`, `CLayout` or `tv_layout_B` names.
pub(super) fn operand_named(name: &str) -> Option<Operand> {
    let forms = [
        ("", ""),
        ("", "Layout"),
        ("Layout", "_TV"),
        ("get_layout", "_TV"),
        ("tv_layout_", ""),
        ("tv_layout_", "_tiled"),
    ];
    forms.into_iter().find_map(|(before, after)| {
        match name.strip_prefix(before)?.strip_suffix(after)? {
            "A" => Some(Operand::A),
            "B" => Some(Operand::B),
            "C" => Some(Operand::C),
            "D" => Some(Operand::D),
            _ => None,
        }
    })
}

pub(super) fn is_member(name: &str) -> bool {
    name == "T" || operand_named(name).is_some()
}

impl Atom {
    /// The instruction that `name` names, unless it is not spelled like one.
    pub(super) fn named(name: &str, arch: Option<Arch>) -> Result<Option<Self>, EvalError> {
        let refuse = |cause| EvalError::from(cause).within(quoted(name));
        let ptx = to_ptx(name).map_err(refuse)?;
        let starts =
            ["mma.m", "mma.s", "wgmma.", "v_mfma", "v_wmma", "v_smfmac", "ldmatrix.", "stmatrix."];
        let tensor_memory = ["tcgen05.ld.", "tcgen05.st.", "tcgen05.mma.", "mma.kind"];
        let spelled = ptx.as_deref().unwrap_or(name);
        let has_start = |start: &&str| {
            spelled.get(..start.len()).is_some_and(|ours| ours.eq_ignore_ascii_case(start))
        };
        if !starts.iter().chain(&tensor_memory).any(has_start) {
            return Ok(None);
        }
        let instruction = Instruction::new(name, arch, None).map_err(refuse)?;
        let (name, b_is_nk) = (spelled.into(), ptx.is_some());
        Ok(Some(Self {
            name,
            instruction,
            operand: None,
            b_is_nk,
            transposed: false,
            tiling: None,
        }))
    }

    /// The operand that was chosen, or the only one.
    pub(super) fn thread_values(&self) -> Result<ThreadValues, EvalError> {
        let is_copy = self.instruction.fragment(Operand::C).is_none();
        let missing = || {
            EvalError::new(format!("`{}` has several operands: add `.A`, `.B` or `.C`", self.name))
        };
        self.pairs_of(self.operand.or(is_copy.then_some(Operand::D)).ok_or_else(missing)?)
    }

    pub(crate) fn pairs_of(&self, operand: Operand) -> Result<ThreadValues, EvalError> {
        let in_memory =
            || EvalError::new(format!("`{}` has no operand {operand:?} in registers", self.name));
        let mut pairs =
            ThreadValues::from(self.instruction.fragment(operand).ok_or_else(in_memory)?);
        if operand == Operand::B && (self.b_is_nk || self.tiling.is_some()) {
            pairs = pairs.transposed()?;
        }
        if let Some(tiling) = &self.tiling {
            pairs = tiling.repeat(&pairs, operand)?;
        }
        Ok(if self.transposed { pairs.transposed()? } else { pairs })
    }

    /// Each operand that is in registers, on one line.
    pub(super) fn describe(&self) -> Result<String, EvalError> {
        let operands = [Operand::A, Operand::B, Operand::C].into_iter();
        let held = operands.filter(|&operand| self.instruction.fragment(operand).is_some());
        let described =
            held.map(|operand| Ok(format!("{operand:?} = {}", self.pairs_of(operand)?)));
        Ok(described.collect::<Result<Vec<_>, EvalError>>()?.join("; "))
    }
}

impl Tiling {
    fn repeat(&self, atom: &ThreadValues, operand: Operand) -> Result<ThreadValues, Error> {
        let axes = match operand {
            Operand::A => [0, 2],
            Operand::B => [1, 2],
            Operand::C | Operand::D => [0, 1],
        };
        let [rows, cols] = [0, 1].map(|side| {
            let (extent, count) = (atom.shape()[side], self.atoms.mode(axes[side])?.size());
            let covered = crate::error::mul(extent, count)?;
            let order = self.permutations[axes[side]].map_or(TileLayout::leaf(covered, 1), Ok)?;
            if order.size() % covered != 0 {
                return Err(Error::Uneven {
                    mode: axes[side],
                    extent: order.size(),
                    block: covered,
                });
            }
            Ok((order, count))
        });
        let ((rows, down), (cols, across)) = (rows?, cols?);
        let shape = [rows.size(), cols.size()];
        let permuted =
            TileLayout::col_major(shape[0], shape[1])?.compose(&Tiler::tuple([rows, cols])?)?;
        let blocks = permuted.zipped_divide(&Tiler::of_shape(atom.shape())?)?;
        let own = blocks.mode(0)?.compose(&atom.layout().layout)?;
        let others = blocks.mode(1)?.zipped_divide(&Tiler::of_shape(&[down, across])?)?;
        // Atoms along the axis that the operand lacks hold copies of it.
        let mut places = Vec::new();
        for (axis, atoms) in self.atoms.modes().enumerate() {
            places.push(match axes.iter().position(|&ours| ours == axis) {
                Some(side) => others.mode(0)?.mode(side)?,
                None => TileLayout::leaf(atoms.size(), 0)?,
            });
        }
        let numbered = self.atoms.right_inverse();
        if numbered.size() != self.atoms.size() {
            return Err(Error::Unsupported("the atoms must be numbered without gaps"));
        }
        let threads = [own.mode(0)?, TileLayout::tuple(&places)?.compose(&numbered)?];
        let values = TileLayout::tuple(&[own.mode(1)?, others.mode(1)?])?;
        let pairs = TileLayout::tuple(&[TileLayout::tuple(&threads)?.coalesce(), values])?;
        ThreadValues::new(pairs.into(), &shape)
    }
}
