//! `host-loader doctor`: says whether this machine can run DPA programs, and what to change if not.

mod device;
mod system;

use anyhow::Result;
use dpa_host::{Api, Cause, Device};
use serde::Serialize;

use crate::checks::{Check, CheckRunner, CommonArgs, Outcome, Target};
use crate::exit::Status;
use crate::terminal::{self, BOLD};
use crate::text::printable;

#[derive(clap::Args)]
#[command(
    after_help = "It changes no setting, and takes no traffic. It exits with 0 if some device is ready."
)]
pub(crate) struct Args {
    /// Check only this device, such as mlx5_0
    #[arg(long, value_name = "NAME")]
    device: Option<String>,
    /// Check the simulator instead, to see what a healthy card reports
    #[arg(long, conflicts_with = "device")]
    simulator: bool,
    #[command(flatten)]
    common: CommonArgs,
}

#[derive(Serialize)]
struct Report {
    ready: bool,
    system: Vec<Check>,
    devices: Vec<DeviceReport>,
}

#[derive(Serialize)]
struct DeviceReport {
    name: String,
    ready: bool,
    checks: Vec<Check>,
}

pub(crate) fn run(args: &Args) -> Result<Status> {
    let config = args.common.load.config()?;
    terminal::reserve_stdout()?;
    let mut runner = CheckRunner::new(CheckRunner::LIMIT);
    let show = |title: &str, checks: &[Check]| {
        if !args.common.json {
            terminal::out(format_args!("{BOLD}{}{BOLD:#}", printable(title)))?;
        }
        checks
            .iter()
            .try_for_each(|check| check.show(args.common.json))
    };
    let (system, targets) = if args.simulator {
        simulator(args, &mut runner)
    } else {
        machine(args, &mut runner)
    }?;
    show("System", &system)?;

    let mut devices = Vec::new();
    for (name, target) in targets {
        let checks = device::check_device(&target, &config, &mut runner)?;
        show(&name, &checks)?;
        let is_ok = |check: &Check| !check.has_failed() && check.outcome != Outcome::Skipped;
        devices.push(DeviceReport {
            name,
            ready: checks.iter().all(is_ok),
            checks,
        });
    }
    let usable = devices
        .iter()
        .find(|device| device.ready)
        .filter(|_| !system.iter().any(Check::has_failed));
    let verdict = match usable {
        Some(_) if args.simulator => "The simulator is ready.".to_owned(),
        Some(DeviceReport { name, .. }) => {
            format!("{name} is ready. Next: host-loader selftest --device {name}")
        }
        None => "No device is ready. The simulator needs none of this: host-loader run reflector"
            .to_owned(),
    };
    let report = Report {
        ready: usable.is_some(),
        system,
        devices,
    };
    if args.common.json {
        terminal::json(&report)
    } else {
        terminal::out(printable(&verdict))
    }?;
    Ok(Status::fine_if(report.ready))
}

/// The results of the system-wide checks, and the devices to check, each with its name.
type Survey = (Vec<Check>, Vec<(String, Target)>);

fn simulator(args: &Args, runner: &mut CheckRunner) -> Result<Survey> {
    let target = args.common.simulated.target()?;
    let session = target.open()?;
    let version = runner.run("flexio", move || {
        system::flexio_version(session.device.api())
    })?;
    Ok((vec![version], vec![("simulator".into(), target)]))
}

fn machine(args: &Args, runner: &mut CheckRunner) -> Result<Survey> {
    let mut checks = vec![system::privilege()];
    let api = match Api::load() {
        Ok(api) => api,
        Err(error) => {
            checks.extend([
                system::unloadable(&error),
                system::devices(&system::kernel_devices()),
            ]);
            return Ok((checks, Vec::new()));
        }
    };
    checks.push(system::libraries());
    if api.is_sim_libs {
        let detail = "this libflexio is the simulator's, so its devices are no cards";
        checks.push(Check::new("simulator", Outcome::Warning, detail));
    }
    checks.push(runner.run("flexio", || system::flexio_version(api))?);
    checks.push(system::newer_functions(api));

    let mut names = Device::names(api).unwrap_or_else(|error| {
        checks.push(
            Check::new("driver", Outcome::Failed, error.to_string())
                .remedy(Cause::NoDriver.remedy()),
        );
        Vec::new()
    });
    checks.push(system::devices(&names));
    if let Some(wanted) = args.device.as_ref().filter(|_| !names.is_empty()) {
        anyhow::ensure!(
            names.contains(wanted),
            "there is no device `{wanted}`; there are: {}",
            names.join(", ")
        );
        names.retain(|name| name == wanted);
    }
    Ok((
        checks,
        names
            .into_iter()
            .map(|name| (name.clone(), Target::Card(api, name)))
            .collect(),
    ))
}
