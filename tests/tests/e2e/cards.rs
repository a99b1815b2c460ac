//! Each side, chip and number of windows that a card may have.

use dpa_host::rdma::{Access, QueuePair, QueuePairConfig, Region, Reliable};
use dpa_host::{
    App, Cause, Chip, Device, Error, HeapBuffer, HostBuffer, Process, Program, SwitchRules,
};
use dpa_sim::{Config, Defect, Side, Simulator};
use dpa_tests::{Rig, image, numbered_frame, reflected, ring};

fn card(change: impl FnOnce(&mut Config)) -> Config {
    let mut config = Config::default();
    change(&mut config);
    config
}

#[test]
fn the_reflector_runs_on_every_card_with_its_buffers_in_either_memory() {
    let chips = Chip::ALL.iter().copied().map(Config::for_chip);
    let others = [
        card(|card| card.side = Side::Host),
        card(|card| card.windows = 1),
        card(|card| card.scalable_functions = 0),
    ];
    for mut config in chips.chain(others) {
        for (seed, in_host_memory) in [(0, false), (0, true), (1, false), (2, true)] {
            config.seed = seed;
            let rig = Rig::with("reflector", config.clone());
            assert_eq!(rig.device.chip(), Some(config.chip));
            let mut port = ring(16);
            port.in_host_memory = in_host_memory;
            let thread = rig.serve("reflector", &port);
            let frames: Vec<_> = (0..200).map(|number| numbered_frame(number, 100)).collect();
            let expected: Vec<_> = frames.iter().filter_map(|frame| reflected(frame)).collect();
            assert_eq!(rig.exchange(&frames), expected);
            drop(thread);
            rig.finish();
        }
    }
}

#[test]
fn an_app_that_was_made_without_a_device_loads_on_any_chip() {
    let sim = Simulator::new(Config::for_chip(Chip::ConnectX7)).unwrap();
    let device = Device::open(sim.api(), sim.device_name()).unwrap();
    let app = App::new(sim.api(), "hello", &image("hello")).unwrap();
    let program = Program::new(Process::new(&device, &app).unwrap()).unwrap();
    assert_eq!(host_examples::hello::add(&program, 40, 2).unwrap(), 42);
}

#[test]
fn switch_rules_that_fail_are_an_error_only_where_they_are_surely_needed() {
    let start = |scalable_functions, rules| {
        let rig = Rig::with(
            "reflector",
            card(|card| {
                (card.defect, card.scalable_functions) =
                    (Some(Defect::NoSwitchRules), scalable_functions)
            }),
        );
        let mut port = ring(4);
        port.switch_rules = rules;
        rig.program
            .thread("reflector")?
            .port("port", &port)?
            .start()
            .map(drop)
    };
    start(0, SwitchRules::Auto).unwrap();
    start(1, SwitchRules::Never).unwrap();
    for (functions, rules) in [(1, SwitchRules::Auto), (0, SwitchRules::Always)] {
        assert_eq!(
            start(functions, rules).unwrap_err().causes(),
            [Cause::NotSwitchManager]
        );
    }
}

#[test]
fn only_what_needs_a_second_window_is_refused_without_one() {
    let rig = Rig::with("strays", card(|card| card.windows = 1));
    let mut port = ring(4);
    rig.program
        .thread("send_late")
        .unwrap()
        .port("port", &port)
        .map(drop)
        .unwrap();
    port.in_host_memory = true;
    let error = rig
        .program
        .thread("send_late")
        .unwrap()
        .port("port", &port)
        .unwrap_err();
    assert!(
        error
            .to_string()
            .ends_with("does not work: keep the buffers in the heap"),
        "{error}"
    );
    rig.program.check().unwrap();

    let rig = Rig::with("calls", card(|card| card.windows = 1));
    let error = rig
        .program
        .function::<(HostBuffer<u32>, HostBuffer<u32>), ()>("copy_reversed")
        .unwrap_err();
    assert!(
        error
            .to_string()
            .contains("`copy_reversed` takes two windows"),
        "{error}"
    );
    assert!(matches!(
        rig.program.thread("square"),
        Err(Error::Unsupported(_))
    ));
    assert_eq!(
        rig.program
            .function::<(u64, u64), u64>("divide")
            .unwrap()
            .call((6, 3))
            .unwrap(),
        2
    );
}

#[test]
fn queue_pairs_go_on_the_one_scalable_function_or_the_error_says_what_to_do() {
    let rig = |functions| {
        Rig::with(
            "rdma-stress",
            card(|card| card.scalable_functions = functions),
        )
    };
    let pair = |rig: &Rig| {
        QueuePair::<Reliable, _>::new(
            &rig.program.thread("responder")?,
            &QueuePairConfig::default(),
        )
        .map(drop)
    };

    let one = rig(1);
    pair(&one).unwrap();
    assert_eq!(
        one.program.rdma_device().unwrap().name(),
        one.sim.scalable_function_names()[0]
    );
    let error = pair(&rig(0)).unwrap_err().to_string();
    assert!(
        error.contains("make one with `devlink port add`"),
        "{error}"
    );
    let two = rig(2);
    let error = pair(&two).unwrap_err().to_string();
    assert!(
        error.contains(&two.sim.scalable_function_names().join(", ")),
        "{error}"
    );

    // The choice can follow the error, but not a region.
    let open = |index: usize| {
        Device::open(two.sim.api(), &two.sim.scalable_function_names()[index]).unwrap()
    };
    two.program.set_rdma_device(&open(1)).unwrap();
    pair(&two).unwrap();
    let _region = Region::<u8>::zeroed(&two.program, 1, Access::ALL).unwrap();
    let error = two
        .program
        .set_rdma_device(&open(0))
        .unwrap_err()
        .to_string();
    assert!(error.contains("already uses"), "{error}");
}

#[test]
fn the_librarys_quirks_do_not_show() {
    let rig = Rig::new("calls");
    let _first = HeapBuffer::<u8>::zeroed(rig.program.process(), 64).unwrap();
    let error = HeapBuffer::<u8>::zeroed(rig.program.process(), 520 << 20).unwrap_err();
    assert!(
        error.causes()[0].remedy().contains("power of two"),
        "{error}"
    );

    let _ = rig
        .program
        .function::<(u8,), ()>("quit")
        .unwrap()
        .call((1,));
    let error = rig
        .program
        .process()
        .core_dump("no/such/directory")
        .unwrap_err()
        .to_string();
    assert!(error.contains("cannot write no/such/directory"), "{error}");

    let unpartitioned = Rig::with(
        "hello",
        card(|card| card.defect = Some(Defect::NoPartition)),
    );
    let error = unpartitioned
        .program
        .call_with_bytes("add", &[vec![0; 8], vec![0; 8]])
        .unwrap_err();
    assert_eq!(error.causes(), [Cause::NoPartition]);
}
