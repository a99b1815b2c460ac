//! How to call clang for the DPA. `dpacc` and the tests share it; it is not a stable interface.

use std::env;
use std::path::Path;
use std::process::Command;

use dpa_abi::Chip;

use crate::Error;

/// The device's headers and the host's.
pub const HEADERS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/include");

const FLAGS: &[&str] = &[
    "-O2",
    "-g",
    "-ffreestanding",
    "-nostdlibinc",
    "-ffunction-sections",
    "-fdata-sections",
    "-fstack-size-section",
];

/// What NVIDIA's compiler defines.
const MACROS: &[&str] = &[
    "__DPA__=1",
    "__DPA_MAJOR__=2",
    "__DPA_MINOR__=2",
    "__DPA_PATCH__=0",
    "__NV_DPA_CX7=2",
    "__NV_DPA_BF3=2",
    "__NV_DPA_CX8=3",
    "__NV_DPA_CX9=4",
    "__NV_DPA_CX10=5",
    "DPA_INTRIN_VERSION(major,minor)=((major)*65536+(minor))",
    // The tag goes into the debug information, where `dpacc` finds it beside the parameters' types.
    r#"__dpa_global__=__attribute__((__used__,__retain__,__btf_decl_tag__("__dpa_global__")))"#,
    r#"__dpa_rpc__=__attribute__((__used__,__retain__,__btf_decl_tag__("__dpa_rpc__")))"#,
];

/// Clang, set to make code for `chip` and to link it with LLD.
pub fn clang(chip: Chip) -> Result<Command, Error> {
    let exists = |name: &&str| Command::new(name).arg("--version").output().is_ok();
    let program = env::var_os("CLANG")
        .or_else(|| {
            ["clang-19", "clang"]
                .into_iter()
                .find(exists)
                .map(Into::into)
        })
        .ok_or(Error::NoClang)?;
    let zba = if chip.has_zba() { "_zba" } else { "" };
    let mut clang = Command::new(program);
    clang
        .args(["--target=riscv64-unknown-elf", "-mabi=lp64"])
        .arg(format!("-march=rv64imac{zba}_zbb_zbs"))
        .args(["-mcmodel=medany", "-nostdlib", "-fuse-ld=lld"])
        .arg("-Qunused-arguments");
    Ok(clang)
}

/// As [`clang`], set to compile against `headers`. Flags that follow override these.
pub fn compiler(chip: Chip, headers: &Path) -> Result<Command, Error> {
    let mut clang = clang(chip)?;
    let name = chip.short_name().to_uppercase();
    clang
        .args(FLAGS)
        .args(MACROS.iter().map(|definition| format!("-D{definition}")))
        .arg(format!("-D__NV_DPA=__NV_DPA_{name}"));
    for directory in [headers, &headers.join("libflexio-libc")] {
        clang.arg("-isystem").arg(directory);
    }
    Ok(clang)
}
