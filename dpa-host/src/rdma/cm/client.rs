//! The side that asks for a link. Each step is a type.

use std::net::SocketAddr;
use std::time::Duration;

use flexio_sys::*;

use super::peer::{connection_parameters, device_of};
use super::{CmError, MAX_REQUEST_DATA, Peer, next_event, open, require_device, require_room};
use crate::objects::cm::{Event, Id};
use crate::rdma::{Init, QueuePair, ReadyToReceive, Reliable};
use crate::{Device, LinkLayer, QueueNumber};

/// A request that is on its way.
#[derive(Debug)]
pub struct Client {
    id: Id,
    server: SocketAddr,
    device: Device,
    layer: LinkLayer,
    queue: QueueNumber,
    timeout: Duration,
}

impl Client {
    /// Resolves the address and the route of `server`, and asks it for a link to `qp`. `timeout` bounds
    /// each part of this step, and the next.
    ///
    /// # Errors
    ///
    /// If RDMA-CM is missing, there is no route to the server, the route leads through another device
    /// than that of `qp`, or `private_data` is longer than [`MAX_REQUEST_DATA`].
    pub fn request(
        server: SocketAddr,
        qp: &QueuePair<Reliable, Init>,
        private_data: &[u8],
        timeout: Duration,
    ) -> Result<Self, CmError> {
        Self::request_from(None, server, qp, private_data, timeout)
    }

    /// As [`request`](Self::request), from `source` if there is one, rather than from the address
    /// that the routing table gives. That chooses among devices on one subnet. Its port may be 0.
    ///
    /// # Errors
    ///
    /// Also if no RDMA device has that address.
    pub fn request_from(
        source: Option<SocketAddr>,
        server: SocketAddr,
        qp: &QueuePair<Reliable, Init>,
        private_data: &[u8],
        timeout: Duration,
    ) -> Result<Self, CmError> {
        require_room(private_data, MAX_REQUEST_DATA)?;
        let device = device_of(qp)?;
        let (id, layer) = open(&device)?;
        if let Some(source) = source {
            id.bind(source)
                .map_err(|error| CmError::from_call(error, |cause| CmError::Bind(source, cause)))?;
            require_device(&id, &device, source)?;
        }
        let client = Self {
            id,
            server,
            device,
            layer,
            queue: qp.number(),
            timeout,
        };
        let (id, ip) = (&client.id, server.ip());

        id.resolve_address(server, timeout)
            .map_err(|error| CmError::from_call(error, |cause| CmError::NoAddress(ip, cause)))?;
        client.wait_for(RDMA_CM_EVENT_ADDR_RESOLVED)?;
        require_device(id, &client.device, server)?;
        id.resolve_route(timeout)
            .map_err(|error| CmError::from_call(error, |cause| CmError::NoRoute(ip, cause)))?;
        client.wait_for(RDMA_CM_EVENT_ROUTE_RESOLVED)?;
        id.connect(&connection_parameters(qp, private_data))?;
        Ok(client)
    }

    fn wait_for(&self, kind: rdma_cm_event_type) -> Result<Event, CmError> {
        match next_event(&self.id.channel, self.timeout)? {
            Some(event) if event.kind == kind => Ok(event),
            Some(event) => Err(CmError::from_event(event, self.server.ip())),
            None => Err(CmError::TimedOut(self.timeout)),
        }
    }

    /// Waits for the server to accept.
    ///
    /// # Errors
    ///
    /// If nobody listens, the server or its kernel refuses, or nothing comes in time.
    pub fn answer(self) -> Result<Accepted, CmError> {
        let response = self.wait_for(RDMA_CM_EVENT_CONNECT_RESPONSE)?;
        let peer = Peer::new(
            &self.id,
            response,
            &self.device,
            self.layer,
            Some(self.queue),
        )?;
        Ok(Accepted {
            id: self.id,
            server: self.server,
            peer,
        })
    }
}

/// A request that the server has accepted. Dropping it refuses the link after all.
#[derive(Debug)]
pub struct Accepted {
    id: Id,
    server: SocketAddr,
    peer: Peer,
}

impl Accepted {
    /// The server's end, to [connect](Peer::connect) the queue pair to.
    pub fn peer(&self) -> &Peer {
        &self.peer
    }

    /// Tells the server that `qp` is ready to receive.
    ///
    /// # Errors
    ///
    /// If the server has given up waiting, or `qp` is connected to another peer.
    pub fn confirm(self, qp: &QueuePair<Reliable, ReadyToReceive>) -> Result<Connection, CmError> {
        self.peer.link_attributes().require_on(qp)?;
        let outcome = self.id.establish();
        // The call's error says only that the state is wrong. The pending event has the cause.
        if outcome.is_err()
            && let Some(event) = next_event(&self.id.channel, Duration::ZERO)?
        {
            return Err(CmError::from_event(event, self.server.ip()).or_closed());
        }
        outcome?;
        Ok(Connection {
            id: Some(self.id),
            server: self.server,
        })
    }
}

/// An established link. Dropping it tells the server that the link is over.
#[derive(Debug)]
pub struct Connection {
    /// Until the link has ended.
    id: Option<Id>,
    server: SocketAddr,
}

impl Connection {
    /// Waits at most `timeout` for the server to end the link, and says whether it has.
    ///
    /// # Errors
    ///
    /// If the link has ended in another way, as when the device is removed.
    pub fn wait_for_disconnect(&mut self, timeout: Duration) -> Result<bool, CmError> {
        let Some(id) = &self.id else { return Ok(true) };
        let Some(event) = next_event(&id.channel, timeout)? else {
            return Ok(false);
        };
        self.disconnect();
        match CmError::from_event(event, self.server.ip()).or_closed() {
            CmError::Closed => Ok(true),
            error => Err(error),
        }
    }

    fn disconnect(&mut self) {
        if let Some(id) = self.id.take() {
            // It fails only if the link has ended already.
            let _ = id.disconnect();
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.disconnect();
    }
}
