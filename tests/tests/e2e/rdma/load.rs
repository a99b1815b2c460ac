//! Long runs, and the cost of a write.

use std::time::Duration;

use dpa_host::Program;
use dpa_host::rdma::{Access, QueuePair, Region, Reliable};
use dpa_tests::seeded;
use test_programs::rdma::Shape;

use super::script::{Cards, config, connect};

const RING: usize = 8;

/// The handlers check each completion and each message, and panic at the first that is wrong.
fn stress(seed: u64, count: u32) -> dpa_host::Result<()> {
    let cards = Cards::with("rdma-stress", seeded(seed));
    mixed_operations(&cards.programs, count, Duration::from_secs(600))?;
    let stats = cards.sim.stats().rdma;
    assert_eq!(stats.requests, u64::from(count));
    assert!(stats.wrapped > u64::from(count) / 20, "{stats:?}");
    cards.finish(&[]);
    Ok(())
}

pub(crate) fn mixed_operations(
    [here, there]: &[Program; 2],
    count: u32,
    limit: Duration,
) -> dpa_host::Result<()> {
    let (table, target) = (
        Region::<u8>::zeroed(here, 256, Access::NONE)?,
        Region::<u8>::zeroed(there, 520, Access::ALL)?,
    );
    for region in [&table, &target] {
        region.write(0, &Vec::from_iter(0..=255))?;
    }
    let threads = [
        here.thread("requester")?
            .bind("table", &table)?
            .bind("peer", &target.remote())?,
        there.thread("responder")?,
    ];
    let small = config(|config| (config.send_depth, config.receive_depth) = (RING, RING));
    let links = connect(
        QueuePair::<Reliable, _>::new(&threads[0], &small)?,
        QueuePair::new(&threads[1], &small)?,
    );
    let start = |(thread, link): (dpa_host::ThreadBuilder, _)| {
        thread.bind("link", link)?.bind("count", &count)?.start()
    };
    for thread in threads
        .into_iter()
        .zip(&links)
        .map(start)
        .collect::<Result<Vec<_>, _>>()?
    {
        thread.join(limit)?;
    }

    let adds = (0..count)
        .filter(|&number| Shape::of(number) == Shape::Add)
        .count();
    assert_eq!(target.to_vec()?[512..], (adds as u64).to_le_bytes());
    Ok(())
}

#[test]
fn two_hundred_thousand_mixed_operations_pass_a_ring_of_eight_once_and_in_order() {
    stress(0, 200_000).unwrap();
}

#[test]
fn harsh_hardware_changes_nothing() {
    (1..=12).for_each(|seed| stress(seed, 2000).unwrap());
}

#[test]
fn a_write_in_a_batch_takes_at_most_35_instructions() {
    let each = dpa_tests::costs::rdma_write().unwrap();
    println!("{each} instructions a write");
    assert!(each <= 35.0, "{each}");
}
