//! Handlers whose threads race, their corrected versions, and correct ones that look as if they
//! raced.

#![no_std]
#![no_main]
#![forbid(unsafe_code)]

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicU64, Ordering};

use device_rt::{Activation, Clock, Next, Port, SpinLock, event_handler};

/// Sends each frame back, with what `number` gives in its first four bytes.
#[inline(always)]
fn serve(port: &mut Port, mut number: impl FnMut() -> u32) -> Next {
    port.receive(|mut frame| {
        frame.write(0, number()).unwrap();
        frame.send()
    });
    Next::Sleep
}

static NEXT_PORT: AtomicU32 = AtomicU32::new(1024);

fn after(port: u32) -> u32 {
    if port == 65535 { 1024 } else { port + 1 }
}

#[event_handler]
fn allocate_by_store(port: &mut Port) -> Next {
    serve(port, || {
        let taken = NEXT_PORT.load(Acquire);
        NEXT_PORT.store(after(taken), Release);
        taken
    })
}

#[event_handler]
fn allocate_by_add(port: &mut Port) -> Next {
    serve(port, || NEXT_PORT.fetch_add(1, Relaxed))
}

#[event_handler]
fn allocate_by_exchange(port: &mut Port) -> Next {
    serve(port, || {
        let mut taken = NEXT_PORT.load(Relaxed);
        while let Err(newer) = NEXT_PORT.compare_exchange(taken, after(taken), Relaxed, Relaxed) {
            taken = newer;
        }
        taken
    })
}

#[event_handler]
fn allocate_between_locks(port: &mut Port, locks: &[SpinLock<u32>]) -> Next {
    serve(port, || {
        let copy = locks[0].with(|next| *next);
        locks[0].with(|next| *next = copy + 1);
        copy
    })
}

#[event_handler]
fn allocate_under_lock(port: &mut Port, locks: &[SpinLock<u32>]) -> Next {
    serve(port, || {
        locks[0].with(|next| core::mem::replace(next, *next + 1))
    })
}

/// The value passes through a call and the stack on its way.
#[event_handler]
fn count_by_detour(port: &mut Port, wide: &[AtomicU64]) -> Next {
    #[inline(never)]
    fn add(sum: &mut u64, more: u64) {
        *core::hint::black_box(sum) += more;
    }

    serve(port, || {
        let mut sum = wide[0].load(Relaxed);
        add(&mut sum, wide[1].load(Relaxed) + 1);
        wide[0].store(sum, Relaxed);
        sum as u32
    })
}

/// Each thread has a counter, and reads its neighbour's in the same word.
#[event_handler]
fn count_alone(cx: &Activation, port: &mut Port, narrow: &[AtomicU32]) -> Next {
    let index = cx.thread_index() as usize;
    serve(port, || {
        narrow[index].store(narrow[index].load(Relaxed) + 1, Relaxed);
        narrow[index ^ 1].load(Relaxed)
    })
}

#[event_handler]
fn stamp_last_seen(port: &mut Port, clock: &mut Clock, wide: &[AtomicU64]) -> Next {
    let mut now = clock.now().as_nanos();
    serve(port, || {
        now += 1000;
        if wide[0].load(Relaxed) < now {
            wide[0].store(now, Relaxed);
        }
        wide[1].store(wide[1].load(Relaxed).max(now), Relaxed);
        0
    })
}

/// An item is changed and put back in the pool, perhaps in a place that other threads have used
/// since.
#[event_handler]
fn borrow_from_pool(port: &mut Port) -> Next {
    static POOL: SpinLock<(usize, [u32; 4])> = SpinLock::new((4, [0, 1 << 16, 2 << 16, 3 << 16]));
    serve(port, || {
        let item = POOL.with(|(len, items)| {
            *len -= 1;
            items[*len]
        });
        POOL.with(|(len, items)| {
            items[*len] = item + 1;
            *len += 1;
        });
        item
    })
}

/// A ring from thread 0 to thread 1, which panics on a message that is out of turn.
#[inline(always)]
fn pass_on(cx: &Activation, port: &mut Port, load: Ordering, store: Ordering) -> Next {
    static SLOTS: [AtomicU32; 4] = [const { AtomicU32::new(u32::MAX) }; 4];
    static PUT: AtomicU32 = AtomicU32::new(0);
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    serve(port, || {
        let (put, taken) = (PUT.load(load), TAKEN.load(load));
        if cx.thread_index() == 0 && put - taken < 4 {
            SLOTS[put as usize % 4].store(put, Relaxed);
            PUT.store(put + 1, store);
        } else if cx.thread_index() == 1 && put != taken {
            let message = SLOTS[taken as usize % 4].load(Relaxed);
            TAKEN.store(taken + 1, store);
            assert!(message == taken, "a message is out of turn");
        }
        taken
    })
}

#[event_handler]
fn pass_on_unfenced(cx: &Activation, port: &mut Port) -> Next {
    pass_on(cx, port, Relaxed, Relaxed)
}

#[event_handler]
fn pass_on_fenced(cx: &Activation, port: &mut Port) -> Next {
    pass_on(cx, port, Acquire, Release)
}

#[inline(always)]
fn transfer(from: &SpinLock<u32>, to: &SpinLock<u32>) -> u32 {
    from.with(|from| {
        *from = from.wrapping_sub(1);
        to.with(|to| *to = to.wrapping_add(1));
        *from
    })
}

#[event_handler]
fn lock_in_any_order(cx: &Activation, port: &mut Port, locks: &[SpinLock<u32>]) -> Next {
    let own = cx.thread_index() as usize % 2;
    serve(port, || transfer(&locks[own], &locks[1 - own]))
}

#[event_handler]
fn lock_in_order(cx: &Activation, port: &mut Port, locks: &[SpinLock<u32>]) -> Next {
    let own = cx.thread_index() as usize % 2;
    serve(port, || transfer(&locks[own], &locks[own + 1]))
}

#[event_handler]
fn lock_twice(port: &mut Port, locks: &[SpinLock<u32>]) -> Next {
    serve(port, || transfer(&locks[0], &locks[0]))
}

/// Takes a hand-written lock twice. It tests the word before it exchanges it, and may count its
/// tries.
#[event_handler]
fn exchange_twice(narrow: &[AtomicU32], counts_tries: u32) -> Next {
    for _ in 0..2 {
        while narrow[0].load(Relaxed) != 0
            || narrow[0].compare_exchange(0, 7, Acquire, Relaxed).is_err()
        {
            if counts_tries != 0 {
                narrow[1].fetch_add(1, Relaxed);
            }
        }
    }
    Next::Finish
}

/// Never returns, and spends nearly all its time under a lock that it keeps freeing.
#[event_handler]
fn relock(locks: &[SpinLock<u32>]) -> Next {
    loop {
        locks[0].with(|value| (0..50).for_each(|step| *value = core::hint::black_box(step)));
    }
}

/// Sets a word by a swap, and waits for the host to clear it.
#[event_handler]
fn ask_and_wait(narrow: &[AtomicU32]) -> Next {
    if narrow[0].swap(1, Acquire) == 0 {
        while narrow[0].load(Acquire) != 0 {}
    }
    Next::Finish
}

/// Keeps a lock until the host sets a word.
#[event_handler]
fn hold(locks: &[SpinLock<u32>], narrow: &[AtomicU32]) -> Next {
    locks[0].with(|_| while narrow[1].load(Acquire) == 0 {});
    Next::Finish
}

/// Takes that lock once the host sets another word.
#[event_handler]
fn take_later(locks: &[SpinLock<u32>], narrow: &[AtomicU32]) -> Next {
    while narrow[0].load(Acquire) == 0 {}
    locks[0].with(|_| Next::Finish)
}
