//! How far the timing model is from what others measured, and what it estimates for our reflector.

use std::path::Path;

use anyhow::{Context, Result};
use dpa_host::ThreadConfig;
use dpa_sim::{Estimate, Model};
use dpa_tests::published::{self, GROUPS, Group, Outcome, Point, Reflector, Role};

pub(crate) type Trial = (&'static Group, Vec<(Point, Outcome)>);

fn run(group: &'static Group) -> Result<Trial> {
    let run = |point| Ok((point, group.run(&point, &Model::default())?));
    Ok((group, group.points().map(run).collect::<Result<_>>()?))
}

pub(crate) fn print(loader: &Path) -> Result<()> {
    println!("\nThe model against measurements that others made on cards.\n");
    println!("| Kernel | Role | Points | Median error | Target | Worst | In range |");
    println!("|---|---|---|---|---|---|---|");
    let mut trials = Vec::new();
    for group in GROUPS {
        let trial = run(group)?;
        print_row(&trial)?;
        trials.push(trial);
    }
    let tried: usize = trials.iter().map(|trial| trial.1.len()).sum();
    let plot = loader.with_file_name("estimate.svg");
    std::fs::write(&plot, crate::plot::svg(&trials))?;
    println!(
        "\nThat is {tried} of {} points. The plot is in {}.",
        published::points().count(),
        plot.display()
    );
    print_reflectors(loader)
}

fn print_row((group, results): &Trial) -> Result<()> {
    let errors = || {
        results
            .iter()
            .map(|(point, it)| (point.error(it), point.id))
    };
    let median = published::median(errors().map(|error| error.0));
    let worst = errors().max_by(|a, b| a.0.abs().total_cmp(&b.0.abs()));
    let (worst, worst_id) = worst.context("a kernel has no points")?;
    let in_range = results
        .iter()
        .filter(|(point, it)| (it.range[0]..=it.range[1]).contains(&point.value));
    let role = match group.role {
        Role::Source => "source",
        Role::Fitted => "fitted",
        Role::HeldOut => "**held out**",
    };
    let target = group.target.map(|most| match median <= f64::from(most) {
        true => format!("{most}%"),
        false => format!("{most}%, **missed**"),
    });
    println!(
        "| `{}`{}{} | {role} | {} | {median:.1}% | {} | {worst:+.0}% `{worst_id}` | {} |",
        group.kernel,
        if group.part.is_empty() { "" } else { ", " },
        group.part,
        results.len(),
        target.unwrap_or_default(),
        in_range.count(),
    );
    Ok(())
}

pub(crate) fn print_points(_: &Path) -> Result<()> {
    println!(
        "| Point | Unit | Measured | Estimate | Range | Error | Instructions / loads / stores / taken branches a step |"
    );
    println!("|---|---|---|---|---|---|---|");
    for group in GROUPS {
        for (point, outcome) in run(group)?.1 {
            let (Point { id, unit, .. }, [least, most]) = (point, outcome.range);
            let (work, steps) = outcome.work;
            let counts = [
                work.instructions,
                work.loads,
                work.stores,
                work.taken_branches,
            ];
            let counts = counts.map(|count| format!("{:.1}", count as f64 / steps as f64));
            println!(
                "| `{id}` | {unit} | {} | {:.3} | {least:.3} to {most:.3} | {:+.0}% | {} |",
                point.value,
                outcome.value,
                point.error(&outcome),
                if steps == 0 {
                    String::new()
                } else {
                    counts.join(" / ")
                },
            );
        }
    }
    Ok(())
}

/// The rate with its range, and the rate alone.
fn mpps(estimate: &Estimate) -> Result<(String, f64)> {
    let traffic = estimate.traffic.context("no frame was handled")?;
    let (mpps, [least, most]) = (traffic.mpps, traffic.mpps_range);
    Ok((format!("{mpps:.2} ({least:.1} to {most:.1})"), mpps))
}

pub(crate) fn print_reflectors(_: &Path) -> Result<()> {
    let (model, budget) = (Model::default(), ThreadConfig::default().budget);
    let setting = |threads, burst, budget| Reflector {
        threads,
        burst,
        budget,
    };
    println!("\nEstimated Mpps for frames of 64 bytes in the heap.\n");
    println!(
        "| Reflector | One thread | Times `reflect` | 16 threads on one core | Times `reflect` |\n|---|---|---|---|---|"
    );
    let [one, core] = [1, 16].map(|threads| mpps(&setting(threads, 0, 0).published(&model)?));
    let (one, core) = (one?, core?);
    println!("| `reflect` | {} | | {} | |", one.0, core.0);
    for burst in [1, 8, 32, 128] {
        let cell = |threads, theirs: f64| -> Result<String> {
            let (text, ours) = mpps(&setting(threads, burst, budget).ours(&model)?)?;
            Ok(format!("{text} | {:.2}", ours / theirs))
        };
        println!(
            "| Ours, in bursts of {burst} | {} | {} |",
            cell(1, one.1)?,
            cell(16, core.1)?
        );
    }

    println!("\nOurs, when a thread wakes to a full ring of 256.\n");
    println!("| Budget | One thread | 16 threads on one core |\n|---|---|---|");
    for budget in [8, 16, 32, 64, 128, 256] {
        let cell = |threads| mpps(&setting(threads, 256, budget).ours(&model)?);
        println!("| {budget} | {:.2} | {:.2} |", cell(1)?.1, cell(16)?.1);
    }
    Ok(())
}
