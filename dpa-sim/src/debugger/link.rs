//! The socket. Whoever connects controls the device process, so it is on loopback only.

use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::time::Duration;

/// How often a wait for gdb asks whether to give up.
const CANCEL_POLL_INTERVAL: Duration = Duration::from_millis(20);

type IsCancelled = Box<dyn Fn() -> bool + Send>;

pub(crate) struct Listener {
    socket: TcpListener,
    is_cancelled: IsCancelled,
}

pub(super) struct Link {
    stream: BufReader<TcpStream>,
    /// gdbstub writes a byte at a time.
    outgoing: Vec<u8>,
    is_cancelled: IsCancelled,
}

impl Listener {
    pub(super) fn bind(port: u16, is_cancelled: IsCancelled) -> io::Result<Self> {
        let socket = TcpListener::bind((Ipv4Addr::LOCALHOST, port))?;
        socket.set_nonblocking(true)?;
        Ok(Self {
            socket,
            is_cancelled,
        })
    }

    pub(super) fn address(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }

    /// Takes one connection, and closes the port. `None` if that failed or the wait was cancelled.
    pub(super) fn accept(self) -> Option<Link> {
        let stream = loop {
            match self.socket.accept() {
                Err(_) if (self.is_cancelled)() => return None,
                Err(error) if is_transient(&error) => std::thread::sleep(CANCEL_POLL_INTERVAL),
                outcome => break outcome,
            }
        };
        let stream = stream.and_then(|(stream, _)| {
            stream.set_nonblocking(false)?;
            stream.set_nodelay(true)?;
            stream.set_read_timeout(Some(CANCEL_POLL_INTERVAL))?;
            Ok(stream)
        });
        let stream = stream.inspect_err(|error| log::warn!("gdb could not connect: {error}"));
        Some(Link {
            stream: BufReader::new(stream.ok()?),
            outgoing: Vec::new(),
            is_cancelled: self.is_cancelled,
        })
    }
}

impl Link {
    /// Waits for a byte. `None` if gdb has gone, or the wait was cancelled.
    pub(super) fn read(&mut self) -> Option<u8> {
        self.send();
        let mut byte = [0];
        while !(self.is_cancelled)() {
            match self.stream.read(&mut byte) {
                Ok(1) => return Some(byte[0]),
                Err(error) if is_transient(&error) => {}
                _ => break,
            }
        }
        None
    }

    /// Sends what is queued, such as an acknowledgement. A broken link shows in the next read.
    pub(super) fn send(&mut self) {
        let _ = gdbstub::conn::Connection::flush(self);
    }

    /// Whether [`read`](Self::read) would return at once.
    pub(super) fn is_ready(&mut self) -> bool {
        let socket = self.stream.get_ref();
        let is_silent = || {
            socket.set_nonblocking(true)?;
            let peeked = socket.peek(&mut [0]);
            socket.set_nonblocking(false)?;
            io::Result::Ok(peeked.is_err_and(|error| is_transient(&error)))
        };
        !self.stream.buffer().is_empty() || !is_silent().unwrap_or(false)
    }

    /// Queues a line for gdb's console. gdb takes one only while it waits for a stop.
    pub(super) fn print(&mut self, text: &str) {
        for piece in format!("{text}\n").as_bytes().chunks(512) {
            let hex: String = piece.iter().map(|byte| format!("{byte:02x}")).collect();
            self.queue(&format!("O{hex}"));
        }
    }

    /// Queues a packet that gdbstub has no way to send.
    pub(super) fn queue(&mut self, packet: &str) {
        let checksum = packet.bytes().fold(0, u8::wrapping_add);
        self.outgoing
            .extend(format!("${packet}#{checksum:02x}").bytes());
    }
}

impl gdbstub::conn::Connection for Link {
    type Error = io::Error;

    fn write(&mut self, byte: u8) -> io::Result<()> {
        self.outgoing.push(byte);
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        let written = Write::write_all(self.stream.get_mut(), &self.outgoing);
        self.outgoing.clear();
        written
    }
}

fn is_transient(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::WouldBlock | ErrorKind::TimedOut | ErrorKind::Interrupted
    )
}
