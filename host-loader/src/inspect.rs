//! `host-loader inspect`: what an image offers and needs, and whether a card would take it.

use anyhow::{Context, Result};
use dpa_image::check::Report;
use dpa_image::manifest::Manifest;
use serde::Serialize;

use crate::app::AppArg;
use crate::exit::Status;
use crate::terminal::{self, BAD, BOLD, GOOD};
use crate::text::{count, printable};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    app: AppArg,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Inspection {
    app: String,
    passed: bool,
    /// An image that was not built with `device-rt` has none.
    manifest: Option<Manifest>,
    #[serde(flatten)]
    checks: Report,
}

pub(crate) fn run(args: &Args) -> Result<Status> {
    let app = args.app.load()?;
    let manifest = app.image.manifest().with_context(|| app.name.clone())?;
    let checks = app.image.check(&[]);
    let inspection = Inspection {
        app: app.name,
        passed: checks.passed(),
        manifest,
        checks,
    };
    if args.json {
        terminal::json(&inspection)
    } else {
        terminal::out(inspection.text())
    }?;
    Ok(Status::fine_if(inspection.passed))
}

impl Inspection {
    fn text(&self) -> String {
        let mut lines = vec![format!("{BOLD}{}{BOLD:#}", printable(&self.app))];
        if let Some(manifest) = &self.manifest {
            lines.push(format!("  built with device-rt {}", manifest.runtime));
            for handler in &manifest.handlers {
                lines.push(format!(
                    "  handler {handler}, {} of heap a thread",
                    count(handler.size as u64, "byte")
                ));
            }
            lines.extend(
                manifest
                    .functions
                    .iter()
                    .map(|function| format!("  rpc {function}")),
            );
        } else {
            lines.push("  no manifest: it was not built with device-rt, and needs a host program of its own".into());
        }
        lines.push(format!("\n{}\n", self.checks));
        let warnings = count(self.checks.warnings().count() as u64, "warning");
        lines.push(match self.checks.errors().count() as u64 {
            0 => format!("{GOOD}passes{GOOD:#} its checks, with {warnings}"),
            errors => format!(
                "{BAD}fails{BAD:#} its checks, with {} and {warnings}",
                count(errors, "error")
            ),
        });
        lines.join("\n")
    }
}
