//! `--output`: nothing of the user's is lost, whatever the path leads to and however the run ends.

use std::fs::{self, File, Permissions};
use std::io::{Read, Write};
use std::os::unix::fs::{FileTypeExt, PermissionsExt, symlink};

use rustix::process::Signal;

use crate::frames::{frames, parse, pcap, reflected};
use crate::libraries::{over, with_libraries};
use crate::support::{Dir, Outcome, finish, signal};

const FIVE: &str = "run reflector --generate 5 --output";

#[test]
fn the_input_is_never_overwritten_by_any_name() {
    let (dir, capture) = (Dir::new(), pcap(&frames([60; 3])));
    dir.write("in.pcap", &capture);
    symlink("in.pcap", dir.path("soft")).unwrap();
    fs::hard_link(dir.path("in.pcap"), dir.path("hard")).unwrap();
    for output in ["in.pcap", "./in.pcap", "soft", "hard"] {
        dir.run(&format!("run reflector --input in.pcap --output {output}"))
            .refused("same file as the input");
    }
    let reading = File::open(dir.path("in.pcap")).unwrap();
    finish(
        dir.command("run reflector --input - --output in.pcap")
            .stdin(reading),
    )
    .refused("same file");
    let appending = File::options()
        .append(true)
        .open(dir.path("in.pcap"))
        .unwrap();
    finish(
        dir.command("run reflector --input in.pcap --output -")
            .stdout(appending),
    )
    .refused("same file");
    assert_eq!(dir.read("in.pcap"), capture);
}

#[test]
fn a_failed_run_leaves_the_old_output_and_no_litter() {
    let dir = Dir::new();
    // The damage comes after more than a buffer of good frames has been written.
    dir.write(
        "damaged.pcap",
        [pcap(&frames([1000; 500])), vec![0xff; 16]].concat(),
    );
    dir.write("out.pcap", "precious");
    for (args, cause) in [
        ("reflector --input damaged.pcap", "damaged at byte 508024"),
        ("reflector --input missing.pcap", "cannot open"),
        ("damaged.pcap --generate 1", "ELF"),
    ] {
        dir.run(&format!("run {args} --output out.pcap"))
            .refused(cause);
        assert_eq!(dir.read("out.pcap"), b"precious");
        assert_eq!(dir.names(), ["damaged.pcap", "out.pcap"]);
    }
}

#[test]
fn replacing_a_file_keeps_its_mode_and_the_links_to_it() {
    let dir = Dir::new();
    dir.write("real", "old");
    fs::set_permissions(dir.path("real"), Permissions::from_mode(0o640)).unwrap();
    for (link, target) in [("link", "real"), ("dangling", "new")] {
        symlink(target, dir.path(link)).unwrap();
        dir.run(&format!("{FIVE} {link}")).ok();
        assert!(dir.path(link).is_symlink());
        assert_eq!(parse(&dir.read(target)).len(), 5);
    }
    let mode = |name| fs::metadata(dir.path(name)).unwrap().permissions().mode() & 0o777;
    dir.write("ordinary", "");
    assert_eq!([mode("real"), mode("new")], [0o640, mode("ordinary")]);
}

#[test]
fn a_capture_on_standard_output_has_it_to_itself() {
    let dir = Dir::new();
    for output in ["-", "/dev/stdout"] {
        let outcome = dir.run(&format!("{FIVE} {output}")).ok().says("5 frames");
        assert_eq!(parse(&outcome.stdout).len(), 5);
        finish(
            dir.command(&format!("{FIVE} {output}"))
                .stdout(File::create(dir.path("file")).unwrap()),
        )
        .ok();
        assert_eq!(dir.read("file"), outcome.stdout);
        dir.run(&format!("{FIVE} {output} --json"))
            .refused("--json");
    }
    dir.run(&format!("{FIVE} /dev/null --json")).ok().json();
}

#[test]
fn a_fifo_is_written_and_not_replaced() {
    let dir = Dir::new();
    dir.make_fifo("fifo");
    let child = dir.command(&format!("{FIVE} fifo")).spawn().unwrap();
    assert_eq!(parse(&dir.read("fifo")).len(), 5);
    Outcome::of(child).ok();
    assert!(
        fs::metadata(dir.path("fifo"))
            .unwrap()
            .file_type()
            .is_fifo()
    );
}

#[test]
fn an_output_that_cannot_be_written_is_named() {
    let dir = Dir::new();
    for output in [".", "missing/out.pcap", "missing/", "/dev/full"] {
        dir.run(&format!("{FIVE} {output}"))
            .refused(&format!("cannot write {output}"));
    }
    assert_eq!(dir.names(), [""; 0]);
}

#[test]
fn a_name_that_asks_for_a_format_we_lack_is_refused_before_anything_is_written() {
    let dir = Dir::new();
    dir.write("kept", "precious");
    for (option, name, asked) in [
        ("run reflector --trace kept --output", "a.pcap.zst", "zst"),
        (
            "run reflector --input missing --output",
            "a.pcapng.XZ",
            "xz",
        ),
        ("run reflector --output", "a.Bz2", "bz2"),
        ("run reflector --output", "a.lz4.gz", "lz4"),
        ("run reflector --output", "a.gz.gz", "gz"),
        ("run reflector --output", "a.erf", "erf"),
        ("run reflector --output kept --trace", "a.json.gz", "gz"),
        ("run reflector --trace", "a.pftrace", "pftrace"),
        ("run reflector --profile", "a.folded.zst", "zst"),
        ("run reflector --profile", "a.PNG", "png"),
        ("run reflector --dump-steering", "a.xz", "xz"),
        ("estimate reflector --svg", "a.svgz", "svgz"),
        ("selftest --report", "a.json.zst", "zst"),
        ("selftest --measure", "a.yaml", "yaml"),
    ] {
        dir.write(name, "precious");
        let outcome = dir.run(&format!("{option} {name}"));
        assert_eq!(outcome.text(), "");
        outcome.refused(&format!("cannot write {name}: the name asks for .{asked},"));
        assert_eq!([dir.read(name), dir.read("kept")], [b"precious"; 2]);
    }

    let dir = with_libraries();
    for setting in ["OUTPUT=a.pcap.zst", "OUTPUT=a.GZ", "PROFILE=a.xz"] {
        let on_card = dir.command("run reflector --device mlx5_0 --match all --duration 0.1");
        finish(&mut over(&dir, on_card, setting)).refused("the name asks for");
    }
    assert!(!dir.names().iter().any(|name| name.starts_with("a.")));
}

#[test]
fn the_last_extension_chooses_the_format_in_either_case() {
    let dir = Dir::new();
    let written = |option: &str, name: &str| {
        dir.run(&format!("run reflector --generate 5 {option} {name}"))
            .ok();
        dir.read(name)
    };
    for name in ["a.pcapng", "a.pcap.gz", "a.pcapng.gz"] {
        let upper = written("--output", &name.to_uppercase());
        assert_eq!(upper, written("--output", name), "{name}");
    }
    assert!(written("--profile", "P.FOLDED") == written("--profile", "p.folded"));
    for name in ["a.PCAP", "a.zst.pcap", "zst", "a.out"] {
        assert_eq!(parse(&written("--output", name)).len(), 5);
    }
}

#[test]
fn an_endless_run_stops_when_its_reader_leaves() {
    let mut child = Dir::new()
        .command("run reflector --generate 1000000000000 --output -")
        .current_dir("/")
        .spawn()
        .unwrap();
    child
        .stdout
        .take()
        .unwrap()
        .read_exact(&mut [0; 1000])
        .unwrap();
    Outcome::of(child).ok();
}

#[test]
fn a_signal_ends_the_run_and_keeps_the_output() {
    for stop in [Signal::INT, Signal::TERM] {
        let (dir, sent) = (Dir::new(), frames([1000; 2001]));
        let mut child = dir
            .command("run reflector --input - --output out.pcap --json")
            .spawn()
            .unwrap();
        // This is more than a pipe holds, so the run is under way once it is written. The pipe then stays open.
        let mut stdin = child.stdin.take().unwrap();
        stdin.write_all(&pcap(&sent)).unwrap();
        signal(&child, stop);
        let report = Outcome::of(child).ok().json();
        let out = parse(&dir.read("out.pcap"));
        assert!(out.len() > 1000 && reflected(&sent).starts_with(&out));
        assert_eq!(
            [&report["packets_in"], &report["packets_out"]],
            [out.len(); 2]
        );
        assert_eq!(report["interrupted"], true);
    }
}
