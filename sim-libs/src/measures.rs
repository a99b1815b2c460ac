//! The profile and the estimate, which are reported when the program exits.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use dpa_sim::show::estimate::Estimated;
use dpa_sim::show::profile::{self, Sums};
use dpa_sim::{Chip, Simulator};
use dpa_wire::extension;

use crate::output::Output;
use crate::settings::{Feed, Settings};
use crate::{process, wire};

pub(crate) struct Measures {
    chip: Chip,
    /// It is opened at the start, since the program may change its directory or its user.
    flame_graph: Option<(PathBuf, Output)>,
}

impl Measures {
    pub(crate) fn start(settings: &Settings, simulator: &Simulator) -> Result<Self> {
        let capture = match &settings.feed {
            Some(Feed::Capture(path)) => Some(path),
            _ => None,
        };
        let open = |path: &PathBuf| {
            for input in capture.into_iter().chain(&settings.debug_info) {
                ensure!(
                    !wire::is_same_file(input, path),
                    "DPA_SIM_PROFILE is the same file as an input, which is never overwritten"
                );
            }
            extension::check(path, extension::PROFILE).with_context(|| cannot_write(path))?;
            // An older profile stays until there is a new one.
            let file = Output::open(path, |path| {
                File::options().append(true).create(true).open(path)
            });
            simulator.start_profile();
            Ok((path.clone(), file.with_context(|| cannot_write(path))?))
        };
        Ok(Self {
            chip: settings.config.chip,
            flame_graph: settings.profile.as_ref().map(open).transpose()?,
        })
    }

    pub(crate) fn report(&mut self, simulator: &Simulator) {
        let mut lines = Vec::new();
        if let Some(estimate) = simulator.estimate() {
            // The advice is in terms of `host-loader`'s flags, so there is none.
            lines.extend(Estimated::new(estimate, self.chip, Vec::new()).lines());
        }
        if let Some((path, file)) = &mut self.flame_graph {
            let counts = profile::without_plumbing(simulator.profile());
            lines.extend(Sums::of(&counts).table(""));
            let title = std::env::args_os().next().unwrap_or_default();
            let graph = profile::flame_graph(&counts, &title.to_string_lossy(), path);
            if let Output::File(file) = file {
                // Truncating fails on a device, which is harmless.
                let _ = file.set_len(0);
            }
            if let Err(error) = file.write_all(graph.as_bytes()).and_then(|()| file.drain()) {
                process::fail(format_args!("{}: {error}", cannot_write(path)));
            }
        }
        if !lines.is_empty() {
            let _ = anstream::stderr().write_all((lines.join("\n") + "\n").as_bytes());
        }
    }
}

fn cannot_write(path: &Path) -> String {
    format!("DPA_SIM_PROFILE: cannot write {}", path.display())
}
