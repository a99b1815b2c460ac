//! Collecting a [`Profile`] from the processes' code.

use super::Rtos;
use crate::cpu::{Class, Sample};
use crate::ids::ProcessId;
use crate::profile::{Cost, Profile, StackCost};

impl Cost {
    fn of(
        &Sample {
            class,
            count,
            taken,
            cycles,
            misses,
            ..
        }: &Sample,
    ) -> Self {
        let count_if = |holds| if holds { count } else { 0 };
        Self {
            instructions: count,
            loads: count_if(matches!(class, Class::Load | Class::Atomic)),
            stores: count_if(matches!(class, Class::Store | Class::Atomic)),
            fences: count_if(class == Class::Fence),
            taken_branches: taken,
            estimated_cycles: cycles,
            estimated_misses: misses,
        }
    }
}

impl Rtos {
    pub(crate) fn start_profile(&mut self) {
        self.past_profile = Some(Profile::default());
        for process in self.processes.values_mut() {
            process.code.start_profile();
        }
    }

    /// Counts a new process's work, if there is a profile.
    pub(crate) fn include_in_profile(&mut self, process: ProcessId) {
        if self.past_profile.is_some() {
            self.processes[process].code.start_profile();
        }
    }

    /// Keeps the counts of a process that is about to go.
    pub(crate) fn keep_profile_of(&mut self, process: ProcessId) {
        let stacks = self.stacks(process);
        if let Some(profile) = &mut self.past_profile {
            profile.stacks.extend(stacks);
        }
    }

    pub(crate) fn profile(&self) -> Profile {
        let mut profile = self.past_profile.clone().unwrap_or_default();
        let live = self.processes.keys().flat_map(|id| self.stacks(id));
        profile.stacks.extend(live);
        profile
    }

    fn stacks(&self, process: ProcessId) -> Vec<StackCost> {
        let locate = |sample: Sample| StackCost {
            frames: std::iter::once(&sample.pc)
                .chain(&sample.calls)
                .flat_map(|&pc| self.source(process).frames(pc))
                .collect(),
            cost: Cost::of(&sample),
        };
        self.processes[process].code.profile().map(locate).collect()
    }
}
