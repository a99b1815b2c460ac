//! What the two ends of an RDMA link tell each other, and the WQE segments that carry it.

#[doc(hidden)]
pub mod descriptor;
pub mod wqe;

use crate::manifest::Kind;
use crate::{MemoryKey, QueueNumber, plain};

/// The longest message, write or read.
pub const MAX_MESSAGE_BYTES: usize = 1 << 30;

/// The NIC keeps this much at the start of a datagram's buffer for its routing header.
pub const ROUTING_HEADER_BYTES: usize = 40;

/// Memory that a peer has opened to RDMA: in verbs, the `addr`, `length` and `rkey` of a region.
#[plain]
#[derive(Debug, Default, PartialEq, Eq)]
pub struct RemoteRegion {
    /// The first byte, as the peer's NIC knows it.
    pub address: u64,
    /// The length in bytes.
    pub len: u64,
    /// The key that grants access.
    pub key: MemoryKey,
    reserved: u32,
}

impl RemoteRegion {
    /// The `len` bytes at `address` under `key`.
    pub const fn new(address: u64, len: u64, key: MemoryKey) -> Self {
        Self {
            address,
            len,
            key,
            reserved: 0,
        }
    }

    /// The place `offset` bytes into the region. It is the peer's NIC that checks the range.
    #[inline]
    pub const fn at(&self, offset: u64) -> RemoteAddress {
        RemoteAddress {
            address: self.address.wrapping_add(offset),
            key: self.key,
        }
    }
}

/// A place in a peer's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RemoteAddress {
    /// The byte, as the peer's NIC knows it.
    pub address: u64,
    /// The key that grants access.
    pub key: MemoryKey,
}

/// Where a datagram goes. The host makes one from a peer's address.
#[plain]
#[derive(Debug, PartialEq, Eq)]
pub struct Destination {
    /// An [`AddressVector`](wqe::AddressVector) as the NIC reads it.
    words: [u64; 6],
}

impl Destination {
    /// The same destination with another queue pair's number.
    #[inline]
    #[must_use]
    pub const fn with_queue(mut self, queue: QueueNumber) -> Self {
        let others = u64::from_be(self.words[1]) & !(0xff_ffff << 32);
        self.words[1] = (others | (queue.0 as u64 & 0xff_ffff) << 32).to_be();
        self
    }
}

/// A queue pair's service type, which decides what operations it has.
pub trait Transport: sealed::Sealed + 'static {
    /// The kinds of a parameter that takes one queue pair, and of one that takes a slice.
    #[doc(hidden)]
    const KINDS: [Kind; 2];
    #[doc(hidden)]
    const SERVICE: Service;
}

/// A transport on which a queue pair has one peer.
pub trait Connected: Transport {}

#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    Reliable,
    Unreliable,
    Datagram,
}

mod sealed {
    #[expect(unnameable_types, reason = "sealed: the NIC has only these transports")]
    pub trait Sealed {}
}

macro_rules! transports {
    ($($(#[$doc:meta])* $name:ident = $kind:literal;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $name {}

        impl sealed::Sealed for $name {}

        impl Transport for $name {
            const KINDS: [Kind; 2] = [Kind($kind), Kind(concat!($kind, "s"))];
            const SERVICE: Service = Service::$name;
        }
    )*};
}

transports! {
    /// RC: every operation, done once and in order, or else reported as failed.
    Reliable = "rc_queue_pair";
    /// UC: sends and writes to one peer, which may be lost without notice.
    Unreliable = "uc_queue_pair";
    /// UD: sends of one packet to any peer, which may be lost without notice.
    Datagram = "ud_queue_pair";
}

impl Connected for Reliable {}
impl Connected for Unreliable {}
