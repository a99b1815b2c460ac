//! The Internet checksum of RFC 1071, and its incremental update of RFC 1624.

use core::ops::Add;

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
            return self.unaligned_pairs(bytes);
        };
        let last = odd.first().map_or(0, |&byte| u16::from_ne_bytes([byte, 0]));
        Self(self.0 + pairs.iter().copied().map(u64::from).sum::<u64>() + u64::from(last))
    }

    #[cold]
    fn unaligned_pairs(self, bytes: &[u8]) -> Self {
        let pair = |pair: &[u8]| u16::from_ne_bytes([pair[0], *pair.get(1).unwrap_or(&0)]);
        Self(self.0 + bytes.chunks(2).map(pair).map(u64::from).sum::<u64>())
    }

    /// The checksum of what was added, with its own field as zero.
    #[inline(always)]
    pub fn checksum(self) -> Be16 {
        // Adding a number to itself rotated by half leaves the sum of its halves, with the
        // end-around carry, in the top half.
        let half = (self.0.wrapping_add(self.0.rotate_left(32)) >> 32) as u32;
        Be16::from_native(!fold(half))
    }

    /// Whether what was added, with its checksum, is intact.
    #[inline(always)]
    pub fn is_valid(self) -> bool {
        self.checksum() == Be16::new(0)
    }
}

/// Folds a 32-bit sum to 16 bits, with the end-around carry. The result is 0 only if `sum` is.
#[inline(always)]
fn fold(sum: u32) -> u16 {
    (sum.wrapping_add(sum.rotate_left(16)) >> 16) as u16
}

/// The change to a checksum when some fields that it covers get new values. A checksum that was
/// wrong stays wrong, so the receiver still sees the damage.
///
/// ```
/// use dpa_abi::packet::{Be16, Change, Ipv4Address, Ipv4Header, UdpHeader};
///
/// fn redirect(ip: &mut Ipv4Header, udp: &mut UdpHeader, server: Ipv4Address, port: Be16) {
///     let address = Change::replace(&mut ip.destination, server);
///     address.apply(&mut ip.checksum);
///     (address + Change::replace(&mut udp.destination, port)).apply_to_udp(&mut udp.checksum);
/// }
/// ```
#[derive(Clone, Copy, Debug, Default)]
#[must_use = "the checksum is wrong until the change is applied"]
pub struct Change(u32);

impl Change {
    /// Stores `value` in `field`, which is at an even offset of what the checksum covers.
    #[inline(always)]
    pub fn replace<T: IntoBytes + Immutable>(field: &mut T, value: T) -> Self {
        const {
            assert!(
                size_of::<T>().is_multiple_of(2) && size_of::<T>() <= 64,
                "a field has an even length of at most 64 bytes"
            );
        }
        let sum = |field: &T| -> u32 {
            let pairs = field.as_bytes().as_chunks().0.iter();
            pairs.map(|&pair| u32::from(u16::from_ne_bytes(pair))).sum()
        };
        // A multiple of 0xffff changes no checksum, and keeps the difference positive.
        let added = 0xffff * (size_of::<T>() / 2) as u32 - sum(&value);
        Self(sum(&core::mem::replace(field, value)) + added)
    }

    /// Updates the checksum of IPv4 or TCP.
    #[inline(always)]
    pub fn apply(self, checksum: &mut Be16) {
        // IPv4 and TCP write a zero checksum as 0, but `fold` gives 0xffff for it. Adding 1 before
        // the fold and subtracting it afterwards gives 0.
        let sum = u32::from(checksum.native()) + self.0 + 1;
        *checksum = Be16::from_native(fold(sum).wrapping_sub(1));
    }

    /// Updates UDP's checksum, unless the sender left it out.
    #[inline(always)]
    pub fn apply_to_udp(self, checksum: &mut Be16) {
        if checksum.native() != 0 {
            self.apply_to_icmp(checksum);
        }
    }

    /// Updates ICMP's checksum. It writes zero as 0xffff, the only form that suits a message of zeros.
    #[inline(always)]
    pub fn apply_to_icmp(self, checksum: &mut Be16) {
        *checksum = Be16::from_native(fold(u32::from(checksum.native()) + self.0));
    }
}

impl Add for Change {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        Self(self.0 + other.0)
    }
}
