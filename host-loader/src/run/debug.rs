//! `--gdb` and `--core`.

use anyhow::{Context, Result};
use dpa_host::Program;
use dpa_sim::Simulator;

use super::args::Args;
use crate::{stop, terminal};

pub(super) fn listen_for_gdb(args: &Args, simulator: &Simulator) -> Result<()> {
    let Some(port) = args.simulation.gdb else {
        return Ok(());
    };
    let address = simulator
        .listen_for_gdb(port, stop::was_signalled)
        .with_context(|| format!("cannot listen for gdb on port {port}"))?;
    terminal::note(&format!(
        "waiting for gdb: gdb-multiarch -ex 'target remote {address}'"
    ));
    Ok(())
}

/// Writes the core dump, if one is wanted and the program has died. A failure to write it is only a
/// note, so that the crash remains the error.
pub(super) fn dump_core(args: &Args, program: &Program) {
    if let Some(stem) = args.core.as_ref().filter(|_| program.check().is_err()) {
        terminal::note(&match program.process().core_dump(stem) {
            Ok(path) => format!("the core dump is in {}", path.display()),
            Err(error) => format!("there is no core dump: {error}"),
        });
    }
}
