use fastrand::Rng;
use scratch::{Buffer, BufferError, MAX_BYTES, Violation, check};

use crate::brute_force::{Extra, collide, tiny};

#[test]
fn overlaps_agree_with_comparing_every_pair() {
    let mut verdicts = [0; 2];
    for seed in 0..3000 {
        let mut rng = Rng::with_seed(seed);
        let buffers = tiny(7, &[Extra::Gaps, Extra::Windows, Extra::Policies], &mut rng);
        let offsets: Vec<u64> = buffers.iter().map(|_| rng.u64(..24)).collect();
        let clash =
            |a: usize, b: usize| collide((&buffers[a], offsets[a]), (&buffers[b], offsets[b]));
        let verdict = check(&buffers, &offsets);
        verdicts[usize::from(verdict.is_ok())] += 1;
        match verdict {
            Ok(_) => assert!((0..7).all(|a| (0..a).all(|b| !clash(a, b))), "seed {seed}"),
            Err(Violation::Overlap { buffers: [a, b], .. } | Violation::MixedPolicies([a, b])) => {
                assert!(a != b && clash(a, b), "seed {seed}");
            }
            Err(other) => panic!("seed {seed}: {other}"),
        }
    }
    assert!(verdicts.iter().all(|&count| count > 500), "{verdicts:?}");
}

#[test]
fn each_rule_of_a_single_buffer_is_held() {
    let buffer = || Buffer::new(0..1, 8);
    assert_eq!(check(&[buffer()], &[]), Err(Violation::Count { buffers: 1, offsets: 0 }));
    assert_eq!(check(&[buffer().pinned_at(8)], &[0]), Err(Violation::Moved(0)));
    let misaligned = check(&[buffer().aligned(4)], &[6]).unwrap_err();
    assert_eq!(
        misaligned.to_string(),
        "buffer 0: the offset 6 is not a multiple of the alignment 4"
    );
    assert_eq!(check(&[buffer()], &[MAX_BYTES]), Err(Violation::Buffer(0, BufferError::TooLarge)));
}
