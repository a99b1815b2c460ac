//! Cross-compiles `host-loader` for the card's Arm cores.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};

use crate::{cargo_command, workspace_root};

const TARGET: &str = "aarch64-unknown-linux-gnu";
const LINKER: &str = "aarch64-linux-gnu-gcc";

/// Prints the path of the program.
pub(crate) fn build(args: &[String]) -> Result<()> {
    let (profile, directory) = match args {
        [] => ("release", "release"),
        [flag] if flag == "--dev" => ("dev", "debug"),
        _ => bail!("build-arm takes only --dev"),
    };
    let has_linker = Command::new(LINKER).arg("--version").output().is_ok();
    ensure!(
        has_linker,
        "{LINKER} is missing; Debian has it in gcc-aarch64-linux-gnu"
    );
    let target_dir = crate::target_directory()?;

    let mut cargo = build_for_arm(&workspace_root().join("Cargo.toml"), &target_dir, profile);
    // Optimising the simulator takes longer than any short run saves.
    cargo.args([
        "--package=host-loader",
        "--config=profile.dev.package.dpa-sim.opt-level=0",
    ]);
    if !libraries(Path::new(&ask_rustc("--print=sysroot")?)).exists() {
        let version = ask_rustc("--version")?;
        let sysroot = target_dir.join(format!(
            "arm-std/{}-{profile}",
            version.split(' ').nth(1).unwrap_or_default()
        ));
        if !libraries(&sysroot).exists() {
            build_std(&sysroot, profile, directory)?;
        }
        cargo.env(
            "CARGO_ENCODED_RUSTFLAGS",
            format!("--sysroot={}", sysroot.display()),
        );
    }
    succeed(&mut cargo)?;
    println!(
        "{}",
        target_dir
            .join(TARGET)
            .join(directory)
            .join("host-loader")
            .display()
    );
    Ok(())
}

/// Stands in for `rustup target add`. The library is built apart from the workspace, which then needs no
/// unstable flag and so keeps all that it has compiled for this machine.
fn build_std(sysroot: &Path, profile: &str, directory: &str) -> Result<()> {
    let manifest = sysroot.join("Cargo.toml");
    fs::create_dir_all(sysroot)?;
    fs::write(
        &manifest,
        "package = { name = 'empty', edition = '2024' }\nlib.path = 'lib.rs'\n[workspace]\n",
    )?;
    fs::write(sysroot.join("lib.rs"), "")?;
    succeed(
        build_for_arm(&manifest, sysroot, profile)
            .args(["-Zbuild-std=std", "--config=profile.dev.debug=false"])
            .env("RUSTC_BOOTSTRAP", "1")
            .env("__CARGO_TESTS_ONLY_SRC_ROOT", dpa_build::rust_src()?),
    )?;
    let libraries = libraries(sysroot);
    fs::create_dir_all(libraries.with_file_name(""))?;
    Ok(fs::rename(
        sysroot.join(TARGET).join(directory).join("deps"),
        libraries,
    )?)
}

fn libraries(sysroot: &Path) -> PathBuf {
    sysroot.join("lib/rustlib").join(TARGET).join("lib")
}

fn build_for_arm(manifest: &Path, target_dir: &Path, profile: &str) -> Command {
    let mut cargo = cargo_command();
    cargo.args(["build", "--target", TARGET, "--profile", profile]);
    cargo
        .arg("--manifest-path")
        .arg(manifest)
        .arg("--target-dir")
        .arg(target_dir);
    cargo.arg(format!("--config=target.{TARGET}.linker='{LINKER}'"));
    cargo
}

fn ask_rustc(question: &str) -> Result<String> {
    let rustc = env::var_os("RUSTC").unwrap_or_else(|| "rustc".into());
    let answer = Command::new(rustc)
        .arg(question)
        .output()
        .context("cannot run rustc")?;
    Ok(String::from_utf8(answer.stdout)?.trim().to_owned())
}

fn succeed(cargo: &mut Command) -> Result<()> {
    ensure!(
        cargo.status().context("cannot run cargo")?.success(),
        "cargo failed"
    );
    Ok(())
}
