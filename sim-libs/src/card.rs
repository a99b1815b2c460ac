//! The process's one card, shared under a lock by the program's calls and the runner thread.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::Thread;
use std::time::Duration;

use anyhow::{Context, Result};
use dpa_sim::Simulator;
use flexio_sys::Api;
use parking_lot::FairMutex;

use crate::adapt::Adapter;
use crate::measures::Measures;
use crate::runner::Runner;
use crate::settings::Settings;
use crate::start::Start;
use crate::sysfs::Sysfs;
use crate::wire::{self, Sink};
use crate::{process, say};

static CARD: OnceLock<Shared> = OnceLock::new();
static IS_EXITING: AtomicBool = AtomicBool::new(false);

struct Shared {
    /// Fair, or a handler that polls would keep the program's calls waiting, and the other way round.
    card: FairMutex<Card>,
    runner: Thread,
}

pub(crate) struct Card {
    pub(crate) simulator: Simulator,
    adapter: Adapter,
    pub(crate) sink: Sink,
    sysfs: Sysfs,
    measures: Measures,
    pub(crate) start: Start,
    findings_shown: usize,
}

/// Runs one C call. The first of them starts the simulator.
pub(crate) fn call<R: Any>(name: &str, action: impl FnOnce(&Api, &mut Adapter) -> R) -> R {
    let shared =
        CARD.get_or_init(|| start().unwrap_or_else(|error| process::refuse_to_start(&error)));
    let mut card = shared.card.lock();
    // `api()` also makes our simulator this thread's default, for the C calls that take no handle.
    let result = action(card.simulator.api(), &mut card.adapter);
    let errno = errno::errno();
    card.start.note_call(name, &result);
    card.publish();
    drop(card);
    shared.runner.unpark();
    errno::set_errno(errno);
    result
}

/// Locks the card for the runner thread. `None` once the program is exiting.
pub(crate) fn with_card<R>(action: impl FnOnce(&mut Card) -> R) -> Option<R> {
    let mut card = CARD.wait().card.lock();
    (!IS_EXITING.load(Relaxed)).then(|| action(&mut card))
}

/// Stops the runner, whose next step might reach memory that is going away, and prints the totals.
pub(crate) fn shut_down() {
    IS_EXITING.store(true, Relaxed);
    // A signal handler may exit in the middle of a call.
    let card = CARD
        .get()
        .and_then(|shared| shared.card.try_lock_for(Duration::from_secs(1)));
    if let Some(mut card) = card {
        card.sysfs = Sysfs::default();
        card.sink.drain();
        let Card {
            measures,
            simulator,
            ..
        } = &mut *card;
        measures.report(simulator);
        let stats = card.simulator.stats();
        for (code, &times) in &stats.allowed {
            let plural = if times == 1 { "" } else { "s" };
            say(format_args!("allowed: {code} {times} time{plural}"));
        }
        say(format_args!(
            "on a simulated card, {} frames in, {} out, {} dropped by the NIC, {} findings",
            stats.frames_in,
            stats.frames_out,
            stats.drops.total(),
            card.findings_shown
        ));
    }
}

fn start() -> Result<Shared> {
    process::init();
    let settings = Settings::from_environment()?;
    let simulator = Simulator::new(settings.config.clone())?;
    let measures = Measures::start(&settings, &simulator)?;
    if let Some(path) = settings.debug_info {
        let cannot_read = || format!("DPA_SIM_DEBUG_INFO: cannot read {}", path.display());
        simulator.add_debug_info(&std::fs::read(&path).with_context(cannot_read)?);
    }
    if let Some(port) = settings.gdb_port {
        let address = simulator
            .listen_for_gdb(port, || IS_EXITING.load(Relaxed))
            .with_context(|| format!("DPA_SIM_GDB: cannot listen on port {port}"))?;
        say(format_args!(
            "waiting for gdb: gdb-multiarch -ex 'target remote {address}'"
        ));
    }
    let (arrivals, sink) = wire::open(settings.feed, settings.output)?;
    let runner = Runner::new(arrivals, settings.pacing, settings.end_signal);
    let run = move || {
        if catch_unwind(AssertUnwindSafe(|| runner.run())).is_err() {
            process::fail("the simulator panicked, and its card has stopped");
        }
    };
    let sysfs = Sysfs::of(&simulator).context("cannot write to the temporary directory")?;
    let names = [
        simulator.device_names(),
        simulator.scalable_function_names(),
    ]
    .concat();
    Ok(Shared {
        card: FairMutex::new(Card {
            adapter: Adapter::new(simulator.api(), &names, &sysfs),
            sysfs,
            measures,
            simulator,
            sink,
            start: Start::default(),
            findings_shown: 0,
        }),
        runner: process::spawn("dpa-sim", run).context("cannot start a thread")?,
    })
}

impl Card {
    /// Writes out the frames that were sent and the new findings, so that a crash loses only what a pipe's reader has yet to take.
    pub(crate) fn publish(&mut self) {
        self.simulator.collect(|sent| self.sink.write(sent));
        self.sink.flush();
        for finding in self.simulator.findings().iter().skip(self.findings_shown) {
            say(finding);
            process::note_finding();
            self.findings_shown += 1;
        }
    }
}
