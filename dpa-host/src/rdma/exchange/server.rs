//! The side that listens. One thread serves every peer, and waits for none of them.

use std::collections::BTreeMap;
use std::fmt;
use std::io::ErrorKind;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::os::fd::AsFd;
use std::time::Duration;

use super::channel::{Channel, Deadline, wait_for_input};
use super::message::Message;
use super::{ExchangeError, Offer};

/// Further peers wait in the listener's backlog, so that silent ones cannot use up descriptors.
const MAX_UNFINISHED: usize = 64;

/// Names one peer's connection to a server. It prints as the peer's address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LinkId {
    serial: u64,
    peer: SocketAddr,
}

impl LinkId {
    pub(in crate::rdma) fn new(serial: u64, peer: SocketAddr) -> Self {
        Self { serial, peer }
    }

    /// Where the connection came from.
    pub fn peer(self) -> SocketAddr {
        self.peer
    }
}

impl fmt::Display for LinkId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.peer.fmt(f)
    }
}

/// What a peer did. Unless the caller ends it first, each link ends in `Failed` or `Disconnected`.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event {
    /// It asks for a link: [`accept`](Server::accept) or [`refuse`](Server::refuse).
    Request {
        /// Which peer.
        link: LinkId,
        /// What it offers.
        offer: Offer,
    },
    /// Its queue pair is ready to receive.
    Established {
        /// Which peer.
        link: LinkId,
    },
    /// It broke the protocol, took too long or hung up early. It has been told why, and dropped.
    Failed {
        /// Which peer.
        link: LinkId,
        /// Why.
        error: ExchangeError,
    },
    /// It ended an established link.
    Disconnected {
        /// Which peer.
        link: LinkId,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    Connected,
    Requested,
    Accepted,
    Established,
}

#[derive(Debug)]
struct Link {
    channel: Channel,
    stage: Stage,
    deadline: Deadline,
}

impl Link {
    fn enter(&mut self, stage: Stage, timeout: Duration) {
        (self.stage, self.deadline) = (stage, Deadline::after(timeout));
    }

    fn advance(&mut self, link: LinkId, timeout: Duration) -> Result<Option<Event>, ExchangeError> {
        match (self.channel.try_receive()?, self.stage) {
            (Some(Message::Request(offer)), Stage::Connected) => {
                self.enter(Stage::Requested, timeout);
                Ok(Some(Event::Request { link, offer }))
            }
            (Some(Message::Ready), Stage::Accepted) => {
                self.enter(Stage::Established, Duration::MAX);
                Ok(Some(Event::Established { link }))
            }
            (Some(_), _) => Err(ExchangeError::Malformed("it came out of turn")),
            (None, _) if self.deadline.left().is_zero() => {
                Err(ExchangeError::TimedOut(self.deadline.timeout))
            }
            (None, _) => Ok(None),
        }
    }
}

/// Takes requests for links.
#[derive(Debug)]
pub struct Server {
    listener: TcpListener,
    address: SocketAddr,
    timeout: Duration,
    links: BTreeMap<LinkId, Link>,
    accepted: u64,
}

impl Server {
    /// Listens on `port` of the loopback interface; 0 takes any that is free.
    ///
    /// # Errors
    ///
    /// If the port cannot be had.
    pub fn bind(port: u16) -> Result<Self, ExchangeError> {
        Self::bind_to((Ipv4Addr::LOCALHOST, port).into())
    }

    /// Listens on `address`. Anyone who can reach it can ask for a link.
    ///
    /// # Errors
    ///
    /// If the address cannot be had.
    pub fn bind_to(address: SocketAddr) -> Result<Self, ExchangeError> {
        let listener =
            TcpListener::bind(address).map_err(|error| ExchangeError::Listen(address, error))?;
        listener.set_nonblocking(true)?;
        let address = listener.local_addr()?;
        Ok(Self {
            listener,
            address,
            timeout: Duration::from_secs(10),
            links: BTreeMap::new(),
            accepted: 0,
        })
    }

    /// Sets how long each step of an exchange may take. The default is 10 s.
    #[must_use]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Waits at most `timeout` for the next event.
    ///
    /// # Errors
    ///
    /// Only if the listener itself fails. What a peer does wrong is an [`Event::Failed`].
    pub fn poll(&mut self, timeout: Duration) -> Result<Option<Event>, ExchangeError> {
        let deadline = Deadline::after(timeout);
        loop {
            if let Some(event) = self.next_event() {
                return Ok(Some(event));
            } else if self.accept_connection()? {
                continue;
            } else if deadline.left().is_zero() {
                return Ok(None);
            }
            let pause = self
                .links
                .values()
                .map(|link| link.deadline.left())
                .fold(deadline.left(), Duration::min);
            let listener = self.has_room().then(|| self.listener.as_fd());
            wait_for_input(
                self.links
                    .values()
                    .map(|link| link.channel.socket())
                    .chain(listener),
                pause,
            )?;
        }
    }

    /// Answers a request with `offer`, whose queue pair must be ready to receive.
    ///
    /// # Errors
    ///
    /// If `link` is not waiting for an answer, the offer is not valid, or the peer has gone.
    pub fn accept(&mut self, link: LinkId, offer: &Offer) -> Result<(), ExchangeError> {
        let waiting = self
            .links
            .get_mut(&link)
            .filter(|link| link.stage == Stage::Requested);
        let waiting = waiting.ok_or(ExchangeError::NotRequested(link))?;
        waiting.channel.send(&Message::Accept(offer.clone()))?;
        waiting.enter(Stage::Accepted, self.timeout);
        Ok(())
    }

    /// Tells the peer `reason`, and drops it.
    pub fn refuse(&mut self, link: LinkId, reason: &str) {
        if let Some(mut link) = self.links.remove(&link) {
            // A peer that cannot be told has gone already.
            let _ = link.channel.send(&Message::Refuse(reason.into()));
        }
    }

    /// Ends a link.
    pub fn disconnect(&mut self, link: LinkId) {
        self.links.remove(&link);
    }

    fn has_room(&self) -> bool {
        self.links
            .values()
            .filter(|link| link.stage != Stage::Established)
            .count()
            < MAX_UNFINISHED
    }

    /// Takes one new connection, and says whether there was one.
    fn accept_connection(&mut self) -> Result<bool, ExchangeError> {
        if !self.has_room() {
            return Ok(false);
        }
        let (stream, peer) = match self.listener.accept() {
            Ok(connection) => connection,
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::WouldBlock | ErrorKind::ConnectionAborted
                ) =>
            {
                return Ok(false);
            }
            Err(error) => return Err(error.into()),
        };
        self.accepted += 1;
        let link = Link {
            channel: Channel::new(stream)?,
            stage: Stage::Connected,
            deadline: Deadline::after(self.timeout),
        };
        self.links.insert(LinkId::new(self.accepted, peer), link);
        Ok(true)
    }

    fn next_event(&mut self) -> Option<Event> {
        let (link, stage, outcome) = self.links.iter_mut().find_map(|(&id, link)| {
            let outcome = link.advance(id, self.timeout).transpose()?;
            Some((id, link.stage, outcome))
        })?;
        Some(match outcome {
            Ok(event) => event,
            Err(ExchangeError::Closed) if stage == Stage::Established => {
                self.disconnect(link);
                Event::Disconnected { link }
            }
            Err(error) => {
                self.refuse(link, &format!("the server says: {error}"));
                Event::Failed { link, error }
            }
        })
    }
}
