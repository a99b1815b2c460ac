//! A NAT44 router between two ports, for TCP, UDP and ICMP echo. Any thread can take any frame.
//!
//! An inside endpoint keeps one public address and port, whoever it talks to, and anyone may answer
//! there. Only its own frames keep the mapping alive. Fragments and ICMP errors are dropped.
#![no_std]
#![no_main]
#![forbid(unsafe_code)]

use core::sync::atomic::{AtomicU64, Ordering};

use device_examples::nat::{Counter, Mapping, PORTS, Settings};
use device_rt::packet::{
    Arp, Endpoint, EndpointMut, Ipv4Address, Ipv4Header, Mac, Network, Packet, TcpHeader,
    Transport, put,
};
use device_rt::time::{Duration, Instant};
use device_rt::{Clock, FlowTable, Flows, Next, Port, Verdict, event_handler};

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
    let is_public = |address| {
        let first = settings.index_of(address, settings.public_end(0).1);
        first.is_some_and(|first| first < mappings.capacity().max(PORTS))
    };
    let sent = nat.route(inside, outside, |it| it == settings.gateway, Nat::outbound);
    nat.count(Counter::Outbound, sent);
    let sent = nat.route(outside, inside, is_public, Nat::inbound);
    nat.count(Counter::Inbound, sent);
    Next::Sleep
}

impl Nat<'_> {
    /// Passes on what `translate` finds a receiver for, and answers ARP. Returns how many it passed.
    fn route(
        &self,
        from: &mut Port,
        to: &mut Port,
        is_ours: impl Fn(Ipv4Address) -> bool,
        translate: impl Fn(&Self, Mac, &mut Ipv4Header, Transport) -> Result<Mac, Counter>,
    ) -> u64 {
        let mut sent = 0;
        from.forward_to(to, |mut frame, back| {
            let receiver = match Packet::parse(frame.bytes_mut()) {
                Err(_) => Err(Counter::Opaque),
                Ok(packet) if packet.vlan.is_some() => Err(Counter::Other),
                Ok(Packet {
                    ethernet,
                    network,
                    transport,
                    ..
                }) => match (network, transport) {
                    (Network::Ipv4(ip), Some(transport))
                        if !ethernet.destination.is_multicast() =>
                    {
                        let alive = ip.count_hop().ok_or(Counter::Other);
                        alive.and_then(|()| translate(self, ethernet.source, ip, transport))
                    }
                    (Network::Arp(arp), _)
                        if arp.operation == Arp::REQUEST && is_ours(arp.target) =>
                    {
                        arp.answer(ethernet, self.settings.mac);
                        self.count(Counter::Resolved, back.forward(frame).is_ok().into());
                        return Verdict::DONE;
                    }
                    _ => Err(Counter::Other),
                },
            };
            match receiver.map(|mac| put(frame.bytes_mut(), &[mac, self.settings.mac])) {
                Ok(_) => sent += 1,
                Err(reason) => {
                    self.count(reason, 1);
                    return frame.discard();
                }
            }
            frame.send()
        });
        sent
    }

    fn outbound(
        &self,
        mac: Mac,
        ip: &mut Ipv4Header,
        transport: Transport,
    ) -> Result<Mac, Counter> {
        let tcp_flags = match &transport {
            Transport::Tcp(tcp) => Some(tcp.header.flags),
            _ => None,
        };
        let source = EndpointMut::source(ip, transport).ok_or(Counter::Other)?;
        let first = || Mapping { mac, closing: 0 };
        let index = self.mappings.find_or_insert(&source.get(), first, |entry| {
            self.count(Counter::Created, entry.is_new.into());
            match tcp_flags.map(|flags| flags & (TcpHeader::SYN | TcpHeader::FIN | TcpHeader::RST))
            {
                Some(0) if entry.value.closing == 0 => *entry.expires = self.tcp_expiry,
                Some(0) | None => {}
                Some(flags) => entry.value.closing = (flags & !TcpHeader::SYN).into(),
            }
            entry.index
        });
        let (address, port) = self.settings.public_end(index.or(Err(Counter::Full))?);
        source.set(address, port);
        Ok(self.settings.next_hop)
    }

    fn inbound(&self, _: Mac, ip: &mut Ipv4Header, transport: Transport) -> Result<Mac, Counter> {
        let destination = EndpointMut::destination(ip, transport).ok_or(Counter::Other)?;
        let public = destination.get();
        let (host, mac) = (self.settings.index_of(public.address, public.port))
            .and_then(|index| self.mappings.at_index(index, |it| (*it.key, it.value.mac)))
            .filter(|(host, _)| host.protocol == public.protocol)
            .ok_or(Counter::Unmapped)?;
        destination.set(host.address, host.port);
        Ok(mac)
    }

    fn count(&self, counter: Counter, frames: u64) {
        if let Some(counter) = self.counters.get(counter as usize).filter(|_| frames != 0) {
            counter.fetch_add(frames, Ordering::Relaxed);
        }
    }
}
