//! The kernels that handle frames, and our own reflector under the same traffic.

use anyhow::{Context, Result, ensure};
use dpa_host::{
    CompletionQueue, CqConfig, EventHandler, HeapBuffer, Match, PortConfig, ReceiveQueue, SendQueue,
};
use dpa_sim::{Estimate, Model, Work};
use dpa_wire::generator::Generator;
use test_programs::published::{BATCH, DEPTH, Job, Queues};

use super::bench::{Bench, Measured};
use super::{Memory, Outcome, Point};

/// How often every ring goes round: to warm the caches, and then to be measured.
const LAPS: [u64; 2] = [2, 3];
/// The most frames that the simulator's wire holds.
const WIRE: usize = 4096;
/// Where a generated frame has its destination port.
const PORT: usize = 36;

fn port(bench: &Bench, depth: usize, stride: usize) -> PortConfig {
    let mut port = crate::ring(depth);
    (port.max_frame, port.headroom) = (stride, 0);
    port.in_host_memory = bench.in_host_memory();
    port
}

fn cq(bench: &Bench, depth: usize, wakes: Option<&EventHandler>) -> Result<CompletionQueue> {
    let (process, config) = (bench.rig.program.process(), CqConfig::new(depth, wakes));
    Ok(CompletionQueue::new(process, &config)?)
}

fn queues(bench: &Bench, cq: &CompletionQueue, sq: &SendQueue) -> Queues {
    Queues {
        cq_ring: cq.ring().0,
        cq_record: cq.record().0,
        cq_number: cq.number().0.into(),
        cqe: cq.ring().0,
        mask: DEPTH as u64 - 1,
        sq_ring: sq.ring().0,
        sq_number: sq.number().0.into(),
        in_host_memory: bench.in_host_memory().into(),
        length: bench.point.bytes,
        macs: [2, 0, 0, 0, 0, 1, 2, 0, 0, 0, 0, 2],
        ..Queues::default()
    }
}

fn flow(thread: u32) -> Result<Match> {
    Ok(format!("udp-dport={}", thread + 1).parse()?)
}

/// Gives each thread `run` frames at once, `laps` times.
fn feed(bench: &Bench, run: usize, laps: u64) -> Result<()> {
    let mut generator = Generator::new(1, bench.point.bytes as u16, 1);
    let frame = generator.next_frame().context("no frame")?.bytes.to_vec();
    let threads = (0..laps).flat_map(|_| 1..=bench.point.threads as u16);
    let frames = threads.flat_map(|port| {
        let mut frame = frame.clone();
        frame[PORT..PORT + 2].copy_from_slice(&port.to_be_bytes());
        std::iter::repeat_n(std::rc::Rc::<[u8]>::from(frame), run)
    });
    let sim = &bench.rig.sim;
    sim.pass(0, frames, |_| ());
    ensure!(sim.stats().drops.total() == 0, "{:#?}", sim.findings());
    Ok(())
}

fn bench_with_bursts(image: &str, point: &Point, model: &Model, run: usize) -> Bench {
    let burst = (run * point.threads as usize).min(WIRE);
    Bench::new(image, point, model, burst)
}

fn serve(point: &Point, model: &Model, reflects: bool) -> Result<Measured> {
    let bench = bench_with_bursts("published", point, model, DEPTH);
    let start = |index| {
        let thread = bench.thread("serve", index)?;
        let rx = cq(&bench, DEPTH, Some(thread.event_handler()))?;
        let rq = ReceiveQueue::new(&rx, &port(&bench, DEPTH, 2048))?;
        let sq = SendQueue::new(&cq(&bench, DEPTH, None)?, &port(&bench, DEPTH, 64))?;
        let queues = Queues {
            rq_ring: rq.ring().0,
            rq_record: rq.record().0,
            key: rq.buffers().key().0.into(),
            ..queues(&bench, &rx, &sq)
        };
        let queues = HeapBuffer::from_slice(bench.rig.program.process(), &[queues])?;
        let thread = thread.bind("queues", &queues.address().0)?;
        let thread = thread.bind("reflects", &u64::from(reflects))?.start()?;
        rq.steer(&flow(index)?)?;
        Ok((thread, rq, sq, queues))
    };
    let _threads = (0..point.threads).map(start).collect::<Result<Vec<_>>>()?;
    feed(&bench, DEPTH, LAPS[0])?;
    bench.measure(|| feed(&bench, DEPTH, LAPS[1]))
}

/// The rate in the point's unit, Mpps or Gbit/s. It fails unless every frame was handled.
fn rate(point: &Point, measured: &Measured) -> Result<Outcome> {
    let frames = LAPS[1] * DEPTH as u64 * u64::from(point.threads);
    let handled = measured.0.traffic.map(|traffic| traffic.frames);
    ensure!(handled == Some(frames), "{handled:?} of {frames} frames");
    Ok(measured.per_step(frames, |seconds| match point.unit {
        "Mpps" => 1e-6 / seconds,
        _ => point.bytes as f64 * 8e-9 / seconds,
    }))
}

pub(super) fn receive(point: &Point, model: &Model) -> Result<Outcome> {
    rate(point, &serve(point, model, false)?)
}

pub(super) fn reflect(point: &Point, model: &Model) -> Result<Outcome> {
    rate(point, &serve(point, model, true)?)
}

/// Each thread has `DEPTH` buffers that are `stride` apart. One shared payload follows all the
/// buffers.
fn transmit(bench: &Bench, kernel: u64, stride: u64, frames_a_turn: u64) -> Result<Outcome> {
    let (point, each) = (&bench.point, stride * DEPTH as u64);
    let buffers = bench.buffer(each * u64::from(point.threads) + point.bytes)?;
    let measured = bench.run_jobs(|index, _| {
        let cq = cq(bench, DEPTH, None)?;
        let sq = SendQueue::new(&cq, &port(bench, DEPTH, 64))?;
        let queues = Queues {
            buffers: buffers.address + each * u64::from(index),
            payload: buffers.address + each * u64::from(point.threads),
            key: buffers.key,
            thread: index,
            ..queues(bench, &cq, &sq)
        };
        let queues = HeapBuffer::from_slice(bench.rig.program.process(), &[queues])?;
        let job = Job {
            kernel,
            address: queues.address().0,
            turns: LAPS.map(|laps| laps * DEPTH as u64 / frames_a_turn),
            ..Job::default()
        };
        Ok((job, (sq, queues)))
    })?;
    rate(point, &measured)
}

pub(super) fn send(point: &Point, model: &Model) -> Result<Outcome> {
    let bench = Bench::new("published", point, model, 1);
    transmit(&bench, Job::SEND, 1024, 1)
}

/// Its authors had one port, and did not pin their threads.
pub(super) fn gather(point: &Point, model: &Model) -> Result<Outcome> {
    let mut model = model.clone();
    model.wire_gbps = 200;
    let mut bench = Bench::new("published", point, &model, 1);
    bench.is_pinned = false;
    transmit(&bench, Job::GATHER, 8192, BATCH)
}

/// The share of a frame's cache lines that are still in L2 after `point.bytes`, and up to 128 KiB
/// more, of newer frames have arrived.
pub(super) fn landing(point: &Point, model: &Model) -> Result<Outcome> {
    const FRAMES: usize = 1024;
    const FLUSH: u64 = 16 << 20;
    let newer = point.bytes as usize / 1024;
    let point = Point {
        bytes: 1024,
        ..*point
    };
    let bench = bench_with_bursts("published", &point, model, FRAMES);
    let program = &bench.rig.program;
    let rq = ReceiveQueue::new(&cq(&bench, FRAMES, None)?, &port(&bench, FRAMES, 1024))?;
    rq.steer(&flow(0)?)?;
    let other = bench.buffer(FLUSH)?;
    let flush = program.function::<(u64, u64), ()>("flush_caches")?;
    flush.call((other.address, FLUSH))?;
    feed(&bench, FRAMES, 1)?;

    // Only every other frame, since each load that misses evicts another line.
    let time_lines = program.function::<(u64,), [u64; 16]>("time_lines")?;
    let mut times = Vec::new();
    for behind in (newer..newer + 128).step_by(2) {
        times.extend(time_lines.call((rq.buffers().address(FRAMES - 1 - behind),))?);
    }
    let threshold = u64::from(model.l2_load + model.l3_load) / 2;
    let value = times.iter().filter(|&&time| time < threshold).count() as f64 / times.len() as f64;
    let margin = f64::from(model.margin_percent) / 100.0;
    Ok(Outcome {
        value,
        range: [value * (1.0 - margin), value * (1.0 + margin)],
        work: (Work::default(), 0),
    })
}

/// A reflector of 64-byte frames with heap buffers, whose threads fill one core before the next.
#[derive(Clone, Copy, Debug)]
pub struct Reflector {
    /// How many threads it has.
    pub threads: u32,
    /// How many frames each thread finds when it wakes.
    pub burst: usize,
    /// Each thread's budget.
    pub budget: u32,
}

impl Reflector {
    fn point(&self) -> Point {
        Point {
            id: "reflect",
            threads: self.threads,
            memory: Memory::Heap,
            bytes: 64,
            value: 0.0,
            unit: "Mpps",
        }
    }

    /// The `reflect` kernel, which has no budget and to which bursts make no difference.
    pub fn published(&self, model: &Model) -> Result<Estimate> {
        Ok(serve(&self.point(), model, true)?.0)
    }

    /// The `reflector` example.
    pub fn ours(&self, model: &Model) -> Result<Estimate> {
        let bench = bench_with_bursts("reflector", &self.point(), model, self.burst);
        let start = |index| {
            let mut config = bench.config(index);
            config.budget = self.budget;
            let thread = bench.rig.program.thread_with("reflector", config)?;
            let thread = thread.port("port", &PortConfig::default())?.start()?;
            thread.receive_queue("port")?.steer(&flow(index)?)?;
            Ok(thread)
        };
        let _threads = (0..self.threads).map(start).collect::<Result<Vec<_>>>()?;
        let laps = 1024_usize.div_ceil(self.burst) as u64;
        feed(&bench, self.burst, laps)?;
        let measured = bench.measure(|| feed(&bench, self.burst, laps))?;
        crate::assert_no_findings(&bench.rig.sim);
        Ok(measured.0)
    }
}
