//! What the host writes into the heap for a thread: one descriptor at the start of each
//! parameter's slot. The manifest says where each slot is; the rest of it starts as zeros and
//! belongs to the runtime.
//!
//! Stored images depend on these layouts. A change needs a new [`FORMAT`](crate::manifest::FORMAT).

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::{CqNumber, DeviceAddress, MemoryKey, QueueNumber};

macro_rules! descriptors {
    ($($item:item)*) => {$(
        #[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
        #[repr(C)]
        $item
    )*};
}
pub(crate) use descriptors;

descriptors! {
    /// The start of a thread's block, its memory in the heap. The slots follow.
    pub struct Thread {
        pub index: u32,
        /// How many items each queue yields in one activation.
        pub budget: u32,
        /// The key of this thread's packet buffers if they are in host memory; else 0.
        pub packet_key: MemoryKey,
        pub mailbox_key: MemoryKey,
        /// The host address of a [`Mailbox`](crate::mailbox::Mailbox).
        pub mailbox: u64,
        /// The ring of the wake queue: a send queue for NOPs, whose completions wake the thread.
        pub wake_ring: DeviceAddress,
        pub wake_queue: QueueNumber,
        pub wake_depth: u32,
        pub wake_cq: CompletionQueue,
        /// The log and trace rings, indexed by [`Channel`](crate::log::Channel).
        pub rings: [crate::log::Rings; 2],
    }

    /// How to reach a queue's doorbell. All zeros is the default outbox on the process's device.
    pub struct Route {
        pub flags: u16,
        pub outbox: u16,
        pub device: u16,
        /// The process's own device, which the outbox is pointed back at after the doorbell.
        pub home_device: u16,
    }

    pub struct CompletionQueue {
        pub ring: DeviceAddress,
        /// The doorbell record.
        pub record: DeviceAddress,
        pub route: Route,
        pub number: CqNumber,
        pub log_depth: u16,
        /// 1 if the NIC may compress.
        pub compressed: u8,
        pub mini_format: u8,
    }

    /// One buffer for each entry of a queue.
    pub struct Buffers {
        /// Where the NIC finds the first frame. Its headroom lies before it.
        pub address: u64,
        pub key: MemoryKey,
        /// The index of the protection domain that `key` belongs to, among those that the thread
        /// uses. The process's own is 0. A key works only for queues of its domain.
        pub domain: u32,
        /// A multiple of 64, as `address` and `headroom` are.
        pub stride: u32,
        pub headroom: u32,
        /// The bytes from a frame's start to the end of its buffer.
        pub capacity: u32,
        /// 1 if `address` is a host address.
        pub in_host_memory: u32,
    }

    /// In format 1 the host reads the count of frames taken from the `u64` that follows this.
    pub struct ReceiveQueue {
        /// Twice as deep as the queue, and used by no other.
        pub cq: CompletionQueue,
        pub buffers: Buffers,
        pub record: DeviceAddress,
        /// [`RECEIVE_SCRATCH`] zero bytes for each entry, aligned to 8. Just below this address
        /// lies the buffers' key for each of the thread's domains, with domain 0 at the highest
        /// address.
        pub scratch: DeviceAddress,
        pub depth: u64,
    }

    /// In format 1 the host reads two `u64`s that follow this: the blocks written, and those of
    /// them that did not start a frame.
    pub struct SendQueue {
        /// Used by no other queue.
        pub cq: CompletionQueue,
        pub buffers: Buffers,
        pub ring: DeviceAddress,
        /// [`SEND_SCRATCH`] zero bytes for each block.
        pub scratch: DeviceAddress,
        pub number: QueueNumber,
        pub depth: u32,
    }

    /// A [`ReceiveQueue`] follows this. That queue has a buffer and scratch for each of `records`,
    /// which outnumber its entries. At first, entry `i` names buffer `i`.
    pub struct Pool {
        /// The receive queue's entries.
        pub ring: DeviceAddress,
        /// One zeroed record for each buffer, at the manifest's stride; at most
        /// [`MAX_POOL_BUFFERS`].
        pub records: Slice,
    }

    /// A send queue for NOPs alone, of [`NOP_QUEUE_DEPTH`] blocks.
    pub struct NopQueue {
        /// Used by no other queue.
        pub cq: CompletionQueue,
        pub ring: DeviceAddress,
        pub number: QueueNumber,
        pub reserved: u32,
    }

    pub struct Clock {
        pub queue: NopQueue,
        /// The nanoseconds in 2^32 ticks, or 0 if a timestamp is seconds and nanoseconds.
        pub scale: u64,
    }

    pub struct Timer {
        /// Queues whose CQs delay their events: the first by [`SHORTEST_HOP`], and each later one
        /// twice as long as the one before.
        pub hops: [NopQueue; HOPS],
        pub clock: Clock,
    }

    /// Elements in the heap.
    pub struct Slice {
        pub address: DeviceAddress,
        pub len: u64,
    }

    /// Elements under a key: in the heap for the NIC, or in host memory for a window.
    pub struct KeyedSlice {
        pub address: u64,
        pub len: u64,
        pub key: MemoryKey,
        /// The key for the WQEs of queue pairs, which may be on another PCI function than the
        /// process.
        pub rdma_key: MemoryKey,
    }

    /// Starts the arguments of every RPC. The slots follow. If the whole is over
    /// [`LARGEST_INLINE_CALL`], the request holds only its address in the heap.
    pub struct Call {
        /// A thread block without slots, for logs and crash reports.
        pub thread: DeviceAddress,
        /// Host memory for a result of more than eight bytes.
        pub result: KeyedSlice,
    }

    /// The argument of the runtime's own RPC, [`CONTROL_FUNCTION`].
    pub struct Control {
        pub operation: u64,
        /// A thread block, or the first element to copy.
        pub target: DeviceAddress,
        /// The values to copy; `len` counts them.
        pub host: KeyedSlice,
        pub stride: u64,
        pub value_offset: u64,
        pub value_size: u64,
    }

    /// One step of a [`Control::TRANSFER`]: a field of `count` elements. Its values follow it,
    /// padded to eight bytes.
    pub struct Transfer {
        /// One of [`Control`]'s `READ_` and `WRITE_` operations on elements.
        pub operation: u64,
        /// The first element.
        pub target: DeviceAddress,
        pub count: u32,
        pub stride: u32,
        pub value_offset: u32,
        pub value_size: u32,
    }
}

impl Route {
    pub const OWN_OUTBOX: u16 = 1;
    pub const OTHER_DEVICE: u16 = 2;
}

impl Control {
    pub const START: u64 = 0;
    pub const WAKE: u64 = 1;
    pub const STOP: u64 = 2;
    pub const READ_ATOMICS: u64 = 3;
    pub const WRITE_ATOMICS: u64 = 4;
    pub const READ_LOCKED: u64 = 5;
    pub const WRITE_LOCKED: u64 = 6;
    /// Has a thread put its [counts](crate::mailbox::Mailbox::reports) into its mailbox.
    pub const COUNT_FRAMES: u64 = 7;
    /// Tests whether the card has two window entities. It XORs a word of `host`, read through the
    /// first, into the word at the host address `target`, through the second. `stride` holds that
    /// word's key. Both entities are bound before either is used.
    pub const PROBE_WINDOWS: u64 = 8;
    /// Carries out, in order, the list of [`Transfer`]s in the bytes of `host`.
    pub const TRANSFER: u64 = 9;
    /// Reads elements that never change, with a plain copy.
    pub const READ_PLAIN: u64 = 10;
    /// Puts the time into `host`. The target is a [`Clock`] that has never been used.
    pub const READ_CLOCK: u64 = 16;
}

impl Transfer {
    /// A transfer of `count` consecutive atomic `u64`s.
    pub const fn words(operation: u64, target: DeviceAddress, count: u32) -> Self {
        Self {
            operation,
            target,
            count,
            stride: 8,
            value_offset: 0,
            value_size: 8,
        }
    }

    pub const fn size_of_values(&self) -> usize {
        self.count as usize * self.value_size as usize
    }

    /// The size of this transfer with its values, which is the offset of the next.
    pub const fn size(&self) -> usize {
        size_of::<Self>() + self.size_of_values().next_multiple_of(8)
    }

    pub const fn writes_one_locked(&self) -> bool {
        self.operation == Control::WRITE_LOCKED && self.count == 1
    }

    /// Whether this transfer, coming straight after `first`, is made without releasing the lock
    /// that `first` took.
    pub const fn continues(&self, first: &Self) -> bool {
        self.writes_one_locked() && self.target.0 == first.target.0
    }
}

// SAFETY: it is aligned to 8 and has no padding, so it is a whole number of words.
unsafe impl crate::Plain for Control {
    const SHAPE: crate::Shape = <[u64; size_of::<Self>() / 8]>::SHAPE;
}

/// At most one NOP is outstanding. The rest is margin, since no card is known to accept a smaller
/// ring.
pub const NOP_QUEUE_DEPTH: usize = 4;
/// The delay of a timer's first queue, in microseconds.
pub const SHORTEST_HOP: u64 = 16;
/// How many queues a timer has. The last one's delay is the longest that event moderation allows.
pub const HOPS: usize = 9;

/// The most bytes of arguments that a call copies to its stack.
pub const LARGEST_INLINE_CALL: usize = 512;

pub const CONTROL_FUNCTION: &str = "__dpa_control";
/// The symbol of an image's `#[error_handler]`, if it has one.
pub const ERROR_HANDLER: &str = "__dpa_error_handler";
pub const RECEIVE_SCRATCH: usize = 1;
pub const SEND_SCRATCH: usize = 64;
/// The most buffers of a [`Pool`], held and posted together. A buffer's number must fit a 16-bit
/// WQE counter.
pub const MAX_POOL_BUFFERS: usize = 1 << 16;
/// Where a port's slot holds its [`SendQueue`]. Its [`ReceiveQueue`] comes first.
pub const PORT_SEND_OFFSET: usize = 256;
/// The most blocks that one Ethernet WQE takes, and so the least depth of a send queue.
pub const MAX_WQE_BLOCKS: usize = 4;
