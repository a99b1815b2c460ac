//! Estimate against measurement, as SVG: one small plot for each kernel, since their units differ.

use dpa_tests::published::{Memory, Outcome, Point, Role};

use crate::estimate::Trial;

const COLUMNS: usize = 4;
/// In pixels.
const SIDE: f64 = 170.0;
const STEP: (f64, f64) = (232.0, 240.0);
const CORNER: (f64, f64) = (62.0, 100.0);
/// The error that the band around the diagonal stands for.
const BAND: f64 = 0.15;

const MEMORIES: [(Memory, &str, &str); 3] = [
    (Memory::Heap, "heap", "#0072b2"),
    (Memory::Arm, "Arm memory", "#e69f00"),
    (Memory::Host, "host memory", "#009e73"),
];

/// A measured point, its estimate, and whether it was held out of the fit.
type Dot = (Point, Outcome, bool);

pub(crate) fn svg(trials: &[Trial]) -> String {
    let mut panels: Vec<(&str, Vec<Dot>)> = Vec::new();
    for (group, results) in trials {
        let name = if group.kernel.starts_with("hash") {
            "hash"
        } else {
            group.kernel
        };
        if panels.last().is_none_or(|panel| panel.0 != name) {
            panels.push((name, Vec::new()));
        }
        let dots = results
            .iter()
            .map(|&(point, it)| (point, it, group.role == Role::HeldOut));
        panels
            .last_mut()
            .expect("one was just added")
            .1
            .extend(dots);
    }
    let width = CORNER.0 + STEP.0 * COLUMNS as f64 - 40.0;
    let height = CORNER.1 + STEP.1 * panels.len().div_ceil(COLUMNS) as f64 - 30.0;
    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" height="{height}" font-family="DejaVu Sans, Helvetica, Arial, sans-serif" font-size="11">
<rect width="{width}" height="{height}" fill="#fff"/>
<text x="16" y="26" font-size="16" font-weight="bold">The estimate (up) against what others measured on cards (across)</text>
<text x="16" y="46" fill="#555">Logarithmic axes. The grey band is 15% either way. Filled points were held out; hollow ones gave the model its numbers.</text>
"##
    );
    for (index, (_, name, colour)) in MEMORIES.into_iter().enumerate() {
        let x = 21 + 110 * index;
        svg += &format!(
            r#"<circle cx="{x}" cy="62" r="4" fill="{colour}"/><text x="{}" y="66">{name}</text>"#,
            x + 9
        );
    }
    for (index, (name, dots)) in panels.iter().enumerate() {
        let x = CORNER.0 + STEP.0 * (index % COLUMNS) as f64;
        let y = CORNER.1 + STEP.1 * (index / COLUMNS) as f64;
        svg += &format!(
            "\n<g transform=\"translate({x} {y})\">{}</g>",
            panel(name, dots)
        );
    }
    svg + "\n</svg>\n"
}

fn panel(name: &str, dots: &[Dot]) -> String {
    let values = || dots.iter().flat_map(|dot| [dot.0.value, dot.1.value]);
    let least = values().fold(f64::MAX, f64::min) / 1.5;
    let most = values().fold(0.0, f64::max) * 1.5;
    let place = |value: f64| SIDE * (value / least).ln() / (most / least).ln();
    let (above, below) = (place(least * (1.0 + BAND)), -place(least * (1.0 - BAND)));
    let mut svg = format!(
        r##"<text y="-8" font-size="12"><tspan font-weight="bold">{name}</tspan> ({})</text>
<path d="M0 {SIDE}V{:.1}L{:.1} 0H{SIDE}V{below:.1}L{below:.1} {SIDE}Z" fill="#e8e8e8"/>
<path d="M0 {SIDE}L{SIDE} 0" stroke="#aaa"/><rect width="{SIDE}" height="{SIDE}" fill="none" stroke="#888"/>"##,
        dots[0].0.unit,
        SIDE - above,
        SIDE - above,
    );
    let steps: &[f64] = if most / least > 60.0 {
        &[1.0]
    } else {
        &[1.0, 2.0, 5.0]
    };
    let ticks = (-3..5).flat_map(|power| steps.iter().map(move |step| step * 10_f64.powi(power)));
    for tick in ticks.filter(|tick| (least..most).contains(tick)) {
        let (x, y, tick) = (place(tick), SIDE - place(tick), tick as f32);
        svg += &format!(
            r##"<path d="M{x:.1} {SIDE}v4M0 {y:.1}h-4" stroke="#888"/><text x="{x:.1}" y="{}" text-anchor="middle" fill="#555">{tick}</text><text x="-7" y="{:.1}" text-anchor="end" fill="#555">{tick}</text>"##,
            SIDE + 16.0,
            y + 4.0,
        );
    }
    for (point, outcome, is_held_out) in dots {
        let memory = MEMORIES.iter().find(|memory| memory.0 == point.memory);
        let colour = memory.expect("every memory has a colour").2;
        svg += &format!(
            "\n<circle cx=\"{:.1}\" cy=\"{:.1}\" r=\"3\" stroke=\"{colour}\" fill=\"{}\"><title>{}: {:+.0}%</title></circle>",
            place(point.value),
            SIDE - place(outcome.value),
            if *is_held_out { colour } else { "none" },
            point.id,
            point.error(outcome),
        );
    }
    svg
}
