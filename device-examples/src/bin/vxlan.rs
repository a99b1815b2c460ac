//! One end of a VXLAN tunnel (RFC 7348) on a single port: it unwraps what the tunnel brings, and
//! wraps every other frame for the far end.
//!
//! | Parameter | If left as zeros |
//! |---|---|
//! | `local`, `local_mac` | 192.0.2.1, 02:00:00:00:00:01 |
//! | `remote`, `remote_mac` | 192.0.2.2, 02:00:00:00:00:02 |
//! | `vni` | 1 |
//!
//! A datagram for this end's VXLAN port is dropped if it is damaged or names another network, and
//! so is a frame without an Ethernet header. So is a fragment or any other opaque packet for this
//! end's address, since it may be the tunnel's own. The port needs 50 bytes of headroom.

#![no_std]
#![no_main]
#![forbid(unsafe_code)]

use core::ops::Range;

use device_examples::or_default;
use device_rt::packet::{
    Ethernet, EthernetHeader, Ipv4, Ipv4Address, Ipv4Header, Mac, Packet, Transport, Udp,
    UdpHeader, UdpHeaders, VxlanHeader, VxlanHeaders, ether_type, favour_ipv4, protocol, split,
};
use device_rt::{Frame, Next, Port, event_handler};
use zerocopy::IntoBytes;

struct Tunnel {
    local: (Mac, Ipv4Address),
    remote: (Mac, Ipv4Address),
    vni: u32,
}

enum Action {
    /// Send it to the far end, from this UDP port.
    Wrap(u16),
    /// Send this range of its bytes, the inner frame.
    Unwrap(Range<usize>),
}

#[event_handler]
fn vxlan(
    port: &mut Port,
    local: [u8; 4],
    local_mac: [u8; 6],
    remote: [u8; 4],
    remote_mac: [u8; 6],
    vni: u32,
) -> Next {
    assert!(vni < 1 << 24, "`vni` has only 24 bits");
    let end = |mac, address, host| {
        (
            Mac::new(or_default(mac, [2, 0, 0, 0, 0, host])),
            Ipv4Address::new(or_default(address, [192, 0, 2, host])),
        )
    };
    let tunnel = Tunnel {
        local: end(local_mac, local, 1),
        remote: end(remote_mac, remote, 2),
        vni: or_default(vni, 1),
    };
    port.receive(|mut frame| match tunnel.pass(&mut frame) {
        Some(()) => frame.send(),
        None => frame.discard(),
    });
    Next::Sleep
}

impl Tunnel {
    fn pass(&self, frame: &mut Frame) -> Option<()> {
        let action = favour_ipv4(
            frame.bytes_mut(),
            #[inline(always)]
            move |bytes| self.classify(bytes),
        );
        match action? {
            Action::Wrap(source_port) => {
                let outer = UdpHeaders::new(
                    (self.local.0, self.local.1, source_port),
                    (self.remote.0, self.remote.1, VxlanHeader::PORT.get()),
                    size_of::<VxlanHeader>() + frame.len(),
                )?;
                let vxlan = VxlanHeader::new(self.vni);
                let pushed = frame.push_header(&VxlanHeaders { outer, vxlan });
                assert!(pushed.is_some(), "the port needs 50 bytes of headroom");
                Some(())
            }
            Action::Unwrap(inner) => frame.keep(inner),
        }
    }

    #[inline(always)]
    fn classify(&self, frame: &mut [u8]) -> Option<Action> {
        let ethernet = Ethernet::parse(frame)?;
        if ethernet.ether_type == ether_type::IPV4
            && split::<Ipv4Header>(ethernet.payload)
                .is_some_and(|(ip, _)| ip.destination == self.local.1)
        {
            let ip = Ipv4::parse(ethernet.payload)?;
            if ip.header.protocol != protocol::UDP || ip.header.is_fragment() {
                if may_be_tunnelled(frame) {
                    return None;
                }
            } else if Udp::parse(ip.payload)?.header.destination == VxlanHeader::PORT {
                return decapsulate(ip, ethernet.header_len, self.vni).map(Action::Unwrap);
            }
        }
        source_port(frame).map(Action::Wrap)
    }
}

/// The outer UDP source port, a hash of the inner addresses. Routers choose among paths by this
/// port, so each pair of hosts keeps to one path.
#[inline(always)]
fn source_port(frame: &mut [u8]) -> Option<u16> {
    let ethernet = Ethernet::parse(frame)?;
    // Where the two IP addresses lie.
    let addresses = match ethernet.ether_type {
        ether_type::IPV4 => ethernet.payload.get(12..20).map(sum),
        ether_type::IPV6 => ethernet.payload.get(8..40).map(sum),
        _ => None,
    };
    let flow = sum(ethernet.header.as_bytes()).wrapping_add(addresses.unwrap_or(0));
    Some(0xc000 | u16::from_be((flow ^ flow >> 16) as u16))
}

/// Sums the whole 32-bit words of `bytes`, and ignores any bytes left over.
#[inline(always)]
fn sum(bytes: &[u8]) -> u32 {
    let words = bytes.as_chunks().0.iter();
    words.fold(0, |sum, &word| sum.wrapping_add(u32::from_le_bytes(word)))
}

/// The range of the inner frame, given a packet for the tunnel's port and its offset `start` in the
/// frame.
#[inline(always)]
fn decapsulate(ip: Ipv4, start: usize, vni: u32) -> Option<Range<usize>> {
    if !ip.is_intact() {
        return None;
    }
    let udp = Udp::parse(ip.payload).filter(|udp| udp.is_intact(ip.header))?;
    let (vxlan, inner) = split::<VxlanHeader>(udp.payload)?;
    let valid = vxlan.vni() == Some(vni) && inner.len() >= size_of::<EthernetHeader>();
    let start = start + ip.options.len() + size_of::<(Ipv4Header, UdpHeader, VxlanHeader)>();
    valid.then(|| start..start + inner.len())
}

/// Whether a frame is opaque, or for the tunnel's port behind an authentication header, which cannot
/// be checked here.
#[cold]
#[inline(never)]
fn may_be_tunnelled(frame: &mut [u8]) -> bool {
    Packet::parse(frame).map_or(true, |packet| {
        matches!(packet.transport, Some(Transport::Udp(udp)) if udp.header.destination == VxlanHeader::PORT)
    })
}
