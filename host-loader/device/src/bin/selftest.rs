//! One entry point for each step of `host-loader selftest`. Each reports what it saw, and the host
//! checks that.

#![no_std]
#![no_main]
#![deny(unsafe_code)]

#[path = "../measure.rs"]
mod measure;

use core::hint::black_box;
use core::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use core::sync::atomic::{AtomicU32, AtomicU64};

use device_rt::rdma::{QueuePair, RemoteRegion, State};
use device_rt::time::Duration;
use device_rt::{
    Activation, Checksums, Clock, HostSlice, Next, Port, SpinLock, Timer, Window, event_handler,
    info, rpc, time,
};
use dpa_selftest::*;

#[rpc]
fn subtract(from: u64, amount: u64) -> u64 {
    from.wrapping_sub(amount)
}

/// Gives a word of `.rodata`, `.data` and `.bss`, and changes the last two.
#[rpc]
fn statics() -> [u64; 3] {
    static CONSTANT: u64 = STATIC_SEED;
    static INITIALISED: AtomicU64 = AtomicU64::new(STATIC_SEED);
    static CLEARED: AtomicU64 = AtomicU64::new(0);
    let step = |variable: &AtomicU64| {
        let value = variable.load(Relaxed);
        variable.store(value.wrapping_add(1), Relaxed);
        value
    };
    [*black_box(&CONSTANT), step(&INITIALISED), step(&CLEARED)]
}

#[rpc]
fn compute(seed: u64, rounds: u32) -> u64 {
    mix(seed, rounds)
}

/// Gives how many words of a large local array kept their values.
#[rpc]
fn fill_stack() -> u64 {
    let mut words = [0u64; STACK_WORDS];
    words
        .iter_mut()
        .zip(1..)
        .for_each(|(word, value)| *word = value);
    black_box(&words)
        .iter()
        .zip(1..)
        .filter(|&(&word, value)| word == value)
        .count() as u64
}

#[rpc]
fn count_time(rounds: u32) -> Elapsed {
    let read = || [time::cycles(), time::micros(), time::instructions()];
    let before = read();
    (0..rounds).for_each(|round| _ = black_box(round));
    let after = read();
    let [cycles, micros, instructions] =
        core::array::from_fn(|index| after[index].wrapping_sub(before[index]));
    Elapsed {
        cycles,
        micros,
        instructions,
    }
}

#[rpc]
fn read_context() -> [u64; 5] {
    #[expect(unsafe_code, reason = "safe code has no use for these fields")]
    // SAFETY: the context outlasts the call, and nothing writes to it meanwhile.
    let context = unsafe { &*device_rt::raw::context() };
    [
        context.outbox_base,
        context.window_config_base,
        context.window_config_log_size.into(),
        context.window_msbs.into(),
        context.window_log_size.into(),
    ]
}

/// Exchanges two slices of host memory, with one window.
#[rpc]
fn exchange_in_turn(window: &mut Window, left: &HostSlice<u64>, right: &HostSlice<u64>) {
    for index in 0..left.len().min(right.len()) {
        let (from_left, from_right) = (window.bind(left).get(index), window.bind(right).get(index));
        window.bind(left).set(index, from_right);
        window.bind(right).set(index, from_left);
    }
}

/// The same, with a window on each.
#[rpc]
fn exchange(
    first: &mut Window,
    second: &mut Window,
    left: &HostSlice<u64>,
    right: &HostSlice<u64>,
) {
    let (mut left, mut right) = (first.bind(left), second.bind(right));
    for index in 0..left.len().min(right.len()) {
        let (from_left, from_right) = (left.get(index), right.get(index));
        left.set(index, from_right);
        right.set(index, from_left);
    }
}

#[rpc]
fn chatter() {
    for line in 0..LOG_LINES {
        info!("line {line}");
    }
}

/// Tries the atomic swap, add, AND and OR in each width. Gives the value that each found, and then
/// the final value.
#[rpc]
fn amos(narrow: &[AtomicU32], wide: &[AtomicU64]) -> [[u64; 5]; 2] {
    macro_rules! each {
        ($word:expr) => {
            [
                $word.swap(0b0101, SeqCst),
                $word.fetch_add(1, SeqCst),
                $word.fetch_and(0b0011, SeqCst),
                $word.fetch_or(0b1000, SeqCst),
                $word.load(SeqCst),
            ]
        };
    }
    match (narrow, wide) {
        ([narrow], [wide]) => [each!(narrow).map(u64::from), each!(wide)],
        _ => Default::default(),
    }
}

#[rpc]
fn give_up(code: u32) {
    panic!("on purpose, with {code}");
}

/// Tells the host how often it has run.
#[event_handler]
fn sleeper(window: &mut Window, runs: &HostSlice<u64>, #[state] count: &mut u64) -> Next {
    *count += 1;
    window.bind(runs).set(0, *count);
    Next::Sleep
}

#[event_handler]
fn repeater(window: &mut Window, runs: &HostSlice<u64>, #[state] count: &mut u64) -> Next {
    *count += 1;
    window.bind(runs).set(0, *count);
    if *count < ROUNDS {
        Next::Again
    } else {
        Next::Finish
    }
}

/// Answers 1 once it has read the question. It then polls the question for up to a second, and
/// answers with its new value.
#[event_handler]
fn poller(window: &mut Window, question: &HostSlice<u64>, answer: &HostSlice<u64>) -> Next {
    let (start, old) = (time::micros(), window.bind(question).get(0));
    window.bind(answer).set(0, 1);
    let polled = window.bind(question);
    while polled.get(0) == old && time::micros().wrapping_sub(start) < 1_000_000 {}
    let new = polled.get(0);
    window.bind(answer).set(0, new);
    Next::Finish
}

/// Waits for the host to set `go`, so that all the adders run at once, and then adds to both
/// counts.
#[event_handler]
fn adder(
    cx: &Activation,
    go: &[AtomicU32],
    atomic: &[AtomicU64],
    locked: &[SpinLock<u64>],
    #[state] done: &mut u64,
) -> Next {
    let ([go], [atomic], [locked]) = (go, atomic, locked) else {
        return Next::Finish;
    };
    if go.load(Acquire) != 0 {
        let _ = cx.work(|| {
            atomic.fetch_add(1, Relaxed);
            locked.with(|count| *count += 1);
            *done += 1;
            *done < ADDITIONS
        });
    }
    if *done < ADDITIONS {
        Next::Again
    } else {
        Next::Finish
    }
}

/// The length of frame `number`, and its bytes. Consecutive frames differ in both.
fn frame(header: &[u8; 14], number: u64) -> (usize, impl Iterator<Item = u8>) {
    let len = 64 + number as usize * 37 % 400;
    (
        len,
        header
            .iter()
            .copied()
            .chain((number..).map(|byte| byte as u8))
            .take(len),
    )
}

/// Once the host sets `go`, sends a burst of frames each time the previous burst has come back.
#[event_handler]
fn looper(
    port: &mut Port,
    header: [u8; 14],
    go: &[AtomicU32],
    result: &[SpinLock<Tally>],
    #[state] tally: &mut Tally,
    #[state] sent: &mut u64,
) -> Next {
    port.receive(|received| {
        let (_, expected) = frame(&header, tally.intact + tally.damaged);
        tally.compressed += u64::from(received.metadata().is_compressed());
        *if received.bytes().iter().copied().eq(expected) {
            &mut tally.intact
        } else {
            &mut tally.damaged
        } += 1;
        received.discard()
    });
    result
        .iter()
        .for_each(|result| result.with(|result| *result = *tally));

    let may_send = go.iter().all(|go| go.load(Acquire) != 0);
    let until = FRAMES.min((tally.intact / BURST + 1) * BURST);
    while may_send && *sent < until {
        let (len, bytes) = frame(&header, *sent);
        let fill = |buffer: &mut [u8]| {
            buffer
                .iter_mut()
                .zip(bytes)
                .for_each(|(place, byte)| *place = byte)
        };
        if port.sender().build(len, Checksums::Keep, fill).is_err() {
            break;
        }
        *sent += 1;
    }
    Next::Sleep
}

/// Once `near` is connected to `far`, writes to `target`, reads that back, and sends a message.
#[event_handler]
fn transfer(
    near: &mut QueuePair,
    far: &mut QueuePair,
    target: RemoteRegion,
    window: &mut Window,
    result: &HostSlice<Transfers>,
    #[state] transfers: &mut Transfers,
    #[state] posted: &mut bool,
) -> Next {
    const READ: u64 = 1;
    if !*posted && near.state() == State::Ready {
        let mut sender = near.sender();
        *posted = sender
            .write(target.at(0), &RDMA_BYTES)
            .tag(0)
            .post()
            .is_ok()
            && sender
                .read(target.at(0), RDMA_BYTES.len())
                .tag(READ)
                .post()
                .is_ok()
            && sender.send(&RDMA_BYTES).tag(0).post().is_ok();
    }
    let mut sender = near.sender();
    while let Some(completion) = sender.completion() {
        match completion.result() {
            Ok(bytes) if completion.tag() != READ || bytes == RDMA_BYTES => transfers.right += 1,
            Ok(_) => transfers.wrong += 1,
            Err(error) if transfers.syndrome == 0 => transfers.syndrome = error.syndrome.0.into(),
            Err(_) => {}
        }
    }
    let mut receiver = far.receiver();
    while let Some(message) = receiver.receive() {
        *if message.bytes() == RDMA_BYTES {
            &mut transfers.right
        } else {
            &mut transfers.wrong
        } += 1;
    }
    window.bind(result).set(0, *transfers);
    Next::Sleep
}

/// Polls until the host sets `go`, so that all the timekeepers are running on different execution
/// units. It then compares the clock with `rdtime`.
#[event_handler]
fn timekeeper(clock: &mut Clock, go: &[AtomicU32], readings: &[SpinLock<Readings>]) -> Next {
    if go[0].load(Acquire) == 0 {
        return Next::Again;
    }
    let first = (clock.now(), time::micros());
    for _ in 0..ROUNDS {
        readings[0].with(|seen| {
            let (now, counter) = (clock.now(), time::micros());
            seen.clock_reversals += u64::from(now < seen.clock);
            seen.counter_skew = seen.counter_skew.max(seen.counter.saturating_sub(counter));
            (seen.clock, seen.counter) = (now, counter);
        });
    }
    let last = (clock.now(), time::micros());
    readings[0].with(|seen| {
        seen.nanos += (last.0 - first.0).as_nanos() as u64;
        seen.micros += last.1 - first.1;
    });
    Next::Finish
}

#[event_handler]
fn waiter(
    timer: &mut Timer,
    window: &mut Window,
    report: &HostSlice<Waits>,
    #[state] waits: &mut Waits,
) -> Next {
    waits.activations += 1;
    if timer.take_expirations() > 0 {
        waits.late_nanos = waits
            .late_nanos
            .max((timer.recent() - waits.deadline).as_nanos() as u64);
        waits.done += 1;
    }
    let Some(&wait) = WAITS_MICROS.get(waits.done as usize) else {
        window.bind(report).set(0, *waits);
        return Next::Finish;
    };
    if timer.deadline().is_none() {
        waits.deadline = timer.now() + Duration::from_micros(wait);
        timer.wake_at(waits.deadline);
    }
    Next::Sleep
}
