//! librdmacm's functions, in the cases that a careful program never meets.

use std::io::Error;
use std::ptr::{null, null_mut};
use std::time::Duration;

use dpa_sim::{Code, Config, Simulator};
use flexio_sys::*;

/// Calls one of librdmacm's functions.
macro_rules! cm {
    ($sim:expr, $name:ident($($argument:expr),*)) => {{
        // SAFETY: the tests pass null, handles, or pointers to their own live values.
        unsafe { $sim.api().$name.unwrap()($($argument),*) }
    }};
}

#[track_caller]
fn fails_with(status: i32, errno: i32) {
    assert_eq!(
        (status, Error::last_os_error().raw_os_error()),
        (-1, Some(errno))
    );
}

/// A listener on the first card, and a client on the second whose route is resolved, on one channel.
struct Ends {
    sim: Simulator,
    channel: *mut rdma_event_channel,
    listener: *mut rdma_cm_id,
    client: *mut rdma_cm_id,
}

impl Ends {
    fn new() -> Self {
        let mut config = Config::default();
        config.devices = 2;
        let sim = Simulator::new(config).unwrap();
        let (channel, mut listener, mut client) = (
            cm!(sim, rdma_create_event_channel()),
            null_mut(),
            null_mut(),
        );
        let mut address = libc::sockaddr {
            sa_family: libc::AF_INET as _,
            sa_data: [0; 14],
        };
        address.sa_data[..6].copy_from_slice(&[0_u8, 80, 192, 0, 2, 1].map(|byte| byte as _));
        for id in [&mut listener, &mut client] {
            assert_eq!(
                cm!(sim, rdma_create_id(channel, id, null_mut(), RDMA_PS_TCP)),
                0
            );
        }
        assert_eq!(cm!(sim, rdma_bind_addr(listener, &mut address)), 0);
        assert_eq!(cm!(sim, rdma_listen(listener, 1)), 0);
        assert_eq!(
            cm!(sim, rdma_resolve_addr(client, null_mut(), &mut address, 1)),
            0
        );
        assert_eq!(cm!(sim, rdma_resolve_route(client, 1)), 0);
        let ends = Self {
            sim,
            channel,
            listener,
            client,
        };
        ends.expect(RDMA_CM_EVENT_ADDR_RESOLVED, 0);
        ends.expect(RDMA_CM_EVENT_ROUTE_RESOLVED, 0);
        ends
    }

    fn take(&self) -> *mut rdma_cm_event {
        let mut event = null_mut();
        assert_eq!(
            cm!(self.sim, rdma_get_cm_event(self.channel, &mut event)),
            0
        );
        event
    }

    #[track_caller]
    fn expect(&self, kind: rdma_cm_event_type, status: i32) -> rdma_cm_event {
        let event = self.take();
        // SAFETY: it has not been acknowledged.
        let copy = unsafe { *event };
        assert_eq!((copy.event, copy.status), (kind, status));
        assert_eq!(cm!(self.sim, rdma_ack_cm_event(event)), 0);
        copy
    }

    fn is_readable(&self) -> bool {
        // SAFETY: the channel is live, and the array is the one descriptor.
        unsafe {
            libc::poll(
                &mut libc::pollfd {
                    fd: (*self.channel).fd,
                    events: libc::POLLIN,
                    revents: 0,
                },
                1,
                0,
            ) == 1
        }
    }

    fn connect(&self, mut param: rdma_conn_param) -> i32 {
        cm!(self.sim, rdma_connect(self.client, &mut param))
    }
}

#[test]
fn destroying_an_identifier_with_an_event_in_hand_is_a_finding() {
    let ends = Ends::new();
    assert_eq!(ends.connect(Default::default()), 0);
    let request = ends.take();
    fails_with(cm!(ends.sim, rdma_destroy_id(ends.listener)), libc::EBUSY);
    assert!(ends.sim.live().objects.contains(&"rdma_cm_event"));

    // On a card, destroying it from another thread would block until the event is acknowledged.
    let (sim, listener) = (&ends.sim, ends.listener.expose_provenance());
    std::thread::scope(|scope| {
        scope.spawn(|| fails_with(cm!(sim, rdma_destroy_id(listener as *mut _)), libc::EDEADLK));
    });
    // The request is the listener's event, so its own identifier may go.
    assert_eq!(cm!(sim, rdma_destroy_id((*request).id)), 0);
    assert_eq!(cm!(sim, rdma_ack_cm_event(request)), 0);
    for id in [ends.listener, ends.client] {
        assert_eq!(cm!(sim, rdma_destroy_id(id)), 0);
    }
    assert!(!ends.is_readable(), "the client's rejection goes with it");
    cm!(sim, rdma_destroy_event_channel(ends.channel));
    let codes = Vec::from_iter(sim.findings().iter().map(|finding| finding.code));
    assert_eq!(codes, [Code::UnacknowledgedEvent]);
    assert!(sim.live().is_empty(), "{:?}", sim.live());
}

#[test]
fn the_descriptor_is_readable_while_an_event_waits() {
    let ends = Ends::new();
    assert!(!ends.is_readable());
    fails_with(
        cm!(ends.sim, rdma_get_cm_event(ends.channel, &mut null_mut())),
        libc::EDEADLK,
    );
    // SAFETY: the channel is live.
    unsafe { libc::fcntl((*ends.channel).fd, libc::F_SETFL, libc::O_NONBLOCK) };
    fails_with(
        cm!(ends.sim, rdma_get_cm_event(ends.channel, &mut null_mut())),
        libc::EAGAIN,
    );
    assert_eq!(ends.connect(Default::default()), 0);
    assert!(ends.is_readable());
    ends.expect(RDMA_CM_EVENT_CONNECT_REQUEST, 0);
    assert!(!ends.is_readable());
}

#[test]
fn calls_out_of_turn_or_past_a_limit_are_refused() {
    let (ends, data) = (Ends::new(), [1_u8; 255]);
    let (sim, client) = (&ends.sim, ends.client);
    let with = |private_data_len, initiator_depth| rdma_conn_param {
        private_data: data.as_ptr().cast(),
        private_data_len,
        initiator_depth,
        responder_resources: 3,
        ..Default::default()
    };
    let mut attr = ibv_qp_attr {
        qp_state: IBV_QPS_RTR,
        ..Default::default()
    };
    fails_with(
        cm!(sim, rdma_init_qp_attr(client, &mut attr, &mut 0)),
        libc::EINVAL,
    );
    fails_with(cm!(sim, rdma_connect(client, null_mut())), libc::EINVAL);
    fails_with(cm!(sim, rdma_establish(client)), libc::EINVAL);
    fails_with(cm!(sim, rdma_reject(client, null(), 0)), libc::EINVAL);
    fails_with(ends.connect(with(57, 0)), libc::EINVAL);
    fails_with(ends.connect(with(0, 17)), libc::EINVAL);

    assert_eq!(ends.connect(with(1, 0xff)), 0);
    let request = ends.expect(RDMA_CM_EVENT_CONNECT_REQUEST, 0);
    let param = request.param;
    assert_eq!(request.listen_id, ends.listener);
    assert_eq!(
        [
            param.private_data_len,
            param.responder_resources,
            param.initiator_depth
        ],
        [56, 16, 3]
    );
    fails_with(
        cm!(sim, rdma_accept(request.id, &mut with(197, 0))),
        libc::EINVAL,
    );
    fails_with(
        cm!(sim, rdma_reject(request.id, data.as_ptr().cast(), 149)),
        libc::EINVAL,
    );
}

#[test]
fn a_disconnect_that_is_not_answered_times_out_and_then_waits() {
    let ends = Ends::new();
    assert_eq!(ends.connect(Default::default()), 0);
    let server = ends.expect(RDMA_CM_EVENT_CONNECT_REQUEST, 0).id;
    assert_eq!(
        cm!(ends.sim, rdma_accept(server, &mut Default::default())),
        0
    );
    ends.expect(RDMA_CM_EVENT_CONNECT_RESPONSE, 0);
    assert_eq!(cm!(ends.sim, rdma_establish(ends.client)), 0);
    assert_eq!(ends.expect(RDMA_CM_EVENT_ESTABLISHED, 0).id, server);

    assert_eq!(cm!(ends.sim, rdma_disconnect(ends.client)), 0);
    assert_eq!(ends.expect(RDMA_CM_EVENT_DISCONNECTED, 0).id, server);
    ends.sim.run(Duration::from_secs(59));
    assert!(!ends.is_readable());
    ends.sim.run(Duration::from_secs(2));
    assert!(ends.is_readable());
    assert_eq!(
        ends.expect(RDMA_CM_EVENT_DISCONNECTED, -libc::ETIMEDOUT).id,
        ends.client
    );
    assert_eq!(ends.expect(RDMA_CM_EVENT_TIMEWAIT_EXIT, 0).id, ends.client);
}
