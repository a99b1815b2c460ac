//! The inner cargo, which compiles for the device whatever the outer build's settings are.

use std::env;
use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::output::Output;
use crate::package::Package;
use crate::{Chip, Error, LINKER_SCRIPT, TARGET_SPEC, files, rust_src, tool};

const RUSTC_WRAPPER: &str = include_str!("../support/rustc-wrapper.sh");
const SYSROOT_MANIFEST: &str = include_str!("../support/sysroot.toml");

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
    // One object file for each routine. Otherwise every image carries a megabyte of debug
    // information for routines that it does not use.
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

/// What [`Cargo::command`] or the inner cargo sets, beyond [`OUTER_PREFIXES`].
const INNER_VARIABLES: &[&str] = &[
    "CARGO",
    "CARGO_BIN_NAME",
    "CARGO_CRATE_NAME",
    "CARGO_ENCODED_RUSTFLAGS",
    "CARGO_TARGET_DIR",
    "RUSTC_BOOTSTRAP",
    "RUSTC_WORKSPACE_WRAPPER",
    "RUSTC_WRAPPER",
];

/// Whether a build script's device build never sees the value that the user gave this variable.
pub(crate) fn overrides_variable(name: &str) -> bool {
    INNER_VARIABLES.contains(&name) || describes_outer_build(name)
}

fn describes_outer_build(name: &str) -> bool {
    OUTER_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}

/// The device target directory, held for one build's sole use.
///
/// Every build under one outer target directory shares it, so `core` is compiled once. Cargo's own
/// lock ends when cargo does, which is too early: the next build could replace a program before
/// this one has read it.
pub(crate) struct Cargo {
    pub(crate) dir: PathBuf,
    pub(crate) rust_src: PathBuf,
    support: PathBuf,
    manifest: PathBuf,
    workspace: PathBuf,
    patches: Vec<String>,
    pub(crate) output: Output,
    offline: bool,
    _lock: File,
}

impl Cargo {
    pub(crate) fn lock(
        outer_target_dir: &Path,
        package: &Package,
        patches: &[(String, PathBuf)],
        output: Output,
        offline: bool,
    ) -> Result<Self, Error> {
        let rust_src = rust_src::locate(output, offline)?;
        let dir = outer_target_dir.join("dpa-build");
        let _lock = files::lock(&dir)?;
        let cargo = Self {
            support: write_support_files(&dir, &rust_src)?,
            dir,
            rust_src,
            manifest: package.manifest.clone(),
            workspace: package.workspace_root.clone(),
            patches: patches.iter().map(patch_argument).collect(),
            output,
            offline,
            _lock,
        };
        cargo.clean_other_workspaces_crates(&package.members)?;
        Ok(cargo)
    }

    /// Cargo identifies a member by its path within its workspace. So it would reuse a crate of the
    /// same name and path that another workspace built here, and return the wrong program.
    fn clean_other_workspaces_crates(&self, members: &[String]) -> Result<(), Error> {
        let workspace = self.workspace.as_os_str().as_encoded_bytes();
        let owner_file = |member: &String| self.dir.join("owners").join(member);
        let stale: Vec<_> = members
            .iter()
            .filter(|member| fs::read(owner_file(member)).is_ok_and(|owner| owner != workspace))
            .map(|member| format!("--package={member}"))
            .collect();
        if !stale.is_empty() {
            let mut clean = self.command("clean", Chip::default());
            tool::output(clean.arg("--quiet").args(stale))?;
        }
        members
            .iter()
            .try_for_each(|member| files::write(&owner_file(member), workspace))
    }

    /// `cargo SUBCOMMAND` for the device.
    pub(crate) fn command(&self, subcommand: &str, chip: Chip) -> Command {
        let mut command = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
        for (name, _) in env::vars_os() {
            if describes_outer_build(&name.to_string_lossy()) {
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
            .env("RUSTC_WRAPPER", self.support.join("rustc-wrapper.sh"))
            .env("DPA_BUILD_WORKSPACE", &self.workspace)
            .env("DPA_BUILD_RUST_SRC", &self.rust_src)
            // Empty, not unset, to override configuration files too.
            .env("RUSTC_WORKSPACE_WRAPPER", "")
            .env("CARGO_TARGET_DIR", &self.dir)
            .env("CARGO_BUILD_BUILD_DIR", &self.dir)
            // Custom targets and building `core` are unstable features of the stable toolchain.
            .env("RUSTC_BOOTSTRAP", "1")
            .env("__CARGO_TESTS_ONLY_SRC_ROOT", &self.support)
            .arg(subcommand)
            .args([
                "-Zjson-target-spec",
                "-Zprofile-rustflags",
                "-Zbuild-std=core,alloc",
            ])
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
            .args(self.offline.then_some("--offline"))
            .arg("--target")
            .arg(self.support.join("riscv-target.json"))
            .arg("--manifest-path")
            .arg(&self.manifest);
        command
    }
}

/// Writes the files that cargo's command line names, and returns their directory.
fn write_support_files(build_dir: &Path, rust_src: &Path) -> Result<PathBuf, Error> {
    let sysroot_manifest = SYSROOT_MANIFEST.replace("@ALLOC@", &quoted(&rust_src.join("alloc")));
    // Cargo watches neither linker scripts nor wrappers, so a changed one has to get a new path.
    let version = files::fingerprint(&(TARGET_SPEC, LINKER_SCRIPT, RUSTC_WRAPPER));
    let dir = build_dir.join(format!("support-{version}"));
    for (name, text) in [
        ("riscv-target.json", TARGET_SPEC),
        ("dpa.ld", LINKER_SCRIPT),
        ("rustc-wrapper.sh", RUSTC_WRAPPER),
        ("Cargo.toml", &sysroot_manifest),
        ("lib.rs", "#![no_std]\n"),
    ] {
        files::write(&dir.join(name), text.as_bytes())?;
    }
    let wrapper = dir.join("rustc-wrapper.sh");
    if wrapper
        .metadata()
        .is_ok_and(|file| file.permissions().mode() & 0o100 == 0)
    {
        fs::set_permissions(&wrapper, Permissions::from_mode(0o755))
            .map_err(Error::io("write", &wrapper))?;
    }
    Ok(dir)
}

fn patch_argument((name, dir): &(String, PathBuf)) -> String {
    format!("--config=patch.crates-io.{name}.path={}", quoted(dir))
}

/// A path as a string for TOML or gdb, which both quote as JSON does.
pub(crate) fn quoted(path: &Path) -> String {
    serde_json::Value::from(path.to_string_lossy()).to_string()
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
