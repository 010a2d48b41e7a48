//! Evaluates expressions for a whole wave at one launch, on demand and without recursion.

use rustc_hash::FxHashMap;

use super::lanes::{Lanes, Mask, Pattern, Patterns, Source, from_bits, to_bits};
use crate::{
    ExprId, IdVec, KernelGraph, Type,
    expr::{Binary, Expr, Hardware, Scalar, Ternary, Time, VarId},
    signature::{BufferId, ParamId},
};

/// What it costs to compute a value lane by lane, in steps of a wave.
pub(super) const LANEWISE_WORK: u64 = 16;

/// One cluster of one launch of a kernel.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Launch {
    pub(super) arguments: IdVec<ParamId, i64>,
    /// The cluster's index in the grid.
    pub(super) cluster: i64,
    /// What stands in for data.
    pub(super) guess: i64,
}

/// The indices and registers of one wave.
pub(super) struct Context {
    pub(super) rank: u32,
    /// Its index in the workgroup.
    pub(super) wave: u32,
    pub(super) registers: FxHashMap<VarId, Lanes>,
}

#[derive(Clone, Copy)]
struct Slot {
    expr: Expr,
    value: Lanes,
    /// The value holds while this is the current epoch of its time.
    epoch: u32,
    time: Time,
    ty: Type,
}

/// The first lane and the pattern of each operand.
type Operands = [(i64, Pattern); 3];

pub(super) struct Evaluator<'g> {
    pub(super) graph: &'g KernelGraph,
    pub(super) patterns: Patterns,
    /// Steps taken so far: the measure of every budget, so that results do not depend on time.
    pub(super) work: u64,
    /// Words of shared memory, by rank, that steer some wave.
    pub(super) mirror: FxHashMap<(i64, BufferId, i64), i64>,
    launch: Launch,
    slots: IdVec<ExprId, Slot>,
    epochs: [u32; Time::Run as usize + 1],
    pending: Vec<ExprId>,
    /// An operation's pattern for these operands, if it is defined in every lane.
    results: FxHashMap<(ExprId, Operands), Option<Pattern>>,
    lane: Lanes,
    elected: Lanes,
}

impl<'g> Evaluator<'g> {
    pub(super) fn new(graph: &'g KernelGraph) -> Self {
        let mut patterns = Patterns::new(graph.target.lanes);
        let slot = |id| Slot {
            expr: graph.exprs[id],
            value: Lanes::uniform(0, Source::Exact),
            epoch: 0,
            time: graph.exprs.time(id),
            ty: graph.exprs.ty(id),
        };
        Self {
            graph,
            lane: patterns.gather(Source::Exact, |_, lane| lane as i64),
            elected: patterns.gather(Source::Exact, |_, lane| (lane == 0).into()),
            patterns,
            work: 0,
            mirror: FxHashMap::default(),
            launch: Launch { arguments: IdVec::default(), cluster: 0, guess: 0 },
            slots: graph.exprs.ids().map(slot).collect(),
            epochs: [1; _],
            pending: Vec::new(),
            results: FxHashMap::default(),
        }
    }

    pub(super) fn start(&mut self, launch: &Launch) {
        self.launch.clone_from(launch);
        self.mirror.clear();
        self.forget(Time::Launch);
    }

    /// Forgets the values of all that is known no earlier than `time`.
    pub(super) fn forget(&mut self, time: Time) {
        self.epochs[time as usize..].iter_mut().for_each(|epoch| *epoch += 1);
    }

    /// The value of an expression that is known at launch, unless it has none.
    pub(super) fn at_launch(&mut self, id: ExprId) -> Option<i64> {
        let value = self.get(id, &Context { rank: 0, wave: 0, registers: FxHashMap::default() });
        (value.source == Source::Exact).then_some(value.first)
    }

    /// A stand-in for data that all lanes share.
    pub(super) fn guess(&self, ty: Type, source: Source) -> Lanes {
        Lanes::uniform(to_bits(Scalar::from_int(ty, self.launch.guess)), source)
    }

    /// A stand-in for the word at an offset, so that waves agree exactly if they read the same one.
    pub(super) fn guess_at(&self, ty: Type, offset: i64) -> Lanes {
        Lanes::uniform(near(self.launch.guess, offset as usize / 4, ty), Source::Data)
    }

    /// A stand-in for data that each lane has of its own.
    pub(super) fn scatter(&mut self, ty: Type, source: Source) -> Lanes {
        self.work += LANEWISE_WORK;
        self.patterns.gather(source, |_, lane| near(self.launch.guess, lane, ty))
    }

    /// `inside` in these lanes, and `outside` in the others.
    pub(super) fn merge(&mut self, lanes: Mask, inside: Lanes, outside: Lanes) -> Lanes {
        if lanes == self.patterns.all {
            return inside;
        }
        self.work += LANEWISE_WORK;
        self.patterns.gather(inside.source.max(outside.source), |patterns, lane| {
            patterns.bits(if lanes >> lane & 1 == 1 { inside } else { outside }, lane)
        })
    }

    /// The lanes in which a condition holds, and the condition.
    pub(super) fn test(&mut self, id: ExprId, context: &Context) -> (Mask, Lanes) {
        let value = self.get(id, context);
        (self.patterns.truth(value), value)
    }

    #[inline]
    pub(super) fn get(&mut self, id: ExprId, context: &Context) -> Lanes {
        if self.is_stale(id) {
            self.refresh(id, context);
        }
        self.slots[id].value
    }

    fn is_stale(&self, id: ExprId) -> bool {
        let slot = &self.slots[id];
        slot.epoch != self.epochs[slot.time as usize]
    }

    fn refresh(&mut self, mut id: ExprId, context: &Context) {
        loop {
            let expr = self.slots[id].expr;
            let stale = match expr {
                Expr::Unary(_, a) | Expr::Binary(_, a, _) | Expr::Ternary(_, a, ..)
                    if self.is_stale(a) =>
                {
                    Some(a)
                }
                Expr::Binary(_, _, b) | Expr::Ternary(_, _, b, _) if self.is_stale(b) => Some(b),
                Expr::Ternary(.., c) if self.is_stale(c) => Some(c),
                _ => None,
            };
            if let Some(operand) = stale {
                self.pending.push(id);
                id = operand;
                continue;
            }
            self.work += 1;
            let value = self.compute(id, expr, context);
            let slot = &mut self.slots[id];
            (slot.value, slot.epoch) = (value, self.epochs[slot.time as usize]);
            let Some(user) = self.pending.pop() else { return };
            id = user;
        }
    }

    fn compute(&mut self, id: ExprId, expr: Expr, context: &Context) -> Lanes {
        let exact = |bits| Lanes::uniform(bits, Source::Exact);
        let (ty, none) = (self.slots[id].ty, exact(0));
        let of = |operand: ExprId| self.slots[operand].value;
        match expr {
            Expr::Constant(value) => exact(to_bits(value)),
            Expr::Param(param) => {
                exact(to_bits(Scalar::from_int(ty, self.launch.arguments[param])))
            }
            Expr::Hardware(Hardware::Lane) => self.lane,
            Expr::Hardware(Hardware::Elected) => self.elected,
            Expr::Hardware(Hardware::Wave) => exact(context.wave.into()),
            Expr::Hardware(Hardware::Rank) => exact(context.rank.into()),
            Expr::Hardware(Hardware::Workgroup) => {
                let size = i64::from(self.graph.signature.cluster);
                exact(self.launch.cluster * size + i64::from(context.rank))
            }
            Expr::Var(var) => {
                context.registers.get(&var).copied().unwrap_or_else(|| self.guess(ty, Source::Data))
            }
            Expr::Ternary(Ternary::Select, condition, a, b) if of(condition).is_uniform() => {
                let chosen = of(if of(condition).first == 0 { b } else { a });
                Lanes { source: chosen.source.max(of(condition).source), ..chosen }
            }
            Expr::Binary(op, a, b)
                if self.slots[a].ty == Type::I32
                    && of(a).is_uniform()
                    && of(b).is_uniform()
                    && let Some(bits) = apply_words(op, of(a).first, of(b).first) =>
            {
                Lanes::uniform(bits, of(a).source.max(of(b).source))
            }
            Expr::Unary(_, a) => self.operation(id, expr, [of(a), none, none]),
            Expr::Binary(_, a, b) => self.operation(id, expr, [of(a), of(b), none]),
            Expr::Ternary(_, a, b, c) => self.operation(id, expr, [of(a), of(b), of(c)]),
        }
    }

    /// An operation outside its domain gives data: any value at all.
    #[inline(never)]
    fn operation(&mut self, id: ExprId, expr: Expr, operands: [Lanes; 3]) -> Lanes {
        let [a, b, c] = operands;
        let source = a.source.max(b.source).max(c.source);
        let first = expr.apply(|id| Some(from_bits(self.slots[id].ty, self.slots[id].value.first)));
        let is_int = self.slots[id].ty != Type::F32;
        let pattern = match expr {
            _ if operands.iter().all(|operand| operand.is_uniform()) => Some(a.pattern),
            Expr::Binary(Binary::Add | Binary::Sub, ..) if is_int && b.is_uniform() => {
                Some(a.pattern)
            }
            Expr::Binary(Binary::Add, ..) if is_int && a.is_uniform() => Some(b.pattern),
            _ => self.pattern(id, expr, operands),
        };
        match first.zip(pattern) {
            Some((first, pattern)) => Lanes { first: to_bits(first), pattern, source },
            None => self.guess(self.slots[id].ty, source.max(Source::Data)),
        }
    }

    fn pattern(&mut self, id: ExprId, expr: Expr, operands: [Lanes; 3]) -> Option<Pattern> {
        let mut key = operands.map(|operand| (operand.first, operand.pattern));
        // The pattern of a linear operation does not depend on where its operands' patterns start.
        match expr {
            _ if self.slots[id].ty == Type::F32 => {}
            Expr::Binary(Binary::Add | Binary::Sub, ..) => (key[0].0, key[1].0) = (0, 0),
            Expr::Binary(Binary::Mul | Binary::Shl, ..) if operands[1].is_uniform() => key[0].0 = 0,
            _ => {}
        }
        *self.results.entry((id, key)).or_insert_with(|| {
            self.work += LANEWISE_WORK;
            let mut defined = true;
            let value = self.patterns.gather(Source::Exact, |patterns, lane| {
                let bits = |id: ExprId| patterns.bits(self.slots[id].value, lane);
                let value = match expr {
                    Expr::Binary(op, a, b) if self.slots[a].ty == Type::I32 => {
                        apply_words(op, bits(a), bits(b))
                    }
                    _ => expr.apply(|id| Some(from_bits(self.slots[id].ty, bits(id)))).map(to_bits),
                };
                defined &= value.is_some();
                value.unwrap_or(0)
            });
            defined.then_some(value.pattern)
        })
    }
}

/// The bits of one of a series of values on both sides of `guess`, which is the first.
fn near(guess: i64, index: usize, ty: Type) -> i64 {
    to_bits(Scalar::from_int(ty, guess.wrapping_add([0, 1, -1, 2, 0][index % 5])))
}

/// An operation on two `I32`: by far the commonest, so it skips the dispatch on types.
#[inline(always)]
fn apply_words(op: Binary, a: i64, b: i64) -> Option<i64> {
    op.apply(Scalar::I32(a as i32), Scalar::I32(b as i32)).map(to_bits)
}
