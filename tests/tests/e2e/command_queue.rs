//! Tasks on a command queue's workers.

use std::sync::atomic::AtomicU64;
use std::time::Duration;

use dpa_host::{Affinity, CommandQueue, CommandQueueConfig, Error, HostBuffer, SharedSlice};
use dpa_tests::{Rig, assert_no_findings, seeded};

const LIMIT: Duration = Duration::from_secs(5);

fn config(workers: usize, batch: usize) -> CommandQueueConfig {
    let mut config = CommandQueueConfig::default();
    (config.workers, config.batch) = (workers, batch);
    config.ring.linger = Duration::from_micros(100);
    config
}

fn cells(rig: &Rig, len: usize) -> SharedSlice<AtomicU64> {
    SharedSlice::zeroed(&rig.program, len).unwrap()
}

#[test]
fn every_task_runs_exactly_once() {
    let shapes = [(1, 1), (1, 7), (3, 1), (8, 4), (64, 16), (5, 256)];
    for (seed, (workers, batch)) in (0..12).zip(shapes.into_iter().cycle()) {
        let rig = Rig::with("messages", seeded(seed));
        let mut config = config(workers, batch);
        config.ring.depth = 64;
        if seed % 4 == 3 {
            config.affinity = Affinity::Unit(2);
        }
        let mut queue = CommandQueue::new(&rig.program, &config).unwrap();
        let (add_to, cells) = (rig.program.function("add_to").unwrap(), cells(&rig, 600));
        for index in 0..600u32 {
            let amount = u64::from(index) * 3 + 1;
            queue.add(&add_to, (cells.clone(), index, amount)).unwrap();
        }
        queue.wait(LIMIT).unwrap();
        let expected: Vec<u64> = (1..).step_by(3).take(600).collect();
        assert_eq!(cells.to_vec().unwrap(), expected, "seed {seed}");
        drop((queue, add_to, cells));
        rig.finish();
    }
}

#[test]
fn a_pending_queue_runs_nothing_until_it_is_started() {
    let rig = Rig::new("messages");
    let mut config = config(2, 2);
    (config.pending, config.ring.depth) = (true, 4);
    let mut queue = CommandQueue::new(&rig.program, &config).unwrap();
    assert!(queue.is_empty().unwrap() && !queue.is_running());
    let (add_to, cells) = (rig.program.function("add_to").unwrap(), cells(&rig, 1));
    for _ in 0..20 {
        queue.add(&add_to, (cells.clone(), 0u32, 1u64)).unwrap();
    }
    rig.program.wait(LIMIT).unwrap();
    assert!(!queue.is_empty().unwrap());
    assert_eq!(cells.get(0).unwrap(), 0);
    assert!(
        queue
            .wait(LIMIT)
            .unwrap_err()
            .to_string()
            .contains("pending")
    );

    queue.start().unwrap();
    queue.wait(LIMIT).unwrap();
    assert!(queue.is_empty().unwrap() && queue.is_running());
    assert_eq!(cells.get(0).unwrap(), 20);
}

#[test]
fn as_many_tasks_run_at_once_as_there_are_workers_and_batches() {
    for (workers, batch, at_once) in [(1, 1, 1), (4, 1, 4), (8, 1, 8), (8, 4, 3)] {
        let rig = Rig::new("messages");
        let mut config = config(workers, batch);
        config.pending = true;
        let mut queue = CommandQueue::new(&rig.program, &config).unwrap();
        let (overlap, cells) = (rig.program.function("overlap").unwrap(), cells(&rig, 2));
        for _ in 0..12 {
            queue.add(&overlap, (cells.clone(), 3000u64)).unwrap();
        }
        queue.start().unwrap();
        queue.wait(LIMIT).unwrap();
        assert_eq!(cells.to_vec().unwrap(), [0, at_once]);
    }
}

#[test]
fn a_long_task_holds_up_no_other_and_keeps_the_queue_from_being_empty() {
    let rig = Rig::with("messages", seeded(5));
    let mut queue = CommandQueue::new(&rig.program, &config(2, 1)).unwrap();
    let (add_to, cells) = (rig.program.function("add_to").unwrap(), cells(&rig, 1));
    let outlast = rig.program.function("outlast").unwrap();
    queue.add(&outlast, (cells.clone(), 11u64)).unwrap();
    for _ in 0..10 {
        queue.add(&add_to, (cells.clone(), 0u32, 1u64)).unwrap();
    }
    let error = queue.wait(Duration::from_millis(20)).unwrap_err();
    assert!(matches!(error, Error::Timeout(_)), "{error}");
    assert_eq!(cells.get(0).unwrap(), 10);
    queue.add(&add_to, (cells.clone(), 0u32, 1u64)).unwrap();
    queue.wait(LIMIT).unwrap();
    assert_no_findings(&rig.sim);
}

#[test]
fn tasks_use_windows_and_keep_their_memory_alive() {
    let rig = Rig::with("messages", seeded(2));
    let mut config = config(4, 2);
    config.pending = true;
    let mut queue = CommandQueue::new(&rig.program, &config).unwrap();
    let square = rig.program.function("square_in_place").unwrap();
    let buffer = |first| HostBuffer::<u64>::from_slice(rig.program.process(), &[first, 3]).unwrap();
    let kept: Vec<_> = (0..10).map(buffer).collect();
    let objects = rig.sim.live().objects.len();
    for values in &kept {
        queue.add(&square, (values.clone(),)).unwrap();
        queue.add(&square, (buffer(7),)).unwrap();
    }
    assert_eq!(rig.sim.live().objects.len(), objects + 10);
    queue.start().unwrap();
    queue.wait(LIMIT).unwrap();
    assert_eq!(rig.sim.live().objects.len(), objects);
    for (first, values) in (0..).zip(kept) {
        assert_eq!(values.to_vec(), [first * first, 9]);
    }
    assert_no_findings(&rig.sim);
}

#[test]
fn a_task_that_panics_is_reported() {
    let rig = Rig::new("messages");
    let mut queue = CommandQueue::new(&rig.program, &config(3, 1)).unwrap();
    let refuse = rig.program.function("refuse").unwrap();
    let outcome = queue.add(&refuse, (7u32,)).and_then(|()| queue.wait(LIMIT));
    let Err(Error::Crashed(crash)) = outcome else {
        panic!("{outcome:?}");
    };
    assert_eq!(crash.thread.as_deref(), Some("thread 1 (command_worker)"));
    let panic = crash.panic.unwrap();
    assert_eq!(panic.message, "task 7 refuses");
    assert!(panic.file.ends_with("messages.rs"), "{}", panic.file);
    assert!(matches!(queue.is_empty(), Err(Error::Crashed(_))));
}

#[test]
fn dropping_a_busy_queue_leaves_nothing_behind() {
    for seed in 0..4 {
        let rig = Rig::with("messages", seeded(seed));
        let mut queue = CommandQueue::new(&rig.program, &config(3, 2)).unwrap();
        let overlap = rig.program.function("overlap").unwrap();
        for _ in 0..50 {
            queue.add(&overlap, (cells(&rig, 2), 500u64)).unwrap();
        }
        rig.program.wait(Duration::from_millis(1)).unwrap();
        drop((queue, overlap));
        rig.finish();
    }
}

#[test]
fn mistakes_are_named() {
    let (rig, other, plain) = (
        Rig::new("messages"),
        Rig::new("messages"),
        Rig::new("hello"),
    );
    let new = |rig: &Rig, workers, batch| CommandQueue::new(&rig.program, &config(workers, batch));
    let mut queue = new(&rig, 1, 1).unwrap();
    let large = rig.program.function("large").unwrap();
    let foreign = other.program.function("refuse").unwrap();
    for (error, cause) in [
        (new(&rig, 0, 1).err(), "workers, not 0"),
        (new(&rig, 1, 0).err(), "tasks, not 0"),
        (new(&plain, 1, 1).err(), "command_queue!()"),
        (queue.add(&large, ([0u64; 16],)).err(), "at most 120 bytes"),
        (queue.add(&foreign, (1u32,)).err(), "another process"),
    ] {
        let error = error.expect(cause).to_string();
        assert!(error.contains(cause), "{error}");
    }
    assert!(queue.is_empty().unwrap());
}
