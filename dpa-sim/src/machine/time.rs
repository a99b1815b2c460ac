//! Moving the card on: the unit that is furthest behind runs, up to the next alarm.

use super::Machine;
use crate::agenda::Alarm;

use crate::clock;
use crate::debugger::Debugger;
use crate::ids::{ProcessId, ThreadId};

/// Far enough from the end of the range that no sum with the clock overflows.
const FOR_EVER: u64 = 1_000_000 * clock::SECOND;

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
    /// Runs for at most `time`, or until `done`, which is asked between turns.
    pub(crate) fn run_until(&mut self, time: u64, mut done: impl FnMut(&mut Self) -> bool) -> Halt {
        // Steps are a turn out of order at most. The host's time is that of the latest.
        let mut latest = self.board.now;
        let deadline = latest + time.min(FOR_EVER);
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

    /// Lets what is left of `time` since `start` pass on an idle card.
    pub(crate) fn rest(&mut self, start: u64, time: u64) {
        // Programs that wait for ever may do so again and again.
        let time = if time < FOR_EVER {
            time
        } else {
            1000 * clock::SECOND
        };
        self.board.now = self.board.now.max(start + time);
    }

    pub(crate) fn is_resting(&self) -> bool {
        self.pace.is_resting
    }

    /// For how long nothing will happen; `None` if for ever.
    pub(crate) fn rests_for(&mut self) -> Option<u64> {
        if !self.rtos.scheduler.is_idle() || self.nic.has_frames_ready() {
            return Some(0);
        }
        Some(self.next_alarm()?.saturating_sub(self.board.now))
    }

    /// Lets `time` pass, or less if `process` dies.
    pub(crate) fn wait(&mut self, process: ProcessId, time: u64) {
        let start = self.board.now;
        if self.run_until(time, |machine| machine.rtos.processes[process].is_dead()) == Halt::Idle {
            self.rest(start, time);
            self.report_lost_wakeups();
        }
    }

    /// When the first alarm that is not void is due.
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

    /// Follows [`next_alarm`](Self::next_alarm).
    fn sound_alarm(&mut self) {
        let Some((time, alarm)) = self.board.agenda.first() else {
            return;
        };
        self.board.agenda.remove_first();
        self.board.now = time;
        if alarm == Alarm::Round {
            self.pace.next_round = None;
            self.nic_round();
        } else {
            self.step_nic(|nic| nic.sound(alarm));
        }
    }

    /// Takes one step, unless the deadline or idleness comes first.
    #[inline]
    fn advance(&mut self, deadline: u64) -> Option<Halt> {
        if self.rtos.scheduler.turn.is_none() {
            let Some(behind) = self.rtos.scheduler.furthest_behind() else {
                return self.advance_idle(deadline);
            };
            if self.pace.next_round.is_none() {
                let period = self.slice() * clock::INSTRUCTION;
                self.set_round(behind + period);
            }
            match self.next_alarm().filter(|&alarm| alarm <= behind) {
                Some(alarm) if alarm <= deadline => {
                    self.sound_alarm();
                    return None;
                }
                None if behind < deadline => {}
                _ => return Some(Halt::Deadline),
            }
            let slice = self.slice();
            self.rtos.scheduler.begin_turn(slice);
            self.pace.is_resting = false;
        }
        self.take_turn(deadline)
    }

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
            // Charging for it bounds a wait in which only the NIC works.
            self.board.now += clock::INSTRUCTION;
            return None;
        }
        let Some(alarm) = self.next_alarm() else {
            return Some(Halt::Idle);
        };
        self.pace.busy_since = alarm.max(now);
        if !std::mem::replace(&mut self.pace.is_resting, true) {
            // The caller may want to stop here.
            return None;
        } else if alarm > deadline {
            return Some(Halt::Deadline);
        }
        self.sound_alarm();
        None
    }

    fn take_turn(&mut self, deadline: u64) -> Option<Halt> {
        let id = self.rtos.scheduler.turn?.thread;
        let thread = &mut self.rtos.threads[id];
        self.board.now = thread.clock;
        if let Some(ending) = thread.ending.take() {
            self.kernel().end_activation(id, ending);
            if self.rtos.threads[id].is_running() {
                self.hasten_round();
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
            let goes_on = self.execute(id, budget);
            self.rtos.scheduler.turn.as_mut()?.left -= self.rtos.threads[id].age - age;
            if !goes_on {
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
        let goes_on = self.rtos.threads[id].is_running() && self.kernel().run(id, budget);
        self.apply_events();
        goes_on && self.rtos.threads[id].is_running()
    }
}
