//! Virtual time, the clock, timers and the pacer.

use std::sync::atomic::AtomicU64;
use std::time::Duration;

use dpa_host::{Match, SharedSlice, SpinLock, Spread, Thread};
use dpa_sim::{Config, Progress, Simulator};
use dpa_tests::{Rig, numbered_frame, ring, seeded};
use dpa_wire::generator::Generator;

const MICROSECOND: Duration = Duration::from_micros(1);
const MILLISECOND: Duration = Duration::from_millis(1);
const SECOND: Duration = Duration::from_secs(1);

fn moderating(seed: u64, moderation: bool) -> Config {
    let mut config = seeded(seed);
    config.moderation = Some(moderation);
    config
}

#[test]
fn an_idle_simulator_advances_by_what_it_is_run_for() {
    let sim = Simulator::default();
    assert_eq!(
        (sim.run(SECOND), sim.now(), sim.rests_for()),
        (Progress::Idle, SECOND, None)
    );
}

#[test]
fn replayed_frames_arrive_when_they_are_due() {
    for seed in 0..8 {
        let rig = Rig::with("reflector", seeded(seed));
        let _thread = rig.serve("reflector", &ring(16));
        let (start, epoch) = (rig.sim.now(), 1_700_000_000 * SECOND);
        let offsets = [0, 100, 200, 3_600_000].map(Duration::from_millis);
        for offset in offsets {
            rig.sim.replay(0, &[1; 64], epoch + offset).unwrap();
        }
        let mut sent = Vec::new();
        assert_eq!(
            rig.sim
                .settle(|frame| sent.push((frame.timestamp, frame.left))),
            Progress::Idle
        );
        assert_eq!(sent.len(), 4);
        for ((timestamp, left), offset) in sent.into_iter().zip(offsets) {
            assert_eq!(timestamp, epoch + offset);
            assert!(
                (offset..offset + 100 * MICROSECOND).contains(&(left - start)),
                "{seed}: {left:?}"
            );
        }
        let timing = rig.sim.timing();
        let latency = timing.virtual_latency_ns.unwrap();
        assert_eq!(
            (timing.elapsed_ns / 1_000_000, latency.frames),
            (3_600_000, 4)
        );
        assert!((5_000..50_000).contains(&latency.p50), "{latency:?}");
    }
}

#[test]
fn sixteen_threads_take_large_bursts_six_times_as_fast_as_one() {
    let elapsed = |threads| {
        let mut config = Config::default();
        config.burst = 2048;
        let rig = Rig::with("reflector", config);
        let start = |_| {
            rig.program
                .thread("reflector")?
                .port("port", &ring(2048))?
                .start()
        };
        let threads: Vec<Thread> = (0..threads).map(start).collect::<Result<_, _>>().unwrap();
        dpa_host::spread(
            &Match::all(),
            Spread::SourceAddress,
            threads.iter().flat_map(Thread::receive_queues),
        )
        .unwrap();
        let mut generator = Generator::new(20_480, 64, 1000);
        let frames = std::iter::from_fn(|| Some(generator.next_frame()?.bytes.to_vec()));
        assert_eq!(rig.exchange(frames).len(), 20_480);
        rig.sim.timing().elapsed_ns
    };
    let (one, sixteen) = (elapsed(1), elapsed(16));
    assert!(one >= 6 * sixteen, "{one} against {sixteen}");
}

#[test]
fn a_poller_sends_all_that_it_holds_and_each_frame_has_the_time_at_which_it_left() {
    let rig = Rig::new("timers");
    let _thread = rig.serve("delay_by_polling", &ring(16));
    let mut times = Vec::new();
    let progress = rig.sim.pass(0, (1..=8).map(|wait| [wait; 60]), |frame| {
        times.push(frame.timestamp.as_micros() / 1000)
    });
    assert_eq!(
        (progress, times),
        (Progress::Drained, Vec::from_iter(1..=8))
    );
}

#[test]
fn the_wait_for_a_poller_is_bounded() {
    let mut config = Config::default();
    config.linger = 20 * MILLISECOND;
    let rig = Rig::with("timers", config);
    let _thread = rig.serve("delay_by_polling", &ring(16));
    let start = rig.sim.now();
    assert_eq!(rig.exchange([[15; 60], [30; 60], [200; 60]]).len(), 2);
    assert!((50..53).contains(&(rig.sim.now() - start).as_millis()));
}

#[test]
fn a_timer_is_waited_for_even_if_it_polls_and_no_frame_is_owed() {
    for moderation in [true, false] {
        let rig = Rig::with("timers", moderating(0, moderation));
        let _thread = rig.serve("follow_up", &ring(16));
        assert_eq!(rig.exchange([[1; 60]]), [[1; 60], [2; 60]]);
    }
}

#[test]
fn a_poller_that_never_reads_the_time_gets_a_short_wait_that_is_counted_apart() {
    let rig = Rig::new("timers");
    let _thread = rig.serve("sink", &ring(16));
    rig.exchange([[1; 60]]);
    let (lingered, all) = (
        rig.sim.timing().linger_instructions,
        rig.sim.stats().total.instructions,
    );
    assert!(
        (2_000_000..2_100_000).contains(&lingered) && all - lingered < 50_000,
        "{lingered} of {all}"
    );
}

#[test]
fn a_capture_keeps_its_pace_when_it_is_replayed_again() {
    let rig = Rig::new("reflector");
    let _thread = rig.serve("reflector", &ring(16));
    for _ in 0..2 {
        let start = rig.sim.now();
        for seconds in [7, 7, 8, 9] {
            rig.sim.replay(0, &[1; 60], seconds * SECOND).unwrap();
        }
        rig.sim.settle(|_| ());
        assert_eq!((rig.sim.now() - start).as_millis(), 2000);
    }
}

#[test]
fn a_handler_that_sends_more_than_it_took_is_waited_for() {
    let rig = Rig::new("timers");
    let _thread = rig.serve("amplify", &ring(16));
    assert_eq!(rig.exchange([[1; 60]]).len(), 5000);
}

#[test]
fn a_timer_is_never_early_and_little_late_whatever_moderation_does() {
    let waits = [0, 1, 15, 16, 17, 100, 999, 4095, 4096, 4200, 30_000];
    for (seed, moderation) in (0..12).flat_map(|seed| [(seed, true), (seed, false)]) {
        let rig = Rig::with("timers", moderating(seed, moderation));
        let slice = SharedSlice::<u64>::from_slice(&rig.program, &waits).unwrap();
        let thread = rig
            .program
            .thread("wait")
            .unwrap()
            .port("tx", &ring(16))
            .unwrap();
        let (thread, start) = (thread.bind("waits", &slice).unwrap(), rig.sim.now());
        let thread = thread.start().unwrap();
        thread.join(SECOND).unwrap();
        let mut times = Vec::new();
        rig.sim.collect(|frame| times.push(frame.left));
        assert_eq!(times.len(), waits.len() + 1);
        // Harsh hardware may keep a frame for a while, so only the sum is sure there.
        assert!(times[waits.len()] - start >= Duration::from_micros(waits.iter().sum()));
        for (pair, wait) in times.windows(2).zip(waits).filter(|_| seed == 0) {
            let took = (pair[1] - pair[0]).as_micros() as u64;
            assert!((wait..wait + 120).contains(&took), "{wait} µs took {took}");
        }
        drop((thread, slice));
        rig.finish();
    }
}

fn ticking(rig: &Rig, period: Duration) -> (Thread, SharedSlice<AtomicU64>) {
    let ticks = SharedSlice::zeroed(&rig.program, 1).unwrap();
    let thread = rig
        .program
        .thread("tick")
        .unwrap()
        .port("port", &ring(64))
        .unwrap();
    let thread = thread.bind("micros", &(period.as_micros() as u64)).unwrap();
    let thread = thread.bind("ticks", &ticks).unwrap().start().unwrap();
    thread
        .receive_queue("port")
        .unwrap()
        .steer(&Match::all())
        .unwrap();
    (thread, ticks)
}

#[test]
fn an_hour_of_a_one_second_timer_holds_no_execution_unit() {
    let rig = Rig::new("timers");
    let (_thread, ticks) = ticking(&rig, SECOND);
    rig.program.wait(3600 * SECOND - MILLISECOND).unwrap();
    assert_eq!(ticks.get(0).unwrap(), 3599);
    rig.program.wait(2 * MILLISECOND).unwrap();
    assert_eq!(ticks.get(0).unwrap(), 3600);
    // An instruction takes 50 ns, so this is under half a per cent of the hour.
    assert!(rig.sim.stats().total.instructions < 360_000_000);
}

#[test]
fn a_periodic_timer_keeps_its_count_under_traffic_until_it_is_cancelled() {
    for (seed, period) in (0..16).zip([3, 70, 1000, 9000].repeat(4)) {
        let (rig, period) = (
            Rig::with("timers", seeded(seed)),
            Duration::from_micros(period),
        );
        let (_thread, ticks) = ticking(&rig, period);
        let start = rig.sim.now();
        for number in 0..300 {
            rig.sim
                .replay(0, &[1; 60], number * 97 * MICROSECOND)
                .unwrap();
        }
        rig.program.wait(40 * MILLISECOND).unwrap();
        let periods = |time: Duration| (time.as_nanos() / period.as_nanos()) as u64;
        let (counted, passed) = (ticks.get(0).unwrap(), rig.sim.now() - start);
        assert!(
            (periods(passed - MILLISECOND)..=periods(passed)).contains(&counted),
            "seed {seed}: {counted}"
        );

        assert_eq!(rig.exchange([[0; 60]]).len(), 301);
        rig.program.wait(10 * MILLISECOND).unwrap();
        assert_eq!(rig.sim.rests_for(), None);
    }
}

#[test]
fn all_threads_share_the_clock_although_their_counters_differ() {
    for seed in 0..6 {
        let rig = Rig::with("timers", seeded(seed));
        let latest = SharedSlice::<SpinLock<[u64; 4]>>::zeroed(&rig.program, 1).unwrap();
        let start = |_| {
            rig.program
                .thread("compare")?
                .bind("latest", &latest)?
                .start()
        };
        let threads: Vec<Thread> = (0..4).map(start).collect::<Result<_, _>>().unwrap();
        threads
            .iter()
            .for_each(|thread| thread.join(SECOND).unwrap());
        let [.., instants_behind, counters_behind] = latest.get(0).unwrap();
        assert_eq!(
            (instants_behind, counters_behind > 0),
            (0, seed != 0),
            "seed {seed}"
        );
    }
}

/// Gives each frame's timestamp, and the instructions for each.
fn pace(
    config: Config,
    rate: u32,
    frames: u64,
    (pool, depth): (usize, usize),
) -> (Vec<Duration>, u64) {
    let rig = Rig::with("pacer", config);
    let thread = rig
        .program
        .thread("pacer")
        .unwrap()
        .pool("pool", &ring(depth), pool)
        .unwrap();
    let thread = thread
        .port("tx", &ring(depth))
        .unwrap()
        .bind("frames_per_second", &rate)
        .unwrap()
        .start()
        .unwrap();
    thread
        .receive_queue("pool")
        .unwrap()
        .steer(&Match::all())
        .unwrap();
    let mut times = Vec::new();
    rig.pass(
        (0..frames).map(|number| numbered_frame(number, 64)),
        |frame| {
            assert_eq!(frame.bytes, numbered_frame(times.len() as u64, 64));
            times.push(frame.timestamp);
        },
    );
    assert_eq!(times.len() as u64, frames);
    (times, rig.sim.stats().total.instructions / frames)
}

fn assert_near(took: Duration, wanted: Duration) {
    assert!(
        (0.98..1.02).contains(&took.div_duration_f64(wanted)),
        "{took:?}, not {wanted:?}"
    );
}

#[test]
fn the_pacer_holds_a_low_rate_cheaply() {
    let (times, instructions) = pace(Config::default(), 500, 2000, (1024, 256));
    assert_near(times[1999] - times[0], 1999 * SECOND / 500);
    assert!(instructions < 2000, "{instructions}");
}

#[test]
fn the_pacer_holds_a_high_rate() {
    let (times, _) = pace(Config::default(), 100_000, 20_000, (1024, 256));
    assert_near(times[19_999] - times[0], 19_999 * SECOND / 100_000);
}

#[test]
fn the_pacer_loses_no_frame_on_any_seed_with_moderation_or_without() {
    for seed in 1..=200 {
        for (rate, frames, moderation) in [(500, 24, seed % 2 == 0), (100_000, 300, seed % 2 == 1)]
        {
            pace(moderating(seed, moderation), rate, frames, (8, 8));
        }
    }
}
