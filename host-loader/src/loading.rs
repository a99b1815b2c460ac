//! The files that go to libflexio beside an image, unread.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use dpa_host::{Affinity, Api, AppConfig, Resources};

use crate::destination::Protected;

/// The limit on each file. Real ones take a few kilobytes.
const MAX_BYTES: u64 = 16 << 20;

#[derive(clap::Args)]
#[command(next_help_heading = "Loading")]
pub(crate) struct LoadArgs {
    /// A signature over the program's file, for firmware that wants one
    #[arg(long, value_name = "FILE")]
    signature: Option<PathBuf>,
    #[arg(long, value_name = "FILE", help = format!(
        "The process attributes of newer FlexIO releases; /dev/null for none [default: {}, if it exists]",
        AppConfig::DEFAULT_PROCESS_ATTRIBUTES
    ))]
    process_attributes: Option<PathBuf>,
}

impl LoadArgs {
    pub(crate) fn config(&self) -> Result<AppConfig> {
        let mut config = AppConfig::default();
        config.signature = self.signature.as_deref().map(read).transpose()?;
        config.process_attributes = self.process_attributes.as_deref().map(read).transpose()?;
        ensure!(
            config
                .signature
                .as_ref()
                .is_none_or(|bytes| !bytes.is_empty()),
            "the signature is empty"
        );
        Ok(config)
    }

    /// These input files, which no output may overwrite.
    pub(crate) fn files(&self) -> impl Iterator<Item = Protected> {
        let files = [
            ("the signature", &self.signature),
            ("the process attributes", &self.process_attributes),
        ];
        files
            .into_iter()
            .filter_map(|(role, path)| Protected::at(role, path.as_deref()))
    }
}

#[derive(clap::Args)]
pub(crate) struct ResourcesArgs {
    /// Pin the threads, in turn, to the execution units and groups that this resources file gives the program
    #[arg(long, value_name = "FILE", requires = "device")]
    resources: Option<PathBuf>,
    /// The program's name in that file [default: the handler's]
    #[arg(long, value_name = "NAME", requires = "resources")]
    resources_key: Option<String>,
    /// Let the card choose each thread's execution unit, instead of spreading the threads over the cores
    #[arg(long, conflicts_with = "resources")]
    unpinned: bool,
}

impl ResourcesArgs {
    /// The affinities to give the threads in turn. There is at least one.
    pub(crate) fn affinities(&self, api: &'static Api, handler: &str) -> Result<Vec<Affinity>> {
        let Some(path) = &self.resources else {
            return Ok(vec![if self.unpinned {
                Affinity::Any
            } else {
                Affinity::Spread
            }]);
        };
        let (key, name) = (
            self.resources_key.as_deref().unwrap_or(handler),
            path.display(),
        );
        let resources = Resources::parse(api, key, &read(path)?)
            .with_context(|| format!("`{key}` in {name}"))?;
        let affinities: Vec<_> = resources.affinities().collect();
        ensure!(
            !affinities.is_empty(),
            "{name} gives `{key}` no execution units"
        );
        Ok(affinities)
    }

    pub(crate) fn file(&self) -> Option<Protected> {
        Protected::at("the resources file", self.resources.as_deref())
    }
}

pub(crate) fn read(path: &Path) -> Result<Vec<u8>> {
    let bytes = crate::stream::read_up_to(path, MAX_BYTES + 1)
        .with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(
        bytes.len() as u64 <= MAX_BYTES,
        "{} is over {} MiB",
        path.display(),
        MAX_BYTES >> 20
    );
    Ok(bytes)
}
