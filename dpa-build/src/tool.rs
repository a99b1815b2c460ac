//! Runs another program.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::Error;

/// Runs `command` to success and returns its standard output. Its standard error is the user's.
pub(crate) fn output(command: &mut Command) -> Result<Vec<u8>, Error> {
    let (stdout, outcome) = output_and_outcome(command)?;
    outcome.map(|()| stdout)
}

/// As [`output`], for a command whose standard output matters even if it fails.
pub(crate) fn output_and_outcome(
    command: &mut Command,
) -> Result<(Vec<u8>, Result<(), Error>), Error> {
    let program = command.get_program().to_owned();
    let output = command
        .stderr(Stdio::inherit())
        .output()
        .map_err(Error::io("run", &program))?;
    let name = Path::new(&program).file_name().unwrap_or(&program);
    let outcome = match output.status.success() {
        true => Ok(()),
        false => Err(Error::Tool {
            tool: name.to_string_lossy().into_owned(),
            status: output.status,
        }),
    };
    Ok((output.stdout, outcome))
}

/// A program that comes with the compiler.
pub(crate) fn bundled(name: &str) -> Result<PathBuf, Error> {
    let libraries = PathBuf::from(ask_rustc(&["--print", "target-libdir"])?);
    Ok(libraries.with_file_name("bin").join(name))
}

/// The compiler's one-line answer to `args`.
pub(crate) fn ask_rustc(args: &[&str]) -> Result<String, Error> {
    let rustc = std::env::var_os("RUSTC").unwrap_or_else(|| "rustc".into());
    let answer = output(Command::new(rustc).args(args))?;
    Ok(String::from_utf8_lossy(&answer).trim().to_owned())
}
