//! A profile: a table for the terminal, and a flame graph.

mod flame;
mod names;
mod table;
mod tree;

use std::path::Path;

use serde::Serialize;

use crate::{FunctionCost, LineCost, Location, Profile};
use tree::Node;

/// Wrappers of an instruction or two, such as `ptr::read`, live in these directories.
const WRAPPER_DIRECTORIES: [&str; 4] = [
    "/library/core/src/",
    "/zerocopy-",
    "/vcell-",
    "/volatile-register-",
];

fn holds_wrappers(file: &str) -> bool {
    // A packaged crate has its version in its directory's name.
    let is_raw = file.contains("/device-rt") && file.contains("/src/raw/");
    is_raw
        || WRAPPER_DIRECTORIES
            .iter()
            .any(|directory| file.contains(directory))
}

/// Charges the work of inlined wrappers to the line that called them, since that is the line that
/// the user can change.
pub fn without_plumbing(mut profile: Profile) -> Profile {
    let is_wrapper =
        |frame: &Location| frame.inlined && frame.file.as_deref().is_some_and(holds_wrappers);
    for stack in &mut profile.stacks {
        stack.frames.retain(|frame| !is_wrapper(frame));
    }
    profile
}

/// A profile's sums. `--json` prints them under `profile`.
#[derive(Debug, Serialize)]
pub struct Sums {
    functions: Vec<FunctionCost>,
    lines: Vec<LineCost>,
}

impl Sums {
    pub fn of(profile: &Profile) -> Self {
        Self {
            functions: profile.functions(),
            lines: profile.lines(),
        }
    }
}

/// A flame graph as SVG or, if the file's name ends in `.folded`, as the text that other tools read.
pub fn flame_graph(profile: &Profile, title: &str, path: &Path) -> String {
    let root = Node::of(profile);
    match path.extension() {
        Some(ending) if ending.eq_ignore_ascii_case("folded") => root.folded(),
        _ => flame::svg(&root, title),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_runtimes_wrappers_are_known_wherever_it_came_from() {
        for root in [
            "./device-rt",
            "/crates/device-rt",
            "/crates/device-rt-0.1.0",
        ] {
            assert!(super::holds_wrappers(&format!("{root}/src/raw/fence.rs")));
            assert!(!super::holds_wrappers(&format!("{root}/src/port.rs")));
        }
    }
}
