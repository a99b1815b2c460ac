//! Two DPAs pass a message back and forth over a reliable queue pair.
//!
//! `ping` sends `ball` and the round's number, checks that both come back, and finishes after
//! `rounds`. `pong` sends each message back from the buffer in which it arrived.

#![no_std]
#![no_main]
#![forbid(unsafe_code)]

use device_rt::rdma::{QueuePair, State};
use device_rt::{Next, event_handler};

#[event_handler]
fn ping(link: &mut QueuePair, ball: &[u8], rounds: u32, #[state] sent: &mut u32) -> Next {
    match link.state() {
        State::Ready => {}
        State::Failed(error) => panic!("the link has failed: {error}"),
        _ => return Next::Sleep,
    }
    let (mut rx, mut tx) = link.split();
    if *sent != 0 {
        let Some(reply) = rx.receive() else {
            return Next::Sleep;
        };
        assert!(
            reply.immediate() == Some(*sent) && reply.bytes() == ball,
            "the reply differs"
        );
    }
    if *sent == rounds {
        return Next::Finish;
    }
    *sent += 1;
    tx.send(ball)
        .immediate(*sent)
        .post()
        .expect("only one ball is in play");
    Next::Sleep
}

#[event_handler]
fn pong(link: &mut QueuePair) -> Next {
    let (mut rx, mut tx) = link.split();
    while let Some(message) = rx.receive_for(&mut tx) {
        let round = message.immediate().unwrap_or(0);
        tx.send(message)
            .immediate(round)
            .post()
            .expect("there is room");
    }
    Next::Sleep
}
