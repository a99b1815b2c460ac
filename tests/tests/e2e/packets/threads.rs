//! Threads: many of them, pinned, paused, polling and waking each other.

use std::sync::atomic::{AtomicU32, AtomicU64};
use std::{env, fs, process::Command};

use dpa_host::{Affinity, SharedSlice, Spread, Wakers, spread};

use super::frames::*;
use super::*;

#[test]
fn different_handlers_of_one_image_run_side_by_side() {
    let rig = Rig::with("packet_threads", seeded(1));
    let config = port(|p| (p.depth, p.max_frame) = (8, 200));
    let totals = SharedSlice::<AtomicU64>::zeroed(&rig.program, 3).unwrap();
    let threads = [
        rig.thread("stamp").port("port", &config),
        rig.thread("stamp").port("port", &config),
        rig.thread("bridge")
            .port("from", &config)
            .unwrap()
            .port("to", &config),
        rig.thread("sink")
            .port("port", &config)
            .unwrap()
            .bind("totals", &totals),
    ]
    .map(|thread| thread.unwrap().start().unwrap());
    for (port, thread) in (0..).zip(&threads) {
        let queue = thread.receive_queues().next().unwrap();
        queue.steer(&Match::all().udp_dport(port)).unwrap();
    }
    assert_eq!(threads[3].send_queues().count(), 0);

    let to = |port, n, len| {
        Packet::default()
            .with(|p| p.to.port = port)
            .carrying(&numbered(n, len))
    };
    let stream = |port| (0..500).map(move |n| to(port, n, 30));
    let mut frames: Vec<_> = (0..2000).map(|n| to(n as u16 % 4, n / 4, 30)).collect();
    frames.insert(1000, to(3, 0, 159));
    let stamped_by = |thread: u16| {
        let stamp = |(sent, frame): (u32, _)| {
            [frame, [thread.into(), sent].map(u32::to_le_bytes).concat()].concat()
        };
        (0..).zip(stream(thread)).map(stamp).collect()
    };
    assert_interleaves(
        &rig.exchange(&frames),
        &[stamped_by(0), stamped_by(1), stream(2).collect()],
    );
    let sum = stream(3).flatten().map(u64::from).sum();
    assert_eq!(totals.to_vec().unwrap(), [500, sum, 1]);
}

#[test]
fn threads_run_only_where_they_are_pinned() {
    let mut config = seeded(3);
    config.unit_groups.insert(4, vec![20, 21]);
    let rig = Rig::with("packet_threads", config);
    let pinned = |affinity| {
        let mut config = ThreadConfig::default();
        config.affinity = affinity;
        rig.program
            .thread_with("stamp", config)?
            .port("port", &ring(8))?
            .start()
    };
    let threads = [
        Affinity::Unit(189),
        Affinity::Unit(7),
        Affinity::Unit(7),
        Affinity::Group(4),
    ]
    .map(|affinity| pinned(affinity).unwrap());
    let queues = threads.iter().flat_map(Thread::receive_queues);
    spread(&Match::all(), Spread::SourcePort, queues).unwrap();
    let frames: Vec<_> = (0..64)
        .map(|n| Packet::default().with(|p| p.from.port = n).carrying(&[]))
        .collect();
    for _ in 0..20 {
        assert_eq!(rig.exchange(&frames).len(), 64);
        let units: Vec<_> = rig
            .sim
            .stats()
            .threads
            .iter()
            .map(|thread| thread.unit.unwrap())
            .collect();
        assert!(matches!(units[..], [189, 7, 7, 20 | 21]), "{units:?}");
    }
    assert!(pinned(Affinity::Unit(190)).is_err() && pinned(Affinity::Group(5)).is_err());
}

/// It runs itself again in a process of its own, whose memory no other test adds to.
#[test]
fn a_million_frames_of_1000_flows_spread_over_190_threads() {
    const ALONE: &str = "DPA_TEST_IS_ALONE";
    if env::var_os(ALONE).is_none() {
        let mut alone = Command::new(env::current_exe().unwrap());
        alone
            .env(ALONE, "1")
            .args(["--exact", std::thread::current().name().unwrap()]);
        let report = String::from_utf8(alone.output().unwrap().stdout).unwrap();
        assert!(report.contains(" 1 passed"), "{report}");
        return;
    }
    let rig = Rig::with("packet_threads", seeded(1));
    let start = |_| {
        rig.thread("stamp")
            .port("port", &PortConfig::default())
            .unwrap()
            .start()
            .unwrap()
    };
    let threads: Vec<Thread> = (0..190).map(start).collect();
    spread(
        &Match::all(),
        Spread::default(),
        threads.iter().flat_map(Thread::receive_queues),
    )
    .unwrap();

    let mut rng = fastrand::Rng::with_seed(1);
    let sources = std::iter::repeat_with(|| rng.u32(..)).take(1000);
    let template = |ip: u32| {
        Packet::default()
            .with(|p| p.from.ip = ip.to_be_bytes().into())
            .carrying(&[0; 22])
    };
    let templates: Vec<_> = sources.map(template).collect();
    let frame = |flow: u32, sequence: u32| {
        let mut frame = templates[flow as usize].clone();
        frame[42..46].copy_from_slice(&flow.to_le_bytes());
        frame[46..50].copy_from_slice(&sequence.to_le_bytes());
        frame
    };
    let (mut next, mut owners, mut loads) = ([0; 1000], [None; 1000], [0; 190]);
    rig.pass((0..1_000_000).map(|n| frame(n % 1000, n / 1000)), |sent| {
        let (bytes, thread, count) = unstamp(sent.bytes);
        let flow = usize::from(u16::from_le_bytes([bytes[42], bytes[43]]));
        assert_eq!(bytes, frame(flow as u32, next[flow]));
        assert_eq!(
            (*owners[flow].get_or_insert(thread), count),
            (thread, loads[thread])
        );
        next[flow] += 1;
        loads[thread] += 1;
    });
    assert_eq!(next, [1000; 1000]);
    assert!(
        loads.iter().filter(|&&load| load > 0).count() >= 180,
        "{loads:?}"
    );
    assert!(loads.iter().all(|&load| load <= 30_000), "{loads:?}");

    let status = fs::read_to_string("/proc/self/status").unwrap();
    let peak = status
        .split_whitespace()
        .skip_while(|&word| word != "VmHWM:")
        .nth(1);
    let kibibytes: u32 = peak.unwrap().parse().unwrap();
    assert!(kibibytes < 512 << 10, "{kibibytes} KiB");
}

#[test]
fn a_paused_port_keeps_its_frames_sleeps_and_can_still_send() {
    let rig = Rig::new("packet_threads");
    let paused = SharedSlice::<AtomicU32>::zeroed(&rig.program, 1).unwrap();
    let thread = rig.thread("gate").bind("paused", &paused).unwrap();
    let thread = take_everything(thread.port("port", &ring(16)).unwrap().start().unwrap());
    let set_paused = |value| {
        paused
            .set(0, value)
            .and_then(|()| thread.waker().wake())
            .unwrap()
    };
    let frames = traffic(100);
    assert_same(&rig.exchange(&frames), &frames);

    set_paused(1);
    let mut sent = Vec::new();
    for frame in &frames {
        rig.sim.offer(0, frame, Duration::ZERO).unwrap();
        rig.program.wait(Duration::from_millis(1)).unwrap();
    }
    rig.sim.collect(|frame| sent.push(frame.bytes.to_vec()));
    // The arm from before the pause is still good for one event.
    assert_same(&sent, &[vec![b'P'; 60], vec![b'P'; 60]]);
    assert!(rig.sim.stats().frames_in <= 116);

    set_paused(0);
    assert_same(&rig.exchange(NOTHING), &frames);
}

#[test]
fn a_polling_handler_never_arms_its_port() {
    let rig = Rig::with("packet_threads", seeded(2));
    let thread = rig.thread("poll").bind("count", &3000u32).unwrap();
    let thread = take_everything(thread.port("port", &ring(8)).unwrap().start().unwrap());
    rig.program.wait(Duration::from_millis(5)).unwrap();
    let idle = rig.sim.stats().threads[0].work;
    assert!(idle.activations > 100, "{idle:?}");
    let frames = traffic(3000);
    assert_same(&rig.exchange(&frames), &frames);
    thread.join(SECOND).unwrap();
    assert_eq!(rig.sim.stats().threads[0].work.arms, idle.arms);
}

/// The threads wake each other in turn, so one lost wake-up would stop them all. A thread alone wakes
/// itself, past a 16-bit count.
#[test]
fn the_host_and_threads_wake_threads_that_have_no_ports() {
    for (seed, runners, laps) in [(0, 190, 10), (1, 5, 1000), (2, 2, 2000), (3, 1, 70_000)] {
        let rig = Rig::with("packet_threads", seeded(seed));
        let [baton, turns] =
            [1, runners].map(|len| SharedSlice::<AtomicU32>::zeroed(&rig.program, len).unwrap());
        let threads: Vec<_> = (0..runners).map(|_| rig.thread("relay")).collect();
        let wakers =
            Wakers::new(&rig.program, threads.iter().map(|thread| thread.waker())).unwrap();
        let start = |thread: ThreadBuilder| {
            thread
                .bind("runners", &wakers)?
                .bind("baton", &baton)?
                .bind("turns", &turns)?
                .start()
        };
        let threads: Vec<_> = threads
            .into_iter()
            .map(|thread| start(thread).unwrap())
            .collect();
        rig.exchange(NOTHING);
        baton.set(0, runners as u32 * laps).unwrap();
        assert_eq!(turns.to_vec().unwrap(), vec![0; runners]);
        threads[0].waker().wake().unwrap();
        let done = || Ok((baton.get(0)? == 0).then_some(()));
        rig.program
            .wait_for("the last hop", 5 * SECOND, done)
            .unwrap();
        assert_eq!(turns.to_vec().unwrap(), vec![laps; runners]);
        assert_no_findings(&rig.sim);
    }
}
