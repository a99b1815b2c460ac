//! Makes events and spans.

#![no_std]
#![no_main]
#![forbid(unsafe_code)]

use device_rt::{Next, Port, event, event_handler, info, rpc, span, time};

/// Makes `events` numbered events in each of `rounds` activations.
#[event_handler]
fn ticker(events: u32, rounds: u32, #[state] round: &mut u32) -> Next {
    (0..events).for_each(|event| event!("tick", number = *round * events + event));
    *round += 1;
    if *round < rounds {
        return Next::Again;
    }
    info!("done");
    Next::Finish
}

#[event_handler]
fn echo(port: &mut Port) -> Next {
    port.receive(|frame| {
        let _span = span!("tick", len = frame.len());
        frame.send()
    });
    Next::Sleep
}

/// Returns the cycles that a loop inside the inner span took.
#[rpc]
fn nested(cycles: u64) -> u64 {
    let _outer = span!(stream: "work", "outer", cycles, signed = -5, huge = u64::MAX);
    event!("a \"quoted\"\n\\name", flag = true, text = "\"\x1b");
    let _inner = span!("inner");
    let start = time::cycles();
    while time::cycles() - start < cycles {}
    time::cycles() - start
}
