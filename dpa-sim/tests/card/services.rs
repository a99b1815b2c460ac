//! What libflexio does together with the device library: streams, command queues and yielding.

use std::ffi::CStr;
use std::os::fd::AsRawFd;
use std::ptr::null_mut;

use dpa_sim::{Code, Config};
use flexio_sys::*;

use crate::library::assert_refused;
use crate::rig::{Host, Options, Rig};
use crate::{c, create, seeded};

/// As `c!`, for an optional function.
macro_rules! o {
    ($host:expr, $name:ident($($argument:expr),*)) => {{
        // SAFETY: the tests pass null, handles, or pointers to their own live values.
        #[allow(clippy::macro_metavars_in_unsafe)]
        let result = unsafe { $host.api.$name.unwrap()($($argument),*) };
        result
    }};
}

fn with_library(config: Config) -> Host {
    let host = Host::new(config);
    o!(host, _dpacc_lib_libflexio_dev_register_all(host.app));
    host
}

/// A C file that is never flushed by the test.
struct Output(tempfile::NamedTempFile, *mut libc::FILE);

impl Output {
    fn new() -> Self {
        let file = tempfile::NamedTempFile::new().unwrap();
        // SAFETY: the descriptor is open, and the mode is a C string.
        let stream = unsafe { libc::fdopen(libc::dup(file.as_raw_fd()), c"w".as_ptr()) };
        Self(file, stream)
    }

    fn numbers(&self) -> Vec<u64> {
        let text = std::fs::read_to_string(&self.0).unwrap();
        text.lines().map(|line| line.parse().unwrap()).collect()
    }
}

fn stream_attr(level: u8) -> flexio_msg_stream_attr {
    flexio_msg_stream_attr {
        data_bsize: 2048,
        level,
        transport_mode: 0xdead,
        ..Default::default()
    }
}

fn try_stream(
    host: &Host,
    mut attr: flexio_msg_stream_attr,
) -> Option<(*mut flexio_msg_stream, Output)> {
    let (output, mut stream) = (Output::new(), null_mut());
    let status = o!(
        host,
        flexio_msg_stream_create(host.process, &mut attr, output.1, null_mut(), &mut stream)
    );
    host.defer(move |host| o!(host, flexio_msg_stream_destroy(stream)));
    (status == 0).then_some((stream, output))
}

fn command_queue(host: &Host, workers: i32, state: flexio_cmdq_state) -> *mut flexio_cmdq {
    let mut attr = flexio_cmdq_attr {
        workers,
        batch_size: 2,
        state,
    };
    let mut queue = null_mut();
    assert_eq!(
        o!(
            host,
            flexio_cmdq_create(host.process, &mut attr, &mut queue)
        ),
        0
    );
    host.defer(move |host| o!(host, flexio_cmdq_destroy(queue)));
    queue
}

fn add_task(host: &Host, queue: *mut flexio_cmdq, name: &'static CStr, argument: u64) {
    let key = host.key(name);
    assert_eq!(o!(host, flexio_cmdq_task_add(queue, key, argument)), 0);
}

fn poll(host: &Host, queue: *mut flexio_cmdq) -> Option<i32> {
    let mut looks = (0..10_000).map(|_| o!(host, flexio_cmdq_is_empty(queue)));
    looks.find(|&answer| answer != 0)
}

fn codes(host: &Host) -> Vec<Code> {
    host.simulator.findings().iter().map(|it| it.code).collect()
}

#[test]
#[ignore = "needs clang and lld"]
fn many_threads_print_several_laps_of_a_stream() {
    for seed in 0..8 {
        let host = with_library(seeded(seed));
        let (_, output) = try_stream(&host, stream_attr(FLEXIO_MSG_DEV_INFO)).unwrap();
        let queue = command_queue(&host, 4, FLEXIO_CMDQ_STATE_RUNNING);
        (0..300).for_each(|number| add_task(&host, queue, c"print_number", number));
        assert_eq!(poll(&host, queue), Some(1));
        host.assert_no_findings();
        let mut numbers = output.numbers();
        numbers.sort_unstable();
        assert_eq!(numbers, Vec::from_iter(0..300));
        assert_eq!(host.simulator.stats().frames_out, 0);
    }
}

#[test]
#[ignore = "needs clang and lld"]
fn each_stream_has_its_number_its_file_and_its_level() {
    let host = with_library(Config::default());
    let asynchronous = flexio_msg_stream_attr {
        sync_mode: FLEXIO_MSG_DEV_SYNC_MODE_ASYNC,
        ..stream_attr(FLEXIO_MSG_DEV_ERROR)
    };
    let streams =
        [stream_attr(0), stream_attr(0), asynchronous].map(|it| try_stream(&host, it).unwrap());
    let print = |id| host.call(c"print_at_each_level", [id, 0]).unwrap();
    for (id, (stream, _)) in (0..).zip(&streams) {
        assert_eq!(o!(host, flexio_msg_stream_get_id(*stream)), id);
        print(id as u64);
    }
    assert_eq!(o!(host, flexio_msg_stream_level_set(streams[1].0, 3)), 0);
    print(1);
    assert_eq!(o!(host, flexio_msg_stream_flush(streams[2].0)), 0);
    assert_eq!(
        streams.map(|(_, output)| output.numbers()),
        [&[1, 2, 3, 4][..], &[1, 2, 3], &[1, 2]]
    );
    host.assert_no_findings();
}

#[test]
#[ignore = "needs clang and lld"]
fn the_deprecated_functions_work_on_the_default_stream() {
    let (host, output) = (with_library(Config::default()), Output::new());
    let init = || {
        o!(
            host,
            flexio_log_dev_init(host.process, &mut stream_attr(0), output.1, null_mut())
        )
    };
    assert_eq!(init(), 0);
    assert_refused(&host, init() == -1, "has its default stream");
    host.call(c"print_number", [1, 0]).unwrap();
    assert_eq!(o!(host, flexio_log_dev_flush(host.process)), 0);
    assert_eq!(o!(host, flexio_log_dev_destroy(host.process)), 0);
    host.call(c"print_number", [2, 0]).unwrap();
    assert_eq!(output.numbers(), [1]);
    host.assert_no_findings();
}

#[test]
#[ignore = "needs clang and lld"]
fn a_stream_that_cannot_be_made_says_why() {
    let host = Host::new(Config::default());
    let refused = |attr, why| assert_refused(&host, try_stream(&host, attr).is_none(), why);
    let good = stream_attr(FLEXIO_MSG_DEV_INFO);
    refused(good, "no data about rpc_msg_stream_cfg");
    o!(host, _dpacc_lib_libflexio_dev_register_all(host.app));
    let (mut small, mut tracer) = (good, good);
    (small.data_bsize, tracer.sync_mode) = (256, FLEXIO_MSG_DEV_SYNC_MODE_TRACER);
    refused(small, "data_bsize is 256");
    refused(tracer, "FLEXIO_MSG_DEV_SYNC_MODE_TRACER");
    try_stream(&host, good).unwrap();
    refused(stream_attr(FLEXIO_MSG_DEV_ALWAYS_PRINT), "level");
}

#[test]
#[ignore = "needs clang and lld"]
fn a_stream_goes_after_the_handlers_and_before_the_process() {
    let host = with_library(Config::default());
    let (stream, _output) = try_stream(&host, stream_attr(0)).unwrap();
    let status = c!(host, flexio_process_destroy(host.process));
    assert_refused(&host, status == -1, "a flexio_msg_stream still uses");
    host.handler(c"sample", flexio_affinity::default());
    let status = o!(host, flexio_msg_stream_destroy(stream));
    assert_refused(&host, status == -1, "a flexio_event_handler still uses");
}

#[test]
#[ignore = "needs clang and lld"]
fn a_message_may_fill_its_chunk_and_no_more() {
    let host = with_library(Config::default());
    let (_, output) = try_stream(&host, stream_attr(0)).unwrap();
    host.call(c"print_with_size", [512, 0]).unwrap();
    host.assert_no_findings();
    host.call(c"print_with_size", [513, 0]).unwrap();
    assert_eq!(
        (output.numbers(), codes(&host)),
        (vec![7], vec![Code::BadWqe])
    );
}

#[test]
#[ignore = "needs clang and lld"]
fn the_last_words_of_a_task_arrive_and_its_queue_stops_the_wait() {
    let host = with_library(seeded(3));
    let (_, output) = try_stream(&host, stream_attr(0)).unwrap();
    let queue = command_queue(&host, 1, FLEXIO_CMDQ_STATE_RUNNING);
    add_task(&host, queue, c"print_and_die", 9);
    add_task(&host, queue, c"print_number", 10);
    assert_refused(&host, poll(&host, queue) == Some(-3), "Fatal error");
    assert_eq!(
        (output.numbers(), codes(&host)),
        (vec![9], vec![Code::BadAccess])
    );
}

#[test]
#[ignore = "needs clang and lld"]
fn tasks_wait_for_the_queue_to_run_and_then_share_its_workers() {
    let host = with_library(Config::default());
    let counts = host.upload(&[0; 16]);
    let queue = command_queue(&host, 3, FLEXIO_CMDQ_STATE_PENDING);
    assert_eq!(o!(host, flexio_cmdq_is_empty(queue)), 1);
    (0..20).for_each(|_| add_task(&host, queue, c"meet", counts));
    assert_eq!((poll(&host, queue), host.read(counts)), (None, Some(0)));
    assert_eq!(o!(host, flexio_cmdq_state_running(queue)), 0);
    assert_eq!(poll(&host, queue), Some(1));
    assert_eq!(host.read_words(counts), Some([20, 0b1110]));
    // One that never ends goes with its queue.
    let lonely = host.upload(&[0; 16]);
    add_task(&host, queue, c"meet", lonely);
    assert_eq!(o!(host, flexio_cmdq_is_empty(queue)), 0);
    host.assert_no_findings();
}

#[test]
#[ignore = "needs clang and lld"]
fn a_continuable_handler_keeps_its_stack() {
    for seed in 0..3 {
        let host = with_library(seeded(seed));
        let count = host.upload(&[0; 8]);
        let mut attr = flexio_event_handler_attr {
            host_stub_func: host.key(c"count_wakes"),
            continuable: 1,
            arg: if seed == 0 { count } else { 1 },
            ..Default::default()
        };
        let handler = create!(
            host,
            flexio_event_handler_create(host.process, &mut attr),
            flexio_event_handler_destroy
        );
        let argument = if seed == 0 { 0 } else { count };
        assert_eq!(c!(host, flexio_event_handler_run(handler, argument)), 0);
        let id = c!(host, flexio_event_handler_get_activation_id(handler));
        for _ in 0..3 {
            host.call(c"activate", [id.into(), 0]).unwrap();
            host.wait(1000);
        }
        assert_eq!(host.read(count), Some(3));
        host.assert_no_findings();
    }
}

#[test]
#[ignore = "needs clang and lld"]
fn a_continuable_handler_may_not_outgrow_its_stack() {
    let host = with_library(seeded(0));
    let mut attr = flexio_event_handler_attr {
        host_stub_func: host.key(c"outgrow_stack"),
        continuable: 1,
        ..Default::default()
    };
    let handler = create!(
        host,
        flexio_event_handler_create(host.process, &mut attr),
        flexio_event_handler_destroy
    );
    assert_eq!(c!(host, flexio_event_handler_run(handler, 0)), 0);
    let id = c!(host, flexio_event_handler_get_activation_id(handler));
    let _ = host.call(c"activate", [id.into(), 0]);
    host.wait(1000);
    let finding = &host.simulator.findings()[0];
    assert_eq!(finding.code, dpa_sim::Code::StackOverflow);
    assert!(finding.message.ends_with("and has 8192"), "{finding}");
}

#[test]
#[ignore = "needs clang and lld"]
fn the_release_decides_where_the_id_is_and_whether_an_empty_completion_wakes() {
    for (version, follows, ids, wakes) in [
        (0x1901_0000, false, 1, true),
        (0x1907_0000, false, 1 << 32, true),
        (0x190a_0000, false, 1 << 32, false),
        (0x1a04_0000, false, 1 << 32, false),
        // The host asks for 25.01.
        (0x1a04_0000, true, 1, true),
    ] {
        let mut config = Config::default();
        (config.library_version, config.follows_version_set) = (version, follows);
        let host = Host::new(config);
        assert_eq!(host.call(c"thread_ids", [0; 2]), Ok(ids));
        let rig = Rig::start(&host, c"only_consume", Options::default());
        let number = c!(host, flexio_cq_get_cq_num(rig.rx_cq));
        host.call(c"complete_emptily", [number.into(), 0]).unwrap();
        host.wait(1000);
        let activations = host.simulator.stats().threads[0].work.activations;
        assert_eq!(activations, u64::from(wakes), "{version:#x}");
        assert_eq!(codes(&host).contains(&Code::EmptyCompletion), !wakes);
    }
}

#[test]
#[ignore = "needs clang and lld"]
fn an_app_and_a_device_may_go_first_if_nothing_of_theirs_is_used_again() {
    let host = std::mem::ManuallyDrop::new(Host::new(Config::default()));
    let pd = c!(host, ibv_alloc_pd(host.context));
    Rig::start(&host, c"sample", Options::default());
    assert_eq!(c!(host, flexio_app_destroy(host.app)), 0);
    host.assert_no_findings();
    c!(host, flexio_process_get_uar(host.process));
    assert_eq!(c!(host, ibv_close_device(host.context)), 0);
    assert_eq!(codes(&host), [Code::StillInUse]);
    c!(host, ibv_dealloc_pd(pd));
    let findings = host.simulator.findings();
    assert_eq!(
        Vec::from_iter(findings.iter().map(|it| &it.message)),
        [
            "the host uses its flexio_process after the flexio_app has gone",
            "the host uses its ibv_pd after the ibv_context has gone"
        ]
    );
}
