//! One connection to gdb: deciding when to stop, and serving gdb until it resumes.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use gdbstub::common::Signal;
use gdbstub::stub::state_machine::GdbStubStateMachine;
use gdbstub::stub::{DisconnectReason, GdbStub, GdbStubError, MultiThreadStopReason};

use super::Outcome;
use super::link::Link;
use super::target::{Debuggee, ResumeActions, tid};
use crate::board::Board;
use crate::config::Config;
use crate::ids::{ProcessId, ThreadId};
use crate::report::Site;
use crate::rtos::Kernel;
use crate::rtos::Rtos;

/// How often a running card polls for Ctrl-C from gdb.
const POLL_INTERVAL: Duration = Duration::from_millis(20);

type Stub = GdbStubStateMachine<'static, Debuggee, Link>;
type Reason = MultiThreadStopReason<u64>;
type Error = GdbStubError<std::convert::Infallible, std::io::Error>;

pub(crate) struct Session {
    /// In its `Running` state between calls of `exchange`. `None` once the connection has failed.
    stub: Option<Stub>,
    debuggee: Debuggee,
    /// The virtual time at which the current thread began a single step.
    step_began: Option<u64>,
    /// A breakpoint that is removed for one instruction, to let through a thread whose stops gdb
    /// does not expect.
    removed_breakpoint: Option<u64>,
    findings_shown: usize,
    next_poll: Instant,
}

impl Session {
    pub(super) fn new(link: Link, card: &Kernel<'_>, first: ThreadId) -> Self {
        let mut debuggee = Debuggee {
            rtos: Rtos::new(&Config::default()),
            board: Board::new(Config::default()),
            process: card.rtos.threads[first].process,
            current: first,
            culprit: None,
            breakpoints: BTreeSet::new(),
            resume_actions: ResumeActions::default(),
        };
        Self {
            stub: GdbStub::new(link).run_state_machine(&mut debuggee).ok(),
            debuggee,
            step_began: None,
            removed_breakpoint: None,
            findings_shown: card.board.findings.len(),
            next_poll: Instant::now(),
        }
    }

    pub(super) fn process(&self) -> ProcessId {
        self.debuggee.process
    }

    pub(super) fn begin(&mut self, card: &mut Kernel<'_>) -> Outcome {
        self.exchange(card, None)
    }

    /// Stops for the breakpoint that a thread is at, and cuts its budget for a step.
    pub(super) fn admit(
        &mut self,
        card: &mut Kernel<'_>,
        id: ThreadId,
        budget: &mut u64,
    ) -> Outcome {
        if card.rtos.threads[id].process != self.process() {
            return Outcome::Resumed;
        }
        self.debuggee.current = id;
        loop {
            let pc = card.rtos.threads[id].hart.pc;
            if !self.debuggee.breakpoints.contains(&pc) {
                break;
            }
            if !self.debuggee.resume_actions.expects_stops_of(card.rtos, id) {
                card.rtos.processes[self.process()]
                    .code
                    .remove_breakpoint(pc);
                (self.removed_breakpoint, *budget) = (Some(pc), 1);
                break;
            }
            match self.exchange(card, Some(Reason::SwBreak(tid(card.rtos, id)))) {
                Outcome::Resumed => {}
                ended => return ended,
            }
        }
        if self.debuggee.resume_actions.step == Some(id) {
            (self.step_began, *budget) = (Some(card.board.now), 1);
        }
        Outcome::Resumed
    }

    /// Deals with what has happened since a thread was last admitted.
    pub(super) fn catch_up(&mut self, card: &mut Kernel<'_>) -> Outcome {
        if let Some(pc) = self.removed_breakpoint.take() {
            card.rtos.processes[self.process()]
                .code
                .insert_breakpoint(pc);
        }
        // If no time has passed, the bus refused the instruction. It will be tried again, so the
        // step is not done.
        let has_stepped = self
            .step_began
            .take()
            .is_some_and(|began| began != card.board.now);
        if self.print_findings(card) || has_stepped {
            return self.exchange(card, self.signal(card.rtos, Signal::SIGTRAP));
        }
        if Instant::now() < self.next_poll {
            return Outcome::Resumed;
        }
        self.next_poll = Instant::now() + POLL_INTERVAL;
        self.exchange(card, None)
    }

    pub(super) fn show_death(
        &mut self,
        card: &mut Kernel<'_>,
        cause: &str,
        culprit: Option<Site>,
    ) -> Outcome {
        self.step_began = None;
        if !self.print_findings(card) {
            self.print(cause);
        }
        self.debuggee.culprit = culprit;
        if let Some(Site { thread, .. }) = culprit {
            (self.debuggee.current, self.debuggee.resume_actions) =
                (thread, ResumeActions::default());
        }
        self.exchange(card, self.signal(card.rtos, Signal::SIGABRT))
    }

    pub(super) fn exit(&mut self, card: &mut Kernel<'_>) -> Outcome {
        self.print_findings(card);
        let status = card.rtos.processes[self.process()].status();
        self.exchange(card, Some(Reason::Exited(status)))
    }

    pub(super) fn remove_breakpoints(&self, card: &mut Kernel<'_>) {
        for &pc in &self.debuggee.breakpoints {
            card.rtos.processes[self.process()]
                .code
                .remove_breakpoint(pc);
        }
    }

    /// A stop on the current thread, or failing that on any that gdb expects. `None` with no threads.
    fn signal(&self, rtos: &Rtos, signal: Signal) -> Option<Reason> {
        let Debuggee {
            current,
            resume_actions,
            ..
        } = &self.debuggee;
        let threads = rtos.threads_of(self.process()).into_iter();
        let expected = threads.filter(|&id| resume_actions.expects_stops_of(rtos, id));
        let id = expected.min_by_key(|&id| (id != *current, !rtos.threads[id].is_running()))?;
        let tid = tid(rtos, id);
        Some(Reason::SignalWithThread { tid, signal })
    }

    fn print(&mut self, text: &str) {
        if let Some(Stub::Running(stub)) = &mut self.stub {
            stub.borrow_conn().print(text);
        }
    }

    /// Prints the new findings in gdb, and returns whether there were any.
    fn print_findings(&mut self, card: &Kernel<'_>) -> bool {
        let new = &card.board.findings[self.findings_shown..];
        new.iter()
            .for_each(|finding| self.print(&finding.to_string()));
        self.findings_shown += new.len();
        !new.is_empty()
    }

    /// Reports a stop, if there is one, and answers gdb until the card is to run.
    fn exchange(&mut self, card: &mut Kernel<'_>, stop: Option<Reason>) -> Outcome {
        self.swap_parts(card);
        let outcome = self.serve_packets(stop);
        self.swap_parts(card);
        outcome.unwrap_or_else(|error| {
            log::warn!("the connection to gdb failed: {error}");
            Outcome::Detached
        })
    }

    /// Moves the card's state into the [`Debuggee`], or back.
    fn swap_parts(&mut self, card: &mut Kernel<'_>) {
        std::mem::swap(card.rtos, &mut self.debuggee.rtos);
        std::mem::swap(card.board, &mut self.debuggee.board);
    }

    fn serve_packets(&mut self, mut stop: Option<Reason>) -> Result<Outcome, Error> {
        while let Some(stub) = self.stub.take() {
            self.stub = match stub {
                Stub::Idle(mut stub) => {
                    let byte = stub.borrow_conn().read();
                    byte.map(|byte| stub.incoming_data(&mut self.debuggee, byte))
                }
                Stub::Running(mut stub) => match stop.take() {
                    Some(reason) => Some(stub.report_stop(&mut self.debuggee, reason)),
                    None if stub.borrow_conn().is_ready() => {
                        let byte = stub.borrow_conn().read();
                        byte.map(|byte| stub.incoming_data(&mut self.debuggee, byte))
                    }
                    None => {
                        stub.borrow_conn().send();
                        self.stub = Some(stub.into());
                        return Ok(Outcome::Resumed);
                    }
                },
                Stub::CtrlCInterrupt(stub) => {
                    let reason = self.signal(&self.debuggee.rtos, Signal::SIGINT);
                    Some(stub.interrupt_handled(&mut self.debuggee, reason))
                }
                Stub::Disconnected(mut stub) => {
                    if stub.get_reason() == DisconnectReason::Kill {
                        // gdb takes silence for a broken link.
                        stub.borrow_conn().queue("OK");
                        stub.borrow_conn().send();
                        return Ok(Outcome::Killed);
                    }
                    None
                }
            }
            .transpose()?;
        }
        Ok(Outcome::Detached)
    }
}
