//! The simulator as shared libraries, under programs that take it for a card.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{env, fs};

use rustix::process::Signal;
use serde_json::json;

use crate::frames::{frames, parse, pcap, reflected};
use crate::images;
use crate::support::{Dir, Outcome, assert_includes, finish, shared, signal};

const ON_CARD: &str = "--device mlx5_0 --match all";

/// Cargo puts no hash in a shared library's name, so a test that builds the libraries replaces
/// the very files that other tests use.
static LIBRARY_FILES: Mutex<()> = Mutex::new(());

pub(crate) fn lock_library_files() -> MutexGuard<'static, ()> {
    LIBRARY_FILES.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A directory with the libraries in it, as `cargo xtask build-sim-libs` leaves them.
pub(crate) fn with_libraries() -> Dir {
    let _files = lock_library_files();
    let dir = Dir::new();
    let core = env::current_exe().unwrap().with_file_name("libdpasim.so");
    let fronts = fs::read_dir(dpasim::FRONT_DIRECTORY).unwrap();
    for library in fronts.map(|entry| entry.unwrap().path()).chain([core]) {
        let name = library.file_name().unwrap().to_str().unwrap();
        fs::copy(&library, dir.path(name)).unwrap();
    }
    dir
}

/// `settings` are words such as `SEED=1`, for `DPA_SIM_SEED`.
pub(crate) fn variables(settings: &str) -> impl Iterator<Item = (String, &str)> {
    settings
        .split_whitespace()
        .filter_map(|it| it.split_once('='))
        .map(|(name, value)| (format!("DPA_SIM_{name}"), value))
}

pub(crate) fn over(dir: &Dir, mut command: Command, settings: &str) -> Command {
    command
        .envs(variables(settings))
        .env("LD_LIBRARY_PATH", dir.path(""))
        .env_remove("FLEXIO_LIBRARY");
    command
}

fn run(dir: &Dir, app: &str, settings: &str) -> Outcome {
    finish(&mut over(
        dir,
        dir.command(&format!("run {app} {ON_CARD}")),
        settings,
    ))
}

pub(crate) fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

pub(crate) fn cc(dir: &Dir, args: &str) -> Command {
    dir.tool(
        env::var_os("CC").unwrap_or("cc".into()),
        &format!("-Wall -Werror -o host {args}"),
    )
}

#[test]
fn the_reflector_runs_as_on_a_card_until_either_signal() {
    let (dir, sent) = (with_libraries(), frames((0..6000).map(|it| 60 + it % 1400)));
    dir.write("in.pcap", pcap(&sent));
    for settings in ["END_SIGNAL=INT", "END_SIGNAL=TERM SEED=7"] {
        let settings = format!("INPUT=in.pcap OUTPUT=out.pcap {settings}");
        let outcome = run(&dir, "reflector --json", &settings).ok();
        let expected = json!({"backend": "simulator", "packets_in": 6000, "packets_out": 6000, "interrupted": true});
        assert_includes(&outcome.json(), &expected);
        assert_eq!(parse(&dir.read("out.pcap")), reflected(&sent));
        // Whatever teardown left behind or did out of order would be told here too.
        let told: Vec<_> = outcome
            .stderr
            .lines()
            .filter(|it| it.starts_with("dpa-sim"))
            .collect();
        assert_eq!(
            told,
            [
                "dpa-sim: on a simulated card, 6000 frames in, 6000 out, 0 dropped by the NIC, 0 findings"
            ]
        );
    }
}

#[test]
fn variables_allow_findings_and_set_the_watchdog() {
    let dir = with_libraries();
    let run = |settings| {
        run(
            &dir,
            "reflector",
            &format!("GENERATE=9 END_SIGNAL=INT {settings}"),
        )
    };
    run("WATCHDOG=1e-6").exits(1).says("[watchdog]");
    let outcome = run("WATCHDOG=1e-6 ALLOW=misaligned,watchdog").ok();
    let outcome = outcome.says("dpa-sim: allowed: misaligned 0 times");
    assert!(!outcome.says("9 out").stderr.contains("watchdog 0 times"));
    run("WATCHDOG=off").ok();
    run("ALLOW=deadlock")
        .exits(2)
        .says("DPA_SIM_ALLOW: `deadlock` cannot be forgiven");
}

#[test]
fn the_selftest_passes_as_on_a_card() {
    let dir = with_libraries();
    let command = dir.command("selftest --device mlx5_0");
    let outcome = finish(&mut over(&dir, command, "")).ok();
    let outcome = outcome
        .says("on a simulated card")
        .prints("on the simulator");
    outcome.prints("24 steps passed. That says nothing of a card");
}

#[test]
fn a_signal_in_the_midst_of_traffic_tears_down_cleanly() {
    let dir = with_libraries();
    let command = dir.command(&format!(
        "run reflector {ON_CARD} --threads 4 --interval 0.05"
    ));
    let mut command = over(&dir, command, "GENERATE=1000000000000 FLOWS=64 SEED=3");
    // Naming libflexio alone must bring in the other two, and not the system's.
    command
        .env_remove("LD_LIBRARY_PATH")
        .env("FLEXIO_LIBRARY", dir.path("libflexio.so"));
    let mut child = command.spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.as_mut().unwrap())
        .lines()
        .map(Result::unwrap);
    assert!(lines.any(|line| line.contains("frames in") && !line.contains(" 0 frames in")));
    signal(&child, Signal::TERM);
    Outcome::of(child).ok().says(" 0 findings");
}

#[test]
fn a_capture_is_replayed_at_its_own_pace() {
    let dir = with_libraries();
    dir.write("in.pcap", pcap(&crate::time::slow_capture()));
    run(
        &dir,
        "pacer",
        "INPUT=in.pcap REPLAY=1 OUTPUT=out.pcap END_SIGNAL=INT",
    )
    .ok();
    assert_eq!(
        crate::time::offsets(&dir.read("out.pcap")),
        [0, 100, 200, 300, 400]
    );
}

#[test]
fn findings_are_printed_with_their_lines() {
    let dir = with_libraries();
    dir.write("a.elf", images::without_fences());
    let outcome = run(&dir, "a.elf", "GENERATE=10 DEBUG_INFO=a.elf END_SIGNAL=INT");
    outcome
        .exits(1)
        .says("dpa-sim: [unfenced-")
        .says("/device-rt/src/");
}

#[test]
fn a_bad_setting_is_named_and_spares_the_files() {
    let dir = with_libraries();
    dir.write("in.pcap", pcap(&frames([64])));
    dir.write("text", "no capture");
    for (settings, cause) in [
        ("SEED=x", "DPA_SIM_SEED is \"x\""),
        ("GENERATE=1 SIZE=10", "from 54 to 65535"),
        ("RATE=5", "needs DPA_SIM_GENERATE"),
        ("SIDE=left", "not arm or host"),
        ("RELEASE=26.07", "not a release from 25.01 to 26.04"),
        ("GENERATE=1 INPUT=in.pcap", "only one of"),
        ("INPUT=absent OUTPUT=text", "DPA_SIM_INPUT: absent"),
        ("INPUT=text OUTPUT=in.pcap", "not a pcap"),
        ("INPUT=in.pcap OUTPUT=./in.pcap", "never overwritten"),
        ("INPUT=in.pcap PROFILE=in.pcap", "never overwritten"),
        ("PROFILE=no/out.svg", "cannot write no/out.svg"),
        ("OUTPUT=no/out.pcap", "cannot write no/out.pcap"),
    ] {
        run(&dir, "reflector", settings).refused(cause);
    }
    assert_eq!(
        (dir.read("in.pcap"), dir.read("text")),
        (pcap(&frames([64])), b"no capture".into())
    );
}

#[test]
fn a_function_that_is_lacking_fails_by_name_and_a_finding_fails_the_program() {
    let dir = with_libraries();
    let source = "int flexio_sq_tis_destroy(void *), flexio_cq_destroy(void *);
        void *flexio_event_handler_get_thread_obj(void *), *mlx5dv_devx_umem_reg(void);
        int main(int argc, char **argv) {
            if (argc > 1) flexio_cq_destroy(argv);
            if (mlx5dv_devx_umem_reg()) return 9;
            return flexio_sq_tis_destroy(0) == -1 && !flexio_event_handler_get_thread_obj(0) ? 0 : 9;
        }";
    dir.write("host.c", source);
    finish(&mut over(
        &dir,
        cc(&dir, "host.c -L. -lflexio libmlx5.so.1 -Wl,-rpath-link,."),
        "",
    ))
    .ok();
    let host = |args| finish(&mut over(&dir, dir.tool(dir.path("host"), args), ""));
    let lacking = "flexio_sq_tis_destroy: the simulator does not have this function";
    let outcome = host("")
        .ok()
        .says(lacking)
        .says("flexio_event_handler_get_thread_obj: ");
    outcome.says("mlx5dv_devx_umem_reg: ");
    host("misuse").exits(1).says("[bad-handle]");
}

#[test]
#[ignore = "needs ../shared"]
fn libflexio_has_every_function_of_the_vendors_header() {
    let layouts = fs::read(shared("reference/host-layouts.json")).unwrap();
    let layouts: serde_json::Value = serde_json::from_slice(&layouts).unwrap();
    let names = layouts["flexio"]["25.01.2608"]["functions"]
        .as_object()
        .unwrap()
        .keys();
    assert_eq!(names.len(), 100);
    let uses = names.map(|name| format!("void {name}(void), (*use_{name})(void) = {name};\n"));
    let dir = with_libraries();
    dir.write(
        "host.c",
        uses.collect::<String>() + "int main(void) { return 0; }",
    );
    finish(&mut cc(&dir, "host.c -L. -lflexio -Wl,-rpath-link,.")).ok();
}

#[test]
#[ignore = "needs libibverbs-dev"]
fn a_c_program_registers_a_dma_buf_by_the_rules_of_rdma_core() {
    let source = r#"
        #define _GNU_SOURCE
        #include <assert.h>
        #include <infiniband/verbs.h>
        #include <sys/mman.h>
        #include <unistd.h>
        int main(void) {
            struct ibv_device **devices = ibv_get_device_list(NULL);
            struct ibv_context *context = ibv_open_device(devices[0]);
            struct ibv_pd *pd = ibv_alloc_pd(context);
            int fd = memfd_create("gpu", 0);
            assert(ftruncate(fd, 8192) == 0);
            assert(!ibv_reg_dmabuf_mr(pd, 64, 64, 128, fd, 0) && errno == EINVAL);
            assert(!ibv_reg_dmabuf_mr(pd, 64, 64, 64, fd, IBV_ACCESS_MW_BIND) && errno == EINVAL);
            assert(!ibv_reg_dmabuf_mr(pd, 64, 64, 64, -1, 0) && errno == EBADF);
            struct ibv_mr *mr = ibv_reg_dmabuf_mr(pd, 4160, 128, 0x70040, fd, IBV_ACCESS_LOCAL_WRITE);
            assert(mr && mr->addr == (void *)4160 && mr->length == 128 && mr->pd == pd);
            ibv_free_device_list(devices);
            return ibv_dereg_mr(mr) || ibv_dealloc_pd(pd) || ibv_close_device(context);
        }"#;
    let dir = with_libraries();
    dir.write("host.c", source);
    // The system's library, so the symbol's version is the real one.
    finish(&mut cc(&dir, "host.c -libverbs")).ok();
    finish(&mut over(&dir, dir.tool(dir.path("host"), ""), "")).ok();
}

#[test]
#[ignore = "needs librdmacm-dev"]
fn a_c_program_that_was_linked_against_librdmacm_connects_two_threads() {
    let dir = with_libraries();
    let mut link = cc(&dir, "-pthread");
    let source = repository("host-loader/tests/cli/cm.c");
    finish(link.arg(source).args(["-lrdmacm", "-libverbs"])).ok();
    let host = dir.tool(dir.path("host"), "");
    let outcome = finish(&mut over(&dir, host, "SIDE=host DEVICES=2")).ok();
    assert_eq!(
        outcome.text(),
        "mlx5_0 got hello from queue pair 7\nmlx5_1 got welcome from queue pair 9\nboth have disconnected\n"
    );
}

#[test]
fn frames_wait_for_a_program_that_is_slow_to_start() {
    let dir = with_libraries();
    let command = dir.command(&format!("run reflector {ON_CARD}"));
    let mut child = over(&dir, command, "GDB=0 GENERATE=50 END_SIGNAL=INT")
        .spawn()
        .unwrap();
    // Waiting for gdb holds the program up after its rules for sending, and before those for receiving.
    let address = crate::debugger::announced_address(&mut child);
    std::thread::sleep(std::time::Duration::from_millis(600));
    drop(std::net::TcpStream::connect(address).unwrap());
    Outcome::of(child).ok().says("50 frames in, 50 out");
}

#[test]
fn doctor_finds_the_scalable_function_through_sysfs() {
    let dir = with_libraries();
    let doctor = |settings| {
        finish(&mut over(
            &dir,
            dir.command("doctor --device mlx5_0"),
            settings,
        ))
    };
    doctor("")
        .prints("on the scalable function mlx5_1")
        .prints("seems to manage");
    doctor("CHIP=cx8")
        .prints("ConnectX-8")
        .prints("on this function")
        .prints("need no rules");
}
