//! A description of frames, and the masks and values that the NIC needs for it.

use std::net::IpAddr;

use flexio_sys::{MatchField, MatchParameters};

use crate::Result;
use crate::error::require;

pub(super) const TCP: u8 = 6;
pub(super) const UDP: u8 = 17;
/// Smaller numbers in that field are lengths.
pub(super) const FIRST_ETHER_TYPE: u16 = 0x0600;
const IPV4: u128 = 0x0800;
const IPV6: u128 = 0x86dd;

/// The frames that have all of some header fields.
///
/// It is built by methods, or parsed from a list such as `dst-ip=192.0.2.0/24,udp-dport=7`. The
/// keys are the methods' names with dashes; `all` takes everything, and a port may have a mask, as in
/// `tcp-dport=0x8000/0xc000`.
///
/// Numbers are decimal, or hexadecimal after `0x`. One with leading zeros, such as `010`, is refused as
/// ambiguous. An EtherType may also be bare hexadecimal, as in `0800` and `86dd`, unless it could as
/// well be decimal, as `8847` could.
///
/// ```
/// use dpa_host::Match;
///
/// assert_eq!("vlan=5,udp-dport=53".parse::<Match>()?, Match::all().vlan(5).udp_dport(53));
/// # Ok::<(), dpa_host::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Match {
    conditions: Vec<Condition>,
    pub(super) priority: Option<u8>,
    pub(super) is_counted: bool,
    pub(super) tag: Option<u32>,
    /// An argument that was out of range, kept so that the methods can be chained.
    first_error: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Condition {
    field: MatchField,
    value: u128,
    mask: u128,
}

impl Match {
    /// Every frame. On a card this takes the port's traffic away from the kernel.
    pub fn all() -> Self {
        Self::default()
    }

    fn masked(mut self, field: MatchField, value: u128, mask: u128) -> Self {
        self.conditions.push(Condition {
            field,
            value: value & mask,
            mask,
        });
        self
    }

    fn exactly(self, field: MatchField, value: impl Into<u128>) -> Self {
        self.masked(field, value.into(), field.ones())
    }

    fn valid_if(mut self, valid: bool, message: impl FnOnce() -> String) -> Self {
        self.first_error = self.first_error.or_else(|| (!valid).then(message));
        self
    }

    /// From this MAC address.
    pub fn src_mac(self, address: [u8; 6]) -> Self {
        self.exactly(MatchField::SRC_MAC, big_endian(&address))
    }

    /// To this MAC address.
    pub fn dst_mac(self, address: [u8; 6]) -> Self {
        self.exactly(MatchField::DST_MAC, big_endian(&address))
    }

    /// With this EtherType after the last VLAN tag. It is at least 0x0600.
    pub fn ether_type(self, ether_type: u16) -> Self {
        let is_tag = matches!(ether_type, 0x8100 | 0x88a8);
        self.exactly(MatchField::ETHERTYPE, ether_type)
            .valid_if(!is_tag, || {
                "the NIC matches the EtherType after the tags; match a tag with `vlan`".into()
            })
            .valid_if(ether_type >= FIRST_ETHER_TYPE, || {
                format!(
                    "{ether_type:#06x} is a length: EtherTypes start at {FIRST_ETHER_TYPE:#06x}"
                )
            })
    }

    /// With this identifier in an outer 802.1Q tag.
    pub fn vlan(self, id: u16) -> Self {
        self.exactly(MatchField::CVLAN_TAG, 1u8)
            .exactly(MatchField::FIRST_VID, id)
            .valid_if(id < 4096, || {
                format!("a VLAN identifier is at most 4095, not {id}")
            })
    }

    /// Of IP version 4 or 6.
    pub fn ip_version(self, version: u8) -> Self {
        self.exactly(MatchField::IP_VERSION, version)
            .valid_if(matches!(version, 4 | 6), || {
                format!("the IP version is 4 or 6, not {version}")
            })
    }

    /// From an address whose first `prefix` bits are those of `address`.
    pub fn src_ip(self, address: impl Into<IpAddr>, prefix: u8) -> Self {
        self.network(
            address.into(),
            prefix,
            MatchField::SRC_IPV4,
            MatchField::SRC_IPV6,
        )
    }

    /// To an address whose first `prefix` bits are those of `address`.
    pub fn dst_ip(self, address: impl Into<IpAddr>, prefix: u8) -> Self {
        self.network(
            address.into(),
            prefix,
            MatchField::DST_IPV4,
            MatchField::DST_IPV6,
        )
    }

    fn network(self, address: IpAddr, prefix: u8, v4: MatchField, v6: MatchField) -> Self {
        let (version, field, value) = match address {
            IpAddr::V4(address) => (4, v4, address.to_bits().into()),
            IpAddr::V6(address) => (6, v6, address.to_bits()),
        };
        let host_bits = field.ones().checked_shr(prefix.into()).unwrap_or(0);
        self.ip_version(version)
            .masked(field, value, field.ones() & !host_bits)
            .valid_if(usize::from(prefix) <= field.bits(), || {
                format!("/{prefix} is longer than {address}")
            })
    }

    /// With this IP protocol, over either version unless one is named.
    pub fn protocol(self, protocol: u8) -> Self {
        self.exactly(MatchField::IP_PROTOCOL, protocol)
    }

    /// UDP from this port. Fragments after the first have no ports, here and below.
    pub fn udp_sport(self, port: u16) -> Self {
        self.udp_sport_masked(port, u16::MAX)
    }

    /// UDP to this port.
    pub fn udp_dport(self, port: u16) -> Self {
        self.udp_dport_masked(port, u16::MAX)
    }

    /// TCP from this port.
    pub fn tcp_sport(self, port: u16) -> Self {
        self.tcp_sport_masked(port, u16::MAX)
    }

    /// TCP to this port.
    pub fn tcp_dport(self, port: u16) -> Self {
        self.tcp_dport_masked(port, u16::MAX)
    }

    /// UDP from a port that agrees with `port` in the bits of `mask`.
    pub fn udp_sport_masked(self, port: u16, mask: u16) -> Self {
        self.protocol(UDP)
            .masked(MatchField::UDP_SPORT, port.into(), mask.into())
    }

    /// UDP to a port that agrees with `port` in the bits of `mask`.
    pub fn udp_dport_masked(self, port: u16, mask: u16) -> Self {
        self.protocol(UDP)
            .masked(MatchField::UDP_DPORT, port.into(), mask.into())
    }

    /// TCP from a port that agrees with `port` in the bits of `mask`.
    pub fn tcp_sport_masked(self, port: u16, mask: u16) -> Self {
        self.protocol(TCP)
            .masked(MatchField::TCP_SPORT, port.into(), mask.into())
    }

    /// TCP to a port that agrees with `port` in the bits of `mask`.
    pub fn tcp_dport_masked(self, port: u16, mask: u16) -> Self {
        self.protocol(TCP)
            .masked(MatchField::TCP_DPORT, port.into(), mask.into())
    }

    /// Has the NIC [count](crate::Rule::counts) the frames. An expression has no key for this.
    pub fn counted(mut self) -> Self {
        self.is_counted = true;
        self
    }

    /// Where rules overlap, the lowest priority wins; among equals, any may. It is at most 14, and
    /// by default 2, or 6 for a match of every frame.
    pub fn priority(mut self, priority: u8) -> Self {
        self.priority = Some(priority);
        // The root table has priorities 0 to 15, and spreading uses the one after this too.
        self.valid_if(priority <= 14, || {
            format!("a priority is at most 14, not {priority}")
        })
    }

    /// Gives the frames a 24-bit flow tag, which the handler finds in their metadata.
    pub fn tag(mut self, tag: u32) -> Self {
        self.tag = Some(tag);
        self.valid_if(tag < 1 << 24, || {
            format!("a flow tag has 24 bits, which {tag} does not fit")
        })
    }

    pub(crate) fn effective_priority(&self) -> u16 {
        self.priority
            .unwrap_or(if self.conditions.is_empty() { 6 } else { 2 })
            .into()
    }

    /// The disjoint rules that together take these frames.
    pub(crate) fn patterns(&self) -> Result<Vec<Pattern>> {
        if let Some(message) = &self.first_error {
            return Err(crate::Error::Invalid(message.clone()));
        }
        let mut pattern = Pattern::default();
        for &Condition { field, value, mask } in &self.conditions {
            let clash = (pattern.value.get(field) ^ value) & pattern.mask.get(field) & mask;
            require!(
                clash == 0,
                "no frame can match: two conditions contradict each other"
            );
            pattern = pattern.with(field, value, mask);
        }
        if !pattern.needs_ip() {
            return Ok(vec![pattern]);
        }
        // The NIC reads IP and transport fields only in a rule that names the IP version.
        let patterns: Vec<Pattern> = pattern
            .by_ip_version()
            .map(|(_, pattern)| pattern)
            .collect();
        require!(
            !patterns.is_empty(),
            "no frame can match: the EtherType is not that of the IP version"
        );
        Ok(patterns)
    }
}

fn big_endian(bytes: &[u8]) -> u128 {
    bytes
        .iter()
        .fold(0, |number, &byte| number << 8 | u128::from(byte))
}

/// The mask and the value of one rule.
#[derive(Clone, Debug, Default)]
pub(crate) struct Pattern {
    pub(super) mask: MatchParameters,
    pub(super) value: MatchParameters,
}

impl Pattern {
    /// Whether Linux takes it for a multicast rule, which it ranks last whatever its priority.
    pub(super) fn is_multicast(&self) -> bool {
        let is_class_d = |fields: &MatchParameters| fields.get(MatchField::DST_IPV4) >> 28 == 0xe;
        let is_ipv4 = self.value.get(MatchField::IP_VERSION) == 4
            || self.value.get(MatchField::ETHERTYPE) == 0x0800;
        self.value.get(MatchField::DST_MAC) >> 40 & 1 == 1
            || is_ipv4 && is_class_d(&self.value) && is_class_d(&self.mask)
    }

    /// Adds the bits of `mask` to what is matched.
    pub(super) fn with(&self, field: MatchField, value: u128, mask: u128) -> Self {
        let mut pattern = self.clone();
        pattern.mask.set(field, self.mask.get(field) | mask);
        pattern.value.set(field, self.value.get(field) | value);
        pattern
    }

    /// Whether a frame with `value` in `field` can match.
    pub(super) fn allows(&self, field: MatchField, value: u128) -> bool {
        value & self.mask.get(field) == self.value.get(field)
    }

    pub(super) fn needs_ip(&self) -> bool {
        self.mask.get(MatchField::IP_VERSION) | self.mask.get(MatchField::IP_PROTOCOL) != 0
    }

    /// The pattern narrowed to each IP version that it allows.
    pub(super) fn by_ip_version(&self) -> impl Iterator<Item = (u8, Self)> {
        let field = MatchField::IP_VERSION;
        [(4u8, IPV4), (6, IPV6)]
            .into_iter()
            .filter(move |&(version, ether_type)| {
                self.allows(field, version.into()) && self.allows(MatchField::ETHERTYPE, ether_type)
            })
            .map(move |(version, _)| (version, self.with(field, version.into(), field.ones())))
    }
}
