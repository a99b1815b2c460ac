//! The reflector, and the port's fast path under it.

use std::time::Duration;

use dpa_host::{MiniFormat, PortConfig};
use dpa_sim::{Config, Side};
use dpa_tests::{Rig, numbered_frame, reflected, ring, seeded};

/// Checks each frame as it comes out, so that nothing is held.
fn reflect(rig: &Rig, count: u64, len: impl Fn(u64) -> usize) {
    let frames = || (0..count).map(|number| numbered_frame(number, len(number)));
    let mut expected = frames().filter_map(|frame| reflected(&frame));
    rig.pass(frames(), |sent| {
        assert_eq!(Some(sent.bytes), expected.next().as_deref())
    });
    assert_eq!(expected.next(), None, "frames are missing");
}

fn mixed(number: u64) -> usize {
    if number.is_multiple_of(101) {
        1514
    } else {
        14 + (number * 7 % 83) as usize
    }
}

#[test]
fn frames_come_out_once_and_in_order_past_every_counter_wrap() {
    for depth in [4, 1024] {
        let rig = Rig::new("reflector");
        let thread = rig.serve("reflector", &ring(depth));
        reflect(&rig, 300_000, mixed);
        thread.stop().unwrap();
        rig.finish();
    }
}

#[test]
fn harsh_hardware_changes_nothing() {
    for seed in 1..=24 {
        let rig = Rig::with("reflector", seeded(seed));
        let thread = rig.serve("reflector", &ring(4 << (seed % 6)));
        reflect(&rig, 3000, mixed);
        thread.stop().unwrap();
        rig.finish();
    }
}

#[test]
fn frames_too_short_for_two_addresses_are_dropped() {
    let rig = Rig::new("reflector");
    let _thread = rig.serve("reflector", &ring(8));
    let sent = rig.exchange((0..=15).map(|len| numbered_frame(0, len)));
    assert_eq!(
        sent.iter().map(Vec::len).collect::<Vec<_>>(),
        [12, 13, 14, 15]
    );
}

#[test]
fn a_frame_longer_than_the_buffer_costs_only_itself() {
    let rig = Rig::new("reflector");
    let mut port = ring(4);
    port.max_frame = 100;
    let _thread = rig.serve("reflector", &port);
    let lens = [101, 100, 60, 500, 500, 500, 500, 500, 61];
    let sent = rig.exchange(lens.map(|len| numbered_frame(0, len)));
    assert_eq!(sent.iter().map(Vec::len).collect::<Vec<_>>(), [100, 60, 61]);
    assert_eq!(rig.sim.stats().drops.oversize, 6);
}

#[test]
fn vlan_tags_are_kept() {
    let rig = Rig::new("reflector");
    let _thread = rig.serve("reflector", &PortConfig::default());
    let tagged = [
        &numbered_frame(1, 12)[..],
        &[0x81, 0, 0xa0, 5, 0x08, 0x06],
        &[9; 46],
    ]
    .concat();
    assert_eq!(rig.exchange([&tagged]), [reflected(&tagged).unwrap()]);
}

#[test]
fn the_host_side_needs_no_switch_rules() {
    let mut config = Config::default();
    config.side = Side::Host;
    let rig = Rig::with("reflector", config);
    let _thread = rig.serve("reflector", &ring(8));
    reflect(&rig, 100, mixed);
}

#[test]
fn one_send_followed_by_drops_does_not_hold_the_ring() {
    for (seed, depth, burst) in [
        (0, 4, 1),
        (0, 64, 1),
        (0, 64, 32),
        (0, 64, 1000),
        (1, 4, 32),
        (2, 64, 3),
        (3, 256, 1),
    ] {
        let mut config = seeded(seed);
        config.burst = burst;
        let rig = Rig::with("verdicts", config);
        let thread = rig.serve("verdicts", &ring(depth));
        let drops = std::iter::repeat_n([2; 60], 10 * depth);
        let sent = rig.exchange([[1; 60]].into_iter().chain(drops).chain([[3; 60]]));
        assert_eq!(sent, [[1; 60], [3; 60]]);
        let counts = thread.frames().unwrap();
        assert_eq!((counts.received, counts.sent), (10 * depth as u64 + 2, 2));
        assert_eq!(
            rig.sim.stats().total.frames_delivered,
            10 * depth as u64 + 2
        );
        thread.stop().unwrap();
        rig.finish();
    }
}

/// So few frames ask for no completion, and a thread may not finish until it has had one.
#[test]
fn a_thread_stops_after_a_few_frames() {
    for seed in 0..4 {
        let rig = Rig::with("reflector", seeded(seed));
        let thread = rig.serve("reflector", &PortConfig::default());
        reflect(&rig, 3, mixed);
        assert_eq!(thread.frames().unwrap().sent, 3);
        thread.stop().unwrap();
        assert_eq!(rig.sim.stats().frames_out, 3);
        rig.finish();
    }
}

#[test]
fn starting_and_stopping_under_traffic_is_clean() {
    for seed in 0..20 {
        let rig = Rig::with("reflector", seeded(seed));
        let (mut offered, mut sent) = (0, Vec::new());
        let mut fill_wire = || {
            while rig
                .sim
                .offer(0, &numbered_frame(offered, 64), Duration::ZERO)
                .is_ok()
            {
                offered += 1;
            }
        };
        for _ in 0..3 {
            fill_wire();
            let thread = rig.serve("reflector", &ring(16));
            fill_wire();
            rig.program
                .wait(Duration::from_micros(700 + 37 * seed))
                .unwrap();
            fill_wire();
            thread.stop().unwrap();
            rig.sim.collect(|frame| sent.push(frame.bytes.to_vec()));
        }
        // Frames that came with no rule in place are gone. The rest are whole, in order, and all
        // that reached a ring.
        let mut expected =
            (0..offered).map(|number| reflected(&numbered_frame(number, 64)).unwrap());
        assert!(
            sent.iter().all(|frame| expected.any(|next| next == *frame)),
            "seed {seed}"
        );
        assert!(!sent.is_empty());
        assert_eq!(
            sent.len() as u64,
            rig.sim.stats().total.frames_delivered,
            "seed {seed}"
        );
        rig.finish();
    }
}

/// The limits are a few per cent over what it takes, for other compilers.
#[test]
fn a_frame_costs_no_more_than_promised() {
    const FRAMES: u64 = 100_000;
    for (burst, len, compression, instructions, stores) in [
        (32, 64, None, 33.5, 6.0),
        (32, 1500, None, 33.5, 6.0),
        (8, 64, None, 50.0, 7.8),
        (1, 64, None, 204.0, 26.0),
        (32, 64, Some(MiniFormat::Checksum), 44.0, 8.0),
    ] {
        let mut config = Config::default();
        config.burst = burst;
        let rig = Rig::with("reflector", config);
        let mut port = PortConfig::default();
        port.compression = compression;
        let thread = rig.serve("reflector", &port);
        rig.pass(
            std::iter::repeat_n(numbered_frame(0, len), FRAMES as usize),
            |_| (),
        );
        thread.stop().unwrap();

        let stats = rig.sim.stats();
        let each =
            [stats.total.instructions, stats.total.stores].map(|all| all as f64 / FRAMES as f64);
        println!("{each:.2?} a frame of {len} bytes in bursts of {burst}, {compression:?}");
        assert_eq!(stats.frames_out, FRAMES);
        assert_eq!(stats.mini_cqes > FRAMES / 2, compression.is_some());
        assert!(each[0] <= instructions && each[1] <= stores);
        assert!(burst < 32 || stats.total.fences <= FRAMES / 4);
    }
}
