//! The steps that need handlers, and no traffic.

use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

use anyhow::{Result, ensure};
use dpa_host::{HostBuffer, Plain, Program, SharedSlice, SpinLock, Thread, ThreadBuilder};
use dpa_selftest::{ADDITIONS, ROUNDS};

/// Far longer than a card needs for any wait in these steps.
pub(super) const TIMEOUT: Duration = Duration::from_secs(2);

/// Waits until the value that a thread writes to `buffer` satisfies `is_ready`.
pub(super) fn await_report<T: Plain>(
    program: &Program,
    what: &str,
    buffer: &HostBuffer<T>,
    is_ready: impl Fn(&T) -> bool,
) -> dpa_host::Result<T> {
    program.wait_for(what, TIMEOUT, || Ok(Some(buffer.get(0)?).filter(&is_ready)))
}

/// Starts `count` threads of `handler`, releases them all at once through its parameter `go`, and
/// waits until they have finished. `bind` binds the other parameters.
pub(super) fn run_together(
    program: &Program,
    handler: &str,
    count: u64,
    bind: impl Fn(ThreadBuilder) -> dpa_host::Result<ThreadBuilder>,
) -> dpa_host::Result<Vec<Thread>> {
    let go = SharedSlice::<AtomicU32>::zeroed(program, 1)?;
    let start = |_| bind(program.thread(handler)?.bind("go", &go)?)?.start();
    let threads = (0..count).map(start).collect::<Result<Vec<_>, _>>()?;
    go.set(0, 1)?;
    for thread in &threads {
        thread.join(TIMEOUT)?;
    }
    Ok(threads)
}

pub(super) fn wake(program: &Program) -> Result<String> {
    // More than the wake queue holds, so that it wraps.
    const WAKES: u64 = 10;
    let runs = HostBuffer::<u64>::zeroed(program.process(), 1)?;
    let thread = program.thread("sleeper")?.bind("runs", &runs)?.start()?;
    let mut seen = await_report(program, "the thread to start", &runs, |&runs| runs != 0)?;
    for wake in 1..=WAKES {
        thread.waker().wake()?;
        seen = await_report(program, &format!("wake-up {wake}"), &runs, |&runs| {
            runs > seen
        })?;
    }
    program.wait(Duration::from_millis(20))?;
    // Spurious activations are allowed, but not continuous ones.
    ensure!(
        runs.get(0)? <= 4 * WAKES,
        "the thread runs although nothing wakes it"
    );
    Ok(format!(
        "a thread started, and slept and woke {WAKES} times"
    ))
}

pub(super) fn again(program: &Program) -> Result<String> {
    let runs = HostBuffer::<u64>::zeroed(program.process(), 1)?;
    let thread = program.thread("repeater")?.bind("runs", &runs)?.start()?;
    await_report(program, "the thread to run again", &runs, |&runs| {
        runs >= ROUNDS
    })?;
    thread.join(TIMEOUT)?;
    ensure!(
        runs.get(0)? == ROUNDS,
        "the handler ran after it had finished"
    );
    Ok(format!(
        "a thread ran {ROUNDS} times without an event, and finished"
    ))
}

pub(super) fn polling(program: &Program) -> Result<String> {
    let (old, new) = (2_u64, 3);
    let question = HostBuffer::from_slice(program.process(), &[old])?;
    let answer = HostBuffer::<u64>::zeroed(program.process(), 1)?;
    let thread = program
        .thread("poller")?
        .bind("question", &question)?
        .bind("answer", &answer)?
        .start()?;
    await_report(
        program,
        "a store of a thread that is still running",
        &answer,
        |&answer| answer != 0,
    )?;
    question.set(0, new)?;
    thread.join(TIMEOUT)?;
    ensure!(
        answer.get(0)? == new,
        "a thread that polled host memory for a second did not see it change"
    );
    Ok("the host and a running thread saw each other's stores".into())
}

pub(super) fn contention(program: &Program) -> Result<String> {
    const THREADS: u64 = 8;
    let atomic = SharedSlice::<AtomicU64>::zeroed(program, 1)?;
    let locked = SharedSlice::<SpinLock<u64>>::zeroed(program, 1)?;
    let threads = run_together(program, "adder", THREADS, |thread| {
        thread.bind("atomic", &atomic)?.bind("locked", &locked)
    })?;
    threads.into_iter().try_for_each(Thread::stop)?;

    let expected = THREADS * ADDITIONS;
    for (how, sum) in [
        ("by atomics", atomic.get(0)?),
        ("under a lock", locked.get(0)?),
    ] {
        ensure!(sum == expected, "{expected} additions {how} came to {sum}");
    }
    Ok(format!(
        "{THREADS} threads shared a counter and a lock, and lost nothing"
    ))
}
