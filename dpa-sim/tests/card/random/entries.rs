//! Random WQEs, records and doorbells, for send queues and queue pairs.

use dpa_sim::Code;
use fastrand::Rng;
use flexio_sys::*;

use super::assembler::{HANDLER, doorbell_image};
use super::{
    assert_reached, boundary_value, config, explore, meter, mostly, options, pick, traffic, word,
};
use crate::rig::{Host, Options, Rig};
use crate::{c, create};

const CQ_DB: u64 = 0x100;
const SXD_DB: u64 = 0x1c0;
const SEND: u64 = 0x0a;

/// The words of a rig.
type Words = [u64; word::COUNT];

/// A send ring, and what the test has posted to it.
struct Sender {
    number: u64,
    ring: u64,
    depth: u64,
    /// A queue pair's doorbell record.
    record: Option<u64>,
    posted: u64,
}

impl Sender {
    fn of_rig(words: &Words) -> Self {
        Self {
            number: words[word::SQ],
            ring: words[word::SQ_RING],
            depth: 1 << words[0],
            record: None,
            posted: 0,
        }
    }

    /// Writes a WQE of the control segment and `rest`, each word of which goes through `corrupt`.
    fn post(
        &mut self,
        host: &Host,
        opcode: u64,
        flags: u64,
        rest: &[u64],
        corrupt: impl FnMut(u64) -> u64,
    ) {
        let first = (self.posted & 0xffff) << 40 | opcode << 32 | self.number << 8;
        let control = [first | (1 + rest.len() as u64 / 2), flags << 32];
        let words = control.iter().chain(rest).copied().map(corrupt);
        for block in words
            .flat_map(u64::to_be_bytes)
            .collect::<Vec<_>>()
            .chunks(64)
        {
            poke(host, self.ring + self.posted % self.depth * 64, block);
            self.posted += 1;
        }
    }
}

/// Writes to the heap, unless the process has died.
fn poke(host: &Host, address: u64, bytes: &[u8]) {
    c!(
        host,
        flexio_host2dev_memcpy(host.process, bytes.as_ptr().cast(), bytes.len(), address)
    );
}

fn ring(host: &Host, register: u64, value: u64) {
    assert!(host.call(c"ring", [register, value]).is_err());
}

fn data_segment(rng: &mut Rng, words: &Words) -> [u64; 2] {
    let len = pick(rng, &[1, 8, 8, 8, 14, 60, 60, 200]);
    match rng.u8(..8) {
        0 => [(1 << 31 | rng.u64(..13)) << 32, rng.u64(..)],
        1 | 2 => [len << 32 | words[word::HOST_KEY], words[word::HOST_ADDRESS]],
        _ => [
            len << 32 | words[word::TX_KEY],
            words[word::TX_BUFFERS] + 8 * rng.u64(..20),
        ],
    }
}

/// A queue pair that is connected to itself, and a key that allows it everything.
fn queue_pair(host: &Host, rng: &mut Rng, words: &Words) -> (Sender, [u64; 2]) {
    let (process, pd) = (host.process, c!(host, flexio_process_get_pd(host.process)));
    let (access, depth) = (15, 4);
    let mut region = flexio_mkey_attr {
        pd,
        daddr: words[word::SCRATCH],
        len: 256,
        access,
    };
    let key = create!(
        host,
        flexio_device_mkey_create(process, &mut region),
        flexio_device_mkey_destroy
    );
    let remote = [
        region.daddr,
        u64::from(c!(host, flexio_mkey_get_id(key))) << 32,
    ];

    let receives =
        (0..depth).flat_map(|_| [200 << 32 | words[word::TX_KEY], words[word::TX_BUFFERS]]);
    let mut rings: Vec<_> = receives
        .flat_map(|word| mostly(rng, 30, word).to_be_bytes())
        .collect();
    rings.resize(64 + depth * 64, 0);
    let (rings, record) = (
        host.upload(&rings),
        host.upload(&(rng.u64(..5) << 32).to_be_bytes()),
    );
    let heap = |daddr| flexio_qmem {
        daddr,
        ..Default::default()
    };
    let mut attr = flexio_qp_attr {
        transport_type: pick(
            rng,
            &[
                FLEXIO_QPC_ST_RC,
                FLEXIO_QPC_ST_RC,
                FLEXIO_QPC_ST_UC,
                FLEXIO_QPC_ST_UD,
            ],
        ),
        uar_id: host.uar_id(),
        qp_access_mask: access,
        pd,
        log_sq_depth: 2,
        log_rq_depth: 2,
        sq_cqn: words[word::TX_CQ] as u32,
        rq_cqn: words[word::RX_CQ] as u32,
        qp_wq_buff_qmem: heap(rings),
        qp_wq_dbr_qmem: heap(record),
        fl: 1,
        path_mtu: 1,
        vhca_port_num: 1,
        ..Default::default()
    };
    let qp = create!(
        host,
        flexio_qp_create(process, host.context, &mut attr),
        flexio_qp_destroy
    );
    attr.remote_qp_num = c!(host, flexio_qp_get_qp_num(qp));
    for state in [
        FLEXIO_QP_STATE_INIT,
        FLEXIO_QP_STATE_RTR,
        FLEXIO_QP_STATE_RTS,
    ] {
        attr.next_state = state;
        assert_eq!(
            c!(
                host,
                flexio_qp_modify(qp, &mut attr, &mut Default::default())
            ),
            0
        );
    }
    let sender = Sender {
        number: attr.remote_qp_num.into(),
        ring: rings + 64,
        depth: depth as u64,
        record: Some(record + 4),
        posted: 0,
    };
    (sender, remote)
}

/// An opcode, and the segments between the control segment and the data.
fn operation(rng: &mut Rng, remote: Option<[u64; 2]>) -> (u64, Vec<u64>) {
    let Some(remote) = remote else {
        let checksums = pick(rng, &[0, 0x40, 0xc0, 0xf0]) << 24;
        let inline = pick(rng, &[0, 0, 2, 0x8000]) << 16;
        return (pick(rng, &[0, SEND, SEND, 0x29]), vec![checksums, inline]);
    };
    match pick(rng, &[0, 8, 9, SEND, 0x0b, 0x10, 0x11, 0x12]) {
        opcode @ (8 | 9 | 0x10) => (opcode, remote.to_vec()),
        opcode @ (0x11 | 0x12) => (
            opcode,
            [remote, [boundary_value(rng), boundary_value(rng)]].concat(),
        ),
        opcode => (opcode, Vec::new()),
    }
}

fn post_entries(rng: &mut Rng) -> Host {
    let host = Host::with_image(config(rng), &doorbell_image());
    let mut options = options(rng);
    options.log_depth += 2;
    let words: Words = host
        .read_words(Rig::start(&host, HANDLER, options).address)
        .unwrap();
    let (pair, remote) = queue_pair(&host, rng, &words);
    let mut senders = [Sender::of_rig(&words), pair];
    let care = pick(rng, &[8, 40, 300]);
    for _ in 0..12 {
        let sender = &mut senders[rng.usize(..2)];
        let (opcode, mut rest) = operation(rng, sender.record.map(|_| remote));
        (0..pick(rng, &[1, 1, 1, 2, 5])).for_each(|_| rest.extend(data_segment(rng, &words)));
        let flags = pick(rng, &[0, 0, 8, 0x4a]);
        sender.post(&host, opcode, flags, &rest, |word| {
            let shift = pick(rng, &[0, 16, 32]);
            mostly(rng, care, word.rotate_right(shift)).rotate_left(shift)
        });
        if let Some(record) = sender.record {
            poke(
                &host,
                record,
                &(mostly(rng, care, sender.posted) as u32).to_be_bytes(),
            );
        }
        ring(
            &host,
            SXD_DB,
            mostly(rng, care, sender.number << 32 | sender.posted),
        );
        match rng.u8(..12) {
            0 | 1 => traffic(&host, rng),
            2 => ring(
                &host,
                CQ_DB,
                mostly(rng, care, 0) << 32 | words[word::RX_CQ],
            ),
            3 => {
                use word::*;
                let place = words[pick(rng, &[RX_RECORD, TX_RECORD, RQ_RECORD, RQ_RING])];
                poke(
                    &host,
                    place + 4 * rng.u64(..4),
                    &(boundary_value(rng) as u32).to_be_bytes(),
                );
            }
            _ => {}
        }
    }
    host
}

#[test]
fn random_entries_records_and_doorbells() {
    use Code::*;
    let expected = [
        BadWqe,
        BadKey,
        SqOverrun,
        RqOverposted,
        CqOverrun,
        BadConsumerIndex,
        UnknownQueue,
        RemoteAccess,
        StaleSendCounter,
    ];
    assert_reached(&explore(500, post_entries), &expected);
}

#[test]
fn a_ring_that_describes_a_quarter_of_a_gibibyte_is_not_held_at_once() {
    let cost = meter::measure(|| {
        let host = Host::with_image(crate::seeded(0), &doorbell_image());
        let options = Options {
            log_depth: 11,
            ..Options::default()
        };
        let words: Words = host
            .read_words(Rig::start(&host, HANDLER, options).address)
            .unwrap();
        let data = [0xffff << 32 | words[word::TX_KEY], words[word::TX_BUFFERS]];
        host.write(data[1], &[0; 0xffff]);
        let mut sender = Sender::of_rig(&words);
        (0..sender.depth)
            .for_each(|_| sender.post(&host, 0x29, 0, &[[0; 2], data, data].concat(), |word| word));
        ring(&host, SXD_DB, sender.number << 32 | sender.posted);
        assert_eq!(host.simulator.stats().drops.sent_oversize, 4096);
    });
    assert!(cost.panics == 0 && cost.bytes < 64 << 20, "{cost:?}");
}
