//! The whole card: it owns the parts, moves each on in turn, and applies what that yields.
//!
//! Time passes in rounds. In each, the NIC does its work, and then every running thread gets one
//! slice of instructions.

mod call;
mod copy;
mod events;
mod pace;

use crate::board::{Board, SLICE};
use crate::clock;
use crate::config::Config;
use crate::debugger::{Debugger, Killed};
use crate::finding::Code;
use crate::ids::{ProcessId, ThreadId};
use crate::nic::{Nic, Pipeline};
use crate::refusal::Result;
use crate::rtos::{Kernel, Rtos};

/// The status of a process that gdb's `kill` ended. It is in the range of the RTOS.
const STATUS_KILLED: u8 = 9;

pub(crate) struct Machine {
    pub(crate) board: Board,
    pub(crate) rtos: Rtos,
    pub(crate) nic: Nic,
    pub(crate) debugger: Debugger,
    pace: pace::Pace,
}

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
    pub(crate) fn new(config: Config) -> Self {
        let mut board = Board::new(config);
        Self {
            rtos: Rtos::new(&board.config),
            nic: Nic::new(&board.config, &mut board.identifiers),
            debugger: Debugger::default(),
            pace: pace::Pace::default(),
            board,
        }
    }

    #[inline]
    pub(crate) fn kernel(&mut self) -> Kernel<'_> {
        Kernel {
            rtos: &mut self.rtos,
            board: &mut self.board,
        }
    }

    #[inline]
    pub(crate) fn pipeline(&mut self) -> Pipeline<'_> {
        Pipeline::new(&mut self.nic, &mut self.board)
    }

    /// Has the NIC take one step, and applies what comes of it.
    #[inline]
    fn step_nic<R>(&mut self, step: impl FnOnce(&mut Pipeline<'_>) -> R) -> R {
        let result = step(&mut self.pipeline());
        self.apply_events();
        result
    }

    #[inline]
    fn debug(&mut self, hook: impl FnOnce(&mut Debugger, &mut Kernel<'_>) -> Option<Killed>) {
        let mut card = Kernel {
            rtos: &mut self.rtos,
            board: &mut self.board,
        };
        if self.debugger.is_wanted()
            && let Some(Killed(process)) = hook(&mut self.debugger, &mut card)
        {
            self.kill(process, STATUS_KILLED, "gdb killed it".to_owned(), None);
        }
    }

    /// Runs for at most `time`, or until `done`, which is asked between slices.
    ///
    /// A slice that the deadline cuts goes on in the next call, so what threads do does not depend
    /// on how the host divides its waiting.
    pub(crate) fn run_until(&mut self, time: u64, mut done: impl FnMut(&mut Self) -> bool) -> Halt {
        // Far enough from the end of the range that no sum with the clock overflows.
        let deadline = self.board.now + time.min(1_000_000 * clock::SECOND);
        loop {
            self.apply_events();
            self.debug(Debugger::catch_up);
            if done(self) {
                return Halt::Done;
            }
            let allowed = deadline.saturating_sub(self.board.now) / clock::INSTRUCTION;
            if allowed == 0 {
                self.board.now = self.board.now.max(deadline);
                return Halt::Deadline;
            }
            if self.rtos.scheduler.round_is_over() {
                let nic_acted = self.nic_round();
                self.rtos.scheduler.start_round();
                if self.rtos.scheduler.is_idle() {
                    match self.nic.next_timer() {
                        // Charging for it bounds a wait in which only the NIC works.
                        _ if nic_acted => self.board.now += clock::INSTRUCTION,
                        Some(time) => self.board.now = time.clamp(self.board.now, deadline),
                        None => return Halt::Idle,
                    }
                    continue;
                }
            }
            let slice = self.board.temper.map_or(SLICE, |temper| {
                1 + self.board.rng.below(temper.longest_slice)
            });
            let turn = self.kernel().begin_turn(slice, allowed);
            if self.execute(turn.thread, turn.budget) {
                self.kernel().end_turn(turn);
            }
        }
    }

    /// Retires `budget` instructions. Returns `false` if the activation ended first.
    fn execute(&mut self, id: ThreadId, budget: u64) -> bool {
        let end = self.rtos.threads[id].age + budget;
        loop {
            let mut left = end - self.rtos.threads[id].age;
            if left == 0 {
                return true;
            }
            self.debug(|debugger, card| debugger.admit(card, id, &mut left));
            if !self.rtos.threads[id].is_running() {
                return false;
            }
            let ending = self.kernel().run(id, left);
            self.apply_events();
            if let Some(ending) = ending {
                self.kernel().end_activation(id, ending);
                return false;
            } else if !self.rtos.threads[id].is_running() {
                return false;
            }
        }
    }

    /// Lets `time` pass, or less if `process` dies.
    pub(crate) fn wait(&mut self, process: ProcessId, time: u64) {
        let start = self.board.now;
        if self.run_until(time, |machine| machine.rtos.processes[process].is_dead()) == Halt::Idle {
            self.board.now = start + time.min(1000 * clock::SECOND).max(self.board.now - start);
            self.report_lost_wakeups();
        }
    }

    /// Returns how many heap blocks the host program had not freed.
    pub(crate) fn destroy_process(&mut self, process: ProcessId) -> usize {
        self.debug(|debugger, card| debugger.show_exit(card, process));
        self.kernel().destroy_process(process)
    }

    pub(crate) fn free(&mut self, process: ProcessId, address: u64) -> Result {
        let memory = &mut self.board.memories[process];
        let Some(block) = memory.block(address) else {
            let message = format!(
                "the host frees {address:#x}, which is {}",
                memory.describe(address)
            );
            return Err(self.board.refuse(Code::BadHandle, message));
        };
        if let Some(queue) = self.nic.queue_in(process, block) {
            let message = format!(
                "the host frees the block at {address:#x}, which holds the ring or the record of {queue}"
            );
            return Err(self.board.refuse(Code::StillInUse, message));
        }
        memory.free(address);
        Ok(())
    }
}
