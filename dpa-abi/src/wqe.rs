//! Work queue entries (WQEs) of the mlx5 family: the requests that the NIC carries out. Each is a
//! list of 16-byte, big-endian segments.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::{MemoryKey, QueueNumber};

/// A send queue's size, its indices and its doorbell all count blocks of this many bytes.
pub const BLOCK_BYTES: usize = 64;
/// The size of one segment.
pub const SEGMENT_BYTES: usize = 16;
/// How many segments fill a block.
pub const SEGMENTS_PER_BLOCK: usize = BLOCK_BYTES / SEGMENT_BYTES;

codes! {
    /// What a send WQE asks for.
    Opcode {
        NOP = 0x00, "no operation";
        SEND_WITH_INVALIDATE = 0x01, "send with invalidate";
        WRITE = 0x08, "RDMA write";
        WRITE_WITH_IMMEDIATE = 0x09, "RDMA write with immediate";
        SEND = 0x0a, "send";
        SEND_WITH_IMMEDIATE = 0x0b, "send with immediate";
        LARGE_SEND = 0x0e, "send with segmentation";
        WAIT = 0x0f, "wait";
        READ = 0x10, "RDMA read";
        COMPARE_AND_SWAP = 0x11, "compare and swap";
        FETCH_AND_ADD = 0x12, "fetch and add";
        MASKED_COMPARE_AND_SWAP = 0x14, "masked compare and swap";
        MASKED_FETCH_AND_ADD = 0x15, "masked fetch and add";
        UMR = 0x25, "memory key update";
        MULTI_PACKET_SEND = 0x29, "multi-packet send";
        MMO = 0x2f, "memory-to-memory operation";
        LOCAL_DMA = 0x32, "local DMA";
    }
}

/// Any one segment, as it lies in memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Segment(pub [u64; 2]);

impl Segment {
    /// The segment with these bytes.
    #[inline]
    pub const fn from_bytes(bytes: [u8; SEGMENT_BYTES]) -> Self {
        zerocopy::transmute!(bytes)
    }

    /// The segment's bytes.
    #[inline]
    pub const fn to_bytes(self) -> [u8; SEGMENT_BYTES] {
        zerocopy::transmute!(self)
    }

    /// The segment that reads as these two big-endian numbers.
    #[inline]
    pub const fn from_halves(first: u64, second: u64) -> Self {
        Self([first.to_be(), second.to_be()])
    }

    #[inline]
    const fn halves(self) -> (u64, u64) {
        (u64::from_be(self.0[0]), u64::from_be(self.0[1]))
    }
}

/// The segment that starts every send WQE.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Control {
    /// Refines the opcode; normally 0.
    pub modifier: u8,
    /// The queue's producer counter at this WQE's first block.
    pub index: u16,
    /// The operation.
    pub opcode: Opcode,
    /// The queue that holds the WQE.
    pub queue: QueueNumber,
    /// The WQE's length in segments, this one included; at most 63.
    pub segments: u8,
    /// Bits 7:5 fence, 3:2 completion mode, 1 solicited.
    pub flags: u8,
    /// The immediate value, or the key to invalidate.
    pub immediate: u32,
}

impl Control {
    /// The flag that asks for a completion even on success.
    pub const SIGNALLED: u8 = 0x08;
    /// The flag that holds the WQE until earlier reads and atomics have finished.
    pub const FENCED: u8 = 0x80;
    /// The flag that asks for an event at the receiver.
    pub const SOLICITED: u8 = 0x02;
    /// The offset of `flags` in the segment.
    pub const FLAGS_OFFSET: usize = 11;
    /// The position of `index` in the first half, read as a big-endian number.
    pub const INDEX_SHIFT: u32 = 40;

    /// An unsignalled operation with no immediate.
    #[inline]
    pub const fn new(opcode: Opcode, queue: QueueNumber, index: u16, segments: u8) -> Self {
        Self {
            modifier: 0,
            index,
            opcode,
            queue,
            segments,
            flags: 0,
            immediate: 0,
        }
    }

    /// The number of blocks that the WQE takes.
    #[inline]
    pub const fn blocks(&self) -> usize {
        (self.segments as usize).div_ceil(SEGMENTS_PER_BLOCK)
    }

    /// The segment as the NIC reads it.
    #[inline]
    pub const fn encode(&self) -> Segment {
        let first = (self.modifier as u64) << 56
            | (self.index as u64) << Self::INDEX_SHIFT
            | (self.opcode.0 as u64) << 32
            | (self.queue.0 << 8) as u64
            | self.segments as u64;
        Segment::from_halves(first, (self.flags as u64) << 32 | self.immediate as u64)
    }

    /// The fields of `segment`.
    pub const fn decode(segment: Segment) -> Self {
        let (first, second) = segment.halves();
        Self {
            modifier: (first >> 56) as u8,
            index: (first >> Self::INDEX_SHIFT) as u16,
            opcode: Opcode((first >> 32) as u8),
            queue: QueueNumber(first as u32 >> 8),
            segments: first as u8 & 0x3f,
            flags: (second >> 32) as u8,
            immediate: second as u32,
        }
    }
}

/// The segment that follows [`Control`] on an Ethernet queue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ethernet {
    /// Which checksums the NIC fills in.
    pub checksums: u8,
    /// The segment size, for [`Opcode::LARGE_SEND`].
    pub mss: u16,
    /// How many of the frame's first bytes the WQE itself holds.
    pub inline_len: u16,
    /// The first two of them. The rest fill [further segments](Self::inline_segments).
    pub inline_start: [u8; 2],
}

impl Ethernet {
    /// The `checksums` bit for the IPv4 header.
    pub const L3_CHECKSUM: u8 = 0x40;
    /// The `checksums` bit for TCP or UDP.
    pub const L4_CHECKSUM: u8 = 0x80;

    /// How many segments after this one hold inline bytes.
    #[inline]
    pub const fn inline_segments(&self) -> usize {
        (self.inline_len as usize)
            .saturating_sub(2)
            .div_ceil(SEGMENT_BYTES)
    }

    /// The segment as the NIC reads it.
    #[inline]
    pub const fn encode(&self) -> Segment {
        Segment::from_halves(
            (self.checksums as u64) << 24 | self.mss as u64,
            (self.inline_len as u64) << 16 | u16::from_be_bytes(self.inline_start) as u64,
        )
    }

    /// The fields of `segment`.
    pub const fn decode(segment: Segment) -> Self {
        let (first, second) = segment.halves();
        Self {
            checksums: (first >> 24) as u8,
            mss: first as u16,
            inline_len: (second >> 16) as u16,
            inline_start: (second as u16).to_be_bytes(),
        }
    }
}

/// A segment that points at memory to send or to receive into.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Data {
    /// The length. Never send 0, which the NIC probably takes for 2 GiB.
    pub len: u32,
    /// The key that covers the memory.
    pub key: MemoryKey,
    /// A heap address or a host address, whichever kind of memory the key covers.
    pub address: u64,
}

impl Data {
    /// The segment as the NIC reads it.
    #[inline]
    pub const fn encode(&self) -> Segment {
        Segment::from_halves((self.len as u64) << 32 | self.key.0 as u64, self.address)
    }

    /// The fields of `segment`.
    pub const fn decode(segment: Segment) -> Self {
        let (first, address) = segment.halves();
        Self {
            len: (first >> 32) as u32,
            key: MemoryKey(first as u32),
            address,
        }
    }
}
