//! When the wires deliver frames and sends complete, which depends on what the threads are doing.
//!
//! The NIC does its untimed work in *rounds*, between the threads' turns. Threads that poll or keep
//! a timer never go idle, so this file also decides when they have had enough time for a run to
//! end. docs/simulator.md gives those limits, under "The end of a run".

use super::Machine;
use crate::agenda::Alarm;
use crate::clock;
use crate::ids::ThreadId;
use crate::rtos::State;
use crate::stats::Timing;

/// How long the next burst waits for a busy thread that consumes no completion.
const BACKLOG_TIMEOUT: u64 = 50 * clock::MILLISECOND;
/// How long polling threads that hold no frame may run on after the last frame was consumed or
/// sent, to pass on what they took from it.
const POLLER_GRACE: u64 = 20_000 * clock::INSTRUCTION;
/// The fewest instructions between rounds while threads poll.
const MIN_ROUND_INSTRUCTIONS: u64 = 200;
/// Each send that lowers the count of unsent frames restarts the linger (`Config::linger`). A
/// handler that drops frames and slowly sends its own could go on for long, so the wait ends this
/// many lingers after the last input.
const MAX_LINGERS: u64 = 1000;

/// Threads that have not read the time or set a timer for this long are taken not to be waiting for
/// a deadline. It exceeds the longest moderation period.
const TIMER_RECENCY: u64 = 10 * clock::MILLISECOND;
/// Threads that are not waiting for a deadline get, between them, the instructions of one linger
/// divided by this.
const UNTIMED_LINGER_DIVISOR: u64 = 20;

/// What is known of the threads' progress with the frames that they were given.
#[derive(Default)]
pub(super) struct Pace {
    /// How many completions were unconsumed in the last round.
    backlog: u64,
    /// When `backlog` last changed.
    last_change: u64,
    /// How many frames had been received by the last round.
    received: u64,
    /// For how many rounds in a row the threads have had no backlog, or one that has timed out.
    caught_up_rounds: u32,
    caught_up_since: u64,
    pub(super) next_round: Option<u64>,
    last_round: u64,
    /// When the card's latest idle period ended.
    pub(super) busy_since: u64,
    /// Whether nothing runs, so that the next step skips to an alarm.
    pub(super) is_idle_until_alarm: bool,
    /// When the host last made a call, or added or started tasks.
    pub(super) last_call: u64,
    /// The time of the [last activity](Machine::last_activity), and the instructions retired by
    /// then.
    activity: (u64, u64),
    /// The instructions that threads retired after their last activity, while a run waited to end.
    linger_instructions: u64,
}

impl Machine {
    /// Whether the threads have consumed every frame that they were given, or have stopped
    /// consuming.
    fn is_caught_up(&self) -> bool {
        self.pace.caught_up_rounds >= 2 && self.pace.received == self.nic.tracker.received
    }

    /// When a frame last arrived, a send last lowered the count of unsent frames, or the host last
    /// made a call.
    fn last_activity(&self) -> u64 {
        let tracker = &self.nic.tracker;
        self.pace
            .last_call
            .max(tracker.last_arrival)
            .max(tracker.last_unsent_decrease)
    }

    /// Whether threads that poll or wait for a timer have had enough time to deal with the frames
    /// that they took.
    pub(crate) fn threads_are_done(&self) -> bool {
        let nothing_pending =
            self.nic.tracker.unsent == 0 && !self.is_recent(self.board.timer_was_set);
        let is_retrying = || self.nic.rdma.retries().next().is_some();
        self.is_caught_up()
            && (nothing_pending && self.poller_grace_expired()
                || self.linger_has_expired() && !is_retrying())
            && !self.rtos.awaits_fence()
    }

    fn linger_has_expired(&self) -> bool {
        let (now, tracker) = (self.board.now, &self.nic.tracker);
        let linger = clock::nanoseconds(self.board.config.linger);
        let since_activity = now.saturating_sub(self.last_activity());
        let since_input = now.saturating_sub(tracker.last_arrival.max(self.pace.last_call));
        let (activity, retired) = self.pace.activity;
        let is_untimed =
            activity == self.last_activity() && !self.is_recent(self.board.time_was_read);
        let used_budget =
            self.rtos.retired - retired >= linger / clock::INSTRUCTION / UNTIMED_LINGER_DIVISOR;
        since_activity >= linger || since_input / MAX_LINGERS >= linger || is_untimed && used_budget
    }

    fn is_recent(&self, time: Option<u64>) -> bool {
        time.is_some_and(|time| self.board.now < time + TIMER_RECENCY)
    }

    /// The frames' timing, and the instructions spent waiting for the run to end.
    pub(crate) fn timing(&self) -> Timing {
        Timing {
            linger_instructions: self.pace.linger_instructions,
            ..self.nic.tracker.timing()
        }
    }

    /// Whether threads are still running [`POLLER_GRACE`] after they caught up. Each must have
    /// begun a new activation since then, unless [`BACKLOG_TIMEOUT`] has passed.
    pub(crate) fn poller_grace_expired(&self) -> bool {
        let (scheduler, since) = (
            &self.rtos.scheduler,
            self.pace
                .caught_up_since
                .max(self.pace.busy_since)
                .max(self.nic.tracker.last_departure),
        );
        let caught_up_for = self.board.now.saturating_sub(since);
        let began_since = |thread| self.rtos.threads[thread].began >= since;
        caught_up_for >= POLLER_GRACE
            && !scheduler.is_idle()
            && (caught_up_for > BACKLOG_TIMEOUT || scheduler.running().all(began_since))
    }

    pub(super) fn schedule_round(&mut self, time: u64) {
        self.pace.next_round = Some(time);
        self.board.agenda.set(time, Alarm::Round);
    }

    /// Brings the next round forward, for a polling thread that is waiting for frames or
    /// completions.
    pub(super) fn schedule_early_round(&mut self) {
        let time = self
            .board
            .now
            .max(self.pace.last_round + MIN_ROUND_INSTRUCTIONS * self.board.instruction);
        if self.pace.next_round.is_none_or(|next| time < next) {
            self.schedule_round(time);
        }
    }

    pub(crate) fn complete_all_sends(&mut self) {
        // The host's time may be ahead of some threads' clocks. Complete at the earliest of them,
        // so that no thread later sees the NIC's clock go back.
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

    /// Runs one round: the NIC's work that no alarm schedules. Returns whether the NIC did
    /// anything.
    pub(super) fn nic_round(&mut self) -> bool {
        let progress = |machine: &Self| machine.nic.progress(&machine.board.stats);
        let is_idle = |machine: &Self| machine.rtos.scheduler.is_idle();
        let (before, is_busy) = (progress(self), !is_idle(self));
        self.kernel().drain_sleepers();
        self.step_nic(|nic| nic.run_requests(is_busy));
        let was_idle = is_idle(self);
        self.pace.last_round = self.board.now;
        if let Some(jitter) = self.board.jitter {
            // Receive before completing sends, so that a frame overwrites any buffer that was
            // reposted while its send was in flight.
            if was_idle || self.board.rng.one_in(jitter.arrival_odds) {
                self.step_nic(|nic| nic.offer_bursts());
            }
            if is_idle(self) {
                self.complete_all_sends();
            } else if self.board.rng.one_in(jitter.completion_odds) {
                self.step_nic(|nic| nic.complete_some_sends());
            }
            self.update_backlog();
        } else {
            if is_busy {
                self.step_nic(|nic| nic.complete_due_sends());
            } else {
                self.complete_all_sends();
            }
            self.update_backlog();
            if is_idle(self) || self.is_caught_up() {
                self.step_nic(|nic| nic.offer_bursts());
            } else {
                self.step_nic(|nic| nic.offer_overdue());
            }
        }
        before != progress(self)
    }

    /// Counts the receive completions that threads have yet to consume, and updates [`Pace`].
    fn update_backlog(&mut self) {
        let mut backlog_cqs = std::mem::take(&mut self.nic.backlog_cqs);
        let mut backlog = 0;
        backlog_cqs.retain(|&id| {
            let Some(cq) = self.nic.cqs.get(id) else {
                return false;
            };
            let (may_have_backlog, waiting) =
                match cq.spec.thread.map(|thread| self.rtos.threads[thread].state) {
                    Some(State::Asleep) if cq.has_timer() => (true, self.pipeline().unconsumed(id)),
                    Some(State::Asleep | State::Created | State::Finished) => (false, 0),
                    Some(State::Running { .. } | State::Waiting) | None => {
                        let waiting = self.pipeline().unconsumed(id);
                        (waiting > 0, waiting)
                    }
                };
            self.nic.cqs[id].may_have_backlog = may_have_backlog;
            backlog += u64::from(waiting);
            may_have_backlog
        });
        let (activity, tracker) = (self.last_activity(), &self.nic.tracker);
        let (pace, now) = (&mut self.pace, self.board.now);
        if pace.activity.0 != activity {
            pace.activity = (activity, self.rtos.retired);
        }
        if std::mem::replace(&mut pace.received, tracker.received) != tracker.received {
            pace.caught_up_rounds = 0;
        }
        if backlog != pace.backlog {
            (pace.backlog, pace.last_change) = (backlog, now);
        }
        let is_caught_up = backlog_cqs.is_empty()
            || now > pace.last_change.max(tracker.last_arrival) + BACKLOG_TIMEOUT;
        if pace.caught_up_rounds == 0 {
            pace.caught_up_since = now;
        }
        pace.caught_up_rounds = if is_caught_up {
            pace.caught_up_rounds.saturating_add(1)
        } else {
            0
        };
        self.nic.backlog_cqs = backlog_cqs;
    }

    fn sleepers(
        &self,
        filter: impl Fn(&crate::rtos::Thread) -> bool,
    ) -> rustc_hash::FxHashSet<ThreadId> {
        let threads = self.rtos.threads.iter();
        threads
            .filter(|(_, thread)| thread.state == State::Asleep && filter(thread))
            .map(|(id, _)| id)
            .collect()
    }

    /// Reports the sleeping threads that have completions waiting and nothing to wake them.
    pub(crate) fn report_lost_wakeups(&mut self) {
        let sleepers = self.sleepers(|thread| !thread.is_activated_directly);
        self.step_nic(|nic| nic.report_lost_wakeups(sleepers));
    }

    /// Reports the frames that are stuck on a wire or in a CQ, and drops those on a wire.
    pub(crate) fn report_stalls(&mut self) {
        // The wait for the threads is over, so the frames that they have not sent count as dropped.
        if self.idle_time().is_some() && self.threads_are_done() {
            self.nic.tracker.unsent = 0;
            let since = std::mem::replace(&mut self.pace.activity.1, self.rtos.retired);
            self.pace.linger_instructions += self.rtos.retired - since;
        }
        let sleepers = self.sleepers(|_| true);
        self.step_nic(|nic| nic.report_stalls(&sleepers));
    }
}
