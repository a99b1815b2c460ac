//! Reads the classic pcap format.

use std::time::Duration;

use super::{Endian, Error, Link, MAX_PACKET, Record, Stream};
use crate::Precision;

pub(super) const MAGIC_MICRO: u32 = 0xa1b2_c3d4;
pub(super) const MAGIC_NANO: u32 = 0xa1b2_3c4d;
/// A variant from old Linux distributions and some routers, with eight more bytes before each packet.
const MAGIC_MODIFIED: u32 = 0xa1b2_cd34;
/// In the header's link-type word: the top four bits give the FCS's length, in 16-bit words.
const FCS_LENGTH_PRESENT: u32 = 1 << 26;

pub(super) struct Pcap {
    pub(super) precision: Precision,
    endian: Endian,
    link: Link,
    fcs_length: usize,
    record_header: usize,
}

impl Pcap {
    /// Reads the file header, which starts with `magic`.
    pub(super) fn open(stream: &mut Stream<'_>, magic: [u8; 4]) -> Result<Self, Error> {
        let variants = [
            (MAGIC_MICRO, Precision::Micro, 16),
            (MAGIC_NANO, Precision::Nano, 16),
            (MAGIC_MODIFIED, Precision::Micro, 24),
        ];
        let (endian, precision, record_header) = variants
            .into_iter()
            .find_map(|(known, precision, size)| {
                Some((Endian::of(&magic, known)?, precision, size))
            })
            .ok_or(Error::NotACapture)?;
        let header = stream.take(24)?;
        let (major, minor) = (endian.u16(header, 4), endian.u16(header, 6));
        if major != 2 {
            return Err(Error::Version {
                format: "pcap",
                major,
                minor,
            });
        }
        let link_word = endian.u32(header, 20);
        let link = Link::from_number(link_word as u16)?;
        let fcs_length = match link_word & FCS_LENGTH_PRESENT {
            0 => 0,
            _ => 2 * (link_word >> 28) as usize,
        };
        Ok(Self {
            precision,
            endian,
            link,
            fcs_length,
            record_header,
        })
    }

    #[inline]
    pub(super) fn next(&mut self, stream: &mut Stream<'_>) -> Result<Option<Record>, Error> {
        if stream.at_end()? {
            return Ok(None);
        }
        let header = stream.peek_exact(self.record_header)?;
        let [seconds, fraction, captured, on_wire] =
            [0, 4, 8, 12].map(|at| self.endian.u32(header, at));
        if captured as usize > MAX_PACKET {
            let what = format!("a packet claims {captured} bytes, and the limit is {MAX_PACKET}");
            return Err(Error::Damaged {
                offset: stream.offset(),
                what,
            });
        }
        let fraction = match self.precision {
            Precision::Micro => Duration::from_micros(fraction.into()),
            Precision::Nano => Duration::from_nanos(fraction.into()),
        };
        let end = stream.take(self.record_header + captured as usize)?.len();
        Ok(Some(Record {
            time: Duration::from_secs(seconds.into()) + fraction,
            link: self.link,
            bytes: self.record_header..end,
            length_on_wire: on_wire as usize,
            fcs_length: self.fcs_length,
        }))
    }
}
