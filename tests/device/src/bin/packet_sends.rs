//! Every way to edit and send a frame. Each frame carries an order that says what to do with it.

#![no_std]
#![no_main]
#![forbid(unsafe_code)]

use device_rt::{
    Checksums, Frame, Next, Part, Payload, Plain, Port, ReceiveQueue, SendError, SendQueue,
    Verdict, event_handler,
};
use test_programs::packets::{Making, ORDER_OFFSET, ROUNDS, numbered_start, order};

/// Two ports, each of which sends its onward frames by the other.
#[event_handler]
fn two_ports(left: &mut Port, right: &mut Port, payload: &Payload) -> Next {
    left.receive_for(right.sender(), |frame, to| carry_out(frame, to, payload));
    right.receive_for(left.sender(), |frame, to| carry_out(frame, to, payload));
    Next::Sleep
}

/// One queue in and one out, so only what goes onward is sent.
#[event_handler]
fn two_queues(from: &mut ReceiveQueue, to: &mut SendQueue, payload: &Payload) -> Next {
    while let Some(frame) = from.receive_for(to) {
        let _ = carry_out(frame, to, payload);
    }
    Next::Sleep
}

fn order_of(frame: &Frame) -> (u8, usize) {
    let [order, high, low] = frame.read(ORDER_OFFSET).unwrap();
    (order, u16::from_be_bytes([high, low]).into())
}

/// Carries out the frame's order. If the frame refuses an edit, it is discarded.
fn carry_out<'f>(mut frame: Frame<'f>, onward: &mut SendQueue, payload: &Payload) -> Verdict<'f> {
    let (order, n) = order_of(&frame);
    let constant = |range| payload.part(range).unwrap();
    let queued = match order {
        order::COPY => onward.send(frame.bytes()),
        order::BUILD => onward.build(n, Checksums::Keep, |new| {
            new[..24].copy_from_slice(&frame.bytes()[..24]);
        }),
        order::SERIES => {
            let start = || frame.read::<[u8; 24]>(0).unwrap();
            onward
                .build_many(1, n, Checksums::Keep, start)
                .map(|count| assert!(count == 1))
        }
        order::INLINE => {
            onward.gather(&payload.bytes()[..n], [Part::frame(frame)], Checksums::Keep)
        }
        order::GATHER => {
            let parts = [
                Part::copy(b"abc"),
                constant(n..payload.bytes().len()),
                Part::frame(frame),
                Part::copy(&[]),
                Part::copy(b"de"),
                constant(0..1),
            ];
            onward.gather(&payload.bytes()[..n], parts, Checksums::Keep)
        }
        _ => match edit(&mut frame, order & !order::FORWARD, n, payload) {
            None => return frame.discard(),
            Some(()) if order & order::FORWARD == 0 => return frame.send(),
            Some(()) => onward.forward(frame),
        },
    };
    queued.unwrap();
    Verdict::DONE
}

fn edit(frame: &mut Frame, order: u8, n: usize, payload: &Payload) -> Option<()> {
    match order {
        order::SEND => Some(()),
        order::RESIZE => frame.resize(n),
        order::PUSH => frame.push(&payload.bytes()[..n]),
        order::POP => frame.pop(n),
        order::KEEP => {
            assert!(frame.keep(0..frame.len() + 1).is_none());
            frame.pop(1)?;
            frame.keep(n..frame.len())
        }
        order::OFFLOAD => {
            frame.set_checksums([Checksums::Keep, Checksums::L3, Checksums::L3AndL4][n]);
            Some(())
        }
        _ => None,
    }
}

/// Adds one to the little-endian number at `n`, whose width in bytes is the order.
#[event_handler]
fn increment(port: &mut Port) -> Next {
    fn update<T: Plain>(frame: &mut Frame, offset: usize, change: fn(T) -> T) -> Option<()> {
        frame.write(offset, change(frame.read(offset)?))
    }
    port.receive(|mut frame| {
        let updated = match order_of(&frame) {
            (1, n) => update(&mut frame, n, |value: u8| value.wrapping_add(1)),
            (2, n) => update(&mut frame, n, |value: u16| value.wrapping_add(1)),
            (4, n) => update(&mut frame, n, |value: u32| value.wrapping_add(1)),
            (_, n) => update(&mut frame, n, |value: u64| value.wrapping_add(1)),
        };
        match updated {
            Some(()) => frame.send(),
            None => frame.discard(),
        }
    });
    Next::Sleep
}

/// Sends the frames of [`ROUNDS`], asking each time for all that a round has left.
#[event_handler]
fn series(port: &mut SendQueue, #[state] round: &mut usize, #[state] sent: &mut u32) -> Next {
    for (len, error) in [
        (0, SendError::Empty),
        (7, SendError::TooLong),
        (port.capacity() + 1, SendError::TooLong),
    ] {
        assert!(port.build_many(1, len, Checksums::Keep, || 0u64) == Err(error));
    }
    while let Some(&(making, count, len)) = ROUNDS.get(*round) {
        let left = count - *sent as usize;
        let mut next = || {
            *sent += 1;
            numbered_start(*sent - 1)
        };
        let queued = match making {
            Making::Long => port.build_many(left, len, Checksums::Keep, next),
            Making::Offloaded => port.build_many(left, len, Checksums::L3, next),
            Making::Short => port.build_many(left, len, Checksums::Keep, || {
                *next().first_chunk::<5>().unwrap()
            }),
            Making::Dirty => {
                let dirty = |_: &usize| {
                    port.build(len, Checksums::Keep, |frame| frame.fill(0xee))
                        .is_ok()
                };
                Ok((0..left).take_while(dirty).inspect(|_| *sent += 1).count())
            }
        };
        if queued.unwrap() < left {
            return Next::Sleep;
        }
        (*round, *sent) = (*round + 1, 0);
    }
    Next::Finish
}

/// Sends frames filled with 0, 1, ... 99, each with the number of refusals so far in its first
/// byte. Only a refusal ends an activation.
#[event_handler]
fn flood(port: &mut SendQueue, #[state] sent: &mut u8, #[state] refusals: &mut u8) -> Next {
    let too_long = port.capacity() + 1;
    let header = [0; SendQueue::MAX_INLINE + 1];
    assert!(port.send(&[]) == Err(SendError::Empty));
    assert!(port.build(too_long, Checksums::Keep, |_| ()) == Err(SendError::TooLong));
    assert!(port.gather(&header, [], Checksums::Keep) == Err(SendError::TooLong));
    while *sent < 100 {
        let mut frame = [*sent; 60];
        frame[0] = *refusals;
        if let Err(error) = port.send(&frame) {
            assert!(error == SendError::Full);
            *refusals += 1;
            return Next::Sleep;
        }
        *sent += 1;
    }
    Next::Finish
}
