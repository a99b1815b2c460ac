//! What the host can set on a queue pair, as the NIC then has it.

use std::collections::BTreeSet;

use dpa_abi::zerocopy::IntoBytes;
use dpa_host::rdma::{Access, Datagram, Overrides, QueuePair, Reliable, Transport, Unreliable};
use dpa_sim::{Code, QueuePairSettings};
use flexio_sys::{FLEXIO_QP_STATE_RTR, Padded, flexio_qp_attr, flexio_qp_attr_opt_param_mask};
use test_programs::rdma::flag;

use super::script::{Cards, Do, SILENCE, bring_up, config, connect, on_cards};
use super::setup::assert_says;

fn settings<T: Transport, S>(
    cards: &Cards,
    card: usize,
    link: &QueuePair<T, S>,
) -> QueuePairSettings {
    let function = cards.programs[card].rdma_device().unwrap();
    cards
        .sim
        .queue_pair(function.name(), link.number().0)
        .unwrap()
}

fn overrides(access: Option<Access>, rnr_timer: Option<u8>) -> Overrides {
    let mut overrides = Overrides::default();
    (overrides.access, overrides.rnr_timer) = (access, rnr_timer);
    overrides
}

#[test]
fn each_link_sends_from_its_own_udp_port_unless_one_is_chosen() {
    on_cards(&[], |cards| {
        let mut configs = [config(|_| ()); 4];
        configs[0].udp_source_port = Some(54321);
        let [(_a, first), (_b, second)] =
            [0, 1].map(|card| cards.start::<Reliable>(card, &configs));
        let source_port = |(a, b)| {
            let [link, _] = connect(a, b);
            let port = settings(cards, 0, &link).udp_source_port.unwrap();
            assert_eq!(link.udp_source_port(), port);
            port
        };
        let ports: Vec<u16> = first.into_iter().zip(second).map(source_port).collect();
        assert_eq!((ports[0], BTreeSet::from_iter(&ports).len()), (54321, 4));

        let (_c, senders) = cards.start::<Datagram>(0, &configs[..3]);
        let in_address_vector = |sender: &QueuePair<Datagram, _>| {
            let destination = sender.destination(&senders[0].endpoint()).unwrap();
            u16::from_be_bytes(destination.as_bytes()[14..16].try_into().unwrap())
        };
        let ports: Vec<u16> = senders.iter().map(in_address_vector).collect();
        assert_eq!((ports[0], BTreeSet::from_iter(&ports).len()), (54321, 3));
    });
}

#[test]
fn the_nic_gets_the_read_depths_and_the_isolation_flag() {
    on_cards(&[], |cards| {
        let first = config(|it| (it.reads_in_flight, it.reads_served) = (2, Some(16)));
        let second = config(|it| (it.reads_in_flight, it.isolate_vl_tc) = (4, true));
        let (_scripts, links) = cards.link::<Reliable>([first, second]);
        let found = [0, 1].map(|card| settings(cards, card, &links[card]));
        assert_eq!(
            found.map(|it| (it.reads_in_flight, it.reads_served, it.isolate_vl_tc)),
            [(2, 16, false), (4, 4, true)]
        );
    });
}

#[test]
fn a_peer_refuses_more_reads_than_it_serves() {
    for (in_flight, fence, succeed) in [(2, 0, 4), (4, 0, 2), (4, flag::FENCED, 4)] {
        let findings = Vec::from_iter((succeed < 4).then_some(Code::RemoteAccess));
        on_cards(&findings, |cards| {
            let ([a, b], _links) = cards.link::<Reliable>([
                config(|it| it.reads_in_flight = in_flight),
                config(|it| it.reads_served = Some(2)),
            ]);
            let read = Do::read(b.heap.remote(), 1);
            let lines = a.run([read, read, read.flag(fence), read]);
            let reads = lines.iter().filter(|line| line.contains("read `")).count();
            assert_eq!(reads, succeed, "{lines:?}");
            let is_refused = lines.iter().any(|line| line.contains("syndrome 0x12"));
            assert_eq!(is_refused, succeed < 4, "{lines:?}");
        });
    }
}

#[test]
fn overrides_hold_from_their_step_until_a_reset() {
    on_cards(&[Code::RemoteAccess], |cards| {
        let (a, mut first) = cards.start::<Reliable>(0, &[config(|_| ())]);
        let (b, mut second) = cards.start::<Reliable>(1, &[config(|it| it.access = Access::NONE)]);
        let (peer, link) = (first[0].endpoint(), second.remove(0).init().unwrap());
        let _writer = bring_up(first.remove(0), &link.endpoint());

        let link = link.ready_to_receive_with(&peer, overrides(Some(Access::WRITE), Some(20)));
        let link = link.unwrap();
        assert_eq!(settings(cards, 1, &link).rnr_timer, 20);
        assert_eq!(a.run([Do::write(b.heap.remote(), "yes")]), SILENCE);

        let link = link
            .ready_to_send_with(overrides(Some(Access::READ), None))
            .unwrap();
        assert_eq!(settings(cards, 1, &link).rnr_timer, 20);
        assert_eq!(
            a.run([Do::read(b.heap.remote(), 3)]),
            ["0 tag 0 read `yes`"]
        );
        assert_ne!(a.run([Do::write(b.heap.remote(), "no!")]), SILENCE);
        assert_eq!(b.heap_text(3), "yes");

        let link = link
            .reset()
            .unwrap()
            .init()
            .unwrap()
            .ready_to_receive(&peer)
            .unwrap();
        assert_eq!(settings(cards, 1, &link).rnr_timer, 12);
        let link = link.ready_to_send_with(overrides(None, Some(3))).unwrap();
        assert_eq!(settings(cards, 1, &link).rnr_timer, 3);
    });
}

#[test]
fn overrides_that_make_no_sense_are_named() {
    on_cards(&[], |cards| {
        let (_a, mut links) = cards.start::<Reliable>(0, &[config(|_| ())]);
        let (peer, link) = (links[0].endpoint(), links.remove(0).init().unwrap());
        let too_long = link.ready_to_receive_with(&peer, overrides(None, Some(32)));
        assert_says(too_long, "`rnr_timer` is at most 31");

        let (_b, mut links) = cards.start::<Unreliable>(0, &[config(|_| ())]);
        let link = links.remove(0).init().unwrap();
        assert_says(
            link.ready_to_receive_with(&peer, overrides(None, Some(1))),
            "only a reliable",
        );

        let (_c, mut links) = cards.start::<Datagram>(0, &[config(|_| ())]);
        let link = links.remove(0).init().unwrap().listen().unwrap();
        assert_says(
            link.ready_to_send_with(overrides(Some(Access::ALL), None)),
            "no `access`",
        );
    });
}

#[test]
fn the_simulator_refuses_a_low_source_port_and_too_many_reads() {
    on_cards(&[], |cards| {
        let (_a, mut links) = cards.start::<Reliable>(0, &[config(|_| ())]);
        let (link, mac) = (links.remove(0).init().unwrap(), [2_u8; 6]);
        for (udp_sport, log_rra_max, is_taken) in
            [(4791, 0, false), (0xc000, 8, false), (0xc000, 7, true)]
        {
            let mut attr = Padded::new(flexio_qp_attr {
                next_state: FLEXIO_QP_STATE_RTR,
                path_mtu: 1,
                gid_table_index: 3,
                dest_mac: mac.as_ptr(),
                udp_sport,
                log_rra_max,
                ..Default::default()
            });
            let modify = cards.sim.api().flexio_qp_modify;
            let mut mask = Padded::<flexio_qp_attr_opt_param_mask>::default();
            // SAFETY: the queue pair is live, and the structs and the address outlast the call.
            let status = unsafe { modify(link.as_ptr(), attr.as_mut_ptr(), mask.as_mut_ptr()) };
            assert_eq!(status == 0, is_taken, "{:?}", cards.sim.messages());
        }
    });
}
