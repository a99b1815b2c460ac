//! `--profile`: a table for the terminal, and a flame graph.

mod flame;
mod names;
mod table;
mod tree;

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::Path;

use anyhow::{Context, Result};
use dpa_sim::{FunctionCost, LineCost, Profile};
use serde::Serialize;

use crate::destination::{Destination, Protected};
use tree::Node;

/// A profile's sums. `--json` prints them under `profile`.
#[derive(Serialize)]
pub(crate) struct Sums {
    functions: Vec<FunctionCost>,
    lines: Vec<LineCost>,
}

impl Sums {
    pub(crate) fn of(profile: &Profile) -> Self {
        Self {
            functions: profile.functions(),
            lines: profile.lines(),
        }
    }
}

/// Where the flame graph goes.
pub(crate) struct ProfileFile {
    pub(crate) destination: Destination,
    file: File,
}

impl ProfileFile {
    pub(crate) fn open(path: &Path, protected: &[Protected]) -> Result<Self> {
        let (destination, file) = Destination::open(path, protected)?;
        Ok(Self { destination, file })
    }

    /// Writes SVG or, if the name ends in `.folded`, the text that other flame-graph tools read.
    pub(crate) fn write(&mut self, profile: &Profile, title: &str) -> Result<()> {
        let root = Node::of(profile);
        let text = if self.destination.name.ends_with(".folded") {
            root.folded()
        } else {
            flame::svg(&root, title)
        };
        match self.file.write_all(text.as_bytes()) {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
            outcome => outcome.with_context(|| self.destination.cannot_write()),
        }
    }
}
