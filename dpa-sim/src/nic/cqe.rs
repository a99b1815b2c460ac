//! Encoding the completion queue entries (CQEs) of Ethernet queues: full ones, and the 8-byte mini
//! CQEs of a compressed CQ.

use super::checksum;
use super::headers::{ETHERNET, Headers, TCP};

pub(super) type Cqe = [u8; 64];

pub(super) const SENT: u8 = 0;
pub(super) const RECEIVED: u8 = 2;
pub(super) const SEND_ERROR: u8 = 13;
pub(super) const RECEIVE_ERROR: u8 = 14;
/// The solicited-event bit of byte 63. Most error CQEs from real NICs have it set.
pub(super) const SOLICITED: u8 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Syndrome {
    LocalLength = 0x01,
    Malformed = 0x02,
    Protection = 0x04,
}

/// What a mini CQE carries besides the byte count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum MiniFormat {
    Hash,
    Checksum,
    FlowTag,
    ChecksumAndStride,
    HeaderTypes,
}

impl MiniFormat {
    pub(crate) fn from_number(number: u32) -> Option<Self> {
        [
            Self::Hash,
            Self::Checksum,
            Self::FlowTag,
            Self::ChecksumAndStride,
            Self::HeaderTypes,
        ]
        .get(number as usize)
        .copied()
    }
}

/// What the NIC reports of a received frame.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Received {
    pub(super) rq_number: u32,
    pub(super) wqe_counter: u16,
    pub(super) len: u32,
    pub(super) flow_tag: u32,
    pub(super) hash: u32,
    pub(super) timestamp: u64,
    raw_checksum: u16,
    /// Which of the L2, L3 and L4 checks passed, in bits 0 to 2.
    checks: u8,
    header_types: u8,
    vlan: u16,
}

impl Received {
    /// Fills in the fields that depend only on the frame. `stripped` is the TCI of the VLAN tag
    /// that the queue removes, if any.
    #[inline]
    pub(super) fn describe(frame: &[u8], headers: &Headers, stripped: Option<u16>) -> Self {
        let mut checks = 1;
        let mut header_types = u8::from(stripped.is_some());
        if let Some(ip) = &headers.ip {
            let l4 = match ip.segment.clone().map(|segment| &frame[segment]) {
                None => 0,
                Some(_) if ip.protocol != TCP => 2,
                Some(tcp) if tcp[13] & 0x10 == 0 => 1,
                Some(tcp) if tcp.len() <= usize::from(tcp[12] >> 4) * 4 => 3,
                Some(_) => 4,
            };
            let l3 = if ip.version == 4 { 2 } else { 1 };
            header_types |=
                u8::from(ip.has_options) << 1 | l3 << 2 | l4 << 4 | u8::from(ip.is_fragment) << 7;
            checks |= u8::from(checksum::l3_is_good(frame, ip)) << 1
                | u8::from(checksum::l4_is_good(frame, ip)) << 2;
        }
        let removed = if stripped.is_some() {
            super::headers::VLAN_TAG
        } else {
            0
        };
        Self {
            len: (frame.len() - removed) as u32,
            raw_checksum: checksum::sum(frame.get(ETHERNET + removed..).unwrap_or_default()),
            checks,
            header_types,
            vlan: stripped.unwrap_or(0),
            ..Self::default()
        }
    }

    #[inline]
    pub(super) fn cqe(&self, error: Option<Syndrome>) -> Cqe {
        let mut cqe = [0; 64];
        cqe[12..16].copy_from_slice(&self.hash.to_be_bytes());
        cqe[20..22].copy_from_slice(&self.raw_checksum.to_be_bytes());
        (cqe[28], cqe[29]) = (self.checks, self.header_types);
        cqe[30..32].copy_from_slice(&self.vlan.to_be_bytes());
        cqe[44..48].copy_from_slice(&self.len.to_be_bytes());
        cqe[56..60].copy_from_slice(&self.flow_tag.to_be_bytes());
        finish(
            cqe,
            self.wqe_counter,
            self.timestamp,
            error.map_or(RECEIVED, |_| RECEIVE_ERROR),
            error,
        )
    }

    /// This completion as a mini CQE, if the fields that a mini CQE omits can be inferred from
    /// `previous`.
    ///
    /// The hash, the raw checksum and the timestamp may differ: a format that omits them loses
    /// them.
    pub(super) fn mini(&self, previous: &Self, format: MiniFormat) -> Option<[u8; 8]> {
        let agrees = (self.rq_number, self.checks, self.vlan)
            == (previous.rq_number, previous.checks, previous.vlan)
            && self.wqe_counter == previous.wqe_counter.wrapping_add(1)
            && (format == MiniFormat::FlowTag || self.flow_tag == previous.flow_tag)
            && (format == MiniFormat::HeaderTypes || self.header_types == previous.header_types);
        let (first, second) = match format {
            MiniFormat::Hash => {
                return agrees
                    .then_some((u64::from(self.hash) << 32 | u64::from(self.len)).to_be_bytes());
            }
            MiniFormat::Checksum | MiniFormat::ChecksumAndStride => (self.raw_checksum, self.len),
            MiniFormat::FlowTag => (self.flow_tag as u16, self.flow_tag >> 16 << 24 | self.len),
            MiniFormat::HeaderTypes => (u16::from(self.header_types) << 8, self.len),
        };
        agrees.then_some((u64::from(first) << 48 | u64::from(second)).to_be_bytes())
    }
}

/// What the NIC reports of a send WQE.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sent {
    pub(super) sq_number: u32,
    pub(super) user_index: u32,
    pub(super) wqe_counter: u16,
    pub(super) wqe_opcode: u8,
}

impl Sent {
    pub(super) fn cqe(&self, timestamp: u64, error: Option<Syndrome>) -> Cqe {
        let mut cqe = [0; 64];
        cqe[32..36].copy_from_slice(&(self.user_index & 0xff_ffff).to_be_bytes());
        cqe[56..60]
            .copy_from_slice(&(u32::from(self.wqe_opcode) << 24 | self.sq_number).to_be_bytes());
        finish(
            cqe,
            self.wqe_counter,
            timestamp,
            error.map_or(SENT, |_| SEND_ERROR),
            error,
        )
    }
}

/// Adds the fields that all full CQEs have, except the owner bit.
#[inline]
fn finish(
    mut cqe: Cqe,
    wqe_counter: u16,
    timestamp: u64,
    opcode: u8,
    error: Option<Syndrome>,
) -> Cqe {
    cqe[60..62].copy_from_slice(&wqe_counter.to_be_bytes());
    cqe[63] = opcode << 4;
    match error {
        None => cqe[48..56].copy_from_slice(&timestamp.to_be_bytes()),
        Some(syndrome) => {
            // Vendor syndromes have no public list. Real NICs have given these with each syndrome.
            cqe[54] = match (syndrome, opcode) {
                (Syndrome::Protection, SEND_ERROR) => 0x51,
                (Syndrome::Protection, _) => 0x32,
                _ => 0x68,
            };
            cqe[55] = syndrome as u8;
            cqe[63] |= SOLICITED;
        }
    }
    cqe
}

/// The signature in byte 62, on a CQ without compression.
#[inline]
pub(super) fn signature(cqe: &Cqe, counter: u32) -> u8 {
    let words = cqe
        .as_chunks()
        .0
        .iter()
        .fold(u64::from(counter), |xor, &word| {
            xor ^ u64::from_le_bytes(word)
        });
    !words
        .to_le_bytes()
        .into_iter()
        .fold(0, |xor, byte| xor ^ byte)
}
