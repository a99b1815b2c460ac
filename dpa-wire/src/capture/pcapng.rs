//! Reads the pcapng format.

use std::time::Duration;

use super::{Endian, Error, Link, MAX_PACKET, Record, Stream};

pub(super) const SECTION_HEADER: u32 = 0x0a0d_0d0a;
pub(super) const INTERFACE: u32 = 1;
const OBSOLETE_PACKET: u32 = 2;
const SIMPLE_PACKET: u32 = 3;
pub(super) const ENHANCED_PACKET: u32 = 6;

pub(super) const BYTE_ORDER_MAGIC: u32 = 0x1a2b_3c4d;
const END_OF_OPTIONS: u16 = 0;
pub(super) const OPTION_RESOLUTION: u16 = 9;
const OPTION_FCS_LENGTH: u16 = 13;
const OPTION_OFFSET: u16 = 14;
/// Of a packet block. Bits 5 to 8 are the FCS's length in bytes, or 0 to leave that to the interface.
const OPTION_FLAGS: u16 = 2;

/// A block's type and length, and the length again at its end.
pub(super) const BLOCK_FRAME: usize = 12;
/// The longest block that is buffered whole: a packet, and as much again for its options.
const MAX_BLOCK: usize = 2 * MAX_PACKET;
const MAX_INTERFACES: usize = 1 << 16;

/// The state of the current section.
pub(super) struct Pcapng {
    endian: Endian,
    interfaces: Vec<Interface>,
    /// A simple packet has no timestamp, and is given that of the packet before it.
    latest: Duration,
}

struct Interface {
    /// Validated only when a packet uses it: a capture may list interfaces that have no packets.
    link_type: u16,
    snap_length: usize,
    fcs_length: usize,
    ticks_per_second: u64,
    offset_seconds: i64,
}

/// A packet block, before its interface's link type is validated.
struct Packet<'a> {
    interface: &'a Interface,
    start: usize,
    captured: usize,
    on_wire: usize,
    fcs_length: usize,
}

impl Pcapng {
    /// Reads the first section header.
    pub(super) fn open(stream: &mut Stream<'_>) -> Result<Self, Error> {
        let mut this = Self {
            endian: Endian::Little,
            interfaces: Vec::new(),
            latest: Duration::ZERO,
        };
        this.block(stream)?;
        Ok(this)
    }

    pub(super) fn next(&mut self, stream: &mut Stream<'_>) -> Result<Option<Record>, Error> {
        while !stream.at_end()? {
            if let Some(record) = self.block(stream)? {
                return Ok(Some(record));
            }
        }
        Ok(None)
    }

    /// Reads one block, and returns the packet in it, if any.
    fn block(&mut self, stream: &mut Stream<'_>) -> Result<Option<Record>, Error> {
        let offset = stream.offset();
        let damaged = |what: String| Error::Damaged { offset, what };

        let head = stream.peek_exact(BLOCK_FRAME)?;
        let kind = self.endian.u32(head, 0);
        if kind == SECTION_HEADER {
            self.endian = Endian::of(&head[8..], BYTE_ORDER_MAGIC)
                .ok_or_else(|| damaged("a section header has no byte-order mark".into()))?;
        }
        let length = self.endian.length(head, 4);
        let fixed_fields = match kind {
            SECTION_HEADER => Some(16),
            INTERFACE => Some(8),
            SIMPLE_PACKET => Some(4),
            OBSOLETE_PACKET | ENHANCED_PACKET => Some(20),
            _ => None,
        };
        if length < BLOCK_FRAME + fixed_fields.unwrap_or(0)
            || !length.is_multiple_of(4)
            || (fixed_fields.is_some() && length > MAX_BLOCK)
        {
            return Err(damaged(format!(
                "a block of type {kind:#x} cannot be {length} bytes long"
            )));
        }
        let held = if fixed_fields.is_some() { length } else { 4 };
        let (block, trailer) = stream.take_after(length - held, held)?.split_at(held - 4);
        if self.endian.length(trailer, 0) != length {
            return Err(damaged("a block's two length fields disagree".into()));
        }

        match kind {
            SECTION_HEADER => {
                let (major, minor) = (self.endian.u16(block, 12), self.endian.u16(block, 14));
                if major != 1 {
                    return Err(Error::Version {
                        format: "pcapng",
                        major,
                        minor,
                    });
                }
                self.interfaces.clear();
            }
            INTERFACE if self.interfaces.len() == MAX_INTERFACES => {
                return Err(damaged(format!(
                    "a section has over {MAX_INTERFACES} interfaces"
                )));
            }
            INTERFACE => self
                .interfaces
                .push(Interface::parse(block, self.endian).map_err(damaged)?),
            OBSOLETE_PACKET | SIMPLE_PACKET | ENHANCED_PACKET => {
                let packet = self.packet(kind, block).map_err(damaged)?;
                let link = Link::from_number(packet.interface.link_type)?;
                let (length_on_wire, fcs_length) = (packet.on_wire, packet.fcs_length);
                let bytes = packet.start..packet.start + packet.captured;
                return Ok(Some(Record {
                    time: self.latest,
                    link,
                    bytes,
                    length_on_wire,
                    fcs_length,
                }));
            }
            _ => {}
        }
        Ok(None)
    }

    fn packet(&mut self, kind: u32, block: &[u8]) -> Result<Packet<'_>, String> {
        let endian = self.endian;
        let index = match kind {
            SIMPLE_PACKET => 0,
            OBSOLETE_PACKET => endian.u16(block, 8).into(),
            _ => endian.length(block, 8),
        };
        let Some(interface) = self.interfaces.get(index) else {
            return Err(format!(
                "a packet is from interface {index}, which was not declared"
            ));
        };
        let mut packet = if kind == SIMPLE_PACKET {
            let on_wire = endian.length(block, 8);
            Packet {
                interface,
                start: 12,
                captured: on_wire.min(interface.snap_length),
                on_wire,
                fcs_length: interface.fcs_length,
            }
        } else {
            let ticks = u64::from(endian.u32(block, 12)) << 32 | u64::from(endian.u32(block, 16));
            self.latest = interface.time(ticks);
            Packet {
                interface,
                start: 28,
                captured: endian.length(block, 20),
                on_wire: endian.length(block, 24),
                fcs_length: interface.fcs_length,
            }
        };
        if packet.captured > block.len() - packet.start {
            return Err(format!(
                "a packet claims {} bytes, more than its block holds",
                packet.captured
            ));
        }
        if kind != SIMPLE_PACKET {
            let after_data = &block[packet.start + packet.captured.next_multiple_of(4)..];
            for option in options(after_data, endian) {
                if let (OPTION_FLAGS, flags @ [_, _, _, _]) = option?
                    && let length @ 1.. = endian.length(flags, 0) >> 5 & 0xf
                {
                    packet.fcs_length = length;
                }
            }
        }
        Ok(packet)
    }
}

/// The code and value of each option in `bytes`.
fn options(
    mut bytes: &[u8],
    endian: Endian,
) -> impl Iterator<Item = Result<(u16, &[u8]), &'static str>> {
    std::iter::from_fn(move || {
        let (header, rest) = std::mem::take(&mut bytes).split_at_checked(4)?;
        let (code, length) = (endian.u16(header, 0), usize::from(endian.u16(header, 2)));
        let Some((padded, rest)) = rest.split_at_checked(length.next_multiple_of(4)) else {
            return Some(Err("an option runs past its block"));
        };
        bytes = rest;
        (code != END_OF_OPTIONS).then_some(Ok((code, &padded[..length])))
    })
}

impl Interface {
    fn parse(block: &[u8], endian: Endian) -> Result<Self, String> {
        let mut this = Self {
            link_type: endian.u16(block, 8),
            snap_length: Some(endian.length(block, 12))
                .filter(|&length| length != 0)
                .unwrap_or(usize::MAX),
            fcs_length: 0,
            ticks_per_second: 1_000_000,
            offset_seconds: 0,
        };
        for option in options(&block[16..], endian) {
            match option? {
                (OPTION_RESOLUTION, &[resolution]) => {
                    let base: u64 = if resolution & 0x80 == 0 { 10 } else { 2 };
                    let exponent = u32::from(resolution & 0x7f);
                    this.ticks_per_second = base.checked_pow(exponent).ok_or_else(|| {
                        format!("an interface counts time in units of {base}^-{exponent} seconds")
                    })?;
                }
                // The specification says bits, but its example is in bytes, and writers follow
                // either. Wireshark also takes a value under 8 for bytes.
                (OPTION_FCS_LENGTH, &[bytes @ ..8]) => this.fcs_length = bytes.into(),
                (OPTION_FCS_LENGTH, &[bits]) => this.fcs_length = (bits / 8).into(),
                (OPTION_OFFSET, value) if value.len() == 8 => {
                    this.offset_seconds = i64::from_le_bytes(endian.le_bytes(value, 0));
                }
                _ => {}
            }
        }
        Ok(this)
    }

    fn time(&self, ticks: u64) -> Duration {
        let (seconds, rest) = (ticks / self.ticks_per_second, ticks % self.ticks_per_second);
        let nanos = u128::from(rest) * 1_000_000_000 / u128::from(self.ticks_per_second);
        Duration::new(
            seconds.saturating_add_signed(self.offset_seconds),
            nanos as u32,
        )
    }
}
