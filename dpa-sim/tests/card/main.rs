//! The simulator as a C programmer meets it: C programs, loaded through the raw table of functions.
//!
//! None of the SDK's runtime or host library takes part.

mod allow;
mod cm;
mod findings;
mod harshness;
mod image;
mod layers;
mod library;
mod packets;
mod random;
mod rig;
mod rules;
mod services;
mod threads;
mod timely;

fn seeded(seed: u64) -> dpa_sim::Config {
    let mut config = dpa_sim::Config::default();
    config.seed = seed;
    config
}

/// A frame of `len` bytes that carries its number, and is no IP packet.
fn numbered(number: u32, len: usize) -> Vec<u8> {
    let header = [2, 0, 0, 0, 0, 1, 2, 0, 0, 0, 0, 2, 0x88, 0xb5];
    header
        .into_iter()
        .chain(number.to_be_bytes().into_iter().cycle())
        .take(len)
        .collect()
}

fn reflected(mut frame: Vec<u8>) -> Vec<u8> {
    if let Some(macs) = frame.get_mut(..12) {
        macs.rotate_left(6);
    }
    frame
}
