//! The heap behind one queue pair, or behind a shared receive ring.

use dpa_abi::DeviceAddress;
use dpa_abi::rdma::descriptor::{RECEIVE_RING_BYTES, RECEIVE_SCRATCH, Ring, SEND_SCRATCH};
use dpa_abi::wqe::{BLOCK_BYTES, Data, SEGMENT_BYTES};
use zerocopy::IntoBytes;

use crate::objects::Memory;
use crate::objects::queue_pair::QueueMemory;
use crate::{HeapBuffer, Result, Route};

/// A doorbell record has the receive counter, and then the send counter.
const SEND_COUNTER: usize = size_of::<u32>();

/// The size of one ring; a depth of 0 is none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Size {
    pub(super) depth: usize,
    pub(super) capacity: usize,
}

pub(super) struct Rings {
    pub(super) memory: QueueMemory,
    pub(super) record: HeapBuffer<u64>,
    /// The receive ring's descriptor; 0 for none.
    pub(super) receive: DeviceAddress,
    pub(super) send: Ring,
    /// Keeps all of the above, with the buffers and their keys.
    pub(super) keep: Vec<Memory>,
}

impl Rings {
    /// The receive entries come first and the send blocks straight after, as libflexio wants.
    pub(super) fn new(route: &Route, receive: Size, send: Size) -> Result<Self> {
        let process = route.process();
        let send_start = receive.depth * SEGMENT_BYTES;
        let mut entries = HeapBuffer::<u8>::zeroed(process, send_start + send.depth * BLOCK_BYTES)?;
        let record = HeapBuffer::zeroed(process, 1)?;
        let memory = QueueMemory {
            ring: entries.address(),
            record: record.address(),
        };
        let mut keep = vec![entries.keep(), record.keep()];

        let mut receive_address = DeviceAddress::default();
        if receive.depth != 0 {
            let ring = ring(route, receive, memory, RECEIVE_SCRATCH, &mut keep)?;
            let buffers =
                (0..receive.depth).map(|slot| ring.buffers.offset(slot * ring.stride as usize));
            let segments = buffers.map(|buffer| {
                Data {
                    len: ring.capacity,
                    key: ring.key,
                    address: buffer.0,
                }
                .encode()
            });
            entries.write(0, segments.collect::<Vec<_>>().as_bytes())?;
            let mut block = HeapBuffer::zeroed(process, RECEIVE_RING_BYTES)?;
            block.write(0, ring.as_bytes())?;
            keep.push(block.keep());
            receive_address = block.address();
        }
        let place = QueueMemory {
            ring: memory.ring.offset(send_start),
            record: memory.record.offset(SEND_COUNTER),
        };
        let send = if send.depth == 0 {
            Ring::default()
        } else {
            ring(route, send, place, SEND_SCRATCH, &mut keep)?
        };
        Ok(Self {
            memory,
            record,
            receive: receive_address,
            send,
            keep,
        })
    }
}

/// Gives a ring its buffers and its scratch area.
fn ring(
    route: &Route,
    size: Size,
    place: QueueMemory,
    scratch: usize,
    keep: &mut Vec<Memory>,
) -> Result<Ring> {
    let process = route.process();
    // Whole lines, so that the NIC and the thread never write to the same one.
    let stride = size.capacity.next_multiple_of(64);
    let buffers = HeapBuffer::<u8>::uninitialised(process, size.depth * stride)?;
    let (key, scratch) = (
        buffers.register_on(route, flexio_sys::IBV_ACCESS_LOCAL_WRITE)?,
        HeapBuffer::<u8>::zeroed(process, size.depth * scratch)?,
    );
    let ring = Ring {
        entries: place.ring,
        record: place.record,
        scratch: scratch.address(),
        buffers: buffers.address(),
        stride: stride as u32,
        capacity: size.capacity as u32,
        key: key.id(),
        depth: size.depth as u32,
    };
    keep.extend([key.keep(), scratch.keep()]);
    Ok(ring)
}
