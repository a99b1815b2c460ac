//! UC and UD: what arrives, and what is lost silently.

use dpa_host::rdma::{
    Datagram, Mtu, QueuePair, QueuePairConfig, ReadyToSend, RemoteRegion, State, Unreliable,
};
use dpa_sim::{Code, Config, LinkLayer};
use test_programs::rdma::source;

use super::script::{Cards, Do, SILENCE, Script, config, on_cards, on_cards_with};

#[test]
fn uc_sends_and_writes() {
    on_cards(&[], |cards| {
        let ([a, b], _) = cards.link::<Unreliable>(Default::default());
        assert_eq!(
            a.run([
                Do::send("hello").immediate(1),
                Do::write(b.heap.remote(), "data").immediate(2).tag(1)
            ]),
            ["0 tag 1 done"]
        );
        assert_eq!(
            (b.lines(), b.heap_text(4)),
            (
                vec![
                    "0 got `hello` with 0x1".into(),
                    "0 got a write of 4 with 0x2".into()
                ],
                "data".into()
            )
        );
    });
}

#[test]
fn uc_loses_what_the_peer_cannot_take() {
    on_cards(&[Code::RemoteAccess], |cards| {
        let ([a, b], links) =
            cards.link::<Unreliable>([config(|config| config.receive_depth = 4); 2]);
        b.post([Do::pause(true)]);
        let sends = ["1", "2", "3", "4", "5"].map(Do::send);
        assert_eq!(
            a.run(
                sends
                    .into_iter()
                    .chain([Do::write(Default::default(), "x").tag(1)])
            ),
            ["0 tag 1 done"]
        );
        assert_eq!(
            (b.run([Do::pause(false)]).len(), cards.sim.stats().rdma.lost),
            (4, 2)
        );
        a.post([Do::send("6")]);
        assert_eq!(
            (b.lines(), links[1].state().unwrap()),
            (vec!["0 got `6`".into()], State::ReadyToSend)
        );
    });
}

fn listen(
    cards: &Cards,
    card: usize,
    configs: &[QueuePairConfig],
) -> (Script, Vec<QueuePair<Datagram, ReadyToSend>>) {
    let (script, links) = cards.start::<Datagram>(card, configs);
    (
        script,
        links
            .into_iter()
            .map(|link| {
                link.init()
                    .unwrap()
                    .listen()
                    .unwrap()
                    .ready_to_send()
                    .unwrap()
            })
            .collect(),
    )
}

#[test]
fn ud_reaches_any_queue_pair_that_has_the_q_key_on_every_kind_of_link() {
    for (link_layer, loopback) in [
        (LinkLayer::Ethernet, false),
        (LinkLayer::InfiniBand, false),
        (LinkLayer::Ethernet, true),
    ] {
        let mut settings = Config::default();
        settings.link_layer = link_layer;
        on_cards_with(settings, &[], |cards| {
            let keyed = |q_key| {
                config(|config| {
                    (config.q_key, config.loopback, config.receive_buffer) = (q_key, loopback, 5)
                })
            };
            let (a, from) = listen(cards, 0, &[keyed(1)]);
            let (b, to) = listen(
                cards,
                usize::from(!loopback),
                &[keyed(0x1111_2222), keyed(0x1111_2222), keyed(3)],
            );
            a.destinations
                .set(0, from[0].destination(&to[0].endpoint()).unwrap())
                .unwrap();
            let other = |index: usize| {
                RemoteRegion::new(to[index].number().0.into(), 0, Default::default())
            };

            let sends = [
                Do::send("first"),
                Do::send("").immediate(4),
                Do::send("next").inline().at(other(1)),
                Do::send("lost").at(other(2)).tag(1),
            ];
            assert_eq!(a.run(sends), ["0 tag 1 done"]);
            let expected = ["0 got `first`", "0 got `` with 0x4", "1 got `next`"]
                .map(|line| format!("{line} from {}", from[0].number()));
            assert_eq!(
                (b.lines(), cards.sim.stats().rdma.lost),
                (expected.into(), 1)
            );
        });
    }
}

#[test]
fn a_datagram_is_at_most_the_mtu() {
    on_cards(&[Code::BadWqe], |cards| {
        let (a, links) = listen(
            cards,
            0,
            &[config(|config| config.mtu = Some(Mtu::Bytes256))],
        );
        assert_eq!(a.run([]), SILENCE);
        let mut nobody = links[0].endpoint();
        nobody.queue.0 ^= 0x100;
        a.destinations
            .set(0, links[0].destination(&nobody).unwrap())
            .unwrap();
        assert_eq!(
            a.run([Do::send("").using(source::HEAP, 0..256).tag(1)]),
            ["0 tag 1 done"]
        );
        assert_eq!(
            a.run([Do::send("").using(source::HEAP, 0..257)]),
            ["0 failed: local length error (syndrome 0x01, vendor 0x68)"]
        );
    });
}
