//! Writes Ethernet frames as a little-endian capture.

use std::io::{self, Write};

use super::{pcap, pcapng};
use crate::{Frame, Precision, extension};

/// The longest packet that tcpdump and Wireshark accept, and more than any frame of ours.
const SNAP_LENGTH: u32 = 262_144;
const ETHERNET: u32 = 1;

/// The layout of a capture to be written.
#[derive(Clone, Copy, Debug)]
pub enum Format {
    /// The classic format.
    Pcap(Precision),
    /// With one interface, which counts nanoseconds.
    Pcapng,
}

impl Format {
    /// The format that a file's name asks for. `precision` is for pcap.
    pub fn for_name(name: &str, precision: Precision) -> Self {
        if extension::strip(name, "pcapng").is_some() {
            Self::Pcapng
        } else {
            Self::Pcap(precision)
        }
    }
}

/// Writes a capture in small pieces: give it a buffered `W`.
pub struct Writer<W> {
    out: W,
    format: Format,
}

impl<W: Write> Writer<W> {
    /// Writes the file header.
    pub fn new(out: W, format: Format) -> io::Result<Self> {
        let mut this = Self { out, format };
        match format {
            Format::Pcap(precision) => {
                let magic = if precision == Precision::Nano {
                    pcap::MAGIC_NANO
                } else {
                    pcap::MAGIC_MICRO
                };
                let version = halves(2, 4);
                this.words([magic, version, 0, 0, SNAP_LENGTH, ETHERNET])?;
            }
            Format::Pcapng => {
                let (version, unknown_length) = (halves(1, 0), u32::MAX);
                let section = [
                    pcapng::BYTE_ORDER_MAGIC,
                    version,
                    unknown_length,
                    unknown_length,
                ];
                this.block(pcapng::SECTION_HEADER, section, &[])?;
                let (resolution, nanoseconds, no_more_options) =
                    (halves(pcapng::OPTION_RESOLUTION, 1), 9, 0);
                this.block(
                    pcapng::INTERFACE,
                    [
                        ETHERNET,
                        SNAP_LENGTH,
                        resolution,
                        nanoseconds,
                        no_more_options,
                    ],
                    &[],
                )?;
            }
        }
        Ok(this)
    }

    /// Appends a frame. A time past the end of the format's range is written as that end.
    #[inline]
    pub fn write(&mut self, Frame { time, bytes }: Frame<'_>) -> io::Result<()> {
        let length = bytes.len() as u32;
        match self.format {
            Format::Pcap(precision) => {
                let fraction = if precision == Precision::Nano {
                    time.subsec_nanos()
                } else {
                    time.subsec_micros()
                };
                self.words([
                    time.as_secs().try_into().unwrap_or(u32::MAX),
                    fraction,
                    length,
                    length,
                ])?;
                self.out.write_all(bytes)
            }
            Format::Pcapng => {
                let ticks = time.as_nanos().try_into().unwrap_or(u64::MAX);
                self.block(
                    pcapng::ENHANCED_PACKET,
                    [0, (ticks >> 32) as u32, ticks as u32, length, length],
                    bytes,
                )
            }
        }
    }

    /// What it writes to.
    pub fn get_ref(&self) -> &W {
        &self.out
    }

    /// What it writes to.
    pub fn get_mut(&mut self) -> &mut W {
        &mut self.out
    }

    fn block<const N: usize>(
        &mut self,
        kind: u32,
        fields: [u32; N],
        data: &[u8],
    ) -> io::Result<()> {
        let padded = data.len().next_multiple_of(4);
        let length = (pcapng::BLOCK_FRAME + 4 * N + padded) as u32;
        self.words([kind, length])?;
        self.words(fields)?;
        self.out.write_all(data)?;
        self.out.write_all(&[0; 3][..padded - data.len()])?;
        self.words([length])
    }

    fn words<const N: usize>(&mut self, words: [u32; N]) -> io::Result<()> {
        self.out
            .write_all(words.map(u32::to_le_bytes).as_flattened())
    }
}

/// Two 16-bit fields as one little-endian word.
fn halves(first: u16, second: u16) -> u32 {
    u32::from(second) << 16 | u32::from(first)
}
