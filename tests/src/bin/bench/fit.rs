//! The search that chose the model's free parameters. It runs no kernel that is held out.

use std::path::Path;

use anyhow::Result;
use dpa_sim::Model;
use dpa_tests::published::{GROUPS, Memory, Point, Role};

/// The cycles of a store, and of its cache miss. Each pair gives `stream-write` its measured 14
/// cycles a store.
const STORES: [(u32, u32); 4] = [(4, 80), (7, 55), (10, 32), (14, 0)];

pub(crate) fn print(_: &Path) -> Result<()> {
    println!("Mean error on `chase`, up to 32 KiB:\n\n| Kept lines of L1 | Error |\n|---|---|");
    for kept in [0, 8] {
        let mut model = Model::default();
        model.l1_kept_lines = kept;
        let is_near_l1 = |it: &Point| it.id.starts_with("chase") && it.bytes <= 32 << 10;
        println!("| {kept} | {:.1}% |", error(&model, is_near_l1)?);
    }

    // With more threads the core's limit and the bandwidth ceilings would bind, and those are not
    // fitted.
    let is_plain =
        |it: &Point| !it.id.starts_with("chase") && it.memory == Memory::Heap && it.threads <= 4;
    let mut rows = Vec::new();
    for (store, miss) in STORES {
        for records_miss in [false, true] {
            for sum in (400..=700).step_by(50) {
                let mut model = Model::default();
                (model.store, model.store_miss) = (store, miss);
                (model.write_fence, model.doorbell) = (sum / 2, sum / 2);
                model.records_miss = records_miss;
                let row = format!("| {store} | {miss} | {records_miss} | {sum} |");
                rows.push((error(&model, is_plain)?, row));
            }
        }
    }
    rows.sort_by(|a, b| a.0.total_cmp(&b.0));
    println!(
        "\nMean error on `stream-write`, `receive` and `send`, with heap buffers and up to 4 threads. \
         The best of {}:\n\n| Store | Its miss | Records miss | Fence and doorbell | Error |\n|---|---|---|---|---|",
        rows.len()
    );
    for (error, row) in &rows[..8] {
        println!("{row} {error:.1}% |");
    }
    Ok(())
}

/// The mean error of the fitted kernels, each of which counts as the mean over its chosen points.
fn error(model: &Model, is_chosen: impl Fn(&Point) -> bool) -> Result<f64> {
    let mean = |values: &[f64]| values.iter().sum::<f64>() / values.len() as f64;
    let mut means = Vec::new();
    for group in GROUPS.iter().filter(|group| group.role == Role::Fitted) {
        let points = group.points().filter(&is_chosen);
        let errors = points.map(|point| Ok(point.error(&group.run(&point, model)?).abs()));
        let errors = errors.collect::<Result<Vec<_>>>()?;
        means.extend((!errors.is_empty()).then(|| mean(&errors)));
    }
    Ok(mean(&means))
}
