//! Where a port's queues and buffers are, when it wakes its thread, and what it drops.

use dpa_host::{Device, Moderation};

use super::frames::*;
use super::*;

#[test]
fn frames_leave_by_the_next_port_across_outboxes_and_devices() {
    let mut config = seeded(1);
    config.devices = 3;
    let rig = Rig::with("packet_threads", config);
    let process = rig.program.process();
    let on_device = |index: usize| {
        let device = Device::open(rig.device.api(), &rig.sim.device_names()[index]).unwrap();
        Route::other_device(process, &device).unwrap()
    };
    let routes = [
        Route::own_outbox(process).unwrap(),
        on_device(1),
        on_device(2),
    ];
    let configs = routes.map(|route| port(|p| (p.depth, p.route) = (8, Some(route))));
    let _thread = take_everything(
        rig.thread("rotate")
            .ports("ports", &configs)
            .unwrap()
            .start()
            .unwrap(),
    );

    let frames = traffic(6000);
    let mut sent = vec![Vec::new(); 3];
    for (number, frame) in frames.iter().enumerate() {
        rig.sim.offer(number % 3, frame, Duration::ZERO).unwrap();
    }
    rig.pass(NOTHING, |frame| {
        sent[frame.device].push(frame.bytes.to_vec())
    });
    for (device, source) in [(1, 0), (2, 1), (0, 2)] {
        let expected: Vec<_> = frames.iter().skip(source).step_by(3).cloned().collect();
        assert_same(&sent[device], &expected);
    }
}

#[test]
fn forwarding_to_another_device_copies_nothing() {
    for in_host_memory in [false, true] {
        let mut config = seeded(0);
        config.devices = 2;
        let rig = Rig::with("packet_threads", config);
        let second = Device::open(rig.device.api(), &rig.sim.device_names()[1]).unwrap();
        let route = Route::other_device(rig.program.process(), &second).unwrap();
        let configs = [
            port(|p| p.in_host_memory = in_host_memory),
            port(|p| p.route = Some(route)),
        ];
        let thread = take_everything(
            rig.thread("rotate")
                .ports("ports", &configs)
                .unwrap()
                .start()
                .unwrap(),
        );
        let frames: Vec<_> = (0..3200).map(|number| numbered(number, 1500)).collect();
        let before = rig.sim.stats().total.instructions;
        assert_same(&rig.exchange(&frames), &frames);
        let each = (rig.sim.stats().total.instructions - before) / 3200;
        assert!(each < 120, "{each}");
        drop((thread, configs, second));
        rig.finish();
    }
}

#[test]
fn a_forwarded_batch_keeps_its_buffers_beside_replies_and_the_outputs_own_frames() {
    for seed in 0..24 {
        let mut config = seeded(seed);
        config.devices = 2;
        let rig = Rig::with("packet_threads", config);
        let second = Device::open(rig.device.api(), &rig.sim.device_names()[1]).unwrap();
        let route = Route::other_device(rig.program.process(), &second).unwrap();
        let left = port(|p| {
            (p.depth, p.in_host_memory, p.compression) = (
                16,
                seed % 2 == 1,
                (seed % 3 == 1).then_some(MiniFormat::Hash),
            )
        });
        let right = port(|p| (p.depth, p.route) = (4 << (seed % 4), Some(route)));
        let thread = rig
            .thread("triage")
            .port("left", &left)
            .unwrap()
            .port("right", &right);
        let _thread = take_everything(thread.unwrap().start().unwrap());
        let mut rng = fastrand::Rng::with_seed(seed);
        let (mut back, mut on, mut reflected) = (Vec::new(), Vec::new(), Vec::new());
        for mut frame in traffic(1500) {
            frame[0] = rng.u8(..5);
            rig.sim
                .offer(usize::from(frame[0] == 4), &frame, Duration::ZERO)
                .unwrap();
            match frame[0] {
                0 => on.push(frame),
                1 => back.push(frame),
                3 => on.push([&[7; 6], &frame[..]].concat()),
                4 => reflected.push(frame),
                _ => {}
            }
        }
        let mut sent = [Vec::new(), Vec::new()];
        rig.pass(NOTHING, |frame| {
            sent[frame.device].push(frame.bytes.to_vec())
        });
        assert_same(&sent[0], &back);
        assert_interleaves(&sent[1], &[on, reflected]);
    }
}

#[test]
fn each_own_outbox_is_a_new_one_and_carries_traffic() {
    let rig = Rig::with("reflector", seeded(2));
    let routes = [(); 2].map(|()| Route::own_outbox(rig.program.process()).unwrap());
    assert_ne!(
        routes[0].outbox_id().unwrap(),
        routes[1].outbox_id().unwrap()
    );
    let frames = traffic(2000);
    for route in routes {
        let _thread = rig.serve(
            "reflector",
            &port(|p| (p.depth, p.route) = (8, Some(route))),
        );
        assert_same(&rig.exchange(&frames), &reflected(&frames));
    }
}

#[test]
fn buffers_in_host_memory_need_no_change_to_the_handler() {
    let frames = traffic(5000);
    for (seed, depth) in [(0, 256), (1, 4), (2, 32)] {
        let rig = Rig::with("reflector", seeded(seed));
        let _thread = rig.serve(
            "reflector",
            &port(|p| (p.depth, p.in_host_memory) = (depth, true)),
        );
        assert_same(&rig.exchange(&frames), &reflected(&frames));
        assert!(rig.sim.stats().threads[0].work.window_accesses >= 2 * 5000);
    }
}

#[test]
fn moderation_is_set_and_queried_while_the_thread_runs() {
    let rig = Rig::new("reflector");
    let thread = rig.serve("reflector", &PortConfig::default());
    let cq = thread.receive_queue("port").unwrap().completion_queue();
    // The send CQ is created armed, so its first completion causes an activation of its own.
    rig.exchange(traffic(64));
    // Offers 64 frames, 100 µs apart, and counts the activations that they cause.
    let activations = |moderation| {
        cq.set_moderation(moderation).unwrap();
        assert_eq!(cq.moderation().unwrap(), moderation);
        let (frames, before) = (traffic(64), rig.sim.stats().threads[0].work.activations);
        for frame in &frames {
            rig.sim.offer(0, frame, Duration::ZERO).unwrap();
            rig.program.wait(Duration::from_micros(100)).unwrap();
        }
        assert_same(&rig.exchange(NOTHING), &reflected(&frames));
        rig.sim.stats().threads[0].work.activations - before
    };
    let after = |count, micros| {
        let mut moderation = Moderation::new(count, Duration::from_micros(micros));
        moderation.from_completion = true;
        moderation
    };
    assert_eq!(cq.moderation().unwrap(), Moderation::default());
    assert_eq!(activations(after(8, 4000)), 8);
    // Each completion starts the period again.
    assert_eq!(activations(after(1000, 1550)), 1);
    assert_eq!(
        activations(Moderation::new(1000, Duration::from_micros(1550))),
        5
    );
    assert_eq!(activations(Moderation::default()), 64);
    assert!(cq.set_moderation(after(1, 4096)).is_err());
}

#[test]
fn lossy_bursts_over_the_ring_drop_and_the_thread_carries_on() {
    for (seed, compression) in [(0, None), (1, None), (2, Some(MiniFormat::Checksum))] {
        let mut config = seeded(seed);
        (config.lossy, config.burst) = (true, 100);
        let rig = Rig::with("reflector", config);
        let _thread = rig.serve(
            "reflector",
            &port(|p| (p.depth, p.compression) = (16, compression)),
        );
        let frames = traffic(20_000);
        let (sent, expected) = (rig.exchange(&frames), reflected(&frames));
        let stats = rig.sim.stats();
        assert!(
            sent.len() > 500 && stats.drops.no_buffer > 10_000,
            "{stats:?}"
        );
        assert_eq!(
            (stats.frames_in, sent.len() as u64 + stats.drops.no_buffer),
            (20_000, 20_000)
        );
        assert!(sent.is_sorted_by(|a, b| number_of(a) < number_of(b)));
        assert!(
            sent.iter()
                .all(|frame| *frame == expected[number_of(frame)])
        );
        // More than half of the ring is always posted when the thread sleeps.
        assert_same(&rig.exchange(&frames[..8]), &expected[..8]);
    }
}
