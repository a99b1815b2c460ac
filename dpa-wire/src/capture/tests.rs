use std::io::Write;

use flate2::{Compression, write::GzEncoder};

use super::*;

type Frames = Vec<(Duration, Vec<u8>)>;

fn read(capture: impl Read) -> Result<(Frames, Tally), Error> {
    let mut reader = Reader::new(capture)?;
    let mut frames = Vec::new();
    loop {
        match reader.next_frame() {
            Ok(Some(frame)) => frames.push((frame.time, frame.bytes.to_vec())),
            Ok(None) => return Ok((frames, reader.tally())),
            Err(Error::NotYet) => {}
            Err(error) => return Err(error),
        }
    }
}

fn error_of(capture: &[u8]) -> String {
    read(capture).unwrap_err().to_string()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn words(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_be_bytes()).collect()
}

/// A big-endian pcap with one packet, at 5.000007 seconds.
fn pcap(link_type: u32, packet: &[u8]) -> Vec<u8> {
    let length = packet.len() as u32;
    [
        &words(&[
            0xa1b2_c3d4,
            0x0002_0004,
            0,
            0,
            65535,
            link_type,
            5,
            7,
            length,
            length,
        ]),
        packet,
    ]
    .concat()
}

/// A big-endian pcapng block.
fn block(kind: u32, body: &[u32]) -> Vec<u8> {
    let length = 12 + 4 * body.len() as u32;
    words(&[&[kind, length], body, &[length]].concat())
}

/// A big-endian section with one Ethernet interface.
fn section(interface_options: &[u32], blocks: &[Vec<u8>]) -> Vec<u8> {
    let header = block(0x0a0d_0d0a, &[0x1a2b_3c4d, 0x0001_0000, !0, !0]);
    [
        header,
        block(1, &[&[0x0001_0000, 0], interface_options].concat()),
        blocks.concat(),
    ]
    .concat()
}

fn packet(interface: u32, ticks: u32) -> Vec<u8> {
    block(6, &[interface, 0, ticks, 3, 3, 0x0102_0300])
}

fn sample_frames() -> Frames {
    (0..40)
        .map(|n| {
            (
                Duration::new(1_700_000_000 + n, 1000 * n as u32),
                vec![n as u8; 3 * n as usize],
            )
        })
        .collect()
}

fn write(frames: &Frames, format: Format) -> Vec<u8> {
    let mut writer = Writer::new(Vec::new(), format).unwrap();
    frames
        .iter()
        .for_each(|(time, bytes)| writer.write(Frame { time: *time, bytes }).unwrap());
    std::mem::take(writer.get_mut())
}

fn samples() -> Vec<Vec<u8>> {
    let formats = [
        Format::Pcap(Precision::Micro),
        Format::Pcap(Precision::Nano),
        Format::Pcapng,
    ];
    let plain = formats.map(|format| write(&sample_frames(), format));
    plain
        .iter()
        .map(|capture| gzip(capture))
        .chain(plain.clone())
        .collect()
}

#[test]
fn what_is_written_reads_back_even_from_a_pipe_that_stalls_after_every_byte() {
    struct Trickle<'a>(&'a [u8], bool);
    impl Read for Trickle<'_> {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            self.1 = !self.1;
            if self.1 {
                Err(io::ErrorKind::WouldBlock.into())
            } else {
                self.0.read(&mut buffer[..1])
            }
        }
    }
    let unknown_first = section(&[], &[block(0xbad, &[0; 5]), packet(0, 1)]);
    assert_eq!(read(Trickle(&unknown_first, false)).unwrap().0.len(), 1);
    for capture in samples() {
        let (frames, tally) = read(Trickle(&capture, false)).unwrap();
        assert_eq!(frames, sample_frames());
        assert!(!tally.cut_off);
    }
}

#[test]
fn records_longer_than_the_buffer_are_read_or_skipped() {
    let long = vec![7; 300_000];
    assert_eq!(read(&pcap(1, &long)[..]).unwrap().0[0].1, long);
    let capture = section(&[], &[block(0xbad, &vec![0; 700_000]), packet(0, 1)]);
    assert_eq!(read(&capture[..]).unwrap().0.len(), 1);
}

#[test]
fn a_cut_anywhere_gives_the_frames_before_it_and_is_noticed() {
    for capture in samples() {
        let mut unnoticed = 0;
        for length in 2..capture.len() {
            match read(&capture[..length]) {
                Ok((frames, tally)) => {
                    assert!(sample_frames().starts_with(&frames));
                    unnoticed += usize::from(!tally.cut_off);
                }
                Err(error) => assert!(
                    length < 200 && matches!(error, Error::HeaderCutOff | Error::NotACapture)
                ),
            }
        }
        // Only a cut between two records of an uncompressed file looks like an end.
        let between_records = match capture[0] {
            0x1f => 0,
            0x0a => 41,
            _ => 40,
        };
        assert_eq!(unnoticed, between_records);
    }
}

#[test]
fn gzip_members_are_joined_and_their_checksums_checked() {
    let capture = write(&sample_frames(), Format::Pcapng);
    let mut joined = [gzip(&capture[..500]), gzip(&capture[500..])].concat();
    assert_eq!(read(&joined[..]).unwrap().0, sample_frames());
    let checksum = joined.len() - 6;
    joined[checksum] ^= 1;
    assert!(error_of(&joined).contains("checksum"));
}

#[test]
fn interfaces_set_the_resolution_and_offset_of_time() {
    let time = |options: &[u32]| read(&section(options, &[packet(0, 1536)])[..]).unwrap().0[0].0;
    assert_eq!(time(&[]), Duration::from_micros(1536));
    assert_eq!(time(&[0x0009_0001, 3 << 24]), Duration::from_millis(1536));
    assert_eq!(time(&[0x0009_0001, 12 << 24]), Duration::from_nanos(1));
    assert_eq!(
        time(&[0x0009_0001, 0x8a << 24]),
        Duration::from_millis(1500)
    );
    assert_eq!(
        time(&[0x0009_0001, 0, 0x000e_0008, 0, 100]),
        Duration::from_secs(1636)
    );
    assert_eq!(
        time(&[0x0009_0001, 0, 0x000e_0008, !0, !0]),
        Duration::from_secs(1535)
    );
}

#[test]
fn simple_and_obsolete_packets_are_read() {
    let blocks = [
        block(2, &[0, 0, 9, 2, 60, 0x0a0b_0000]),
        block(3, &[3, 0x0102_0300]),
    ];
    let (frames, tally) = read(&section(&[], &blocks)[..]).unwrap();
    let time = Duration::from_micros(9);
    assert_eq!(frames, [(time, vec![10, 11]), (time, vec![1, 2, 3])]);
    assert_eq!(tally.snapped, 1);
}

/// The length of each frame, and how many were stripped and how many snapped.
fn lengths(capture: &[u8]) -> (Vec<usize>, u64, u64) {
    let (frames, tally) = read(capture).unwrap();
    let lengths = frames.iter().map(|frame| frame.1.len()).collect();
    (lengths, tally.fcs_stripped, tally.snapped)
}

#[test]
fn a_pcap_header_declares_the_fcs_only_with_its_flag() {
    let bytes = Vec::from_iter(0..64);
    for (link_word, kept) in [
        (0x2400_0001, 60),
        (0x1400_0001, 62),
        (0x0400_0001, 64),
        (0x2000_0001, 64),
    ] {
        let (frames, tally) = read(&pcap(link_word, &bytes)[..]).unwrap();
        assert_eq!(frames[0].1, bytes[..kept], "{link_word:#x}");
        assert_eq!(tally.fcs_stripped, u64::from(kept < 64));
    }
    let raw_ip = pcap(0x2400_0000 | 101, &[0x45; 24]);
    assert_eq!(lengths(&raw_ip), (vec![14 + 20], 1, 0));
}

#[test]
fn only_the_captured_part_of_an_fcs_is_stripped() {
    for (captured, on_wire, kept, stripped, snapped) in [
        (62, 64, 60, 1, 0),
        (60, 64, 60, 0, 0),
        (59, 64, 59, 0, 1),
        (64, 0, 60, 1, 0),
        (4, 4, 0, 1, 0),
        (3, 3, 0, 1, 0),
        (0, 0, 0, 0, 0),
    ] {
        let mut capture = pcap(0x2400_0001, &vec![1; captured]);
        capture[39] = on_wire;
        let expected = (vec![kept], stripped, snapped);
        assert_eq!(lengths(&capture), expected, "{captured} of {on_wire}");
    }
}

#[test]
fn a_packets_flags_or_else_its_interface_declare_the_fcs() {
    let fcs = |length: u32| [0x000d_0001, length << 24];
    let interface = |options: &[u32]| block(1, &[&[0x0001_0000, 0], options].concat());
    // Seven bytes, so that options follow padding. `first` is the interface's word.
    let packet =
        |kind, first, options: &[u32]| block(kind, &[&[first, 0, 0, 7, 7, 1, 2], options].concat());
    let (comment, flags) = (0x0001_0004, 0x0002_0004);
    let blocks = [
        interface(&[]),
        interface(&fcs(32)),
        interface(&fcs(16)),
        interface(&fcs(0)),
        packet(6, 0, &[]),
        packet(6, 1, &[]),
        packet(6, 2, &[]),
        packet(6, 3, &[]),
        packet(6, 4, &[]),
        packet(6, 1, &[comment, !0, flags, 4 << 5 | 1, 0]),
        packet(6, 0, &[flags, 2 << 5]),
        packet(6, 0, &[flags, !(0xf << 5)]),
        packet(6, 1, &[0, flags, 4 << 5]),
        packet(2, 1 << 16, &[flags, 4 << 5]),
        block(3, &[7, 1, 2]),
        section(&[], &[packet(6, 0, &[])]),
    ];
    let expected = (vec![3, 7, 3, 5, 7, 3, 5, 3, 7, 3, 3, 7], 8, 0);
    assert_eq!(lengths(&section(&fcs(4), &blocks)), expected);
}

#[test]
fn other_links_get_an_ethernet_header() {
    let (ours, theirs, sender) = (
        [2, 0, 0, 0, 0, 1],
        [2, 0, 0, 0, 0, 2],
        [10, 11, 12, 13, 14, 15],
    );
    let cooked = [&[0, 0, 0, 1, 0, 6][..], &sender, &[0, 0, 0x08, 0x06, 0xaa]].concat();
    let cooked_v2 = [
        &[0x86, 0xdd, 0, 0, 0, 0, 0, 1, 0, 1, 0, 6][..],
        &sender,
        &[0, 0, 0x60],
    ]
    .concat();
    for (link_type, packet, source, rest) in [
        (113, &cooked[..], sender, [0x08, 0x06, 0xaa]),
        (276, &cooked_v2, sender, [0x86, 0xdd, 0x60]),
        (0, &[30, 0, 0, 0, 0x60], theirs, [0x86, 0xdd, 0x60]),
        (108, &[0, 0, 0, 2, 0x45], theirs, [0x08, 0x00, 0x45]),
        (101, &[0x45], theirs, [0x08, 0x00, 0x45]),
        (229, &[0x60], theirs, [0x86, 0xdd, 0x60]),
    ] {
        let (frames, tally) = read(&pcap(link_type, packet)[..]).unwrap();
        assert_eq!(
            frames,
            [(Duration::new(5, 7000), [&ours[..], &source, &rest].concat())],
            "link {link_type}"
        );
        assert!(tally.foreign_link.is_some());
    }
}

#[test]
fn errors_name_their_cause() {
    let mut huge = pcap(1, &[0; 4]);
    huge[32] = 0x7f;
    let mut lopsided = section(&[], &[packet(0, 0)]);
    *lopsided.last_mut().unwrap() += 4;
    for (capture, cause) in [
        (vec![], "empty"),
        (b"hello, world".to_vec(), "not a pcap"),
        (gzip(b"hello, world"), "not a pcap"),
        (vec![0x28, 0xb5, 0x2f, 0xfd, 0], "zstd -dc"),
        (pcap(127, &[]), "link type 127 (802.11"),
        (huge, "byte 24: a packet claims 2130706436 bytes"),
        (lopsided, "length fields disagree"),
        (
            section(&[], &[packet(1, 0)]),
            "interface 1, which was not declared",
        ),
        (
            section(&[], &[block(1, &[220 << 16, 0]), packet(1, 0)]),
            "link type 220 (USB)",
        ),
        (
            section(&[], &[block(6, &[0, 0, 0, 5, 5, 0])]),
            "more than its block holds",
        ),
        (section(&[], &[words(&[6, 0, 0])]), "cannot be 0 bytes"),
        (section(&[0x0009_0001, 99 << 24], &[]), "10^-99"),
        (section(&[0x0002_0040], &[]), "runs past its block"),
        (
            section(&[], &[block(6, &[0, 0, 0, 0, 0, 0x0002_0004])]),
            "runs past its block",
        ),
    ] {
        let error = error_of(&capture);
        assert!(error.contains(cause), "{error:?} should say {cause:?}");
    }
}

#[test]
fn mutated_captures_never_panic_or_make_up_data() {
    let mut corpus = samples();
    corpus.push(section(
        &[0x0009_0001, 0x8a << 24, 0x000e_0008, 0, 1],
        &[
            packet(0, 1),
            block(3, &[3, 0]),
            block(6, &[0, 0, 0, 3, 3, 0, 0x0002_0004, 4 << 5]),
        ],
    ));
    corpus.extend([0, 101, 113, 276].map(|link_type| pcap(link_type, &[6; 24])));
    let (mut accepted, mut refused) = (0, 0);
    for seed in 0..6000 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut capture = corpus[random.usize(..corpus.len())].clone();
        for _ in 0..random.usize(1..5) {
            // Headers come first, so favour the start.
            let reach = if random.bool() { 64 } else { capture.len() };
            let at = random.usize(..reach.min(capture.len() - 4));
            match random.u8(..4) {
                0 => capture[at] ^= 1 << random.u8(..8),
                1 => capture[at] = random.u8(..),
                2 => capture[at & !3..][..4].fill([0, 0x7f, 0xff][random.usize(..3)]),
                _ => drop(capture.remove(at)),
            }
        }
        let Ok((frames, _)) = read(&capture[..]) else {
            refused += 1;
            continue;
        };
        accepted += 1;
        let bytes: usize = frames.iter().map(|frame| frame.1.len()).sum();
        assert!(capture[0] == 0x1f || bytes <= capture.len(), "seed {seed}");
    }
    assert!(
        accepted > 500 && refused > 500,
        "{accepted} accepted, {refused} refused"
    );
}
