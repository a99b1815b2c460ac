//! The compiler's dep-info files, which list the files and variables that it read for a crate.

use std::fs;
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
    let originals_dir = match artifact.executable {
        Some(_) => output.with_file_name("deps"),
        None if artifact.target.is_custom_build() => output.with_file_name(""),
        None => {
            let stem = output.file_stem().unwrap_or_default().to_string_lossy();
            let name = format!("{}.d", stem.strip_prefix("lib").unwrap_or(&stem));
            return Ok(vec![output.with_file_name(name)]);
        }
    };
    // For a program or a build script, cargo names a link or a copy that has no hash in its name.
    let prefix = format!("{}-", artifact.target.name.replace('-', "_"));
    let bytes = files::read(output)?;
    let is_original = |path: &Path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        name.starts_with(&prefix) && fs::read(path).is_ok_and(|other| other == bytes)
    };
    let originals = files::list(&originals_dir)?.into_iter();
    Ok(originals
        .filter(|path| is_original(path))
        .map(|path| path.with_extension("d"))
        .collect())
}
