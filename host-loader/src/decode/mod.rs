//! `host-loader decode`: explains a dump of a queue entry.

mod cqe;
mod dump;
mod fields;
mod wqe;

use std::io::{self, IsTerminal, Read};

use anyhow::{Context, Result, ensure};

use crate::exit::Status;
use crate::terminal;

/// Far more than a report of the longest WQE, log prefixes and all.
const MAX_TEXT: u64 = 1 << 20;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  dmesg | tail -12 | host-loader decode cqe
  host-loader decode wqe 0000000a 00115003 00000008 00000000 ...")]
pub(crate) struct Args {
    /// What the dump holds
    kind: Kind,
    /// The dump, as Linux, rdma-core, DPDK or UCX printed it [default: standard input]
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
    let dumps = dump::parse(&text)?;
    let chosen = dumps
        .iter()
        .position(|dump| dump.is_wqe == (args.kind == Kind::Wqe))
        .unwrap_or(0);
    let bytes = &dumps[chosen].bytes;
    let fields = match args.kind {
        Kind::Cqe => cqe::explain(bytes)?,
        Kind::Wqe => wqe::explain(bytes, args.queue)?,
    };
    if dumps.len() > 1 {
        terminal::note(&format!(
            "the text holds {} dumps; this is number {}",
            dumps.len(),
            chosen + 1
        ));
    }
    fields.notes.iter().for_each(|note| terminal::note(note));
    if args.json {
        terminal::json(&fields.to_json())
    } else {
        terminal::out(fields)
    }?;
    Ok(Status::Fine)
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
        "standard input has over 1 MiB: give only the lines of the dump"
    );
    Ok(String::from_utf8_lossy(&text).into_owned())
}
