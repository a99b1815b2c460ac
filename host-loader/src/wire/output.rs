//! `--output`: a capture that takes the place of an existing file only once the run has succeeded.

use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, BufWriter, ErrorKind, IsTerminal, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use flate2::{Compression, write::GzEncoder};
use tempfile::TempPath;

use super::capture::{Format, Writer};
use super::{Frame, Precision};

const BUFFER: usize = 128 << 10;
/// As many as Linux follows.
const MAX_LINKS: usize = 40;

/// A file that the run reads, and so must not write.
pub(crate) struct Protected {
    /// What it is to the user, such as "the input".
    pub(crate) role: &'static str,
    pub(crate) metadata: Metadata,
}

/// A capture being written. Dropped without [`Output::commit`], it leaves a regular file as it was.
pub(crate) struct Output {
    name: String,
    writer: Writer<BufWriter<Encoder>>,
    replacement: Option<Replacement>,
    is_stdout: bool,
    reader_left: bool,
}

/// A new file beside the one whose place it will take.
struct Replacement {
    temporary: TempPath,
    target: PathBuf,
}

impl Output {
    /// Starts a capture at `path`, or on standard output for `-`. The name's ending chooses pcapng and gzip.
    pub(crate) fn create(path: &Path, precision: Precision, protected: &[Protected]) -> Result<Self> {
        let dash = path == Path::new("-");
        let name = if dash { "standard output".to_owned() } else { path.display().to_string() };
        let cannot_write = || format!("cannot write {name}");

        let stdout = File::from(io::stdout().as_fd().try_clone_to_owned().with_context(cannot_write)?);
        let stdout_metadata = stdout.metadata().with_context(cannot_write)?;
        let existing = match if dash { stdout.metadata() } else { fs::metadata(path) } {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            other => Some(other.with_context(cannot_write)?),
        };
        // One socket can be both standard input and output, and anything can share /dev/null.
        let stored = existing.as_ref().filter(|file| !file.file_type().is_socket());
        if let Some(clash) = protected.iter().find(|it| stored.is_some_and(|file| same_file(file, &it.metadata))) {
            bail!("{name} is the same file as {}, which is never overwritten: choose another output", clash.role);
        }
        let is_stdout = dash || existing.as_ref().is_some_and(|file| same_file(file, &stdout_metadata));

        let (file, replacement) =
            if is_stdout { (stdout, None) } else { open(path, existing.as_ref()).with_context(cannot_write)? };
        ensure!(!file.is_terminal(), "{name} is a terminal: send the capture to a file or a pipe");

        let (encoder, stem) = match name.strip_suffix(".gz") {
            Some(stem) => (Encoder::Gzip(Box::new(GzEncoder::new(file, Compression::fast()))), stem),
            None => (Encoder::Plain(file), name.as_str()),
        };
        let format = if stem.ends_with(".pcapng") { Format::Pcapng } else { Format::Pcap(precision) };
        let writer = Writer::new(BufWriter::with_capacity(BUFFER, encoder), format).with_context(cannot_write)?;
        Ok(Self { name, writer, replacement, is_stdout, reader_left: false })
    }

    /// Whether the capture has standard output to itself, so that nothing else may be printed there.
    pub(crate) fn is_stdout(&self) -> bool {
        self.is_stdout
    }

    /// Whether the output is a pipe that nobody reads any more.
    pub(crate) fn reader_left(&self) -> bool {
        self.reader_left
    }

    #[inline]
    pub(crate) fn write(&mut self, frame: Frame<'_>) -> Result<()> {
        self.writer.write(frame).or_else(|error| self.excuse(error))
    }

    /// Hands what is buffered to whoever is watching.
    pub(crate) fn flush(&mut self) -> Result<()> {
        self.writer.get_mut().flush().or_else(|error| self.excuse(error))
    }

    /// Finishes the capture and puts it in place.
    pub(crate) fn commit(mut self) -> Result<()> {
        self.flush()?;
        if let Encoder::Gzip(encoder) = self.writer.get_mut().get_mut() {
            encoder.try_finish().or_else(|error| self.excuse(error))?;
        }
        drop(self.writer.into_inner());
        let Some(Replacement { temporary, target }) = self.replacement else { return Ok(()) };
        temporary.persist(target).map_err(|failed| failed.error).with_context(|| format!("cannot write {}", self.name))
    }

    /// A reader such as `tcpdump -c 10` may leave when it has seen enough; anything else is an error.
    #[cold]
    fn excuse(&mut self, error: io::Error) -> Result<()> {
        if error.kind() != ErrorKind::BrokenPipe {
            return Err(error).with_context(|| format!("cannot write {}", self.name));
        }
        self.reader_left = true;
        Ok(())
    }
}

fn same_file(a: &Metadata, b: &Metadata) -> bool {
    (a.dev(), a.ino()) == (b.dev(), b.ino()) && !a.file_type().is_char_device()
}

fn open(path: &Path, existing: Option<&Metadata>) -> io::Result<(File, Option<Replacement>)> {
    if let Some(metadata) = existing {
        // Opening also proves that we may write a regular file, which a rename would not ask.
        let file = File::options().write(true).open(path)?;
        if !metadata.is_file() {
            return Ok((file, None));
        }
    } else if path.as_os_str().as_encoded_bytes().ends_with(b"/") {
        return Err(ErrorKind::IsADirectory.into());
    }
    let Some(target) = follow_links(path)? else { return Ok((File::create(path)?, None)) };
    let directory = target.parent().ok_or(ErrorKind::IsADirectory)?;
    let new_file = |path: &Path| File::options().write(true).create_new(true).open(path);
    let (file, temporary) = tempfile::Builder::new().prefix(".host-loader-").make_in(directory, new_file)?.into_parts();
    if let Some(metadata) = existing {
        // Only root may give a file away; for anyone else the new file is theirs.
        let _ = std::os::unix::fs::fchown(&file, Some(metadata.uid()), Some(metadata.gid()));
        file.set_permissions(Permissions::from_mode(metadata.mode() & 0o777))?;
    }
    Ok((file, Some(Replacement { temporary, target })))
}

/// The file that `path` leads to, existing or not, so that a symbolic link stays a link.
/// `None` if it is somebody's open descriptor, as with `/dev/fd/3`, which a rename would part from its file.
fn follow_links(path: &Path) -> io::Result<Option<PathBuf>> {
    let mut path = std::path::absolute(path)?;
    for _ in 0..MAX_LINKS {
        let Ok(destination) = fs::read_link(&path) else { break };
        path.pop();
        if path.canonicalize()?.starts_with("/proc") {
            return Ok(None);
        }
        path.push(destination);
    }
    Ok(Some(path))
}

enum Encoder {
    Plain(File),
    Gzip(Box<GzEncoder<File>>),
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
