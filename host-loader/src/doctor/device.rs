//! The checks of one device.

use std::path::Path;

use anyhow::Result;
use dpa_host::{Affinity, AppConfig, Cause, Device, EventHandler, Image, Link, LinkLayer, Program};
use flexio_sys::{
    FLEXIO_HW_MODEL_BF3, FLEXIO_HW_MODEL_CX7, FLEXIO_HW_MODEL_CX8, FLEXIO_HW_MODEL_CX9,
};

use crate::checks::{self, Attempts, Check, Outcome, Target};

/// A handler of [`checks::PROGRAM`]. It is made, and never run.
const HANDLER: &str = "sleeper";

pub(super) fn examine(
    target: &Target,
    config: &AppConfig,
    attempts: &mut Attempts,
) -> Result<Vec<Check>> {
    let mut checks = Vec::new();
    let mut firmware = None;
    if let Target::Card(_, name) = target {
        checks.push(function(&checks::sysfs_of(name)));
        firmware = checks::firmware_of(name);
    }
    let opener = target.clone();
    checks.push(attempts.run("open", move || opener.open().map(|_| "with DevX".into()))?);
    if checks
        .last()
        .is_some_and(|open| matches!(open.outcome, Outcome::Passed | Outcome::Warning))
    {
        let device = target.open()?.device;
        checks.extend([
            model(device.hardware_model(), firmware),
            link(device.link()),
        ]);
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
            None => attempts.run(name, move || stage(load(&target.open()?.device)?))?,
        });
    }
    Ok(checks)
}

/// The kernel gives a virtual function a link to its parent, and a scalable one a number.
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
    let name = match model {
        Some(FLEXIO_HW_MODEL_BF3) => "BlueField-3".to_owned(),
        Some(FLEXIO_HW_MODEL_CX7) => "ConnectX-7".to_owned(),
        Some(FLEXIO_HW_MODEL_CX8) => "ConnectX-8".to_owned(),
        Some(FLEXIO_HW_MODEL_CX9) => "ConnectX-9".to_owned(),
        Some(other) => format!("hardware model {other}"),
        None => "hardware that libflexio does not know".to_owned(),
    };
    let detail = name
        + &firmware
            .map(|version| format!(", firmware {version}"))
            .unwrap_or_default();
    match model {
        Some(FLEXIO_HW_MODEL_BF3) => Check::new("model", Outcome::Passed, detail),
        Some(_) => Check::new("model", Outcome::Warning, detail)
            .remedy("Images are built for a BlueField-3. `host-loader selftest` shows whether they run here."),
        None => Check::new("model", Outcome::Failed, detail).remedy(Cause::NoDpa.remedy()),
    }
}

/// Calls and threads work whatever the link, so none of this is a failure.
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
