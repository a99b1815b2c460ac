//! `--estimate`: loads the timing model's parameters, and collects its results.

mod advice;
pub(crate) mod chart;

use std::path::PathBuf;

use anyhow::{Context, Result};
use dpa_sim::{Config, Model, Simulator};
use serde_json::{Map, Value};

pub(crate) use advice::Setting;
pub(crate) use dpa_sim::show::estimate::{DISCLAIMER, Estimated, figure, span};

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

/// The default model, with any parameters that the file at `path` overrides.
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

/// Merges `given` into `defaults` recursively, keeping the keys that it omits.
fn overlay(defaults: &mut Value, given: Map<String, Value>) {
    for (key, value) in given {
        match (&mut defaults[key], value) {
            (place @ Value::Object(_), Value::Object(inner)) => overlay(place, inner),
            (place, value) => *place = value,
        }
    }
}

/// `None` if the simulator has no model.
pub(crate) fn of(simulator: &Simulator, card: &Config, setting: Setting) -> Option<Estimated> {
    let estimate = simulator.estimate()?;
    let advice = advice::advice(&estimate, card, setting);
    Some(Estimated::new(estimate, card.chip, advice))
}
