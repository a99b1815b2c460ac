//! `--tap`: the Linux network stack as the other end of the wire.

use std::time::Duration;

use anyhow::{Context, Result};
use dpa_wire::tap;

use super::{Next, Source};
use crate::text::count;
use crate::{stop, stream};

pub(crate) struct Tap {
    device: tap::Tap,
    buffer: Vec<u8>,
    refused: u64,
}

impl Tap {
    pub(crate) fn open(name: &str) -> Result<Self> {
        Ok(Self {
            device: tap::Tap::open(name)?,
            buffer: vec![0; tap::Tap::LONGEST_FRAME],
            refused: 0,
        })
    }
}

impl Source for Tap {
    fn next(&mut self) -> Result<Next<'_>> {
        // Live frames cannot be fed again, so the run ends with what it has, and keeps its outputs.
        let frame = self.device.receive(&mut self.buffer).map_err(Into::into);
        Ok(stop::on_error(frame).map_or(Next::End, |frame| frame.map_or(Next::Idle, Next::Frame)))
    }

    fn is_live(&self) -> bool {
        true
    }

    fn wait(&mut self, timeout: Duration) -> Result<()> {
        stream::wait_readable(&self.device, timeout)
            .with_context(|| format!("cannot wait for {}", self.device.name()))?;
        Ok(())
    }

    fn answer(&mut self, bytes: &[u8]) -> Result<()> {
        self.refused += u64::from(!self.device.send(bytes)?);
        Ok(())
    }

    fn notices(&self) -> Vec<String> {
        let (name, frames) = (self.device.name(), count(self.refused, "frame"));
        let notice = format!(
            "{name} refused {frames}: it takes none while it is down, and none under 14 bytes"
        );
        Vec::from_iter((self.refused > 0).then_some(notice))
    }
}
