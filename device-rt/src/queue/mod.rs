//! Queues. A *ring* is the machinery, with no opinion on who drives it; a *queue* is its safe face.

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

/// A run of entries crosses no multiple of 256, so that a big-endian counter can be stepped by adding
/// to one of its bytes.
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
