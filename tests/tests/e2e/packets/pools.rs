//! Frames that are held across activations.

use std::sync::atomic::AtomicU64;

use dpa_host::SharedSlice;
use fastrand::Rng;

use super::frames::*;
use super::*;

fn pooled(rig: &Rig, handler: &str, config: &PortConfig, len: usize) -> ThreadBuilder {
    let thread = rig.thread(handler).pool("pool", config, len).unwrap();
    thread.port("tx", config).unwrap()
}

/// The `gate` handler, which has been allowed nothing yet.
struct Gate {
    thread: Thread,
    allowed: SharedSlice<AtomicU64>,
}

impl Gate {
    fn start(rig: &Rig, config: &PortConfig, len: usize) -> Self {
        let allowed = SharedSlice::zeroed(&rig.program, 1).unwrap();
        let thread = pooled(rig, "gate", config, len).bind("allowed", &allowed);
        let thread = take_everything(thread.unwrap().start().unwrap());
        Self { thread, allowed }
    }

    fn allow(&self, total: u64) {
        self.allowed.set(0, total).unwrap();
        self.thread.waker().wake().unwrap();
    }
}

/// Runs for long enough that the thread has done all it can, and gives what it sent.
fn pause(rig: &Rig) -> Vec<Vec<u8>> {
    rig.program.wait(SECOND / 20).unwrap();
    let mut sent = Vec::new();
    rig.sim.collect(|frame| sent.push(frame.bytes.to_vec()));
    sent
}

/// Each depth, with and without compression and host memory, over 24 seeds.
fn varied(seed: u64) -> PortConfig {
    port(|p| {
        p.depth = 4 << (seed % 3 * 2);
        p.compression = (seed & 1 != 0).then_some(MiniFormat::FlowTag);
        p.in_host_memory = seed & 2 != 0;
    })
}

#[test]
fn a_full_pool_leaves_frames_in_the_ring_and_its_thread_asleep() {
    for seed in 0..24 {
        let (rig, config) = (Rig::with("packet_pools", seeded(seed)), varied(seed));
        let gate = Gate::start(&rig, &config, 100);
        let frames = traffic(100 + config.depth);
        let (held, waiting) = frames.split_at(100);
        assert!(rig.exchange(held).is_empty());
        assert_eq!(gate.thread.frames().unwrap().received, 100);

        // The whole ring is posted, although the pool is full.
        let activations = || rig.sim.stats().threads[0].work.activations;
        let before = activations();
        for frame in waiting {
            rig.sim.offer(0, frame, Duration::ZERO).unwrap();
            assert!(pause(&rig).is_empty());
        }
        assert_eq!(rig.sim.stats().total.frames_delivered, frames.len() as u64);
        assert!(activations() - before <= 3, "seed {seed}");

        gate.allow(3);
        assert_same(&pause(&rig), &frames[..3]);
        assert_eq!(gate.thread.frames().unwrap().received, 103);
        gate.allow(u64::MAX);
        assert_same(&rig.exchange(NOTHING), &frames[3..]);
        drop(gate);
        rig.finish();
    }
}

#[test]
fn the_queue_keeps_its_order_past_every_counter_wrap() {
    let frames = traffic(70_000);
    for (seed, len) in [(0, 1), (1, 7), (2, 65_536 - 64)] {
        let rig = Rig::with("packet_pools", seeded(seed));
        let mut config = varied(seed);
        config.max_frame = 128;
        let gate = Gate::start(&rig, &config, len);
        assert!(rig.exchange(&frames[..len]).is_empty());
        gate.allow(u64::MAX);
        let mut sent = rig.exchange(&frames[len..]);
        // The largest pool goes on sending for long after the last frame has come.
        for _ in 0..40 {
            sent.extend(pause(&rig));
        }
        assert_same(&sent, &frames);
    }
}

/// What `shuffle` sends for `frames`.
fn shuffled(frames: &[Vec<u8>], max_frame: usize, tag: u32) -> Vec<Vec<u8>> {
    let (mut places, mut sent) = ([const { None::<Vec<u8>> }; 16], Vec::new());
    for new in frames.iter().filter(|frame| frame.len() <= max_frame) {
        let longer = [&new[..], &[0; 3]].concat();
        let Some(old) = places[usize::from(new[0] % 16)].replace(longer) else {
            continue;
        };
        match new[1] % 4 {
            0 => {}
            1 => sent.push(old),
            2 => sent.push([b"held", &old[..], &new[..8]].concat()),
            _ => sent.push([b"ld", &old[..4], &tag.to_le_bytes(), &old[8..]].concat()),
        }
    }
    sent
}

#[test]
fn frames_in_state_are_edited_sent_and_dropped_in_any_order() {
    for seed in 0..24 {
        let (rig, mut config) = (Rig::with("packet_pools", seeded(seed)), varied(seed));
        config.max_frame = 120;
        let thread = rig.thread_with_budget("shuffle", 1 + seed as u32 * 3);
        let thread = thread.pool("pool", &config, 17).unwrap();
        let thread = thread.port("out", &varied(seed / 2)).unwrap();
        let thread = thread.start().unwrap();
        let queue = thread.receive_queue("pool").unwrap();
        queue.steer(&"all,tag=77".parse().unwrap()).unwrap();

        // Some are too long, and use up an entry without bringing a frame.
        let mut rng = Rng::with_seed(seed);
        let mut frames = traffic(2000);
        for frame in &mut frames {
            frame.resize(frame.len() + rng.usize(..10), 9);
            (frame[0], frame[1]) = (rng.u8(..), rng.u8(..));
        }
        assert_same(&rig.exchange(&frames), &shuffled(&frames, 120, 77));
        assert!(rig.sim.stats().drops.oversize > 50);
        thread.stop().unwrap();
        rig.finish();
    }
}

#[test]
fn a_lost_handle_costs_one_buffer() {
    let rig = Rig::with("packet_pools", seeded(1));
    let thread = pooled(&rig, "lose", &PortConfig::default(), 4);
    let thread = take_everything(thread.start().unwrap());
    assert!(rig.exchange([[0; 60]; 3]).is_empty());
    for byte in 1..=10 {
        assert_eq!(rig.exchange([[byte; 60]; 100]), [[byte; 60]; 100]);
    }
    rig.exchange([[0; 60]]);
    rig.sim.offer(0, &[1; 60], Duration::ZERO).unwrap();
    assert!(pause(&rig).is_empty());
    thread.stop().unwrap();
    rig.finish();
}

#[test]
fn a_handle_from_another_pool_is_a_panic() {
    let rig = Rig::new("packet_pools");
    let start = || take_everything(pooled(&rig, "leave", &ring(4), 2).start().unwrap());
    let first = start();
    assert_eq!(rig.exchange([[1; 60], [2; 60]]), [[1; 60]]);
    first.stop().unwrap();
    let _second = start();
    assert!(rig.sim.exchange([[3; 60]]).is_empty());
    let error = rig.program.check().unwrap_err().to_string();
    assert!(error.contains("held by another pool"), "{error}");
}

#[test]
fn a_size_past_the_limit_is_refused() {
    let rig = Rig::new("packet_pools");
    for len in [0, 65_281, usize::MAX] {
        let refused = rig.thread("gate").pool("pool", &ring(256), len);
        let error = refused.unwrap_err().to_string();
        assert!(
            error.contains(&format!("1 to 65280 frames, not {len}")),
            "{error}"
        );
    }
    assert!(rig.thread("gate").port("pool", &ring(4)).is_err());
    assert!(rig.thread("gate").pool("tx", &ring(4), 1).is_err());
}

#[test]
fn a_held_frame_costs_the_same_at_any_length() {
    let costs = [(32, 64), (32, 1500), (1, 64)].map(|(burst, len)| {
        let mut config = seeded(0);
        config.burst = burst;
        let rig = Rig::with("packet_pools", config);
        let gate = Gate::start(&rig, &PortConfig::default(), 1024);
        gate.allow(u64::MAX);
        rig.pass(std::iter::repeat_n(numbered(0, len), 10_000), |_| ());
        let each = rig.sim.stats().total.instructions / 10_000;
        println!("{each} instructions a held frame of {len} bytes in bursts of {burst}");
        each
    });
    assert!(costs[0] == costs[1] && costs[0] <= 450 && costs[2] <= 800);
}
