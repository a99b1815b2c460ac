//! What gdb can ask of a stopped process.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Duration;

use gdbstub::common::{Signal, Tid};
use gdbstub::target::ext::base::BaseOps;
use gdbstub::target::ext::base::multithread::{
    MultiThreadBase, MultiThreadResume, MultiThreadResumeOps, MultiThreadSchedulerLocking,
    MultiThreadSchedulerLockingOps, MultiThreadSingleStep, MultiThreadSingleStepOps,
};
use gdbstub::target::ext::breakpoints::{
    Breakpoints, BreakpointsOps, SwBreakpoint, SwBreakpointOps,
};
use gdbstub::target::ext::exec_file::ExecFileOps;
use gdbstub::target::ext::host_io::HostIoOps;
use gdbstub::target::ext::monitor_cmd::{ConsoleOutput, MonitorCmd, MonitorCmdOps, outputln};
use gdbstub::target::ext::thread_extra_info::{ThreadExtraInfo, ThreadExtraInfoOps};
use gdbstub::target::{Target, TargetError, TargetResult};

use super::arch::{Dpa, RegisterFile};
use crate::board::Board;
use crate::ids::{ProcessId, ThreadId};
use crate::memory::{self, pieces};
use crate::report::Site;
use crate::rtos::{Rtos, State};

/// One process, as gdb sees it.
pub(super) struct Debuggee {
    /// gdbstub's state outlives any borrow, so the card's `rtos` and `board` are moved here while
    /// gdb is served. At other times these are empty placeholders.
    pub(super) rtos: Rtos,
    pub(super) board: Board,
    pub(super) process: ProcessId,
    /// The thread that ran last, or is about to.
    pub(super) current: ThreadId,
    /// The instruction that ended the process. Its thread may have moved past it.
    pub(super) culprit: Option<Site>,
    pub(super) breakpoints: BTreeSet<u64>,
    pub(super) resume_actions: ResumeActions,
}

/// What gdb's last resume command asked for.
#[derive(Default)]
pub(super) struct ResumeActions {
    pub(super) step: Option<ThreadId>,
    /// The threads that the command named.
    named: Vec<ThreadId>,
    /// Scheduler locking: gdb means only the named threads to run.
    is_locked: bool,
}

impl ResumeActions {
    /// Whether gdb expects stops from this thread. The other threads run all the same, since
    /// holding them back would change the run.
    pub(super) fn expects_stops_of(&self, rtos: &Rtos, id: ThreadId) -> bool {
        let are_gone = || !self.named.iter().any(|&id| rtos.threads.contains_key(id));
        !self.is_locked || self.named.contains(&id) || are_gone()
    }
}

pub(super) fn tid(rtos: &Rtos, id: ThreadId) -> Tid {
    Tid::new(rtos.threads[id].number as usize).expect("threads count from 1")
}

/// Copies at most `length` bytes from `offset` on, and returns how many.
pub(super) fn copy_from(bytes: &[u8], offset: u64, length: usize, out: &mut [u8]) -> usize {
    let rest = bytes.get(offset as usize..).unwrap_or_default();
    let length = length.min(rest.len()).min(out.len());
    out[..length].copy_from_slice(&rest[..length]);
    length
}

impl Debuggee {
    fn thread(&self, wanted: Tid) -> Option<ThreadId> {
        let mut threads = self.rtos.threads_of(self.process).into_iter();
        threads.find(|&id| tid(&self.rtos, id) == wanted)
    }

    /// Reads within one line, as `thread` would see it.
    fn peek(&mut self, thread: Option<ThreadId>, address: u64, out: &mut [u8]) -> Option<()> {
        let (process, threads) = (&self.rtos.processes[self.process], &self.rtos.threads);
        let Board { memories, keys, .. } = &mut self.board;
        memories[self.process].peek(address, out).ok().or_else(|| {
            let windows = &threads[thread?].view.windows;
            let line = windows.peek(keys, process.layout.window_target(address)?)?;
            copy_from(&line, address % memory::LINE, out.len(), out);
            Some(())
        })
    }
}

impl Target for Debuggee {
    type Arch = Dpa;
    type Error = Infallible;

    fn base_ops(&mut self) -> BaseOps<'_, Dpa, Infallible> {
        BaseOps::MultiThread(self)
    }

    fn support_breakpoints(&mut self) -> Option<BreakpointsOps<'_, Self>> {
        Some(self)
    }

    fn support_monitor_cmd(&mut self) -> Option<MonitorCmdOps<'_, Self>> {
        Some(self)
    }

    fn support_exec_file(&mut self) -> Option<ExecFileOps<'_, Self>> {
        Some(self)
    }

    fn support_host_io(&mut self) -> Option<HostIoOps<'_, Self>> {
        Some(self)
    }
}

impl MultiThreadBase for Debuggee {
    fn read_registers(&mut self, out: &mut RegisterFile, tid: Tid) -> TargetResult<(), Self> {
        let id = self.thread(tid).ok_or(())?;
        let thread = &self.rtos.threads[id];
        out.x = thread.hart.regs;
        out.pc = match self.culprit {
            Some(site) if site.thread == id => site.pc,
            _ if thread.hart == Default::default() => thread.spec.entry,
            _ => thread.hart.pc,
        };
        Ok(())
    }

    fn write_registers(&mut self, registers: &RegisterFile, tid: Tid) -> TargetResult<(), Self> {
        let id = self.thread(tid).ok_or(())?;
        registers.store_in(&mut self.rtos.threads[id].hart);
        Ok(())
    }

    fn read_addrs(&mut self, start: u64, out: &mut [u8], tid: Tid) -> TargetResult<usize, Self> {
        let (thread, wanted) = (self.thread(tid), out.len());
        let gap = pieces(start, wanted).find(|piece| {
            self.peek(thread, piece.address, &mut out[piece.in_buffer()])
                .is_none()
        });
        match gap.map(|piece| piece.in_buffer().start) {
            Some(0) => Err(TargetError::NonFatal),
            read => Ok(read.unwrap_or(wanted)),
        }
    }

    fn write_addrs(&mut self, start: u64, bytes: &[u8], _: Tid) -> TargetResult<(), Self> {
        let memory = &mut self.board.memories[self.process];
        // Instructions are decoded from a copy of the code, so gdb would see a patch that never
        // runs.
        let is_writable = !memory::CODE.contains(&start) && memory.holds(start, bytes.len() as u64);
        if bytes.is_empty() || is_writable && memory.write(start, bytes).is_ok() {
            return Ok(());
        }
        Err(TargetError::NonFatal)
    }

    fn list_active_threads(&mut self, each: &mut dyn FnMut(Tid)) -> Result<(), Infallible> {
        let mut threads = self.rtos.threads_of(self.process);
        // gdb selects the first thread of the list when it attaches.
        threads.sort_by_key(|&id| (id != self.current, tid(&self.rtos, id)));
        threads.into_iter().for_each(|id| each(tid(&self.rtos, id)));
        Ok(())
    }

    fn support_resume(&mut self) -> Option<MultiThreadResumeOps<'_, Self>> {
        Some(self)
    }

    fn support_thread_extra_info(&mut self) -> Option<ThreadExtraInfoOps<'_, Self>> {
        Some(self)
    }
}

impl MultiThreadResume for Debuggee {
    fn resume(&mut self) -> Result<(), Infallible> {
        Ok(())
    }

    fn clear_resume_actions(&mut self) -> Result<(), Infallible> {
        self.resume_actions = ResumeActions::default();
        Ok(())
    }

    fn set_resume_action_continue(
        &mut self,
        tid: Tid,
        _: Option<Signal>,
    ) -> Result<(), Infallible> {
        self.resume_actions.named.extend(self.thread(tid));
        Ok(())
    }

    fn support_single_step(&mut self) -> Option<MultiThreadSingleStepOps<'_, Self>> {
        Some(self)
    }

    fn support_scheduler_locking(&mut self) -> Option<MultiThreadSchedulerLockingOps<'_, Self>> {
        Some(self)
    }
}

impl MultiThreadSingleStep for Debuggee {
    fn set_resume_action_step(
        &mut self,
        tid: Tid,
        signal: Option<Signal>,
    ) -> Result<(), Infallible> {
        self.resume_actions.step = self.thread(tid);
        self.set_resume_action_continue(tid, signal)
    }
}

impl MultiThreadSchedulerLocking for Debuggee {
    fn set_resume_action_scheduler_lock(&mut self) -> Result<(), Infallible> {
        self.resume_actions.is_locked = true;
        Ok(())
    }
}

impl Breakpoints for Debuggee {
    fn support_sw_breakpoint(&mut self) -> Option<SwBreakpointOps<'_, Self>> {
        Some(self)
    }
}

impl SwBreakpoint for Debuggee {
    /// Any address will do: a line that the linker dropped has its breakpoint near zero.
    fn add_sw_breakpoint(&mut self, pc: u64, _: usize) -> TargetResult<bool, Self> {
        self.rtos.processes[self.process].code.insert_breakpoint(pc);
        self.breakpoints.insert(pc);
        Ok(true)
    }

    fn remove_sw_breakpoint(&mut self, pc: u64, _: usize) -> TargetResult<bool, Self> {
        self.rtos.processes[self.process].code.remove_breakpoint(pc);
        Ok(self.breakpoints.remove(&pc))
    }
}

impl ThreadExtraInfo for Debuggee {
    fn thread_extra_info(&self, tid: Tid, out: &mut [u8]) -> Result<usize, Infallible> {
        let Some(thread) = self.thread(tid).map(|id| &self.rtos.threads[id]) else {
            return Ok(0);
        };
        let text = match thread.state {
            State::Created => format!("{thread}, not runnable yet"),
            State::Asleep => format!("{thread}, asleep"),
            State::Waiting => format!("{thread}, waiting for a unit"),
            State::Running { unit } => format!("{thread}, on unit {unit}"),
            State::Finished => format!("{thread}, finished"),
        };
        Ok(copy_from(text.as_bytes(), 0, text.len(), out))
    }
}

impl MonitorCmd for Debuggee {
    fn handle_monitor_cmd(
        &mut self,
        command: &[u8],
        mut out: ConsoleOutput<'_>,
    ) -> Result<(), Infallible> {
        let board = &self.board;
        match command.trim_ascii() {
            b"time" => outputln!(
                out,
                "{:?} of virtual time, {} instructions",
                Duration::from_nanos(board.now),
                board.stats.summed().total.instructions
            ),
            b"findings" if board.findings.is_empty() => outputln!(out, "no findings"),
            b"findings" => {
                for finding in &board.findings {
                    outputln!(out, "{finding}");
                }
            }
            _ => outputln!(
                out,
                "the simulator has `monitor time` and `monitor findings`"
            ),
        }
        Ok(())
    }
}
