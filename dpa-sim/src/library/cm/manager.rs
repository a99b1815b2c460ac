//! The kernel's part of RDMA-CM: the state of each identifier, and the messages between them.
//!
//! A message arrives at once. Only the timeout on a silent peer and the time-wait state take time.

use std::collections::VecDeque;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd};

use flexio_sys::*;
use slotmap::SlotMap;

use crate::clock::SECOND;
use crate::refusal::{Refusal, Result, require};

/// How long a message is retried when the peer does not answer.
const RESPONSE_TIMEOUT: u64 = 60 * SECOND;
/// How long a peer's QP number is remembered after its connection has ended.
const TIME_WAIT: u64 = SECOND;
const FIRST_FREE_PORT: u16 = 32768;

/// The size of each message's private data. A program's data is padded to this.
const REQUEST_BYTES: usize = 56;
const RESPONSE_BYTES: usize = 196;
const REJECTION_BYTES: usize = 148;

/// InfiniBand's codes for a rejection.
#[derive(Clone, Copy)]
enum Reason {
    Timeout = 4,
    NoListener = 8,
    Stale = 10,
    ConsumerDefined = 28,
}

slotmap::new_key_type! {
    pub(in crate::library) struct ChannelKey;
    pub(in crate::library) struct IdKey;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Idle,
    Bound,
    Listening,
    AddressResolved,
    RouteResolved,
    /// A client has sent its request.
    Connecting,
    /// The client has received the response.
    Responded,
    /// A server has received a request.
    Requested,
    /// The server has sent its response.
    Accepted,
    Established,
    /// This end has asked to disconnect.
    Disconnecting,
    /// The peer has asked to disconnect.
    Disconnected,
    TimeWait,
    Closed,
}

/// The connection parameters that one end sends: its QP's number and settings.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct ConnParams {
    pub(super) queue: u32,
    pub(super) responder_resources: u8,
    pub(super) initiator_depth: u8,
    pub(super) flow_control: u8,
    pub(super) retry_count: u8,
    pub(super) rnr_retry_count: u8,
    pub(super) srq: u8,
    /// The packet sequence number that this end expects to receive first.
    pub(super) psn: u32,
}

/// A socket address, and the device that has it. A wildcard address has no device.
#[derive(Clone, Copy, Debug)]
pub(super) struct Endpoint {
    pub(super) address: SocketAddr,
    pub(super) device: Option<usize>,
}

impl Endpoint {
    const UNKNOWN: Self = Self {
        address: SocketAddr::new(IpAddr::V4(Ipv4Addr::UNSPECIFIED), 0),
        device: None,
    };

    /// Whether a binding to this endpoint includes `other`. The IPv6 wildcard includes IPv4
    /// addresses too.
    fn covers(&self, other: SocketAddr) -> bool {
        let ip = self.address.ip();
        self.address.port() == other.port()
            && (ip == other.ip() || ip.is_unspecified() && (ip.is_ipv6() || other.is_ipv4()))
    }
}

/// The kernel's state for one `rdma_cm_id`.
pub(super) struct Id {
    channel: ChannelKey,
    pub(super) state: State,
    pub(super) local: Endpoint,
    pub(super) remote: Endpoint,
    pub(super) ours: ConnParams,
    /// The peer's parameters, once its request or response has arrived.
    pub(super) theirs: Option<ConnParams>,
    peer: Option<IdKey>,
    /// False for an identifier that a connection request made, which shares its listener's port.
    owns_port: bool,
    deadline: Option<u64>,
}

impl Id {
    /// The peer's queue pair, as this end's kernel remembers it.
    fn remote_qp(&self) -> Option<RemoteQp> {
        Some(RemoteQp {
            local_device: self.local.device,
            remote_device: self.remote.device,
            queue: self.theirs?.queue,
        })
    }

    fn is_live(&self) -> bool {
        use State::*;
        matches!(
            self.state,
            Responded | Requested | Accepted | Established | Disconnecting | Disconnected
        )
    }
}

/// A peer's QP that a device's kernel regards as in use. A new connection from that QP is rejected
/// as stale.
#[derive(Clone, Copy, PartialEq, Eq)]
struct RemoteQp {
    local_device: Option<usize>,
    remote_device: Option<usize>,
    queue: u32,
}

pub(super) struct Event {
    pub(super) id: IdKey,
    pub(super) listener: Option<IdKey>,
    pub(super) kind: rdma_cm_event_type,
    pub(super) status: i32,
    pub(super) params: ConnParams,
    pub(super) data: Vec<u8>,
}

impl Event {
    fn new(id: IdKey, kind: rdma_cm_event_type, status: i32) -> Self {
        Self {
            id,
            listener: None,
            kind,
            status,
            params: ConnParams::default(),
            data: Vec::new(),
        }
    }
}

struct Channel {
    events: VecDeque<Event>,
    /// Holds one byte while there are events, so that the channel's descriptor polls as readable.
    pipe: (PipeReader, PipeWriter),
}

impl Channel {
    fn change<R>(&mut self, change: impl FnOnce(&mut VecDeque<Event>) -> R) -> R {
        let was_empty = self.events.is_empty();
        let result = change(&mut self.events);
        // Neither can fail: we hold both ends.
        let _ = match (was_empty, self.events.is_empty()) {
            (true, false) => self.pipe.1.write_all(&[0]),
            (false, true) => self.pipe.0.read_exact(&mut [0]),
            _ => Ok(()),
        };
        result
    }
}

#[derive(Default)]
pub(super) struct Manager {
    channels: SlotMap<ChannelKey, Channel>,
    pub(super) ids: SlotMap<IdKey, Id>,
    /// The remote QPs in time-wait, oldest first, each with the time at which that ends. They
    /// outlast their identifiers.
    time_waits: VecDeque<(u64, RemoteQp)>,
    ports_taken: u16,
    now: u64,
}

fn padded(data: &[u8], room: usize) -> Result<Vec<u8>> {
    require!(
        data.len() <= room,
        "this message has room for {room} private bytes, not {}",
        data.len()
    );
    let mut data = data.to_vec();
    data.resize(room, 0);
    Ok(data)
}

impl Manager {
    pub(super) fn create_channel(&mut self) -> io::Result<ChannelKey> {
        Ok(self.channels.insert(Channel {
            events: VecDeque::new(),
            pipe: io::pipe()?,
        }))
    }

    /// Returns whether this was the last channel.
    pub(super) fn destroy_channel(&mut self, channel: ChannelKey) -> bool {
        self.channels.remove(channel);
        self.channels.is_empty()
    }

    pub(super) fn descriptor(&self, channel: ChannelKey) -> BorrowedFd<'_> {
        self.channels[channel].pipe.0.as_fd()
    }

    pub(super) fn take_event(&mut self, channel: ChannelKey) -> Option<Event> {
        self.channels[channel].change(VecDeque::pop_front)
    }

    /// Puts the event's identifier into `state`, and queues the event on its channel.
    fn raise(&mut self, state: State, event: Event) {
        self.enter(event.id, state);
        self.channels[self.ids[event.id].channel].change(|events| events.push_back(event));
    }

    fn enter(&mut self, id: IdKey, state: State) {
        let id = &mut self.ids[id];
        id.state = state;
        id.deadline = match state {
            State::Connecting | State::Accepted | State::Disconnecting => {
                Some(self.now + RESPONSE_TIMEOUT)
            }
            State::TimeWait => Some(self.now + TIME_WAIT),
            _ => None,
        };
        if state == State::TimeWait {
            self.time_waits.extend(id.deadline.zip(id.remote_qp()));
        }
    }

    pub(super) fn expect(&self, id: IdKey, states: &[State]) -> Result {
        let state = self.ids[id].state;
        require!(
            states.contains(&state),
            "the identifier is in the state {state:?}, and this needs one of {states:?}"
        );
        Ok(())
    }

    /// The other end, if it is in one of `states`.
    fn peer(&self, id: IdKey, states: &[State]) -> Option<IdKey> {
        let peer = self.ids[id].peer?;
        states.contains(&self.ids.get(peer)?.state).then_some(peer)
    }

    pub(super) fn create_id(&mut self, channel: ChannelKey) -> IdKey {
        self.ids.insert(Id {
            channel,
            state: State::Idle,
            local: Endpoint::UNKNOWN,
            remote: Endpoint::UNKNOWN,
            ours: ConnParams::default(),
            theirs: None,
            peer: None,
            owns_port: false,
            deadline: None,
        })
    }

    /// Destroys an identifier, and notifies its peer. Its queued events are dropped, and so are a
    /// listener's connection requests that the program has not taken.
    pub(super) fn destroy_id(&mut self, id: IdKey) {
        let no_data = vec![0; REJECTION_BYTES];
        match self.ids[id].state {
            State::Connecting => self.send_rejection(id, Reason::Timeout, no_data),
            State::Requested | State::Accepted | State::Responded => {
                self.send_rejection(id, Reason::ConsumerDefined, no_data)
            }
            State::Established | State::Disconnecting | State::Disconnected => {
                self.send_disconnect(id);
                self.enter(id, State::TimeWait);
            }
            _ => {}
        }
        let requests = self.channels[self.ids[id].channel].change(|events| {
            events.retain(|event| event.id != id);
            let own = events.iter().filter(|event| event.listener == Some(id));
            Vec::from_iter(own.map(|event| event.id))
        });
        requests
            .into_iter()
            .for_each(|request| self.destroy_id(request));
        self.ids.remove(id);
    }

    fn is_taken(&self, end: Endpoint) -> bool {
        let mut owners = self.ids.values().filter(|id| id.owns_port);
        owners.any(|id| id.local.covers(end.address) || end.covers(id.local.address))
    }

    pub(super) fn bind(&mut self, id: IdKey, mut end: Endpoint) -> Result {
        self.expect(id, &[State::Idle])?;
        if end.address.port() == 0 {
            for _ in FIRST_FREE_PORT..=u16::MAX {
                end.address.set_port(FIRST_FREE_PORT | self.ports_taken);
                self.ports_taken = self.ports_taken.wrapping_add(1);
                if !self.is_taken(end) {
                    break;
                }
            }
        }
        require!(!self.is_taken(end), EADDRINUSE, "{} is in use", end.address);
        let id = &mut self.ids[id];
        (id.state, id.local, id.owns_port) = (State::Bound, end, true);
        Ok(())
    }

    pub(super) fn listen(&mut self, id: IdKey) -> Result {
        if self.ids[id].state == State::Idle {
            self.bind(id, Endpoint::UNKNOWN)?;
        }
        self.expect(id, &[State::Bound, State::Listening])?;
        self.enter(id, State::Listening);
        Ok(())
    }

    /// `endpoints` is the local and the remote endpoint, or `None` if the destination does not
    /// exist.
    pub(super) fn resolve_address(
        &mut self,
        id: IdKey,
        endpoints: Option<(Endpoint, Endpoint)>,
    ) -> Result {
        self.expect(id, &[State::Idle, State::Bound])?;
        let Some((mut local, remote)) = endpoints else {
            let event = Event::new(id, RDMA_CM_EVENT_ADDR_ERROR, -libc::EHOSTUNREACH);
            self.raise(self.ids[id].state, event);
            return Ok(());
        };
        if self.ids[id].state == State::Idle {
            self.bind(id, local)?;
        }
        local.address.set_port(self.ids[id].local.address.port());
        (self.ids[id].local, self.ids[id].remote) = (local, remote);
        self.raise(
            State::AddressResolved,
            Event::new(id, RDMA_CM_EVENT_ADDR_RESOLVED, 0),
        );
        Ok(())
    }

    pub(super) fn resolve_route(&mut self, id: IdKey) -> Result {
        self.expect(id, &[State::AddressResolved])?;
        self.raise(
            State::RouteResolved,
            Event::new(id, RDMA_CM_EVENT_ROUTE_RESOLVED, 0),
        );
        Ok(())
    }

    /// Whether the peer's kernel still has this end's queue number for another connection.
    fn is_stale(&self, id: IdKey) -> bool {
        let Id {
            local,
            remote,
            ours,
            ..
        } = self.ids[id];
        let remote_qp = RemoteQp {
            local_device: remote.device,
            remote_device: local.device,
            queue: ours.queue,
        };
        let live = self
            .ids
            .values()
            .filter(|id| id.is_live())
            .filter_map(Id::remote_qp);
        live.chain(self.time_waits.iter().map(|&(_, remote_qp)| remote_qp))
            .any(|known| known == remote_qp)
    }

    /// Sends a connection request. `their_psn` is the starting PSN of the server's new identifier.
    pub(super) fn connect(
        &mut self,
        id: IdKey,
        params: ConnParams,
        data: &[u8],
        their_psn: u32,
    ) -> Result {
        self.expect(id, &[State::RouteResolved])?;
        let data = padded(data, REQUEST_BYTES)?;
        self.ids[id].ours = params;
        let Id { local, remote, .. } = self.ids[id];
        let listens = |id: &Id| id.state == State::Listening && id.local.covers(remote.address);
        let Some((listener, _)) = self.ids.iter().find(|(_, id)| listens(id)) else {
            self.rejected(id, Reason::NoListener, vec![0; REJECTION_BYTES]);
            return Ok(());
        };
        if self.is_stale(id) {
            self.rejected(id, Reason::Stale, vec![0; REJECTION_BYTES]);
            return Ok(());
        }
        let request = self.create_id(self.ids[listener].channel);
        let server = &mut self.ids[request];
        (server.local, server.remote, server.theirs, server.peer) =
            (remote, local, Some(params), Some(id));
        server.ours = ConnParams {
            psn: their_psn,
            retry_count: params.retry_count,
            ..ConnParams::default()
        };
        self.ids[id].peer = Some(request);
        self.enter(id, State::Connecting);
        let event = Event::new(request, RDMA_CM_EVENT_CONNECT_REQUEST, 0);
        self.raise(
            State::Requested,
            Event {
                listener: Some(listener),
                params,
                data,
                ..event
            },
        );
        Ok(())
    }

    pub(super) fn accept(&mut self, id: IdKey, params: ConnParams, data: &[u8]) -> Result {
        self.expect(id, &[State::Requested])?;
        let data = padded(data, RESPONSE_BYTES)?;
        let ConnParams {
            psn, retry_count, ..
        } = self.ids[id].ours;
        let params = ConnParams {
            psn,
            retry_count,
            ..params
        };
        self.ids[id].ours = params;
        self.enter(id, State::Accepted);
        if self.is_stale(id) {
            // The client's kernel drops the response, and its program hears nothing.
            self.rejected(id, Reason::Stale, vec![0; REJECTION_BYTES]);
        } else if let Some(client) = self.peer(id, &[State::Connecting]) {
            self.ids[client].theirs = Some(params);
            let event = Event::new(client, RDMA_CM_EVENT_CONNECT_RESPONSE, 0);
            self.raise(
                State::Responded,
                Event {
                    params,
                    data,
                    ..event
                },
            );
        }
        Ok(())
    }

    pub(super) fn establish(&mut self, id: IdKey) -> Result {
        self.expect(id, &[State::Responded])?;
        self.enter(id, State::Established);
        if let Some(server) = self.peer(id, &[State::Accepted]) {
            self.raise(
                State::Established,
                Event::new(server, RDMA_CM_EVENT_ESTABLISHED, 0),
            );
        }
        Ok(())
    }

    pub(super) fn reject(&mut self, id: IdKey, data: &[u8]) -> Result {
        self.expect(id, &[State::Requested, State::Accepted, State::Responded])?;
        self.send_rejection(id, Reason::ConsumerDefined, padded(data, REJECTION_BYTES)?);
        Ok(())
    }

    fn send_rejection(&mut self, id: IdKey, reason: Reason, data: Vec<u8>) {
        use State::*;
        self.enter(id, Closed);
        if let Some(peer) = self.peer(id, &[Connecting, Responded, Requested, Accepted]) {
            self.rejected(peer, reason, data);
        }
    }

    fn rejected(&mut self, id: IdKey, reason: Reason, data: Vec<u8>) {
        let event = Event::new(id, RDMA_CM_EVENT_REJECTED, reason as i32);
        self.raise(State::Closed, Event { data, ..event });
    }

    pub(super) fn disconnect(&mut self, id: IdKey) -> Result {
        match self.ids[id].state {
            State::Established => self.enter(id, State::Disconnecting),
            State::Disconnected => self.enter(id, State::TimeWait),
            // The kernel returns success for a connection that has ended, or is not yet
            // established.
            _ if self.ids[id].theirs.is_some() => return Ok(()),
            _ => return Err(Refusal::new("the identifier has no connection")),
        }
        self.send_disconnect(id);
        Ok(())
    }

    /// Sends a disconnect request to a connected peer or, if the peer has asked first, the reply.
    fn send_disconnect(&mut self, id: IdKey) {
        let is_request = matches!(
            self.ids[id].state,
            State::Established | State::Disconnecting
        );
        let (from, to) = match is_request {
            true => (State::Established, State::Disconnected),
            false => (State::Disconnecting, State::TimeWait),
        };
        if let Some(peer) = self.peer(id, &[from]) {
            self.raise(to, Event::new(peer, RDMA_CM_EVENT_DISCONNECTED, 0));
        }
    }

    /// Handles the timeouts that have expired by `now`.
    pub(super) fn advance(&mut self, now: u64) {
        let due = |ids: &SlotMap<IdKey, Id>| {
            let deadlines = ids.iter().filter_map(|(key, id)| Some((id.deadline?, key)));
            deadlines.min().filter(|&(time, _)| time <= now)
        };
        while let Some((time, id)) = due(&self.ids) {
            self.now = time;
            match self.ids[id].state {
                State::TimeWait => self.raise(
                    State::Closed,
                    Event::new(id, RDMA_CM_EVENT_TIMEWAIT_EXIT, 0),
                ),
                State::Disconnecting => self.raise(
                    State::TimeWait,
                    Event::new(id, RDMA_CM_EVENT_DISCONNECTED, -libc::ETIMEDOUT),
                ),
                _ => {
                    self.send_rejection(id, Reason::Timeout, vec![0; REJECTION_BYTES]);
                    self.raise(
                        State::Closed,
                        Event::new(id, RDMA_CM_EVENT_UNREACHABLE, -libc::ETIMEDOUT),
                    );
                }
            }
        }
        self.now = now;
        while self.time_waits.front().is_some_and(|&(end, _)| end <= now) {
            self.time_waits.pop_front();
        }
    }
}
