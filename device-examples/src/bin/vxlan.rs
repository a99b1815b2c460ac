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
    Ethernet, EthernetHeader, Ipv4, Ipv4Address, Ipv4Header, Ipv6Header, Mac, Packet, Sum,
    Transport, Udp, UdpHeader, UdpHeaders, VxlanHeader, VxlanHeaders, ether_type, protocol, split,
};
use device_rt::{Frame, Next, Port, event_handler};

struct Tunnel {
    local: (Mac, Ipv4Address),
    remote: (Mac, Ipv4Address),
    vni: u32,
}

enum Action {
    /// Send it to the far end, from this UDP port.
    Wrap(u16),
    /// Send these of its bytes.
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
        match self.classify(frame.bytes_mut())? {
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
            Action::Unwrap(inner) => {
                frame.resize(inner.end)?;
                frame.pop(inner.start)
            }
        }
    }

    fn classify(&self, frame: &mut [u8]) -> Option<Action> {
        let ethernet = Ethernet::parse(frame)?;
        let mut flow = Sum::default().field(ethernet.header);
        if ethernet.ether_type == ether_type::IPV4
            && let Some((ip, _)) = split::<Ipv4Header>(ethernet.payload)
        {
            flow = flow.field(&ip.source).field(&ip.destination);
            if ip.destination == self.local.1
                && let Some(Transport::Udp(udp)) = Packet::parse(frame).ok()?.transport
                && udp.header.destination == VxlanHeader::PORT
            {
                return self.open(frame).map(Action::Unwrap);
            }
        } else if ethernet.ether_type == ether_type::IPV6
            && let Some((ip, _)) = split::<Ipv6Header>(ethernet.payload)
        {
            flow = flow.field(&ip.source).field(&ip.destination);
        }
        // Routers spread tunnels over their paths by this port, so each pair of hosts keeps one.
        Some(Action::Wrap(0xc000 | flow.checksum().get()))
    }

    /// Finds the inner frame.
    fn open(&self, frame: &mut [u8]) -> Option<Range<usize>> {
        let ethernet = Ethernet::parse(frame)?;
        let ip = Ipv4::parse(ethernet.payload)?;
        // An authentication header cannot be checked here.
        if ip.header.protocol != protocol::UDP || !ip.is_intact() {
            return None;
        }
        let udp = Udp::parse(ip.payload).filter(|udp| udp.is_intact(ip.header))?;
        let (vxlan, inner) = split::<VxlanHeader>(udp.payload)?;
        let valid = vxlan.vni() == Some(self.vni) && inner.len() >= size_of::<EthernetHeader>();
        let start = ethernet.header_len
            + ip.options.len()
            + size_of::<(Ipv4Header, UdpHeader, VxlanHeader)>();
        valid.then(|| start..start + inner.len())
    }
}
