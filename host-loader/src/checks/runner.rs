//! Runs checks with a time limit, and captures what they print. A C library call may hang, and may
//! explain a failure only on standard output or standard error.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use dpa_host::Cause;
use rustix::stdio::{dup2_stderr, dup2_stdout};

use super::redact::redact;
use super::{Check, Outcome};
use crate::exit;

/// The most lines of library output that a check keeps. The first lines are the most informative.
const KEPT_LINES: usize = 8;

/// An error that proves nothing about the card.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Inconclusive(pub(crate) String);

/// An error for a missing feature that most programs can do without.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Warning(pub(crate) String);

/// Runs checks one after another. Once one has timed out, the rest are skipped.
pub(crate) struct CheckRunner {
    limit: Duration,
    /// The check that timed out. Its thread still runs, and may hold the libraries' locks.
    hung_check: Option<&'static str>,
}

impl CheckRunner {
    /// Far longer than any check takes, even one in which a device call times out.
    pub(crate) const LIMIT: Duration = Duration::from_secs(30);

    pub(crate) fn new(limit: Duration) -> Self {
        Self {
            limit,
            hung_check: None,
        }
    }

    /// Runs `work`, which on success returns the text to show. It runs on a thread of its own,
    /// since nothing can interrupt a libflexio call.
    pub(crate) fn run(
        &mut self,
        name: &'static str,
        work: impl FnOnce() -> Result<String> + Send + 'static,
    ) -> Result<Check> {
        if let Some(hung_check) = self.hung_check {
            return Ok(Check::new(
                name,
                Outcome::Skipped,
                format!("`{hung_check}` still runs"),
            ));
        }
        let capture = Capture::start().context("cannot capture what the libraries print")?;
        let (sender, receiver) = mpsc::channel();
        thread::spawn(move || sender.send(work()));
        let result = receiver
            .recv_timeout(self.limit)
            .unwrap_or_else(|error| match error {
                RecvTimeoutError::Timeout => {
                    self.hung_check = Some(name);
                    Err(anyhow!("it did not end in {:?}", self.limit))
                }
                RecvTimeoutError::Disconnected => Err(anyhow!("the check itself panicked")),
            });
        let output = capture
            .finish()
            .context("cannot read back what the libraries printed")?;
        Ok(match result {
            Ok(detail) => success(name, detail, &output),
            Err(error) => failure(name, &error, &output),
        })
    }
}

/// The result of a check that succeeded: a pass, or a warning if its teardown failed. `Drop` cannot
/// return an error, so `dpa-host` only logs a failure to destroy an object.
fn success(name: &'static str, detail: String, output: &str) -> Check {
    let is_refusal =
        |line: &&str| line.starts_with("warn:") && line.contains(" failed with status ");
    let refusals: Vec<_> = output
        .lines()
        .filter(is_refusal)
        .take(KEPT_LINES)
        .map(redact)
        .collect();
    if refusals.is_empty() {
        return Check::new(name, Outcome::Passed, detail);
    }
    Check {
        library_output: refusals,
        ..Check::new(name, Outcome::Warning, detail + ", but teardown failed")
    }
}

fn failure(name: &'static str, error: &anyhow::Error, output: &str) -> Check {
    let outcome = if error.is::<Inconclusive>() {
        Outcome::Inconclusive
    } else if error.is::<Warning>() {
        Outcome::Warning
    } else {
        Outcome::Failed
    };
    let lines = output
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty());
    Check {
        remedies: exit::remedies(
            &Cause::named_in(output).map_or_else(|| exit::causes(error), |cause| vec![cause]),
        ),
        library_output: lines.take(KEPT_LINES).map(redact).collect(),
        ..Check::new(name, outcome, redact(&format!("{error:#}")))
    }
}

/// Redirects standard output and standard error to a temporary file, until it is dropped.
struct Capture {
    file: File,
    stdout: OwnedFd,
    stderr: OwnedFd,
}

impl Capture {
    fn start() -> io::Result<Self> {
        let capture = Self {
            file: tempfile::tempfile()?,
            stdout: io::stdout().as_fd().try_clone_to_owned()?,
            stderr: io::stderr().as_fd().try_clone_to_owned()?,
        };
        dup2_stdout(&capture.file)?;
        dup2_stderr(&capture.file)?;
        Ok(capture)
    }

    /// Ends the capture, and returns the text without colour codes.
    fn finish(self) -> io::Result<String> {
        let (mut file, mut bytes) = (self.file.try_clone()?, Vec::new());
        drop(self);
        file.rewind()?;
        file.take(1 << 20).read_to_end(&mut bytes)?;
        Ok(anstream::adapter::strip_str(&String::from_utf8_lossy(&bytes)).to_string())
    }
}

impl Drop for Capture {
    fn drop(&mut self) {
        // SAFETY: `fflush` accepts null, which means every stream. The flush is needed because C
        // buffers its output to a file.
        unsafe { libc::fflush(std::ptr::null_mut()) };
        // If this fails, there is no stream left to report the failure on.
        let _ = (dup2_stdout(&self.stdout), dup2_stderr(&self.stderr));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_check_that_hangs_fails_and_is_the_last() {
        let (_never_sent, receiver) = mpsc::channel::<String>();
        let mut runner = CheckRunner::new(Duration::from_millis(10));
        let hung = runner.run("copy", move || Ok(receiver.recv()?)).unwrap();
        assert_eq!(
            (hung.outcome, &*hung.detail),
            (Outcome::Failed, "it did not end in 10ms")
        );
        let next = runner.run("next", || unreachable!()).unwrap();
        assert_eq!(
            (next.outcome, &*next.detail),
            (Outcome::Skipped, "`copy` still runs")
        );
    }
}
