//! The slices and rings that stand in for a host program's.

use std::collections::btree_map::{BTreeMap, Entry};
use std::time::Duration;

use dpa_host::{Program, Result, RingConfig, ThreadBuilder, Untyped};
use dpa_image::manifest::Parameter;

pub(super) fn ring_config(len: usize) -> RingConfig {
    let mut config = RingConfig::default();
    // No message will come, and polling for one would inflate the instruction counts.
    (config.depth, config.linger) = (len, Duration::ZERO);
    config
}

#[derive(Default)]
pub(super) struct Memory {
    /// By parameter name. Each is shared by all threads.
    slices: BTreeMap<String, Untyped>,
    rings: Vec<Untyped>,
    /// How many messages the threads have sent.
    pub(super) messages: u64,
}

impl Memory {
    pub(super) fn bind_slice(
        &mut self,
        program: &Program,
        thread: ThreadBuilder,
        input: &Parameter,
        len: usize,
    ) -> Result<ThreadBuilder> {
        thread.bind_untyped(match self.slices.entry(input.name.clone()) {
            Entry::Occupied(made) => made.into_mut(),
            Entry::Vacant(place) => place.insert(Untyped::slice(program, input, len)?),
        })
    }

    pub(super) fn bind_ring(
        &mut self,
        program: &Program,
        thread: ThreadBuilder,
        input: &Parameter,
        len: usize,
    ) -> Result<ThreadBuilder> {
        let config = ring_config(len);
        thread.bind_untyped(self.rings.push_mut(Untyped::ring(program, input, &config)?))
    }

    /// Empties the rings to the host.
    pub(super) fn drain(&mut self) -> Result<()> {
        for ring in &mut self.rings {
            self.messages += ring.try_receive()?.len() as u64;
        }
        Ok(())
    }
}
