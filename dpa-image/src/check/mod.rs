//! Checks that an image can run on a chip, before anything is loaded.
//!
//! [`Image::check`] returns a [`Report`]. It fails on a stack that is too deep, an instruction that
//! the card lacks, or segments and symbols that the firmware or libflexio would not take. It warns
//! of software floating point, of `lr`/`sc`, and of stack use that it cannot bound.

mod decode;
mod entry_points;
mod functions;
mod instructions;
mod layout;
mod report;
mod scan;
mod stack;

pub use entry_points::{EntryKind, EntryPoint};
pub use report::{
    Check, EntryReport, Frame, Problem, Report, Severity, Sizes, StackUse, Unbounded,
    UnboundedCause,
};

use crate::{Chip, Image};

/// The bytes of stack that a thread may use: 8 KiB, less a margin for the RTOS.
pub const STACK_LIMIT: u64 = 8176;

impl Image {
    /// Runs every check, for the chip that the image is [marked for](Self::chip). The entry points
    /// are those of the image's manifest, and `extra`.
    pub fn check(&self, extra: &[EntryPoint]) -> Report {
        self.check_for(self.chip().unwrap_or_default(), extra)
    }

    /// As [`check`](Self::check), for `chip`.
    pub fn check_for(&self, chip: Chip, extra: &[EntryPoint]) -> Report {
        let mut problems = report::Problems::default();
        let sizes = layout::check(self, &mut problems);
        let functions = functions::Functions::of(self);
        let scans = scan::scan_all(self, &functions);
        instructions::check(self, chip, &functions, &scans, &mut problems);

        let entries = entry_points::resolve(self, extra, &functions, &mut problems);
        let graph = stack::CallGraph::new(&functions, &scans);
        let entry_points = entries
            .into_iter()
            .map(|e| graph.check(e, &mut problems))
            .collect();
        Report {
            sizes,
            versions: self.versions(),
            stack_limit: STACK_LIMIT,
            entry_points,
            problems: problems.into_sorted(),
        }
    }
}
