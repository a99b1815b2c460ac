//! The two ends of the simulated wire: where frames come from, and where they go.

pub(crate) mod even;
pub(crate) mod input;
pub(crate) mod output;
pub(crate) mod tap;

use std::time::Duration;

use anyhow::Result;
pub(crate) use dpa_wire::{Frame, Precision, capture, generator};

/// The result of asking a [`Source`] for a frame.
pub(crate) enum Next<'a> {
    Frame(Frame<'a>),
    /// Nothing now, but more may come.
    Idle,
    End,
}

/// Something that frames come from.
pub(crate) trait Source {
    /// The next frame.
    fn next(&mut self) -> Result<Next<'_>>;

    /// Whether its frames come in real time, which idle virtual time should then follow.
    fn is_live(&self) -> bool {
        false
    }

    /// Blocks for at most `timeout`, until a live source has a frame.
    fn wait(&mut self, _timeout: Duration) -> Result<()> {
        Ok(())
    }

    /// Takes a frame that the device sent, if this source is a network. Others ignore it.
    fn answer(&mut self, _bytes: &[u8]) -> Result<()> {
        Ok(())
    }

    /// The share delivered so far, from 0 to 1, where the end is known.
    fn progress(&self) -> Option<f64> {
        None
    }

    /// The unit of the frames' timestamps.
    fn precision(&self) -> Precision {
        Precision::Micro
    }

    /// What the user should know about the frames delivered so far.
    fn notices(&self) -> Vec<String> {
        Vec::new()
    }
}

impl Source for generator::Generator {
    fn next(&mut self) -> Result<Next<'_>> {
        Ok(self.next_frame().map_or(Next::End, Next::Frame))
    }

    fn progress(&self) -> Option<f64> {
        Some(self.share_made())
    }

    fn precision(&self) -> Precision {
        self.precision()
    }
}
