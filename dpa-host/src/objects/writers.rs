//! Noticing that another thread has written host memory, which involves no C call that the simulator
//! could see.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

/// Tracks which host thread last wrote to any host buffer of one process.
#[derive(Default)]
pub(crate) struct Writers {
    /// The last thread to write, or 0.
    latest: AtomicU64,
    changes: AtomicU64,
}

impl Writers {
    /// Records this thread as the latest writer, and gives how many times the latest writer has changed.
    pub(crate) fn note_this_thread(&self) -> u64 {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        thread_local!(static OWN: u64 = NEXT.fetch_add(1, SeqCst));
        let own = OWN.with(|own| *own);
        if self.latest.load(SeqCst) != own && self.latest.swap(own, SeqCst) != 0 {
            self.changes.fetch_add(1, SeqCst);
        }
        self.changes.load(SeqCst)
    }
}
