//! Errors that a caller can act on are told apart by their variants, without reading the message.

use std::sync::atomic::AtomicU64;

use dpa_host::rdma::{Address, Endpoint, QueuePair, QueuePairConfig, Reliable};
use dpa_host::{
    Cause, CommandQueue, CommandQueueConfig, Dump, Error, HeapBuffer, HostBuffer, Match,
    QueueNumber, RingConfig, SharedSlice, ToDevice, Untyped,
};
use dpa_tests::{Rig, ring};

macro_rules! assert_fails {
    ($call:expr, $pattern:pat $(if $guard:expr)?) => {
        match $call.map(drop) {
            Err($pattern) $(if $guard)? => {}
            other => panic!("{other:?}"),
        }
    };
}

#[test]
fn running_out_of_memory_gives_the_numbers_and_the_program_lives_on() {
    const PETABYTE: usize = 1 << 50;
    let rig = Rig::new("reflector");
    let process = rig.program.process();
    let _held = HeapBuffer::<u8>::zeroed(process, 4096).unwrap();
    let error = HeapBuffer::<u8>::zeroed(process, 1 << 30).unwrap_err();
    assert_eq!(error.causes(), [Cause::HeapFull]);
    assert_fails!(Err::<(), _>(error), Error::OutOfHeap { size, limit, used, .. }
        if (size, limit, used) == (1 << 30, 1 << 30, 4096));
    assert_fails!(
        HostBuffer::<u8>::zeroed(process, PETABYTE),
        Error::OutOfHostMemory { size: PETABYTE, .. }
    );
    assert_fails!(
        HostBuffer::<u64>::zeroed(process, usize::MAX),
        Error::OutOfRange { setting: "len", .. }
    );

    let _thread = rig.serve("reflector", &ring(4));
    assert_eq!(rig.exchange([[0; 60]]).len(), 1);
}

#[test]
fn a_limit_names_its_setting_and_its_range() {
    let rig = Rig::new("reflector");
    assert_fails!(ring(65536).validate(), Error::OutOfRange { setting: "depth", value: 65536, allowed, .. }
        if allowed == (4..=32768));
    assert_fails!(ring(100).validate(), Error::Invalid(_));
    assert_fails!(ring(4).validate_pool(0), Error::OutOfRange { value: 0, .. });
    let mut config = RingConfig::default();
    config.depth = 1 << 25;
    assert_fails!(
        ToDevice::<u8>::new(&rig.program, &config),
        Error::OutOfRange {
            setting: "depth",
            ..
        }
    );
    let buffer = HostBuffer::<u32>::zeroed(rig.program.process(), 3).unwrap();
    assert_fails!(
        buffer.get(3),
        Error::OutOfBounds {
            start: 3,
            count: 1,
            len: 3,
            ..
        }
    );
}

#[test]
fn misuse_of_a_thread_is_told_apart() {
    let (rig, other) = (Rig::new("calls"), Rig::new("reflector"));
    let weighted = || {
        let thread = rig.program.thread("accumulate").unwrap();
        thread.bind("weight", &1u64).unwrap()
    };
    let foreign = SharedSlice::<AtomicU64>::zeroed(&other.program, 1).unwrap();
    assert_fails!(weighted().bind("weight", &1u64), Error::WrongState(_));
    assert_fails!(weighted().bind("table", &foreign), Error::WrongOwner(_));
    assert_fails!(weighted().start(), Error::MissingParameters { parameters, .. }
        if parameters == ["table: [AtomicU64]"]);

    let port = &other.program.manifest().handlers[0].parameters[0];
    assert_fails!(Untyped::slice(&other.program, port, 1), Error::WrongType(_));
    assert_fails!(
        other.program.size_allocator(4096),
        Error::MissingFromImage(_)
    );
    assert_fails!(
        CommandQueue::new(&other.program, &CommandQueueConfig::default()),
        Error::MissingFromImage(_)
    );
    let directory = tempfile::tempdir().unwrap();
    assert_fails!(
        rig.program.process().core_dump(directory.path().join("missing/core")),
        Error::File { cause, .. } if cause.kind() == std::io::ErrorKind::NotFound
    );
}

#[test]
fn a_rule_that_exists_and_one_that_has_gone_are_told_apart() {
    let rig = Rig::new("reflector");
    let thread = rig.serve("reflector", &ring(4));
    let (queue, frames) = (thread.receive_queue("port").unwrap(), Match::all().vlan(5));
    let rule = queue.steer(&frames).unwrap();
    assert_fails!(queue.steer(&frames), Error::DuplicateRule);
    queue.clear_rules();
    assert_fails!(rule.dump(Dump::Rule), Error::RuleRemoved);
}

#[test]
fn a_server_can_tell_a_bad_peer_from_its_own_mistake() {
    let rig = Rig::new("reflector");
    let thread = rig.program.thread("reflector").unwrap();
    let mut config = QueuePairConfig::default();
    let link = QueuePair::<Reliable, _>::new(&thread, &config).unwrap();
    let peer = Endpoint::new(Address::Loopback, QueueNumber(1), 0);
    assert_fails!(link.check(&peer), Error::IncompatiblePeer(_));
    config.gid_index = Some(200);
    assert_fails!(
        QueuePair::<Reliable, _>::new(&thread, &config),
        Error::NoRdmaAddress(_)
    );
}
