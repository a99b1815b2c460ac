//! A sweep as SVG: for each frame size, the rate against the threads.

use std::collections::BTreeSet;

use super::{DISCLAIMER, figure, span};
use crate::run::sweep::{Buffers, Row};
use crate::text::{count, xml};

/// These three are (x, y) in pixels.
const PLOT_SIZE: (f64, f64) = (250.0, 240.0);
const PANEL_PITCH: (f64, f64) = (360.0, 315.0);
const FIRST_PANEL: (f64, f64) = (62.0, 112.0);
const COLUMNS: usize = 3;
const GREY: &str = "#555";

fn colour(buffers: Buffers) -> &'static str {
    match buffers {
        Buffers::Heap => "#0072b2",
        Buffers::Arm => "#e69f00",
        Buffers::Host => "#009e73",
    }
}

pub(crate) fn svg(handler: &str, rows: &[Row]) -> String {
    let sizes = BTreeSet::from_iter(rows.iter().map(|row| row.size));
    let places = BTreeSet::from_iter(rows.iter().map(|row| row.buffers));
    let width = PANEL_PITCH.0 * sizes.len().clamp(2, COLUMNS) as f64 + 10.0;
    let height = FIRST_PANEL.1 + PANEL_PITCH.1 * sizes.len().div_ceil(COLUMNS) as f64 - 20.0;
    let mut svg = format!(
        r##"<?xml version="1.0" encoding="UTF-8"?>
<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" height="{height}" font-family="DejaVu Sans, Helvetica, Arial, sans-serif" font-size="11">
<rect width="{width}" height="{height}" fill="#fff"/>
<text x="16" y="26" font-size="16" font-weight="bold">{}: estimated rate on a card</text>
<text x="16" y="46" fill="{GREY}">A model, {DISCLAIMER}. Bands are its range. Hollow points are bound by the chip or the wire, not by threads.</text>
"##,
        xml(handler)
    );
    for (index, &buffers) in places.iter().enumerate() {
        let (x, colour) = (21 + 170 * index, colour(buffers));
        svg += &format!(
            r#"<circle cx="{x}" cy="62" r="4" fill="{colour}"/><text x="{}" y="66">buffers in {}</text>"#,
            x + 9,
            buffers.place()
        );
    }
    for (index, &size) in sizes.iter().enumerate() {
        let x = FIRST_PANEL.0 + PANEL_PITCH.0 * (index % COLUMNS) as f64;
        let y = FIRST_PANEL.1 + PANEL_PITCH.1 * (index / COLUMNS) as f64;
        let rows = Vec::from_iter(rows.iter().filter(|row| row.size == size));
        let panel = Panel::of(&rows);
        svg += &format!("\n<g transform=\"translate({x} {y})\">{}", panel.axes(size));
        for &buffers in &places {
            let curve = rows.iter().copied().filter(|row| row.buffers == buffers);
            svg += &panel.curve(&Vec::from_iter(curve), colour(buffers));
        }
        svg += "</g>";
    }
    svg + "\n</svg>\n"
}

struct Panel {
    threads: BTreeSet<u16>,
    /// The Mpps at the top.
    top: f64,
    /// The Mpps between lines of the grid.
    step: f64,
}

impl Panel {
    fn of(rows: &[&Row]) -> Self {
        let tops = rows.iter().map(|row| row.traffic.mpps_range[1]);
        let highest = tops.fold(1e-6, f64::max);
        let power = 10_f64.powf((highest / 6.0).log10().floor());
        let mut steps = [1.0, 2.0, 5.0].map(|step| step * power).into_iter();
        let step = steps
            .find(|step| highest <= 6.0 * step)
            .unwrap_or(10.0 * power);
        Self {
            threads: rows.iter().map(|row| row.threads).collect(),
            top: (highest / step).ceil() * step,
            step,
        }
    }

    fn x(&self, threads: u16) -> f64 {
        let log = |threads: Option<&u16>| f64::from(*threads.unwrap_or(&1)).ln();
        let (first, last) = (log(self.threads.first()), log(self.threads.last()));
        let share = match self.threads.len() {
            1 => 0.5,
            _ => (log(Some(&threads)) - first) / (last - first),
        };
        10.0 + share * (PLOT_SIZE.0 - 20.0)
    }

    fn y(&self, mpps: f64) -> f64 {
        PLOT_SIZE.1 * (1.0 - mpps / self.top)
    }

    fn axes(&self, size: u16) -> String {
        let (width, height) = PLOT_SIZE;
        let text = |x: f64, y: f64, anchor: &str, text: &str| {
            format!(
                r#"<text x="{x:.1}" y="{y:.1}" text-anchor="{anchor}" fill="{GREY}">{text}</text>"#
            )
        };
        let mut svg = format!(
            r#"<text x="{}" y="-14" text-anchor="middle" font-size="12" font-weight="bold">{size} bytes</text>"#,
            width / 2.0
        );
        svg += &text(-6.0, -14.0, "end", "Mpps");
        svg += &text(width + 6.0, -14.0, "start", "Gbit/s");
        svg += &text(width / 2.0, height + 32.0, "middle", "threads");
        let label = |value: f64| match value {
            0.0 => "0".to_owned(),
            10.0.. => format!("{value:.0}"),
            _ => figure(value).trim_end_matches(".0").to_owned(),
        };
        for line in 0..=(self.top / self.step).round() as u32 {
            let mpps = f64::from(line) * self.step;
            let (y, gbps) = (self.y(mpps), mpps * f64::from(size) * 8e-3);
            svg += &format!(r##"<path d="M0 {y:.1}H{width}" stroke="#ddd"/>"##);
            svg += &text(-6.0, y + 4.0, "end", &label(mpps));
            svg += &text(width + 6.0, y + 4.0, "start", &label(gbps));
        }
        let mut next_label_x = f64::MIN;
        for &threads in &self.threads {
            if self.x(threads) >= next_label_x {
                next_label_x = self.x(threads) + 24.0;
                svg += &text(
                    self.x(threads),
                    height + 16.0,
                    "middle",
                    &threads.to_string(),
                );
            }
        }
        svg
    }

    fn curve(&self, rows: &[&Row], colour: &str) -> String {
        let at = |row: &Row, mpps| format!("{:.1},{:.1} ", self.x(row.threads), self.y(mpps));
        let line: String = rows.iter().map(|row| at(row, row.traffic.mpps)).collect();
        let below = rows.iter().map(|row| at(row, row.traffic.mpps_range[0]));
        let above = rows.iter().map(|row| at(row, row.traffic.mpps_range[1]));
        let band: String = below.chain(above.rev()).collect();
        let mut svg = format!(
            r#"
<polygon points="{band}" fill="{colour}" fill-opacity="0.13" stroke="{colour}" stroke-opacity="0.2"/>
<polyline points="{line}" fill="none" stroke="{colour}" stroke-width="2"/>"#
        );
        for row in rows {
            svg += &format!(
                "\n<circle cx=\"{:.1}\" cy=\"{:.1}\" r=\"3.5\" stroke=\"{colour}\" stroke-width=\"1.5\" fill=\"{}\"><title>{}: {} Mpps, bound by {}</title></circle>",
                self.x(row.threads),
                self.y(row.traffic.mpps),
                if row.has_shared_limit() {
                    "#fff"
                } else {
                    colour
                },
                count(row.threads.into(), "thread"),
                span(row.traffic.mpps_range),
                xml(&row.estimate.estimate.limit.to_string()),
            );
        }
        svg
    }
}
