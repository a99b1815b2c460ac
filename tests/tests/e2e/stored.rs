//! Images that users keep must run on every later release.
//!
//! `tests/stored` has examples as each format built them, less their debug information. Never
//! rebuild those: a new format gets a directory of its own.

use std::sync::mpsc;
use std::time::Duration;

use dpa_host::logs::Report;
use dpa_host::{Device, Image, Match, MiniFormat, SharedSlice, SpinLock};
use dpa_tests::{Rig, numbered_frame, reflected, ring, seeded};
use host_examples::kv_cache::{Key, KvCache, Value};
use host_examples::nat::{Nat, Settings};
use host_examples::traffic::udp;

const FORMATS: [u8; 2] = [1, 2];

fn stored(format: u8, name: &str) -> Rig {
    let path = format!(
        "{}/stored/format-{format}/{name}.elf",
        env!("CARGO_MANIFEST_DIR")
    );
    let mut config = seeded(1);
    config.devices = 2;
    Rig::of(&Image::read(path).unwrap(), config)
}

#[test]
fn a_port_of_each_format_moves_and_counts_frames() {
    for format in FORMATS {
        let rig = stored(format, "reflector");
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
}

#[test]
fn a_call_of_each_format_returns_and_logs() {
    for format in FORMATS {
        let rig = stored(format, "hello");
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
}

#[test]
fn rings_of_each_format_carry_messages_both_ways() {
    for format in FORMATS {
        let rig = stored(format, "kv-cache");
        let key = |name: &[u8]| Key::new(name).unwrap();
        let mut cache = KvCache::start(&rig.program).unwrap();
        cache.put(key(b"a"), Value::new(b"1").unwrap()).unwrap();
        cache.flush().unwrap();
        let requests = [b"GET a", b"GET b"]
            .map(|text| udp("192.0.2.7:5000", "192.0.2.1:11311", text).unwrap());
        let replies = rig.exchange(requests);
        assert!(replies[0][42..].starts_with(b"VALUE a 1"), "{replies:?}");
        rig.program.wait(Duration::from_millis(1)).unwrap();
        assert_eq!(cache.misses().unwrap(), [key(b"b")]);
    }
}

#[test]
fn format_1_takes_changes_one_at_a_time() {
    let rig = stored(1, "hello");
    let locked = SharedSlice::<SpinLock<[u16; 3]>>::zeroed(&rig.program, 3).unwrap();
    locked.set_many([(2, [1, 2, 3]), (0, [4, 5, 6])]).unwrap();
    locked.set_field(2, |it| &mut it[1], 9).unwrap();
    assert_eq!(locked.get_many([2, 0]).unwrap(), [[1, 9, 3], [4, 5, 6]]);
}

#[test]
fn a_pool_and_a_timer_of_format_2_pace_frames() {
    let rig = stored(2, "pacer");
    let thread = rig
        .program
        .thread("pacer")
        .unwrap()
        .pool("pool", &ring(8), 4)
        .unwrap();
    let thread = thread
        .port("tx", &ring(8))
        .unwrap()
        .bind("frames_per_second", &100u32);
    let thread = thread.unwrap().start().unwrap();
    thread
        .receive_queue("pool")
        .unwrap()
        .steer(&Match::all())
        .unwrap();
    let (frames, start) = (
        Vec::from_iter((0..11).map(|number| numbered_frame(number, 64))),
        rig.sim.now(),
    );
    assert_eq!(rig.exchange(&frames), frames);
    assert!(rig.sim.now() - start >= Duration::from_millis(100));
}

#[test]
fn a_flow_table_of_format_2_is_filled_and_listed() {
    let rig = stored(2, "nat");
    let outside = Device::open(rig.device.api(), &rig.sim.device_names()[1]).unwrap();
    let nat = Nat::start(
        &rig.program,
        &outside,
        &Match::all(),
        Settings::DEFAULT,
        2,
        16,
    )
    .unwrap();
    let sent = rig.exchange([udp("10.0.0.2:4000", "192.0.2.1:53", b"?").unwrap()]);
    let [translation] = nat.translations().unwrap()[..] else {
        panic!("one endpoint has sent")
    };
    assert_eq!(translation.inside.to_string(), "10.0.0.2:4000, protocol 17");
    assert_eq!(sent[0][34..36], translation.public.port().to_be_bytes());
}
