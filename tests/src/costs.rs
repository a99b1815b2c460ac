//! What single operations cost, for the tests that hold those counts and for the benchmark.

use std::time::Duration;

use dpa_host::Result;
use dpa_host::rdma::{Access, QueuePair, QueuePairConfig, Region, Reliable};

use crate::{Rig, assert_no_findings};

/// The instructions that one more RDMA write adds to a batch, with the caller's loop.
pub fn rdma_write() -> Result<f64> {
    Ok((write_batch(96)? - write_batch(32)?) as f64 / 64.0)
}

/// The instructions that the thread retires to post `count` writes behind one doorbell, and to see
/// them complete.
fn write_batch(count: usize) -> Result<u64> {
    let rig = Rig::new("rdma-stress");
    let region = |access| Region::<[u8; 64]>::zeroed(&rig.program, 128, access);
    let (lines, target) = (region(Access::NONE)?, region(Access::WRITE)?);
    lines.write(0, &[[7; 64]; 128])?;
    let thread = rig.program.thread("write_batch")?.bind("lines", &lines)?;
    let thread = thread
        .bind("peer", &target.remote())?
        .bind("count", &(count as u64))?;

    let mut config = QueuePairConfig::default();
    (config.loopback, config.send_depth) = (true, 128);
    let link = QueuePair::<Reliable, _>::new(&thread, &config)?;
    let itself = link.endpoint();
    let link = link.init()?.ready_to_receive(&itself)?.ready_to_send()?;
    let _thread = thread.bind("link", &link)?.start()?;
    rig.program.wait(Duration::from_secs(1))?;

    assert_eq!(
        target
            .to_vec()?
            .iter()
            .filter(|&&line| line == [7; 64])
            .count(),
        count
    );
    assert_no_findings(&rig.sim);
    Ok(rig.sim.stats().threads[0].work.instructions)
}
