//! Which indices of a thread each expression of a program depends on.

use super::{
    program::{Program, Step},
    slice::is_shared,
};
use crate::{
    ExprId, IdVec, Op,
    expr::{Expr, Hardware},
};

/// A set of the bits below.
type Indices = u8;
const LANE: Indices = 1;
const ELECTED: Indices = 2;
/// The wave or the rank.
const WAVE: Indices = 4;

pub(super) struct Variation(IdVec<ExprId, Indices>);

impl Variation {
    /// `ids` are the expressions of the program's slice, in order.
    pub(super) fn new(program: &Program<'_>, ids: &[ExprId]) -> Self {
        let graph = program.graph;
        let mut registers = IdVec::filled(graph.vars.len(), 0);
        let mut exprs = IdVec::filled(graph.exprs.ids().len(), 0);
        // Each round looks through one more assignment.
        for _ in 0..4 {
            for &id in ids {
                exprs[id] = match graph.exprs[id] {
                    Expr::Hardware(Hardware::Lane) => LANE,
                    Expr::Hardware(Hardware::Elected) => ELECTED,
                    Expr::Hardware(Hardware::Wave | Hardware::Rank) => WAVE,
                    Expr::Var(var) => registers[var],
                    expr => expr.operands().fold(0, |indices, operand| indices | exprs[operand]),
                };
            }
            for line in &program.lines {
                let Step::Define(op) = line.step else { continue };
                let mut result = match op {
                    Op::Assign { .. } => 0,
                    Op::Load { from, acquire, .. } if !acquire || is_shared(graph, from) => 0,
                    _ => LANE,
                };
                op.for_each_expr(|id| result |= exprs[id]);
                if let Op::Shuffle { value, lane, .. } = *op {
                    result = WAVE | exprs[lane] | exprs[value] & ELECTED;
                }
                op.written()
                    .into_iter()
                    .flat_map(|vars| vars.iter())
                    .for_each(|var| registers[var] |= result);
            }
        }
        Self(exprs)
    }

    /// Whether the threads of a cluster are likely to disagree on it.
    pub(super) fn varies(&self, id: ExprId) -> bool {
        self.0[id] != 0
    }

    /// Whether it may matter which lane is elected: if that lane does more than synchronise and start
    /// tensor copies, or does anything by its index.
    pub(super) fn depends_on_elected_lane(&self, program: &Program<'_>) -> bool {
        let mut around = vec![0];
        program.lines.iter().any(|line| {
            let mut indices = around.last().copied().unwrap_or(0);
            program.for_each_read(line, |id| indices |= self.0[id]);
            match line.step {
                Step::Role(_) | Step::If(_) | Step::Enter => around.push(indices),
                Step::Test(_) => around.last_mut().into_iter().for_each(|outer| *outer = indices),
                Step::End => _ = around.pop(),
                _ => {}
            }
            let moves_data = match line.step {
                Step::Accesses(_) => {
                    !matches!(program.graph.control[line.site.node], Op::TensorStore { .. })
                }
                step => matches!(step, Step::Define(_) | Step::Effect(Op::StoreAsync { .. })),
            };
            indices & ELECTED != 0 && (moves_data || indices & LANE != 0)
        })
    }
}
