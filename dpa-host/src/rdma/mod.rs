//! RDMA for handlers: queue pairs, memory that peers can reach, and a way to meet a peer.
//!
//! ```no_run
//! use dpa_host::rdma::{Endpoint, QueuePair, QueuePairConfig, Reliable};
//!
//! # fn serve(program: &dpa_host::Program, swap: impl Fn(Endpoint) -> Endpoint) -> dpa_host::Result<()> {
//! let thread = program.thread("echo")?;
//! let link = QueuePair::<Reliable, _>::new(&thread, &QueuePairConfig::default())?;
//! let thread = thread.bind("link", &link)?.start()?;
//!
//! let link = link.init()?;
//! let peer = swap(link.endpoint());
//! let link = link.ready_to_receive(&peer)?.ready_to_send()?;
//! # Ok(()) }
//! ```
//!
//! Each state of a [`QueuePair`] is a type, so no step can be skipped. The steps may come before
//! the thread starts or after. [`exchange`] swaps endpoints over TCP, but they are plain numbers:
//! any other way will do, and the peer may be any verbs program. [`cm`] meets one through RDMA-CM.

pub mod cm;
mod config;
mod endpoint;
pub mod exchange;
mod function;
mod members;
mod port;
mod queue_pair;
mod region;
mod rings;

pub use config::{Access, Overrides, QueuePairConfig};
pub use dpa_abi::cqe::{CompletionError, Syndrome};
pub use dpa_abi::rdma::{
    Connected, Datagram, Destination, Reliable, RemoteRegion, Transport, Unreliable,
};
pub use endpoint::{Address, Endpoint, Mtu};
pub use queue_pair::{Group, Init, Linked, QueuePair, ReadyToReceive, ReadyToSend, Reset, State};
pub use region::{DmaBufRegion, HostRegion, Region};
