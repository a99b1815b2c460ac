//! The examples against real tools: the Linux network stack through `--tap`, and tshark.

use std::net::UdpSocket;
use std::process::Child;
use std::thread;
use std::time::Duration;

use rustix::process::Signal;
use rustix::thread::{UnshareFlags, unshare_unsafe};
use serde_json::json;

use crate::frames::{frames, parse, pcap, tshark};
use crate::support::{Dir, Outcome, assert_includes, eventually, finish, signal};

/// Runs `test` on a thread with a network of its own, which its sockets and child processes share.
fn in_new_network(test: impl FnOnce(&Dir) + Send) {
    thread::scope(|scope| {
        scope.spawn(|| {
            // SAFETY: only the network is unshared; file descriptors stay common to all threads.
            unsafe { unshare_unsafe(UnshareFlags::NEWNET) }
                .expect("making a network namespace needs root");
            test(&Dir::new());
        });
    });
}

/// A run on `tap0`, whose Linux end is 192.0.2.2. It is ended even if the test fails.
struct Live(Option<Child>);

impl Live {
    fn start(dir: &Dir, args: &str) -> Self {
        let this = Self(Some(
            dir.command(&format!("run {args} --tap tap0 --json"))
                .spawn()
                .unwrap(),
        ));
        let is_up = || {
            finish(&mut dir.tool("ip", "link show up"))
                .text()
                .contains("tap0")
        };
        assert!(eventually(is_up), "tap0 never came up");
        finish(&mut dir.tool("ip", "address add 192.0.2.2/24 dev tap0")).ok();
        this
    }

    fn stop(mut self) -> Outcome {
        let child = self.0.take().unwrap();
        signal(&child, Signal::INT);
        Outcome::of(child)
    }
}

impl Drop for Live {
    fn drop(&mut self) {
        if let Some(mut child) = self.0.take() {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}

#[test]
#[ignore = "needs root, ip, ping and tshark"]
fn linux_gets_answers_from_the_responder() {
    in_new_network(|dir| {
        let live = Live::start(dir, "responder --threads 4 --output answers.pcap");
        for size in [0, 57, 1472] {
            let mut ping = dir.tool(
                "ping",
                &format!("-n -c 3 -i 0.01 -w 30 -s {size} -p a5 192.0.2.1"),
            );
            let outcome = finish(&mut ping).ok();
            assert!(
                !outcome.text().contains("wrong data") && !outcome.text().contains("DUP"),
                "{}",
                outcome.text()
            );
        }

        let socket = UdpSocket::bind("192.0.2.2:0").unwrap();
        socket.connect("192.0.2.1:7").unwrap();
        socket
            .set_read_timeout(Some(Duration::from_secs(30)))
            .unwrap();
        for request in frames([0, 1, 18, 333, 1472]) {
            let mut reply = [0; 2000];
            socket.send(&request.bytes).unwrap();
            let length = socket.recv(&mut reply).unwrap();
            assert_eq!(reply[..length], request.bytes);
        }

        let report = live.stop().ok().json();
        let fields = "arp.opcode ip.checksum.status icmp.checksum.status udp.checksum.status";
        let answers: Vec<_> = tshark(dir, "answers.pcap", fields)
            .iter()
            .map(|row| row.join(","))
            .collect();
        let [arp, icmp, udp] = ["2,,,", ",1,1,", ",1,,1"]
            .map(|good| answers.iter().filter(|row| *row == good).count());
        assert!(
            arp >= 1 && icmp >= 9 && udp == 5 && arp + icmp + udp == answers.len(),
            "{answers:?}"
        );
        assert_eq!(report["packets_out"], answers.len());
        assert!(!finish(&mut dir.tool("ip", "link")).text().contains("tap0"));
    });
}

#[test]
#[ignore = "needs root and ip"]
fn a_deleted_tap_device_ends_the_run_and_the_capture_is_kept() {
    in_new_network(|dir| {
        let mut live = Live::start(dir, "responder --output answers.pcap");
        let socket = UdpSocket::bind("192.0.2.2:0").unwrap();
        socket
            .set_read_timeout(Some(Duration::from_secs(30)))
            .unwrap();
        socket.send_to(b"keep me", "192.0.2.1:7").unwrap();
        socket.recv(&mut [0; 100]).unwrap();
        finish(&mut dir.tool("ip", "link delete tap0")).ok();
        let cause = "TAP device tap0 was deleted";
        let report = Outcome::unaided(live.0.take().unwrap())
            .exits(2)
            .says(cause)
            .json();
        let answers = parse(&dir.read("answers.pcap"));
        assert!(
            answers
                .iter()
                .any(|it| it.bytes[42..].starts_with(b"keep me"))
        );
        assert_includes(
            &report,
            &json!({"packets_out": answers.len(), "error": cause, "cut_short": true}),
        );

        // A handler that only sends finds out by writing.
        let mut live = Live::start(dir, "generator --set count=1000000000 --output sent.pcap");
        finish(&mut dir.tool("ip", "link delete tap0")).ok();
        let report = Outcome::unaided(live.0.take().unwrap())
            .exits(2)
            .says(cause)
            .json();
        assert_eq!(report["packets_out"], parse(&dir.read("sent.pcap")).len());
    });
}

#[test]
#[ignore = "needs root and ip"]
fn a_tap_device_that_cannot_be_had_is_explained() {
    in_new_network(|dir| {
        let _live = Live::start(dir, "responder");
        dir.run("run responder --tap tap0")
            .refused("another program is using it");
        dir.run("run responder --tap lo").refused("another kind");
        dir.run("run responder --tap a-name-that-is-too-long")
            .refused("1 to 15");
    });
}

#[test]
#[ignore = "needs tshark"]
fn tshark_finds_the_checksums_of_the_generator_and_its_echoes_good() {
    let dir = Dir::new();
    dir.run("run generator --set count=40 --set size=301 --set flows=4 --output requests.pcap")
        .ok();
    dir.run("run responder --input requests.pcap --output echoes.pcap")
        .ok();
    for (capture, server, client) in [
        ("requests.pcap", "dst", "src"),
        ("echoes.pcap", "src", "dst"),
    ] {
        let fields = format!(
            "frame.len ip.{server} udp.{server}port udp.{client}port ip.checksum.status udp.checksum.status"
        );
        let expected: Vec<_> = (0..40)
            .map(|n| format!("301 192.0.2.1 7 {} 1 1", 49152 + n % 4))
            .collect();
        assert_eq!(
            tshark(&dir, capture, &fields)
                .iter()
                .map(|row| row.join(" "))
                .collect::<Vec<_>>(),
            expected
        );
    }
}

#[test]
#[ignore = "needs tshark"]
fn tshark_decodes_the_tunnel_and_its_far_end_unwraps_it() {
    let dir = Dir::new();
    dir.run("run reflector --generate 20 --flows 20 --size 1400 --output inner.pcap")
        .ok();
    dir.run("run vxlan --input inner.pcap --output wrapped.pcap --set vni=0xabcde --set remote=198.51.100.9").ok();
    let rows = tshark(
        &dir,
        "wrapped.pcap",
        "frame.len vxlan.vni ip.dst udp.dstport ip.checksum.status udp.checksum.status",
    );
    // The tunnel sends no UDP checksum, as RFC 7348 advises; tshark calls that 3.
    assert_eq!(
        rows,
        vec![
            [
                "1450",
                "703710",
                "198.51.100.9,192.0.2.1",
                "4789,7",
                "1,1",
                "3,1"
            ];
            20
        ]
    );

    dir.run("run vxlan --input wrapped.pcap --output unwrapped.pcap --set vni=703710 --set local=198.51.100.9").ok();
    assert_eq!(
        parse(&dir.read("unwrapped.pcap")),
        parse(&dir.read("inner.pcap"))
    );
}

#[test]
fn runts_and_malformed_headers_never_fail_an_example() {
    let dir = Dir::new();
    dir.run("run reflector --generate 1 --size 90 --output one.pcap")
        .ok();
    let good = parse(&dir.read("one.pcap")).remove(0);
    let mut random = fastrand::Rng::with_seed(3);
    let mut bad = vec![good; 3000];
    for frame in &mut bad {
        frame.bytes[random.usize(12..50)] = [0, 0xff, 0x81, 6, random.u8(..)][random.usize(..5)];
        frame.bytes.truncate(random.usize(..140));
    }
    for example in ["reflector", "responder", "vxlan"] {
        let report = dir
            .pipe(&format!("run {example} --input - --json"), pcap(&bad))
            .ok()
            .json();
        let [out, dropped] = ["packets_out", "dropped"].map(|key| report[key].as_u64().unwrap());
        assert!(
            out > 0 && dropped > 0 && out + dropped == 3000,
            "{example}: {report}"
        );
    }
}
