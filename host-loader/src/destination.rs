//! Where a result is written. A regular file is replaced only when the result is whole, and an input never is.

use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use dpa_wire::extension;
use tempfile::TempPath;

use crate::app::App;
use crate::stream::{self, FirstError, Writer};

/// As many as Linux follows.
const MAX_LINKS: usize = 40;

/// A file that the command reads, and so must not write.
pub(crate) struct Protected {
    /// What it is to the user, such as "the input".
    pub(crate) role: &'static str,
    pub(crate) metadata: Metadata,
}

impl Protected {
    /// `None` for an example, which has no file.
    pub(crate) fn program(app: &App) -> Option<Self> {
        Some(Self {
            role: "the program",
            metadata: app.file.clone()?,
        })
    }

    /// `None` if there is no such file, and so nothing to lose.
    pub(crate) fn at(role: &'static str, path: Option<&Path>) -> Option<Self> {
        Some(Self {
            role,
            metadata: path?.metadata().ok()?,
        })
    }
}

/// Dropped without [`Destination::commit`], it leaves a regular file as it was.
pub(crate) struct Destination {
    pub(crate) name: String,
    /// Whether it is standard output, under any name, so that nothing else may be printed there.
    pub(crate) is_stdout: bool,
    replacement: Option<Replacement>,
    write_error: FirstError,
}

/// A temporary file in the target's directory, to be renamed over the target.
struct Replacement {
    temporary: TempPath,
    target: PathBuf,
}

impl Destination {
    /// Opens `path`, or standard output for `-`, and gives the file to write to.
    pub(crate) fn open(path: &Path, protected: &[Protected]) -> Result<(Self, Writer)> {
        let dash = path == Path::new("-");
        let name = if dash {
            "standard output".to_owned()
        } else {
            path.display().to_string()
        };
        let cannot_write = || format!("cannot write {name}");

        let stdout = File::from(
            io::stdout()
                .as_fd()
                .try_clone_to_owned()
                .with_context(cannot_write)?,
        );
        let stdout_metadata = stdout.metadata().with_context(cannot_write)?;
        let existing = match if dash {
            stdout.metadata()
        } else {
            fs::metadata(path)
        } {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            other => Some(other.with_context(cannot_write)?),
        };
        // One socket can be both standard input and standard output.
        let stored = existing
            .as_ref()
            .filter(|file| !file.file_type().is_socket());
        if let Some(clash) = protected
            .iter()
            .find(|it| stored.is_some_and(|file| same_file(file, &it.metadata)))
        {
            bail!(
                "{name} is the same file as {}, which is never overwritten: choose another name",
                clash.role
            );
        }
        let is_stdout = dash
            || existing
                .as_ref()
                .is_some_and(|file| same_file(file, &stdout_metadata));
        let (file, replacement) = if is_stdout {
            (stdout, None)
        } else {
            open(path, existing.as_ref()).with_context(cannot_write)?
        };
        let write_error = FirstError::default();
        let file = Writer::new(file, write_error.clone()).with_context(cannot_write)?;
        Ok((
            Self {
                name,
                is_stdout,
                replacement,
                write_error,
            },
            file,
        ))
    }

    /// Context for an error in writing the file.
    pub(crate) fn cannot_write(&self) -> String {
        format!("cannot write {}", self.name)
    }

    /// Puts what was written in place, unless a write has failed. The writer has reported that.
    pub(crate) fn commit(mut self) -> Result<()> {
        let replacement = self
            .replacement
            .take()
            .filter(|_| self.write_error.get().is_none());
        let Some(Replacement { temporary, target }) = replacement else {
            return Ok(());
        };
        temporary
            .persist(target)
            .map_err(|failed| failed.error)
            .with_context(|| self.cannot_write())
    }
}

/// Refuses an output whose name asks for a format other than the `supported` ones.
pub(crate) fn check_format(path: Option<&Path>, supported: &'static [&'static str]) -> Result<()> {
    let Some(path) = path else { return Ok(()) };
    extension::check(path, supported).with_context(|| format!("cannot write {}", path.display()))
}

/// False for character devices, since any number of outputs may go to `/dev/null`.
fn same_file(a: &Metadata, b: &Metadata) -> bool {
    (a.dev(), a.ino()) == (b.dev(), b.ino()) && !a.file_type().is_char_device()
}

fn open(path: &Path, existing: Option<&Metadata>) -> io::Result<(File, Option<Replacement>)> {
    if let Some(metadata) = existing {
        // Opening also checks write permission on a regular file, which a rename would bypass.
        let file = stream::open_to_write(path)?;
        if !metadata.is_file() {
            return Ok((file, None));
        }
    } else if path.as_os_str().as_encoded_bytes().ends_with(b"/") {
        return Err(ErrorKind::IsADirectory.into());
    }
    let Some(target) = follow_links(path)? else {
        return Ok((File::create(path)?, None));
    };
    let directory = target.parent().ok_or(ErrorKind::IsADirectory)?;
    let new_file = |path: &Path| File::options().write(true).create_new(true).open(path);
    let (file, temporary) = tempfile::Builder::new()
        .prefix(".host-loader-")
        .make_in(directory, new_file)?
        .into_parts();
    if let Some(metadata) = existing {
        // Only root may give a file away; for anyone else the new file is theirs.
        let _ = std::os::unix::fs::fchown(&file, Some(metadata.uid()), Some(metadata.gid()));
        file.set_permissions(Permissions::from_mode(metadata.mode() & 0o777))?;
    }
    Ok((file, Some(Replacement { temporary, target })))
}

/// The file that `path` leads to, existing or not, so that a symbolic link stays a link.
/// `None` for a link in `/proc`, such as `/dev/fd/3`: after a rename, that descriptor would still have the old file.
fn follow_links(path: &Path) -> io::Result<Option<PathBuf>> {
    let mut path = std::path::absolute(path)?;
    for _ in 0..MAX_LINKS {
        let Ok(destination) = fs::read_link(&path) else {
            break;
        };
        path.pop();
        if path.canonicalize()?.starts_with("/proc") {
            return Ok(None);
        }
        path.push(destination);
    }
    Ok(Some(path))
}
