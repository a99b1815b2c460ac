//! `build-sim-libs`: the simulator under the names of the vendor's libraries.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use cargo_metadata::Message;

/// `args` go to `cargo build`.
pub(crate) fn build(args: &[String]) -> Result<()> {
    let directory = crate::target_directory()?.join("sim-libs");
    let files = compile(args)?;
    install(&files, &directory).with_context(|| format!("cannot write {}", directory.display()))?;
    println!("{}", directory.display());
    Ok(())
}

/// Returns the libraries, and the programs of any package that `args` add.
pub(crate) fn compile(args: &[String]) -> Result<Vec<PathBuf>> {
    let built = crate::cargo_command()
        .args(["build", "--manifest-path"])
        .arg(crate::workspace_root().join("Cargo.toml"))
        .args([
            "--package=sim-libs",
            "--message-format=json-render-diagnostics",
        ])
        .args(args)
        .stderr(Stdio::inherit())
        .output()
        .context("cannot run cargo")?;
    ensure!(built.status.success(), "cannot build the libraries");

    let mut files = Vec::new();
    for message in Message::parse_stream(&built.stdout[..]) {
        match message? {
            Message::BuildScriptExecuted(script)
                if script.package_id.repr.contains("/sim-libs#") =>
            {
                for entry in fs::read_dir(script.out_dir.join("lib"))? {
                    files.push(entry?.path());
                }
            }
            Message::CompilerArtifact(artifact) if artifact.target.name == "dpasim" => {
                let shared = artifact
                    .filenames
                    .into_iter()
                    .filter(|it| it.extension() == Some("so"));
                files.extend(shared.map(Into::into));
            }
            Message::CompilerArtifact(artifact) if artifact.target.is_bin() => {
                files.extend(artifact.executable.map(Into::into));
            }
            _ => {}
        }
    }
    Ok(files)
}

fn install(files: &[impl AsRef<Path>], directory: &Path) -> Result<()> {
    // A library that a running program has mapped must be replaced, not written over.
    match fs::remove_dir_all(directory) {
        Err(error) if error.kind() != ErrorKind::NotFound => return Err(error.into()),
        _ => fs::create_dir_all(directory)?,
    }
    for file in files {
        let name = file.as_ref().file_name().context("a library has no name")?;
        fs::copy(file, directory.join(name))?;
        // The name that `-libverbs` looks for.
        if let Some(link) = name.to_str().and_then(|name| name.strip_suffix(".1")) {
            symlink(name, directory.join(link))?;
        }
    }
    Ok(())
}
