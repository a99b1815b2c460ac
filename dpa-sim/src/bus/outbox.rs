//! The outbox: the page of registers through which a thread rings the NIC's doorbells.

use super::{Choice, Stop, ThreadBus};
use crate::cpu::AfterStore;
use crate::event::{Doorbell, Register};
use crate::finding::Code;

const PAGE: u64 = 4096;
/// The offset of the status register.
const UCTL: u64 = 0x000;
const UCTL_BUSY: u64 = 1;
/// The version field is not zero, so that testing the whole register for busy does not work.
const UCTL_IDLE: u64 = 1 << 32;

/// A thread's outbox, as it is in one activation.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Outbox {
    /// The device whose queues the doorbells name.
    pub(crate) device: usize,
    /// The outbox that the thread selected, or `None` for the process's default.
    pub(crate) choice: Option<Choice>,
    /// Whether the host has destroyed the selected outbox.
    pub(crate) is_destroyed: bool,
    /// How many more reads of UCTL will find the outbox busy.
    busy_reads: u64,
    /// Whether the thread has seen it idle since the last write.
    seen_idle: bool,
}

impl Outbox {
    pub(crate) fn new(device: usize) -> Self {
        Self {
            device,
            ..Self::default()
        }
    }
}

impl ThreadBus<'_> {
    pub(super) fn outbox_offset(&self, address: u64) -> Option<u64> {
        Some(address.wrapping_sub(self.layout.outbox)).filter(|&offset| offset < PAGE)
    }

    pub(super) fn read_outbox(&mut self, pc: u64, offset: u64, size: usize) -> Result<u64, Stop> {
        self.check_outbox(pc)?;
        if (offset, size) != (UCTL, 8) {
            return Err(self.bad_outbox_access(pc, "load", offset, size));
        }
        let outbox = &mut self.view.outbox;
        outbox.seen_idle = outbox.busy_reads == 0;
        outbox.busy_reads = outbox.busy_reads.saturating_sub(1);
        Ok(if outbox.seen_idle {
            UCTL_IDLE
        } else {
            UCTL_IDLE | UCTL_BUSY
        })
    }

    pub(super) fn write_outbox(
        &mut self,
        pc: u64,
        offset: u64,
        size: usize,
        value: u64,
    ) -> Result<AfterStore, Stop> {
        self.check_outbox(pc)?;
        let register = match (offset, size) {
            (0x100, 8) => Register::ArmCq,
            (0x1c0, 8) => Register::Send,
            (0x280, 8) => Register::EmptyCompletion,
            _ => return Err(self.bad_outbox_access(pc, "store", offset, size)),
        };
        if !self.view.outbox.seen_idle {
            self.report_once(Code::OutboxBusy, pc, || {
                format!(
                    "outbox register {offset:#x} is written before UCTL has shown the outbox idle"
                )
            })?;
        }
        self.view.outbox.seen_idle = false;
        self.view.outbox.busy_reads = self.rng.as_mut().map_or(0, |rng| rng.below(4));
        let device = self.view.outbox.device;
        self.doorbell = Some((
            pc,
            Doorbell::Outbox {
                device,
                register,
                value,
            },
        ));
        Ok(AfterStore::Pause)
    }

    fn check_outbox(&self, pc: u64) -> Result<(), Stop> {
        match self.view.outbox.choice {
            Some(Choice { id, .. }) if self.view.outbox.is_destroyed => {
                let message = format!("outbox {id:#x} is used after it was destroyed");
                Err(self.fault(Code::BadOutboxAccess, pc, message))
            }
            _ => Ok(()),
        }
    }

    fn bad_outbox_access(&self, pc: u64, verb: &str, offset: u64, size: usize) -> Stop {
        let message = format!(
            "a {verb} of {size} bytes at offset {offset:#x} of the outbox; \
             the simulator has UCTL, CQ_DB, SXD_DB and RXT_DB, each of 8 bytes"
        );
        self.fault(Code::BadOutboxAccess, pc, message)
    }
}
