//! Running many functions on the device without a call for each.

use std::collections::VecDeque;
use std::fmt;
use std::time::Duration;

use dpa_abi::command::{Batch, DISPATCHER, Task, WORKER};
use dpa_abi::descriptor::Call;
use zerocopy::{FromZeros, IntoBytes};

use super::block::Block;
use crate::error::{require, require_within};
use crate::objects::Owners;
use crate::{
    Affinity, Arguments, Error, Function, HostBuffer, Program, Result, RingConfig, SharedSlice,
    SpinLock, Thread, ThreadConfig, ToDevice, Wakers,
};

const MAX_WORKERS: usize = 1024;
const MAX_BATCH: usize = 256;

/// How to make a [`CommandQueue`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct CommandQueueConfig {
    /// How many tasks can run at once: from 1 to 1024. By default 16.
    pub workers: usize,
    /// The most tasks that a worker is given at a time: from 1 to 256. By default 1, which shares
    /// the work most evenly. Short tasks go faster with more.
    pub batch: usize,
    /// Holds the tasks back until [`start`](CommandQueue::start). Off by default.
    pub pending: bool,
    /// Where its threads may run; by default [spread](Affinity::Spread) over the cores.
    pub affinity: Affinity,
    /// The ring that takes tasks to the device.
    pub ring: RingConfig,
}

impl Default for CommandQueueConfig {
    fn default() -> Self {
        Self {
            workers: 16,
            batch: 1,
            pending: false,
            affinity: Affinity::Spread,
            ring: RingConfig::default(),
        }
    }
}

/// Worker threads that run `#[rpc]` functions, for a program that has `device_rt::command_queue!()`.
///
/// Tasks are handed out in order, each to a worker that is idle, and finish in any order. They leave
/// their results in shared slices or host memory. One that panics ends the process, and the next call
/// of `is_empty` or `wait` gives the [`Crash`](crate::Crash).
///
/// Dropping the queue abandons the tasks that no worker has been given.
///
/// ```no_run
/// # fn sum(program: &dpa_host::Program) -> dpa_host::Result<()> {
/// use std::sync::atomic::AtomicU64;
/// use dpa_host::{CommandQueue, CommandQueueConfig, SharedSlice};
///
/// let total = SharedSlice::<AtomicU64>::zeroed(program, 1)?;
/// let accumulate = program.function("accumulate")?;
/// let mut queue = CommandQueue::new(program, &CommandQueueConfig::default())?;
/// for amount in 1..=100u64 {
///     queue.add(&accumulate, (total.clone(), amount))?;
/// }
/// queue.wait(std::time::Duration::from_secs(1))?;
/// assert_eq!(total.get(0)?, 5050);
/// # Ok(()) }
/// ```
pub struct CommandQueue {
    /// The dispatcher, then the workers. They stop before what their tasks use is freed.
    threads: Vec<Thread>,
    ring: ToDevice<Task>,
    /// The tasks that are not in the ring yet.
    backlog: VecDeque<Task>,
    /// What each task was given, from the oldest that may not have finished.
    in_use: VecDeque<Owners>,
    added: u64,
    /// Every task before this number has finished.
    finished: HostBuffer<u64>,
    is_running: bool,
    program: Program,
}

impl Drop for CommandQueue {
    fn drop(&mut self) {
        // The dispatcher stops first. A worker that does not stop in time goes on with its task.
        let mut in_use = Owners::default();
        self.in_use.drain(..).for_each(|task| in_use.add(task));
        for mut thread in self.threads.drain(..) {
            thread.owners.add(in_use.clone());
        }
    }
}

impl CommandQueue {
    /// Starts the queue's threads.
    pub fn new(program: &Program, config: &CommandQueueConfig) -> Result<Self> {
        let CommandQueueConfig { workers, batch, .. } = *config;
        require_within!(
            "workers",
            workers,
            1..=MAX_WORKERS,
            "a command queue has from 1 to {MAX_WORKERS} workers, not {workers}"
        );
        require_within!(
            "batch",
            batch,
            1..=MAX_BATCH,
            "a batch is from 1 to {MAX_BATCH} tasks, not {batch}"
        );
        require!(
            (program.manifest().handlers.iter()).any(|handler| handler.name == DISPATCHER),
            MissingFromImage,
            "the image has no command queue: add `device_rt::command_queue!();` to the program"
        );
        let ring = ToDevice::new(program, &config.ring)?;
        let finished = program.explain(HostBuffer::zeroed(program.process(), 1))?;
        let batches = SharedSlice::<SpinLock<Batch>>::zeroed(program, workers)?;
        let tasks = SharedSlice::<SpinLock<Task>>::zeroed(program, workers * batch)?;
        let thread = |handler| {
            let config = ThreadConfig {
                affinity: config.affinity,
                ..ThreadConfig::default()
            };
            let thread = program.thread_with(handler, config)?;
            thread.bind("batches", &batches)?.bind("tasks", &tasks)
        };

        let dispatcher = thread(DISPATCHER)?;
        let worker = |index: u64| {
            let worker = thread(WORKER)?.bind("index", &index)?;
            worker.bind("dispatcher", &dispatcher.waker())?.start()
        };
        let mut threads: Vec<Thread> = (0..workers as u64).map(worker).collect::<Result<_>>()?;
        let wakers = Wakers::new(program, threads.iter().map(|worker| worker.waker().clone()))?;
        let dispatcher = dispatcher
            .bind("queue", &ring)?
            .bind("workers", &wakers)?
            .bind("finished", &finished)?;
        threads.insert(0, dispatcher.start()?);
        Ok(Self {
            threads,
            ring,
            backlog: VecDeque::new(),
            in_use: VecDeque::new(),
            added: 0,
            finished,
            is_running: !config.pending,
            program: program.clone(),
        })
    }

    /// Adds a call of `function`, whose arguments may take up to 120 bytes.
    ///
    /// It never waits for room. Tasks that the ring cannot hold stay on the host, and move on at
    /// each later use of the queue.
    pub fn add<A: Arguments>(&mut self, function: &Function<A, ()>, arguments: A) -> Result<()> {
        let (process, entry) = (self.program.process(), &function.entry);
        require!(
            function.program.process().is(process),
            WrongOwner,
            "`{}` belongs to another process",
            entry.name
        );
        let supplies = arguments.supplies(&self.program, entry)?;
        let mut block = Block::of(entry)?;
        for (parameter, supply) in entry.inputs().zip(&supplies) {
            block.fill(parameter, &supply.bytes)?;
        }
        let (block, mut task) = (block.to_bytes(), Task::new_zeroed());
        let slots = block.get(size_of::<Call>()..).unwrap_or_default();
        require_within!(
            "arguments",
            slots.len(),
            0..=size_of_val(&task.slots),
            "a task's arguments take at most {} bytes, but those of `{}` take {}; pass a slice",
            size_of_val(&task.slots),
            entry.name,
            slots.len()
        );
        task.slots.as_mut_bytes()[..slots.len()].copy_from_slice(slots);
        let Some(symbol) = process.app().image().symbol(&entry.name) else {
            return Err(Error::MissingFromImage(format!(
                "the image has no symbol `{}`",
                entry.name
            )));
        };
        task.function = symbol.address;

        let owners = self.in_use.push_back_mut(Owners::default());
        supplies
            .into_iter()
            .for_each(|supply| owners.add(supply.owners));
        self.backlog.push_back(task);
        self.added += 1;
        self.advance()
    }

    /// Lets a [pending](CommandQueueConfig::pending) queue run its tasks, now and from now on.
    pub fn start(&mut self) -> Result<()> {
        self.is_running = true;
        self.advance()
    }

    /// Whether the queue runs its tasks, rather than holding them back.
    pub fn is_running(&self) -> bool {
        self.is_running
    }

    /// Whether every task has finished. Their results are then there to read.
    pub fn is_empty(&mut self) -> Result<bool> {
        self.advance()?;
        if !self.in_use.is_empty() {
            self.program.check()?;
        }
        Ok(self.in_use.is_empty())
    }

    /// Waits until the queue [is empty](Self::is_empty), for about `limit`.
    pub fn wait(&mut self, limit: Duration) -> Result<()> {
        let program = self.program_to_wait_on()?;
        let empty = || Ok(self.is_empty()?.then_some(()));
        program.wait_for("the command queue to empty", limit, empty)
    }

    /// As [`wait`](Self::wait), as a future.
    pub async fn wait_async(&mut self) -> Result<()> {
        let program = self.program_to_wait_on()?;
        let empty = || Ok(self.is_empty()?.then_some(()));
        program.wait_for_async(empty).await
    }

    fn program_to_wait_on(&self) -> Result<Program> {
        require!(
            self.is_running || self.in_use.is_empty(),
            WrongState,
            "the command queue is pending, so it would never empty: start it first"
        );
        Ok(self.program.clone())
    }

    /// Drops the arguments of finished tasks, and moves the backlog into the ring.
    fn advance(&mut self) -> Result<()> {
        let unfinished = self.added.saturating_sub(self.finished.get(0)?) as usize;
        self.in_use
            .drain(..self.in_use.len().saturating_sub(unfinished));
        while self.is_running {
            let before = self.ring.sent();
            let outcome = self.ring.try_send(self.backlog.as_slices().0);
            self.backlog.drain(..(self.ring.sent() - before) as usize);
            if outcome? == 0 || self.backlog.is_empty() {
                break;
            }
        }
        Ok(())
    }
}

impl fmt::Debug for CommandQueue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CommandQueue")
            .field("workers", &(self.threads.len() - 1))
            .field("is_running", &self.is_running)
            .field("added", &self.added)
            .finish()
    }
}
