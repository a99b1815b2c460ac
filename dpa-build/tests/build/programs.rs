//! Choosing, building and checking programs.

use std::process::Command;
use std::{env, fs, thread};

use dpa_build::{Build, Chip, Error, Program};
use dpa_image::Image;

use crate::project::{Project, target_dir};

fn settings(program: &Program) -> Vec<u8> {
    let image = Image::read(&program.path).unwrap();
    image
        .loaded_bytes(image.symbol("VALUE").unwrap().address, 3)
        .unwrap()
        .to_vec()
}

#[test]
fn each_program_gets_only_its_own_features() {
    let project = Project::new();
    let programs = project.build().run().unwrap();
    assert_eq!(programs[0].path, project.path("out/first.elf"));
    assert_eq!(
        programs.iter().map(settings).collect::<Vec<_>>(),
        [[0, 0, 0], [1, 0, 0]]
    );

    let error = project.build().programs(["third"]).run().unwrap_err();
    assert_eq!(
        error.to_string(),
        "device has no program `third`; it has: first, second"
    );
}

#[test]
fn builds_that_run_together_each_get_their_own_image() {
    let project = Project::new();
    let first = |out: &str| {
        project
            .build()
            .programs(["first"])
            .out_dir(project.path(out))
    };
    let builds = [
        (first("a"), [0, 0, 0]),
        (first("b").features(["extra"]), [0, 1, 0]),
        (first("c").env("SETTING", "1"), [0, 0, 1]),
    ];
    thread::scope(|scope| {
        for (build, expected) in &builds {
            scope.spawn(move || assert_eq!(settings(&build.run().unwrap()[0]), expected));
        }
    });
}

#[test]
fn crates_of_one_name_in_two_workspaces_are_not_confused() {
    let projects = [Project::new(), Project::new()];
    projects[0].write("src/stack size.rs", "const STACK: usize = 3000;");
    let stacks = projects.each_ref().map(|project| {
        let programs = project.build().programs(["first"]).run().unwrap();
        programs[0].report.entry_points[0].stack.bytes / 100
    });
    assert_eq!(stacks, [30, 10]);
}

#[test]
fn a_failed_check_fails_the_build_and_leaves_no_old_image() {
    let project = Project::new();
    let build = project.build().programs(["first"]);
    build.run().unwrap();
    project.write("src/stack size.rs", "const STACK: usize = 9000;");
    let error = build.run().unwrap_err();
    assert!(
        error.to_string().contains("error: `handle` needs 90"),
        "{error}"
    );
    assert!(!project.path("out/first.elf").exists());

    assert!(!build.allow_faults().run().unwrap()[0].report.passed());
    assert!(project.path("out/first.elf").exists());
}

#[test]
#[ignore = "needs clippy"]
fn clippy_denies_warnings() {
    let project = Project::new();
    project.build().clippy().unwrap();
    project.write("src/stack size.rs", "const STACK: usize = 1 * 1000;");
    assert!(matches!(project.build().clippy(), Err(Error::Tool { .. })));
}

/// Runs itself as a build script would be run, by an outer build whose settings would all break
/// the inner one.
#[test]
fn a_build_script_is_shielded_and_watches_its_sources() {
    if let Some(dir) = env::var_os("DEVICE_CRATE") {
        Build::at(dir)
            .programs(["first"])
            .run_in_build_script()
            .unwrap();
        return;
    }
    let project = Project::new();
    let float = "#[unsafe(no_mangle)] #[unsafe(link_section = \".text.dpa_entry.half\")]
        extern \"C\" fn half(x: f32) -> f32 { x / 3.0 }";
    project.write(
        "src/stack size.rs",
        &format!("const STACK: usize = 8; {float}"),
    );
    let out_dir = target_dir().join("debug/build/dpa-build-test/out");
    let output = Command::new(env::current_exe().unwrap())
        .args(["--nocapture", "--quiet", "a_build_script_is_shielded"])
        .env("DEVICE_CRATE", project.path(""))
        .env("OUT_DIR", &out_dir)
        .env("TARGET", "x86_64-unknown-linux-gnu")
        .env("CARGO_TARGET_DIR", project.path("wrong"))
        .envs(["RUSTFLAGS", "CARGO_ENCODED_RUSTFLAGS"].map(|name| (name, "--no-such-flag")))
        .envs(["RUSTC_WRAPPER", "RUSTC_WORKSPACE_WRAPPER"].map(|name| (name, "false")))
        .env("CARGO_PROFILE_RELEASE_OVERFLOW_CHECKS", "nonsense")
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    assert!(out_dir.join("first.elf").exists() && !project.path("wrong").exists());
    fs::remove_dir_all(out_dir.parent().unwrap()).unwrap();

    let printed = String::from_utf8(output.stdout).unwrap();
    assert!(
        printed.contains("cargo::warning=first: `half` uses floating point"),
        "{printed}"
    );
    let watched = printed
        .lines()
        .filter_map(|line| line.strip_prefix("cargo::rerun-if-changed="));
    let watched: Vec<_> = watched
        .map(|path| fs::canonicalize(path).unwrap())
        .collect();
    let sources = [
        "Cargo.lock",
        "Cargo.toml",
        "src/bin",
        "src/stack size.rs",
        "src/bin/first.rs",
    ];
    assert_eq!(watched.len(), sources.len(), "{watched:?}");
    assert!(
        sources
            .iter()
            .all(|name| watched.contains(&project.path(name))),
        "{watched:?}"
    );
}

#[test]
fn a_build_for_one_chip_is_marked_for_it_and_may_use_its_instructions() {
    let project = Project::new();
    let build = Build::at(concat!(env!("CARGO_MANIFEST_DIR"), "/../device-examples"))
        .programs(["flow-counter"]);
    let build = build
        .chip(Chip::ConnectX8)
        .out_dir(project.path("out"))
        .target_dir(target_dir());
    let image = Image::read(&build.run().unwrap()[0].path).unwrap();
    assert_eq!(image.chip(), Some(Chip::ConnectX8));
    let elsewhere = image.check_for(Chip::BlueField3, &[]).to_string();
    assert!(elsewhere.contains("Zba"), "{elsewhere}");
}
