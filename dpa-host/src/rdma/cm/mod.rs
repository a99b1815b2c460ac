//! Connecting to a peer through RDMA-CM. The peer may be any program that uses librdmacm.
//!
//! **RDMA-CM is neither authenticated nor encrypted.** Whoever can reach the server can ask for a link.
//!
//! The steps and the events are those of the [TCP exchange](super::exchange). The kernel finds the
//! path and swaps the endpoints, and each side may add some bytes of private data:
//!
//! ```no_run
//! use std::time::Duration;
//! use dpa_host::rdma::cm::{Client, CmError, Event, Server};
//! use dpa_host::rdma::{Init, QueuePair, Reliable};
//!
//! fn serve(program: &dpa_host::Program, qp: QueuePair<Reliable, Init>) -> Result<(), CmError> {
//!     let mut server = Server::bind(&program.rdma_device()?, ([192, 0, 2, 1], 7471).into())?;
//!     let Some(Event::Request { link, peer }) = server.poll(Duration::MAX)? else { panic!() };
//!     let qp = peer.connect(qp)?;
//!     server.accept(link, &qp, b"welcome")?;
//!
//!     let Some(Event::Established { .. }) = server.poll(Duration::MAX)? else { panic!() };
//!     let qp = qp.ready_to_send()?;
//!
//!     let Some(Event::Disconnected { .. }) = server.poll(Duration::MAX)? else { panic!() };
//!     Ok(qp.fail()?)
//! }
//!
//! fn connect(qp: QueuePair<Reliable, Init>) -> Result<(), CmError> {
//!     let server = ([192, 0, 2, 1], 7471).into();
//!     let accepted = Client::request(server, &qp, b"hello", Duration::from_secs(10))?.answer()?;
//!     let qp = accepted.peer().connect(qp)?;
//!     let mut connection = accepted.confirm(&qp)?;
//!     let qp = qp.ready_to_send()?;
//!
//!     connection.wait_for_disconnect(Duration::MAX)?;
//!     Ok(qp.fail()?)
//! }
//! ```
//!
//! The end of a link does not stop its queue pair, and so does not take the peer's rights away.
//! [`fail`](super::QueuePair::fail) or [`reset`](super::QueuePair::reset) does.

mod client;
mod error;
mod peer;
mod server;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

pub use client::{Accepted, Client, Connection};
pub use error::CmError;
use flexio_sys::RDMA_CM_EVENT_ADDR_CHANGE;
pub(super) use peer::LinkAttributes;
pub use peer::Peer;
pub use server::{Event, Server};

pub use super::exchange::LinkId;
use super::exchange::{Deadline, wait_for_input};
use crate::objects::cm::{self, Channel, Id};
use crate::{Api, Device, Error};

/// The most private data in a request.
pub const MAX_REQUEST_DATA: usize = 56;
/// The most private data in an acceptance.
pub const MAX_ACCEPT_DATA: usize = 196;
/// The most bytes in the reason for a refusal.
pub const MAX_REFUSE_DATA: usize = 148;

/// Says why RDMA-CM cannot be used on this machine, if it cannot.
///
/// # Errors
///
/// [`CmError::NoLibrary`] and [`CmError::NoDevice`], above all.
pub fn probe(api: &'static Api) -> Result<(), CmError> {
    open_channel(api).map(drop)
}

fn open_channel(api: &'static Api) -> Result<Arc<Channel>, CmError> {
    if let Some(error) = &api.rdmacm_error {
        return Err(CmError::NoLibrary(error.clone()));
    }
    Channel::new(api).map_err(|error| match error::errno(&error) {
        Some(libc::ENODEV | libc::ENOENT | libc::ENOSYS) => CmError::NoDevice,
        _ => error.into(),
    })
}

/// A new identifier on a channel of its own, and the link layer of `device`.
fn open(device: &Device) -> Result<(Id, crate::LinkLayer), CmError> {
    let layer = device.link()?.layer;
    Ok((open_channel(device.api())?.create_id()?, layer))
}

/// librdmacm opens devices for itself, so only their names can be compared.
fn require_device(id: &Id, ours: &Device, address: SocketAddr) -> Result<(), CmError> {
    match id.device_name() {
        Some(found) if found != ours.name() => Err(CmError::OtherDevice {
            address: address.ip(),
            found,
            ours: ours.name().into(),
        }),
        _ => Ok(()),
    }
}

fn require_room(data: &[u8], most: usize) -> Result<(), CmError> {
    match data.len() {
        len if len > most => Err(CmError::TooLong { len, most }),
        _ => Ok(()),
    }
}

/// The next event, if one comes in time. Address changes are skipped, since a link survives them.
fn next_event(channel: &Arc<Channel>, timeout: Duration) -> Result<Option<cm::Event>, CmError> {
    let deadline = Deadline::after(timeout);
    loop {
        match (channel.take_event()?, deadline.left()) {
            (Some(event), _) if event.kind == RDMA_CM_EVENT_ADDR_CHANGE => {}
            (None, left) if !left.is_zero() => wait_for_input([channel.descriptor()], left)
                .map_err(|cause| Error::System {
                    function: "poll",
                    cause,
                })?,
            (event, _) => return Ok(event),
        }
    }
}
