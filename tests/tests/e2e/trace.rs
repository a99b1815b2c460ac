//! Events and spans, from the device's macros to a file.

use std::fs::File;
use std::os::unix::fs::PermissionsExt;
use std::sync::mpsc;
use std::time::Duration;

use dpa_host::Thread;
use dpa_host::trace::{Summary, Trace, TraceConfig};
use dpa_tests::{Rig, seeded};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

struct Recording(Trace, NamedTempFile);

impl Recording {
    fn start(rig: &Rig, configure: impl FnOnce(&mut TraceConfig)) -> Self {
        let (mut config, file) = (TraceConfig::default(), NamedTempFile::new().unwrap());
        configure(&mut config);
        Self(
            rig.program.trace(file.reopen().unwrap(), config).unwrap(),
            file,
        )
    }

    fn finish(self) -> (Summary, Vec<Value>) {
        let summary = self.0.finish().unwrap();
        let trace: Value = serde_json::from_slice(&std::fs::read(self.1).unwrap()).unwrap();
        (summary, trace["traceEvents"].as_array().unwrap().clone())
    }
}

fn named<'a>(events: &'a [Value], name: &str) -> Vec<&'a Value> {
    events
        .iter()
        .filter(|event| event["name"] == name)
        .collect()
}

fn ticker(rig: &Rig, events: u32, rounds: u32) -> Thread {
    let thread = rig.program.thread("ticker").unwrap();
    let thread = thread
        .bind("events", &events)
        .unwrap()
        .bind("rounds", &rounds);
    thread.unwrap().start().unwrap()
}

fn nested(rig: &Rig, cycles: u64) -> u64 {
    let nested = rig.program.function::<(u64,), u64>("nested").unwrap();
    nested.call((cycles,)).unwrap()
}

fn tick_until_finished(rig: &Rig, threads: usize, events: u32, rounds: u32) {
    let threads: Vec<Thread> = (0..threads).map(|_| ticker(rig, events, rounds)).collect();
    for thread in threads {
        thread.join(Duration::from_secs(1)).unwrap();
    }
}

#[test]
fn spans_nest_and_last_as_long_as_their_code() {
    let rig = Rig::new("tracing");
    let recording = Recording::start(&rig, |_| ());
    let micros = nested(&rig, 180_000) as f64 / 1800.0;
    let (summary, events) = recording.finish();
    assert_eq!((summary.written, summary.dropped), (3, 0));

    let [outer, event, inner] =
        ["outer", "a \"quoted\"\\n\\name", "inner"].map(|name| named(&events, name)[0]);
    let time = |event: &Value, key| event[key].as_f64().unwrap();
    let end = |span| time(span, "ts") + time(span, "dur");
    assert!(
        [
            time(outer, "ts"),
            time(event, "ts"),
            time(inner, "ts"),
            end(inner),
            end(outer)
        ]
        .is_sorted()
    );
    assert!(
        (micros..micros * 1.01).contains(&time(inner, "dur")),
        "{micros} {inner}"
    );

    assert_eq!(
        [&outer["ph"], &outer["cat"], &event["ph"], &event["cat"]],
        ["X", "work", "i", "tracing"]
    );
    let values = |event: &Value, names: &[&str]| -> Value {
        names
            .iter()
            .map(|name| event["args"][name].clone())
            .collect()
    };
    assert_eq!(
        values(outer, &["cycles", "signed", "huge"]),
        json!([180_000, -5, u64::MAX.to_string()])
    );
    assert_eq!(values(event, &["flag", "text"]), json!([true, "\"\\u{1b}"]));
    assert!(
        inner["args"]["source line"]
            .as_str()
            .unwrap()
            .contains("tracing.rs:")
    );
    rig.finish();
}

#[test]
fn only_what_happens_between_start_and_stop_is_recorded() {
    let rig = Rig::new("tracing");
    nested(&rig, 1);
    let recording = Recording::start(&rig, |_| ());
    assert!(
        rig.program
            .trace(Vec::new(), TraceConfig::default())
            .is_err()
    );
    nested(&rig, 2);
    recording.0.stop().unwrap();
    nested(&rig, 3);
    recording.0.start().unwrap();
    nested(&rig, 4);
    let (_, events) = recording.finish();
    let recorded: Vec<_> = named(&events, "outer")
        .iter()
        .map(|span| &span["args"]["cycles"])
        .collect();
    assert_eq!(recorded, [2, 4]);

    nested(&rig, 5);
    assert_eq!(
        Recording::start(&rig, |_| ()).finish().0,
        Summary::default()
    );
}

#[test]
fn a_lossless_trace_holds_its_threads_back() {
    let rig = Rig::with("tracing", seeded(2));
    let recording = Recording::start(&rig, |config| (config.ring, config.lossless) = (64, true));
    tick_until_finished(&rig, 3, 64, 20);
    let (summary, events) = recording.finish();
    assert_eq!((summary.written, summary.dropped), (3 * 1280, 0));

    let mut tracks = named(&events, "thread_name");
    tracks.sort_by_key(|track| track["tid"].as_u64());
    for (index, track) in tracks.iter().enumerate() {
        assert_eq!(track["args"]["name"], format!("thread {index} (ticker)"));
        let ticks = named(&events, "tick")
            .into_iter()
            .filter(|tick| tick["tid"] == track["tid"]);
        assert!(
            ticks
                .map(|tick| tick["args"]["number"].as_u64().unwrap())
                .eq(0..1280)
        );
    }
    rig.finish();
}

#[test]
fn a_lossy_trace_marks_its_gaps_and_costs_no_message() {
    let rig = Rig::new("tracing");
    rig.program.logs().deliver_to(|_| ()).unwrap();
    let recording = Recording::start(&rig, |config| config.ring = 64);
    tick_until_finished(&rig, 3, 64, 20);
    let (summary, events) = recording.finish();

    let gaps = named(&events, "dropped");
    let marked: u64 = gaps
        .iter()
        .map(|gap| gap["args"]["records"].as_u64().unwrap())
        .sum();
    assert!(marked > 0);
    assert_eq!(
        (summary.written, summary.dropped),
        (3 * 1280 - marked, marked)
    );
    assert_eq!(named(&events, "tick").len() as u64, summary.written);
    assert_eq!(rig.program.logs().counts().delivered, 3);
}

#[test]
fn a_file_stays_whole_within_its_limit() {
    let rig = Rig::new("tracing");
    let recording = Recording::start(&rig, |config| config.max_bytes = 5000);
    let file = recording.1.reopen().unwrap();
    tick_until_finished(&rig, 1, 100, 2);
    let (summary, events) = recording.finish();
    assert!((4800..=5000).contains(&file.metadata().unwrap().len()));
    assert_eq!(named(&events, "tick").len() as u64, summary.written);
    assert_eq!(summary.written + summary.over_limit, 200);
}

#[test]
fn a_full_disk_is_an_error() {
    let rig = Rig::new("tracing");
    let full = File::options().write(true).open("/dev/full").unwrap();
    let trace = rig.program.trace(full, TraceConfig::default()).unwrap();
    nested(&rig, 1);
    let early = trace.flush().unwrap_err().to_string();
    let error = trace.finish().unwrap_err().to_string();
    assert_eq!(early, error);
    assert!(
        error.starts_with("writing the trace failed: No space"),
        "{error}"
    );
}

#[test]
fn info_says_what_is_allocated_and_used() {
    let rig = Rig::new("tracing");
    let recording = Recording::start(&rig, |config| config.ring = 64);
    let (first, file) = (ticker(&rig, 40, 1), recording.1.reopen().unwrap());
    rig.program.wait(Duration::from_millis(10)).unwrap();
    let one = recording.0.info();
    assert_eq!(
        (one.is_recording, one.records.written, one.peak_records),
        (true, 40, 40)
    );

    let before = rig.program.process().heap_info().unwrap().requested;
    let second = ticker(&rig, 100, 1);
    rig.program.wait(Duration::from_millis(10)).unwrap();
    let two = recording.0.info();
    assert_eq!((one.rings, two.rings, two.heap_bytes), (2, 3, 3 * 64 * 64));
    assert!((3 * 64 * 256..3 * 65 * 256).contains(&two.host_bytes));
    assert!(rig.program.process().heap_info().unwrap().requested - before > 64 * 64);
    assert!(two.records.dropped == 36 && two.peak_records > 64, "{two}");

    drop((first, second));
    assert_eq!(recording.0.info().rings, 1);
    assert_eq!(recording.finish().0, two.records);
    assert_eq!(file.metadata().unwrap().len(), two.file_bytes);
}

#[test]
fn a_fifo_starts_and_stops_the_trace() {
    let (rig, dir) = (Rig::new("tracing"), tempfile::tempdir().unwrap());
    let (recording, fifo) = (Recording::start(&rig, |_| ()), dir.path().join("tracer"));
    let (sender, replies) = mpsc::channel();
    let reply = move |line: &str| sender.send(line.to_owned()).unwrap();
    recording.0.control_from(&fifo, reply).unwrap();
    assert_eq!(fifo.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let command = |text: &[u8]| {
        std::fs::write(&fifo, text).unwrap();
        rig.program.wait(Duration::ZERO).unwrap();
        nested(&rig, 1);
        Vec::from_iter(replies.try_iter())
    };

    assert!(command(b"stop\n")[0].starts_with("stopped; records: 0 written"));
    assert!(command(b"start")[0].starts_with("recording; records: 0 written"));
    let several = command(b"info\r\n\nstop\ninfo\n");
    let states = several
        .iter()
        .map(|line| line.split_once("; records: 3 written").unwrap().0);
    assert_eq!(Vec::from_iter(states), ["recording", "stopped", "stopped"]);
    assert_eq!(
        command(b"\x1b[2J start"),
        [r#"there is no command "\u{1b}[2J"; there are: start, stop, info"#]
    );
    assert!(command(&[0xff; 4000])[0].len() < 200);
    let after_slips = command(b"strat\nsotp\ninfo\n");
    assert!(matches!(&after_slips[..], [_, info] if info.starts_with("stopped")));

    let again = recording.0.control_from(dir.path().join("other"), |_| ());
    assert!(
        again
            .unwrap_err()
            .to_string()
            .contains("already has a FIFO")
    );
    assert_eq!(recording.finish().0.written, 3);
    assert!(!fifo.exists());
    rig.finish();
}

#[test]
fn a_file_that_the_trace_did_not_make_is_left_alone() {
    let (rig, dir) = (Rig::new("tracing"), tempfile::tempdir().unwrap());
    let [notes, theirs, ours] = ["notes", "theirs", "ours"].map(|name| dir.path().join(name));
    std::fs::write(&notes, "start").unwrap();
    let recording = Recording::start(&rig, |_| ());
    for (path, cause) in [
        (notes.clone(), "is not a FIFO"),
        (theirs.join("x"), "No such file"),
    ] {
        let error = recording
            .0
            .control_from(path, |_| ())
            .unwrap_err()
            .to_string();
        assert!(error.contains(cause), "{error}");
    }
    recording.0.control_from(&ours, |_| ()).unwrap();
    std::fs::rename(&ours, &theirs).unwrap();
    std::fs::rename(&notes, &ours).unwrap();
    recording.finish();
    assert_eq!(std::fs::read(&ours).unwrap(), b"start");

    let recording = Recording::start(&rig, |_| ());
    recording.0.control_from(&theirs, |_| ()).unwrap();
    recording.finish();
    assert!(theirs.exists());
}
