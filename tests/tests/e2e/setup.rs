//! Set-up and teardown: refusals, failures half way, and leaks.

use std::collections::BTreeSet;
use std::sync::atomic::AtomicU64;

use dpa_host::{Device, Error, Image, Match, PortConfig, Program, SharedSlice};
use dpa_sim::Simulator;
use dpa_tests::{Rig, assert_no_findings, image, numbered_frame, ring};

fn load_and_unload(sim: &Simulator, image: &Image) -> Result<(), Error> {
    let device = Device::open(sim.api(), sim.device_name())?;
    let program = Program::load(&device, image)?;
    let thread = program
        .thread("reflector")?
        .port("port", &ring(4))?
        .start()?;
    thread
        .receive_queue("port")?
        .steer(&Match::all().udp_dport(7).tag(1))?;
    thread.stop()
}

#[test]
fn each_failing_call_is_named_and_leaks_nothing() {
    let image = image("reflector");
    let mut failed = BTreeSet::new();
    for successes in 0.. {
        let sim = Simulator::default();
        sim.fail_call_after(successes);
        let result = load_and_unload(&sim, &image);
        assert!(
            sim.live().is_empty(),
            "{:?} after {:?}",
            sim.live(),
            sim.failed_call()
        );
        let Some(function) = sim.failed_call() else {
            result.unwrap();
            break;
        };
        let error = result.expect_err(function).to_string();
        assert!(
            error.contains(function.trim_start_matches('_')),
            "{function}: {error}"
        );
        assert_no_findings(&sim);
        failed.insert(function);
    }
    for function in [
        "flexio_app_create",
        "flexio_process_create",
        "flexio_event_handler_run",
        "mlx5dv_dr_rule_create",
    ] {
        assert!(failed.contains(function), "{function} was never called");
    }
}

#[test]
fn a_thousand_loads_leak_nothing() {
    let (sim, image) = (Simulator::default(), image("reflector"));
    for _ in 0..1000 {
        load_and_unload(&sim, &image).unwrap();
    }
    assert!(sim.live().is_empty(), "{:?}", sim.live());
    assert_no_findings(&sim);
}

#[test]
fn parents_can_be_dropped_before_their_children() {
    let rig = Rig::new("reflector");
    let thread = rig.serve("reflector", &ring(4));
    let (queue, waker) = (
        thread.receive_queue("port").unwrap().clone(),
        thread.waker().clone(),
    );
    let Rig {
        program,
        device,
        sim,
    } = rig;
    drop((device, program));

    let mut sent = 0;
    sim.pass(0, [numbered_frame(0, 64)], |_| sent += 1);
    assert_eq!(sent, 1);
    drop(thread);
    waker.wake().unwrap();
    drop(waker);
    assert!(!sim.live().is_empty());
    drop(queue);
    assert!(sim.live().is_empty(), "{:?}", sim.live());
    assert_no_findings(&sim);
}

#[test]
fn a_ports_completion_queue_serves_no_other_queue() {
    let rig = Rig::new("reflector");
    let thread = rig.serve("reflector", &ring(4));
    let cq = thread.receive_queue("port").unwrap().completion_queue();
    let error = dpa_host::ReceiveQueue::new(cq, &ring(4)).unwrap_err();
    assert!(error.to_string().contains("belongs to a port"), "{error}");
}

#[test]
fn mistakes_are_refused_by_name() {
    let rig = Rig::new("calls");
    let other = Rig::new("calls");
    let thread = || rig.program.thread("accumulate").unwrap();
    let table = SharedSlice::<AtomicU64>::zeroed(&other.program, 1).unwrap();
    let refusals = [
        (
            rig.program.thread("nobody").err(),
            "accumulate(table: [AtomicU64], weight: u64)",
        ),
        (
            thread().bind("height", &1u64).err(),
            "there are: table: [AtomicU64], weight: u64",
        ),
        (
            thread().bind("weight", &1u32).err(),
            "has `accumulate(weight: u64)`, but the host expects `accumulate(weight: u32)`",
        ),
        (
            thread().port("weight", &PortConfig::default()).err(),
            "weight: Port",
        ),
        (
            thread()
                .bind("weight", &1u64)
                .unwrap()
                .bind("weight", &1u64)
                .err(),
            "already",
        ),
        (
            thread().bind("weight", &1u64).unwrap().start().err(),
            "also needs table: [AtomicU64]",
        ),
        (thread().bind("table", &table).err(), "another process"),
        (
            ring(5).validate().err(),
            "power of two from 4 to 32768, not 5",
        ),
        (
            Device::open(rig.sim.api(), "mlx5_9").err(),
            rig.sim.device_name(),
        ),
    ];
    for (error, cause) in refusals {
        let error = error.expect(cause).to_string();
        assert!(error.contains(cause), "{error}");
    }
    rig.finish();
}

#[test]
fn the_library_answers_questions_about_the_app_and_the_process() {
    let rig = Rig::new("reflector");
    let (process, app) = (rig.program.process(), rig.program.process().app());
    assert_eq!(rig.device.hardware_model(), Some(2));
    assert_eq!(app.name(), "reflector");
    assert!(
        dpa_host::App::names(rig.sim.api())
            .unwrap()
            .contains(&app.name())
    );
    assert_eq!(
        process.run_time_limit(),
        Some(dpa_sim::Config::default().watchdog)
    );
    assert!(process.debug_token().is_some());
    assert_eq!(process.status(), None);

    let on_card = Image::parse(app.elf().unwrap()).unwrap();
    assert!(
        on_card.section(".debug_info").is_none() && app.image().section(".debug_info").is_some()
    );
    assert_eq!(
        on_card.section(".text").unwrap().data,
        app.image().section(".text").unwrap().data
    );

    let before = process.heap_info().unwrap();
    let _buffer = dpa_host::HeapBuffer::<u32>::zeroed(process, 1000).unwrap();
    let after = process.heap_info().unwrap();
    assert_eq!(after.requested - before.requested, 4032);
    assert!(after.requested <= after.allocated && after.allocated <= after.limit);
}
