//! Meeting the peer over TCP.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use anyhow::Result;
use dpa_host::Program;
use dpa_host::rdma::exchange::{Client, Connection, Event, LinkId, Offer, Server};

use super::{Handshake, Side, Started, TIMEOUT};

pub(super) struct Tcp(Server);

fn offer(side: &Side) -> Offer {
    let offer = Offer::new(side.link.endpoint());
    side.regions.iter().copied().fold(offer, Offer::region)
}

fn check(side: &Side, theirs: &Offer) -> Result<()> {
    side.check(&theirs.regions)?;
    Ok(side.link.check(&theirs.endpoint)?)
}

fn start(side: Side, theirs: &Offer) -> Result<Started> {
    side.start(&theirs.regions, |link| {
        link.ready_to_receive(&theirs.endpoint)
    })
}

impl Handshake for Tcp {
    type Client = Client;
    type Connection = Connection;

    fn simulated_address(_: &Side) -> Result<SocketAddr> {
        Ok((Ipv4Addr::LOCALHOST, 0).into())
    }

    fn listen(_: &Program, address: SocketAddr) -> Result<Self> {
        Ok(Self(Server::bind_to(address)?))
    }

    fn address(&self) -> SocketAddr {
        self.0.address()
    }

    fn accept_client(&mut self, side: Side) -> Result<(Started, LinkId)> {
        loop {
            match self.0.poll(Duration::MAX)? {
                Some(Event::Request {
                    link,
                    offer: theirs,
                }) => match check(&side, &theirs) {
                    Ok(()) => {
                        let (ours, started) = (offer(&side), start(side, &theirs)?);
                        self.0.accept(link, &ours)?;
                        return Ok((started, link));
                    }
                    Err(error) => self.0.refuse(link, &error.to_string()),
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
        Ok(Client::request(server, &offer(side), TIMEOUT)?)
    }

    fn confirm(side: Side, client: Client) -> Result<(Started, Connection)> {
        let accepted = client.answer()?;
        Ok((start(side, accepted.offer())?, accepted.confirm()?))
    }
}
