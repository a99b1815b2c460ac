//! One run of a handler: how it starts, is executed and ends.

use super::policy::Policy;
use super::{Kernel, deadlock};
use super::{Role, State, ThreadId};
use crate::bus::{Counters, Outbox, RacingBus, Stop, ThreadBus, ThreadOrder, Tracing};
use crate::clock;
use crate::cpu::{self, Exit, Hart, Operands};
use crate::event::{Event, Overdue};
use crate::finding::Code;
use crate::memory::Unpublished;
use crate::report::{Report, Site};

/// A handler's return address. Nothing is there.
const RETURN_ADDRESS: u64 = 0x0dea_d000;
/// An activation counts as long-running, and so possibly endless, once its instructions times the
/// number of busy units reach this.
const LONG_RUNNING: u64 = 64_000_000;
/// A thread that retriggers may delay a fence. After this many activations, the fence counts as
/// missing.
const MAX_UNFENCED_ACTIVATIONS: u32 = 1000;

/// How a handler ends an activation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    Reschedule,
    Finish,
    Retrigger,
}

impl Kernel<'_> {
    pub(super) fn begin_activation(&mut self, id: ThreadId, unit: u32) {
        let garbage = self.garbage();
        let limit = self.watchdog_limit();
        let thread = &mut self.rtos.threads[id];
        let process = &mut self.rtos.processes[thread.process];
        self.board.stats.count_activation(thread.account, unit);
        (thread.state, thread.age, thread.taint) = (State::Running { unit }, 0, None);
        (thread.began, thread.clock, thread.ending) = (self.board.now, self.board.now, None);
        if let Some(meter) = &mut self.board.meter {
            thread.clock += meter.begin_activation(thread.account);
        }

        (thread.next_deadlock_check, thread.watchdog_limit) = (deadlock::PERIOD, limit);
        if let Some(order) = &mut thread.order {
            order.begin_activation(self.board.memories[thread.process].history.now());
        }
        let view = &mut thread.view;
        view.lowest_sp = view.stack.end;
        (view.lock, view.stamp) = (0, None);
        view.outbox = Outbox::new(process.device);
        view.windows.reset(process.windows[0]);
        view.defect_effects = self.board.config.defect_effects(unit);

        let mut regs = [garbage; 32];
        regs[0] = 0;
        regs[Hart::RA] = RETURN_ADDRESS;
        regs[Hart::SP] = view.stack.end;
        regs[Hart::TP] = thread.context();
        regs[Hart::A0] = thread.spec.argument;
        thread.hart = Hart {
            regs,
            pc: thread.spec.entry,
            ..Hart::default()
        };
    }

    fn watchdog_limit(&self) -> u64 {
        clock::nanoseconds(self.board.config.watchdog).div_ceil(clock::INSTRUCTION)
    }

    /// The nanoseconds that one of the thread's instructions takes.
    ///
    /// Long-running activations are slowed, so that together they run about as many instructions as
    /// one unit does. The first of them is exempt, and so are calls. The watchdog thus fires after
    /// the same real time with many stuck threads as with two.
    #[inline]
    fn instruction_ns(&self, id: ThreadId) -> u64 {
        let (thread, scheduler) = (&self.rtos.threads[id], &self.rtos.scheduler);
        let units = scheduler.busy_units() as u64;
        let is_slowed = scheduler
            .full_speed_thread
            .is_some_and(|exempt| exempt != id)
            && thread.age * units >= LONG_RUNNING
            && !matches!(thread.spec.role, Role::Call(_));
        self.board.instruction * if is_slowed { units } else { 1 }
    }

    /// How many instructions take the thread to the time `until`, or to the watchdog's limit.
    #[inline]
    pub(crate) fn budget_until(&self, id: ThreadId, until: u64) -> u64 {
        let thread = &self.rtos.threads[id];
        let budget = until
            .saturating_sub(thread.clock)
            .div_ceil(self.instruction_ns(id));
        budget.min(thread.watchdog_limit - thread.age)
    }

    /// Ends the turn of a thread that still has its unit.
    pub(crate) fn end_turn(&mut self, id: ThreadId) {
        let (thread, scheduler) = (&mut self.rtos.threads[id], &mut self.rtos.scheduler);
        if thread.age * scheduler.busy_units() as u64 >= LONG_RUNNING {
            scheduler.full_speed_thread.get_or_insert(id);
        }
        if scheduler.busy_units() > 1 {
            thread.hart.reservation = None;
        }
        scheduler.turn = None;
        scheduler.queue_for_turn(id, thread.clock);
        if thread.age == thread.watchdog_limit && thread.ending.is_none() {
            // If the watchdog's finding is allowed, the thread runs on with no limit.
            thread.watchdog_limit = u64::MAX;
            self.report_watchdog(id);
        } else if thread.age >= thread.next_deadlock_check {
            thread.next_deadlock_check = thread.age + deadlock::PERIOD;
            self.check_for_deadlock(id);
        }
        self.check_overdue_fence(id);
    }

    fn report_watchdog(&mut self, id: ThreadId) {
        let thread = &self.rtos.threads[id];
        let time = match self.board.meter {
            // Under the model the limit is still a number of instructions. As a time, it would take
            // ten times as long to reach.
            Some(_) => std::time::Duration::from_nanos(thread.clock - thread.began),
            None => self.board.config.watchdog,
        };
        let mut message = format!(
            "one activation has run for {time:?}, or {} instructions",
            thread.age
        );
        if self.rtos.scheduler.waiting() > 0 {
            message += &format!(
                ", while {} other threads wait for an execution unit",
                self.rtos.scheduler.waiting()
            );
        }
        let watchdog = Report::new(Code::Watchdog, message).at(Site {
            thread: id,
            pc: thread.hart.pc,
        });
        self.board.report(self.explain_watchdog(id, watchdog));
    }

    /// Runs at most `budget` instructions, until the thread does something that others must know of.
    /// Returns whether its turn may go on.
    pub(crate) fn run(&mut self, id: ThreadId, budget: u64) -> bool {
        let exit = match self.rtos.threads[id].taint {
            None => self.run_hart(id, budget).0,
            Some(_) => self.step_tracing(id),
        };
        let is_ahead = matches!(exit, Exit::Bus(Stop::AheadOfOthers));
        let ending = self.handle_exit(id, exit);
        self.rtos.threads[id].ending = ending;
        !is_ahead && ending.is_none()
    }

    /// Runs the hart on the bus that the settings call for. Also gives the address of any
    /// uninitialised bytes that a single step loaded.
    fn run_hart(&mut self, id: ThreadId, budget: u64) -> (Exit<Stop>, Option<u64>) {
        let instruction_ns = self.instruction_ns(id);
        let thread = &mut self.rtos.threads[id];
        let unit = match thread.state {
            State::Running { unit } => unit as usize,
            _ => 0,
        };
        let slowest_clock = self
            .rtos
            .scheduler
            .furthest_behind()
            .filter(|_| !matches!(thread.spec.role, Role::ErrorHandler));
        let process = &mut self.rtos.processes[thread.process];
        let can_race = process.reordering.is_some() && process.can_race();
        let work = self.board.stats.work(thread.account);
        let mut bus = ThreadBus {
            thread: id,
            view: &mut thread.view,
            memory: &mut self.board.memories[thread.process],
            keys: &mut self.board.keys,
            layout: process.layout,
            reported: &process.reported,
            allowances: &self.board.allowances,
            rng: self.board.jitter.is_some().then_some(&mut self.board.rng),
            counters: Counters {
                now: thread.clock,
                instruction_ns,
                slowest_clock: slowest_clock.unwrap_or(u64::MAX),
                retired: work.instructions,
                origin: self.board.counter_origins[unit],
                was_read: false,
            },
            tracing: Tracing::new(&mut process.traces_started, thread.taint.is_some()),
            doorbell: None,
            window_accesses: 0,
        };
        let policy = match &mut self.board.meter {
            None => Policy::Flat { instruction_ns },
            Some(meter) => {
                Policy::modelled(meter, &mut bus, (thread.account, thread.process, unit))
            }
        };
        let (cpu::Outcome { counts, exit }, time) = match &mut process.reordering {
            Some(reordering) if can_race => {
                let now = bus.memory.history.now();
                let order = thread.order.get_or_insert_with(|| ThreadOrder::new(now));
                let mut bus = RacingBus::new(&mut bus, order, reordering);
                policy.run(&mut process.code, &mut thread.hart, &mut bus, budget)
            }
            reordering => {
                if reordering.is_some() {
                    // The plain bus does not update the ordering state or the history.
                    thread.order = None;
                    bus.memory.history.clear();
                }
                policy.run(&mut process.code, &mut thread.hart, &mut bus, budget)
            }
        };
        work.instructions += counts.instructions;
        work.loads += counts.loads;
        work.stores += counts.stores;
        work.fences += counts.fences;
        work.taken_branches += counts.taken_branches;
        work.window_accesses += bus.window_accesses;
        bus.view.unfenced.instructions += counts.instructions;
        thread.age += counts.instructions;
        thread.clock += time;
        self.board.now = thread.clock;
        self.rtos.retired += counts.instructions;
        if bus.counters.was_read {
            self.board.time_was_read = Some(thread.clock);
        }
        if let Some((pc, doorbell)) = bus.doorbell {
            self.board
                .events
                .push_back(Event::Doorbell(Site { thread: id, pc }, doorbell));
        }
        (exit, bus.tracing.loaded)
    }

    /// Runs one instruction while uninitialised values are in registers.
    #[cold]
    fn step_tracing(&mut self, id: ThreadId) -> Exit<Stop> {
        let thread = &self.rtos.threads[id];
        let (process, pc, age) = (thread.process, thread.hart.pc, thread.age);
        let text = &self.rtos.processes[process].text;
        let operands = text
            .bytes
            .get(pc.wrapping_sub(text.base) as usize..)
            .and_then(Operands::of);
        if let Some(origin) = thread
            .taint
            .as_ref()
            .zip(operands)
            .and_then(|(taint, next)| taint.decides(next))
        {
            let (address, place) = (
                origin.address,
                self.board.memories[process].describe(origin.address),
            );
            let message = format!(
                "a branch or an address depends on {address:#x}, {place}, which nothing has written"
            );
            self.board
                .report(Report::new(Code::Uninitialised, message).at(Site { thread: id, pc }));
            self.rtos.threads[id].taint = Some(Box::default());
            return Exit::Paused;
        }
        let (stopped, loaded) = self.run_hart(id, 1);
        let thread = &mut self.rtos.threads[id];
        if let Some(done) = operands.filter(|_| thread.age > age) {
            let memory = &mut self.board.memories[process];
            thread
                .taint
                .take_if(|taint| !taint.follow(done, loaded, &thread.hart, memory));
        }
        stopped
    }

    fn handle_exit(&mut self, id: ThreadId, exit: Exit<Stop>) -> Option<Ending> {
        let thread = &mut self.rtos.threads[id];
        let pc = thread.hart.pc;
        let at = |pc| Site { thread: id, pc };
        let report = match exit {
            Exit::Budget | Exit::Paused | Exit::Breakpoint | Exit::Bus(Stop::AheadOfOthers) => {
                return None;
            }
            Exit::Ecall { pc } => return self.system_call(at(pc)),
            Exit::Bus(Stop::Undefined) => {
                thread.taint = Some(Box::default());
                return None;
            }
            Exit::Bus(Stop::Finding(report)) => {
                self.rtos.processes[thread.process]
                    .reported
                    .insert((report.code, pc));
                *report
            }
            Exit::Ebreak => {
                Report::new(Code::IllegalInstruction, "the thread reached an `ebreak`").at(at(pc))
            }
            Exit::Illegal { word } => Report::new(
                Code::IllegalInstruction,
                format!("{word:#010x} is no instruction of the card"),
            )
            .at(at(pc)),
            Exit::BadPc { .. }
                if pc == RETURN_ADDRESS && matches!(thread.spec.role, Role::ErrorHandler) =>
            {
                return Some(Ending::Finish);
            }
            Exit::BadPc { from } if pc == RETURN_ADDRESS => {
                Report::new(Code::HandlerReturned, "the handler returned")
                    .after(at(from.unwrap_or(thread.spec.entry)))
            }
            Exit::BadPc { from } => {
                let message = format!("the thread jumps to {pc:#x}, where there is no code");
                Report::new(Code::BadJump, message).at(at(from.unwrap_or(pc)))
            }
        };
        self.board.report(report);
        None
    }

    pub(crate) fn end_activation(&mut self, id: ThreadId, ending: Ending) {
        let thread = &mut self.rtos.threads[id];
        let reply_key = match &thread.spec.role {
            Role::Handler => None,
            Role::Call(call) => Some(call.reply_key),
            Role::ErrorHandler => return,
        };
        if reply_key.is_some() {
            // NVIDIA's own entry point sleeps with its reply still in the cache.
            thread
                .view
                .windows
                .write_back(&mut self.board.keys, reply_key, false);
        }
        let is_due = |activations: &mut u32| {
            *activations = (*activations + 1) % MAX_UNFENCED_ACTIVATIONS;
            ending != Ending::Retrigger || *activations == 0
        };
        let view = &mut thread.view;
        self.board.memories[thread.process].release_stack(view.lowest_sp, view.stack.end);
        let unfenced = &mut view.unfenced;
        let has_unpublished = unfenced.missed_by_host.is_some() || !unfenced.records.is_empty();
        let must_publish = has_unpublished && is_due(&mut unfenced.activations);
        if let Some(Unpublished { address, site }) = view.windows.first_dirty()
            && is_due(&mut view.windows.dirty_for)
        {
            let message = format!(
                "the activation ends, and its store to host address {address:#x} is not written back"
            );
            self.board
                .report(Report::new(Code::WindowDirty, message).after(site));
        }
        if must_publish {
            self.report_unpublished(id, Overdue::ActivationEnded);
        }

        self.stop_thread(
            id,
            if ending == Ending::Finish {
                State::Finished
            } else {
                State::Asleep
            },
        );
        let thread = &mut self.rtos.threads[id];
        if let (Some(meter), Ending::Retrigger) = (&mut self.board.meter, ending) {
            meter.retrigger(thread.account);
        }
        if ending == Ending::Retrigger
            || (ending == Ending::Reschedule && std::mem::take(&mut thread.has_event))
        {
            self.request_unit(id);
        }
    }
}
