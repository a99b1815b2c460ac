//! Random programs, queue entries, attributes and images. Whatever they do, the simulator must not
//! panic, hang, take much memory, or pass on a control code.
//!
//! `RANDOM_SCALE=50` runs fifty times the cases, and `RANDOM_SEED=N` only that one.

mod assembler;
mod attributes;
mod entries;
mod images;
mod meter;
mod programs;

use std::collections::HashSet;
use std::time::Duration;

use dpa_sim::{Code, Config};
use fastrand::Rng;

use crate::rig::{Host, Options};

const MAX_MEMORY: isize = 128 << 20;

/// Runs `case` for each seed. Gives the codes that were found.
fn explore(cases: u64, case: fn(&mut Rng) -> Host) -> HashSet<Code> {
    let setting = |name| Some(std::env::var(name).ok()?.parse::<u64>().expect(name));
    let all = 0..cases * setting("RANDOM_SCALE").unwrap_or(1);
    let mut codes = HashSet::new();
    for seed in setting("RANDOM_SEED").map_or(all, |seed| seed..seed + 1) {
        let cost = meter::measure(|| {
            let host = case(&mut Rng::with_seed(seed));
            codes.extend(host.simulator.findings().iter().map(|found| found.code));
            assert_printable(&host);
        });
        assert_eq!(cost.panics, 0, "with RANDOM_SEED={seed}");
        assert!(cost.bytes < MAX_MEMORY, "{cost:?} with RANDOM_SEED={seed}");
    }
    codes
}

fn assert_printable(host: &Host) {
    let simulator = &host.simulator;
    let findings = simulator
        .findings()
        .into_iter()
        .map(|found| found.to_string());
    let names = simulator
        .stats()
        .threads
        .into_iter()
        .map(|thread| thread.name);
    for text in findings.chain(names).chain(simulator.messages()) {
        let is_control = |c: char| c.is_control() && c != '\n' || c == '\u{202e}';
        assert!(!text.contains(is_control), "{text:?}");
    }
}

/// Shows that the cases get far enough to mean something.
#[track_caller]
fn assert_reached(found: &HashSet<Code>, expected: &[Code]) {
    let missed: Vec<_> = expected
        .iter()
        .filter(|code| !found.contains(code))
        .collect();
    assert!(missed.is_empty(), "no case led to {missed:?}");
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// A random number that is likely to be a boundary value.
fn boundary_value(rng: &mut Rng) -> u64 {
    match rng.u8(..4) {
        0 => rng.u64(..),
        1 => rng.u64(..20),
        2 => !rng.u64(..70),
        _ => (1_u64 << rng.u8(..64)).wrapping_add_signed(rng.i64(-1..=1)),
    }
}

/// `usual`, except one time in `odds`.
fn mostly(rng: &mut Rng, odds: u32, usual: u64) -> u64 {
    match rng.u32(..2 * odds) {
        0 => boundary_value(rng),
        1 => usual.wrapping_add_signed(rng.i64(-70..70)),
        _ => usual,
    }
}

fn config(rng: &mut Rng) -> Config {
    let mut config = crate::seeded(if rng.u8(..4) == 0 { 0 } else { rng.u64(..) });
    config.watchdog = Duration::from_micros(500);
    config.execution_units = pick(rng, &[1, 2, 190]);
    config.burst = pick(rng, &[1, 5, 32]);
    config.lossy = rng.bool();
    config
}

fn options(rng: &mut Rng) -> Options {
    Options {
        log_depth: rng.u8(..6),
        mini_format: rng.bool().then(|| rng.u32(..5)),
        strips_vlan: rng.bool(),
        buffers_on_host: rng.u8(..4) == 0,
        sends_wake: rng.bool(),
        ..Options::default()
    }
}

/// Offers some frames whose headers are half plausible, and runs for a while.
fn traffic(host: &Host, rng: &mut Rng) {
    for _ in 0..rng.u8(..12) {
        let mut frame = vec![0; pick(rng, &[0, 13, 18, 40, 64, 100, 100, 2100])];
        rng.fill(&mut frame);
        let start = pick(rng, &[[8, 0, 0x45], [0x86, 0xdd, 0x60], [0x81, 0, 0]]);
        if let Some(headers) = frame.get_mut(12..24) {
            headers[..3].copy_from_slice(&start);
            (headers[8], headers[11]) = (pick(rng, &[0, 6, 17, 44]), pick(rng, &[6, 17]));
        }
        let time = Duration::from_nanos(boundary_value(rng));
        host.simulator.offer(0, &frame, time).unwrap();
    }
    host.simulator.run(Duration::from_micros(rng.u64(..300)));
    host.simulator.collect(|_| {});
}

/// The words of `struct rig` that the tests name.
mod word {
    pub(super) const RX_CQ: usize = 1;
    pub(super) const RX_RING: usize = 2;
    pub(super) const RX_RECORD: usize = 3;
    pub(super) const TX_CQ: usize = 5;
    pub(super) const TX_RING: usize = 6;
    pub(super) const TX_RECORD: usize = 7;
    pub(super) const RQ_RING: usize = 9;
    pub(super) const RQ_RECORD: usize = 10;
    pub(super) const SQ: usize = 12;
    pub(super) const SQ_RING: usize = 13;
    pub(super) const TX_KEY: usize = 16;
    pub(super) const TX_BUFFERS: usize = 17;
    pub(super) const SCRATCH: usize = 18;
    pub(super) const HOST_KEY: usize = 19;
    pub(super) const HOST_ADDRESS: usize = 20;
    pub(super) const COUNT: usize = 21;
}
