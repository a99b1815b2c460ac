//! Rules in the card's embedded switch.

use flexio_sys::{MLX5DV_DR_DOMAIN_TYPE_FDB, MatchField, VPORT_ECPF, VPORT_WIRE};

use super::matching::Pattern;
use crate::objects::flow::{self, Action, Domain};
use crate::{Device, Error, QueueNumber, Result};

/// Passes what `queue` sends to the wire. Only the function that manages the switch needs rules
/// for that, and only it can make them; any other gets none.
pub(crate) fn pass_to_wire(
    device: &Device,
    queue: QueueNumber,
    loopback: bool,
) -> Result<Vec<flow::Rule>> {
    match rules(
        device,
        queue,
        if loopback { VPORT_ECPF } else { VPORT_WIRE },
    ) {
        Err(Error::System { function, cause })
            if cause.raw_os_error() == Some(libc::EOPNOTSUPP) =>
        {
            log::debug!(
                "{} does not manage the switch ({function}: {cause})",
                device.name()
            );
            Ok(Vec::new())
        }
        result => result,
    }
}

fn rules(device: &Device, queue: QueueNumber, vport: u16) -> Result<Vec<flow::Rule>> {
    // The switch sees everybody's traffic, so the match must name our queue and nothing wider.
    let exactly =
        |pattern: Pattern, field: MatchField, value| pattern.with(field, value, field.ones());
    let from_queue = exactly(Pattern::default(), MatchField::SOURCE_SQN, queue.0.into());
    let Pattern { mask, value } = exactly(from_queue, MatchField::SOURCE_PORT, VPORT_ECPF.into());

    // The root table cannot name a port, so it hands over to one that can.
    let switch = Domain::get(device, MLX5DV_DR_DOMAIN_TYPE_FDB)?;
    let second = switch.table(1)?;
    let out = second.rule(0, &mask, &value, vec![Action::to_vport(&switch, vport)?])?;
    let over = switch
        .table(0)?
        .rule(0, &mask, &value, vec![Action::to_table(&second)?])?;
    Ok(vec![over, out])
}
