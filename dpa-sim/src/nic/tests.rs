//! Tests of the NIC alone: each writes queue entries and rings doorbells as a thread would.

use flexio_sys::IBV_ACCESS_LOCAL_WRITE;
use slotmap::SlotMap;

use super::*;
use crate::config::Side;
use crate::event::{Doorbell, Event, Register};
use crate::keys::{Backing, Key, KeyNumber, Pd};
use crate::memory::{LineId, Memory, Owner, Stores, Unpublished};
use crate::report::Site;

struct NoStores;

impl Stores for NoStores {
    fn lines(&self) -> &[LineId] {
        &[]
    }
    fn any_to_host(&self) -> bool {
        false
    }
    fn to_host(&self, _: u64, _: usize) -> Option<Unpublished> {
        None
    }
}

/// A NIC with one CQ of eight entries, and 4 KiB of buffers under a memory key.
struct Fixture {
    nic: Nic,
    board: Board,
    process: ProcessId,
    pd: Pd,
    cq: CqId,
    buffers: u64,
    key: KeyNumber,
}

impl Fixture {
    fn new(moderation: Moderation) -> Self {
        let mut board = Board::new(Config {
            side: Side::Host,
            devices: 2,
            ..Config::default()
        });
        let (nic, process) = (
            Nic::new(&board.config, &mut board.identifiers),
            SlotMap::with_key().insert(()),
        );
        board.memories.insert(process, Memory::new(0));
        let pd = board.create_pd(0);
        let mut fixture = Self {
            nic,
            board,
            process,
            pd,
            cq: CqId::default(),
            buffers: 0,
            key: KeyNumber(0),
        };
        fixture.buffers = fixture.block(&[0; 4096]);
        fixture.key = fixture.board.create_key(Key {
            pd,
            start: fixture.buffers,
            len: 4096,
            access: IBV_ACCESS_LOCAL_WRITE,
            backing: Backing::Heap(process),
        });
        let ring = Ring {
            address: fixture.block(&[0xff; 512]),
            log_depth: 3,
            log_stride: 6,
        };
        let spec = CqSpec {
            process,
            device: 0,
            ring,
            record: fixture.block(&[0; 8]),
            thread: None,
            account: Default::default(),
            compression: None,
            is_collapsed: false,
            ignores_overrun: false,
        };
        fixture.cq = fixture
            .pipeline()
            .create_cq(spec, Arming::Armed, moderation)
            .unwrap();
        fixture
    }

    fn pipeline(&mut self) -> Pipeline<'_> {
        Pipeline::new(&mut self.nic, &mut self.board)
    }

    fn block(&mut self, bytes: &[u8]) -> u64 {
        let memory = &mut self.board.memories[self.process];
        let address = memory.allocate(bytes.len() as u64, Owner::Caller).unwrap();
        memory.write(address, bytes).unwrap();
        address
    }

    fn segment(&self, offset: u64, len: u32) -> Vec<u8> {
        [
            &len.to_be_bytes()[..],
            &self.key.0.to_be_bytes(),
            &(self.buffers + offset).to_be_bytes(),
        ]
        .concat()
    }

    fn read<const N: usize>(&mut self, address: u64) -> [u8; N] {
        self.board.memories[self.process].read_entry(address)
    }

    /// The opcode and the byte count of a completion.
    fn completion(&mut self, index: u32) -> (u8, u32) {
        let cqe: [u8; 64] = self.read(self.nic.cqs[self.cq].spec.ring.entry(index));
        (
            cqe[63] >> 4,
            u32::from_be_bytes(*cqe[44..].first_chunk().unwrap()),
        )
    }

    /// Makes a receive queue of sixteen 128-byte buffers that gets every frame.
    fn listen(&mut self, posted: u32) {
        let entries: Vec<u8> = (0..16)
            .flat_map(|index| self.segment(128 * index, 128))
            .collect();
        let ring = Ring {
            address: self.block(&entries),
            log_depth: 4,
            log_stride: 4,
        };
        let receives = ReceiveSpec {
            process: self.process,
            pd: self.pd,
            ring,
            record: self.block(&posted.to_be_bytes()),
            is_linked: false,
        };
        let spec = RqSpec {
            receives,
            cq: self.cq,
            strips_vlan: false,
        };
        let (destination, all) = (
            Destination::Queue(self.pipeline().create_rq(spec).unwrap()),
            Fields::parse(&[], 0).unwrap(),
        );
        let matcher = Matcher {
            table: Steering::root(0, DomainKind::NicRx),
            is_root: true,
            priority: 0,
            mask: all,
        };
        self.nic
            .steering
            .add(
                &matcher,
                &Rule {
                    value: all,
                    destination,
                    tag: None,
                    counter: None,
                },
                false,
            )
            .unwrap();
    }

    fn offer(&mut self, lens: &[usize]) {
        lens.iter().for_each(|&len| {
            self.nic.devices[0].wire.push(Frame {
                bytes: &vec![len as u8; len],
                timestamp: 0,
                time: 0,
                device: 0,
            })
        });
        self.pipeline().offer_bursts();
    }

    /// Rings a signalled send of `segment`.
    fn send(&mut self, segment: &[u8]) {
        let ring = Ring {
            address: self.block(&[0; 64]),
            log_depth: 0,
            log_stride: 6,
        };
        let spec = SqSpec {
            process: self.process,
            pd: self.pd,
            cq: self.cq,
            ring,
            user_index: 0,
            allows_multi_packet: false,
        };
        let id = self.pipeline().create_sq(spec).unwrap();
        let number = self.nic.sqs[id].number;
        let wqe = [
            [0x0a, number << 8 | 3, 8, 0]
                .map(u32::to_be_bytes)
                .as_flattened(),
            &[0; 16],
            segment,
        ]
        .concat();
        self.board.memories[self.process]
            .write(ring.address, &wqe)
            .unwrap();
        self.ring_send(0, number);
    }

    /// Rings the send doorbell of `device` for the first block of queue `number`.
    fn ring_send(&mut self, device: usize, number: u32) {
        let thread = RingingThread {
            site: Site::default(),
            process: self.process,
            account: Default::default(),
            stamp: None,
            began: 0,
            stores: &NoStores,
        };
        self.pipeline().ring(
            &thread,
            Doorbell::Outbox {
                device,
                register: Register::Send,
                value: u64::from(number) << 32 | 1,
            },
        );
    }

    fn events(&mut self) -> Vec<&'static str> {
        let name = |event| match event {
            Event::Finding(report) => Some(report.code.name()),
            Event::Wake(_) => Some("wake"),
            _ => None,
        };
        self.board.events.drain(..).filter_map(name).collect()
    }
}

#[test]
fn frames_fill_the_posted_buffers_and_raise_one_event() {
    let mut fixture = Fixture::new(Moderation::default());
    fixture.listen(3);
    fixture.offer(&[60, 200, 70, 80]);
    assert_eq!(
        [0, 1, 2].map(|index| fixture.completion(index)),
        [(2, 60), (14, 200), (2, 70)]
    );
    assert_eq!(fixture.read(fixture.buffers + 256), [70; 64]);
    assert_eq!(
        (fixture.nic.devices[0].wire.len(), fixture.events()),
        (1, vec!["wake"])
    );
}

#[test]
fn a_fatal_finding_is_one_event_and_ends_the_service_at_once() {
    for (posted, code, delivered) in [(17, "rq-overposted", 0), (16, "cq-overrun", 8)] {
        let mut fixture = Fixture::new(Moderation::default());
        fixture.listen(posted);
        // A bad record is also reported when its queue is made, but is not yet fatal then.
        fixture.events();
        fixture.offer(&[60; 12]);
        assert_eq!(
            Vec::from_iter(fixture.events().into_iter().filter(|&it| it != "wake")),
            [code]
        );
        assert_eq!(fixture.board.stats.drops.queue_error, 12 - delivered);
    }
}

#[test]
fn moderation_holds_the_event_back_until_its_count() {
    let mut fixture = Fixture::new(Moderation {
        max_count: 3,
        period: 100,
        mode: 1,
    });
    fixture.listen(8);
    fixture.offer(&[60; 2]);
    assert_eq!((fixture.completion(1), fixture.events()), ((2, 60), vec![]));
    fixture.offer(&[60]);
    assert_eq!(fixture.events(), ["wake"]);
}

#[test]
fn a_send_leaves_when_it_completes_unless_its_key_is_wrong() {
    let mut fixture = Fixture::new(Moderation::default());
    fixture.send(&fixture.segment(0, 60));
    assert!(fixture.nic.sent.is_empty());
    fixture.pipeline().complete_all_sends();
    assert_eq!(fixture.nic.sent.front().unwrap().bytes, [0; 60]);
    assert_eq!(
        (fixture.completion(0).0, fixture.events()),
        (0, vec!["wake"])
    );

    fixture.send(&fixture.segment(4090, 60));
    fixture.pipeline().complete_all_sends();
    assert_eq!(
        (
            fixture.completion(1).0,
            fixture.events(),
            fixture.nic.sent.len()
        ),
        (13, vec!["bad-key"], 1)
    );
}

#[test]
fn a_doorbell_that_misses_a_qp_says_where_the_qp_is() {
    for (device, is_own, is_destroyed, ending) in [
        (1, true, false, "which is on device 0"),
        (0, false, false, "which is another process's"),
        (0, true, true, "which is unknown or destroyed"),
    ] {
        let mut fixture = Fixture::new(Moderation::default());
        let mut processes = SlotMap::with_key();
        let [_, other] = [(); 2].map(|()| processes.insert(()));
        let spec = rdma::QpSpec {
            process: if is_own { fixture.process } else { other },
            pd: fixture.pd,
            transport: rdma::Transport::Reliable,
            user_index: 0,
            isolate_vl_tc: false,
            send_ring: None,
            send_cq: None,
            receives: rdma::Receives::Nowhere,
            receive_cq: None,
            record: None,
        };
        let qp = fixture.pipeline().create_qp(spec).unwrap();
        let number = fixture.nic.rdma.qps[qp].number;
        if is_destroyed {
            fixture.pipeline().destroy_qp(qp);
        }
        fixture.ring_send(device, number);
        let Some(Event::Finding(report)) = fixture.board.events.pop_front() else {
            panic!("no finding");
        };
        assert_eq!(report.code, Code::UnknownQueue);
        assert!(report.message.ends_with(ending), "{}", report.message);
    }
}
