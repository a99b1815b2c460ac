//! Gives the handler what its parameters ask for.

use dpa_host::{PortConfig, Program, Result, Thread};
use shared::Settings;

/// Starts the handler. It runs until the thread is dropped.
pub fn start(program: &Program) -> Result<Thread> {
    program
        .thread("handler")?
        .port("port", &PortConfig::default())?
        .bind("settings", &Settings { min_len: 60 })?
        .start()
}

/// What `cargo run` puts on the simulated wire.
pub fn sample_frame() -> Vec<u8> {
    frame([2, 0, 0, 0, 0, 1], [2, 0, 0, 0, 0, 2], 64)
}

/// A frame of `len` bytes, with the EtherType that is kept for experiments.
pub fn frame(source: [u8; 6], destination: [u8; 6], len: usize) -> Vec<u8> {
    let mut frame = [&destination[..], &source, &[0x88, 0xb5]].concat();
    frame.resize(len, 0);
    frame
}
