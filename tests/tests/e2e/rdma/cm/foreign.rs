//! Links to a peer that calls librdmacm itself.

use std::ptr::null_mut;

use super::watched::{CHANGES, on_watched_cards};
use super::*;

/// Calls one of librdmacm's functions, and expects success.
macro_rules! raw {
    ($cards:expr, $name:ident($($argument:expr),*)) => {{
        // SAFETY: the tests pass null, handles, or pointers to their own live values.
        assert_eq!(unsafe { $cards.sim.api().$name.unwrap()($($argument),*) }, 0);
    }};
}

/// A peer that is none of our code: it calls librdmacm in the order that rping does.
struct Foreign<'a> {
    cards: &'a Cards,
    channel: *mut rdma_event_channel,
    id: *mut rdma_cm_id,
    /// Port 80 of the first card.
    address: libc::sockaddr,
}

impl<'a> Foreign<'a> {
    fn new(cards: &'a Cards) -> Self {
        // SAFETY: it takes no argument.
        let channel = unsafe { cards.sim.api().rdma_create_event_channel.unwrap()() };
        let mut id = null_mut();
        raw!(
            cards,
            rdma_create_id(channel, &mut id, null_mut(), RDMA_PS_TCP)
        );
        let sa_data = [0_u8, 80, 192, 0, 2, 1, 0, 0, 0, 0, 0, 0, 0, 0].map(|byte| byte as _);
        let address = libc::sockaddr {
            sa_family: libc::AF_INET as _,
            sa_data,
        };
        Self {
            cards,
            channel,
            id,
            address,
        }
    }

    #[track_caller]
    fn expect(&self, kind: rdma_cm_event_type) -> rdma_cm_event {
        let mut event = null_mut();
        raw!(self.cards, rdma_get_cm_event(self.channel, &mut event));
        // SAFETY: it has not been acknowledged.
        let copy = unsafe { *event };
        raw!(self.cards, rdma_ack_cm_event(event));
        assert_eq!(copy.event, kind);
        copy
    }

    fn close(self) {
        raw!(self.cards, rdma_destroy_id(self.id));
        // SAFETY: its identifiers have gone.
        unsafe { self.cards.sim.api().rdma_destroy_event_channel.unwrap()(self.channel) };
    }
}

fn foreign_terms(initiator_depth: u8, responder_resources: u8) -> rdma_conn_param {
    rdma_conn_param {
        initiator_depth,
        responder_resources,
        qp_num: 0x77,
        ..Default::default()
    }
}

/// The depths that a foreign peer announces, for each of which it is a new link.
const FOREIGN_DEPTHS: [(u8, u8); 3] = [(0, 0), (16, 1), (3, 12)];

#[test]
fn our_client_meets_a_foreign_server() {
    for ((sends, serves), expected) in FOREIGN_DEPTHS.into_iter().zip([[0, 0], [4, 0], [2, 3]]) {
        on_watched_cards(|cards| {
            let mut server = Foreign::new(cards);
            raw!(cards, rdma_bind_addr(server.id, &mut server.address));
            raw!(cards, rdma_listen(server.id, 3));
            let (_b, b) = end(
                cards,
                1,
                config(|it| (it.reads_in_flight, it.reads_served) = (8, Some(2))),
            );
            let client = Client::request(address("192.0.2.1:80"), &b, b"", NOW).unwrap();
            let request = server.expect(RDMA_CM_EVENT_CONNECT_REQUEST);
            let asked = request.param;
            assert_eq!(
                (
                    asked.responder_resources,
                    asked.initiator_depth,
                    asked.qp_num
                ),
                (8, 2, b.number().0)
            );
            raw!(
                cards,
                rdma_accept(request.id, &mut foreign_terms(sends, serves))
            );

            let accepted = client.answer().unwrap();
            let b = accepted.peer().connect(b).unwrap();
            let connection = accepted.confirm(&b).unwrap();
            let _b = b.ready_to_send().unwrap();
            server.expect(RDMA_CM_EVENT_ESTABLISHED);
            let [.., receives, sends] = CHANGES.take()[..] else {
                panic!()
            };
            assert_eq!(receives.remote_qp_num, 0x77);
            assert_eq!([receives.log_rra_max, sends.log_sra_max], expected);
            drop(connection);
            server.expect(RDMA_CM_EVENT_DISCONNECTED);
            raw!(cards, rdma_destroy_id(request.id));
            server.close();
        });
    }
}

#[test]
fn a_foreign_client_meets_our_server() {
    for ((sends, serves), expected) in FOREIGN_DEPTHS.into_iter().zip([(0, 0), (2, 1), (2, 8)]) {
        on_watched_cards(|cards| {
            let (_a, a) = end(
                cards,
                0,
                config(|it| (it.reads_in_flight, it.reads_served) = (8, Some(2))),
            );
            let (mut server, mut client) = (
                listen_on(cards, "192.0.2.1:80").unwrap(),
                Foreign::new(cards),
            );
            raw!(
                cards,
                rdma_resolve_addr(client.id, null_mut(), &mut client.address, 1)
            );
            client.expect(RDMA_CM_EVENT_ADDR_RESOLVED);
            raw!(cards, rdma_resolve_route(client.id, 1));
            client.expect(RDMA_CM_EVENT_ROUTE_RESOLVED);
            raw!(
                cards,
                rdma_connect(client.id, &mut foreign_terms(sends, serves))
            );

            let Ok(Some(Event::Request { link, peer })) = server.poll(NOW) else {
                panic!()
            };
            let a = peer.connect(a).unwrap();
            server.accept(link, &a, b"").unwrap();
            let answer = client.expect(RDMA_CM_EVENT_CONNECT_RESPONSE).param;
            assert_eq!(
                (answer.initiator_depth, answer.responder_resources),
                expected
            );
            assert_eq!(answer.qp_num, a.number().0);
            raw!(cards, rdma_establish(client.id));
            assert!(matches!(
                server.poll(NOW),
                Ok(Some(Event::Established { .. }))
            ));
            raw!(cards, rdma_disconnect(client.id));
            assert!(matches!(
                server.poll(NOW),
                Ok(Some(Event::Disconnected { .. }))
            ));
            client.close();
        });
    }
}
