//! What the `packet_*` programs and their tests agree on.

use dpa_abi::{CqNumber, DeviceAddress, MemoryKey, QueueNumber, plain};

/// Where a frame holds its order: one of [`order`], then a big-endian `u16`, called `n` there.
/// That is the second half of the source MAC address.
pub const ORDER_OFFSET: usize = 9;

/// What a frame can tell `packet_sends` to do with it. "Onward" is by the other send queue.
pub mod order {
    /// Send it back.
    pub const SEND: u8 = 0;
    /// Send nothing.
    pub const DISCARD: u8 = 1;
    /// Send it back, `n` bytes long.
    pub const RESIZE: u8 = 2;
    /// Send it back behind the first `n` bytes of the payload.
    pub const PUSH: u8 = 3;
    /// Send it back without its first `n` bytes.
    pub const POP: u8 = 4;
    /// Send it back with the checksums of the first `n` layers from IP up filled in.
    pub const OFFLOAD: u8 = 5;
    /// As [`POP`], by keeping the rest of a frame that has had a byte popped.
    pub const KEEP: u8 = 6;
    /// Send it onward. Added to one of the orders above, does that first.
    pub const FORWARD: u8 = 0x10;
    /// Send a copy onward.
    pub const COPY: u8 = 0x20;
    /// Send onward a new frame of `n` bytes, of which only the first 24 are written, copied from
    /// this frame.
    pub const BUILD: u8 = 0x21;
    /// Send onward the first `n` bytes of the payload inline, and then the frame.
    pub const INLINE: u8 = 0x22;
    /// Send onward `n` bytes of the payload inline, `abc`, the payload from `n`, the frame, nothing,
    /// `de`, and the payload's first byte.
    pub const GATHER: u8 = 0x23;
    /// As [`BUILD`], in a series of one.
    pub const SERIES: u8 = 0x24;
}

/// How `series` makes the frames of one round.
#[derive(Clone, Copy, PartialEq)]
pub enum Making {
    /// A series that starts with [`numbered_start`].
    Long,
    /// The same, with the IP checksum filled in.
    Offloaded,
    /// A series that starts with the first five of those bytes.
    Short,
    /// One by one, all 0xee.
    Dirty,
}

/// The rounds of `series`: how, how many frames, and their length. Each differs in one thing from the
/// one before, or from the series before.
pub const ROUNDS: [(Making, usize, usize); 8] = [
    (Making::Long, 1100, 60),
    (Making::Long, 1100, 203),
    (Making::Dirty, 3, 203),
    (Making::Long, 1100, 203),
    (Making::Offloaded, 1100, 203),
    (Making::Long, 1100, 203),
    (Making::Short, 1100, 203),
    (Making::Short, 66_000, 61),
];

/// A number where the MAC addresses go, and an IPv4 header without its checksum.
pub fn numbered_start(number: u32) -> [u8; 34] {
    let mut start = [0; 34];
    start[..4].copy_from_slice(&number.to_be_bytes());
    start[12..18].copy_from_slice(&[8, 0, 0x45, 0, 0, 20]);
    start
}

/// In a [`Seen`], a field that was `None`.
pub const ABSENT: u64 = u64::MAX;

/// A completion, as the runtime presented it.
#[plain]
#[derive(Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the fields are named after the accessors")]
pub struct Seen {
    pub len: u64,
    pub wqe_counter: u64,
    pub compressed: u64,
    /// L2, L3 and L4, from bit 0.
    pub checks: u64,
    pub l3: u64,
    pub l4: u64,
    pub fragment: u64,
    pub hash: u64,
    pub checksum: u64,
    pub flow_tag: u64,
    pub stripped_vlan: u64,
    pub timestamp: u64,
}

/// An entry to write into a CQ's ring, in place of the NIC.
#[plain]
pub struct Entry {
    /// The index of its slot.
    pub slot: u64,
    /// Its bytes.
    pub bytes: [u8; 64],
}

/// Queues that the host made piece by piece, both `depth` deep.
#[plain]
#[expect(missing_docs, reason = "the fields are named after the accessors")]
pub struct RawQueues {
    pub receive_record: DeviceAddress,
    pub send_ring: DeviceAddress,
    pub first_buffer: u64,
    pub stride: u64,
    pub depth: u32,
    pub key: MemoryKey,
    pub send_queue: QueueNumber,
    pub receive_cq: CqNumber,
}
