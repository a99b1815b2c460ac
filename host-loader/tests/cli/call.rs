//! `host-loader call`.

use serde_json::json;

use crate::images;
use crate::support::{Dir, assert_includes};

const SIGNATURE: &str = "add(a: u64, b: u64) -> u64";

#[test]
fn the_result_goes_to_standard_output_and_the_log_to_standard_error() {
    let dir = Dir::new();
    let outcome = dir.run("call hello add 40 2").ok();
    assert_eq!(outcome.says("adding 40 and 2").text(), "42\n");
    let outcome = dir.run("call hello add 0xffffffff00000000 7 --seed 3").ok();
    assert_eq!(outcome.text(), "18446744069414584327\n");
}

#[test]
fn json_is_one_object() {
    let outcome = Dir::new().run("call hello add 40 2 --json").ok();
    let expected = json!({"backend": "simulator", "function": "add", "result": 42, "error": null, "findings": [], "allowed": {}});
    assert_eq!(outcome.says("adding").json(), expected);
}

#[test]
fn a_wrong_name_lists_the_functions() {
    let dir = Dir::new();
    dir.run("call hello sub 40 2").refused(SIGNATURE);
    dir.run("call hello __dpa_control").refused(SIGNATURE);
    dir.run("call reflector add").refused("no function to call");
}

#[test]
fn wrong_arguments_name_the_signature() {
    for (arguments, cause) in [
        ("", "takes 2 arguments, not 0"),
        ("1 2 3", "takes 2 arguments, not 3"),
        ("1 two", "`b` of"),
        ("-1 2", "out of range"),
        ("0x10000000000000000 2", "is not a u64"),
    ] {
        let outcome = Dir::new().run(&format!("call hello add {arguments}"));
        outcome.says(SIGNATURE).refused(cause);
    }
}

#[test]
fn a_function_that_takes_more_than_values_is_refused() {
    let dir = Dir::new();
    dir.write("slices.elf", images::adding_slices());
    dir.run("call slices.elf add 1 2").refused("a host program");
}

#[test]
fn a_fault_is_a_failure() {
    let dir = Dir::new();
    dir.write("faulty.elf", images::adding_with_a_fault());
    let outcome = dir.run("call faulty.elf add 1 2").exits(1);
    assert_eq!(outcome.says("the device process died").text(), "");
    let report = dir.run("call faulty.elf add 1 2 --json").exits(1).json();
    assert_includes(&report, &json!({"result": null}));
    assert_eq!(report["findings"].as_array().unwrap().len(), 1);
}

#[test]
fn a_missing_card_is_not_replaced_by_the_simulator() {
    let outcome = Dir::new().run("call hello add 40 2 --device no-such-card");
    assert_ne!(outcome.status, Some(0));
    assert_eq!(outcome.says("error:").text(), "");
}
