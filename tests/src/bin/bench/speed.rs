//! How long the simulator takes, and in how much memory. These depend on the machine.

use std::ffi::OsStr;
use std::io;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use wait4::Wait4;

const FRAMES: u64 = 2_000_000;
const TRIES: usize = 5;

struct Cost {
    time: Duration,
    peak_mib: f64,
}

pub(crate) fn print(loader: &Path) -> Result<()> {
    let directory = tempfile::tempdir()?;
    let (input, output) = (
        directory.path().join("in.pcap"),
        directory.path().join("out.pcap"),
    );
    let reflector = |arguments: &[&dyn AsRef<OsStr>]| {
        let mut command = Command::new(loader);
        command.args(["run", "reflector"]).args(arguments);
        command
    };
    println!("\nThe simulator with every check on. Each line is the fastest of {TRIES} runs.\n");
    println!("| Job | Seconds | Peak MiB |\n|---|---|---|");
    for frames in [FRAMES, 10 * FRAMES] {
        measure(&mut reflector(&[
            &"--generate",
            &frames.to_string(),
            &"--output",
            &input,
        ]))?;
        let mut ours = reflector(&[&"--input", &input, &"--output", &output]);
        row(
            &format!("reflect a capture of {frames} frames of 64 bytes"),
            &mut ours,
            &output,
        )?;
        if frames == FRAMES {
            let mut theirs = Command::new("tcprewrite");
            theirs
                .args(["--enet-dmac=02:00:00:00:00:09", "-i"])
                .arg(&input)
                .arg("-o")
                .arg(&output);
            row("`tcprewrite --enet-dmac` on the same", &mut theirs, &output)?;
        }
    }
    let mut threads = reflector(&[&"--generate=1000000", &"--flows=1000", &"--threads=190"]);
    row(
        "a million frames of 1000 flows over 190 threads",
        &mut threads,
        &output,
    )
}

fn row(job: &str, command: &mut Command, output: &Path) -> Result<()> {
    let mut run = || {
        // Remove the old output first: truncating a large file takes time that is not the
        // program's.
        let _ = std::fs::remove_file(output);
        measure(command)
    };
    match (0..TRIES).map(|_| run()).collect::<Result<Vec<Cost>>>() {
        Ok(costs) => {
            let best = costs
                .iter()
                .min_by_key(|cost| cost.time)
                .expect("there was a try");
            println!(
                "| {job} | {:.2} | {:.0} |",
                best.time.as_secs_f64(),
                best.peak_mib
            );
        }
        Err(error)
            if error
                .downcast_ref::<io::Error>()
                .is_some_and(|e| e.kind() == io::ErrorKind::NotFound) =>
        {
            println!("| {job} | not installed | |");
        }
        Err(error) => return Err(error),
    }
    Ok(())
}

fn measure(command: &mut Command) -> Result<Cost> {
    let started = Instant::now();
    let usage = command
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()?
        .wait4()?;
    ensure!(usage.status.success(), "{command:?} failed");
    Ok(Cost {
        time: started.elapsed(),
        peak_mib: usage.rusage.maxrss as f64 / f64::from(1 << 20),
    })
}
