//! What the libraries refuse, and what only a simulator offers a test.

use std::ptr::null_mut;

use dpa_sim::{Config, Simulator};
use flexio_sys::*;

use crate::image::image;
use crate::rig::{Host, app_attr};
use crate::rules::Parameters;
use crate::{c, create, open};

#[track_caller]
pub(crate) fn assert_refused(host: &Host, is_refused: bool, fragment: &str) {
    let messages = host.simulator.messages();
    assert!(
        is_refused && messages.last().is_some_and(|last| last.contains(fragment)),
        "{messages:?}"
    );
}

#[test]
fn settings_out_of_range_are_named() {
    let mut config = Config::default();
    config.execution_units = 257;
    assert_eq!(
        Simulator::new(config).unwrap_err().to_string(),
        "the simulator's `execution_units` must be from 1 to 256"
    );
}

#[test]
fn each_kind_of_bad_setting_can_be_told_apart() {
    use dpa_sim::ConfigError::*;
    let error = |change: fn(&mut dpa_sim::Model)| {
        let mut config = Config::default();
        change(config.model.insert(Default::default()));
        Simulator::new(config).unwrap_err()
    };
    let errors = [
        error(|model| model.arm.cache_kib = 0),
        error(|model| model.doorbell = 0),
        Config::parse_allow("bad-access").unwrap_err(),
    ];
    assert!(
        matches!(
            errors,
            [
                OutOfRange {
                    setting: "arm.cache_kib",
                    ..
                },
                FenceAndDoorbell {
                    least: 400,
                    most: 700,
                    ..
                },
                NotAllowable(dpa_sim::Code::BadAccess),
            ]
        ),
        "{errors:?}"
    );
    assert_eq!(Config::parse_allow("x"), Err(UnknownCode("x".into())));
    assert_eq!(Config::parse_watchdog("0"), Err(BadWatchdog("0".into())));

    let simulator = Simulator::default();
    simulator.listen_for_gdb(0, || true).unwrap();
    let second = simulator.listen_for_gdb(0, || true).unwrap_err();
    assert_eq!(second.kind(), std::io::ErrorKind::AlreadyExists);
}

#[test]
fn a_version_is_set_once_and_is_no_newer_than_the_library() {
    let host = Host::open(Config::default());
    let statuses = [0x1904_0000, 0x180a_0000, 0x180a_0000, 0x1901_0000]
        .map(|version| c!(host, flexio_version_set(version)));
    assert_eq!(statuses, [1, 0, 0, 1]);
}

#[test]
fn an_app_may_be_garbage_until_it_is_used() {
    let host = Host::open(Config::default());
    let attr = app_attr(b"garbage");
    let is_refused = |mut attr| c!(host, flexio_app_create(&mut attr, &mut null_mut())) == -1;
    assert_refused(
        &host,
        is_refused(flexio_app_attr {
            flexio_dev_versions_len_size: 0,
            ..attr
        }),
        "can not be 0",
    );
    assert_refused(
        &host,
        is_refused(flexio_app_attr {
            flexio_dev_versions: &0x1907_0000,
            ..attr
        }),
        "Invalid flexio_dev_version",
    );
    assert_refused(
        &host,
        is_refused(flexio_app_attr {
            sig_bsize: 1,
            ..attr
        }),
        "signature",
    );

    let app = create!(host, flexio_app_create(&mut { attr }), flexio_app_destroy);
    let status = c!(
        host,
        flexio_func_pup_register(app, c"f".as_ptr(), c"f".as_ptr(), app.cast(), 0, None)
    );
    assert_refused(&host, status == -1, "no valid ELF");
    assert_refused(
        &host,
        c!(
            host,
            flexio_process_create(host.context, app, null_mut(), &mut null_mut())
        ) == -1,
        "no valid ELF",
    );

    let mut select = flexio_app_select_attr {
        app_name: c"tests".as_ptr(),
        ibv_ctx: host.context,
        ..Default::default()
    };
    let mut found = null_mut();
    assert_eq!(
        c!(host, flexio_app_get(&mut select, &mut found)),
        -1,
        "it has no model"
    );
    assert_eq!(
        c!(host, flexio_app_hw_model_register(app, FLEXIO_HW_MODEL_CX7)),
        0
    );
    assert_eq!(
        (c!(host, flexio_app_get(&mut select, &mut found)), found),
        (0, app)
    );
    assert_eq!(host.simulator.live().objects, ["flexio_app", "ibv_context"]);
}

#[test]
fn steering_refuses_what_rdma_core_does() {
    let host = Host::open(Config::default());
    let fdb = host.domain(host.context, MLX5DV_DR_DOMAIN_TYPE_FDB);
    let (root, second) = (host.table(fdb, 0), host.table(fdb, 1));
    let errno = || std::io::Error::last_os_error().raw_os_error().unwrap();
    let parameters = |at, bytes: &[u8]| Parameters::new([(at, bytes)]);
    let is_refused = |table, mut mask: Parameters| {
        c!(host, mlx5dv_dr_matcher_create(table, 0, 1, mask.pointer())).is_null()
    };
    assert_refused(
        &host,
        is_refused(root, parameters(18, &[4 << 1])),
        "0xf in a root table",
    );
    assert_refused(
        &host,
        is_refused(second, parameters(18, &[0xf << 1])),
        "4 or 6",
    );
    assert_refused(&host, is_refused(root, parameters(30, &[1])), "ip_protocol");
    assert_refused(
        &host,
        is_refused(root, parameters(70, &[0xff; 2])),
        "criteria",
    );
    assert_refused(
        &host,
        c!(host, mlx5dv_dr_action_create_dest_table(root)).is_null(),
        "root",
    );

    let drop = open!(
        host,
        mlx5dv_dr_action_create_drop(),
        mlx5dv_dr_action_destroy
    );
    let wire = open!(
        host,
        mlx5dv_dr_action_create_dest_vport(fdb, 0xffff),
        mlx5dv_dr_action_destroy
    );
    for (priority, value, mut action, expected) in [
        (16, 1, drop, libc::ENOMEM),
        (0, 2, drop, libc::EINVAL),
        (0, 1, wire, libc::EOPNOTSUPP),
    ] {
        let matcher = open!(
            host,
            mlx5dv_dr_matcher_create(root, priority, 1, parameters(0, &[1]).pointer()),
            mlx5dv_dr_matcher_destroy
        );
        let rule = c!(
            host,
            mlx5dv_dr_rule_create(matcher, parameters(0, &[value]).pointer(), 1, &mut action)
        );
        assert_eq!((rule, errno()), (null_mut(), expected));
    }
    assert_eq!(c!(host, mlx5dv_dr_table_destroy(root)), libc::EBUSY);
}

#[test]
fn an_fdb_rule_with_an_empty_mask_captures_the_wire() {
    let host = Host::open(Config::default());
    let fdb = host.domain(host.context, MLX5DV_DR_DOMAIN_TYPE_FDB);
    let second = host.table(fdb, 1);
    host.rule(
        second,
        0,
        &[],
        &mut [open!(
            host,
            mlx5dv_dr_action_create_dest_vport(fdb, 0xffff),
            mlx5dv_dr_action_destroy
        )],
    );
    host.rule(
        host.table(fdb, 0),
        0,
        &[],
        &mut [open!(
            host,
            mlx5dv_dr_action_create_dest_table(second),
            mlx5dv_dr_action_destroy
        )],
    );
    assert_eq!(host.exchange(0, [[7; 60]]), [[7; 60]]);
}

#[test]
fn any_call_can_be_made_to_fail_without_touching_other_simulators() {
    let host = Host::open(Config::default());
    host.simulator.fail_call_after(1);
    let elsewhere = std::thread::spawn(|| {
        let other = Host::open(Config::default());
        create!(
            other,
            flexio_app_create(&mut app_attr(b"x")),
            flexio_app_destroy
        );
    });
    elsewhere.join().unwrap();
    open!(host, ibv_alloc_pd(host.context), ibv_dealloc_pd);
    assert_eq!(host.simulator.failed_call(), None);
    assert_eq!(
        c!(
            host,
            flexio_app_create(&mut app_attr(b"x"), &mut null_mut())
        ),
        -1
    );
    assert_eq!(host.simulator.failed_call(), Some("flexio_app_create"));
    create!(
        host,
        flexio_app_create(&mut app_attr(b"x")),
        flexio_app_destroy
    );
}

#[test]
fn a_wire_is_bounded_and_survives_any_bytes() {
    let host = Host::open(Config::default());
    let mut random = fastrand::Rng::with_seed(1);
    let starts: [&[u8]; 4] = [
        &[0x08, 0, 0x45],
        &[0x86, 0xdd, 0x60],
        &[0x81, 0, 0, 1, 0x08, 0],
        &[0x86, 0xdd, 0x60, 0, 0, 0, 0, 40, 0],
    ];
    let mut frame = || {
        let mut frame = [&[0; 12], starts[random.usize(..starts.len())]].concat();
        frame.extend((0..100).map(|_| [0, 6, 17, 44, 60, 0x4f, random.u8(..)][random.usize(..7)]));
        frame.truncate(random.usize(..frame.len()));
        frame
    };
    let held = std::iter::repeat_with(&mut frame)
        .take_while(|frame| host.simulator.offer(0, frame, Default::default()).is_ok())
        .count();
    assert_eq!(held, 4096);
    host.exchange(0, std::iter::repeat_with(frame).take(50_000));
    assert_eq!(host.simulator.stats().drops.no_rule, 54_096);
}

#[test]
#[ignore = "needs clang and lld"]
fn a_process_checks_versions_names_and_ranges() {
    let host = Host::new(Config::default());
    let old = create!(
        host,
        flexio_app_create(&mut flexio_app_attr {
            dpa_api_version: 0,
            ..app_attr(image())
        }),
        flexio_app_destroy
    );
    assert_refused(
        &host,
        c!(
            host,
            flexio_process_create(host.context, old, null_mut(), &mut null_mut())
        ) == -1,
        "Application OS version",
    );
    let status = c!(
        host,
        flexio_func_pup_register(
            host.app,
            c"absent".as_ptr(),
            c"unpack".as_ptr(),
            old.cast(),
            0,
            None
        )
    );
    assert_refused(
        &host,
        status == -1,
        "Failed to find device function `absent`",
    );
    assert_refused(
        &host,
        c!(host, flexio_process_call(host.process, old.cast(), &mut 0)) == -1,
        "by host stub func",
    );
    let mut statics = flexio_mkey_attr {
        pd: c!(host, flexio_process_get_pd(host.process)),
        daddr: 0x8000_0000,
        len: 8,
        access: 0,
    };
    assert_refused(
        &host,
        c!(
            host,
            flexio_device_mkey_create(host.process, &mut statics, &mut null_mut())
        ) == -1,
        "DUMEM",
    );
    assert_refused(
        &host,
        c!(
            host,
            flexio_buf_dev_alloc(host.process, (1 << 30) + 1, &mut 0)
        ) == -1,
        "no room",
    );

    let block = host.allocate(9 << 20);
    assert_eq!(
        c!(host, flexio_buf_dev_memset(host.process, 1, 9 << 20, block)),
        0
    );
    assert_eq!(
        c!(host, flexio_buf_dev_memset(host.process, 2, 2, block + 63)),
        0
    );
    assert_eq!(host.read(block + 60), Some(0x0101_0102_0201_0101));
    let mut info = flexio_heap_mem_info::default();
    assert_eq!(
        c!(host, flexio_process_mem_info_get(host.process, &mut info)),
        0
    );
    assert_eq!(
        (
            info.requested,
            info.allocated,
            host.simulator.live().heap_blocks
        ),
        (9 << 20, 16 << 20, 1)
    );
}
