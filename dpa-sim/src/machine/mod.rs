//! The whole card: it owns the parts, moves each on in turn, and applies what that yields.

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

/// The status of a process that gdb's `kill` ended. It is in the range of the RTOS.
const STATUS_KILLED: u8 = 9;

pub(crate) struct Machine {
    pub(crate) board: Board,
    pub(crate) rtos: Rtos,
    pub(crate) nic: Nic,
    pub(crate) debugger: Debugger,
    pace: pace::Pace,
    task_queues: slotmap::SlotMap<TaskQueueId, tasks::TaskQueue>,
    /// The mistakes that have a finding.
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

    /// Returns how many heap blocks the host program had not freed.
    pub(crate) fn destroy_process(&mut self, process: ProcessId) -> usize {
        self.debug(|debugger, card| debugger.show_exit(card, process));
        self.kernel().destroy_process(process)
    }
}
