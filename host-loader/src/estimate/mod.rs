//! `--estimate`: the model's parameters going in, and its figures coming out.

mod advice;
pub(crate) mod chart;
mod words;

use std::path::PathBuf;

use anyhow::{Context, Result};
use dpa_host::Chip;
use dpa_sim::{Config, Estimate, Model, Simulator};
use serde::Serialize;
use serde_json::{Map, Value};

pub(crate) use advice::Setting;
pub(crate) use words::{DISCLAIMER, figure, span};

use crate::destination::Protected;

#[derive(clap::Args)]
#[command(next_help_heading = "The estimate")]
pub(crate) struct EstimateArgs {
    /// Estimate the cycles and the rate on a card, by a model of what others have measured
    #[arg(long, conflicts_with = "device")]
    estimate: bool,
    /// Take the model's parameters from this JSON file, as `selftest --measure` writes
    #[arg(long, value_name = "FILE", requires = "estimate")]
    parameters: Option<PathBuf>,
}

impl EstimateArgs {
    pub(crate) fn is_wanted(&self) -> bool {
        self.estimate
    }

    pub(crate) fn model(&self) -> Result<Option<Model>> {
        let model = || model(self.parameters.as_ref());
        self.estimate.then(model).transpose()
    }

    pub(crate) fn file(&self) -> Option<Protected> {
        Protected::at("the parameters", self.parameters.as_deref())
    }
}

/// The default model, with what a file changes of it.
pub(crate) fn model(path: Option<&PathBuf>) -> Result<Model> {
    let Some(path) = path else {
        return Ok(Model::default());
    };
    let bytes = crate::loading::read(path)?;
    let context = || format!("{} holds no usable parameters", path.display());
    let given = serde_json::from_slice(&bytes).with_context(context)?;
    let mut merged = serde_json::to_value(Model::default())?;
    overlay(&mut merged, given);
    let mut model: Model = serde_json::from_value(merged).with_context(context)?;
    model.check().with_context(context)?;
    if model.source == Model::default().source {
        model.source += &format!(", changed by {}", path.display());
    }
    Ok(model)
}

/// Keeps what `given` leaves out, at any depth.
fn overlay(defaults: &mut Value, given: Map<String, Value>) {
    for (key, value) in given {
        match (&mut defaults[key], value) {
            (place @ Value::Object(_), Value::Object(inner)) => overlay(place, inner),
            (place, value) => *place = value,
        }
    }
}

/// What `--json` prints under `estimate`.
#[derive(Serialize)]
pub(crate) struct Estimated {
    #[serde(flatten)]
    pub(crate) estimate: Estimate,
    /// What would lift the limit.
    advice: Vec<String>,
    /// Why the figures may be further off than their range.
    caveats: Vec<String>,
}

impl Estimated {
    /// `None` if the simulator has no model.
    pub(crate) fn of(simulator: &Simulator, card: &Config, setting: Setting) -> Option<Self> {
        let estimate = simulator.estimate()?;
        let is_published = estimate.source.starts_with(&Model::default().source);
        let other_chip = (card.chip != Chip::BlueField3 && is_published).then(|| {
            format!(
                "nobody has published timings of a {}, so these are a BlueField-3's",
                card.chip
            )
        });
        let few_frames = estimate
            .traffic
            .filter(|it| it.frames < 100 * estimate.units as u64);
        let few_frames = few_frames
            .map(|_| "with so few frames for each thread, the caches are still cold".to_owned());
        let other_work = estimate
            .traffic
            .filter(|it| 2.0 * it.cycles_per_frame * (it.frames as f64) < estimate.cycles as f64);
        let other_work = other_work.map(|_| {
            "most cycles went to starting, polling or other work without a frame, which the rate leaves out".to_owned()
        });
        Some(Self {
            advice: advice::advice(&estimate, card, setting),
            caveats: other_chip
                .into_iter()
                .chain(few_frames)
                .chain(other_work)
                .collect(),
            estimate,
        })
    }
}
