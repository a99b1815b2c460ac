//! Opening, reading and writing files that may be pipes. A wait for the other end never outlasts a
//! request to [stop](crate::stop).

use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{FileType, OFlags, fcntl_getfl, fstat};

use crate::stop;

/// Once the run should stop, a reader that takes nothing for this long is given up.
const STALL_TIMEOUT: Duration = Duration::from_secs(1);
/// Nothing tells a would-be writer that a FIFO has got a reader, so it tries this often.
const OPEN_RETRY: Duration = Duration::from_millis(10);

/// Does not wait for a FIFO's writer. Such a FIFO reads as ended until it has one, so call
/// [`wait_readable`] before each read.
pub(crate) fn open_to_read(path: &Path) -> io::Result<File> {
    File::options()
        .read(true)
        .custom_flags(libc::O_NONBLOCK)
        .open(path)
}

/// Reads `path` to its end, or to `limit` bytes.
pub(crate) fn read_up_to(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let (file, mut bytes) = (open_to_read(path)?, Vec::new());
    loop {
        if wait_readable(&file, stop::POLL_INTERVAL)? {
            match (&file)
                .take(limit - bytes.len() as u64)
                .read_to_end(&mut bytes)
            {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                outcome => return outcome.map(|_| bytes),
            }
        }
        if stop::is_due() {
            return Err(io::Error::other("stopped while waiting for its writer"));
        }
    }
}

/// Opens a file that exists, without truncating it. For a FIFO, it waits for a reader.
pub(crate) fn open_to_write(path: &Path) -> io::Result<File> {
    let is_fifo = path.metadata()?.file_type().is_fifo();
    let flags = if is_fifo { libc::O_NONBLOCK } else { 0 };
    loop {
        match File::options().write(true).custom_flags(flags).open(path) {
            Err(error) if is_fifo && error.raw_os_error() == Some(libc::ENXIO) => {}
            outcome => return outcome,
        }
        if stop::is_due() {
            return Err(io::Error::other("stopped while waiting for a reader"));
        }
        std::thread::sleep(OPEN_RETRY);
    }
}

/// Waits until `file` has something to read, a signal comes or `timeout` passes; true in the first case.
pub(crate) fn wait_readable(file: impl AsFd, timeout: Duration) -> io::Result<bool> {
    wait(file, PollFlags::IN, timeout)
}

fn wait(file: impl AsFd, event: PollFlags, timeout: Duration) -> io::Result<bool> {
    let timeout = Timespec::try_from(timeout).map_err(io::Error::other)?;
    match poll(&mut [PollFd::new(&file, event)], Some(&timeout)) {
        Ok(ready) => Ok(ready > 0),
        Err(rustix::io::Errno::INTR) => Ok(false),
        Err(errno) => Err(errno.into()),
    }
}

/// A reader such as `head` or `tcpdump -c 10` may leave when it has seen enough.
pub(crate) fn ignore_broken_pipe(error: io::Error) -> io::Result<()> {
    match error.kind() {
        ErrorKind::BrokenPipe => Ok(()),
        _ => Err(error),
    }
}

/// The first error of a [`Writer`], shared with whoever must know whether the file is whole.
pub(crate) type FirstError = Arc<OnceLock<io::Error>>;

/// An unbuffered writer that gives up on a stalled reader. After an error every write fails alike, so
/// that the file has no hole and nobody waits twice.
pub(crate) struct Writer<F = File> {
    file: F,
    /// Whether a write could block inside the kernel, where a request to stop does not reach it.
    may_block: bool,
    first_error: FirstError,
}

impl<F: AsFd> Writer<F> {
    pub(crate) fn new(file: F, first_error: FirstError) -> io::Result<Self> {
        let has_reader = match FileType::from_raw_mode(fstat(&file)?.st_mode) {
            FileType::Fifo | FileType::Socket => true,
            _ => file.as_fd().is_terminal(),
        };
        // An inherited descriptor cannot be made non-blocking: other processes share its flags.
        let may_block = has_reader && !fcntl_getfl(&file)?.contains(OFlags::NONBLOCK);
        Ok(Self {
            file,
            may_block,
            first_error,
        })
    }

    pub(crate) fn file(&self) -> &F {
        &self.file
    }

    fn write_some(&self, mut bytes: &[u8]) -> io::Result<usize> {
        if self.may_block {
            self.wait_writable()?;
            bytes = &bytes[..bytes.len().min(self.room())];
        }
        loop {
            match rustix::io::write(&self.file, bytes) {
                Err(rustix::io::Errno::AGAIN | rustix::io::Errno::INTR) => self.wait_writable()?,
                outcome => return Ok(outcome?),
            }
        }
    }

    /// How many bytes the file takes without blocking, given that it has polled as writable.
    fn room(&self) -> usize {
        match rustix::io::ioctl_fionread(&self.file) {
            Ok(0) => rustix::pipe::fcntl_getpipe_size(&self.file).unwrap_or(libc::PIPE_BUF),
            _ => libc::PIPE_BUF,
        }
    }

    fn wait_writable(&self) -> io::Result<()> {
        let mut stopping_since = None;
        while !wait(&self.file, PollFlags::OUT, stop::POLL_INTERVAL)? {
            if stop::is_due()
                && stopping_since.get_or_insert_with(Instant::now).elapsed() >= STALL_TIMEOUT
            {
                let cause = "stopped while its reader was stalled, so it is incomplete";
                return Err(io::Error::new(ErrorKind::TimedOut, cause));
            }
        }
        Ok(())
    }
}

impl<F: AsFd> Write for Writer<F> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let error = match self.first_error.get() {
            Some(error) => error,
            None => match self.write_some(bytes) {
                Ok(length) => return Ok(length),
                Err(error) => self.first_error.get_or_init(|| error),
            },
        };
        Err(io::Error::new(error.kind(), error.to_string()))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
