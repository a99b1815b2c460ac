//! Answers ARP, ICMP echo and UDP echo (port 7) for one IPv4 address.
//!
//! | Parameter | If left as zeros |
//! |---|---|
//! | `address` | 192.0.2.1 |
//! | `mac` | ARP says 02:00:00:00:00:01, and an echo may come to any unicast MAC address |
//!
//! A reply is made in the request's buffer. It keeps the VLAN tag, and loses IP options and
//! padding. Fragments and packets with a wrong checksum get none.

#![no_std]
#![no_main]
#![forbid(unsafe_code)]

use core::mem::swap;
use core::ops::Range;

use device_examples::or_default;
use device_rt::packet::{
    Arp, Be16, Ethernet, IcmpHeader, Ipv4, Ipv4Address, Ipv4Header, Mac, Sum, Udp, ether_type,
    favour_ipv4, protocol, set, split,
};
use device_rt::{Frame, Next, Port, event_handler};

const ECHO_PORT: Be16 = Be16::new(7);

struct Station {
    address: Ipv4Address,
    mac: Mac,
    any_mac: bool,
}

#[event_handler]
fn responder(port: &mut Port, address: [u8; 4], mac: [u8; 6]) -> Next {
    let station = Station {
        address: Ipv4Address::new(or_default(address, [192, 0, 2, 1])),
        mac: Mac::new(or_default(mac, [2, 0, 0, 0, 0, 1])),
        any_mac: mac == [0; 6],
    };
    port.receive(|mut frame| match station.answer(&mut frame) {
        Some(()) => frame.send(),
        None => frame.discard(),
    });
    Next::Sleep
}

impl Station {
    /// Turns a request into its reply; `None` if it gets none.
    fn answer(&self, frame: &mut Frame) -> Option<()> {
        let checks = frame.metadata().checks();
        let verified = checks.is_some_and(|checks| checks.l3_ok() & checks.l4_ok());
        let reply = favour_ipv4(
            frame.bytes_mut(),
            #[inline(always)]
            move |bytes| self.reply(bytes, verified),
        )?;
        frame.keep(reply)
    }

    /// Rewrites a request as its reply, and returns the reply's range in `frame`. `verified` says
    /// that the NIC found the IP and UDP checksums good.
    #[inline(always)]
    fn reply(&self, frame: &mut [u8], verified: bool) -> Option<Range<usize>> {
        let ethernet = Ethernet::parse(frame)?;
        let (header, start) = (ethernet.header, ethernet.header_len);
        let to_group = header.destination.is_multicast();
        let to_us = !to_group && (self.any_mac || header.destination == self.mac);

        let reply = match ethernet.ether_type {
            ether_type::IPV4 if to_us => {
                header.swap_addresses();
                self.echo(ethernet.payload, verified)?
            }
            ether_type::ARP if to_us || to_group => {
                let (arp, _padding) = split::<Arp>(ethernet.payload)?;
                if (arp.kind, arp.operation, arp.target)
                    != (Arp::IPV4_OVER_ETHERNET, Arp::REQUEST, self.address)
                {
                    return None;
                }
                arp.answer(header, self.mac);
                0..size_of::<Arp>()
            }
            _ => return None,
        };
        if reply.start != 0 {
            let headers = ..start + size_of::<Ipv4Header>();
            frame.copy_within(headers, reply.start);
        }
        Some(reply.start..start + reply.end)
    }

    /// Rewrites an echo request as its reply. Returns the range in `packet` that the reply will
    /// have once the caller has moved its header up over the IP options.
    #[inline(always)]
    fn echo(&self, packet: &mut [u8], verified: bool) -> Option<Range<usize>> {
        let ip = Ipv4::parse(packet)?;
        if ip.header.destination != self.address || ip.header.is_fragment() {
            return None;
        }
        if !verified && !is_intact(ip.header, ip.options, ip.payload) {
            return None;
        }
        let len = match ip.header.protocol {
            protocol::ICMP => echo_icmp(ip.payload)?,
            protocol::UDP => echo_udp(ip.payload)?,
            _ => return None,
        };
        let header = Ipv4Header::new(self.address, ip.header.source, ip.header.protocol, len);
        set(ip.header, header);
        let start = ip.options.len();
        Some(start..start + size_of::<Ipv4Header>() + len)
    }
}

/// Verifies the IP and UDP checksums in software, for a frame that the NIC did not verify.
#[cold]
#[inline(never)]
fn is_intact(header: &mut Ipv4Header, options: &mut [u8], payload: &mut [u8]) -> bool {
    let ip = Ipv4 {
        header,
        options,
        payload,
    };
    ip.is_intact()
        && (ip.header.protocol != protocol::UDP
            || Udp::parse(ip.payload).is_some_and(|udp| udp.is_intact(ip.header)))
}

/// Rewrites an ICMP echo request as its reply, and returns the reply's length.
#[inline(never)]
fn echo_icmp(message: &mut [u8]) -> Option<usize> {
    let (icmp, data) = split::<IcmpHeader>(message)?;
    if icmp.kind != IcmpHeader::ECHO_REQUEST {
        return None;
    }
    let echoed = Sum::default().field(&icmp.rest).bytes(data);
    if !echoed.field(&icmp.kind).field(&icmp.checksum).is_valid() {
        return None;
    }
    icmp.kind = IcmpHeader::ECHO_REPLY;
    icmp.checksum = echoed.field(&icmp.kind).checksum();
    Some(message.len())
}

/// Rewrites a UDP echo request as its reply, and returns the reply's length. Exchanging the
/// addresses and the ports does not change the checksum.
#[inline(always)]
fn echo_udp(datagram: &mut [u8]) -> Option<usize> {
    let udp = Udp::parse(datagram)?;
    // Two echo servers would answer each other for ever.
    if udp.header.destination != ECHO_PORT || udp.header.source == ECHO_PORT {
        return None;
    }
    swap(&mut udp.header.source, &mut udp.header.destination);
    Some(udp.total_len())
}
