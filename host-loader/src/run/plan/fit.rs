//! Whether a run fits in the DPA's heap and in host memory, and which flags to lower if it does not.

use anyhow::{Context, Result, ensure};
use dpa_host::{Cause, Error, Footprint, PortConfig, Program};

use super::{Plan, Supply, limits};
use crate::run::memory::ring_config;
use crate::text::{count, grouped};

const MIB: u64 = 1 << 20;

/// The address space that the simulator may need for each byte of heap that is touched. It keeps 128
/// bytes for every 64, in a vector that takes three times its contents while it doubles.
const SIMULATOR_BYTES_PER_BYTE: u64 = 6;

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
        })
    }

    /// Refuses a run that cannot fit.
    pub(super) fn check(&self) -> Result<()> {
        let process = self.program.process();
        let is_simulated = self.plan.args.device.is_none() || process.device().api().is_sim_libs;
        let all: Footprint = self.parts.iter().map(|part| part.footprint.clone()).sum();

        // Newer releases of libflexio align blocks less, so only the simulator's alignment is certain.
        let heap = match is_simulated {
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

        let simulator = if is_simulated {
            self.simulator_bytes(heap)
        } else {
            0
        };
        let host = all.host_bytes().saturating_add(simulator);
        let Some(limit) = limits::tightest(!is_simulated) else {
            return Ok(());
        };
        ensure!(
            host <= limit.bytes,
            "the run needs {} of host memory{}, and {} leaves {}: {}",
            mebibytes(host.div_ceil(MIB)),
            match simulator {
                0 => String::new(),
                _ => format!(
                    " ({} of it for the simulator)",
                    mebibytes(simulator.div_ceil(MIB))
                ),
            },
            limit.name,
            mebibytes(limit.bytes / MIB),
            self.host_advice()
        );
        Ok(())
    }

    /// About the most that the simulator takes for itself, with `heap` bytes allocated. The length of a
    /// capture's frames and a handler's own stores are not known, so they can make it take more.
    fn simulator_bytes(&self, heap: u64) -> u64 {
        let (args, depth) = (self.plan.args, self.plan.config.depth as u64);
        let (wire, threads) = (&args.simulation, u64::from(args.ports.threads));
        // Frames touch new memory until they have been round the ring of each thread that they reach.
        let frames = match self.plan.receives && wire.input.is_none() && wire.tap.is_none() {
            true => (wire.generate.unwrap_or(0)).min(threads.min(wire.flows.into()) * depth),
            false => threads * depth,
        };
        let traffic = frames * (u64::from(wire.size).next_multiple_of(64) + 2 * CQE_BYTES);
        // Starting touches under half of the rings' bytes, since an empty CQ costs nothing.
        let touched = self.ring_bytes / 2 + traffic;
        touched * SIMULATOR_BYTES_PER_BYTE + (heap / 2).min(LARGEST_LINE_TABLE)
    }

    /// Adds the flags to lower, if the thread `index` found no memory after all. The check cannot
    /// foresee how the heap fragments.
    pub(super) fn explain(&self, error: Error, index: usize) -> anyhow::Error {
        let advice = match error {
            Error::OutOfHeap { .. } => self.heap_advice(),
            Error::OutOfHostMemory { .. } => self.host_advice(),
            _ if error.causes() == [Cause::LockedMemory] => self.host_advice(),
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

    fn host_advice(&self) -> String {
        let rings = |part: &Part| u64::from(part.is_ports) * self.ring_bytes;
        (self.largest(|part| part.footprint.host_bytes().max(rings(part)))).advice()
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

fn mebibytes(count: u64) -> String {
    format!("{} MiB", grouped(count))
}
