//! Handlers that read the clock, set timers, or poll the time.

#![no_std]
#![no_main]
#![forbid(unsafe_code)]

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use device_rt::time::{self, Duration, Instant};
use device_rt::{Clock, Next, Port, SendQueue, SpinLock, Timer, event_handler};

/// Sends one frame when it starts, and one after each of `waits`, in microseconds.
#[event_handler]
fn wait(tx: &mut SendQueue, timer: &mut Timer, waits: &[u64], #[state] done: &mut usize) -> Next {
    if timer.deadline().is_none() {
        assert_eq!(timer.take_expirations(), u64::from(*done > 0));
        tx.send(&[1; 60]).unwrap();
        let Some(&wait) = waits.get(*done) else {
            return Next::Finish;
        };
        timer.wake_after(Duration::from_micros(wait));
        *done += 1;
    }
    Next::Sleep
}

/// Counts the periods that have passed, while it reflects frames. A frame of zeros cancels.
#[event_handler]
fn tick(
    port: &mut Port,
    timer: &mut Timer,
    micros: u64,
    ticks: &[AtomicU64],
    #[state] is_started: &mut u8,
) -> Next {
    if core::mem::replace(is_started, 1) == 0 {
        timer.wake_every(Duration::from_micros(micros));
    }
    ticks[0].fetch_add(timer.take_expirations(), Relaxed);
    port.receive(|frame| {
        if frame.bytes()[0] == 0 {
            timer.cancel();
        }
        frame.send()
    });
    Next::Sleep
}

/// Counts how often the clock, and then `rdtime`, is behind another thread's earlier reading.
#[event_handler]
fn compare(clock: &mut Clock, latest: &[SpinLock<[u64; 4]>], #[state] rounds: &mut u32) -> Next {
    latest[0].with(|[instant, counter, instants_behind, counters_behind]| {
        let now = (clock.now(), time::micros());
        *instants_behind += u64::from(now.0 < Instant::from_nanos(*instant));
        *counters_behind += u64::from(now.1 < *counter);
        (*instant, *counter) = (now.0.as_nanos(), now.1);
    });
    *rounds += 1;
    if *rounds < 300 {
        Next::Again
    } else {
        Next::Finish
    }
}

/// Copies each frame, and sends it after as many milliseconds as its first byte says. It never
/// sleeps.
#[event_handler]
fn delay_by_polling(
    port: &mut Port,
    #[state([None; 8])] held: &mut [Option<(u64, [u8; 60])>; 8],
) -> Next {
    port.receive(|frame| {
        if let Some((place, bytes)) = held
            .iter_mut()
            .find(|place| place.is_none())
            .zip(frame.bytes().first_chunk())
        {
            *place = Some((time::micros() + 1000 * u64::from(bytes[0]), *bytes));
        }
        frame.discard()
    });
    for place in held {
        if let Some((_, bytes)) = place.take_if(|(due, _)| *due <= time::micros()) {
            port.sender().send(&bytes).unwrap();
        }
    }
    Next::Again
}

/// Answers each frame with 5000, as fast as its queue has room.
#[event_handler]
fn amplify(port: &mut Port, #[state] left: &mut u32) -> Next {
    port.receive(|frame| {
        *left += 5000;
        frame.discard()
    });
    while *left > 0 && port.sender().send(&[1; 60]).is_ok() {
        *left -= 1;
    }
    Next::Sleep
}

/// Reflects a frame, and sends another ten milliseconds later.
#[event_handler]
fn follow_up(port: &mut Port, timer: &mut Timer) -> Next {
    if timer.take_expirations() > 0 {
        port.sender().send(&[2; 60]).unwrap();
    }
    port.receive(|frame| {
        timer.wake_after(Duration::from_millis(10));
        frame.send()
    });
    Next::Sleep
}

/// Polls, and drops every frame.
#[event_handler]
fn sink(port: &mut Port) -> Next {
    port.receive(|frame| frame.discard());
    Next::Again
}
