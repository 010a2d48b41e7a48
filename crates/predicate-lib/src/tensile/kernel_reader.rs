//! Reading the solutions of a library file, in one pass.
//!
//! A library repeats a few hundred predicates in much the same order. Each is compiled once, and
//! the reader first tries the one that came next last time, by comparing bytes.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{
    Kernel, Predicate,
    document::{
        Node, map,
        msgpack::{self, Cursor},
    },
    error::{Locate, Result, required},
};

/// How `{type: And, value: [...]}` starts, up to its list.
const AND: &[u8] = b"\x82\xa4type\xa3And\xa5value";
/// `{type: WorkspaceCheck}`.
const TASK_WORKSPACE: &[u8] = b"\x81\xa4type\xaeWorkspaceCheck";

#[derive(Default)]
pub(super) struct KernelReader {
    kernels: Vec<Arc<Kernel>>,
    known: Vec<Known>,
    /// Positions in `known`, by a predicate's bytes.
    positions: FxHashMap<Box<[u8]>, usize>,
    last: usize,
    last_problem_type: Vec<u8>,
    requirements: Vec<Predicate>,
}

struct Known {
    bytes: Box<[u8]>,
    /// Its conjuncts that can fail.
    requirements: Vec<Predicate>,
    next: usize,
}

impl KernelReader {
    pub(super) fn into_kernels(self) -> Vec<Arc<Kernel>> {
        self.kernels
    }

    pub(super) fn read(&mut self, solution: &mut Cursor) -> Result<()> {
        let position = self.kernels.len();
        let kernel = self.kernel(solution).in_part(format_args!("solution {position}"))?;
        self.kernels.push(Arc::new(kernel));
        Ok(())
    }

    fn kernel(&mut self, solution: &mut Cursor) -> Result<Kernel> {
        let (mut name, mut index, mut launch) = (None, None, None);
        let (mut is_guarded, mut needs_workspace) = (false, false);
        solution.fields(|key, value| {
            match key {
                b"name" => name = Some(value.outline()?.read::<&str>()?.into()),
                b"index" => index = Some(value.outline()?.read()?),
                b"sizeMapping" => launch = Some(value.bytes()?),
                b"problemType" if value.eat(&self.last_problem_type) => {}
                b"problemType" => value.bytes()?.clone_into(&mut self.last_problem_type),
                b"taskPredicate" if value.eat(TASK_WORKSPACE) => needs_workspace = true,
                b"hardwarePredicate" | b"taskPredicate" => self.require(value)?,
                b"problemPredicate" => {
                    is_guarded = true;
                    // Nearly every solution has an `And` of its own, but made of known parts.
                    if value.eat(AND) {
                        value.items(|part| self.require(part))?
                    } else {
                        self.require(value)?
                    }
                }
                _ => _ = value.bytes()?,
            }
            Ok(())
        })?;
        required(is_guarded.then_some(()), "problemPredicate")?;
        let launch = required(launch, "sizeMapping")?;
        if needs_workspace {
            self.require(&mut Cursor::new(&workspace_check(launch)?))?;
        }
        Ok(Kernel {
            index: required(index, "index")?,
            name: required(name, "name")?,
            requirements: self.requirements.drain(..).collect(),
            launch: launch.into(),
        })
    }

    fn require(&mut self, predicate: &mut Cursor) -> Result<()> {
        let guess = self.known.get(self.last).map(|last| last.next);
        let position = match guess.filter(|&next| predicate.eat(&self.known[next].bytes)) {
            Some(position) => position,
            None => self.learn(predicate.bytes()?)?,
        };
        self.known[self.last].next = position;
        self.last = position;
        self.requirements.extend_from_slice(&self.known[position].requirements);
        Ok(())
    }

    fn learn(&mut self, bytes: &[u8]) -> Result<usize> {
        if let Some(&position) = self.positions.get(bytes) {
            return Ok(position);
        }
        let predicate: Predicate = msgpack::parse(bytes, msgpack::WHOLE)?.read()?;
        let can_fail = predicate.conjuncts().iter().filter(|it| !it.condition().is_always());
        let (position, requirements) = (self.known.len(), can_fail.cloned().collect());
        self.known.push(Known { bytes: bytes.into(), requirements, next: position });
        self.positions.insert(bytes.into(), position);
        Ok(position)
    }
}

/// A task's `WorkspaceCheck` has no value, and reads the launch parameters. This gives it one.
fn workspace_check(launch: &[u8]) -> Result<Vec<u8>> {
    let launch = msgpack::parse(launch, msgpack::WHOLE)?;
    let number = |key| launch.optional::<i64>(key).map(Option::unwrap_or_default);
    let bytes = number("workspaceSizePerElemC")?;
    let value = if number("streamK")? > 0 && number("streamKAtomic")? == 0 {
        map!("macroTile" => launch.field::<&Node>("macroTile")?, "workspaceSizePerElemC" => bytes)
    } else if let Some(bias_bytes) = launch.optional("workspaceSizePerElemBias")? {
        [bytes, bias_bytes, number("globalSplitU")?].into()
    } else {
        bytes.into()
    };
    Ok(msgpack::pack(&map!("type" => "WorkspaceCheck", "value" => value)))
}
