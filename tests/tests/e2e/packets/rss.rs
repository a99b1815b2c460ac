//! RSS, port masks, counters, and rules for the kernel.

use std::collections::{HashMap, HashSet};

use dpa_host::{Rss, RssConfig, Spread, spread};

use super::frames::*;
use super::steering::{queue, stampers, takers};
use super::*;

/// Microsoft's vectors: the ends, and the hash of the addresses alone, with ports, and symmetric.
const VECTORS: [(&str, u16, &str, u16, [u32; 3]); 5] = [
    (
        "66.9.149.187",
        2794,
        "161.142.100.80",
        1766,
        [0x323e8fc2, 0x51ccc178, 0xa65524fa],
    ),
    (
        "199.92.111.2",
        14230,
        "65.69.140.83",
        4739,
        [0xd718262a, 0xc626b0ea, 0x69d9c235],
    ),
    (
        "24.19.198.95",
        12898,
        "12.22.207.184",
        38024,
        [0xd2d0a5de, 0x5c2b394a, 0x886967e2],
    ),
    (
        "3ffe:2501:200:1fff::7",
        2794,
        "3ffe:2501:200:3::1",
        1766,
        [0x2cc18cd5, 0x40207d3d, 0xaea5d07d],
    ),
    (
        "3ffe:501:8::260:97ff:fe40:efab",
        14230,
        "ff02::1",
        4739,
        [0x0f0c461c, 0xdde51bbf, 0xb7ea4926],
    ),
];

fn from_port(port: u16) -> Packet {
    Packet::default().with(|p| (p.kind, p.from.port) = (Kind::Tcp, port))
}

fn connections(count: u16) -> Vec<Vec<u8>> {
    (0..count)
        .map(|number| from_port(32768 + number).carrying(&[]))
        .collect()
}

#[test]
fn handlers_see_the_published_hashes_in_plain_and_compressed_completions() {
    for (column, compression) in
        (0..3).flat_map(|column| [(column, None), (column, Some(MiniFormat::Hash))])
    {
        let rig = Rig::new("packet_threads");
        let thread = rig
            .thread("show_hash")
            .port("port", &port(|p| p.compression = compression))
            .unwrap()
            .start()
            .unwrap();
        let mut config = RssConfig::default();
        (config.ports, config.symmetric) = (column > 0, column == 2);
        Rss::new(&Match::all(), &config, [queue(&thread)]).unwrap();
        let hashes = |frame: Vec<u8>| -> HashSet<u32> {
            let sent = rig.exchange(vec![frame; 8]);
            sent.iter()
                .map(|frame| u32::from_be_bytes(*frame.first_chunk().unwrap()))
                .collect()
        };
        for ((from, source, to, destination, expected), kind) in VECTORS
            .into_iter()
            .flat_map(|v| [(v, Kind::Tcp), (v, Kind::Udp)])
        {
            let packet = Packet::default()
                .between(from, to)
                .with(|p| (p.kind, p.from.port, p.to.port) = (kind, source, destination));
            assert_eq!(hashes(packet.carrying(&[])), [expected[column]].into());
            if config.symmetric {
                let reply = packet.with(|p| std::mem::swap(&mut p.from, &mut p.to));
                assert_eq!(hashes(reply.carrying(&[])), [expected[column]].into());
            } else if packet.from.ip.is_ipv4() {
                for offset in [0, 5] {
                    assert_eq!(
                        hashes(fragment(packet.carrying(&[0; 16]), offset)),
                        [expected[0]].into()
                    );
                }
            }
        }
        assert_eq!(hashes(numbered(0, 60)), [0].into());
        assert_eq!(rig.sim.stats().mini_cqes > 0, compression.is_some());
        drop(thread);
        rig.finish();
    }
}

#[test]
fn one_hosts_connections_are_shared_evenly_and_each_stays_in_order() {
    let rig = Rig::with("packet_threads", seeded(3));
    let threads = stampers(&rig, 12);
    spread(&Match::all(), Spread::Rss, threads.iter().map(queue)).unwrap();
    let frames = (0..3).flat_map(|round| {
        (0..4000).map(move |number| from_port(32768 + number).carrying(&[round]))
    });
    let (mut seen, mut shares) = (HashMap::new(), [0; 12]);
    for frame in rig.exchange(frames) {
        let (bytes, thread, _) = unstamp(&frame);
        let (first_thread, rounds) = seen.entry([bytes[34], bytes[35]]).or_insert((thread, 0));
        assert_eq!((thread, bytes[54]), (*first_thread, *rounds));
        *rounds += 1;
        shares[thread] += 1;
    }
    assert!(
        shares.iter().sum::<u32>() == 12_000
            && shares.iter().all(|share| (800..=1200).contains(share)),
        "{shares:?}"
    );
}

#[test]
fn the_table_changes_while_threads_run_and_a_stopped_threads_flows_go_to_the_rest() {
    let rig = Rig::with("packet_threads", seeded(1));
    let (mut threads, frames) = (stampers(&rig, 4), connections(200));
    let used = |takers: &[Option<usize>]| {
        HashSet::<usize>::from_iter(takers.iter().map(|taker| taker.unwrap()))
    };
    let mut rss = Rss::new(
        &Match::all().counted(),
        &RssConfig::default(),
        threads[..2].iter().map(queue),
    )
    .unwrap();
    assert_eq!(used(&takers(&rig, &frames)), [0, 1].into());

    rss.set_table(threads[1..].iter().map(queue)).unwrap();
    assert_eq!(
        rss.table()[..4],
        [1, 2, 3, 1].map(|index| queue(&threads[index]).number())
    );
    let before = takers(&rig, &frames);
    assert_eq!(used(&before), [1, 2, 3].into());

    threads.pop().unwrap().stop().unwrap();
    let after = takers(&rig, &frames);
    assert_eq!(used(&after), [1, 2].into());
    assert!(
        before
            .iter()
            .zip(&after)
            .all(|(before, after)| before == after || *before == Some(3))
    );
    let counts = rss.rule().counts().unwrap();
    assert_eq!((counts.frames, counts.bytes), (600, 600 * 54));

    assert!(
        rss.set_table([])
            .unwrap_err()
            .to_string()
            .contains("1 to 2048 queues")
    );
    rss.into_rule().remove();
    assert_eq!(takers(&rig, &frames), [None; 200]);
    drop(threads);
    rig.finish();
}

#[test]
fn a_failure_at_any_call_of_setting_up_rss_leaves_nothing_behind() {
    let rig = Rig::new("packet_threads");
    let threads = stampers(&rig, 2);
    let before = rig.sim.live();
    for successes in 0.. {
        rig.sim.fail_call_after(successes);
        let Err(_) = spread(
            &Match::all().counted(),
            Spread::Rss,
            threads.iter().map(queue),
        ) else {
            return assert!(successes > 20);
        };
        assert_eq!(rig.sim.live(), before);
    }
}

#[test]
fn a_masked_port_matches_and_its_free_bits_spread() {
    let rig = Rig::new("packet_threads");
    let threads = stampers(&rig, 4);
    spread(
        &"udp-dport=0x0101/0xff01".parse().unwrap(),
        Spread::DestinationPort,
        threads.iter().map(queue),
    )
    .unwrap();
    let frames = [0x101, 0x103, 0x105, 0x1ff, 0x102, 0x201]
        .map(|port| Packet::default().with(|p| p.to.port = port).carrying(&[]));
    assert_eq!(
        takers(&rig, &frames),
        [Some(0), Some(1), Some(2), Some(3), None, None]
    );
    assert!("udp-dport=256/8".parse::<Match>().is_err());
}

#[test]
fn chosen_frames_are_left_to_the_kernel_for_as_long_as_the_rule_lives() {
    let rig = Rig::new("packet_threads");
    let threads = stampers(&rig, 1);
    let everything = queue(&threads[0]).steer(&Match::all()).unwrap();
    assert!(
        everything
            .counts()
            .unwrap_err()
            .to_string()
            .contains("counted")
    );
    let ssh = rig
        .device
        .leave_to_kernel(&Match::all().tcp_dport(22).counted())
        .unwrap();
    let frames = [22, 23].map(|port| from_port(1).with(|p| p.to.port = port).carrying(&[]));
    assert_eq!(takers(&rig, &frames), [None, Some(0)]);
    assert_eq!(
        (ssh.counts().unwrap().frames, rig.sim.stats().drops.no_rule),
        (1, 1)
    );
    drop(ssh);
    assert_eq!(takers(&rig, &frames), [Some(0); 2]);
}
