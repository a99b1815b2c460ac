//! The model: against what others measured, and on our own programs.

use std::collections::BTreeSet;
use std::time::Duration;

use dpa_host::{Affinity, PortConfig, Thread, ThreadConfig};
use dpa_sim::{Config, Limit, Model};
use dpa_tests::published::{self, GROUPS, Point, Reflector};
use dpa_tests::{Rig, numbered_frame, reflected, seeded};

fn modelled(mut config: Config) -> Config {
    config.model = Some(Model::default());
    config
}

/// `cargo xtask bench estimate` runs them all. These are those that take no time.
#[test]
fn the_small_points_of_every_kernel_are_within_its_target() {
    let is_small = |point: &Point| point.threads <= 8 && point.bytes <= 2 << 20;
    for group in GROUPS {
        let Some(target) = group.target else { continue };
        let points = group.points().filter(is_small);
        let errors = points.map(|it| it.error(&group.run(&it, &Model::default()).unwrap()));
        let median = published::median(errors);
        assert!(median <= target.into(), "{}: {median}", group.kernel);
    }
}

#[test]
fn the_rewritten_packet_loops_do_as_much_as_their_descriptions_say() {
    for (id, described) in [
        ("receive-64-dpa-1", [33.0, 11.0, 4.0]),
        ("send-1024-dpa-1", [65.0, 22.0, 20.0]),
        ("reflect-1024-dpa-1", [72.0, 22.0, 11.0]),
    ] {
        let (work, frames) = run(id).1.work;
        let counts = [work.instructions, work.loads, work.stores];
        for (count, described) in counts.into_iter().zip(described) {
            let each = count as f64 / frames as f64;
            assert!((each / described - 1.0).abs() < 0.1, "{id}: {each}");
        }
    }
}

fn run(id: &str) -> (Point, published::Outcome) {
    let find =
        |group: &'static published::Group| Some((group, group.points().find(|it| it.id == id)?));
    let (group, point) = GROUPS.iter().find_map(find).unwrap();
    (point, group.run(&point, &Model::default()).unwrap())
}

#[test]
fn each_ceiling_holds_the_kernel_that_met_it_on_a_card() {
    for id in [
        "receive-1024-dpa-2",
        "receive-64-arm-16",
        "receive-1024-host-16",
        "send-64-dpa-16",
        "send-64-host-16",
        "mul-scaling-32",
        "gather-8192-4",
    ] {
        let (point, outcome) = run(id);
        assert!(point.error(&outcome).abs() < 15.0, "{id}: {outcome:?}");
    }
}

#[test]
fn our_reflector_is_estimated_well_ahead_of_the_published_one() {
    let model = Model::default();
    for (threads, limit) in [(1, Limit::Thread), (16, Limit::CoreStores)] {
        let setting = Reflector {
            threads,
            burst: 32,
            budget: ThreadConfig::default().budget,
        };
        let (ours, theirs) = (
            setting.ours(&model).unwrap(),
            setting.published(&model).unwrap(),
        );
        let ratio = ours.traffic.unwrap().mpps / theirs.traffic.unwrap().mpps;
        assert!(ratio > 1.5, "{threads} threads: {ratio}");
        assert_eq!((ours.limit, ours.cores), (limit, 1));
    }
}

#[test]
fn the_model_changes_no_frame_on_any_seed_and_its_profile_adds_up() {
    let frames = Vec::from_iter((0..500).map(|number| numbered_frame(number, 100)));
    let replies = Vec::from_iter(frames.iter().flat_map(|frame| reflected(frame)));
    for seed in 0..4 {
        let rig = Rig::with("reflector", modelled(seeded(seed)));
        rig.sim.start_profile();
        let thread = rig.serve("reflector", &PortConfig::default());
        assert_eq!(rig.exchange(&frames), replies);
        let (estimate, profile) = (rig.sim.estimate().unwrap(), rig.sim.profile().total());
        assert_eq!(profile.estimated_cycles, estimate.cycles, "seed {seed}");
        assert_eq!(profile.taken_branches, rig.sim.stats().total.taken_branches);
        assert_eq!(estimate.traffic.unwrap().frames, 500);
        drop(thread);
        rig.finish();
    }
}

#[test]
fn starting_and_stopping_add_cycles_and_leave_the_rate_alone() {
    let rig = Rig::with("reflector", modelled(Config::default()));
    let thread = rig.serve("reflector", &PortConfig::default());
    rig.program.wait(Duration::from_millis(1)).unwrap();
    let started = rig.sim.estimate().unwrap();
    assert_eq!(started.traffic, None);
    rig.exchange([[7; 64]; 64]);
    let running = rig.sim.estimate().unwrap();
    let for_frames = running.traffic.unwrap().cycles_per_frame * 64.0;
    let share = for_frames / (running.cycles - started.cycles) as f64;
    assert!((0.85..=1.0).contains(&share), "{share}");
    thread.stop().unwrap();
    let stopped = rig.sim.estimate().unwrap();
    assert!(stopped.cycles > running.cycles);
    assert_eq!(stopped.traffic, running.traffic);
}

#[test]
fn waiting_for_the_nic_is_not_charged() {
    // The simulator's NIC takes 5 µs over each batch of 16, which would be 560 cycles a frame.
    let (_, outcome) = run("gather-4080-1");
    let (work, frames) = outcome.work;
    assert!(work.taken_branches > 10 * frames, "it did not wait");
    assert!(1800.0 / outcome.value < 1200.0, "{outcome:?}");
}

fn start(rig: &Rig, affinity: Affinity) -> Thread {
    let mut config = ThreadConfig::default();
    config.affinity = affinity;
    let thread = rig.program.thread_with("reflector", config).unwrap();
    let thread = thread.port("port", &dpa_tests::ring(4)).unwrap();
    thread.start().unwrap()
}

fn units(rig: &Rig) -> Vec<u32> {
    rig.program.wait(Duration::from_millis(1)).unwrap();
    let threads = rig.sim.stats().threads;
    threads.iter().map(|thread| thread.unit.unwrap()).collect()
}

#[test]
fn threads_go_to_one_core_after_another_as_far_as_the_partition_reaches() {
    let default = ThreadConfig::default().affinity;
    for (partition, cores) in [(190, 12), (40, 3), (16, 1), (3, 1)] {
        let mut config = Config::default();
        config.execution_units = partition;
        let rig = Rig::with("reflector", config);
        let threads = Vec::from_iter((0..12).map(|_| start(&rig, default)));
        let used = BTreeSet::from_iter(units(&rig).iter().map(|unit| unit / 16));
        assert_eq!(used.len(), cores, "{partition} units");
        drop(threads);
        rig.finish();
    }
}

#[test]
fn spreading_passes_over_a_unit_that_is_taken_and_reuses_one_that_is_freed() {
    let rig = Rig::new("reflector");
    let _first = start(&rig, Affinity::Spread);
    let pinned = start(&rig, Affinity::Unit(16));
    let _second = start(&rig, Affinity::Spread);
    drop(pinned);
    let _third = start(&rig, Affinity::Spread);
    assert_eq!(units(&rig)[1..], [16, 32, 16]);
}
