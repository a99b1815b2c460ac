//! `doctor`, on the simulator and on libraries that stand in for a machine's.

use std::process::Command;

use flexio_sys::describe::FUNCTIONS;
use serde_json::Value;

use crate::support::{Dir, Outcome, finish};

fn check<'a>(checks: &'a Value, name: &str) -> &'a Value {
    let found = checks
        .as_array()
        .unwrap()
        .iter()
        .find(|check| check["name"] == name);
    found.unwrap_or_else(|| panic!("no {name} in {checks:#}"))
}

#[track_caller]
fn assert_check(checks: &Value, name: &str, outcome: &str, words: &str) {
    let check = check(checks, name);
    assert!(
        check["outcome"] == outcome && check.to_string().contains(words),
        "{check:#}"
    );
}

/// Two devices behind FlexIO `RELEASE`. The first is an InfiniBand ConnectX-7 whose firmware refuses every image,
/// and the second does not open. Release 25.07 destroys no app.
const MACHINE: &str = r#"
#include <errno.h>
#include <stdint.h>
#include <stdio.h>
static char *devices[] = { "card_0", "card_1", 0 };
void *ibv_get_device_list(int *count) { *count = 2; return devices; }
char *ibv_get_device_name(char *device) { return device; }
void *mlx5dv_open_device(char *device) { errno = EPERM; return device == devices[0] ? device : 0; }
int ibv_query_port(void *context, char port, char *out) { out[0] = 4; out[46] = 1; return 0; }
int flexio_hw_model_id_get(void) { return 1; }
int flexio_version_set(uint64_t version) { return version > RELEASE; }
int flexio_app_create(uint64_t **attr, void **out) { *out = devices; return -(attr[0][0] > RELEASE); }
int flexio_app_destroy(void) { return -(RELEASE == 0x19070000); }
int flexio_process_create(void) {
        puts("a warning on standard output");
    fputs("\033[1;31mFailed to create process. Status is 0x3, syndrome 0x775dd0.\033[0m\n", stderr);
    return -1;
}
"#;

/// Runs the command on [`MACHINE`], whose other functions all give 0.
fn on_machine(release: u32, args: &str) -> Outcome {
    let dir = Dir::new();
    let others = FUNCTIONS
        .iter()
        .filter(|function| !function.optional || function.name == "flexio_hw_rpc");
    let others = others.filter(|function| !MACHINE.contains(&format!("{}(", function.name)));
    let others: String = others
        .map(|function| format!("long {}(void) {{ return 0; }}\n", function.name))
        .collect();
    dir.write(
        "machine.c",
        format!("#define RELEASE {release}\n{MACHINE}{others}"),
    );
    let cc = std::env::var_os("CC").unwrap_or("cc".into());
    finish(&mut dir.tool(cc, "-shared -fPIC -o libflexio.so machine.c")).ok();
    for name in ["libibverbs.so.1", "libmlx5.so.1"] {
        std::os::unix::fs::symlink("libflexio.so", dir.path(name)).unwrap();
    }
    finish(with_flexio(&dir, args).env("LD_LIBRARY_PATH", dir.path("")))
}

fn with_flexio(dir: &Dir, args: &str) -> Command {
    let mut command = dir.command(args);
    command.env("FLEXIO_LIBRARY", dir.path("libflexio.so"));
    command
}

#[test]
fn the_simulator_is_healthy() {
    let report = Dir::new().run("doctor --simulator --json").ok().json();
    assert_check(&report["system"], "flexio", "passed", "release 25.01");
    for (name, words) in [
        ("model", "BlueField-3"),
        ("link", "Ethernet, up"),
        ("switch", "seems to manage"),
        ("rdma", "on the scalable function"),
        ("process", "made"),
        ("thread", "made"),
    ] {
        assert_check(&report["devices"][0]["checks"], name, "passed", words);
    }
}

#[test]
fn a_function_without_execution_units_gets_a_process_and_no_thread() {
    let report = Dir::new()
        .run("doctor --simulator --json --defect no-partition")
        .exits(1)
        .json();
    assert_check(&report["devices"][0]["checks"], "process", "passed", "made");
    assert_check(
        &report["devices"][0]["checks"],
        "thread",
        "failed",
        "dpaeumgmt partition create",
    );
}

#[test]
fn without_libflexio_it_says_what_to_install_and_goes_on() {
    let outcome = finish(&mut with_flexio(&Dir::new(), "doctor")).exits(1);
    outcome
        .prints("cannot load libflexio.so")
        .prints("flexio-sdk")
        .prints("privilege")
        .prints("devices");
}

#[test]
fn each_device_gets_its_own_diagnosis() {
    let report = on_machine(0x1a04_0000, "doctor --json").exits(1).json();
    assert_check(&report["system"], "libraries", "passed", "/libflexio.so");
    assert_check(
        &report["system"],
        "flexio",
        "passed",
        "release 26.04, used as 25.01",
    );
    assert_check(&report["system"], "devices", "passed", "card_0, card_1");
    let [first, second] = [0, 1].map(|index| &report["devices"][index]["checks"]);
    assert_check(first, "model", "passed", "ConnectX-7");
    assert_check(first, "link", "warning", "LINK_TYPE_P1=2");
    assert_check(first, "process", "failed", "Only a physical function");
    assert_eq!(
        check(first, "process")["library_output"][0],
        "Failed to create process. Status is 0x3, syndrome 0x775dd0."
    );
    assert_check(first, "process", "failed", "a warning on standard output");
    assert_check(first, "thread", "skipped", "process");
    assert_check(second, "open", "failed", "Run as root");
    on_machine(0x1a04_0000, "doctor --device card_2").refused("there are: card_0, card_1");
}

#[test]
fn an_older_library_is_refused_with_both_versions() {
    let words = "libflexio is 24.10, and FlexIO 25.01 (DOCA 2.10) or later is needed";
    on_machine(0x180a_0000, "doctor").exits(1).prints(words);
    on_machine(0x180a_0000, "run reflector --device card_0 --match all")
        .exits(1)
        .says(words);
}

#[test]
fn an_object_that_will_not_be_destroyed_is_a_warning() {
    let report = on_machine(0x1907_0000, "doctor --json").json();
    assert_check(
        &report["system"],
        "flexio",
        "warning",
        "flexio_app_destroy failed",
    );
}

#[test]
fn other_commands_give_the_same_remedies() {
    let run =
        |flags| on_machine(0x1901_0000, &format!("run reflector --match all {flags}")).exits(1);
    run("--device card_1")
        .says("mlx5dv_open_device failed")
        .says("help: For too little privilege: Run as root");
    run("--device card_0")
        .says("flexio_process_create failed")
        .says("--link dpacc")
        .says("--signature");
    run("--device card_0 --resources machine.c").says("no flexio_resources_create");
    on_machine(0x1901_0000, "call hello add 1 2 --device card_0")
        .exits(1)
        .says("--link dpacc");
    on_machine(0x1901_0000, "selftest --device card_1")
        .exits(1)
        .says("Run as root");
    on_machine(0x1901_0000, "selftest --device card_0")
        .exits(1)
        .prints("on the card")
        .prints("Only a physical function");
}

#[test]
fn the_librarys_warnings_stay_out_of_the_json() {
    let failure =
        |command| on_machine(0x1901_0000, &format!("{command} --device card_0 --json")).exits(1);
    let call = failure("call hello add 1 2").says("a warning on standard output");
    assert!(call.json()["error"].is_string());
    assert_eq!(
        failure("run reflector --match all")
            .says("a warning on standard output")
            .text(),
        ""
    );
    assert_eq!(failure("selftest").json()["passed"], false);
}
