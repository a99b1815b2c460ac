//! The environment variables.

use std::env;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use dpa_sim::{Config, Model, Side};
use dpa_wire::extension;
use dpa_wire::generator::{Generator, MAX_FLOWS, RATES, SIZES};

use crate::wire;

/// From 25.01 to 26.04, as `flexio_version_set` encodes them.
const RELEASES: RangeInclusive<u64> = 0x1901_0000..=0x1a04_0000;

pub(crate) struct Settings {
    pub(crate) config: Config,
    pub(crate) feed: Option<Feed>,
    pub(crate) pacing: Pacing,
    pub(crate) output: Option<PathBuf>,
    /// Sent to the process once the feed has ended and every frame has been dealt with.
    pub(crate) end_signal: Option<libc::c_int>,
    pub(crate) debug_info: Option<PathBuf>,
    pub(crate) profile: Option<PathBuf>,
    pub(crate) gdb_port: Option<u16>,
}

/// Where the frames on the first device's wire come from.
pub(crate) enum Feed {
    Capture(PathBuf),
    Generator(Generator),
    Tap(String),
}

/// When the feed's frames arrive.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Pacing {
    Bursts,
    /// When their timestamps say.
    Replay,
    /// As they come, in real time.
    Live,
}

impl Settings {
    pub(crate) fn from_environment() -> Result<Self> {
        let chip = text("DPA_SIM_CHIP").map(|name| name.parse()).transpose();
        let mut config = Config::for_chip(chip.context("DPA_SIM_CHIP")?.unwrap_or_default());
        config.windows = number("DPA_SIM_WINDOWS", 1..=2)?.unwrap_or(config.windows);
        let release = release("DPA_SIM_RELEASE")?;
        config.library_version = release.unwrap_or(*RELEASES.end());
        config.follows_version_set = release.is_none();
        config.read_variables()?;
        config.device_prefix = Some("mlx5_".to_owned());
        config.seed = number("DPA_SIM_SEED", 0..=u64::MAX)?.unwrap_or(config.seed);
        config.devices = number("DPA_SIM_DEVICES", 1..=16)?.unwrap_or(config.devices);
        config.burst = number("DPA_SIM_BURST", 1..=4096)?.unwrap_or(config.burst);
        config.lossy = choice("DPA_SIM_LOSSY", [("0", false), ("1", true)])?.unwrap_or_default();
        let estimates = choice("DPA_SIM_ESTIMATE", [("0", false), ("1", true)])?;
        config.model = estimates.unwrap_or_default().then(Model::default);
        let sides = [("arm", Side::Arm), ("host", Side::Host)];
        config.side = choice("DPA_SIM_SIDE", sides)?.unwrap_or_default();

        let sizes = *SIZES.start() as u16..=*SIZES.end() as u16;
        let size = number("DPA_SIM_SIZE", sizes)?.unwrap_or(64);
        let flows = number("DPA_SIM_FLOWS", 1..=MAX_FLOWS)?.unwrap_or(1);
        let rate = number("DPA_SIM_RATE", RATES)?;
        let replay = choice("DPA_SIM_REPLAY", [("0", false), ("1", true)])?.unwrap_or_default();
        let linger = number("DPA_SIM_LINGER", 0.001..=1e6)?;
        config.linger = linger.map_or(config.linger, Duration::from_secs_f64);
        let feeds = [
            path("DPA_SIM_INPUT").map(Feed::Capture),
            number("DPA_SIM_GENERATE", 0..=u64::MAX)?
                .map(|count| Feed::Generator(Generator::new(count, size, flows).at_rate(rate))),
            text("DPA_SIM_TAP").map(Feed::Tap),
        ];
        let mut feeds = feeds.into_iter().flatten();
        let feed = feeds.next();
        ensure!(
            feeds.next().is_none(),
            "set only one of DPA_SIM_INPUT, DPA_SIM_GENERATE and DPA_SIM_TAP"
        );
        ensure!(
            rate.is_none() || matches!(feed, Some(Feed::Generator(_))),
            "DPA_SIM_RATE needs DPA_SIM_GENERATE"
        );
        ensure!(
            !replay || matches!(feed, Some(Feed::Capture(_))),
            "DPA_SIM_REPLAY needs DPA_SIM_INPUT"
        );
        let pacing = match feed {
            None | Some(Feed::Tap(_)) => Pacing::Live,
            Some(_) if replay || rate.is_some() => Pacing::Replay,
            Some(_) => Pacing::Bursts,
        };
        let output = path("DPA_SIM_OUTPUT");
        if let Some(path) = &output {
            extension::check(path, extension::CAPTURE).with_context(|| wire::cannot_write(path))?;
        }
        let signals = [("INT", libc::SIGINT), ("TERM", libc::SIGTERM)];
        Ok(Self {
            config,
            feed,
            pacing,
            output,
            end_signal: choice("DPA_SIM_END_SIGNAL", signals)?,
            debug_info: path("DPA_SIM_DEBUG_INFO"),
            profile: path("DPA_SIM_PROFILE"),
            gdb_port: number("DPA_SIM_GDB", 0..=u16::MAX)?,
        })
    }
}

/// An empty variable counts as unset.
fn path(name: &str) -> Option<PathBuf> {
    env::var_os(name)
        .filter(|value| !value.is_empty())
        .map(PathBuf::from)
}

fn text(name: &str) -> Option<String> {
    path(name).map(|value| value.display().to_string())
}

fn number<T>(name: &str, range: RangeInclusive<T>) -> Result<Option<T>>
where
    T: std::str::FromStr + PartialOrd + std::fmt::Display,
{
    let (least, most) = (range.start(), range.end());
    let parse = |value: String| {
        let number = value.parse().ok().filter(|number| range.contains(number));
        number.with_context(|| format!("{name} is {value:?}, not a number from {least} to {most}"))
    };
    text(name).map(parse).transpose()
}

fn release(name: &str) -> Result<Option<u64>> {
    let encode = |value: &str| {
        let (year, month) = value.split_once('.')?;
        let (year, month): (u8, u8) = (year.parse().ok()?, month.parse().ok()?);
        let version = u64::from(year) << 24 | u64::from(month) << 16;
        ((1..=12).contains(&month) && RELEASES.contains(&version)).then_some(version)
    };
    let parse = |value: String| {
        encode(&value)
            .with_context(|| format!("{name} is {value:?}, not a release from 25.01 to 26.04"))
    };
    text(name).map(parse).transpose()
}

fn choice<T: Copy>(name: &str, choices: [(&str, T); 2]) -> Result<Option<T>> {
    let [(first, _), (second, _)] = choices;
    let parse = |value: String| {
        let chosen = choices
            .iter()
            .find(|choice| choice.0 == value)
            .map(|choice| choice.1);
        chosen.with_context(|| format!("{name} is {value:?}, not {first} or {second}"))
    };
    text(name).map(parse).transpose()
}
