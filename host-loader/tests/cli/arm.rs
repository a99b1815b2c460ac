//! The command as the card's own cores run it.

use std::process::Command;

use crate::frames::{frames, parse, pcap, reflected};
use crate::support::{Dir, Outcome, finish};

#[test]
#[ignore = "needs gcc-aarch64-linux-gnu, libc6-dev-arm64-cross and qemu-user"]
fn the_aarch64_build_reflects_a_capture_and_passes_the_selftest() {
    let mut xtask = Command::new(env!("CARGO"));
    xtask
        .args(["xtask", "build-arm", "--dev"])
        .current_dir(env!("CARGO_MANIFEST_DIR"));
    let built = Outcome::of(xtask.stdout(std::process::Stdio::piped()).spawn().unwrap()).ok();

    let (dir, input) = (Dir::new(), frames((14..1500).step_by(7)));
    let run = |args: &str| {
        let mut qemu = dir.tool("qemu-aarch64", "-L /usr/aarch64-linux-gnu");
        finish(qemu.arg(built.text().trim()).args(args.split(' '))).ok()
    };
    dir.write("in.pcap", pcap(&input));
    run("run reflector --input in.pcap --output out.pcap");
    assert_eq!(parse(&dir.read("out.pcap")), reflected(&input));
    assert_eq!(run("selftest --json").json()["architecture"], "aarch64");
}
