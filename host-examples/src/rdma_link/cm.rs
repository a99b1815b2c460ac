//! Meeting the peer through RDMA-CM. The regions go in the private data.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use dpa_host::rdma::cm::{Client, Connection, Event, LinkId, Peer, Server};
use dpa_host::rdma::{Address, RemoteRegion};
use dpa_host::{MemoryKey, Program};

use super::{Handshake, Side, Started, TIMEOUT};

pub(super) struct Cm(Server);

/// The data arrives padded, so it starts with a count. Each region is its address, its length and
/// its key, big-endian.
fn encode(regions: &[RemoteRegion]) -> Vec<u8> {
    let mut data = vec![regions.len() as u8];
    for region in regions {
        data.extend(region.address.to_be_bytes());
        data.extend(region.len.to_be_bytes());
        data.extend(region.key.0.to_be_bytes());
    }
    data
}

fn regions_of(peer: &Peer) -> Result<Vec<RemoteRegion>> {
    let (&count, rest) = peer.private_data().split_first().unwrap_or((&0, &[]));
    let regions = rest.as_chunks::<20>().0.get(..count.into());
    let number = |bytes: &[u8]| {
        bytes
            .iter()
            .fold(0, |sum, &byte| sum << 8 | u64::from(byte))
    };
    let decode = |bytes: &[u8; 20]| {
        RemoteRegion::new(
            number(&bytes[..8]),
            number(&bytes[8..16]),
            MemoryKey(number(&bytes[16..]) as u32),
        )
    };
    Ok(regions
        .context("the private data is not a list of regions")?
        .iter()
        .map(decode)
        .collect())
}

fn check(side: &Side, peer: &Peer) -> Result<()> {
    side.check(&regions_of(peer)?)?;
    Ok(peer.check(&side.link)?)
}

fn start(side: Side, peer: &Peer) -> Result<Started> {
    side.start(&regions_of(peer)?, |link| peer.connect(link))
}

impl Handshake for Cm {
    type Client = Client;
    type Connection = Connection;

    fn simulated_address(side: &Side) -> Result<SocketAddr> {
        match side.link.endpoint().address {
            Address::Roce { gid, .. } => Ok((gid.to_canonical(), 0).into()),
            other => bail!("{other:?} holds no IP address"),
        }
    }

    fn listen(program: &Program, address: SocketAddr) -> Result<Self> {
        Ok(Self(Server::bind(&program.rdma_device()?, address)?))
    }

    fn address(&self) -> SocketAddr {
        self.0.address()
    }

    fn accept_client(&mut self, side: Side) -> Result<(Started, LinkId)> {
        loop {
            match self.0.poll(Duration::MAX)? {
                Some(Event::Request { link, peer }) => match check(&side, &peer) {
                    Ok(()) => {
                        let (ours, started) = (encode(&side.regions), start(side, &peer)?);
                        self.0.accept(link, &started.link, &ours)?;
                        return Ok((started, link));
                    }
                    Err(error) => self.0.refuse(link, error.to_string()),
                },
                Some(Event::Failed { link, error }) => eprintln!("{link}: {error}"),
                _ => {}
            }
        }
    }

    fn wait_for_client(&mut self, client: LinkId) -> Result<()> {
        wait_for_client!(self.0, client)
    }

    fn request(side: &Side, server: SocketAddr) -> Result<Client> {
        Ok(Client::request(
            server,
            &side.link,
            &encode(&side.regions),
            TIMEOUT,
        )?)
    }

    fn confirm(side: Side, client: Client) -> Result<(Started, Connection)> {
        let accepted = client.answer()?;
        let started = start(side, accepted.peer())?;
        let connection = accepted.confirm(&started.link)?;
        Ok((started, connection))
    }
}
