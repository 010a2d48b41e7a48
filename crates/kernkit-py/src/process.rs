//! What all threads share, and what becomes of it in a `fork`.

use std::{
    sync::{
        LazyLock, Mutex, OnceLock, PoisonError,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    thread::sleep,
    time::Duration,
};

use kernkit_gemm::{
    Gpu, Hardware, Selector, Simulator,
    cuda::{self, Device},
};
use pyo3::{exceptions::PyRuntimeError, prelude::*};

use crate::error::Result;

/// A GPU with our kernels. It is never dropped, since a captured graph may run them at any time.
pub(crate) struct Card {
    pub(crate) gemm: Gpu,
    attention: OnceLock<kernkit_attention::Gpu>,
}

pub(crate) static SIMULATOR: LazyLock<Simulator> =
    LazyLock::new(|| Simulator::new(Selector::new(Hardware::H100)));

static CARDS: Mutex<Vec<(u16, &'static Card)>> = Mutex::new(Vec::new());
/// This process is a child of a fork.
static IS_FORKED: AtomicBool = AtomicBool::new(false);
/// Its parent had opened a card, whose context a child must not touch.
static HAS_INHERITED_CARDS: AtomicBool = AtomicBool::new(false);
/// How many threads are in [`without_gil`], and how many are forking. A lock would not do, since
/// the child could not release it.
static WORKING: AtomicUsize = AtomicUsize::new(0);
static FORKING: AtomicUsize = AtomicUsize::new(0);
const POLL: Duration = Duration::from_millis(1);

/// Lets other threads run, but not fork: a child would wait for ever for the locks that `work` holds.
pub(crate) fn without_gil<T: Send>(py: Python<'_>, work: impl Send + FnOnce() -> T) -> T {
    struct Working;
    impl Drop for Working {
        fn drop(&mut self) {
            WORKING.fetch_sub(1, SeqCst);
        }
    }
    py.detach(|| {
        loop {
            WORKING.fetch_add(1, SeqCst);
            let working = Working;
            if FORKING.load(SeqCst) == 0 {
                return work();
            }
            drop(working);
            sleep(POLL);
        }
    })
}

#[pyfunction]
pub(crate) fn before_fork() {
    FORKING.fetch_add(1, SeqCst);
    while WORKING.load(SeqCst) > 0 {
        sleep(POLL);
    }
}

#[pyfunction]
pub(crate) fn after_fork_in_parent() {
    FORKING.fetch_sub(1, SeqCst);
}

#[pyfunction]
pub(crate) fn after_fork_in_child() {
    WORKING.store(0, SeqCst);
    FORKING.store(0, SeqCst);
    IS_FORKED.store(true, SeqCst);
    let cards = CARDS.lock().unwrap_or_else(PoisonError::into_inner);
    HAS_INHERITED_CARDS.store(!cards.is_empty(), SeqCst);
}

pub(crate) fn check_cuda_is_ours() -> PyResult<()> {
    if HAS_INHERITED_CARDS.load(SeqCst) {
        return Err(PyRuntimeError::new_err(
            "a forked process cannot use its parent's CUDA context; start it with `spawn`",
        ));
    }
    Ok(())
}

impl Card {
    /// Call it [`without_gil`].
    pub(crate) fn open(ordinal: u16) -> std::result::Result<&'static Self, cuda::Error> {
        let mut cards = CARDS.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(&(_, card)) = cards.iter().find(|(known, _)| *known == ordinal) {
            return Ok(card);
        }
        let card = Self { gemm: Gpu::new(Device::open(ordinal)?), attention: OnceLock::new() };
        Ok(cards.push_mut((ordinal, Box::leak(card.into()))).1)
    }

    /// The first GPU, if this process has one that it can use.
    pub(crate) fn first() -> Result<Option<&'static Self>> {
        use cuda::Error::{Driver, NoDevice, NoDriver, OldCard, OldDriver};
        if HAS_INHERITED_CARDS.load(SeqCst) {
            return Ok(None);
        }
        match Self::open(0) {
            Err(NoDriver | NoDevice | OldDriver(_) | OldCard { .. }) => Ok(None),
            // The driver refuses a child whose parent used it through another library.
            Err(Driver { .. }) if IS_FORKED.load(SeqCst) => Ok(None),
            opened => Ok(Some(opened?)),
        }
    }

    pub(crate) fn attention(&self) -> Result<&kernkit_attention::Gpu> {
        if let Some(gpu) = self.attention.get() {
            return Ok(gpu);
        }
        let gpu = kernkit_attention::Gpu::new(self.gemm.device().clone())?;
        Ok(self.attention.get_or_init(|| gpu))
    }
}
