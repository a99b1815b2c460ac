//! Threads that share locks, structs with atomics, and a published table.

#![no_std]
#![no_main]
#![forbid(unsafe_code)]

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use device_rt::{Activation, Next, Port, Published, SpinLock, event_handler, rpc};
use test_programs::sharing::{Account, Backend};

fn count_round(done: &mut u32, rounds: u32) -> Next {
    *done += 1;
    if *done < rounds {
        Next::Again
    } else {
        Next::Finish
    }
}

#[event_handler]
fn visit(accounts: &[SpinLock<Account>], rounds: u32, #[state] done: &mut u32) -> Next {
    for account in accounts {
        account.with(|account| {
            assert_eq!(account.weight, account.limits[5].into(), "half a change");
            account.visits += 1;
        });
    }
    count_round(done, rounds)
}

/// Counts each visit in the account, or else as missed.
#[event_handler]
fn try_visit(
    accounts: &[SpinLock<Account>],
    missed: &[AtomicU64],
    rounds: u32,
    #[state] done: &mut u32,
) -> Next {
    let visited = accounts[0].try_with(|account| {
        assert!(accounts[0].try_with(|_| ()).is_none());
        account.visits += 1;
    });
    missed[0].fetch_add(visited.is_none().into(), Relaxed);
    count_round(done, rounds)
}

#[event_handler]
fn weigh(cx: &Activation, backends: &[Backend], rounds: u32, #[state] done: &mut u32) -> Next {
    for backend in backends {
        let weight = u64::from(backend.weight.load(Relaxed)) * backend.factor;
        backend.totals.weight.fetch_add(weight, Relaxed);
        backend.totals.by_parity[cx.thread_index() as usize % 2].fetch_add(1, Relaxed);
    }
    count_round(done, rounds)
}

/// Version `n` is `n % 7 + 1` copies of `n`. Panics at any other table, or at one older than
/// `floor[0]`, the version that the host believes every thread has reached.
#[event_handler]
fn follow(table: &Published<u64>, floor: &[AtomicU64], #[state] seen: &mut u64) -> Next {
    for _ in 0..8 {
        let announced = table.version();
        table.read(|rows| {
            let version = rows[0];
            assert!(version >= announced.max(*seen), "time went backwards");
            assert_eq!(rows.len() as u64, version % 7 + 1);
            assert!(rows.iter().all(|&row| row == version), "a torn table");
            assert!(floor[0].load(Relaxed) <= version, "a retired table");
            *seen = version;
        });
    }
    Next::Again
}

/// Starts and ends many short reads, so that a replacement often lands while one is starting or
/// ending.
#[event_handler]
fn glance(table: &Published<u64>) -> Next {
    for _ in 0..100 {
        assert_eq!(table.read(|rows| rows[0]), 7);
    }
    Next::Again
}

/// Stays inside one read until `cells[1]` is set, and then adds the rows to `cells[2]`.
#[event_handler]
fn dwell(table: &Published<u64>, cells: &[AtomicU64]) -> Next {
    table.read(|rows| {
        cells[0].fetch_add(1, Relaxed);
        while cells[1].load(Relaxed) == 0 {}
        cells[2].fetch_add(rows.iter().sum(), Relaxed);
    });
    Next::Finish
}

#[rpc]
fn sum(table: &Published<u64>) -> u64 {
    table.read(|rows| rows.iter().sum())
}

/// Sends frames back if there are three rows and two backends.
#[event_handler]
fn sized(port: &mut Port, table: &Published<u64>, backends: &[Backend]) -> Next {
    let fits = table.read(|rows| rows == [0; 3]) && backends.len() == 2;
    port.receive(
        |frame| match fits && backends[1].totals.by_parity[1].load(Relaxed) == 0 {
            true => frame.send(),
            false => frame.discard(),
        },
    );
    Next::Sleep
}
