//! Long runs of requests, checked as they complete; and a batch of writes, to be counted.

#![no_std]
#![no_main]
#![forbid(unsafe_code)]

use device_rt::rdma::{Inline, Part, PostError, QueuePair, Region, RemoteRegion, Sender, State};
use device_rt::{Next, event_handler};
use test_programs::rdma::{Shape, start_of};

/// Where the peer's region has the target of writes, and the counter. The table comes first.
const WRITTEN: usize = 256;
const COUNTER: u64 = 512;

static TABLE: [u8; 256] = {
    let (mut table, mut index) = ([0; 256], 0);
    while index < table.len() {
        table[index] = index as u8;
        index += 1;
    }
    table
};

fn bytes(number: u32, len: usize) -> &'static [u8] {
    &TABLE[start_of(number)..][..len]
}

fn post(
    tx: &mut Sender,
    table: &Region<u8>,
    peer: RemoteRegion,
    number: u32,
) -> Result<(), PostError> {
    let (tag, start) = (number.into(), start_of(number));
    match Shape::of(number) {
        Shape::Inline(len) => tx
            .send(Inline(bytes(number, len)))
            .immediate(number)
            .tag(tag)
            .post(),
        Shape::Gather(len) => {
            let parts: [Part; 5] = core::array::from_fn(|part| {
                let range = start + len * part / 5..start + len * (part + 1) / 5;
                if part % 2 == 0 {
                    table.span(range).unwrap().into()
                } else {
                    TABLE[range].into()
                }
            });
            tx.send(parts).immediate(number).tag(tag).post()
        }
        Shape::Write(len) => tx
            .write(peer.at(WRITTEN as u64), Inline(bytes(number, len)))
            .immediate(number)
            .tag(tag)
            .post(),
        Shape::Read(len) => tx.read(peer.at(start as u64), len).tag(tag).post(),
        Shape::Add => tx.fetch_add(peer.at(COUNTER), 1).tag(tag).post(),
    }
}

#[event_handler]
fn requester(
    link: &mut QueuePair,
    table: &Region<u8>,
    peer: RemoteRegion,
    count: u32,
    #[state] counts: &mut [u32; 3],
) -> Next {
    let [posted, completed, added] = counts;
    let mut tx = link.sender();
    while let Some(done) = tx.completion() {
        assert_eq!(done.tag(), u64::from(*completed));
        match Shape::of(*completed) {
            Shape::Read(len) => assert_eq!(done.result(), Ok(bytes(*completed, len))),
            Shape::Add => assert_eq!(
                done.previous(),
                Some(core::mem::replace(added, *added + 1).into())
            ),
            _ => assert_eq!(done.result(), Ok(&[][..])),
        }
        *completed += 1;
    }
    while *posted < count && post(&mut tx, table, peer, *posted).is_ok() {
        *posted += 1;
    }
    if *completed == count {
        Next::Finish
    } else {
        Next::Sleep
    }
}

#[event_handler]
fn responder(link: &mut QueuePair, count: u32, #[state] next: &mut u32) -> Next {
    let mut rx = link.receiver();
    loop {
        while *next < count && matches!(Shape::of(*next), Shape::Read(_) | Shape::Add) {
            *next += 1;
        }
        let Some(message) = rx.receive() else {
            return if *next == count {
                Next::Finish
            } else {
                Next::Sleep
            };
        };
        assert_eq!(message.immediate(), Some(*next));
        match Shape::of(*next) {
            Shape::Inline(len) | Shape::Gather(len) => {
                assert_eq!(message.bytes(), bytes(*next, len))
            }
            shape => assert_eq!(message.written().map(Shape::Write), Some(shape)),
        }
        *next += 1;
    }
}

/// Writes `count` lines of 64 bytes, each to its own place, behind one doorbell.
#[event_handler]
fn write_batch(
    link: &mut QueuePair,
    lines: &Region<[u8; 64]>,
    peer: RemoteRegion,
    count: u64,
    #[state] done: &mut bool,
) -> Next {
    if link.state() == State::Ready && !core::mem::replace(done, true) {
        let mut tx = link.sender();
        for line in 0..count as usize {
            let source = lines.span(line..line + 1).unwrap();
            tx.write(peer.at(64 * line as u64), source).post().unwrap();
        }
    }
    Next::Sleep
}
