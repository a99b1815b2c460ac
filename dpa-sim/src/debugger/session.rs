//! One connection: when to stop, and talking to gdb until it says to go on.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use gdbstub::common::Signal;
use gdbstub::stub::state_machine::GdbStubStateMachine;
use gdbstub::stub::{DisconnectReason, GdbStub, GdbStubError, MultiThreadStopReason};

use super::Verdict;
use super::link::Link;
use super::target::{Debuggee, Orders, tid};
use crate::config::Config;
use crate::machine::Machine;
use crate::report::Site;
use crate::rtos::{ProcessId, ThreadId};

/// How often a running card looks for Ctrl-C from gdb.
const LOOK: Duration = Duration::from_millis(20);

type Stub = GdbStubStateMachine<'static, Debuggee, Link>;
type Reason = MultiThreadStopReason<u64>;
type Error = GdbStubError<std::convert::Infallible, std::io::Error>;

pub(crate) struct Session {
    /// Running, between exchanges. `None` once it has failed.
    stub: Option<Stub>,
    debuggee: Debuggee,
    /// The virtual time at which the current thread was let run one instruction for a step.
    step_began: Option<u64>,
    /// A breakpoint that is out of the code while a thread that gdb does not expect passes it.
    lifted: Option<u64>,
    findings_shown: usize,
    next_look: Instant,
}

impl Session {
    pub(super) fn new(link: Link, machine: &Machine, first: ThreadId) -> Self {
        let mut debuggee = Debuggee {
            machine: Machine::new(Config::default()),
            process: machine.threads[first].process,
            current: first,
            culprit: None,
            breakpoints: BTreeSet::new(),
            orders: Orders::default(),
        };
        Self {
            stub: GdbStub::new(link).run_state_machine(&mut debuggee).ok(),
            debuggee,
            step_began: None,
            lifted: None,
            findings_shown: machine.findings.len(),
            next_look: Instant::now(),
        }
    }

    pub(super) fn process(&self) -> ProcessId {
        self.debuggee.process
    }

    pub(super) fn begin(&mut self, machine: &mut Machine) -> Verdict {
        self.exchange(machine, None)
    }

    /// Stops for the breakpoint that a thread is at, and cuts its budget for a step.
    pub(super) fn admit(
        &mut self,
        machine: &mut Machine,
        id: ThreadId,
        budget: &mut u64,
    ) -> Verdict {
        if machine.threads[id].process != self.process() {
            return Verdict::Resumed;
        }
        self.debuggee.current = id;
        loop {
            let pc = machine.threads[id].hart.pc;
            if !self.debuggee.breakpoints.contains(&pc) {
                break;
            }
            if !self.debuggee.orders.covers(machine, id) {
                machine.processes[self.process()].code.remove_breakpoint(pc);
                (self.lifted, *budget) = (Some(pc), 1);
                break;
            }
            match self.exchange(machine, Some(Reason::SwBreak(tid(machine, id)))) {
                Verdict::Resumed => {}
                ended => return ended,
            }
        }
        if self.debuggee.orders.step == Some(id) {
            (self.step_began, *budget) = (Some(machine.now), 1);
        }
        Verdict::Resumed
    }

    /// Deals with what has happened since a thread was last admitted.
    pub(super) fn catch_up(&mut self, machine: &mut Machine) -> Verdict {
        if let Some(pc) = self.lifted.take() {
            machine.processes[self.process()].code.insert_breakpoint(pc);
        }
        // An instruction that the bus refused once, to look closer, has not retired.
        let has_stepped = self
            .step_began
            .take()
            .is_some_and(|began| began != machine.now);
        if self.print_findings(machine) || has_stepped {
            return self.exchange(machine, self.signal(machine, Signal::SIGTRAP));
        }
        if Instant::now() < self.next_look {
            return Verdict::Resumed;
        }
        self.next_look = Instant::now() + LOOK;
        self.exchange(machine, None)
    }

    pub(super) fn show_death(
        &mut self,
        machine: &mut Machine,
        cause: &str,
        culprit: Option<Site>,
    ) -> Verdict {
        self.step_began = None;
        if !self.print_findings(machine) {
            self.print(cause);
        }
        self.debuggee.culprit = culprit;
        if let Some(Site { thread, .. }) = culprit {
            (self.debuggee.current, self.debuggee.orders) = (thread, Orders::default());
        }
        self.exchange(machine, self.signal(machine, Signal::SIGABRT))
    }

    pub(super) fn exit(&mut self, machine: &mut Machine) -> Verdict {
        self.print_findings(machine);
        let status = machine.processes[self.process()].status();
        self.exchange(machine, Some(Reason::Exited(status)))
    }

    pub(super) fn remove_breakpoints(&self, machine: &mut Machine) {
        for &pc in &self.debuggee.breakpoints {
            machine.processes[self.process()].code.remove_breakpoint(pc);
        }
    }

    /// A stop on the current thread, or failing that on any that gdb expects. `None` with no threads.
    fn signal(&self, machine: &Machine, signal: Signal) -> Option<Reason> {
        let Debuggee {
            current, orders, ..
        } = &self.debuggee;
        let threads = machine.threads_of(self.process()).into_iter();
        let expected = threads.filter(|&id| orders.covers(machine, id));
        let id = expected.min_by_key(|&id| (id != *current, !machine.threads[id].is_running()))?;
        let tid = tid(machine, id);
        Some(Reason::SignalWithThread { tid, signal })
    }

    fn print(&mut self, text: &str) {
        if let Some(Stub::Running(stub)) = &mut self.stub {
            stub.borrow_conn().print(text);
        }
    }

    /// Prints the new findings in gdb, and returns whether there were any.
    fn print_findings(&mut self, machine: &Machine) -> bool {
        let new = &machine.findings[self.findings_shown..];
        new.iter()
            .for_each(|finding| self.print(&finding.to_string()));
        self.findings_shown += new.len();
        !new.is_empty()
    }

    /// Reports a stop, if there is one, and answers gdb until the card is to run.
    fn exchange(&mut self, machine: &mut Machine, stop: Option<Reason>) -> Verdict {
        std::mem::swap(machine, &mut self.debuggee.machine);
        let verdict = self.converse(stop);
        std::mem::swap(machine, &mut self.debuggee.machine);
        verdict.unwrap_or_else(|error| {
            log::warn!("the connection to gdb failed: {error}");
            Verdict::Detached
        })
    }

    fn converse(&mut self, mut stop: Option<Reason>) -> Result<Verdict, Error> {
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
                        return Ok(Verdict::Resumed);
                    }
                },
                Stub::CtrlCInterrupt(stub) => {
                    let reason = self.signal(&self.debuggee.machine, Signal::SIGINT);
                    Some(stub.interrupt_handled(&mut self.debuggee, reason))
                }
                Stub::Disconnected(mut stub) => {
                    if stub.get_reason() == DisconnectReason::Kill {
                        // gdb takes silence for a broken link.
                        stub.borrow_conn().queue("OK");
                        stub.borrow_conn().send();
                        return Ok(Verdict::Killed);
                    }
                    None
                }
            }
            .transpose()?;
        }
        Ok(Verdict::Detached)
    }
}
