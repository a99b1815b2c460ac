//! The segments that follow [`Control`](crate::wqe::Control) on a queue pair.

use super::{Destination, RemoteAddress};
use crate::QueueNumber;
use crate::wqe::{SEGMENT_BYTES, Segment};

impl RemoteAddress {
    /// The segment that starts a write, a read or an atomic.
    #[inline]
    pub const fn encode(&self) -> Segment {
        Segment::from_halves(self.address, (self.key.0 as u64) << 32)
    }
}

/// The operands of an atomic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Atomic {
    /// What to add, or to swap in.
    pub operand: u64,
    /// What a swap expects to find.
    pub compare: u64,
}

impl Atomic {
    /// The segment as the NIC reads it.
    #[inline]
    pub const fn encode(&self) -> Segment {
        Segment::from_halves(self.operand, self.compare)
    }
}

/// Bytes that travel in the WQE itself, in place of data segments.
#[derive(Clone, Copy, Debug)]
pub struct Inline<'a>(pub &'a [u8]);

impl Inline<'_> {
    const HEADER_BYTES: usize = 4;

    /// How many segments the bytes take, with their length header.
    #[inline]
    pub const fn segments(&self) -> usize {
        match self.0.len() {
            0 => 0,
            len => (Self::HEADER_BYTES + len).div_ceil(SEGMENT_BYTES),
        }
    }

    /// Gives `put` each segment in turn.
    #[inline]
    pub fn encode(&self, mut put: impl FnMut(Segment)) {
        if self.0.is_empty() {
            return;
        }
        let (start, rest) = self
            .0
            .split_at(self.0.len().min(SEGMENT_BYTES - Self::HEADER_BYTES));
        let mut first = [0; SEGMENT_BYTES];
        first[..Self::HEADER_BYTES].copy_from_slice(&(1 << 31 | self.0.len() as u32).to_be_bytes());
        first[Self::HEADER_BYTES..][..start.len()].copy_from_slice(start);
        put(Segment::from_bytes(first));
        for bytes in rest.chunks(SEGMENT_BYTES) {
            let mut padded = [0; SEGMENT_BYTES];
            padded[..bytes.len()].copy_from_slice(bytes);
            put(Segment::from_bytes(padded));
        }
    }
}

/// The address of a datagram, in the long form that serves every kind of link.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AddressVector {
    /// The receiver drops a datagram whose Q_Key is not its own.
    pub q_key: u32,
    /// The receiver.
    pub queue: QueueNumber,
    /// Keeps the datagram inside the NIC.
    pub loopback: bool,
    /// The receiver's LID; over RoCE v2, the UDP source port.
    pub lid: u16,
    /// The next hop, over RoCE.
    pub mac: [u8; 6],
    /// How many routers it may pass.
    pub hop_limit: u8,
    /// Whether it has a routing header, over InfiniBand.
    pub routed: bool,
    /// Which of the port's GIDs is the source.
    pub gid_index: u8,
    /// The receiver's GID.
    pub gid: [u8; 16],
}

impl AddressVector {
    /// The address in the form that a handler sends to.
    pub fn encode(&self) -> Destination {
        const LONG_FORM: u32 = 1 << 31;
        let routing = u32::from(self.routed) << 30 | u32::from(self.gid_index) << 20;
        let mut bytes = [0; Destination::SEGMENTS * SEGMENT_BYTES];
        bytes[..4].copy_from_slice(&self.q_key.to_be_bytes());
        bytes[8..12].copy_from_slice(&(LONG_FORM | self.queue.0).to_be_bytes());
        bytes[13] = u8::from(self.loopback) << 7;
        bytes[14..16].copy_from_slice(&self.lid.to_be_bytes());
        bytes[20..26].copy_from_slice(&self.mac);
        bytes[27] = self.hop_limit;
        bytes[28..32].copy_from_slice(&routing.to_be_bytes());
        bytes[32..].copy_from_slice(&self.gid);
        Destination {
            words: zerocopy::transmute!(bytes),
        }
    }
}

impl Destination {
    const SEGMENTS: usize = 3;

    /// The segments that start a datagram's WQE.
    #[inline]
    pub const fn encode(&self) -> [Segment; Self::SEGMENTS] {
        zerocopy::transmute!(self.words)
    }
}
