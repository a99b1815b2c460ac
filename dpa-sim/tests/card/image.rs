//! Builds the C programs into one image.

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;
use std::sync::OnceLock;

fn clang() -> OsString {
    let has_19 = || Command::new("clang-19").arg("--version").output().is_ok();
    std::env::var_os("CLANG").unwrap_or_else(|| if has_19() { "clang-19" } else { "clang" }.into())
}

pub(crate) fn image() -> &'static [u8] {
    static IMAGE: OnceLock<Vec<u8>> = OnceLock::new();
    IMAGE.get_or_init(|| build(&["-O2"]))
}

/// The same programs as others might build them: unoptimised, and with only the strongest fence.
pub(crate) fn variants() -> &'static [Vec<u8>] {
    static IMAGES: OnceLock<[Vec<u8>; 2]> = OnceLock::new();
    IMAGES.get_or_init(|| [build(&["-O0"]), build(&["-Os", "-DSTRONGEST_FENCES"])])
}

fn build(flags: &[&str]) -> Vec<u8> {
    let directory = tempfile::tempdir().unwrap();
    let elf = directory.path().join("programs.elf");
    let status = Command::new(clang())
        .current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/card/programs"))
        .args([
            "--target=riscv64",
            "-march=rv64imac_zbb_zbs",
            "-mcmodel=medany",
            "-g",
        ])
        .args(flags)
        .args([
            "-Wall",
            "-Werror",
            "-ffreestanding",
            "-fno-strict-aliasing",
            "-nostdlib",
            "-fuse-ld=lld",
        ])
        .args([
            "-Wl,-T,image.ld",
            "support.c",
            "correct.c",
            "faulty.c",
            "library.c",
            "lax.c",
            "-o",
        ])
        .arg(&elf)
        .status();
    assert!(status.expect("clang is needed").success());
    std::fs::read(elf).unwrap()
}
