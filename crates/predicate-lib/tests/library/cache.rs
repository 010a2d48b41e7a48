use predicate_lib::{Cache, Library};

use crate::kernel;

#[test]
fn it_stays_within_its_bound() {
    let cache = Cache::new(256);
    for key in 0..100_000 {
        assert_eq!(cache.get_or_insert_with(&key, || 2 * key), 2 * key);
    }
    assert!((1..=256).contains(&cache.len()), "{}", cache.len());
}

#[test]
fn threads_get_the_uncached_answers_through_a_small_cache() {
    let library: Library<_> = (1..32).rev().map(kernel).collect();
    let cached = library.cached(64);
    std::thread::scope(|scope| {
        for thread in 0..4 {
            let (library, cached) = (&library, &cached);
            scope.spawn(move || {
                for step in 0..5000 {
                    let problem = [step % 11, (step + thread) % 7, step % 6];
                    assert_eq!(cached.best(&problem), library.best(&problem));
                }
            });
        }
    });
}
