//! The inner cargo, which compiles for the device whatever the outer build's settings are.

use std::env;
use std::ffi::OsString;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::audience::Audience;
use crate::package::Package;
use crate::{Chip, Error, LINKER_SCRIPT, TARGET_SPEC, files, rust_src, tool};

const PROFILE: &[&str] = &[
    "inherits='release'",
    "opt-level=3",
    "lto='fat'",
    "codegen-units=1",
    "panic='abort'",
    "debug=2",
    "strip=false",
    "split-debuginfo='off'",
    "incremental=false",
    "build-override.debug=false",
    // One object a routine, or every image carries a megabyte of debug information on the unused.
    "package.compiler_builtins.codegen-units=10000",
];

/// Prefixes of the variables that describe the outer build.
const OUTER_PREFIXES: &[&str] = &[
    "CARGO_BUILD_RUST",
    "CARGO_BUILD_TARGET",
    "CARGO_CFG_",
    "CARGO_FEATURE_",
    "CARGO_INCREMENTAL",
    "CARGO_MANIFEST_",
    "CARGO_PKG_",
    "CARGO_PRIMARY_PACKAGE",
    "CARGO_PROFILE_",
    "CARGO_UNSTABLE_",
    "CLIPPY_ARGS",
    "OUT_DIR",
    "RUSTC_LINKER",
    "RUSTFLAGS",
];

/// The device target directory, held for one build's sole use.
///
/// Every build under one outer target directory shares it, so `core` is compiled once. Cargo's own
/// lock ends when cargo does, which is too early: the next build could replace a program before
/// this one has read it.
pub(crate) struct Cargo {
    pub(crate) dir: PathBuf,
    pub(crate) rust_src: PathBuf,
    support: PathBuf,
    patches: Vec<String>,
    _lock: File,
}

impl Cargo {
    pub(crate) fn lock(
        outer_target_dir: &Path,
        package: &Package,
        patches: &[(String, PathBuf)],
        audience: Audience,
    ) -> Result<Self, Error> {
        let rust_src = rust_src::locate(audience)?;
        let dir = outer_target_dir.join("dpa-build");
        let _lock = files::lock(&dir)?;

        // Cargo does not watch linker scripts, so a changed one has to get a new path.
        let version = files::fingerprint(&(TARGET_SPEC, LINKER_SCRIPT));
        let support = dir.join(format!("support-{version}"));
        files::write(&support.join("riscv-target.json"), TARGET_SPEC.as_bytes())?;
        files::write(&support.join("dpa.ld"), LINKER_SCRIPT.as_bytes())?;
        let cargo = Self {
            dir,
            rust_src,
            support,
            patches: patches.iter().map(patch_argument).collect(),
            _lock,
        };
        cargo.evict_namesakes(package)?;
        Ok(cargo)
    }

    /// Cargo knows a member by its path within its workspace, so it would take a crate that another
    /// workspace built here for this one's, and hand back the wrong program.
    fn evict_namesakes(&self, package: &Package) -> Result<(), Error> {
        let workspace = package.workspace_root.as_os_str().as_encoded_bytes();
        for member in &package.members {
            let owner = self.dir.join("owners").join(member);
            if std::fs::read(&owner).is_ok_and(|other| other != workspace) {
                let mut clean = self.command("clean", &package.manifest, Chip::default());
                tool::output(clean.args(["--quiet", "--package", member]))?;
            }
            files::write(&owner, workspace)?;
        }
        Ok(())
    }

    /// `cargo SUBCOMMAND` for the device, on the package at `manifest`.
    pub(crate) fn command(&self, subcommand: &str, manifest: &Path, chip: Chip) -> Command {
        let mut command = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
        for (name, _) in env::vars_os() {
            let text = name.to_string_lossy();
            if OUTER_PREFIXES.iter().any(|prefix| text.starts_with(prefix)) {
                command.env_remove(&name);
            }
        }

        // Unlike RUSTFLAGS this form allows spaces, and it overrides every other source of flags.
        let mut rustflags = OsString::from("-Zemit-stack-sizes\x1f-Clink-arg=--script=");
        rustflags.push(self.support.join("dpa.ld"));
        if chip.has_zba() {
            rustflags.push("\x1f-Ctarget-feature=+zba");
        }
        command
            .env("CARGO_ENCODED_RUSTFLAGS", rustflags)
            // Empty, not unset, to override configuration files too.
            .env("RUSTC_WRAPPER", "")
            .env("RUSTC_WORKSPACE_WRAPPER", "")
            .env("CARGO_TARGET_DIR", &self.dir)
            .env("CARGO_BUILD_BUILD_DIR", &self.dir)
            // Custom targets and building `core` are unstable features of the stable toolchain.
            .env("RUSTC_BOOTSTRAP", "1")
            .env("__CARGO_TESTS_ONLY_SRC_ROOT", &self.rust_src)
            .arg(subcommand)
            .args(["-Zjson-target-spec", "-Zbuild-std=core,alloc"])
            .args([
                "-Zbuild-std-features=compiler-builtins-mem",
                "--profile=dpa",
            ])
            .args(
                PROFILE
                    .iter()
                    .map(|setting| format!("--config=profile.dpa.{setting}")),
            )
            .args(&self.patches)
            .arg("--target")
            .arg(self.support.join("riscv-target.json"))
            .arg("--manifest-path")
            .arg(manifest);
        command
    }
}

fn patch_argument((name, dir): &(String, PathBuf)) -> String {
    // TOML quotes a string as JSON does.
    let dir = serde_json::Value::from(dir.to_string_lossy());
    format!("--config=patch.crates-io.{name}.path={dir}")
}

/// The target directory that a build script's `OUT_DIR` is in.
///
/// Cargo has no variable for it. The shape is `ROOT/[TRIPLE/]PROFILE/build/UNIT.../out`; with any
/// other, `OUT_DIR` itself serves, and only the sharing is lost.
pub(crate) fn target_dir_of<'a>(out_dir: &'a Path, triple: &str) -> &'a Path {
    let build = out_dir
        .ancestors()
        .skip(2)
        .take(2)
        .find(|dir| dir.ends_with("build"));
    match build.and_then(|build| build.ancestors().nth(2)) {
        Some(root) if root.ends_with(triple) => root.parent().unwrap_or(root),
        Some(root) => root,
        None => out_dir,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn profiles_and_triples_share_one_target_dir() {
        for (out_dir, root) in [
            ("/build/t/debug/build/host-1f/out", "/build/t"),
            ("/build/t/release/build/host/1f/out", "/build/t"),
            (
                "/build/t/aarch64-linux/release/build/host-1f/out",
                "/build/t",
            ),
            ("/some/other/system/out", "/some/other/system/out"),
        ] {
            assert_eq!(
                target_dir_of(Path::new(out_dir), "aarch64-linux"),
                Path::new(root)
            );
        }
    }
}
