//! Compares flexio-sys with the installed C headers.

mod bindings;
mod compare;
mod headers;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

use crate::compare::Report;
use crate::headers::Headers;

/// Reports every struct, enum and prototype in which the C headers differ from flexio-sys.
///
/// Reads rdma-core's headers, and libflexio's where present. Needs libclang.
/// Exit status: 0 they agree, 1 they differ, 2 the headers could not be read.
#[derive(Parser)]
#[command(bin_name = "cargo xtask check-abi")]
struct Arguments {
    /// A directory that holds `infiniband/`, `rdma/` or `libflexio/`, searched before the usual places
    #[arg(long, value_name = "DIR")]
    include: Vec<PathBuf>,
}

fn main() -> ExitCode {
    match run(&Arguments::parse()) {
        Ok(code) => code,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::from(2)
        }
    }
}

fn run(arguments: &Arguments) -> Result<ExitCode> {
    let headers = Headers::read(&arguments.include)?;
    for file in &headers.files {
        println!("read {}", file.display());
    }
    let report = Report::new(&headers);
    print!("{report}");
    Ok(if report.agrees() {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}
