//! The two ends of the simulated wire: where frames come from, and where they go.

pub(crate) mod capture;
pub(crate) mod generator;
pub(crate) mod input;
pub(crate) mod output;
pub(crate) mod tap;

use std::time::Duration;

use anyhow::Result;

/// The length of an Ethernet header.
pub(crate) const ETHERNET_HEADER: usize = 14;

/// An Ethernet frame, lent until the next one is asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Frame<'a> {
    /// Since the Unix epoch.
    pub(crate) time: Duration,
    pub(crate) bytes: &'a [u8],
}

/// What a [`Source`] has to offer.
pub(crate) enum Next<'a> {
    Frame(Frame<'a>),
    /// Nothing now, but more may come.
    Idle,
    End,
}

/// The unit in which a source keeps time. The output keeps the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Precision {
    Micro,
    Nano,
}

/// Something that frames come from.
pub(crate) trait Source {
    /// The next frame.
    fn next(&mut self) -> Result<Next<'_>>;

    /// Blocks for at most `timeout`, until a source that was idle has a frame.
    fn wait(&mut self, _timeout: Duration) -> Result<()> {
        Ok(())
    }

    /// Takes a frame that the device sent, if this source is a network that can.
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
