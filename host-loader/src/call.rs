//! `host-loader call`: runs one RPC, with the types that the manifest gives.

use anyhow::{Context, Result, bail, ensure};
use dpa_abi::manifest::Kind;
use dpa_host::{Api, Device, Program};
use dpa_image::manifest::{EntryPoint, Manifest};
use dpa_sim::{Finding, Simulator};
use serde::Serialize;
use serde_json::Value;

use crate::app::{App, AppArg};
use crate::estimate::{self, EstimateArgs, Estimated, Setting};
use crate::exit::{self, Status};
use crate::heap::HeapArgs;
use crate::loading::LoadArgs;
use crate::logs::LogArgs;
use crate::simulated::{Allowed, CardArgs};
use crate::terminal;
use crate::text::count;

#[derive(clap::Args)]
#[command(after_help = "\
Integers are decimal or 0x hexadecimal; arrays and structs are JSON. An array of 4, 6 or 16 bytes may also be
an IPv4, MAC or IPv6 address. The result goes to standard output, and the program's log and any estimate to standard error.

Examples:
  host-loader call hello add 40 2
  host-loader call my.elf look_up 192.0.2.1 --device mlx5_0")]
pub(crate) struct Args {
    #[command(flatten)]
    app: AppArg,
    /// The #[rpc] function; `inspect` lists them
    function: String,
    /// One for each of its parameters
    #[arg(value_name = "ARG", allow_negative_numbers = true)]
    arguments: Vec<String>,
    /// Run on this card, such as mlx5_0, instead of the simulator
    #[arg(long, value_name = "NAME")]
    device: Option<String>,
    /// The simulator's seed
    #[arg(long, value_name = "N", default_value_t, conflicts_with = "device")]
    seed: u64,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    logs: LogArgs,
    #[command(flatten)]
    load: LoadArgs,
    #[command(flatten)]
    heap: HeapArgs,
    #[command(flatten)]
    card: CardArgs,
    #[command(flatten)]
    estimate: EstimateArgs,
}

#[derive(Serialize)]
struct Report<'a> {
    backend: &'static str,
    function: &'a str,
    /// Null if the function returns nothing, or failed.
    result: Option<Value>,
    error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    findings: Option<Vec<Finding>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    allowed: Option<Allowed>,
    #[serde(skip_serializing_if = "Option::is_none")]
    estimate: Option<Estimated>,
}

pub(crate) fn run(args: &Args) -> Result<Status> {
    let app = args.app.load()?;
    let manifest = app.manifest()?;
    let function = choose(&app.name, &manifest, &args.function)?;
    let arguments = encode(function, &args.arguments)?;

    let (device, simulator) = open(args, &app)?;
    let outcome = call(
        args,
        (&device, simulator.as_ref()),
        &app,
        function,
        &arguments,
    );
    let causes = outcome.as_ref().err().map(exit::causes).unwrap_or_default();
    let (result, error) = match outcome {
        Ok(result) => (result, None),
        Err(error) if Status::of(&error) == Status::Fault => (None, Some(format!("{error:#}"))),
        Err(error) => return Err(error),
    };
    let estimated = simulator.as_ref().filter(|_| error.is_none());
    let card = args.card.config(args.seed)?;
    let report = Report {
        estimate: estimated.and_then(|it| estimate::of(it, &card, Setting::default())),
        backend: match simulator {
            Some(_) => "simulator",
            None => crate::simulated::backend(device.api()),
        },
        function: &function.name,
        result,
        error,
        findings: simulator.as_ref().map(Simulator::findings),
        allowed: simulator.as_ref().map(|it| Allowed(it.stats().allowed)),
    };

    match &report.result {
        _ if args.json => terminal::json(&report)?,
        Some(result) => terminal::out(result)?,
        None => {}
    }
    if let Some(estimate) = report.estimate.filter(|_| !args.json) {
        terminal::err(estimate.lines().join("\n"));
    }
    let allowed = report.allowed.filter(|_| !args.json);
    allowed
        .iter()
        .flat_map(Allowed::line)
        .for_each(terminal::err);
    let findings = report.findings.iter().flatten().map(Finding::to_string);
    let failures: Vec<String> = findings.chain(report.error).collect();
    failures.iter().for_each(|failure| terminal::error(failure));
    terminal::help(&exit::remedies(&causes));
    Ok(Status::fine_if(failures.is_empty()))
}

fn choose<'m>(app: &str, manifest: &'m Manifest, name: &str) -> Result<&'m EntryPoint> {
    let functions = &manifest.functions;
    if let Some(function) = functions.iter().find(|function| function.name == name) {
        return Ok(function);
    }
    ensure!(!functions.is_empty(), "{app} has no function to call");
    let signatures: Vec<String> = functions.iter().map(EntryPoint::to_string).collect();
    bail!(
        "{app} has no function called {name}; it has: {}",
        signatures.join("; ")
    )
}

fn encode(function: &EntryPoint, texts: &[String]) -> Result<Vec<Vec<u8>>> {
    let mut layouts = Vec::new();
    for input in function.inputs() {
        let Some(layout) = input.layout.as_ref().filter(|_| input.is(Kind::VALUE)) else {
            bail!(
                "`{function}` needs a host program: `call` supplies only plain values, and not `{}`",
                input.name
            );
        };
        layouts.push((&input.name, layout));
    }
    ensure!(
        layouts.len() == texts.len(),
        "`{function}` takes {}, not {}",
        count(layouts.len() as u64, "argument"),
        texts.len()
    );
    let encoded = layouts.iter().zip(texts).map(|((name, layout), text)| {
        let context = || format!("`{name}` of `{function}`");
        layout.encode(text).with_context(context)
    });
    encoded.collect()
}

fn open(args: &Args, app: &App) -> Result<(Device, Option<Simulator>)> {
    if let Some(name) = &args.device {
        terminal::reserve_stdout()?;
        return Ok((Device::open(Api::load()?, name)?, None));
    }
    let mut config = args.card.config(args.seed)?;
    config.model = args.estimate.model()?;
    let simulator = Simulator::new(config)?;
    simulator.add_debug_info(app.image.bytes());
    let device = Device::open(simulator.api(), simulator.device_name())?;
    Ok((device, Some(simulator)))
}

fn call(
    args: &Args,
    (device, simulator): (&Device, Option<&Simulator>),
    app: &App,
    function: &EntryPoint,
    arguments: &[Vec<u8>],
) -> Result<Option<Value>> {
    let program = Program::load_with(device, &app.image, &args.load.config()?)
        .with_context(|| app.name.clone())?;
    args.heap.apply(&program)?;
    args.logs.apply(&program)?;
    if let Some(simulator) = simulator {
        // Enabling the logs takes a call of its own, which is no part of the function's cost.
        program.prepare_logs()?;
        simulator.restart_estimate();
    }
    let bytes = program.call_with_bytes(&function.name, arguments)?;
    let layout = function.result.as_ref().filter(|layout| layout.size() != 0);
    Ok(layout.and_then(|layout| layout.decode(&bytes)))
}
