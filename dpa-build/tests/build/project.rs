//! A device crate outside any workspace, on a path with a space.

use std::fs;
use std::path::{Path, PathBuf};

use dpa_build::Build;
use tempfile::TempDir;

const MANIFEST: &str = r#"
[package]
name = "device"
edition = "2024"

[features]
dpa = []
loud = []
extra = []

[[bin]]
name = "first"
required-features = ["dpa"]

[[bin]]
name = "second"
required-features = ["dpa", "loud"]

[workspace]
"#;

/// A handler `handle` and an RPC `ask`. The constant `VALUE` tells which settings they got.
const PROGRAM: &str = r##"#![no_std]
#![no_main]
include!("../stack size.rs");

#[used]
#[unsafe(link_section = ".dpa.manifest")]
static MANIFEST: [u8; 63] =
    *b"{\"kind\":\"handler\",\"name\":\"handle\"}\n{\"kind\":\"rpc\",\"name\":\"ask\"}\n";
#[unsafe(link_section = ".dpa.log.format")]
static FORMAT: [u8; 3] = *b"hi\0";
#[unsafe(no_mangle)]
static VALUE: [bool; 3] =
    [cfg!(feature = "loud"), cfg!(feature = "extra"), option_env!("SETTING").is_some()];

#[unsafe(no_mangle)]
#[unsafe(link_section = ".text.dpa_entry.handle")]
extern "C" fn handle(_: u64) {
    core::hint::black_box((&mut [0_u8; STACK], &VALUE));
}

#[unsafe(no_mangle)]
#[unsafe(link_section = ".text.dpa_entry.ask")]
extern "C" fn ask(_: u64) -> *const u8 {
    FORMAT.as_ptr()
}

#[unsafe(no_mangle)]
#[unsafe(link_section = ".text.dpa_entry.rpc")]
extern "C" fn flexio_hw_rpc() {}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    loop {
        core::hint::black_box(());
    }
}
"##;

pub(crate) struct Project(TempDir);

/// This workspace's target directory, where `core` has been built already.
pub(crate) fn target_dir() -> &'static Path {
    Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap()
}

impl Project {
    pub(crate) fn new() -> Self {
        let project = Self(TempDir::with_prefix("device crate").unwrap());
        project.write("Cargo.toml", MANIFEST);
        project.write("src/stack size.rs", "const STACK: usize = 1000;");
        project.write("src/bin/first.rs", PROGRAM);
        project.write("src/bin/second.rs", PROGRAM);
        project
    }

    /// `name` is relative to the crate. The directory above the crate is the project's too.
    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0
            .path()
            .canonicalize()
            .unwrap()
            .join("crate")
            .join(name)
    }

    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub(crate) fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    pub(crate) fn build(&self) -> Build {
        Build::at(self.path(""))
            .target_dir(target_dir())
            .out_dir(self.path("out"))
    }
}
