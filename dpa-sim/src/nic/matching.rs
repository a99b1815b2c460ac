//! The fields that rules match, in the layout of mlx5's match parameters.

use std::fmt;
use std::hash::{Hash, Hasher};

use super::headers::{CVLAN, Headers, TCP, be16};
use crate::refusal::{Result, require};

/// The bytes that can be matched: the block of outer headers, and the start of the next block,
/// which holds the source SQ and port.
const SIZE: usize = 72;
const BLOCK: usize = 64;
const MAX_PARAMETERS: usize = 7 * BLOCK;

/// A field's name, its first bit and its width. Bit 0 is the top bit of byte 0.
#[derive(Clone, Copy)]
struct Field(&'static str, usize, usize);

const ETHERTYPE: Field = Field("ethertype", 48, 16);
const IP_PROTOCOL: Field = Field("ip_protocol", 128, 8);
const IP_VERSION: Field = Field("ip_version", 147, 4);
const DMAC: Field = Field("dmac", 64, 48);
const SOURCE_PORT: Field = Field("source_port", 560, 16);
const ADDRESSES: [Field; 2] = [Field("src_ip", 256, 128), Field("dst_ip", 384, 128)];
const PORTS: [Field; 4] = [
    Field("tcp_sport", 160, 16),
    Field("tcp_dport", 176, 16),
    Field("udp_sport", 224, 16),
    Field("udp_dport", 240, 16),
];
#[rustfmt::skip]
const ALL: [Field; 24] = [
    Field("smac", 0, 48), ETHERTYPE, DMAC, Field("first_prio", 112, 3), Field("first_cfi", 115, 1),
    Field("first_vid", 116, 12), IP_PROTOCOL, Field("ip_dscp", 136, 6), Field("ip_ecn", 142, 2),
    Field("cvlan_tag", 144, 1), Field("svlan_tag", 145, 1), Field("frag", 146, 1), IP_VERSION,
    Field("tcp_flags", 151, 9), PORTS[0], PORTS[1], Field("ipv4_ihl", 208, 4),
    Field("ip_ttl_hoplimit", 216, 8), PORTS[2], PORTS[3], ADDRESSES[0], ADDRESSES[1],
    Field("source_sqn", 520, 24), SOURCE_PORT,
];

/// Where a frame entered the switch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Origin {
    pub(super) port: u16,
    pub(super) sq_number: u32,
}

/// Match parameters: a matcher's mask, a rule's value, or the fields of a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Fields([u8; SIZE]);

impl Hash for Fields {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write(&self.0);
    }
}

impl Fields {
    #[inline]
    pub(super) fn of_frame(frame: &[u8], headers: &Headers, origin: Origin) -> Self {
        let mut fields = [0; SIZE];
        if let Some(macs) = frame.first_chunk::<12>() {
            fields[..6].copy_from_slice(&macs[6..]);
            fields[8..14].copy_from_slice(&macs[..6]);
        }
        fields[6..8].copy_from_slice(&headers.ethertype.to_be_bytes());
        if let Some((kind, tci)) = headers.vlan {
            fields[14..16].copy_from_slice(&tci.to_be_bytes());
            fields[18] = if kind == CVLAN { 0x80 } else { 0x40 };
        }
        if let Some(ip) = &headers.ip {
            (fields[16], fields[17], fields[27]) = (ip.protocol, ip.traffic_class, ip.ttl);
            fields[18] |= u8::from(ip.is_fragment) << 5 | ip.version << 1;
            let addresses = &frame[ip.addresses.clone()];
            if ip.version == 4 {
                fields[26] = frame[ip.header.start] << 4;
                fields[44..48].copy_from_slice(&addresses[..4]);
                fields[60..64].copy_from_slice(&addresses[4..8]);
            } else {
                fields[32..64].copy_from_slice(addresses);
            }
            if let Some(segment) = ip.segment.clone().map(|segment| &frame[segment]) {
                let ports = if ip.protocol == TCP { 20 } else { 28 };
                fields[ports..ports + 4].copy_from_slice(&segment[..4]);
                let flags = be16(segment, 12)
                    .filter(|_| ip.protocol == TCP)
                    .unwrap_or(0);
                (fields[18], fields[19]) = (fields[18] | (flags >> 8) as u8 & 1, flags as u8);
            }
        }
        fields[64..68].copy_from_slice(&origin.sq_number.to_be_bytes());
        fields[70..72].copy_from_slice(&origin.port.to_be_bytes());
        Self(fields)
    }

    /// Reads match parameters. `criteria` has one bit for each 64-byte block that may be used.
    pub(crate) fn parse(bytes: &[u8], criteria: u8) -> Result<Self> {
        let size = bytes.len();
        require!(
            size.is_multiple_of(4) && size <= MAX_PARAMETERS,
            "match_sz is {size}, and must be a multiple of 4 up to {MAX_PARAMETERS}"
        );
        require!(
            criteria < 0x80,
            "the criteria {criteria:#x} name a block that does not exist"
        );
        let mut fields = [0; SIZE];
        for (at, &byte) in bytes.iter().enumerate().filter(|(_, byte)| **byte != 0) {
            require!(
                criteria >> (at / BLOCK) & 1 == 1,
                "byte {at} of the match is set, in a block that the criteria leave out"
            );
            require!(
                at < SIZE,
                EOPNOTSUPP,
                "byte {at} of the match is set; the simulator matches outer headers and the source"
            );
            fields[at] = byte;
        }
        Ok(Self(fields))
    }

    #[inline]
    pub(super) fn and(&self, mask: &Self) -> Self {
        Self(std::array::from_fn(|at| self.0[at] & mask.0[at]))
    }

    pub(super) fn has_headers(&self) -> bool {
        self.0[..BLOCK].iter().fold(0, |any, byte| any | byte) != 0
    }

    fn get(&self, Field(_, first, width): Field) -> u128 {
        (first..first + width).fold(0, |value, bit| {
            value << 1 | u128::from(self.0[bit / 8] >> (7 - bit % 8) & 1)
        })
    }

    /// Checks that the hardware can match by this mask.
    pub(crate) fn check_mask(&self, is_root: bool) -> Result {
        let version = self.get(IP_VERSION);
        let (allowed, rule): (&[u128], _) = if is_root {
            (&[0, 0xf], "0xf in a root table")
        } else {
            (&[0, 4, 6], "4 or 6 above the root")
        };
        require!(
            allowed.contains(&version),
            "the mask of ip_version is {version:#x}, and must be {rule}"
        );
        require!(
            matches!(self.get(SOURCE_PORT), 0 | 0xffff),
            "source_port is matched whole or not at all"
        );
        let has_any = |fields: &[Field]| fields.iter().any(|&field| self.get(field) != 0);
        let knows_ip = version != 0 || self.get(ETHERTYPE) == 0xffff;
        require!(
            knows_ip || !has_any(&ADDRESSES),
            "a mask with an IP address must have ip_version too"
        );
        let knows_protocol = knows_ip && self.get(IP_PROTOCOL) == 0xff;
        require!(
            knows_protocol || !has_any(&PORTS),
            "a mask with a port must have ip_protocol and ip_version too"
        );
        Ok(())
    }

    /// Whether Linux treats this value, under `mask`, as a multicast destination. For IPv4, the
    /// mask must look like a multicast address too.
    pub(super) fn is_multicast(&self, mask: &Self) -> bool {
        let is_ipv4 = self.get(IP_VERSION) == 4 || self.get(ETHERTYPE) == 0x0800;
        let is_class_d = |fields: &Self| fields.get(ADDRESSES[1]) as u32 >> 28 == 0xe;
        self.get(DMAC) >> 40 & 1 == 1 || is_ipv4 && is_class_d(self) && is_class_d(mask)
    }

    /// The fields that `mask` covers, as in `ip_version=0x4 udp_dport=0x7`.
    pub(crate) fn display_masked<'a>(&'a self, mask: &'a Self) -> impl fmt::Display + 'a {
        fmt::from_fn(move |f| {
            let mut covered = ALL
                .into_iter()
                .filter(|&field| mask.get(field) != 0)
                .peekable();
            if covered.peek().is_none() {
                return f.write_str("all");
            }
            let words: Vec<_> = covered
                .map(|field| format!("{}={:#x}", field.0, self.get(field)))
                .collect();
            f.write_str(&words.join(" "))
        })
    }
}
