//! `host-loader decode`: explains the queue entries that a log has dumped.

mod cqe;
mod dump;
mod entries;
mod fields;
mod line;
mod wqe;

use std::fmt;
use std::io::{self, IsTerminal, Read};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use self::entries::{Entry, Found};
use crate::exit::Status;
use crate::terminal::{self, DIM};

/// A ring of 32,768 entries takes 10 MiB as DPDK prints it.
const MAX_TEXT: u64 = 16 << 20;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  dmesg | host-loader decode cqe
  host-loader decode wqe 0000000a 00115003 00000008 00000000 ...")]
pub(crate) struct Args {
    /// Which entries to explain
    kind: Kind,
    /// The log or the dump, as Linux, rdma-core, DPDK or UCX printed it [default: standard input]
    hex: Vec<String>,
    /// The kind of queue that held the WQE [default: guessed from its bytes]
    #[arg(long, value_name = "KIND")]
    queue: Option<wqe::Queue>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Kind {
    /// A completion queue entry
    Cqe,
    /// A send queue's work queue entry
    Wqe,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Cqe => "CQE",
            Self::Wqe => "WQE",
        })
    }
}

pub(crate) fn run(args: &Args) -> Result<Status> {
    ensure!(
        args.kind == Kind::Wqe || args.queue.is_none(),
        "--queue applies only to a WQE"
    );
    let text = if args.hex.is_empty() || args.hex == ["-"] {
        read_stdin()?
    } else {
        join(&args.hex)
    };
    let text = anstream::adapter::strip_str(&text).to_string();
    let found = entries::explain(&dump::find(&text), args.kind, args.queue)?;
    for cause in &found.skipped {
        terminal::note(&format!("skipped at {cause}"));
    }
    let is_alone = found.entries.len() == 1;
    for entry in &found.entries {
        for note in &entry.fields.notes {
            terminal::note(&match is_alone {
                true => note.clone(),
                false => format!("{}: {note}", place(entry)),
            });
        }
    }
    if args.json {
        terminal::json(&to_json(&found))?;
    } else {
        let shown = found.entries.iter().map(|entry| match entry.slot {
            None if is_alone => entry.fields.to_string(),
            _ => format!("{DIM}{}:{DIM:#} {}", place(entry), entry.fields),
        });
        terminal::out(shown.collect::<Vec<_>>().join("\n\n"))?;
    }
    Ok(Status::Fine)
}

fn place(entry: &Entry) -> String {
    match entry.slot {
        Some(slot) => format!("line {}, slot {slot}", entry.line),
        None => format!("line {}", entry.line),
    }
}

/// The first entry's fields, then all the entries.
fn to_json(found: &Found) -> Value {
    let with_place = |entry: &Entry| {
        let mut json = entry.fields.to_json();
        json["line"] = entry.line.into();
        json["slot"] = entry.slot.into();
        json
    };
    let mut json = found.entries[0].fields.to_json();
    json["entries"] = found.entries.iter().map(with_place).collect();
    json["skipped"] = found.skipped.clone().into();
    json
}

/// Arguments are lines if any was quoted as one, and otherwise words.
fn join(arguments: &[String]) -> String {
    let are_lines = arguments
        .iter()
        .any(|argument| argument.contains(char::is_whitespace));
    arguments.join(if are_lines { "\n" } else { " " })
}

fn read_stdin() -> Result<String> {
    if io::stdin().is_terminal() {
        terminal::err("Paste the dump, then press Ctrl-D.");
    }
    let mut text = Vec::new();
    io::stdin()
        .take(MAX_TEXT + 1)
        .read_to_end(&mut text)
        .context("cannot read standard input")?;
    ensure!(
        text.len() as u64 <= MAX_TEXT,
        "standard input has over 16 MiB: give only the part of the log that has the dumps"
    );
    Ok(encoding_rs::UTF_8.decode(&text).0.into_owned())
}
