//! Where the core finds a queue's packet buffers.

use dpa_abi::descriptor;

use crate::raw::{self, Entity};

/// The core's view of buffers that the NIC knows by their descriptor.
#[derive(Clone, Copy)]
pub(crate) struct View {
    first: *mut u8,
    /// From a pointer to the NIC's address for the same byte: 0 in the heap.
    to_nic: u64,
}

impl View {
    /// For host memory this holds while `entity` is bound to the buffers.
    pub(crate) fn of(buffers: &descriptor::Buffers, entity: Entity) -> Self {
        let first = match buffers.in_host_memory {
            0 => buffers.address as *mut u8,
            _ => raw::window_pointer(entity, buffers.address),
        };
        Self {
            first,
            to_nic: buffers.address.wrapping_sub(first as u64),
        }
    }

    #[inline(always)]
    pub(crate) fn buffer(self, buffers: &descriptor::Buffers, slot: usize) -> *mut u8 {
        self.first.wrapping_add(slot * buffers.stride as usize)
    }

    #[inline(always)]
    pub(crate) fn nic_address(self, pointer: *const u8) -> u64 {
        (pointer as u64).wrapping_add(self.to_nic)
    }
}
