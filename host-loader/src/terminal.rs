//! Everything that is printed goes through here: colour only where it is wanted, no panic on a closed pipe,
//! and no endless wait on a stalled one.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::sync::{LazyLock, OnceLock};

use anstream::{AutoStream, stream::RawStream};
use anstyle::{AnsiColor, Style};
use anyhow::{Context, Result};

use crate::stream::{self, FirstError};
use crate::text::printable;

pub(crate) const BOLD: Style = Style::new().bold();
pub(crate) const DIM: Style = Style::new().dimmed();
pub(crate) const GOOD: Style = AnsiColor::Green.on_default().bold();
pub(crate) const WARN: Style = AnsiColor::Yellow.on_default().bold();
pub(crate) const BAD: Style = AnsiColor::Red.on_default().bold();

/// The original standard output, once [`reserve_stdout`] has redirected descriptor 1.
static SAVED_STDOUT: OnceLock<File> = OnceLock::new();

/// Keeps standard output for [`out`]. libflexio prints its warnings there, which would corrupt a
/// report, so descriptor 1 now leads to standard error. Open any output file first, since it may
/// be `/dev/stdout`.
pub(crate) fn reserve_stdout() -> Result<()> {
    let reserve = || -> io::Result<()> {
        let stdout = io::stdout().as_fd().try_clone_to_owned()?;
        SAVED_STDOUT.get_or_init(|| stdout.into());
        Ok(rustix::stdio::dup2_stdout(io::stderr())?)
    };
    reserve().context("cannot redirect standard output")
}

/// Prints `text` and a line break on standard output. A reader that has left is no error.
pub(crate) fn out(text: impl Display) -> Result<()> {
    static FIRST_ERROR: LazyLock<FirstError> = LazyLock::new(FirstError::default);
    match SAVED_STDOUT.get() {
        Some(file) => file
            .try_clone()
            .and_then(|file| print(file, &FIRST_ERROR, text)),
        None => print(io::stdout(), &FIRST_ERROR, text),
    }
    .or_else(stream::ignore_broken_pipe)
    .context("cannot write to standard output")
}

/// Prints `text` and a line break on standard error. A failure is ignored: there is nowhere to report it.
pub(crate) fn err(text: impl Display) {
    let _ = try_err(text);
}

/// As [`err`], for text whose loss matters. A reader that has left is no error.
pub(crate) fn try_err(text: impl Display) -> Result<()> {
    static FIRST_ERROR: LazyLock<FirstError> = LazyLock::new(FirstError::default);
    print(io::stderr(), &FIRST_ERROR, text)
        .or_else(stream::ignore_broken_pipe)
        .context("cannot write to standard error")
}

fn print(
    file: impl RawStream + AsFd,
    first_error: &FirstError,
    text: impl Display,
) -> io::Result<()> {
    let mut line = AutoStream::new(Vec::new(), AutoStream::choice(&file));
    writeln!(line, "{text}")?;
    stream::Writer::new(file, first_error.clone())?.write_all(&line.into_inner())
}

pub(crate) fn json(value: &impl serde::Serialize) -> Result<()> {
    out(serde_json::to_string_pretty(value)?)
}

/// Tells the user of something that does not stop the command.
pub(crate) fn note(text: &str) {
    err(format_args!("{WARN}note:{WARN:#} {}", printable(text)));
}

/// Prints suggested fixes, after an error.
pub(crate) fn help(remedies: &[String]) {
    remedies
        .iter()
        .for_each(|remedy| err(format_args!("{BOLD}help:{BOLD:#} {remedy}")));
}

pub(crate) fn error(text: &str) {
    err(format_args!("{BAD}error:{BAD:#} {}", printable(text)));
}

/// Shows what the libraries log, such as why a C call failed.
pub(crate) fn show_logs() {
    struct Logger;

    impl log::Log for Logger {
        fn enabled(&self, metadata: &log::Metadata<'_>) -> bool {
            // gdbstub logs each optional packet that it ignores.
            let is_noise =
                metadata.target().starts_with("gdbstub") && metadata.level() > log::Level::Warn;
            metadata.level() <= log::max_level() && !is_noise
        }

        fn log(&self, record: &log::Record<'_>) {
            if !self.enabled(record.metadata()) {
                return;
            }
            let style = if record.level() <= log::Level::Warn {
                WARN
            } else {
                DIM
            };
            let level = record.level().as_str().to_lowercase();
            err(format_args!(
                "{style}{level}:{style:#} {}",
                printable(&record.args().to_string())
            ));
        }

        fn flush(&self) {}
    }

    if log::set_logger(&Logger).is_ok() {
        log::set_max_level(log::LevelFilter::Info);
    }
}
