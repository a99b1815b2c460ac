//! `--output`: the frames that the device sent, as a capture.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use dpa_wire::extension;
use flate2::{Compression, write::GzEncoder};

use super::capture::{Format, Writer};
use super::{Frame, Precision};
use crate::destination::{Destination, Protected};
use crate::stream;

const BUFFER: usize = 128 << 10;

/// A capture being written. Dropped without [`Output::commit`], it leaves a regular file as it was.
pub(crate) struct Output {
    writer: Writer<BufWriter<Encoder>>,
    destination: Destination,
    reader_left: bool,
}

impl Output {
    /// Refuses a name that asks for a format other than pcap or pcapng, gzipped or not.
    pub(crate) fn check_format(path: &Path) -> Result<()> {
        let name = path.to_string_lossy();
        let stem = extension::strip(&name, "gz").unwrap_or(&name);
        extension::check(Path::new(stem), extension::CAPTURE)
            .map_err(|error| anyhow!("cannot write {name}: {error}, with or without .gz"))
    }

    /// Starts a capture at `path`. The name's ending chooses pcapng and gzip.
    pub(crate) fn create(
        path: &Path,
        precision: Precision,
        protected: &[Protected],
    ) -> Result<Self> {
        let (destination, file) = Destination::open(path, protected)?;
        let name = destination.name.as_str();
        ensure!(
            !file.file().is_terminal(),
            "{name} is a terminal: send the capture to a file or a pipe"
        );
        let (encoder, stem) = match extension::strip(name, "gz") {
            Some(stem) => (
                Encoder::Gzip(Box::new(GzEncoder::new(file, Compression::fast()))),
                stem,
            ),
            None => (Encoder::Plain(file), name),
        };
        let format = Format::for_name(stem, precision);
        let writer = Writer::new(BufWriter::with_capacity(BUFFER, encoder), format);
        Ok(Self {
            writer: writer.with_context(|| destination.cannot_write())?,
            destination,
            reader_left: false,
        })
    }

    pub(crate) fn is_stdout(&self) -> bool {
        self.destination.is_stdout
    }

    /// Whether the output is a pipe that nobody reads any more.
    pub(crate) fn reader_left(&self) -> bool {
        self.reader_left
    }

    #[inline]
    pub(crate) fn write(&mut self, frame: Frame<'_>) -> Result<()> {
        self.writer
            .write(frame)
            .or_else(|error| self.note_broken_pipe(error))
    }

    /// Writes out the buffer, so that a live reader sees the frames.
    pub(crate) fn flush(&mut self) -> Result<()> {
        self.writer
            .get_mut()
            .flush()
            .or_else(|error| self.note_broken_pipe(error))
    }

    /// Finishes the capture and puts it in place.
    pub(crate) fn commit(mut self) -> Result<()> {
        self.flush()?;
        if let Encoder::Gzip(encoder) = self.writer.get_mut().get_mut() {
            encoder
                .try_finish()
                .or_else(|error| self.note_broken_pipe(error))?;
        }
        self.destination.commit()
    }

    #[cold]
    fn note_broken_pipe(&mut self, error: io::Error) -> Result<()> {
        stream::ignore_broken_pipe(error).with_context(|| self.destination.cannot_write())?;
        self.reader_left = true;
        Ok(())
    }
}

enum Encoder {
    Plain(stream::Writer),
    Gzip(Box<GzEncoder<stream::Writer>>),
}

impl Encoder {
    fn writer(&mut self) -> &mut dyn Write {
        match self {
            Self::Plain(file) => file,
            Self::Gzip(encoder) => encoder,
        }
    }
}

impl Write for Encoder {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.writer().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.writer().flush()
    }
}
