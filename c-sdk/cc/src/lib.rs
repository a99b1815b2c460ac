//! Compiles C for the BlueField-3 DPA, with clang and the FlexIO headers.
//!
//! In a device crate's `build.rs`:
//!
//! ```no_run
//! # fn main() -> Result<(), dpa_cc::Error> {
//! dpa_cc::compile(["src/parse.c", "src/table.c"])?;
//! # Ok(()) }
//! ```
//!
//! C that calls `flexio_dev_*` or the C library also needs the crate `flexio-dev`. It needs clang
//! 19 or later, as `$CLANG`, `clang-19` or `clang`, and `ar`.

mod clang;
mod error;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

#[doc(hidden)]
pub use clang::{HEADERS, clang, compiler};
use dpa_abi::Chip;
pub use error::Error;

/// Compiles `files` and links them into this crate. When the crate is only being checked for a host,
/// it does nothing.
pub fn compile(files: impl IntoIterator<Item: AsRef<Path>>) -> Result<(), Error> {
    compile_with(files, [""; 0])
}

/// As [`compile`], with further `flags` for clang, such as `-Iinclude` or `-DDEPTH=64`.
pub fn compile_with(
    files: impl IntoIterator<Item: AsRef<Path>>,
    flags: impl IntoIterator<Item: AsRef<OsStr>>,
) -> Result<(), Error> {
    let out_dir = PathBuf::from(env::var_os("OUT_DIR").ok_or(Error::NotInBuildScript)?);
    println!("cargo::rerun-if-env-changed=CLANG");
    let variable = |name| env::var(name).unwrap_or_default();
    if variable("CARGO_CFG_TARGET_VENDOR") != "nvidia" {
        return Ok(());
    }
    let chip = match variable("CARGO_CFG_TARGET_FEATURE").contains("zba") {
        true => Chip::ConnectX8,
        false => Chip::default(),
    };
    let flags = Vec::from_iter(flags);

    let mut objects = Vec::new();
    for file in files {
        let object = out_dir.join(format!("{}.o", next_name()));
        let rule = object.with_extension("d");
        let mut clang = compiler(chip, HEADERS.as_ref())?;
        if variable("OPT_LEVEL") == "0" {
            clang.arg("-O0");
        }
        // Clang prefers $PWD to the real directory, and that may lead here through a symbolic link.
        clang.env_remove("PWD").args(path_remappings(&out_dir));
        clang.args(&flags).arg("-c").arg(file.as_ref());
        run(clang.arg("-o").arg(&object).args(["-MD", "-MTobject"]))?;
        let rule = fs::read_to_string(&rule).map_err(Error::io(&rule))?;
        for source in prerequisites(&rule) {
            println!("cargo::rerun-if-changed={source}");
        }
        objects.push(object);
    }

    let name = next_name();
    let archive = out_dir.join(format!("lib{name}.a"));
    // `ar` adds to what an earlier build left.
    fs::write(&archive, "!<arch>\n").map_err(Error::io(&archive))?;
    run(Command::new("ar").arg("rsD").arg(archive).args(objects))?;
    println!("cargo::rustc-link-search=native={}", out_dir.display());
    // Link the whole archive: nothing in the image refers to an entry point that is written in C.
    println!("cargo::rustc-link-lib=static:+whole-archive={name}");
    Ok(())
}

/// Flags that keep the builder's directories out of `__FILE__` and the debug information. The new
/// paths are those that `dpa-build` gives to Rust, and maps back for gdb.
fn path_remappings(out_dir: &Path) -> Vec<String> {
    let variable = |name| env::var(name).unwrap_or_default();
    let (name, version) = (variable("CARGO_PKG_NAME"), variable("CARGO_PKG_VERSION"));
    // The last prefix that matches wins.
    let prefixes = [
        (
            variable("CARGO_MANIFEST_DIR"),
            format!("/crates/{name}-{version}"),
        ),
        (variable("DPA_BUILD_WORKSPACE"), ".".into()),
        (HEADERS.into(), "/crates/dpa-cc/include".into()),
        (out_dir.display().to_string(), format!("/generated/{name}")),
    ];
    let prefixes = prefixes.iter().filter(|(real, _)| !real.is_empty());
    prefixes
        .map(|(real, remapped)| format!("-ffile-prefix-map={real}={remapped}"))
        .collect()
}

/// A file name that no other call, and no other crate, takes.
fn next_name() -> String {
    use std::sync::atomic::{AtomicUsize, Ordering};
    static COUNT: AtomicUsize = AtomicUsize::new(0);
    let package = env::var("CARGO_PKG_NAME").unwrap_or_default();
    format!("{package}-c{}", COUNT.fetch_add(1, Ordering::Relaxed))
}

/// Runs a tool, and passes its warnings on, which cargo would hide.
fn run(command: &mut Command) -> Result<(), Error> {
    let output = command.output().map_err(Error::io(command.get_program()))?;
    let messages = String::from_utf8_lossy(&output.stderr).into_owned();
    if !output.status.success() {
        let tool = command.get_program().into();
        return Err(Error::Tool { tool, messages });
    }
    for line in messages.lines() {
        println!("cargo::warning={line}");
    }
    Ok(())
}

/// The files of a Makefile rule, as clang writes it.
fn prerequisites(rule: &str) -> Vec<String> {
    let rule = rule.replace("\\\n", " ").replace("\\ ", "\0");
    let unescaped = |path: &str| {
        path.replace('\0', " ")
            .replace("\\#", "#")
            .replace("$$", "$")
    };
    rule.split_whitespace().skip(1).map(unescaped).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_rule_may_be_folded_and_escaped() {
        assert_eq!(
            super::prerequisites("object: a.c my\\ dir/b.h \\\n  \\#$$.h\n"),
            ["a.c", "my dir/b.h", "#$.h"]
        );
    }
}
