//! What a person sees while a run goes on: a title, the first frames, and a progress bar.

use std::fmt::Display;
use std::time::{Duration, Instant};

use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};

use super::describe::describe;
use crate::stop;
use crate::terminal::{self, DIM};
use crate::text::grouped;

/// A shorter run shows no bar.
const BAR_DELAY: Duration = Duration::from_millis(500);
const BAR_STEPS: u64 = 1000;

/// Where text for people goes.
#[derive(Clone, Copy)]
pub(super) enum Channel {
    Stdout,
    /// Standard output carries a file.
    Stderr,
    /// Standard output carries JSON, which says it all.
    Nowhere,
}

#[derive(Clone, Copy)]
pub(super) enum Direction {
    In,
    Out,
}

pub(super) struct Console {
    channel: Channel,
    /// How many more frames to show, by direction.
    to_show: [u64; 2],
    /// `None` if there is never to be a bar.
    bar_due: Option<Instant>,
    bar: Option<ProgressBar>,
}

impl Console {
    pub(super) fn new(channel: Channel, frames_to_show: u64) -> Self {
        let to_show = if let Channel::Nowhere = channel {
            0
        } else {
            frames_to_show
        };
        Self {
            channel,
            to_show: [to_show; 2],
            bar_due: Some(Instant::now() + BAR_DELAY),
            bar: None,
        }
    }

    pub(super) fn silent() -> Self {
        Self {
            channel: Channel::Nowhere,
            to_show: [0; 2],
            bar_due: None,
            bar: None,
        }
    }

    pub(super) fn say(&self, text: impl Display) -> Result<()> {
        let print = || {
            match self.channel {
                Channel::Stdout => terminal::out(&text)?,
                Channel::Stderr => terminal::err(&text),
                Channel::Nowhere => {}
            }
            Ok(())
        };
        self.bar
            .as_ref()
            .map_or_else(print, |bar| bar.suspend(print))
    }

    /// Shows a frame if it is among the first.
    #[inline]
    pub(super) fn frame(&mut self, direction: Direction, bytes: &[u8]) {
        let left = &mut self.to_show[direction as usize];
        if *left == 0 {
            return;
        }
        *left -= 1;
        let label = ["in ", "out"][direction as usize];
        stop::on_error(self.say(format_args!("  {DIM}{label}{DIM:#}{}", describe(bytes))));
    }

    /// Draws on standard error, if that is a terminal. `share` runs from 0 to 1 where the end is known.
    pub(super) fn progress(&mut self, share: Option<f64>, done: u64, unit: &str) {
        if self.bar_due.is_none_or(|due| Instant::now() < due) {
            return;
        }
        let bar = self.bar.get_or_insert_with(|| {
            let template = if share.is_some() {
                "  {bar:40} {percent:>3}%  {msg}, {eta} left"
            } else {
                "  {msg}"
            };
            let style = ProgressStyle::with_template(template)
                .unwrap_or_else(|_| ProgressStyle::default_bar());
            ProgressBar::new(BAR_STEPS).with_style(style)
        });
        bar.set_position((share.unwrap_or(0.0) * BAR_STEPS as f64) as u64);
        bar.set_message(format!("{} {unit}", grouped(done)));
    }

    pub(super) fn end_progress(&mut self) {
        if let Some(bar) = self.bar.take() {
            bar.finish_and_clear();
        }
    }
}

impl Drop for Console {
    fn drop(&mut self) {
        self.end_progress();
    }
}
