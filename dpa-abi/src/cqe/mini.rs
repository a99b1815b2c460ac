//! Compressed completions, in the enhanced layout: the only one that libflexio selects.

use super::{Cqe, Headers, field};

const COMPRESSED: u8 = 3;

/// What each compressed completion carries besides its length.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[repr(u8)]
pub enum MiniFormat {
    /// The RSS hash.
    Hash = 0,
    /// The raw checksum.
    Checksum = 1,
    /// The flow tag.
    FlowTag = 2,
    /// The raw checksum, and a stride index that a cyclic queue has no use for.
    ChecksumStride = 3,
    /// The L3 and L4 header types.
    L3L4 = 4,
}

impl MiniFormat {
    /// The format with this number in the NIC's and libflexio's interfaces.
    #[inline]
    pub const fn from_code(code: u8) -> Option<Self> {
        Some(match code {
            0 => Self::Hash,
            1 => Self::Checksum,
            2 => Self::FlowTag,
            3 => Self::ChecksumStride,
            4 => Self::L3L4,
            _ => return None,
        })
    }
}

/// An entry that holds up to seven compressed completions. It takes one slot of the ring for each.
#[derive(Clone, Copy, Debug)]
pub struct MiniArray<'a>(&'a Cqe);

impl<'a> MiniArray<'a> {
    /// The 8-byte completions, or `None` if the entry claims more than fit.
    #[inline]
    pub fn minis(self) -> Option<&'a [[u8; 8]]> {
        let count = usize::from(self.0.0[field::OP_OWN] >> 4) + 1;
        self.0.0[..56].as_chunks().0.get(..count)
    }
}

impl Cqe {
    /// The entry as an array of compressed completions, if it is one.
    #[inline]
    pub fn mini_array(&self) -> Option<MiniArray<'_>> {
        (self.format() == COMPRESSED).then_some(MiniArray(self))
    }
}

/// One compressed completion. What its format does not carry is `None`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mini {
    format: MiniFormat,
    bytes: [u8; 8],
}

impl Mini {
    /// One of an array's entries, on a queue with this format.
    #[inline]
    pub const fn new(format: MiniFormat, bytes: [u8; 8]) -> Self {
        Self { format, bytes }
    }

    #[inline]
    const fn word(self) -> u64 {
        u64::from_be_bytes(self.bytes)
    }

    /// The length of what was received.
    #[inline]
    pub const fn byte_count(self) -> u32 {
        match self.format {
            // The flow tag's top byte overlays the length's top byte.
            MiniFormat::FlowTag => self.word() as u32 & super::LOW_24,
            _ => self.word() as u32,
        }
    }

    /// The RSS hash.
    #[inline]
    pub fn hash(self) -> Option<u32> {
        (self.format == MiniFormat::Hash).then_some((self.word() >> 32) as u32)
    }

    /// The raw ones'-complement sum of the packet.
    #[inline]
    pub fn checksum(self) -> Option<u16> {
        matches!(
            self.format,
            MiniFormat::Checksum | MiniFormat::ChecksumStride
        )
        .then_some((self.word() >> 48) as u16)
    }

    /// The tag that a steering rule gave the frame.
    #[inline]
    pub fn flow_tag(self) -> Option<u32> {
        let [middle, low, _, _, high, ..] = self.bytes;
        (self.format == MiniFormat::FlowTag).then_some(u32::from_be_bytes([0, high, middle, low]))
    }

    /// Which headers the NIC recognised.
    #[inline]
    pub fn headers(self) -> Option<Headers> {
        (self.format == MiniFormat::L3L4).then_some(Headers(self.bytes[0]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_format_carries_its_own_field_and_no_other() {
        let fields = |format, length_top| {
            let mini = Mini::new(
                format,
                [0x28, 0x34, 0x56, 0x78, length_top, 0x00, 0x05, 0xdc],
            );
            assert_eq!(mini.byte_count(), 1500);
            (
                mini.hash(),
                mini.checksum(),
                mini.flow_tag(),
                mini.headers().map(|headers| (headers.l3(), headers.l4())),
            )
        };
        assert_eq!(
            fields(MiniFormat::Hash, 0),
            (Some(0x2834_5678), None, None, None)
        );
        assert_eq!(
            fields(MiniFormat::Checksum, 0),
            (None, Some(0x2834), None, None)
        );
        assert_eq!(
            fields(MiniFormat::ChecksumStride, 0),
            (None, Some(0x2834), None, None)
        );
        assert_eq!(
            fields(MiniFormat::FlowTag, 0xab),
            (None, None, Some(0xab_2834), None)
        );
        let udp_over_ipv4 = (crate::cqe::L3Type::IPV4, crate::cqe::L4Type::UDP);
        assert_eq!(
            fields(MiniFormat::L3L4, 0),
            (None, None, None, Some(udp_over_ipv4))
        );
    }

    #[test]
    fn an_array_holds_one_more_than_its_nibble_and_at_most_seven() {
        let count = |op_own| {
            let mut cqe = Cqe::EMPTY;
            cqe.0[63] = op_own;
            cqe.mini_array().map(|array| array.minis().map(<[_]>::len))
        };
        assert_eq!(count(0x0c), Some(Some(1)));
        assert_eq!(count(0x3c), Some(Some(4)));
        assert_eq!(count(0x6f), Some(Some(7)));
        assert_eq!(count(0x7c), Some(None));
        assert_eq!(count(0x20), None);
    }
}
