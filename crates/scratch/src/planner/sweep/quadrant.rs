//! A k-d tree that finds the best-ranked point in a quadrant.

use std::array::from_fn;

use crate::planner::effort::Work;

/// The children of a node. They are compared all at once, in vector registers.
const FAN: usize = 16;
/// Coordinates and ranks are signed because baseline x86-64 compares only signed vectors.
const ABSENT: i32 = i32::MAX;
const WORK_PER_NODE: Work = 35;

/// Fixed points, each either absent or present with a rank. A lower rank is better.
pub(super) struct QuadrantIndex {
    /// The leaves first and the root last.
    levels: Vec<Vec<Node>>,
    slot_of: Vec<u32>,
}

/// For each child, the bounding box of its points and the best rank among those present.
struct Node {
    min: [[i32; FAN]; 2],
    max: [[i32; FAN]; 2],
    best: [i32; FAN],
}

type Point = [i32; 2];

impl Node {
    fn over(boxes: &[[Point; 2]]) -> Self {
        let side = |corner: usize| {
            from_fn(|axis| from_fn(|child| boxes.get(child).map_or(0, |b| b[corner][axis])))
        };
        Self { min: side(0), max: side(1), best: [ABSENT; FAN] }
    }
}

fn bounding_box(points: impl Iterator<Item = Point>) -> [Point; 2] {
    points.fold([[i32::MAX; 2], [0; 2]], |[min, max], [x, y]| {
        [[min[0].min(x), min[1].min(y)], [max[0].max(x), max[1].max(y)]]
    })
}

/// Orders points so that every aligned run of a power of two of them is compact.
fn arrange(points: &mut [(Point, u32)]) {
    if points.len() > FAN {
        let [min, max] = bounding_box(points.iter().map(|&(point, _)| point));
        let axis = usize::from(max[1] - min[1] > max[0] - min[0]);
        let half = points.len().next_power_of_two() / 2;
        points.select_nth_unstable_by_key(half, |(point, _)| point[axis]);
        arrange(&mut points[..half]);
        arrange(&mut points[half..]);
    }
}

fn least(ranks: [i32; FAN]) -> i32 {
    ranks.into_iter().fold(ABSENT, i32::min)
}

impl QuadrantIndex {
    /// An index in which every point is absent.
    pub(super) fn new(points: impl Iterator<Item = [u32; 2]>) -> Self {
        let mut points: Vec<_> = points.map(|point| point.map(u32::cast_signed)).zip(0..).collect();
        arrange(&mut points);
        let mut slot_of = vec![0; points.len()];
        (0..).zip(&points).for_each(|(slot, &(_, id))| slot_of[id as usize] = slot);
        let mut boxes: Vec<_> = points.into_iter().map(|(point, _)| [point; 2]).collect();
        let mut levels = Vec::new();
        while boxes.len() > usize::from(!levels.is_empty()) {
            levels.push(boxes.chunks(FAN).map(Node::over).collect());
            let enclose = |boxes: &[[Point; 2]]| bounding_box(boxes.iter().flatten().copied());
            boxes = boxes.chunks(FAN).map(enclose).collect();
        }
        Self { levels, slot_of }
    }

    /// Makes every point present, ranked by its place in `order`.
    pub(super) fn fill(&mut self, order: impl Iterator<Item = u32>) {
        for (rank, point) in (0..).zip(order) {
            let slot = self.slot_of[point as usize] as usize;
            self.levels[0][slot / FAN].best[slot % FAN] = rank;
        }
        for level in 1..self.levels.len() {
            for slot in 0..self.levels[level - 1].len() {
                let best = least(self.levels[level - 1][slot].best);
                self.levels[level][slot / FAN].best[slot % FAN] = best;
            }
        }
    }

    /// Gives a point its rank, or makes it absent.
    pub(super) fn set(&mut self, point: u32, rank: Option<u32>) {
        let mut slot = self.slot_of[point as usize] as usize;
        let mut best = rank.map_or(ABSENT, u32::cast_signed);
        for level in &mut self.levels {
            let ranks = &mut level[slot / FAN].best;
            if std::mem::replace(&mut ranks[slot % FAN], best) == best {
                return;
            }
            (slot, best) = (slot / FAN, least(*ranks));
        }
    }

    /// The best rank among the points with `x >= min_x` and `y <= max_y`.
    pub(super) fn best(&self, min_x: u32, max_y: u32, work: &mut Work) -> Option<u32> {
        let corner = [min_x, max_y].map(u32::cast_signed);
        let best = self.visit(self.levels.len().checked_sub(1)?, 0, corner, ABSENT, work);
        (best != ABSENT).then_some(best.cast_unsigned())
    }

    fn visit(&self, level: usize, at: usize, corner: Point, best: i32, work: &mut Work) -> i32 {
        let (Node { min, max, best: ranks }, [x, y]) = (&self.levels[level][at], corner);
        *work += WORK_PER_NODE;
        let inside =
            from_fn(|i| if (min[0][i] >= x) & (max[1][i] <= y) { ranks[i] } else { ABSENT });
        let mut best = best.min(least(inside));
        if level == 0 {
            return best;
        }
        let may_be_better = |i: usize| (max[0][i] >= x) & (min[1][i] <= y) & (ranks[i] < best);
        let mut open = (0..FAN).fold(0u32, |open, i| open | u32::from(may_be_better(i)) << i);
        while open != 0 {
            let child = open.trailing_zeros() as usize;
            open &= open - 1;
            if ranks[child] < best {
                best = self.visit(level - 1, at * FAN + child, corner, best, work);
            }
        }
        best
    }
}
