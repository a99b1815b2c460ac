//! Internet checksums: checking them on receipt, and filling them in on sending.

use std::ops::Range;

use super::headers::{Headers, Ip, UDP, be16};

/// The offload flags of a WQE's Ethernet segment.
const FILL_L4: u8 = 0x80;
const FILL_L3: u8 = 0x40;
const FILL_INNER: u8 = 0x30;
const VXLAN_PORT: u16 = 4789;
/// The UDP and VXLAN headers.
const VXLAN_OVERHEAD: usize = 16;

/// The ones'-complement sum of `bytes`, as big-endian words.
#[inline]
pub(super) fn sum(bytes: &[u8]) -> u16 {
    // A scalar sum of 64-bit words: most inputs are too short to gain from SIMD.
    let (words, rest) = bytes.as_chunks();
    let (pairs, odd) = rest.as_chunks();
    let words: u128 = words
        .iter()
        .map(|&word| u128::from(u64::from_le_bytes(word)))
        .sum();
    let pair = |index| {
        pairs
            .get(index)
            .map_or(0, |&pair| u64::from(u16::from_le_bytes(pair)))
    };
    let tail = pair(0) + pair(1) + pair(2) + odd.first().map_or(0, |&byte| u64::from(byte));
    let (low, carries) = (words as u64, (words >> 64) as u64);
    fold((low >> 32) + (low & 0xffff_ffff) + carries + tail).swap_bytes()
}

fn fold(total: u64) -> u16 {
    // Adding a number to its own half-rotation leaves, in the upper half, the sum of both halves
    // with the end-around carry.
    let half = (total.wrapping_add(total.rotate_left(32)) >> 32) as u32;
    (half.wrapping_add(half.rotate_left(16)) >> 16) as u16
}

/// The TCP or UDP segment and the frame offset of its checksum field. `None` for a fragment or a
/// truncated packet, whose checksum cannot be computed.
fn checked_segment(ip: &Ip) -> Option<(Range<usize>, usize)> {
    let segment = ip
        .segment
        .clone()
        .filter(|_| ip.is_whole && !ip.is_fragment)?;
    let field = segment.start + if ip.protocol == UDP { 6 } else { 16 };
    Some((segment, field))
}

fn segment_sum(frame: &[u8], ip: &Ip, segment: Range<usize>) -> u16 {
    let pseudo = u64::from(sum(&frame[ip.addresses.clone()]))
        + u64::from(ip.protocol)
        + segment.len() as u64;
    fold(pseudo + u64::from(sum(&frame[segment])))
}

pub(super) fn l3_is_good(frame: &[u8], ip: &Ip) -> bool {
    ip.version == 6 || sum(&frame[ip.header.clone()]) == 0xffff
}

pub(super) fn l4_is_good(frame: &[u8], ip: &Ip) -> bool {
    checked_segment(ip).is_some_and(|(segment, field)| {
        let is_omitted = (ip.version, ip.protocol) == (4, UDP) && be16(frame, field) == Some(0);
        is_omitted || segment_sum(frame, ip, segment) == 0xffff
    })
}

/// Fills in the checksums that `flags` ask for. The fields' previous contents are ignored.
pub(super) fn fill(frame: &mut [u8], flags: u8) {
    let Some(ip) = Headers::parse(frame).ip else {
        return;
    };
    let segment = checked_segment(&ip);
    if let Some((segment, _)) = segment
        .clone()
        .filter(|_| flags & FILL_INNER != 0 && ip.protocol == UDP)
        && be16(frame, segment.start + 2) == Some(VXLAN_PORT)
        && let Some(inner) = frame[segment].get_mut(VXLAN_OVERHEAD..)
    {
        fill(inner, (flags & FILL_INNER) << 2);
    }
    if flags & FILL_L3 != 0 && ip.version == 4 {
        set(frame, ip.header.start + 10, |frame| {
            !sum(&frame[ip.header.clone()])
        });
    }
    if let Some((segment, field)) = segment.filter(|_| flags & FILL_L4 != 0) {
        set(frame, field, |frame| {
            match !segment_sum(frame, &ip, segment) {
                // To UDP, zero means that there is no checksum.
                0 if ip.protocol == UDP => 0xffff,
                checksum => checksum,
            }
        });
    }
}

fn set(frame: &mut [u8], field: usize, checksum: impl FnOnce(&[u8]) -> u16) {
    frame[field..field + 2].fill(0);
    let checksum = checksum(frame);
    frame[field..field + 2].copy_from_slice(&checksum.to_be_bytes());
}
