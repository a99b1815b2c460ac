//! `flow-counter` against a map on the host.

use std::collections::BTreeMap;

use dpa_host::Match;
use dpa_tests::{Rig, seeded};
use host_examples::flow_counter::{FlowCounter, Uncounted};

use super::packets::{Dice, Packet, arp, unreadable};

/// Frames and bytes, by flow.
type Counts = BTreeMap<String, (u64, u64)>;

fn tally<'a>(packets: impl IntoIterator<Item = &'a Packet>) -> Counts {
    let mut counts = Counts::new();
    for packet in packets {
        let flow = format!(
            "{} > {}, protocol {}",
            packet.from, packet.to, packet.protocol
        );
        let (frames, bytes) = counts.entry(flow).or_default();
        *frames += 1;
        *bytes += packet.frame().len() as u64;
    }
    counts
}

fn counted(counter: &FlowCounter) -> Counts {
    let flows = counter.heaviest(usize::MAX).unwrap();
    let pairs = flows
        .iter()
        .map(|count| (count.flow.to_string(), (count.frames, count.bytes)));
    let counts: Counts = pairs.collect();
    assert_eq!(counts.len(), flows.len(), "a flow has two entries");
    counts
}

/// Of 300 flows, of which the first are the commonest.
fn traffic(seed: u64, len: usize) -> Vec<Packet> {
    let mut dice = Dice::new(seed);
    let mut flows: Vec<Packet> = (0..300).map(|_| dice.packet()).collect();
    for (host, flow) in (0..).zip(&mut flows[..200]) {
        if flow.from.is_ipv4() {
            flow.from.set_ip([172, 16, 0, host].into());
        }
    }
    let mut next = || {
        let among = 1 + dice.below(flows.len());
        flows[dice.below(among)].clone()
    };
    (0..len).map(|_| next()).collect()
}

#[test]
fn every_flow_is_counted_exactly_and_the_heaviest_come_first() {
    for (seed, threads) in (0..10).zip([1, 3, 16, 64, 5].into_iter().cycle()) {
        let rig = Rig::with("flow-counter", seeded(seed));
        let counter = FlowCounter::start(&rig.program, &Match::all(), threads, 1000).unwrap();
        let (packets, others) = (traffic(seed, 2000), [unreadable(), vec![arp()]].concat());
        let frames = others
            .iter()
            .cloned()
            .chain(packets.iter().map(Packet::frame));
        assert!(rig.exchange(frames).is_empty());

        let expected = tally(&packets);
        assert_eq!(counted(&counter), expected, "seed {seed}");
        let mut bytes: Vec<u64> = expected.values().map(|&(_, bytes)| bytes).collect();
        bytes.sort_by(|a, b| b.cmp(a));
        let heaviest = counter.heaviest(5).unwrap();
        assert_eq!(Vec::from_iter(heaviest.iter().map(|c| c.bytes)), bytes[..5]);
        let uncounted = Uncounted {
            no_flow: others.len() as u64,
            no_room: 0,
        };
        assert_eq!(counter.uncounted().unwrap(), uncounted);
        let stats = rig.sim.stats();
        let busy = stats
            .threads
            .iter()
            .filter(|t| t.work.frames_delivered != 0);
        assert!(busy.count() > threads / 2);
        drop(counter);
        rig.finish();
    }
}

#[test]
fn a_small_table_keeps_exact_counts_and_says_what_it_left_out() {
    for (seed, entries) in [(1, 1), (2, 7), (3, 64)] {
        let rig = Rig::with("flow-counter", seeded(seed));
        let counter = FlowCounter::start(&rig.program, &Match::all(), 16, entries).unwrap();
        let packets = traffic(seed, 2000);
        rig.exchange(packets.iter().map(Packet::frame));
        let (counted, mut left_out) = (counted(&counter), tally(&packets));
        assert_eq!(counted.len(), entries.next_power_of_two());
        for (flow, counts) in counted {
            assert_eq!(left_out.remove(&flow), Some(counts));
        }
        let frames: u64 = left_out.values().map(|&(frames, _)| frames).sum();
        assert_eq!(counter.uncounted().unwrap().no_room, frames);
    }
}
