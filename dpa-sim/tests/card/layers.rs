//! The simulator's parts import only what lies beside or below them, and next to nothing of the
//! SDK.

use std::fs;
use std::path::{Path, PathBuf};

/// From the top. Every other module lies below them all.
const LAYERS: [&[&str]; 8] = [
    &["simulator"],
    &["capi"],
    &["library"],
    &["machine"],
    &["debugger"],
    &["rtos", "nic"],
    &["bus", "cpu", "board"],
    &["memory", "keys"],
];

fn files(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries
            .flat_map(|entry| files(&entry.unwrap().path()))
            .collect(),
        Err(_) => vec![path.to_owned()],
    }
}

fn first_word(text: &str) -> &str {
    let mut words = text.split(|c: char| !c.is_alphanumeric() && c != '_');
    words.next().unwrap()
}

/// A layout or a loader that both sides shared could be wrong, and no test would show it.
#[test]
fn nothing_is_shared_with_the_runtime_that_is_checked() {
    for file in files(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src")) {
        let text = fs::read_to_string(&file).unwrap();
        for (package, allowed) in [
            ("dpa_abi::", &["Chip", "text"][..]),
            ("dpa_image::", &["symbolize"]),
        ] {
            for used in text.split(package).skip(1).map(first_word) {
                assert!(allowed.contains(&used), "{file:?} uses {package}{used}");
            }
        }
    }
}

#[test]
fn no_import_points_up_and_only_the_machine_extends_itself() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let depth = |module: &str| {
        LAYERS
            .iter()
            .position(|layer| layer.contains(&module))
            .unwrap_or(LAYERS.len())
    };
    for file in files(&root)
        .into_iter()
        .filter(|file| !file.ends_with("tests.rs"))
    {
        let top = Path::new(file.strip_prefix(&root).unwrap().iter().next().unwrap());
        let (module, text) = (
            top.file_stem().unwrap().to_str().unwrap(),
            fs::read_to_string(&file).unwrap(),
        );
        assert!(
            module == "machine" || !text.contains("impl Machine"),
            "{file:?}"
        );
        for used in text.split("crate::").skip(1).map(first_word) {
            let is_across = matches!(
                (module, used),
                ("nic", "rtos" | "bus" | "cpu") | ("rtos", "nic")
            );
            assert!(
                depth(used) >= depth(module) && !is_across,
                "{file:?} uses {used}"
            );
        }
    }
}
