//! The NIC's parser: where a frame's headers are.

use std::ops::Range;

pub(super) const ETHERNET: usize = 14;
pub(super) const MACS: usize = 12;
pub(super) const VLAN_TAG: usize = 4;
pub(super) const CVLAN: u16 = 0x8100;
pub(super) const SVLAN: u16 = 0x88a8;
pub(super) const TCP: u8 = 6;
pub(super) const UDP: u8 = 17;
const IPV4: u16 = 0x0800;
const IPV6: u16 = 0x86dd;
const FRAGMENT: u8 = 44;
/// Hop-by-hop options, routing, and destination options.
const IPV6_OPTIONS: [u8; 3] = [0, 43, 60];

/// Every range here lies within the frame.
#[derive(Clone, Debug, Default)]
pub(super) struct Headers {
    /// The TPID and the TCI of the outermost VLAN tag.
    pub(super) vlan: Option<(u16, u16)>,
    /// The EtherType after the last VLAN tag.
    pub(super) ethertype: u16,
    pub(super) ip: Option<Ip>,
}

#[derive(Clone, Debug)]
pub(super) struct Ip {
    pub(super) version: u8,
    /// The IP header, with its options or extension headers.
    pub(super) header: Range<usize>,
    /// The source address, followed by the destination address.
    pub(super) addresses: Range<usize>,
    pub(super) protocol: u8,
    pub(super) traffic_class: u8,
    pub(super) ttl: u8,
    pub(super) has_options: bool,
    pub(super) is_fragment: bool,
    /// Whether the frame is as long as the IP header's length field says.
    pub(super) is_whole: bool,
    /// The TCP or UDP header and what follows it.
    pub(super) segment: Option<Range<usize>>,
}

pub(super) fn be16(bytes: &[u8], at: usize) -> Option<u16> {
    Some(u16::from_be_bytes(*bytes.get(at..)?.first_chunk()?))
}

impl Headers {
    #[inline]
    pub(super) fn parse(frame: &[u8]) -> Self {
        let mut at = MACS;
        let mut vlan = None;
        while let (Some(kind @ (CVLAN | SVLAN)), Some(tci), Some(_)) =
            (be16(frame, at), be16(frame, at + 2), be16(frame, at + 4))
        {
            vlan.get_or_insert((kind, tci));
            at += VLAN_TAG;
        }
        let ethertype = be16(frame, at).unwrap_or(0);
        let ip = match ethertype {
            IPV4 => ipv4(frame, at + 2),
            IPV6 => ipv6(frame, at + 2),
            _ => None,
        };
        Self {
            vlan,
            ethertype,
            ip,
        }
    }
}

#[inline]
fn ipv4(frame: &[u8], start: usize) -> Option<Ip> {
    let fixed: &[u8; 20] = frame[start..].first_chunk()?;
    let header = start..start + usize::from(fixed[0] & 15) * 4;
    if fixed[0] >> 4 != 4 || header.len() < fixed.len() || header.end > frame.len() {
        return None;
    }
    let end = start + usize::from(be16(fixed, 2)?);
    let fragment = be16(fixed, 6)?;
    Some(Ip {
        version: 4,
        addresses: start + 12..start + 20,
        protocol: fixed[9],
        traffic_class: fixed[1],
        ttl: fixed[8],
        has_options: header.len() > fixed.len(),
        is_fragment: fragment & 0x3fff != 0,
        is_whole: (header.end..=frame.len()).contains(&end),
        segment: segment(fixed[9], header.end..end.min(frame.len()))
            .filter(|_| fragment & 0x1fff == 0),
        header,
    })
}

fn ipv6(frame: &[u8], start: usize) -> Option<Ip> {
    let fixed: &[u8; 40] = frame[start..]
        .first_chunk()
        .filter(|fixed| fixed[0] >> 4 == 6)?;
    let end = start + fixed.len() + usize::from(be16(fixed, 4)?);
    let (mut protocol, mut at) = (fixed[6], start + fixed.len());
    let mut fragment_offset = None;
    while let Some(extension) = frame[at..]
        .first_chunk::<8>()
        .filter(|_| fragment_offset.is_none_or(|offset| offset == 0))
    {
        let len = match protocol {
            FRAGMENT => extension.len(),
            _ if IPV6_OPTIONS.contains(&protocol) => (usize::from(extension[1]) + 1) * 8,
            _ => break,
        };
        if at + len > frame.len() {
            break;
        } else if protocol == FRAGMENT {
            fragment_offset = Some(be16(extension, 2)? >> 3);
        }
        (protocol, at) = (extension[0], at + len);
    }
    Some(Ip {
        version: 6,
        header: start..at,
        addresses: start + 8..start + 40,
        protocol,
        traffic_class: (be16(fixed, 0)? >> 4) as u8,
        ttl: fixed[7],
        has_options: at > start + fixed.len(),
        is_fragment: fragment_offset.is_some(),
        is_whole: end <= frame.len(),
        segment: segment(protocol, at..end.min(frame.len()))
            .filter(|_| fragment_offset.unwrap_or(0) == 0),
    })
}

fn segment(protocol: u8, payload: Range<usize>) -> Option<Range<usize>> {
    let min_len = match protocol {
        TCP => 20,
        UDP => 8,
        _ => return None,
    };
    (payload.len() >= min_len).then_some(payload)
}
