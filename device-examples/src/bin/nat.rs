//! A NAT44 router between two ports, for TCP, UDP and ICMP echo. Any thread can take any frame.
//!
//! An inside endpoint keeps one public address and port for all peers, and any peer may send to it.
//! Only outbound frames renew a mapping. Fragments, IP options and ICMP errors are dropped.
#![no_std]
#![no_main]
#![forbid(unsafe_code)]

use core::hint::cold_path;
use core::sync::atomic::{AtomicU64, Ordering};

use device_examples::nat::{Counter, Mapping, Settings};
use device_rt::packet::*;
use device_rt::time::{Duration, Instant};
use device_rt::{Clock, FlowEntry, FlowTable, Flows, Next, Port, Verdict, event_handler};

struct Nat<'a> {
    settings: Settings,
    mappings: Flows<'a, Endpoint, Mapping>,
    tcp_expiry: Instant,
    counters: &'a [AtomicU64],
}

#[event_handler]
fn nat(
    inside: &mut Port,
    outside: &mut Port,
    clock: &mut Clock,
    mappings: &FlowTable<Endpoint, Mapping>,
    counters: &[AtomicU64],
    settings: Settings,
) -> Next {
    let (settings, now) = (settings.or_default(), clock.now());
    let nat = Nat {
        settings,
        mappings: mappings.at(now, Duration::from_secs(settings.idle.into())),
        tcp_expiry: now + Duration::from_secs(settings.tcp_idle.into()),
        counters,
    };
    let is_public = |address| settings.is_public(address, mappings.capacity());
    let sent = nat.route(inside, outside, |it| it == settings.gateway, Nat::outbound);
    nat.count(Counter::Outbound, sent);
    let sent = nat.route(outside, inside, is_public, Nat::inbound);
    nat.count(Counter::Inbound, sent);
    Next::Sleep
}

/// The source MAC and the packet, if the frame is for `mac`, untagged, and IPv4 without options.
#[inline(always)]
fn routable(frame: &mut [u8], mac: Mac) -> Option<(&Mac, Ipv4<'_>)> {
    // One length check here covers both headers.
    frame.get(size_of::<(EthernetHeader, Ipv4Header)>())?;
    let (ethernet, rest) = split::<EthernetHeader>(frame)?;
    let is_plain = ethernet.ether_type == ether_type::IPV4 && rest.first() == Some(&0x45);
    if !is_plain || ethernet.destination != mac {
        return None;
    }
    Some((&ethernet.source, Ipv4::parse(rest)?))
}

impl Nat<'_> {
    /// Forwards the frames that `translate` finds a next hop for, and counts them. Answers ARP too.
    fn route(
        &self,
        from: &mut Port,
        to: &mut Port,
        is_ours: impl Fn(Ipv4Address) -> bool,
        translate: impl Fn(&Self, &Mac, Ipv4) -> Result<Mac, Counter>,
    ) -> u64 {
        let mut sent = 0;
        from.forward_to(to, |mut frame, back| {
            let receiver = routable(frame.bytes_mut(), self.settings.mac).ok_or(Counter::Other);
            match receiver.and_then(|(sender, ip)| translate(self, sender, ip)) {
                Ok(mac) => {
                    put(frame.bytes_mut(), &[mac, self.settings.mac]).expect("it was parsed");
                    sent += 1;
                    return frame.send();
                }
                Err(reason @ (Counter::Full | Counter::Unmapped)) => self.count(reason, 1),
                _ => match self.answer(frame.bytes_mut(), &is_ours) {
                    Ok(()) => self.count(Counter::Resolved, back.forward(frame).is_ok().into()),
                    Err(reason) => self.count(reason, 1),
                },
            }
            Verdict::DONE
        });
        sent
    }

    /// Turns an ARP request into its reply, or says why any other frame was not translated.
    #[cold]
    #[inline(never)]
    fn answer(
        &self,
        frame: &mut [u8],
        is_ours: impl Fn(Ipv4Address) -> bool,
    ) -> Result<(), Counter> {
        let packet = Packet::parse(frame).or(Err(Counter::Opaque))?;
        match packet.network {
            Network::Arp(arp) if arp.operation == Arp::REQUEST && is_ours(arp.target) => {
                arp.answer(packet.ethernet, self.settings.mac);
                Ok(())
            }
            _ => Err(Counter::Other),
        }
    }

    fn outbound(&self, mac: &Mac, ip: Ipv4) -> Result<Mac, Counter> {
        let source = EndpointMut::source(ip).ok_or(Counter::Other)?;
        let first = || {
            self.count(Counter::Created, 1);
            Mapping::default()
        };
        let index = self.mappings.find_or_insert(&source.get(), first, |entry| {
            let (flags, open) = (source.tcp_flags(), &mut entry.value.connections);
            if flags & (TcpHeader::SYN | TcpHeader::FIN | TcpHeader::RST) != 0 {
                cold_path();
                let change = if flags & TcpHeader::SYN != 0 { 1 } else { -1 };
                *open = open.saturating_add_signed(change);
            } else if *open != 0 {
                *entry.expires = self.tcp_expiry;
            }
            entry.value.mac = *mac;
            entry.index
        });
        let (address, port) = self.settings.public_end(index.or(Err(Counter::Full))?);
        source.route(address, port).ok_or(Counter::Other)?;
        Ok(self.settings.next_hop)
    }

    fn inbound(&self, _: &Mac, ip: Ipv4) -> Result<Mac, Counter> {
        let destination = EndpointMut::destination(ip).ok_or(Counter::Other)?;
        let public = destination.get();
        let host = |FlowEntry { key, value, .. }: FlowEntry<Endpoint, Mapping>| {
            (key.protocol == public.protocol).then_some((key.address, key.port, value.mac))
        };
        let index = self.settings.index_of(public.address, public.port);
        let host = index.and_then(|index| self.mappings.at_index(index, host)?);
        let (address, port, mac) = host.ok_or(Counter::Unmapped)?;
        destination.route(address, port).ok_or(Counter::Other)?;
        Ok(mac)
    }

    fn count(&self, counter: Counter, frames: u64) {
        if let Some(counter) = self.counters.get(counter as usize).filter(|_| frames != 0) {
            counter.fetch_add(frames, Ordering::Relaxed);
        }
    }
}
