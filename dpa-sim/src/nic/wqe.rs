//! Parsing an Ethernet send WQE (work queue entry), and gathering the frames that it describes.

use std::ops::Range;

use super::cqe::Syndrome;
use super::dma::{self, Space};
use super::sq::{InFlight, Offloads, Source, WorkRequest};
use super::tracker::Provenance;
use super::{QueueName, RingingThread, SqSpec};
use crate::finding::Code;
use crate::ids::Stamp;
use crate::memory::{LINE, Unpublished, pieces};
use crate::nic::Pipeline;
use crate::report::{OTHER, Report};

const NOP: u8 = 0x00;
const SEND: u8 = 0x0a;
const MULTI_PACKET_SEND: u8 = 0x29;

/// A WQE consists of 16-byte segments, and takes up whole 64-byte blocks of its ring.
pub(super) const SEGMENT: usize = 16;
pub(super) const BLOCK: usize = 64;
pub(super) const COMPLETION_FLAGS: usize = 11;
const CHECKSUM_FLAGS: usize = SEGMENT + 4;
/// Where the inline header starts: in the last two bytes of the Ethernet segment.
const INLINE_HEADER: usize = 30;
const INSERT_VLAN: u16 = 0x8000;
pub(super) const INLINE_DATA: u64 = 1 << 31;
const MAX_MESSAGE: u64 = 0xffff;

enum Failure {
    /// The NIC answers with an error CQE.
    Refused(Syndrome, String),
    /// The NIC would read stale bytes.
    Unfenced(&'static str, Unpublished),
}

fn malformed(why: impl Into<String>) -> Failure {
    Failure::Refused(Syndrome::Malformed, why.into())
}

/// The state of parsing one WQE.
struct Reader<'a, 'card> {
    pipeline: &'a mut Pipeline<'card>,
    thread: &'a RingingThread<'a>,
    out: &'a mut InFlight,
    spec: &'a SqSpec,
    number: u32,
    work: WorkRequest,
    /// Where the WQE's copy is in `out.bytes`.
    wqe: Range<usize>,
    /// Whether the WQE has bytes that nothing has written. That is harmless in fields that the NIC
    /// ignores.
    has_undefined_bytes: bool,
    /// Where the frame being gathered starts in `out.bytes`.
    frame_start: usize,
    /// The received frame whose own buffer this frame is read from, if any.
    received: Option<Stamp>,
    /// The received frame that a thread was working on when it wrote this frame's bytes, if any.
    derived: Option<Stamp>,
}

impl Pipeline<'_> {
    /// Reads the WQE at the start of `rung`, the blocks that the doorbell covers. `None` after an
    /// `unfenced-doorbell` finding.
    #[inline]
    pub(super) fn read_wqe(
        &mut self,
        thread: &RingingThread<'_>,
        spec: &SqSpec,
        number: u32,
        rung: Range<u16>,
        out: &mut InFlight,
    ) -> Option<WorkRequest> {
        let (sources, frames) = (out.sources.len(), out.frames.len());
        let work = WorkRequest {
            counter: rung.start,
            blocks: 1,
            opcode: NOP,
            is_signalled: false,
            error: None,
            doorbell: thread.site,
            due: u64::MAX,
            sources: sources..sources,
            frames: frames..frames,
            offloads: Offloads::default(),
        };
        let wqe = out.bytes.len()..out.bytes.len();
        let mut reader = Reader {
            pipeline: self,
            thread,
            out,
            spec,
            number,
            work,
            wqe,
            has_undefined_bytes: false,
            frame_start: 0,
            received: None,
            derived: None,
        };
        match reader.read(rung.end.wrapping_sub(rung.start)) {
            Ok(()) => {
                (reader.work.sources.end, reader.work.frames.end) =
                    (reader.out.sources.len(), reader.out.frames.len())
            }
            Err(Failure::Refused(syndrome, why)) => {
                reader.work.error = Some(syndrome);
                let code = if syndrome == Syndrome::Protection {
                    Code::BadKey
                } else {
                    Code::BadWqe
                };
                reader.report(
                    code,
                    format!("fails with syndrome {:#04x}: {why}", syndrome as u8),
                );
            }
            Err(Failure::Unfenced(what, Unpublished { address, site })) => {
                let what = format!(
                    "is rung while the store to {what} at {address:#x}, from {OTHER}, is not published"
                );
                let report = reader.finding(Code::UnfencedDoorbell, &what);
                reader.pipeline.report(report.naming(site));
                return None;
            }
        }
        Some(reader.work)
    }
}

impl Reader<'_, '_> {
    fn finding(&self, code: Code, what: &str) -> Report {
        self.thread.report(
            code,
            QueueName::Sq(self.number),
            format!("WQE {} {what}", self.work.counter),
        )
    }

    #[cold]
    fn report(&mut self, code: Code, what: String) {
        self.pipeline.report(self.finding(code, &what));
    }

    #[inline]
    fn bytes<const N: usize>(&self, offset: usize) -> [u8; N] {
        *self.out.bytes[self.wqe.start + offset..]
            .first_chunk()
            .expect("the offset was checked against the WQE's size")
    }

    #[inline]
    fn read(&mut self, blocks_rung: u16) -> Result<(), Failure> {
        let first = self.spec.ring.entry(self.work.counter.into());
        let control: [u8; SEGMENT] =
            self.pipeline.board.memories[self.spec.process].read_entry(first);
        let size = usize::from(control[7] & 0x3f) * SEGMENT;
        let blocks = size.div_ceil(BLOCK) as u16;
        (self.work.opcode, self.work.is_signalled) =
            (control[3], control[COMPLETION_FLAGS] & 8 != 0);
        self.copy_wqe(size.clamp(SEGMENT, usize::from(blocks_rung) * BLOCK))?;

        let named = u32::from_be_bytes(self.bytes(4)) >> 8;
        if size == 0 || blocks > blocks_rung {
            return Err(malformed(format!(
                "it has {} segments, and the doorbell covers {blocks_rung} blocks",
                size / SEGMENT
            )));
        } else if named != self.number {
            return Err(malformed(format!(
                "its control segment names queue {named:#x}"
            )));
        }
        self.work.blocks = blocks;
        self.check_written(COMPLETION_FLAGS, 1, "its completion flags");
        let index = u16::from_be_bytes(self.bytes(1));
        if self.work.is_signalled && index != self.work.counter {
            self.report(
                Code::BadWqe,
                format!("asks for a completion and carries the index {index}"),
            );
        }
        match self.work.opcode {
            NOP => Ok(()),
            SEND => self.read_send(),
            MULTI_PACKET_SEND if self.spec.allows_multi_packet => self.read_multi_packet_send(),
            MULTI_PACKET_SEND => Err(malformed("the queue was not made for multi-packet sends")),
            opcode => Err(malformed(format!(
                "opcode {opcode:#04x} is not NOP, send or multi-packet send"
            ))),
        }
    }

    /// Copies the WQE out of the ring. It may wrap around the ring's end.
    #[inline]
    fn copy_wqe(&mut self, size: usize) -> Result<(), Failure> {
        self.wqe.end += size;

        for (block, start) in self.wqe.clone().step_by(BLOCK).enumerate() {
            let address = self
                .spec
                .ring
                .entry(u32::from(self.work.counter) + block as u32);
            let bytes = start..self.wqe.end.min(start + BLOCK);
            let memory = &mut self.pipeline.board.memories[self.spec.process];
            let observed = memory
                .append(address, bytes.len(), &mut self.out.bytes)
                .expect("a ring is not freed before its queue");
            if let Some(store) = observed.unpublished {
                return Err(Failure::Unfenced("it", store));
            }
            self.has_undefined_bytes |= observed.undefined.is_some();
            self.out.sources.push(Source {
                space: Space::Heap(self.spec.process),
                address,
                bytes,
            });
        }
        Ok(())
    }

    #[inline]
    fn check_written(&mut self, offset: usize, len: usize, what: &str) {
        if self.has_undefined_bytes {
            self.report_undefined(offset, len, what);
        }
    }

    #[cold]
    fn report_undefined(&mut self, offset: usize, len: usize, what: &str) {
        let memory = &self.pipeline.board.memories[self.spec.process];
        let undefined = pieces(offset as u64, len).find_map(|piece| {
            let block = u32::from(self.work.counter) + (piece.address / LINE) as u32;
            let address = self.spec.ring.entry(block) + piece.address % LINE;
            memory.undefined_in(address, piece.in_line().len())
        });
        if let Some(address) = undefined {
            self.report(
                Code::Uninitialised,
                format!("has the byte at {address:#x}, which nothing has written, in {what}"),
            );
        }
    }

    /// Returns the length of the inline header.
    #[inline]
    fn read_ethernet_segment(&mut self) -> Result<usize, Failure> {
        if self.wqe.len() < 2 * SEGMENT {
            return Err(malformed("it has no Ethernet segment"));
        }
        self.check_written(CHECKSUM_FLAGS, 1, "its checksum flags");
        self.check_written(INLINE_HEADER - 2, 2, "its inline header's size");
        self.work.offloads.checksums = self.bytes::<1>(CHECKSUM_FLAGS)[0];
        let inline = u16::from_be_bytes(self.bytes(INLINE_HEADER - 2));
        if inline & INSERT_VLAN != 0 {
            self.work.offloads.vlan = Some(u16::from_be_bytes(self.bytes(INLINE_HEADER)));
            return Ok(0);
        }
        Ok(inline.into())
    }

    #[inline]
    fn read_send(&mut self) -> Result<(), Failure> {
        let header = self.read_ethernet_segment()?;
        self.frame_start = self.out.bytes.len();
        let mut offset = self.append_inline(INLINE_HEADER, header)?;
        while offset < self.wqe.len() {
            offset = self.append_segment(offset)?;
        }
        self.end_frame()
    }

    fn read_multi_packet_send(&mut self) -> Result<(), Failure> {
        if self.read_ethernet_segment()? != 0 || self.bytes(0) != [0] {
            return Err(malformed(
                "a multi-packet send has no inline header and no opcode modifier",
            ));
        }
        let mut offset = 2 * SEGMENT;
        while offset < self.wqe.len() {
            self.frame_start = self.out.bytes.len();
            offset = self.append_segment(offset)?;
            self.end_frame()?;
        }
        Ok(())
    }

    /// Adds bytes of the WQE to the frame. Returns the offset of the next segment.
    #[inline]
    fn append_inline(&mut self, offset: usize, len: usize) -> Result<usize, Failure> {
        if offset + len > self.wqe.len() {
            return Err(malformed(format!(
                "its {len} inline bytes run past its end"
            )));
        } else if len > 0 {
            if self.work.offloads.checksums == 0 {
                self.check_written(offset, len, "its inline bytes");
            }
            let start = self.wqe.start + offset;
            self.out.bytes.extend_from_within(start..start + len);
        }
        Ok((offset + len).next_multiple_of(SEGMENT))
    }

    /// Adds a data segment's bytes to the frame. Returns the offset of the next segment.
    #[inline]
    fn append_segment(&mut self, offset: usize) -> Result<usize, Failure> {
        let buffer = dma::data_segment(&self.bytes(offset));
        let start = self.out.bytes.len();
        if buffer.len & INLINE_DATA != 0 {
            return self.append_inline(offset + 4, (buffer.len & !INLINE_DATA) as usize);
        } else if buffer.len == 0 || (start - self.frame_start) as u64 + buffer.len > MAX_MESSAGE {
            let why = format!(
                "a data segment has length {}; 0 stands for 2 GiB, and a frame has at most {MAX_MESSAGE} bytes",
                buffer.len
            );
            return Err(Failure::Refused(Syndrome::LocalLength, why));
        }
        let gathered = self
            .pipeline
            .gather(buffer, self.spec.pd, &mut self.out.bytes);
        let (space, observed) =
            gathered.map_err(|denial| Failure::Refused(Syndrome::Protection, denial))?;
        if let Some(store) = self.thread.unpublished_store(space, buffer, &observed) {
            return Err(Failure::Unfenced("its frame", store));
        } else if let Some(address) = observed
            .undefined
            .filter(|_| self.work.offloads.checksums == 0)
        {
            // With checksum offload, unwritten bytes may be checksum fields, so the filter above
            // lets them pass.
            self.report(
                Code::Uninitialised,
                format!("sends the byte at {address:#x}, which nothing has written"),
            );
        }
        (self.received, self.derived) = (
            self.received.or(observed.received),
            self.derived.or(observed.derived),
        );
        self.out.sources.push(Source {
            space,
            address: buffer.address,
            bytes: start..self.out.bytes.len(),
        });
        Ok(offset + SEGMENT)
    }

    #[inline]
    fn end_frame(&mut self) -> Result<(), Failure> {
        let frame = self.frame_start..self.out.bytes.len();
        if frame.is_empty() {
            return Err(Failure::Refused(
                Syndrome::LocalLength,
                "its frame is empty".to_owned(),
            ));
        }
        let derived = self.derived.take().or(self.thread.stamp);
        let provenance = match self.received.take() {
            Some(stamp) => self
                .pipeline
                .nic
                .tracker
                .provenance_in_place(stamp, self.thread.began),
            None => Provenance {
                stamp: derived.unwrap_or_default(),
                is_forwarded: false,
            },
        };
        self.out.frames.push((frame, provenance));
        Ok(())
    }
}
