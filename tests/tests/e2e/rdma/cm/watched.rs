//! What only a changed function table shows: the attributes that are set, and rare events.

use std::cell::{Cell, RefCell};
use std::ffi::c_int;

use dpa_host::{Api, Device, Program};

use super::*;

thread_local! {
    static SIMULATED: Cell<Option<&'static Api>> = const { Cell::new(None) };
    /// The next event of the first type becomes the second, with this status.
    static SWAP: Cell<Option<(u32, u32, i32)>> = const { Cell::new(None) };
    pub(super) static CHANGES: RefCell<Vec<flexio_qp_attr>> = const { RefCell::new(Vec::new()) };
}

unsafe extern "C" fn get_swapped(
    channel: *mut rdma_event_channel,
    out: *mut *mut rdma_cm_event,
) -> c_int {
    // SAFETY: the arguments are passed on, and a new event may be changed.
    unsafe {
        let status = SIMULATED.get().unwrap().rdma_get_cm_event.unwrap()(channel, out);
        if let Some((from, to, code)) = SWAP.get()
            && status == 0
            && (**out).event == from
        {
            ((**out).event, (**out).status) = (to, code);
            // A request becomes an event of its listener.
            if from == RDMA_CM_EVENT_CONNECT_REQUEST {
                let request = std::mem::replace(&mut (**out).id, (**out).listen_id);
                SIMULATED.get().unwrap().rdma_destroy_id.unwrap()(request);
            }
            SWAP.set(None);
        }
        status
    }
}

unsafe extern "C" fn modify_noted(
    qp: *mut flexio_qp,
    attr: *mut flexio_qp_attr,
    mask: *mut flexio_qp_attr_opt_param_mask,
) -> c_int {
    // SAFETY: the arguments are read, and passed on.
    unsafe {
        CHANGES.with_borrow_mut(|changes| changes.push(*attr));
        (SIMULATED.get().unwrap().flexio_qp_modify)(qp, attr, mask)
    }
}

/// Runs `test` on cards whose events go through [`SWAP`], and whose changes of state into [`CHANGES`].
pub(super) fn on_watched_cards(test: impl FnOnce(&Cards)) {
    let mut settings = Config::default();
    settings.devices = 2;
    let sim = Simulator::new(settings).unwrap();
    SIMULATED.set(Some(sim.api()));
    let api = crate::libraries::changed(&sim, |api| {
        api.rdma_get_cm_event = Some(get_swapped);
        api.flexio_qp_modify = modify_noted;
    });
    let load = |card: usize| {
        Program::load(
            &Device::open(api, &sim.device_names()[card])?,
            &image("rdma-script"),
        )
    };
    let cards = Cards {
        programs: [0, 1].map(|card| load(card).unwrap()),
        sim,
    };
    test(&cards);
    cards.finish(&[]);
}

#[test]
fn both_queue_pairs_take_what_was_agreed() {
    on_watched_cards(|cards| {
        let (_a, a) = end(
            cards,
            0,
            config(|it| (it.reads_in_flight, it.reads_served) = (2, Some(16))),
        );
        let (_b, b) = end(
            cards,
            1,
            config(|it| {
                (it.reads_in_flight, it.reads_served) = (8, Some(4));
                (it.retries, it.udp_source_port) = (3, Some(50_000));
            }),
        );
        CHANGES.take();
        let mut server = listen(cards);
        let (client, link, peer) = ask(&mut server, &b, b"");
        let mut overrides = Overrides::default();
        overrides.rnr_timer = Some(9);
        let a = peer.connect_with(a, overrides).unwrap();
        server.accept(link, &a, b"").unwrap();
        let accepted = client.answer().unwrap();
        let b = accepted.peer().connect(b).unwrap();
        let _connection = accepted.confirm(&b).unwrap();
        let _links = [a, b].map(|qp| qp.ready_to_send().unwrap());
        let [a_receives, b_receives, a_sends, b_sends] = CHANGES.take()[..] else {
            panic!()
        };
        for (receives, sends, log_reads) in [(a_receives, b_sends, 3), (b_receives, a_sends, 1)] {
            assert_eq!(receives.next_rcv_psn, sends.next_send_psn);
            assert!((1..1 << 24).contains(&receives.next_rcv_psn));
            assert_eq!(
                [receives.log_rra_max, sends.log_sra_max, sends.retry_count],
                [log_reads, log_reads, 3]
            );
        }
        // The simulator's flow label is 31 times the sum of the ports, 32768 and 32769, in 20 bits: 0xf001f.
        assert_eq!(
            [a_receives.udp_sport, b_receives.udp_sport],
            [0xc000 | 0x1f ^ 0x3c, 50_000]
        );
        assert_eq!(
            [a_receives.min_rnr_nak_timer, b_receives.min_rnr_nak_timer],
            [9, 12]
        );
    });
}

#[test]
fn a_server_whose_device_is_removed_fails() {
    on_watched_cards(|cards| {
        let ((_b, b), mut server) = (end(cards, 1, Default::default()), listen(cards));
        let _client = Client::request(server.address(), &b, b"", NOW).unwrap();
        SWAP.set(Some((
            RDMA_CM_EVENT_CONNECT_REQUEST,
            RDMA_CM_EVENT_DEVICE_REMOVAL,
            0,
        )));
        assert!(matches!(server.poll(NOW), Err(CmError::DeviceRemoved)));
    });
}

#[test]
fn each_event_that_the_simulator_never_raises_has_its_error() {
    let cases = [
        (
            RDMA_CM_EVENT_ROUTE_RESOLVED,
            RDMA_CM_EVENT_ROUTE_ERROR,
            -libc::ETIMEDOUT,
            "there is no RDMA route to 192.0.2.1",
        ),
        (
            RDMA_CM_EVENT_ADDR_RESOLVED,
            RDMA_CM_EVENT_DEVICE_REMOVAL,
            0,
            "the device has been removed",
        ),
        (
            RDMA_CM_EVENT_ADDR_RESOLVED,
            RDMA_CM_EVENT_ESTABLISHED,
            0,
            "event 9 came out of turn",
        ),
        (
            RDMA_CM_EVENT_REJECTED,
            RDMA_CM_EVENT_CONNECT_ERROR,
            -libc::EINVAL,
            "could not complete the link",
        ),
        (
            RDMA_CM_EVENT_REJECTED,
            RDMA_CM_EVENT_REJECTED,
            -libc::ECONNRESET,
            "could not complete the link",
        ),
        (
            RDMA_CM_EVENT_REJECTED,
            RDMA_CM_EVENT_REJECTED,
            26,
            "rejected the link, with reason 26",
        ),
        (
            RDMA_CM_EVENT_REJECTED,
            RDMA_CM_EVENT_ADDR_CHANGE,
            0,
            "made no progress",
        ),
    ];
    on_watched_cards(|cards| {
        let [(_a, a), (_b, b)] = ends(cards);
        for (from, to, status, text) in cases {
            SWAP.set(Some((from, to, status)));
            says(
                Client::request(address("192.0.2.1:1"), &b, b"", NOW).and_then(Client::answer),
                text,
            );
        }

        let mut server = listen(cards);
        let (_, accepted, [_, b]) = accept(&mut server, a, b);
        let mut connection = accepted.confirm(&b).unwrap();
        SWAP.set(Some((
            RDMA_CM_EVENT_ESTABLISHED,
            RDMA_CM_EVENT_DEVICE_REMOVAL,
            0,
        )));
        assert!(matches!(failure(&mut server), CmError::DeviceRemoved));
        SWAP.set(Some((
            RDMA_CM_EVENT_DISCONNECTED,
            RDMA_CM_EVENT_DEVICE_REMOVAL,
            0,
        )));
        assert!(matches!(
            connection.wait_for_disconnect(NOW),
            Err(CmError::DeviceRemoved)
        ));
    });
}
