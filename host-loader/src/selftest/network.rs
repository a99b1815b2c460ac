//! The steps that go through the NIC. None needs a cable.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::AtomicU32;

use anyhow::{Context, Result, bail, ensure};
use dpa_host::rdma::{Access, QueuePair, QueuePairConfig, Region, Reliable, Syndrome};
use dpa_host::{
    CompletionQueue, CqConfig, Device, Error, HostBuffer, LinkLayer, Match, MiniFormat, PortConfig,
    Program, SendQueue, SharedSlice, SpinLock, SwitchRules,
};
use dpa_selftest::{BURST, FRAMES, RDMA_BYTES, Tally, Transfers};

use super::threads::{TIMEOUT, await_report};
use crate::checks::{Inconclusive, Warning};

/// IEEE's first EtherType for local experiments.
const ETHER_TYPE: u16 = 0x88b5;

/// Without a cable, this can check only that the switch accepts the rules that lead to the wire.
pub(super) fn switch_rules(program: &Program) -> Result<String> {
    let device = program.process().device();
    if !device.manages_switch()? {
        return Ok("this function needs none".into());
    }
    let mut config = PortConfig::default();
    (config.depth, config.switch_rules) = (4, SwitchRules::Always);
    let cq = CompletionQueue::new(program.process(), &CqConfig::new(config.depth, None))?;
    match SendQueue::new(&cq, &config) {
        Ok(_) => Ok("the switch took the rules that lead a send queue to the wire".into()),
        Err(error) if device.scalable_functions()?.is_empty() => Err(error).context(Warning(
            "the switch took no rules, which matters only on the Arm cores".into(),
        )),
        Err(error) => Err(error.into()),
    }
}

pub(super) fn host_buffers(program: &Program) -> Result<String> {
    loop_back(program, |config| config.in_host_memory = true)?;
    Ok(format!(
        "{FRAMES} frames came back through buffers in host memory"
    ))
}

pub(super) fn packets(program: &Program) -> Result<String> {
    loop_back(program, |_| ())?;
    Ok(format!("{FRAMES} frames came back intact and in order"))
}

pub(super) fn mini_cqes(program: &Program) -> Result<String> {
    match loop_back(program, |config| {
        config.compression = Some(MiniFormat::Hash)
    })?
    .compressed
    {
        0 => bail!(Inconclusive(
            "the frames came back, but the NIC chose to compress no completion".into()
        )),
        compressed => Ok(format!(
            "{FRAMES} frames came back, {compressed} with compressed completions"
        )),
    }
}

/// Sends frames to the same port, and checks those that come back. Loopback is not known to work on
/// a card, so missing frames are inconclusive. Damaged frames or a crash are a failure.
fn loop_back(program: &Program, change: fn(&mut PortConfig)) -> Result<Tally> {
    let mut config = PortConfig::default();
    (config.depth, config.loopback) = (4 * BURST as usize, true);
    change(&mut config);
    let result = SharedSlice::zeroed(program, 1)?;
    let outcome = send_to_self(program, &config, &result);
    program.check()?;
    let tally = result.get(0)?;
    ensure!(
        tally.damaged == 0,
        "{} frames came back damaged or out of order, and {} intact",
        tally.damaged,
        tally.intact
    );
    outcome
        .with_context(|| Inconclusive(format!("{} of {FRAMES} frames came back", tally.intact)))?;
    Ok(tally)
}

fn send_to_self(
    program: &Program,
    config: &PortConfig,
    result: &SharedSlice<SpinLock<Tally>>,
) -> Result<()> {
    let device = program.process().device();
    ensure!(
        device.link()?.layer == LinkLayer::Ethernet,
        "the port is not Ethernet"
    );
    // The driver turns local loopback on while a device is open twice.
    let _second = Device::open(device.api(), device.name())?;
    // The source address is random, so the rule matches nobody else's frames.
    let [a, b, c, d, e, ..] = RandomState::new().hash_one(()).to_le_bytes();
    let source = [0x02, a, b, c, d, e];
    // On the Arm cores the function has no GID to derive its MAC address from. Any destination
    // works there, since the switch's rules do not match on it.
    let destination = device.mac().ok().flatten().unwrap_or(source);
    let header: [u8; 14] =
        [&destination[..], &source, &ETHER_TYPE.to_be_bytes()].concat()[..].try_into()?;

    let go = SharedSlice::<AtomicU32>::zeroed(program, 1)?;
    let thread = program.thread("looper")?.port("port", config)?;
    let thread = thread
        .bind("header", &header)?
        .bind("go", &go)?
        .bind("result", result)?
        .start()?;
    thread
        .receive_queue("port")?
        .steer(&Match::all().src_mac(source).ether_type(ETHER_TYPE))?;
    go.set(0, 1)?;
    thread.waker().wake()?;
    program.wait_for("the rest", TIMEOUT, || {
        let tally = result.get(0)?;
        Ok((tally.intact == FRAMES || tally.damaged != 0).then_some(()))
    })?;
    Ok(thread.stop()?)
}

pub(super) fn rdma(program: &Program) -> Result<String> {
    let mut config = QueuePairConfig::default();
    config.loopback = true;
    let target = Region::<u8>::zeroed(program, RDMA_BYTES.len(), Access::WRITE | Access::READ)?;
    let result = HostBuffer::<Transfers>::zeroed(program.process(), 1)?;
    let thread = program.thread("transfer")?;
    let pair = || QueuePair::<Reliable, _>::new(&thread, &config);
    let (near, far) = (pair()?, pair()?);
    let thread = thread.bind("near", &near)?.bind("far", &far)?;
    let thread = thread
        .bind("target", &target.remote())?
        .bind("result", &result)?
        .start()?;

    let (near, far) = (near.init()?, far.init()?);
    let far = far.ready_to_receive(&near.endpoint())?.ready_to_send()?;
    let _near = near.ready_to_receive(&far.endpoint())?.ready_to_send()?;
    let has_ended =
        |done: &Transfers| done.right == Transfers::ALL || done.wrong != 0 || done.syndrome != 0;
    let Transfers {
        wrong, syndrome, ..
    } = match await_report(program, "", &result, has_ended) {
        Err(Error::Timeout(_)) => bail!(
            "{} of {} completions came",
            result.get(0)?.right,
            Transfers::ALL
        ),
        outcome => outcome?,
    };
    ensure!(
        syndrome == 0,
        "a request failed: {}",
        Syndrome(syndrome as u8)
    );
    ensure!(
        wrong == 0 && target.to_vec()? == RDMA_BYTES,
        "the bytes were changed on their way"
    );
    thread.stop()?;
    Ok("a write, a read and a send went between two queue pairs".into())
}
