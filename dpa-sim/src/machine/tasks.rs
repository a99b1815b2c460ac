//! Command queues. How NVIDIA's dispatcher hands out tasks is not known, so each is a call that
//! nobody waits for.

use std::collections::VecDeque;

use super::Machine;
use crate::clock;
use crate::ids::{ProcessId, ThreadId};
use crate::refusal::Result;
use crate::rtos::{Function, Identity, State};

/// The virtual time that one poll of a queue takes. If it took none, a host that polls would wait
/// for ever.
const POLL_TIME: u64 = 100 * clock::MICROSECOND;

slotmap::new_key_type! {
    pub(crate) struct TaskQueueId;
}

pub(super) struct TaskQueue {
    process: ProcessId,
    /// The image's `flexio_hw_rpc`.
    entry: Function,
    is_running: bool,
    /// Functions and their arguments.
    waiting: VecDeque<(Function, u64)>,
    workers: Vec<Worker>,
}

#[derive(Default)]
struct Worker {
    /// The thread id and the statistics account that the worker's tasks run under, assigned at its
    /// first task.
    identity: Option<Identity>,
    task: Option<ThreadId>,
}

impl TaskQueue {
    fn is_empty(&self) -> bool {
        self.waiting.is_empty() && self.workers.iter().all(|worker| worker.task.is_none())
    }
}

impl Machine {
    pub(crate) fn create_task_queue(
        &mut self,
        process: ProcessId,
        entry: Function,
        workers: usize,
        is_running: bool,
    ) -> TaskQueueId {
        self.task_queues.insert(TaskQueue {
            process,
            entry,
            is_running,
            waiting: VecDeque::new(),
            workers: (0..workers).map(|_| Worker::default()).collect(),
        })
    }

    /// Ends the tasks that run, and drops those that wait.
    pub(crate) fn destroy_task_queue(&mut self, id: TaskQueueId) {
        let queue = self.task_queues.remove(id);
        for worker in queue.into_iter().flat_map(|queue| queue.workers) {
            worker
                .task
                .inspect(|&task| self.kernel().destroy_thread(task));
        }
    }

    pub(crate) fn add_task(&mut self, id: TaskQueueId, key: usize, argument: u64) -> Result {
        let process = self.task_queues[id].process;
        let function = self.rtos.processes[process].app.function(key)?;
        self.task_queues[id].waiting.push_back((function, argument));
        self.pace.last_call = self.board.now;
        self.start_tasks(id)
            .inspect_err(|_| _ = self.task_queues[id].waiting.pop_back())
    }

    pub(crate) fn run_task_queue(&mut self, id: TaskQueueId) -> Result {
        self.task_queues[id].is_running = true;
        self.pace.last_call = self.board.now;
        self.start_tasks(id)
    }

    /// Runs for up to [`POLL_TIME`], and returns whether every task has finished. Fails if the
    /// remaining tasks cannot start.
    pub(crate) fn poll_task_queue(&mut self, id: TaskQueueId) -> Result<bool> {
        self.run_until(POLL_TIME, |machine| machine.task_queues[id].is_empty());
        let is_empty = self.task_queues[id].is_empty();
        if !is_empty {
            self.start_tasks(id)?;
        }
        Ok(is_empty)
    }

    /// If `thread` ran a task that has now ended, destroys the thread and gives its worker the next
    /// task.
    pub(super) fn finish_task(&mut self, thread: ThreadId) {
        if self.rtos.threads[thread].state == State::Waiting {
            return;
        }
        let found = self.task_queues.iter_mut().find_map(|(id, queue)| {
            let mut tasks = queue.workers.iter_mut().map(|worker| &mut worker.task);
            tasks.find_map(|task| task.take_if(|task| *task == thread).map(|_| id))
        });
        if let Some(id) = found {
            // Pending events may refer to the thread, so apply them before it is destroyed.
            self.apply_events();
            self.kernel().destroy_thread(thread);
            // A task that cannot start stays at the front, and the host's next poll returns the
            // error.
            let _ = self.start_tasks(id);
        }
    }

    fn start_tasks(&mut self, id: TaskQueueId) -> Result {
        let queue = &mut self.task_queues[id];
        let mut kernel = crate::rtos::Kernel {
            rtos: &mut self.rtos,
            board: &mut self.board,
        };
        kernel.check_alive(queue.process)?;
        let is_stopped = kernel.board.memories[queue.process].is_dead;
        crate::refusal::require!(!is_stopped, "the process has ended");
        let workers = queue.workers.iter_mut();
        for worker in workers.filter(|worker| queue.is_running && worker.task.is_none()) {
            let Some((function, argument)) = queue.waiting.front() else {
                break;
            };
            let mut arguments = argument.to_le_bytes().to_vec();
            arguments.resize(function.packing.size.max(arguments.len()), 0);
            let identity = *worker.identity.get_or_insert_with(|| {
                kernel.new_identity(queue.process, Some("command queue worker"))
            });
            let (task, _) = kernel.start_call(
                queue.process,
                &queue.entry,
                function,
                &arguments,
                Some(identity),
            )?;
            worker.task = Some(task);
            queue.waiting.pop_front();
        }
        Ok(())
    }
}
