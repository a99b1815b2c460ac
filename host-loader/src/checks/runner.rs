//! Running something that may hang, and that says why it failed only by printing.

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

/// The most lines of the libraries' that a check keeps. The first say the most.
const KEPT_LINES: usize = 8;

/// An error that proves nothing about the card.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Inconclusive(pub(crate) String);

/// A lack that most programs can live with.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Warning(pub(crate) String);

/// Makes attempts one after another, until one does not end.
pub(crate) struct CheckRunner {
    limit: Duration,
    /// That which still runs, and may hold the libraries' locks.
    hung_check: Option<&'static str>,
}

impl CheckRunner {
    /// Far longer than any step takes, a call that times out included.
    pub(crate) const LIMIT: Duration = Duration::from_secs(30);

    pub(crate) fn new(limit: Duration) -> Self {
        Self {
            limit,
            hung_check: None,
        }
    }

    /// Runs `work`, which gives the detail of a success. It has a thread of its own, since nothing can
    /// interrupt a call of libflexio.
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

/// A drop cannot return an error, so `dpa-host` only logs an object that would not be destroyed.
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

/// While it lives, standard output and standard error go to a file.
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

    /// Gives the text without its colours.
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
        // SAFETY: null stands for every stream. C buffers what it prints to a file.
        unsafe { libc::fflush(std::ptr::null_mut()) };
        // There is nowhere left to tell of a failure.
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
