//! Compressed completions, in the enhanced layout: the only one that libflexio selects.

use super::{Cqe, field};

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

/// An entry that holds up to seven completions. It stands for as many slots of the ring.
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

    /// Puts what `mini` carries where a plain entry has it, and leaves the other fields alone.
    #[inline]
    pub fn set_from_mini(&mut self, format: MiniFormat, mini: [u8; 8], wqe_counter: u16) {
        let [a, b, c, d, e, f, g, h] = mini;
        let mut put = |offset: usize, bytes: &[u8]| {
            self.0[offset..offset + bytes.len()].copy_from_slice(bytes);
        };
        put(field::WQE_COUNTER, &wqe_counter.to_be_bytes());
        put(field::BYTE_COUNT, &[e, f, g, h]);
        match format {
            MiniFormat::Hash => put(field::HASH, &[a, b, c, d]),
            MiniFormat::Checksum | MiniFormat::ChecksumStride => put(field::CHECKSUM, &[a, b]),
            MiniFormat::L3L4 => put(field::HEADERS, &[a]),
            MiniFormat::FlowTag => {
                // The tag's top byte takes the place of the length's.
                put(field::QUEUE, &[0, e, a, b]);
                put(field::BYTE_COUNT, &[0]);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINI: [u8; 8] = [0x28, 0x34, 0x56, 0x78, 0x00, 0x00, 0x05, 0xdc];

    fn expanded(format: MiniFormat, mini: [u8; 8]) -> Cqe {
        let mut cqe = Cqe::EMPTY;
        cqe.set_from_mini(format, mini, 0xfffe);
        assert_eq!((cqe.byte_count(), cqe.wqe_counter()), (1500, 0xfffe));
        cqe
    }

    #[test]
    fn each_format_lands_in_its_own_field() {
        assert_eq!(expanded(MiniFormat::Hash, MINI).hash(), 0x2834_5678);
        assert_eq!(expanded(MiniFormat::Checksum, MINI).checksum(), 0x2834);
        assert_eq!(
            expanded(MiniFormat::ChecksumStride, MINI).checksum(),
            0x2834
        );
        let headers = expanded(MiniFormat::L3L4, MINI).headers();
        assert_eq!(headers.l3(), crate::cqe::L3Type::IPV4);
        assert_eq!(headers.l4(), crate::cqe::L4Type::UDP);
        let tagged = [0x28, 0x34, 0, 0, 0xab, 0x00, 0x05, 0xdc];
        assert_eq!(expanded(MiniFormat::FlowTag, tagged).flow_tag(), 0xab_2834);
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
