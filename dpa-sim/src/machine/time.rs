//! Advancing virtual time. The execution unit whose clock is furthest behind runs for one *turn*,
//! which ends at the next alarm at the latest.

use super::Machine;
use crate::agenda::Alarm;

use crate::clock;
use crate::debugger::Debugger;
use crate::ids::{ProcessId, ThreadId};

/// The longest wait. It is small enough that adding it to the clock cannot overflow.
const MAX_WAIT: u64 = 1_000_000 * clock::SECOND;

/// Why [`Machine::run_until`] returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Halt {
    /// The caller's condition holds.
    Done,
    Deadline,
    /// Nothing more will happen unless the host acts.
    Idle,
}

impl Machine {
    /// Runs for at most `time`, or until `done`, which is checked between turns.
    pub(crate) fn run_until(&mut self, time: u64, mut done: impl FnMut(&mut Self) -> bool) -> Halt {
        // Each unit has its own clock, so `board.now` can go back by up to a turn between steps.
        // The host's time is the latest that any step reached.
        let mut latest = self.board.now;
        let deadline = latest + time.min(MAX_WAIT);
        let halt = loop {
            self.apply_events();
            self.debug(Debugger::catch_up);
            latest = latest.max(self.board.now);
            if done(self) {
                break Halt::Done;
            } else if let Some(halt) = self.advance(deadline) {
                break halt;
            }
        };
        self.board.now = if halt == Halt::Deadline {
            deadline
        } else {
            latest.min(deadline)
        };
        halt
    }

    /// Moves the clock of an idle card on to `start + time`.
    pub(crate) fn skip_idle_time(&mut self, start: u64, time: u64) {
        // An unlimited wait counts as 1000 s, so that repeating it does not overflow the clock.
        let time = if time < MAX_WAIT {
            time
        } else {
            1000 * clock::SECOND
        };
        self.board.now = self.board.now.max(start + time);
    }

    pub(crate) fn is_idle_until_alarm(&self) -> bool {
        self.pace.is_idle_until_alarm
    }

    /// For how long nothing will happen; `None` if for ever.
    pub(crate) fn idle_time(&mut self) -> Option<u64> {
        if !self.rtos.scheduler.is_idle() || self.nic.has_frames_ready() {
            return Some(0);
        }
        Some(self.next_alarm()?.saturating_sub(self.board.now))
    }

    /// Lets `time` pass, or less if `process` dies.
    pub(crate) fn wait(&mut self, process: ProcessId, time: u64) {
        let start = self.board.now;
        if self.run_until(time, |machine| machine.rtos.processes[process].is_dead()) == Halt::Idle {
            self.skip_idle_time(start, time);
            self.report_lost_wakeups();
        }
    }

    /// When the next alarm is due. Stale alarms ahead of it are discarded.
    #[inline]
    fn next_alarm(&mut self) -> Option<u64> {
        loop {
            let (time, alarm) = self.board.agenda.first()?;
            if self.nic.expects(time, alarm)
                || alarm == Alarm::Round && self.pace.next_round == Some(time)
            {
                return Some(time);
            }
            self.board.agenda.remove_first();
        }
    }

    /// Fires the first alarm. Call [`next_alarm`](Self::next_alarm) first, to discard stale ones.
    fn fire_alarm(&mut self) {
        let Some((time, alarm)) = self.board.agenda.first() else {
            return;
        };
        self.board.agenda.remove_first();
        self.board.now = time;
        if alarm == Alarm::Round {
            self.pace.next_round = None;
            self.nic_round();
        } else {
            self.step_nic(|nic| nic.handle_alarm(alarm));
        }
    }

    /// Takes one step, unless the deadline or idleness comes first.
    #[inline]
    fn advance(&mut self, deadline: u64) -> Option<Halt> {
        if self.rtos.scheduler.turn.is_none() {
            let Some(earliest) = self.rtos.scheduler.furthest_behind() else {
                return self.advance_idle(deadline);
            };
            if self.pace.next_round.is_none() {
                let period = self.slice() * clock::INSTRUCTION;
                self.schedule_round(earliest + period);
            }
            match self.next_alarm().filter(|&alarm| alarm <= earliest) {
                Some(alarm) if alarm <= deadline => {
                    self.fire_alarm();
                    return None;
                }
                None if earliest < deadline => {}
                _ => return Some(Halt::Deadline),
            }
            let slice = self.slice();
            self.rtos.scheduler.begin_turn(slice);
            self.pace.is_idle_until_alarm = false;
        }
        self.take_turn(deadline)
    }

    /// The length of the next turn, in instructions.
    fn slice(&mut self) -> u64 {
        self.board.jitter.map_or(self.board.slice, |jitter| {
            1 + self.board.rng.below(jitter.longest_slice)
        })
    }

    fn advance_idle(&mut self, deadline: u64) -> Option<Halt> {
        self.pace.next_round = None;
        let now = self.board.now;
        if now >= deadline {
            return Some(Halt::Deadline);
        }
        let nic_acted = self.nic_round();
        if !self.rtos.scheduler.is_idle() {
            return None;
        } else if nic_acted {
            // Advance the clock, so that a wait in which only the NIC works still reaches its
            // deadline.
            self.board.now += clock::INSTRUCTION;
            return None;
        }
        let Some(alarm) = self.next_alarm() else {
            return Some(Halt::Idle);
        };
        self.pace.busy_since = alarm.max(now);
        if !std::mem::replace(&mut self.pace.is_idle_until_alarm, true) {
            // Return once before skipping to the alarm, so that the caller's `done` can stop here.
            return None;
        } else if alarm > deadline {
            return Some(Halt::Deadline);
        }
        self.fire_alarm();
        None
    }

    fn take_turn(&mut self, deadline: u64) -> Option<Halt> {
        let id = self.rtos.scheduler.turn?.thread;
        let thread = &mut self.rtos.threads[id];
        self.board.now = thread.clock;
        if let Some(ending) = thread.ending.take() {
            self.kernel().end_activation(id, ending);
            if self.rtos.threads[id].is_running() {
                self.schedule_early_round();
            } else if !self.task_queues.is_empty() {
                self.finish_task(id);
            }
            return None;
        }
        // A doorbell may set an alarm, so the budget is worked out anew after each.
        loop {
            let (alarm, left) = (
                self.next_alarm().unwrap_or(u64::MAX),
                self.rtos.scheduler.turn?.left,
            );
            let budget = self.kernel().budget_until(id, alarm).min(left);
            if budget == 0 {
                break;
            }
            let (budget, age) = (
                budget.min(self.kernel().budget_until(id, deadline)),
                self.rtos.threads[id].age,
            );
            if budget == 0 {
                return Some(Halt::Deadline);
            }
            let can_continue = self.execute(id, budget);
            self.rtos.scheduler.turn.as_mut()?.left -= self.rtos.threads[id].age - age;
            if !can_continue {
                break;
            }
        }
        self.kernel().end_turn(id);
        None
    }

    /// Retires up to `budget` instructions. Returns whether the thread may go on at once.
    #[inline]
    pub(super) fn execute(&mut self, id: ThreadId, mut budget: u64) -> bool {
        self.debug(|debugger, card| debugger.admit(card, id, &mut budget));
        let can_continue = self.rtos.threads[id].is_running() && self.kernel().run(id, budget);
        self.apply_events();
        can_continue && self.rtos.threads[id].is_running()
    }
}
