//! `host-loader decode` on logs as people paste them.

use serde_json::{Value, json};

use crate::support::{Dir, Outcome, assert_includes};

const TWO_DUMPS: &str = include_str!("../../../tests/cases/two-dumps.txt");
const HEXDUMP_STAR: &str = include_str!("../../../tests/cases/hexdump-star.txt");
const WQE_ONLY: &str = include_str!("../../../tests/cases/wqe-only.txt");

const PROTECTION: u8 = 4;
const FLUSH: u8 = 5;

/// A send's CQE on queue 0x123: an error unless `syndrome` is 0.
fn cqe(counter: u8, syndrome: u8, owner: u8) -> Vec<u8> {
    let opcode = if syndrome == 0 { 0 } else { 0xd0 };
    let tail = [syndrome, 0x0a, 0, 1, 0x23, 0, counter, 0x5a, opcode | owner];
    [&[0; 55][..], &tail].concat()
}

fn empty_cqe() -> Vec<u8> {
    [&[0; 62][..], &[0xff, 0xf1]].concat()
}

/// An RC send on queue 0x123, padded to whole blocks. Its data segments have lengths 1, 2 and so on.
fn wqe(index: u8, segments: u8) -> Vec<u8> {
    let mut bytes = vec![
        0, 0, index, 0x0a, 0, 1, 0x23, segments, 0, 0, 0, 8, 0, 0, 0, 0,
    ];
    for len in 1..segments {
        bytes.extend([0, 0, 0, len, 0, 0, 0xab, 0xcd, 0, 0, 0x7f, 0, 0, 0, 0x20, 0]);
    }
    bytes.resize(bytes.len().next_multiple_of(64), 0);
    bytes
}

/// Rows as rdma-core prints them.
fn words(bytes: &[u8]) -> String {
    let word = |word: &[u8]| format!("{:08x}", u32::from_be_bytes(word.try_into().unwrap()));
    let row = |row: &[u8]| Vec::from_iter(row.chunks(4).map(word)).join(" ") + "\n";
    bytes.chunks(16).map(row).collect()
}

/// Rows as DPDK prints them.
fn rows(bytes: &[u8]) -> String {
    let row = |(at, row): (usize, &[u8])| {
        let row: String = row.iter().map(|byte| format!(" {byte:02X}")).collect();
        format!("{:08X}:{row} | ................\n", at * 16)
    };
    bytes.chunks(16).enumerate().map(row).collect()
}

fn without_lines(text: &str, lost: &[usize]) -> String {
    let kept = text.lines().enumerate().filter(|it| !lost.contains(&it.0));
    kept.map(|it| format!("{}\n", it.1)).collect()
}

fn decode(kind: &str, log: impl AsRef<[u8]> + Send) -> Outcome {
    Dir::new().pipe(&format!("decode {kind} --json"), log)
}

/// The value of `key` in each entry.
#[track_caller]
fn each(kind: &str, log: &str, key: &str) -> Value {
    let found = decode(kind, log).ok().json();
    let entries = found["entries"].as_array().unwrap();
    entries.iter().map(|entry| entry[key].clone()).collect()
}

#[test]
fn two_dumps_are_two_entries_and_the_keys_are_the_first_errors() {
    let first = json!({"syndrome": 4, "wqe_counter": 0x14, "qpn": 0x123, "skipped": []});
    let with = |edit: fn(&str) -> String| TWO_DUMPS.lines().map(edit).collect::<String>();
    let bare = without_lines(TWO_DUMPS, &[0, 5, 6, 11]);
    for log in [
        TWO_DUMPS.into(),
        with(|line| format!("{line}\r\n\r\n")),
        with(|line| format!("{line}\r")),
        with(|line| format!("{line} ")),
        with(|line| format!("> {line}\n")),
        with(|line| format!("0: {line}\n")),
        with(|line| format!("40: {line}\n")),
        with(|line| format!("[1,0]<stderr>:{line}\n")),
        with(|line| format!("107-{line}\n")),
        with(|line| format!("job-12345678: {line}\n")),
        with(|line| format!("train-20260102 {line}\n")),
        with(|line| format!("09:03:26 {line}\n")),
        with(|line| format!("2026-01-02T09:03:26Z stderr F {line}\n")),
        with(|line| format!("Dec 10 09:03:26 db01 kernel: [ 7.5] {line} ")),
        with(|line| format!("\x1b[32m[    7.5] \x1b[0m\x1b[31m{line}\x1b[0m\n")),
        with(|line| format!("{{\"log\":\"{line}\\n\",\"stream\":\"stderr\"}}\n")),
        with(|line| format!("{line}\nsshd[7]: session opened\n")),
        format!("\u{feff}{bare}"),
        bare.replace([' ', '\n'], ""),
    ] {
        assert_includes(&decode("cqe", &log).ok().json(), &first);
        assert_eq!(each("cqe", &log, "syndrome"), json!([4, 5]), "{log}");
    }
    let utf16 = format!("\u{feff}{TWO_DUMPS}");
    let utf16 = Vec::from_iter(utf16.encode_utf16().flat_map(u16::to_le_bytes));
    assert_includes(&decode("cqe", utf16).ok().json(), &first);
    Dir::new()
        .pipe("decode cqe", TWO_DUMPS)
        .ok()
        .prints("line 2: WQE 20 (send) of queue 0x123 failed: local protection error")
        .prints("line 8: WQE 21 (send) of queue 0x123 failed: flushed");
}

#[test]
fn the_first_error_comes_before_successes_and_flushes() {
    let order = |syndromes: &[u8]| {
        let dump = |(at, &syndrome)| words(&cqe(at, syndrome, 0)) + "and then\n";
        let log: String = (0..).zip(syndromes).map(dump).collect();
        each("cqe", &log, "wqe_counter")
    };
    assert_eq!(order(&[0, FLUSH, PROTECTION, 2]), json!([2, 0, 1, 3]));
    assert_eq!(order(&[0, FLUSH, FLUSH]), json!([1, 0, 2]));
    let unlisted = format!(
        "cqe:\n{}",
        words(&[cqe(1, 0x23, 0), cqe(2, FLUSH, 0)].concat())
    );
    assert_eq!(each("cqe", &unlisted, "syndrome"), json!([0x23, FLUSH]));
    assert_eq!(order(&[0, 0]), json!([0, 1]));
}

#[test]
fn other_hex_is_left_out() {
    let noise = [
        "deadbeef\n".into(),
        "GID: fe80:0000:0000:0000:0002:c903:0000:1234\n".into(),
        "commit 947a4b2c0ffee5f00d1e55ab1e5eed0ddba11ad5\n".into(),
        "RAX: 0000000000000000 RBX: ffff888012345678 RCX: 0000000000000001\n".into(),
        " ffff880012345678 0000000000000246 ffff8800deadbeef 0000000000000000\n".repeat(2),
        format!("Code: {}<0f> {}\n", "48 8b ".repeat(21), "0b ".repeat(21)),
        format!("skb linear:\n{}", rows(&Vec::from_iter(0x45..0x85))),
        "queue 40: 1234 packets\n".into(),
        "max_send_wqe: 128\nfailed to post wqe: 5\n".into(),
    ];
    for noise in noise {
        for dump in [words, rows].map(|form| form(&cqe(7, PROTECTION, 0))) {
            let log = format!("{noise}{dump}{noise}");
            assert_eq!(each("cqe", &log, "wqe_counter"), json!([7]), "{log}");
        }
    }
    let mut log = Vec::from_iter(words(&cqe(7, PROTECTION, 0)).lines().map(str::to_owned));
    log.insert(3, "GID: fe80:0000:0000:0000:0002:c903:0000:1234".into());
    assert_eq!(each("cqe", &log.join("\n"), "wqe_counter"), json!([7]));
}

#[test]
fn a_completion_ring_gives_the_slots_in_use_oldest_first() {
    let flexio_empty = [&[0; 63][..], &[1]].concat();
    let slots = [
        cqe(0, 0, 0),
        cqe(1, PROTECTION, 0),
        empty_cqe(),
        flexio_empty,
    ];
    assert_eq!(each("cqe", &rows(&slots.concat()), "slot"), json!([1, 0]));

    let wrapped = [
        cqe(4, 2, 1),
        cqe(1, 0, 0),
        cqe(2, 0, 0),
        cqe(3, PROTECTION, 0),
    ];
    let log = words(&wrapped.concat());
    assert_eq!(each("cqe", &log, "wqe_counter"), json!([3, 1, 2, 4]));

    let in_order = [cqe(1, 0, 0), cqe(2, 0, 0), cqe(3, 0, 1), cqe(4, 0, 1)];
    let log = words(&in_order.concat());
    assert_eq!(each("cqe", &log, "wqe_counter"), json!([1, 2, 3, 4]));

    let long = slots.map(|slot| [vec![0; 64], slot].concat());
    assert_eq!(each("cqe", &rows(&long.concat()), "slot"), json!([1, 0]));
    decode("cqe", words(&long[1])).ok().says("128-byte");
    decode("cqe", rows(&empty_cqe().repeat(4))).refused("no slot of this ring is in use");
}

#[test]
fn a_send_ring_gives_its_wqes_and_the_one_that_failed_first() {
    let wrapping = wqe(7, 6);
    let (start, end) = wrapping.split_at(64);
    let ring = [end, &wqe(1, 2), &wqe(2, 8), &wqe(4, 3), &[0; 128], start].concat();
    let log = format!(
        "MLX5 Error CQ: at [0x7f3a4c000000], len=128\n{}\
         MLX5 Error SQ: at [0x7f3a4c001000], len=512\n{}\
         MLX5 Error RQ: at [0x7f3a4c002000], len=64\n{}",
        rows(&[cqe(4, PROTECTION, 0), empty_cqe()].concat()),
        rows(&ring),
        rows(&wqe(9, 2)),
    );
    assert_eq!(each("wqe", &log, "slot"), json!([4, 1, 2, 7]));
    assert_eq!(each("wqe", &log, "data")[3][4]["byte_count"], 5);
    assert_eq!(each("cqe", &log, "wqe_counter"), json!([4]));

    let bare = words(&[cqe(1, PROTECTION, 0), wqe(1, 3)].concat());
    assert_eq!(each("cqe", &bare, "line"), json!([1]));
    assert_eq!(each("wqe", &bare, "line"), json!([5]));

    let short = [words(&wqe(1, 2)[..32]), words(&wqe(2, 2)[..32])];
    for between in ["", "\n"] {
        assert_eq!(
            each("wqe", &short.join(between), "wqe_index"),
            json!([1, 2])
        );
    }
}

#[test]
fn long_rings_of_good_entries_are_never_refused() {
    let mut random = fastrand::Rng::with_seed(1);
    let (mut sends, mut with_payloads) = (Vec::new(), Vec::new());
    for _ in 0..1024 {
        let mut send = cqe(random.u8(..), 0, 0);
        random.fill(&mut send[52..56]);
        send[60] = random.u8(..);
        sends.extend(&send);
        with_payloads.extend((0..64).map(|_| random.u8(..)));
        (send[47], send[63]) = (64, 0x28);
        with_payloads.extend(send);
    }
    for ring in [sends, with_payloads] {
        assert_eq!(
            each("cqe", &words(&ring), "slot"),
            Value::from_iter(0..1024)
        );
    }
}

#[test]
fn a_receive_error_names_no_wqe() {
    let error = [&[0; 55][..], &[PROTECTION], &[0; 7], &[0xe0]].concat();
    let ring = [wqe(1, 2), vec![0; 192]].concat();
    let log = format!("Error CQ:\n{}Error SQ:\n{}", rows(&error), rows(&ring));
    assert_eq!(each("wqe", &log, "wqe_index"), json!([1]));
    assert!(!decode("wqe", log).stderr.contains("in no dump"));
}

#[test]
fn a_malformed_wqe_is_found_by_its_error() {
    let error = format!("MLX5 Error CQ:\n{}", rows(&cqe(21, 2, 0)));
    for (at, byte) in [(3, 0x7f), (7, 0), (7, 12)] {
        let mut ring = Vec::from_iter((20..24).flat_map(|index| wqe(index, 2)));
        ring[64 + at] = byte;
        let log = format!("{error}MLX5 Error SQ:\n{}", rows(&ring));
        assert_eq!(each("wqe", &log, "wqe_index"), json!([21, 20, 22, 23]));
    }
    decode("wqe", error + WQE_ONLY)
        .ok()
        .says("WQE 21 of queue 0x123, which is in no dump");
}

#[test]
fn shortened_and_interleaved_dumps_are_not_joined_into_one() {
    let lines = Vec::from_iter(TWO_DUMPS.lines());
    let (zeros, error, flush) = (lines[1], lines[4], lines[10]);
    for log in [
        vec![zeros, "*", error, zeros, "*", flush],
        vec![
            zeros,
            "last message repeated 2 times",
            error,
            zeros,
            "...",
            flush,
        ],
        vec![error, flush, flush, flush],
        [&[lines[0]; 2][..], &[zeros; 6], &[error, flush]].concat(),
    ] {
        decode("cqe", log.join("\n")).refused("rows are missing");
    }
}

#[test]
fn a_star_repeats_the_row_before_it() {
    let expected = json!({"syndrome": 4, "qpn": 0x1234, "wqe_counter": 258, "skipped": []});
    let od = "0000000 00 00 00 00 00 00 00 00 00 00 00 00 00 00 00 00\n*\n\
              0000060 00 00 00 00 9d 00 51 04 0a 00 12 34 01 02 77 d3\n0000100\n";
    let xxd = "00000000: 0000 0000 0000 0000 0000 0000 0000 0000  ................\n*\n\
               00000030: 0000 0000 9d00 5104 0a00 1234 0102 77d3  ......Q....4..w.\n";
    let glued: String = HEXDUMP_STAR
        .lines()
        .map(|line| format!("[1,0]<stderr>:{line}\n"))
        .collect();
    let unpadded = format!(
        "0: {0}\n10: {0}\n20: {0}\n30: 00 00 00 00 9d 00 51 04 0a 00 12 34 01 02 77 d3",
        "00 ".repeat(16)
    );
    for log in [
        HEXDUMP_STAR,
        &glued,
        &unpadded,
        od,
        xxd,
        &HEXDUMP_STAR.replace('\n', "\n\n"),
    ] {
        assert_includes(&decode("cqe", log).ok().json(), &expected);
    }
    assert_eq!(each("cqe", &HEXDUMP_STAR.repeat(2), "line"), json!([1, 5]));

    let start = "00000000  00 00 01 0a 00 01 23 04  00 00 00 08 00 00 00 00  |......#.........|\n\
                 00000010  00 00 00 3c 00 00 ab cd  00 00 7f 00 00 00 20 00  |...<.......... .|\n*\n";
    let found = decode("wqe", format!("{start}00000040\n")).ok().json();
    assert_eq!(found["data"][2]["byte_count"], 60);
    decode("wqe", start).refused("no offset follows its `*`");
    decode("wqe", format!("{start}fffffff0\n")).refused("too many");
}

#[test]
fn the_other_kind_is_refused_by_name() {
    decode("cqe", WQE_ONLY).refused("this is a WQE, not a CQE: `decode wqe`");
    assert_eq!(each("wqe", WQE_ONLY, "wqe_index"), json!([258]));
    for log in [
        without_lines(WQE_ONLY, &[0]),
        words(&wqe(1, 3)),
        words(&wqe(1, 8)),
    ] {
        decode("cqe", log).refused("looks like a WQE, not a CQE");
    }
    decode("wqe", TWO_DUMPS).refused("this is a CQE, not a WQE: `decode cqe`");
    decode("wqe", HEXDUMP_STAR).refused("looks like a CQE, not a WQE");
    decode("wqe", words(&cqe(1, 0, 0))).refused("looks like a CQE");
}

#[test]
fn a_damaged_dump_is_named_and_never_completed_from_its_neighbour() {
    for (log, cause) in [
        (
            without_lines(TWO_DUMPS, &[0, 1]),
            "line 1: a CQE is 64 bytes",
        ),
        (without_lines(TWO_DUMPS, &[3, 4, 5]), "line 2: a CQE is 64"),
        (TWO_DUMPS.replace("00145ad0", "00145adO"), "is not hex"),
        (TWO_DUMPS.replace("11005204", "1100520"), "odd number"),
    ] {
        assert_eq!(each("cqe", &log, "syndrome"), json!([5]), "{log}");
        decode("cqe", log).says(cause);
    }

    let ring = Vec::from_iter((0..4).flat_map(|counter| cqe(counter, 0, 0)));
    let ring = format!("MLX5 Error CQ: at [0x1000], len=256\n{}", rows(&ring));
    for (lost, slots, cause) in [
        (&[0, 1][..], json!([1, 2, 3]), "starts at offset 0x10"),
        (&[6], json!([0, 2, 3]), "0x60 where 0x50 was due"),
        (&[16], json!([0, 1, 2]), "ends in the middle"),
    ] {
        let log = without_lines(&ring, lost);
        assert_eq!(each("cqe", &log, "slot"), slots);
        assert_eq!(each("cqe", &log, "wqe_counter"), slots);
        decode("cqe", log).says(cause);
    }
    decode("wqe", without_lines(WQE_ONLY, &[0, 1])).refused("starts at offset 0x10");
    decode("wqe", without_lines(WQE_ONLY, &[2])).refused("rows are missing");
    decode("cqe", "00000000: 00 01 zz 03").refused("\"zz\" is not hex");
}

#[test]
fn words_in_the_hosts_byte_order_are_refused() {
    for log in [
        "0000000 0000 0000 0000 0000 0000 0000 0000 0000\n*\n0000030 0000 0000 009d 0451 000a 3412 0201 d377\n0000040",
        "0x7ffff7dd1000:\t0x00000000\t0x00000000\t0x00000000\t0x00000000\n",
        "0x4010 <cq>:\t0x0451009d00000000\t0xd37702013412000a\n",
    ] {
        decode("cqe", log).refused("byte order");
    }
    for width in [2, 4, 8] {
        let mut swapped = cqe(7, PROTECTION, 0);
        swapped.chunks_mut(width).for_each(<[u8]>::reverse);
        decode("cqe", words(&swapped)).refused("byte order");
    }
}
