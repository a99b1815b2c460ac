//! `kv-cache` against a map on the host.

use std::collections::HashMap;
use std::time::Duration;

use dpa_tests::{Rig, seeded};
use etherparse::{Ipv4Header, PacketHeaders};
use host_examples::kv_cache::{CAPACITY, Key, KvCache, Value};

use super::packets::{CLIENT_MAC, Dice, Packet, SERVER_MAC, broken_ipv4, edited};

fn request(payload: &str) -> Packet {
    Packet::udp("198.51.100.7:4000", "192.0.2.1:11311", payload)
}

fn key(text: &str) -> Key {
    Key::new(text.as_bytes()).unwrap()
}

fn put(cache: &mut KvCache, name: &str, value: &str) {
    let value = Value::new(value.as_bytes()).unwrap();
    cache.put(key(name), value).unwrap();
}

/// The text of the reply to `request`, whose headers must be right.
fn text_of(reply: &[u8], request: &Packet) -> String {
    let headers = PacketHeaders::from_ethernet_slice(reply).unwrap();
    let ethernet = headers.link.clone().unwrap().ethernet2().unwrap();
    assert_eq!(
        (ethernet.source, ethernet.destination),
        (SERVER_MAC, CLIENT_MAC)
    );
    assert_eq!(headers.vlan_ids().len(), usize::from(request.is_tagged));
    let ip = headers.net.as_ref().unwrap().ipv4_ref().unwrap().0;
    assert_eq!(ip.header_checksum, ip.calc_header_checksum());
    let udp = headers.transport.clone().unwrap().udp().unwrap();
    assert_eq!(request.to, (ip.source, udp.source_port).into());
    assert_eq!(request.from, (ip.destination, udp.destination_port).into());
    assert_eq!(usize::from(udp.length), 8 + headers.payload.slice().len());
    String::from_utf8(headers.payload.slice().to_vec()).unwrap()
}

fn ask(rig: &Rig, requests: &[Packet]) -> Vec<String> {
    let replies = rig.exchange(requests.iter().map(Packet::frame));
    assert_eq!(replies.len(), requests.len());
    // The replies leave just before the misses do.
    rig.program.wait(Duration::from_millis(1)).unwrap();
    let pairs = replies.iter().zip(requests);
    pairs.map(|(reply, asked)| text_of(reply, asked)).collect()
}

#[test]
fn it_answers_as_a_map_does_and_reports_each_miss() {
    for seed in 0..12 {
        let rig = Rig::with("kv-cache", seeded(seed));
        let mut cache = KvCache::start(&rig.program).unwrap();
        let (mut dice, mut map) = (Dice::new(seed), HashMap::new());
        let name = |dice: &mut Dice| dice.pick(&["a", "~"]).repeat(1 + dice.below(31));
        for round in 0..4 {
            for _ in 0..30 {
                let (name, value) = (name(&mut dice), round.to_string().repeat(dice.below(95)));
                if dice.below(4) == 0 {
                    cache.remove(key(&name)).unwrap();
                    map.remove(&name);
                } else {
                    put(&mut cache, &name, &value);
                    map.insert(name, value);
                }
            }
            cache.flush().unwrap();

            let (mut requests, mut expected, mut misses) = (vec![], vec![], vec![]);
            for _ in 0..100 {
                let name = name(&mut dice);
                let mut asked = request(&format!("GET {name}{}", dice.pick(&["", "\n", "\r\n"])));
                (asked.is_tagged, asked.has_options) = (dice.below(3) == 0, dice.below(3) == 0);
                requests.push(asked);
                expected.push(match map.get(&name) {
                    Some(value) => format!("VALUE {name} {value}"),
                    None => format!("MISS {name}"),
                });
                misses.extend((!map.contains_key(&name)).then(|| key(&name)));
            }
            assert_eq!(ask(&rig, &requests), expected, "seed {seed}");
            assert_eq!(cache.misses().unwrap(), misses, "seed {seed}");
        }
        drop(cache);
        rig.finish();
    }
}

#[test]
fn a_full_table_loses_its_oldest_keys() {
    let rig = Rig::new("kv-cache");
    let mut cache = KvCache::start(&rig.program).unwrap();
    let numbers = 0..CAPACITY + 10;
    numbers
        .clone()
        .for_each(|n| put(&mut cache, &n.to_string(), "x"));
    cache.flush().unwrap();
    let requests: Vec<_> = numbers
        .clone()
        .map(|n| request(&format!("GET {n}")))
        .collect();
    let expected = numbers.map(|n| match n {
        ..10 => format!("MISS {n}"),
        _ => format!("VALUE {n} x"),
    });
    assert_eq!(ask(&rig, &requests), Vec::from_iter(expected));
}

#[test]
fn a_host_that_ignores_misses_holds_up_no_reply() {
    let rig = Rig::with("kv-cache", seeded(1));
    let mut cache = KvCache::start(&rig.program).unwrap();
    let requests: Vec<_> = (0..1500).map(|n| request(&format!("GET {n}"))).collect();
    assert_eq!(ask(&rig, &requests)[1499], "MISS 1499");
    let first: Vec<_> = (0..1024).map(|n| key(&n.to_string())).collect();
    assert_eq!(cache.misses().unwrap(), first);
    ask(&rig, &requests[..1]);
    assert_eq!(cache.misses().unwrap(), first[..1]);
}

#[test]
fn what_is_no_request_gets_no_reply() {
    let good = request("GET k").frame();
    // With the header's checksum put right, so that each frame fails for its own reason.
    let resealed = |frame: Vec<u8>| match frame.get(14..).map(Ipv4Header::from_slice) {
        Some(Ok((ip, _))) => edited(&frame, 24, &ip.calc_header_checksum().to_be_bytes()),
        _ => frame,
    };
    let mut frames: Vec<_> = broken_ipv4(&good).into_iter().map(resealed).collect();
    frames.extend([(0, 0xff), (22, 1), (46, b'j')].map(|(at, byte)| edited(&good, at, &[byte])));
    let long = format!("GET {}", "k".repeat(32));
    let texts = [
        "", "GET", "GET ", "GET \n", "get k", "GET k k", "GET \0", "MISS k", &long,
    ];
    frames.extend(texts.map(|text| request(text).frame()));
    frames.push(Packet::udp("[::1]:1", "[::2]:11311", "GET k").frame());
    frames.push(Packet::udp("10.0.0.1:1", "10.0.0.2:7", "GET k").frame());

    for seed in 0..3 {
        let rig = Rig::with("kv-cache", seeded(seed));
        let mut cache = KvCache::start(&rig.program).unwrap();
        let every_frame = dpa_host::Match::all();
        let queue = cache.thread().receive_queue("port").unwrap();
        queue.steer(&every_frame).unwrap();
        assert_eq!(rig.exchange(&frames), Vec::<Vec<u8>>::new());
        assert_eq!(rig.sim.stats().total.frames_delivered, frames.len() as u64);
        assert_eq!(cache.misses().unwrap(), []);
        assert_eq!(ask(&rig, &[request("GET k")]), ["MISS k"]);
    }
}
