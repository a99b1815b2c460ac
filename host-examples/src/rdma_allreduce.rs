//! Has two DPAs add up vectors that are in their hosts' memory.

use std::time::Duration;

use anyhow::{Result, ensure};
use dpa_host::rdma::{Access, HostRegion, QueuePairConfig};
use dpa_host::{Program, Thread};

use crate::rdma_link::{Role, Side};

/// The device half.
pub const ELF: &[u8] = elf!("rdma-allreduce");

/// Each rank's input is known to both, so that each can check the sum.
fn element(rank: u32, index: usize) -> u64 {
    (index as u64 + 1).wrapping_pow(rank + 1)
}

/// Sets one side up with a vector of `len` elements.
pub fn prepare(program: &Program, role: Role, len: usize) -> Result<Side> {
    let rank = u32::from(role == Role::Client);
    let input = HostRegion::<u64>::zeroed(program, len, Access::READ)?;
    let output = HostRegion::<u64>::zeroed(program, len, Access::WRITE)?;
    input.buffer().write(
        0,
        &(0..len)
            .map(|index| element(rank, index))
            .collect::<Vec<_>>(),
    )?;
    let thread = program.thread("allreduce")?.bind("rank", &rank)?;
    let thread = thread
        .bind("input", input.buffer())?
        .bind("output", output.buffer())?;

    let sums = output.buffer().clone();
    let finish = move |thread: &Thread| {
        thread.join(Duration::from_secs(60) + Duration::from_micros(10 * len as u64))?;
        for (index, sum) in sums.to_vec().into_iter().enumerate() {
            let expected = element(0, index).wrapping_add(element(1, index));
            ensure!(sum == expected, "element {index} is {sum}, not {expected}");
        }
        Ok(format!("all {len} sums are right"))
    };
    let side = Side::new(thread, &QueuePairConfig::default(), Box::new(finish))?;
    Ok(side
        .swap(input.remote(), "peer_input")
        .swap(output.remote(), "peer_output"))
}
