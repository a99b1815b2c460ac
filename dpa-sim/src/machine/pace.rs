//! When the wires offer frames and sends complete, which depends on what the threads are doing.

use super::Machine;
use crate::clock;
use crate::ids::ThreadId;
use crate::rtos::State;

/// How long the wire waits for a busy thread that takes no completion.
const PATIENCE: u64 = 50 * clock::MILLISECOND;
/// What each busy thread gets after the last frame is consumed, to send or pass on what it took.
const GRACE: u64 = 20_000 * clock::INSTRUCTION;

/// What is known of the threads' progress with the frames that they were given.
#[derive(Default)]
pub(super) struct Pace {
    /// How many completions were waiting at the last look, and when that last changed.
    backlog: u64,
    last_change: u64,
    /// How many frames had been received by then.
    received: u64,
    /// For how many rounds there has been no backlog, and since when.
    calm_rounds: u32,
    calm_since: u64,
}

impl Machine {
    /// Whether the threads have consumed every frame that they were given, or will not.
    fn is_calm(&self) -> bool {
        self.pace.calm_rounds >= 2 && self.pace.received == self.nic.received
    }

    /// Whether threads still run, and yet have had time to finish with every frame that they took.
    pub(crate) fn threads_are_through(&self) -> bool {
        let (running, since) = (self.rtos.scheduler.running(), self.pace.calm_since);
        let calm_for = self.board.now - since;
        let began_since = |&thread| self.rtos.threads[thread].began >= since;
        !running.is_empty()
            && self.is_calm()
            && calm_for >= GRACE * running.len() as u64
            && (calm_for > PATIENCE || running.iter().all(began_since))
    }

    pub(crate) fn complete_all_sends(&mut self) {
        self.step_nic(|nic| nic.complete_all_sends());
    }

    /// The NIC's part of a round. Returns whether it did anything.
    pub(super) fn nic_round(&mut self) -> bool {
        let progress = |machine: &Self| machine.nic.progress(&machine.board.stats);
        let is_idle = |machine: &Self| machine.rtos.scheduler.is_idle();
        let (before, is_busy) = (progress(self), !is_idle(self));
        self.step_nic(|nic| nic.run_requests(is_busy));
        let was_idle = is_idle(self);
        self.step_nic(|nic| nic.run_timers());
        if let Some(temper) = self.board.temper {
            // Frames come first, to land on any buffer that was posted too early.
            if was_idle || self.board.rng.one_in(temper.arrival_odds) {
                self.step_nic(|nic| nic.offer_bursts());
            }
            if is_idle(self) {
                self.complete_all_sends();
            } else if self.board.rng.one_in(temper.completion_odds) {
                self.step_nic(|nic| nic.complete_some_sends());
            }
            self.watch_backlog();
        } else {
            self.complete_all_sends();
            self.watch_backlog();
            if is_idle(self) || self.is_calm() {
                self.step_nic(|nic| nic.offer_bursts());
            }
        }
        before != progress(self)
    }

    fn watch_backlog(&mut self) {
        let mut awaited = std::mem::take(&mut self.nic.awaited);
        let mut backlog = 0;
        awaited.retain(|&id| {
            let Some(cq) = self.nic.cqs.get(id) else {
                return false;
            };
            let (is_awaited, waiting) =
                match cq.spec.thread.map(|thread| self.rtos.threads[thread].state) {
                    Some(State::Asleep) if cq.has_timer() => (true, self.pipeline().unconsumed(id)),
                    Some(State::Asleep | State::Created | State::Finished) => (false, 0),
                    Some(State::Running { .. } | State::Waiting) | None => {
                        let waiting = self.pipeline().unconsumed(id);
                        (waiting > 0, waiting)
                    }
                };
            self.nic.cqs[id].is_awaited = is_awaited;
            backlog += u64::from(waiting);
            is_awaited
        });
        let (pace, now) = (&mut self.pace, self.board.now);
        if std::mem::replace(&mut pace.received, self.nic.received) != self.nic.received {
            pace.calm_rounds = 0;
        }
        if backlog != pace.backlog {
            (pace.backlog, pace.last_change) = (backlog, now);
        }
        let is_calm =
            awaited.is_empty() || now - pace.last_change.max(self.nic.last_arrival) > PATIENCE;
        if pace.calm_rounds == 0 {
            pace.calm_since = now;
        }
        pace.calm_rounds = if is_calm {
            pace.calm_rounds.saturating_add(1)
        } else {
            0
        };
        self.nic.awaited = awaited;
    }

    fn sleepers(
        &self,
        holds: impl Fn(&crate::rtos::Thread) -> bool,
    ) -> rustc_hash::FxHashSet<ThreadId> {
        let threads = self.rtos.threads.iter();
        threads
            .filter(|(_, thread)| thread.state == State::Asleep && holds(thread))
            .map(|(id, _)| id)
            .collect()
    }

    /// Reports the sleeping threads that have completions waiting and nothing to wake them.
    pub(crate) fn report_lost_wakeups(&mut self) {
        let sleepers = self.sleepers(|thread| !thread.is_activated_directly);
        self.step_nic(|nic| nic.report_lost_wakeups(sleepers));
    }

    /// Reports the frames that wait on a wire or in a CQ, and drops the former.
    pub(crate) fn report_stalls(&mut self) {
        let sleepers = self.sleepers(|_| true);
        self.step_nic(|nic| nic.report_stalls(&sleepers));
    }
}
