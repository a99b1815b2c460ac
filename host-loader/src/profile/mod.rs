//! `--profile`: a table for the terminal, and a flame graph.

mod flame;
mod names;
mod table;
mod tree;

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::Path;

use anyhow::{Context, Result};
use dpa_sim::{FunctionCost, LineCost, Location, Profile};
use serde::Serialize;

use tree::Node;

/// Wrappers of an instruction or two, such as `ptr::read` and the fences, live in these directories.
const PLUMBING: [&str; 3] = ["/library/core/src/", "/zerocopy-", "/device-rt/src/raw/"];

/// Gives the work of inlined wrappers to the line that used them, which is the one that can change.
pub(crate) fn without_plumbing(mut profile: Profile) -> Profile {
    let is_plumbing = |frame: &Location| {
        let file = frame.file.as_deref().unwrap_or_default();
        frame.inlined && PLUMBING.iter().any(|directory| file.contains(directory))
    };
    for stack in &mut profile.stacks {
        stack.frames.retain(|frame| !is_plumbing(frame));
    }
    profile
}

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

/// Writes SVG or, if the name ends in `.folded`, the text that other flame-graph tools read.
pub(crate) fn write(profile: &Profile, title: &str, path: &Path, mut file: File) -> Result<()> {
    let root = Node::of(profile);
    let text = match path.extension() {
        Some(ending) if ending == "folded" => root.folded(),
        _ => flame::svg(&root, title),
    };
    match file.write_all(text.as_bytes()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome.with_context(|| format!("cannot write {}", path.display())),
    }
}
