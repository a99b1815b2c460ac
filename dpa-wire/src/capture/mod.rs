//! The pcap and pcapng formats, streamed in constant memory with no allocation for a frame.
//!
//! Two crates were tried in place of this parser. `pcap-parser` 0.17 fails on a pipe that delivers the
//! header in pieces, and misreads binary timestamp resolutions and big-endian offsets. `pcap-file` 3.0
//! takes about 30% longer, and reports a damaged length as the end of the file, which would pass for a cut.

mod link;
mod pcap;
mod pcapng;
mod stream;
#[cfg(test)]
mod tests;
mod writer;

use std::io::{self, Read};
use std::ops::Range;
use std::time::Duration;

pub use link::Link;
use pcap::Pcap;
use pcapng::Pcapng;
use stream::Stream;
pub use writer::{Format, Writer};

use super::{Frame, Precision};

/// A longer packet is taken for damage. Linux's largest, with BIG TCP, is half of this.
const MAX_PACKET: usize = 1 << 20;

/// Why a capture cannot be read.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error("empty, not a capture")]
    Empty,
    #[error("not a pcap or pcapng capture")]
    NotACapture,
    #[error(
        "compressed with {0}, and only gzip is read: pipe it through `{0} -dc` into `--input -`"
    )]
    Compressed(&'static str),
    #[error("the capture is truncated inside its file header")]
    HeaderCutOff,
    #[error("{format} version {major}.{minor} is not supported")]
    Version {
        format: &'static str,
        major: u16,
        minor: u16,
    },
    #[error(
        "link type {0}{name} is not supported: only Ethernet, Linux cooked, loopback and raw IP captures are",
        name = link::name_of_unsupported(*.0)
    )]
    LinkType(u16),
    #[error("the capture is damaged at byte {offset}: {what}")]
    Damaged { offset: u64, what: String },
    #[error("cannot read the capture: {0}")]
    Io(io::Error),
    /// The data ended inside a record. [`Reader`] turns this into [`Tally::cut_off`].
    #[error("the capture is cut off")]
    CutOff,
    /// The source would block. Nothing is lost: ask again.
    #[error("the next frame has not arrived")]
    NotYet,
}

/// Counts of the frames read so far, and of anything unusual in them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    /// All that have been read.
    pub frames: u64,
    /// Frames of which only the start was captured.
    pub snapped: u64,
    /// Frames whose declared frame check sequence (FCS) was removed.
    pub fcs_stripped: u64,
    /// The link type of the latest frame that needed an Ethernet header made up.
    pub foreign_link: Option<Link>,
    /// Whether the capture ended inside a record.
    pub cut_off: bool,
}

impl Tally {
    /// What to tell the user about the capture called `name`, a line each.
    pub fn notes(&self, name: &str) -> Vec<String> {
        let count = |number: u64, noun: &str| match number {
            1 => format!("1 {noun}"),
            _ => format!("{number} {noun}s"),
        };
        let mut notes = Vec::new();
        if let Some(link) = self.foreign_link {
            notes.push(format!(
                "{name} is a {link} capture: its frames got a made-up Ethernet header"
            ));
        }
        if self.fcs_stripped > 0 {
            let frames = count(self.fcs_stripped, "frame");
            notes.push(format!(
                "{name} declares a frame check sequence (FCS): stripped it from {frames}"
            ));
        }
        if self.snapped > 0 {
            let frames = count(self.snapped, "frame");
            notes.push(format!(
                "{name} has {frames} truncated by its snapshot length, fed as captured"
            ));
        }
        if self.cut_off {
            let frames = count(self.frames, "whole frame");
            notes.push(format!(
                "{name} is cut off (the file is truncated): used the {frames} before the cut"
            ));
        }
        notes
    }
}

/// A packet as either format describes it.
struct Record {
    time: Duration,
    link: Link,
    /// Where its bytes are in [`Stream::taken`].
    bytes: Range<usize>,
    /// Includes the FCS.
    length_on_wire: usize,
    /// How many bytes at the end of the packet on the wire are its FCS.
    fcs_length: usize,
}

enum Parser {
    Pcap(Pcap),
    Pcapng(Pcapng),
}

/// Reads Ethernet frames from a capture of either format, gzipped or not.
pub struct Reader<'a> {
    stream: Stream<'a>,
    parser: Parser,
    /// Holds a frame whose Ethernet header was made up.
    rebuilt: Vec<u8>,
    tally: Tally,
}

impl<'a> Reader<'a> {
    /// Recognises the format and reads the file header.
    pub fn new(source: impl Read + 'a) -> Result<Self, Error> {
        let mut stream = Stream::new(source);
        if stream.peek(2)? == [0x1f, 0x8b] {
            stream = stream.gunzip();
        }
        let parser = Self::recognise(&mut stream).map_err(|error| match error {
            Error::CutOff => Error::HeaderCutOff,
            other => other,
        })?;
        stream.retries_would_block = false;
        Ok(Self {
            stream,
            parser,
            rebuilt: Vec::new(),
            tally: Tally::default(),
        })
    }

    fn recognise(stream: &mut Stream<'_>) -> Result<Parser, Error> {
        if stream.at_end()? {
            return Err(Error::Empty);
        }
        match stream.peek(4)? {
            [0x0a, 0x0d, 0x0d, 0x0a] => Pcapng::open(stream).map(Parser::Pcapng),
            [0x28, 0xb5, 0x2f, 0xfd] => Err(Error::Compressed("zstd")),
            [0x04, 0x22, 0x4d, 0x18] => Err(Error::Compressed("lz4")),
            [0xfd, b'7', b'z', b'X'] => Err(Error::Compressed("xz")),
            [b'B', b'Z', b'h', _] => Err(Error::Compressed("bzip2")),
            &[a, b, c, d] => Pcap::open(stream, [a, b, c, d]).map(Parser::Pcap),
            _ => Err(Error::NotACapture),
        }
    }

    /// The next frame, or `None` at the end. [`Tally::cut_off`] says whether the end came inside a record.
    pub fn next_frame(&mut self) -> Result<Option<Frame<'_>>, Error> {
        if self.tally.cut_off {
            return Ok(None);
        }
        let record = match &mut self.parser {
            Parser::Pcap(parser) => parser.next(&mut self.stream),
            Parser::Pcapng(parser) => parser.next(&mut self.stream),
        };
        let record = match record {
            Ok(Some(record)) => record,
            Ok(None) => return Ok(None),
            Err(Error::CutOff) => {
                self.tally.cut_off = true;
                return Ok(None);
            }
            Err(error) => return Err(error),
        };
        let mut bytes = &self.stream.taken()[record.bytes];
        self.tally.frames += 1;
        // The FCS ends the packet on the wire, so a snapped packet holds part of it or none.
        let length = (record.length_on_wire.max(bytes.len())).saturating_sub(record.fcs_length);
        self.tally.snapped += u64::from(bytes.len() < length);
        if bytes.len() > length {
            self.tally.fcs_stripped += 1;
            bytes = &bytes[..length];
        }
        if record.link != Link::Ethernet {
            self.tally.foreign_link = Some(record.link);
            record.link.to_ethernet(bytes, &mut self.rebuilt);
            bytes = &self.rebuilt;
        }
        Ok(Some(Frame {
            time: record.time,
            bytes,
        }))
    }

    /// The unit that keeps every timestamp of this capture.
    pub fn precision(&self) -> Precision {
        match &self.parser {
            Parser::Pcap(parser) => parser.precision,
            // An interface that is declared later may be finer than the first.
            Parser::Pcapng(_) => Precision::Nano,
        }
    }

    /// What has been read so far.
    pub fn tally(&self) -> Tally {
        self.tally
    }
}

/// The byte order of a file or a section. The readers index only bytes whose presence they have checked.
#[derive(Clone, Copy)]
enum Endian {
    Little,
    Big,
}

impl Endian {
    /// The byte order in which the first four `bytes` equal `magic`.
    fn of(bytes: &[u8], magic: u32) -> Option<Self> {
        [Self::Little, Self::Big]
            .into_iter()
            .find(|endian| endian.u32(bytes, 0) == magic)
    }

    fn le_bytes<const N: usize>(self, bytes: &[u8], at: usize) -> [u8; N] {
        let mut field = [0; N];
        field.copy_from_slice(&bytes[at..at + N]);
        if let Self::Big = self {
            field.reverse();
        }
        field
    }

    fn u16(self, bytes: &[u8], at: usize) -> u16 {
        u16::from_le_bytes(self.le_bytes(bytes, at))
    }

    fn u32(self, bytes: &[u8], at: usize) -> u32 {
        u32::from_le_bytes(self.le_bytes(bytes, at))
    }

    fn length(self, bytes: &[u8], at: usize) -> usize {
        self.u32(bytes, at) as usize
    }
}
