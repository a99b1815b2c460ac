//! Device builds that a real cargo starts from a host crate's `build.rs`.

use std::env;
use std::fs::{self, File};
use std::io::Write;
use std::process::Command;

use dpa_build::Build;
use dpa_image::Image;

use crate::project::{Project, target_dir};

/// It hands over to [`child`], so that `dpa-build` need not be compiled again for each project.
const HOST_BUILD_SCRIPT: &str = r#"
fn main() {
    let status = std::process::Command::new(env!("TEST_PROGRAM"))
        .args(["--exact", "build_script::child", "--nocapture", "--quiet"])
        .env("DEVICE_CRATE", "..")
        // Settings of the outer build that would break the device build if they reached it.
        .envs(["RUSTFLAGS", "CARGO_ENCODED_RUSTFLAGS"].map(|name| (name, "--no-such-flag")))
        .envs(["RUSTC_WRAPPER", "RUSTC_WORKSPACE_WRAPPER"].map(|name| (name, "false")))
        .env("CARGO_PROFILE_RELEASE_OVERFLOW_CHECKS", "nonsense")
        .env("CARGO_TARGET_DIR", "/dev/null")
        .status();
    assert!(status.unwrap().success());
}"#;

/// The body of the other tests' build script. Run by itself, it checks that it is no such script.
#[test]
fn child() {
    let Some(dir) = env::var_os("DEVICE_CRATE") else {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(["--exact", "build_script::child"]);
        let output = command
            .env("DEVICE_CRATE", ".")
            .env_remove("OUT_DIR")
            .output();
        let text = String::from_utf8(output.unwrap().stdout).unwrap();
        assert!(text.contains("not in a build script"), "{text}");
        return;
    };
    let build = Build::at(dir).programs(["first"]).target_dir(target_dir());
    let programs = build.run_in_build_script().unwrap();
    fs::copy(&programs[0].path, "target/first.elf").unwrap();
    let runs = File::options()
        .append(true)
        .create(true)
        .open("target/runs");
    runs.unwrap().write_all(b".").unwrap();
}

/// A device crate with a host crate in `host/`, each its own workspace.
struct Hosted {
    project: Project,
    variables: Vec<(&'static str, String)>,
}

impl Hosted {
    /// The device crate depends on the crate in `../library`, and on `dependencies`.
    fn new(name: &str, dependencies: &str) -> Self {
        let project = Project::new();
        let manifest = project.read("Cargo.toml").replace("device", name);
        project.write(
            "Cargo.toml",
            &format!("{manifest}[dependencies]\nlibrary.path = '../library'\n{dependencies}"),
        );
        project.write(
            "../library/Cargo.toml",
            "package = { name = 'library', edition = '2024' }\n",
        );
        project.write(
            "../library/src/lib.rs",
            "#![no_std] pub const TEXT: &str = \"\";",
        );
        project.write(
            "host/Cargo.toml",
            "package = { name = 'host', edition = '2024' }\n[workspace]",
        );
        project.write("host/build.rs", HOST_BUILD_SCRIPT);
        project.write("host/src/lib.rs", "");
        Self {
            project,
            variables: Vec::new(),
        }
    }

    /// Puts the values of these string expressions among the program's constants.
    fn embed(&self, expressions: &str) {
        let source = format!(
            "const STACK: usize = 8;
            const PARTS: &[&str] = &[{expressions}];
            #[unsafe(no_mangle)] #[unsafe(link_section = \".text.dpa_entry.part\")]
            extern \"C\" fn part(index: usize) -> *const u8 {{ PARTS[index].as_ptr() }}"
        );
        self.project.write("src/stack size.rs", &source);
    }

    fn cargo(&self, args: &str) -> Command {
        let mut cargo = Command::new(env!("CARGO"));
        cargo
            .args(args.split(' '))
            .current_dir(self.project.path("host"))
            .env("TEST_PROGRAM", env::current_exe().unwrap())
            .env("CARGO_TARGET_DIR", "target")
            .env("CARGO_TERM_COLOR", "never")
            .envs(self.variables.iter().cloned());
        cargo
    }

    /// Returns what cargo printed.
    #[track_caller]
    fn build(&self) -> String {
        let output = self.cargo("check --offline").output().unwrap();
        let text = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.success(), "{text}");
        text
    }

    fn image(&self) -> Vec<u8> {
        fs::read(self.project.path("host/target/first.elf")).unwrap()
    }

    /// The next build must put `text` among the image's constants, and the one after do nothing.
    #[track_caller]
    fn assert_rebuilds_with(&self, text: &str) {
        self.build();
        let image = Image::parse(self.image()).unwrap();
        let constants = String::from_utf8_lossy(image.section(".rodata").unwrap().data);
        assert!(constants.contains(text), "{text:?} is not in {constants:?}");
        let runs = self.project.read("host/target/runs");
        let printed = self.build();
        assert_eq!(self.project.read("host/target/runs"), runs, "{printed}");
    }
}

#[test]
fn changes_to_sources_variables_and_settings_rebuild_the_image() {
    let mut hosted = Hosted::new("watched", "");
    hosted.project.write("data.txt", "file-1");
    hosted.embed(&format!(
        r#"{}, {}, include_str!("../data.txt"), library::TEXT, env!("CARGO_PKG_DESCRIPTION"),
        if cfg!(debug_assertions) {{ "checked" }} else {{ "-" }}"#,
        variable("OWN"),
        // Cargo sets this for the host's build script, from which the compiler inherits it.
        variable("PROFILE"),
    ));
    hosted.assert_rebuilds_with("debug");

    for value in ["own-1", "own=2"] {
        hosted.variables = vec![("OWN", value.into())];
        hosted.assert_rebuilds_with(value);
    }
    hosted.variables.clear();
    hosted.assert_rebuilds_with("no-OWN");

    hosted.project.write("data.txt", "file-2");
    hosted.assert_rebuilds_with("file-2");

    let library = format!("#![no_std] pub const TEXT: &str = {};", variable("LIBRARY"));
    hosted.project.write("../library/src/lib.rs", &library);
    hosted.assert_rebuilds_with("no-LIBRARY");
    hosted.variables.push(("LIBRARY", "library-1".into()));
    hosted.assert_rebuilds_with("library-1");

    let manifest = hosted.project.read("Cargo.toml");
    let manifest = manifest.replace("[features]", "description = 'manifest-1'\n[features]");
    hosted.project.write("Cargo.toml", &manifest);
    hosted.assert_rebuilds_with("manifest-1");

    let config = "host/.cargo/config.toml";
    hosted
        .project
        .write(config, "profile.release.debug-assertions = false");
    assert!(hosted.build().contains("Compiling host"));
    hosted.project.write(
        config,
        "profile.release.package.watched.debug-assertions = true",
    );
    hosted.assert_rebuilds_with("checked");

    hosted.project.write("Cargo.lock", "not a lock file");
    assert!(!hosted.cargo("check").output().unwrap().status.success());
}

/// An expression for the variable's value at compile time, or `no-NAME`.
fn variable(name: &str) -> String {
    format!("match option_env!({name:?}) {{ Some(value) => value, None => \"no-{name}\" }}")
}

#[test]
fn the_inputs_of_the_device_crates_own_build_scripts_rebuild_the_image() {
    let mut hosted = Hosted::new("scripted", "");
    let library = format!("#![no_std] pub const TEXT: &str = {};", variable("SCRIPT"));
    hosted.project.write("../library/src/lib.rs", &library);
    hosted.embed("library::TEXT");
    hosted.assert_rebuilds_with("no-SCRIPT");

    // A new script, which no manifest mentions, and which names no input.
    let script = |directives: &str| {
        format!(
            r#"fn main() {{
                let file = std::fs::read_to_string("data/input.txt").unwrap();
                let variable = std::env::var("INPUT").unwrap_or_default();
                println!("cargo::rustc-env=SCRIPT={{file}}{{variable}}\n{directives}");
            }}"#
        )
    };
    hosted.project.write("../library/data/input.txt", "file-1");
    hosted.project.write("../library/build.rs", &script(""));
    hosted.assert_rebuilds_with("file-1");
    hosted.project.write("../library/data/input.txt", "file-2");
    hosted.assert_rebuilds_with("file-2");

    let directives = "cargo:rerun-if-changed=data\ncargo::rerun-if-env-changed=INPUT";
    hosted
        .project
        .write("../library/build.rs", &script(directives));
    hosted.assert_rebuilds_with("file-2");
    hosted.project.write("../library/data/input.txt", "file-3");
    hosted.assert_rebuilds_with("file-3");
    hosted.variables.push(("INPUT", "+variable".into()));
    hosted.assert_rebuilds_with("file-3+variable");
}

#[test]
#[ignore = "needs clang"]
fn c_sources_and_headers_rebuild_the_image() {
    let repository = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
    let dpa_cc = format!("[build-dependencies]\ndpa-cc.path = '{repository}/c-sdk/cc'");
    let hosted = Hosted::new("mixed", &dpa_cc);
    let write = |name, text: &str| hosted.project.write(name, text);
    // With the workspace's versions, what it has compiled for `dpa-cc` is reused.
    write(
        "Cargo.lock",
        &fs::read_to_string(format!("{repository}/Cargo.lock")).unwrap(),
    );
    write(
        "build.rs",
        r#"fn main() { dpa_cc::compile(["c/text.c"]).unwrap() }"#,
    );
    let source = r#"#include "my header.h"
        __attribute__((retain)) const char text[] = HEADER " source-1 " __FILE__;"#;
    write("c/text.c", source);
    write("c/my header.h", r#"#define HEADER "header-1""#);
    hosted.assert_rebuilds_with("header-1 source-1 c/text.c");
    write("c/my header.h", r#"#define HEADER "header-2""#);
    hosted.assert_rebuilds_with("header-2 source-1");
    write("c/text.c", &source.replace("source-1", "source-2"));
    hosted.assert_rebuilds_with("header-2 source-2");
}

#[test]
fn cargo_shows_the_device_builds_warnings_and_errors() {
    let hosted = Hosted::new("warned", "");
    let script = r#"fn main() { println!("cargo::warning=from the script"); }"#;
    hosted.project.write("../library/build.rs", script);
    hosted.project.write(
        "../library/src/lib.rs",
        "#![no_std] fn unused_function() {}",
    );
    hosted.project.write(
        "src/stack size.rs",
        "const STACK: usize = 8;
        #[unsafe(no_mangle)] #[unsafe(link_section = \".text.dpa_entry.third\")]
        extern \"C\" fn third(x: f32, idle: u8) -> f32 { x / 3.0 }",
    );
    // The second build compiles nothing, and must repeat them.
    for printed in [hosted.build(), hosted.build()] {
        for warning in [
            "unused variable: `idle`",
            "stack size.rs:3:",
            "function `unused_function` is never used",
            hosted
                .project
                .path("../library")
                .canonicalize()
                .unwrap()
                .to_str()
                .unwrap(),
            "from the script",
            "first: `third` uses floating point",
        ] {
            assert_eq!(printed.matches(warning).count(), 1, "{warning}: {printed}");
        }
    }

    hosted
        .project
        .write("src/stack size.rs", "const STACK: usize = \"\";");
    let printed = String::from_utf8(hosted.cargo("check").output().unwrap().stderr).unwrap();
    assert!(printed.contains("mismatched types"), "{printed}");
}

/// `.ci/install` compares images whose target directory and copy of `core` differ too.
#[test]
fn a_vendored_copy_elsewhere_builds_offline_to_the_same_image() {
    let [mut plain, mut vendored] = [(); 2].map(|()| {
        let hosted = Hosted::new(
            "moved",
            "byteorder = { version = '1', default-features = false }",
        );
        let script = r#"fn main() {
            let generated = std::env::var("OUT_DIR").unwrap() + "/generated.rs";
            std::fs::write(generated, "pub const FILE: &str = file!();").unwrap();
        }"#;
        hosted.project.write("../library/build.rs", script);
        hosted.project.write(
            "../library/src/lib.rs",
            r#"#![no_std] include!(concat!(env!("OUT_DIR"), "/generated.rs"));
            #[inline(never)] pub fn at(bytes: &[u8], index: usize) -> &[u8] { &bytes[index..] }"#,
        );
        hosted.project.write(
            "src/stack size.rs",
            "const STACK: usize = 8;
            #[unsafe(no_mangle)] #[unsafe(link_section = \".text.dpa_entry.read\")]
            extern \"C\" fn read(index: usize) -> u32 {
                let bytes = library::at(library::FILE.as_bytes(), index);
                <byteorder::BE as byteorder::ByteOrder>::read_u32(bytes)
            }",
        );
        hosted
    });
    // The workspace has fetched this crate already, for the examples.
    let offline = ("CARGO_NET_OFFLINE", "true".to_owned());
    plain.variables.push(offline.clone());
    plain.build();

    let mut vendor = vendored.cargo("vendor --offline --sync");
    let vendor = vendor
        .arg(vendored.project.path("Cargo.toml"))
        .output()
        .unwrap();
    assert!(vendor.status.success(), "{vendor:?}");
    let config = String::from_utf8(vendor.stdout).unwrap();
    vendored.project.write("host/.cargo/config.toml", &config);
    let cargo_home = vendored.project.path("../empty home");
    vendored.variables = vec![offline, ("CARGO_HOME", cargo_home.display().to_string())];
    vendored.build();
    assert!(!cargo_home.join("registry/cache").exists());
    assert!(plain.image() == vendored.image());

    let image = String::from_utf8_lossy(&plain.image()).into_owned();
    let rust_src = dpa_build::rust_src().unwrap();
    for dir in [
        &env::temp_dir(),
        &env::home_dir().unwrap(),
        target_dir(),
        &rust_src,
    ] {
        assert!(!image.contains(&format!("{}/", dir.display())), "{dir:?}");
    }
    for path in [
        "src/bin/first.rs",
        "/crates/library/src/lib.rs",
        "/crates/byteorder-1.",
        "/generated/library/generated.rs",
        "/rust/library/core/src",
    ] {
        assert!(image.contains(path), "{path}");
    }
}
