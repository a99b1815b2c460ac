//! The litmus tests of memory models: message passing (`mp`), store buffering (`sb`), load
//! buffering (`lb`) and independent reads of independent writes (`iriw`). Each thread of a handler
//! runs its part on `x` and `y`, which start as zeros, and returns whether it saw its share of the
//! weakly ordered outcome.

#![no_std]
#![no_main]
#![forbid(unsafe_code)]

use core::hint::black_box;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicU32, Ordering, compiler_fence, fence};

use device_rt::{Next, event_handler};

/// `cells` has four words for each round: `x`, `y`, a barrier's count of threads, and the count of
/// threads whose part returned true.
#[inline(always)]
fn rounds(cells: &[AtomicU32], threads: u32, part: impl Fn(&AtomicU32, &AtomicU32) -> bool) {
    for batch in cells.as_chunks::<4>().0.as_chunks::<16>().0 {
        let arrivals = &batch[0][2];
        arrivals.fetch_add(1, SeqCst);
        while arrivals.load(SeqCst) != threads {}
        for [x, y, _, shares] in batch {
            shares.fetch_add(part(x, y).into(), Relaxed);
        }
    }
}

macro_rules! litmus {
    ($($name:ident: $($part:expr),+;)*) => {$(
        #[event_handler]
        fn $name(cells: &[AtomicU32], threads: u32, index: u32) -> Next {
            let mut indices = 0..;
            $(if indices.next() == Some(index) {
                rounds(cells, threads, $part);
            })+
            Next::Finish
        }
    )*};
}

/// What separates two accesses: a fence or, with `Relaxed`, only a compiler barrier.
#[inline(always)]
fn between(order: Ordering) {
    if order == Relaxed {
        compiler_fence(SeqCst)
    } else {
        fence(order)
    }
}

#[inline(always)]
fn write_both(first: &AtomicU32, order: Ordering, second: &AtomicU32, values: [u32; 2]) -> bool {
    first.store(values[0], Relaxed);
    between(order);
    second.store(values[1], Relaxed);
    true
}

#[inline(always)]
fn send(data: &AtomicU32, order: Ordering, flag: &AtomicU32) -> bool {
    write_both(data, order, flag, [1, 1])
}

/// Whether `flag` is set and then `data` is not.
#[inline(always)]
fn receive(flag: &AtomicU32, order: Ordering, data: &AtomicU32) -> bool {
    let flag = flag.load(Relaxed);
    between(order);
    flag > data.load(Relaxed)
}

#[inline(always)]
fn store_then_load(own: &AtomicU32, order: Ordering, other: &AtomicU32) -> bool {
    own.store(1, Relaxed);
    between(order);
    other.load(Relaxed) == 0
}

#[inline(always)]
fn load_then_store(other: &AtomicU32, order: Ordering, own: &AtomicU32) -> bool {
    let seen = other.load(Relaxed);
    between(order);
    own.store(1, Relaxed);
    // Work that does not need the value.
    (0..4).for_each(|turn| _ = black_box(turn));
    seen == 1
}

#[inline(always)]
fn send_by_atomics(data: &AtomicU32, order: Ordering, flag: &AtomicU32) -> bool {
    data.fetch_add(1, Relaxed);
    compiler_fence(SeqCst);
    flag.fetch_add(1, order);
    true
}

#[inline(always)]
fn receive_by_atomic(flag: &AtomicU32, order: Ordering, data: &AtomicU32) -> bool {
    let flag = flag.fetch_add(black_box(0), order);
    compiler_fence(SeqCst);
    flag > data.load(Relaxed)
}

#[inline(always)]
fn swap_then_load(own: &AtomicU32, order: Ordering, other: &AtomicU32) -> bool {
    own.swap(1, order) == 0 && other.load(Relaxed) == 0
}

#[inline(always)]
fn set(word: &AtomicU32) -> bool {
    word.store(1, Relaxed);
    true
}

litmus! {
    mp: |x, y| send(x, Relaxed, y), |x, y| receive(y, Relaxed, x);
    mp_writer_fenced: |x, y| send(x, Release, y), |x, y| receive(y, Relaxed, x);
    mp_reader_fenced: |x, y| send(x, Relaxed, y), |x, y| receive(y, Acquire, x);
    mp_fenced: |x, y| send(x, Release, y), |x, y| receive(y, Acquire, x);
    mp_tso: |x, y| send(x, AcqRel, y), |x, y| receive(y, AcqRel, x);
    mp_rl: |x, y| send_by_atomics(x, Release, y), |x, y| receive_by_atomic(y, Relaxed, x);
    mp_aq: |x, y| send_by_atomics(x, Relaxed, y), |x, y| receive_by_atomic(y, Acquire, x);
    mp_rl_aq: |x, y| send_by_atomics(x, Release, y), |x, y| receive_by_atomic(y, Acquire, x);
    mp_reserved: |x, y| set(x) && y.compare_exchange(0, 1, Release, Relaxed).is_ok(),
        |x, y| y.compare_exchange(1, 2, Acquire, Relaxed).is_ok() && x.load(Relaxed) == 0;
    mp_branch: |x, y| send(x, Release, y), |x, y| y.load(Relaxed) == 1 && x.load(Relaxed) == 0;
    mp_address: |x, y| send(x, Release, y), |x, y| {
        let flag = black_box(y.load(Relaxed));
        flag > black_box([x, x])[flag as usize % 2].load(Relaxed)
    };

    sb: |x, y| store_then_load(x, Relaxed, y), |x, y| store_then_load(y, Relaxed, x);
    sb_half_fenced: |x, y| store_then_load(x, SeqCst, y), |x, y| store_then_load(y, Relaxed, x);
    sb_tso: |x, y| store_then_load(x, AcqRel, y), |x, y| store_then_load(y, AcqRel, x);
    sb_fenced: |x, y| store_then_load(x, SeqCst, y), |x, y| store_then_load(y, SeqCst, x);
    sb_rl: |x, y| swap_then_load(x, Release, y), |x, y| swap_then_load(y, Release, x);
    sb_aq: |x, y| swap_then_load(x, Acquire, y), |x, y| swap_then_load(y, Acquire, x);

    lb: |x, y| load_then_store(x, Relaxed, y), |x, y| load_then_store(y, Relaxed, x);
    lb_fenced: |x, y| load_then_store(x, Release, y), |x, y| load_then_store(y, Release, x);
    lb_branch: |x, y| x.load(Relaxed) == 1 && set(y), |x, y| load_then_store(y, Release, x);

    two_writes: |x, y| write_both(x, Relaxed, y, [2, 1]), |x, y| write_both(y, Relaxed, x, [2, 1]);
    two_writes_fenced: |x, y| write_both(x, Release, y, [2, 1]), |x, y| write_both(y, Release, x, [2, 1]);

    same_word: |x, _| write_both(x, Relaxed, x, [1, 2]), |x, _| receive(x, Relaxed, x);

    iriw: |x, _| set(x), |_, y| set(y), |x, y| receive(x, Relaxed, y), |x, y| receive(y, Relaxed, x);
    iriw_fenced: |x, _| set(x), |_, y| set(y), |x, y| receive(x, Acquire, y), |x, y| receive(y, Acquire, x);
}

/// Runs until `words[4]` is set. It stores its count in `words[1]` and then `words[0]`, and panics
/// if the host's count in `words[3]` is ever ahead of that in `words[2]`.
#[event_handler]
fn count_with_host(words: &[AtomicU32], #[state] count: &mut u32) -> Next {
    for _ in 0..100 {
        *count += 1;
        write_both(&words[1], Release, &words[0], [*count; 2]);
        assert!(!receive(&words[3], Acquire, &words[2]));
    }
    if words[4].load(Relaxed) == 0 {
        Next::Again
    } else {
        Next::Finish
    }
}
