//! Frames through correct programs.

use std::time::Duration;

use dpa_sim::{Config, Progress, Side};
use flexio_sys::*;

use crate::rig::{Host, Options, Rig};
use crate::{c, create, numbered, reflected, seeded};

/// 192.0.2.1:1234 to 192.0.2.2:7, with 19 bytes of text. tcpdump finds both checksums good.
const UDP: &str = "02000000000102000000000208004500002f000100004011f6b9c0000201c0000202\
                   04d20007001b38df74686520717569636b2062726f776e20666f78";
/// The ones'-complement sum of all that follows its Ethernet header.
const RAW_SUM: u16 = 0x7bcf;

fn udp() -> Vec<u8> {
    (0..UDP.len())
        .step_by(2)
        .map(|at| u8::from_str_radix(&UDP[at..at + 2], 16).unwrap())
        .collect()
}

fn tagged(mut frame: Vec<u8>, tci: u16) -> Vec<u8> {
    frame.splice(12..12, [0x8100, tci].into_iter().flat_map(u16::to_be_bytes));
    frame
}

fn traffic(count: u32) -> impl Iterator<Item = Vec<u8>> {
    (0..count).map(|number| numbered(number, 1 + number as usize * 7 % 200))
}

#[track_caller]
fn assert_reflects(host: &Host, device: usize, count: u32) {
    let sent = host.exchange(device, traffic(count));
    host.assert_no_findings();
    assert!(sent.into_iter().eq(traffic(count).map(reflected)));
}

#[test]
#[ignore = "needs clang and lld"]
fn the_sample_gets_no_finding_with_any_seed() {
    for seed in 0..60 {
        let host = Host::new(seeded(seed));
        Rig::start(
            &host,
            c"sample",
            Options {
                log_depth: [7, 2, 4][seed as usize % 3],
                ..Options::default()
            },
        );
        assert_reflects(&host, 0, if seed < 2 { 70_000 } else { 600 });
    }
}

#[test]
#[ignore = "needs clang and lld"]
fn a_seed_repeats_exactly_and_seeds_differ() {
    let stats = |seed| {
        let host = Host::new(seeded(seed));
        Rig::start(&host, c"sample", Options::default());
        assert_reflects(&host, 0, 640);
        host.simulator.stats()
    };
    assert_eq!(stats(5), stats(5));
    assert_ne!(stats(5), stats(6));
    let gentle = stats(0).total;
    assert_eq!(
        (gentle.activations, gentle.doorbells, gentle.fences),
        (20, 640, 3 * 640 + 20)
    );
}

#[test]
#[ignore = "needs clang and lld"]
fn a_polling_handler_drains_the_wire_and_still_serves_calls() {
    for seed in 0..8 {
        let host = Host::new(seeded(seed));
        Rig::start(&host, c"poller", Options::default());
        assert_reflects(&host, 0, 5000);
        assert_eq!(
            host.simulator.run(Duration::from_millis(1)),
            Progress::Drained
        );
        assert_eq!(host.call(c"add", [1, 2]), Ok(3));
    }
}

#[test]
#[ignore = "needs clang and lld"]
fn buffers_may_be_in_host_memory() {
    for seed in 0..8 {
        let host = Host::new(seeded(seed));
        let options = Options {
            log_depth: 3,
            buffers_on_host: true,
            sends_wake: true,
            ..Options::default()
        };
        Rig::start(&host, c"reflect_on_host", options);
        let frames = || (0..500).map(|number| numbered(number, 100));
        assert!(
            host.exchange(0, frames())
                .into_iter()
                .eq(frames().map(reflected))
        );
        host.assert_no_findings();
    }
}

#[test]
#[ignore = "needs clang and lld"]
fn a_copied_frame_has_the_time_at_which_it_left() {
    let host = Host::new(Config::default());
    Rig::start(&host, c"sample", Options::default());
    let stamps = [5, 3, 1_700_000_000].map(Duration::from_secs);
    stamps
        .iter()
        .for_each(|&stamp| host.simulator.offer(0, &udp(), stamp).unwrap());
    let mut sent = Vec::new();
    host.simulator
        .settle(|frame| sent.push((frame.timestamp - stamps[0]).as_micros()));
    assert!(
        sent.len() == 3 && sent.is_sorted_by(|a, b| a < b) && sent[2] < 100,
        "{sent:?}"
    );
}

#[test]
#[ignore = "needs clang and lld"]
fn drops_are_counted_by_cause() {
    let mut config = Config::default();
    (config.lossy, config.max_frame) = (true, 4000);
    let host = Host::new(config);
    let rig = Rig::new(
        &host,
        c"sample",
        Options {
            log_depth: 3,
            ..Options::default()
        },
    );
    rig.run(&host);
    host.exchange(0, [udp()]);
    rig.receive(&host, 0, &[], None);
    assert!(
        host.exchange(0, [udp(), numbered(0, 2049), numbered(0, 4001)])
            .is_empty()
    );
    assert_eq!(
        host.read(rig.results),
        Some(0x01),
        "the syndrome of a frame longer than its buffer"
    );
    rig.send_to(&host, VPORT_WIRE);
    assert_eq!(host.exchange(0, traffic(32)).len(), 8);

    let stats = host.simulator.stats();
    let drops = stats.drops;
    assert_eq!(
        (
            drops.no_rule,
            drops.no_fdb_rule,
            drops.oversize,
            drops.no_buffer
        ),
        (1, 1, 2, 24)
    );
    assert_eq!(stats.frames_in, stats.frames_out + drops.total());
    host.assert_no_findings();
}

#[test]
#[ignore = "needs clang and lld"]
fn the_host_side_needs_no_fdb_and_loops_back_when_open_twice() {
    let mut config = Config::default();
    config.side = Side::Host;
    let host = Host::new(config);
    // Creating the FDB domain succeeds even on the host side, so a program cannot tell its side
    // from that.
    let domain = c!(
        host,
        mlx5dv_dr_domain_create(host.context, MLX5DV_DR_DOMAIN_TYPE_FDB)
    );
    assert!(!domain.is_null());
    assert_eq!(c!(host, mlx5dv_dr_domain_destroy(domain)), 0);
    let rig = Rig::new(&host, c"sample", Options::default());
    rig.run(&host);
    rig.receive(&host, 0, &[], None);

    let mut frame = udp();
    frame[6..12].copy_from_slice(&host.simulator.mac(0));
    assert_eq!(host.exchange(0, [&frame]), [reflected(frame.clone())]);
    host.open_device(0);
    assert_eq!(
        host.exchange(0, [&frame]),
        [frame],
        "it was reflected twice"
    );
}

#[test]
#[ignore = "needs clang and lld"]
fn queues_may_be_on_another_device() {
    for (program, is_correct) in [(c"sample_elsewhere", true), (c"sample", false)] {
        let mut config = Config::default();
        config.devices = 2;
        let host = Host::new(config);
        let other = host.open_device(1);
        let own = c!(host, flexio_process_get_uar(host.process));
        let uar = create!(host, flexio_uar_extend(own, other), flexio_uar_destroy);
        let elsewhere = Some((other, c!(host, flexio_uar_get_id(uar))));
        let parameter = c!(host, flexio_uar_get_extended_id(uar)).into();
        Rig::start(
            &host,
            program,
            Options {
                elsewhere,
                parameter,
                ..Options::default()
            },
        );
        if is_correct {
            assert_reflects(&host, 1, 300);
        } else {
            host.exchange(1, [udp()]);
            assert!(
                host.simulator.findings()[0]
                    .message
                    .contains("which is on device 1")
            );
        }
    }
}

#[test]
#[ignore = "needs clang and lld"]
fn offloads_gather_and_inline_headers() {
    let host = Host::new(Config::default());
    Rig::start(
        &host,
        c"send_every_way",
        Options {
            log_depth: 3,
            ..Options::default()
        },
    );
    let mut spoilt = udp();
    (spoilt[24], spoilt[41]) = (0x55, 0x55);
    let expected = [
        udp(),
        tagged(spoilt.clone(), 5),
        spoilt.clone(),
        spoilt[..14].to_vec(),
        spoilt[..15].to_vec(),
        spoilt.clone(),
    ];
    assert_eq!(host.exchange(0, [spoilt]), expected);
    host.assert_no_findings();
}

#[test]
#[ignore = "needs clang and lld"]
fn a_cqe_describes_its_frame() {
    let host = Host::new(Config::default());
    let rig = Rig::start(
        &host,
        c"send_completions",
        Options {
            strips_vlan: true,
            ..Options::default()
        },
    );
    rig.receive(&host, 0, &[(18, &[0x80], &[0x80])], Some(0xab_cdef));
    let mut spoilt = udp();
    spoilt[50] ^= 1;
    let sent = host.exchange(0, [udp(), tagged(udp(), 0x2005), spoilt, numbered(0, 60)]);
    host.assert_no_findings();

    // Checksum verdicts, header types and tag; byte count; flow tag, WQE counter; opcode and owner.
    let fields: Vec<_> = sent
        .iter()
        .map(|cqe| [&cqe[28..32], &cqe[47..48], &cqe[57..62], &cqe[63..64]].concat())
        .collect();
    let expected = [
        [7, 0x28, 0, 0, 61, 0, 0, 0, 0, 0, 0x20],
        [7, 0x29, 0x20, 5, 61, 0xab, 0xcd, 0xef, 0, 1, 0x20],
        [3, 0x28, 0, 0, 61, 0, 0, 0, 0, 2, 0x20],
        [1, 0, 0, 0, 60, 0, 0, 0, 0, 3, 0x20],
    ];
    assert_eq!(fields, expected);
    assert_eq!(sent[1][64..], udp(), "the tag is stripped");
    assert_eq!(sent[1][20..22], RAW_SUM.to_be_bytes());
    assert_eq!(sent[3][48..56], 3000_u64.to_be_bytes());
}

#[test]
#[ignore = "needs clang and lld"]
fn minis_stand_for_most_completions_in_every_format() {
    for format in 0..5 {
        let host = Host::new(seeded(u64::from(format % 2)));
        let options = Options {
            log_depth: 5,
            mini_format: Some(format),
            parameter: 1,
            ..Options::default()
        };
        let rig = Rig::start(&host, c"send_completions", options);
        rig.receive(&host, 0, &[], Some(0x12_3456));
        // Ethernet padding gives the frames different lengths, and enough to wrap the validity count.
        let lengths = || (0..9000).map(|number| 61 + number % 100);
        let entries = host.exchange(0, lengths().map(|len| [udp(), vec![0; len - 61]].concat()));
        host.assert_no_findings();

        let [high, low] = RAW_SUM.to_be_bytes();
        let start = [
            [0; 5],
            [high, low, 0, 0, 0],
            [0x34, 0x56, 0, 0, 0x12],
            [high, low, 0, 0, 0],
            [0x28, 0, 0, 0, 0],
        ];
        let mut seen = Vec::new();
        for entry in &entries {
            assert_eq!(entry[62], (seen.len() >> 5) as u8);
            if entry[63] & 0xc == 0xc {
                for mini in entry[..56].chunks(8).take(usize::from(entry[63] >> 4) + 1) {
                    assert_eq!(mini[..5], start[format as usize]);
                    seen.push(mini[7].into());
                }
            } else {
                assert_eq!(entry[60..62], (seen.len() as u16).to_be_bytes());
                seen.push(usize::from(entry[47]));
            }
        }
        assert!(seen.into_iter().eq(lengths()));
        assert!(host.simulator.stats().mini_cqes > 7000);
    }
}

#[test]
#[ignore = "needs clang and lld"]
fn rules_go_by_priority_and_mask() {
    let host = Host::new(Config::default());
    let rigs = [(); 4].map(|()| Rig::new(&host, c"count_activations", Options::default()));
    rigs.iter().for_each(|rig| rig.run(&host));
    let by_port = |value: &'static [u8]| {
        [
            (16, &[0xff][..], &[17][..]),
            (18, &[0x1e], &[4 << 1]),
            (30, &[0, 1], value),
        ]
    };
    let domain = rigs[0].receive(&host, 1, &by_port(&[0, 1]), Some(9));
    rigs[1].receive(&host, 1, &by_port(&[0, 0]), None);
    rigs[2].receive(&host, 2, &[], None);
    // A root rule for a multicast address comes last, whatever its priority.
    rigs[3].receive(&host, 0, &[(8, &[0xff; 6], &[0xff; 6])], None);

    let with = |at: usize, bytes: &[u8]| {
        let mut frame = udp();
        frame[at..at + bytes.len()].copy_from_slice(bytes);
        frame
    };
    let later_fragment = with(20, &[0, 1]);
    host.exchange(
        0,
        [
            udp(),
            tagged(udp(), 1),
            udp(),
            with(37, &[8]),
            later_fragment,
            vec![0xff; 60],
            vec![],
            vec![1],
        ],
    );
    let delivered: Vec<_> = host
        .simulator
        .stats()
        .threads
        .iter()
        .map(|thread| thread.work.frames_delivered)
        .collect();
    assert_eq!(delivered, [3, 2, 3, 0]);

    let file = tempfile::NamedTempFile::new().unwrap();
    let path = std::ffi::CString::new(file.path().to_str().unwrap()).unwrap();
    // SAFETY: both strings end in NUL, and the stream is closed once, after its use.
    unsafe {
        let stream = libc::fopen(path.as_ptr(), c"w".as_ptr());
        assert_eq!((host.api.mlx5dv_dump_dr_domain)(stream, domain), 0);
        libc::fclose(stream);
    }
    let dump = std::fs::read_to_string(file).unwrap();
    // As in rdma-core, a root table's matchers and rules are left out.
    assert!(
        dump.lines().count() == 2 && dump.ends_with("table,level 0\n"),
        "{dump}"
    );
}

#[test]
#[ignore = "needs clang and lld"]
fn moderation_holds_events_back_by_count_and_by_time() {
    let mut config = Config::default();
    config.burst = 1;
    let host = Host::new(config);
    let rig = Rig::start(&host, c"count_activations", Options::default());
    assert_eq!(
        c!(host, flexio_cq_modify_moderation(rig.rx_cq, 10, 4096, 1)),
        -1
    );
    assert_eq!(
        c!(host, flexio_cq_modify_moderation(rig.rx_cq, 10, 4000, 1)),
        0
    );
    host.exchange(0, traffic(100));
    assert_eq!(host.read(rig.results), Some(10));

    host.simulator.offer(0, &udp(), Duration::ZERO).unwrap();
    host.wait(3900);
    assert_eq!(host.read(rig.results), Some(10));
    host.wait(200);
    assert_eq!(host.read(rig.results), Some(11));
}
