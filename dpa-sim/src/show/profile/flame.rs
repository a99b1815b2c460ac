//! A flame graph as one SVG file, with no script and nothing to fetch.

use super::names::short_function;
use super::tree::Node;
use crate::show::text::{count, grouped, xml};

/// This and the lengths below are in pixels.
const WIDTH: f64 = 1400.0;
const MARGIN: f64 = 12.0;
const HEADER: f64 = 58.0;
const ROW: f64 = 18.0;
const LETTER: f64 = 6.7;
const NARROWEST: f64 = 0.2;

struct Canvas {
    svg: String,
    /// The weight that the whole width stands for.
    all: f64,
}

pub(super) fn svg(root: &Node, title: &str) -> String {
    let height = HEADER + ROW * root.height() as f64 + MARGIN;
    let title = xml(title);
    let measure = match root.cost.estimated_cycles {
        0 => "retired instructions on the simulator, not time",
        _ => "estimated cycles, not a measurement",
    };
    let mut canvas = Canvas {
        svg: format!(
            r##"<?xml version="1.0" encoding="UTF-8"?>
<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" font-family="DejaVu Sans Mono, Menlo, Consolas, monospace" font-size="11">
<style>g:hover rect {{ stroke: #000 }} text {{ pointer-events: none }}</style>
<rect width="100%" height="100%" fill="#fff"/>
<text x="{MARGIN}" y="24" font-size="16" font-weight="bold">{title}</text>
<text x="{MARGIN}" y="44" fill="#555">Width is {measure}. Orange is a call, yellow is inlined, blue runs a fence itself. Point at a box for its counts.</text>
"##
        ),
        all: root.cost.weight().max(1) as f64,
    };
    canvas.draw(root, "all", false, MARGIN, height - MARGIN - ROW);
    canvas.svg + "</svg>\n"
}

impl Canvas {
    /// Draws a node with its corner at `x` and `y`, and its children on top of it.
    fn draw(&mut self, node: &Node, name: &str, is_inlined: bool, x: f64, y: f64) -> f64 {
        let cost = node.cost;
        let share = cost.weight() as f64 / self.all;
        let width = share * (WIDTH - 2.0 * MARGIN);
        if width < NARROWEST {
            return width;
        }
        let fences_above: u64 = node.children.values().map(|child| child.cost.fences).sum();
        let fill = colour(name, is_inlined, cost.fences > fences_above);
        let counts = match cost.estimated_cycles {
            0 => format!(
                "{} ({:.1}%)",
                count(cost.instructions, "instruction"),
                100.0 * share
            ),
            cycles => format!(
                "{} ({:.1}%), {} missing L1, {}",
                count(cycles, "estimated cycle"),
                100.0 * share,
                grouped(cost.estimated_misses),
                count(cost.instructions, "instruction")
            ),
        };
        let tip = format!(
            "{}{}\n{counts}, {}, {}, {}",
            xml(name),
            if is_inlined { " (inlined)" } else { "" },
            count(cost.loads, "load"),
            count(cost.stores, "store"),
            count(cost.fences, "fence"),
        );
        self.svg += &format!(
            r##"<g><title>{tip}</title><rect x="{x:.1}" y="{y}" width="{width:.1}" height="{ROW}" fill="{fill}" stroke="#fff" stroke-width="0.6"/>"##
        );
        if let Some(label) = fit(&short_function(name), width) {
            let (x, y, label) = (x + 3.0, y + ROW - 5.0, xml(&label));
            self.svg += &format!(r#"<text x="{x:.1}" y="{y}">{label}</text>"#);
        }
        self.svg += "</g>\n";

        let mut left = x;
        for ((name, is_inlined), child) in &node.children {
            left += self.draw(child, name, *is_inlined, left, y - ROW);
        }
        width
    }
}

/// The shade follows the name, so a function looks the same everywhere.
fn colour(name: &str, is_inlined: bool, has_fence: bool) -> String {
    let shade = name
        .bytes()
        .fold(0_u8, |sum, byte| sum.rotate_left(3) ^ byte)
        % 40;
    let (red, green, blue) = match (has_fence, is_inlined) {
        (true, _) => (120 + shade, 180 + shade / 2, 245),
        (false, true) => (250, 200 + shade, 100 + shade),
        (false, false) => (245, 130 + shade, 70 + shade / 2),
    };
    format!("#{red:02x}{green:02x}{blue:02x}")
}

/// As much of a label as fits, if that is enough to read. The last part of a path is kept first.
fn fit(label: &str, width: f64) -> Option<String> {
    let room = ((width - 5.0) / LETTER) as usize;
    let last = label.rsplit("::").next().unwrap_or(label);
    let whole = [label, last]
        .into_iter()
        .find(|text| text.chars().count() <= room);
    let cut = || (room >= 3).then(|| last.chars().take(room - 1).chain(['…']).collect());
    whole.map(str::to_owned).or_else(cut)
}
