//! Threads that spin on locks which they, or each other, hold.
//!
//! The hardware has no notion of a lock. A word counts as a held lock from when an atomic changes
//! it from zero. A thread waits for that lock if it keeps reading the word, and would take it if it
//! were zero.

use super::{Kernel, ThreadId};
use crate::bus::{Wait, waits_for};
use crate::cpu;
use crate::finding::Code;
use crate::report::{Report, Site};

/// An activation is checked for deadlock each time it has run this many more instructions: every 10
/// ms.
pub(super) const PERIOD: u64 = 200_000;
/// How many periods a thread may wait for a word that it took itself. That word may be a semaphore,
/// which another thread or the host is going to release.
const OWN_PERIODS: u32 = 25;
/// How many instructions a periodic check runs ahead.
const PROBE_STEPS: u64 = 128;
/// How many instructions the check at the watchdog's limit runs ahead.
const WATCHDOG_PROBE_STEPS: u64 = 8192;

/// The cycle of waits that a thread's latest checks have found.
#[derive(Default)]
pub(super) struct SuspectedDeadlock {
    /// For each lock in the cycle, the serial number of its acquisition.
    holds: Vec<u64>,
    /// How many further checks have found the same cycle.
    periods: u32,
}

/// Threads and their waits. Each waits for a lock of the next.
struct Chain {
    links: Vec<(ThreadId, Wait)>,
    /// The link that the last one waits for, if any.
    closes_at: Option<usize>,
}

impl Chain {
    fn cycle(&self) -> Option<&[(ThreadId, Wait)]> {
        self.closes_at.map(|first| &self.links[first..])
    }
}

impl Kernel<'_> {
    /// Follows the waits from thread `id` to the holder of each lock, running each thread `steps`
    /// instructions ahead.
    fn chain(&self, mut id: ThreadId, steps: u64) -> Chain {
        let process = self.rtos.threads[id].process;
        let (text, memory) = (
            &self.rtos.processes[process].text,
            &self.board.memories[process],
        );
        // A fresh copy: the process's own `Code` has the debugger's breakpoints, and counts for the
        // profile.
        let mut code =
            cpu::Code::new(text.base, &text.bytes).with_zba(self.board.config.chip.has_zba());
        let mut chain = Chain {
            links: Vec::new(),
            closes_at: None,
        };
        while chain.closes_at.is_none()
            && let Some(thread) = self.rtos.threads.get(id)
            && thread.is_running()
            && thread.ending.is_none()
            && let Some(wait) = waits_for(
                &mut code,
                &thread.hart,
                memory,
                thread.view.stack.clone(),
                steps,
            )
        {
            chain.links.push((id, wait));
            id = wait.hold.site.thread;
            chain.closes_at = chain.links.iter().position(|link| link.0 == id);
        }
        chain
    }

    /// Reports a deadlock if the previous check of this thread found the same one.
    #[cold]
    pub(super) fn check_for_deadlock(&mut self, id: ThreadId) {
        let chain = self.chain(id, PROBE_STEPS);
        let cycle = chain
            .cycle()
            .filter(|cycle| cycle.iter().all(|(_, wait)| wait.is_endless));
        let cycle = cycle.unwrap_or_default();
        let holds: Vec<u64> = cycle.iter().map(|(_, wait)| wait.hold.number).collect();

        let thread = &mut self.rtos.threads[id];
        // A cycle from an earlier activation has other serial numbers, so it needs no clearing.
        let suspected = &mut thread.suspected_deadlock;
        if holds.is_empty() || holds != suspected.holds {
            *suspected = SuspectedDeadlock { holds, periods: 0 };
            return;
        }
        suspected.periods += 1;
        if cycle.len() > 1 || suspected.periods >= OWN_PERIODS {
            self.board.report(self.deadlock(cycle));
        }
    }

    /// The finding for a thread that has reached the watchdog's limit: a deadlock, or else `watchdog`
    /// with the locks that the thread waits behind.
    pub(super) fn explain_watchdog(&self, id: ThreadId, watchdog: Report) -> Report {
        let chain = self.chain(id, WATCHDOG_PROBE_STEPS);
        match chain.cycle() {
            Some(cycle) => self.deadlock(cycle),
            None => self.with_holders(watchdog, &chain.links),
        }
    }

    fn deadlock(&self, cycle: &[(ThreadId, Wait)]) -> Report {
        let message = match cycle {
            [(_, wait)] => format!(
                "the thread waits for the lock at {:#x}, which it holds itself",
                wait.lock
            ),
            _ => format!(
                "{} threads wait for locks that each other holds",
                cycle.len()
            ),
        };
        self.with_holders(
            Report::new(Code::Deadlock, message).at(self.site_of(cycle[0].0)),
            cycle,
        )
    }

    /// Notes where each lock was taken, and where each thread but the first waits.
    fn with_holders(&self, mut report: Report, links: &[(ThreadId, Wait)]) -> Report {
        for (index, &(id, Wait { lock, hold, .. })) in links.iter().enumerate() {
            if index > 0 {
                report = report
                    .note_current(format!("waits for the lock at {lock:#x}"), self.site_of(id));
            }
            report = report.note(format!("took the lock at {lock:#x}"), hold.site);
        }
        report
    }

    fn site_of(&self, thread: ThreadId) -> Site {
        Site {
            thread,
            pc: self.rtos.threads[thread].hart.pc,
        }
    }
}
