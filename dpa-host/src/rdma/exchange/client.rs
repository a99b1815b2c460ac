//! The side that asks for a link. Each step is a type.

use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use super::channel::Channel;
use super::message::Message;
use super::{ExchangeError, Offer};

/// A request that is on its way.
#[derive(Debug)]
pub struct Client {
    channel: Channel,
    timeout: Duration,
}

impl Client {
    /// Connects to `server` and makes `offer`. `timeout` bounds this step, and the next.
    ///
    /// # Errors
    ///
    /// If the server cannot be reached, or the offer is not valid.
    pub fn request(
        server: SocketAddr,
        offer: &Offer,
        timeout: Duration,
    ) -> Result<Self, ExchangeError> {
        let stream = TcpStream::connect_timeout(&server, timeout)
            .map_err(|error| ExchangeError::Connect(server, error))?;
        let mut channel = Channel::new(stream)?;
        channel.send(&Message::Request(offer.clone()))?;
        Ok(Self { channel, timeout })
    }

    /// Waits for the server to accept.
    ///
    /// # Errors
    ///
    /// If it refuses, hangs up, sends nonsense or says nothing in time.
    pub fn answer(mut self) -> Result<Accepted, ExchangeError> {
        match self.channel.receive(self.timeout)? {
            Some(Message::Accept(offer)) => Ok(Accepted {
                channel: self.channel,
                offer,
            }),
            Some(Message::Refuse(reason)) => Err(ExchangeError::Refused(reason)),
            Some(_) => Err(ExchangeError::Malformed("it is not an answer")),
            None => Err(ExchangeError::TimedOut(self.timeout)),
        }
    }
}

/// A request that the server has accepted. Its queue pair is ready to receive.
#[derive(Debug)]
pub struct Accepted {
    channel: Channel,
    offer: Offer,
}

impl Accepted {
    /// The server's offer.
    pub fn offer(&self) -> &Offer {
        &self.offer
    }

    /// Tells the server that this side's queue pair is ready to receive.
    ///
    /// # Errors
    ///
    /// If the server has given up waiting.
    pub fn confirm(self) -> Result<Connection, ExchangeError> {
        let mut connection = Connection(self.channel);
        if connection.wait_for_disconnect(Duration::ZERO)? {
            return Err(ExchangeError::Closed);
        }
        connection.0.send(&Message::Ready)?;
        Ok(connection)
    }
}

/// An established link. Dropping it tells the server that the link is over.
#[derive(Debug)]
pub struct Connection(Channel);

impl Connection {
    /// Waits at most `timeout` for the server to end the link, and says whether it has.
    ///
    /// # Errors
    ///
    /// If the server gave a reason, or sent anything else.
    pub fn wait_for_disconnect(&mut self, timeout: Duration) -> Result<bool, ExchangeError> {
        match self.0.receive(timeout) {
            Ok(None) => Ok(false),
            Err(ExchangeError::Closed) => Ok(true),
            Ok(Some(Message::Refuse(reason))) => Err(ExchangeError::Refused(reason)),
            Ok(Some(_)) => Err(ExchangeError::Malformed("it came out of turn")),
            Err(error) => Err(error),
        }
    }
}
