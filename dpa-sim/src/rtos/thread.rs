//! A thread: making it, and the events that move it from state to state.

use std::fmt;

use super::Kernel;
use super::call::Call;
use super::continuable::Continuation;
use super::{Function, ProcessId, ThreadId, Units};
use crate::bus::{Taint, ThreadOrder, View};
use crate::cpu::Hart;
use crate::finding::Code;
use crate::memory::{self, Kind, Owner};
use crate::refusal::{Result, require};
use crate::stats::Account;

const MAX_THREADS: u64 = 16_384;
/// Each thread has an area of this size, with its stack and its context far apart in it.
const AREA: u64 = 0x1_0000;
const STACK_TOP: u64 = 0x8000;
const CONTEXT: u64 = 0xf000;
/// An area is used again only once this many are free, so that a stale pointer into it faults.
const QUARANTINE: usize = 64;
/// A stack has 8,192 bytes. One source says that 8 of them are reserved, and `sp` is a multiple of
/// 16.
const USABLE_STACK: u64 = 8176;
const METADATA_SIZE: usize = 72;

pub(crate) enum Role {
    Handler,
    /// Serves one call from the host.
    Call(Call),
    ErrorHandler,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    /// Not yet runnable.
    Created,
    Asleep,
    /// Has an event, and no execution unit.
    Waiting,
    Running {
        unit: u32,
    },
    Finished,
}

/// A thread number and its statistics. The threads that run one worker's tasks, one after another,
/// share these.
#[derive(Clone, Copy)]
pub(crate) struct Identity {
    number: u32,
    account: Account,
}

pub(crate) struct ThreadSpec {
    pub(crate) role: Role,
    pub(crate) name: String,
    pub(crate) entry: u64,
    pub(crate) argument: u64,
    pub(crate) local_storage: u64,
    /// The units that it may run on, if not all.
    pub(crate) affinity: Option<Units>,
    pub(crate) identity: Option<Identity>,
    pub(super) continuation: Option<Continuation>,
}

impl ThreadSpec {
    pub(crate) fn new(role: Role, function: &Function) -> Self {
        let name = function.name.clone();
        Self {
            role,
            name,
            entry: function.address,
            argument: 0,
            local_storage: 0,
            affinity: None,
            identity: None,
            continuation: None,
        }
    }
}

pub(crate) struct Thread {
    pub(crate) process: ProcessId,
    pub(crate) spec: ThreadSpec,
    /// Counts from 1 in each process.
    pub(crate) number: u32,
    pub(crate) activation_id: u32,
    pub(crate) account: Account,
    pub(crate) state: State,
    /// An event came while it ran.
    pub(super) has_event: bool,
    pub(crate) hart: Hart,
    pub(crate) view: View,
    pub(super) taint: Option<Box<Taint>>,
    /// Present in a harsh run, while the process has other threads.
    pub(super) order: Option<Box<ThreadOrder>>,
    /// The value of `age` at which it is next checked for a deadlock.
    pub(super) next_deadlock_check: u64,
    pub(super) suspected_deadlock: super::deadlock::SuspectedDeadlock,
    /// Whether another thread has ever activated it, so that it needs no CQ to wake.
    pub(crate) is_activated_directly: bool,
    /// The virtual time at which this activation began.
    pub(crate) began: u64,
    /// How many instructions this activation has retired.
    pub(crate) age: u64,
    /// The value of `age` at which the watchdog fires.
    pub(super) watchdog_limit: u64,
    /// The virtual time that its execution unit has reached.
    pub(crate) clock: u64,
    /// Set when its activation has ended, until the other units' clocks have caught up.
    pub(crate) ending: Option<super::Ending>,
    area: u64,
    metadata: u64,
}

impl Thread {
    pub(crate) fn is_running(&self) -> bool {
        matches!(self.state, State::Running { .. })
    }

    pub(super) fn context(&self) -> u64 {
        self.area + CONTEXT
    }
}

impl fmt::Display for Thread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = dpa_abi::text::escaped(&self.spec.name);
        match self.spec.role {
            Role::Handler => write!(f, "thread {} ({name})", self.number),
            Role::Call(_) => write!(f, "the call of {name}"),
            Role::ErrorHandler => write!(f, "the error handler ({name})"),
        }
    }
}

impl Kernel<'_> {
    /// The process's next thread number. With a `name`, the thread also gets statistics of its own.
    pub(crate) fn new_identity(&mut self, process: ProcessId, name: Option<&str>) -> Identity {
        let process = &mut self.rtos.processes[process];
        process.threads_created += 1;
        let number = process.threads_created;
        let account = name.map(|name| self.board.stats.open_account(number, name));
        Identity {
            number,
            account: account.unwrap_or_default(),
        }
    }

    pub(crate) fn create_thread(
        &mut self,
        process_id: ProcessId,
        spec: ThreadSpec,
    ) -> Result<ThreadId> {
        let process = &self.rtos.processes[process_id];
        let has_area = !process.free_thread_areas.is_empty() || process.thread_areas < MAX_THREADS;
        require!(has_area, "a process has at most {MAX_THREADS} threads");
        let has_units = !self.board.config.has(crate::Defect::NoPartition);
        require!(has_units, "the firmware refuses the thread: error 121");
        let metadata = self.allocate(process_id, METADATA_SIZE, Owner::System)?;
        let process = &mut self.rtos.processes[process_id];
        let free_areas = &mut process.free_thread_areas;
        let must_reuse = free_areas.len() >= QUARANTINE || process.thread_areas == MAX_THREADS;
        let area = free_areas.pop_front_if(|_| must_reuse).unwrap_or_else(|| {
            process.thread_areas += 1;
            memory::THREADS.start + (process.thread_areas - 1) * AREA
        });
        let name = matches!(spec.role, Role::Handler).then_some(&*spec.name);
        let Identity { number, account } = spec
            .identity
            .unwrap_or_else(|| self.new_identity(process_id, name));
        let usable =
            USABLE_STACK - 4096 * u64::from(self.board.config.has(crate::Defect::SmallStack));
        let stack = area + STACK_TOP - usable..area + STACK_TOP;
        self.board.memories[process_id].map(stack.clone(), Kind::IdleStack, None);
        self.board.memories[process_id].map(
            area + CONTEXT..area + CONTEXT + memory::LINE,
            Kind::Context,
            Some(0),
        );

        let mut view = View::default();
        (view.lowest_sp, view.stack) = (stack.end, stack);
        view.heap_stack = spec.continuation.map_or(0..0, |it| it.stack());
        view.unfenced.drains_records = self.board.allowances.has(Code::UnpublishedRecord);
        if let Some(units) = spec.affinity {
            self.rtos.scheduler.note_affinity(units);
        }
        let thread = self.rtos.threads.insert(Thread {
            process: process_id,
            number,
            activation_id: match self.board.release.has_one_thread_id() {
                true => number,
                false => self.board.identifiers.activations.take(|_| false),
            },
            account,
            spec,
            state: State::Created,
            has_event: false,
            hart: Hart::default(),
            view,
            taint: None,
            order: None,
            next_deadlock_check: 0,
            suspected_deadlock: Default::default(),
            is_activated_directly: false,
            began: 0,
            age: 0,
            watchdog_limit: 0,
            clock: 0,
            ending: None,
            area,
            metadata,
        });
        self.write_context(thread);
        if let Some(meter) = &mut self.board.meter {
            let (thread, all) = (
                &self.rtos.threads[thread],
                0..self.board.config.execution_units,
            );
            let list = |units: Units| all.filter(|&unit| units.contains(unit)).collect();
            meter.add_thread(thread.account, thread.spec.affinity.map(list));
            meter.host_writes(
                process_id,
                thread.context()..thread.context() + memory::LINE,
            );
        }
        Ok(thread)
    }

    /// Fills the context, as the RTOS does, and the metadata, as the library does.
    fn write_context(&mut self, thread: ThreadId) {
        let thread = &self.rtos.threads[thread];
        let process = &mut self.rtos.processes[thread.process];
        let (layout, window) = (process.layout, process.windows[0].0.to_le_bytes());
        let name = thread.spec.name.as_bytes();
        let (context, metadata) = (thread.context(), thread.metadata);
        let continuation = thread.spec.continuation;
        let (thread_id, activation_id) = match self.board.release.has_one_thread_id() {
            true => (0, thread.activation_id),
            false => (
                thread.number,
                continuation.map_or(0, |_| thread.activation_id),
            ),
        };
        let yield_area = continuation.map_or(0, |it| it.yield_area);
        let fields: [(u64, &[u8]); 15] = [
            (context + 4, &process.outboxes[0].to_le_bytes()),
            (context + 6, &window),
            (context + 8, &layout.outbox.to_le_bytes()),
            (context + 24, &layout.window_config.to_le_bytes()),
            (context + 32, &metadata.to_le_bytes()),
            (context + 45, &[layout.window_config_log_size]),
            (context + 46, &window),
            (
                context + 48,
                &[layout.window_msbs, layout.window_log_size, 1],
            ),
            (metadata, &[0; METADATA_SIZE]),
            (metadata, &u32::MAX.to_le_bytes()),
            (metadata + 4, &thread_id.to_le_bytes()),
            (metadata + 28, &activation_id.to_le_bytes()),
            (metadata + 33, &name[..name.len().min(16)]),
            (metadata + 56, &thread.spec.local_storage.to_le_bytes()),
            (metadata + 64, &yield_area.to_le_bytes()),
        ];
        for (address, bytes) in fields {
            self.board.memories[thread.process]
                .write(address, bytes)
                .expect("both blocks were just mapped");
        }
    }

    pub(crate) fn destroy_thread(&mut self, id: ThreadId) {
        self.stop_thread(id, State::Finished);
        let Some(mut thread) = self.rtos.threads.remove(id) else {
            return;
        };
        let (process, memory) = (
            &mut self.rtos.processes[thread.process],
            &mut self.board.memories[thread.process],
        );
        // The thread can never fence now, so a later doorbell must not wait for its stores.
        if self.board.allowances.has(Code::UnfencedDoorbell) {
            thread.view.unfenced.publish(memory);
        }
        thread.view.unfenced.drain(memory);
        memory.unmap(thread.view.stack.start & !(memory::LINE - 1));
        memory.unmap(thread.context());
        memory.free(thread.metadata);
        process.free_thread_areas.push_back(thread.area);
        if let Some(continuation) = thread.spec.continuation {
            continuation.free(memory);
        }
        if let Role::Call(call) = thread.spec.role {
            call.request.inspect(|&request| memory.free(request));
            self.board.keys.remove(call.reply_key);
        }
    }

    /// Makes a thread runnable. It first runs on its next event.
    pub(crate) fn enable_thread(&mut self, id: ThreadId, argument: u64) -> Result {
        let thread = &mut self.rtos.threads[id];
        require!(
            !self.rtos.processes[thread.process].is_dead(),
            "the process has died"
        );
        require!(
            thread.state == State::Created,
            "{thread} has been run before"
        );
        thread.state = State::Asleep;
        match thread.spec.continuation {
            _ if argument == 0 => {}
            Some(it) => it.set_argument(&mut self.board.memories[thread.process], argument),
            None => thread.spec.argument = argument,
        }
        if std::mem::take(&mut thread.has_event) {
            self.request_unit(id);
        }
        Ok(())
    }

    /// Gives a thread an event. Returns `false` if it is lost, as the thread is not yet runnable.
    #[must_use]
    pub(crate) fn wake(&mut self, id: ThreadId) -> bool {
        let thread = &mut self.rtos.threads[id];
        match thread.state {
            State::Created => {
                thread.has_event = self.board.allowances.has(Code::EventBeforeRun);
                return false;
            }
            State::Asleep => self.request_unit(id),
            State::Running { .. } => thread.has_event = true,
            State::Waiting | State::Finished => {}
        }
        true
    }

    pub(super) fn request_unit(&mut self, id: ThreadId) {
        let thread = &mut self.rtos.threads[id];
        thread.state = State::Waiting;
        if let Some(unit) = self.rtos.scheduler.request(id, thread.spec.affinity) {
            self.dispatch(id, unit);
        }
    }

    fn dispatch(&mut self, id: ThreadId, unit: u32) {
        // A thread keeps its reservation between turns only for as long as it is alone.
        if self.rtos.scheduler.busy_units() == 1 {
            for other in self.rtos.scheduler.running() {
                self.rtos.threads[other].hart.reservation = None;
            }
        }
        self.begin_activation(id, unit);
        self.rtos.scheduler.queue_for_turn(id, self.board.now);
    }

    /// Takes a thread off its unit, or out of the queue for one.
    pub(super) fn stop_thread(&mut self, id: ThreadId, state: State) {
        match std::mem::replace(&mut self.rtos.threads[id].state, state) {
            State::Running { unit } => {
                if let Some(next) = self.rtos.scheduler.release(id, unit) {
                    self.dispatch(next, unit);
                }
            }
            State::Waiting => self.rtos.scheduler.stop_waiting(|thread| thread == id),
            State::Created | State::Asleep | State::Finished => {}
        }
    }
}
