//! `firewall` against a plain reading of its rules.

use std::net::IpAddr;
use std::time::Duration;

use dpa_host::Match;
use dpa_tests::{Rig, reflected, seeded};
use host_examples::firewall::{Action, Counters, Firewall, MAX_RULES, Network, Rule};

use super::packets::{Dice, GRE, Packet, TCP, UDP, arp, unreadable};
use crate::packets::frames::{behind, captured};

fn contains(network: Option<Network>, address: IpAddr) -> bool {
    let bits = |address| match address {
        IpAddr::V4(address) => format!("{:032b}", address.to_bits()),
        IpAddr::V6(address) => format!("{:0128b}", address.to_bits()),
    };
    network.is_none_or(|(first, len)| {
        first.is_ipv4() == address.is_ipv4()
            && bits(address).starts_with(&bits(first)[..len.into()])
    })
}

fn matches(rule: &Rule, packet: &Packet) -> bool {
    contains(rule.source, packet.from.ip())
        && contains(rule.destination, packet.to.ip())
        && rule.protocol.is_none_or(|only| only == packet.protocol)
        && (rule.ports.as_ref()).is_none_or(|ports| ports.contains(&packet.to.port()))
}

fn any_rule(dice: &mut Dice) -> Rule {
    let is_ipv4 = dice.below(2) == 0;
    let lens: &[u8] = match is_ipv4 {
        true => &[0, 1, 23, 24, 31, 32],
        false => &[0, 1, 63, 64, 65, 128],
    };
    let mut network = || (dice.below(4) != 0).then(|| (dice.address(is_ipv4), dice.pick(lens)));
    let (source, destination) = (network(), network());
    let protocol = dice.pick(&[None, Some(TCP), Some(UDP), Some(GRE)]);
    let has_ports = matches!(protocol, Some(TCP | UDP)) && dice.below(3) != 0;
    Rule {
        action: dice.pick(&[Action::Pass, Action::Drop]),
        source,
        destination,
        protocol,
        ports: has_ports.then(|| dice.pick(&[0, 53])..=dice.pick(&[53, 54, 65_535])),
    }
}

fn to_port(action: Action, port: u16) -> Rule {
    Rule {
        action,
        protocol: Some(UDP),
        ports: Some(port..=port),
        ..Rule::default()
    }
}

#[test]
fn the_first_matching_rule_decides_and_counts() {
    for seed in 0..16 {
        let rig = Rig::with("firewall", seeded(seed));
        let mut dice = Dice::new(seed);
        let mut firewall = Firewall::start(&rig.program, &Match::all(), 1 + dice.below(5)).unwrap();
        let (mut rules, mut unmatched) = (Vec::<(Rule, u64)>::new(), 0);
        for _ in 0..4 {
            // Some rules stay, with their counts, and new ones go among them.
            rules.retain(|_| dice.below(2) == 0);
            for _ in 0..dice.pick(&[3, 10, MAX_RULES]).min(MAX_RULES - rules.len()) {
                let rule = any_rule(&mut dice);
                let chosen = rules.iter().map(|(rule, _)| rule);
                if firewall.rules().chain(chosen).all(|other| *other != rule) {
                    rules.insert(dice.below(rules.len() + 1), (rule, 0));
                }
            }
            let otherwise = dice.pick(&[Action::Pass, Action::Drop]);
            let bare: Vec<Rule> = rules.iter().map(|(rule, _)| rule.clone()).collect();
            firewall.set_rules(&bare, otherwise).unwrap();

            let packets: Vec<Packet> = (0..300).map(|_| dice.packet()).collect();
            let mut expected = Vec::new();
            for packet in &packets {
                let first = rules.iter_mut().find(|(rule, _)| matches(rule, packet));
                let (action, count) = first.map_or((otherwise, &mut unmatched), |(rule, count)| {
                    (rule.action, count)
                });
                *count += 1;
                expected.extend(reflected(&packet.frame()).filter(|_| action == Action::Pass));
            }
            let mut sent = rig.exchange(packets.iter().map(Packet::frame));
            sent.sort();
            expected.sort();
            assert!(sent == expected, "seed {seed}");
            let counters = Counters {
                rules: rules.iter().map(|&(_, count)| count).collect(),
                unmatched,
                unreadable: 0,
            };
            assert_eq!(firewall.counters().unwrap(), counters, "seed {seed}");
        }
        drop(firewall);
        rig.finish();
    }
}

/// Both tables pass port 1 and drop port 2, but a mixture of them would not.
#[test]
fn rules_change_as_a_whole_while_traffic_runs() {
    let tables = [
        (vec![to_port(Action::Pass, 1); 40], Action::Drop),
        (vec![to_port(Action::Drop, 2); 20], Action::Pass),
    ];
    let frame = |n: usize| {
        let (from, to) = (
            format!("10.0.0.{}:9", n % 8),
            format!("10.0.1.1:{}", n % 3 + 1),
        );
        Packet::udp(&from, &to, "").frame()
    };
    for seed in 1..5 {
        let rig = Rig::with("firewall", seeded(seed));
        let mut firewall = Firewall::start(&rig.program, &Match::all(), 4).unwrap();
        firewall.set_rules(&tables[0].0, tables[0].1).unwrap();
        (0..3000).for_each(|n| rig.sim.offer(0, &frame(n), Duration::ZERO).unwrap());
        for (rules, otherwise) in tables.iter().cycle() {
            if rig.sim.stats().frames_in == 3000 {
                break;
            }
            firewall.set_rules(rules, *otherwise).unwrap();
        }
        let sent = rig.exchange([[0u8; 0]; 0]);
        let passed = |port| sent.iter().filter(|frame| frame[37] == port).count();
        assert_eq!((passed(1), passed(2)), (1000, 0), "seed {seed}");
        assert!((1..1000).contains(&passed(3)), "the tables must take turns");
    }
}

#[test]
fn what_cannot_be_read_is_dropped_even_if_all_else_passes() {
    for seed in 0..3 {
        let rig = Rig::with("firewall", seeded(seed));
        let mut firewall = Firewall::start(&rig.program, &Match::all(), 2).unwrap();
        assert!(rig.exchange([arp()]).is_empty(), "it starts closed");
        firewall
            .set_rules(&[Rule::default()], Action::Pass)
            .unwrap();
        let frames = [unreadable(), vec![arp()]].concat();
        assert_eq!(rig.exchange(&frames), [reflected(&arp()).unwrap()]);
        let counters = Counters {
            rules: vec![0],
            unmatched: 2,
            unreadable: frames.len() as u64 - 1,
        };
        assert_eq!(firewall.counters().unwrap(), counters);
    }
}

#[test]
fn an_authentication_header_hides_nothing_from_a_rule() {
    let rig = Rig::new("firewall");
    let mut firewall = Firewall::start(&rig.program, &Match::all(), 1).unwrap();
    firewall
        .set_rules(&[to_port(Action::Drop, 23)], Action::Pass)
        .unwrap();
    // One is a fragment, and the other's UDP length is wrong.
    let case =
        captured(concat!(env!("CARGO_MANIFEST_DIR"), "/cases/ipv6-auth-header.pcap").as_ref());
    assert_eq!((case.len(), rig.exchange(&case).len()), (2, 0));
    for (from, to) in [("192.0.2.2:9", "192.0.2.1"), ("[::2]:9", "[::1]")] {
        let [telnet, dns] = [23, 53].map(|port| {
            behind(
                &behind(&Packet::udp(from, &format!("{to}:{port}"), "").frame(), 51),
                51,
            )
        });
        assert_eq!(rig.exchange([&telnet, &dns]), [reflected(&dns).unwrap()]);
    }
    assert_eq!(
        firewall.counters().unwrap(),
        Counters {
            rules: vec![2],
            unmatched: 2,
            unreadable: 2
        }
    );
}

#[test]
fn a_senseless_rule_is_refused_and_changes_nothing() {
    let rig = Rig::new("firewall");
    let mut firewall = Firewall::start(&rig.program, &Match::all(), 1).unwrap();
    let good = to_port(Action::Pass, 53);
    firewall
        .set_rules(std::slice::from_ref(&good), Action::Drop)
        .unwrap();
    let with = |edit: fn(&mut Rule)| {
        let mut rule = good.clone();
        rule.source = Some(([10, 0, 0, 0].into(), 8));
        edit(&mut rule);
        vec![rule]
    };
    for (rules, cause) in [
        (with(|rule| rule.protocol = None), "only TCP and UDP"),
        (
            with(|rule| rule.source = Some(([0; 4].into(), 33))),
            "not 33",
        ),
        (
            with(|rule| rule.destination = Some(([0u8; 16].into(), 0))),
            "both",
        ),
        (vec![good.clone(); MAX_RULES + 1], "not 65"),
        (
            with(|rule| (rule.protocol, rule.ports) = (Some(50), None)),
            "IPsec",
        ),
        (
            with(|rule| {
                rule.source = Some(([0u8; 16].into(), 0));
                (rule.protocol, rule.ports) = (Some(43), None);
            }),
            "extension header",
        ),
    ] {
        let error = format!(
            "{:#}",
            firewall.set_rules(&rules, Action::Drop).unwrap_err()
        );
        assert!(error.contains(cause), "{error}");
    }
    let query = Packet::udp("192.0.2.1:1", "192.0.2.2:53", "").frame();
    assert_eq!(rig.exchange([query]).len(), 1);
}
