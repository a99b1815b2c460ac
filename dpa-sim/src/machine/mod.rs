//! The whole card. It owns the RTOS, the NIC and the debugger, steps them in turn, and applies the
//! events that they produce.

mod call;
mod copy;
mod events;
mod findings;
mod pace;
mod release;
mod tasks;
mod time;

use rustc_hash::FxHashSet;

pub(crate) use tasks::TaskQueueId;
pub(crate) use time::Halt;

use crate::board::Board;
use crate::config::Config;
use crate::debugger::{Debugger, Killed};
use crate::finding::Code;
use crate::ids::ProcessId;
use crate::nic::{Nic, Pipeline};
use crate::rtos::{Kernel, Rtos};

/// The status of a process that gdb's `kill` ended. It lies in the range that the RTOS's own
/// statuses use.
const STATUS_KILLED: u8 = 9;

pub(crate) struct Machine {
    pub(crate) board: Board,
    pub(crate) rtos: Rtos,
    pub(crate) nic: Nic,
    pub(crate) debugger: Debugger,
    pace: pace::Pace,
    task_queues: slotmap::SlotMap<TaskQueueId, tasks::TaskQueue>,
    /// The mistakes that already have a finding, so that repeats are left out.
    reported: FxHashSet<(Code, findings::DedupKey)>,
}

impl Machine {
    pub(crate) fn new(config: Config) -> Self {
        let mut board = Board::new(config);
        Self {
            rtos: Rtos::new(&board.config),
            nic: Nic::new(&board.config, &mut board.identifiers),
            debugger: Debugger::default(),
            pace: pace::Pace::default(),
            task_queues: slotmap::SlotMap::with_key(),
            reported: FxHashSet::default(),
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

    /// Runs one NIC operation, and applies the events that it produces.
    #[inline]
    fn step_nic<R>(&mut self, step: impl FnOnce(&mut Pipeline<'_>) -> R) -> R {
        let result = step(&mut self.pipeline());
        self.apply_events();
        result
    }

    /// Runs a debugger hook if gdb is in use, and ends the process if gdb kills it.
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

    /// Returns how many heap blocks the host program had not freed.
    pub(crate) fn destroy_process(&mut self, process: ProcessId) -> usize {
        self.debug(|debugger, card| debugger.show_exit(card, process));
        self.kernel().destroy_process(process)
    }
}
