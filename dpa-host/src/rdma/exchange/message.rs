//! The bytes on the wire, which `docs/rdma.md` lists. Numbers are big-endian.

use std::net::Ipv6Addr;

use dpa_abi::rdma::RemoteRegion;
use dpa_abi::text::escaped;
use dpa_abi::{MemoryKey, QueueNumber};

use super::{ExchangeError, Offer};
use crate::rdma::{Address, Endpoint, Mtu};

const MAGIC: [u8; 4] = *b"DPAX";
pub(super) const VERSION: u8 = 1;
const HEADER: usize = 8;
pub(super) const MAX_BODY: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Message {
    Request(Offer),
    Accept(Offer),
    Refuse(String),
    Ready,
}

impl Message {
    pub(super) fn encode(&self) -> Result<Vec<u8>, ExchangeError> {
        let (kind, body) = match self {
            Self::Request(offer) => (1, encode_offer(offer)?),
            Self::Accept(offer) => (2, encode_offer(offer)?),
            Self::Refuse(reason) => (3, reason[..reason.floor_char_boundary(MAX_BODY)].into()),
            Self::Ready => (4, Vec::new()),
        };
        Ok([
            &MAGIC[..],
            &[VERSION, kind],
            &(body.len() as u16).to_be_bytes(),
            &body,
        ]
        .concat())
    }

    /// The message that starts `bytes`, and its length; `None` while more bytes may complete one.
    pub(super) fn decode(bytes: &[u8]) -> Result<Option<(Self, usize)>, ExchangeError> {
        if bytes.iter().zip(MAGIC).any(|(&byte, magic)| byte != magic) {
            return Err(ExchangeError::NotThisProtocol);
        }
        let Some((&[.., version, kind, high, low], rest)) = bytes.split_first_chunk::<HEADER>()
        else {
            return Ok(None);
        };
        let len = usize::from(u16::from_be_bytes([high, low]));
        if version != VERSION {
            return Err(ExchangeError::Version(version));
        } else if len > MAX_BODY {
            return Err(ExchangeError::TooLong(len));
        }
        let Some(body) = rest.get(..len) else {
            return Ok(None);
        };
        let message = match kind {
            1 => decode_offer(body).map(Self::Request),
            2 => decode_offer(body).map(Self::Accept),
            3 => Ok(Self::Refuse(
                escaped(&String::from_utf8_lossy(body)).to_string(),
            )),
            4 if body.is_empty() => Ok(Self::Ready),
            4 => Err("a confirmation has a body"),
            _ => Err("its kind is unknown"),
        };
        Ok(Some((
            message.map_err(ExchangeError::Malformed)?,
            HEADER + len,
        )))
    }
}

fn check(offer: &Offer) -> Result<(), &'static str> {
    if offer.regions.len() > Offer::MAX_REGIONS {
        Err("it has more than 32 regions")
    } else if offer
        .regions
        .iter()
        .any(|region| region.address.checked_add(region.len).is_none())
    {
        Err("a region runs past the end of memory")
    } else {
        offer.endpoint.check()
    }
}

fn encode_offer(offer: &Offer) -> Result<Vec<u8>, ExchangeError> {
    check(offer).map_err(ExchangeError::BadOffer)?;
    let Endpoint {
        address,
        queue,
        psn,
        mtu,
        q_key,
    } = offer.endpoint;
    let (link, lid, gid, mac) = match address {
        Address::Loopback => (0, 0, None, [0; 6]),
        Address::Roce { gid, mac } => (1, 0, Some(gid), mac),
        Address::InfiniBand { lid, gid } => (2, lid, gid, [0; 6]),
    };
    let mut body = vec![link, mtu as u8];
    body.extend(lid.to_be_bytes());
    body.extend([queue.0, psn, q_key].into_iter().flat_map(u32::to_be_bytes));
    body.extend(gid.unwrap_or(Ipv6Addr::UNSPECIFIED).octets());
    body.extend(mac);
    for region in &offer.regions {
        body.extend(
            [region.address, region.len]
                .into_iter()
                .flat_map(u64::to_be_bytes),
        );
        body.extend(region.key.0.to_be_bytes());
    }
    Ok(body)
}

fn decode_offer(mut body: &[u8]) -> Result<Offer, &'static str> {
    let body = &mut body;
    let [link, mtu] = take(body)?;
    let lid = u16::from_be_bytes(take(body)?);
    let [queue, psn, q_key] = [take(body)?, take(body)?, take(body)?].map(u32::from_be_bytes);
    let (gid, mac) = (Ipv6Addr::from(take::<16>(body)?), take(body)?);
    let address = match link {
        0 => Address::Loopback,
        1 => Address::Roce { gid, mac },
        2 => Address::InfiniBand {
            lid,
            gid: Some(gid).filter(|gid| !gid.is_unspecified()),
        },
        _ => return Err("the kind of link is unknown"),
    };
    let mtu = Mtu::from_code(mtu.into()).ok_or("the MTU is unknown")?;
    let mut offer = Offer::new(Endpoint {
        address,
        queue: QueueNumber(queue),
        psn,
        mtu,
        q_key,
    });
    while !body.is_empty() {
        let [address, len] = [take(body)?, take(body)?].map(u64::from_be_bytes);
        offer.regions.push(RemoteRegion::new(
            address,
            len,
            MemoryKey(u32::from_be_bytes(take(body)?)),
        ));
    }
    check(&offer).map(|()| offer)
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Result<[u8; N], &'static str> {
    let (field, rest) = bytes
        .split_first_chunk()
        .ok_or("it ends in the middle of a field")?;
    *bytes = rest;
    Ok(*field)
}
