//! `build`, and the examples. `.ci/install` also builds the projects that `new` makes.

use std::fs;
use std::path::Path;
use std::process::Command;

use dpa_image::Image;

use crate::libraries::repository;
use crate::support::{Dir, Outcome, finish};

/// The least that passes the checks. It has a warning.
const PROGRAM: &str = r##"#![cfg_attr(
    target_os = "none", // Only there.
    no_std, no_main
)]
#[used]
#[unsafe(link_section = ".dpa.manifest")]
static MANIFEST: [u8; 35] = *b"{\"kind\":\"handler\",\"name\":\"handle\"}\n";

#[unsafe(no_mangle)]
#[unsafe(link_section = ".text.dpa_entry.handle")]
extern "C" fn handle(idle: u64) {
    core::hint::black_box(&mut [0_u8; if cfg!(feature = "deep") { 9000 } else { 8 }]);
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    loop {}
}
"##;

/// This workspace's target directory, where `core` has been built already.
fn target_dir() -> &'static Path {
    Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap()
}

fn command(dir: &Dir, args: &str) -> Command {
    let mut command = dir.command(&format!("build {args}"));
    command.env("CARGO_TARGET_DIR", target_dir());
    command
}

fn build(dir: &Dir, args: &str) -> Outcome {
    finish(&mut command(dir, args))
}

/// Writes a crate with one program, in `path`.
fn write_crate(dir: &Dir, path: &str, name: &str, source: &str) {
    fs::create_dir_all(dir.path(path).join("src")).unwrap();
    let manifest =
        format!("package = {{ name = '{name}', edition = '2024' }}\nfeatures.deep = []\n");
    dir.write(&format!("{path}/Cargo.toml"), manifest);
    dir.write(&format!("{path}/src/main.rs"), source);
}

fn program_names(outcome: Outcome) -> Vec<String> {
    let report = outcome.ok().json();
    let programs = report["programs"].as_array().unwrap().iter();
    programs
        .map(|program| program["name"].as_str().unwrap().into())
        .collect()
}

#[test]
fn a_bare_crate_is_built_with_its_warnings_and_its_failures_exit_1() {
    let dir = Dir::new();
    write_crate(&dir, "bare", "bare-crate", PROGRAM);
    build(&dir, "bare --out-dir out --offline")
        .ok()
        .says("unused variable: `idle`")
        .prints("Built out/bare-crate.elf\n  handler handle: ");
    let image = Image::read(dir.path("out/bare-crate.elf")).unwrap();
    assert!(image.symbol("handle").is_some());

    let report = finish(command(&dir, "--json").current_dir(dir.path("bare/src")))
        .ok()
        .json();
    let path = target_dir().join("dpa/bare-crate.elf");
    assert_eq!(report["passed"], true);
    assert_eq!(report["programs"][0]["path"].as_str(), path.to_str());
    assert_eq!(report["programs"][0]["entry_points"][0]["name"], "handle");
    assert!(fs::read(path).unwrap() == dir.read("out/bare-crate.elf"));

    let report = build(&dir, "bare --out-dir out --features deep --json")
        .exits(1)
        .says("`bare-crate` cannot run on the card\n")
        .json();
    assert_eq!(report["passed"], false);
    assert!(
        report["errors"][0]
            .as_str()
            .unwrap()
            .contains("bytes of stack")
    );
    assert!(!dir.path("out/bare-crate.elf").exists());

    dir.write("bare/src/main.rs", PROGRAM.replace("loop {}", "1"));
    build(&dir, "bare").exits(1).says("mismatched types");
}

#[test]
fn a_directory_chooses_among_a_workspaces_device_crates() {
    let dir = Dir::new();
    dir.write(
        "Cargo.toml",
        "workspace = { resolver = '3', members = ['devices/*', 'host'] }",
    );
    write_crate(&dir, "devices/a", "device-a", PROGRAM);
    write_crate(&dir, "devices/b", "device-b", PROGRAM);
    write_crate(&dir, "host", "host", "// Not #![no_std].\nfn main() {}");
    for (args, expected) in [
        ("", &["device-a", "device-b"][..]),
        ("host/src", &["device-a", "device-b"]),
        ("devices/a", &["device-a"]),
        ("devices/b/src", &["device-b"]),
        ("devices --bin device-b", &["device-b"]),
    ] {
        let built = build(&dir, &format!("{args} --json --out-dir out"));
        assert_eq!(program_names(built), expected, "{args}");
    }
    build(&dir, "--bin host").refused("no program `host`; it has: device-a, device-b");

    fs::create_dir(dir.path("devices/b/src/bin")).unwrap();
    dir.write("devices/b/src/bin/device-a.rs", PROGRAM);
    build(&dir, "").refused("two device crates have a program `device-a`");
}

#[test]
fn a_directory_without_a_device_crate_is_refused() {
    let dir = Dir::new();
    build(&dir, "").refused("there is no Cargo.toml in");
    build(&dir, "absent").refused("cannot enter absent");
    write_crate(&dir, "host", "host", "fn main() {}");
    build(&dir, "host").refused("has `no_std` programs");
    dir.write("host/Cargo.toml", "[package");
    build(&dir, "host").exits(2).says("Cargo.toml:1");
}

fn example_names() -> Vec<String> {
    let files = fs::read_dir(repository("device-examples/src/bin")).unwrap();
    let stem = |file: fs::DirEntry| {
        file.path()
            .file_stem()
            .unwrap()
            .to_str()
            .unwrap()
            .to_owned()
    };
    let mut names: Vec<_> = files.map(|file| stem(file.unwrap())).collect();
    names.sort();
    names
}

#[test]
fn every_example_fits_the_stack_in_a_debug_build_and_runs() {
    let dir = Dir::new();
    let mut build = command(&dir, "--debug --json --out-dir .");
    let built = finish(build.arg(repository("device-examples")));
    // It moves an array of 1 KiB by value, and unoptimised code makes a copy for each move.
    let built = built.says("rdma-allreduce: unoptimised, it would overflow");
    assert_eq!(
        built.stderr.matches("optimised lightly").count(),
        1,
        "{}",
        built.stderr
    );
    assert_eq!(program_names(built), example_names());

    for name in ["reflector", "responder", "vxlan", "nat"] {
        let run = |app: &str| {
            dir.run(&format!("run {app} --generate 50 --json"))
                .ok()
                .json()
        };
        let (optimised, debug) = (run(name), run(&format!("{name}.elf")));
        assert_eq!([&optimised["packets_out"], &debug["packets_out"]], [50, 50]);
    }
    dir.run("call hello.elf add 40 2").ok().prints("42");
}

#[test]
fn every_example_runs_or_names_a_command_that_starts_it() {
    let dir = Dir::new();
    for name in example_names() {
        let outcome = dir.run(&format!("run {name} --generate 1"));
        if outcome.status == Some(0) {
            continue;
        }
        let message = outcome.exits(2).stderr;
        let command = message.split('`').nth(1).expect(&message);
        match command.strip_prefix("host-loader ") {
            Some(args) => drop(dir.run(args).ok()),
            // The tests of `host-examples` run these without arguments.
            None => {
                assert_eq!(command, format!("cargo run -p host-examples --bin {name}"));
                assert!(repository(&format!("host-examples/src/bin/{name}.rs")).exists());
            }
        }
    }
}

#[test]
#[ignore = "needs clang"]
fn c_sources_leave_no_path_of_the_builder() {
    let dir = Dir::new();
    let mut build = command(&dir, "--out-dir .");
    finish(build.arg(repository("c-sdk/walk/leaf"))).ok();
    let image = Image::read(dir.path("echo-leaf.elf")).unwrap();
    let text = String::from_utf8_lossy(image.bytes());
    let root = repository("").canonicalize().unwrap();
    assert!(!text.contains(root.to_str().unwrap()));
    assert!(text.contains("./c-sdk/walk/leaf") && text.contains("/crates/dpa-cc/include"));
}
