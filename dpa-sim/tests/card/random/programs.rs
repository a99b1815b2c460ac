//! Random programs: random instructions, mixed with slightly wrong versions of the steps that real
//! programs take.

use dpa_sim::Code;
use fastrand::Rng;

use super::assembler::*;
use super::{
    assert_reached, boundary_value, config, explore, mostly, options, pick, traffic, word,
};
use crate::c;
use crate::rig::{Host, Rig};

struct Writer<'a> {
    code: Assembler,
    rng: &'a mut Rng,
    /// One choice in this many is a wild one.
    care: u32,
    /// How many send blocks the text so far posts.
    sent: u64,
}

impl Writer<'_> {
    fn is_wild(&mut self) -> bool {
        self.rng.u32(..self.care) == 0
    }

    fn constant(&mut self, rd: u32, usual: u64) {
        self.code.constant(rd, mostly(self.rng, self.care, usual));
    }

    /// Loads a word of the rig, whose address is in `s0`.
    fn field(&mut self, rd: u32, words: &[usize]) {
        let any = self.rng.usize(..word::COUNT);
        let index = if self.is_wild() {
            any
        } else {
            pick(self.rng, words)
        };
        self.code.load(3, rd, S0, 8 * index as i32);
    }

    fn fence(&mut self, usual: u8) {
        let sets = if self.rng.u8(..8) == 0 {
            self.rng.u8(..)
        } else {
            usual
        };
        self.code.fence(sets);
    }

    /// A register that holds no pointer that later steps need.
    fn register(&mut self) -> u32 {
        let first = if self.is_wild() { 0 } else { 18 };
        self.rng.u32(first..22)
    }

    /// A load, a store or an atomic near `t0`.
    fn access(&mut self, atomics: bool) {
        let (size, register) = (self.rng.u32(..4), self.register());
        let offset = self.rng.i32(..64 >> size).rem_euclid(64 >> size) << size;
        let offset = mostly(self.rng, self.care, offset as u64) as i32 % 2048;
        match self.rng.u8(..5) {
            0 if atomics || self.is_wild() => {
                let kind = pick(self.rng, &[0, 1, 1, 3, 4, 8, 12, 16]) << 2 | self.rng.u32(..4);
                self.code.atomic(kind, size | 2, register, T0, register);
            }
            0..3 => self.code.load(size, register, T0, offset),
            _ => self.code.store(size, register, T0, offset),
        }
    }

    fn memory(&mut self) {
        use word::*;
        match self.rng.u8(..12) {
            0 => self.code.constant(T0, DATA),
            1 => self.code.op_imm(ADD, T0, SP, -64),
            2 if self.is_wild() => self.code.op_imm(ADD, T0, TP, 0),
            2 if self.is_wild() => self.code.load(3, T0, TP, 8),
            3 => self.field(T0, &[RQ_RING, SQ_RING]),
            4 if self.is_wild() => self.field(T0, &[RX_RECORD, TX_RECORD, RQ_RECORD]),
            _ => self.field(T0, &[RX_RING, TX_RING, TX_BUFFERS, SCRATCH]),
        }
        (0..self.rng.u8(1..4)).for_each(|_| self.access(true));
    }

    fn window(&mut self) {
        if !self.is_wild() {
            self.fence(0xcc);
            self.code.load(3, T0, TP, 24);
            self.field(T1, &[word::HOST_KEY]);
            self.code.store(2, T1, T0, 0);
            self.fence(0x44);
        }
        self.code.load(0, T0, TP, 48);
        self.code.load(0, T1, TP, 49);
        self.code.op(SLL, T0, T0, T1);
        self.field(T1, &[word::HOST_ADDRESS]);
        self.code.op(OR, T0, T0, T1);
        (0..self.rng.u8(1..4)).for_each(|_| self.access(false));
    }

    /// Makes `t1` of a word of the rig and a constant, each shifted.
    fn compose(&mut self, (words, word_shift): (&[usize], i32), (value, shift): (u64, i32)) {
        self.field(T1, words);
        self.code.op_imm(SLL, T1, T1, word_shift);
        self.constant(T2, value);
        self.code.op_imm(SLL, T2, T2, shift);
        self.code.op(OR, T1, T1, T2);
    }

    fn store_big_endian(&mut self, log_size: u32, offset: i32) {
        const REV8: i32 = 0x6b8;
        self.code.op_imm(SLL, T1, T1, 64 - (8 << log_size));
        self.code.op_imm(5, T1, T1, REV8);
        self.code.store(log_size, T1, T0, offset);
    }

    fn outbox(&mut self, offset: i32) {
        if self.is_wild() {
            self.code.load(3, T0, TP, 8);
        } else {
            self.code.await_outbox();
        }
        let wild = pick(self.rng, &[0, 0x100, 0x1c0, 0x280, 0x7f8]);
        let offset = if self.is_wild() { wild } else { offset };
        self.code.store(3, T1, T0, offset);
    }

    fn send(&mut self) {
        self.field(T0, &[word::SQ_RING]);
        self.code.op_imm(ADD, T0, T0, 64 * (self.sent % 8) as i32);
        let opcode = self.sent << 8 | pick(self.rng, &[0, 0x0a, 0x0a, 0x29]);
        self.compose((&[word::SQ], 8), (opcode << 32 | 3, 0));
        self.store_big_endian(3, 0);
        for (offset, usual) in [(8, pick(self.rng, &[0, 8 << 24])), (16, 0), (24, 0)] {
            self.constant(T1, usual);
            self.code.store(3, T1, T0, offset);
        }
        self.compose((&[word::TX_KEY], 0), (60, 32));
        self.store_big_endian(3, 32);
        self.field(T1, &[word::TX_BUFFERS]);
        self.store_big_endian(3, 40);
        self.fence(0x11);
        self.sent += 1;
        self.compose((&[word::SQ], 32), (self.sent, 0));
        self.outbox(0x1c0);
    }

    fn system_call(&mut self) {
        let number = pick(self.rng, &[2, 3, 7, 2, 3, 7, 4, 5, 10, 11]);
        match number {
            2 => self.code.load(1, A0, TP, 4),
            3 | 7 => self.code.load(1, A0, TP, 6),
            _ if self.is_wild() => self.constant(A0, 1),
            _ => return,
        }
        self.code.load(3, A1, TP, 8);
        self.constant(A2, 1);
        self.code.system_call(mostly(self.rng, self.care, number));
    }

    fn step(&mut self) {
        let (rd, rs1, rs2) = (self.register(), self.register(), self.register());
        match self.rng.u8(..16) {
            0..3 => self.memory(),
            3..5 => self.window(),
            5..7 => self.send(),
            7 => self.system_call(),
            8 => {
                self.compose((&[word::RX_CQ, word::TX_CQ], 0), (0, 32));
                self.outbox(0x100);
            }
            9 => {
                let count = self.rng.u64(..4);
                self.field(T0, &[word::RX_RECORD, word::TX_RECORD, word::RQ_RECORD]);
                self.constant(T1, count);
                self.store_big_endian(2, 0);
            }
            10 => self.fence(0x33),
            11 if self.is_wild() => self.code.word(self.rng.u32(..)),
            12 if self.is_wild() => {
                self.code.op_imm(ADD, SP, SP, -2032);
                self.code.branch(0, ZERO, ZERO, self.rng.i32(-40..40));
            }
            13 => {
                self.code.branch(self.rng.u32(4..8), rs1, rs2, 2);
                self.code.op(self.rng.u32(..8), rd, rs1, rs2);
            }
            14 => self.code.constant(rd, boundary_value(self.rng)),
            _ => self.code.op(self.rng.u32(..8), rd, rs1, rs2),
        }
    }
}

fn random_image(rng: &mut Rng) -> Vec<u8> {
    let mut writer = Writer {
        code: Assembler::default(),
        care: pick(rng, &[10, 50, 500]),
        rng,
        sent: 0,
    };
    for name in [HANDLER, c"on_error", c"flexio_hw_rpc"] {
        writer.code.function(name);
        // A handler leaves the address of its rig for the others.
        writer.code.constant(T0, DATA + 56);
        if name == HANDLER {
            writer.code.store(3, A0, T0, 0);
        }
        writer.code.load(3, S0, T0, 0);
        (0..writer.rng.u8(..25)).for_each(|_| writer.step());
        // A call that retriggers would take its whole six seconds.
        let endings: &[u64] = if name == HANDLER {
            &[0, 0, 1, 2]
        } else {
            &[0, 1]
        };
        writer.code.end(pick(writer.rng, endings));
    }
    writer.code.link()
}

fn run_program(rng: &mut Rng) -> Host {
    let host = Host::with_image(config(rng), &random_image(rng));
    if rng.u8(..4) == 0 {
        let key = host.key(c"on_error");
        assert_eq!(
            c!(host, flexio_process_error_handler_set(host.process, key)),
            0
        );
    }
    let mut first = options(rng);
    first.log_depth += 2;
    Rig::start(&host, HANDLER, first);
    let second = Rig::new(&host, HANDLER, options(rng));
    second.receive(&host, 0, &[(6, &[0xff; 2], &[8, 0])], Some(7));
    if rng.u8(..8) > 0 {
        second.run(&host);
    }
    for _ in 0..4 {
        traffic(&host, rng);
    }
    host.simulator.report_stalls();
    let _ = host.call(c"unpack", [0, 0]);
    c!(host, flexio_crash_data(host.process, std::ptr::null()));
    host
}

#[test]
fn random_programs() {
    use Code::*;
    let expected = [
        BadAccess,
        Misaligned,
        Uninitialised,
        IllegalInstruction,
        BadSyscall,
        Watchdog,
        UnfencedDoorbell,
        UnfencedRead,
        ChangedInFlight,
        SqOverrun,
        RqOverposted,
        BadConsumerIndex,
        BadWqe,
        BadKey,
        UnknownQueue,
        OutboxBusy,
        WindowUnbound,
        BadWindowAccess,
        WindowDirty,
    ];
    assert_reached(&explore(1000, run_program), &expected);
}
