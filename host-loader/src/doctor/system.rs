//! The checks of the machine: privilege, libraries, and whether it has devices.

use std::fs;

use anyhow::Result;
use dpa_host::{Api, Cause, Version};
use flexio_sys::{Library, LoadError};
use rustix::thread::{CapabilitySet, capabilities};

use crate::checks::{Check, Outcome, sysfs_of};

pub(super) fn privilege() -> Check {
    let held = capabilities(None).map_or(CapabilitySet::empty(), |sets| sets.effective);
    privilege_check(rustix::process::geteuid().is_root(), held)
}

fn privilege_check(is_root: bool, held: CapabilitySet) -> Check {
    let (outcome, detail) = match (
        is_root,
        held.contains(CapabilitySet::NET_RAW | CapabilitySet::SYS_RAWIO),
    ) {
        (true, true) => return Check::new("privilege", Outcome::Passed, "root"),
        (false, true) => (
            Outcome::Warning,
            "CAP_NET_RAW and CAP_SYS_RAWIO, but not root",
        ),
        (true, false) => (
            Outcome::Failed,
            "root, but without CAP_NET_RAW or CAP_SYS_RAWIO, as in a container",
        ),
        (false, false) => (Outcome::Failed, "not root"),
    };
    Check::new("privilege", outcome, detail).remedy(Cause::NoPrivilege.remedy())
}

pub(super) fn unloadable(error: &LoadError) -> Check {
    Check::new("libraries", Outcome::Failed, error.to_string())
        .remedy("DOCA's package `flexio-sdk` has libflexio, and DOCA brings its own rdma-core. See docs/bluefield.md.")
}

/// Lists the library files that the dynamic loader chose. Those of rdma-core have its release at
/// the end of their names.
pub(super) fn libraries() -> Check {
    let maps = fs::read_to_string("/proc/self/maps").unwrap_or_default();
    let file = |library: Library| {
        let mut paths = maps
            .lines()
            .filter_map(|line| line.find('/').map(|start| &line[start..]));
        paths
            .find(|path| path.contains(library.soname()))
            .unwrap_or(library.soname())
    };
    Check::new(
        "libraries",
        Outcome::Passed,
        [Library::Flexio, Library::Ibverbs, Library::Mlx5]
            .map(file)
            .join(", "),
    )
}

pub(super) fn flexio_version(api: &'static Api) -> Result<String> {
    let agreed = Version::negotiate(api)?;
    let own = Version::of_library(api)
        .map_or_else(|| format!("{agreed} or later"), |own| own.to_string());
    Ok(format!("release {own}, used as {agreed}"))
}

/// Lists which newer library functions exist. Only `flexio_hw_rpc` is required.
pub(super) fn newer_functions(api: &Api) -> Check {
    if api.flexio_hw_rpc.is_none() {
        return Check::new("features", Outcome::Failed, "libflexio does not export flexio_hw_rpc")
            .remedy("Calls need it, and threads are started by calls. FlexIO 25.01 (DOCA 2.10) is known to export it.");
    }
    let features = [
        ("resources files", api.flexio_resources_create.is_some()),
        (
            "UARs as dma-bufs",
            api.mlx5dv_devx_uar_export_dmabuf_fd.is_some(),
        ),
        ("export sizes", api._mlx5dv_get_export_sizes.is_some()),
    ];
    let words = features.map(|(feature, has)| format!("{}{feature}", if has { "" } else { "no " }));
    Check::new("features", Outcome::Passed, words.join(", "))
}

/// The RDMA devices, for when no library can list them.
pub(super) fn kernel_devices() -> Vec<String> {
    let entries = fs::read_dir(sysfs_of("")).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries
        .map(|entry| entry.file_name().to_string_lossy().into_owned())
        .collect();
    names.sort();
    names
}

pub(super) fn devices(names: &[String]) -> Check {
    match names {
        [] => Check::new("devices", Outcome::Failed, "there are none")
            .remedy(Cause::NoDriver.remedy()),
        _ => Check::new("devices", Outcome::Passed, names.join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn root_is_not_enough_without_its_capabilities() {
        let (both, one) = (
            CapabilitySet::NET_RAW | CapabilitySet::SYS_RAWIO,
            CapabilitySet::NET_RAW,
        );
        let outcomes = [(true, both), (false, both), (true, one), (false, one)]
            .map(|(is_root, held)| privilege_check(is_root, held).outcome);
        assert_eq!(
            outcomes,
            [
                Outcome::Passed,
                Outcome::Warning,
                Outcome::Failed,
                Outcome::Failed
            ]
        );
    }
}
