//! `Api::load` and `wait`, over small C libraries built here.

use std::ffi::CStr;
use std::path::Path;
use std::ptr::null_mut;
use std::time::{Duration, Instant};

use flexio_sys::{Api, Library, LoadError, flexio_process};

use crate::sandbox::{sandboxed, stubs};

fn message() -> String {
    let message = Api::load().unwrap_err().to_string();
    assert_eq!(message.lines().count(), 1, "{message}");
    message
}

#[test]
fn a_missing_libflexio_says_where_it_was_sought() {
    const INSTALLED: &str = "/opt/mellanox/flexio/lib/libflexio.so";
    sandboxed(
        |_| {},
        |_| {
            if Path::new(INSTALLED).exists() {
                Api::load().unwrap();
                return;
            }
            let message = message();
            assert!(
                message.starts_with("cannot load libflexio.so: tried libflexio.so on the dynamic"),
                "{message}"
            );
            assert!(
                message.contains(&format!("{INSTALLED} (No such file or directory)")),
                "{message}"
            );
            assert!(message.contains("FLEXIO_LIBRARY"), "{message}");
        },
    );
}

#[test]
fn a_wrong_override_does_not_fall_back() {
    sandboxed(
        |sandbox| {
            sandbox.stub(Library::Flexio);
            let text = sandbox.directory.join("notes.txt");
            std::fs::write(&text, "not a library ".repeat(100)).unwrap();
            sandbox.child.env("FLEXIO_LIBRARY", text);
        },
        |directory| {
            let tried = format!(
                "tried {}/notes.txt (invalid ELF header);",
                directory.display()
            );
            assert!(message().contains(&tried), "{}", message());
        },
    );
}

#[test]
fn a_broken_libmlx5_is_named() {
    sandboxed(
        |sandbox| {
            sandbox.stub(Library::Flexio);
            sandbox.stub(Library::Ibverbs);
            sandbox.compile(
                "libmlx5.so.1",
                "void absent(void); void f(void) { absent(); }",
            );
        },
        |_| {
            assert!(matches!(
                Api::load(),
                Err(LoadError::NotLoaded {
                    library: Library::Mlx5,
                    ..
                })
            ));
            assert!(
                message().contains("undefined symbol: absent"),
                "{}",
                message()
            );
        },
    );
}

#[test]
fn an_old_libflexio_is_refused_with_the_release_needed() {
    sandboxed(
        |sandbox| drop(sandbox.compile("libflexio.so", "void flexio_app_create(void) {}")),
        |directory| {
            let expected =
                "libflexio.so has no flexio_version_set, so it is older than the FlexIO 25.01";
            assert!(
                message().starts_with(&format!("{}/{expected}", directory.display())),
                "{}",
                message()
            );
        },
    );
}

#[test]
fn a_missing_function_is_named() {
    sandboxed(
        |sandbox| {
            sandbox.compile(
                "libflexio.so",
                &stubs(Library::Flexio, |f| f.name != "flexio_memcpy"),
            );
            sandbox.stub_rdma_core();
        },
        |_| {
            assert!(
                message().contains("libflexio.so has no flexio_memcpy;"),
                "{}",
                message()
            )
        },
    );
}

#[test]
fn the_override_is_loaded_and_optional_functions_may_be_absent() {
    sandboxed(
        |sandbox| {
            let source = stubs(Library::Flexio, |f| {
                !f.optional || f.name == "flexio_resources_get_app_name"
            });
            let library = sandbox.compile("other.so", &source);
            sandbox.child.env("FLEXIO_LIBRARY", library);
            sandbox.stub_rdma_core();
        },
        |_| {
            let api = Api::load().unwrap();
            assert!(std::ptr::eq(api, Api::load().unwrap()));
            assert!(
                api.flexio_resources_create.is_none() && api._mlx5dv_get_export_sizes.is_none()
            );
            let optional = api.flexio_resources_get_app_name.unwrap();
            // SAFETY: each stub ignores its argument and returns a static string.
            unsafe {
                assert_eq!(
                    CStr::from_ptr((api.ibv_get_device_name)(null_mut())),
                    c"ibv_get_device_name"
                );
                assert_eq!(
                    CStr::from_ptr(optional(null_mut())),
                    c"flexio_resources_get_app_name"
                );
            }
        },
    );
}

/// A process is the two ends of a pipe, a status, and how many threads have seen the pipe ready. A
/// byte in the pipe is its new status. As libflexio does, this polls and then reads, with no lock;
/// the first thread pauses in between until a second has polled too.
const PROCESS_OVER_A_PIPE: &str = "
    #include <poll.h>
    #include <unistd.h>
    int flexio_err_handler_fd(int *process) { return process[0]; }
    int flexio_err_status_get(_Atomic int *process) {
        unsigned char status;
        if (poll(&(struct pollfd){ process[0], POLLIN }, 1, 0) != 1) return process[2];
        for (++process[3]; process[3] < 2;) usleep(100);
        if (read(process[0], &status, 1) == 1) process[2] = status;
        return process[2];
    }";

#[test]
fn wait_lets_time_pass_until_the_process_dies_and_then_wakes_every_waiter() {
    sandboxed(
        |sandbox| {
            let others = stubs(Library::Flexio, |f| !f.name.starts_with("flexio_err_"));
            sandbox.compile("libflexio.so", &(others + PROCESS_OVER_A_PIPE));
            sandbox.stub_rdma_core();
        },
        |_| {
            use std::io::Write;
            use std::os::fd::AsRawFd;

            let api = Api::load().unwrap();
            let (reader, mut writer) = std::io::pipe().unwrap();
            let mut process = [reader.as_raw_fd(), writer.as_raw_fd(), 0, 0];
            let process = process.as_mut_ptr().expose_provenance();
            // SAFETY: this is what the stub takes for a process.
            let wait =
                move |timeout_us| unsafe { (api.wait)(process as *mut flexio_process, timeout_us) };

            for timeout_us in [0, 300, 2500] {
                let start = Instant::now();
                assert_eq!(wait(timeout_us), 0);
                assert!(start.elapsed() >= Duration::from_micros(timeout_us));
            }
            let (died, deaths) = std::sync::mpsc::channel();
            for died in [died.clone(), died] {
                std::thread::spawn(move || {
                    while wait(1000) == 0 {}
                    died.send(())
                });
            }
            writer.write_all(&[130]).unwrap();
            for _ in 0..2 {
                deaths
                    .recv_timeout(Duration::from_secs(60))
                    .expect("a waiter hangs");
            }
            assert_eq!(
                wait(u64::MAX),
                1,
                "the event is consumed, but the process is still dead"
            );
        },
    );
}
