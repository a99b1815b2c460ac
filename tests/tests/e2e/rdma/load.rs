//! Long runs, and the cost of a write.

use std::time::Duration;

use dpa_host::rdma::{Access, QueuePair, Region, Reliable};
use dpa_sim::Config;
use dpa_tests::seeded;
use test_programs::rdma::Shape;

use super::script::{Cards, config, connect};

const RING: usize = 8;

/// The handlers check each completion and each message, and panic at the first that is wrong.
fn stress(seed: u64, count: u32) -> dpa_host::Result<()> {
    let cards = Cards::with("rdma-stress", seeded(seed));
    {
        let [here, there] = &cards.programs;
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
            thread.join(Duration::from_secs(600))?;
        }

        let adds = (0..count)
            .filter(|&number| Shape::of(number) == Shape::Add)
            .count();
        assert_eq!(target.to_vec()?[512..], (adds as u64).to_le_bytes());
        let stats = cards.sim.stats().rdma;
        assert_eq!(stats.requests, u64::from(count));
        assert!(stats.wrapped > u64::from(count) / 20, "{stats:?}");
    }
    cards.finish(&[]);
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

/// All that the thread retires to post `count` writes behind one doorbell, and to see them complete.
fn instructions_for(count: u64) -> dpa_host::Result<u64> {
    let cards = Cards::with("rdma-stress", Config::default());
    let program = &cards.programs[0];
    let [lines, target] = [Access::NONE, Access::WRITE]
        .map(|access| Region::<[u8; 64]>::zeroed(program, 128, access).unwrap());
    lines.write(0, &[[7; 64]; 128])?;
    let thread = program
        .thread("write_batch")?
        .bind("lines", &lines)?
        .bind("peer", &target.remote())?
        .bind("count", &count)?;
    let link = QueuePair::<Reliable, _>::new(
        &thread,
        &config(|config| (config.loopback, config.send_depth) = (true, 128)),
    )?;
    let itself = link.endpoint();
    let _thread = thread
        .bind(
            "link",
            &link.init()?.ready_to_receive(&itself)?.ready_to_send()?,
        )?
        .start()?;
    program.wait(Duration::from_secs(1))?;

    assert_eq!(
        target
            .to_vec()?
            .iter()
            .filter(|&&line| line == [7; 64])
            .count() as u64,
        count
    );
    dpa_tests::assert_no_findings(&cards.sim);
    Ok(cards.sim.stats().threads[0].work.instructions)
}

#[test]
fn a_write_in_a_batch_takes_at_most_35_instructions() {
    let each = (instructions_for(96).unwrap() - instructions_for(32).unwrap()) as f64 / 64.0;
    println!("{each} instructions a write");
    assert!(each <= 35.0, "{each}");
}
