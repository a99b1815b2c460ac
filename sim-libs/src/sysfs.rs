//! The little of sysfs by which a program tells a scalable function from its parent.

use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::{fs, io};

use dpa_sim::Simulator;
use tempfile::TempDir;

/// Empty unless the card has scalable functions. Dropping it removes the files.
#[derive(Default)]
pub(crate) struct Sysfs(Option<TempDir>);

impl Sysfs {
    pub(crate) fn of(simulator: &Simulator) -> io::Result<Self> {
        let (physical, scalable) = (
            simulator.device_names(),
            simulator.scalable_function_names(),
        );
        if scalable.is_empty() {
            return Ok(Self::default());
        }
        let root = TempDir::with_prefix("dpa-sim-sysfs-")?;
        for (name, parent) in scalable.iter().zip(physical.iter().cycle()) {
            let bus_device = root.path().join(parent).join("device").join(name);
            fs::create_dir_all(&bus_device)?;
            fs::write(bus_device.join("sfnum"), "0\n")?;
            fs::create_dir(root.path().join(name))?;
            symlink(bus_device, root.path().join(name).join("device"))?;
        }
        Ok(Self(Some(root)))
    }

    /// What the device's `ibdev_path` holds.
    pub(crate) fn directory_of(&self, name: &str) -> Option<PathBuf> {
        Some(self.0.as_ref()?.path().join(name))
    }
}
