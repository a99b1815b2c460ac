//! Answers requests for keys from a table that the host fills, and tells the host which keys are
//! missing.
//!
//! A request is `GET key`, in UDP over IPv4 to port 11311. The reply is `VALUE key value`, or
//! `MISS key` if the client should ask again once the host has had time to find the value. A key
//! is 1 to 31 printable characters without a space, and a line break may follow it.

#![no_std]
#![no_main]
#![forbid(unsafe_code)]

use device_examples::kv::{CAPACITY, Key, PORT, Update, Value};
use device_rt::packet::{Ethernet, Ipv4, Udp, UdpHeaders, ether_type, protocol};
use device_rt::{Frame, FromHost, Next, Port, ToHost, event_handler, warn};
use heapless::index_map::FnvIndexMap;
use zerocopy::IntoBytes;

type Table = FnvIndexMap<Key, Value, CAPACITY>;

#[event_handler]
fn kv_cache(
    port: &mut Port,
    updates: &mut FromHost<Update>,
    misses: &mut ToHost<Key>,
    #[state(Table::new())] table: &mut Table,
) -> Next {
    while let Some(update) = updates.receive() {
        if update.removes != 0 {
            table.swap_remove(&update.key);
        } else if table.insert(update.key, update.value).is_err() {
            warn!("the table is full, so a key was not stored");
        }
    }
    port.receive(|mut frame| match answer(&mut frame, table, misses) {
        Some(()) => frame.send(),
        None => frame.discard(),
    });
    Next::Sleep
}

/// Turns a request into its reply; `None` if it gets none.
fn answer(frame: &mut Frame, table: &Table, misses: &mut ToHost<Key>) -> Option<()> {
    let ethernet = Ethernet::parse(frame.bytes_mut())?;
    if ethernet.ether_type != ether_type::IPV4 || ethernet.header.destination.is_multicast() {
        return None;
    }
    let ip = Ipv4::parse(ethernet.payload)?;
    if ip.header.protocol != protocol::UDP || ip.header.is_fragment() || !ip.is_intact() {
        return None;
    }
    let udp = Udp::parse(ip.payload)?;
    if udp.header.destination.get() != PORT || !udp.is_intact(ip.header) {
        return None;
    }
    let key = requested_key(udp.payload)?;

    let reply: &[&[u8]] = match table.get(&key) {
        Some(value) => &[b"VALUE ", key.bytes(), b" ", value.bytes()],
        None => {
            // If the host is behind, hits must not wait for it. The client will ask again.
            let _ = misses.send(key);
            &[b"MISS ", key.bytes()]
        }
    };
    let (mac, client_port) = (*ethernet.header, udp.header.source.get());
    let headers = UdpHeaders::new(
        (mac.destination, ip.header.destination, PORT),
        (mac.source, ip.header.source, client_port),
        reply.iter().map(|part| part.len()).sum(),
    )?;

    // The Ethernet header stays, with any VLAN tag.
    let mut end = ethernet.header_len;
    for part in [headers.ip.as_bytes(), headers.udp.as_bytes()]
        .iter()
        .chain(reply)
    {
        frame.resize(end + part.len())?;
        frame.bytes_mut().get_mut(end..)?.copy_from_slice(part);
        end += part.len();
    }
    frame.swap_macs()
}

fn requested_key(request: &[u8]) -> Option<Key> {
    let key = request.strip_prefix(b"GET ")?.trim_ascii_end();
    if key.is_empty() || !key.iter().all(u8::is_ascii_graphic) {
        return None;
    }
    Key::new(key)
}
