//! The files whose change makes an image stale.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use cargo_metadata::Artifact;

use crate::package::Package;
use crate::{Error, files};

/// The local sources and manifests behind `artifacts`.
pub(crate) fn collect(
    package: &Package,
    artifacts: &[Artifact],
) -> Result<BTreeSet<PathBuf>, Error> {
    let mut inputs = BTreeSet::from([
        package.manifest.clone(),
        // Cargo finds new programs here with no change to the manifest.
        package.manifest.with_file_name("src/bin"),
        package.workspace_root.join("Cargo.toml"),
        package.workspace_root.join("Cargo.lock"),
    ]);
    for artifact in artifacts {
        if artifact.package_id.repr.starts_with("path+") {
            inputs.insert(artifact.manifest_path.clone().into());
        }
        if let Some(executable) = &artifact.executable {
            let dep_info = files::read(&Path::new(executable).with_added_extension("d"))?;
            inputs.extend(prerequisites(&String::from_utf8_lossy(&dep_info)));
        }
    }
    // Cargo would rerun the script on every build for a path that does not exist.
    inputs.retain(|path| path.exists());
    Ok(inputs)
}

/// Reads a Makefile rule as cargo writes it: only spaces are escaped.
fn prerequisites(rule: &str) -> Vec<PathBuf> {
    let rule = rule.lines().next().unwrap_or_default().replace("\\ ", "\0");
    rule.split(' ')
        .skip(1)
        .map(|path| path.replace('\0', " ").into())
        .collect()
}
