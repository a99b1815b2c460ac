//! Receive-side scaling (RSS): the Toeplitz hash of a frame's headers.

use super::headers::{Headers, TCP, UDP};

/// Two IPv6 addresses and two ports.
const LONGEST_INPUT: usize = 36;

slotmap::new_key_type! {
    /// An RQ table (RQT): the indirection table that a hash indexes.
    pub(crate) struct RqtId;
    pub(crate) struct TirId;
}

/// Which header fields a TIR hashes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Selector {
    pub(crate) is_ipv6: bool,
    pub(crate) is_udp: bool,
    /// Whether to hash the source address, the destination address, the source port and the
    /// destination port.
    pub(crate) fields: [bool; 4],
    pub(crate) is_symmetric: bool,
}

/// A transport interface receive object (TIR), which chooses an entry of an RQ table by a hash.
pub(crate) struct Tir {
    pub(super) table: RqtId,
    selector: Selector,
    /// For each input byte's position and value, the term that is XORed into the hash.
    terms: Vec<[u32; 256]>,
}

impl Tir {
    pub(crate) fn new(table: RqtId, selector: Selector, key: &[u8; 40]) -> Self {
        let terms = key.array_windows().map(|&[a, b, c, d, e]| {
            let window = u64::from_be_bytes([0, 0, 0, a, b, c, d, e]);
            std::array::from_fn(|value| {
                let bits = (0..8).filter(|bit| value & 0x80 >> bit != 0);
                bits.fold(0, |hash, bit| hash ^ (window >> (8 - bit)) as u32)
            })
        });
        Self {
            table,
            selector,
            terms: terms.collect(),
        }
    }

    /// The frame's hash, or 0 if it lacks the selected headers.
    pub(super) fn hash(&self, frame: &[u8], headers: &Headers) -> u32 {
        let Selector {
            is_ipv6,
            is_udp,
            fields,
            is_symmetric,
        } = self.selector;
        let Some(ip) = headers
            .ip
            .as_ref()
            .filter(|ip| is_ipv6 == (ip.version == 6))
        else {
            return 0;
        };
        let segment = ip
            .segment
            .clone()
            .filter(|_| ip.protocol == if is_udp { UDP } else { TCP });
        let ports = segment.map_or(&[][..], |segment| &frame[segment][..4]);
        if ports.is_empty() && (fields[2] || fields[3]) {
            return 0;
        }
        let (mut terms, mut hash) = (self.terms[..LONGEST_INPUT].iter(), 0);
        for (pair, chosen) in [&frame[ip.addresses.clone()], ports]
            .into_iter()
            .zip(fields.chunks(2))
        {
            let (source, destination) = pair.split_at(pair.len() / 2);
            for half in (0..2).filter(|&half| chosen[half]) {
                for ((&from, &to), terms) in source.iter().zip(destination).zip(&mut terms) {
                    let byte = if is_symmetric {
                        [from | to, from ^ to]
                    } else {
                        [from, to]
                    }[half];
                    hash ^= terms[usize::from(byte)];
                }
            }
        }
        hash
    }
}
