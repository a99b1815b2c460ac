//! UDP datagrams from many clients to one echo server.
//!
//! The payload is the flow's number (4 bytes), the frame's number in the whole run (8 bytes), both big-endian and
//! from 0, and then bytes that count up. Flows take turns.

use std::ops::RangeInclusive;
use std::time::Duration;

use crate::{ETHERNET_HEADER, Frame, Precision};

/// The router in front of the clients. Both addresses are locally administered.
pub(crate) const CLIENT_MAC: [u8; 6] = [2, 0, 0, 0, 0, 2];
/// Where made-up frames are addressed.
pub(crate) const SERVER_MAC: [u8; 6] = [2, 0, 0, 0, 0, 1];
const SERVER_ADDRESS: [u8; 4] = [192, 0, 2, 1];
const ECHO_PORT: u16 = 7;

const IP: usize = ETHERNET_HEADER;
const UDP: usize = IP + 20;
const FLOW: usize = UDP + 8;
const SEQUENCE: usize = FLOW + 4;
const FILLER: usize = SEQUENCE + 8;

/// Frame sizes that hold the headers and both numbers, and fit IPv4's length field.
pub const SIZES: RangeInclusive<i64> = FILLER as i64..=u16::MAX as i64;
/// Rates in frames a second, up to one a nanosecond.
pub const RATES: RangeInclusive<f64> = 0.001..=1e9;
/// Each flow has an address of its own in 10.0.0.0/8.
pub const MAX_FLOWS: u32 = (1 << 24) - 1;

/// Makes the same frames on every run, by default a microsecond apart.
pub struct Generator {
    frame: Vec<u8>,
    /// The checksums' sums over the bytes that all frames share.
    ip_sum: u64,
    udp_sum: u64,
    flows: u32,
    flow: u32,
    made: u64,
    count: u64,
    frames_per_second: Option<f64>,
}

impl Generator {
    /// `size` is within [`SIZES`], and `flows` from 1 to [`MAX_FLOWS`].
    pub fn new(count: u64, size: u16, flows: u32) -> Self {
        let (ip_length, udp_length) = (size - IP as u16, size - UDP as u16);
        let (dont_fragment, time_to_live, udp) = (0x40, 64, 17);
        let mut frame = [&SERVER_MAC[..], &CLIENT_MAC, &[0x08, 0x00, 0x45, 0]].concat();
        frame.extend(ip_length.to_be_bytes());
        frame.extend([0, 0, dont_fragment, 0, time_to_live, udp, 0, 0, 0, 0, 0, 0]);
        frame.extend(SERVER_ADDRESS);
        frame.extend(
            [0, ECHO_PORT, udp_length]
                .map(u16::to_be_bytes)
                .as_flattened(),
        );
        frame.resize(FILLER, 0);
        frame.extend((FILLER..size.into()).map(|at| at as u8));

        let pseudo_header = sum(&SERVER_ADDRESS) + u64::from(udp) + u64::from(udp_length);
        let (ip_sum, udp_sum) = (sum(&frame[IP..UDP]), sum(&frame[UDP..]) + pseudo_header);
        Self {
            frame,
            ip_sum,
            udp_sum,
            flows,
            flow: 0,
            made: 0,
            count,
            frames_per_second: None,
        }
    }

    /// Stamps the frames at this rate, which is within [`RATES`].
    pub fn at_rate(self, frames_per_second: Option<f64>) -> Self {
        Self {
            frames_per_second,
            ..self
        }
    }

    /// The unit of the frames' timestamps.
    pub fn precision(&self) -> Precision {
        self.frames_per_second
            .map_or(Precision::Micro, |_| Precision::Nano)
    }

    fn put<const N: usize>(&mut self, at: usize, bytes: [u8; N]) {
        self.frame[at..at + N].copy_from_slice(&bytes);
    }

    /// The next frame, unless all have been made.
    #[inline]
    pub fn next_frame(&mut self) -> Option<Frame<'_>> {
        if self.made == self.count {
            return None;
        }
        let (flow, sequence) = (self.flow, self.made);
        self.flow = if flow + 1 == self.flows { 0 } else { flow + 1 };
        self.made += 1;

        let (address, port) = client(flow);
        let id = sequence as u16;
        // A ones'-complement sum may be taken in words wider than 16 bits, and folded afterwards.
        let ip_checksum = checksum(self.ip_sum + u64::from(address) + u64::from(id));
        let numbers = u64::from(flow) + (sequence >> 32) + (sequence & 0xffff_ffff);
        let udp_checksum =
            match checksum(self.udp_sum + u64::from(address) + u64::from(port) + numbers) {
                // To UDP, 0 means that there is no checksum.
                0 => 0xffff,
                other => other,
            };
        self.put(IP + 4, id.to_be_bytes());
        self.put(IP + 10, ip_checksum.to_be_bytes());
        self.put(IP + 12, address.to_be_bytes());
        self.put(UDP, port.to_be_bytes());
        self.put(UDP + 6, udp_checksum.to_be_bytes());
        self.put(FLOW, flow.to_be_bytes());
        self.put(SEQUENCE, sequence.to_be_bytes());
        Some(Frame {
            time: self
                .frames_per_second
                .map_or(Duration::from_micros(sequence), |rate| {
                    Duration::from_nanos((sequence as f64 * 1e9 / rate).round() as u64)
                }),
            bytes: &self.frame,
        })
    }

    /// The share that has been made, from 0 to 1.
    pub fn share_made(&self) -> f64 {
        self.made as f64 / self.count.max(1) as f64
    }
}

/// A flow's source address and port: scattered as real clients' are, so that steering meets no helpful pattern.
fn client(flow: u32) -> (u32, u16) {
    // Multiplying by an odd number and folding the high half down are both one-to-one on 24 bits.
    let scatter = |bits: u32, odd: u32| {
        let product = bits.wrapping_mul(odd) & MAX_FLOWS;
        product ^ product >> 12
    };
    let host = scatter(scatter(flow + 1, 0x9e_3779), 0x85_ebcb);
    // Linux draws ephemeral ports from 32768 to 60999.
    let port = 32768 + scatter(scatter(host, 0xc2_b2af), 0x27_d4eb) % 28232;
    (10 << 24 | host, port as u16)
}

fn sum(bytes: &[u8]) -> u64 {
    bytes
        .chunks(2)
        .map(|pair| u64::from(pair[0]) << 8 | u64::from(pair.get(1).copied().unwrap_or(0)))
        .sum()
}

fn checksum(mut sum: u64) -> u16 {
    while sum > 0xffff {
        sum = (sum >> 16) + (sum & 0xffff);
    }
    !(sum as u16)
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn checksums_verify_at_odd_and_even_sizes() {
        for size in [54, 55, 64, 1501] {
            // Enough frames for some UDP checksum to come out as 0.
            let mut generator = Generator::new(if size == 54 { 200_000 } else { 300 }, size, 7);
            while let Some(Frame { bytes, .. }) = generator.next_frame() {
                assert_eq!(bytes.len(), usize::from(size));
                assert_eq!(checksum(sum(&bytes[14..34])), 0);
                assert_eq!(checksum(sum(&bytes[26..]) + 17 + u64::from(size - 34)), 0);
                assert_ne!(bytes[40..42], [0, 0]);
            }
        }
    }

    #[test]
    fn every_flow_has_its_own_address_and_an_ephemeral_port() {
        let clients: Vec<_> = (0..50_000).chain([MAX_FLOWS - 1]).map(client).collect();
        let addresses: HashSet<_> = clients.iter().map(|client| client.0).collect();
        assert_eq!(addresses.len(), clients.len());
        assert!(
            clients
                .iter()
                .all(|(address, port)| address >> 24 == 10 && (32768..=60999).contains(port))
        );
    }
}
