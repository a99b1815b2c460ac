//! Output to a pipe or a FIFO, written by a thread of its own. The card's lock is held while frames are
//! written, so a stalled reader would otherwise block the program's every call, and its exit.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use crate::process;

/// At exit, a reader that takes nothing for this long is given up. A reader may be slow to start, as
/// Wireshark is, and the libraries cannot tell whether the program was asked to stop.
const STALL_TIMEOUT: Duration = Duration::from_secs(10);

/// A file that is written directly, or a pipe whose writes are queued.
pub(crate) enum Output {
    File(File),
    Pipe(Arc<Queue>),
}

#[derive(Default)]
pub(crate) struct Queue {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// What the thread has yet to take.
    bytes: Vec<u8>,
    /// How many bytes the pipe has yet to take.
    backlog: usize,
    error: Option<io::Error>,
}

impl Output {
    /// `open` is for anything but a pipe. A FIFO's reader is not waited for.
    pub(crate) fn open(
        path: &Path,
        open: impl FnOnce(&Path) -> io::Result<File>,
    ) -> io::Result<Self> {
        if !path.metadata().is_ok_and(|it| it.file_type().is_fifo()) {
            return open(path).map(Self::File);
        }
        // Opened now if it has a reader, since the program may go on to redirect `/dev/stdout` or drop root.
        let pipe = match rustix::fs::open(
            path,
            OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC,
            Mode::empty(),
        ) {
            Err(Errno::NXIO) => None,
            opened => Some(File::from(opened?)),
        };
        let (path, queue) = (std::path::absolute(path)?, Arc::<Queue>::default());
        let this = Self::Pipe(queue.clone());
        process::spawn("dpa-sim output", move || {
            let Err(error) = queue.copy_to(pipe, &path);
            queue.state.lock().error = Some(error);
            queue.changed.notify_all();
        })?;
        Ok(this)
    }

    /// How many bytes wait for the reader.
    pub(crate) fn backlog(&self) -> usize {
        match self {
            Self::File(_) => 0,
            Self::Pipe(queue) => queue.state.lock().backlog,
        }
    }

    /// Waits until the reader has taken everything.
    pub(crate) fn drain(&self) -> io::Result<()> {
        let Self::Pipe(queue) = self else {
            return Ok(());
        };
        let mut state = queue.state.lock();
        while state.backlog != 0 {
            state.check()?;
            if queue
                .changed
                .wait_for(&mut state, STALL_TIMEOUT)
                .timed_out()
            {
                let cause = "the program exited while its reader was stalled, so it is incomplete";
                return Err(io::Error::new(ErrorKind::TimedOut, cause));
            }
        }
        Ok(())
    }
}

impl State {
    fn check(&self) -> io::Result<()> {
        let copy = |error: &io::Error| io::Error::new(error.kind(), error.to_string());
        self.error.as_ref().map(copy).map_or(Ok(()), Err)
    }
}

impl Queue {
    fn copy_to(&self, pipe: Option<File>, path: &Path) -> io::Result<std::convert::Infallible> {
        let mut pipe = pipe.map_or_else(|| File::options().write(true).open(path), Ok)?;
        rustix::fs::fcntl_setfl(&pipe, OFlags::empty())?;
        loop {
            let mut state = self.state.lock();
            self.changed
                .wait_while(&mut state, |state| state.bytes.is_empty());
            let bytes = std::mem::take(&mut state.bytes);
            drop(state);
            // In small pieces, so that `drain` sees a slow reader's progress.
            for piece in bytes.chunks(libc::PIPE_BUF) {
                pipe.write_all(piece)?;
                self.state.lock().backlog -= piece.len();
                self.changed.notify_all();
            }
        }
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let queue = match self {
            Self::File(file) => return file.write(bytes),
            Self::Pipe(queue) => queue,
        };
        let mut state = queue.state.lock();
        state.check()?;
        state.bytes.extend(bytes);
        state.backlog += bytes.len();
        queue.changed.notify_all();
        Ok(bytes.len())
    }

    /// Reports a failure of the thread, and does not wait.
    fn flush(&mut self) -> io::Result<()> {
        match self {
            Self::File(_) => Ok(()),
            Self::Pipe(queue) => queue.state.lock().check(),
        }
    }
}
