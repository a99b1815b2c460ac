//! `--input`: a capture in a file or a pipe, as a source of frames.

use std::cell::Cell;
use std::fs::{File, Metadata};
use std::io::{self, IsTerminal, Read};
use std::os::fd::AsFd;
use std::path::Path;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use super::capture::{Error, Reader};
use super::{Next, Precision, Source};
use crate::{stop, stream};

/// A capture being read.
pub(crate) struct Input {
    name: String,
    reader: Reader<'static>,
    metadata: Metadata,
    bytes_read: Rc<Cell<u64>>,
}

impl Input {
    /// Opens `path`, or standard input for `-`, and reads the capture's header.
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let (name, file) = if path == Path::new("-") {
            ensure!(
                !io::stdin().is_terminal(),
                "standard input is a terminal: pipe a capture in, or name a file"
            );
            (
                "standard input".to_owned(),
                io::stdin().as_fd().try_clone_to_owned().map(File::from),
            )
        } else {
            (path.display().to_string(), stream::open_to_read(path))
        };
        let file = file.with_context(|| format!("cannot open {name}"))?;
        let metadata = file
            .metadata()
            .with_context(|| format!("cannot examine {name}"))?;
        ensure!(!metadata.is_dir(), "{name} is a directory, not a capture");
        let bytes_read = Rc::default();
        let file = PolledFile {
            file,
            may_block: !metadata.is_file(),
            waited: Duration::ZERO,
            bytes_read: Rc::clone(&bytes_read),
        };
        let reader = match Reader::new(file) {
            Err(_) if !metadata.is_file() && stop::is_due() => {
                bail!("{name}: stopped while waiting for the capture's header")
            }
            outcome => outcome.with_context(|| name.clone())?,
        };
        Ok(Self {
            name,
            reader,
            metadata,
            bytes_read,
        })
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// Identifies the file, so that no output overwrites it.
    pub(crate) fn metadata(&self) -> &Metadata {
        &self.metadata
    }
}

impl Source for Input {
    fn next(&mut self) -> Result<Next<'_>> {
        match self.reader.next_frame() {
            Ok(frame) => Ok(frame.map_or(Next::End, Next::Frame)),
            Err(Error::NotYet) => Ok(Next::Idle),
            Err(error) => Err(error).with_context(|| self.name.clone()),
        }
    }

    fn progress(&self) -> Option<f64> {
        self.metadata
            .is_file()
            .then(|| self.bytes_read.get() as f64 / self.metadata.len().max(1) as f64)
    }

    fn precision(&self) -> Precision {
        self.reader.precision()
    }

    fn notices(&self) -> Vec<String> {
        let mut tally = self.reader.tally();
        // Stopping may end a pipe in mid-record, which does not mean that the capture is truncated.
        tally.cut_off &= !stop::is_due();
        tally.notes(&self.name)
    }
}

/// Counts the bytes read, for the progress bar. An idle pipe reads as ended once the run should stop.
/// It gives `WouldBlock` after each [`stop::POLL_INTERVAL`] of waiting, so that the frames read so far get handled.
struct PolledFile {
    file: File,
    may_block: bool,
    waited: Duration,
    bytes_read: Rc<Cell<u64>>,
}

impl Read for PolledFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.may_block {
            let started = Instant::now();
            let is_ready = stream::wait_readable(&self.file, stop::POLL_INTERVAL)?;
            self.waited += started.elapsed();
            if !is_ready && stop::is_due() {
                return Ok(0);
            }
            if !is_ready || self.waited >= stop::POLL_INTERVAL {
                self.waited = Duration::ZERO;
                return Err(io::ErrorKind::WouldBlock.into());
            }
        }
        let length = self.file.read(buffer)?;
        self.bytes_read.set(self.bytes_read.get() + length as u64);
        Ok(length)
    }
}
