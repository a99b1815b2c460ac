//! The packet path, from the wire through safe handlers and back.

mod compression;
mod examples;
pub(crate) mod frames;
mod metadata;
mod parser;
mod pools;
mod ports;
mod rss;
mod sends;
mod steering;
mod threads;

use std::time::Duration;

use dpa_host::{Match, MiniFormat, PortConfig, Route, Thread, ThreadBuilder, ThreadConfig};
use dpa_tests::{Rig, assert_no_findings, ring, seeded};

const SECOND: Duration = Duration::from_secs(1);
const NOTHING: [&[u8]; 0] = [];
const FORMATS: [MiniFormat; 5] = [
    MiniFormat::Hash,
    MiniFormat::Checksum,
    MiniFormat::FlowTag,
    MiniFormat::ChecksumStride,
    MiniFormat::L3L4,
];

fn port(change: impl FnOnce(&mut PortConfig)) -> PortConfig {
    let mut config = PortConfig::default();
    change(&mut config);
    config
}

fn take_everything(thread: Thread) -> Thread {
    for queue in thread.receive_queues() {
        queue.steer(&Match::all()).unwrap();
    }
    thread
}

/// What the `stamp` handler received, its thread, and how many that had sent before.
fn unstamp(frame: &[u8]) -> (&[u8], usize, u32) {
    let (frame, count) = frame.split_last_chunk().unwrap();
    let (frame, thread) = frame.split_last_chunk().unwrap();
    (
        frame,
        u32::from_le_bytes(*thread) as usize,
        u32::from_le_bytes(*count),
    )
}

trait Threads {
    fn thread(&self, handler: &str) -> ThreadBuilder;
    fn thread_with_budget(&self, handler: &str, budget: u32) -> ThreadBuilder;
}

impl Threads for Rig {
    fn thread(&self, handler: &str) -> ThreadBuilder {
        self.program.thread(handler).unwrap()
    }

    fn thread_with_budget(&self, handler: &str, budget: u32) -> ThreadBuilder {
        let mut config = ThreadConfig::default();
        config.budget = budget;
        self.program.thread_with(handler, config).unwrap()
    }
}
