//! Where the SDK's crates lie on disk. The build script uses this too.

use std::path::{Path, PathBuf};

/// The directory that held this crate and the SDK's others when it was compiled.
pub(crate) fn own_root() -> &'static Path {
    let own = Path::new(env!("CARGO_MANIFEST_DIR"));
    own.parent().unwrap_or(own)
}

/// The directory of the package `name`, if `root` holds unpacked packages of this version.
///
/// Such packages look for one another in a registry, so whoever builds one must patch in the rest.
pub(crate) fn unpacked(root: &Path, name: &str) -> Option<PathBuf> {
    let dirs = [
        root.join(format!("{name}-{}", env!("CARGO_PKG_VERSION"))),
        root.join(name),
    ];
    // Only packaging writes this file.
    dirs.into_iter()
        .find(|dir| dir.join("Cargo.toml.orig").is_file())
}
