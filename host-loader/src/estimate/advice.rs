//! Advice on how to remove an estimate's bottleneck.

use dpa_sim::{Config, Estimate, Limit, Side};

use super::figure;

/// A thread with this many times the mean load is worth mentioning.
const UNEVEN: f64 = 1.3;
/// With fewer frames than this in an activation, the activation's fixed cost dominates a reflector's work.
const FEW_FRAMES: f64 = 8.0;

/// How the program was run.
#[derive(Clone, Copy, Default)]
pub(crate) struct Setting {
    pub(crate) threads: usize,
    pub(crate) has_host_buffers: bool,
}

pub(super) fn advice(estimate: &Estimate, card: &Config, setting: Setting) -> Vec<String> {
    let Some(traffic) = estimate.traffic else {
        return Vec::new();
    };
    let is_on_arm = card.side == Side::Arm && card.chip.has_arm_cores();
    let is_uneven = estimate.units < setting.threads || traffic.imbalance > UNEVEN;
    let can_spread = estimate.cores
        < estimate
            .units
            .min(card.execution_units.div_ceil(16) as usize);
    let lift = match estimate.limit {
        Limit::Thread if is_uneven => "spread the frames more evenly (--flows, --spread)",
        Limit::Thread => "use more threads (--threads)",
        Limit::CoreInstructions | Limit::CoreStores if can_spread => {
            "spread the threads over more cores (no --unpinned)"
        }
        Limit::CoreInstructions => "run fewer instructions for each frame (see --profile)",
        Limit::CoreStores => "store whole words, and fewer of them (see --profile)",
        Limit::L2 => "touch fewer lines for each frame",
        Limit::L3 | Limit::Dram if setting.has_host_buffers => {
            "keep tables and rings small enough for L2 (--ring)"
        }
        Limit::L3 | Limit::Dram => {
            "keep tables and buffers small enough for L2 (--ring), or put the buffers in host memory (--host-buffers)"
        }
        Limit::Window => "touch fewer lines of host memory, or keep them in the heap",
        Limit::NicToHeap if setting.has_host_buffers => {
            "have the NIC write fewer completions (--cqe-compression), though nobody has measured that"
        }
        Limit::NicToHeap => "put the buffers in host memory (--host-buffers)",
        Limit::NicToHost if is_on_arm => "use the host's memory, and not the Arm's (--side host)",
        _ => return Vec::new(),
    };
    let next = estimate.bounds.get(1).and_then(|next| {
        let (limit, mpps) = (next.limit, figure(next.mpps?));
        Some(format!("; next comes {limit}, at {mpps} Mpps"))
    });
    let mut advice = vec![format!("{lift}{}", next.unwrap_or_default())];
    if traffic.frames_per_activation < FEW_FRAMES {
        advice.push(format!(
            "give each activation more frames than these {:.1}, as a heavier load would (--burst)",
            traffic.frames_per_activation
        ));
    }
    advice
}
