//! Drives `rdma-script`: steps go in, and lines of its journal come out.

use std::cell::Cell;
use std::ops::Range;
use std::time::Duration;

use dpa_abi::zerocopy::FromZeros;
use dpa_host::rdma::{
    Access, Connected, Datagram, Destination, Endpoint, Group, HostRegion, QueuePair,
    QueuePairConfig, ReadyToSend, Region, Reliable, RemoteRegion, Reset, Transport, Unreliable,
};
use dpa_host::{Device, HostBuffer, Payload, Program, Thread};
use dpa_sim::{Code, Config, Simulator};
use dpa_tests::image;
use test_programs::rdma::{Line, Step, flag, op, source};

pub(super) const REGION_BYTES: usize = 8192;
const MOST_STEPS: usize = 1024;

pub(super) trait Scripted: Transport {
    const HANDLER: &str;
}

impl Scripted for Reliable {
    const HANDLER: &str = "reliable";
}

impl Scripted for Unreliable {
    const HANDLER: &str = "unreliable";
}

impl Scripted for Datagram {
    const HANDLER: &str = "datagram";
}

/// Two cards on one wire, with a program on each.
pub(super) struct Cards {
    pub(super) programs: [Program; 2],
    pub(super) sim: Simulator,
}

impl Cards {
    pub(super) fn with(name: &str, mut config: Config) -> Self {
        config.devices = 2;
        let (sim, image) = (Simulator::new(config).unwrap(), image(name));
        sim.add_debug_info(image.bytes());
        let load = |index: usize| {
            Program::load(
                &Device::open(sim.api(), &sim.device_names()[index]).unwrap(),
                &image,
            )
            .unwrap()
        };
        Self {
            programs: [0, 1].map(load),
            sim,
        }
    }

    /// Starts the script on one card, with regions that allow everything.
    pub(super) fn start<T: Scripted>(
        &self,
        card: usize,
        configs: &[QueuePairConfig],
    ) -> (Script, Vec<QueuePair<T, Reset>>) {
        let program = &self.programs[card];
        let (process, thread) = (program.process(), program.thread(T::HANDLER).unwrap());
        let (group, links) = Group::<T>::new(&thread, configs).unwrap();
        let (heap, host) = (
            Region::zeroed(program, REGION_BYTES, Access::ALL).unwrap(),
            HostRegion::zeroed(program, REGION_BYTES, Access::ALL).unwrap(),
        );
        let (steps, journal) = (
            HostBuffer::zeroed(process, MOST_STEPS).unwrap(),
            HostBuffer::zeroed(process, MOST_STEPS).unwrap(),
        );
        let destinations = HostBuffer::zeroed(process, 1).unwrap();
        let start = || {
            let thread = thread
                .bind("links", &group)?
                .bind("steps", &steps)?
                .bind("journal", &journal)?;
            let thread = thread
                .bind("heap", &heap)?
                .bind("host", &host)?
                .bind("destinations", &destinations)?;
            thread
                .bind("payload", &Payload::new(program, b"payload")?)?
                .start()
        };
        let thread = start().unwrap();
        let script = Script {
            thread,
            heap,
            host,
            destinations,
            steps,
            journal,
            given: 0.into(),
            read: 0.into(),
            program: program.clone(),
        };
        (script, links)
    }

    /// A script on each card, with one link between them.
    pub(super) fn link<T: Scripted + Connected>(
        &self,
        configs: [QueuePairConfig; 2],
    ) -> ([Script; 2], [QueuePair<T, ReadyToSend>; 2]) {
        let [(a, mut first), (b, mut second)] =
            [0, 1].map(|card| self.start::<T>(card, &[configs[card]]));
        ([a, b], connect(first.remove(0), second.remove(0)))
    }

    /// The same, reliable and with every default.
    pub(super) fn scripts(&self) -> [Script; 2] {
        self.link::<Reliable>(Default::default()).0
    }

    /// Fails on a leak, or unless the findings are `expected`. Drop the scripts and links first.
    #[track_caller]
    pub(super) fn finish(self, expected: &[Code]) {
        drop(self.programs);
        let findings = self.sim.findings();
        assert_eq!(
            findings
                .iter()
                .map(|finding| finding.code)
                .collect::<Vec<_>>(),
            expected,
            "{findings:#?}"
        );
        assert!(self.sim.live().is_empty(), "{:?}", self.sim.live());
    }
}

/// Runs `test` on the default cards, and then [finishes](Cards::finish) them.
#[track_caller]
pub(super) fn on_cards(findings: &[Code], test: impl FnOnce(&Cards)) {
    on_cards_with(Config::default(), findings, test);
}

#[track_caller]
pub(super) fn on_cards_with(config: Config, findings: &[Code], test: impl FnOnce(&Cards)) {
    let cards = Cards::with("rdma-script", config);
    test(&cards);
    cards.finish(findings);
}

pub(super) fn config(change: impl FnOnce(&mut QueuePairConfig)) -> QueuePairConfig {
    let mut config = QueuePairConfig::default();
    change(&mut config);
    config
}

pub(super) fn bring_up<T: Connected>(
    link: QueuePair<T, Reset>,
    peer: &Endpoint,
) -> QueuePair<T, ReadyToSend> {
    link.init()
        .unwrap()
        .ready_to_receive(peer)
        .unwrap()
        .ready_to_send()
        .unwrap()
}

pub(super) fn connect<T: Connected>(
    a: QueuePair<T, Reset>,
    b: QueuePair<T, Reset>,
) -> [QueuePair<T, ReadyToSend>; 2] {
    let ends = (a.endpoint(), b.endpoint());
    [bring_up(a, &ends.1), bring_up(b, &ends.0)]
}

pub(super) struct Script {
    pub(super) thread: Thread,
    pub(super) heap: Region<u8>,
    pub(super) host: HostRegion<u8>,
    pub(super) destinations: HostBuffer<Destination>,
    steps: HostBuffer<Step>,
    journal: HostBuffer<Line>,
    given: Cell<usize>,
    read: Cell<usize>,
    program: Program,
}

impl Script {
    /// Has one activation take `steps`.
    pub(super) fn post(&self, steps: impl IntoIterator<Item = Do>) {
        self.try_post(steps).unwrap();
    }

    pub(super) fn try_post(&self, steps: impl IntoIterator<Item = Do>) -> dpa_host::Result<()> {
        for Do(step) in steps {
            self.steps
                .set(self.given.replace(self.given.get() + 1), step)
                .unwrap();
        }
        self.thread.waker().wake()
    }

    /// Lets a minute pass, which outlasts every retry, and gives the new lines.
    pub(super) fn lines(&self) -> Vec<String> {
        self.lines_after(Duration::from_secs(60))
    }

    pub(super) fn lines_after(&self, time: Duration) -> Vec<String> {
        self.program.wait(time).unwrap();
        let text = |index| {
            String::from_utf8_lossy(&self.journal.get(index).unwrap())
                .trim_end_matches('\0')
                .to_owned()
        };
        let lines: Vec<_> = (self.read.get()..)
            .map(text)
            .take_while(|line| !line.is_empty())
            .collect();
        self.read.set(self.read.get() + lines.len());
        lines
    }

    pub(super) fn run(&self, steps: impl IntoIterator<Item = Do>) -> Vec<String> {
        self.post(steps);
        self.lines()
    }

    /// The first `len` bytes of the heap region.
    pub(super) fn heap_text(&self, len: usize) -> String {
        self.heap.to_vec().unwrap()[..len]
            .escape_ascii()
            .to_string()
    }
}

/// No lines.
pub(super) const SILENCE: [&str; 0] = [];

/// A step, built by its methods.
#[derive(Clone, Copy)]
pub(super) struct Do(Step);

impl Do {
    pub(super) fn new(op: u8, first: u64, second: u64) -> Self {
        Self(Step {
            op,
            operands: [first, second],
            ..Step::new_zeroed()
        })
    }

    fn with_bytes(op: u8, bytes: &[u8]) -> Self {
        let mut step = Self::new(op, 0, bytes.len() as u64);
        step.0.bytes[..bytes.len()].copy_from_slice(bytes);
        step
    }

    pub(super) fn send(text: &str) -> Self {
        Self::with_bytes(op::SEND, text.as_bytes())
    }

    pub(super) fn write(to: RemoteRegion, text: &str) -> Self {
        Self::with_bytes(op::WRITE, text.as_bytes()).at(to)
    }

    pub(super) fn read(from: RemoteRegion, len: u64) -> Self {
        Self::new(op::READ, 0, len).at(from)
    }

    pub(super) fn pause(paused: bool) -> Self {
        Self::new(op::PAUSE, paused.into(), 0)
    }

    pub(super) fn at(self, remote: RemoteRegion) -> Self {
        Self(Step { remote, ..self.0 })
    }

    pub(super) fn offset(mut self, bytes: u64) -> Self {
        self.0.remote.address += bytes;
        self
    }

    /// Takes its data from, or puts it into, `range` of a [`source`].
    pub(super) fn using(self, source: u8, range: Range<u64>) -> Self {
        Self(Step {
            source,
            operands: [range.start, range.end],
            ..self.0
        })
    }

    pub(super) fn inline(self) -> Self {
        Self(Step {
            source: source::INLINE,
            ..self.0
        })
    }

    pub(super) fn flag(self, flag: u8) -> Self {
        Self(Step {
            flags: self.0.flags | flag,
            ..self.0
        })
    }

    pub(super) fn immediate(self, immediate: u32) -> Self {
        Self(Step {
            immediate,
            ..self.0
        })
        .flag(flag::IMMEDIATE)
    }

    pub(super) fn tag(self, tag: u64) -> Self {
        Self(Step { tag, ..self.0 })
    }

    pub(super) fn on(self, link: u8) -> Self {
        Self(Step { link, ..self.0 })
    }
}
