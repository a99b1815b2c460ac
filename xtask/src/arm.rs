//! Cross-compiles `host-loader` for the card's Arm cores.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, bail};
use xshell::{Cmd, Shell, cmd};

const TARGET: &str = "aarch64-unknown-linux-gnu";
const LINKER: &str = "aarch64-linux-gnu-gcc";

/// Prints the path of the program.
pub(crate) fn build(sh: &Shell, args: &[String]) -> Result<()> {
    let (profile, directory) = match args {
        [] => ("release", "release"),
        [flag] if flag == "--dev" => ("dev", "debug"),
        _ => bail!("build-arm takes only --dev"),
    };
    cmd!(sh, "{LINKER} --version")
        .read()
        .with_context(|| format!("{LINKER} is missing; Debian has it in gcc-aarch64-linux-gnu"))?;
    let target_dir = crate::target_directory(sh)?;

    let mut cargo = build_for_arm(sh, crate::workspace_root(), &target_dir, profile)
        .arg("--package=host-loader")
        // Optimising the simulator takes longer than any short run saves.
        .arg("--config=profile.dev.package.dpa-sim.opt-level=0");
    let rustc = env::var_os("RUSTC").unwrap_or_else(|| "rustc".into());
    if !std_dir(cmd!(sh, "{rustc} --print=sysroot").read()?.as_ref()).exists() {
        let banner = cmd!(sh, "{rustc} --version").read()?;
        let version = banner.split(' ').nth(1).unwrap_or_default();
        let sysroot = target_dir.join(format!("arm-std/{version}-{profile}"));
        if !std_dir(&sysroot).exists() {
            build_std(sh, &sysroot, profile, directory)?;
        }
        cargo = cargo.env(
            "CARGO_ENCODED_RUSTFLAGS",
            format!("--sysroot={}", sysroot.display()),
        );
    }
    cargo.run()?;
    let program = target_dir.join(TARGET).join(directory).join("host-loader");
    println!("{}", program.display());
    Ok(())
}

/// Stands in for `rustup target add`. `std` is built outside the workspace, because unstable flags
/// there would make cargo rebuild what it has compiled for this machine.
fn build_std(sh: &Shell, sysroot: &Path, profile: &str, directory: &str) -> Result<()> {
    sh.write_file(
        sysroot.join("Cargo.toml"),
        "package = { name = 'empty', edition = '2024' }\nlib.path = 'lib.rs'\n[workspace]\n",
    )?;
    sh.write_file(sysroot.join("lib.rs"), "")?;
    build_for_arm(sh, sysroot, sysroot, profile)
        .args(["-Zbuild-std=std", "--config=profile.dev.debug=false"])
        .env("RUSTC_BOOTSTRAP", "1")
        .env("__CARGO_TESTS_ONLY_SRC_ROOT", dpa_build::rust_src()?)
        .run()?;
    let std_dir = std_dir(sysroot);
    sh.create_dir(std_dir.with_file_name(""))?;
    let built = sysroot.join(TARGET).join(directory).join("deps");
    Ok(fs::rename(built, std_dir)?)
}

/// Where a sysroot keeps the standard library for Arm.
fn std_dir(sysroot: &Path) -> PathBuf {
    sysroot.join("lib/rustlib").join(TARGET).join("lib")
}

fn build_for_arm<'a>(sh: &'a Shell, workspace: &Path, target_dir: &Path, profile: &str) -> Cmd<'a> {
    crate::cargo_in(sh, workspace, "build")
        .args(["--target", TARGET, "--profile", profile, "--target-dir"])
        .arg(target_dir)
        .arg(format!("--config=target.{TARGET}.linker='{LINKER}'"))
}
