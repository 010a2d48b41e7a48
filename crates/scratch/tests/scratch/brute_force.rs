//! The planner against trying every offset, on tiny inputs.

use fastrand::Rng;
use scratch::{Buffer, Fit, Gap, Options, PlanError, ScratchPolicy, check, plan};

const DURATION: i64 = 7;

/// What a generated buffer may have besides a lifetime and a size.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Extra {
    Alignment,
    Pins,
    Gaps,
    Windows,
    Policies,
}

pub(crate) fn tiny(count: usize, extras: &[Extra], rng: &mut Rng) -> Vec<Buffer> {
    let buffer = |_| {
        let start = rng.i64(0..DURATION);
        let end = (start + rng.i64(0..6)).min(DURATION);
        let mut buffer = Buffer::new(start..end, rng.u64(0..6));
        let [aligned, pinned, gapped, windowed, zeroed] =
            [Extra::Alignment, Extra::Pins, Extra::Gaps, Extra::Windows, Extra::Policies]
                .map(|extra| extras.contains(&extra) && rng.u8(..5) < 2);
        if aligned {
            buffer.alignment = rng.u64(2..5);
        }
        if pinned && rng.bool() {
            buffer.pinned = Some(rng.u64(0..5) * buffer.alignment);
        }
        if gapped || windowed {
            let (from, high) = (rng.i64(start..=end), rng.u64(0..=buffer.size));
            let low = if windowed { rng.u64(0..=high) } else { 0 };
            buffer.gaps.push(Gap { span: from..rng.i64(from..=end), window: low..high });
        }
        if zeroed {
            buffer.policy = ScratchPolicy::ZeroedBeforeAndAfter;
        }
        buffer
    };
    (0..count).map(buffer).collect()
}

/// For each instant, a bit for each byte that the buffer needs at offset 0.
fn footprint(buffer: &Buffer) -> [u128; DURATION as usize] {
    std::array::from_fn(|now| {
        let gap = buffer.gaps.iter().find(|gap| gap.span.contains(&(now as i64)));
        let bytes = gap.map_or(0..buffer.size, |gap| gap.window.clone());
        bytes.filter(|_| buffer.lifetime.contains(&(now as i64))).map(|byte| 1 << byte).sum()
    })
}

pub(crate) fn collide((a, a_at): (&Buffer, u64), (b, b_at): (&Buffer, u64)) -> bool {
    let (a_bytes, b_bytes) = (footprint(a).map(|f| f << a_at), footprint(b).map(|f| f << b_at));
    match a.policy == b.policy {
        true => a_bytes.iter().zip(b_bytes).any(|(a, b)| a & b != 0),
        false => a_bytes.iter().any(|a| b_bytes.iter().any(|b| a & b != 0)),
    }
}

/// Whether some choice of offsets is within `capacity`.
fn fits(buffers: &[Buffer], capacity: u64) -> bool {
    fn extend(buffers: &[Buffer], choices: Vec<Vec<u64>>) -> bool {
        let Some((first, rest)) = buffers.split_first() else { return true };
        choices[0].iter().any(|&offset| {
            let left = rest.iter().zip(&choices[1..]).map(|(other, choices)| {
                choices
                    .iter()
                    .copied()
                    .filter(|&at| !collide((first, offset), (other, at)))
                    .collect()
            });
            let left: Vec<Vec<u64>> = left.collect();
            left.iter().all(|choices| !choices.is_empty()) && extend(rest, left)
        })
    }
    let mut buffers = buffers.to_vec();
    buffers.sort_by_key(|b| !footprint(b).iter().map(|bytes| bytes.count_ones()).sum::<u32>());
    let choices = buffers.iter().map(|buffer| {
        let aligned = (0..=capacity).step_by(buffer.alignment as usize);
        let allowed = aligned.filter(|&at| buffer.pinned.is_none_or(|pin| pin == at));
        allowed.filter(|at| at + buffer.size <= capacity).collect()
    });
    extend(&buffers, choices.collect())
}

/// Holds every claim of the planner to brute force. Returns how many plans had to be above the
/// lower bound, and how many were not proved optimal.
fn compare(cases: u64, extras: &[Extra]) -> (u32, u32) {
    let (mut above_bound, mut unproved) = (0, 0);
    for seed in 0..cases {
        let mut rng = Rng::with_seed(seed);
        let buffers = tiny(rng.usize(0..8), extras, &mut rng);
        let best = match plan(&buffers, &Options::default()) {
            Err(PlanError::PinsOverlap(a, b)) => {
                assert!(!fits(&[buffers[a].clone(), buffers[b].clone()], 64), "seed {seed}");
                continue;
            }
            other => other.unwrap(),
        };
        assert_eq!(check(&buffers, &best.offsets), Ok(best.peak), "seed {seed}");
        unproved += u32::from(!best.optimal);
        let Some(less) = best.peak.checked_sub(1) else { continue };
        let can_be_less = fits(&buffers, less);
        assert!(!(best.optimal && can_be_less), "seed {seed}: {buffers:?}");
        assert!(best.lower_bound == 0 || !fits(&buffers, best.lower_bound - 1), "seed {seed}");
        above_bound += u32::from(!can_be_less && best.peak > best.lower_bound);

        assert_eq!(plan(&buffers, &Options::within(best.peak)).unwrap().fit, Fit::Fits);
        match plan(&buffers, &Options::within(less)).unwrap().fit {
            Fit::CannotFit(blame) => {
                let blamed: Vec<_> = blame.buffers.iter().map(|&i| buffers[i].clone()).collect();
                assert!(!fits(&blamed, less), "seed {seed}: {blame:?}");
            }
            _ => assert!(!best.optimal, "seed {seed}"),
        }
    }
    (above_bound, unproved)
}

#[test]
fn plans_are_optimal_and_proved_so() {
    use Extra::*;
    assert_eq!(compare(300, &[]).1, 0);
    assert_eq!(compare(300, &[Policies]).1, 0);
    let everything = [Alignment, Pins, Gaps, Windows, Policies];
    for extras in
        [&[Alignment][..], &[Pins, Gaps], &[Alignment, Pins, Gaps], &[Windows, Pins], &everything]
    {
        let (above_bound, unproved) = compare(400, extras);
        assert!(above_bound > 20, "only {above_bound} cases needed a proof");
        assert_eq!(unproved, 0);
    }
}
