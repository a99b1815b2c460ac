//! Completion queue entries (CQEs) of the mlx5 family: what the NIC writes when a work queue entry
//! (WQE) has finished. Fields are big-endian in memory.

use core::fmt;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::QueueNumber;

mod mini;

pub use mini::{Mini, MiniArray, MiniFormat};

/// Byte offsets within an entry.
mod field {
    pub(super) const HASH: usize = 12;
    pub(super) const HASH_TYPE: usize = 16;
    pub(super) const CHECKSUM: usize = 20;
    pub(super) const SOURCE_QUEUE: usize = 24;
    pub(super) const CHECKS: usize = 28;
    pub(super) const HEADERS: usize = 29;
    pub(super) const VLAN: usize = 30;
    pub(super) const USER_INDEX: usize = 32;
    pub(super) const IMMEDIATE: usize = 36;
    pub(super) const BYTE_COUNT: usize = 44;
    pub(super) const TIMESTAMP: usize = 48;
    pub(super) const HARDWARE_SYNDROME: usize = 52;
    pub(super) const VENDOR_SYNDROME: usize = 54;
    pub(super) const SYNDROME: usize = 55;
    pub(super) const QUEUE: usize = 56;
    pub(super) const WQE_COUNTER: usize = 60;
    pub(super) const VALIDITY: usize = 62;
    pub(super) const OP_OWN: usize = 63;
}

const LOW_24: u32 = 0xff_ffff;

/// One 64-byte entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C, align(64))]
pub struct Cqe(pub [u8; 64]);

impl Cqe {
    /// What a ring must hold before the NIC writes to it. It reads as not ready, with or without
    /// compression.
    pub const EMPTY: Self = {
        let mut bytes = [0; 64];
        bytes[field::VALIDITY] = 0xff;
        bytes[field::OP_OWN] = 0xf1;
        Self(bytes)
    };

    /// The offset of the last two bytes, which say whether the entry is ready and what it is.
    pub const TAIL_OFFSET: usize = field::VALIDITY;

    // Read as whole words, since a compiler that sees bytes may forget that they are aligned.
    #[inline]
    fn be16(&self, offset: usize) -> u16 {
        let words: &[u16; 32] = zerocopy::transmute_ref!(self);
        u16::from_be(words[offset / 2])
    }

    #[inline]
    fn be32(&self, offset: usize) -> u32 {
        let words: &[u32; 16] = zerocopy::transmute_ref!(self);
        u32::from_be(words[offset / 4])
    }

    #[inline]
    fn be64(&self, offset: usize) -> u64 {
        let words: &[u64; 8] = zerocopy::transmute_ref!(self);
        u64::from_be(words[offset / 8])
    }

    /// What completed. Meaningless if the entry [is an array](Self::mini_array).
    #[inline]
    pub fn opcode(&self) -> Opcode {
        Opcode(self.0[field::OP_OWN] >> 4)
    }

    /// 0 for a plain entry, 1 and 2 for one that holds its payload, 3 for a compressed one.
    #[inline]
    pub fn format(&self) -> u8 {
        self.0[field::OP_OWN] >> 2 & 3
    }

    /// Whether the sender asked for an event.
    #[inline]
    pub fn solicited(&self) -> bool {
        self.0[field::OP_OWN] & 2 != 0
    }

    /// The owner bit: the parity of the lap, or pass round the ring, on which the NIC wrote this
    /// entry.
    #[inline]
    pub fn owner(&self) -> bool {
        self.0[field::OP_OWN] & 1 != 0
    }

    /// On a CQ with compression, the low byte of the lap on which the NIC wrote this entry.
    #[inline]
    pub fn validity(&self) -> u8 {
        self.0[field::VALIDITY]
    }

    /// The index of the completed WQE; for a send, that of its first block.
    #[inline]
    pub fn wqe_counter(&self) -> u16 {
        self.be16(field::WQE_COUNTER)
    }

    /// Replaces the [WQE counter](Self::wqe_counter).
    #[inline]
    pub fn set_wqe_counter(&mut self, counter: u16) {
        let words: &mut [u16; 32] = zerocopy::transmute_mut!(self);
        words[field::WQE_COUNTER / 2] = counter.to_be();
    }

    /// The length of what was received, or read by RDMA.
    #[inline]
    pub fn byte_count(&self) -> u32 {
        self.be32(field::BYTE_COUNT)
    }

    /// The queue that completed. An Ethernet receive has its [flow tag](Self::flow_tag) here.
    #[inline]
    pub fn queue(&self) -> QueueNumber {
        QueueNumber(self.be32(field::QUEUE) & LOW_24)
    }

    /// The queue pair that sent a datagram.
    #[inline]
    pub fn source_queue(&self) -> QueueNumber {
        QueueNumber(self.be32(field::SOURCE_QUEUE) & LOW_24)
    }

    /// The tag that a steering rule gave an Ethernet frame; 0 for none.
    #[inline]
    pub fn flow_tag(&self) -> u32 {
        self.queue().0
    }

    /// On the send side, the opcode of the completed WQE.
    #[inline]
    pub fn wqe_opcode(&self) -> crate::wqe::Opcode {
        crate::wqe::Opcode(self.0[field::QUEUE])
    }

    /// The number given to the queue when it was created.
    #[inline]
    pub fn user_index(&self) -> u32 {
        self.be32(field::USER_INDEX) & LOW_24
    }

    /// The immediate value, for the opcodes that have one.
    #[inline]
    pub fn immediate(&self) -> u32 {
        self.be32(field::IMMEDIATE)
    }

    /// The NIC's clock at completion. An error overwrites its low half.
    #[inline]
    pub fn timestamp(&self) -> u64 {
        self.be64(field::TIMESTAMP)
    }

    /// The RSS hash.
    #[inline]
    pub fn hash(&self) -> u32 {
        self.be32(field::HASH)
    }

    /// Which fields went into the hash; 0 for none.
    #[inline]
    pub fn hash_type(&self) -> u8 {
        self.0[field::HASH_TYPE]
    }

    /// The raw ones'-complement sum of the packet.
    #[inline]
    pub fn checksum(&self) -> u16 {
        self.be16(field::CHECKSUM)
    }

    /// What the NIC verified.
    #[inline]
    pub fn checks(&self) -> Checks {
        Checks(self.0[field::CHECKS])
    }

    /// Which headers the NIC recognised.
    #[inline]
    pub fn headers(&self) -> Headers {
        Headers(self.0[field::HEADERS])
    }

    /// The priority and identifier of the VLAN tag that the NIC stripped, if it did.
    #[inline]
    pub fn stripped_vlan(&self) -> Option<u16> {
        self.headers()
            .vlan_stripped()
            .then(|| self.be16(field::VLAN))
    }

    /// Why the WQE failed, if it did.
    #[inline]
    pub fn error(&self) -> Option<CompletionError> {
        let failed = matches!(self.opcode(), Opcode::SEND_ERROR | Opcode::RECEIVE_ERROR);
        failed.then(|| CompletionError {
            syndrome: Syndrome(self.0[field::SYNDROME]),
            vendor_syndrome: self.0[field::VENDOR_SYNDROME],
            hardware_syndrome: self.0[field::HARDWARE_SYNDROME],
        })
    }
}

codes! {
    /// What a completion is for.
    Opcode {
        SENT = 0, "send completed";
        WRITE_WITH_IMMEDIATE_RECEIVED = 1, "write with immediate received";
        RECEIVED = 2, "received";
        RECEIVED_WITH_IMMEDIATE = 3, "received with immediate";
        RECEIVED_WITH_INVALIDATE = 4, "received with invalidate";
        RESIZE = 5, "queue resized";
        NO_PACKET = 6, "no packet";
        SIGNATURE_ERROR = 12, "signature error";
        SEND_ERROR = 13, "send-side error";
        RECEIVE_ERROR = 14, "receive-side error";
        INVALID = 15, "invalid";
    }
}

codes! {
    /// Why a WQE failed.
    Syndrome {
        LOCAL_LENGTH = 0x01, "local length error";
        LOCAL_OPERATION = 0x02, "malformed work request";
        LOCAL_PROTECTION = 0x04, "local protection error";
        FLUSHED = 0x05, "flushed after an earlier error";
        KEY_BIND = 0x06, "memory key bind error";
        BAD_RESPONSE = 0x10, "bad response";
        LOCAL_ACCESS = 0x11, "local access error";
        REMOTE_INVALID_REQUEST = 0x12, "invalid request at the peer";
        REMOTE_ACCESS = 0x13, "access refused by the peer";
        REMOTE_OPERATION = 0x14, "operation failed at the peer";
        RETRIES_EXCEEDED = 0x15, "transport retries used up";
        RNR_RETRIES_EXCEEDED = 0x16, "receiver-not-ready retries used up";
        REMOTE_ABORT = 0x22, "aborted by the peer";
    }
}

/// The cause in an error completion. Only the meaning of `syndrome` is published.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CompletionError {
    /// The kind of failure.
    pub syndrome: Syndrome,
    /// A detail for NVIDIA's support.
    pub vendor_syndrome: u8,
    /// Another such detail.
    pub hardware_syndrome: u8,
}

impl CompletionError {
    /// The error of a WQE that the NIC dropped in a reset.
    pub const FLUSHED: Self = Self {
        syndrome: Syndrome::FLUSHED,
        vendor_syndrome: 0,
        hardware_syndrome: 0,
    };
}

impl fmt::Display for CompletionError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            syndrome,
            vendor_syndrome,
            ..
        } = self;
        write!(
            f,
            "{syndrome} (syndrome {:#04x}, vendor {vendor_syndrome:#04x})",
            syndrome.0
        )
    }
}

impl core::error::Error for CompletionError {}

/// What the NIC verified in a received frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Checks(u8);

impl Checks {
    /// The Ethernet frame is good.
    #[inline]
    pub fn l2_ok(self) -> bool {
        self.0 & 1 != 0
    }

    /// The IP checksum is good.
    #[inline]
    pub fn l3_ok(self) -> bool {
        self.0 & 2 != 0
    }

    /// The TCP or UDP checksum is good. Rely on it only together with [`l3_ok`](Self::l3_ok).
    #[inline]
    pub fn l4_ok(self) -> bool {
        self.0 & 4 != 0
    }
}

/// Which headers the NIC recognised in a received frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Headers(u8);

impl Headers {
    /// A VLAN tag was taken out of the frame.
    #[inline]
    pub fn vlan_stripped(self) -> bool {
        self.0 & 1 != 0
    }

    /// The network protocol.
    #[inline]
    pub fn l3(self) -> L3Type {
        L3Type(self.0 >> 2 & 3)
    }

    /// The transport protocol.
    #[inline]
    pub fn l4(self) -> L4Type {
        L4Type(self.0 >> 4 & 7)
    }

    /// The packet is an IP fragment.
    #[inline]
    pub fn is_fragment(self) -> bool {
        self.0 & 0x80 != 0
    }
}

codes! {
    /// The network protocol of a received frame.
    L3Type {
        NONE = 0, "none";
        IPV6 = 1, "IPv6";
        IPV4 = 2, "IPv4";
    }
}

codes! {
    /// The transport protocol of a received frame.
    L4Type {
        NONE = 0, "none";
        TCP_NO_ACK = 1, "TCP without ACK";
        UDP = 2, "UDP";
        TCP_BARE_ACK = 3, "TCP, a bare ACK";
        TCP_ACK_WITH_DATA = 4, "TCP, an ACK with data";
    }
}

impl L4Type {
    /// Any of the three TCP codes.
    #[inline]
    pub fn is_tcp(self) -> bool {
        matches!(
            self,
            Self::TCP_NO_ACK | Self::TCP_BARE_ACK | Self::TCP_ACK_WITH_DATA
        )
    }
}
