//! Handlers of every shape, in one image.

#![no_std]
#![no_main]
#![forbid(unsafe_code)]

use core::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use device_rt::{
    Activation, Next, Port, ReceiveQueue, SendQueue, Verdict, Waker, event_handler, rpc, time,
};

/// Sends each frame back, followed by the thread's index and how many it has sent before.
#[event_handler]
fn stamp(cx: &Activation, port: &mut Port, #[state] sent: &mut u32) -> Next {
    port.receive(|mut frame| {
        let end = frame.len();
        frame.resize(end + 8).unwrap();
        frame.write(end, [cx.thread_index(), *sent]).unwrap();
        *sent += 1;
        frame.send()
    });
    Next::Sleep
}

/// Counts frames, the sum of their bytes, and those that were too long.
#[event_handler]
fn sink(port: &mut ReceiveQueue, totals: &[AtomicU64]) -> Next {
    while let Some(frame) = port.receive() {
        totals[0].fetch_add(1, Relaxed);
        totals[1].fetch_add(frame.bytes().iter().copied().map(u64::from).sum(), Relaxed);
    }
    totals[2].store(port.oversized(), Relaxed);
    Next::Sleep
}

/// Sends frames back unless paused. While paused, each activation sends a frame of its own.
#[event_handler]
fn gate(port: &mut Port, paused: &[AtomicU32]) -> Next {
    port.set_paused(paused[0].load(Relaxed) != 0);
    if port.is_paused() {
        port.sender().send(&[b'P'; 60]).unwrap();
    }
    port.receive(|frame| frame.send());
    Next::Sleep
}

/// Passes frames from a receive-only port to a send-only one.
#[event_handler]
fn bridge(from: &mut ReceiveQueue, to: &mut SendQueue) -> Next {
    while let Some(frame) = from.receive_for(to) {
        to.forward(frame).unwrap();
    }
    Next::Sleep
}

/// Passes each port's frames to the next port.
#[event_handler]
fn rotate(ports: &mut [Port]) -> Next {
    for index in 0..ports.len() {
        let next = (index + 1) % ports.len();
        let [from, to] = ports.get_disjoint_mut([index, next]).unwrap();
        from.receive_for(to.sender(), |frame, to| {
            to.forward(frame).unwrap();
            Verdict::DONE
        });
    }
    Next::Sleep
}

/// Sends back `count` frames without ever sleeping, and finishes.
#[event_handler]
fn poll(port: &mut Port, count: u32, #[state] sent: &mut u32) -> Next {
    port.receive(|frame| {
        *sent += 1;
        frame.send()
    });
    if *sent < count {
        Next::Again
    } else {
        Next::Finish
    }
}

/// A relay race. `baton[0]` is the number of hops left, which also picks the thread that holds the
/// baton. That thread counts a turn and wakes the next.
#[event_handler]
fn relay(cx: &Activation, runners: &[Waker], baton: &[AtomicU32], turns: &[AtomicU32]) -> Next {
    let holder = |hops: u32| hops as usize % runners.len();
    let hops = baton[0].load(Relaxed);
    if hops != 0 && holder(hops) == cx.thread_index() as usize {
        turns[holder(hops)].fetch_add(1, Relaxed);
        baton[0].store(hops - 1, Relaxed);
        runners[holder(hops - 1)].wake();
    }
    Next::Sleep
}

/// The instructions, cycles and microseconds that `turns` of a loop take.
#[rpc]
fn measure(turns: u32) -> [u64; 3] {
    let read = || [time::instructions(), time::cycles(), time::micros()];
    let before = read();
    (0..turns).for_each(|turn| _ = core::hint::black_box(turn));
    let after = read();
    core::array::from_fn(|counter| after[counter] - before[counter])
}

/// Sends each frame back with its RSS hash in place of its first four bytes.
#[event_handler]
fn show_hash(port: &mut Port) -> Next {
    port.receive(|mut frame| {
        let hash = frame.metadata().hash().unwrap();
        frame.write(0, hash.to_be_bytes()).unwrap();
        frame.send()
    });
    Next::Sleep
}

/// By its first byte, a frame from the left port is forwarded, sent back, dropped, or forwarded
/// with a header. The right port reflects, so that its send queue takes batches under both ports'
/// keys.
#[event_handler]
fn triage(left: &mut Port, right: &mut Port) -> Next {
    left.forward_to(right, |mut frame, back| match frame.bytes()[0] % 4 {
        0 => frame.send(),
        1 => {
            let _ = back.forward(frame);
            Verdict::DONE
        }
        2 => frame.discard(),
        _ => {
            frame.push_header(&[7u8; 6]).unwrap();
            frame.set_checksums(device_rt::Checksums::L3);
            frame.send()
        }
    });
    right.receive(|frame| frame.send());
    Next::Sleep
}
