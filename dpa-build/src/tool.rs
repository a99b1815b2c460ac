//! Runs another program.

use std::path::Path;
use std::process::{Command, Stdio};

use crate::Error;

/// Runs `command` to success and returns its standard output. Its standard error is the user's.
pub(crate) fn output(command: &mut Command) -> Result<Vec<u8>, Error> {
    let program = command.get_program().to_owned();
    let output = command
        .stderr(Stdio::inherit())
        .output()
        .map_err(Error::io("run", &program))?;
    if output.status.success() {
        return Ok(output.stdout);
    }
    let name = Path::new(&program).file_name().unwrap_or(&program);
    Err(Error::Tool {
        tool: name.to_string_lossy().into_owned(),
        status: output.status,
    })
}
