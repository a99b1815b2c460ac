//! Choosing execution units so that threads do not share a core while another is free.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use crate::{Chip, lock};

const UNITS_PER_CORE: u32 = 16;

/// The units that the threads of one [`Device`](crate::Device) are pinned to.
#[derive(Clone, Default)]
pub(super) struct Pins(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    threads: BTreeMap<u32, usize>,
    /// The lowest unit that the firmware has refused, which is assumed to be the end of the partition.
    refused: Option<u32>,
}

/// Holds a unit for a thread.
pub(super) struct Pin {
    pins: Pins,
    pub(super) unit: u32,
}

impl Pins {
    pub(super) fn hold(&self, unit: u32) -> Pin {
        self.hold_in(&mut lock(&self.0), unit)
    }

    fn hold_in(&self, state: &mut State, unit: u32) -> Pin {
        *state.threads.entry(unit).or_default() += 1;
        Pin {
            pins: self.clone(),
            unit,
        }
    }

    /// A free unit of each core in turn, starting with unit 0. `None` if there is none, or only one core.
    pub(super) fn next(&self, chip: Option<Chip>) -> Option<Pin> {
        let mut state = lock(&self.0);
        let units = state.refused.or(chip?.execution_units());
        let units = units.filter(|&units| units > UNITS_PER_CORE)?;
        // Calls and threads with no affinity seem to take the lowest units, so those are left to them.
        let unit_of = |core, round| match core {
            0 => (UNITS_PER_CORE - round) % UNITS_PER_CORE,
            _ => core * UNITS_PER_CORE + round,
        };
        let cores = 0..units.div_ceil(UNITS_PER_CORE);
        let unit = (0..UNITS_PER_CORE)
            .flat_map(|round| cores.clone().map(move |core| unit_of(core, round)))
            .find(|unit| *unit != 1 && *unit < units && !state.threads.contains_key(unit))?;
        Some(self.hold_in(&mut state, unit))
    }
}

impl Pin {
    pub(super) fn was_refused(self) {
        let refused = &mut lock(&self.pins.0).refused;
        *refused = Some(refused.map_or(self.unit, |unit| unit.min(self.unit)));
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        let threads = &mut lock(&self.pins.0).threads;
        if let Some(count @ 2..) = threads.remove(&self.unit) {
            threads.insert(self.unit, count - 1);
        }
    }
}
