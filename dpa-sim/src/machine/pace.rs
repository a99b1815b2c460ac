//! When the wires offer frames and sends complete, which depends on what the threads are doing.

use super::Machine;
use crate::agenda::Alarm;
use crate::clock;
use crate::ids::ThreadId;
use crate::rtos::State;
use crate::stats::Timing;

/// How long the wire waits for a busy thread that takes no completion.
const PATIENCE: u64 = 50 * clock::MILLISECOND;
/// What busy threads that owe no frame get after the last is consumed or sent, to pass on what they took.
const GRACE: u64 = 20_000 * clock::INSTRUCTION;
/// The fewest instructions between rounds while threads poll.
const SHORTEST_ROUND: u64 = 200;
/// A handler that drops frames and sends others of its own pays its debt slowly. After this many
/// lingers it is waited for no longer.
const MOST_LINGERS: u64 = 1000;

/// Threads that have not asked for the time in this long are not waiting for one. It is over the
/// longest moderation.
const ATTENTION: u64 = 10 * clock::MILLISECOND;
/// Such threads, all together, get this share of the instructions of one linger.
const BLIND_SHARE: u64 = 20;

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
    pub(super) next_round: Option<u64>,
    last_round: u64,
    /// Since when some thread has always been running.
    pub(super) busy_since: u64,
    /// Nothing runs, and the next step skips to an alarm.
    pub(super) is_resting: bool,
    pub(super) last_call: u64,
    /// The time of the [last news](Machine::last_news), and the instructions retired by then.
    news: (u64, u64),
    /// The instructions that were retired in waits that came to nothing.
    lingered: u64,
}

impl Machine {
    /// Whether the threads have consumed every frame that they were given, or will not.
    fn is_calm(&self) -> bool {
        self.pace.calm_rounds >= 2 && self.pace.received == self.nic.ledger.received
    }

    /// When a frame last came in or was paid back, or the host last made a call.
    fn last_news(&self) -> u64 {
        let ledger = &self.nic.ledger;
        self.pace
            .last_call
            .max(ledger.last_arrival)
            .max(ledger.last_repayment)
    }

    /// Whether threads that poll or wait for a timer have had their time with the frames that they took.
    pub(crate) fn threads_are_through(&self) -> bool {
        let owes_nothing = self.nic.ledger.debt == 0 && !self.is_recent(self.board.timer_was_set);
        let is_retrying = || self.nic.rdma.retries().next().is_some();
        self.is_calm()
            && (owes_nothing && self.pollers_had_grace() || self.has_lingered() && !is_retrying())
            && !self.rtos.awaits_fence()
    }

    fn has_lingered(&self) -> bool {
        let (now, ledger) = (self.board.now, &self.nic.ledger);
        let linger = clock::nanoseconds(self.board.config.linger);
        let since_news = now.saturating_sub(self.last_news());
        let since_input = now.saturating_sub(ledger.last_arrival.max(self.pace.last_call));
        let (news, retired) = self.pace.news;
        let is_blind = news == self.last_news() && !self.is_recent(self.board.time_was_read);
        let had_share = self.rtos.retired - retired >= linger / clock::INSTRUCTION / BLIND_SHARE;
        since_news >= linger || since_input / MOST_LINGERS >= linger || is_blind && had_share
    }

    fn is_recent(&self, time: Option<u64>) -> bool {
        time.is_some_and(|time| self.board.now < time + ATTENTION)
    }

    /// The times of the frames, and what the waits for more have cost.
    pub(crate) fn timing(&self) -> Timing {
        Timing {
            linger_instructions: self.pace.lingered,
            ..self.nic.ledger.timing()
        }
    }

    pub(crate) fn pollers_had_grace(&self) -> bool {
        let (scheduler, since) = (
            &self.rtos.scheduler,
            self.pace
                .calm_since
                .max(self.pace.busy_since)
                .max(self.nic.ledger.last_departure),
        );
        let calm_for = self.board.now.saturating_sub(since);
        let began_since = |thread| self.rtos.threads[thread].began >= since;
        calm_for >= GRACE
            && !scheduler.is_idle()
            && (calm_for > PATIENCE || scheduler.running().all(began_since))
    }

    pub(super) fn set_round(&mut self, time: u64) {
        self.pace.next_round = Some(time);
        self.board.agenda.set(time, Alarm::Round);
    }

    /// A thread that polls waits for what the next round brings.
    pub(super) fn hasten_round(&mut self) {
        let time = self
            .board
            .now
            .max(self.pace.last_round + SHORTEST_ROUND * self.board.instruction);
        if self.pace.next_round.is_none_or(|next| time < next) {
            self.set_round(time);
        }
    }

    pub(crate) fn complete_all_sends(&mut self) {
        // The host's time may be ahead of some threads', to which the NIC's clock must not go back.
        let now = self.board.now;
        let clocks = self
            .rtos
            .scheduler
            .running()
            .map(|thread| self.rtos.threads[thread].clock);
        self.board.now = clocks.fold(now, u64::min);
        self.step_nic(|nic| nic.complete_all_sends());
        self.board.now = now;
    }

    /// The NIC's work that has no time of its own. Returns whether there was any.
    pub(super) fn nic_round(&mut self) -> bool {
        let progress = |machine: &Self| machine.nic.progress(&machine.board.stats);
        let is_idle = |machine: &Self| machine.rtos.scheduler.is_idle();
        let (before, is_busy) = (progress(self), !is_idle(self));
        self.kernel().drain_sleepers();
        self.step_nic(|nic| nic.run_requests(is_busy));
        let was_idle = is_idle(self);
        self.pace.last_round = self.board.now;
        if let Some(jitter) = self.board.jitter {
            // Frames come first, to land on any buffer that was posted too early.
            if was_idle || self.board.rng.one_in(jitter.arrival_odds) {
                self.step_nic(|nic| nic.offer_bursts());
            }
            if is_idle(self) {
                self.complete_all_sends();
            } else if self.board.rng.one_in(jitter.completion_odds) {
                self.step_nic(|nic| nic.complete_some_sends());
            }
            self.watch_backlog();
        } else {
            if is_busy {
                self.step_nic(|nic| nic.complete_due_sends());
            } else {
                self.complete_all_sends();
            }
            self.watch_backlog();
            if is_idle(self) || self.is_calm() {
                self.step_nic(|nic| nic.offer_bursts());
            } else {
                self.step_nic(|nic| nic.offer_overdue());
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
        let (news, ledger) = (self.last_news(), &self.nic.ledger);
        let (pace, now) = (&mut self.pace, self.board.now);
        if pace.news.0 != news {
            pace.news = (news, self.rtos.retired);
        }
        if std::mem::replace(&mut pace.received, ledger.received) != ledger.received {
            pace.calm_rounds = 0;
        }
        if backlog != pace.backlog {
            (pace.backlog, pace.last_change) = (backlog, now);
        }
        let is_calm =
            awaited.is_empty() || now > pace.last_change.max(ledger.last_arrival) + PATIENCE;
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
        // Threads that have outlasted the wait dropped what they owe.
        if self.rests_for().is_some() && self.threads_are_through() {
            self.nic.ledger.debt = 0;
            let since = std::mem::replace(&mut self.pace.news.1, self.rtos.retired);
            self.pace.lingered += self.rtos.retired - since;
        }
        let sleepers = self.sleepers(|_| true);
        self.step_nic(|nic| nic.report_stalls(&sleepers));
    }
}
