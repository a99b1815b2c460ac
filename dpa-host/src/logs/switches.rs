//! Which logging calls are enabled. Each has a *switch*: a word in the image's data that starts as 0,
//! for off.

use std::collections::BTreeMap;

use dpa_abi::descriptor::Control;
use dpa_image::log::Site;
use log::LevelFilter;

use super::message::level_of;
use crate::{DeviceAddress, HostBuffer, Program, Result, lock};

const SWITCH_BYTES: u64 = size_of::<u32>() as u64;

#[derive(Default)]
pub(crate) struct Settings {
    /// `None` asks the facade's logger.
    pub(super) level: Option<LevelFilter>,
    pub(super) streams: BTreeMap<String, LevelFilter>,
    pub(crate) tracing: bool,
    /// The switches that are on, in order; `None` until the program first runs anything. Writing a
    /// switch takes an RPC, and no error handler can be set after the first RPC.
    applied: Option<Vec<u64>>,
}

pub(super) fn is_within(stream: &str, outer: &str) -> bool {
    let rest = stream.strip_prefix(outer);
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with("::"))
}

impl Settings {
    fn wants(&self, site: &Site) -> bool {
        let Some(level) = level_of(site) else {
            return self.tracing;
        };
        // In order of name, the last that matches is the innermost.
        let own = self
            .streams
            .iter()
            .rfind(|(outer, _)| is_within(&site.stream, outer));
        match own.map(|(_, level)| *level).or(self.level) {
            Some(filter) => level <= filter,
            None => log::log_enabled!(target: &site.stream, level),
        }
    }
}

impl Program {
    /// Changes the settings, and the device too if it has run anything.
    pub(crate) fn switch(&self, change: impl FnOnce(&mut Settings)) -> Result<()> {
        let mut settings = lock(&self.collector().settings);
        change(&mut settings);
        match settings.applied {
            Some(_) => self.apply(&mut settings),
            None => Ok(()),
        }
    }

    /// To be called before any of the program's own code runs.
    #[doc(hidden)]
    pub fn prepare_logs(&self) -> Result<()> {
        let mut settings = lock(&self.collector().settings);
        match settings.applied {
            Some(_) => Ok(()),
            None => self.apply(&mut settings),
        }
    }

    fn apply(&self, settings: &mut Settings) -> Result<()> {
        let sites = self.collector().sites.iter();
        let mut wanted: Vec<_> = sites
            .map(|site| (site.switch, settings.wants(site)))
            .collect();
        wanted.sort_unstable();
        let applied = settings.applied.as_deref().unwrap_or_default();
        for run in wanted.chunk_by(|(this, _), (next, _)| this + SWITCH_BYTES == *next) {
            if run
                .iter()
                .any(|(switch, on)| applied.binary_search(switch).is_ok() != *on)
            {
                self.write_switches(run)?;
            }
        }
        let on = wanted
            .iter()
            .filter_map(|&(switch, on)| on.then_some(switch));
        settings.applied = Some(on.collect());
        Ok(())
    }

    fn write_switches(&self, run: &[(u64, bool)]) -> Result<()> {
        let words: Vec<u32> = run.iter().map(|&(_, on)| on.into()).collect();
        let words = self.explain(HostBuffer::from_slice(self.process(), &words))?;
        let request = Control {
            operation: Control::WRITE_ATOMICS,
            target: DeviceAddress(run[0].0),
            host: words.descriptor(),
            stride: SWITCH_BYTES,
            value_offset: 0,
            value_size: SWITCH_BYTES,
        };
        self.control(request, [words.keep()].into_iter().collect())
    }
}
