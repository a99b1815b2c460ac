//! Swapping [endpoints](Endpoint) and regions with a peer, over TCP.
//!
//! **The exchange is neither authenticated nor encrypted.** Whoever can reach the server can ask
//! for a link, and an accepted one carries the keys to your memory. So a [`Server`] listens on
//! loopback unless it is given another address.
//!
//! Each step returns to the caller, which brings its queue pair up in between:
//!
//! ```
//! use std::time::Duration;
//! use dpa_host::rdma::exchange::{Client, Event, Offer, Server};
//! use dpa_host::rdma::{Address, Endpoint};
//!
//! # let offer = |queue| Offer::new(Endpoint::new(Address::Loopback, dpa_abi::QueueNumber(queue), 0));
//! let timeout = Duration::from_secs(5);
//! let mut server = Server::bind(0)?;
//! let client = Client::request(server.address(), &offer(1), timeout)?;
//!
//! let Some(Event::Request { link, offer: theirs }) = server.poll(timeout)? else { panic!() };
//! // The server connects a queue pair to `theirs.endpoint`, and then:
//! server.accept(link, &offer(2))?;
//!
//! let accepted = client.answer()?;
//! // The client connects its own to `accepted.offer().endpoint`, and then:
//! let connection = accepted.confirm()?;
//! assert!(matches!(server.poll(timeout)?, Some(Event::Established { .. })));
//!
//! drop(connection);
//! assert!(matches!(server.poll(timeout)?, Some(Event::Disconnected { .. })));
//! # Ok::<(), dpa_host::rdma::exchange::ExchangeError>(())
//! ```

mod channel;
mod client;
mod message;
mod server;
#[cfg(test)]
mod tests;

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

pub(super) use channel::{Deadline, wait_for_input};
pub use client::{Accepted, Client, Connection};
use dpa_abi::rdma::RemoteRegion;
pub use server::{Event, LinkId, Server};

use super::Endpoint;

/// What one side tells the other.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Offer {
    /// Its queue pair.
    pub endpoint: Endpoint,
    /// The memory that it opens to the other; at most [`MAX_REGIONS`](Self::MAX_REGIONS).
    pub regions: Vec<RemoteRegion>,
}

impl Offer {
    /// The most regions in one offer.
    pub const MAX_REGIONS: usize = 32;

    /// An offer with no regions.
    pub fn new(endpoint: Endpoint) -> Self {
        Self {
            endpoint,
            regions: Vec::new(),
        }
    }

    /// Adds a region.
    #[must_use]
    pub fn region(mut self, region: RemoteRegion) -> Self {
        self.regions.push(region);
        self
    }
}

/// Why an exchange failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ExchangeError {
    /// The server could not take its address.
    #[error("cannot listen on {0}")]
    Listen(SocketAddr, #[source] io::Error),
    /// The client could not reach the server.
    #[error("cannot connect to {0}")]
    Connect(SocketAddr, #[source] io::Error),
    /// A socket failed.
    #[error("the exchange's socket failed")]
    Io(#[from] io::Error),
    /// The peer's first bytes are not ours.
    #[error("the peer does not speak this protocol")]
    NotThisProtocol,
    /// The peer speaks this other version.
    #[error("the peer speaks version {0} of the exchange, and this side version {ours}", ours = message::VERSION)]
    Version(u8),
    /// The peer announced a message of so many bytes.
    #[error("the peer announced a message of {0} bytes, and the most is {most}", most = message::MAX_BODY)]
    TooLong(usize),
    /// A message from the peer makes no sense, or came out of turn.
    #[error("the peer sent a bad message: {0}")]
    Malformed(&'static str),
    /// This side's own offer cannot be sent.
    #[error("the offer is not valid: {0}")]
    BadOffer(&'static str),
    /// A step took longer than this.
    #[error("the exchange made no progress for {0:?}")]
    TimedOut(Duration),
    /// The peer hung up before the link was established.
    #[error("the peer hung up")]
    Closed,
    /// The peer said no, for this reason. It is safe to print.
    #[error("the peer refused the link: {0}")]
    Refused(String),
    /// The link is not one that waits for an answer.
    #[error("{0} is not waiting for an answer")]
    NotRequested(LinkId),
}
