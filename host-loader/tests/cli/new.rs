//! `new`: what it writes and what it refuses. `.ci/install` builds and runs such projects.

use std::fs;
use std::path::Path;

use serde_json::Value;

use crate::support::{Dir, finish};

const CRATES: [&str; 10] = [
    "device-rt",
    "device-rt-macros",
    "dpa-abi",
    "dpa-build",
    "dpa-harness",
    "dpa-host",
    "dpa-image",
    "dpa-sim",
    "dpa-wire",
    "flexio-sys",
];

/// The project's crates, as cargo reads them.
fn packages(dir: &Dir, project: &str) -> Vec<Value> {
    let mut cargo = dir.tool(env!("CARGO"), "metadata --no-deps --format-version 1");
    let metadata = finish(cargo.current_dir(dir.path(project))).ok().json();
    metadata["packages"].as_array().unwrap().clone()
}

fn runtime_of(packages: &[Value]) -> &Value {
    let dependencies = packages.iter().flat_map(|p| p["dependencies"].as_array());
    let mut dependencies = dependencies.flatten();
    dependencies.find(|d| d["name"] == "device-rt").unwrap()
}

#[test]
fn a_project_is_named_after_its_directory_and_points_at_this_checkout() {
    let dir = Dir::new();
    finish(dir.command("new").arg("a/My Service")).ok();
    let packages = packages(&dir, "a/My Service");
    let mut names: Vec<_> = packages
        .iter()
        .map(|p| p["name"].as_str().unwrap())
        .collect();
    names.sort_unstable();
    assert_eq!(
        names,
        ["my-service", "my-service-device", "my-service-shared"]
    );
    let runtime = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("device-rt");
    assert_eq!(
        runtime_of(&packages)["path"].as_str(),
        runtime.canonicalize().unwrap().to_str()
    );
}

#[test]
fn another_sdk_can_be_named() {
    let dir = Dir::new();
    fs::create_dir(dir.path("my repo")).unwrap();
    let url = format!("file://{}", dir.path("my%20repo").display());
    finish(dir.command("new g --rev v1 --git").arg(&url)).ok();
    let source = format!("git+{url}?rev=v1");
    assert_eq!(runtime_of(&packages(&dir, "g"))["source"], source);

    let root = "it's \"unpacked\"";
    let package = |name| format!("{root}/{name}-{}", env!("CARGO_PKG_VERSION"));
    for name in CRATES {
        let package = package(name);
        let manifest = format!("package.name = '{name}'\nlib.path = 'lib.rs'");
        fs::create_dir_all(dir.path(&package)).unwrap();
        dir.write(&format!("{package}/Cargo.toml"), manifest);
        dir.write(&format!("{package}/Cargo.toml.orig"), "");
    }
    finish(dir.command("new p --sdk").arg(root)).ok();
    assert_eq!(
        runtime_of(&packages(&dir, "p"))["path"].as_str(),
        dir.path(&package("device-rt"))
            .canonicalize()
            .unwrap()
            .to_str()
    );

    fs::remove_dir_all(dir.path(&package("flexio-sys"))).unwrap();
    finish(dir.command("new q --sdk").arg(root)).refused("flexio-sys is not in");
}

#[test]
fn nothing_is_overwritten() {
    let dir = Dir::new();
    fs::create_dir(dir.path(".git")).unwrap();
    dir.run("new . --name here").ok();
    dir.write("README.md", "mine");
    dir.run("new . --name here").refused("not empty");
    dir.run("new README.md").refused("Not a directory");
    assert_eq!(dir.read("README.md"), b"mine");
}

#[test]
fn a_refusal_leaves_nothing_behind() {
    let dir = Dir::new();
    dir.run("new 2fast").refused("--name");
    dir.run("new x --name a\"b").refused("--name");
    dir.run("new dpa_host").refused("uses the name");
    dir.run("new x --sdk gone").refused("cannot open gone");
    dir.run("new x --sdk .").refused("device-rt is not in");
    let gone = format!("file://{}", dir.path("gone").display());
    finish(dir.command("new x --git").arg(gone)).refused("no repository");
    assert_eq!(dir.names(), [""; 0]);
}
