//! `nat` between two Linux network stacks, each in a namespace of its own.

use std::fs::File;
use std::io::{BufWriter, Read, Write};
use std::net::{IpAddr, Shutdown, TcpListener, TcpStream, UdpSocket};
use std::process::Command;
use std::sync::mpsc::{Sender, channel};
use std::thread;
use std::time::Duration;

use dpa_tests::{assert_no_findings, numbered_frame};
use dpa_wire::capture::{Format, Writer};
use dpa_wire::tap::Tap;
use dpa_wire::{Frame, Precision};
use host_examples::nat::Settings;

use super::nat::Router;

const TIMEOUT: Duration = Duration::from_secs(120);
const SERVER: &str = "203.0.113.254:7";

fn run(command: &str) -> String {
    let mut words = command.split(' ');
    let output = Command::new(words.next().unwrap())
        .args(words)
        .output()
        .unwrap();
    assert!(output.status.success(), "{command}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// Gives this thread, and its sockets and children, a network with one device, `tap0`.
fn enter_network(commands: &[&str], tap: Sender<Tap>) {
    // SAFETY: only the network is unshared.
    let status = unsafe { libc::unshare(libc::CLONE_NEWNET) };
    assert_eq!(status, 0, "it needs root");
    let device = Tap::open("tap0").unwrap();
    commands.iter().for_each(|command| drop(run(command)));
    tap.send(device).unwrap();
}

/// Echoes one datagram and one stream. Gives who they seemed to come from.
fn serve(tap: Sender<Tap>, ready: Sender<()>) -> [IpAddr; 2] {
    enter_network(
        &[
            "ip link set tap0 address 02:00:00:00:00:03",
            "ip address add 203.0.113.254/24 dev tap0",
        ],
        tap,
    );
    let (socket, listener) = (
        UdpSocket::bind(SERVER).unwrap(),
        TcpListener::bind(SERVER).unwrap(),
    );
    ready.send(()).unwrap();
    socket.set_read_timeout(Some(TIMEOUT)).unwrap();
    let mut datagram = [0; 5];
    let (_, asker) = socket.recv_from(&mut datagram).unwrap();
    socket.send_to(&datagram, asker).unwrap();
    let (mut stream, client) = listener.accept().unwrap();
    stream.set_read_timeout(Some(TIMEOUT)).unwrap();
    let mut bytes = Vec::new();
    stream.read_to_end(&mut bytes).unwrap();
    stream.write_all(&bytes).unwrap();
    [asker.ip(), client.ip()]
}

fn ask() {
    run("ping -n -c 3 -i 0.01 -w 60 203.0.113.254");
    let socket = UdpSocket::bind("10.0.0.2:0").unwrap();
    socket.set_read_timeout(Some(TIMEOUT)).unwrap();
    socket.send_to(b"hello", SERVER).unwrap();
    let mut datagram = [0; 5];
    socket.recv(&mut datagram).unwrap();
    assert_eq!(&datagram, b"hello");

    let (sent, mut echoed) = (numbered_frame(1, 10_000_000), Vec::new());
    let mut stream = TcpStream::connect(SERVER).unwrap();
    stream.set_read_timeout(Some(TIMEOUT)).unwrap();
    stream.write_all(&sent).unwrap();
    stream.shutdown(Shutdown::Write).unwrap();
    stream.read_to_end(&mut echoed).unwrap();
    assert!(echoed == sent);
}

#[test]
#[ignore = "needs root, ip, ping and tshark"]
fn linux_moves_ten_megabytes_each_way_and_every_checksum_is_good() {
    let router = Router::start(0, Settings::DEFAULT, 4, 1024);
    let (sim, directory) = (&router.rig.sim, tempfile::tempdir().unwrap());
    let path = directory.path().join("sent.pcap");
    let file = BufWriter::new(File::create(&path).unwrap());
    let mut capture = Writer::new(file, Format::Pcap(Precision::Nano)).unwrap();

    let (inside, outside, ready) = (channel(), channel(), channel());
    let server = thread::spawn(|| serve(outside.0, ready.0));
    let client = thread::spawn(move || {
        enter_network(
            &[
                "ip address add 10.0.0.2/24 dev tap0",
                "ip route add default via 10.0.0.1",
            ],
            inside.0,
        );
        ready.1.recv().unwrap();
        ask();
    });
    let taps = [inside.1, outside.1].map(|tap| tap.recv().unwrap());
    let mut buffer = vec![0; Tap::LONGEST_FRAME];
    while !client.is_finished() {
        for (device, tap) in taps.iter().enumerate() {
            for _ in 0..256 {
                let Some(frame) = tap.receive(&mut buffer).unwrap() else {
                    break;
                };
                sim.offer(device, frame.bytes, frame.time).unwrap();
            }
        }
        sim.settle(|sent| {
            capture
                .write(Frame {
                    time: sent.timestamp,
                    bytes: sent.bytes,
                })
                .unwrap();
            taps[sent.device].send(sent.bytes).unwrap();
        });
        thread::sleep(Duration::from_micros(100));
    }
    client.join().unwrap();
    assert_eq!(server.join().unwrap(), [IpAddr::from([203, 0, 113, 1]); 2]);
    assert_no_findings(sim);
    drop(capture);

    let checks = ["ip", "tcp", "udp"]
        .map(|it| format!("-o {it}.check_checksum:TRUE"))
        .join(" ");
    let fields = ["ip", "tcp", "udp", "icmp"]
        .map(|it| format!("-e {it}.checksum.status"))
        .join(" ");
    let rows = run(&format!(
        "tshark -n -o tcp.desegment_tcp_streams:FALSE -Y ip -T fields -E separator=, {checks} {fields} -r {}",
        path.display()
    ));
    let [tcp, udp, icmp] =
        ["1,1,,", "1,,1,", "1,,,1"].map(|good| rows.lines().filter(|&row| row == good).count());
    println!("{tcp} segments, {udp} datagrams and {icmp} echoes");
    assert!(tcp > 2 * 10_000_000 / 1460 && udp == 2 && icmp >= 6);
    assert_eq!(tcp + udp + icmp, rows.lines().count());
}
