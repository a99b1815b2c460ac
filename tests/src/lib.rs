//! The harness of the end-to-end tests.

pub mod c_reflector;
pub mod costs;
pub mod published;

use std::path::Path;

use dpa_host::{Device, Image, Match, PortConfig, Program, Thread};
use dpa_sim::{Config, Progress, SentFrame, Simulator};

/// An example, or one of the programs in `tests/device`.
pub fn image(name: &str) -> Image {
    let path = Path::new(env!("OUT_DIR")).join(name).with_extension("elf");
    Image::read(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

/// The default simulator, with a seed. Any seed but 0 is *harsh*: it varies timing and ordering as
/// a card might.
pub fn seeded(seed: u64) -> Config {
    let mut config = Config::default();
    config.seed = seed;
    config
}

/// The default port, with rings of `depth`.
pub fn ring(depth: usize) -> PortConfig {
    let mut config = PortConfig::default();
    config.depth = depth;
    config
}

/// A frame of `len` bytes that differ from those of any other `number`.
pub fn numbered_frame(number: u64, len: usize) -> Vec<u8> {
    let word = |index: u64| {
        (number << 16 | index)
            .wrapping_mul(0x9e37_79b9_7f4a_7c15)
            .to_be_bytes()
    };
    (1..).flat_map(word).take(len).collect()
}

/// What a reflector makes of `frame`.
pub fn reflected(frame: &[u8]) -> Option<Vec<u8>> {
    Some([frame.get(6..12)?, &frame[..6], &frame[12..]].concat())
}

/// Fails if the simulator has found anything.
#[track_caller]
pub fn assert_no_findings(sim: &Simulator) {
    let findings: Vec<String> = sim.findings().iter().map(ToString::to_string).collect();
    assert!(findings.is_empty(), "{}", findings.join("\n"));
}

/// A program loaded on a simulator of its own.
#[derive(Debug)]
pub struct Rig {
    /// The program.
    pub program: Program,
    /// The simulator's first device.
    pub device: Device,
    /// The simulator.
    pub sim: Simulator,
}

impl Rig {
    /// Loads the [`image`] of this name on a default simulator.
    pub fn new(name: &str) -> Self {
        Self::with(name, Config::default())
    }

    /// Loads the [`image`] of this name.
    pub fn with(name: &str, config: Config) -> Self {
        Self::of(&image(name), config)
    }

    /// Loads any image.
    pub fn of(image: &Image, config: Config) -> Self {
        let sim = Simulator::new(config).unwrap();
        sim.add_debug_info(image.bytes());
        let device = Device::open(sim.api(), sim.device_name()).unwrap();
        let program = Program::load(&device, image)
            .unwrap_or_else(|error| panic!("{error}: {:?}", sim.messages()));
        Self {
            program,
            device,
            sim,
        }
    }

    /// Starts a handler whose one input is a port called `port`, and steers every frame to it.
    #[track_caller]
    pub fn serve(&self, handler: &str, port: &PortConfig) -> Thread {
        let started = self
            .program
            .thread(handler)
            .and_then(|thread| thread.port("port", port)?.start());
        let thread = started.unwrap_or_else(|error| {
            panic!(
                "{error}: {:?} {:#?}",
                self.sim.messages(),
                self.sim.findings()
            )
        });
        thread
            .receive_queue("port")
            .unwrap()
            .steer(&Match::all())
            .unwrap();
        thread
    }

    /// [Passes](Simulator::pass) `frames` into the first device. It fails on a stall, a crash or a finding.
    #[track_caller]
    pub fn pass(
        &self,
        frames: impl IntoIterator<Item: AsRef<[u8]>>,
        sent: impl FnMut(SentFrame<'_>),
    ) {
        let progress = self.sim.pass(0, frames, sent);
        assert_no_findings(&self.sim);
        self.program.check().unwrap();
        assert_ne!(progress, Progress::Stalled);
    }

    /// As [`pass`](Self::pass), and gives the frames that came out.
    #[track_caller]
    pub fn exchange(&self, frames: impl IntoIterator<Item: AsRef<[u8]>>) -> Vec<Vec<u8>> {
        let mut sent = Vec::new();
        self.pass(frames, |frame| sent.push(frame.bytes.to_vec()));
        sent
    }

    /// Unloads the program, and fails on a finding or a leak. Drop its threads and memory first.
    #[track_caller]
    pub fn finish(self) {
        let Self {
            program,
            device,
            sim,
        } = self;
        drop((program, device));
        assert_no_findings(&sim);
        assert!(sim.live().is_empty(), "{:?}", sim.live());
    }
}
