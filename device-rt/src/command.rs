//! A command queue's threads: one dispatcher, which hands each batch to a worker that is idle.

use dpa_abi::command::{Batch, Task};
use dpa_abi::descriptor::Call;
use dpa_abi::{DeviceAddress, SpinLock};

use crate::thread::Thread;
use crate::{FromHost, Waker};

/// Lets the host run this program's [`rpc`](crate::rpc) functions as tasks of a `CommandQueue`,
/// many at once and without waiting for each.
///
/// It adds two handlers to the program, `command_dispatcher` and `command_worker`.
///
/// ```
/// use core::sync::atomic::{AtomicU64, Ordering};
///
/// device_rt::command_queue!();
///
/// #[device_rt::rpc]
/// fn accumulate(total: &[AtomicU64], amount: u64) {
///     total[0].fetch_add(amount, Ordering::Relaxed);
/// }
/// ```
#[macro_export]
macro_rules! command_queue {
    () => {
        const _: () = {
            use $crate::abi::command::{Batch, Task};
            use $crate::{FromHost, HostSlice, Next, SpinLock, Waker, Window};

            #[$crate::event_handler]
            fn command_dispatcher(
                queue: &mut FromHost<Task>,
                batches: &[SpinLock<Batch>],
                tasks: &[SpinLock<Task>],
                workers: &[Waker],
                window: &mut Window,
                finished: &HostSlice<u64>,
                #[state] handed_out: &mut u64,
                #[state] reported: &mut u64,
            ) -> Next {
                let oldest =
                    $crate::__private::dispatch(queue, batches, tasks, workers, handed_out);
                if oldest != ::core::mem::replace(reported, oldest) {
                    window.bind(finished).set(0, oldest);
                }
                Next::Sleep
            }

            #[$crate::event_handler]
            fn command_worker(
                index: u64,
                batches: &[SpinLock<Batch>],
                tasks: &[SpinLock<Task>],
                dispatcher: &Waker,
            ) -> Next {
                // SAFETY: only the host library makes tasks, and this handler has no window.
                unsafe { $crate::__private::work(index as usize, batches, tasks, dispatcher) };
                Next::Sleep
            }
        };
    };
}

/// Gives each idle worker a batch, copied into that worker's share of `tasks`. Returns the number
/// of the oldest task that has not finished.
pub fn dispatch(
    queue: &mut FromHost<Task>,
    batches: &[SpinLock<Batch>],
    tasks: &[SpinLock<Task>],
    workers: &[Waker],
    handed_out: &mut u64,
) -> u64 {
    let mut oldest = u64::MAX;
    let shares = tasks.chunks(tasks.len() / batches.len());
    for ((shared, share), worker) in batches.iter().zip(shares).zip(workers) {
        let mut batch = shared.with(|batch| *batch);
        if batch.len == 0 {
            batch.first = *handed_out;
            for place in share {
                let Some(task) = queue.receive() else { break };
                place.with(|place| *place = task);
                batch.len += 1;
            }
            if batch.len != 0 {
                *handed_out += batch.len;
                shared.with(|shared| *shared = batch);
                worker.wake();
            }
        }
        oldest = oldest.min(batch.first);
    }
    oldest
}

/// Runs the batch of the worker `index`, if it has one.
///
/// # Safety
///
/// Each task holds the address of an RPC's stub, and slots laid out for it. No window is in use.
pub unsafe fn work(
    index: usize,
    batches: &[SpinLock<Batch>],
    tasks: &[SpinLock<Task>],
    dispatcher: &Waker,
) {
    #[repr(C)]
    struct Arguments<S>(Call, S);

    let len = batches[index].with(|batch| batch.len as usize);
    if len == 0 {
        return;
    }
    // A task's logs and panics are reported through this thread's block.
    let call = Call {
        thread: DeviceAddress(core::ptr::from_ref(Thread::current()) as u64),
        ..Call::default()
    };
    for task in &tasks[index * (tasks.len() / batches.len())..][..len] {
        let (function, mut arguments) =
            task.with(|task| (task.function as usize, Arguments(call, task.slots)));
        // SAFETY: passed on from the caller.
        unsafe {
            let stub =
                core::mem::transmute::<usize, unsafe extern "C" fn(*mut u8) -> u64>(function);
            stub((&raw mut arguments).cast());
        }
    }
    batches[index].with(|batch| batch.len = 0);
    dispatcher.wake();
}
