//! The arguments of `host-loader run`.

use std::path::PathBuf;
use std::time::Duration;

use clap::value_parser;
use dpa_host::{Match, MiniFormat, PortConfig, Spread, SwitchRules};

use crate::app::AppArg;
use crate::estimate::{EstimateArgs, Setting};
use crate::heap::HeapArgs;
use crate::loading::{LoadArgs, ResourcesArgs};
use crate::logs::LogArgs;
use crate::simulated::CardArgs;
use crate::trace::TraceArgs;
use crate::wire::generator::{MAX_FLOWS, RATES, SIZES};

/// The most threads that any chip can run at once.
const MAX_THREADS: i64 = 256;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  host-loader run reflector --generate 100000 --size 1500
  host-loader run my.elf --input in.pcap --output out.pcap
  host-loader run responder --tap tap0
  host-loader run vxlan --estimate --threads 8 --flows 1000 --generate 100000
  host-loader run reflector --device mlx5_0 --match udp-dport=7 --threads 16")]
pub(crate) struct Args {
    #[command(flatten)]
    pub(super) app: AppArg,
    /// The event handler to run, if the program has several
    #[arg(long, value_name = "NAME")]
    pub(super) handler: Option<String>,
    /// Give a value to a parameter of the handler; the others are zero. NAME.len sizes a slice, a flow table, a ring or a pool
    #[arg(long, value_name = "NAME=VALUE", value_parser = assignment)]
    pub(super) set: Vec<(String, String)>,
    /// Run on this card, such as mlx5_0, instead of the simulator
    #[arg(long, value_name = "NAME", conflicts_with = "Simulation")]
    pub(super) device: Option<String>,
    /// Stop after this long, instead of at the end of the traffic or on Ctrl-C
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    pub(super) duration: Option<Duration>,
    /// How often to report a card's counters
    #[arg(long, value_name = "SECONDS", value_parser = seconds, default_value = "1", requires = "device")]
    pub(super) interval: Duration,
    /// If the program dies, write a core dump to STEM.PID.core
    #[arg(long, value_name = "STEM")]
    pub(super) core: Option<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    pub(super) json: bool,
    #[command(flatten)]
    pub(super) ports: Ports,
    #[command(flatten)]
    pub(super) simulation: Simulation,
    #[command(flatten)]
    pub(super) card: CardArgs,
    #[command(flatten)]
    pub(super) estimate: EstimateArgs,
    #[command(flatten)]
    pub(super) logs: LogArgs,
    #[command(flatten)]
    pub(super) trace: TraceArgs,
    #[command(flatten)]
    pub(super) load: LoadArgs,
    #[command(flatten)]
    pub(super) heap: HeapArgs,
    #[command(flatten)]
    pub(super) resources: ResourcesArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Threads and ports")]
pub(super) struct Ports {
    /// The frames to steer to the program, such as udp-dport=7, dst-mac=02:00:00:00:00:01 or all; required on a card
    #[arg(long = "match", value_name = "EXPR")]
    pub(super) frames: Option<Match>,
    /// Leave these frames to the kernel, ahead of any --match of priority 2 or worse, such as ether-type=arp; may be repeated
    #[arg(long, value_name = "EXPR")]
    pub(super) leave: Vec<Match>,

    /// How many threads share the traffic
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u16).range(1..=MAX_THREADS))]
    pub(super) threads: u16,
    /// The field, or the hash, that decides a frame's thread
    #[arg(long, value_name = "FIELD", default_value = "src-ip")]
    spread: Field,
    /// How many ports each thread gets for a `[Port]` parameter
    #[arg(long = "ports", value_name = "N", default_value_t = 1, value_parser = value_parser!(u8).range(1..=64))]
    pub(super) per_slice: u8,
    /// How many frames each ring holds: a power of two from 4 to 32768
    #[arg(long, value_name = "N", default_value_t = PortConfig::default().depth)]
    ring: usize,
    /// The longest frame to receive, with its Ethernet header; longer ones are dropped
    #[arg(long, value_name = "BYTES", default_value_t = PortConfig::default().max_frame)]
    pub(super) mtu: usize,
    /// The room before each received frame for pushing headers: a multiple of 64
    #[arg(long, value_name = "BYTES", default_value_t = PortConfig::default().headroom)]
    pub(super) headroom: usize,
    /// Let the NIC compress receive completions, keeping this field of each
    #[arg(long, value_name = "FORMAT", default_value = "off")]
    cqe_compression: Compression,
    /// Have the NIC take the outer VLAN tag out of received frames
    #[arg(long)]
    strip_vlan: bool,
    /// Put the packet buffers in host memory instead of the DPA's
    #[arg(long)]
    host_buffers: bool,
    /// Whether send queues get rules in the card's switch, as they must on its Arm cores
    #[arg(long, value_name = "WHEN", default_value = "auto")]
    switch_rules: When,
    /// Write rdma-core's dump of the steering rules here
    #[arg(long, value_name = "FILE")]
    pub(super) dump_steering: Option<PathBuf>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "The simulated wire")]
pub(super) struct Simulation {
    /// Feed a pcap or pcapng capture, gzipped or not; - for standard input
    #[arg(long, value_name = "FILE", conflicts_with_all = ["generate", "size", "flows", "tap"])]
    pub(super) input: Option<PathBuf>,
    /// Have each frame of the capture arrive when its timestamp says, instead of in bursts
    #[arg(long, requires = "input")]
    pub(super) replay: bool,

    /// Have the generated frames arrive at this rate, instead of in bursts
    #[arg(long, value_name = "FRAMES_PER_SECOND", conflicts_with_all = ["input", "tap"], value_parser = rate)]
    pub(super) rate: Option<f64>,

    /// Feed N UDP frames for 192.0.2.1, port 7 [default without --input or --tap: 1000]
    #[arg(long, value_name = "N")]
    pub(super) generate: Option<u64>,
    /// The length of each generated frame
    #[arg(long, value_name = "BYTES", default_value_t = 64, value_parser = value_parser!(u16).range(SIZES))]
    pub(super) size: u16,
    /// How many clients the generated frames come from
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=i64::from(MAX_FLOWS)))]
    pub(super) flows: u32,
    /// Join the wire to this Linux TAP device, made if it is missing, until Ctrl-C
    #[arg(long, value_name = "NAME", conflicts_with_all = ["generate", "size", "flows"])]
    pub(super) tap: Option<String>,
    /// Write the sent frames as pcap, or as .pcapng or .gz by the name; - for standard output
    #[arg(long, value_name = "FILE")]
    pub(super) output: Option<PathBuf>,
    /// How many frames the wire offers at once [default: 32, and with --estimate 32 for each thread]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    burst: Option<u32>,
    /// Drop frames that find no free buffer, as a card does, instead of waiting for one
    #[arg(long)]
    pub(super) lossy: bool,
    /// How long, in virtual time, threads that never rest get to send the frames that they still have
    #[arg(long, value_name = "SECONDS", value_parser = seconds, default_value = "2")]
    pub(super) linger: Duration,

    /// 0 is gentle hardware; any other seed is a harsh and repeatable choice of timings
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub(super) seed: u64,
    /// Try N seeds from --seed on, and stop at the first that fails; not with an output, --gdb or --tap
    #[arg(long, value_name = "N", conflicts_with_all = ["tap", "output", "trace"], value_parser = value_parser!(u64).range(1..))]
    pub(super) seeds: Option<u64>,
    /// Show the work of each function and line, and write a flame graph here as SVG
    #[arg(long, value_name = "FILE", conflicts_with = "seeds")]
    pub(super) profile: Option<PathBuf>,
    /// Wait for gdb-multiarch on this port of 127.0.0.1; 0 takes a free one
    #[arg(long, value_name = "PORT", conflicts_with = "seeds")]
    pub(super) gdb: Option<u16>,
    /// How many frames to print in each direction
    #[arg(long, value_name = "N", default_value_t = 4)]
    pub(super) show: u64,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Compression {
    Off,
    Hash,
    Checksum,
    FlowTag,
    ChecksumStride,
    #[value(name = "l3l4")]
    L3L4,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Field {
    SrcIp,
    DstIp,
    SrcPort,
    DstPort,
    Rss,
    SymmetricRss,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum When {
    Auto,
    Always,
    Never,
}

impl Args {
    pub(super) fn burst(&self) -> usize {
        let (wire, threads) = (&self.simulation, u32::from(self.ports.threads));
        // An estimate is of the most that a card could take, and a load like that wakes no thread for one frame.
        let threads = match wire.input {
            _ if !self.estimate.is_wanted() || wire.lossy => 1,
            Some(_) => threads,
            None => threads.min(wire.flows),
        };
        wire.burst.unwrap_or(32 * threads) as usize
    }

    pub(super) fn setting(&self) -> Setting {
        Setting {
            threads: self.ports.threads.into(),
            has_host_buffers: self.ports.host_buffers,
        }
    }
}

impl Ports {
    pub(super) fn config(&self) -> PortConfig {
        let mut config = PortConfig::default();
        config.depth = self.ring;
        config.max_frame = self.mtu;
        config.headroom = self.headroom;
        config.strip_vlan = self.strip_vlan;
        config.in_host_memory = self.host_buffers;
        config.switch_rules = match self.switch_rules {
            When::Auto => SwitchRules::Auto,
            When::Always => SwitchRules::Always,
            When::Never => SwitchRules::Never,
        };
        config.compression = match self.cqe_compression {
            Compression::Off => None,
            Compression::Hash => Some(MiniFormat::Hash),
            Compression::Checksum => Some(MiniFormat::Checksum),
            Compression::FlowTag => Some(MiniFormat::FlowTag),
            Compression::ChecksumStride => Some(MiniFormat::ChecksumStride),
            Compression::L3L4 => Some(MiniFormat::L3L4),
        };
        config
    }

    pub(super) fn spread(&self) -> Spread {
        match self.spread {
            Field::SrcIp => Spread::SourceAddress,
            Field::DstIp => Spread::DestinationAddress,
            Field::SrcPort => Spread::SourcePort,
            Field::DstPort => Spread::DestinationPort,
            Field::Rss => Spread::Rss,
            Field::SymmetricRss => Spread::SymmetricRss,
        }
    }
}

fn assignment(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("expected NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}

fn rate(text: &str) -> Result<f64, String> {
    let rate = text.parse().ok().filter(|rate| RATES.contains(rate));
    rate.ok_or_else(|| {
        format!(
            "expected a number from {} to {}",
            RATES.start(),
            RATES.end()
        )
    })
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let time = text
        .parse()
        .ok()
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    time.filter(|time| !time.is_zero())
        .ok_or("expected a positive number of seconds")
}
