//! What a handler needs, worked out from its manifest before anything is loaded, and the threads that follow.

mod fit;
mod limits;

use std::cell::Cell;

use anyhow::{Context, Result, bail, ensure};
use dpa_abi::manifest::Kind;
use dpa_host::{Affinity, AppConfig, PortConfig, Program, Thread, ThreadConfig};
use dpa_image::manifest::{EntryPoint, Manifest, Parameter};

use self::fit::Needs;
use super::args::Args;
use super::memory::Memory;
use crate::app::App;
use crate::text::count;

/// The length of a slice, a ring or a pool that `--set` does not size.
const DEFAULT_LEN: usize = 1024;
const RECEIVERS: [Kind; 4] = [Kind::PORT, Kind::PORTS, Kind::RECEIVE_QUEUE, Kind::POOL];
const SLICES: [Kind; 6] = [
    Kind::SLICE,
    Kind::ATOMICS,
    Kind::LOCKED,
    Kind::MIXED,
    Kind::PUBLISHED,
    Kind::FLOW_TABLE,
];
const RINGS: [Kind; 2] = [Kind::FROM_HOST, Kind::TO_HOST];

pub(super) struct Plan<'a> {
    pub(super) app: &'a App,
    pub(super) handler: String,
    /// Whether the handler has a port that frames can be steered to.
    pub(super) receives: bool,
    args: &'a Args,
    entry: EntryPoint,
    config: PortConfig,
    pub(super) load: AppConfig,
    pub(super) model: Option<dpa_sim::Model>,
    supplies: Vec<(Parameter, Supply)>,
    /// Whether the memory has been checked. Later seeds reuse what the first has taken.
    is_checked: Cell<bool>,
}

enum Supply {
    Port,
    Ports,
    Pool { len: usize },
    Value(Vec<u8>),
    Slice { len: usize },
    Ring { len: usize },
}

impl<'a> Plan<'a> {
    pub(super) fn new(app: &'a App, args: &'a Args) -> Result<Self> {
        app.require_runnable()?;
        let name = &app.name;
        let manifest = app.manifest()?;
        let handler = choose(name, &manifest, args.handler.as_deref())?;
        for (position, (key, _)) in args.set.iter().enumerate() {
            let is_value = handler
                .inputs()
                .any(|input| setting(input).as_ref() == Some(key));
            ensure!(is_value, "--set {key}: there is no such value in {handler}");
            ensure!(
                args.set[..position].iter().all(|earlier| earlier.0 != *key),
                "--set {key} is given twice"
            );
        }

        let (mut supplies, mut unsupported) = (Vec::new(), Vec::new());
        for input in handler.inputs() {
            match supply(input, &args.set)? {
                Some(supply) => supplies.push((input.clone(), supply)),
                None => unsupported.push(format!("`{input}`")),
            }
        }
        ensure!(
            unsupported.is_empty(),
            "{} needs {}, and `run` supplies only ports, plain values, shared slices, flow tables and rings: give it a host program, with dpa-host",
            handler.name,
            unsupported.join(", ")
        );

        let config = args.ports.config();
        config
            .validate()
            .context("bad --ring, --mtu or other port setting")?;
        for (input, supply) in &supplies {
            if let Supply::Pool { len } = supply {
                let context = || format!("--set {}.len", input.name);
                config.validate_pool(*len).with_context(context)?;
            }
        }
        let receives = handler.inputs().any(|input| is_among(input, &RECEIVERS));
        Ok(Self {
            app,
            handler: handler.name.clone(),
            receives,
            args,
            entry: handler.clone(),
            config,
            load: args.load.config()?,
            model: args.estimate.model()?,
            supplies,
            is_checked: Cell::new(false),
        })
    }

    /// As in `reflector, 4 threads`.
    pub(super) fn title(&self) -> String {
        format!(
            "{}, {}",
            self.handler,
            count(self.args.ports.threads.into(), "thread")
        )
    }

    /// Starts every thread, with `affinities` in turn. None starts if they cannot all fit in memory.
    pub(super) fn threads(
        &self,
        program: &Program,
        affinities: &[Affinity],
        memory: &mut Memory,
    ) -> Result<Vec<Thread>> {
        let needs = Needs::of(self, program)?;
        if !self.is_checked.replace(true) {
            needs.check()?;
        }
        let affinities = affinities
            .iter()
            .cycle()
            .take(self.args.ports.threads.into());
        let start = |(index, &affinity)| {
            (self.thread(program, affinity, memory)).map_err(|error| needs.explain(error, index))
        };
        affinities.enumerate().map(start).collect()
    }

    /// One for each port of a `[Port]`.
    fn port_configs(&self) -> Vec<PortConfig> {
        vec![self.config.clone(); self.args.ports.per_slice.into()]
    }

    fn thread(
        &self,
        program: &Program,
        affinity: Affinity,
        memory: &mut Memory,
    ) -> dpa_host::Result<Thread> {
        let mut config = ThreadConfig::default();
        config.affinity = affinity;
        let mut thread = program.thread_with(&self.handler, config)?;
        for (input, supply) in &self.supplies {
            let name = &input.name;
            thread = match supply {
                Supply::Port => thread.port(name, &self.config)?,
                Supply::Ports => thread.ports(name, &self.port_configs())?,
                Supply::Pool { len } => thread.pool(name, &self.config, *len)?,
                Supply::Value(bytes) => thread.bind_bytes(name, bytes)?,
                Supply::Slice { len } => memory.bind_slice(program, thread, input, *len)?,
                Supply::Ring { len } => memory.bind_ring(program, thread, input, *len)?,
            };
        }
        thread.start()
    }
}

fn choose<'m>(app: &str, manifest: &'m Manifest, wanted: Option<&str>) -> Result<&'m EntryPoint> {
    let names = |entries: &[EntryPoint]| {
        entries
            .iter()
            .map(|entry| &*entry.name)
            .collect::<Vec<_>>()
            .join(", ")
    };
    match (wanted, &manifest.handlers[..]) {
        (_, []) if manifest.functions.is_empty() => bail!("{app} has no event handler to run"),
        (_, []) => bail!(
            "{app} has no event handler to run, only RPCs: {}",
            names(&manifest.functions)
        ),
        (None, [only]) => Ok(only),
        (None, several) => bail!(
            "{app} has several handlers; choose with --handler: {}",
            names(several)
        ),
        (Some(name), all) => all
            .iter()
            .find(|handler| handler.name == name)
            .with_context(|| format!("{app} has no handler called {name}; it has: {}", names(all))),
    }
}

fn is_among(input: &Parameter, kinds: &[Kind]) -> bool {
    kinds.iter().any(|&kind| input.is(kind))
}

/// The name by which `--set` reaches a parameter, if it does.
fn setting(input: &Parameter) -> Option<String> {
    if is_among(input, &SLICES) || is_among(input, &RINGS) || input.is(Kind::POOL) {
        return Some(format!("{}.len", input.name));
    }
    input.is(Kind::VALUE).then(|| input.name.clone())
}

/// `None` for what only a host program can supply.
fn supply(input: &Parameter, assignments: &[(String, String)]) -> Result<Option<Supply>> {
    if is_among(input, &[Kind::PORT, Kind::RECEIVE_QUEUE, Kind::SEND_QUEUE]) {
        return Ok(Some(Supply::Port));
    }
    let Some(key) = setting(input) else {
        return Ok(input.is(Kind::PORTS).then_some(Supply::Ports));
    };
    let text = assignments
        .iter()
        .find(|(name, _)| *name == key)
        .map(|(_, text)| text);
    let context = || format!("--set {key}");
    if let Some(layout) = input.layout.as_ref().filter(|_| input.is(Kind::VALUE)) {
        let bytes = text.map_or_else(|| Ok(vec![0; layout.size()]), |text| layout.encode(text));
        return Ok(Some(Supply::Value(bytes.with_context(context)?)));
    }
    let len = text
        .map_or(Ok(DEFAULT_LEN), |text| text.parse())
        .with_context(context)?;
    Ok(Some(if is_among(input, &RINGS) {
        Supply::Ring { len }
    } else if input.is(Kind::POOL) {
        Supply::Pool { len }
    } else {
        Supply::Slice { len }
    }))
}
