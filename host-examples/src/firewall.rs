//! Sets the rules of `firewall` while it runs, and reads its counters.

use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::sync::atomic::AtomicU64;

use anyhow::{Context, Result, ensure};
pub use device_examples::firewall::MAX_RULES;
use device_examples::firewall::{
    COUNTERS, Entry, FIRST_RULE_COUNTER, Prefix, Table, UNMATCHED, UNREADABLE,
};
use device_examples::flow::address;
use dpa_host::packet::protocol::{AH, ESP};
pub use dpa_host::packet::protocol::{TCP, UDP};
use dpa_host::{Match, PortConfig, Program, SharedSlice, SpinLock, Spread, Thread};

/// The device half.
pub const ELF: &[u8] = elf!("firewall");

/// The extension headers that the device's parser steps over or gives up on.
const IPV6_EXTENSIONS: [u8; 9] = [0, 43, 44, 60, 135, 139, 140, 253, 254];

/// What becomes of a frame.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Action {
    /// It is sent on.
    #[default]
    Pass,
    /// It is not.
    Drop,
}

/// An address, and how many of its first bits count.
pub type Network = (IpAddr, u8);

/// A kind of IP packet, and what becomes of it. What is left as `None` matches anything.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rule {
    /// What becomes of it.
    pub action: Action,
    /// The senders.
    pub source: Option<Network>,
    /// The receivers.
    pub destination: Option<Network>,
    /// The IP protocol.
    pub protocol: Option<u8>,
    /// The destination ports, with a protocol of [`TCP`] or [`UDP`].
    pub ports: Option<RangeInclusive<u16>>,
}

/// How many frames went which way.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Counters {
    /// For each rule in force, those that it has decided since it was added.
    pub rules: Vec<u64>,
    /// Those that no rule matched, with all that are not IP.
    pub unmatched: u64,
    /// Those dropped as [opaque](dpa_host::packet::Opaque), fragments among them.
    pub unreadable: u64,
}

/// A running firewall.
#[derive(Debug)]
pub struct Firewall {
    _threads: Vec<Thread>,
    table: SharedSlice<SpinLock<Table>>,
    counters: SharedSlice<AtomicU64>,
    generation: u64,
    rules: Vec<Counted>,
}

#[derive(Clone, Debug)]
struct Counted {
    rule: Rule,
    counter: usize,
    /// What earlier rules left in the counter.
    start: u64,
}

impl Firewall {
    /// Starts threads that share `frames`, and drop them all until there are rules.
    pub fn start(program: &Program, frames: &Match, threads: usize) -> Result<Self> {
        let table = SharedSlice::from_slice(program, &[compile(1, &[], Action::Drop)?])?;
        let counters = SharedSlice::zeroed(program, COUNTERS)?;
        let start = |_| {
            program
                .thread("firewall")?
                .port("port", &PortConfig::default())?
                .bind("rules", &table)?
                .bind("counters", &counters)?
                .start()
        };
        let threads: Vec<Thread> = (0..threads).map(start).collect::<Result<_, _>>()?;
        let queues = threads.iter().flat_map(Thread::receive_queues);
        dpa_host::spread(frames, Spread::SourceAddress, queues)?;
        Ok(Self {
            _threads: threads,
            table,
            counters,
            generation: 1,
            rules: Vec::new(),
        })
    }

    /// Replaces all the rules at once, from each thread's next burst on. The first that matches a
    /// frame decides, and `otherwise` if none does. A rule that stays keeps its count.
    pub fn set_rules(&mut self, rules: &[Rule], otherwise: Action) -> Result<()> {
        ensure!(
            rules.len() <= MAX_RULES,
            "there may be {MAX_RULES} rules, not {}",
            rules.len()
        );
        let counts = self.counters.to_vec()?;
        let mut free = (FIRST_RULE_COUNTER..COUNTERS)
            .filter(|&counter| self.rules.iter().all(|old| old.counter != counter));
        let mut old = self.rules.clone();
        let assign = |rule: &Rule| match old.iter().position(|old| old.rule == *rule) {
            Some(position) => old.remove(position),
            None => {
                let counter = free.next().expect("there are counters for two tables");
                Counted {
                    rule: rule.clone(),
                    counter,
                    start: counts[counter],
                }
            }
        };
        let rules: Vec<Counted> = rules.iter().map(assign).collect();
        self.generation += 1;
        self.table
            .set(0, compile(self.generation, &rules, otherwise)?)?;
        self.rules = rules;
        Ok(())
    }

    /// The rules in force.
    pub fn rules(&self) -> impl Iterator<Item = &Rule> {
        self.rules.iter().map(|counted| &counted.rule)
    }

    /// The counts so far.
    pub fn counters(&self) -> Result<Counters> {
        let counts = self.counters.to_vec()?;
        let since_added = |rule: &Counted| counts[rule.counter] - rule.start;
        Ok(Counters {
            rules: self.rules.iter().map(since_added).collect(),
            unmatched: counts[UNMATCHED],
            unreadable: counts[UNREADABLE],
        })
    }
}

fn compile(generation: u64, rules: &[Counted], otherwise: Action) -> Result<Table> {
    let mut entries = [Entry::default(); MAX_RULES];
    for (position, (entry, counted)) in entries.iter_mut().zip(rules).enumerate() {
        *entry =
            (counted.rule.entry(counted.counter)).with_context(|| format!("rule {position}"))?;
    }
    Ok(Table {
        generation,
        len: rules.len() as u32,
        drops_unmatched: (otherwise == Action::Drop).into(),
        entries,
    })
}

impl Rule {
    fn entry(&self, counter: usize) -> Result<Entry> {
        let networks = || self.source.iter().chain(&self.destination);
        let versions = match (
            networks().all(|(address, _)| address.is_ipv4()),
            networks().all(|(address, _)| address.is_ipv6()),
        ) {
            (true, true) => [4, 6],
            (true, false) => [4, 4],
            (false, true) => [6, 6],
            (false, false) => anyhow::bail!("no packet has both an IPv4 and an IPv6 address"),
        };
        ensure!(
            self.ports.is_none() || matches!(self.protocol, Some(TCP | UDP)),
            "only TCP and UDP have ports"
        );
        ensure!(
            !matches!(self.protocol, Some(AH | ESP)),
            "no rule can match IPsec: an authenticated packet is judged by what it carries, and an encrypted one is dropped"
        );
        ensure!(
            versions != [6, 6]
                || !self
                    .protocol
                    .is_some_and(|it| IPV6_EXTENSIONS.contains(&it)),
            "no rule can match an IPv6 extension header: a packet is judged by what follows it, or dropped as unreadable"
        );
        let ports = self.ports.clone().unwrap_or(0..=u16::MAX);
        ensure!(!ports.is_empty(), "there are no ports in {ports:?}");
        Ok(Entry {
            source: self.source.map_or(Ok(Prefix::default()), prefix)?,
            destination: self.destination.map_or(Ok(Prefix::default()), prefix)?,
            ports: [*ports.start(), *ports.end()],
            protocols: self.protocol.map_or([0, 255], |only| [only.into(); 2]),
            versions,
            drops: (self.action == Action::Drop).into(),
            counter: counter as u16,
        })
    }
}

fn prefix((ip, len): Network) -> Result<Prefix> {
    let (number, bits) = match ip {
        IpAddr::V4(ip) => (ip.to_bits().into(), 32),
        IpAddr::V6(ip) => (ip.to_bits(), 128),
    };
    ensure!(len <= bits, "{ip} has {bits} bits, not {len}");
    let mask = u128::MAX.unbounded_shl((bits - len).into());
    Ok(Prefix {
        address: address(number & mask),
        mask: address(mask),
    })
}
