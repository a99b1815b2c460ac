//! Generated frames that `--spread src-ip` gives to each of some threads in turn.

use std::time::Duration;

use anyhow::Result;

use super::generator::{Generator, MAX_FLOWS};
use super::{Frame, Next, Source};

const FLOWS_EACH: usize = 16;
/// Where a generated frame has the low half of its source address.
const ADDRESS: usize = 28;
/// Spreading uses at most the address modulo this, and sends the remainder N to thread N.
const BUCKETS: usize = 1024;

pub(crate) struct EvenFlows {
    /// One frame of each flow.
    flows: Vec<Vec<u8>>,
    made: u64,
    count: u64,
}

impl EvenFlows {
    pub(crate) fn new(count: u64, size: u16, threads: u16) -> Self {
        let threads = usize::from(threads);
        let (mut flows, mut found) = (vec![Vec::new(); FLOWS_EACH * threads], vec![0; threads]);
        let (mut all, mut missing) = (Generator::new(u64::MAX, size, MAX_FLOWS), flows.len());
        while let Some(Frame { bytes, .. }) = all.next_frame().filter(|_| missing != 0) {
            let address = u16::from_be_bytes([bytes[ADDRESS], bytes[ADDRESS + 1]]);
            let thread = usize::from(address) % BUCKETS;
            if let Some(found) = found.get_mut(thread).filter(|found| **found < FLOWS_EACH) {
                flows[*found * threads + thread] = bytes.to_vec();
                (*found, missing) = (*found + 1, missing - 1);
            }
        }
        Self {
            flows,
            made: 0,
            count,
        }
    }
}

impl Source for EvenFlows {
    fn next(&mut self) -> Result<Next<'_>> {
        if self.made == self.count {
            return Ok(Next::End);
        }
        let bytes = &self.flows[(self.made % self.flows.len() as u64) as usize];
        self.made += 1;
        let time = Duration::from_micros(self.made);
        Ok(Next::Frame(Frame { time, bytes }))
    }
}
