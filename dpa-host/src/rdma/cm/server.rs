//! The side that listens. One thread serves every peer.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use flexio_sys::{
    RDMA_CM_EVENT_DEVICE_REMOVAL, RDMA_CM_EVENT_DISCONNECTED, RDMA_CM_EVENT_ESTABLISHED,
};

use super::peer::connection_parameters;
use super::{
    CmError, LinkAttributes, LinkId, MAX_ACCEPT_DATA, MAX_REFUSE_DATA, Peer, next_event, open,
    require_device, require_room,
};
use crate::objects::cm::{self, Id, IdKey};
use crate::rdma::exchange::Deadline;
use crate::rdma::{QueuePair, ReadyToReceive, Reliable};
use crate::{Device, LinkLayer};

/// How many requests the kernel holds until they are taken.
const BACKLOG: i32 = 1024;

/// What a peer did. Unless the caller ends it first, each link ends in `Failed` or `Disconnected`.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event {
    /// It asks for a link: [`accept`](Server::accept) or [`refuse`](Server::refuse).
    Request {
        /// Which link.
        link: LinkId,
        /// Its end, to [connect](Peer::connect) a queue pair to.
        peer: Peer,
    },
    /// Its queue pair is ready to receive.
    Established {
        /// Which link.
        link: LinkId,
    },
    /// It gave up, took too long or came through another device, and has been dropped.
    Failed {
        /// Which link.
        link: LinkId,
        /// Why.
        error: CmError,
    },
    /// It ended an established link.
    Disconnected {
        /// Which link.
        link: LinkId,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    Requested(LinkAttributes),
    Accepted,
    Established,
}

#[derive(Debug)]
struct Link {
    id: Id,
    stage: Stage,
}

/// Takes requests for links. Dropping it ends them all.
#[derive(Debug)]
pub struct Server {
    links: HashMap<LinkId, Link>,
    /// The link that each identifier belongs to.
    names: HashMap<IdKey, LinkId>,
    /// When the current step times out, for each link that is not yet established.
    deadlines: BTreeMap<LinkId, Deadline>,
    /// Events that [`poll`](Self::poll) has yet to return.
    pending: VecDeque<Event>,
    listener: Id,
    address: SocketAddr,
    device: Device,
    layer: LinkLayer,
    timeout: Duration,
    requests: u64,
}

impl Server {
    /// Listens on `address`, for queue pairs on `device`, which is usually
    /// [`Program::rdma_device`](crate::Program::rdma_device). Anyone who can reach it can ask for a link.
    ///
    /// Port 0 takes any that is free. On a wildcard address, a request that comes through another
    /// device is refused, and is an [`Event::Failed`].
    ///
    /// # Errors
    ///
    /// If RDMA-CM is missing, or the address cannot be had or is another device's.
    pub fn bind(device: &Device, address: SocketAddr) -> Result<Self, CmError> {
        let (listener, layer) = open(device)?;
        let cannot_bind = |error| CmError::from_call(error, |cause| CmError::Bind(address, cause));
        listener.bind(address).map_err(cannot_bind)?;
        require_device(&listener, device, address)?;
        listener.listen(BACKLOG).map_err(cannot_bind)?;
        Ok(Self {
            links: HashMap::new(),
            names: HashMap::new(),
            deadlines: BTreeMap::new(),
            pending: VecDeque::new(),
            address: listener.addresses()[0].unwrap_or(address),
            listener,
            device: device.clone(),
            layer,
            timeout: Duration::from_secs(10),
            requests: 0,
        })
    }

    /// Sets how long each step of making a link may take. The default is 10 s.
    #[must_use]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Waits at most `timeout` for the next event. Over RoCE a request may take longer, while the
    /// MAC address of its next hop is asked for.
    ///
    /// # Errors
    ///
    /// Only if the listener itself fails. What a peer does wrong is an [`Event::Failed`].
    pub fn poll(&mut self, timeout: Duration) -> Result<Option<Event>, CmError> {
        let deadline = Deadline::after(timeout);
        while self.pending.is_empty() {
            let pause = self
                .deadlines
                .values()
                .map(|it| it.left())
                .fold(deadline.left(), Duration::min);
            if self.take_event(pause)? {
                continue;
            }
            match self.deadlines.iter().find(|(_, it)| it.left().is_zero()) {
                Some((&link, late)) => self.fail(link, CmError::TimedOut(late.timeout)),
                None if deadline.left().is_zero() => break,
                None => {}
            }
        }
        Ok(self.pending.pop_front())
    }

    /// Answers a request with `qp`, which has been [connected](Peer::connect) to its peer.
    ///
    /// # Errors
    ///
    /// If `link` is not waiting for an answer, `qp` has another peer, `private_data` is longer than
    /// [`MAX_ACCEPT_DATA`], or the peer has gone.
    pub fn accept(
        &mut self,
        link: LinkId,
        qp: &QueuePair<Reliable, ReadyToReceive>,
        private_data: &[u8],
    ) -> Result<(), CmError> {
        require_room(private_data, MAX_ACCEPT_DATA)?;
        let Some(
            waiting @ &mut Link {
                stage: Stage::Requested(link_attributes),
                ..
            },
        ) = self.links.get_mut(&link)
        else {
            return Err(CmError::NotRequested(link));
        };
        link_attributes.require_on(qp)?;
        if let Err(error) = waiting.id.accept(&connection_parameters(qp, private_data)) {
            // If the peer has gone, the call's error says only that the state is wrong. The pending
            // events have the cause.
            while self.take_event(Duration::ZERO)? {}
            return Err(if self.links.contains_key(&link) {
                error.into()
            } else {
                CmError::Closed
            });
        }
        waiting.stage = Stage::Accepted;
        self.deadlines.insert(link, Deadline::after(self.timeout));
        Ok(())
    }

    /// Tells the peer the first [`MAX_REFUSE_DATA`] bytes of `reason`, and drops it. An established
    /// link ends without a reason.
    pub fn refuse(&mut self, link: LinkId, reason: impl AsRef<[u8]>) {
        let Some(Link { id, stage }) = self.links.remove(&link) else {
            return;
        };
        self.names.remove(&id.key());
        self.deadlines.remove(&link);
        // A peer that cannot be told has gone already.
        let _ = match stage {
            Stage::Established => id.disconnect(),
            _ => reject(&id, reason.as_ref()),
        };
    }

    /// Ends a link.
    pub fn disconnect(&mut self, link: LinkId) {
        self.refuse(link, []);
    }

    fn fail(&mut self, link: LinkId, error: CmError) {
        self.refuse(link, format!("the server says: {error}"));
        self.pending.push_back(Event::Failed { link, error });
    }

    /// Deals with one of the kernel's events, and says whether one came in time.
    fn take_event(&mut self, timeout: Duration) -> Result<bool, CmError> {
        let Some(mut event) = next_event(&self.listener.channel, timeout)? else {
            return Ok(false);
        };
        if let Some(id) = event.request.take() {
            self.handle_request(id, event);
        } else if let Some(&link) = self.names.get(&event.id) {
            self.advance(link, event);
        } else if event.kind == RDMA_CM_EVENT_DEVICE_REMOVAL {
            return Err(CmError::DeviceRemoved);
        }
        Ok(true)
    }

    fn handle_request(&mut self, id: Id, request: cm::Event) {
        let [ours, theirs] = id
            .addresses()
            .map(|address| address.unwrap_or((Ipv4Addr::UNSPECIFIED, 0).into()));
        self.requests += 1;
        let link = LinkId::new(self.requests, theirs);
        let peer = require_device(&id, &self.device, ours)
            .and_then(|()| Peer::new(&id, request, &self.device, self.layer, None));
        self.pending.push_back(match peer {
            Ok(peer) => {
                self.names.insert(id.key(), link);
                self.deadlines.insert(link, Deadline::after(self.timeout));
                self.links.insert(
                    link,
                    Link {
                        id,
                        stage: Stage::Requested(peer.link_attributes()),
                    },
                );
                Event::Request { link, peer }
            }
            Err(error) => {
                let _ = reject(&id, format!("the server says: {error}").as_bytes());
                Event::Failed { link, error }
            }
        });
    }

    fn advance(&mut self, link: LinkId, event: cm::Event) {
        let Some(Link { stage, .. }) = self.links.get_mut(&link) else {
            return;
        };
        match (event.kind, *stage) {
            (RDMA_CM_EVENT_ESTABLISHED, Stage::Accepted) => {
                *stage = Stage::Established;
                self.deadlines.remove(&link);
                self.pending.push_back(Event::Established { link });
            }
            (RDMA_CM_EVENT_DISCONNECTED, Stage::Established) => {
                self.disconnect(link);
                self.pending.push_back(Event::Disconnected { link });
            }
            _ => self.fail(
                link,
                CmError::from_event(event, link.peer().ip()).or_closed(),
            ),
        }
    }
}

fn reject(id: &Id, reason: &[u8]) -> crate::Result<()> {
    id.reject(&reason[..reason.len().min(MAX_REFUSE_DATA)])
}
