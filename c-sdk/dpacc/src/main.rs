//! A compiler driver that takes the arguments of NVIDIA's `dpacc`, and runs clang and LLD.

mod device;
mod entry_points;
mod options;
mod stub;
mod tools;

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use dpa_image::Image;

use crate::options::Options;
use crate::tools::Tools;

fn main() -> ExitCode {
    match Options::from_command_line().and_then(|options| run(&options)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("dpacc: error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(options: &Options) -> Result<()> {
    let tools = Tools::new(options)?;
    let output = options.output();
    if options.compile {
        let [source] = &options.inputs[..] else {
            bail!("--compile takes one file, not {}", options.inputs.len());
        };
        return device::compile(&tools, source, &output);
    }

    let elf = match &options.inputs[..] {
        [image]
            if image
                .extension()
                .is_some_and(|it| it.eq_ignore_ascii_case("elf")) =>
        {
            image.clone()
        }
        _ if options.gen_libs => return library(&tools, &output),
        _ => device::link(&tools, &device::objects(&tools)?)?,
    };
    let (source, object) = (tools.scratch("stub.c"), tools.scratch("stub.o"));
    if !options.dryrun {
        write_stub(&tools, &elf, &source)?;
    }
    tools.run(
        tools
            .host_compiler()?
            // The user's warnings are not meant for generated code.
            .args(["-w", "-fPIC", "-idirafter"])
            .arg(tools.sdk("include"))
            .args(["-x", "c", "-c"])
            .args([&source, Path::new("-o"), &object]),
    )?;
    tools.archive(&output, &[object], "rsD")
}

/// The program's stub registers a library's entry points too, so `_host.a` is empty.
fn library(tools: &Tools<'_>, prefix: &Path) -> Result<()> {
    let named = |ending| {
        let mut name = prefix.as_os_str().to_owned();
        name.push(ending);
        name
    };
    // LLD needs no index, and `ar` could not make one of bitcode.
    tools.archive(named("_device.a").as_ref(), &device::objects(tools)?, "rSD")?;
    tools.archive(named("_host.a").as_ref(), &[], "rsD")
}

/// Checks the image, and writes the C file that embeds and registers it.
fn write_stub(tools: &Tools<'_>, elf: &Path, source: &Path) -> Result<()> {
    let image = Image::read(elf).with_context(|| elf.display().to_string())?;
    let entry_points = entry_points::find(&image)?;
    ensure!(
        !entry_points.is_empty(),
        "no function is marked __dpa_global__ or __dpa_rpc__"
    );
    let checked = Vec::from_iter(entry_points.iter().map(entry_points::EntryPoint::to_check));
    let report = image.check_for(tools.options.common_chip(), &checked);
    ensure!(
        report.passed() || tools.options.allow_faults,
        "the program cannot run on the card\n{report}"
    );
    for problem in &report.problems {
        eprintln!("dpacc: warning: {}", problem.message);
    }
    stub::write(tools, &image, &entry_points, source)
}
