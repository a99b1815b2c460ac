//! `build-sim-libs`: the simulator under the names of the vendor's libraries.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use cargo_metadata::Message;
use xshell::Shell;

/// `args` go to `cargo build`.
pub(crate) fn build(sh: &Shell, args: &[String]) -> Result<()> {
    let directory = crate::target_directory(sh)?.join("sim-libs");
    let files = compile(sh, args)?;
    install(sh, &files, &directory)
        .with_context(|| format!("cannot write {}", directory.display()))?;
    println!("{}", directory.display());
    Ok(())
}

/// Returns the libraries, and the programs of any package that `args` add.
pub(crate) fn compile(sh: &Shell, args: &[String]) -> Result<Vec<PathBuf>> {
    let messages = crate::cargo(sh, "build")
        .args([
            "--package=sim-libs",
            "--message-format=json-render-diagnostics",
        ])
        .args(args)
        .read()
        .context("cannot build the libraries")?;

    let mut files = Vec::new();
    for message in Message::parse_stream(messages.as_bytes()) {
        match message? {
            Message::BuildScriptExecuted(script)
                if script.package_id.repr.contains("/sim-libs#") =>
            {
                files.extend(sh.read_dir(script.out_dir.join("lib"))?);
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

fn install(sh: &Shell, files: &[PathBuf], directory: &Path) -> Result<()> {
    // A library that a running program has mapped must be replaced, not written over.
    sh.remove_path(directory)?;
    sh.create_dir(directory)?;
    for file in files {
        let name = file.file_name().context("a library has no name")?;
        sh.copy_file(file, directory.join(name))?;
        // The name that `-libverbs` looks for.
        if let Some(link) = name.to_str().and_then(|name| name.strip_suffix(".1")) {
            symlink(name, directory.join(link))?;
        }
    }
    Ok(())
}
