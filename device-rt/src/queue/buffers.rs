//! Where the core finds a queue's packet buffers.

use dpa_abi::descriptor;

use crate::raw::{self, Entity};

/// Translates between a buffer's pointer on this core and the address that the NIC uses for it.
#[derive(Clone, Copy)]
pub(crate) struct View {
    first: *mut u8,
    /// Added to a pointer, gives the NIC's address for the same byte. It is 0 for heap buffers.
    nic_offset: u64,
}

impl View {
    /// For buffers in host memory, the pointers are valid only while `entity` is bound to their
    /// key.
    pub(crate) fn of(buffers: &descriptor::Buffers, entity: Entity) -> Self {
        let first = match buffers.in_host_memory {
            0 => buffers.address as *mut u8,
            _ => raw::window_pointer(entity, buffers.address),
        };
        Self {
            first,
            nic_offset: buffers.address.wrapping_sub(first as u64),
        }
    }

    #[inline(always)]
    pub(crate) fn buffer(self, buffers: &descriptor::Buffers, slot: usize) -> *mut u8 {
        self.first.wrapping_add(slot * buffers.stride as usize)
    }

    #[inline(always)]
    pub(crate) fn nic_address(self, pointer: *const u8) -> u64 {
        (pointer as u64).wrapping_add(self.nic_offset)
    }
}
