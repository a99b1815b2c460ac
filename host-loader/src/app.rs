//! The program that a subcommand is about: an embedded example, or a file.

use std::fs::{self, Metadata};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use dpa_image::Image;
use dpa_image::manifest::Manifest;

/// The name and image of each program in `device-examples`.
const EXAMPLES: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/examples.rs"));

#[derive(clap::Args)]
pub(crate) struct AppArg {
    #[arg(help = format!("The path of an ELF file, or an example: {}", example_names()))]
    app: PathBuf,
}

pub(crate) struct App {
    /// As the user gave it.
    pub(crate) name: String,
    pub(crate) image: Image,
    /// The file that it came from, unless it is an example.
    pub(crate) file: Option<Metadata>,
}

impl AppArg {
    /// An example's name means the example; `./NAME` means a file of that name.
    pub(crate) fn load(&self) -> Result<App> {
        let (path, name) = (&self.app, self.app.display().to_string());
        if let Some((_, elf)) = EXAMPLES.iter().find(|example| example.0 == name) {
            return Ok(App {
                image: Image::parse(*elf)?,
                name,
                file: None,
            });
        }
        let is_bare_name = path.parent() == Some(Path::new("")) && path.extension().is_none();
        ensure!(
            !is_bare_name || path.exists(),
            "there is no file or example called {name}; the examples are: {}",
            example_names()
        );
        let file = fs::metadata(path).with_context(|| format!("cannot open {name}"))?;
        Ok(App {
            image: Image::read(path).with_context(|| name.clone())?,
            name,
            file: Some(file),
        })
    }
}

impl App {
    /// Refuses an example that `run` cannot start, and names the command that can.
    pub(crate) fn require_runnable(&self) -> Result<()> {
        let name = self.name.as_str();
        match name {
            _ if self.file.is_some() => Ok(()),
            "hello" => bail!(
                "hello has no event handler to run, only RPCs: add; try `host-loader call hello add 40 2`"
            ),
            "rdma-allreduce" | "rdma-pingpong" => bail!(
                "{name} needs a connected queue pair, which its host program sets up; \
                 in the SDK's repository, try `cargo run -p host-examples --bin {name}`"
            ),
            _ => Ok(()),
        }
    }

    pub(crate) fn manifest(&self) -> Result<Manifest> {
        let name = &self.name;
        let manifest = self.image.manifest().with_context(|| name.clone())?;
        manifest.with_context(|| {
            format!("{name} has no manifest: it was not built with device-rt, and needs a host program of its own")
        })
    }
}

fn example_names() -> String {
    EXAMPLES
        .iter()
        .map(|example| example.0)
        .collect::<Vec<_>>()
        .join(", ")
}
