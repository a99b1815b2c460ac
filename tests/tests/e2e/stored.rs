//! Images that users keep must run on every later release.
//!
//! `tests/stored` has examples as each format built them, less their debug information. Never
//! rebuild those: a new format gets a directory of its own.

use std::sync::mpsc;
use std::time::Duration;

use dpa_host::logs::Report;
use dpa_host::{Image, MiniFormat, SharedSlice, SpinLock};
use dpa_tests::{Rig, numbered_frame, reflected, ring, seeded};
use host_examples::kv_cache::{Key, KvCache, Value};
use host_examples::traffic::udp;

fn stored(name: &str) -> Rig {
    let path = format!("{}/stored/format-1/{name}.elf", env!("CARGO_MANIFEST_DIR"));
    Rig::of(&Image::read(path).unwrap(), seeded(1))
}

#[test]
fn a_port_of_format_1_moves_and_counts_frames() {
    let rig = stored("reflector");
    let mut port = ring(8);
    (port.compression, port.in_host_memory) = (Some(MiniFormat::Hash), true);
    let thread = rig.serve("reflector", &port);
    let frames: Vec<_> = (0..100).map(|number| numbered_frame(number, 64)).collect();
    let expected: Vec<_> = frames.iter().filter_map(|frame| reflected(frame)).collect();
    assert_eq!(rig.exchange(&frames), expected);
    assert_eq!(thread.frames().unwrap().sent, 100);
    thread.stop().unwrap();
    rig.finish();
}

#[test]
fn a_call_of_format_1_returns_and_logs() {
    let rig = stored("hello");
    let (sender, lines) = mpsc::channel();
    let logs = rig.program.logs();
    logs.set_level(log::LevelFilter::Info).unwrap();
    logs.deliver_to(move |report| {
        if let Report::Message(message) = report {
            sender.send(message.text.to_owned()).unwrap();
        }
    })
    .unwrap();
    assert_eq!(host_examples::hello::add(&rig.program, 40, 2).unwrap(), 42);
    assert_eq!(
        lines.try_recv().unwrap(),
        "hello from the DPA: adding 40 and 2"
    );
}

#[test]
fn rings_of_format_1_carry_messages_both_ways() {
    let rig = stored("kv-cache");
    let key = |name: &[u8]| Key::new(name).unwrap();
    let mut cache = KvCache::start(&rig.program).unwrap();
    cache.put(key(b"a"), Value::new(b"1").unwrap()).unwrap();
    cache.flush().unwrap();
    let requests =
        [b"GET a", b"GET b"].map(|text| udp("192.0.2.7:5000", "192.0.2.1:11311", text).unwrap());
    let replies = rig.exchange(requests);
    assert!(replies[0][42..].starts_with(b"VALUE a 1"), "{replies:?}");
    rig.program.wait(Duration::from_millis(1)).unwrap();
    assert_eq!(cache.misses().unwrap(), [key(b"b")]);
}

#[test]
fn format_1_takes_changes_one_at_a_time() {
    let rig = stored("hello");
    let locked = SharedSlice::<SpinLock<[u16; 3]>>::zeroed(&rig.program, 3).unwrap();
    locked.set_many([(2, [1, 2, 3]), (0, [4, 5, 6])]).unwrap();
    locked.set_field(2, |it| &mut it[1], 9).unwrap();
    assert_eq!(locked.get_many([2, 0]).unwrap(), [[1, 9, 3], [4, 5, 6]]);
}
