//! Making and connecting queue pairs.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use dpa_host::rdma::{
    Access, Address, Endpoint, Group, Mtu, QueuePair, QueuePairConfig, Region, Reliable, State,
    Unreliable,
};
use dpa_host::{Program, QueueNumber, Result};
use dpa_sim::{Config, LinkLayer};
use test_programs::rdma::source;

use super::script::{Cards, Do, bring_up, config, connect, on_cards, on_cards_with};

#[test]
fn the_nic_reports_each_state_and_only_the_last_may_send() {
    on_cards(&[], |cards| {
        let (a, mut links) = cards.start::<Reliable>(0, &[config(|config| config.loopback = true)]);
        let assert_waits = |state: Result<State>, expected| {
            assert_eq!(state.unwrap(), expected);
            assert_eq!(
                a.run([Do::send("early")]),
                ["0 refused: the queue pair is not ready to send"]
            );
        };
        let link = links.remove(0);
        assert_waits(link.state(), State::Reset);
        let (itself, link) = (link.endpoint(), link.init().unwrap());
        assert_waits(link.state(), State::Init);
        let link = link.ready_to_receive(&itself).unwrap();
        assert_waits(link.state(), State::ReadyToReceive);
        assert_eq!(
            link.ready_to_send().unwrap().state().unwrap(),
            State::ReadyToSend
        );
        assert_eq!(a.run([Do::send("me")]), ["0 got `me`"]);
    });
}

#[test]
fn links_come_up_over_roce_infiniband_and_loopback() {
    let ipv4 = Address::Roce {
        gid: Ipv4Addr::new(192, 0, 2, 2).to_ipv6_mapped(),
        mac: [2, 0xd9, 0xa0, 0, 0, 1],
    };
    let link_local = "fe80::d9:a0ff:fe00:1".parse().unwrap();
    for (link_layer, gid_index, address) in [
        (LinkLayer::Ethernet, None, ipv4),
        (
            LinkLayer::Ethernet,
            Some(1),
            Address::Roce {
                gid: link_local,
                mac: [2, 0xd9, 0xa0, 0, 0, 1],
            },
        ),
        (
            LinkLayer::InfiniBand,
            None,
            Address::InfiniBand {
                lid: 0x12,
                gid: Some(link_local),
            },
        ),
        (
            LinkLayer::InfiniBand,
            None,
            Address::InfiniBand {
                lid: 0x12,
                gid: None,
            },
        ),
        (LinkLayer::Ethernet, None, Address::Loopback),
    ] {
        let mut settings = Config::default();
        settings.link_layer = link_layer;
        on_cards_with(settings, &[], |cards| {
            let loopback = address == Address::Loopback;
            // The sequence numbers wrap, and the link takes the smaller MTU.
            let end = |psn, mtu| {
                config(|config| {
                    (config.gid_index, config.loopback, config.psn, config.mtu) =
                        (gid_index, loopback, psn, mtu)
                })
            };
            let (a, mut first) = cards.start::<Reliable>(0, &[end(0xff_fffe, None)]);
            let (b, mut second) =
                cards.start::<Reliable>(usize::from(!loopback), &[end(77, Some(Mtu::Bytes256))]);

            // From plain numbers, as for a verbs program.
            let mut peer = Endpoint::new(address, second[0].number(), 77);
            peer.mtu = Mtu::Bytes256;
            if !matches!(address, Address::InfiniBand { gid: None, .. }) {
                assert_eq!(second[0].endpoint(), peer);
            }
            bring_up(second.remove(0), &first[0].endpoint());
            bring_up(first.remove(0), &peer);
            a.post([
                Do::write(b.heap.remote(), "").using(source::HEAP, 0..2000),
                Do::send("there"),
            ]);
            assert_eq!(b.run([Do::send("back")]), ["0 got `there`"]);
            assert_eq!(a.lines(), ["0 got `back`"]);
        });
    }
}

#[test]
fn a_receive_only_queue_pair_serves_without_a_send_ring() {
    on_cards(&[], |cards| {
        let (a, mut first) =
            cards.start::<Reliable>(0, &[config(|config| config.receive_depth = 0)]);
        let (b, mut second) = cards.start::<Reliable>(1, &[config(|config| config.send_depth = 0)]);
        let receiver = second
            .remove(0)
            .init()
            .unwrap()
            .ready_to_receive(&first[0].endpoint())
            .unwrap();
        let sender = bring_up(first.remove(0), &receiver.endpoint());
        assert_eq!(
            a.run([Do::send("one way"), Do::read(b.heap.remote(), 1)]),
            [r"0 tag 0 read `\x00`"]
        );
        assert_eq!(b.lines(), ["0 got `one way`"]);

        connect(sender.reset().unwrap(), receiver.reset().unwrap());
        b.lines();
        assert_eq!(
            b.run([Do::send("")]),
            ["0 refused: the queue pair is not ready to send"]
        );
        a.post([Do::send("again")]);
        assert_eq!(b.lines(), ["0 got `again`"]);
    });
}

#[track_caller]
pub(super) fn assert_says<T>(result: Result<T>, words: &str) {
    let error = result.err().expect("an error").to_string();
    assert!(error.contains(words), "{error}");
}

#[test]
fn bad_settings_and_peers_are_named() {
    on_cards(&[], |cards| {
        let thread = || cards.programs[0].thread("reliable").unwrap();
        let group = |configs: &[QueuePairConfig]| Group::<Reliable>::new(&thread(), configs);
        for (config, words) in [
            (
                config(|config| config.send_depth = 2),
                "send ring is a power of two from 4",
            ),
            (config(|config| config.receive_depth = 12), "not 12"),
            (
                config(|config| (config.send_depth, config.receive_depth) = (0, 0)),
                "a send ring or a receive ring",
            ),
            (
                config(|config| config.receive_buffer = 0),
                "at least one byte",
            ),
            (
                config(|config| config.send_buffer = usize::MAX),
                "`send_buffer` is at most",
            ),
            (config(|config| config.user_index = 1 << 24), "`user_index`"),
            (config(|config| config.retries = 8), "`retries`"),
            (config(|config| config.port = 2), "has no port 2"),
            (
                config(|config| (config.port, config.loopback) = (0, true)),
                "has no port 0",
            ),
            (
                config(|config| config.udp_source_port = Some(4791)),
                "at least 49152, not 4791",
            ),
            (
                config(|config| config.reads_served = Some(3)),
                "`reads_served`",
            ),
            (
                config(|config| config.reads_in_flight = 0),
                "`reads_in_flight`",
            ),
            (
                config(|config| config.gid_index = Some(0)),
                "no GID for RoCE v2 or InfiniBand at index 0",
            ),
        ] {
            assert_says(group(&[config]), words);
        }
        assert_says(group(&[]), "at least one");
        assert_says(
            group(&[4, 8].map(|depth| {
                config(|config| (config.shares_receive, config.receive_depth) = (true, depth))
            })),
            "must agree",
        );

        let (elsewhere, links) = group(&[config(|_| ())]).unwrap();
        assert_says(
            thread().bind("links", &elsewhere),
            "does not wake this thread",
        );
        assert_says(thread().bind("links", &links[0]), "links: [QueuePair]");
        let (unreliable, _) = Group::<Unreliable>::new(&thread(), &[config(|_| ())]).unwrap();
        assert_says(
            thread().bind("links", &unreliable),
            "links: [QueuePair<Unreliable>]",
        );
        assert_says(
            thread().bind(
                "heap",
                &Region::<u64>::zeroed(&cards.programs[0], 1, Access::NONE).unwrap(),
            ),
            "heap: Region<u64>",
        );

        let address = links[0].endpoint().address;
        assert_says(
            links[0].check(&Endpoint::new(Address::Loopback, QueueNumber(1), 0)),
            "for loopback, and this queue pair's for RoCE over IPv4",
        );
        assert_says(
            links[0].check(&Endpoint::new(address, QueueNumber(1 << 24), 0)),
            "queue number",
        );
    });
}

#[test]
fn each_failing_call_is_named_and_leaks_nothing() {
    let set_up = |program: &Program| -> Result<()> {
        let thread = program.thread("responder")?.bind("count", &1u32)?;
        let link =
            QueuePair::<Reliable, _>::new(&thread, &config(|config| config.shares_receive = true))?;
        let _region = Region::<u8>::zeroed(program, 1, Access::ALL)?;
        let (itself, _thread) = (link.endpoint(), thread.bind("link", &link)?.start()?);
        link.init()?
            .ready_to_receive(&itself)?
            .ready_to_send()?
            .reset()
            .map(drop)
    };
    let mut failed = BTreeSet::new();
    for successes in 0.. {
        let cards = Cards::with("rdma-stress", Config::default());
        cards.sim.fail_call_after(successes);
        let outcome = set_up(&cards.programs[0]);
        let Some(function) = cards.sim.failed_call() else {
            outcome.unwrap();
            break;
        };
        // What fails while a handle is dropped is only logged.
        if let Err(error) = outcome {
            assert!(
                error.to_string().contains(function.trim_start_matches('_')),
                "{function}: {error}"
            );
            failed.insert(function);
        }
        cards.finish(&[]);
    }
    assert!(
        failed.is_superset(&["flexio_rmp_create", "flexio_qp_create", "flexio_qp_modify"].into())
    );
}
