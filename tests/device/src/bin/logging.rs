//! Logs in every way that there is.

#![no_std]
#![no_main]
#![forbid(unsafe_code)]

use core::net::Ipv4Addr;

use device_rt::log::Mac;
use device_rt::{Activation, Next, Port, debug, error, event_handler, info, rpc, trace, warn};

/// Logs `lines` numbered lines in each of `rounds` activations.
#[event_handler]
fn chatter(cx: &Activation, lines: u32, rounds: u32, #[state] round: &mut u32) -> Next {
    if *round == rounds {
        return Next::Sleep;
    }
    for line in 0..lines {
        info!("{} {}", cx.thread_index(), *round * lines + line);
    }
    *round += 1;
    Next::Again
}

#[event_handler]
fn farewell(cx: &Activation) -> Next {
    if cx.is_last() {
        info!("goodbye");
    }
    Next::Sleep
}

/// Fills both rings, and panics.
#[event_handler]
fn doomed(lines: u32, #[state] round: &mut u32) -> Next {
    *round += 1;
    (0..lines).for_each(|line| info!("round {round} line {line}"));
    assert!(*round < 8, "enough");
    Next::Again
}

#[event_handler]
fn noisy_reflector(port: &mut Port) -> Next {
    port.receive(|mut frame| {
        info!("{} bytes", frame.len());
        let _ = frame.swap_macs();
        frame.send()
    });
    Next::Sleep
}

#[rpc]
fn levels() {
    error!("error");
    warn!("warn");
    info!("info");
    debug!("debug");
    trace!("trace");
    info!(stream: "rx", "rx info");
    debug!(stream: "rx::deep", "deep debug");
    debug!(stream: "rxq", "rxq debug");
}

#[rpc]
fn formats(n: i64) {
    let (small, byte, name) = (n as i16, n as u8, if n < 0 { "minus" } else { "plus" });
    info!("{n} {small} {byte} {} {}", n as u64, n as i32);
    info!("{n:x} {small:#X} {byte:#010b} {:o} {0:#x}", n as i8);
    info!("[{small:8}] [{small:<8}] [{small:*^9}] [{small:+08}] [{byte:+}]");
    info!(
        "{1} {0:?} {0} {{{word:>7}}} {name:?} [{1:6}]",
        'é',
        n < 0,
        word = name
    );
    info!(
        "{} {:>18}",
        Ipv4Addr::from(n as u32),
        Mac([2, 0, 0xab, 0, 1, byte])
    );
    info!("\"a\\b\"\n\x1b[2J{}{}", '\x07', "\r");
}

#[rpc]
fn fail(code: u32) {
    error!("about to fail with {code}");
    panic!("failed")
}

/// The instructions that a call with two integers takes.
#[rpc]
fn cost(a: u64, b: u32) -> u64 {
    #[inline(never)]
    fn logs(a: u64, b: u32) {
        info!("{a} {b}");
    }
    #[inline(never)]
    fn measure(call: fn(u64, u32), a: u64, b: u32) -> u64 {
        let before = device_rt::time::instructions();
        call(a, b);
        device_rt::time::instructions() - before
    }
    let measure = |call| measure(core::hint::black_box(call), a, b);
    measure(logs) - measure(|_, _| ())
}

#[rpc]
fn to_the_facade(number: u32) {
    warn!(stream: "facade", "number {number}");
    info!(stream: "facade", "more than the logger wants");
}
