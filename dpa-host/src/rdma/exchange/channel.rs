//! Whole messages over a socket that never blocks.

use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};

use super::ExchangeError;
use super::message::Message;

#[derive(Debug)]
pub(super) struct Channel {
    stream: TcpStream,
    /// Bounded, since the socket is read only while this holds less than a whole message.
    received: Vec<u8>,
}

impl Channel {
    pub(super) fn new(stream: TcpStream) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        stream.set_nodelay(true)?;
        Ok(Self {
            stream,
            received: Vec::new(),
        })
    }

    pub(super) fn socket(&self) -> BorrowedFd<'_> {
        self.stream.as_fd()
    }

    /// All that a side ever sends fits the smallest socket buffer, so this need not wait.
    pub(super) fn send(&mut self, message: &Message) -> Result<(), ExchangeError> {
        self.stream
            .write_all(&message.encode()?)
            .map_err(from_socket)
    }

    /// The next message, if all of it has come.
    pub(super) fn try_receive(&mut self) -> Result<Option<Message>, ExchangeError> {
        let mut chunk = [0; 1024];
        loop {
            if let Some((message, len)) = Message::decode(&self.received)? {
                self.received.drain(..len);
                return Ok(Some(message));
            }
            match self.stream.read(&mut chunk) {
                Ok(0) => return Err(ExchangeError::Closed),
                Ok(len) => self.received.extend(&chunk[..len]),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(None),
                Err(error) => return Err(from_socket(error)),
            }
        }
    }

    /// The next message, if all of it comes in time.
    pub(super) fn receive(&mut self, timeout: Duration) -> Result<Option<Message>, ExchangeError> {
        let deadline = Deadline::after(timeout);
        loop {
            match (self.try_receive()?, deadline.left()) {
                (None, left) if !left.is_zero() => wait_for_input([self.socket()], left)?,
                (message, _) => return Ok(message),
            }
        }
    }
}

fn from_socket(error: io::Error) -> ExchangeError {
    match error.kind() {
        ErrorKind::ConnectionReset | ErrorKind::BrokenPipe => ExchangeError::Closed,
        _ => error.into(),
    }
}

/// Unlike an `Instant`, it can be any `Duration` away.
#[derive(Clone, Copy, Debug)]
pub(in crate::rdma) struct Deadline {
    start: Instant,
    pub(in crate::rdma) timeout: Duration,
}

impl Deadline {
    pub(in crate::rdma) fn after(timeout: Duration) -> Self {
        Self {
            start: Instant::now(),
            timeout,
        }
    }

    pub(in crate::rdma) fn left(self) -> Duration {
        self.timeout.saturating_sub(self.start.elapsed())
    }
}

/// Sleeps until one of `sockets` can be read, or for at most `timeout`. It may return early.
pub(in crate::rdma) fn wait_for_input<'a>(
    sockets: impl IntoIterator<Item = BorrowedFd<'a>>,
    timeout: Duration,
) -> io::Result<()> {
    let mut sockets: Vec<_> = sockets
        .into_iter()
        .map(|socket| PollFd::from_borrowed_fd(socket, PollFlags::IN))
        .collect();
    match rustix::event::poll(&mut sockets, Timespec::try_from(timeout).ok().as_ref()) {
        Ok(_) | Err(rustix::io::Errno::INTR) => Ok(()),
        Err(error) => Err(error.into()),
    }
}
