//! Has two DPAs pass a message back and forth.

use std::time::Duration;

use anyhow::Result;
use dpa_host::rdma::QueuePairConfig;
use dpa_host::{Program, SharedSlice};

use crate::rdma_link::{Role, Side};

/// The device half.
pub const ELF: &[u8] = elf!("rdma-pingpong");

/// Sets one side up for `rounds` round trips of `size` bytes.
pub fn prepare(program: &Program, role: Role, rounds: u32, size: usize) -> Result<Side> {
    let mut config = QueuePairConfig::default();
    (config.send_depth, config.receive_depth) = (8, 8);
    (config.send_buffer, config.receive_buffer) = (size, size.max(1));
    if role == Role::Server {
        return Side::new(
            program.thread("pong")?,
            &config,
            Box::new(|_| Ok("the client has hung up".into())),
        );
    }

    let ball: Vec<u8> = (0..size).map(|index| index as u8).collect();
    let ball = SharedSlice::<u8>::from_slice(program, &ball)?;
    let thread = program
        .thread("ping")?
        .bind("ball", &ball)?
        .bind("rounds", &rounds)?;
    let limit = Duration::from_secs(60) + Duration::from_micros(1000 + size as u64) * rounds;
    let finish = move |thread: &dpa_host::Thread| {
        thread.join(limit)?;
        Ok(format!("{rounds} round trips of {size} bytes"))
    };
    Side::new(thread, &config, Box::new(finish))
}
