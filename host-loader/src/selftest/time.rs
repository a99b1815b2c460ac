//! The steps for the clock, the counters of different execution units, and the timer.

use std::time::Duration;

use anyhow::{Result, ensure};
use dpa_host::{HostBuffer, Program, SharedSlice, SpinLock};
use dpa_selftest::{Readings, Waits};

use super::threads::{TIMEOUT, run_together};
use crate::checks::Warning;

pub(super) fn clock(program: &Program) -> Result<String> {
    const THREADS: u64 = 4;
    let readings = SharedSlice::<SpinLock<Readings>>::zeroed(program, 1)?;
    let _threads = run_together(program, "timekeeper", THREADS, |thread| {
        thread.bind("readings", &readings)
    })?;

    let seen = readings.get(0)?;
    let rate = seen.nanos.checked_div(seen.micros).unwrap_or_default();
    ensure!(
        (950..=1050).contains(&rate),
        "the NIC's clock moves {rate} ns for each step of rdtime, and not 1000"
    );
    ensure!(
        seen.clock_reversals == 0,
        "the NIC's clock went back {} times",
        seen.clock_reversals
    );
    let counters = match seen.counter_skew {
        0 => "agree".to_owned(),
        skew => format!("differ by up to {skew} µs"),
    };
    Ok(format!(
        "{THREADS} threads read one clock; their units' counters {counters}"
    ))
}

pub(super) fn timer(program: &Program) -> Result<String> {
    /// Several times what the waits need. A timer waits in hops, each a moderated NOP and an
    /// activation.
    const MAX_ACTIVATIONS: u64 = 100;
    let report = HostBuffer::<Waits>::zeroed(program.process(), 1)?;
    program
        .thread("waiter")?
        .bind("report", &report)?
        .start()?
        .join(TIMEOUT)?;

    let Waits {
        done,
        late_nanos,
        activations,
        ..
    } = report.get(0)?;
    let late = Duration::from_nanos(late_nanos);
    ensure!(
        late < Duration::from_millis(10),
        "a timer was {late:.1?} late"
    );
    ensure!(
        activations <= MAX_ACTIVATIONS,
        Warning(format!(
            "moderation delays little or nothing, so timers poll: {done} waits took {activations} activations"
        ))
    );
    Ok(format!(
        "{done} waits took {activations} activations, and ended at most {late:.1?} late"
    ))
}
