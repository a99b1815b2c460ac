//! Who holds the words that may be locks: those that an atomic found zero, and set.

use rustc_hash::FxHashMap;

use super::Memory;
use crate::report::Site;

/// One taking of a lock.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Hold {
    pub(crate) site: Site,
    pub(crate) size: usize,
    /// Tells it from every other.
    pub(crate) number: u64,
}

/// A release is a plain store, which must stay cheap. So a hold ends when its word is found zero.
#[derive(Default)]
pub(super) struct Locks {
    holds: FxHashMap<u64, Hold>,
    taken: u64,
    /// At this many holds, those that have ended are dropped.
    limit: usize,
}

impl Memory {
    pub(crate) fn note_hold(&mut self, address: u64, size: usize, site: Site) {
        if self.locks.holds.len() >= self.locks.limit {
            let mut holds = std::mem::take(&mut self.locks.holds);
            holds.retain(|&address, hold| self.is_set(address, hold.size));
            (self.locks.limit, self.locks.holds) = (2 * holds.len() + 64, holds);
        }
        self.locks.taken += 1;
        let number = self.locks.taken;
        self.locks
            .holds
            .insert(address, Hold { site, size, number });
    }

    pub(crate) fn hold(&self, address: u64) -> Option<Hold> {
        let hold = self.locks.holds.get(&address)?;
        self.is_set(address, hold.size).then_some(*hold)
    }

    fn is_set(&self, address: u64, size: usize) -> bool {
        let mut word = [0; 8];
        self.peek(address, &mut word[..size]).is_ok() && word != [0; 8]
    }
}
