//! The files that a run writes. All are opened before it starts, and put in place at its end.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use dpa_wire::extension;

use super::args::Args;
use super::console::Channel;
use super::plan::Plan;
use crate::destination::{Destination, Protected, check_format};
use crate::stop;
use crate::stream::Writer;
use crate::wire::Precision;
use crate::wire::output::Output;

pub(super) struct Files {
    pub(super) output: Option<Output>,
    pub(super) diagnostics: Diagnostics,
    /// Where the report can be printed, given that a file may have taken standard output.
    pub(super) channel: Channel,
    destinations: Vec<Destination>,
}

/// Each file is taken when it is written, so with several seeds only the first run writes it.
#[derive(Default)]
pub(super) struct Diagnostics {
    pub(super) steering: Option<Writer>,
    pub(super) trace: Option<Writer>,
    pub(super) profile: Option<Writer>,
}

impl Files {
    /// Checks only the names, so that it can run before any input is opened or waited for.
    pub(super) fn check_formats(args: &Args) -> Result<()> {
        let wire = &args.simulation;
        wire.output
            .as_deref()
            .map_or(Ok(()), Output::check_format)?;
        check_format(wire.profile.as_deref(), extension::PROFILE)?;
        check_format(args.trace.trace.as_deref(), &["json"])?;
        check_format(args.ports.dump_steering.as_deref(), &["csv", "txt"])
    }

    pub(super) fn open(
        args: &Args,
        plan: &Plan<'_>,
        input: Option<Protected>,
        precision: Precision,
    ) -> Result<Self> {
        let program = Protected::program(plan.app);
        let protected: Vec<_> = input
            .into_iter()
            .chain(program)
            .chain(args.load.files())
            .chain(args.resources.file())
            .chain(args.estimate.file())
            .collect();
        let paths = [
            &args.simulation.output,
            &args.ports.dump_steering,
            &args.trace.trace,
            &args.simulation.profile,
        ];
        let mut named = BTreeSet::new();
        for path in paths
            .into_iter()
            .chain([&args.trace.trace_control])
            .flatten()
        {
            ensure!(
                named.insert(std::path::absolute(path)?),
                "{} is named for two outputs",
                path.display()
            );
        }

        let mut destinations = Vec::new();
        let mut open = |path: &Option<PathBuf>| -> Result<Option<Writer>> {
            let Some(path) = path else { return Ok(None) };
            let (destination, file) = Destination::open(path, &protected)?;
            destinations.push(destination);
            Ok(Some(file))
        };
        let [output, steering, trace, profile] = paths;
        let diagnostics = Diagnostics {
            steering: open(steering)?,
            trace: open(trace)?,
            profile: open(profile)?,
        };
        let output = output
            .as_ref()
            .map(|path| Output::create(path, precision, &protected))
            .transpose()?;

        let on_stdout = destinations
            .iter()
            .map(|it| it.is_stdout)
            .chain(output.iter().map(Output::is_stdout));
        let channel = match (args.json, on_stdout.filter(|&is| is).count()) {
            (false, 0) => Channel::Stdout,
            (true, 0) => Channel::Nowhere,
            (false, 1) => Channel::Stderr,
            _ => bail!("standard output can carry only one file, and none beside --json"),
        };
        Ok(Self {
            output,
            diagnostics,
            channel,
            destinations,
        })
    }

    /// After a failure of the device the diagnostics are still wanted, if they were written, but the
    /// output is incomplete. A file that fails does not hold back the others.
    pub(super) fn commit(self, device_passed: bool) {
        if let Some(output) = self.output.filter(|_| device_passed) {
            stop::on_error(output.commit());
        }
        if self.diagnostics.steering.is_none() && self.diagnostics.trace.is_none() {
            for destination in self.destinations {
                stop::on_error(destination.commit());
            }
        }
    }
}
