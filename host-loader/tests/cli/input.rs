//! `--input` and `--generate`.

use std::collections::HashSet;
use std::io::{Read, Write};
use std::time::Duration;

use flate2::{Compression, write::GzEncoder};
use serde_json::{Value, json};

use crate::frames::{Frame, frames, parse, pcap, reflected, tshark};
use crate::libraries::{over, repository, with_libraries};
use crate::support::{Dir, Outcome, assert_includes, finish, shared};

#[test]
fn frames_come_back_in_order_with_their_own_timestamps() {
    let (dir, sent) = (Dir::new(), frames((0..700).map(|n| 14 + n * 2)));
    dir.write("in.pcap", pcap(&sent));
    for flags in [
        "",
        "--ring 4",
        "--burst 1",
        "--burst 500 --ring 16",
        "--seed 5",
    ] {
        let report = dir
            .run(&format!(
                "run reflector --input in.pcap --output out.pcap --json {flags}"
            ))
            .ok()
            .json();
        let expected = json!({"backend": "simulator", "packets_in": 700, "packets_out": 700, "dropped": 0, "findings": []});
        assert_includes(&report, &expected);
        assert!(parse(&dir.read("out.pcap")) == reflected(&sent), "{flags}");
    }
}

#[test]
fn runts_and_giants_are_dropped_and_the_rest_keep_their_timestamps() {
    let (dir, sent) = (
        Dir::new(),
        frames([60, 0, 5, 61, 11, 1000, 1001, 70_000, 62]),
    );
    dir.write("in.pcap", pcap(&sent));
    let run = "run reflector --input in.pcap --output out.pcap --mtu 1000";
    let report = dir.run(&format!("{run} --json")).ok().json();
    assert_includes(
        &report,
        &json!({"packets_in": 9, "packets_out": 4, "dropped": 5}),
    );
    assert_includes(&report["drops"], &json!({"oversize": 2}));
    assert_eq!(
        parse(&dir.read("out.pcap")),
        [0, 3, 5, 8].map(|index| sent[index].reflected())
    );
    dir.run(run).ok().prints("--mtu");
}

#[test]
fn a_declared_fcs_is_stripped_with_a_note() {
    let dir = with_libraries();
    let mut expected = Vec::new();
    for Frame { bytes, .. } in reflected(&parse(&without_fcs_flag(case("fcs.pcap")))) {
        expected.push(bytes[..300].to_vec());
    }
    let sent = |name| Vec::from_iter(parse(&dir.read(name)).into_iter().map(|it| it.bytes));
    let note = "declares a frame check sequence (FCS): stripped it from 2 frames";
    for name in ["fcs.pcap", "fcs.pcapng"] {
        dir.write("in", case(name));
        let run = "run reflector --input in --output out.pcap --mtu 300 --json";
        let report = dir.run(run).ok().says(note).json();
        assert_eq!(report["notices"], json!([format!("in {note}")]));
        assert_eq!(sent("out.pcap"), expected, "{name}");

        let on_card = dir.command("run reflector --device mlx5_0 --match all");
        let settings = "INPUT=in OUTPUT=card.pcap END_SIGNAL=INT";
        finish(&mut over(&dir, on_card, settings)).ok().says(note);
        assert_eq!(sent("card.pcap"), expected, "{name}");
    }
}

fn case(name: &str) -> Vec<u8> {
    std::fs::read(repository("tests/cases").join(name)).unwrap()
}

fn without_fcs_flag(mut pcap: Vec<u8>) -> Vec<u8> {
    pcap[23] = 0;
    pcap
}

#[test]
#[ignore = "needs tshark, editcap and mergecap"]
fn what_is_stripped_is_what_tshark_takes_for_the_fcs() {
    let dir = Dir::new();
    // The case's if_fcslen is at byte 48. Its first packet's block is bytes 60 to 396.
    let with_fcslen = |length| {
        let mut capture = case("fcs.pcapng");
        capture[48] = length;
        capture
    };
    let mut flagged = with_fcslen(0);
    flagged.splice(
        392..396,
        [0x0004_0002, 4 << 5, 344]
            .into_iter()
            .flat_map(u32::to_le_bytes),
    );
    flagged[64..68].copy_from_slice(&344_u32.to_le_bytes());
    dir.write("bytes", with_fcslen(4));
    dir.write("bits", with_fcslen(32));
    dir.write("flagged", flagged);
    dir.write("pcap", case("fcs.pcap"));
    dir.write("unflagged", without_fcs_flag(case("fcs.pcap")));
    finish(&mut dir.tool("mergecap", "-a -I none -w merged bits flagged bytes")).ok();
    finish(&mut dir.tool("editcap", "-s 100 bytes snapped")).ok();
    let mut stripped = 0;
    for name in ["pcap", "unflagged", "merged", "snapped"] {
        dir.run(&format!("run reflector --input {name} --output out.pcap"))
            .ok();
        // "Never" turns off only the guessing: a declared FCS is still shown.
        let fields = "-n -o eth.fcs:Never -T fields -e frame.cap_len -e eth.fcs";
        let seen = finish(&mut dir.tool("tshark", &format!("{fields} -r {name}"))).ok();
        let theirs = seen.text().lines().map(|line| {
            let (length, fcs) = line.split_once('\t').unwrap();
            stripped += usize::from(!fcs.is_empty());
            length.parse::<usize>().unwrap() - if fcs.is_empty() { 0 } else { 4 }
        });
        let ours = parse(&dir.read("out.pcap"))
            .into_iter()
            .map(|it| it.bytes.len());
        assert_eq!(Vec::from_iter(ours), Vec::from_iter(theirs), "{name}");
    }
    assert_eq!(stripped, 7);
}

#[test]
fn a_gzipped_capture_is_read_from_a_pipe() {
    let (dir, sent) = (Dir::new(), frames([100; 3000]));
    let mut gzip = GzEncoder::new(Vec::new(), Compression::none());
    gzip.write_all(&pcap(&sent)).unwrap();
    dir.pipe(
        "run reflector --input - --output out.pcap",
        gzip.finish().unwrap(),
    )
    .ok();
    assert!(parse(&dir.read("out.pcap")) == reflected(&sent));
}

#[test]
fn frames_of_a_live_capture_come_out_while_its_pipe_is_open() {
    let (dir, sent) = (Dir::new(), frames([100; 3]));
    let mut child = dir
        .command("run reflector --input - --output - --duration 60")
        .spawn()
        .unwrap();
    let (mut stdin, capture) = (child.stdin.take().unwrap(), pcap(&sent));
    let (first, rest) = capture.split_at(capture.len() - 50);
    stdin.write_all(first).unwrap();
    let mut out = vec![0; pcap(&sent[..2]).len()];
    child.stdout.as_mut().unwrap().read_exact(&mut out).unwrap();
    stdin.write_all(rest).unwrap();
    drop(stdin);
    out.extend(Outcome::of(child).ok().stdout);
    assert_eq!(parse(&out), reflected(&sent));
}

#[test]
fn a_capture_cut_mid_packet_gives_what_came_before() {
    let (dir, sent) = (Dir::new(), frames([100; 3]));
    let whole = pcap(&sent);
    dir.pipe(
        "run reflector --input - --output out.pcap",
        &whole[..whole.len() - 1],
    )
    .ok()
    .says("cut off");
    assert_eq!(parse(&dir.read("out.pcap")), reflected(&sent[..2]));
}

#[test]
fn a_capture_without_packets_gives_another() {
    let dir = Dir::new();
    let report = dir
        .pipe(
            "run reflector --input - --output out.pcap --json",
            pcap(&[]),
        )
        .ok()
        .json();
    assert_includes(
        &report,
        &json!({"packets_in": 0, "packets_out": 0, "dropped": 0}),
    );
    assert_eq!(parse(&dir.read("out.pcap")), []);
}

#[test]
fn what_is_no_usable_capture_is_refused_in_one_line() {
    let dir = Dir::new();
    let mut wifi = pcap(&frames([60]));
    wifi[20] = 105;
    for (contents, cause) in [
        (&b""[..], "empty"),
        (b"GET / HTTP/1.1", "not a pcap"),
        (&wifi, "link type 105"),
    ] {
        dir.write("in.pcap", contents);
        dir.run("run reflector --input in.pcap")
            .says("in.pcap")
            .refused(cause);
    }
    dir.run("run reflector --input nothing.pcap")
        .refused("cannot open nothing.pcap");
    dir.run("run reflector --input .").refused("directory");
    dir.run("run reflector --input /dev/zero")
        .refused("not a pcap");
}

#[test]
fn generated_frames_are_numbered_and_their_flows_take_turns() {
    let dir = Dir::new();
    dir.run("run reflector --generate 100 --size 333 --flows 7 --output out.pcap")
        .ok();
    let out = parse(&dir.read("out.pcap"));
    assert_eq!(out.len(), 100);
    for (Frame { bytes, .. }, number) in out.iter().zip(0u64..) {
        assert_eq!(bytes.len(), 333);
        assert_eq!(
            bytes[42..54],
            [
                &(number as u32 % 7).to_be_bytes()[..],
                &number.to_be_bytes()
            ]
            .concat()
        );
        assert_eq!(bytes[26..38], out[number as usize % 7].bytes[26..38]);
    }
    assert_eq!(
        out.iter()
            .map(|frame| &frame.bytes[26..30])
            .collect::<HashSet<_>>()
            .len(),
        7
    );
}

#[test]
#[ignore = "needs tshark and tcpdump"]
fn tshark_and_tcpdump_read_generated_traffic_in_every_output_format() {
    let dir = Dir::new();
    for name in ["out.pcap", "out.pcapng", "out.pcapng.gz"] {
        dir.run(&format!(
            "run reflector --generate 50 --size 101 --flows 50 --output {name}"
        ))
        .ok();
        let rows = tshark(
            &dir,
            name,
            "frame.time_epoch ip.dst udp.dstport ip.checksum.status udp.checksum.status",
        );
        let expected: Vec<_> = (0..50)
            .map(|n| [&format!("0.{n:06}000"), "192.0.2.1", "7", "1", "1"].map(String::from))
            .collect();
        assert_eq!(rows, expected, "{name}");
    }
    for name in ["out.pcap", "out.pcapng"] {
        let mut tcpdump = dir.tool("tcpdump", "-n -r -");
        tcpdump.stdin(std::fs::File::open(dir.path(name)).unwrap());
        assert_eq!(
            finish(&mut tcpdump)
                .ok()
                .text()
                .matches("> 192.0.2.1.7: UDP, length 59")
                .count(),
            50
        );
    }
}

#[test]
#[ignore = "needs ../shared/captures, tshark and editcap"]
fn captures_from_other_projects_reflect_as_wireshark_reads_them() {
    let index: Value =
        serde_json::from_slice(&std::fs::read(shared("captures/index.json")).unwrap()).unwrap();
    let files = index["files"].as_array().unwrap();
    assert!(!files.is_empty());
    for file in files {
        let (dir, name) = (Dir::new(), file["file"].as_str().unwrap());
        dir.write("in", std::fs::read(shared("captures").join(name)).unwrap());
        let outcome = dir
            .run("run reflector --input in --output out.pcap --mtu 9000 --json")
            .ok();
        assert_includes(
            &outcome.json(),
            &json!({"packets_in": file["packets"], "dropped": 0}),
        );
        let is_cooked = file["link_type_number"] != 1;
        assert_eq!(
            outcome.stderr.contains("made-up Ethernet header"),
            is_cooked,
            "{name}"
        );
        assert_eq!(
            outcome.stderr.contains("snapshot length"),
            file["truncated_packets"] != 0,
            "{name}"
        );

        // Wireshark's own library turns the file into the one form that this test can parse.
        finish(&mut dir.tool("editcap", "-F nsecpcap -T ether in plain.pcap")).ok();
        let (theirs, ours) = (parse(&dir.read("plain.pcap")), parse(&dir.read("out.pcap")));
        assert_eq!(ours.len(), theirs.len(), "{name}");
        for (ours, theirs) in ours.iter().zip(&theirs) {
            if is_cooked {
                assert_eq!(ours.bytes[12..], theirs.bytes[14..], "{name}");
            } else {
                assert_eq!(ours.bytes, theirs.reflected().bytes, "{name}");
            }
            // A simple packet block has no time.
            assert!(
                ours.time == theirs.time || theirs.time == Duration::ZERO,
                "{name}: {:?}",
                ours.time
            );
        }
        let seen = tshark(&dir, "out.pcap", "frame.cap_len");
        assert_eq!(
            seen.concat(),
            ours.iter()
                .map(|frame| frame.bytes.len().to_string())
                .collect::<Vec<_>>()
        );
    }
}
