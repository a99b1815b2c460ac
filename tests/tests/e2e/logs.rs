//! Messages, from the device's macros to the host's receiver.

use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use dpa_host::logs::Report;
use dpa_host::{Error, Image, Thread};
use dpa_sim::Config;
use dpa_tests::{Rig, numbered_frame, ring, seeded};
use log::{Level, LevelFilter};

const SOURCE: &str = include_str!("../../device/src/bin/logging.rs");
/// Long enough for any of these threads to log all its messages.
const LONG_ENOUGH: Duration = Duration::from_secs(10);

#[derive(Debug, PartialEq)]
enum Logged {
    Line(String),
    Dropped(u64),
}

/// What has been reported, with the thread that it came from.
#[derive(Clone, Default)]
struct Inbox(Arc<Mutex<Reports>>);

type Reports = Vec<(Option<u32>, Logged)>;

impl Inbox {
    fn of(rig: &Rig) -> Self {
        let inbox = Self::default();
        let heard = inbox.0.clone();
        let receiver = move |report: &Report<'_>| {
            heard.lock().unwrap().push(match *report {
                Report::Message(message) => {
                    (message.origin.thread, Logged::Line(message.text.into()))
                }
                Report::Dropped { origin, count, .. } => (origin.thread, Logged::Dropped(count)),
                _ => unreachable!(),
            });
        };
        rig.program.logs().deliver_to(receiver).unwrap();
        inbox
    }

    fn take(&self) -> Reports {
        std::mem::take(&mut self.0.lock().unwrap())
    }

    fn take_lines(&self) -> Vec<String> {
        let line = |(_, heard)| match heard {
            Logged::Line(text) => Some(text),
            Logged::Dropped(_) => None,
        };
        self.take().into_iter().filter_map(line).collect()
    }

    /// Checks that each of `chatter`'s lines arrived in order or was counted in its place, and that
    /// the last one arrived. Returns how many each thread lost.
    #[track_caller]
    fn account_for(&self, threads: usize, logged: u64) -> Vec<u64> {
        let (mut next, mut lost, mut last) = (vec![0; threads], vec![0; threads], vec![0; threads]);
        for (thread, heard) in self.take() {
            let thread = thread.unwrap() as usize;
            match heard {
                Logged::Line(text) => {
                    assert_eq!(text, format!("{thread} {}", next[thread]));
                    next[thread] += 1;
                    last[thread] = next[thread];
                }
                Logged::Dropped(count) => {
                    next[thread] += count;
                    lost[thread] += count;
                }
            }
        }
        assert_eq!((next, last), (vec![logged; threads], vec![logged; threads]));
        lost
    }
}

fn chatter(rig: &Rig, lines: u32, rounds: u32) -> Thread {
    let thread = rig.program.thread("chatter").unwrap();
    let thread = thread
        .bind("lines", &lines)
        .unwrap()
        .bind("rounds", &rounds);
    thread.unwrap().start().unwrap()
}

fn call<A: dpa_host::Arguments>(rig: &Rig, name: &str, arguments: A) -> Result<(), Error> {
    rig.program.function::<A, ()>(name)?.call(arguments)
}

/// Lets the device run while the host empties no ring.
fn run_without_draining(rig: &Rig) {
    let _ = rig.program.process().wait(LONG_ENOUGH);
}

fn line_of(code: &str) -> u32 {
    SOURCE.lines().position(|line| line.contains(code)).unwrap() as u32 + 1
}

#[test]
fn text_is_what_rust_would_have_made() {
    let rig = Rig::new("logging");
    let inbox = Inbox::of(&rig);
    for n in [0, 1, -1, 200, -12345, 0x0a00_0001, i64::MAX, i64::MIN] {
        call(&rig, "formats", (n,)).unwrap();
        let (small, byte, name) = (n as i16, n as u8, if n < 0 { "minus" } else { "plus" });
        let expected = [
            format!("{n} {small} {byte} {} {}", n as u64, n as i32),
            format!("{n:x} {small:#X} {byte:#010b} {:o} {0:#x}", n as i8),
            format!("[{small:8}] [{small:<8}] [{small:*^9}] [{small:+08}] [{byte:+}]"),
            format!(
                "{1} {0:?} {0} {{{word:>7}}} {name:?} [{1:6}]",
                'é',
                n < 0,
                word = name
            ),
            format!("{}  02:00:ab:00:01:{byte:02x}", Ipv4Addr::from(n as u32)),
            r#""a\b"\n\u{1b}[2J\u{7}\r"#.to_owned(),
        ];
        assert_eq!(inbox.take_lines(), expected);
    }
    rig.finish();
}

#[test]
fn levels_are_set_for_all_streams_and_for_each() {
    let rig = Rig::new("logging");
    let (inbox, logs) = (Inbox::of(&rig), rig.program.logs());
    let heard = || {
        call(&rig, "levels", ()).unwrap();
        inbox.take_lines().join(", ")
    };
    assert_eq!(heard(), "error, warn, info, rx info");
    logs.set_level(LevelFilter::Error).unwrap();
    logs.set_stream_level("rx", LevelFilter::Debug).unwrap();
    assert_eq!(heard(), "error, rx info, deep debug");
    logs.set_stream_level("rx::deep", LevelFilter::Off).unwrap();
    logs.set_level(LevelFilter::Trace).unwrap();
    assert_eq!(
        heard(),
        "error, warn, info, debug, trace, rx info, rxq debug"
    );

    let unknown = logs.set_stream_level("r", LevelFilter::Off).unwrap_err();
    assert_eq!(
        unknown.to_string(),
        "there is no log stream `r`; there are: facade, logging, rx, rx::deep, rxq"
    );
    assert!(logs.set_ring(100).is_err() && logs.set_ring(1 << 21).is_err());
}

#[test]
fn the_facade_chooses_the_level_and_gets_thread_and_line() {
    struct Logger(Mutex<Vec<String>>);
    impl log::Log for Logger {
        fn enabled(&self, metadata: &log::Metadata<'_>) -> bool {
            metadata.target() == "facade" && metadata.level() <= Level::Warn
        }
        fn log(&self, record: &log::Record<'_>) {
            if record.target() == "facade" {
                let file = record.file().unwrap().rsplit('/').next().unwrap();
                let (level, line) = (record.level(), record.line().unwrap());
                let text = format!("{level} {file}:{line} {}", record.args());
                self.0.lock().unwrap().push(text);
            }
        }
        fn flush(&self) {}
    }
    static LOGGER: Logger = Logger(Mutex::new(Vec::new()));
    log::set_logger(&LOGGER).unwrap();
    log::set_max_level(LevelFilter::Info);

    call(&Rig::new("logging"), "to_the_facade", (7u32,)).unwrap();
    let line = line_of("number {number}");
    let expected = format!("WARN logging.rs:{line} RPC to_the_facade: number 7");
    assert_eq!(*LOGGER.0.lock().unwrap(), [expected]);
}

#[test]
fn of_190_threads_every_line_is_delivered_or_counted() {
    let rig = Rig::with("logging", seeded(5));
    let inbox = Inbox::of(&rig);
    rig.program.logs().set_ring(16).unwrap();
    // Every other thread logs four lines more in an activation than its ring holds.
    let paces = [(10, 50), (20, 25)].repeat(95).into_iter();
    let threads: Vec<Thread> = paces
        .map(|(lines, rounds)| chatter(&rig, lines, rounds))
        .collect();
    let all_told = || {
        let counts = rig.program.logs().counts();
        Ok((counts.delivered + counts.dropped >= 190 * 500).then_some(()))
    };
    rig.program
        .wait_for("every line", LONG_ENOUGH, all_told)
        .unwrap();
    drop(threads);

    // Together they also outrun the host.
    let lost = inbox.account_for(190, 500);
    assert!(lost.iter().skip(1).step_by(2).all(|&lost| lost >= 100));
    let counts = rig.program.logs().counts();
    assert_eq!(counts.delivered + counts.dropped, 190 * 500);
    assert_eq!(counts.dropped, lost.iter().sum::<u64>());
    rig.finish();
}

#[test]
fn nothing_is_dropped_while_a_ring_has_room() {
    // The heap holds 16. The host holds 64, less 17 that are kept for what a thread flushes as it ends.
    const ROOM: u32 = 16 + 64 - 17;
    for (threads, lines, rounds, lost) in [
        (190, 1, ROOM, 0),
        (1, 1, ROOM + 1, 1),
        (1, 16, 1, 0),
        (1, 17, 1, 1),
    ] {
        let rig = Rig::new("logging");
        let inbox = Inbox::of(&rig);
        rig.program.logs().set_ring(16).unwrap();
        let running: Vec<Thread> = (0..threads).map(|_| chatter(&rig, lines, rounds)).collect();
        run_without_draining(&rig);
        drop(running);
        let logged = (lines * rounds).into();
        assert_eq!(inbox.account_for(threads, logged), vec![lost; threads]);
        rig.finish();
    }
}

#[test]
fn a_backlog_arrives_though_its_thread_has_gone_to_sleep() {
    let rig = Rig::new("logging");
    let inbox = Inbox::of(&rig);
    let _thread = chatter(&rig, 200, 20);
    run_without_draining(&rig);
    rig.program.wait(Duration::from_millis(5)).unwrap();
    assert_ne!(inbox.account_for(1, 4000), [0]);
}

#[test]
fn a_line_for_each_frame_does_not_slow_forwarding_to_the_hosts_pace() {
    const FRAMES: u64 = 20_000;
    let instructions_per_frame = |level| {
        let rig = Rig::new("logging");
        let inbox = Inbox::of(&rig);
        rig.program.logs().set_level(level).unwrap();
        let thread = rig.serve("noisy_reflector", &ring(256));
        let before = rig.sim.stats().total.instructions;
        // The host reads nothing until every frame is through.
        let sent = rig.exchange((0..FRAMES).map(|number| numbered_frame(number, 64)));
        let spent = rig.sim.stats().total.instructions - before;
        assert_eq!(sent.len() as u64, FRAMES);
        drop(thread);
        let counts = rig.program.logs().counts();
        assert_eq!(
            inbox.take_lines(),
            vec!["64 bytes"; counts.delivered as usize]
        );
        (spent / FRAMES, counts)
    };
    let (quiet, silence) = instructions_per_frame(LevelFilter::Off);
    let (noisy, counts) = instructions_per_frame(LevelFilter::Info);
    assert_eq!(silence, Default::default());
    assert_eq!(counts.delivered + counts.dropped, FRAMES);
    assert!(
        counts.dropped > 0 && noisy <= quiet + 40,
        "{quiet} {noisy} {counts:?}"
    );
}

#[test]
fn a_call_takes_at_most_40_instructions_and_6_when_off() {
    let rig = Rig::new("logging");
    let inbox = Inbox::of(&rig);
    let cost = rig.program.function::<(u64, u32), u64>("cost").unwrap();
    let on = cost.call((40, 2)).unwrap();
    rig.program.logs().set_level(LevelFilter::Warn).unwrap();
    let off = cost.call((40, 2)).unwrap();
    assert_eq!(inbox.take_lines(), ["40 2"]);
    assert!(
        0 < off && off <= 6 && off < on && on <= 40,
        "{on} on, {off} off"
    );
}

#[test]
fn the_last_activation_is_heard_before_teardown() {
    let rig = Rig::new("logging");
    let inbox = Inbox::of(&rig);
    drop(rig.program.thread("farewell").unwrap().start().unwrap());
    assert_eq!(inbox.take(), [(Some(0), Logged::Line("goodbye".into()))]);
    rig.finish();
}

#[test]
fn the_lines_before_a_panic_arrive_though_both_rings_were_full() {
    for config in [Config::default(), seeded(3)] {
        let rig = Rig::with("logging", config);
        let inbox = Inbox::of(&rig);
        // This one's backlog dies with the process, and is counted.
        let bystander = chatter(&rig, 200, 5);
        let doomed = rig.program.thread("doomed").unwrap().bind("lines", &300u32);
        let doomed = doomed.unwrap().start();
        run_without_draining(&rig);
        assert!(matches!(rig.program.check(), Err(Error::Crashed(_))));

        let last: Vec<String> = (44..300)
            .map(|line| format!("round 8 line {line}"))
            .collect();
        assert!(inbox.take_lines().ends_with(&last));
        let counts = rig.program.logs().counts();
        assert_eq!(counts.delivered + counts.dropped, 200 * 5 + 300 * 8);
        drop((bystander, doomed));
        assert_eq!(rig.program.logs().counts(), counts);
    }
}

#[test]
fn an_rpc_is_heard_before_its_panic() {
    let rig = Rig::new("logging");
    let inbox = Inbox::of(&rig);
    assert!(matches!(
        call(&rig, "fail", (9u32,)),
        Err(Error::Crashed(_))
    ));
    assert_eq!(
        inbox.take(),
        [(None, Logged::Line("about to fail with 9".into()))]
    );
}

#[test]
fn calls_are_compiled_out_by_level() {
    let out = tempfile::tempdir().unwrap();
    let build = dpa_build::Build::at(concat!(env!("CARGO_MANIFEST_DIR"), "/device"))
        .programs(["logging", "tracing"])
        .features(["device-rt/max-level-warn", "device-rt/no-tracer"])
        .allow_faults();
    let programs = build.out_dir(out.path()).run().unwrap();
    let [logging, tracing] = [0, 1].map(|index| Image::read(&programs[index].path).unwrap());
    assert!(tracing.log_sites().unwrap().is_empty());

    let rig = Rig::of(&logging, Config::default());
    let inbox = Inbox::of(&rig);
    rig.program.logs().set_level(LevelFilter::Trace).unwrap();
    call(&rig, "levels", ()).unwrap();
    assert_eq!(inbox.take_lines(), ["error", "warn"]);
    let cost = rig.program.function::<(u64, u32), u64>("cost").unwrap();
    assert_eq!(cost.call((40, 2)).unwrap(), 0);
}

#[test]
fn any_record_from_a_faulty_program_makes_printable_text() {
    let image = dpa_tests::image("logging");
    let sites = image.log_sites().unwrap();
    let code = image.segments().next().unwrap();
    let mut rng = fastrand::Rng::with_seed(1);
    let mut escaped = 0;
    for _ in 0..50_000 {
        // Besides noise: characters, and strings that start in or near the image.
        let mut word = || match rng.u8(..3) {
            0 => rng.u64(..),
            1 => rng.u64(..0x200),
            _ => rng.u64(..100) << 32 | rng.u64(code.address - 50..code.address + code.size + 50),
        };
        let values = std::array::from_fn(|_| word());
        let record = dpa_abi::log::Record {
            types: rng.u32(..),
            values,
            ..Default::default()
        };
        let values = image.log_values(&record);
        escaped += usize::from(values[0].to_string().contains(r"\u{"));
        let text = sites[rng.usize(..sites.len())].text(&values);
        assert!(!text.contains(char::is_control), "{text:?}");
    }
    assert!(
        escaped > 100,
        "only {escaped} values had anything to escape"
    );
}
