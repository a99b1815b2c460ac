//! Doorbell records: the words in the heap from which the NIC reads a queue's counter.

use dpa_abi::DeviceAddress;
use volatile_register::WO;

/// One queue's doorbell record.
///
/// It holds a pointer because the ring that has it starts zeroed, and a reference cannot be null.
#[derive(Clone, Copy)]
pub(crate) struct DoorbellRecord(*const WO<u32>);

impl DoorbellRecord {
    #[inline(always)]
    pub(crate) fn at(address: DeviceAddress) -> Self {
        Self(address.0 as _)
    }

    /// Stores a counter that is already big-endian. The NIC is sure to see it only after
    /// [`publish`](super::fence::publish).
    ///
    /// # Safety
    ///
    /// The host made this record for one of this thread's queues, and the NIC may use every entry
    /// that the counter gives it.
    #[inline(always)]
    pub(crate) unsafe fn write(self, counter: u32) {
        // SAFETY: a record is an aligned word of ordinary memory that outlives the thread, so a
        // reference to it is valid. The NIC only reads it.
        unsafe { (*self.0).write(counter) }
    }
}
