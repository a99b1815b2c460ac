//! RDMA: messages, writes, reads and atomics between this thread and its peers.
//!
//! ```
//! use device_rt::rdma::QueuePair;
//! use device_rt::{Next, event_handler};
//!
//! #[event_handler]
//! fn echo(link: &mut QueuePair) -> Next {
//!     let (mut rx, mut tx) = link.split();
//!     while let Some(message) = rx.receive_for(&mut tx) {
//!         // There is room, and a message is sent from where it lies.
//!         tx.send(message).post().unwrap();
//!     }
//!     Next::Sleep
//! }
//! ```
//!
//! The host makes and connects each [`QueuePair`]. The runtime keeps its receive ring full, and
//! rings one doorbell for everything that an activation [posted](Request::post).
//!
//! Nothing that the NIC is using can be touched: a [`Message`] is given up when it is sent on,
//! plain bytes are copied, and a [`Region`] refuses while an operation names it.

pub(crate) mod group;
mod member;
mod queue_pair;
mod receive;
mod receive_ring;
mod region;
mod request;
mod send;
mod send_ring;
mod source;

pub use dpa_abi::cqe::{CompletionError, Syndrome};
pub use dpa_abi::rdma::wqe::Inline;
pub use dpa_abi::rdma::{
    Connected, Datagram, Destination, Reliable, RemoteAddress, RemoteRegion, Transport, Unreliable,
};
pub use queue_pair::{QueuePair, State};
pub use receive::{Message, Receiver};
pub use region::{DmaBufRegion, HostRegion, InFlight, Region, Span};
pub use request::{PostError, Request};
pub use send::{Completion, Sender};
pub use source::{Body, IntoBuffer, IntoSpan, MAX_INLINE, MAX_PARTS, Part, Source};
