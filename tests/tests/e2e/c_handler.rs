//! The simulator knows nothing of Rust: a C handler runs on it and agrees with ours.

use dpa_host::{MiniFormat, PortConfig};
use dpa_sim::{Progress, Simulator};
use dpa_tests::{Rig, assert_no_findings, c_reflector, numbered_frame, seeded};

#[test]
#[ignore = "needs clang and lld"]
fn a_c_reflector_gives_the_same_output() {
    let frames =
        |count| (0..count).map(|number| numbered_frame(number, (number * 31 % 200) as usize));
    let rig = Rig::new("reflector");
    let _thread = rig.serve("reflector", &PortConfig::default());
    let from_rust = rig.exchange(frames(80_000));
    assert_eq!(from_rust.len(), 80_000 / 200 * 188);

    for compression in [None, Some(MiniFormat::Checksum)] {
        let image = c_reflector::build(compression.is_some());
        for (seed, count) in [(0, 80_000), (1, 4000), (2, 4000), (3, 4000)] {
            let sim = Simulator::new(seeded(seed)).unwrap();
            let running = c_reflector::start(&sim, &image, compression).unwrap();
            let mut from_c = Vec::new();
            let progress = sim.pass(0, frames(count), |frame| from_c.push(frame.bytes.to_vec()));
            assert_no_findings(&sim);
            assert_eq!(progress, Progress::Idle);
            assert!(
                from_c == from_rust[..count as usize / 200 * 188],
                "seed {seed}, {compression:?}"
            );
            drop(running);
            assert!(sim.live().is_empty(), "{:?}", sim.live());
        }
    }
}
