//! Queues. A *ring* is the machinery, with no opinion on who drives it; a *queue* is its safe face.

mod buffers;
mod completion;
mod completion_ring;
mod nop;
mod payload;
mod pool;
mod receive;
mod receive_ring;
mod send;
mod send_ring;

pub use completion::{Completion, CompletionQueue};
pub(crate) use completion_ring::CompletionRing;
pub(crate) use nop::post_nop;
pub use payload::Payload;
pub use pool::{Held, Pool};
pub use receive::ReceiveQueue;
pub(crate) use receive_ring::ReceiveRing;
pub use send::{Checksums, Part, SendError, SendQueue};
pub(crate) use send_ring::{Batch, SendRing};
