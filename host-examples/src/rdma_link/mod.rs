//! What the RDMA examples share: bringing up one link between a server and a client.

/// [`Handshake::wait_for_client`] for either kind of server. Their `Event`s are two types with the same variants.
macro_rules! wait_for_client {
    ($server:expr, $client:expr) => {
        loop {
            match $server.poll(Duration::MAX)? {
                Some(Event::Established { .. } | Event::Disconnected { .. }) => break Ok(()),
                Some(Event::Failed { link, error }) if link == $client => {
                    break Err(anyhow::Error::new(error).context("the client has failed"));
                }
                Some(Event::Request { link, .. }) => {
                    $server.refuse(link, "the server has a client")
                }
                _ => {}
            }
        }
    };
}

mod cm;
mod tcp;

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use dpa_host::rdma::exchange::LinkId;
use dpa_host::rdma::{Init, QueuePair, QueuePairConfig, ReadyToReceive, Reliable, RemoteRegion};
use dpa_host::{Api, Device, Program, Thread, ThreadBuilder};
use dpa_sim::{Config, Simulator};

use self::{cm::Cm, tcp::Tcp};
use crate::demo::{self, Card};

const TIMEOUT: Duration = Duration::from_secs(10);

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
    /// Meet through RDMA-CM rather than TCP. The address is then that of the server's RDMA interface
    #[arg(long)]
    cm: bool,
}

/// Which end of the link a side is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It waits for the other.
    Server,
    /// It asks for the link, and ends it.
    Client,
}

/// Waits for a side's thread to finish its work, and gives a line that reports the result.
pub type Finish = Box<dyn FnOnce(&Thread) -> Result<String>>;

/// One end, before it has a peer.
pub struct Side {
    thread: ThreadBuilder,
    link: QueuePair<Reliable, Init>,
    regions: Vec<RemoteRegion>,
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
        Ok(Self {
            thread: thread.bind("link", &link)?,
            link,
            regions: Vec::new(),
            peer_regions: Vec::new(),
            finish,
        })
    }

    /// Offers `region` to the peer, and supplies the parameter `name` with the peer's corresponding region.
    #[must_use]
    pub fn swap(mut self, region: RemoteRegion, name: &'static str) -> Self {
        self.regions.push(region);
        self.peer_regions.push(name);
        self
    }

    fn check(&self, theirs: &[RemoteRegion]) -> Result<()> {
        let sizes =
            |regions: &[RemoteRegion]| Vec::from_iter(regions.iter().map(|region| region.len));
        let (ours, offered) = (sizes(&self.regions), sizes(theirs));
        ensure!(
            ours == offered,
            "one side has regions of {ours:?} bytes, and the other of {offered:?}"
        );
        Ok(())
    }

    fn start(
        mut self,
        theirs: &[RemoteRegion],
        connect: impl FnOnce(
            QueuePair<Reliable, Init>,
        ) -> dpa_host::Result<QueuePair<Reliable, ReadyToReceive>>,
    ) -> Result<Started> {
        self.check(theirs)?;
        for (name, region) in self.peer_regions.iter().zip(theirs) {
            self.thread = self.thread.bind(name, region)?;
        }
        Ok(Started {
            link: connect(self.link)?,
            thread: self.thread.start()?,
            finish: self.finish,
        })
    }
}

/// One end that may send.
struct Running(Thread, Finish);

impl Started {
    fn ready_to_send(self) -> Result<Running> {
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

/// How the two sides exchange their endpoints: over TCP or RDMA-CM. The implementing type is the server.
trait Handshake: Sized {
    type Client;
    type Connection;

    /// Where `side` listens when both are simulated.
    fn simulated_address(side: &Side) -> Result<SocketAddr>;
    fn listen(program: &Program, address: SocketAddr) -> Result<Self>;
    fn address(&self) -> SocketAddr;
    /// Accepts the first client that fits.
    fn accept_client(&mut self, side: Side) -> Result<(Started, LinkId)>;
    /// Waits for the client to confirm the link or to disconnect, and refuses other clients meanwhile.
    fn wait_for_client(&mut self, client: LinkId) -> Result<()>;

    fn request(side: &Side, server: SocketAddr) -> Result<Self::Client>;
    fn confirm(side: Side, client: Self::Client) -> Result<(Started, Self::Connection)>;
}

/// Runs the side that `options` name or, without a card, both. `prepare` sets a side up.
pub fn run(
    options: &Options,
    elf: &[u8],
    prepare: impl Fn(&Program, Role) -> Result<Side>,
) -> Result<()> {
    match (&options.card.device, options.cm) {
        (Some(_), _) => run_side(Api::load()?, options, elf, prepare, |line| {
            println!("{line}")
        }),
        (None, true) => simulate::<Cm>(options.card.seed, elf, prepare),
        (None, false) => simulate::<Tcp>(options.card.seed, elf, prepare),
    }
}

/// Runs the one side that `options` name, on a device of `api`. `say` gets each line of output.
pub fn run_side(
    api: &'static Api,
    options: &Options,
    elf: &[u8],
    prepare: impl Fn(&Program, Role) -> Result<Side>,
    say: impl Fn(String),
) -> Result<()> {
    let (Some(name), Some(address)) = (&options.card.device, options.listen.or(options.connect))
    else {
        bail!("on a card, give --listen or --connect");
    };
    let card = Card {
        device: Device::open(api, name)?,
        simulator: None,
    };
    let program = card.load(elf)?;
    if let Some(name) = &options.rdma_device {
        program.set_rdma_device(&Device::open(api, name)?)?;
    }
    let role = if options.listen.is_some() {
        Role::Server
    } else {
        Role::Client
    };
    let side = prepare(&program, role)?;
    match (role, options.cm) {
        (Role::Server, true) => run_server(Cm::listen(&program, address)?, side, say),
        (Role::Server, false) => run_server(Tcp::listen(&program, address)?, side, say),
        (Role::Client, true) => run_client::<Cm>(address, side, say),
        (Role::Client, false) => run_client::<Tcp>(address, side, say),
    }
}

fn run_server(mut server: impl Handshake, side: Side, say: impl Fn(String)) -> Result<()> {
    say(format!("listening on {}", server.address()));
    let (started, client) = server.accept_client(side)?;
    server.wait_for_client(client)?;
    let running = started.ready_to_send()?;
    server.wait_for_client(client)?;
    running.finish().map(say)
}

fn run_client<M: Handshake>(server: SocketAddr, side: Side, say: impl Fn(String)) -> Result<()> {
    let client = M::request(&side, server)?;
    let (started, _connection) = M::confirm(side, client)?;
    let (running, start) = (started.ready_to_send()?, Instant::now());
    say(format!("{} in {:.1?}", running.finish()?, start.elapsed()));
    Ok(())
}

/// Takes the steps of both sides in turn.
fn simulate<M: Handshake>(
    seed: u64,
    elf: &[u8],
    prepare: impl Fn(&Program, Role) -> Result<Side>,
) -> Result<()> {
    let mut config = Config::default();
    (config.seed, config.devices) = (seed, 2);
    config.read_variables()?;
    let simulator = Simulator::new(config)?;
    let open = |index: usize| Device::open(simulator.api(), &simulator.device_names()[index]);
    let (first, second) = (open(0)?, open(1)?);
    let cards = Card {
        device: first,
        simulator: Some(simulator),
    };
    let server_program = cards.load(elf)?;
    let server_side = prepare(&server_program, Role::Server)?;
    let client_side = prepare(
        &Card {
            device: second,
            simulator: None,
        }
        .load(elf)?,
        Role::Client,
    )?;

    let mut server = M::listen(&server_program, M::simulated_address(&server_side)?)?;
    let request = M::request(&client_side, server.address())?;
    let (server_side, client) = server.accept_client(server_side)?;
    let (client_side, connection) = M::confirm(client_side, request)?;
    server.wait_for_client(client)?;
    let (server_side, client_side) = (server_side.ready_to_send()?, client_side.ready_to_send()?);

    println!("client: {}", client_side.finish()?);
    drop(connection);
    server.wait_for_client(client)?;
    println!("server: {}", server_side.finish()?);
    cards.finish()
}
