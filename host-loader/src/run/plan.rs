//! What a handler needs, worked out from its manifest before anything is loaded, and the threads that follow.

use anyhow::{Context, Result, bail, ensure};
use dpa_abi::manifest::Kind;
use dpa_host::{Affinity, AppConfig, PortConfig, Program, Thread, ThreadConfig};
use dpa_image::manifest::{EntryPoint, Manifest, Parameter};

use super::args::{Args, Ports};
use crate::app::App;
use crate::text::count;

pub(super) struct Plan<'a> {
    pub(super) app: &'a App,
    pub(super) handler: String,
    /// Whether the handler has a port that frames can be steered to.
    pub(super) receives: bool,
    ports: &'a Ports,
    config: PortConfig,
    pub(super) load: AppConfig,
    supplies: Vec<(String, Supply)>,
}

enum Supply {
    Port,
    Ports,
    Value(Vec<u8>),
}

impl<'a> Plan<'a> {
    pub(super) fn new(app: &'a App, args: &'a Args) -> Result<Self> {
        let name = &app.name;
        let manifest = app.image.manifest().with_context(|| name.clone())?.with_context(|| {
            format!("{name} has no manifest: it was not built with device-rt, and needs a host program of its own")
        })?;
        let handler = choose(name, &manifest, args.handler.as_deref())?;
        for (position, (key, _)) in args.set.iter().enumerate() {
            let is_value = handler
                .inputs()
                .any(|input| input.name == *key && input.is(Kind::VALUE));
            ensure!(is_value, "--set {key}: there is no such value in {handler}");
            ensure!(
                args.set[..position].iter().all(|earlier| earlier.0 != *key),
                "--set {key} is given twice"
            );
        }

        let (mut supplies, mut beyond) = (Vec::new(), Vec::new());
        for input in handler.inputs() {
            match supply(input, &args.set)? {
                Some(supply) => supplies.push((input.name.clone(), supply)),
                None => beyond.push(format!("`{input}`")),
            }
        }
        ensure!(
            beyond.is_empty(),
            "{} needs {}, and `run` supplies only ports and plain values: give it a host program, with dpa-host",
            handler.name,
            beyond.join(", ")
        );

        let config = args.ports.config();
        config
            .validate()
            .context("bad --ring, --mtu or other port setting")?;
        let receives = |input: &Parameter| {
            [Kind::PORT, Kind::PORTS, Kind::RECEIVE_QUEUE].map(|kind| input.is(kind))
        };
        let receives = handler.inputs().flat_map(receives).any(|is| is);
        Ok(Self {
            app,
            handler: handler.name.clone(),
            receives,
            ports: &args.ports,
            config,
            load: args.load.config()?,
            supplies,
        })
    }

    /// As in `reflector, 4 threads`.
    pub(super) fn title(&self) -> String {
        format!(
            "{}, {}",
            self.handler,
            count(self.ports.threads.into(), "thread")
        )
    }

    /// Starts one thread.
    pub(super) fn thread(&self, program: &Program, affinity: Affinity) -> dpa_host::Result<Thread> {
        let mut config = ThreadConfig::default();
        config.affinity = affinity;
        let mut thread = program.thread_with(&self.handler, config)?;
        for (name, supply) in &self.supplies {
            thread = match supply {
                Supply::Port => thread.port(name, &self.config)?,
                Supply::Ports => thread.ports(
                    name,
                    &vec![self.config.clone(); self.ports.per_slice.into()],
                )?,
                Supply::Value(bytes) => thread.bind_bytes(name, bytes)?,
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

/// `None` for what only a host program can supply.
fn supply(input: &Parameter, assignments: &[(String, String)]) -> Result<Option<Supply>> {
    if [Kind::PORT, Kind::RECEIVE_QUEUE, Kind::SEND_QUEUE]
        .into_iter()
        .any(|kind| input.is(kind))
    {
        return Ok(Some(Supply::Port));
    }
    let Some(layout) = input.layout.as_ref().filter(|_| input.is(Kind::VALUE)) else {
        return Ok(input.is(Kind::PORTS).then_some(Supply::Ports));
    };
    let bytes = match assignments.iter().find(|(name, _)| *name == input.name) {
        Some((name, text)) => layout
            .encode(text)
            .with_context(|| format!("--set {name}"))?,
        None => vec![0; layout.size()],
    };
    Ok(Some(Supply::Value(bytes)))
}
