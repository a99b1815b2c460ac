//! Links made through RDMA-CM. The first card is the server's, and the second the client's.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::ffi::c_int;
use std::net::SocketAddr;
use std::process::Command;
use std::ptr::null_mut;
use std::time::Duration;

use dpa_host::rdma::cm::{
    self, Accepted, Client, CmError, Connection, Event, LinkId, Peer, Server,
};
use dpa_host::rdma::{
    Init, Mtu, Overrides, QueuePair, QueuePairConfig, ReadyToReceive, ReadyToSend, Reliable,
};
use dpa_host::{Api, Device, Program};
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
            "the peer refused the link: full?[2J"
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

thread_local! {
    static SIMULATED: Cell<Option<&'static Api>> = const { Cell::new(None) };
    /// The next event of the first type becomes the second, with this status.
    static SWAP: Cell<Option<(u32, u32, i32)>> = const { Cell::new(None) };
    static CHANGES: RefCell<Vec<flexio_qp_attr>> = const { RefCell::new(Vec::new()) };
}

unsafe extern "C" fn get_swapped(
    channel: *mut rdma_event_channel,
    out: *mut *mut rdma_cm_event,
) -> c_int {
    // SAFETY: the arguments are passed on, and a new event may be changed.
    unsafe {
        let status = SIMULATED.get().unwrap().rdma_get_cm_event.unwrap()(channel, out);
        if let Some((from, to, code)) = SWAP.get()
            && status == 0
            && (**out).event == from
        {
            ((**out).event, (**out).status) = (to, code);
            // A request becomes an event of its listener.
            if from == RDMA_CM_EVENT_CONNECT_REQUEST {
                let request = std::mem::replace(&mut (**out).id, (**out).listen_id);
                SIMULATED.get().unwrap().rdma_destroy_id.unwrap()(request);
            }
            SWAP.set(None);
        }
        status
    }
}

unsafe extern "C" fn modify_noted(
    qp: *mut flexio_qp,
    attr: *mut flexio_qp_attr,
    mask: *mut flexio_qp_attr_opt_param_mask,
) -> c_int {
    // SAFETY: the arguments are read, and passed on.
    unsafe {
        CHANGES.with_borrow_mut(|changes| changes.push(*attr));
        (SIMULATED.get().unwrap().flexio_qp_modify)(qp, attr, mask)
    }
}

/// Runs `test` on cards whose events go through [`SWAP`], and whose changes of state into [`CHANGES`].
fn on_watched_cards(test: impl FnOnce(&Cards)) {
    let mut settings = Config::default();
    settings.devices = 2;
    let sim = Simulator::new(settings).unwrap();
    SIMULATED.set(Some(sim.api()));
    let api = crate::libraries::changed(&sim, |api| {
        api.rdma_get_cm_event = Some(get_swapped);
        api.flexio_qp_modify = modify_noted;
    });
    let load = |card: usize| {
        Program::load(
            &Device::open(api, &sim.device_names()[card])?,
            &image("rdma-script"),
        )
    };
    let cards = Cards {
        programs: [0, 1].map(|card| load(card).unwrap()),
        sim,
    };
    test(&cards);
    cards.finish(&[]);
}

#[test]
fn both_queue_pairs_take_what_was_agreed() {
    on_watched_cards(|cards| {
        let (_a, a) = end(
            cards,
            0,
            config(|it| (it.reads_in_flight, it.reads_served) = (2, Some(16))),
        );
        let (_b, b) = end(
            cards,
            1,
            config(|it| {
                (it.reads_in_flight, it.reads_served) = (8, Some(4));
                (it.retries, it.udp_source_port) = (3, Some(50_000));
            }),
        );
        CHANGES.take();
        let mut server = listen(cards);
        let (client, link, peer) = ask(&mut server, &b, b"");
        let mut overrides = Overrides::default();
        overrides.rnr_timer = Some(9);
        let a = peer.connect_with(a, overrides).unwrap();
        server.accept(link, &a, b"").unwrap();
        let accepted = client.answer().unwrap();
        let b = accepted.peer().connect(b).unwrap();
        let _connection = accepted.confirm(&b).unwrap();
        let _links = [a, b].map(|qp| qp.ready_to_send().unwrap());
        let [a_receives, b_receives, a_sends, b_sends] = CHANGES.take()[..] else {
            panic!()
        };
        for (receives, sends, log_reads) in [(a_receives, b_sends, 3), (b_receives, a_sends, 1)] {
            assert_eq!(receives.next_rcv_psn, sends.next_send_psn);
            assert!((1..1 << 24).contains(&receives.next_rcv_psn));
            assert_eq!(
                [receives.log_rra_max, sends.log_sra_max, sends.retry_count],
                [log_reads, log_reads, 3]
            );
        }
        // The simulator's flow label is 31 times the sum of the ports, 32768 and 32769, in 20 bits: 0xf001f.
        assert_eq!(
            [a_receives.udp_sport, b_receives.udp_sport],
            [0xc000 | 0x1f ^ 0x3c, 50_000]
        );
        assert_eq!(
            [a_receives.min_rnr_nak_timer, b_receives.min_rnr_nak_timer],
            [9, 12]
        );
    });
}

/// Calls one of librdmacm's functions, and expects success.
macro_rules! raw {
    ($cards:expr, $name:ident($($argument:expr),*)) => {{
        // SAFETY: the tests pass null, handles, or pointers to their own live values.
        assert_eq!(unsafe { $cards.sim.api().$name.unwrap()($($argument),*) }, 0);
    }};
}

/// A peer that is none of our code: it calls librdmacm in the order that rping does.
struct Foreign<'a> {
    cards: &'a Cards,
    channel: *mut rdma_event_channel,
    id: *mut rdma_cm_id,
    /// Port 80 of the first card.
    address: libc::sockaddr,
}

impl<'a> Foreign<'a> {
    fn new(cards: &'a Cards) -> Self {
        // SAFETY: it takes no argument.
        let channel = unsafe { cards.sim.api().rdma_create_event_channel.unwrap()() };
        let mut id = null_mut();
        raw!(
            cards,
            rdma_create_id(channel, &mut id, null_mut(), RDMA_PS_TCP)
        );
        let sa_data = [0_u8, 80, 192, 0, 2, 1, 0, 0, 0, 0, 0, 0, 0, 0].map(|byte| byte as _);
        let address = libc::sockaddr {
            sa_family: libc::AF_INET as _,
            sa_data,
        };
        Self {
            cards,
            channel,
            id,
            address,
        }
    }

    #[track_caller]
    fn expect(&self, kind: rdma_cm_event_type) -> rdma_cm_event {
        let mut event = null_mut();
        raw!(self.cards, rdma_get_cm_event(self.channel, &mut event));
        // SAFETY: it has not been acknowledged.
        let copy = unsafe { *event };
        raw!(self.cards, rdma_ack_cm_event(event));
        assert_eq!(copy.event, kind);
        copy
    }

    fn close(self) {
        raw!(self.cards, rdma_destroy_id(self.id));
        // SAFETY: its identifiers have gone.
        unsafe { self.cards.sim.api().rdma_destroy_event_channel.unwrap()(self.channel) };
    }
}

fn foreign_terms(initiator_depth: u8, responder_resources: u8) -> rdma_conn_param {
    rdma_conn_param {
        initiator_depth,
        responder_resources,
        qp_num: 0x77,
        ..Default::default()
    }
}

/// The depths that a foreign peer announces, for each of which it is a new link.
const FOREIGN_DEPTHS: [(u8, u8); 3] = [(0, 0), (16, 1), (3, 12)];

#[test]
fn our_client_meets_a_foreign_server() {
    for ((sends, serves), expected) in FOREIGN_DEPTHS.into_iter().zip([[0, 0], [4, 0], [2, 3]]) {
        on_watched_cards(|cards| {
            let mut server = Foreign::new(cards);
            raw!(cards, rdma_bind_addr(server.id, &mut server.address));
            raw!(cards, rdma_listen(server.id, 3));
            let (_b, b) = end(
                cards,
                1,
                config(|it| (it.reads_in_flight, it.reads_served) = (8, Some(2))),
            );
            let client = Client::request(address("192.0.2.1:80"), &b, b"", NOW).unwrap();
            let request = server.expect(RDMA_CM_EVENT_CONNECT_REQUEST);
            let asked = request.param;
            assert_eq!(
                (
                    asked.responder_resources,
                    asked.initiator_depth,
                    asked.qp_num
                ),
                (8, 2, b.number().0)
            );
            raw!(
                cards,
                rdma_accept(request.id, &mut foreign_terms(sends, serves))
            );

            let accepted = client.answer().unwrap();
            let b = accepted.peer().connect(b).unwrap();
            let connection = accepted.confirm(&b).unwrap();
            let _b = b.ready_to_send().unwrap();
            server.expect(RDMA_CM_EVENT_ESTABLISHED);
            let [.., receives, sends] = CHANGES.take()[..] else {
                panic!()
            };
            assert_eq!(receives.remote_qp_num, 0x77);
            assert_eq!([receives.log_rra_max, sends.log_sra_max], expected);
            drop(connection);
            server.expect(RDMA_CM_EVENT_DISCONNECTED);
            raw!(cards, rdma_destroy_id(request.id));
            server.close();
        });
    }
}

#[test]
fn a_foreign_client_meets_our_server() {
    for ((sends, serves), expected) in FOREIGN_DEPTHS.into_iter().zip([(0, 0), (2, 1), (2, 8)]) {
        on_watched_cards(|cards| {
            let (_a, a) = end(
                cards,
                0,
                config(|it| (it.reads_in_flight, it.reads_served) = (8, Some(2))),
            );
            let (mut server, mut client) = (
                listen_on(cards, "192.0.2.1:80").unwrap(),
                Foreign::new(cards),
            );
            raw!(
                cards,
                rdma_resolve_addr(client.id, null_mut(), &mut client.address, 1)
            );
            client.expect(RDMA_CM_EVENT_ADDR_RESOLVED);
            raw!(cards, rdma_resolve_route(client.id, 1));
            client.expect(RDMA_CM_EVENT_ROUTE_RESOLVED);
            raw!(
                cards,
                rdma_connect(client.id, &mut foreign_terms(sends, serves))
            );

            let Ok(Some(Event::Request { link, peer })) = server.poll(NOW) else {
                panic!()
            };
            let a = peer.connect(a).unwrap();
            server.accept(link, &a, b"").unwrap();
            let answer = client.expect(RDMA_CM_EVENT_CONNECT_RESPONSE).param;
            assert_eq!(
                (answer.initiator_depth, answer.responder_resources),
                expected
            );
            assert_eq!(answer.qp_num, a.number().0);
            raw!(cards, rdma_establish(client.id));
            assert!(matches!(
                server.poll(NOW),
                Ok(Some(Event::Established { .. }))
            ));
            raw!(cards, rdma_disconnect(client.id));
            assert!(matches!(
                server.poll(NOW),
                Ok(Some(Event::Disconnected { .. }))
            ));
            client.close();
        });
    }
}

#[test]
fn a_server_whose_device_is_removed_fails() {
    on_watched_cards(|cards| {
        let ((_b, b), mut server) = (end(cards, 1, Default::default()), listen(cards));
        let _client = Client::request(server.address(), &b, b"", NOW).unwrap();
        SWAP.set(Some((
            RDMA_CM_EVENT_CONNECT_REQUEST,
            RDMA_CM_EVENT_DEVICE_REMOVAL,
            0,
        )));
        assert!(matches!(server.poll(NOW), Err(CmError::DeviceRemoved)));
    });
}

#[test]
fn each_event_that_the_simulator_never_raises_has_its_error() {
    let cases = [
        (
            RDMA_CM_EVENT_ROUTE_RESOLVED,
            RDMA_CM_EVENT_ROUTE_ERROR,
            -libc::ETIMEDOUT,
            "there is no RDMA route to 192.0.2.1",
        ),
        (
            RDMA_CM_EVENT_ADDR_RESOLVED,
            RDMA_CM_EVENT_DEVICE_REMOVAL,
            0,
            "the device has been removed",
        ),
        (
            RDMA_CM_EVENT_ADDR_RESOLVED,
            RDMA_CM_EVENT_ESTABLISHED,
            0,
            "event 9 came out of turn",
        ),
        (
            RDMA_CM_EVENT_REJECTED,
            RDMA_CM_EVENT_CONNECT_ERROR,
            -libc::EINVAL,
            "could not complete the link",
        ),
        (
            RDMA_CM_EVENT_REJECTED,
            RDMA_CM_EVENT_REJECTED,
            -libc::ECONNRESET,
            "could not complete the link",
        ),
        (
            RDMA_CM_EVENT_REJECTED,
            RDMA_CM_EVENT_REJECTED,
            26,
            "rejected the link, with reason 26",
        ),
        (
            RDMA_CM_EVENT_REJECTED,
            RDMA_CM_EVENT_ADDR_CHANGE,
            0,
            "made no progress",
        ),
    ];
    on_watched_cards(|cards| {
        let [(_a, a), (_b, b)] = ends(cards);
        for (from, to, status, text) in cases {
            SWAP.set(Some((from, to, status)));
            says(
                Client::request(address("192.0.2.1:1"), &b, b"", NOW).and_then(Client::answer),
                text,
            );
        }

        let mut server = listen(cards);
        let (_, accepted, [_, b]) = accept(&mut server, a, b);
        let mut connection = accepted.confirm(&b).unwrap();
        SWAP.set(Some((
            RDMA_CM_EVENT_ESTABLISHED,
            RDMA_CM_EVENT_DEVICE_REMOVAL,
            0,
        )));
        assert!(matches!(failure(&mut server), CmError::DeviceRemoved));
        SWAP.set(Some((
            RDMA_CM_EVENT_DISCONNECTED,
            RDMA_CM_EVENT_DEVICE_REMOVAL,
            0,
        )));
        assert!(matches!(
            connection.wait_for_disconnect(NOW),
            Err(CmError::DeviceRemoved)
        ));
    });
}

/// Runs the current test again in a process that has the system's rdma-core under an empty libflexio.
/// There it gives what [`cm::probe`] says, unless the machine has a device. `files` are put on the search path.
fn probe_in_a_child(files: &[&str]) -> Option<CmError> {
    if std::env::var_os("CM_TEST_IS_CHILD").is_some() {
        let api = Api::load().unwrap();
        let has_device = Device::names(api).is_ok_and(|names| !names.is_empty());
        return (!has_device).then(|| cm::probe(api).unwrap_err());
    }
    let directory = tempfile::tempdir().unwrap();
    let stubs = describe::FUNCTIONS
        .iter()
        .filter(|it| it.library == Library::Flexio);
    let source = String::from_iter(stubs.map(|it| format!("void {}(void) {{}}\n", it.name)));
    std::fs::write(directory.path().join("stub.c"), source).unwrap();
    files
        .iter()
        .for_each(|name| std::fs::write(directory.path().join(name), "").unwrap());
    let mut cc = Command::new(std::env::var_os("CC").unwrap_or("cc".into()));
    cc.current_dir(&directory)
        .args(["-shared", "-fPIC", "-o", "libflexio.so", "stub.c"]);
    assert!(cc.status().unwrap().success());

    let output = Command::new(std::env::current_exe().unwrap())
        .args([
            "--exact",
            "--ignored",
            std::thread::current().name().unwrap(),
        ])
        .env("CM_TEST_IS_CHILD", "1")
        .env("LD_LIBRARY_PATH", directory.path())
        .env_remove("FLEXIO_LIBRARY")
        .output()
        .unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(report.contains("ok. 1 passed"), "{report}");
    None
}

#[test]
#[ignore = "needs libibverbs1, ibverbs-providers and librdmacm1"]
fn the_real_library_loads_and_says_that_it_has_no_device() {
    if let Some(error) = probe_in_a_child(&[]) {
        assert!(matches!(error, CmError::NoDevice), "{error}");
    }
}

#[test]
#[ignore = "needs libibverbs1 and ibverbs-providers"]
fn a_library_that_does_not_load_hurts_only_rdma_cm() {
    if let Some(error) = probe_in_a_child(&["librdmacm.so.1"]) {
        let message = error.to_string();
        assert!(
            message.starts_with("cannot load librdmacm.so.1: tried")
                && message.contains("install librdmacm"),
            "{message}"
        );
    }
}
