//! Choosing, building and checking programs.

use std::thread;

use dpa_build::{Chip, Error, Program};
use dpa_image::Image;

use crate::project::Project;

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

#[test]
fn a_build_for_one_chip_is_marked_for_it_and_may_use_its_instructions() {
    let project = Project::new();
    project.write(
        "src/stack size.rs",
        "const STACK: usize = 8;
        #[unsafe(no_mangle)] #[unsafe(link_section = \".text.dpa_entry.index\")]
        extern \"C\" fn index(base: usize, index: usize) -> usize { base + 8 * index }",
    );
    let build = project.build().programs(["first"]).chip(Chip::ConnectX8);
    let image = Image::read(&build.run().unwrap()[0].path).unwrap();
    assert_eq!(image.chip(), Some(Chip::ConnectX8));
    let elsewhere = image.check_for(Chip::BlueField3, &[]).to_string();
    assert!(elsewhere.contains("Zba"), "{elsewhere}");
}
