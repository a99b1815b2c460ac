//! Who holds the words that may be locks: those that an atomic found zero, and set.

use std::cmp::Reverse;

use super::{LINE, Memory};
use crate::report::Site;

/// One taking of a lock.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Hold {
    address: u64,
    pub(crate) size: usize,
    pub(crate) site: Site,
    /// Counts up from hold to hold.
    pub(crate) number: u64,
}

/// A release is a plain store, which must stay cheap. So a hold ends when its word is found zero, or
/// is taken again.
#[derive(Default)]
pub(super) struct Locks {
    /// Those of one word are in order.
    holds: Vec<Hold>,
    taken: u64,
    /// At this many holds, those that have ended are dropped.
    limit: usize,
}

impl Memory {
    #[inline]
    pub(crate) fn note_hold(&mut self, address: u64, size: usize, site: Site) {
        if self.locks.holds.len() >= self.locks.limit {
            self.drop_ended_holds();
        }
        self.locks.taken += 1;
        let number = self.locks.taken;
        self.locks.holds.push(Hold {
            address,
            size,
            site,
            number,
        });
    }

    #[cold]
    fn drop_ended_holds(&mut self) {
        let mut holds = std::mem::take(&mut self.locks.holds);
        holds.retain(|hold| self.is_set(hold));
        holds.sort_unstable_by_key(|hold| (hold.address, Reverse(hold.number)));
        holds.dedup_by_key(|hold| hold.address);
        (self.locks.limit, self.locks.holds) = (2 * holds.len() + 64, holds);
    }

    pub(crate) fn hold(&self, address: u64) -> Option<Hold> {
        let last = self
            .locks
            .holds
            .iter()
            .rfind(|hold| hold.address == address);
        last.copied().filter(|hold| self.is_set(hold))
    }

    fn is_set(&self, hold: &Hold) -> bool {
        let (line, offset) = (
            self.line(self.find(hold.address)),
            (hold.address % LINE) as usize,
        );
        0 != if hold.size == 4 {
            line.get::<4>(offset)
        } else {
            line.get::<8>(offset)
        }
    }
}
