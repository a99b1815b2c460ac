//! `--gdb` and `--core`, with the real gdb.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Child;

use rustix::process::Signal;

use crate::images;
use crate::support::{Dir, Outcome, finish, signal};

const SOURCE: &str = include_str!("../../../device-examples/src/bin/reflector.rs");

/// Starts a run that waits for gdb, and gives the address that it names.
fn waiting(dir: &Dir, args: &str) -> (Child, String) {
    let mut child = dir.command(&format!("run {args} --gdb 0")).spawn().unwrap();
    let address = announced_address(&mut child);
    (child, address)
}

pub(crate) fn announced_address(child: &mut Child) -> String {
    let mut note = String::new();
    let mut stderr = BufReader::with_capacity(1, child.stderr.as_mut().unwrap());
    stderr.read_line(&mut note).unwrap();
    let address = note.split_once("target remote ").expect(&note).1;
    let address = address.trim_end().trim_end_matches('\'').to_owned();
    assert!(address.starts_with("127.0.0.1:"), "{address}");
    address
}

/// What gdb prints for a script of these lines. It must reach the end.
fn gdb(dir: &Dir, files: &str, script: &str) -> String {
    dir.write("script", script);
    // What the simulator prints comes on gdb's standard error.
    let line = format!("gdb-multiarch -nx -batch -x script {files} 2>&1");
    let outcome = finish(dir.tool("sh", "-c").arg(line)).ok();
    outcome.text().to_owned()
}

fn debug(dir: &Dir, args: &str, script: &str) -> (String, Outcome) {
    let (child, address) = waiting(dir, args);
    let text = gdb(dir, "", &format!("target remote {address}\n{script}\n"));
    (text, Outcome::of(child))
}

#[track_caller]
fn assert_in_order(text: &str, pieces: &[&str]) {
    pieces.iter().fold(text, |rest, piece| {
        let found = rest.split_once(piece);
        found
            .unwrap_or_else(|| panic!("{piece:?} is not in its place in:\n{text}"))
            .1
    });
}

fn swapping_line() -> String {
    let index = SOURCE.lines().position(|it| it.contains("swap_macs"));
    format!("reflector.rs:{}\n", index.unwrap() + 1)
}

#[test]
#[ignore = "needs gdb-multiarch"]
fn gdb_stops_in_the_embedded_reflector_and_prints_a_variable() {
    let script = "break reflector::reflector::{closure#0}\ncontinue\nbacktrace\n\
        print frame.len\ndelete\ncontinue";
    let (text, run) = debug(&Dir::new(), "reflector --size 123", script);
    let line = swapping_line();
    assert_in_order(
        &text,
        &[
            "hit Breakpoint 1",
            &line,
            "port.rs:",
            "$1 = 123",
            "exited normally",
        ],
    );
    assert_eq!(run.ok().prints("1,000 out").stderr, "");
}

#[test]
#[ignore = "needs gdb-multiarch"]
fn in_a_debug_build_gdb_stops_at_any_line_and_steps_by_lines() {
    let dir = Dir::new();
    let examples = concat!(env!("CARGO_MANIFEST_DIR"), "/../device-examples");
    let build = dpa_build::Build::at(examples).programs(["reflector"]);
    build.unoptimised().out_dir(dir.path("")).run().unwrap();
    let line = swapping_line();
    let script = format!(
        "source reflector.gdb\nbreak {line}condition 1 frame.len > 0\ncontinue\nprint frame.len\ndelete\nnext\nframe\ncontinue"
    );
    let (text, run) = debug(&dir, "reflector.elf --size 123", &script);
    assert_in_order(
        &text,
        &[&line, "$1 = 123", "frame.send()", "exited normally"],
    );
    run.ok().prints("1,000 out");
}

#[test]
#[ignore = "needs gdb-multiarch"]
fn stops_and_steps_change_nothing_in_a_harsh_run() {
    let (dir, args) = (
        Dir::new(),
        "reflector --threads 3 --flows 9 --seed 5 --json",
    );
    let script = "break reflector::reflector\nignore 1 20\ncontinue\ninfo threads\ndelete\n\
        monitor time\nshell sleep 0.1\nmonitor time\nstepi 300\nnext\nstep\nthread apply all backtrace\ndetach";
    let (text, run) = debug(&dir, args, script);
    assert_in_order(
        &text,
        &[
            "Target Id",
            "(reflector), ",
            "(reflector), ",
            "(reflector), ",
            "of virtual time",
        ],
    );
    let times: Vec<_> = text
        .lines()
        .filter(|it| it.contains("of virtual time"))
        .collect();
    assert!(
        matches!(times[..], [first, second] if first == second),
        "{text}"
    );
    assert_eq!(run.ok().json(), dir.run(&format!("run {args}")).ok().json());
}

#[test]
#[ignore = "needs gdb-multiarch"]
fn gdb_changes_registers_and_memory_and_can_kill() {
    let script = "break reflector::reflector\ncontinue\ndelete\nset language c\nmonitor time\n\
        set $gp = 0x1234\nset $at = (long *)($sp - 512)\nset *$at = 0x5678\n\
        stepi\nmonitor time\nprint/x $gp\nx/gx $at\nkill";
    let (text, run) = debug(&Dir::new(), "reflector", script);
    assert_in_order(&text, &["$1 = 0x1234", "0x0000000000005678"]);
    let retired = text
        .lines()
        .filter_map(|it| it.split_once("of virtual time, "));
    let retired: Vec<u64> = retired
        .map(|it| it.1.split(' ').next().unwrap().parse().unwrap())
        .collect();
    assert_eq!(retired[1], retired[0] + 1);
    run.exits(1);
}

#[test]
#[ignore = "needs gdb-multiarch"]
fn a_finding_stops_in_gdb_and_so_does_the_core_dump() {
    let dir = Dir::new();
    dir.write("a.elf", images::without_fences());
    let script = "set language c\ncontinue\nwhile $_isvoid($_exitcode)\nbacktrace\ncontinue\nend";
    let (text, run) = debug(&dir, "a.elf --core crash", script);
    assert_in_order(
        &text,
        &[
            "[unfenced-doorbell]",
            "SIGABRT",
            "flexio_hw_rpc",
            "exited with code",
        ],
    );
    run.exits(1).says("the core dump is in crash.");

    let core = dir
        .names()
        .into_iter()
        .find(|it| it.ends_with(".core"))
        .unwrap();
    let text = gdb(
        &dir,
        &format!("a.elf {core}"),
        "backtrace\ninfo threads\nx/gx $sp\n",
    );
    assert_in_order(&text, &["SIGABRT", "#0", "#1", "flexio_hw_rpc"]);
}

/// Sends one packet of gdb's protocol, and gives the answer.
fn ask(stream: &mut TcpStream, packet: &str) -> String {
    let checksum = packet.bytes().fold(0, u8::wrapping_add);
    write!(stream, "${packet}#{checksum:02x}").unwrap();
    answer(stream)
}

fn answer(stream: &mut TcpStream) -> String {
    let mut text = Vec::new();
    BufReader::with_capacity(1, &mut *stream)
        .read_until(b'#', &mut text)
        .unwrap();
    stream.read_exact(&mut [0; 2]).unwrap();
    String::from_utf8(text).unwrap()
}

#[test]
fn a_running_card_can_be_interrupted_and_goes_on_when_gdb_is_lost() {
    let dir = Dir::new();
    let (child, address) = waiting(&dir, "reflector --generate 1000000000000");
    let mut stream = TcpStream::connect(&address).unwrap();
    assert!(ask(&mut stream, "?").contains("$T05thread:"));
    assert!(ask(&mut stream, "m10,8").contains("$E"));
    assert!(ask(&mut stream, "M40000000,1:00").contains("$E"));
    assert!(TcpStream::connect(&address).is_err());
    stream.write_all(b"$vCont;c#a8").unwrap();
    stream.write_all(&[3]).unwrap();
    assert!(answer(&mut stream).contains("$T02thread:"));
    drop(stream);
    signal(&child, Signal::INT);
    Outcome::of(child).ok().prints("(interrupted)");
}

#[test]
fn ctrl_c_ends_the_wait_for_gdb_and_a_busy_port_is_refused() {
    let dir = Dir::new();
    let (child, _) = waiting(&dir, "reflector");
    signal(&child, Signal::INT);
    Outcome::of(child).ok().prints("(interrupted)");

    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port();
    dir.run(&format!("run reflector --gdb {port}"))
        .refused("cannot listen for gdb");
}
