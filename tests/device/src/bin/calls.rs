//! Calls, shared slices, windows and crashes.

#![no_std]
#![no_main]
#![forbid(unsafe_code)]

use core::sync::atomic::{AtomicU32, AtomicU64, Ordering};

use device_rt::{Activation, HostSlice, Next, SpinLock, Window, event_handler, rpc};
use test_programs::calls::{Stripe, Summary};

#[rpc]
fn mix(a: u8, b: i64, c: [u16; 3], d: i16) -> i32 {
    i32::from(a) + b as i32 + c.iter().map(|&c| i32::from(c)).sum::<i32>() + i32::from(d)
}

#[rpc]
fn summarise(values: &[u32]) -> Summary {
    let mut summary = Summary {
        sum: 0,
        least: u32::MAX,
        most: 0,
        by_remainder: [0; 4],
    };
    for &value in values {
        summary.sum += u64::from(value);
        summary.least = summary.least.min(value);
        summary.most = summary.most.max(value);
        summary.by_remainder[value as usize % 4] += 1;
    }
    summary
}

/// Named like the stub's own variables, which must not shadow it.
#[rpc]
fn block(body: u64) -> u64 {
    !body
}

/// Holds both entities at once.
#[rpc]
fn copy_reversed(
    first: &mut Window,
    second: &mut Window,
    from: &HostSlice<u32>,
    to: &HostSlice<u32>,
) {
    let (from, mut to) = (first.bind(from), second.bind(to));
    for index in 0..from.len() {
        to.set(from.len() - 1 - index, from.get(index));
    }
}

/// Answers each of the host's questions with its square, all in one activation.
#[event_handler]
fn square(
    first: &mut Window,
    second: &mut Window,
    question: &HostSlice<u64>,
    answer: &HostSlice<u64>,
    rounds: u64,
) -> Next {
    let (question, mut answer) = (first.bind(question), second.bind(answer));
    for round in 1..=rounds {
        while question.get(0) != round {}
        answer.set(0, round * round);
    }
    Next::Finish
}

/// Adds a pattern of its own to every counter, a budget's worth at a time.
#[event_handler]
fn accumulate(
    cx: &Activation,
    table: &[AtomicU64],
    weight: u64,
    #[state] done: &mut usize,
) -> Next {
    let next = cx.work(|| {
        // Each thread starts at another index, so that their accesses interleave.
        let index = (*done + 511 * cx.thread_index() as usize) % table.len();
        table[index].fetch_add(weight * index as u64 + 1, Ordering::Relaxed);
        *done += 1;
        *done < table.len()
    });
    if next == Next::Sleep {
        Next::Finish
    } else {
        next
    }
}

/// Increments every word of every stripe, for ever, and counts the stripes whose words differ.
#[event_handler]
fn churn(stripes: &[SpinLock<Stripe>], torn: &[AtomicU32]) -> Next {
    for stripe in stripes {
        stripe.with(|words| {
            if words.iter().any(|&word| word != words[0]) {
                torn[0].fetch_add(1, Ordering::Relaxed);
            }
            words.iter_mut().for_each(|word| *word += 1);
        });
    }
    Next::Again
}

/// Has far more state than stack, with a first value that is not all zeros.
#[event_handler]
fn big_state(#[state([7; 20_000])] table: &mut [u32; 20_000], sum: &[AtomicU64]) -> Next {
    table[19_999] += 1;
    sum[0].store(
        table.iter().map(|&entry| u64::from(entry)).sum(),
        Ordering::Relaxed,
    );
    Next::Sleep
}

/// Occupies its execution unit until the host sets `release`.
#[event_handler]
fn hog(window: &mut Window, release: &HostSlice<u64>) -> Next {
    let release = window.bind(release);
    while release.get(0) == 0 {}
    Next::Finish
}

#[event_handler]
fn doomed(index: u64, values: &[u32]) -> Next {
    assert!(values[index as usize] != 13, "unlucky \x1b[2J{}", values[0]);
    Next::Sleep
}

#[rpc]
fn divide(a: u64, b: u64) -> u64 {
    a / b
}

#[rpc]
fn quit(code: u8) {
    device_rt::exit(code)
}

#[rpc]
fn wait_for_host(window: &mut Window, flag: &HostSlice<u64>) {
    let flag = window.bind(flag);
    while flag.get(0) == 0 {}
}
