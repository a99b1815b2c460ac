//! Commands for a trace, from a FIFO. It is read whenever the program waits, so no thread is needed.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, Mode};
use rustix::io::Errno;

use crate::{Error, Program, Result};

/// What a pipe holds by default. The limit keeps a writer that never ends from holding up a wait.
const MAX_READ_BYTES: u64 = 64 << 10;
/// How much of an unknown command a reply quotes.
const MAX_QUOTED_CHARS: usize = 32;

pub(crate) struct Control {
    fifo: File,
    /// Its path, if it was made here and so is to be removed.
    created: Option<PathBuf>,
    reply: Box<dyn FnMut(&str) + Send>,
}

impl Control {
    pub(super) fn open(path: &Path, reply: Box<dyn FnMut(&str) + Send>) -> Result<Self> {
        let (fifo, created) = open_fifo(path).map_err(|cause| {
            Error::Invalid(format!(
                "cannot take commands from {}: {cause}",
                path.display()
            ))
        })?;
        Ok(Self {
            fifo,
            created,
            reply,
        })
    }

    fn serve(&mut self, program: &Program) -> Result<()> {
        let mut bytes = Vec::new();
        if let Err(cause) = (&self.fifo).take(MAX_READ_BYTES).read_to_end(&mut bytes)
            && cause.kind() != io::ErrorKind::WouldBlock
        {
            let function = "reading the trace's FIFO";
            return Err(Error::System { function, cause });
        }
        // A short write to a pipe is never split, so a command arrives whole.
        let mut has_reported_unknown = false;
        for line in String::from_utf8_lossy(&bytes).lines() {
            for command in line.split_whitespace() {
                match command {
                    "start" => program.set_tracing(true)?,
                    "stop" => program.set_tracing(false)?,
                    "info" => {}
                    // A file that was sent here by mistake gets one reply, not one for each line.
                    _ if std::mem::replace(&mut has_reported_unknown, true) => break,
                    _ => {
                        let quoted = String::from_iter(command.chars().take(MAX_QUOTED_CHARS));
                        (self.reply)(&format!(
                            "there is no command {quoted:?}; there are: start, stop, info"
                        ));
                        break;
                    }
                }
                (self.reply)(&program.trace_info().to_string());
            }
        }
        Ok(())
    }
}

fn open_fifo(path: &Path) -> io::Result<(File, Option<PathBuf>)> {
    let path = std::path::absolute(path)?;
    let is_new = match rustix::fs::mkfifoat(CWD, &path, Mode::RUSR | Mode::WUSR) {
        Err(Errno::EXIST) => false,
        made => made.map(|()| true)?,
    };
    if !fs::metadata(&path)?.file_type().is_fifo() {
        return Err(io::Error::other("it exists, and is not a FIFO"));
    }
    // Opened for writing too, so that reads never see end-of-file when a shell closes its end.
    let fifo = File::options()
        .read(true)
        .write(true)
        .custom_flags(libc::O_NONBLOCK)
        .open(&path)?;
    Ok((fifo, is_new.then_some(path)))
}

impl Drop for Control {
    fn drop(&mut self) {
        let identity = |file: io::Result<fs::Metadata>| file.ok().map(|it| (it.dev(), it.ino()));
        // Someone may have put another file there since.
        if let Some(path) = &self.created
            && identity(fs::symlink_metadata(path)) == identity(self.fifo.metadata())
            && let Err(error) = fs::remove_file(path)
        {
            log::warn!("cannot remove {}: {error}", path.display());
        }
    }
}

impl Program {
    /// Runs the commands that have arrived. Returns whether more may come.
    pub(crate) fn serve_trace_commands(&self) -> Result<bool> {
        match self.collector().trace_control.try_lock() {
            Ok(mut control) => control
                .as_mut()
                .map_or(Ok(false), |it| it.serve(self).map(|()| true)),
            Err(std::sync::TryLockError::WouldBlock) => Ok(true),
            // The `reply` callback has panicked.
            Err(std::sync::TryLockError::Poisoned(_)) => Ok(false),
        }
    }
}
