//! What creating any queue needs: its process, device and protection domain, and the objects that
//! must outlive it.

use flexio_sys::*;

use super::Ptr;
use super::objects::ProcessObject;
use super::{Handle, Library};
use crate::ids::ProcessId;
use crate::keys::Pd;
use crate::nic::CqId;
use crate::refusal::{Refusal, Result, require};

/// Log2 of the size of a CQE, or of a send WQE's block.
pub(super) const LOG_BLOCK: u8 = 6;
/// Log2 of the size of a WQE's segment.
pub(super) const LOG_SEGMENT: u8 = 4;

/// A queue's process, its device, and the handles that the caller named them by.
type QueueDevice = (ProcessObject, usize, Vec<Handle>);

/// A work queue's process and protection domain, and the objects that it depends on.
pub(super) struct Placement {
    pub(super) process: ProcessId,
    pub(super) pd: Pd,
    pub(super) parents: Vec<Handle>,
}

pub(super) fn heap_address(memory: flexio_qmem) -> Result<u64> {
    require!(
        memory.memtype == FLEXIO_MEMTYPE_DPA,
        "the simulator keeps rings and records only in the device heap"
    );
    Ok(memory.daddr)
}

impl Library {
    /// The device of a queue: that of `context`, or without one the process's own.
    pub(super) fn queue_device(
        &mut self,
        process: Ptr<flexio_process>,
        context: Ptr<ibv_context>,
    ) -> Result<QueueDevice> {
        let owner = self.get(process)?;
        Ok(match context.non_null() {
            Some(context) => (
                owner,
                self.get(context)?,
                vec![process.into(), context.into()],
            ),
            None => (owner, owner.device, vec![process.into()]),
        })
    }

    pub(super) fn uar(&self, process: ProcessId, device: usize, id: u32) -> Result<Handle> {
        let uar = self
            .objects
            .find::<flexio_uar>(|uar| (uar.process, uar.device, uar.id) == (process, device, id));
        uar.ok_or_else(|| {
            Refusal::new(format!(
                "the process has no UAR {id:#x} on the queue's device"
            ))
        })
    }

    pub(super) fn place(
        &mut self,
        (owner, device, mut parents): QueueDevice,
        domain: Ptr<ibv_pd>,
    ) -> Result<Placement> {
        let (pd, _) = self.get(domain)?;
        require!(
            pd.device == device,
            "the protection domain is on another device than the queue"
        );
        parents.push(domain.into());
        Ok(Placement {
            process: owner.id,
            pd,
            parents,
        })
    }

    /// Finds a CQ on the queue's device, and makes the queue depend on it.
    pub(super) fn use_cq(&mut self, place: &mut Placement, number: u32) -> Result<CqId> {
        let cq = self
            .machine
            .nic
            .cq_by_number(place.process, place.pd.device, number)?;
        place
            .parents
            .extend(self.objects.find::<flexio_cq>(|&id| id == cq));
        Ok(cq)
    }
}
