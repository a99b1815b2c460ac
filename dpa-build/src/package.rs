//! Finds the device crate and its programs.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use cargo_metadata::{Metadata, MetadataCommand};

use crate::Error;

/// How the caller named the device crate.
#[derive(Clone, Debug)]
pub(crate) enum Locator {
    Directory(PathBuf),
    Name(String),
}

pub(crate) struct Package {
    pub(crate) name: String,
    pub(crate) manifest: PathBuf,
    pub(crate) workspace_root: PathBuf,
    pub(crate) target_dir: PathBuf,
    /// The names of the crates in its workspace.
    pub(crate) members: Vec<String>,
    /// The features that each program requires.
    programs: BTreeMap<String, Vec<String>>,
}

impl Package {
    pub(crate) fn find(locator: &Locator) -> Result<Self, Error> {
        match locator {
            Locator::Directory(dir) => {
                let path = dir.join("Cargo.toml");
                let manifest = path.canonicalize().map_err(Error::io("read", &path))?;
                let metadata = exec(MetadataCommand::new().manifest_path(&manifest).no_deps())?;
                let is_it = |path: &Path| path.canonicalize().is_ok_and(|path| path == manifest);
                Self::pick(&metadata, |package| is_it(package.manifest_path.as_ref()))
                    .ok_or_else(|| Error::Package(format!("{} has no [package]", path.display())))
            }
            Locator::Name(name) => {
                let is_it = |package: &cargo_metadata::Package| *package.name == *name;
                // Resolving dependencies may download, so try the workspace's own members first.
                match Self::pick(&exec(MetadataCommand::new().no_deps())?, is_it) {
                    Some(member) => Ok(member),
                    None => Self::pick(&exec(&MetadataCommand::new())?, is_it).ok_or_else(|| {
                        Error::Package(format!("`{name}` is no workspace member or dependency"))
                    }),
                }
            }
        }
    }

    fn pick(metadata: &Metadata, is_it: impl Fn(&cargo_metadata::Package) -> bool) -> Option<Self> {
        let package = metadata.packages.iter().find(|package| is_it(package))?;
        let bins = package.targets.iter().filter(|target| target.is_bin());
        Some(Self {
            name: package.name.to_string(),
            manifest: package.manifest_path.clone().into(),
            workspace_root: metadata.workspace_root.clone().into(),
            target_dir: metadata.target_directory.clone().into(),
            members: metadata
                .workspace_packages()
                .iter()
                .map(|p| p.name.to_string())
                .collect(),
            programs: bins
                .map(|bin| (bin.name.clone(), bin.required_features.clone()))
                .collect(),
        })
    }

    pub(crate) fn lock_file(&self) -> PathBuf {
        self.workspace_root.join("Cargo.lock")
    }

    pub(crate) fn program_names(&self) -> Vec<String> {
        self.programs.keys().cloned().collect()
    }

    /// Cargo arguments that select `names` (all, if empty): one list for each set of required
    /// features, so that an image never depends on what was built along with it.
    pub(crate) fn selections(&self, names: &[String]) -> Result<Vec<Vec<String>>, Error> {
        if let Some(name) = names.iter().find(|name| !self.programs.contains_key(*name)) {
            return Err(Error::UnknownProgram {
                package: self.name.clone(),
                name: name.clone(),
                known: self.program_names(),
            });
        }
        let mut groups = BTreeMap::new();
        for (name, features) in &self.programs {
            if names.is_empty() || names.contains(name) {
                groups
                    .entry(features)
                    .or_insert_with(|| vec![format!("--features={}", features.join(","))])
                    .push(format!("--bin={name}"));
            }
        }
        Ok(groups.into_values().collect())
    }
}

pub(crate) fn exec(command: &MetadataCommand) -> Result<Metadata, Error> {
    command
        .exec()
        .map_err(|error| Error::Package(error.to_string().trim().to_owned()))
}
