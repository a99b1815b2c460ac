//! The Internet checksum of RFC 1071.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::Be16;

/// A ones'-complement sum. It is kept in the machine's byte order, which the result does not
/// depend on.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Sum(u64);

impl Sum {
    /// Adds a header or a field.
    #[inline(always)]
    pub fn field<T: IntoBytes + Immutable>(self, field: &T) -> Self {
        self.pairs(field.as_bytes())
    }

    /// Adds a payload. Only the last one added may have an odd length.
    #[inline]
    pub fn bytes(self, bytes: &[u8]) -> Self {
        let (head, rest) = bytes.split_at((bytes.as_ptr().addr() & 2).min(bytes.len()));
        let (blocks, tail) = <[[u32; 4]]>::ref_from_prefix(rest).unwrap_or((&[], rest));
        let block_sum = |block: &[u32; 4]| block.iter().copied().map(u64::from).sum::<u64>();
        Self(self.0 + blocks.iter().map(block_sum).sum::<u64>())
            .pairs(head)
            .pairs(tail)
    }

    #[inline(always)]
    fn pairs(self, bytes: &[u8]) -> Self {
        let Ok((pairs, odd)) = <[u16]>::ref_from_prefix(bytes) else {
            return self.at_an_odd_address(bytes);
        };
        let last = odd.first().map_or(0, |&byte| u16::from_ne_bytes([byte, 0]));
        Self(self.0 + pairs.iter().copied().map(u64::from).sum::<u64>() + u64::from(last))
    }

    #[cold]
    fn at_an_odd_address(self, bytes: &[u8]) -> Self {
        let pair = |pair: &[u8]| u16::from_ne_bytes([pair[0], *pair.get(1).unwrap_or(&0)]);
        Self(self.0 + bytes.chunks(2).map(pair).map(u64::from).sum::<u64>())
    }

    /// The checksum of what was added, with its own field as zero.
    #[inline(always)]
    pub fn checksum(self) -> Be16 {
        // A number plus itself with its halves exchanged has their sum, with the carry, on top.
        let half = (self.0.wrapping_add(self.0.rotate_left(32)) >> 32) as u32;
        let quarter = (half.wrapping_add(half.rotate_left(16)) >> 16) as u16;
        Be16::new(u16::from_be(!quarter))
    }

    /// Whether what was added, with its checksum, is intact.
    #[inline(always)]
    pub fn is_valid(self) -> bool {
        self.checksum() == Be16::new(0)
    }
}
