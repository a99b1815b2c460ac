//! The SDK that a new project depends on.

use std::fmt::{self, Display, Write};
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use super::layout;

/// The SDK's crates that a project depends on directly.
pub(super) const DIRECT: [&str; 5] = [
    "device-rt",
    "dpa-abi",
    "dpa-build",
    "dpa-harness",
    "dpa-host",
];
/// The SDK's crates that [`DIRECT`] ones depend on.
pub(super) const INDIRECT: [&str; 7] = [
    "device-rt-macros",
    "dpa-abi",
    "dpa-host",
    "dpa-image",
    "dpa-sim",
    "dpa-wire",
    "flexio-sys",
];

#[derive(Debug, PartialEq)]
pub(super) enum Sdk {
    Checkout(PathBuf),
    /// A directory of unpacked packages.
    Packages(PathBuf),
    Git {
        url: String,
        rev: Option<String>,
    },
}

impl Sdk {
    /// The SDK that this command was built from.
    pub(super) fn own() -> Result<Self> {
        let root = layout::own_root();
        if let Some(git) = install_record().and_then(|record| Self::from_record(&record, root)) {
            return Ok(git);
        }
        Self::at(root).context(
            "the SDK that this command was built from has gone; name one with --sdk or --git",
        )
    }

    /// The checkout or the unpacked packages in `dir`.
    pub(super) fn at(dir: &Path) -> Result<Self> {
        let root = dir
            .canonicalize()
            .with_context(|| format!("cannot open {}", dir.display()))?;
        let sdk = match layout::unpacked(&root, DIRECT[0]) {
            Some(_) => Self::Packages(root),
            None => Self::Checkout(root),
        };
        // Finds every crate, or says which is missing.
        sdk.dependencies()?;
        Ok(sdk)
    }

    /// Reads a line such as `"host-loader 0.1.0 (git+URL?branch=main#COMMIT)" = ["host-loader"]`.
    fn from_record(record: &str, built_in: &Path) -> Option<Self> {
        let start = concat!(
            "\"",
            env!("CARGO_PKG_NAME"),
            " ",
            env!("CARGO_PKG_VERSION"),
            " (git+"
        );
        let line = record.lines().find_map(|line| line.strip_prefix(start))?;
        let (location, commit) = line.split_once(")\"")?.0.rsplit_once('#')?;
        // Cargo names a checkout after its commit. Another name means that the record is stale.
        commit
            .starts_with(built_in.file_name()?.to_str()?)
            .then(|| Self::Git {
                url: location
                    .split_once('?')
                    .map_or(location, |(url, _)| url)
                    .to_owned(),
                rev: Some(commit.to_owned()),
            })
    }

    /// Fails if the SDK is a repository on this machine that is no longer there.
    pub(super) fn check(&self) -> Result<()> {
        if let Self::Git { url, .. } = self
            && let Some(path) = url
                .strip_prefix("file://")
                .filter(|path| path.starts_with('/'))
        {
            let path = percent_encoding::percent_decode_str(path).decode_utf8_lossy();
            ensure!(
                Path::new(&*path).exists(),
                "there is no repository at {url}; name an SDK with --sdk or --git"
            );
        }
        Ok(())
    }

    /// The end of a workspace's `[workspace.dependencies]`, and any table that must go with it.
    pub(super) fn dependencies(&self) -> Result<String> {
        let mut text = self.entries(&DIRECT)?;
        if let Self::Packages(_) = self {
            text += "\n# The SDK's packages would look for one another in the registry.\n";
            text += "[patch.crates-io]\n";
            text += &self.entries(&INDIRECT)?;
        }
        Ok(text)
    }

    fn entries(&self, names: &[&str]) -> Result<String> {
        let mut text = String::new();
        for name in names {
            writeln!(text, "{name} = {{ {} }}", self.source(name)?)?;
        }
        Ok(text)
    }

    fn source(&self, name: &str) -> Result<String> {
        let (root, dir) = match self {
            Self::Git { url, rev: None } => return Ok(key("git", url)),
            Self::Git {
                url,
                rev: Some(rev),
            } => {
                return Ok(format!("{}, {}", key("git", url), key("rev", rev)));
            }
            Self::Checkout(root) => (root, Some(root.join(name))),
            Self::Packages(root) => (root, layout::unpacked(root, name)),
        };
        let dir = dir
            .filter(|dir| dir.join("Cargo.toml").is_file())
            .with_context(|| format!("the SDK's crate {name} is not in {}", root.display()))?;
        let path = dir
            .to_str()
            .with_context(|| format!("cargo needs a UTF-8 path, and {} is none", dir.display()))?;
        Ok(key("path", path))
    }
}

impl Display for Sdk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Checkout(root) | Self::Packages(root) => root.display().fmt(f),
            Self::Git { url, .. } => url.fmt(f),
        }
    }
}

/// `cargo install`'s record of where the programs in `ROOT/bin` came from. Nothing else has the git URL.
fn install_record() -> Option<String> {
    let program = env::current_exe().ok()?;
    fs::read_to_string(program.parent()?.with_file_name(".crates.toml")).ok()
}

/// TOML quotes a string as JSON does.
fn key(name: &str, value: &str) -> String {
    format!("{name} = {}", serde_json::Value::from(value))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_git_install_of_this_commit_is_believed() {
        let read = |source: &str| {
            let version = env!("CARGO_PKG_VERSION");
            let record = format!(
                "[v1]\n\"other 1.0.0 (git+file:///other#12ab34cd)\" = [\"other\"]\n\
                 \"host-loader {version} ({source})\" = [\"host-loader\"]\n"
            );
            Sdk::from_record(&record, Path::new("/cargo/git/checkouts/sdk-1/12ab34c"))
        };
        let git = Some(Sdk::Git {
            url: "file:///my%20sdk.git".into(),
            rev: Some("12ab34cd".into()),
        });
        assert_eq!(read("git+file:///my%20sdk.git#12ab34cd"), git);
        assert_eq!(read("git+file:///my%20sdk.git?tag=v1#12ab34cd"), git);
        assert_eq!(read("git+file:///my%20sdk.git#99999999"), None);
        assert_eq!(read("path+file:///sdk/host-loader"), None);
    }
}
