//! Where the SDK's files and the intermediate ones are, and running other programs.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, iter};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::options::{Options, items};

pub(crate) struct Tools<'a> {
    pub(crate) options: &'a Options,
    sdk: PathBuf,
    scratch: PathBuf,
    _temporary: TempDir,
}

impl<'a> Tools<'a> {
    pub(crate) fn new(options: &'a Options) -> Result<Self> {
        let driver = env::current_exe().context("cannot find this program")?;
        let sdk = driver.ancestors().nth(2).unwrap_or(&driver).to_owned();
        ensure!(
            sdk.join("lib/dpa.ld").is_file(),
            "{} is not in an SDK; `cargo xtask build-c-sdk` makes one",
            driver.display()
        );
        let temporary = TempDir::new().context("cannot make a temporary directory")?;
        let scratch = match &options.keep_dir {
            Some(directory) => directory,
            None if options.keep => Path::new("."),
            None => temporary.path(),
        };
        fs::create_dir_all(scratch)
            .with_context(|| format!("cannot create {}", scratch.display()))?;
        Ok(Self {
            options,
            sdk,
            scratch: std::path::absolute(scratch)?,
            _temporary: temporary,
        })
    }

    pub(crate) fn sdk(&self, path: &str) -> PathBuf {
        self.sdk.join(path)
    }

    /// An intermediate file. It has the app's name, so that with `--keep` two apps' files do not collide.
    pub(crate) fn scratch(&self, ending: &str) -> PathBuf {
        self.scratch
            .join(format!("{}.{ending}", self.options.app_name))
    }

    pub(crate) fn host_compiler(&self) -> Result<Command> {
        // It may be several words, as with ccache.
        let mut words = items(self.options.hostcc.as_slice());
        let mut command = Command::new(
            words
                .next()
                .context("name the host's compiler, with -hostcc")?,
        );
        command
            .args(words)
            .args(items(&self.options.hostcc_options));
        Ok(command)
    }

    /// Replaces the archive at `path`. `flags` are those of `ar`.
    pub(crate) fn archive(&self, path: &Path, members: &[PathBuf], flags: &str) -> Result<()> {
        // `ar` adds to what an earlier build left.
        self.write(path, b"!<arch>\n")?;
        self.run(Command::new("ar").arg(flags).arg(path).args(members))
    }

    pub(crate) fn write(&self, path: &Path, bytes: &[u8]) -> Result<()> {
        if self.options.dryrun {
            return Ok(());
        }
        fs::write(path, bytes).with_context(|| format!("cannot write {}", path.display()))
    }

    pub(crate) fn run(&self, command: &mut Command) -> Result<()> {
        let program = command.get_program().display().to_string();
        if self.options.verbose || self.options.dryrun {
            let arguments = command.get_args().map(|word| word.display().to_string());
            let words = Vec::from_iter(iter::once(program.clone()).chain(arguments));
            println!("{}", shlex::try_join(words.iter().map(String::as_str))?);
        }
        if !self.options.dryrun {
            let status = command
                .status()
                .with_context(|| format!("cannot run {program}"))?;
            ensure!(status.success(), "{program} failed ({status})");
        }
        Ok(())
    }
}
