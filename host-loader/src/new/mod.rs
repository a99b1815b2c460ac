//! `new`: a project of the user's own.

mod layout;
mod sdk;

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use self::sdk::Sdk;
use crate::exit::Status;
use crate::terminal::{self, GOOD};
use crate::text::printable;

macro_rules! files {
    ($($path:literal $(from $source:literal)?,)*) => {
        &[$(($path, files!(@read $($source)? $path))),*]
    };
    (@read $source:literal $($path:literal)?) => {
        include_str!(concat!("../../template/", $source))
    };
}

/// Each file's path and text. Cargo and git would act on some if they had their real names here.
const TEMPLATE: &[(&str, &str)] = files![
    ".gitignore" from "gitignore",
    "Cargo.toml" from "Cargo.toml.in",
    "README.md",
    "device/Cargo.toml" from "device/Cargo.toml.in",
    "device/src/main.rs",
    "host/Cargo.toml" from "host/Cargo.toml.in",
    "host/build.rs",
    "host/src/main.rs",
    "host/src/service.rs",
    "host/src/tests.rs",
    "shared/Cargo.toml" from "shared/Cargo.toml.in",
    "shared/src/lib.rs",
];

/// The directories that cargo makes where it puts a program.
const CARGO_DIRS: [&str; 4] = ["build", "deps", "examples", "incremental"];

#[derive(clap::Args)]
#[command(after_help = "Example:\n  host-loader new echo && cd echo && cargo run && cargo test")]
pub(crate) struct Args {
    /// Where to put it: a new or empty directory
    dir: PathBuf,
    /// The name of its program [default: the directory's]
    #[arg(long)]
    name: Option<String>,
    /// Depend on the checkout or unpacked packages here [default: the SDK that this command came from]
    #[arg(long, value_name = "DIR", conflicts_with = "git")]
    sdk: Option<PathBuf>,
    /// Depend on the SDK in this git repository
    #[arg(long, value_name = "URL")]
    git: Option<String>,
    /// The commit or tag to take from it
    #[arg(long, requires = "git")]
    rev: Option<String>,
}

pub(crate) fn run(args: &Args) -> Result<Status> {
    let dir = &args.dir;
    require_empty(dir)?;
    let name = match &args.name {
        Some(name) => name.clone(),
        None => name_after(dir)?,
    };
    check_name(&name)?;
    let sdk = match (&args.sdk, &args.git) {
        (Some(root), _) => Sdk::at(root)?,
        (None, Some(url)) => Sdk::Git {
            url: url.clone(),
            rev: args.rev.clone(),
        },
        (None, None) => Sdk::own()?,
    };
    sdk.check()?;

    let dependencies = sdk.dependencies()?;
    for (path, text) in TEMPLATE {
        let path = dir.join(path);
        let text = text
            .replace("{{name}}", &name)
            .replace("{{sdk}}", &dependencies);
        create(&path, &text).with_context(|| format!("cannot write {}", path.display()))?;
    }
    let made = format!("{name} in {}, with the SDK at {sdk}", dir.display());
    terminal::out(format_args!(
        "{GOOD}Made{GOOD:#} {}\n\
         Its handler is device/src/main.rs. Try `cargo run` and `cargo test` there.",
        printable(&made)
    ))?;
    Ok(Status::Fine)
}

/// A repository that was just made counts as empty.
fn require_empty(dir: &Path) -> Result<()> {
    match fs::read_dir(dir) {
        Ok(mut entries) => ensure!(
            entries.all(|entry| entry.is_ok_and(|entry| entry.file_name() == ".git")),
            "{} is not empty, and nothing in it will be overwritten",
            dir.display()
        ),
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        Err(error) => bail!("cannot make a project in {}: {error}", dir.display()),
    }
    Ok(())
}

/// `My Service` gives `my-service`.
fn name_after(dir: &Path) -> Result<String> {
    let dir = dir.canonicalize().unwrap_or_else(|_| dir.to_owned());
    let name = dir
        .file_name()
        .with_context(|| format!("{} gives no name; choose one with --name", dir.display()))?;
    let name = name.to_string_lossy().to_lowercase();
    let words = name.split([' ', '.']).filter(|word| !word.is_empty());
    Ok(words.collect::<Vec<_>>().join("-"))
}

fn check_name(name: &str) -> Result<()> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_');
    ensure!(
        name.starts_with(|c: char| c.is_ascii_alphabetic()) && name.chars().all(is_allowed),
        "`{name}` is not a letter followed by letters, digits, `-` and `_`; choose a name with --name"
    );
    let mut taken = sdk::DIRECT.iter().chain(&sdk::INDIRECT).chain(&CARGO_DIRS);
    ensure!(
        taken.all(|taken| *taken != name.replace('_', "-")),
        "the SDK or cargo uses the name `{name}`; choose another with --name"
    );
    Ok(())
}

fn create(path: &Path, text: &str) -> std::io::Result<()> {
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    File::create_new(path)?.write_all(text.as_bytes())
}
