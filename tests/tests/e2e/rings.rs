//! Rings between the host and a thread.

use std::sync::atomic::AtomicU64;
use std::time::Duration;

use dpa_host::{Error, FromDevice, HostBuffer, RingConfig, SharedSlice, Thread, ToDevice};
use dpa_tests::{Rig, assert_no_findings, seeded};
use fastrand::Rng;
use test_programs::messages::Odd;

const LIMIT: Duration = Duration::from_secs(1);
const MILLION: u64 = 1_000_000;

pub(crate) fn config(depth: usize, linger_micros: u64) -> RingConfig {
    let mut config = RingConfig::default();
    config.depth = depth;
    config.linger = Duration::from_micros(linger_micros);
    config
}

fn consumer(rig: &Rig, config: &RingConfig) -> (Thread, ToDevice<u64>, SharedSlice<AtomicU64>) {
    let ring = ToDevice::new(&rig.program, config).unwrap();
    let seen = SharedSlice::zeroed(&rig.program, 1).unwrap();
    let thread = rig.program.thread("consume").unwrap();
    let thread = thread.bind("numbers", &ring).unwrap();
    let thread = thread.bind("seen", &seen).unwrap();
    (thread.start().unwrap(), ring, seen)
}

fn producer(rig: &Rig, config: &RingConfig, total: u64) -> (Thread, FromDevice<u64>) {
    let ring = FromDevice::new(&rig.program, config).unwrap();
    let thread = rig.program.thread("produce").unwrap();
    let thread = thread.bind("numbers", &ring).unwrap();
    (thread.bind("total", &total).unwrap().start().unwrap(), ring)
}

pub(crate) fn reverser(rig: &Rig, config: &RingConfig) -> (Thread, ToDevice<Odd>, FromDevice<Odd>) {
    let requests = ToDevice::new(&rig.program, config).unwrap();
    let replies = FromDevice::new(&rig.program, config).unwrap();
    let thread = rig.program.thread("reverse").unwrap();
    let thread = thread.bind("requests", &requests).unwrap();
    let thread = thread.bind("replies", &replies).unwrap();
    (thread.start().unwrap(), requests, replies)
}

/// Each call wakes with one doorbell, and these programs ring no other.
fn wakes(rig: &Rig) -> u64 {
    rig.sim.stats().total.doorbells
}

fn activations(rig: &Rig) -> u64 {
    rig.sim.stats().threads[0].work.activations
}

#[test]
fn a_million_messages_reach_the_device_once_and_in_order() {
    for (seed, linger) in [(0, 25_000), (1, 0)] {
        let rig = Rig::with("messages", seeded(seed));
        let (thread, mut ring, seen) = consumer(&rig, &config(1024, linger));
        let mut rng = Rng::with_seed(seed);
        while ring.sent() < MILLION {
            let batch: Vec<u64> = (ring.sent()..MILLION).take(rng.usize(..1500)).collect();
            ring.send(&batch, LIMIT).unwrap();
        }
        ring.flush(LIMIT).unwrap();
        assert_eq!(seen.get(0).unwrap(), MILLION);
        drop((thread, ring, seen));
        rig.finish();
    }
}

#[test]
fn a_million_messages_reach_the_host_once_and_in_order() {
    for (seed, linger) in [(0, 25_000), (1, 0)] {
        let rig = Rig::with("messages", seeded(seed));
        let (thread, mut ring) = producer(&rig, &config(1024, linger), MILLION);
        let (mut rng, mut next) = (Rng::with_seed(seed), 0);
        while next < MILLION {
            let first = ring.receive(LIMIT).unwrap();
            let rest = ring.try_receive(rng.usize(..1500)).unwrap();
            for number in [first].into_iter().chain(rest) {
                assert_eq!(number, next);
                next += 1;
            }
        }
        thread.stop().unwrap();
        assert_eq!(ring.unread().unwrap(), 0);
        drop(ring);
        rig.finish();
    }
}

/// The host acts at every point of the 10 µs or so in which the thread goes to sleep.
#[test]
fn no_wake_up_is_lost_whenever_the_host_moves() {
    for seed in 0..8 {
        let rig = Rig::with("messages", seeded(seed));
        let (_consumer, mut down, _) = consumer(&rig, &config(4, 30));
        let (_producer, mut up) = producer(&rig, &config(1, 30), u64::MAX);
        let (before, mut number) = (wakes(&rig), 0);
        for pause in (0..60_000).step_by(200).map(Duration::from_nanos) {
            down.send(&[number], LIMIT).unwrap();
            down.flush(LIMIT).unwrap();
            rig.sim.run(pause);
            number += 1;
        }
        for (number, pause) in (0..).zip((0..60_000).step_by(200).map(Duration::from_nanos)) {
            assert_eq!(up.receive(LIMIT).unwrap(), number);
            let refilled = || Ok((up.unread()? == 1).then_some(()));
            rig.program.wait_for("a refill", LIMIT, refilled).unwrap();
            rig.sim.run(pause);
        }
        assert!(wakes(&rig) > before, "the threads never slept");
        assert_no_findings(&rig.sim);
    }
}

#[test]
fn a_steady_stream_needs_one_call_and_an_idle_thread_sleeps() {
    let rig = Rig::new("messages");
    let (_thread, mut ring, _) = consumer(&rig, &RingConfig::default());
    rig.program.wait(Duration::from_millis(30)).unwrap();
    let asleep = activations(&rig);
    rig.program.wait(LIMIT).unwrap();
    assert_eq!(activations(&rig), asleep);

    let before = wakes(&rig);
    for number in 0..200 {
        ring.send(&[number], LIMIT).unwrap();
        ring.flush(LIMIT).unwrap();
        rig.program.wait(Duration::from_micros(500)).unwrap();
    }
    assert_eq!(wakes(&rig) - before, 1);
}

#[test]
fn a_batch_costs_no_more_fences_than_one_message() {
    let rig = Rig::new("messages");
    let (_thread, mut requests, mut replies) = reverser(&rig, &config(256, 0));
    let mut fences = |len| {
        rig.program.wait(LIMIT).unwrap();
        let before = rig.sim.stats().threads[0].work.fences;
        requests.send(&vec![Odd([1; 13]); len], LIMIT).unwrap();
        rig.program.wait(LIMIT).unwrap();
        assert_eq!(replies.try_receive(256).unwrap().len(), len);
        rig.sim.stats().threads[0].work.fences - before
    };
    fences(1);
    assert_eq!(fences(100), fences(1));
}

#[test]
fn a_full_ring_holds_the_sender_back_and_loses_nothing() {
    let odd = |number: u8| Odd(std::array::from_fn(|index| number ^ index as u8));
    for seed in 0..10 {
        let rig = Rig::with("messages", seeded(seed));
        let (_thread, mut requests, mut replies) = reverser(&rig, &config(8, seed * 10));
        let all: Vec<Odd> = (0..100).map(odd).collect();
        let error = requests.send(&all, LIMIT).unwrap_err();
        assert!(matches!(error, Error::Timeout(_)), "{error}");
        assert_eq!((requests.sent(), replies.unread().unwrap()), (16, 8));

        let asleep = activations(&rig);
        rig.program.wait(LIMIT).unwrap();
        assert_eq!(activations(&rig), asleep, "it polls for room for ever");

        for Odd(mut expected) in all.iter().copied() {
            expected.reverse();
            assert_eq!(replies.receive(LIMIT).unwrap(), Odd(expected));
            let rest = &all[requests.sent() as usize..];
            requests.try_send(rest).unwrap();
        }
        assert_no_findings(&rig.sim);
    }
}

#[test]
fn rings_leave_both_windows_to_the_handler() {
    let rig = Rig::with("messages", seeded(3));
    let (program, config) = (&rig.program, config(4, 0));
    let table = HostBuffer::from_slice(program.process(), &[10u64, 20, 30]).unwrap();
    let latest = HostBuffer::<u64>::zeroed(program.process(), 1).unwrap();
    let mut indices = ToDevice::<u32>::new(program, &config).unwrap();
    let mut values = FromDevice::<u64>::new(program, &config).unwrap();
    indices.send(&[2, 0, 1], LIMIT).unwrap();
    let thread = program.thread("look_up").unwrap();
    let thread = thread.bind("table", &table).unwrap();
    let thread = thread.bind("latest", &latest).unwrap();
    let thread = thread.bind("indices", &indices).unwrap();
    let _thread = thread.bind("values", &values).unwrap().start().unwrap();
    program.wait(LIMIT).unwrap();
    assert_eq!(values.try_receive(9).unwrap(), [30, 10, 20]);
    assert_eq!(latest.get(0).unwrap(), 20);
    assert_no_findings(&rig.sim);
}

#[test]
fn messages_from_before_a_crash_arrive_before_it() {
    let rig = Rig::new("messages");
    let (_thread, mut requests, mut replies) = reverser(&rig, &config(2, 0));
    requests.send(&[Odd([1; 13]); 2], LIMIT).unwrap();
    requests.send(&[Odd([0xff; 13])], LIMIT).unwrap();
    for _ in 0..2 {
        assert_eq!(replies.receive(LIMIT).unwrap(), Odd([1; 13]));
    }
    let error = replies.receive(LIMIT).unwrap_err().to_string();
    assert!(error.ends_with("poison"), "{error}");
}

#[test]
fn the_device_refuses_a_counter_out_of_range() {
    let refuses = |rig: &Rig, memory: &HostBuffer<u8>, thread: &Thread, limit: u64| {
        memory.write(0, &limit.to_le_bytes()).unwrap();
        let woken = thread.waker().wake();
        let error = woken.and(rig.program.wait(LIMIT)).unwrap_err().to_string();
        assert!(
            error.contains("counter of a ring is out of range"),
            "{error}"
        );
        assert_no_findings(&rig.sim);
    };
    // Both have counted to 8 with a depth of 8: backwards, one too far, and much too far.
    for limit in [7, 17, u64::MAX] {
        let rig = Rig::new("messages");
        let (thread, mut ring, _) = consumer(&rig, &config(8, 0));
        ring.send(&Vec::from_iter(0..8), LIMIT).unwrap();
        ring.flush(LIMIT).unwrap();
        refuses(&rig, ring.memory(), &thread, limit);

        let rig = Rig::new("messages");
        let (thread, ring) = producer(&rig, &config(8, 0), 100);
        rig.program.wait(LIMIT).unwrap();
        refuses(&rig, ring.memory(), &thread, limit);
    }
}

#[test]
fn the_host_refuses_a_counter_out_of_range() {
    let rig = Rig::new("messages");
    let mut ring = FromDevice::<u64>::new(&rig.program, &config(8, 0)).unwrap();
    ring.memory().write(64, &9u64.to_le_bytes()).unwrap();
    let error = ring.try_receive(1).unwrap_err().to_string();
    assert!(error.contains("out of range"), "{error}");
}

#[test]
fn mistakes_are_named() {
    let (rig, other) = (Rig::new("messages"), Rig::new("messages"));
    let (_thread, taken, _) = consumer(&rig, &RingConfig::default());
    let consume = || rig.program.thread("consume").unwrap();
    let default = RingConfig::default();
    let narrow = ToDevice::<u32>::new(&rig.program, &default).unwrap();
    let backwards = FromDevice::<u64>::new(&rig.program, &default).unwrap();
    let foreign = ToDevice::<u64>::new(&other.program, &default).unwrap();
    let uneven = ToDevice::<u64>::new(&rig.program, &config(12, 0));
    for (error, cause) in [
        (consume().bind("numbers", &taken).err(), "one owner"),
        (consume().bind("numbers", &narrow).err(), "FromHost<u32>"),
        (consume().bind("numbers", &backwards).err(), "ToHost<u64>"),
        (consume().bind("numbers", &foreign).err(), "another process"),
        (uneven.err(), "power of two"),
    ] {
        let error = error.expect(cause).to_string();
        assert!(error.contains(cause), "{error}");
    }
}
