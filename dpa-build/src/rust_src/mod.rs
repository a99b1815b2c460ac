//! Finds or fetches the standard library's source, from which `core` is built for the device.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

use crate::output::Output;
use crate::{Error, files, tool};

/// Where the source lies, below a toolchain's root and below a conda prefix alike.
const LIBRARY: &str = "lib/rustlib/src/rust/library";

/// Returns the `library` directory, and reports anything that it fetches. It fetches nothing if
/// `offline` or `CARGO_NET_OFFLINE` is true.
pub(crate) fn locate(output: Output, offline: bool) -> Result<PathBuf, Error> {
    let sysroot = PathBuf::from(tool::ask_rustc(&["--print", "sysroot"])?);
    if has_source(&sysroot) {
        return Ok(sysroot.join(LIBRARY));
    }

    let banner = tool::ask_rustc(&["--version"])?;
    let version = banner.split(' ').nth(1).unwrap_or_default();
    let cache = cache_dir();
    let cached = cache.join(format!("rust-src-{version}"));
    if has_source(&cached) {
        return Ok(cached.join(LIBRARY));
    }
    if offline || env::var_os("CARGO_NET_OFFLINE").is_some_and(|value| value == "true") {
        return Err(Error::NoRustSrc {
            reason: "cargo is offline".into(),
        });
    }

    let _lock = files::lock(&cache)?;
    let what = format!("rust-src {version}");
    let mut failures = Vec::new();
    let has_micromamba = env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .any(|dir| dir.join("micromamba").is_file());
    // The build that held the lock before may have fetched the source, from conda or rustup.
    if !has_source(&sysroot) && !has_source(&cached) && has_micromamba {
        let route = format!("from conda-forge into {}", cached.display());
        let fetch = || fetch_from_conda(version, &cached);
        failures.extend(output.report_fetch(&what, &route, fetch).err());
    }
    if !has_source(&sysroot) && !has_source(&cached) {
        let route = "with `rustup component add rust-src`";
        let fetch = || run(Command::new("rustup").args(["component", "add", "rust-src"]));
        failures.extend(output.report_fetch(&what, route, fetch).err());
    }
    match [sysroot, cached].into_iter().find(|root| has_source(root)) {
        Some(root) => Ok(root.join(LIBRARY)),
        None => {
            let causes: String = failures.iter().map(|error| format!(": {error}")).collect();
            Err(Error::NoRustSrc {
                reason: format!("fetching it did not work{causes}"),
            })
        }
    }
}

fn has_source(root: &Path) -> bool {
    root.join(LIBRARY).join("Cargo.lock").is_file()
}

fn cache_dir() -> PathBuf {
    let xdg = env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .filter(|dir| dir.is_absolute());
    let home = || env::home_dir().unwrap_or_default().join(".cache");
    xdg.unwrap_or_else(home).join("dpa-build")
}

/// Installs beside `prefix` and renames, so that an interrupted fetch is never mistaken for a complete one.
fn fetch_from_conda(version: &str, prefix: &Path) -> Result<(), Error> {
    let partial = prefix.with_added_extension("partial");
    for leftover in [&partial, prefix] {
        if leftover.exists() {
            fs::remove_dir_all(leftover).map_err(Error::io("remove", leftover))?;
        }
    }
    run(Command::new("micromamba")
        .args(["create", "--yes", "--quiet", "--no-deps"])
        .args([
            "--override-channels",
            "--channel",
            "conda-forge",
            "--prefix",
        ])
        .arg(&partial)
        .arg(format!("rust-src=={version}")))?;
    fs::rename(&partial, prefix).map_err(Error::io("create", prefix))
}

fn run(command: &mut Command) -> Result<(), Error> {
    // A build script's standard output belongs to cargo.
    tool::output(command.stdout(io::stderr())).map(drop)
}

#[cfg(test)]
mod tests;
