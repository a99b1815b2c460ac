//! The files and variables whose change makes an image stale.
//!
//! The outer cargo reruns a build script only for what the script names. So the script must name all
//! that the inner cargo watches, and nothing that a build writes.

use std::collections::BTreeSet;
use std::env;
use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use cargo_metadata::{Artifact, BuildScript};

use crate::cargo::{self, Cargo};
use crate::dep_info::DepInfo;
use crate::messages::{Messages, directives, is_local, package_dir};
use crate::package::Package;
use crate::{Error, files};

/// What cargo finds in a package with no change to its manifest.
const AUTO_DISCOVERED: [&str; 4] = ["build.rs", "src/lib.rs", "src/main.rs", "src/bin"];

/// Prints the `cargo::rerun-if` lines for a finished build. `out_dir` is the build script's own.
pub(crate) fn declare(
    cargo: &Cargo,
    package: &Package,
    messages: &Messages,
    out_dir: &Path,
) -> Result<(), Error> {
    let mut inputs = Inputs {
        workspace: &package.workspace_root,
        output_dirs: [&cargo.dir, out_dir],
        paths: BTreeSet::new(),
        optional_paths: configuration_files(),
        variables: BTreeSet::new(),
    };
    let discovered = AUTO_DISCOVERED.map(|name| package.manifest.with_file_name(name));
    inputs.optional_paths.extend(discovered);
    inputs.paths.insert(package.lock_file());
    for artifact in &messages.artifacts {
        if artifact.manifest_path.starts_with(&cargo.rust_src) {
            continue;
        }
        inputs.add_artifact(artifact)?;
        let scripts = messages.scripts.iter();
        for script in scripts.filter(|script| script.package_id == artifact.package_id) {
            inputs.add_script(script, package_dir(artifact))?;
        }
    }

    let (present, absent): (Vec<_>, Vec<_>) =
        inputs.optional_paths.iter().partition(|path| path.exists());
    let links = link_absent_paths(&cargo.dir, &absent)?;
    let paths = inputs.paths.iter().filter(|path| !inputs.is_output(path));
    for path in BTreeSet::from_iter(paths.chain(present).chain([&links])) {
        println!("cargo::rerun-if-changed={}", path.display());
    }
    for name in inputs.variables {
        if !cargo::overrides_variable(&name) {
            println!("cargo::rerun-if-env-changed={name}");
        }
    }
    Ok(())
}

struct Inputs<'a> {
    workspace: &'a Path,
    output_dirs: [&'a Path; 2],
    paths: BTreeSet<PathBuf>,
    /// Paths that need not exist, and that matter if they come to.
    optional_paths: BTreeSet<PathBuf>,
    variables: BTreeSet<String>,
}

impl Inputs<'_> {
    fn add_artifact(&mut self, artifact: &Artifact) -> Result<(), Error> {
        let (dir, is_local) = (package_dir(artifact), is_local(&artifact.package_id));
        if is_local {
            // Its manifest may inherit from a workspace in any directory above it.
            let manifests = dir.ancestors().map(|dir| dir.join("Cargo.toml"));
            self.paths.extend(manifests.filter(|path| path.exists()));
            self.optional_paths.insert(dir.join("build.rs"));
        }
        let dep_info = DepInfo::of(artifact)?;
        let sources = dep_info.files.iter().map(|file| self.workspace.join(file));
        self.paths
            .extend(sources.filter(|file| file.exists() && (is_local || !file.starts_with(dir))));
        self.variables.extend(dep_info.variables);
        Ok(())
    }

    fn add_script(&mut self, script: &BuildScript, dir: &Path) -> Result<(), Error> {
        let paths = directives(script, "rerun-if-changed")?;
        let variables = directives(script, "rerun-if-env-changed")?;
        // Cargo reruns a script that names no input whenever a file of its package changes.
        if paths.is_empty() && variables.is_empty() && is_local(&script.package_id) {
            self.add_tree(dir)?;
        }
        self.paths.extend(paths.iter().map(|path| dir.join(path)));
        self.variables.extend(variables);
        Ok(())
    }

    /// Adds `path`, leaving out what builds and git write below it. Cargo watches a directory with
    /// all that it holds.
    fn add_tree(&mut self, path: &Path) -> Result<(), Error> {
        let is_written = |path: &Path| path.ends_with(".git") || path.join("CACHEDIR.TAG").exists();
        let entries = match path.is_dir() {
            true => files::list(path)?,
            false => Vec::new(),
        };
        let holds_output = self.output_dirs.iter().any(|dir| dir.starts_with(path));
        if holds_output || entries.iter().any(|entry| is_written(entry)) {
            for entry in entries {
                if entry.exists() && !is_written(&entry) && !self.is_output(&entry) {
                    self.add_tree(&entry)?;
                }
            }
        } else {
            self.paths.insert(path.to_owned());
        }
        Ok(())
    }

    fn is_output(&self, path: &Path) -> bool {
        self.output_dirs.iter().any(|dir| path.starts_with(dir))
    }
}

/// Where cargo looks for its configuration.
fn configuration_files() -> BTreeSet<PathBuf> {
    let current_dir = env::current_dir().unwrap_or_default();
    let cargo_home = env::var_os("CARGO_HOME").map(PathBuf::from);
    let dirs = current_dir.ancestors().map(|dir| dir.join(".cargo"));
    dirs.chain(cargo_home)
        .flat_map(|dir| ["config.toml", "config"].map(|name| dir.join(name)))
        .collect()
}

/// Returns a directory that cargo sees as changed once any of `absent` exists.
///
/// Told to watch a missing path, cargo reruns the script on every build. But in a directory that it
/// watches, it skips a dangling symbolic link, and follows one that resolves.
fn link_absent_paths(build_dir: &Path, absent: &[&PathBuf]) -> Result<PathBuf, Error> {
    let dir = build_dir.join("absent").join(files::fingerprint(&absent));
    let create = || {
        fs::create_dir_all(&dir)?;
        for (index, path) in absent.iter().enumerate() {
            let link = dir.join(index.to_string());
            if !link.is_symlink() {
                symlink(path, link)?;
            }
        }
        // A directory that is newer than the script's start would itself count as a change.
        File::open(&dir)?.set_modified(SystemTime::UNIX_EPOCH)
    };
    create().map_err(Error::io("create", &dir))?;
    Ok(dir)
}

/// Runs `build`. If that writes `lock_file`, the file is dated to the build script's start, or the
/// outer cargo would take the write for an edit and rerun the script.
pub(crate) fn hiding_lock_file_update<T>(
    lock_file: &Path,
    out_dir: &Path,
    build: impl FnOnce() -> Result<T, Error>,
) -> Result<T, Error> {
    let modified = |path: &Path| path.metadata().and_then(|file| file.modified()).ok();
    let before = modified(lock_file);
    let built = build()?;
    if modified(lock_file) != before
        && let Some(start) = ["invoked.timestamp", "run/invoked.timestamp"]
            .iter()
            .find_map(|name| modified(&out_dir.with_file_name(name)))
    {
        File::open(lock_file)
            .and_then(|file| file.set_modified(start))
            .map_err(Error::io("write", lock_file))?;
    }
    Ok(built)
}
