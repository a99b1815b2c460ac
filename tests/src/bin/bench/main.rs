//! What `cargo xtask bench` prints. Its first argument is a release build of `host-loader`.

mod costs;
mod estimate;
mod fit;
mod plot;
mod speed;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

fn main() -> Result<()> {
    let mut args = std::env::args_os().skip(1);
    let loader = PathBuf::from(
        args.next()
            .context("run this through `cargo xtask bench`")?,
    );
    let parts: &[fn(&Path) -> Result<()>] = match args
        .next()
        .as_ref()
        .and_then(|part| part.to_str())
    {
        None => &[costs::print, estimate::print, speed::print],
        Some("costs") => &[costs::print],
        Some("estimate") => &[estimate::print],
        Some("points") => &[estimate::print_points],
        Some("reflector") => &[estimate::print_reflectors],
        Some("fit") => &[fit::print],
        Some("speed") => &[speed::print],
        Some(other) => bail!(
            "there is no benchmark `{other}`; there are: costs, estimate, points, reflector, fit, speed"
        ),
    };
    parts.iter().try_for_each(|part| part(&loader))
}
