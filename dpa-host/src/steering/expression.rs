//! A [`Match`] as people type it.

use std::net::IpAddr;
use std::str::FromStr;

use dpa_image::manifest::parse_mac;

use super::matching::{FIRST_ETHER_TYPE, TCP, UDP};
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
            ether_type(value)?.map(|n| frames.ether_type(n)),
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
            named(value, &PROTOCOLS)
                .or_else(|| number(value))
                .map(|n| frames.protocol(n)),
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
    narrowed.ok_or_else(|| {
        let hint = radix_hint(value).unwrap_or_default();
        Error::Invalid(format!("`{key}` takes {expected}, not {value:?}{hint}"))
    })
}

/// Decimal, or hexadecimal after `0x`. A leading zero may stand for hexadecimal, octal or padding, so
/// it is taken only before a single digit.
fn number<T: TryFrom<u32>>(text: &str) -> Option<T> {
    let number = match text.strip_prefix("0x") {
        Some(digits) => u32::from_str_radix(digits, 16).ok()?,
        None => (text.parse().ok()).filter(|&number| number < 10 || !text.starts_with('0'))?,
    };
    number.try_into().ok()
}

/// How to write a refused number that looks like bare hexadecimal, or has leading zeros.
fn radix_hint(value: &str) -> Option<String> {
    // The digits of an IP address are no such number, but those of its prefix may be.
    let text = value
        .split('/')
        .find(|part| number::<u32>(part).is_none() && u32::from_str_radix(part, 16).is_ok())?;
    Some(match text.parse::<u32>() {
        Ok(decimal) => format!("; write {decimal} for decimal, or 0x{text} for hexadecimal"),
        Err(_) => format!("; write 0x{text} for hexadecimal"),
    })
}

/// Tables and packet dumps give EtherTypes in bare hexadecimal, and some tools give them in decimal.
/// Digits that may well be either are an error.
fn ether_type(text: &str) -> Result<Option<u16>> {
    let hexadecimal = u16::from_str_radix(text, 16)
        .ok()
        .filter(|_| text.len() <= 4);
    let Some(hexadecimal) = hexadecimal else {
        return Ok(named(text, &ETHER_TYPES).or_else(|| number(text)));
    };
    match text.parse::<u16>() {
        // With a letter, or too small for an EtherType in decimal: 86dd, 0806, 800.
        Err(_) | Ok(..FIRST_ETHER_TYPE) => Ok(Some(hexadecimal)),
        // Refused as a tag's type, which says more than that it is ambiguous.
        Ok(8100) => Ok(Some(hexadecimal)),
        // The block that holds IPv4 (2048) and ARP (2054).
        Ok(decimal @ 0x0800..0x0900) => Ok(Some(decimal)),
        Ok(decimal) => Err(Error::Invalid(format!(
            "`ether-type={text}` is ambiguous: write 0x{text}, or {decimal:#06x} if it is decimal"
        ))),
    }
}

fn named<T: Copy>(text: &str, names: &[(&str, T)]) -> Option<T> {
    let found = names.iter().find(|(name, _)| *name == text);
    found.map(|&(_, value)| value)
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
    fn an_ether_type_is_read_as_it_is_meant() {
        for (ether_type, spellings) in [
            (0x0800, "0800 800 2048 0x800 0X0800 IPv4"),
            (0x0806, "0806 806 2054 arp"),
            (0x0842, "0842 2114"),
            (0x86dd, "86dd 86DD 34525 0x86dd"),
            (0x88f7, "88f7 35063"),
            (0x8847, "0x8847 34887"),
        ] {
            for text in spellings.split(' ') {
                let frames: Match = format!("ether-type={text}").parse().unwrap();
                assert_eq!(frames, Match::all().ether_type(ether_type), "{text}");
            }
        }
    }

    #[test]
    fn zeros_before_one_digit_change_nothing() {
        let frames = "protocol=06,vlan=0005,tcp-dport=0,tag=0x010".parse::<Match>();
        let expected = Match::all().protocol(6).vlan(5).tcp_dport(0).tag(16);
        assert_eq!(frames.unwrap(), expected);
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
            ("ether-type=8100", "`vlan`"),
            ("ether-type=88a8", "`vlan`"),
            (
                "ether-type=8847",
                "write 0x8847, or 0x228f if it is decimal",
            ),
            ("ether-type=9000", "ambiguous"),
            ("ether-type=2000", "ambiguous"),
            ("ether-type=02048", "write 2048 for decimal"),
            ("ether-type=0x0008", "is a length"),
            ("ether-type=5dc", "is a length"),
            ("ether-type=0", "is a length"),
            ("ether-type=65536", "a number such as 0x88f7"),
            (
                "protocol=011",
                "write 11 for decimal, or 0x011 for hexadecimal",
            ),
            ("protocol=3a", "write 0x3a"),
            ("vlan=0100", "write 100 for decimal"),
            ("udp-dport=0035", "or 0x0035 for hexadecimal"),
            ("tcp-sport=01bb", "write 0x01bb"),
            ("tcp-dport=0x8000/c000", "write 0xc000"),
            ("tag=010", "write 10 for decimal"),
            ("priority=010", "write 10 for decimal"),
            ("src-ip=10.0.0.0/024", "write 24 for decimal"),
            ("src-ip=010.0.0.1", "an IP address"),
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
