//! Parsing a QP's send WQE (work queue entry).

use std::ops::Range;

use super::completion::Fault;
use super::{QpId, Route, Transport};
use crate::finding::Code;
use crate::keys::{Access, Buffer, KeyNumber};
use crate::memory::Unpublished;
use crate::nic::Pipeline;
use crate::nic::dma::{self, Space};
use crate::nic::wqe::{BLOCK, COMPLETION_FLAGS, INLINE_DATA, SEGMENT};
use crate::nic::{Ring, RingingThread};
use crate::report::{OTHER, Site};

const MAX_MESSAGE: u64 = 1 << 30;

/// A place in the responder's memory.
#[derive(Clone, Copy, Debug)]
pub(super) struct Remote {
    pub(super) address: u64,
    pub(super) key: KeyNumber,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Operation {
    Nop,
    Send,
    /// A datagram send, with its destination.
    SendTo {
        route: Route,
        queue: u32,
        q_key: u32,
    },
    Write(Remote),
    Read(Remote),
    /// Fetch-and-add of `operand` or, with `compare`, compare-and-swap.
    Atomic {
        at: Remote,
        operand: u64,
        compare: Option<u64>,
    },
}

impl Operation {
    /// Whether the data segments name where a response goes.
    pub(super) fn has_response(self) -> bool {
        matches!(self, Self::Read(_) | Self::Atomic { .. })
    }
}

/// One send WQE, as it was read at its doorbell.
pub(super) struct WorkRequest {
    pub(super) counter: u16,
    pub(super) blocks: u16,
    pub(super) opcode: u8,
    pub(super) operation: Operation,
    pub(super) immediate: Option<u32>,
    pub(super) is_signalled: bool,
    pub(super) is_solicited: bool,
    /// Whether this request or an earlier outstanding one is fenced. If not, it sends its data as
    /// that was at the doorbell, even if an earlier RDMA read overwrites the buffer.
    pub(super) is_fenced: bool,
    /// For a read or an atomic, how many others are outstanding when it is sent.
    pub(super) reads_ahead: u8,
    pub(super) fault: Option<Fault>,
    pub(super) doorbell: Site,
    pub(super) wqe: Vec<u8>,
    /// The payload.
    pub(super) data: Vec<u8>,
    /// The data segments, each with its byte range in the message.
    pub(super) buffers: Vec<(Buffer, Range<usize>)>,
    /// The message's length in bytes.
    pub(super) len: u64,
}

impl WorkRequest {
    pub(super) fn has_own_fence(&self) -> bool {
        self.wqe
            .get(COMPLETION_FLAGS)
            .is_some_and(|flags| flags >> 5 != 0)
    }
}

enum Failure {
    /// The NIC answers with an error CQE.
    Refused(Fault, String),
    /// The NIC would read stale bytes.
    Unfenced(&'static str, Unpublished),
}

fn malformed(why: impl Into<String>) -> Failure {
    Failure::Refused(Fault::MALFORMED, why.into())
}

impl Pipeline<'_> {
    /// Reads the WQE at the start of `rung`, the blocks that the doorbell covers. `None` after an
    /// `unfenced-doorbell` finding.
    pub(super) fn read_request(
        &mut self,
        thread: &RingingThread<'_>,
        id: QpId,
        ring: Ring,
        rung: Range<u16>,
    ) -> Option<WorkRequest> {
        let qp = &self.nic.rdma.qps[id];
        let process = qp.spec.process;
        let control: [u8; SEGMENT] =
            self.board.memories[process].read_entry(ring.entry(rung.start.into()));
        let mut work = WorkRequest {
            counter: rung.start,
            blocks: 1,
            opcode: control[3],
            operation: Operation::Nop,
            immediate: None,
            is_signalled: control[COMPLETION_FLAGS] & 8 != 0,
            is_solicited: control[COMPLETION_FLAGS] & 2 != 0,
            is_fenced: control[COMPLETION_FLAGS] >> 5 != 0
                || qp.requests.back().is_some_and(|earlier| earlier.is_fenced),
            reads_ahead: 0,
            fault: None,
            doorbell: thread.site,
            wqe: Vec::new(),
            data: Vec::new(),
            buffers: Vec::new(),
            len: 0,
        };
        let size = usize::from(control[7] & 0x3f) * SEGMENT;
        let read = self.copy_request(id, ring, size, rung.end.wrapping_sub(rung.start), &mut work);
        let read = read.and_then(|()| self.read_operation(id, &mut work));
        match read.and_then(|data| self.read_data(thread, id, data, &mut work)) {
            Ok(()) => {}
            Err(Failure::Refused(fault, why)) => {
                work.fault = Some(fault);
                let code = if fault == Fault::SOURCE_KEY {
                    Code::BadKey
                } else {
                    Code::BadWqe
                };
                self.report_request(id, &work, code, &format!("fails: {why}"));
            }
            Err(Failure::Unfenced(what, Unpublished { address, site })) => {
                let message = format!(
                    "WQE {} is rung while the store to {what} at {address:#x}, from {OTHER}, is not published",
                    work.counter
                );
                let report = self.nic.rdma.qps[id].report(Code::UnfencedDoorbell, message);
                self.report(report.naming(site).after(work.doorbell));
                return None;
            }
        }
        Some(work)
    }

    #[cold]
    pub(super) fn report_request(&mut self, id: QpId, work: &WorkRequest, code: Code, what: &str) {
        let report = self.nic.rdma.qps[id].report(code, format!("WQE {} {what}", work.counter));
        self.report(report.after(work.doorbell));
    }

    /// Copies the WQE out of the ring. It may wrap around the ring's end.
    fn copy_request(
        &mut self,
        id: QpId,
        ring: Ring,
        size: usize,
        blocks_rung: u16,
        work: &mut WorkRequest,
    ) -> Result<(), Failure> {
        let qp = &self.nic.rdma.qps[id];
        work.wqe
            .resize(size.clamp(SEGMENT, usize::from(blocks_rung) * BLOCK), 0);
        for (block, bytes) in (u32::from(work.counter)..).zip(work.wqe.chunks_mut(BLOCK)) {
            let observed = self.board.memories[qp.spec.process].read(ring.entry(block), bytes);
            if let Some(store) = observed
                .expect("a ring is not freed before its queue")
                .unpublished
            {
                return Err(Failure::Unfenced("it", store));
            }
        }
        let control = u64::from_be_bytes(*work.wqe.first_chunk().expect("it has a segment"));
        let (index, named) = ((control >> 40) as u16, control as u32 >> 8);
        if size != work.wqe.len() {
            return Err(malformed(format!(
                "it has {} segments, and the doorbell covers {blocks_rung} blocks",
                size / SEGMENT
            )));
        }
        work.blocks = size.div_ceil(BLOCK) as u16;
        if named != qp.number {
            Err(malformed(format!(
                "its control segment names queue {named:#x}"
            )))
        } else if index != work.counter {
            Err(malformed(format!("it carries the index {index}")))
        } else {
            Ok(())
        }
    }

    /// Returns the offset of the first data segment.
    fn read_operation(&self, id: QpId, work: &mut WorkRequest) -> Result<usize, Failure> {
        let segment = |index: usize| {
            let segment = work
                .wqe
                .as_chunks::<SEGMENT>()
                .0
                .get(index)
                .ok_or_else(|| malformed("it is too short for its opcode"))?;
            Ok(u128::from_be_bytes(*segment))
        };
        let remote = || {
            segment(1).map(|bits| Remote {
                address: (bits >> 64) as u64,
                key: KeyNumber((bits >> 32) as u32),
            })
        };
        let transport = self.nic.rdma.qps[id].spec.transport;
        let (operation, segments) = match (work.opcode, transport) {
            (0x00, _) => (Operation::Nop, work.wqe.len() / SEGMENT),
            (0x0a | 0x0b, Transport::Datagram) => {
                let first = segment(1)?.to_be_bytes();
                let word = |bytes: &[u8]| {
                    u32::from_be_bytes(*bytes.first_chunk().expect("the segment is longer"))
                };
                let mut route = Route {
                    loopback: first[13] & 0x80 != 0,
                    lid: word(&first[12..]) as u16,
                    ..Route::default()
                };
                let is_long = first[8] & 0x80 != 0;
                if is_long {
                    let second = segment(2)?.to_be_bytes();
                    let routing = word(&second[12..]);
                    route.mac.copy_from_slice(&second[4..10]);
                    (route.is_routed, route.gid_index) =
                        (routing & 1 << 30 != 0, (routing >> 20) as u8);
                    route.gid = segment(3)?.to_be_bytes();
                }
                (
                    Operation::SendTo {
                        route,
                        queue: word(&first[8..]) & 0xff_ffff,
                        q_key: word(&first),
                    },
                    if is_long { 4 } else { 2 },
                )
            }
            (0x0a | 0x0b, _) => (Operation::Send, 1),
            (0x08 | 0x09, Transport::Reliable | Transport::Unreliable) => {
                (Operation::Write(remote()?), 2)
            }
            (0x10, Transport::Reliable) => (Operation::Read(remote()?), 2),
            (0x11 | 0x12, Transport::Reliable) => {
                let operands = segment(2)?;
                let compare = (work.opcode == 0x11).then_some(operands as u64);
                (
                    Operation::Atomic {
                        at: remote()?,
                        operand: (operands >> 64) as u64,
                        compare,
                    },
                    3,
                )
            }
            (opcode, _) => {
                return Err(malformed(format!(
                    "opcode {opcode:#04x} is not simulated, or not one of a {transport:?} QP"
                )));
            }
        };
        work.immediate = matches!(work.opcode, 0x09 | 0x0b).then_some(segment(0)? as u32);
        work.operation = operation;
        Ok(segments * SEGMENT)
    }

    fn read_data(
        &mut self,
        thread: &RingingThread<'_>,
        id: QpId,
        mut offset: usize,
        work: &mut WorkRequest,
    ) -> Result<(), Failure> {
        while let Some(segment) = work.wqe[offset..].first_chunk() {
            let buffer = dma::data_segment(segment);
            let len = buffer.len & !INLINE_DATA;
            if buffer.len & INLINE_DATA != 0 {
                let bytes = work
                    .wqe
                    .get(offset + 4..offset + 4 + len as usize)
                    .filter(|_| !work.operation.has_response());
                work.data.extend(bytes.ok_or_else(|| {
                    malformed("its inline bytes run past its end, or are in a read or an atomic")
                })?);
                offset = (offset + 4 + len as usize).next_multiple_of(SEGMENT);
            } else if len == 0 || work.len + len > MAX_MESSAGE {
                let why = format!(
                    "a data segment has length {len}; 0 stands for 2 GiB, and a message has at most 1 GiB"
                );
                return Err(Failure::Refused(Fault::LENGTH, why));
            } else {
                if !work.operation.has_response() {
                    self.read_source(thread, id, buffer, work)?;
                }
                work.buffers
                    .push((buffer, work.len as usize..(work.len + len) as usize));
                offset += SEGMENT;
            }
            work.len += len;
        }
        let mtu = self.nic.rdma.qps[id].mtu;
        match work.operation {
            Operation::Atomic { .. } if work.len != 8 => Err(Failure::Refused(
                Fault::LENGTH,
                "an atomic's result has 8 bytes".into(),
            )),
            Operation::SendTo { .. } if work.len > mtu => Err(Failure::Refused(
                Fault::LENGTH,
                format!("a datagram of {} bytes is over the MTU of {mtu}", work.len),
            )),
            _ => Ok(()),
        }
    }

    fn read_source(
        &mut self,
        thread: &RingingThread<'_>,
        id: QpId,
        buffer: Buffer,
        work: &mut WorkRequest,
    ) -> Result<(), Failure> {
        let gathered = self.gather(buffer, self.nic.rdma.qps[id].spec.pd, &mut work.data);
        let (space, observed) =
            gathered.map_err(|denial| Failure::Refused(Fault::SOURCE_KEY, denial))?;
        if let Some(store) = thread.unpublished_store(space, buffer, &observed) {
            return Err(Failure::Unfenced("its data", store));
        } else if let Some(address) = observed.undefined.filter(|_| !work.is_fenced) {
            self.report_request(
                id,
                work,
                Code::Uninitialised,
                &format!("sends the byte at {address:#x}, which nothing has written"),
            );
        }
        Ok(())
    }

    /// Reports a store to a WQE or its data since the doorbell, and rereads the data of a fenced
    /// request.
    pub(super) fn recheck_request(
        &mut self,
        id: QpId,
        work: &mut WorkRequest,
    ) -> Result<(), Fault> {
        let spec = self.nic.rdma.qps[id].spec;
        let ring = spec.send_ring.expect("it has a WQE");
        let heap = Space::Heap(spec.process);
        let mut blocks = (u32::from(work.counter)..).zip(work.wqe.chunks(BLOCK));
        let mut change =
            blocks.find_map(|(block, bytes)| self.first_change(heap, ring.entry(block), bytes));
        for (buffer, range) in work
            .buffers
            .iter()
            .filter(|_| !work.operation.has_response())
        {
            let key = self
                .board
                .keys
                .check(*buffer, spec.pd, Access::Read)
                .map_err(|_| Fault::SOURCE_KEY)?;
            if let crate::keys::Backing::Heap(process) = key.backing {
                // Only a thread's store counts: a peer or an RDMA read may legitimately change the
                // data.
                let found = self.first_change(
                    Space::Heap(process),
                    buffer.address,
                    &work.data[range.clone()],
                );
                change = change.or(found.filter(|(_, store)| store.is_some()));
            }
            if work.is_fenced {
                let mut fresh = Vec::new();
                self.gather(*buffer, spec.pd, &mut fresh)
                    .map_err(|_| Fault::SOURCE_KEY)?;
                work.data[range.clone()].copy_from_slice(&fresh);
            }
        }
        if let Some((address, store)) = change {
            let message = format!(
                "WQE {} or its data was changed near {address:#x} before it had completed",
                work.counter
            );
            self.report(
                self.nic.rdma.qps[id]
                    .report(Code::ChangedInFlight, message)
                    .after(store.unwrap_or(work.doorbell)),
            );
        }
        Ok(())
    }
}
