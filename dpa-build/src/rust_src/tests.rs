//! Each route to the source, with shell scripts standing in for the tools.

use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use tempfile::TempDir;

use super::*;

/// A machine with a toolchain that lacks the source, an empty cache, and only `tools` on its PATH.
struct Machine(TempDir);

const RUSTC: &str =
    r#"case $1 in --print) echo "$ROOT/sysroot";; *) echo 'rustc 1.2.3 (x)';; esac"#;
const RUSTUP: &str = r#"install_into "$ROOT/sysroot""#;
const MICROMAMBA: &str = r#"while [ "$1" != --prefix ]; do shift; done; install_into "$2""#;

impl Machine {
    fn with(tools: &[(&str, &str)]) -> Self {
        let root = tempfile::tempdir().unwrap();
        for (name, body) in tools.iter().chain(&[("rustc", RUSTC)]) {
            let script = format!(
                "#!/bin/sh\nPATH=/usr/bin:/bin\n\
                 install_into() {{ mkdir -p \"$1/{LIBRARY}\" && touch \"$1/{LIBRARY}/Cargo.lock\"; }}\n\
                 [ {name} = rustc ] || echo \"{name} $*\" >> \"$ROOT/calls\"\n{body}\n"
            );
            let path = root.path().join(name);
            fs::write(&path, script).unwrap();
            fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
        }
        Self(root)
    }

    /// This test program again, to run `locate` in the machine's environment.
    fn command(&self) -> Command {
        let mut command = Command::new(env::current_exe().unwrap());
        command
            .args(["--exact", "rust_src::tests::child", "--nocapture"])
            .env_clear();
        command.envs(["ROOT", "PATH", "HOME"].map(|name| (name, self.0.path())));
        command
    }

    fn calls(&self) -> Vec<String> {
        let calls = fs::read_to_string(self.0.path().join("calls")).unwrap_or_default();
        calls.lines().map(String::from).collect()
    }
}

fn printed(command: &mut Command) -> String {
    String::from_utf8(command.output().unwrap().stdout).unwrap()
}

/// The other tests' child process. Run by itself, it checks the real machine.
#[test]
fn child() {
    let output = match env::var_os("AT_TERMINAL") {
        Some(_) => Output::Terminal,
        None => Output::BuildScript,
    };
    let outcome = locate(output, env::var_os("OFFLINE").is_some());
    println!("{outcome:?}");
    assert!(outcome.unwrap().join("Cargo.lock").exists());
}

/// One test, because a script cannot be run while another thread's child holds it open to write.
#[test]
fn each_route_is_taken_in_turn() {
    let conda = Machine::with(&[("micromamba", MICROMAMBA), ("rustup", RUSTUP)]);
    for variable in ["CARGO_NET_OFFLINE", "OFFLINE"] {
        let offline = printed(conda.command().env(variable, "true"));
        assert!(
            offline.contains("offline; run `rustup component add rust-src`"),
            "{offline}"
        );
    }
    assert!(conda.calls().is_empty());

    // Builds that start together fetch once, and say so once.
    let children = [(); 4].map(|()| conda.command().stdout(Stdio::piped()).spawn().unwrap());
    let outputs = children
        .map(|child| child.wait_with_output().unwrap().stdout)
        .concat();
    let outputs = String::from_utf8(outputs).unwrap();
    assert_eq!(
        outputs
            .matches("cargo::warning=rust-src 1.2.3 was fetched from conda-forge into")
            .count(),
        1
    );
    assert_eq!(
        outputs
            .matches(&format!(".cache/dpa-build/rust-src-1.2.3/{LIBRARY}"))
            .count(),
        4
    );
    assert!(matches!(&conda.calls()[..], [call] if call.ends_with("rust-src==1.2.3")));
    assert!(printed(conda.command().env("CARGO_NET_OFFLINE", "true")).contains("Ok("));

    let rustup = Machine::with(&[("micromamba", "exit 1"), ("rustup", RUSTUP)]);
    for _ in 0..2 {
        assert!(printed(&mut rustup.command()).contains(&format!("sysroot/{LIBRARY}")));
    }
    assert_eq!(rustup.calls()[1..], ["rustup component add rust-src"]);

    let watched = Machine::with(&[("micromamba", MICROMAMBA)]);
    let output = watched.command().env("AT_TERMINAL", "1").output().unwrap();
    let notices = String::from_utf8(output.stderr).unwrap();
    assert!(
        notices.starts_with("fetching rust-src 1.2.3 from conda-forge into"),
        "{notices}"
    );

    let bare = printed(&mut Machine::with(&[]).command());
    assert!(!bare.contains("was fetched"), "{bare}");
    assert!(
        bare.contains("fetching it did not work: cannot run rustup"),
        "{bare}"
    );
}
