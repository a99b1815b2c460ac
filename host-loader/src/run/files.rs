//! The files that a run writes. All are opened before it starts, and put in place only if it succeeds.

use std::fs::File;
use std::io::{ErrorKind, Write};

use anyhow::{Context, Result, bail, ensure};
use dpa_host::Device;

use super::args::Args;
use super::console::Channel;
use super::plan::Plan;
use crate::destination::{Destination, Protected};
use crate::wire::Precision;
use crate::wire::output::Output;

pub(super) struct Files {
    pub(super) output: Option<Output>,
    pub(super) steering: Option<SteeringDump>,
    /// What they leave for the report.
    pub(super) channel: Channel,
}

pub(super) struct SteeringDump {
    destination: Destination,
    /// Until it has been written.
    file: Option<File>,
}

impl Files {
    pub(super) fn open(
        args: &Args,
        plan: &Plan<'_>,
        input: Option<Protected>,
        precision: Precision,
    ) -> Result<Self> {
        let program = plan.app.file.clone().map(|metadata| Protected {
            role: "the program",
            metadata,
        });
        let protected: Vec<_> = input.into_iter().chain(program).collect();
        let (output, steering) = (&args.simulation.output, &args.ports.dump_steering);
        ensure!(
            output.is_none() || output != steering,
            "--output and --dump-steering name the same file"
        );

        let steering = steering
            .as_ref()
            .map(|path| Destination::open(path, &protected))
            .transpose()?;
        let steering = steering.map(|(destination, file)| SteeringDump {
            destination,
            file: Some(file),
        });
        let output = output
            .as_ref()
            .map(|path| Output::create(path, precision, &protected))
            .transpose()?;
        let on_stdout = [
            args.json,
            output.as_ref().is_some_and(Output::is_stdout),
            steering
                .as_ref()
                .is_some_and(|dump| dump.destination.is_stdout),
        ];
        let channel = match on_stdout {
            [false, false, false] => Channel::Stdout,
            [true, false, false] => Channel::Nowhere,
            [false, true, false] | [false, false, true] => Channel::Stderr,
            _ => bail!("only one of --json, --output and --dump-steering can have standard output"),
        };
        Ok(Self {
            output,
            steering,
            channel,
        })
    }

    pub(super) fn commit(self) -> Result<()> {
        self.output.map_or(Ok(()), Output::commit)?;
        self.steering
            .map_or(Ok(()), |dump| dump.destination.commit())
    }
}

impl SteeringDump {
    /// Writes the rules that `device` has now, the first time that it is called.
    pub(super) fn take(&mut self, device: &Device) -> Result<()> {
        let Some(mut file) = self.file.take() else {
            return Ok(());
        };
        match file.write_all(device.dump_steering()?.as_bytes()) {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
            outcome => outcome.with_context(|| self.destination.cannot_write()),
        }
    }
}
