//! Captures, made and read with none of the command's code.

use std::time::Duration;

use crate::support::{Dir, finish};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Frame {
    pub(crate) time: Duration,
    pub(crate) bytes: Vec<u8>,
}

impl Frame {
    /// What the reflector makes of this frame.
    pub(crate) fn reflected(&self) -> Self {
        let bytes = [&self.bytes[6..12], &self.bytes[..6], &self.bytes[12..]].concat();
        Self {
            time: self.time,
            bytes,
        }
    }
}

pub(crate) fn reflected(frames: &[Frame]) -> Vec<Frame> {
    frames.iter().map(Frame::reflected).collect()
}

/// Frames of these lengths, each with its own random bytes and time.
pub(crate) fn frames(lengths: impl IntoIterator<Item = usize>) -> Vec<Frame> {
    let mut random = fastrand::Rng::with_seed(7);
    let frame = |(length, number): (usize, u64)| {
        let bytes = (0..length).map(|_| random.u8(..)).collect();
        Frame {
            time: Duration::new(1_700_000_000 + number, random.u32(..1_000_000_000)),
            bytes,
        }
    };
    lengths.into_iter().zip(0..).map(frame).collect()
}

/// A little-endian, nanosecond pcap.
pub(crate) fn pcap(frames: &[Frame]) -> Vec<u8> {
    let mut file = [0xa1b2_3c4d, 0x0004_0002, 0, 0, 65535, 1]
        .map(u32::to_le_bytes)
        .concat();
    for Frame { time, bytes } in frames {
        let header = [
            time.as_secs() as u32,
            time.subsec_nanos(),
            bytes.len() as u32,
            bytes.len() as u32,
        ];
        file.extend(header.map(u32::to_le_bytes).concat());
        file.extend(bytes);
    }
    file
}

/// Reads a whole little-endian pcap of Ethernet frames.
pub(crate) fn parse(file: &[u8]) -> Vec<Frame> {
    let word = |at: usize| u32::from_le_bytes(file[at..at + 4].try_into().unwrap());
    let nanos_per_tick = match word(0) {
        0xa1b2_c3d4 => 1000,
        0xa1b2_3c4d => 1,
        other => panic!("{other:#x} is not pcap's magic number"),
    };
    assert_eq!(word(20), 1);
    let (mut frames, mut at) = (Vec::new(), 24);
    while at < file.len() {
        let end = at + 16 + word(at + 8) as usize;
        let time = Duration::new(word(at).into(), word(at + 4) * nanos_per_tick);
        frames.push(Frame {
            time,
            bytes: file[at + 16..end].to_vec(),
        });
        at = end;
    }
    frames
}

/// These fields of each frame in a capture, as tshark reads them with checksum checks on.
pub(crate) fn tshark(dir: &Dir, capture: &str, fields: &str) -> Vec<Vec<String>> {
    let mut command = dir.tool(
        "tshark",
        "-n -T fields -o ip.check_checksum:TRUE -o udp.check_checksum:TRUE -r",
    );
    command
        .arg(capture)
        .args(fields.split(' ').flat_map(|field| ["-e", field]));
    let outcome = finish(&mut command).ok();
    outcome
        .text()
        .lines()
        .map(|line| line.split('\t').map(String::from).collect())
        .collect()
}
