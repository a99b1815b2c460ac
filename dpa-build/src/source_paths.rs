//! Tells gdb where the sources are, since an image names no directory of its builder.
//!
//! The paths in an image are chosen by `support/rustc-wrapper.sh`, and for C by `dpa-cc`.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::Path;

use cargo_metadata::PackageId;

use crate::cargo::quoted;
use crate::messages::{Messages, package_dir};

/// A script for `gdb -x` that maps the paths in a build's images to this machine's.
pub(crate) fn gdb_script(workspace: &Path, rust_src: &Path, messages: &Messages) -> String {
    let mut real_dirs = BTreeMap::from([("/rust/library".to_owned(), rust_src.to_owned())]);
    for artifact in &messages.artifacts {
        let (name, version) = name_and_version(&artifact.package_id);
        let dir = package_dir(artifact);
        real_dirs.insert(format!("/crates/{name}"), dir.into());
        real_dirs.insert(format!("/crates/{name}-{version}"), dir.into());
    }
    for script in &messages.scripts {
        let (name, _) = name_and_version(&script.package_id);
        real_dirs.insert(format!("/generated/{name}"), script.out_dir.clone().into());
    }
    let mut text = format!("directory {}\n", quoted(workspace));
    for (remapped, real) in real_dirs {
        let _ = writeln!(text, "set substitute-path {remapped} {}", quoted(&real));
    }
    text
}

/// An id is `URL#NAME@VERSION`, or `URL#VERSION` if the URL's path ends with the name.
fn name_and_version(id: &PackageId) -> (&str, &str) {
    let (url, fragment) = id.repr.rsplit_once('#').unwrap_or_default();
    let path = url.split('?').next().unwrap_or_default();
    let last_segment = path.rsplit('/').next().unwrap_or_default();
    fragment.split_once('@').unwrap_or((last_segment, fragment))
}
