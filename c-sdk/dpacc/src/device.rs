//! Compiling and linking the device's code.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::options::items;
use crate::tools::Tools;

/// NVIDIA's device libraries, which our `libflexio_dev.a` replaces.
const REPLACED: [&str; 3] = ["-lflexio_dev", "-lflexio-libc", "-lflexio_os"];

pub(crate) fn compile(tools: &Tools<'_>, source: &Path, object: &Path) -> Result<()> {
    let options = tools.options;
    let mut clang = dpa_cc::compiler(options.common_chip(), &tools.sdk("include"))?;
    for directory in &options.common_include_path {
        clang.arg("-I").arg(directory);
    }
    clang
        .args(options.flto.then_some("-flto"))
        .args(items(&options.devicecc_options))
        // Scripts pass some of GCC's options, under -Werror.
        .arg("-Wno-ignored-optimization-argument")
        // Entry points are found in the debug information, so no option may turn that off.
        .args(["-g", "-c"])
        .args([source, "-o".as_ref(), object]);
    tools.run(&mut clang)
}

/// The inputs, with each C file compiled.
pub(crate) fn objects(tools: &Tools<'_>) -> Result<Vec<PathBuf>> {
    let object = |(index, input): (usize, &PathBuf)| {
        if input.extension() != Some("c".as_ref()) {
            return Ok(input.clone());
        }
        // Files in two directories may share a name.
        let stem = input.file_stem().unwrap_or_default().display();
        let object = tools.scratch(&format!("{index}.{stem}.o"));
        compile(tools, input, &object).map(|()| object)
    };
    tools
        .options
        .inputs
        .iter()
        .enumerate()
        .map(object)
        .collect()
}

/// Returns the image's path.
pub(crate) fn link(tools: &Tools<'_>, objects: &[PathBuf]) -> Result<PathBuf> {
    let options = tools.options;
    // Under `--whole-archive`, a library that is named twice gives duplicate symbols.
    let mut seen = HashSet::from(REPLACED.map(String::from));
    let mut words = items(&options.device_libs).chain(items(&options.devicelink_options));
    let joined = std::iter::from_fn(|| match words.next()? {
        "-l" => Some(format!("-l{}", words.next().unwrap_or_default())),
        flag => Some(flag.to_owned()),
    });
    let flags = joined.filter(|flag| !flag.starts_with("-l") || seen.insert(flag.clone()));
    let elf = tools.scratch("elf");
    let mut clang = dpa_cc::clang(options.common_chip())?;
    clang
        .args(["-O2", "-Wl,--gc-sections,--icf=none,-z,norelro", "-T"])
        .arg(tools.sdk("lib/dpa.ld"))
        .args(objects)
        // Link whole archives: nothing in the image refers to a library's entry points.
        .arg("-Wl,--whole-archive")
        .args(flags)
        .args(["-Wl,--no-whole-archive", "-Wl,--undefined=flexio_hw_rpc"])
        .arg(tools.sdk("lib/libflexio_dev.a"))
        .arg("-o")
        .arg(&elf);
    tools.run(&mut clang).map(|()| elf)
}
