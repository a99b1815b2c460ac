//! The send ring that the runtime leaves, against the one that `wqes.c` builds with `mlx5dv.h`.

use std::env;

use dpa_host::DeviceAddress;
use dpa_host::rdma::{Datagram, Reliable};
use test_programs::rdma::{flag, op, source};
use xshell::{Shell, cmd};

use super::script::{Do, Script, config, on_cards};

const BLOCKS: usize = 32;

fn ring(script: &Script, address: DeviceAddress) -> Vec<String> {
    script.run((0..BLOCKS).map(|block| Do::new(op::PEEK, address.offset(64 * block).0, 0)))
}

#[test]
#[ignore = "needs libibverbs-dev"]
fn wqes_equal_those_of_mlx5dv_h() {
    let directory = tempfile::tempdir().unwrap();
    let program = directory.path().join("wqes");
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/rdma/wqes.c");
    let (sh, cc) = (
        Shell::new().unwrap(),
        env::var_os("CC").unwrap_or("cc".into()),
    );
    cmd!(sh, "{cc} {source} -o {program}")
        .quiet()
        .run()
        .unwrap();
    let theirs = |kind: &str, queue: u32, [a, b]: [&Script; 2], more: [u64; 2]| {
        let (local, remote) = (a.heap.remote(), b.host.remote());
        let numbers = [
            queue.into(),
            local.key.0.into(),
            local.address,
            remote.key.0.into(),
            remote.address,
            more[0],
            more[1],
        ];
        let numbers = numbers.map(|number| number.to_string());
        let output = cmd!(sh, "{program} {kind} {numbers...}").read().unwrap();
        output.lines().map(String::from).collect::<Vec<_>>()
    };

    on_cards(&[], |cards| {
        let ([a, b], [link, _]) = cards.link::<Reliable>(Default::default());
        let remote = b.host.remote();
        let lines = a.run([
            Do::new(op::FETCH_ADD, 0x0102_0304_0506_0708, 0)
                .at(remote)
                .offset(8),
            Do::new(op::COMPARE_SWAP, 0x1112, 0x2122)
                .at(remote)
                .offset(16),
            Do::send("").using(source::HEAP, 3..10),
            Do::send("").immediate(0xa1b2_c3d4).flag(flag::SOLICITED),
            Do::send("exactly 12 b").inline().tag(1),
            Do::write(
                remote,
                "these bytes run on from the first block into the second",
            )
            .offset(100)
            .inline()
            .immediate(9),
            Do::write(remote, "")
                .offset(200)
                .using(source::TWELVE, 0..0)
                .flag(flag::FENCED),
            Do::read(remote, 0)
                .offset(300)
                .using(source::HEAP, 64..1064),
        ]);
        assert_eq!(
            lines,
            ["0 tag 0 found 0x0", "0 tag 0 found 0x0", "0 tag 1 done"]
        );
        let ours = ring(&a, link.send_ring());
        // Only the first WQE tells where the ring's own buffers are. Its success shows them to be right.
        let buffers =
            [&ours[0][106..114], &ours[0][114..]].map(|hex| u64::from_str_radix(hex, 16).unwrap());
        assert_eq!(ours, theirs("reliable", link.number().0, [&a, &b], buffers));
    });

    on_cards(&[], |cards| {
        let [(a, mut from), (b, to)] = [0, 1].map(|card| {
            cards.start::<Datagram>(card, &[config(|config| config.q_key = 0x1122_3344)])
        });
        let link = from
            .remove(0)
            .init()
            .unwrap()
            .listen()
            .unwrap()
            .ready_to_send()
            .unwrap();
        a.destinations
            .set(0, link.destination(&to[0].endpoint()).unwrap())
            .unwrap();
        a.run([Do::send("").using(source::HEAP, 3..10).immediate(5)]);
        assert_eq!(
            ring(&a, link.send_ring()),
            theirs(
                "datagram",
                link.number().0,
                [&a, &b],
                [to[0].number().0.into(), 0]
            )
        );
    });
}
