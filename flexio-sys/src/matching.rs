//! The masks and values of steering rules.

use crate::mlx5dv_flow_match_parameters;

const BLOCK_BYTES: usize = 64;
const MAX_BYTES: usize = 7 * BLOCK_BYTES;

/// A 64-byte part of the match buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MatchBlock {
    /// The frame's own headers.
    Outer = 0,
    /// Where the frame came from.
    Misc = 1,
    /// The headers inside a tunnel.
    Inner = 2,
}

impl MatchBlock {
    /// Its bit in the `criteria` of `mlx5dv_dr_matcher_create`.
    pub const fn criteria_bit(self) -> u8 {
        1 << self as u8
    }
}

/// A field of the match buffer. Bit 0 is the top bit of byte 0, and values are big-endian.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MatchField {
    block: MatchBlock,
    offset: u16,
    bits: u8,
}

macro_rules! fields {
    ($($(#[$doc:meta])* $name:ident = $block:ident $offset:literal + $bits:literal;)*) => {$(
        $(#[$doc])*
        pub const $name: Self = Self { block: MatchBlock::$block, offset: $offset, bits: $bits };
    )*};
}

impl MatchField {
    fields! {
        /// The source MAC address.
        SRC_MAC = Outer 0 + 48;
        /// The EtherType after the last VLAN tag.
        ETHERTYPE = Outer 48 + 16;
        /// The destination MAC address.
        DST_MAC = Outer 64 + 48;
        /// The priority of the first VLAN tag.
        FIRST_PRIO = Outer 112 + 3;
        /// The drop-eligible bit of the first VLAN tag.
        FIRST_CFI = Outer 115 + 1;
        /// The id of the first VLAN tag.
        FIRST_VID = Outer 116 + 12;
        /// The protocol above IP.
        IP_PROTOCOL = Outer 128 + 8;
        /// The IP differentiated services code point.
        IP_DSCP = Outer 136 + 6;
        /// The IP congestion bits.
        IP_ECN = Outer 142 + 2;
        /// Whether the first tag is a customer VLAN tag.
        CVLAN_TAG = Outer 144 + 1;
        /// Whether the first tag is a service VLAN tag.
        SVLAN_TAG = Outer 145 + 1;
        /// Whether the packet is an IP fragment.
        FRAG = Outer 146 + 1;
        /// 4 or 6. Its mask is 0xF in a root table, but the value itself in others.
        IP_VERSION = Outer 147 + 4;
        /// The TCP flags.
        TCP_FLAGS = Outer 151 + 9;
        /// The TCP source port.
        TCP_SPORT = Outer 160 + 16;
        /// The TCP destination port.
        TCP_DPORT = Outer 176 + 16;
        /// The IPv4 header length in words.
        IPV4_IHL = Outer 208 + 4;
        /// The IPv4 time to live or IPv6 hop limit.
        IP_TTL_HOPLIMIT = Outer 216 + 8;
        /// The UDP source port.
        UDP_SPORT = Outer 224 + 16;
        /// The UDP destination port.
        UDP_DPORT = Outer 240 + 16;
        /// The IPv6 source address.
        SRC_IPV6 = Outer 256 + 128;
        /// The IPv4 source address, which is the low word of the IPv6 one.
        SRC_IPV4 = Outer 352 + 32;
        /// The IPv6 destination address.
        DST_IPV6 = Outer 384 + 128;
        /// The IPv4 destination address, which is the low word of the IPv6 one.
        DST_IPV4 = Outer 480 + 32;
        /// The send queue that the frame left by.
        SOURCE_SQN = Misc 8 + 24;
        /// The vport that the frame came from. Its mask is all or nothing.
        SOURCE_PORT = Misc 48 + 16;
    }

    /// The same field of the headers inside a tunnel, if it is a header field.
    pub const fn inner(self) -> Option<Self> {
        match self.block {
            MatchBlock::Misc => None,
            _ => Some(Self {
                block: MatchBlock::Inner,
                ..self
            }),
        }
    }

    /// The block that holds it.
    pub const fn block(self) -> MatchBlock {
        self.block
    }

    /// Its first bit, counted from the start of the whole buffer.
    pub const fn bit_offset(self) -> usize {
        self.block as usize * BLOCK_BYTES * 8 + self.offset as usize
    }

    /// Its width in bits.
    pub const fn bits(self) -> usize {
        self.bits as usize
    }

    /// The value with every bit set: the mask of an exact match.
    pub const fn ones(self) -> u128 {
        u128::MAX >> (128 - self.bits)
    }

    /// The byte and the bit within it of each of the field's bits, the lowest first.
    fn positions(self) -> impl Iterator<Item = (usize, u8)> {
        let start = self.bit_offset();
        (start..start + self.bits())
            .rev()
            .map(|bit| (bit / 8, 0x80 >> (bit % 8)))
    }
}

/// A mask or a value: [`mlx5dv_flow_match_parameters`] with its buffer.
///
/// Its `match_sz` starts at 64 and grows to cover each field that is set.
///
/// ```
/// use flexio_sys::{MatchField, MatchParameters};
///
/// let mut value = MatchParameters::default();
/// value.set(MatchField::UDP_DPORT, 0x1234);
/// assert_eq!(value.bytes()[30..32], [0x12, 0x34]);
/// ```
#[repr(C)]
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct MatchParameters {
    match_sz: usize,
    match_buf: [u8; MAX_BYTES],
}

impl Default for MatchParameters {
    /// All zeros: as a mask, it matches everything.
    fn default() -> Self {
        Self {
            match_sz: BLOCK_BYTES,
            match_buf: [0; MAX_BYTES],
        }
    }
}

impl MatchParameters {
    /// Copies a buffer, or gives `None` unless its size is a multiple of 4 and at most 448.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let mut match_buf = [0; MAX_BYTES];
        match_buf.get_mut(..bytes.len())?.copy_from_slice(bytes);
        bytes.len().is_multiple_of(4).then_some(Self {
            match_sz: bytes.len(),
            match_buf,
        })
    }

    /// The first `match_sz` bytes of the buffer.
    pub fn bytes(&self) -> &[u8] {
        &self.match_buf[..self.match_sz]
    }

    /// Reads a field.
    pub fn get(&self, field: MatchField) -> u128 {
        let bits = field
            .positions()
            .map(|(byte, bit)| u128::from(self.match_buf[byte] & bit != 0));
        bits.enumerate().map(|(place, bit)| bit << place).sum()
    }

    /// Writes a field.
    ///
    /// # Panics
    /// If `value` is wider than the field.
    pub fn set(&mut self, field: MatchField, value: u128) -> &mut Self {
        assert!(
            value <= field.ones(),
            "{value:#x} does not fit in {} bits",
            field.bits
        );
        for (place, (byte, bit)) in field.positions().enumerate() {
            self.match_buf[byte] &= !bit;
            if value >> place & 1 != 0 {
                self.match_buf[byte] |= bit;
            }
        }
        self.match_sz = self.match_sz.max((field.block as usize + 1) * BLOCK_BYTES);
        self
    }

    /// The `criteria` that go with this mask: a bit for each block that is not all zeros.
    pub fn criteria(&self) -> u8 {
        let used = self
            .match_buf
            .chunks(BLOCK_BYTES)
            .map(|block| block.iter().any(|&byte| byte != 0));
        used.enumerate()
            .map(|(block, used)| u8::from(used) << block)
            .sum()
    }

    /// The pointer that the steering calls take.
    pub fn as_mut_ptr(&mut self) -> *mut mlx5dv_flow_match_parameters {
        std::ptr::from_mut(self).cast()
    }
}
