//! Noticing that another thread has written host memory, which no C call tells the libraries of.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

/// Of all the host memory of one process.
#[derive(Default)]
pub(crate) struct Writers {
    /// The last thread to write, or 0.
    latest: AtomicU64,
    handovers: AtomicU64,
}

impl Writers {
    /// Takes this thread for the latest writer, and says how often that has changed.
    pub(crate) fn claim(&self) -> u64 {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        thread_local!(static OWN: u64 = NEXT.fetch_add(1, SeqCst));
        let own = OWN.with(|own| *own);
        if self.latest.load(SeqCst) != own && self.latest.swap(own, SeqCst) != 0 {
            self.handovers.fetch_add(1, SeqCst);
        }
        self.handovers.load(SeqCst)
    }
}
