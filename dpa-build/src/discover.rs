//! Finds the device crates that a directory stands for.

use std::fs;
use std::path::{Path, PathBuf};

use cargo_metadata::{MetadataCommand, Package, Target};

use crate::{Error, package};

/// The directories of the crates that [`Build::discover`](crate::Build::discover) describes.
pub(crate) fn device_crates(dir: &Path) -> Result<Vec<PathBuf>, Error> {
    let dir = dir.canonicalize().map_err(Error::io("read", dir))?;
    if !dir.ancestors().any(|dir| dir.join("Cargo.toml").exists()) {
        return Err(Error::Package(format!(
            "there is no Cargo.toml in {} or above it",
            dir.display()
        )));
    }
    let metadata = package::exec(MetadataCommand::new().current_dir(&dir).no_deps())?;
    let mut crates: Vec<PathBuf> = metadata
        .packages
        .iter()
        .filter(|package| is_device_crate(package))
        .filter_map(|package| Some(package.manifest_path.parent()?.into()))
        .collect();
    if crates.is_empty() {
        return Err(Error::Package(format!(
            "no crate of the workspace at {} has `no_std` programs; if the device crate is outside it, name its directory",
            metadata.workspace_root
        )));
    }
    if crates.iter().any(|found| found.starts_with(&dir)) {
        crates.retain(|found| found.starts_with(&dir));
    } else if let Some(enclosing) = crates.iter().filter(|found| dir.starts_with(found)).max() {
        crates = vec![enclosing.clone()];
    }
    Ok(crates)
}

fn is_device_crate(package: &Package) -> bool {
    let mut programs = package.targets.iter().filter(|target| target.is_bin());
    programs.next().is_some_and(is_no_std) && programs.all(is_no_std)
}

/// Whether the target's root file has `#![no_std]`, perhaps under a `cfg_attr`.
fn is_no_std(target: &Target) -> bool {
    let source = fs::read_to_string(&target.src_path).unwrap_or_default();
    let code: String = source
        .lines()
        .filter_map(|line| line.split("//").next())
        .collect();
    let mut attributes = code.split("#![").skip(1);
    attributes.any(|rest| {
        rest.split(']')
            .next()
            .is_some_and(|it| it.contains("no_std"))
    })
}
