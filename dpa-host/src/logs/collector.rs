//! Empties every thread's rings: messages to their receiver, and events to the trace.

use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use dpa_abi::log::{Channel, Record, Rings};
use dpa_image::log::{Site, finished_lines};

use super::message::{Delivery, level_of};
use super::ring::Ring;
use super::switches::Settings;
use super::{Message, Origin, Report};
use crate::error::{require, require_within};
use crate::objects::Memory;
use crate::trace::{Control, TraceConfig, Writer};
use crate::{App, Footprint, Process, Program, Result, Waker, lock};

const CHANNELS: [Channel; 2] = [Channel::Log, Channel::Trace];
const DEFAULT_LOG_DEPTH: usize = 256;
const MAX_DEPTH: usize = 1 << 20;
/// The longest that a wait goes without draining the rings.
const DRAIN_INTERVAL: Duration = Duration::from_millis(1);

/// What a program's logs and traces share.
pub(crate) struct Collector {
    app: App,
    /// In order of id.
    pub(super) sites: Vec<Site>,
    pub(super) settings: Mutex<Settings>,
    pub(super) delivery: Mutex<Delivery>,
    pub(crate) trace: Mutex<Option<Writer>>,
    pub(crate) trace_control: Mutex<Option<Control>>,
    sources: Mutex<AllRings>,
}

struct AllRings {
    open: Vec<Weak<ThreadRings>>,
    depths: [usize; 2],
    lossless: bool,
}

/// The rings of one thread block. Dropping it delivers what is left.
pub(crate) struct ThreadRings {
    collector: Arc<Collector>,
    state: Mutex<State>,
}

struct State {
    origin: Origin,
    /// By channel; none for one that the image does not use.
    rings: [Option<Ring>; 2],
    /// The start of a formatted message, whose last record has not come yet.
    unfinished: Vec<u8>,
    waker: Weak<Waker>,
}

impl Collector {
    pub(crate) fn new(app: &App) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            app: app.clone(),
            sites: app.image().log_sites()?,
            settings: Mutex::default(),
            delivery: Mutex::default(),
            trace: Mutex::default(),
            trace_control: Mutex::default(),
            sources: Mutex::new(AllRings {
                open: Vec::new(),
                depths: [DEFAULT_LOG_DEPTH, TraceConfig::default().ring],
                lossless: false,
            }),
        }))
    }

    pub(crate) fn sites_of(&self, channel: Channel) -> impl Iterator<Item = &Site> {
        let is_log = channel == Channel::Log;
        self.sites
            .iter()
            .filter(move |site| level_of(site).is_some() == is_log)
    }

    pub(crate) fn set_depth(&self, channel: Channel, depth: usize) -> Result<()> {
        let rule = format_args!("a ring holds a power of two of records, up to {MAX_DEPTH}");
        require_within!("ring", depth, 1..=MAX_DEPTH, "{rule}, not {depth}");
        require!(depth.is_power_of_two(), "{rule}, not {depth}");
        lock(&self.sources).depths[channel as usize] = depth;
        Ok(())
    }

    /// By channel; none for one that the image does not use.
    fn ring_depths(&self, sources: &AllRings) -> [Option<usize>; 2] {
        CHANNELS.map(|channel| {
            (self.sites_of(channel).next()).map(|_| sources.depths[channel as usize])
        })
    }

    /// Makes the rings of a thread block. Every block needs them, since the device's logging macros do
    /// not check.
    pub(crate) fn open(
        self: &Arc<Self>,
        process: &Process,
        thread: Option<u32>,
        entry_point: &str,
    ) -> Result<Arc<ThreadRings>> {
        let mut sources = lock(&self.sources);
        let [log, trace] = (self.ring_depths(&sources))
            .map(|depth| depth.map(|depth| Ring::new(process, depth)).transpose());
        let (log, trace) = (log?, trace?);
        trace
            .iter()
            .for_each(|ring| ring.set_lossless(sources.lossless));
        let entry_point = entry_point.to_owned();
        let source = Arc::new(ThreadRings {
            collector: self.clone(),
            state: Mutex::new(State {
                origin: Origin {
                    thread,
                    entry_point,
                },
                rings: [log, trace],
                unfinished: Vec::new(),
                waker: Weak::new(),
            }),
        });
        if !self.sites.is_empty() {
            sources.open.retain(|source| source.strong_count() != 0);
            sources.open.push(Arc::downgrade(&source));
        }
        Ok(source)
    }

    fn sources(&self) -> Vec<Arc<ThreadRings>> {
        lock(&self.sources)
            .open
            .iter()
            .filter_map(Weak::upgrade)
            .collect()
    }

    fn for_trace_rings(&self, mut visit: impl FnMut(&Ring)) {
        for source in self.sources() {
            lock(&source.state).rings[Channel::Trace as usize]
                .iter()
                .for_each(&mut visit);
        }
    }

    pub(crate) fn set_lossless(&self, lossless: bool) {
        lock(&self.sources).lossless = lossless;
        self.for_trace_rings(|ring| ring.set_lossless(lossless));
    }

    pub(crate) fn is_tracing(&self) -> bool {
        lock(&self.settings).tracing
    }

    pub(crate) fn trace_ring_sizes(&self) -> Vec<[usize; 2]> {
        let mut sizes = Vec::new();
        self.for_trace_rings(|ring| sizes.push(ring.sizes()));
        sizes
    }

    pub(crate) fn has_trace_backlog(&self) -> bool {
        let mut found = false;
        self.for_trace_rings(|ring| found |= ring.backlog() != 0);
        found
    }

    /// Delivers every record that has arrived. If the process is `dead`, those still in the heap are
    /// counted as lost.
    pub(crate) fn drain(&self, dead: bool) {
        for source in self.sources() {
            source.drain(dead);
        }
    }

    fn deliver(
        &self,
        channel: Channel,
        origin: &Origin,
        record: &Record,
        unfinished: &mut Vec<u8>,
    ) {
        let Ok(index) = self
            .sites
            .binary_search_by_key(&record.site, |site| site.id)
        else {
            if channel == Channel::Log {
                unfinished.clear();
            }
            // A record that the program has damaged is lost too.
            let count = if record.site == Record::GAP {
                record.values[0]
            } else {
                1
            };
            return self.report_lost(channel, origin, count);
        };
        let (site, values) = (&self.sites[index], self.app.image().log_values(record));
        if let Some(level) = level_of(site) {
            let deliver = |text: &str| {
                lock(&self.delivery).report(Report::Message(Message {
                    origin,
                    level,
                    stream: &site.stream,
                    module: &site.module,
                    file: &site.file,
                    line: site.line,
                    cycles: record.cycles,
                    text,
                }));
            };
            match record.text() {
                Some(piece) => finished_lines(unfinished, piece)
                    .iter()
                    .for_each(|line| deliver(line)),
                None => deliver(&site.text(&values)),
            }
        } else if let Some(writer) = &mut *lock(&self.trace) {
            writer.record(origin, site, record, &values);
        }
    }

    fn report_lost(&self, channel: Channel, origin: &Origin, count: u64) {
        if count == 0 {
            return;
        }
        if channel == Channel::Log {
            lock(&self.delivery).report(Report::Dropped { origin, count });
        } else if let Some(writer) = &mut *lock(&self.trace) {
            writer.gap(origin, count);
        }
    }
}

impl Footprint {
    /// The log and trace rings of one thread, at the depths that are set now.
    pub fn of_log_rings(program: &Program) -> Self {
        let collector = program.collector();
        let depths = collector.ring_depths(&lock(&collector.sources));
        depths.into_iter().flatten().map(Ring::footprint).sum()
    }
}

impl ThreadRings {
    pub(crate) fn descriptors(&self) -> [Rings; 2] {
        let state = lock(&self.state);
        state
            .rings
            .each_ref()
            .map(|ring| ring.as_ref().map(Ring::descriptor).unwrap_or_default())
    }

    /// Names the function that runs next with this block.
    pub(crate) fn set_entry_point(&self, name: &str) {
        name.clone_into(&mut lock(&self.state).origin.entry_point);
    }

    /// Keeps the rings' memory.
    pub(crate) fn keep(&self) -> Vec<Memory> {
        lock(&self.state)
            .rings
            .iter()
            .flatten()
            .flat_map(Ring::keep)
            .collect()
    }

    /// Lets the host wake the thread to flush a backlog. The reference is weak to avoid a cycle: the
    /// waker owns the program, which may come to own these rings.
    pub(crate) fn wake_with(&self, waker: &Arc<Waker>) {
        lock(&self.state).waker = Arc::downgrade(waker);
    }

    fn drain(&self, last: bool) {
        let State {
            origin,
            rings,
            unfinished,
            ..
        } = &mut *lock(&self.state);
        for (channel, ring) in CHANNELS.into_iter().zip(rings) {
            let Some(ring) = ring else { continue };
            let arrived =
                ring.drain(|record| self.collector.deliver(channel, origin, record, unfinished));
            if channel == Channel::Trace
                && arrived != 0
                && let Some(writer) = &mut *lock(&self.collector.trace)
            {
                writer.found_waiting(arrived.saturating_add(ring.backlog()));
            }
            if last {
                self.collector.report_lost(channel, origin, ring.abandon());
            }
        }
    }

    /// The thread's waker, if the thread seems to be asleep with records still in the heap.
    fn stalled(&self) -> Option<Arc<Waker>> {
        let state = &mut *lock(&self.state);
        let stalled = state.rings.iter_mut().flatten().map(Ring::is_stalled);
        state
            .waker
            .upgrade()
            .filter(|_| stalled.fold(false, |any, this| any | this))
    }
}

impl Drop for ThreadRings {
    fn drop(&mut self) {
        self.drain(true);
    }
}

impl Program {
    /// Waits in short steps, and drains the rings after each so that they do not fill.
    pub(crate) fn wait_and_drain(&self, mut time: Duration) -> Result<()> {
        loop {
            let silent = !self.serve_trace_commands()? && self.collector().sites.is_empty();
            let step = if silent {
                time
            } else {
                time.min(DRAIN_INTERVAL)
            };
            self.explain(self.process().wait(step))?;
            for source in self.collector().sources() {
                source.stalled().map_or(Ok(()), |waker| waker.wake())?;
            }
            time -= step;
            if time.is_zero() {
                return Ok(());
            }
        }
    }
}
