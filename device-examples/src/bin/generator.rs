//! Sends numbered UDP datagrams as fast as the wire takes them, and finishes.
//!
//! | Parameter | What it is | If left as zeros |
//! |---|---|---|
//! | `count` | frames that each thread sends | 1000 |
//! | `size` | the bytes of each, from 54 to the port's MTU | 64 |
//! | `flows` | source ports to take in turn, from 49152 up; at most 16384 | 1 |
//! | `destination_mac` | | 02:00:00:00:00:01 |
//! | `destination` | | 192.0.2.1 |
//!
//! They go from 192.0.2.2 to the echo port, so `responder` answers them. The payload is the
//! frame's number (8 bytes) and the thread's (4 bytes), big-endian, and then zeros.

#![no_std]
#![no_main]
#![forbid(unsafe_code)]

use device_examples::or_default;
use device_rt::packet::{Be16, Be32, Ipv4Address, Mac, UdpHeaders};
use device_rt::{Activation, Checksums, Next, SendQueue, event_handler};
use zerocopy::{Immutable, IntoBytes};

const SOURCE_MAC: Mac = Mac::new([2, 0, 0, 0, 0, 2]);
const SOURCE: Ipv4Address = Ipv4Address::new([192, 0, 2, 2]);
const FIRST_PORT: u16 = 49152;
const ECHO_PORT: u16 = 7;

type Stamp = [Be32; 3];

#[derive(IntoBytes, Immutable)]
#[repr(C)]
struct FrameStart {
    headers: UdpHeaders,
    stamp: Stamp,
}

#[event_handler]
fn generator(
    cx: &Activation,
    port: &mut SendQueue,
    count: u64,
    size: u16,
    flows: u16,
    destination_mac: [u8; 6],
    destination: [u8; 4],
    #[state] sent: &mut u64,
) -> Next {
    let (count, size) = (or_default(count, 1000), usize::from(or_default(size, 64)));
    let flows = u64::from(flows.clamp(1, u16::MAX - FIRST_PORT + 1));
    let to = (
        Mac::new(or_default(destination_mac, [2, 0, 0, 0, 0, 1])),
        Ipv4Address::new(or_default(destination, [192, 0, 2, 1])),
        ECHO_PORT,
    );
    let headers = size
        .checked_sub(size_of::<UdpHeaders>())
        .filter(|&len| len >= size_of::<Stamp>())
        .and_then(|len| UdpHeaders::new((SOURCE_MAC, SOURCE, FIRST_PORT), to, len))
        .expect("`size` must be at least 54");
    let thread = cx.thread_index();

    let wanted = (count - *sent).min(cx.budget().into()) as usize;
    let (mut number, mut flow) = (*sent, *sent % flows);
    let queued = port.build_many(wanted, size, Checksums::L3AndL4, || {
        let mut headers = headers;
        headers.udp.source = Be16::new(FIRST_PORT + flow as u16);
        let stamp = [(number >> 32) as u32, number as u32, thread].map(Be32::new);
        (number, flow) = (number + 1, if flow + 1 == flows { 0 } else { flow + 1 });
        FrameStart { headers, stamp }
    });
    let queued = queued.expect("`size` is over the port's MTU");
    *sent = number;
    if *sent == count {
        Next::Finish
    } else if queued == wanted {
        Next::Again
    } else {
        // The queue wakes this thread when it has room.
        Next::Sleep
    }
}
