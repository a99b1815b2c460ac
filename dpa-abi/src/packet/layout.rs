//! A fast path for plain IPv4 frames, whose headers lie at constant offsets.

use super::{EthernetHeader, Ipv4Header, UdpHeader, ether_type, split};

/// Returns `handle(frame)`, and compiles `handle` twice: inline for IPv4 without a VLAN tag or
/// options, and as a cold function for all other frames.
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
    // Requiring room for a UDP or ICMP header too lets the compiler drop more length checks.
    let is_plain_ipv4 = frame.len() >= size_of::<(EthernetHeader, Ipv4Header, UdpHeader)>()
        && split::<EthernetHeader>(frame)
            .is_some_and(|(ethernet, ip)| ethernet.ether_type == ether_type::IPV4 && ip[0] == 0x45);
    if is_plain_ipv4 {
        handle(frame)
    } else {
        cold_copy(frame, handle)
    }
}

#[cold]
#[inline(never)]
fn cold_copy<R>(frame: &mut [u8], handle: impl FnOnce(&mut [u8]) -> R) -> R {
    handle(frame)
}
