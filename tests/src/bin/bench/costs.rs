//! What programs cost on the device. The counts are exact, and the same on any machine.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use dpa_host::MiniFormat;
use dpa_sim::{Config, Simulator};
use dpa_tests::{Rig, assert_no_findings, c_reflector, costs, numbered_frame};
use log::LevelFilter;

const FRAMES: usize = 100_000;
const BURSTS: [usize; 3] = [1, 8, 32];
const COUNTS: [&str; 4] = ["instructions", "loads", "stores", "fences"];

/// Each example that receives, and the length of the frames that it gets.
const RECEIVERS: [(&str, usize); 7] = [
    ("reflector", 64),
    ("reflector", 1500),
    ("responder", 64),
    ("vxlan", 64),
    ("firewall", 64),
    ("flow-counter", 64),
    ("kv-cache", 64),
];

type Counts = [u64; COUNTS.len()];

pub(crate) fn print(loader: &Path) -> Result<()> {
    println!(
        "Instructions / loads / stores / fences a frame, over {FRAMES} frames, set-up and teardown included.\n"
    );
    println!(
        "| Program | Bytes | CQEs | Burst of 1 | Burst of 8 | Burst of 32 |\n|---|---|---|---|---|---|"
    );
    for (cqes, compression) in [("plain", "off"), ("compressed", "checksum")] {
        for (example, len) in RECEIVERS {
            let traffic = format!(
                "--generate {FRAMES} --size {len} --flows 100 --cqe-compression {compression}"
            );
            row(example, len, cqes, |burst| {
                run(loader, &format!("{example} {traffic} --burst {burst}"))
            })?;
            if (example, len) == RECEIVERS[0] {
                c_row(cqes, (compression != "off").then_some(MiniFormat::Checksum))?;
            }
        }
    }
    let sent = run(loader, &format!("generator --set count={FRAMES}"))?;
    println!("\n| Operation | Instructions |\n|---|---|");
    println!(
        "| `generator` builds and sends a frame of 64 bytes | {} |",
        each(sent)
    );
    println!(
        "| An RDMA write, posted in a batch | **{:.1}** |",
        costs::rdma_write()?
    );
    for (level, name) in [
        (LevelFilter::Info, "A log call with two integers"),
        (LevelFilter::Off, "The same, with its level off"),
    ] {
        let rig = Rig::new("logging");
        rig.program.logs().set_level(level)?;
        let cost = rig
            .program
            .function::<(u64, u32), u64>("cost")?
            .call((40, 2))?;
        println!("| {name} | **{cost}** |");
    }
    Ok(())
}

fn each(counts: Counts) -> String {
    let [instructions, loads, stores, fences] = counts.map(|count| count as f64 / FRAMES as f64);
    format!("**{instructions:.1}** / {loads:.1} / {stores:.1} / {fences:.2}")
}

fn row(
    name: &str,
    len: usize,
    cqes: &str,
    measure: impl Fn(usize) -> Result<Counts>,
) -> Result<()> {
    let cells: Vec<String> = BURSTS
        .iter()
        .map(|&burst| measure(burst).map(each))
        .collect::<Result<_>>()?;
    println!("| {name} | {len} | {cqes} | {} |", cells.join(" | "));
    Ok(())
}

fn run(loader: &Path, arguments: &str) -> Result<Counts> {
    let output = Command::new(loader)
        .args(["run", "--json"])
        .args(arguments.split(' '))
        .output()?;
    ensure!(
        output.status.success(),
        "`run {arguments}` failed: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    let report: serde_json::Value = serde_json::from_slice(&output.stdout)?;
    let mut counts = Counts::default();
    for (count, key) in counts.iter_mut().zip(COUNTS) {
        *count = report[key]
            .as_u64()
            .with_context(|| format!("the report has no `{key}`"))?;
    }
    Ok(counts)
}

fn c_row(cqes: &str, compression: Option<MiniFormat>) -> Result<()> {
    const NAME: &str = "reflector in C";
    if dpa_cc::clang(Default::default()).is_err() {
        println!("| {NAME} | 64 | {cqes} | needs clang and lld | | |");
        return Ok(());
    }
    let image = c_reflector::build(compression.is_some());
    row(NAME, 64, cqes, |burst| {
        let mut config = Config::default();
        config.burst = burst;
        let sim = Simulator::new(config)?;
        let _running = c_reflector::start(&sim, &image, compression)?;
        sim.pass(
            0,
            std::iter::repeat_n(numbered_frame(0, 64), FRAMES),
            |_| (),
        );
        assert_no_findings(&sim);
        let stats = sim.stats();
        ensure!(
            stats.frames_out == FRAMES as u64,
            "the C reflector lost frames"
        );
        Ok([
            stats.total.instructions,
            stats.total.loads,
            stats.total.stores,
            stats.total.fences,
        ])
    })
}
