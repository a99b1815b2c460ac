//! Builds the C programs into one image.

use std::path::Path;
use std::sync::OnceLock;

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
    let status = dpa_cc::compiler(Default::default(), dpa_cc::HEADERS.as_ref())
        .unwrap()
        .current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/card/programs"))
        .args(flags)
        .args(["-Wall", "-Werror", "-fno-strict-aliasing"])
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
