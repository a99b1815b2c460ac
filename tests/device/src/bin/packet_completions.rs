//! Handlers that report what completions hold, and that drive queues without a port.

#![no_std]
#![no_main]

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use device_rt::abi::wqe::{Control, Data, Ethernet, Opcode, Segment};
use device_rt::abi::zerocopy::IntoBytes;
use device_rt::raw::{self, fence};
use device_rt::{
    CompletionQueue, HostSlice, Metadata, Next, ReceiveQueue, SendQueue, Window, event_handler,
};
use test_programs::packets::{ABSENT, Entry, RawQueues, Seen};
use volatile_register::WO;

fn seen(len: usize, wqe_counter: Option<u16>, metadata: Metadata) -> Seen {
    fn field(value: Option<impl Into<u64>>) -> u64 {
        value.map_or(ABSENT, Into::into)
    }
    let (checks, headers) = (metadata.checks(), metadata.headers());
    Seen {
        len: len as u64,
        wqe_counter: field(wqe_counter),
        compressed: metadata.is_compressed().into(),
        checks: field(checks.map(|checks| {
            u8::from(checks.l2_ok()) | u8::from(checks.l3_ok()) << 1 | u8::from(checks.l4_ok()) << 2
        })),
        l3: field(headers.map(|headers| headers.l3().0)),
        l4: field(headers.map(|headers| headers.l4().0)),
        fragment: field(headers.map(|headers| headers.is_fragment())),
        hash: field(metadata.hash()),
        checksum: field(metadata.checksum()),
        flow_tag: field(metadata.flow_tag()),
        stripped_vlan: field(metadata.stripped_vlan()),
        timestamp: field(metadata.timestamp()),
    }
}

/// Sends a [`Seen`] for each frame.
#[event_handler]
fn describe(from: &mut ReceiveQueue, to: &mut SendQueue) -> Next {
    while let Some(frame) = from.receive_for(to) {
        to.send(seen(frame.len(), None, frame.metadata()).as_bytes())
            .unwrap();
    }
    Next::Sleep
}

fn inject(entry: &Entry, ring: u64) {
    // SAFETY: the test names a slot of a ring that no traffic reaches.
    unsafe {
        (ring as *mut [u8; 64])
            .add(entry.slot as usize)
            .write_volatile(entry.bytes)
    };
    fence::publish();
}

/// Writes one entry of `script` in each activation, and reports what the queue then yields. It
/// never sleeps, since arming would tell the NIC of completions that it did not write.
#[event_handler]
fn replay_to_a_completion_queue(
    cq: &mut CompletionQueue,
    ring: u64,
    script: &[Entry],
    window: &mut Window,
    reports: &HostSlice<Seen>,
    #[state] progress: &mut [usize; 2],
) -> Next {
    let [played, reported] = progress;
    let Some(entry) = script.get(*played) else {
        return Next::Finish;
    };
    inject(entry, ring);
    *played += 1;
    let mut reports = window.bind(reports);
    while let Some(completion) = cq.poll() {
        let (len, counter) = (completion.byte_count() as usize, completion.wqe_counter());
        reports.set(*reported, seen(len, Some(counter), completion.metadata()));
        *reported += 1;
    }
    Next::Again
}

/// The same for a receive queue, once `ring[0]` is set. It exits instead of returning, since
/// returning would repost buffers that the NIC never used.
#[event_handler]
fn replay_to_a_receive_queue(
    port: &mut ReceiveQueue,
    ring: &[AtomicU64],
    script: &[Entry],
    window: &mut Window,
    reports: &HostSlice<Seen>,
) -> Next {
    let ring = ring[0].load(Relaxed);
    if ring == 0 {
        return Next::Sleep;
    }
    let (mut reports, mut reported) = (window.bind(reports), 0);
    for entry in script {
        inject(entry, ring);
        while let Some(frame) = port.receive() {
            reports.set(reported, seen(frame.len(), None, frame.metadata()));
            reported += 1;
        }
    }
    device_rt::exit(0)
}

/// Sends each frame back with WQEs, a doorbell and a record of its own making.
#[event_handler]
fn raw_echo(
    received: &mut CompletionQueue,
    sent: &mut CompletionQueue,
    queues: RawQueues,
    #[state] produced: &mut u16,
) -> Next {
    assert!(received.number() == queues.receive_cq);
    let slot = |counter: u16| u64::from(u32::from(counter) % queues.depth);
    while let Some(completion) = received.poll() {
        let control = Control {
            flags: Control::SIGNALLED,
            ..Control::new(Opcode::SEND, queues.send_queue, *produced, 3)
        };
        let data = Data {
            len: completion.byte_count(),
            key: queues.key,
            address: queues.first_buffer + slot(completion.wqe_counter()) * queues.stride,
        };
        let block = (queues.send_ring.0 + slot(*produced) * 64) as *mut [Segment; 3];
        *produced = produced.wrapping_add(1);
        // SAFETY: there is a block for each buffer, and neither is reused until its send completes.
        unsafe {
            block.write([
                control.encode(),
                Ethernet::default().encode(),
                data.encode(),
            ]);
            fence::publish();
            raw::ring_send(queues.send_queue, *produced);
        }
    }
    let mut last_sent = None;
    while let Some(completion) = sent.poll() {
        assert!(completion.error().is_none() && completion.queue() == Some(queues.send_queue));
        last_sent = Some(completion.wqe_counter());
    }
    if let Some(counter) = last_sent {
        let posted = counter.wrapping_add(1).wrapping_add(queues.depth as u16);
        fence::publish();
        // SAFETY: the buffers up to this one have been sent.
        unsafe { (*(queues.receive_record.0 as *const WO<u32>)).write(u32::from(posted).to_be()) };
    }
    Next::Sleep
}
