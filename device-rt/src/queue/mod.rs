//! Ethernet queues and CQs. A *ring* manages the memory that is shared with the NIC, whatever
//! drives it. A *queue* is the safe interface over a ring that a handler takes.

mod buffers;
mod completion;
mod completion_ring;
mod dma_buf;
mod nop;
mod payload;
mod pool;
mod receive;
mod receive_ring;
mod send;
mod send_ring;

/// A *run* is a series of adjacent ring entries that one loop handles. Its counter never crosses a
/// multiple of 256, so a big-endian copy of the counter can be incremented by adding to one byte.
const RUN_MASK: u64 = 0xff;

pub use completion::{Completion, CompletionQueue};
pub(crate) use completion_ring::CompletionRing;
pub use dma_buf::{DmaBufFrame, DmaBufReceiveQueue, DmaBufSendQueue};
pub(crate) use nop::post_nop;
pub use payload::Payload;
pub use pool::{Held, Pool};
pub use receive::ReceiveQueue;
pub use receive_ring::ReceiveRing;
pub(crate) use receive_ring::Run;
pub use send::{Checksums, Part, SendError, SendQueue};
pub(crate) use send_ring::Batch;
pub use send_ring::SendRing;
