//! `dpa-harness`, as a user's tests use it.

use std::time::Duration;

use dpa_harness::sim::Code;
use dpa_harness::{Error, Failure, Harness, Traffic};
use dpa_host::{Match, PortConfig, Program, Route, Thread};
use dpa_tests::{image, numbered_frame, reflected};
use dpa_wire::capture::{Format, Writer};
use dpa_wire::{Frame, Precision};
use host_examples::traffic::udp;

fn harness(name: &str) -> Harness {
    Harness::new(image(name).bytes()).unwrap()
}

fn start(handler: &'static str) -> impl Fn(&Program) -> dpa_host::Result<Thread> {
    move |program| {
        let thread = program.thread(handler)?;
        thread.port("port", &PortConfig::default())?.start()
    }
}

fn serve(program: &Program, handler: &'static str) -> dpa_host::Result<Thread> {
    let thread = start(handler)(program)?;
    thread.receive_queue("port")?.steer(&Match::all())?;
    Ok(thread)
}

#[track_caller]
fn failure<T: std::fmt::Debug>(outcome: dpa_harness::Result<T>) -> Failure {
    match outcome {
        Err(Error::Failed(failure)) => failure,
        other => panic!("{other:?}"),
    }
}

fn codes(failure: &Failure) -> Vec<Code> {
    failure.findings.iter().map(|it| it.code).collect()
}

#[test]
fn more_frames_than_a_wire_holds_come_back_on_every_seed() {
    let frames = Vec::from_iter((0..5000).map(|number| numbered_frame(number, 64)));
    let sent = harness("reflector")
        .seeds(0..4)
        .exchange(start("reflector"), &frames);
    let expected = Vec::from_iter(frames.iter().filter_map(|frame| reflected(frame)));
    assert_eq!(sent.unwrap(), expected);
}

#[test]
fn several_threads_share_the_frames_and_may_reorder_them() {
    let from = |port| udp(&format!("192.0.2.7:{port}"), "192.0.2.1:7", b"x").unwrap();
    let frames = Vec::from_iter((1000..1400).map(from));
    let four = |handler| move |it: &Program| (0..4).map(|_| start(handler)(it)).collect();
    let four = |handler| move |it: &Program| -> dpa_host::Result<Vec<_>> { four(handler)(it) };
    let reflector = harness("reflector").seeds(0..4);
    let sent = reflector.exchange(four("reflector"), &frames).unwrap();
    assert_eq!(sent.len(), 400);

    let stamped = harness("packet_threads").exchange(four("stamp"), &frames);
    let mut threads = Vec::from_iter(stamped.unwrap().iter().map(|it| it[it.len() - 8]));
    threads.sort_unstable();
    threads.dedup();
    assert_eq!(threads, [0, 1, 2, 3]);
}

#[test]
fn a_capture_comes_at_its_times_if_asked_in_every_feed() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("in.pcapng");
    let format = Format::for_name("in.pcapng", Precision::Nano);
    let mut writer = Writer::new(Vec::new(), format).unwrap();
    for seconds in [0, 5, 300] {
        let time = Duration::from_secs(1_700_000_000 + seconds);
        let bytes = &[1; 64];
        writer.write(Frame { time, bytes }).unwrap();
    }
    let capture = writer.get_mut();
    std::fs::write(&path, &capture).unwrap();
    let traffic = Traffic::read(&path).unwrap();

    let seeds = harness("reflector").seeds([0, 3]).run(|bench| {
        let _thread = serve(bench.program(), "reflector")?;
        let seconds = |traffic: &Traffic| {
            let sent = bench.feed(traffic).unwrap();
            Vec::from_iter(sent.iter().map(|sent| sent.time.as_secs()))
        };
        assert_eq!(seconds(&traffic), [0, 0, 0]);
        for _ in 0..2 {
            assert_eq!(seconds(&traffic.clone().at_their_times()), [0, 5, 300]);
        }
        Ok(bench.seed())
    });
    assert_eq!(seeds.unwrap(), [0, 3]);

    std::fs::write(&path, &capture[..capture.len() - 9]).unwrap();
    let error = Traffic::read(&path).unwrap_err().to_string();
    assert!(
        error.ends_with("in.pcapng: the capture is cut off"),
        "{error}"
    );
}

#[test]
fn two_wires_are_fed_at_once() {
    let at = |seconds: u8| (Duration::from_secs(seconds.into()), [seconds; 64]);
    let traffic = Traffic::timed([at(1), at(4)]).merge(Traffic::timed([at(2)]).on_device(1));
    let two = harness("reflector").configure(|config| config.devices = 2);
    let sent = two.run(|bench| {
        let (program, mut far) = (bench.program(), PortConfig::default());
        far.route = Some(Route::other_device(program.process(), &bench.devices()[1])?);
        let far = program.thread("reflector")?.port("port", &far)?.start()?;
        far.receive_queue("port")?.steer(&Match::all())?;
        let _near = serve(program, "reflector")?;
        Ok(bench.feed(&traffic)?)
    });
    let sent = sent.unwrap().concat();
    let seen = sent
        .iter()
        .map(|it| (it.bytes[0], it.device, it.time.as_secs()));
    assert_eq!(Vec::from_iter(seen), [(1, 0, 0), (2, 1, 1), (4, 0, 3)]);

    let error = harness("reflector").exchange(start("reflector"), traffic);
    assert!(error.unwrap_err().to_string().contains("device 1"));
}

#[test]
fn a_declared_fcs_is_no_part_of_the_traffic() {
    for name in ["fcs.pcap", "fcs.pcapng"] {
        let traffic = Traffic::read(format!("{}/cases/{name}", env!("CARGO_MANIFEST_DIR")));
        let lengths = Vec::from_iter(traffic.unwrap().frames().map(<[u8]>::len));
        assert_eq!(lengths, [300, 300], "{name}");
    }
}

#[test]
fn a_crash_a_finding_and_a_stuck_thread_are_errors() {
    let harness = harness("harnessed").seeds(5..9);
    let obey = |harness: &Harness, order| harness.exchange(start("obey"), [[order; 64]]);

    let crash = failure(obey(&harness, b'P')).to_string();
    assert!(crash.starts_with("seed 5 failed"), "{crash}");
    assert!(crash.contains("harnessed.rs:15:21: asked to"), "{crash}");

    let misaligned = failure(obey(&harness, b'M'));
    assert_eq!(codes(&misaligned), [Code::Misaligned]);
    assert!(misaligned.to_string().contains("harnessed.rs:18"));
    let lenient = harness.clone().allow(Code::Misaligned);
    assert_eq!(obey(&lenient, b'M').unwrap().len(), 1);

    let quick = harness.allow(Code::Watchdog).configure(|config| {
        (config.linger, config.watchdog) = (Duration::from_millis(1), Duration::from_millis(200));
    });
    assert_eq!(codes(&failure(obey(&quick, b'S'))), [Code::Watchdog]);
}

#[test]
fn variables_allow_findings_and_set_the_watchdog() {
    // A process of its own, since the other tests must not see the variables.
    if std::env::var_os("DPA_SIM_ALLOW").is_none() {
        let output = std::process::Command::new(std::env::current_exe().unwrap())
            .arg("harness::variables_allow_findings_and_set_the_watchdog")
            .envs([
                ("DPA_SIM_ALLOW", "misaligned"),
                ("DPA_SIM_WATCHDOG", "0.003"),
            ])
            .output();
        let said = String::from_utf8(output.unwrap().stdout).unwrap();
        return assert!(said.contains("ok. 1 passed"), "{said}");
    }
    let harness = harness("harnessed").configure(|config| config.linger = Duration::from_millis(1));
    let obey = |harness: &Harness, order| harness.exchange(start("obey"), [[order; 64]]);
    assert_eq!(obey(&harness, b'M').unwrap().len(), 1);
    assert!(
        failure(obey(&harness, b'S'))
            .to_string()
            .contains("has run for 3ms")
    );

    // With no watchdog, a stuck thread is found when it will not stop.
    let patient = harness.configure(|config| config.watchdog = Duration::MAX);
    let stuck = failure(obey(&patient, b'S'));
    assert!(
        stuck.findings.is_empty() && stuck.to_string().contains("timed out"),
        "{stuck}"
    );
}

#[test]
fn a_seed_that_sends_other_frames_is_named() {
    let frames = [[b'A'; 64], [b'T'; 64]];
    let outcome = harness("harnessed").seeds([0, 0, 6]);
    let message = failure(outcome.exchange(start("obey"), frames)).to_string();
    assert!(
        message.starts_with("seed 6 failed: frame 1 is"),
        "{message}"
    );
}

#[test]
fn a_test_cannot_hide_a_finding_and_its_own_error_gets_the_seed() {
    let harness = harness("harnessed").seeds(0..9);
    let hidden = harness.run(|bench| {
        let _thread = serve(bench.program(), "obey")?;
        Ok(bench.simulator().exchange([[b'M'; 64]]))
    });
    assert_eq!(codes(&failure(hidden)), [Code::Misaligned]);

    let own = harness.run(|bench| match bench.seed() {
        2 => Err(anyhow::anyhow!("inner").context("outer").into()),
        _ => Ok(()),
    });
    assert_eq!(failure(own).to_string(), "seed 2 failed: outer: inner");
}

#[test]
fn each_mistake_of_the_caller_has_its_own_variant() {
    let run = |harness: Harness| harness.run(|_| Ok(())).unwrap_err();
    assert!(matches!(Harness::new(b"no image"), Err(Error::Image(_))));
    assert!(matches!(
        run(harness("reflector").seeds(0..0)),
        Error::NoSeeds
    ));
    let no_devices = harness("reflector").configure(|config| config.devices = 0);
    assert!(matches!(run(no_devices), Error::Config(_)));
    let stray = Traffic::from([[0; 64]]).on_device(3);
    assert!(matches!(
        harness("reflector").exchange(start("reflector"), stray),
        Err(Error::NoSuchDevice {
            device: 3,
            devices: 1,
            ..
        })
    ));

    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("in.pcap");
    assert!(matches!(
        Traffic::read(&path),
        Err(Error::Open { cause, .. }) if cause.kind() == std::io::ErrorKind::NotFound
    ));
    std::fs::write(&path, "no capture").unwrap();
    assert!(matches!(Traffic::read(&path), Err(Error::Capture { .. })));
    std::fs::write(&path, &include_bytes!("../../cases/fcs.pcap")[..600]).unwrap();
    assert!(matches!(
        Traffic::read(&path),
        Err(Error::CutOff { frames: 1, .. })
    ));
}

#[test]
fn logs_flow_while_frames_are_fed() {
    let counts = harness("harnessed").run(|bench| {
        bench.program().logs().deliver_to(|_| ())?;
        let _thread = serve(bench.program(), "obey")?;
        bench.feed(vec![[0; 64]; 6000])?;
        Ok(bench.program().logs().counts())
    });
    let counts = counts.unwrap()[0];
    assert_eq!((counts.delivered, counts.dropped), (6000, 0));
}
