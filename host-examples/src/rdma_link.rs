//! What the RDMA examples share: bringing up one link between a server and a client.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use dpa_host::rdma::exchange::{Client, Connection, Event, LinkId, Offer, Server};
use dpa_host::rdma::{Init, QueuePair, QueuePairConfig, ReadyToReceive, Reliable, RemoteRegion};
use dpa_host::{Device, Program, Thread, ThreadBuilder};
use dpa_sim::{Config, Simulator};

use crate::demo::{self, Card};

const PATIENCE: Duration = Duration::from_secs(10);

/// Where to run, and as which side.
#[derive(Debug, clap::Args)]
#[group(id = "link")]
pub struct Options {
    #[command(flatten)]
    card: demo::Options,
    /// Put the queue pair on this scalable function, if the device has several
    #[arg(long, value_name = "NAME", requires = "device")]
    rdma_device: Option<String>,
    /// Be the server, on this address, such as 192.0.2.1:18515. Anyone who can reach it can connect
    #[arg(
        long,
        value_name = "ADDRESS",
        requires = "device",
        conflicts_with = "connect"
    )]
    listen: Option<SocketAddr>,
    /// Be the client of the server at this address
    #[arg(long, value_name = "ADDRESS", requires = "device")]
    connect: Option<SocketAddr>,
}

/// Which end of the link a side is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It waits for the other.
    Server,
    /// It asks for the link, and ends it.
    Client,
}

/// Waits for a side's work to be over, and says what came of it.
pub type Finish = Box<dyn FnOnce(&Thread) -> Result<String>>;

/// One end, before it has a peer.
pub struct Side {
    thread: ThreadBuilder,
    link: QueuePair<Reliable, Init>,
    offer: Offer,
    peer_regions: Vec<&'static str>,
    finish: Finish,
}

/// One end whose thread runs.
struct Started {
    link: QueuePair<Reliable, ReadyToReceive>,
    thread: Thread,
    finish: Finish,
}

impl Side {
    /// Gives `thread` a queue pair for its parameter `link`.
    pub fn new(thread: ThreadBuilder, config: &QueuePairConfig, finish: Finish) -> Result<Self> {
        let link = QueuePair::new(&thread, config)?.init()?;
        let (thread, offer) = (thread.bind("link", &link)?, Offer::new(link.endpoint()));
        Ok(Self {
            thread,
            link,
            offer,
            peer_regions: Vec::new(),
            finish,
        })
    }

    /// Offers `region` to the peer, and supplies the parameter `name` with the peer's equal of it.
    #[must_use]
    pub fn swap(mut self, region: RemoteRegion, name: &'static str) -> Self {
        self.offer.regions.push(region);
        self.peer_regions.push(name);
        self
    }

    fn check(&self, theirs: &Offer) -> Result<()> {
        let sizes = |offer: &Offer| {
            offer
                .regions
                .iter()
                .map(|region| region.len)
                .collect::<Vec<_>>()
        };
        let (ours, offered) = (sizes(&self.offer), sizes(theirs));
        ensure!(
            ours == offered,
            "one side has regions of {ours:?} bytes, and the other of {offered:?}"
        );
        Ok(self.link.check(&theirs.endpoint)?)
    }

    fn start(mut self, theirs: &Offer) -> Result<Started> {
        self.check(theirs)?;
        for (name, region) in self.peer_regions.iter().zip(&theirs.regions) {
            self.thread = self.thread.bind(name, region)?;
        }
        let link = self.link.ready_to_receive(&theirs.endpoint)?;
        Ok(Started {
            link,
            thread: self.thread.start()?,
            finish: self.finish,
        })
    }

    /// Accepts the first client that fits.
    fn admit(self, server: &mut Server) -> Result<(Started, LinkId)> {
        loop {
            match server.poll(Duration::MAX)? {
                Some(Event::Request { link, offer }) => match self.check(&offer) {
                    Ok(()) => {
                        let ours = self.offer.clone();
                        let started = self.start(&offer)?;
                        server.accept(link, &ours)?;
                        return Ok((started, link));
                    }
                    Err(error) => server.refuse(link, &error.to_string()),
                },
                Some(Event::Failed { link, error }) => eprintln!("{link}: {error}"),
                _ => {}
            }
        }
    }

    fn confirm(self, client: Client) -> Result<(Started, Connection)> {
        let accepted = client.answer()?;
        Ok((self.start(accepted.offer())?, accepted.confirm()?))
    }
}

/// One end that may send.
struct Running(Thread, Finish);

impl Started {
    fn go(self) -> Result<Running> {
        // The thread keeps its queue pair.
        self.link.ready_to_send()?;
        Ok(Running(self.thread, self.finish))
    }
}

impl Running {
    fn finish(self) -> Result<String> {
        let report = (self.1)(&self.0)?;
        self.0.stop()?;
        Ok(report)
    }
}

/// Waits for the client's next step, be it to confirm or to hang up, and turns others away.
fn follow(server: &mut Server, client: LinkId) -> Result<()> {
    loop {
        match server.poll(Duration::MAX)? {
            Some(Event::Established { .. } | Event::Disconnected { .. }) => return Ok(()),
            Some(Event::Failed { link, error }) if link == client => {
                return Err(error).context("the client has failed");
            }
            Some(Event::Request { link, .. }) => server.refuse(link, "the server has a client"),
            _ => {}
        }
    }
}

/// Runs the side that `options` name or, without a card, both. `prepare` sets a side up.
pub fn run(
    options: &Options,
    elf: &[u8],
    prepare: impl Fn(&Program, Role) -> Result<Side>,
) -> Result<()> {
    if options.card.device.is_none() {
        return simulate(options.card.seed, elf, prepare);
    }
    let program = Card::open(&options.card)?.load(elf)?;
    if let Some(name) = &options.rdma_device {
        program.set_rdma_device(&Device::open(program.process().device().api(), name)?)?;
    }
    match (options.listen, options.connect) {
        (Some(address), _) => {
            let mut server = Server::bind_to(address)?;
            let side = prepare(&program, Role::Server)?;
            println!("listening on {}", server.address());
            let (started, client) = side.admit(&mut server)?;
            follow(&mut server, client)?;
            let running = started.go()?;
            follow(&mut server, client)?;
            println!("{}", running.finish()?);
        }
        (_, Some(address)) => {
            let side = prepare(&program, Role::Client)?;
            let client = Client::request(address, &side.offer, PATIENCE)?;
            let (started, _connection) = side.confirm(client)?;
            let (running, start) = (started.go()?, Instant::now());
            println!("{} in {:.1?}", running.finish()?, start.elapsed());
        }
        _ => bail!("on a card, give --listen or --connect"),
    }
    Ok(())
}

/// Takes the steps of both sides in turn.
fn simulate(seed: u64, elf: &[u8], prepare: impl Fn(&Program, Role) -> Result<Side>) -> Result<()> {
    let mut config = Config::default();
    (config.seed, config.devices) = (seed, 2);
    let simulator = Simulator::new(config)?;
    let open = |index: usize| Device::open(simulator.api(), &simulator.device_names()[index]);
    let (first, second) = (open(0)?, open(1)?);
    let cards = Card {
        device: first,
        simulator: Some(simulator),
    };
    let server_side = prepare(&cards.load(elf)?, Role::Server)?;
    let client_side = prepare(
        &Card {
            device: second,
            simulator: None,
        }
        .load(elf)?,
        Role::Client,
    )?;

    let mut server = Server::bind(0)?;
    let request = Client::request(server.address(), &client_side.offer, PATIENCE)?;
    let (server_side, client) = server_side.admit(&mut server)?;
    let (client_side, connection) = client_side.confirm(request)?;
    follow(&mut server, client)?;
    let (server_side, client_side) = (server_side.go()?, client_side.go()?);

    println!("client: {}", client_side.finish()?);
    drop(connection);
    follow(&mut server, client)?;
    println!("server: {}", server_side.finish()?);
    cards.finish()
}
