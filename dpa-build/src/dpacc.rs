//! Links a program with NVIDIA's `dpacc`, for firmware that takes no other image.
//!
//! `dpacc` accepts a foreign object only inside a device library, beside an object of its own that
//! names the library. So the Rust code goes in as machine code (the two LLVMs differ, which rules
//! out bitcode), and a generated C file defines each entry point as a call into it.

use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use dpa_image::Image;
use dpa_image::check::{Check, EntryKind};

use crate::{Chip, Error, Program, files, tool};

const MERGE_SCRIPT: &str = include_str!("../support/merge.ld");
/// Goes before the Rust symbols whose names the C file or NVIDIA's library takes over.
const RUST_PREFIX: &str = "dpa_rust_";

/// One program's link. Every tool runs in `dir` on bare file names, because `dpacc` splits some of
/// its arguments at spaces.
pub(crate) struct Link<'a> {
    pub(crate) dpacc: &'a Path,
    pub(crate) dir: PathBuf,
    pub(crate) chip: Chip,
    /// The same program as LLD linked it.
    pub(crate) program: &'a Program,
}

/// Checks that `dpacc` exists, before anything is compiled.
pub(crate) fn find(dpacc: &Path) -> Result<PathBuf, Error> {
    let found = std::path::absolute(dpacc)
        .ok()
        .filter(|path| path.is_file());
    found.ok_or_else(|| {
        Error::Dpacc(format!(
            "there is no {}; it comes with DOCA",
            dpacc.display()
        ))
    })
}

impl Link<'_> {
    /// Links the program's one object, and returns the archive that `dpacc` wrote.
    pub(crate) fn run(&self, object: &Path) -> Result<PathBuf, Error> {
        if self.dir.exists() {
            fs::remove_dir_all(&self.dir).map_err(Error::io("remove", &self.dir))?;
        }
        self.prepare_object(object)?;
        self.make_library()?;

        files::write(
            &self.dir.join("entries.c"),
            self.entry_points_in_c().as_bytes(),
        )?;
        let uses_float = self
            .program
            .report
            .warnings()
            .any(|warning| warning.check == Check::SoftFloat);
        tool::output(
            self.command(self.dpacc)
                .args([
                    "entries.c",
                    "-o",
                    "program.a",
                    "--device-libs=-L. -lrust_device",
                ])
                .arg(format!(
                    "--app-name={}",
                    self.program.name.replace('-', "_")
                ))
                .args(self.common_flags())
                .args(uses_float.then_some("--enable-soft-float")),
        )?;
        let archive = self.dir.join("program.a");
        self.require_own_sections(&archive)?;
        Ok(archive)
    }

    /// Without the manifest and the log formats, the host would find no entry points, or print the wrong log lines.
    fn require_own_sections(&self, archive: &Path) -> Result<(), Error> {
        let (ours, theirs) = (
            files::read_image(&self.program.path)?,
            files::read_image(archive)?,
        );
        for name in [".dpa.manifest", ".dpa.log"] {
            let has = |image: &Image| {
                image
                    .section(name)
                    .is_some_and(|section| section.address == 0)
            };
            if has(&ours) && !has(&theirs) {
                return Err(Error::Dpacc(format!("its linker dropped or moved {name}")));
            }
        }
        Ok(())
    }

    /// Writes `rust.o`. Like `object`, it leaves `memcpy` and the like to NVIDIA's libraries.
    fn prepare_object(&self, object: &Path) -> Result<(), Error> {
        files::write(&self.dir.join("merge.ld"), MERGE_SCRIPT.as_bytes())?;
        tool::output(
            self.command(&tool::bundled("rust-lld")?)
                .args([
                    "-flavor",
                    "gnu",
                    "--relocatable",
                    "--script=merge.ld",
                    "-o",
                    "rust.o",
                ])
                .arg(object),
        )?;

        let entry_points = self
            .program
            .report
            .entry_points
            .iter()
            .map(|entry| entry.name.as_str());
        let renames = entry_points
            .chain(["flexio_hw_rpc"])
            .map(|name| format!("--redefine-sym={name}={RUST_PREFIX}{name}"));
        // An older linker may not know the extension names that the attributes use.
        let objcopy = &mut self.command(&tool::bundled("rust-objcopy")?);
        tool::output(
            objcopy
                .args(renames)
                .args(["--remove-section=.riscv.attributes", "rust.o"]),
        )?;
        Ok(())
    }

    /// Writes `librust_device.a`.
    fn make_library(&self) -> Result<(), Error> {
        files::write(
            &self.dir.join("marker.c"),
            b"void dpa_rust_library_marker(void) {}\n",
        )?;
        let arguments = ["marker.c", "-o", "marker", "--gen-libs", "--keep"];
        tool::output(
            self.command(self.dpacc)
                .args(arguments)
                .args(self.common_flags()),
        )?;

        let kept = fs::read_dir(&self.dir).map_err(Error::io("read", &self.dir))?;
        let marker = kept
            .filter_map(|entry| entry.ok()?.file_name().into_string().ok())
            .find(|name| name.ends_with(".lib.device.o"))
            .ok_or_else(|| {
                Error::Dpacc(format!(
                    "it kept no *.lib.device.o in {}",
                    self.dir.display()
                ))
            })?;
        let archiver = &mut self.command(&self.dpacc.with_file_name("dpa-ar"));
        tool::output(archiver.args(["rcs", "librust_device.a", &marker, "rust.o"]))?;
        Ok(())
    }

    fn entry_points_in_c(&self) -> String {
        let mut source = String::from("#include <stdint.h>\n");
        for entry in &self.program.report.entry_points {
            let name = &entry.name;
            let (attribute, result, pass_on) = match entry.kind {
                EntryKind::Rpc => ("__dpa_rpc__", "uint64_t", "return "),
                _ => ("__dpa_global__", "void", ""),
            };
            let _ = write!(
                source,
                "\n{result} {RUST_PREFIX}{name}(uint64_t arg);\n\
                 {attribute} {result} {name}(uint64_t arg) {{ {pass_on}{RUST_PREFIX}{name}(arg); }}\n"
            );
        }
        source
    }

    fn common_flags(&self) -> [String; 2] {
        [
            format!("-mcpu=nv-dpa-{}", self.chip.short_name()),
            "-hostcc=gcc".into(),
        ]
    }

    fn command(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.dir);
        command
    }
}
