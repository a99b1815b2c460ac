//! The slow path of loads and stores: everything that the inlined fast path of the bus does not
//! handle.

use std::ops::Range;

use super::{Stop, ThreadBus};
use crate::cpu::AfterStore;
use crate::event::Doorbell;
use crate::finding::Code;
use crate::memory::{Arrival, Kind, LINE, LineId, byte_mask};
use crate::report::{Cause, Report};

/// The last two bytes of a CQE, as a byte mask. Its validity count and its owner bit say whether
/// the NIC has written it.
const OWNERSHIP: u64 = 0b11 << 62;
/// The bytes of its RTOS context that a thread may write: the metadata pointer and `os_errno`.
const WRITABLE_CONTEXT: Range<usize> = 32..44;

impl ThreadBus<'_> {
    #[inline(never)]
    pub(super) fn load_checked<const N: usize>(
        &mut self,
        pc: u64,
        address: u64,
    ) -> Result<u64, Stop> {
        self.check_alignment::<N>(pc, address, "load")?;
        let mut id = self.memory.find(address);
        if id == LineId::ABSENT {
            if let Some(offset) = self.outbox_offset(address) {
                return self.read_outbox(pc, offset, N);
            } else if let Some((entity, host)) = self.layout.window_target(address) {
                return self.load_window(pc, entity, host, N);
            }
            id = self.touch(pc, address, N, "load")?;
        }
        let offset = (address % LINE) as usize;
        let mask = byte_mask(offset, N);
        if let Some(arrival) = self.memory.line(id).arrival {
            self.read_arrival(pc, address, id, arrival, mask)?;
        }
        // Wide loads often reach into padding, so one written byte is enough.
        if self.memory.line(id).defined & mask == 0 {
            if self.memory.line(id).kind == Kind::IdleStack {
                return Err(self.dead_stack_fault(pc, address, N, "load"));
            }
            self.tracing.load_undefined(pc, address)?;
        }
        Ok(self.memory.line(id).get::<N>(offset))
    }

    /// Checks a load from a line that the NIC has written. Until a `fence r,r` has followed the
    /// load of the CQE's ownership bytes, the thread may read only those.
    #[inline]
    fn read_arrival(
        &mut self,
        pc: u64,
        address: u64,
        id: LineId,
        arrival: Arrival,
        mask: u64,
    ) -> Result<(), Stop> {
        let holds_cqe = self.memory.line(id).holds_cqe;
        if self.memory.is_acquired(arrival) {
            let line = self.memory.line_mut(id);
            line.arrival = None;
            if !holds_cqe {
                self.view.stamp = line.stamp();
            }
        } else if holds_cqe && mask & OWNERSHIP != 0 {
            let mut polled = self.view.polled.iter_mut();
            match polled.find(|(last, _)| last.stream == arrival.stream) {
                Some((last, _)) if { last.order } >= { arrival.order } => return Ok(()),
                Some(last) => *last = (arrival, pc),
                None => self.view.polled.push((arrival, pc)),
            }
            self.view.windows.note_completion();
        } else if mask & self.memory.line(id).arrived() != 0 {
            let report = || self.unfenced_read(address, arrival, holds_cqe);
            self.report_once_with(Code::UnfencedRead, pc, report)?;
        }
        Ok(())
    }

    /// One missing fence makes every read of the CQE and its frame too early, so all those reads
    /// get one cause, and with it one finding.
    fn unfenced_read(&self, address: u64, arrival: Arrival, is_cqe: bool) -> Report {
        let what = if is_cqe { "a CQE" } else { "a received frame" };
        let report = Report::new(
            Code::UnfencedRead,
            format!(
                "{what} is read at {address:#x} with no `fence r,r` since its ownership byte was"
            ),
        );
        let mut polled = self.view.polled.iter();
        match polled.find(|(last, _)| last.stream == arrival.stream) {
            Some(&(_, poll)) => report
                .caused_by(Cause::Instruction(poll))
                .note("loaded the ownership byte", self.site(poll)),
            None => report.caused_by(Cause::Line(address / LINE)),
        }
    }

    /// The fault for an access to a part of a stack that holds no live frame.
    #[cold]
    fn dead_stack_fault(&self, pc: u64, address: u64, size: usize, verb: &str) -> Stop {
        let place = if self.view.stack.contains(&address) {
            "below the thread's stack pointer"
        } else {
            "in another thread's stack, where that thread has no frame now"
        };
        let message = format!("a {verb} of {size} bytes at {address:#x}, which is {place}");
        self.fault(Code::BadAccess, pc, message)
    }

    #[inline(never)]
    pub(super) fn store_checked<const N: usize>(
        &mut self,
        pc: u64,
        address: u64,
        value: u64,
    ) -> Result<AfterStore, Stop> {
        self.check_alignment::<N>(pc, address, "store")?;
        if address == self.view.lock {
            self.check_unlock(pc, value << (64 - 8 * N))?;
        }
        let mut id = self.memory.find(address);
        if id == LineId::ABSENT {
            if let Some(offset) = self.outbox_offset(address) {
                return self.write_outbox(pc, offset, N, value);
            } else if let Some((entity, host)) = self.layout.window_target(address) {
                self.store_window(pc, entity, host, &value.to_le_bytes()[..N])?;
                return Ok(AfterStore::Continue);
            } else if let Some(entity) = self.window_config_entity(address).filter(|_| N == 4) {
                self.set_window_key(pc, entity, value as u32)?;
                return Ok(AfterStore::Continue);
            }
            id = self.touch(pc, address, N, "store")?;
        }
        let offset = (address % LINE) as usize;
        let in_writable_context =
            WRITABLE_CONTEXT.start <= offset && offset + N <= WRITABLE_CONTEXT.end;
        match self.memory.line(id).kind {
            Kind::Private => self.memory.line_mut(id).set::<N>(offset, value),
            Kind::Context if in_writable_context => {
                self.memory.line_mut(id).set::<N>(offset, value)
            }
            Kind::Heap => self.store_heap::<N>(pc, id, offset, value),
            Kind::Record => {
                let old = self.memory.line(id).get::<N>(offset);
                self.store_heap::<N>(pc, id, offset, value);
                let (line, unfenced) = (self.memory.line(id), &mut self.view.unfenced);
                if line.has_record_at(offset) {
                    let is_first = !unfenced.records.contains(&(address & !3));
                    if is_first {
                        unfenced.records.push(address & !3);
                    }
                    if is_first || line.get::<N>(offset) != old {
                        unfenced.instructions = 0;
                    }
                }
                // A doorbell record that is stored by bytes has no value to check until it is
                // whole.
                if N >= 4 {
                    self.doorbell = Some((pc, Doorbell::Record(address)));
                    return Ok(AfterStore::Pause);
                }
            }
            Kind::IdleStack => return Err(self.dead_stack_fault(pc, address, N, "store")),
            Kind::Context | Kind::ReadOnly | Kind::Absent => {
                let place = self.memory.describe(address);
                let message =
                    format!("a store of {N} bytes at {address:#x}, which is read-only, {place}");
                return Err(self.fault(Code::BadAccess, pc, message));
            }
        }
        Ok(AfterStore::Continue)
    }

    /// Follows an atomic that changed a word from zero. A swap, an `sc` or an `or` counts as taking
    /// a lock.
    pub(super) fn note_lock(&mut self, pc: u64, address: u64, size: usize) {
        const SWAP: u32 = 0x01;
        const STORE_CONDITIONAL: u32 = 0x03;
        const OR: u32 = 0x08;
        const ACQUIRE: u32 = 1 << 26;
        let mut word = [0; 4];
        let word = self
            .memory
            .peek(pc, &mut word)
            .map_or(0, |()| u32::from_le_bytes(word));
        if matches!(word >> 27, SWAP | STORE_CONDITIONAL | OR) {
            self.memory.note_hold(address, size, self.site(pc));
        }
        if word >> 27 == SWAP && word & ACQUIRE != 0 {
            self.view.lock = address;
        }
    }

    /// Checks a store to the spin lock that the thread holds. A `value` of zero releases it, which
    /// needs a fence first.
    #[cold]
    fn check_unlock(&mut self, pc: u64, value: u64) -> Result<(), Stop> {
        let address = std::mem::take(&mut self.view.lock);
        if address == 0 || value != 0 {
            return Ok(());
        }
        self.report_once(Code::UnfencedUnlock, pc, || {
            format!("the lock at {address:#x} is released with no fence since it was taken")
        })
    }

    pub(super) fn check_atomic<const N: usize>(
        &mut self,
        pc: u64,
        address: u64,
    ) -> Result<(), Stop> {
        if !address.is_multiple_of(N as u64) {
            let message = format!("an atomic of {N} bytes at {address:#x} is misaligned");
            Err(self.fault(Code::SplitAccess, pc, message))
        } else if self.layout.window_target(address).is_some() {
            let message = "atomics do not work through a window".to_owned();
            Err(self.fault(Code::BadWindowAccess, pc, message))
        } else {
            self.touch(pc, address, N, "read-modify-write").map(drop)
        }
    }

    #[inline(always)]
    fn check_alignment<const N: usize>(
        &self,
        pc: u64,
        address: u64,
        verb: &str,
    ) -> Result<(), Stop> {
        if address.is_multiple_of(N as u64) {
            Ok(())
        } else {
            self.misaligned(pc, address, N, verb)
        }
    }

    #[cold]
    #[inline(never)]
    fn misaligned(&self, pc: u64, address: u64, size: usize, verb: &str) -> Result<(), Stop> {
        let describe = |what| format!("a {verb} of {size} bytes at {address:#x} {what}");
        if address % LINE + size as u64 > LINE {
            Err(self.fault(Code::SplitAccess, pc, describe("crosses a 64-byte line")))
        } else {
            // One misaligned pointer makes every field of its struct misaligned. They share a
            // finding.
            self.report_once_with(Code::Misaligned, pc, || {
                Report::new(Code::Misaligned, describe("is misaligned"))
                    .caused_by(Cause::Line(address / LINE))
            })
        }
    }

    #[inline(never)]
    fn touch(&mut self, pc: u64, address: u64, size: usize, verb: &str) -> Result<LineId, Stop> {
        self.memory.touch(address).ok_or_else(|| {
            let place = self.memory.describe(address);
            self.fault(
                Code::BadAccess,
                pc,
                format!("a {verb} of {size} bytes at {address:#x}, which is {place}"),
            )
        })
    }
}
