//! What `doctor` and `selftest` share: their options, checks with a time limit, and how a result is
//! shown.

mod redact;
mod runner;
mod target;

use std::fmt::Write;

use anyhow::Result;
use serde::Serialize;

pub(crate) use runner::{CheckRunner, Inconclusive, Warning};
pub(crate) use target::{PROGRAM, Simulated, Target, firmware_of, sysfs_of};

use crate::loading::LoadArgs;
use crate::terminal::{self, BAD, DIM, GOOD, WARN};
use crate::text::printable;

// The options that both commands take.
#[derive(clap::Args)]
pub(crate) struct CommonArgs {
    /// Print one JSON object
    #[arg(long)]
    pub(crate) json: bool,
    #[command(flatten)]
    pub(crate) load: LoadArgs,
    #[command(flatten)]
    pub(crate) simulated: Simulated,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Outcome {
    Passed,
    /// Something is amiss that need not stop a program.
    Warning,
    /// The check shows neither that the assumptions hold nor that they do not.
    Inconclusive,
    Failed,
    Skipped,
}

#[derive(Serialize)]
pub(crate) struct Check {
    pub(crate) name: &'static str,
    pub(crate) outcome: Outcome,
    pub(crate) detail: String,
    /// The ids of the assumptions in `docs/hardware.md` that the check rests on.
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    pub(crate) assumptions: &'static [&'static str],
    pub(crate) remedies: Vec<String>,
    /// What the libraries printed, unless the check passed.
    pub(crate) library_output: Vec<String>,
}

impl Check {
    pub(crate) fn new(name: &'static str, outcome: Outcome, detail: impl Into<String>) -> Self {
        Self {
            name,
            outcome,
            detail: detail.into(),
            assumptions: &[],
            remedies: Vec::new(),
            library_output: Vec::new(),
        }
    }

    pub(crate) fn remedy(mut self, remedy: impl Into<String>) -> Self {
        self.remedies.push(remedy.into());
        self
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.outcome == Outcome::Failed
    }

    /// Prints the result, unless the report is to be JSON.
    pub(crate) fn show(&self, json: bool) -> Result<()> {
        let (style, word) = match self.outcome {
            Outcome::Passed => (GOOD, "ok"),
            Outcome::Warning => (WARN, "warning"),
            Outcome::Inconclusive => (WARN, "inconclusive"),
            Outcome::Failed => (BAD, "FAILED"),
            Outcome::Skipped => (DIM, "skipped"),
        };
        let mut text = format!(
            "  {:<13} {style}{word:<7}{style:#} {}",
            self.name,
            printable(&self.detail)
        );
        let mut add = |label: &str, line: &str| {
            write!(text, "\n{:16}{DIM}{label}:{DIM:#} {}", "", printable(line))
        };
        self.library_output
            .iter()
            .try_for_each(|line| add("printed", line))?;
        if matches!(self.outcome, Outcome::Failed | Outcome::Inconclusive)
            && !self.assumptions.is_empty()
        {
            add("in doubt", &self.assumptions.join(", "))?;
        }
        self.remedies
            .iter()
            .try_for_each(|remedy| add("help", remedy))?;
        if json { Ok(()) } else { terminal::out(text) }
    }
}
