//! The checks of one device.

use std::path::Path;

use anyhow::Result;
use dpa_host::{
    Affinity, AppConfig, Cause, Chip, Device, EventHandler, Image, Link, LinkLayer, Program,
};

use crate::checks::{self, Check, CheckRunner, Outcome, Target};

/// A handler in [`checks::PROGRAM`]. The `thread` check creates it, and never runs it.
const HANDLER: &str = "sleeper";

pub(super) fn check_device(
    target: &Target,
    config: &AppConfig,
    runner: &mut CheckRunner,
) -> Result<Vec<Check>> {
    let mut checks = Vec::new();
    let mut firmware = None;
    if let Target::Card(_, name) = target {
        checks.push(function(&checks::sysfs_of(name)));
        firmware = checks::firmware_of(name);
    }
    let opener = target.clone();
    checks.push(runner.run("open", move || opener.open().map(|_| "with DevX".into()))?);
    if checks
        .last()
        .is_some_and(|open| matches!(open.outcome, Outcome::Passed | Outcome::Warning))
    {
        let device = target.open()?.device;
        checks.extend([
            model(device.hardware_model(), firmware),
            link(device.link()),
        ]);
        let results = [("switch", switch(&device)), ("rdma", rdma(&device))];
        checks.extend(results.map(|(name, check)| {
            check.unwrap_or_else(|error| Check::new(name, Outcome::Warning, error.to_string()))
        }));
    }

    for (name, stage) in [("process", process as fn(_) -> _), ("thread", thread)] {
        let (target, config) = (target.clone(), config.clone());
        let load = move |device: &Device| {
            Program::load_with(device, &Image::parse(checks::PROGRAM)?, &config)
        };
        checks.push(match checks.iter().find(|check| check.has_failed()) {
            Some(failed) => Check::new(
                name,
                Outcome::Skipped,
                format!("it needs `{}`", failed.name),
            ),
            None => runner.run(name, move || stage(load(&target.open()?.device)?))?,
        });
    }
    Ok(checks)
}

/// Checks that the device is a physical function. In sysfs, a virtual function has `physfn`, and a
/// scalable function has `sfnum`.
fn function(sysfs: &Path) -> Check {
    let has = |entry| sysfs.join("device").join(entry).exists();
    let refuse = |kind| {
        Check::new("function", Outcome::Failed, kind).remedy(Cause::NotPhysicalFunction.remedy())
    };
    if has("physfn") {
        refuse("a virtual function")
    } else if has("sfnum") {
        refuse("a scalable function")
    } else if has(".") {
        Check::new("function", Outcome::Passed, "a physical function")
    } else {
        Check::new(
            "function",
            Outcome::Warning,
            "sysfs does not say whether it is a physical function",
        )
    }
}

fn model(model: Option<u32>, firmware: Option<String>) -> Check {
    let chip = model.and_then(Chip::from_model);
    let name = match (chip, model) {
        (Some(chip), _) => chip.to_string(),
        (None, Some(other)) => format!("hardware model {other}"),
        (None, None) => "hardware that libflexio does not know".to_owned(),
    };
    let detail = name
        + &firmware
            .map(|version| format!(", firmware {version}"))
            .unwrap_or_default();
    match model {
        Some(_) if chip.is_some() => Check::new("model", Outcome::Passed, detail),
        Some(_) => Check::new("model", Outcome::Warning, detail)
            .remedy("Images are built for BlueField-3, ConnectX-7 and ConnectX-8. `host-loader selftest` shows whether they run here."),
        None => Check::new("model", Outcome::Failed, detail).remedy(Cause::NoDpa.remedy()),
    }
}

/// Calls and threads work in any link state, so this check never fails.
fn link(link: dpa_host::Result<Link>) -> Check {
    let warn = |detail| Check::new("link", Outcome::Warning, detail);
    match link {
        Ok(Link {
            layer: LinkLayer::Ethernet,
            is_active: true,
            ..
        }) => Check::new("link", Outcome::Passed, "Ethernet, up"),
        Ok(Link {
            layer: LinkLayer::Ethernet,
            ..
        }) => warn("Ethernet, down".to_owned())
            .remedy("No frame can arrive. Check the cable, and `ip link set INTERFACE up`."),
        Ok(Link { layer, .. }) => warn(layer.to_string()).remedy(Cause::NotEthernet.remedy()),
        Err(error) => warn(error.to_string()),
    }
}

fn switch(device: &Device) -> dpa_host::Result<Check> {
    let detail = match device.manages_switch()? {
        true => "it seems to manage the card's switch, so send queues get rules there",
        false => "send queues need no rules in the card's switch",
    };
    Ok(Check::new("switch", Outcome::Passed, detail))
}

/// Checks which function can hold RDMA queue pairs. Not every program has any, so this check never
/// fails.
fn rdma(device: &Device) -> dpa_host::Result<Check> {
    let passed = |detail| Ok(Check::new("rdma", Outcome::Passed, detail));
    if device.link()?.layer != LinkLayer::Ethernet || device.has_gids()? {
        return passed("queue pairs go on this function".to_owned());
    }
    let warn =
        |detail: String, remedy| Ok(Check::new("rdma", Outcome::Warning, detail).remedy(remedy));
    match &device.scalable_functions()?[..] {
        [only] => passed(format!("queue pairs go on the scalable function {only}")),
        [] => warn(
            "no GIDs and no scalable function, so RoCE cannot reach a peer".into(),
            "On the Arm cores, make one with `devlink port add` and the flavour `pcisf`. On a host, turn RoCE on.",
        ),
        several => warn(
            format!(
                "no GIDs, and several scalable functions: {}",
                several.join(", ")
            ),
            "Choose one with `Program::set_rdma_device`; the examples take `--rdma-device`.",
        ),
    }
}

fn process(program: Program) -> Result<String> {
    let process = program.process();
    let watchdog = process
        .run_time_limit()
        .map(|limit| format!("; an activation may last {limit:?}"));
    Ok(format!(
        "made, with up to {} MiB of heap{}",
        process.heap_info()?.limit >> 20,
        watchdog.unwrap_or_default()
    ))
}

fn thread(program: Program) -> Result<String> {
    EventHandler::new(program.process(), HANDLER, Affinity::Any)?;
    Ok("made".into())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn only_a_physical_function_will_do() {
        let judge = |entry: &str| {
            let sysfs = tempfile::tempdir().unwrap();
            fs::create_dir_all(sysfs.path().join(entry)).unwrap();
            let Check {
                outcome, detail, ..
            } = function(sysfs.path());
            (outcome, detail)
        };
        assert_eq!(
            judge("device/net"),
            (Outcome::Passed, "a physical function".into())
        );
        assert_eq!(
            judge("device/physfn"),
            (Outcome::Failed, "a virtual function".into())
        );
        assert_eq!(
            judge("device/sfnum"),
            (Outcome::Failed, "a scalable function".into())
        );
        assert_eq!(judge("ports").0, Outcome::Warning);
    }
}
