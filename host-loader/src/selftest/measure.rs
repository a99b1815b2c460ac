//! `selftest --measure`: measures the timing model's parameters, which otherwise come from
//! published figures or are guessed.
//!
//! Each step changes some parameters, and may use those that the steps before it have set.

use std::sync::atomic::{AtomicU32, AtomicU64};

use anyhow::{Result, ensure};
use dpa_host::{
    Affinity, CompletionQueue, CqConfig, EventHandler, HeapBuffer, HostBuffer, PortConfig, Program,
    SendQueue, SharedSlice, SpinLock, SwitchRules, ThreadConfig,
};
use dpa_selftest::Elapsed;
use dpa_selftest::timing::{Area, Instructions, NOPS, Queue, SAMPLES, TURNS, Waking};
use dpa_sim::Model;

use super::threads::TIMEOUT;

const KIB: u64 = 1024;
const MIB: u64 = 1024 * KIB;
/// A working set that is far larger than L1, and far smaller than any other cache.
const L2_SIZED: u64 = 256 * KIB;
/// A working set that is several times larger than all the caches together.
const DRAM_SIZED: u64 = 48 * MIB;

pub(super) struct Timing {
    pub(super) name: &'static str,
    /// The steps that must have passed.
    pub(super) needs: &'static [&'static str],
    pub(super) run: fn(&Program, &mut Measurements) -> Result<String>,
}

/// The model as the steps so far have measured it.
#[derive(Clone)]
pub(super) struct Measurements {
    pub(super) model: Model,
    /// Whether host memory is the Arm's.
    pub(super) is_on_arm: bool,
}

macro_rules! timings {
    ($($name:literal after $needs:expr => $run:path;)*) => {
        pub(super) const TIMINGS: &[Timing] = &[$(Timing { name: $name, needs: &$needs, run: $run }),*];
    };
}

timings! {
    "time-core" after ["heap", "counters", "atomics"] => core;
    "time-caches" after ["time-core"] => caches;
    "time-window" after ["time-core", "window"] => window;
    "time-doorbell" after ["time-core", "wake"] => doorbell;
    "time-waking" after ["time-doorbell", "threads"] => waking;
}

/// The cycles of one loop iteration, when `turns` iterations took `cycles`, less the `known` costs.
fn net_cycles(cycles: u64, turns: u64, known: &[u32]) -> u32 {
    let each = u32::try_from((cycles + turns / 2) / turns).unwrap_or(u32::MAX);
    known
        .iter()
        .fold(each, |net, &cost| net.saturating_sub(cost))
}

fn core(program: &Program, Measurements { model, .. }: &mut Measurements) -> Result<String> {
    let elapsed = program
        .function::<(u32,), Elapsed>("count_time")?
        .call((1_000_000,))?;
    ensure!(elapsed.micros != 0, "rdtime stands still");
    model.clock_mhz = net_cycles(elapsed.cycles, elapsed.micros, &[]);

    let line = HeapBuffer::<[u64; 8]>::zeroed(program.process(), 1)?;
    let function = program.function::<(u64,), Instructions>("time_instructions")?;
    // The first call brings the code and the line into the caches.
    function.call((line.address().0,))?;
    let loops = function.call((line.address().0,))?;
    let cost =
        |cycles: u64, known: &[u32]| net_cycles(cycles.saturating_sub(loops.empty), TURNS, known);
    let add = cost(loops.add, &[]).max(1);
    model.instruction = add;
    model.taken_branch = net_cycles(loops.empty, TURNS, &[add]).max(add);
    model.multiply = cost(loops.multiply, &[]).max(add);
    model.divide = cost(loops.divide, &[]).max(add);
    model.store = cost(loops.store, &[]).max(add);
    model.load = cost(loops.load, &[add]).max(add);
    let read_fence = cost(loops.read_fence, &[add]);
    // The model charges an atomic as one instruction that has the further costs of a load and a store.
    let atomic = cost(loops.atomic, &[model.load, model.store]);
    (model.read_fence, model.atomic) = (Some(read_fence), Some(atomic));
    model.write_fence = cost(loops.write_fence, &[model.store, add]);
    model.fence_and_doorbell = None;
    Ok(format!(
        "{} MHz; add {add}, taken branch {}, multiply {}, divide {}, load {}, store {} cycles; \
         fence r,r +{read_fence}, fence w,w +{}, atomic +{atomic}",
        model.clock_mhz,
        model.taken_branch,
        model.multiply,
        model.divide,
        model.load,
        model.store,
        model.write_fence,
    ))
}

/// The median cycles of a load, in a sweep of `area`.
fn latency(program: &Program, model: &Model, area: Area) -> Result<u32> {
    let laps = if area.bytes < DRAM_SIZED { 4 } else { 1 };
    let function = program.function::<(Area, u64), [u64; SAMPLES]>("time_loads")?;
    let mut beyond_l1 = function.call((area, laps))?;
    beyond_l1.sort_unstable();
    Ok(net_cycles(beyond_l1[SAMPLES / 2], 1, &[]).saturating_add(model.load))
}

fn caches(program: &Program, Measurements { model, .. }: &mut Measurements) -> Result<String> {
    let buffer = HeapBuffer::<u8>::zeroed(program.process(), DRAM_SIZED as usize)?;
    let area = |bytes| Area {
        address: buffer.address().0,
        bytes,
        key: 0,
    };
    let time_lap = program.function::<(Area, u64, u64), u64>("time_lap")?;
    let (add, branch) = (model.instruction, model.taken_branch);
    let lap = |bytes: u64, stores: u64, known: &[u32]| -> Result<u32> {
        // Enough laps to drive out the lines that were there before.
        let laps = (4 * MIB / bytes).clamp(8, 64);
        Ok(net_cycles(
            time_lap.call((area(bytes), laps, stores))?,
            bytes / 64,
            known,
        ))
    };
    // The largest of `sizes`, which ascend, before the average load takes more than `limit` cycles.
    let largest = |sizes: &[u64], limit: u32| -> Result<u64> {
        let mut fits = sizes[0];
        for &bytes in sizes {
            if lap(bytes, 0, &[3 * add, branch])? > limit {
                break;
            }
            fits = bytes;
        }
        Ok(fits)
    };

    let l2_load = latency(program, model, area(L2_SIZED))?;
    let l1 = largest(
        &[KIB / 2, KIB, 2 * KIB, 4 * KIB],
        (3 * model.load + l2_load) / 4,
    )?;
    let l2 = largest(
        &[2, 3, 4, 6, 8, 12, 16].map(|part| part * L2_SIZED),
        l2_load + l2_load / 5,
    )?;
    model.store_miss = lap(L2_SIZED, 1, &[2 * add, branch, model.store])?;
    (model.l1_lines, model.l1_kept_lines) = ((l1 / 64) as u32, (l1 / 128) as u32);
    (model.l2_kib, model.l2_load) = ((l2 / KIB) as u32, l2_load);
    model.l3_load = latency(program, model, area(2 * l2))?;
    model.far_load = latency(program, model, area(l2 + 7 * MIB))?;
    model.dram_load = latency(program, model, area(DRAM_SIZED))?;
    Ok(format!(
        "L1 {l1} bytes, L2 {} KiB; a load from L2 {l2_load}, L3 {}, beyond {} and DRAM {} cycles; a store that misses +{}",
        model.l2_kib, model.l3_load, model.far_load, model.dram_load, model.store_miss
    ))
}

fn window(program: &Program, measurements: &mut Measurements) -> Result<String> {
    let model = &mut measurements.model;
    let buffer = HostBuffer::<u8>::zeroed(program.process(), DRAM_SIZED as usize)?;
    let area = |bytes| Area {
        address: buffer.address(),
        bytes,
        key: buffer.key().0.into(),
    };
    let (cached, dram) = (
        latency(program, model, area(L2_SIZED))?,
        latency(program, model, area(DRAM_SIZED))?,
    );
    let function = program.function::<(Area,), [u64; 3]>("time_window_fences")?;
    let [stored, fenced, invalidated] = function.call((area(64),))?;
    let add = model.instruction;
    model.window_fence = net_cycles(fenced.saturating_sub(stored), TURNS, &[add]);
    let invalidation = net_cycles(invalidated, TURNS, &[3 * add, model.taken_branch, cached]);
    model.window_invalidation = Some(invalidation);
    let (memory, whose) = match measurements.is_on_arm {
        true => (&mut model.arm, "the Arm's"),
        false => (&mut model.host, "the host's"),
    };
    (memory.cached_load, memory.dram_load) = (cached, dram);
    Ok(format!(
        "a load from {whose} cache {cached} and DRAM {dram} cycles; fence o,o +{}, fence i,i +{invalidation}",
        model.window_fence
    ))
}

fn nop_queue(program: &Program, wakes: Option<&EventHandler>) -> Result<(Queue, SendQueue)> {
    let mut port = PortConfig::default();
    (port.depth, port.max_frame) = (NOPS as usize, 64);
    port.switch_rules = SwitchRules::Never;
    let cq = CompletionQueue::new(program.process(), &CqConfig::new(2 * port.depth, wakes))?;
    let sq = SendQueue::new(&cq, &port)?;
    let queue = Queue {
        ring: sq.ring().0,
        number: sq.number().0.into(),
        cq_ring: cq.ring().0,
        cq_record: cq.record().0,
        cq_number: cq.number().0.into(),
    };
    Ok((queue, sq))
}

fn doorbell(program: &Program, Measurements { model, .. }: &mut Measurements) -> Result<String> {
    let (queue, _owner) = nop_queue(program, None)?;
    let cycles = program
        .function::<(Queue,), u64>("time_doorbells")?
        .call((queue,))?;
    let known = [
        4 * model.instruction,
        model.taken_branch,
        model.load,
        model.store,
    ];
    model.doorbell = net_cycles(cycles, NOPS, &known);
    let cycles = program.function::<(), u64>("time_system_call")?.call(())?;
    let call = net_cycles(cycles, 1, &[2 * model.instruction]);
    model.system_call = Some(call);
    Ok(format!(
        "a doorbell +{} cycles, a system call +{call}",
        model.doorbell
    ))
}

fn waking(program: &Program, Measurements { model, .. }: &mut Measurements) -> Result<String> {
    // Keep one thread busy. An idle chip might have other latencies than a busy one, as the
    // simulator does.
    let never = SharedSlice::<AtomicU32>::zeroed(program, 1)?;
    let _busy = (program.thread("adder")?.bind("go", &never)?)
        .bind("atomic", &SharedSlice::<AtomicU64>::zeroed(program, 1)?)?
        .bind("locked", &SharedSlice::<SpinLock<u64>>::zeroed(program, 1)?)?
        .start()?;

    let mut config = ThreadConfig::default();
    config.affinity = Affinity::Unit(1);
    let thread = program.thread_with("time_waking", config)?;
    let (queue, _owner) = nop_queue(program, Some(thread.event_handler()))?;
    let report = HostBuffer::<Waking>::zeroed(program.process(), 1)?;
    let thread = thread.bind("queue", &queue)?.bind("report", &report)?;
    thread.start()?.join(TIMEOUT)?;
    let Waking {
        retrigger,
        slept,
        polled,
    } = report.get(0)?;
    let (retrigger, wake_up) = (
        net_cycles(retrigger, 1, &[]),
        net_cycles(slept.saturating_sub(polled), 1, &[]),
    );
    (model.retrigger, model.wake_up) = (Some(retrigger), Some(wake_up));
    Ok(format!(
        "a retrigger {retrigger} cycles, a wake-up {wake_up}; a NOP completes in {polled}"
    ))
}
