//! A [`Match`] as people type it.

use std::net::IpAddr;
use std::str::FromStr;

use dpa_image::manifest::parse_mac;

use super::matching::{TCP, UDP};
use crate::{Error, Match, Result};

const KEYS: [&str; 14] = [
    "src-mac",
    "dst-mac",
    "ether-type",
    "vlan",
    "ip-version",
    "src-ip",
    "dst-ip",
    "protocol",
    "udp-sport",
    "udp-dport",
    "tcp-sport",
    "tcp-dport",
    "priority",
    "tag",
];
const ETHER_TYPES: [(&str, u16); 3] = [("ipv4", 0x0800), ("arp", 0x0806), ("ipv6", 0x86dd)];
const PROTOCOLS: [(&str, u8); 4] = [("icmp", 1), ("tcp", TCP), ("udp", UDP), ("icmpv6", 58)];

impl FromStr for Match {
    type Err = Error;

    fn from_str(expression: &str) -> Result<Self> {
        let mut frames = Self::all();
        for term in expression.split(',').map(str::trim) {
            let term = term.to_ascii_lowercase();
            if term != "all" {
                let (key, value) = term.split_once('=').unwrap_or((&term, ""));
                frames = narrow(frames, &key.trim().replace('_', "-"), value.trim())?;
            }
        }
        frames.patterns()?;
        Ok(frames)
    }
}

fn narrow(frames: Match, key: &str, value: &str) -> Result<Match> {
    const MAC: &str = "a MAC address such as 02:00:00:00:00:01";
    const IP: &str = "an IP address, or a network such as 192.0.2.0/24";
    const PORT: &str = "a port from 0 to 65535, which a mask such as /0xff00 may follow";
    let (narrowed, expected) = match key {
        "src-mac" => (parse_mac(value).map(|mac| frames.src_mac(mac)), MAC),
        "dst-mac" => (parse_mac(value).map(|mac| frames.dst_mac(mac)), MAC),
        "ether-type" | "ethertype" => (
            named(value, &ETHER_TYPES).map(|n| frames.ether_type(n)),
            "ipv4, ipv6, arp or a number such as 0x88f7",
        ),
        "vlan" => (
            number(value).map(|id| frames.vlan(id)),
            "a number from 0 to 4095",
        ),
        "ip-version" => (
            number(value).map(|version| frames.ip_version(version)),
            "4 or 6",
        ),
        "src-ip" => (
            network(value).map(|(address, prefix)| frames.src_ip(address, prefix)),
            IP,
        ),
        "dst-ip" => (
            network(value).map(|(address, prefix)| frames.dst_ip(address, prefix)),
            IP,
        ),
        "protocol" => (
            named(value, &PROTOCOLS).map(|n| frames.protocol(n)),
            "tcp, udp, icmp, icmpv6 or a number from 0 to 255",
        ),
        "udp-sport" => (
            port(value).map(|(port, mask)| frames.udp_sport_masked(port, mask)),
            PORT,
        ),
        "udp-dport" => (
            port(value).map(|(port, mask)| frames.udp_dport_masked(port, mask)),
            PORT,
        ),
        "tcp-sport" => (
            port(value).map(|(port, mask)| frames.tcp_sport_masked(port, mask)),
            PORT,
        ),
        "tcp-dport" => (
            port(value).map(|(port, mask)| frames.tcp_dport_masked(port, mask)),
            PORT,
        ),
        "priority" => (
            number(value).map(|priority| frames.priority(priority)),
            "a number from 0 to 14",
        ),
        "tag" => (number(value).map(|tag| frames.tag(tag)), "a 24-bit number"),
        _ => {
            return Err(Error::unknown(
                "match key",
                &dpa_abi::text::escaped(key).to_string(),
                ["all"].iter().chain(&KEYS),
            ));
        }
    };
    narrowed.ok_or_else(|| Error::Invalid(format!("`{key}` takes {expected}, not {value:?}")))
}

fn number<T: TryFrom<u32>>(text: &str) -> Option<T> {
    let number = match text.strip_prefix("0x") {
        Some(digits) => u32::from_str_radix(digits, 16),
        None => text.parse(),
    };
    number.ok()?.try_into().ok()
}

fn named<T: TryFrom<u32> + Copy>(text: &str, names: &[(&str, T)]) -> Option<T> {
    names
        .iter()
        .find(|(name, _)| *name == text)
        .map(|&(_, value)| value)
        .or_else(|| number(text))
}

/// A mask is in hexadecimal, so that nobody takes it for the length of a prefix.
fn port(text: &str) -> Option<(u16, u16)> {
    let (port, mask) = text.split_once('/').unwrap_or((text, "0xffff"));
    number(port)
        .zip(number(mask))
        .filter(|_| mask.starts_with("0x"))
}

fn network(text: &str) -> Option<(IpAddr, u8)> {
    let (address, prefix) = text
        .split_once('/')
        .map_or((text, None), |(address, prefix)| (address, Some(prefix)));
    let address: IpAddr = address.parse().ok()?;
    let whole = if address.is_ipv4() { 32 } else { 128 };
    Some((address, prefix.map_or(Some(whole), number)?))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn rules(expression: &str) -> Vec<(Vec<u8>, Vec<u8>)> {
        let patterns = expression.parse::<Match>().unwrap().patterns().unwrap();
        patterns
            .iter()
            .map(|p| (p.mask.bytes().to_vec(), p.value.bytes().to_vec()))
            .collect()
    }

    fn block(fields: &[(usize, &[u8])]) -> Vec<u8> {
        let mut block = vec![0; 64];
        fields
            .iter()
            .for_each(|(at, bytes)| block[*at..at + bytes.len()].copy_from_slice(bytes));
        block
    }

    #[test]
    fn a_port_needs_its_protocol_and_a_rule_for_each_ip_version() {
        let mask = block(&[(16, &[0xff, 0, 0x1e]), (30, &[0xff, 0xff])]);
        let value = |version: u8| block(&[(16, &[17, 0, version << 1]), (30, &[0x12, 0xb5])]);
        assert_eq!(
            rules("udp-dport=4789"),
            [(mask.clone(), value(4)), (mask, value(6))]
        );
    }

    #[test]
    fn addresses_lie_as_on_the_wire() {
        let mask = block(&[(8, &[0xff; 6]), (18, &[0x1e]), (60, &[0xff, 0xff, 0xfe, 0])]);
        let value = block(&[
            (8, &[2, 0, 0, 0, 0, 0xab]),
            (18, &[8]),
            (60, &[192, 0, 2, 0]),
        ]);
        assert_eq!(
            rules(" DST_MAC = 02-00-00-00-00-AB , dst-ip=192.0.3.9/23"),
            [(mask, value)]
        );
    }

    #[test]
    fn mistakes_are_named() {
        for (expression, cause) in [
            ("", "there is no match key"),
            ("port=7", "udp-dport"),
            ("udp-dport=70000", "0 to 65535"),
            ("dst-mac=02:00", "a MAC address"),
            ("vlan=4096", "at most 4095"),
            ("ether-type=0x8100", "`vlan`"),
            ("src-ip=10.0.0.0/33", "/33 is longer"),
            ("udp-dport=7,tcp-sport=7", "contradict"),
            ("src-ip=10.0.0.1,dst-ip=::1", "contradict"),
            ("ether-type=arp,protocol=udp", "EtherType"),
        ] {
            let error = expression.parse::<Match>().unwrap_err().to_string();
            assert!(error.contains(cause), "{expression}: {error}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), cases: 2000, ..Default::default() })]

        #[test]
        fn any_text_is_a_match_or_a_printable_error(
            terms in prop::collection::vec((prop::sample::select(&KEYS[..]), "[0-9a-fx:./,=\\x1b-]{0,20}|[0-9]{1,6}|(::|10\\.0\\.0\\.)1/[0-9]{1,3}"), 0..4)
        ) {
            let expression: Vec<String> = terms.iter().map(|(key, value)| format!("{key}={value}")).collect();
            match expression.join(",").parse::<Match>() {
                Ok(frames) => prop_assert!(!frames.patterns().unwrap().is_empty()),
                Err(error) => prop_assert!(!error.to_string().contains(char::is_control)),
            }
        }
    }
}
