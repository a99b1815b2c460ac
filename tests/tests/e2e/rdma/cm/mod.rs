//! Links made through RDMA-CM. The first card is the server's, and the second the client's.

mod foreign;
mod loading;
mod watched;

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::time::Duration;

use dpa_host::rdma::cm::{Accepted, Client, CmError, Connection, Event, LinkId, Peer, Server};
use dpa_host::rdma::{
    Init, Mtu, Overrides, QueuePair, QueuePairConfig, ReadyToReceive, ReadyToSend, Reliable,
};
use dpa_sim::{Config, LinkLayer, Side, Simulator};
use dpa_tests::{image, seeded};
use flexio_sys::*;

use super::script::{Cards, Do, SILENCE, Script, config, on_cards, on_cards_with};

/// Whatever a peer does arrives at once, so no test needs to wait.
const NOW: Duration = Duration::ZERO;
const TIME_WAIT: Duration = Duration::from_secs(2);

type Qp<S> = QueuePair<Reliable, S>;

fn address(text: &str) -> SocketAddr {
    text.parse().unwrap()
}

fn end(cards: &Cards, card: usize, config: QueuePairConfig) -> (Script, Qp<Init>) {
    let (script, mut links) = cards.start(card, &[config]);
    (script, links.remove(0).init().unwrap())
}

fn ends(cards: &Cards) -> [(Script, Qp<Init>); 2] {
    [0, 1].map(|card| end(cards, card, Default::default()))
}

fn listen_on(cards: &Cards, text: &str) -> Result<Server, CmError> {
    let server = Server::bind(&cards.programs[0].rdma_device()?, address(text))?;
    Ok(server.timeout(Duration::MAX))
}

fn listen(cards: &Cards) -> Server {
    listen_on(cards, "192.0.2.1:0").unwrap()
}

#[track_caller]
fn ask(server: &mut Server, qp: &Qp<Init>, data: &[u8]) -> (Client, LinkId, Peer) {
    let client = Client::request(server.address(), qp, data, NOW).unwrap();
    match server.poll(NOW).unwrap() {
        Some(Event::Request { link, peer }) => (client, link, peer),
        other => panic!("{other:?}"),
    }
}

/// Goes as far as the client's confirmation.
fn accept(
    server: &mut Server,
    a: Qp<Init>,
    b: Qp<Init>,
) -> (LinkId, Accepted, [Qp<ReadyToReceive>; 2]) {
    let (client, link, peer) = ask(server, &b, b"");
    let a = peer.connect(a).unwrap();
    server.accept(link, &a, b"").unwrap();
    let accepted = client.answer().unwrap();
    let b = accepted.peer().connect(b).unwrap();
    (link, accepted, [a, b])
}

fn establish(
    server: &mut Server,
    a: Qp<Init>,
    b: Qp<Init>,
) -> (LinkId, Connection, [Qp<ReadyToSend>; 2]) {
    let (link, accepted, qps) = accept(server, a, b);
    let connection = accepted.confirm(&qps[1]).unwrap();
    assert!(matches!(server.poll(NOW), Ok(Some(Event::Established { link: it })) if it == link));
    (link, connection, qps.map(|qp| qp.ready_to_send().unwrap()))
}

#[track_caller]
fn says<T: std::fmt::Debug>(result: Result<T, impl ToString>, text: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(text), "{message}");
}

/// The server's next event, which is a failure, and its last.
#[track_caller]
fn failure(server: &mut Server) -> CmError {
    match [server.poll(NOW).unwrap(), server.poll(NOW).unwrap()] {
        [Some(Event::Failed { error, .. }), None] => error,
        other => panic!("{other:?}"),
    }
}

fn talk(a: &Script, b: &Script) {
    for (from, to) in [(a, b), (b, a)] {
        assert_eq!(
            from.run([Do::write(to.heap.remote(), "written"), Do::send("sent")]),
            SILENCE
        );
        assert_eq!(
            (to.lines(), to.heap_text(7)),
            (vec!["0 got `sent`".into()], "written".into())
        );
    }
}

#[test]
fn a_link_carries_requests_both_ways_on_every_kind_of_port() {
    let cases = [
        (Side::Arm, LinkLayer::Ethernet, "192.0.2.1:0"),
        (Side::Host, LinkLayer::Ethernet, "192.0.2.1:7471"),
        (Side::Host, LinkLayer::Ethernet, "[fe80::d9:a0ff:fe00:0]:0"),
        (Side::Host, LinkLayer::InfiniBand, "192.0.2.1:0"),
    ];
    for (seed, (side, link_layer, text)) in (0..).zip(cases) {
        let mut settings = seeded(seed);
        (settings.side, settings.link_layer) = (side, link_layer);
        on_cards_with(settings, &[], |cards| {
            let ([(a, first), (b, second)], mut server) =
                (ends(cards), listen_on(cards, text).unwrap());
            let (link, mut connection, _qps) = establish(&mut server, first, second);
            talk(&a, &b);
            assert!(!connection.wait_for_disconnect(NOW).unwrap());
            drop(connection);
            assert!(
                matches!(server.poll(NOW), Ok(Some(Event::Disconnected { link: it })) if it == link)
            );
            assert!(server.poll(NOW).unwrap().is_none());
        });
    }
}

#[test]
fn private_data_arrives_padded_and_has_a_limit() {
    on_cards(&[], |cards| {
        let ([(_a, a), (_b, b)], mut server) = (ends(cards), listen(cards));
        says(
            Client::request(server.address(), &b, &[1; 57], NOW),
            "has 57 bytes, and this message has room for 56",
        );
        let (client, link, peer) = ask(&mut server, &b, b"hello");
        assert_eq!(peer.private_data(), [&b"hello"[..], &[0; 51]].concat());
        assert_eq!(
            (link.peer().ip(), peer.endpoint().queue),
            ([192, 0, 2, 2].into(), b.number())
        );
        assert_eq!(peer.endpoint().address, b.endpoint().address);

        let a = peer.connect(a).unwrap();
        says(server.accept(link, &a, &[2; 197]), "room for 196");
        server.accept(link, &a, &[2; 196]).unwrap();
        says(server.accept(link, &a, b""), "is not waiting for an answer");
        assert_eq!(client.answer().unwrap().peer().private_data(), [2; 196]);
    });
}

#[test]
fn a_refusal_has_its_reason_and_the_client_may_ask_again() {
    on_cards(&[], |cards| {
        let ((_b, b), mut server) = (end(cards, 1, Default::default()), listen(cards));
        let mut refused = |reason: &[u8]| {
            let (client, link, _) = ask(&mut server, &b, b"");
            server.refuse(link, reason);
            client.answer().unwrap_err()
        };
        assert_eq!(
            refused(b"full\x1b[2J").to_string(),
            r"the peer refused the link: full\u{1b}[2J"
        );
        assert_eq!(refused(b"").to_string(), "the peer refused the link");
        assert!(matches!(refused(&[7; 300]), CmError::Refused(reason) if reason == [7; 148]));

        // A request that was never taken goes with the server.
        let (place, client) = (
            server.address(),
            Client::request(server.address(), &b, b"", NOW).unwrap(),
        );
        drop(server);
        assert!(matches!(client.answer(), Err(CmError::Refused(_))));
        let answer = Client::request(place, &b, b"", NOW).unwrap().answer();
        assert!(matches!(answer, Err(CmError::NoListener)));
    });
}

#[test]
fn an_address_that_is_nobodys_or_another_devices_is_named() {
    on_cards(&[], |cards| {
        let ([(_a, a), (_b, b)], server) = (ends(cards), listen(cards));
        let [first, second] = cards.sim.scalable_function_names() else {
            panic!()
        };
        let leads = |ip, found, ours| {
            format!("{ip} leads to `{found}`, but the queue pairs are on `{ours}`")
        };
        says(
            listen_on(cards, "192.0.2.2:0"),
            &leads("192.0.2.2", second, first),
        );
        says(
            Client::request(address("192.0.2.2:1"), &b, b"", NOW),
            &leads("192.0.2.2", first, second),
        );
        let from = |source, qp| {
            Client::request_from(Some(address(source)), server.address(), qp, b"", NOW)
        };
        says(from("192.0.2.1:0", &b), &leads("192.0.2.1", first, second));
        says(from("192.0.2.9:0", &b), "cannot bind to 192.0.2.9:0");
        from("192.0.2.1:0", &a).unwrap();

        says(
            Client::request(address("192.0.2.9:1"), &b, b"", NOW),
            "no RDMA device reaches 192.0.2.9",
        );
        let again = listen_on(cards, &format!("0.0.0.0:{}", server.address().port()));
        assert!(
            matches!(again, Err(CmError::Bind(_, cause)) if cause.kind() == std::io::ErrorKind::AddrInUse)
        );

        // A wildcard takes requests through any device.
        let mut server = listen_on(cards, "0.0.0.0:7471").unwrap();
        let client = Client::request(address("192.0.2.2:7471"), &a, b"", NOW).unwrap();
        assert!(
            matches!(failure(&mut server), CmError::OtherDevice { found, .. } if found == *second)
        );
        says(client.answer(), "the server says: 192.0.2.2 leads to");
        let _client = Client::request(address("192.0.2.1:7471"), &b, b"", NOW).unwrap();
        assert!(matches!(server.poll(NOW), Ok(Some(Event::Request { .. }))));
    });
}

#[test]
fn a_queue_pair_that_does_not_fit_the_link_is_refused() {
    on_cards(&[], |cards| {
        let ([(_a, a), (_b, b)], mut server) = (ends(cards), listen(cards));
        let (_script, looped) = end(cards, 1, config(|it| it.loopback = true));
        says(
            Client::request(server.address(), &looped, b"", NOW),
            "is set to `loopback`",
        );
        let (_script, greedy) = end(cards, 1, config(|it| it.reads_in_flight = 128));
        says(
            Client::request(server.address(), &greedy, b"", NOW),
            "more reads in flight than the device allows",
        );

        let (client, link, peer) = ask(&mut server, &b, b"");
        let (_script, small) = end(cards, 0, config(|it| it.mtu = Some(Mtu::Bytes256)));
        says(peer.check(&small), "has set the MTU to 4096 bytes");
        says(peer.check(&b), "and the link on");
        let by_hand = small.ready_to_receive(&b.endpoint()).unwrap();
        says(
            server.accept(link, &by_hand, b""),
            "is not connected to this link's peer",
        );

        server.accept(link, &peer.connect(a).unwrap(), b"").unwrap();
        let accepted = client.answer().unwrap();
        says(
            accepted.peer().check(&greedy),
            "the request was for queue pair",
        );
        says(
            accepted.confirm(&by_hand),
            "is not connected to this link's peer",
        );
    });
}

#[test]
fn a_client_that_gives_up_at_any_step_is_a_failure() {
    on_cards(&[], |cards| {
        let ([(_a, a), (_b, b)], mut server) = (ends(cards), listen(cards));
        let request = Client::request(server.address(), &b, b"", NOW).unwrap();
        assert!(matches!(request.answer(), Err(CmError::TimedOut(NOW))));
        assert!(matches!(failure(&mut server), CmError::Closed));

        let (client, link, peer) = ask(&mut server, &b, b"");
        drop(client);
        let a = peer.connect(a).unwrap();
        assert!(matches!(server.accept(link, &a, b""), Err(CmError::Closed)));
        assert!(matches!(failure(&mut server), CmError::Closed));

        drop(accept(&mut server, a.reset().unwrap().init().unwrap(), b));
        assert!(matches!(failure(&mut server), CmError::Closed));
    });
}

#[test]
fn the_server_times_out_a_request_and_a_confirmation() {
    on_cards(&[], |cards| {
        let ([(_a, a), (_b, b)], mut server) = (ends(cards), listen(cards).timeout(NOW));
        let (client, ..) = ask(&mut server, &b, b"");
        assert!(matches!(failure(&mut server), CmError::TimedOut(NOW)));
        says(client.answer(), "the server says: RDMA-CM made no progress");

        // It wakes for the time-out, however long the caller would wait.
        let mut server = server.timeout(Duration::from_millis(20));
        let (_, accepted, [_, b]) = accept(&mut server, a, b);
        let event = server.poll(Duration::MAX);
        assert!(matches!(
            event,
            Ok(Some(Event::Failed {
                error: CmError::TimedOut(_),
                ..
            }))
        ));
        says(
            accepted.confirm(&b),
            "the server says: RDMA-CM made no progress",
        );
    });
}

#[test]
fn the_kernel_gives_up_on_a_silent_peer() {
    on_cards(&[], |cards| {
        let ([(_a, a), (_b, b)], mut server) = (ends(cards), listen(cards));
        let (client, ..) = ask(&mut server, &b, b"");
        cards.programs[0].wait(Duration::from_secs(61)).unwrap();
        assert!(matches!(client.answer(), Err(CmError::Unreachable)));
        assert!(matches!(failure(&mut server), CmError::Closed));

        let (_, accepted, [_, b]) = accept(&mut server, a, b);
        cards.programs[0].wait(Duration::from_secs(61)).unwrap();
        assert!(matches!(failure(&mut server), CmError::Unreachable));
        assert!(matches!(accepted.confirm(&b), Err(CmError::Closed)));
    });
}

#[test]
fn a_number_is_stale_while_it_is_in_use_and_until_its_time_wait_is_over() {
    on_cards(&[], |cards| {
        let ([(first, a), (second, b)], mut server) = (ends(cards), listen(cards));
        let (link, mut connection, qps) = establish(&mut server, a, b);
        let ([a, b], place) = (
            qps.map(|qp| qp.reset().unwrap().init().unwrap()),
            server.address(),
        );
        let is_stale = || {
            matches!(
                Client::request(place, &b, b"", NOW).unwrap().answer(),
                Err(CmError::Stale)
            )
        };
        assert!(is_stale());
        server.disconnect(link);
        assert!(
            connection.wait_for_disconnect(NOW).unwrap()
                && connection.wait_for_disconnect(NOW).unwrap()
        );
        assert!(is_stale());

        // So is the server's number to the client.
        let (_script, fresh) = end(cards, 1, Default::default());
        let (_client, link, peer) = ask(&mut server, &fresh, b"");
        let a = peer.connect(a).unwrap();
        server.accept(link, &a, b"").unwrap();
        assert!(matches!(failure(&mut server), CmError::Stale));

        let a = a.reset().unwrap().init().unwrap();
        cards.programs[0].wait(TIME_WAIT).unwrap();
        let (_, mut connection, qps) = establish(&mut server, a, b);
        talk(&first, &second);
        drop(server);
        assert!(connection.wait_for_disconnect(NOW).unwrap());

        // A reset forgets all that RDMA-CM has set.
        let [a, b] = qps.map(|qp| qp.reset().unwrap());
        let _qps = super::script::connect(a, b);
        talk(&first, &second);
    });
}

#[test]
fn a_thousand_links_leak_nothing() {
    on_cards(&[], |cards| {
        let ([(first, a), (second, b)], mut server) = (ends(cards), listen(cards));
        let (mut qps, mut after_the_first) = ([a, b], None);
        for round in 0..1000 {
            let [a, b] = qps;
            let (link, mut connection, linked) = establish(&mut server, a, b);
            if round % 2 == 0 {
                drop(connection);
                assert!(matches!(
                    server.poll(NOW),
                    Ok(Some(Event::Disconnected { .. }))
                ));
            } else {
                server.disconnect(link);
                assert!(connection.wait_for_disconnect(NOW).unwrap());
            }
            qps = linked.map(|qp| qp.reset().unwrap().init().unwrap());
            cards.programs[0].wait(TIME_WAIT).unwrap();
            let live = cards.sim.live();
            assert_eq!(
                live,
                *after_the_first.get_or_insert(live.clone()),
                "round {round}"
            );
        }
        assert!(
            format!("{server:?}").contains("links: {}, names: {}, deadlines: {}, pending: []"),
            "{server:?}"
        );
        let [a, b] = qps;
        let _link = establish(&mut server, a, b);
        talk(&first, &second);
    });
}

#[test]
fn any_call_may_fail_without_a_leak() {
    let mut failed = BTreeSet::new();
    for successes in 0.. {
        let cards = Cards::with("rdma-script", Config::default());
        let [(first, a), (second, b)] = ends(&cards);
        cards.sim.fail_call_after(successes);
        let link = || {
            let mut server = listen_on(&cards, "192.0.2.1:0")?;
            let client = Client::request(server.address(), &b, b"", NOW)?;
            let (link, peer) = match server.poll(NOW)? {
                Some(Event::Request { link, peer }) => (link, peer),
                Some(Event::Failed { error, .. }) => return Err(error),
                other => panic!("{other:?}"),
            };
            server.accept(link, &peer.connect(a)?, b"")?;
            let accepted = client.answer()?;
            let b = accepted.peer().connect(b)?;
            accepted.confirm(&b).map(drop)
        };
        let (outcome, function) = (link(), cards.sim.failed_call());
        assert_eq!(
            outcome.is_err(),
            function.is_some(),
            "{function:?}: {outcome:?}"
        );
        cards.sim.fail_call_after(usize::MAX);
        drop((first, second));
        cards.finish(&[]);
        let Some(function) = function else { break };
        failed.insert(function);
    }
    assert_eq!(
        failed
            .iter()
            .filter(|name| name.starts_with("rdma_"))
            .count(),
        11,
        "{failed:?}"
    );
}
