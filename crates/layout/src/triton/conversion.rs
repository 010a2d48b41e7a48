//! What it takes to turn one encoding of a tensor into another.

use alloc::{format, string::String, vec::Vec};
use core::fmt;

use super::{
    Bases, Encoded, Encoding,
    bases::{INPUTS, bases_of},
};
use crate::{EvalError, LinearLayout, linear::Solver, thread_values::Joined};

/// How far elements travel, from the cheapest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Movement {
    /// Each thread already has what it needs, at most in other registers.
    Nothing,
    /// Elements change lanes, and stay in their warps.
    Shuffles,
    /// Elements change warps.
    SharedMemory,
    /// Elements change CTAs.
    DistributedSharedMemory,
}

impl fmt::Display for Movement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Nothing => "nothing",
            Self::Shuffles => "shuffles",
            Self::SharedMemory => "shared memory",
            Self::DistributedSharedMemory => "distributed shared memory",
        })
    }
}

/// The price of a conversion.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Conversion {
    /// The tensor's shape.
    pub shape: Vec<i64>,
    /// The least that any code must do.
    pub least: Movement,
    /// What Triton 3.9 emits for `ttg.convert_layout`, which can be more: it goes through shared
    /// memory once two bits trade places between registers and lanes.
    pub triton: Movement,
    /// An element that must travel so far, or why none does.
    pub cause: String,
}

impl fmt::Display for Conversion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.least)?;
        if self.triton == self.least { Ok(()) } else { write!(f, " (Triton uses {})", self.triton) }
    }
}

impl Encoded {
    /// What it costs to convert a tensor from this encoding to `target`. If neither has a shape,
    /// the tensor is the smallest that shows both patterns whole.
    pub fn conversion(&self, target: &Self) -> Result<Conversion, EvalError> {
        let shape = match (&self.shape, &target.shape) {
            (Some(ours), Some(theirs)) if ours != theirs => {
                let [ours, theirs] = [ours, theirs].map(|shape| Joined(shape, "x"));
                return Err(EvalError::new(format!("the shapes differ: {ours} and {theirs}")));
            }
            (Some(shape), _) | (_, Some(shape)) => shape.clone(),
            _ => self.shape()?.iter().zip(target.shape()?).map(|(a, b)| b.max(*a)).collect(),
        };
        let (from, to) = (self.encoding.linear(&shape)?, target.encoding.linear(&shape)?);
        let through_memory = |cause: &str| (Movement::SharedMemory, cause.into());
        let (least, cause) = match (self.encoding.is_shared(), target.encoding.is_shared()) {
            (false, false) => {
                let (least, cause) = between_registers(&from, &to)?;
                let triton = tritons_choice(&from, &to, least);
                return Ok(Conversion { shape, least, triton, cause });
            }
            (false, true) => through_memory("a store from registers"),
            (true, false) => through_memory("a load into registers"),
            _ if from == to && paddings(&self.encoding) == paddings(&target.encoding) => {
                (Movement::Nothing, "every element has the same offset".into())
            }
            _ => through_memory("offsets differ, so the tensor is loaded and stored again"),
        };
        Ok(Conversion { shape, least, triton: least, cause })
    }
}

fn paddings(encoding: &Encoding) -> &[[i64; 2]] {
    if let Encoding::PaddedShared { paddings, .. } = encoding { paddings } else { &[] }
}

/// A group of threads holds its first element XOR the span of the inputs below it. So it has all
/// that it needs just when that span holds the target's lower bases, and the differences between
/// the two layouts' higher ones.
fn between_registers(
    from: &LinearLayout,
    to: &LinearLayout,
) -> Result<(Movement, String), EvalError> {
    for input in &INPUTS[1..] {
        let [ours, theirs] = [from, to].map(|layout| 1i64 << layout.columns(input).len());
        if ours != theirs {
            return Err(EvalError::new(format!(
                "the numbers of {input}s differ: {ours} and {theirs}"
            )));
        }
    }
    let groups = [
        (3, "CTA", Movement::DistributedSharedMemory),
        (2, "warp", Movement::SharedMemory),
        (1, "thread", Movement::Shuffles),
    ];
    for (below, group, movement) in groups {
        let within: Vec<u64> =
            INPUTS[..below].iter().flat_map(|input| from.columns(input)).copied().collect();
        let span = Solver::new(&within);
        for (level, input) in INPUTS.iter().enumerate() {
            for (bit, &wanted) in to.columns(input).iter().enumerate() {
                let first = if level < below { 0 } else { from.columns(input)[bit] };
                if span.solve(wanted ^ first).is_none() {
                    let (number, bases): (i64, Bases) = (1 << bit, bases_of(to, input));
                    let element = Joined(&bases[bit], ",");
                    let cause = format!(
                        "{input} {number} needs element ({element}), which another {group} holds"
                    );
                    return Ok((movement, cause));
                }
            }
        }
    }
    let cause = if from == to {
        "the layouts are the same"
    } else {
        "each thread reorders its own registers"
    };
    Ok((Movement::Nothing, cause.into()))
}

/// Triton shuffles only where at most one bit trades places between registers and lanes, and each
/// bit of the warp keeps its basis or, where it held copies, takes one from the lanes.
fn tritons_choice(from: &LinearLayout, to: &LinearLayout, least: Movement) -> Movement {
    let keeps = |input| from.columns(input) == to.columns(input);
    let mut warps = from.columns("warp").iter().zip(to.columns("warp"));
    let warps_fit =
        warps.all(|(old, new)| old == new || *old == 0 && from.columns("lane").contains(new));
    if least >= Movement::SharedMemory || !warps_fit || !keeps("block") {
        return least.max(Movement::SharedMemory);
    }
    if keeps("lane") && keeps("warp") {
        return least;
    }
    let traded = |a: &LinearLayout, b: &LinearLayout| {
        a.columns("register")
            .iter()
            .filter(|&&basis| basis != 0 && b.columns("lane").contains(&basis))
            .count()
    };
    if traded(from, to).max(traded(to, from)) < 2 {
        Movement::Shuffles
    } else {
        Movement::SharedMemory
    }
}
