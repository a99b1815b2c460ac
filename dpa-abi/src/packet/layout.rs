//! Code for the usual frame, whose headers lie at constant offsets.

use super::{EthernetHeader, Ipv4Header, UdpHeader, ether_type, split};

/// Gives what `handle` makes of `frame`, and compiles it twice: in line for IPv4 without a VLAN tag or
/// options, and out of the way for all else.
///
/// The first copy knows where each header lies. So it has no arithmetic on offsets and no tests of
/// alignment, and [`put`](super::put) and [`set`](super::set) store whole words. Mark the closure
/// and what it calls `#[inline(always)]`, or both copies may be one call.
///
/// ```
/// use dpa_abi::packet::{Ethernet, Ipv4, favour_ipv4};
///
/// fn hops_left(frame: &mut [u8]) -> Option<u8> {
///     favour_ipv4(frame, #[inline(always)] |frame| {
///         Some(Ipv4::parse(Ethernet::parse(frame)?.payload)?.header.time_to_live)
///     })
/// }
/// ```
#[inline(always)]
pub fn favour_ipv4<R>(frame: &mut [u8], handle: impl FnOnce(&mut [u8]) -> R) -> R {
    // With room for a header of UDP or ICMP, which spares more tests.
    let is_usual = frame.len() >= size_of::<(EthernetHeader, Ipv4Header, UdpHeader)>()
        && split::<EthernetHeader>(frame)
            .is_some_and(|(ethernet, ip)| ethernet.ether_type == ether_type::IPV4 && ip[0] == 0x45);
    if is_usual {
        handle(frame)
    } else {
        out_of_the_way(frame, handle)
    }
}

#[cold]
#[inline(never)]
fn out_of_the_way<R>(frame: &mut [u8], handle: impl FnOnce(&mut [u8]) -> R) -> R {
    handle(frame)
}
