//! The kernels of arithmetic and memory.

use anyhow::Result;
use dpa_sim::{Model, Work};
use test_programs::published::{Job, MULTIPLIES};

use super::bench::{Bench, Measured};
use super::{Outcome, Point};

const MIB: u64 = 1 << 20;
/// A list this long already misses every cache of the model, so a longer one would only take longer
/// to run.
const LONGEST_LIST: u64 = 64 * MIB;
/// Enough steps for the start and the end of an activation to be negligible.
const STEPS: u64 = 20_000;

/// Gives each thread `bytes` of its own. Another `flush_bytes` follow them, and zeroing those
/// empties the caches.
fn run(
    bench: &Bench,
    kernel: u64,
    bytes: u64,
    flush_bytes: u64,
    turns: [u64; 2],
) -> Result<Measured> {
    let buffer = bench.buffer(bytes * u64::from(bench.point.threads) + flush_bytes)?;
    bench.run_jobs(|index, _| {
        let job = Job {
            kernel,
            address: buffer.address + u64::from(index) * bytes,
            bytes,
            key: if bench.in_host_memory() {
                buffer.key
            } else {
                0
            },
            turns,
            ..Job::default()
        };
        Ok((job, ()))
    })
}

fn bench(point: &Point, model: &Model) -> Bench {
    Bench::new("published", point, model, 1)
}

fn hertz(model: &Model) -> f64 {
    f64::from(model.clock_mhz) * 1e6
}

pub(super) fn hash(point: &Point, model: &Model) -> Result<Outcome> {
    let measured = run(&bench(point, model), Job::HASH, 64, 0, [0, STEPS])?;
    Ok(measured.per_step(STEPS, |seconds| seconds * hertz(model)))
}

pub(super) fn hash_once(point: &Point, model: &Model) -> Result<Outcome> {
    let program = bench(point, model).rig.program;
    let function = program.function::<([u32; 3],), u64>("hash_once")?;
    let (value, margin) = (
        function.call(([1, 2, 3],))? as f64,
        f64::from(model.margin_percent) / 100.0,
    );
    Ok(Outcome {
        value,
        range: [value * (1.0 - margin), value * (1.0 + margin)],
        work: (Work::default(), 0),
    })
}

pub(super) fn multiply(point: &Point, model: &Model) -> Result<Outcome> {
    const WORDS: u64 = 32;
    let mut bench = bench(point, model);
    bench.is_pinned = false;
    let measured = run(&bench, Job::MULTIPLY, 8 * WORDS, 0, [0, WORDS])?;
    let steps = WORDS * MULTIPLIES * u64::from(point.threads);
    Ok(measured.per_step(steps, |seconds| 1e-9 / seconds))
}

pub(super) fn share(point: &Point, model: &Model) -> Result<Outcome> {
    const TURNS: u64 = 1000;
    let measured = run(&bench(point, model), Job::SHARE, 64, 0, [0, TURNS])?;
    let threads = u64::from(point.threads);
    Ok(measured.per_step(TURNS * threads, |seconds| {
        seconds * hertz(model) * threads as f64
    }))
}

pub(super) fn chase(point: &Point, model: &Model) -> Result<Outcome> {
    let bytes = point.bytes.min(LONGEST_LIST);
    let nodes = bytes / 64;
    let (warm, steps) = ((4 * nodes).clamp(STEPS, 50 * STEPS), 15 * STEPS);
    let measured = run(&bench(point, model), Job::CHASE, bytes, 0, [warm, steps])?;
    Ok(measured.per_step(steps, |seconds| seconds * 1e9))
}

/// The GB/s of steps that each move one 8-byte word in `seconds`.
fn bandwidth(seconds: f64) -> f64 {
    8e-9 / seconds
}

pub(super) fn read_lines(point: &Point, model: &Model) -> Result<Outcome> {
    let threads = u64::from(point.threads);
    let lines = point.bytes / threads / 64;
    let laps = STEPS.div_ceil(lines);
    let turns = [laps.max(4), laps];
    let measured = run(&bench(point, model), Job::READ_LINES, 64 * lines, 0, turns)?;
    Ok(measured.per_step(threads * lines * laps, bandwidth))
}

/// One pass over memory that no cache holds.
fn stream(point: &Point, model: &Model, kernel: u64) -> Result<Outcome> {
    let measured = run(&bench(point, model), kernel, 8 * STEPS, 32 * MIB, [0, 1])?;
    Ok(measured.per_step(STEPS * u64::from(point.threads), bandwidth))
}

pub(super) fn read_words(point: &Point, model: &Model) -> Result<Outcome> {
    stream(point, model, Job::READ_WORDS)
}

pub(super) fn write_words(point: &Point, model: &Model) -> Result<Outcome> {
    stream(point, model, Job::WRITE_WORDS)
}
