//! Events and spans, from the device's macros to a file.

use std::fs::File;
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
    let error = trace.finish().unwrap_err().to_string();
    assert!(
        error.starts_with("writing the trace failed: No space"),
        "{error}"
    );
}
