//! The compiler's dep-info files, which list the files and variables that it read for a crate.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use cargo_metadata::Artifact;

use crate::{Error, files};

#[derive(Default)]
pub(crate) struct DepInfo {
    /// Absolute, or relative to the workspace's root.
    pub(crate) files: Vec<PathBuf>,
    pub(crate) variables: Vec<String>,
}

impl DepInfo {
    pub(crate) fn of(artifact: &Artifact) -> Result<Self, Error> {
        let mut dep_info = Self::default();
        for path in locate(artifact)? {
            dep_info.parse(&files::read_text(&path)?);
        }
        Ok(dep_info)
    }

    /// Each file has a Makefile rule of its own, `FILE:`, in which only spaces are escaped. Each
    /// variable has a line `# env-dep:NAME`, with `=VALUE` if it was set.
    fn parse(&mut self, text: &str) {
        for line in text.lines() {
            if let Some(variable) = line.strip_prefix("# env-dep:") {
                let name = variable.split('=').next();
                self.variables.extend(name.map(String::from));
            } else if let Some(file) = line.strip_suffix(':') {
                self.files.push(file.replace("\\ ", " ").into());
            }
        }
    }
}

/// The compiler writes `CRATE-HASH.d` beside its output, but cargo's messages do not name it.
fn locate(artifact: &Artifact) -> Result<Vec<PathBuf>, Error> {
    let Some(output) = artifact.filenames.first().map(|file| file.as_std_path()) else {
        return Ok(Vec::new());
    };
    let candidates = match artifact.executable {
        Some(_) => compiled_programs(&output.with_file_name(""))?,
        None if artifact.target.is_custom_build() => files::list(&output.with_file_name(""))?,
        None => {
            let stem = output.file_stem().unwrap_or_default().to_string_lossy();
            let name = format!("{}.d", stem.strip_prefix("lib").unwrap_or(&stem));
            return Ok(vec![output.with_file_name(name)]);
        }
    };
    // For a program or a build script, cargo names a link to the compiler's output, or a copy of it.
    let crate_name = artifact.target.name.replace('-', "_");
    let bytes = files::read(output)?;
    let is_original = |path: &PathBuf| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        name.split('-').next() == Some(&crate_name)
            && fs::read(path).is_ok_and(|other| other == bytes)
    };
    let originals = candidates.into_iter().filter(is_original);
    let found = Vec::from_iter(originals.map(|path| path.with_extension("d")));
    // Without it no source would be watched, and the image would go stale in silence.
    if found.is_empty() {
        let missing = Error::io("find the compiler's list of sources for", output);
        return Err(missing(ErrorKind::NotFound.into()));
    }
    Ok(found)
}

/// The files among which the compiler's programs are: in `deps/`, or in `build/PACKAGE/HASH/out/` under cargo's
/// newer layout.
fn compiled_programs(profile_dir: &Path) -> Result<Vec<PathBuf>, Error> {
    let mut dirs = vec![profile_dir.join("deps")];
    for package in files::list(&profile_dir.join("build"))? {
        dirs.extend(files::list(&package)?.iter().map(|unit| unit.join("out")));
    }
    let listed = dirs
        .iter()
        .filter(|dir| dir.is_dir())
        .map(|dir| files::list(dir));
    Ok(listed.collect::<Result<Vec<_>, _>>()?.concat())
}
