//! `inspect`, help, completions, and manners on a terminal or a pipe.

use crate::images;
use crate::support::{Dir, finish};

#[test]
fn inspect_shows_entry_points_sizes_and_stack() {
    let dir = Dir::new();
    let outcome = dir
        .run("inspect responder")
        .ok()
        .prints("bytes of stack")
        .prints("passes its checks");
    outcome.prints("handler responder(port: Port, address: [u8; 4], mac: [u8; 6])");

    let report = dir.run("inspect reflector --json").ok().json();
    assert_eq!(report["passed"], true);
    assert_eq!(
        report["manifest"]["handlers"][0]["parameters"][0]["kind"],
        "port"
    );
    assert!(report["sizes"]["code"].as_u64().unwrap() > 100);
    assert!(
        report["entry_points"]
            .as_array()
            .unwrap()
            .iter()
            .any(|entry| entry["name"] == "reflector")
    );
}

#[test]
fn an_image_that_fails_its_checks_is_told_so_and_never_loaded() {
    let dir = Dir::new();
    dir.write("float.elf", images::with_floating_point());
    dir.run("inspect float.elf")
        .exits(1)
        .prints("fails its checks, with 1 error");
    dir.run("run float.elf").refused("fails its checks");
    dir.run("inspect /bin/sh").refused("not RISC-V");
}

#[test]
fn help_and_completions_know_the_flags() {
    let dir = Dir::new();
    dir.run("--help").ok().prints("Exit status");
    dir.run("run --help")
        .ok()
        .prints("--cqe-compression")
        .prints("responder");
    dir.run("").exits(2).says("Usage");
    for shell in ["bash", "zsh", "fish"] {
        dir.run(&format!("completions {shell}"))
            .ok()
            .prints("cqe-compression");
    }
}

#[test]
fn colour_is_used_only_when_it_is_wanted() {
    let dir = Dir::new();
    let is_coloured = |variables: &[&str]| {
        let mut command = dir.command("run reflector --generate 1");
        finish(command.envs(variables.iter().map(|name| (name, "1"))))
            .ok()
            .stdout
            .contains(&0x1b)
    };
    assert_eq!(
        [
            &[][..],
            &["CLICOLOR_FORCE"],
            &["CLICOLOR_FORCE", "NO_COLOR"]
        ]
        .map(is_coloured),
        [false, true, false]
    );
}

#[test]
fn a_file_name_cannot_drive_the_terminal() {
    let outcome = Dir::new()
        .run("run reflector --input \x1b[2J")
        .exits(2)
        .says("\\u{1b}[2J");
    assert!(!outcome.stderr.contains('\x1b'));
}

#[test]
fn closed_pipes_cause_no_panic_and_lose_no_output() {
    let dir = Dir::new();
    for (args, status) in [
        ("run reflector --output out.pcap", 0),
        ("inspect reflector", 0),
        ("completions bash", 0),
        ("run nothing", 2),
    ] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        finish(
            dir.command(args)
                .stdout(writer.try_clone().unwrap())
                .stderr(writer),
        )
        .exits(status);
    }
    assert_eq!(dir.read("out.pcap").len(), 24 + 1000 * (16 + 64));
}
