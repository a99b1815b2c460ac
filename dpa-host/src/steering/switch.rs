//! Rules in the card's embedded switch.

use flexio_sys::{MLX5DV_DR_DOMAIN_TYPE_FDB, MatchField, VPORT_ECPF, VPORT_WIRE};

use super::matching::Pattern;
use crate::objects::flow::{self, Action, Domain};
use crate::{Chip, Device, LinkLayer, PortConfig, QueueNumber, Result};

/// Whether a send queue gets rules in the card's switch. On the Arm cores of a BlueField, no frame
/// reaches the wire without them; anywhere else they cannot be made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum SwitchRules {
    /// Decide by what the function is: see [`Device::manages_switch`].
    #[default]
    Auto,
    /// Make them, or fail.
    Always,
    /// Make none.
    Never,
}

/// Whether a function needs rules in the switch. No call reports that, so it is inferred.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum NeedsRules {
    No,
    Probably,
    Yes,
}

impl Device {
    /// Whether this seems to be the function that manages the card's switch: an Ethernet port of a
    /// BlueField that has no GIDs, as Linux gives none in switchdev mode. A host that has RoCE
    /// turned off looks the same.
    pub fn manages_switch(&self) -> Result<bool> {
        Ok(self.needs_rules()? != NeedsRules::No)
    }

    fn needs_rules(&self) -> Result<NeedsRules> {
        if let Some(&needs_rules) = self.switch_rules_cache().get() {
            return Ok(needs_rules);
        }
        let has_arm_cores = self.chip().is_none_or(Chip::has_arm_cores);
        let needs_rules =
            if !has_arm_cores || self.link()?.layer != LinkLayer::Ethernet || self.has_gids()? {
                NeedsRules::No
            } else if self.scalable_functions()?.is_empty() {
                NeedsRules::Probably
            } else {
                // Only a function in switchdev mode can have these.
                NeedsRules::Yes
            };
        Ok(*self.switch_rules_cache().get_or_init(|| needs_rules))
    }
}

/// Passes what `queue` sends to the wire, if that takes rules.
pub(crate) fn pass_to_wire(
    device: &Device,
    queue: QueueNumber,
    config: &PortConfig,
) -> Result<Vec<flow::Rule>> {
    let needs_rules = match config.switch_rules {
        SwitchRules::Auto => device.needs_rules()?,
        SwitchRules::Always => NeedsRules::Yes,
        SwitchRules::Never => NeedsRules::No,
    };
    let vport = if config.loopback {
        VPORT_ECPF
    } else {
        VPORT_WIRE
    };
    match needs_rules {
        NeedsRules::No => Ok(Vec::new()),
        NeedsRules::Yes => rules(device, queue, vport),
        NeedsRules::Probably => rules(device, queue, vport).or_else(|error| {
            log::warn!("send queue {queue} of `{}` has no rules in the switch, without which nothing reaches the wire from the Arm cores: {error}", device.name());
            Ok(Vec::new())
        }),
    }
}

fn rules(device: &Device, queue: QueueNumber, vport: u16) -> Result<Vec<flow::Rule>> {
    // The switch sees everybody's traffic, so the match must name our queue and nothing wider.
    let exactly =
        |pattern: Pattern, field: MatchField, value| pattern.with(field, value, field.ones());
    let from_queue = exactly(Pattern::default(), MatchField::SOURCE_SQN, queue.0.into());
    let Pattern { mask, value } = exactly(from_queue, MatchField::SOURCE_PORT, VPORT_ECPF.into());

    // A rule in the root table cannot forward to a vport, so it jumps to a second table that can.
    let switch = Domain::get(device, MLX5DV_DR_DOMAIN_TYPE_FDB)?;
    let second = switch.table(1)?;
    let out = second.rule(0, &mask, &value, vec![Action::to_vport(&switch, vport)?])?;
    let over = switch
        .table(0)?
        .rule(0, &mask, &value, vec![Action::to_table(&second)?])?;
    Ok(vec![over, out])
}
