//! What the inner cargo reports: its artifacts, its build scripts and the compiler's diagnostics.

use std::collections::HashSet;
use std::path::Path;
use std::process::Command;

use cargo_metadata::diagnostic::DiagnosticLevel;
use cargo_metadata::{Artifact, BuildScript, Message, PackageId};

use crate::output::Output;
use crate::{Error, files, tool};

/// The reports of one or more runs of cargo.
#[derive(Default)]
pub(crate) struct Messages {
    pub(crate) artifacts: Vec<Artifact>,
    pub(crate) scripts: Vec<BuildScript>,
    /// Each run repeats the warnings of the crates that it shares with the others.
    shown_warnings: HashSet<String>,
}

impl Messages {
    /// Runs `cargo`, shows its diagnostics, and adds what it reports.
    pub(crate) fn collect(&mut self, cargo: &mut Command, output: Output) -> Result<(), Error> {
        // The outer cargo hides a build script's standard error, so there warnings are passed on.
        cargo.arg(match output {
            Output::Terminal => "--message-format=json-render-diagnostics",
            Output::BuildScript => "--message-format=json",
        });
        let (stdout, outcome) = tool::output_and_outcome(cargo)?;
        for message in Message::parse_stream(&stdout[..]).flatten() {
            match message {
                Message::CompilerArtifact(artifact) => self.artifacts.push(artifact),
                Message::BuildScriptExecuted(script) => {
                    if output == Output::BuildScript && is_local(&script.package_id) {
                        self.forward_warning(directives(&script, "warning")?.join("\n"));
                    }
                    self.scripts.push(script);
                }
                Message::CompilerMessage(compiler) => {
                    let diagnostic = compiler.message;
                    let text = diagnostic.rendered.unwrap_or(diagnostic.message);
                    match diagnostic.level {
                        DiagnosticLevel::Warning => self.forward_warning(text),
                        _ => eprint!("{text}"),
                    }
                }
                _ => {}
            }
        }
        outcome
    }

    fn forward_warning(&mut self, text: String) {
        if self.shown_warnings.insert(text.clone()) {
            Output::BuildScript.notify(text.trim_start_matches("warning: ").trim_end());
        }
    }
}

/// Whether the package is named by a path. Cargo assumes that the sources of others never change.
pub(crate) fn is_local(package: &PackageId) -> bool {
    package.repr.starts_with("path+")
}

pub(crate) fn package_dir(artifact: &Artifact) -> &Path {
    let manifest = artifact.manifest_path.as_std_path();
    manifest.parent().unwrap_or(manifest)
}

/// The values of the lines `cargo::KEY=VALUE` and `cargo:KEY=VALUE` that a build script printed.
pub(crate) fn directives(script: &BuildScript, key: &str) -> Result<Vec<String>, Error> {
    let beside = |name| Path::new(&script.out_dir).with_file_name(name);
    // Cargo's newer layout has the second name.
    let stdout =
        files::read_text(&beside("output")).or_else(|_| files::read_text(&beside("run/stdout")))?;
    let value = |line: &str| {
        let directive = line.trim().strip_prefix("cargo:")?.trim_start_matches(':');
        Some(directive.strip_prefix(key)?.strip_prefix('=')?.to_owned())
    };
    Ok(stdout.lines().filter_map(value).collect())
}
