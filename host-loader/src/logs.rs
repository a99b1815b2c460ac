//! `--log`: the device program's messages, on standard error.

use anyhow::{Context, Result};
use dpa_host::Program;
use dpa_host::logs::Report;
use log::{Level, LevelFilter};

use crate::stop;
use crate::terminal::{self, BAD, DIM, WARN};
use crate::text::count;

#[derive(clap::Args)]
#[command(next_help_heading = "Logs and traces")]
pub(crate) struct LogArgs {
    /// The messages to show: off, error, warn, info, debug or trace, for every stream or as STREAM=LEVEL [default: info]
    #[arg(long, value_name = "LEVEL,...", value_delimiter = ',', value_parser = filter)]
    log: Vec<(Option<String>, LevelFilter)>,
    /// How many messages one activation can log without loss: a power of two [default: 256]
    #[arg(long, value_name = "N")]
    log_ring: Option<usize>,
}

impl LogArgs {
    /// To be called before the program runs anything.
    pub(crate) fn apply(&self, program: &Program) -> Result<()> {
        let logs = program.logs();
        logs.deliver_to(show_message)?;
        if let Some(messages) = self.log_ring {
            logs.set_ring(messages).context("--log-ring")?;
        }
        for (stream, level) in &self.log {
            match stream {
                Some(stream) => logs.set_stream_level(stream, *level),
                None => logs.set_level(*level),
            }
            .context("--log")?;
        }
        Ok(())
    }
}

fn filter(text: &str) -> Result<(Option<String>, LevelFilter), &'static str> {
    let (stream, level) = match text.rsplit_once('=') {
        Some((stream, level)) => (Some(stream.to_owned()), level),
        None => (None, text),
    };
    let level = level.parse();
    Ok((
        stream,
        level.map_err(|_| "a level is off, error, warn, info, debug or trace")?,
    ))
}

fn show_message(report: &Report<'_>) {
    match report {
        Report::Message(message) => {
            let style = match message.level {
                Level::Error => BAD,
                Level::Warn => WARN,
                _ => DIM,
            };
            let (level, origin, text) = (
                message.level.as_str().to_lowercase(),
                message.origin,
                message.text,
            );
            // Every print from C has the same file and line, inside flexio-dev, so they are not shown.
            let place = match message.module.starts_with("flexio_dev::") {
                true => String::new(),
                false => format!(" {DIM}({}:{}){DIM:#}", message.file, message.line),
            };
            stop::on_error(terminal::try_err(format_args!(
                "{style}{level}:{style:#} {origin}: {text}{place}"
            )));
        }
        Report::Dropped {
            origin,
            count: lost,
            ..
        } => {
            terminal::note(&format!(
                "{origin} lost {} to a full log ring",
                count(*lost, "message")
            ));
        }
        _ => {}
    }
}
