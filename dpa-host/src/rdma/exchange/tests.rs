use std::io::{Read, Write};
use std::net::{Ipv4Addr, Ipv6Addr, Shutdown, TcpListener, TcpStream};

use dpa_abi::{MemoryKey, QueueNumber};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::message::Message;
use super::*;
use crate::rdma::{Address, Mtu};

const LONG_TIMEOUT: Duration = Duration::from_secs(20);
const SHORT_TIMEOUT: Duration = Duration::from_millis(30);

fn offer(queue: u32) -> Offer {
    let address = Address::Roce {
        gid: Ipv4Addr::new(192, 0, 2, 1).to_ipv6_mapped(),
        mac: [2, 0, 0, 0, 0, 9],
    };
    Offer::new(Endpoint::new(address, QueueNumber(queue), 0xab_cdef)).region(RemoteRegion::new(
        0x1000,
        64,
        MemoryKey(0x77),
    ))
}

fn request() -> Vec<u8> {
    Message::Request(offer(0x12_3456)).encode().unwrap()
}

fn event(server: &mut Server) -> Event {
    server.poll(LONG_TIMEOUT).unwrap().expect("an event")
}

fn requested(server: &mut Server) -> (Client, LinkId) {
    let client = Client::request(server.address(), &offer(1), LONG_TIMEOUT).unwrap();
    let Event::Request {
        link,
        offer: theirs,
    } = event(server)
    else {
        panic!("no request")
    };
    assert_eq!(theirs, offer(1));
    (client, link)
}

fn establish(server: &mut Server) -> (Connection, LinkId) {
    let (client, link) = requested(server);
    server.accept(link, &offer(2)).unwrap();
    let accepted = client.answer().unwrap();
    assert_eq!(accepted.offer(), &offer(2));
    let connection = accepted.confirm().unwrap();
    assert!(matches!(event(server), Event::Established { link: same } if same == link));
    (connection, link)
}

fn failure(server: &mut Server) -> String {
    match event(server) {
        Event::Failed { error, .. } => error.to_string(),
        other => panic!("{other:?}"),
    }
}

#[test]
fn version_1_keeps_its_bytes() {
    let hex: String = request().iter().map(|byte| format!("{byte:02x}")).collect();
    let expected = "44504158 01 01 003a  01 03 0000 00123456 00abcdef 00000000 \
        00000000000000000000ffffc0000201 020000000009  0000000000001000 0000000000000040 00000077";
    assert_eq!(hex, expected.replace(' ', ""));
}

#[test]
fn either_side_learns_of_a_disconnect() {
    let mut server = Server::bind(0).unwrap();
    assert!(server.address().ip().is_loopback());
    let (first, first_link) = establish(&mut server);
    let (mut second, second_link) = establish(&mut server);
    assert!(!second.wait_for_disconnect(Duration::ZERO).unwrap());

    drop(first);
    assert!(matches!(event(&mut server), Event::Disconnected { link } if link == first_link));
    server.disconnect(second_link);
    assert!(second.wait_for_disconnect(Duration::MAX).unwrap());
    assert!(server.poll(Duration::ZERO).unwrap().is_none());
}

#[test]
fn a_refusal_reaches_the_client_and_is_safe_to_print() {
    let mut server = Server::bind(0).unwrap();
    let (client, link) = requested(&mut server);
    server.refuse(link, "full\x1b[2J");
    assert_eq!(
        client.answer().unwrap_err().to_string(),
        r"the peer refused the link: full\u{1b}[2J"
    );
    assert!(matches!(
        server.accept(link, &offer(2)),
        Err(ExchangeError::NotRequested(_))
    ));
}

#[test]
fn a_bad_peer_is_named_and_the_server_goes_on() {
    let changed = |offset: usize, byte| {
        let mut bytes = request();
        bytes[offset] = byte;
        bytes
    };
    let mut server = Server::bind(0).unwrap();
    for (bytes, words) in [
        (
            b"GET / HTTP/1.1\r\n".to_vec(),
            "does not speak this protocol",
        ),
        (changed(4, 9), "version 9"),
        (changed(5, 9), "kind is unknown"),
        (changed(6, 0xff), "65338 bytes"),
        (changed(7, 0x39), "middle of a field"),
        (changed(8, 9), "kind of link"),
        (changed(9, 0), "MTU"),
        (changed(12, 1), "queue number"),
        (changed(16, 1), "PSN"),
        (Message::Ready.encode().unwrap(), "out of turn"),
        (request()[..20].to_vec(), "hung up"),
    ] {
        let mut peer = TcpStream::connect(server.address()).unwrap();
        peer.write_all(&bytes).unwrap();
        peer.shutdown(Shutdown::Write).unwrap();
        let error = failure(&mut server);
        assert!(error.contains(words), "{error}");
        let mut told = Vec::new();
        peer.read_to_end(&mut told).unwrap();
        assert!(String::from_utf8_lossy(&told).contains(words));
    }
    establish(&mut server);
}

#[test]
fn a_silent_peer_delays_nobody() {
    let mut server = Server::bind(0).unwrap().timeout(Duration::MAX);
    let _silent = TcpStream::connect(server.address()).unwrap();
    establish(&mut server);
}

#[test]
fn each_step_times_out() {
    let mut server = Server::bind(0).unwrap().timeout(SHORT_TIMEOUT);
    let silent: Vec<_> = (0..100)
        .map(|_| TcpStream::connect(server.address()).unwrap())
        .collect();
    for _ in &silent {
        assert!(failure(&mut server).contains("no progress for 30ms"));
    }

    let (client, link) = requested(&mut server);
    server.accept(link, &offer(2)).unwrap();
    let accepted = client.answer().unwrap();
    assert!(failure(&mut server).contains("no progress"));
    assert!(matches!(accepted.confirm(), Err(ExchangeError::Refused(_))));

    let unanswered = Client::request(server.address(), &offer(1), SHORT_TIMEOUT).unwrap();
    assert!(matches!(
        unanswered.answer(),
        Err(ExchangeError::TimedOut(SHORT_TIMEOUT))
    ));
}

#[test]
fn a_client_names_a_bad_server_and_a_bad_offer() {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let address = listener.local_addr().unwrap();
    let client = Client::request(address, &offer(1), LONG_TIMEOUT).unwrap();
    let (mut peer, _) = listener.accept().unwrap();
    peer.write_all(b"SSH-2.0\r\n").unwrap();
    assert!(matches!(
        client.answer(),
        Err(ExchangeError::NotThisProtocol)
    ));

    let mut crowded = offer(1);
    crowded.regions = vec![RemoteRegion::default(); Offer::MAX_REGIONS + 1];
    assert!(matches!(
        Client::request(address, &crowded, LONG_TIMEOUT),
        Err(ExchangeError::BadOffer(_))
    ));
    assert!(matches!(
        Server::bind_to(address),
        Err(ExchangeError::Listen(..))
    ));
}

fn any_offer() -> impl Strategy<Value = Offer> {
    let gid = || (1..u128::MAX).prop_map(Ipv6Addr::from);
    let address = prop_oneof![
        Just(Address::Loopback),
        (gid(), any::<[u8; 6]>()).prop_map(|(gid, mac)| Address::Roce { gid, mac }),
        (any::<u16>(), prop::option::of(gid()))
            .prop_map(|(lid, gid)| Address::InfiniBand { lid, gid }),
    ];
    let region = (0..1u64 << 63, 0..1u64 << 63, any::<u32>())
        .prop_map(|(address, len, key)| RemoteRegion::new(address, len, MemoryKey(key)));
    let regions = prop::collection::vec(region, 0..=Offer::MAX_REGIONS);
    (
        address,
        0..1u32 << 24,
        0..1u32 << 24,
        1..=5u32,
        any::<u32>(),
        regions,
    )
        .prop_map(|(address, queue, psn, mtu, q_key, regions)| {
            let mtu = Mtu::from_code(mtu).unwrap();
            Offer {
                endpoint: Endpoint {
                    address,
                    queue: QueueNumber(queue),
                    psn,
                    mtu,
                    q_key,
                },
                regions,
            }
        })
}

/// A request with some bytes changed, and then cut short or padded.
fn damaged_request() -> impl Strategy<Value = Vec<u8>> {
    (
        any_offer(),
        prop::collection::vec((0..48usize, any::<u8>()), 0..3),
        0..1500usize,
    )
        .prop_map(|(offer, changes, len)| {
            let mut bytes = Message::Request(offer).encode().unwrap();
            bytes.resize(bytes.len().max(48), 0);
            changes
                .into_iter()
                .for_each(|(offset, byte)| bytes[offset] = byte);
            bytes.resize(len, 0x44);
            bytes
        })
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn an_offer_survives_and_no_part_of_it_passes_for_a_whole(offer in any_offer()) {
        let message = Message::Accept(offer);
        let bytes = message.encode().unwrap();
        prop_assert_eq!(Message::decode(&bytes).unwrap(), Some((message, bytes.len())));
        prop_assert!((0..bytes.len()).all(|len| matches!(Message::decode(&bytes[..len]), Ok(None))));
    }

    #[test]
    fn no_bytes_stop_the_server(inputs in prop::collection::vec(damaged_request(), 4)) {
        let mut server = Server::bind(0).unwrap();
        for bytes in inputs {
            TcpStream::connect(server.address()).unwrap().write_all(&bytes).unwrap();
            let mut last = event(&mut server);
            if let Event::Request { offer, .. } = last {
                prop_assert!(Message::Accept(offer).encode().is_ok());
                last = event(&mut server);
            }
            prop_assert!(matches!(last, Event::Failed { .. }), "{:?}", last);
        }
        establish(&mut server);
    }
}
