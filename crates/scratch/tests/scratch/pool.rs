use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use scratch::{Memory, Pool};

#[derive(Default)]
struct Host {
    allocations: AtomicU32,
    clears: AtomicU32,
    is_broken: AtomicBool,
}

impl Memory for Host {
    type Region = Vec<u8>;
    type Error = &'static str;

    fn allocate(&self, bytes: u64) -> Result<Vec<u8>, Self::Error> {
        self.allocations.fetch_add(1, Relaxed);
        Ok(vec![0xff; bytes as usize])
    }

    fn clear(&self, region: &mut Vec<u8>) -> Result<(), Self::Error> {
        if self.is_broken.load(Relaxed) {
            return Err("broken");
        }
        self.clears.fetch_add(1, Relaxed);
        region.fill(0);
        Ok(())
    }
}

fn counts(pool: &Pool<Host>) -> (u32, u32) {
    (pool.memory().allocations.load(Relaxed), pool.memory().clears.load(Relaxed))
}

#[test]
fn a_region_is_cleared_only_when_new_or_dirty() {
    let pool = Pool::new(Host::default());
    (0..3).for_each(|_| pool.lease(100).unwrap().finish());
    assert_eq!(counts(&pool), (1, 1));
    drop(pool.lease(100).unwrap());
    pool.lease(0).unwrap().finish();
    assert_eq!(counts(&pool), (1, 2));
    pool.invalidate();
    pool.lease(100).unwrap().finish();
    assert_eq!(counts(&pool), (1, 3));
    assert!(pool.lease(1000).unwrap().region().len() >= 1000);
}

#[test]
fn a_detached_region_is_never_lent_again() {
    let pool = Pool::new(Host::default());
    let kept = pool.lease(8).unwrap().detach();
    assert_ne!(pool.lease(8).unwrap().region().as_ptr(), kept.as_ptr());
}

#[test]
fn a_region_that_cannot_be_cleared_is_not_lent() {
    let pool = Pool::new(Host::default());
    pool.lease(8).unwrap().region_mut()[0] = 1;
    pool.memory().is_broken.store(true, Relaxed);
    assert_eq!(pool.lease(8).err(), Some("broken"));
    pool.memory().is_broken.store(false, Relaxed);
    assert_eq!(pool.lease(8).unwrap().region(), &[0; 8]);
}

#[test]
fn launches_on_many_threads_always_start_from_zero() {
    let pool = Pool::new(Host::default());
    let launch = |turn: u32| {
        let mut lease = pool.lease(64).unwrap();
        assert_eq!(lease.region(), &[0; 64]);
        lease.region_mut().fill(1);
        if !turn.is_multiple_of(7) {
            lease.region_mut().fill(0);
            lease.finish();
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..500).for_each(launch));
        }
    });
    assert!(counts(&pool).0 <= 4);
}
