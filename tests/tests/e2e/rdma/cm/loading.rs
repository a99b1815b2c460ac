//! The system's own librdmacm.

use std::process::Command;

use dpa_host::rdma::cm::{self, CmError};
use dpa_host::{Api, Device};
use flexio_sys::{Library, describe};

/// Runs the current test again in a process that has the system's rdma-core under an empty libflexio.
/// There it gives what [`cm::probe`] says, unless the machine has a device. `files` are put on the search path.
fn probe_in_a_child(files: &[&str]) -> Option<CmError> {
    if std::env::var_os("CM_TEST_IS_CHILD").is_some() {
        let api = Api::load().unwrap();
        let has_device = Device::names(api).is_ok_and(|names| !names.is_empty());
        return (!has_device).then(|| cm::probe(api).unwrap_err());
    }
    let directory = tempfile::tempdir().unwrap();
    let stubs = describe::FUNCTIONS
        .iter()
        .filter(|it| it.library == Library::Flexio);
    let source = String::from_iter(stubs.map(|it| format!("void {}(void) {{}}\n", it.name)));
    std::fs::write(directory.path().join("stub.c"), source).unwrap();
    files
        .iter()
        .for_each(|name| std::fs::write(directory.path().join(name), "").unwrap());
    let mut cc = Command::new(std::env::var_os("CC").unwrap_or("cc".into()));
    cc.current_dir(&directory)
        .args(["-shared", "-fPIC", "-o", "libflexio.so", "stub.c"]);
    assert!(cc.status().unwrap().success());

    let output = Command::new(std::env::current_exe().unwrap())
        .args([
            "--exact",
            "--ignored",
            std::thread::current().name().unwrap(),
        ])
        .env("CM_TEST_IS_CHILD", "1")
        .env("LD_LIBRARY_PATH", directory.path())
        .env_remove("FLEXIO_LIBRARY")
        .output()
        .unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(report.contains("ok. 1 passed"), "{report}");
    None
}

#[test]
#[ignore = "needs libibverbs1, ibverbs-providers and librdmacm1"]
fn the_real_library_loads_and_says_that_it_has_no_device() {
    if let Some(error) = probe_in_a_child(&[]) {
        assert!(matches!(error, CmError::NoDevice), "{error}");
    }
}

#[test]
#[ignore = "needs libibverbs1 and ibverbs-providers"]
fn a_library_that_does_not_load_hurts_only_rdma_cm() {
    if let Some(error) = probe_in_a_child(&["librdmacm.so.1"]) {
        let message = error.to_string();
        assert!(
            message.starts_with("cannot load librdmacm.so.1: tried")
                && message.contains("install librdmacm"),
            "{message}"
        );
    }
}
