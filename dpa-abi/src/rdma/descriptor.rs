//! What the host writes into the heap for queue pairs. As in [`descriptor`](crate::descriptor),
//! the zeros after each belong to the runtime, and a change needs a new format.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{Datagram, Reliable, Transport, Unreliable};
use crate::descriptor::{CompletionQueue, Slice, descriptors};
use crate::manifest::Kind;
use crate::{DeviceAddress, MemoryKey, QueueNumber};

descriptors! {
    /// The slot of the queue pairs that share a CQ.
    pub struct Group {
        /// Has an entry for every WQE of every ring.
        pub cq: CompletionQueue,
        /// Each is a [`QueuePair`] at the start of [`QUEUE_PAIR_BYTES`].
        pub members: Slice,
        /// Eight bytes for each member.
        pub handles: DeviceAddress,
    }

    pub struct QueuePair {
        /// Two `AtomicU32`: the [`phase`] that the host asks for, and the last that the thread
        /// acknowledged.
        pub phase: DeviceAddress,
        /// A [`Ring`] at the start of [`RECEIVE_RING_BYTES`]; 0 for none.
        pub receive: DeviceAddress,
        /// Has a depth of 0 if the queue pair only receives.
        pub send: Ring,
        pub number: QueueNumber,
        /// 1 if other members use the same receive ring.
        pub shares_receive: u32,
    }

    /// A work queue with one buffer in the heap for each entry.
    pub struct Ring {
        pub entries: DeviceAddress,
        /// The ring's doorbell record.
        pub record: DeviceAddress,
        /// [`SEND_SCRATCH`] or [`RECEIVE_SCRATCH`] zero bytes for each entry.
        pub scratch: DeviceAddress,
        pub buffers: DeviceAddress,
        /// A multiple of 64.
        pub stride: u32,
        pub capacity: u32,
        pub key: MemoryKey,
        pub depth: u32,
    }
}

/// What a thread may do with a queue pair. While the thread runs, the host waits for it to
/// acknowledge each phase before it goes on.
pub mod phase {
    /// The NIC has dropped every WQE, and its counters are 0.
    pub const RESET: u32 = 0;
    pub const RECEIVING: u32 = 1;
    pub const SENDING: u32 = 2;
    /// A reset is coming: leave the doorbell and the records alone.
    pub const STOPPING: u32 = 3;
}

/// Every kind of parameter that is a [`Group`].
pub const QUEUE_PAIRS: [Kind; 6] = {
    let ([a, b], [c, d], [e, f]) = (Reliable::KINDS, Unreliable::KINDS, Datagram::KINDS);
    [a, b, c, d, e, f]
};
/// A `KeyedSlice` in the heap.
pub const REGION: Kind = Kind("region");
/// A `KeyedSlice` in host memory.
pub const HOST_REGION: Kind = Kind("host_region");
/// A `KeyedSlice` in a dma-buf. It has only its `rdma_key`.
pub const DMA_BUF_REGION: Kind = Kind("dma_buf_region");

pub const QUEUE_PAIR_BYTES: usize = 192;
pub const RECEIVE_RING_BYTES: usize = 64;
pub const SEND_SCRATCH: usize = 64;
pub const RECEIVE_SCRATCH: usize = 32;
/// The most blocks that one WQE takes, and so the least depth of a send ring.
pub const MAX_WQE_BLOCKS: usize = 4;
