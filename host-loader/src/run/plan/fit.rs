//! Whether a run fits in the DPA's heap and in host memory, and which flags to lower if it does not.

use std::fs::File;

use anyhow::{Context, Result, bail, ensure};
use dpa_host::{Cause, Error, Footprint, PortConfig, Program};
use dpa_wire::capture::Reader;

use super::limits::{self, Limit};
use super::{Plan, Supply};
use crate::run::memory::ring_config;
use crate::terminal;
use crate::text::{count, grouped};

const MIB: u64 = 1 << 20;

/// The simulator keeps 128 bytes for every 64 of the heap that are touched.
const RESIDENT_PER_BYTE: u64 = 2;
/// They are in a vector, whose address space is three times its contents while it doubles.
const MAPPED_PER_BYTE: u64 = 3 * RESIDENT_PER_BYTE;

/// The simulator's table from heap addresses to lines, while it doubles for the last time. It covers
/// the gaps between blocks too.
const LARGEST_LINE_TABLE: u64 = 128 * MIB;

const CQE_BYTES: u64 = 64;

/// All the memory of a run.
pub(super) struct Needs<'a> {
    plan: &'a Plan<'a>,
    program: &'a Program,
    parts: Vec<Part>,
    /// The bytes of every port's rings and CQs, without the packet buffers.
    ring_bytes: u64,
    is_simulated: bool,
}

/// Memory that one set of flags sizes.
struct Part {
    /// Over all threads.
    footprint: Footprint,
    flags: Vec<String>,
    is_ports: bool,
}

impl<'a> Needs<'a> {
    pub(super) fn of(plan: &'a Plan<'a>, program: &'a Program) -> Result<Self> {
        let threads = usize::from(plan.args.ports.threads);
        let part = |each: Footprint, copies, flags: &[&str]| {
            let shared_by = (copies > 1 && threads > 1).then_some(&"--threads");
            Part {
                footprint: each.times(copies),
                flags: (shared_by.into_iter().chain(flags))
                    .map(|&flag| flag.to_owned())
                    .collect(),
                is_ports: false,
            }
        };
        let mut parts = vec![
            part(Footprint::of_calls(program), 1, &[]),
            part(Footprint::of_allocator(program), 1, &["--heap"]),
            part(Footprint::of_thread(&plan.entry), threads, &[]),
            // Calls have rings of their own.
            part(
                Footprint::of_log_rings(program),
                threads + 1,
                &["--log-ring", "--trace-ring"],
            ),
        ];
        let mut ring_bytes = 0;
        for (input, supply) in &plan.supplies {
            let set_len = format!("--set {}.len", input.name);
            let (mut configs, pool_len, flag) = match *supply {
                Supply::Value(_) => continue,
                Supply::Slice { len } => {
                    parts.push(part(Footprint::of_slice(input, len)?, 1, &[&set_len]));
                    continue;
                }
                Supply::Ring { len } => {
                    let ring = Footprint::of_ring(input, &ring_config(len));
                    parts.push(part(ring.context(set_len.clone())?, threads, &[&set_len]));
                    continue;
                }
                Supply::Port => (vec![plan.config.clone()], 0, None),
                Supply::Ports => (plan.port_configs(), 0, Some("--ports")),
                Supply::Pool { len } => (vec![plan.config.clone()], len, Some(&*set_len)),
            };
            let ports = |configs: &[PortConfig]| Footprint::of_ports(input, configs, pool_len);
            let flags = Vec::from_iter(flag.into_iter().chain(["--ring", "--mtu"]));
            parts.push(Part {
                is_ports: true,
                ..part(ports(&configs)?, threads, &flags)
            });
            configs.iter_mut().for_each(|it| it.in_host_memory = true);
            ring_bytes += ports(&configs)?.times(threads).heap_bytes();
        }
        Ok(Self {
            plan,
            program,
            parts,
            ring_bytes,
            is_simulated: plan.args.device.is_none()
                || program.process().device().api().is_sim_libs,
        })
    }

    /// Refuses a run that cannot fit, and warns of one that may not.
    pub(super) fn check(&self) -> Result<()> {
        let process = self.program.process();
        let all: Footprint = self.parts.iter().map(|part| part.footprint.clone()).sum();

        // Newer releases of libflexio align blocks less, so only the simulator's alignment is certain.
        let heap = match self.is_simulated {
            true => all.aligned_heap_bytes(),
            false => all.heap_bytes(),
        };
        let (limit, unaligned) = (process.heap_info()?.limit as u64, all.heap_bytes());
        ensure!(
            heap <= limit,
            "the run needs {} of the DPA's heap{}, which has {}: {}",
            mebibytes(heap.div_ceil(MIB)),
            match heap.div_ceil(MIB) == unaligned.div_ceil(MIB) {
                true => String::new(),
                false => format!(" ({} before alignment)", mebibytes(unaligned.div_ceil(MIB))),
            },
            mebibytes(limit / MIB),
            self.heap_advice()
        );

        let limits = limits::all(!self.is_simulated);
        let shortfall = |traffic| {
            let mut limits = limits.iter();
            limits.find_map(|limit| self.shortfall(&all, traffic, limit))
        };
        let Some(at_worst) = shortfall(self.most_traffic_bytes()) else {
            return Ok(());
        };
        let traffic = self.traffic_bytes();
        if let Some(shortfall) = shortfall(traffic.unwrap_or(0)) {
            bail!("the run needs {shortfall}");
        }
        if traffic.is_none() {
            terminal::note(&format!("with full rings the run would need {at_worst}"));
        }
        Ok(())
    }

    /// The numbers and the advice, if the run exceeds `limit` once frames have touched `traffic` bytes.
    fn shortfall(&self, all: &Footprint, traffic: u64, limit: &Limit) -> Option<String> {
        // A card's driver pins every buffer. On the simulator an untouched one is only address space.
        let (buffers, per_byte) = match (self.is_simulated, limit.counts_mappings) {
            (false, _) => (all.host_bytes(), 0),
            (true, true) => (all.host_bytes(), MAPPED_PER_BYTE),
            (true, false) => (0, RESIDENT_PER_BYTE),
        };
        let simulator = self.touched_bytes(traffic) * per_byte + self.line_table_bytes(all);
        let needed = buffers.saturating_add(simulator);
        let share = match simulator.div_ceil(MIB) {
            0 => String::new(),
            share => format!(" ({} of it for the simulator)", mebibytes(share)),
        };
        (needed > limit.bytes).then(|| {
            format!(
                "{} of host memory{share}, and {} leaves {}: {}",
                mebibytes(needed.div_ceil(MIB)),
                limit.name,
                mebibytes(limit.bytes / MIB),
                self.host_advice(traffic)
            )
        })
    }

    /// The bytes of buffers and CQEs that frames touch until they have been round each ring, if the traffic is
    /// known before the run. A handler's own stores are not counted.
    fn traffic_bytes(&self) -> Option<u64> {
        let (args, longest) = (self.plan.args, self.plan.config.max_frame);
        let wire = &args.simulation;
        if !self.plan.receives || wire.tap.is_some() || args.device.is_some() {
            return None;
        }
        let Some(path) = &wire.input else {
            let slots = self
                .slots()
                .min(u64::from(wire.flows) * self.plan.config.depth as u64);
            return Some(
                wire.generate.unwrap_or(0).min(slots) * frame_bytes(longest.min(wire.size.into())),
            );
        };
        // A pipe can be read only once. The run itself reports a capture that cannot be read.
        let file = path.is_file().then(|| File::open(path).ok())??;
        let mut reader = Reader::new(file).ok()?;
        let lengths = (0..self.slots()).map_while(|_| Some(reader.next_frame().ok()??.bytes.len()));
        Some(lengths.map(|len| frame_bytes(len.min(longest))).sum())
    }

    fn most_traffic_bytes(&self) -> u64 {
        self.slots() * frame_bytes(self.plan.config.max_frame)
    }

    fn slots(&self) -> u64 {
        u64::from(self.plan.args.ports.threads) * self.plan.config.depth as u64
    }

    fn touched_bytes(&self, traffic: u64) -> u64 {
        // Starting touches under half of the rings' bytes, since an empty CQ costs nothing.
        self.ring_bytes / 2 + traffic
    }

    fn line_table_bytes(&self, footprint: &Footprint) -> u64 {
        u64::from(self.is_simulated) * (footprint.aligned_heap_bytes() / 2).min(LARGEST_LINE_TABLE)
    }

    /// Adds the flags to lower, if the thread `index` found no memory after all. The check cannot
    /// foresee how the heap fragments.
    pub(super) fn explain(&self, error: Error, index: usize) -> anyhow::Error {
        let advice = match error {
            Error::OutOfHeap { .. } => self.heap_advice(),
            Error::OutOfHostMemory { .. } => self.host_advice(0),
            _ if error.causes() == [Cause::LockedMemory] => self.host_advice(0),
            _ => return error.into(),
        };
        let threads = count(self.plan.args.ports.threads.into(), "thread");
        anyhow::Error::new(error).context(format!(
            "there is room for {index} of {threads}, so {advice}"
        ))
    }

    fn heap_advice(&self) -> String {
        let largest = self.largest(|part| part.footprint.aligned_heap_bytes());
        match largest.is_ports && !self.plan.config.in_host_memory {
            true => format!("{}, or pass --host-buffers", largest.advice()),
            false => largest.advice(),
        }
    }

    fn host_advice(&self, traffic: u64) -> String {
        let touched = |part: &Part| {
            u64::from(self.is_simulated && part.is_ports) * self.touched_bytes(traffic)
        };
        let bytes = |part: &Part| {
            let simulator =
                touched(part) * MAPPED_PER_BYTE + self.line_table_bytes(&part.footprint);
            part.footprint.host_bytes().saturating_add(simulator)
        };
        self.largest(bytes).advice()
    }

    fn largest(&self, bytes: impl Fn(&Part) -> u64) -> &Part {
        let largest = self.parts.iter().max_by_key(|part| bytes(part));
        largest.expect("calls are a part of every run")
    }
}

impl Part {
    fn advice(&self) -> String {
        match &self.flags[..] {
            [] => "no flag lowers that".to_owned(),
            [only] => format!("lower {only}"),
            [others @ .., last] => format!("lower {} or {last}", others.join(", ")),
        }
    }
}

/// What a frame touches: its own lines, and a CQE each for receiving and sending it.
fn frame_bytes(len: usize) -> u64 {
    (len as u64).next_multiple_of(64) + 2 * CQE_BYTES
}

fn mebibytes(count: u64) -> String {
    format!("{} MiB", grouped(count))
}
