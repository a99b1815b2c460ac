//! Runs `nat` between two devices, and reads its mappings and counters.

use std::net::SocketAddrV4;
use std::sync::atomic::AtomicU64;

use device_examples::nat::Mapping;
pub use device_examples::nat::{Counter, Settings};
use dpa_host::packet::Endpoint;
use dpa_host::{
    Device, FlowEntry, FlowTable, Instant, KernelRule, Match, PortConfig, Program, Result, Route,
    SharedSlice, Spread, Thread,
};

/// The device half.
pub const ELF: &[u8] = elf!("nat");

/// An inside endpoint, as the outside knows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Translation {
    /// Its private address and port.
    pub inside: Endpoint,
    /// The address and port that the outside sees.
    pub public: SocketAddrV4,
    /// When the mapping expires, unless the endpoint sends again.
    pub expires: Instant,
}

/// Running threads, and what they share.
#[derive(Debug)]
pub struct Nat {
    _threads: Vec<Thread>,
    _gateway: KernelRule,
    settings: Settings,
    mappings: FlowTable<Endpoint, Mapping>,
    counters: SharedSlice<AtomicU64>,
}

impl Nat {
    /// Starts threads that take `frames` on both sides. The inside is the program's own device, whose
    /// kernel keeps the packets for the gateway's address.
    pub fn start(
        program: &Program,
        outside: &Device,
        frames: &Match,
        settings: Settings,
        threads: usize,
        capacity: usize,
    ) -> Result<Self> {
        let settings = settings.or_default();
        let for_gateway = Match::all().dst_ip(settings.gateway.get(), 32);
        let gateway = program.process().device().leave_to_kernel(&for_gateway)?;
        let mappings = FlowTable::new(program, capacity)?;
        let counters = SharedSlice::zeroed(program, Counter::ALL.len())?;
        let mut outside_port = PortConfig::default();
        outside_port.route = Some(Route::other_device(program.process(), outside)?);
        let start = |_| {
            program
                .thread("nat")?
                .port("inside", &PortConfig::default())?
                .port("outside", &outside_port)?
                .bind("mappings", &mappings)?
                .bind("counters", &counters)?
                .bind("settings", &settings)?
                .start()
        };
        let threads: Vec<Thread> = (0..threads).map(start).collect::<Result<_>>()?;
        for side in ["inside", "outside"] {
            let queues = threads.iter().map(|thread| thread.receive_queue(side));
            dpa_host::spread(frames, Spread::Rss, queues.collect::<Result<Vec<_>>>()?)?;
        }
        Ok(Self {
            _threads: threads,
            _gateway: gateway,
            settings,
            mappings,
            counters,
        })
    }

    /// The mappings that have not expired.
    pub fn translations(&self) -> Result<Vec<Translation>> {
        let translation = |FlowEntry {
                               key,
                               index,
                               expires,
                               ..
                           }| {
            let (address, port) = self.settings.public_end(index);
            Translation {
                inside: key,
                public: SocketAddrV4::new(address.get().into(), port.get()),
                expires,
            }
        };
        Ok(self
            .mappings
            .entries()?
            .into_iter()
            .map(translation)
            .collect())
    }

    /// Each counter, with its count so far.
    pub fn counters(&self) -> Result<Vec<(Counter, u64)>> {
        Ok(Counter::ALL
            .into_iter()
            .zip(self.counters.to_vec()?)
            .collect())
    }
}
